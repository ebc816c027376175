"""How time and memory grow with the length of the data and the number of transitions."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import fwdbwd as fb
from benchmarks.cases import draw, normal_model, sticky
from benchmarks.timing import best_time, print_header, print_row

JOBS: dict[str, Callable[[fb.HMM, Any], Any]] = {
    "log-likelihood": lambda model, x: model.log_likelihood(x),
    "filter": lambda model, x: model.filter(x).probs,
    "smooth": lambda model, x: model.smooth(x).probs,
    "Viterbi": lambda model, x: model.viterbi(x).path,
    "one EM iteration": lambda model, x: fb.baum_welch(model, x, max_iter=1).log_likelihood,
}


def megabytes(field: str) -> float:
    """A figure from Linux's account of this process: VmRSS now, or VmHWM at its peak."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def measure(job: str, n_states: int, length: int) -> None:
    """Print nanoseconds per step, and the peak memory beyond input and output. Needs its own process."""
    model = normal_model(sticky(n_states))
    x = np.resize(draw(model, 100_000), length)
    JOBS[job](model, x[:200])
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, seconds = megabytes("VmRSS"), []
    for _ in range(2):  # the first run may pay for memory that the system has never used
        start = time.perf_counter()
        output = np.asarray(JOBS[job](model, x)).nbytes / 1e6
        seconds.append(time.perf_counter() - start)
    print(f"{1e9 * min(seconds) / length:.1f} ns, {megabytes('VmHWM') - before - output:.0f} MB")


def measured(job: str, n_states: int, length: int) -> str:
    command = [sys.executable, "-m", __name__, job, str(n_states), str(length)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def banded(size: int) -> Any:
    band = sparse.diags_array([0.1, 0.8, 0.1], offsets=[-1, 0, 1], shape=(size, size)).tolil()
    band[0, 0] = band[-1, -1] = 0.9
    return band


def main() -> None:
    lengths = 10**6, 10**7, 10**8
    if sys.platform == "linux":
        print_header("K = 4: time per step, extra memory", *(f"T = {length:,}" for length in lengths))
        for job in JOBS:
            print_row(job, *(measured(job, 4, length) for length in lengths))

    print_header("tridiagonal, T = 2,000: ns per step and non-zero", *JOBS)
    for size, form in (100, "dense"), (1000, "dense"), (1000, "sparse"), (10_000, "sparse"):
        model = normal_model(banded(size).toarray() if form == "dense" else banded(size))
        x = draw(model, 2000)
        seconds = (best_time(lambda job=job, model=model, x=x: job(model, x))[0] for job in JOBS.values())
        print_row(f"K = {size:,}, given {form}", *(f"{1e9 * s / 2000 / (3 * size):.1f}" for s in seconds))


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
