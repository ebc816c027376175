"""Data on disk, and fits that are killed or interrupted."""

import json
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdbwd as fb
from tests.support.generators import random_matrix
from tests.support.places import SAMPLES


@pytest.mark.parametrize("matrix", ["sticky", "left_to_right"])
def test_memory_mapped_input_and_output_need_little_memory(matrix, tmp_path, monkeypatch):
    monkeypatch.setenv("FWDBWD_NUM_THREADS", "2")
    rng, n_steps = np.random.default_rng(0), 3_000_000
    hmm = fb.HMM([1, 0, 0, 0], random_matrix(matrix, 4, rng), fb.Gaussian(np.arange(4), 1))
    np.save(tmp_path / "x.npy", hmm.simulate(n_steps, seed=0).observations.astype(np.float32))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    probs = np.lib.format.open_memmap(tmp_path / "probs.npy", "w+", np.float32, (n_steps, 4))
    path = np.lib.format.open_memmap(tmp_path / "path.npy", "w+", np.int8, (n_steps,))
    expected = hmm.smooth(np.array(x)), hmm.viterbi(np.array(x)), fb.baum_welch(hmm, np.array(x), 1)

    tracemalloc.start()
    found = hmm.smooth(x, out=probs), hmm.viterbi(x, out=path), fb.baum_welch(hmm, x, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n_steps
    assert found[0].probs is probs
    assert_allclose(probs, expected[0].probs, atol=1e-7)
    assert_array_equal(path, expected[1].path)
    assert found[2].log_likelihood == expected[2].log_likelihood


def test_an_unfit_output_is_refused():
    chain, x = fb.Chain([0.5, 0.5], np.eye(2)), np.zeros((3, 2))
    for out, message in (
        (np.zeros((2, 2)), "shape"),
        (np.zeros((3, 2), int), "cannot hold"),
        (x, "apart from x"),
    ):
        with pytest.raises(fb.FwdbwdError, match=message):
            chain.smooth(x, out=out)


def start_long_fit(*options):
    """The command with no tolerance, so that its fit never ends however quick the machine is."""
    np.savetxt("noise.csv", np.random.default_rng(0).normal(size=150_000), "%.4f", header="x", comments="")
    arguments = [
        "fit",
        "noise.csv",
        "--states",
        "a,b,c",
        "--max-iter",
        "1000000",
        "--checkpoint",
        "kept.json",
        *options,
    ]
    code = "import fwdbwd, runpy; fwdbwd.fit.__kwdefaults__['tol'] = None; runpy.run_module('fwdbwd')"
    return subprocess.Popen(
        [sys.executable, "-c", code, *arguments],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_killed_fit_resumes_from_its_checkpoint(command):
    with start_long_fit("-o", "model.json") as process:
        wait_for(Path("kept.json").exists)
        wait_for(lambda: json.loads(Path("kept.json").read_text())["checkpoint"]["log_likelihood"])
        process.kill()
    assert not Path("model.json").exists()
    x, kept = np.loadtxt("noise.csv", skiprows=1), fb.load("kept.json")
    assert command("fit noise.csv --states a,b,c --max-iter 2 --checkpoint kept.json -o model.json").code == 0
    expected = fb.baum_welch(kept, x, max_iter=2).log_likelihood
    for name in "model.json", "kept.json":
        assert fb.load(name).log_likelihood(x) == pytest.approx(expected, rel=1e-12)
    assert "different kind of model" in command("fit noise.csv --states 2 --checkpoint kept.json").err


def test_ctrl_c_keeps_the_best_model(command):
    with start_long_fit("-o", "model.json") as process:
        wait_for(Path("kept.json").exists)
        process.send_signal(signal.SIGINT)
        assert b"best model so far is in kept.json" in process.stderr.read()
    assert process.returncode == 130
    assert fb.load("model.json").to_json() == fb.load("kept.json").to_json()
    assert fb.load("model.json").states == ("a", "b", "c")


def test_no_other_fit_takes_up_a_checkpoint(tmp_path):
    x, path = np.random.default_rng(0).normal(size=(60, 2)), tmp_path / "kept.json"
    tied, options = fb.Gaussian.using(covariance="tied"), {"n_starts": 2, "checkpoint": path}
    first = fb.fit(x, 2, tied, **options)
    kept = path.read_text()
    for call, message in [
        (lambda: fb.fit(x, 2, fb.Gaussian.using(covariance="full"), **options), "different kind of model"),
        (lambda: fb.fit(x + 1, 2, tied, **options), "other data"),
        (
            lambda: fb.baum_welch(first.model.replace(initial=[0.5, 0.5]), x, checkpoint=path),
            "another starting",
        ),
    ]:
        with pytest.raises(fb.FwdbwdError, match=message):
            call()
    assert path.read_text() == kept
    assert fb.baum_welch(fb.load(path), x, checkpoint=path).log_likelihood >= first.log_likelihood


def test_a_checkpoint_of_format_1_carries_on(tmp_path):
    path = shutil.copy(SAMPLES / "checkpoint_format_1.json", tmp_path)
    x = [0, 1, 0, 9, 8, 9, 1, 0]
    expected = fb.load(path).log_likelihood(x)
    assert fb.fit(x, 2, fb.Poisson, checkpoint=path).history[0] == pytest.approx(expected)


def test_a_checkpoint_in_which_a_probability_reached_zero(tmp_path):
    start = fb.HMM([1], [[1]], fb.Categorical([[0.4, 0.4, 0.2]], symbols="abc"))
    for _ in range(2):
        fit = fb.baum_welch(start, "aabb", max_iter=2, checkpoint=tmp_path / "kept.json")
    assert fit.history[0] == pytest.approx(4 * np.log(0.5))
