"""Whole processes: a small job, and the first run ever."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.timing import best_time, print_header, print_row

OURS = """
import numpy as np, fwdbwd as fb
fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 1], [1, 1])).smooth(np.sin(np.arange(1000)))
"""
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


def main() -> None:
    print_header("whole process", "seconds")
    print_row("`fwdbwd --help`", f"{best_time(lambda: python('-m', 'fwdbwd', '--help'))[0]:.2f}")
    for name, script in ("fwdbwd", OURS), ("hmmlearn", HMMLEARN):
        seconds = min(best_time(lambda script=script: python("-c", script))[0] for _ in range(2))
        print_row(f"smooth 1,000 steps with {name}", f"{seconds:.2f}")
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        python("-c", OURS, NUMBA_CACHE_DIR=empty)
        print_row("the same with fwdbwd, compiling for the first time", f"{time.perf_counter() - start:.1f}")
