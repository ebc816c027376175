"""A real cluster of processes, on loopback, gives the results of one process."""

import os
import re
import signal

import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import fwdbwd as fb
from fwdbwd.dask import spread
from fwdbwd.engine.threads import thread_count
from fwdbwd.learning.checkpoint import Checkpoint
from tests.support.fitting import described
from tests.support.generators import random_matrix

STICKY = fb.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], fb.Gaussian([0, 2], [1, 2]))


@pytest.fixture(scope="module")
def cluster():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options, scheduler_kwargs={"dashboard": False}) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def assert_same_fit(found, expected):
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-12)
    assert found.n_observations == expected.n_observations
    assert_allclose(found.model.transition, expected.model.transition, atol=1e-9)
    for name, row in described(expected.model.emission).items():
        assert_allclose(described(found.model.emission)[name], row, atol=1e-9)


def assert_same_as_local(hmm, spread_out, local, **by):
    assert_allclose(fb.dask.log_likelihood(hmm, spread_out, **by), hmm.log_likelihood(local), rtol=1e-12)
    for pairwise in "sum", "each":
        found, expected = fb.dask.smooth(hmm, spread_out, pairwise, **by), hmm.smooth(local, pairwise)
        assert_allclose(np.asarray(found.pairwise), expected.pairwise, rtol=1e-9, atol=1e-9)
    assert_allclose(found.probs.compute(), expected.probs, atol=1e-9, rtol=0)
    found, expected = fb.dask.viterbi(hmm, spread_out, **by), hmm.viterbi(local)
    assert_array_equal(found.path.compute(), expected.path)
    assert_allclose(found.log_prob, expected.log_prob, rtol=1e-12)
    assert_same_fit(fb.dask.baum_welch(hmm, spread_out, 2, None, **by), fb.baum_welch(hmm, local, 2, None))


def problem(matrix, n_steps):
    rng = np.random.default_rng(0)
    hmm = fb.HMM([0.8, 0.1, 0.1], random_matrix(matrix, 3, rng), fb.Gaussian([0, 0.3, 0.6], [1, 1, 1]))
    return hmm, hmm.emission.sample(np.repeat([0, 1, 0, 2], n_steps // 4), rng)


@pytest.mark.parametrize("matrix", ["sticky", "left_to_right"])
def test_one_long_sequence(client, matrix):
    hmm, x = problem(matrix, 200_000)
    assert_same_as_local(hmm, da.from_array(x, chunks=((120_000, 1, 0, 50_000, 29_999),)), x)


@pytest.mark.parametrize("matrix", ["sticky", "slow", "periodic", "left_to_right"])
@pytest.mark.parametrize("margin", [1, 300])
def test_joins_that_fail_are_repaired_on_the_local_scheduler(matrix, margin, monkeypatch, piece_rows):
    monkeypatch.setattr(spread, "MARGIN", margin)
    piece_rows(100)
    hmm, x = problem(matrix, 2000)
    hmm = hmm.replace(transition=0.99 * hmm.transition, final=[0.01] * 3, initial_time=0)
    assert_same_as_local(hmm, da.from_array(x, chunks=450), x)


def test_a_bag_of_sequences(client):
    parts = [STICKY.simulate(length, length).observations for length in (50, 0, 700, 1, 20, 300, 0)]
    assert_same_as_local(STICKY, db.from_sequence(parts, npartitions=3), fb.Sequences(parts))


@pytest.mark.parametrize("interleaved", [False, True])
def test_sequences_that_span_partitions(client, interleaved):
    rng, ids = np.random.default_rng(0), np.repeat(["q", "c", "x", "a"], [700, 5, 95, 200])
    frame = pd.DataFrame({"unit": rng.permutation(ids) if interleaved else ids, "x": rng.normal(1, 2, 1000)})
    frame["date"] = pd.date_range("2020-01-01", periods=1000)
    local = fb.Sequences.from_frame(frame, "unit")
    assert_same_as_local(STICKY, dd.from_pandas(frame, npartitions=4), local, by="unit")


def test_a_fit_from_nothing(client):
    x = STICKY.simulate(100_000, seed=0).observations
    assert_same_fit(fb.dask.fit(da.from_array(x, chunks=30_000), 2, n_starts=4), fb.fit(x, 2, n_starts=4))
    words = [list("abbaabccccbc" * n) for n in range(1, 9)]
    found = fb.dask.fit(db.from_sequence(words, npartitions=3), 2, fb.Categorical, n_starts=4)
    assert_same_fit(found, fb.fit(fb.Sequences(words), 2, fb.Categorical, n_starts=4))


@pytest.mark.parametrize("matrix", ["sticky", "left_to_right"])
def test_a_worker_killed_in_mid_fit(client, matrix):
    class Killing(Checkpoint):
        def offer(self, run, searched):
            if len(run.history) == 3:
                holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
                killed.append(client.run(os.getpid, workers=[holder])[holder])
                os.kill(killed[0], signal.SIGKILL)

    (hmm, x), killed = problem(matrix, 40_000), []
    found = fb.dask.baum_welch(hmm, da.from_array(x, chunks=9000), 5, None, checkpoint=Killing())
    assert len(killed) == 1
    assert_same_fit(found, fb.baum_welch(hmm, x, 5, None))


def test_a_worker_starts_no_threads(client):
    class Counting:
        def log_density(self, x):
            return np.full((len(x), 1), -thread_count())

    assert fb.dask.log_likelihood(fb.HMM([1], [[1]], Counting()), da.zeros(10, chunks=5)) == pytest.approx(
        -10
    )


def test_errors_name_their_place_in_the_whole():
    strict = fb.HMM([0.5, 0.5], np.eye(2), fb.Categorical(np.eye(2)))
    x = da.from_array(np.repeat([0, 1, 0], 10_000), chunks=5000)
    assert fb.dask.log_likelihood(strict, x) == -np.inf
    with pytest.raises(fb.StepError, match=r"step 10000 .*impossible"):
        fb.dask.smooth(strict, x)
    with pytest.raises(fb.StepError, match=r"sequence 3, step 1 .*symbol 7"):
        fb.dask.log_likelihood(strict, db.from_sequence([[0], [1], [], [0, 7]], npartitions=2))
    days = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=8)[[4, 5, 6, 7, 0, 1, 2, 3]], "x": 0})
    with pytest.raises(fb.FwdbwdError, match="runs backwards"):
        fb.dask.log_likelihood(strict, dd.from_pandas(days, npartitions=2))


