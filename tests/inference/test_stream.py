import json
import pickle
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fwdbwd as fb
from tests.support.generators import EVIDENCE, random_chain, random_evidence
from tests.support.places import SAMPLES
from tests.support.reference import by_recursion

NORMAL = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 2], [1, 1]))


def streamed(model, lag, chunks):
    stream = model.stream(lag)
    return np.concatenate([*map(stream.update, chunks), stream.finish()]), stream.log_likelihood


@pytest.mark.parametrize("seed", range(40))
def test_a_stream_smooths_by_its_lag_however_it_is_cut(seed):
    rng = np.random.default_rng(seed)
    lag, per_step = rng.choice([0, 1, 3, 25, 100]), seed % 5 == 0
    arguments = random_chain(rng, 3, n_steps=60 if per_step else None) | {"initial": np.ones(3) / 3}
    chain, x = fb.Chain(**arguments), random_evidence(rng.choice(EVIDENCE[:4]), 60, 3, rng)
    probs, log_likelihood = streamed(chain, lag, [x])
    whole = by_recursion(log_evidence=x, **arguments)
    assert log_likelihood == pytest.approx(whole.log_likelihood, rel=1e-12)
    for t in range(0, 60, 4):
        seen = t + lag + 1
        transition = (
            arguments["transition"][: seen - arguments["initial_time"]]
            if per_step
            else arguments["transition"]
        )
        so_far = arguments | {"transition": transition, "final": None}
        truth = whole if seen > 60 else by_recursion(log_evidence=x[:seen], **so_far)
        assert_allclose(probs[t], truth.smoothed[t], atol=1e-11)
    for chunks in np.split(x, 60), np.split(x, np.sort(rng.integers(61, size=6))):
        cut = streamed(chain, lag, chunks)
        assert (cut[0].tobytes(), cut[1]) == (probs.tobytes(), log_likelihood)


def test_a_refused_update_changes_nothing():
    stream = fb.Chain([1, 0], np.eye(2)).stream(2)
    stream.update(np.zeros((5, 2)))
    before = pickle.dumps(stream._state)
    for bad in [np.nan, 0], [-np.inf, 0]:
        with pytest.raises(fb.StepError, match="step 200005"):
            stream.update(np.r_[np.zeros((200_000, 2)), [bad]])
    assert pickle.dumps(stream._state) == before
    assert len(stream.finish()) == 2
    with pytest.raises(fb.FwdbwdError, match="has finished"):
        stream.update([[0, 0]])


@pytest.mark.parametrize(("lag", "cut"), [(0, 0), (0, 7), (5, 3), (5, 50)])
def test_a_saved_stream_carries_on_bit_for_bit(lag, cut, tmp_path):
    rng = np.random.default_rng(0)
    onward = fb.Chain([1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    for model, x in (NORMAL, rng.normal(size=80)), (onward, random_evidence("strong", 80, 3, rng)):
        stream = model.stream(lag)
        first = stream.update(x[:cut])
        stream.save(tmp_path / "stream.json")
        resumed = fb.load_stream(tmp_path / "stream.json", None if model is NORMAL else model)
        probs, log_likelihood = streamed(model, lag, [x])
        assert_array_equal(np.concatenate([first, resumed.update(x[cut:]), resumed.finish()]), probs)
        assert resumed.log_likelihood == log_likelihood


def test_stream_format_1_still_opens(tmp_path):
    sample = SAMPLES / "stream_format_1.json"  # lag 2, after 0.5, 3, None and -1
    evidence = np.nan_to_num(stats.norm.logpdf(np.array([0.5, 3, np.nan, -1, 2])[:, None], [0, 2]))
    truth, stream = by_recursion(NORMAL.initial, NORMAL.transition, evidence), fb.load_stream(sample)
    assert_allclose(np.concatenate([stream.update([2]), stream.finish()]), truth.smoothed[2:])
    assert stream.log_likelihood == pytest.approx(truth.log_likelihood)

    with pytest.raises(fb.FwdbwdError, match="another model"):
        fb.load_stream(sample, NORMAL.replace(initial=[1, 0]))
    for damage in {"lag": 3}, {"entry": [[1, -1], [0, 0]]}, {"log_evidence": "x"}, {"stream_format": 2}:
        (tmp_path / "bad.json").write_text(json.dumps(json.loads(sample.read_text()) | damage))
        with pytest.raises(fb.FwdbwdError, match=r"bad\.json"):
            fb.load_stream(tmp_path / "bad.json")


def test_a_pipe_is_answered_row_by_row(command):
    rows = ["a,yes", "b,no", "a,yes", "b,", "a,no"]
    expected = command("filter umbrella.json data.csv --by id", "\n".join(["id,umbrella", *rows])).rows
    arguments = [sys.executable, "-m", "fwdbwd", "filter", "umbrella.json", "-", "--by", "id"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print("id,umbrella", file=process.stdin, flush=True)
        for number, (row, answer) in enumerate(zip(rows, expected, strict=True)):
            print(row, file=process.stdin, flush=True)
            if number == 0:
                assert process.stdout.readline() == "id,umbrella,state,p_rain,p_dry\n"
            assert float(process.stdout.readline().split(",")[3]) == pytest.approx(float(answer["p_rain"]))
    assert process.returncode == 0


def test_ctrl_c_on_a_pipe_keeps_the_rows(command):
    Path("out.csv").write_text("earlier")
    arguments = [sys.executable, "-m", "fwdbwd", "filter", "normal.json", "-", "-o", "out.csv"]
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, text=True, preexec_fn=restore) as process:
        print("1\n2", file=process.stdin, flush=True)
        while process.poll() is None and sum(d.read_text().count("\n") for d in Path().glob(".*out.csv")) < 3:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert Path("out.csv").read_text() == "earlier"
    assert len(Path("out.unfinished.csv").read_text().splitlines()) == 3


def test_a_gap_in_the_first_row_of_a_pipe_does_not_pick_the_column(command):
    arguments = [sys.executable, "-m", "fwdbwd", "filter", "normal.json", "-"]
    done = subprocess.run(arguments, input="temp,hum\nNA,40\n", capture_output=True, text=True)
    assert "name them with --column" in done.stderr
