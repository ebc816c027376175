import json
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse, stats

import fwdbwd as fb
from tests.support.places import SAMPLES
from tests.support.reference import by_recursion

SAMPLE = SAMPLES / "model_format_1.json"
rng = np.random.default_rng(0)
ROWS = rng.dirichlet(np.ones(3), 3)
MODELS = [
    fb.HMM(
        [0.333] * 3, ROWS.round(3), fb.Categorical(ROWS, ["é", 7, ("a", (1, 2.5))]), states=[1, "b", ("c",)]
    ),
    fb.HMM("stationary", sparse.csr_array(ROWS), fb.Poisson(rng.random((3, 2)))),
    fb.HMM(ROWS[0], ROWS * 0.9, fb.Gaussian(rng.random(3), rng.random(3)), final=[0.1] * 3, initial_time=0),
    fb.HMM(ROWS[0], [ROWS] * 19, fb.Gaussian(rng.random((3, 3)), covariances=[ROWS @ ROWS.T] * 3)),
    fb.HMM(ROWS[0], [(ROWS * 0.9).round(3)] * 19, fb.Gaussian(rng.random(3), 2), final=[0.1] * 3),
]


@pytest.mark.parametrize("hmm", MODELS)
def test_a_round_trip_is_bit_exact(hmm, tmp_path):
    hmm.save(tmp_path / "a.json")
    loaded = fb.load(tmp_path / "a.json")
    loaded.save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    x = hmm.emission.sample(np.arange(20) % 3, np.random.default_rng(0))
    assert loaded.states == hmm.states
    assert_array_equal(loaded.smooth(x).probs, hmm.smooth(x).probs)


def test_format_1_still_opens():
    hmm, x = fb.load(SAMPLE), np.array([0.3, 2, -1])
    evidence = stats.norm.logpdf(x[:, None], [0, 1], [1, 2])
    expected = by_recursion([0.25, 0.75], [[0.8, 0.1], [0, 0.5]], evidence, [0.1, 0.5], initial_time=0)
    assert hmm.states == ("calm", "wild")
    assert hmm.log_likelihood(x) == pytest.approx(expected.log_likelihood)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "format is 99"),
        ({"finals": []}, "unknown key 'finals'"),
        ({"emission": {"family": "os.system"}}, "family is 'os.system'"),
        ({"emission": {"family": "poisson"}}, 'lacks the key "rates"'),
        ({"emission": 3}, "emission must be an object"),
        ({"initial": ["0.5", "0.5"]}, "initial must be numbers"),
        ({"states": [{}, {}]}, "hashable"),
        ({"transition": {"size": 2, "from": [0], "to": [2], "probs": [1]}}, '"to"[0] is 2'),
        ({"transition": {"size": 10**12, "from": [0], "to": [0], "probs": [1]}}, "size is 1000000000000"),
        ('{"format": 1, "format": 1}', "'format' twice"),
        ('{"format": 1,}', "line 1 column"),
        pytest.param('{"a":' + "[" * 100_000, "not valid JSON", id="deep"),
        ("[]", "not a model file"),
    ],
)
def test_a_bad_file_is_refused(change, message, tmp_path):
    text = change if isinstance(change, str) else json.dumps(json.loads(SAMPLE.read_text()) | change)
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(fb.FwdbwdError, match=f"bad.json: .*{re.escape(message)}"):
        fb.load(tmp_path / "bad.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding, tmp_path):
    (tmp_path / "a.json").write_text(SAMPLE.read_text(), encoding, newline="\r\n")
    assert fb.load(tmp_path / "a.json").states == ("calm", "wild")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "a.json"
    path.write_text("old")
    with pytest.raises(fb.FwdbwdError, match="cannot hold frozenset"):
        fb.HMM([1], [[1]], fb.Categorical([[1]], [frozenset()])).save(path)

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(fb.FwdbwdError, match="No space left"):
        MODELS[0].save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
