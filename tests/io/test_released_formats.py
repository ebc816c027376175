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


@pytest.mark.parametrize("name", ANSWERS["models"])
def test_a_model_of_format_1(name):
    path, expected = FOLDER / f"{name}.json", ANSWERS["models"][name]
    hmm, x = fb.load(path), expected["x"]
    assert hmm.log_likelihood(x) == pytest.approx(expected["log_likelihood"], rel=1e-12)
    assert_allclose(hmm.smooth(x).probs[:, 0], expected["smoothed"], atol=1e-12)
    assert hmm.viterbi(x).path.tolist() == expected["path"]
    assert hmm.to_json() == path.read_text()


@pytest.mark.parametrize("name", ANSWERS["streams"])
def test_a_stream_of_format_1(name):
    stream, expected = fb.load_stream(FOLDER / f"{name}.json"), ANSWERS["streams"][name]
    probs = np.concatenate([stream.update(expected["x"]), stream.finish()])
    assert_allclose(probs[:, 0], expected["probs"], atol=1e-12)
    assert stream.log_likelihood == pytest.approx(expected["log_likelihood"], rel=1e-12)


def test_a_checkpoint_of_format_1_that_started_from_a_model(tmp_path):
    path = shutil.copy(FOLDER / "checkpoint_from_a_model.json", tmp_path)
    start, expected = fb.load(FOLDER / "gaussian.json"), ANSWERS["checkpoints"]["checkpoint_from_a_model"]
    fit = fb.baum_welch(start, expected["x"], 2, None, fixed=["variances", "initial"], checkpoint=path)
    assert_allclose(fit.history, expected["history"], rtol=1e-12)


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
