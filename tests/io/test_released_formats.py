"""Files that a release wrote open whole, and give the answers that it gave."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.places import SAMPLES

FOLDER = SAMPLES / "format_1"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())


def samples(kind):
    """Each file of a kind, with the answers of the release that wrote it."""
    found = [
        pytest.param(listing.with_name(f"{name}.json"), expected, id=f"{listing.parent.name}/{name}")
        for listing in sorted(SAMPLES.glob("format_*/answers.json"))
        for name, expected in json.loads(listing.read_text()).get(kind, {}).items()
    ]
    assert found
    return pytest.mark.parametrize(("path", "expected"), found)


@samples("models")
def test_a_model(path, expected):
    hmm, x = fb.load(path), expected["x"]
    assert hmm.log_likelihood(x) == pytest.approx(expected["log_likelihood"], rel=1e-12)
    assert_allclose(hmm.smooth(x).probs[:, 0], expected["smoothed"], atol=1e-12)
    assert hmm.viterbi(x).path.tolist() == expected["path"]
    assert hmm.to_json() == path.read_text()


@samples("banks")
def test_a_bank(path, expected):
    bank = fb.load_stream(path)
    assert_allclose(bank.update(expected["x"])[:, 0], expected["probs"], atol=1e-12)
    assert_allclose(bank.log_likelihood, expected["log_likelihood"], rtol=1e-12)


@samples("streams")
def test_a_stream(path, expected):
    stream = fb.load_stream(path)
    probs = np.concatenate([stream.update(expected["x"]), stream.finish()])
    assert_allclose(probs[:, 0], expected["probs"], atol=1e-12)
    assert stream.log_likelihood == pytest.approx(expected["log_likelihood"], rel=1e-12)


def test_a_checkpoint_of_format_1_that_started_from_a_model(tmp_path):
    path = shutil.copy(FOLDER / "checkpoint_from_a_model.json", tmp_path)
    start, expected = fb.load(FOLDER / "gaussian.json"), ANSWERS["checkpoints"]["checkpoint_from_a_model"]
    fit = fb.baum_welch(start, expected["x"], 2, None, fixed=["variances", "initial"], checkpoint=path)
    assert_allclose(fit.history, expected["history"], rtol=1e-12)


def test_a_checkpoint_with_a_formula(tmp_path):
    path = shutil.copy(SAMPLES / "format_2" / "checkpoint_ns.json", tmp_path)
    expected = json.loads((SAMPLES / "format_2" / "answers.json").read_text())["checkpoints"]["checkpoint_ns"]
    fit = fb.fit(expected["x"], 2, fb.Poisson.using(rates="~ ns(w, df=4)"), columns="y", checkpoint=path)
    assert fit.history[0] == pytest.approx(expected["log_likelihood"], rel=1e-12)


def test_a_model_of_format_2():
    """The expected score is worked out here from the file's numbers."""
    hmm = fb.load(SAMPLES / "model_format_2.json")
    assert hmm.to_json() == (SAMPLES / "model_format_2.json").read_text()
    fields = json.loads(hmm.to_json())["emission"]
    centre, spread = fields["terms"]["rates"]["factors"]["scale(temp)"]["centres"]["scale(temp)"]
    rate = np.exp(np.dot(fields["coefficients"]["rates"][0], [1, 1, (3 - centre) / spread]))
    assert hmm.log_likelihood({"n": [2], "site": ["west"], "temp": [3]}) == pytest.approx(
        np.log(rate**2 / 2) - rate
    )
