"""Whole processes: a small job, and the first run ever."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks.timing import best_time, print_header, print_row
from tests.support.places import EXAMPLE_DATA

OURS = """
import numpy as np, fwdbwd as fb
fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 1], [1, 1])).smooth(np.sin(np.arange(1000)))
"""
DECODING = "import numpy as np, fwdbwd as fb; fb.load({!r}).viterbi(np.arange(1000.0) % 9)"
HMMLEARN = """
import numpy as np
from hmmlearn.hmm import GaussianHMM
model = GaussianHMM(2, implementation="scaling")
model.startprob_, model.transmat_ = np.array([0.5, 0.5]), np.array([[0.9, 0.1], [0.1, 0.9]])
model.means_, model.covars_ = np.array([[0.0], [1.0]]), np.ones((2, 1))
model.predict_proba(np.sin(np.arange(1000))[:, None])
"""


def python(*arguments: str, **environment: str) -> None:
    # An installed package has its bytecode, so a checkout may keep it too.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    subprocess.run([sys.executable, *arguments], env=environment, stdout=subprocess.DEVNULL, check=True)


def cold(*arguments: str, **environment: str) -> float:
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        python(*arguments, NUMBA_CACHE_DIR=empty, **environment)
        return time.perf_counter() - start


def main() -> None:
    print_header("whole process", "seconds with nothing compiled", "seconds after that")
    with tempfile.TemporaryDirectory() as folder:
        model, data = f"{folder}/rates.json", str(EXAMPLE_DATA / "fedfunds.csv")
        jobs = {
            "the README's `fwdbwd fit`": ("-m", "fwdbwd", "fit", data, "--states", "3", "-o", model),
            "its `fwdbwd decode`": ("-m", "fwdbwd", "decode", model, data, "--segments"),
            "load that model and decode an array": ("-c", DECODING.format(model)),
            "smooth 1,000 steps": ("-c", OURS),
        }
        for name, words in jobs.items():
            print_row(
                name,
                f"{min(cold(*words) for _ in range(3)):.1f}",
                f"{best_time(partial(python, *words))[0]:.2f}",
            )
    print_row("the same with hmmlearn", "", f"{best_time(partial(python, '-c', HMMLEARN))[0]:.2f}")
    print_row("`fwdbwd compile`", f"{cold('-m', 'fwdbwd', 'compile'):.0f}", "")
