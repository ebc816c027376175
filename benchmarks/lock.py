"""The share of a long call that holds the interpreter's lock, which bounds the gain from many cores."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fwdbwd as fb
from benchmarks.cases import draw, normal_model, sticky
from benchmarks.timing import print_header, print_row

LENGTH, SECONDS, RATE, CORES = 10**7, 5, 200, 16
JOBS = {
    "log-likelihood": lambda hmm, x: hmm.log_likelihood(x),
    "smooth": lambda hmm, x: hmm.smooth(x),
    "Viterbi": lambda hmm, x: hmm.viterbi(x),
    "5 EM iterations": lambda hmm, x: fb.baum_welch(hmm, x, 5, None),
}


def watched(job: str, hmm: fb.HMM, x: object) -> float:
    start = time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        JOBS[job](hmm, x)
    return time.perf_counter() - start


def share_of(job: str, n_states: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        stacks, seconds = Path(folder, "stacks"), Path(folder, "seconds")
        spy = (
            Path(sys.executable).with_name("py-spy"),
            "record",
            "--gil",
            "-f",
            "raw",
            "-r",
            RATE,
            "-o",
            stacks,
        )
        own = sys.executable, "-m", "benchmarks.lock", job, n_states, seconds
        environment = os.environ | {"FWDBWD_NUM_THREADS": "1"}
        subprocess.run([*map(str, (*spy, "--", *own))], env=environment, capture_output=True, check=False)
        lines = [line for line in stacks.read_text().splitlines() if "watched (" in line]
        return sum(int(line.split()[-1]) for line in lines) / RATE / float(seconds.read_text())


def main() -> None:
    print_header(
        f"T = {LENGTH:,}: share with the lock (the gain that allows on {CORES} cores)", "K = 4", "K = 16"
    )
    for job in JOBS:
        shares = [share_of(job, n_states) for n_states in (4, 16)]
        print_row(job, *(f"{own:.0%} ({1 / (own + (1 - own) / CORES):.0f}×)" for own in shares))


if __name__ == "__main__":
    model = normal_model(sticky(int(sys.argv[2])))
    data = draw(model, LENGTH)
    JOBS[sys.argv[1]](model, data)
    Path(sys.argv[3]).write_text(str(watched(sys.argv[1], model, data)))
