"""Threads, forks, interrupts and read-only installs."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fwdbwd as fb
from fwdbwd.engine import threads
from tests.support.generators import random_chain, random_evidence
from tests.support.processes import run_python

NORMAL = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 1], [1, 1]))
posix_only = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")


@pytest.mark.parametrize("matrix", ["mixing", "slow", "left_to_right"])
def test_every_thread_count_gives_the_same_bits(matrix, piece_rows, monkeypatch):
    rng = np.random.default_rng(1)
    chain = fb.Chain(**random_chain(rng, 3, matrix))
    x = fb.Sequences.from_lengths(random_evidence("gaps", 9000, 3, rng), [5000, 10, 3990])
    piece_rows(200)
    results = []
    for count in 1, 2, 7:
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        monkeypatch.setattr(threads, "_pool", ThreadPoolExecutor(count))
        smoothed, best = chain.smooth(x, "sum"), chain.viterbi(x)
        parts = (
            smoothed.probs,
            smoothed.pairwise,
            smoothed.log_likelihood,
            best.path,
            chain.sample_paths(x, 2, 0),
        )
        results.append([part.tobytes() for part in parts])
    assert results[0] == results[1] == results[2]


def test_calls_from_several_threads():
    xs = [NORMAL.simulate(200_000 + seed, seed).observations for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        for x, result in zip(xs, list(pool.map(NORMAL.smooth, xs)), strict=True):
            assert_array_equal(result.probs, NORMAL.smooth(x).probs)


@posix_only
def test_calls_after_a_fork():
    code = """
        import multiprocessing, numpy as np, fwdbwd as fb
        chain, x = fb.Chain([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]), np.sin(np.arange(1e6)).reshape(-1, 2)
        def score(_):
            return chain.log_likelihood(x)
        expected = score(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(score, range(2)) == [expected] * 2)
    """
    assert run_python(code) == "True"


@posix_only
def test_ctrl_c_stops_a_long_call_before_it_finishes():
    class Interrupting:
        rows = 0

        def log_density(self, x):
            Interrupting.rows += len(x)
            if first.acquire(blocking=False):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return np.zeros((len(x), 2))

    first, x = threading.Lock(), np.broadcast_to(0.0, 10**9)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        fb.HMM([0.5, 0.5], NORMAL.transition, Interrupting()).log_likelihood(x)
    signal.signal(signal.SIGINT, previous)
    assert Interrupting.rows < len(x) / 10


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_the_thread_count(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 3, 5})
    for cap, expected in ("", 3), ("2", 2), ("64", 3):
        monkeypatch.setenv("FWDBWD_NUM_THREADS", cap)
        assert threads.thread_count() == expected
    monkeypatch.setenv("FWDBWD_NUM_THREADS", "many")
    with pytest.raises(fb.FwdbwdError, match="FWDBWD_NUM_THREADS is 'many'"):
        threads.thread_count()


@posix_only
def test_an_install_with_nowhere_to_cache(tmp_path):
    shutil.copytree(
        Path(fb.__file__).parent, tmp_path / "fwdbwd", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "fwdbwd" / "kernels" / "__pycache__").touch()  # a file in the way stops even root
    code = "import fwdbwd as fb; print(fb.__file__, fb.Chain([1], [[1]]).log_likelihood([[-2], [-3]]))"
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    location, score = run_python(code, PYTHONPATH=str(tmp_path), **nowhere).rsplit(" ", 1)
    assert location.startswith(str(tmp_path))
    assert float(score) == pytest.approx(-5)
