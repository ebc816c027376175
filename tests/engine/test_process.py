"""Threads, forks, interrupts, and the limits of a machine."""

import os
import signal
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import loky
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from packaging.requirements import Requirement

import fwdbwd as fb
from fwdbwd.engine import threads
from fwdbwd.support import checks, machine
from tests.support.generators import random_chain, random_evidence
from tests.support.places import ROOT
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


def test_the_thread_count(monkeypatch):
    monkeypatch.setattr(machine, "core_count", lambda: 3)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    for own, shared, expected in [
        ("", "", 3),
        ("2", "", 2),
        ("64", "", 3),
        ("", "2,1", 2),
        ("", "auto", 3),
        ("2", "1", 2),
    ]:
        monkeypatch.setenv("FWDBWD_NUM_THREADS", own)
        monkeypatch.setenv("OMP_NUM_THREADS", shared)
        assert threads.thread_count() == expected
    monkeypatch.setenv("FWDBWD_NUM_THREADS", "many")
    with pytest.raises(fb.FwdbwdError, match="FWDBWD_NUM_THREADS is 'many'"):
        threads.thread_count()


def test_workers_of_joblib_keep_to_its_cap():
    code = """
        import joblib
        def count():
            from fwdbwd.engine import threads
            threads.machine.core_count = lambda: 64
            return threads.thread_count()
        with joblib.parallel_config("loky", inner_max_num_threads=3):
            print(joblib.Parallel(2)([joblib.delayed(count)()]))
    """
    assert run_python(code, FWDBWD_NUM_THREADS="") == "[3]"


def test_a_first_call_while_the_interpreter_shuts_down():
    code = """
        import atexit
        from fwdbwd.engine.threads import in_order
        atexit.register(in_order, abs, [-1, -2], lambda item, result: print(result))
    """
    assert run_python(code).split() == ["1", "2"]


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """A function that lays out control groups, on a machine with 64 cores and 64 GB."""

    def lay_out(membership, files):
        (tmp_path / "membership").write_text(membership)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_cores_within_quota", machine._cores_within_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(loky, "cpu_count", lambda: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * 10**9))
    return lay_out


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 10**9, "cpu.max": "250000 100000"}),
        (
            "0::/job/step",
            {
                "job/memory.max": 10**9,
                "job/step/memory.max": "max",
                "job/cpu.max": "300000 100000",
                "job/step/cpu.max": "max 100000",
                "other/memory.max": 1,
            },
        ),
        (
            "4:memory:/job/step\n3:cpu,cpuacct:/job\n1:name=systemd:/",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/job/memory.limit_in_bytes": 10**9,
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "cpu,cpuacct/job/cpu.cfs_quota_us": 150000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 50000,
            },
        ),
        (
            "4:memory:/docker/abc\n3:cpu:/docker/abc",
            {
                "memory/memory.limit_in_bytes": 10**9,
                "cpu/cpu.cfs_quota_us": 3000,
                "cpu/cpu.cfs_period_us": 1000,
            },
        ),
    ],
    ids=["v2", "v2 nested", "v1 nested", "v1 mounted at the container's own group"],
)
def test_the_limits_of_control_groups(groups, membership, files):
    groups(membership, files)
    assert machine.core_count() == 3
    with pytest.raises(fb.FwdbwdError, match=r"this machine has 1\.0 GB"):
        checks.fits_in_memory("it", 2e9, "use less")


@pytest.mark.usefixtures("groups")
def test_a_system_like_windows(monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    assert (machine.memory_size(), machine.core_count()) == (64e9, 8)


@pytest.mark.parametrize(
    ("system", "processor", "newest"),
    [("darwin", "x86_64", "0.62.1"), ("darwin", "arm64", "0.63.0"), ("linux", "x86_64", "0.63.0")],
)
def test_intel_macs_get_a_numba_that_has_wheels(system, processor, newest):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    allowed = ["0.62.1", "0.63.0"]
    for wanted in map(Requirement, project["dependencies"]):
        applies = not wanted.marker or wanted.marker.evaluate(
            {"sys_platform": system, "platform_machine": processor}
        )
        if wanted.name == "numba" and applies:
            allowed = list(wanted.specifier.filter(allowed))
    assert allowed[-1] == newest


@posix_only
def test_nothing_is_collected_after_an_interrupt_of_the_wait_for_a_helper(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    both_began, interrupted, finished = threading.Barrier(2), threading.Event(), threading.Event()
    collected = []

    def work(item):
        both_began.wait(10)
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.2)  # the main thread has nothing left to do but wait
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(2)
            finished.set()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threads.in_order(work, [0, 1], lambda item, _: collected.append(item), interrupted.set)
    signal.signal(signal.SIGINT, previous)
    assert finished.is_set()
    assert len(collected) < 2