def test_the_command_takes_a_scheduler(cluster, command):
    command("simulate normal.json -n 500 --seed 0 -o drawn.csv")
    for verb, column in ("score", "log_likelihood"), ("smooth", "p_low"):
        remote = command(f"{verb} normal.json drawn.csv --scheduler {cluster.scheduler_address}").rows
        local = command(f"{verb} normal.json drawn.csv").rows
        assert_allclose(
            [float(row[column]) for row in remote], [float(row[column]) for row in local], atol=1e-9
        )
    for line in "decode normal.json drawn.csv", "fit drawn.csv --states 2 -o fit.json":
        both = command(f"{line} --scheduler {cluster.scheduler_address}").out, command(line).out
        remote, local = (re.sub(r"\d+ iterations?", "", each) for each in both)  # which rounding decides
        assert remote == local


def test_interleaved_rows_an_index_and_out_without_a_client():
    frame = pd.DataFrame({"unit": np.arange(12) % 2, "x": np.random.default_rng(0).normal(size=12)})
    local, out = fb.Sequences.from_frame(frame, "unit"), np.empty((12, 2))
    assert_same_as_local(STICKY, dd.from_pandas(frame, npartitions=2), local, by="unit")
    indexed = dd.from_pandas(frame.set_index("unit"), npartitions=2, sort=False)
    assert fb.dask.smooth(STICKY, indexed, out=out, by="unit").probs is out
    assert_allclose(out, STICKY.smooth(local).probs, atol=1e-12)


def test_the_frames_in_a_bag_are_matched_by_column_name():
    frame = pd.DataFrame({"a": [0.0, 1], "b": [50.0, 51]})
    hmm, frames = fb.HMM([1], [[1]], fb.Gaussian([[0, 50]], 1)), [frame, frame[["b", "a"]]]
    assert_allclose(
        fb.dask.log_likelihood(hmm, db.from_sequence(frames, npartitions=2)), -1 - 2 * np.log(2 * np.pi)
    )
