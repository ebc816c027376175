"""Default fits, beside the best of ten starts of hmmlearn, and on the data that is hardest to search."""

import logging
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from hmmlearn.hmm import GaussianHMM

import fwdbwd as fb
from benchmarks.cases import normal_model, sticky
from benchmarks.fitting import SHARED
from benchmarks.timing import print_header, print_row

TRACES = 1000
SAME_PEAK = 0.01


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def simulated(size: int, length: int, seed: int = 0) -> np.ndarray:
    return normal_model(sticky(size), spacing=2).simulate(length, seed).observations


def ten_starts(x: np.ndarray, size: int) -> list[tuple[float, GaussianHMM]]:
    options = {"n_iter": 200, "tol": 1e-3, "implementation": "scaling"}
    models = (GaussianHMM(size, random_state=seed, **options).fit(x[:, None]) for seed in range(10))
    return [(model.score(x[:, None]), model) for model in models]


def gain_over(fit: fb.Fit, x: np.ndarray, rivals: list[tuple[float, GaussianHMM]]) -> float:
    """Over the best that plain EM does not take on to a spike. A spike of ours counts as a loss."""

    def is_sound(model: GaussianHMM) -> bool:
        emission = fb.Gaussian(model.means_.ravel(), model.covars_.ravel())
        start = fb.HMM(model.startprob_, model.transmat_, emission)
        return not fb.baum_welch(start, x, 1000, tol=None).degenerate

    peaks = (score for score, model in rivals if score < fit.log_likelihood + SAME_PEAK or is_sound(model))
    return -np.inf if fit.degenerate else fit.log_likelihood - max(peaks, default=fit.log_likelihood)


def report(name: str, ours: float, theirs: float, gains: Any) -> None:
    ratio = theirs / ours
    peak = (
        f"{gains:+.2f}"
        if np.isscalar(gains)
        else f"higher on {sum(gains > SAME_PEAK)}, lower on {sum(gains < -SAME_PEAK)}"
    )
    print_row(
        name,
        f"{ours:.3g}",
        f"{theirs:.3g}",
        f"{ratio:.1f}×",
        peak,
    )


def against_hmmlearn() -> None:
    for size, true_size, length, n_sets in (
        (3, 3, 700, 10),
        (4, 4, 20_000, 3),
        (5, 3, 40_000, 5),
    ):
        sets = [simulated(true_size, length, seed) for seed in range(n_sets)]
        ours, fits = zip(*(timed(partial(fb.fit, x, size)) for x in sets), strict=True)
        theirs, rivals = zip(*(timed(partial(ten_starts, x, size)) for x in sets), strict=True)
        name = f"K = {size}, T = {length:,}, from {true_size} states; mean of {n_sets}"
        report(name, np.mean(ours), np.mean(theirs), np.array(list(map(gain_over, fits, sets, rivals))))


def traces() -> None:
    lengths = np.random.default_rng(0).integers(100, 1001, TRACES)
    parts = [simulated(3, length, seed) for seed, length in enumerate(lengths)]
    ours, fits = timed(lambda: fb.fit_each(parts, 3))
    theirs, rivals = timed(lambda: [ten_starts(x, 3) for x in parts])
    gains = np.array(list(map(gain_over, fits, parts, rivals)))
    report(f"`fit_each`, {TRACES:,} traces of 100 to 1,000 steps, K = 3", ours, theirs, gains)


def by_chromhmm(files: list[Path]) -> tuple[str, float, float]:
    """A remark, its seconds on two threads and its log-likelihood. Recorded ones, if it is not installed."""
    if not shutil.which("ChromHMM"):
        return " (recorded rival)", 146, -715244.26
    options = ["-p", "2", "-nobed", "-nobrowser", "-noenrich", "-noimage", "-noautoopen"]
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            shutil.copy(file, folder)
        command = ["ChromHMM", "LearnModel", *options, ".", "learnt", "15", "hg18"]
        seconds, _ = timed(lambda: subprocess.run(command, cwd=folder, capture_output=True, check=True))
        header = Path(folder, "learnt", "model_15.txt").read_text().split()
    return "", seconds, float(header[3])


def real_data() -> None:
    if not SHARED.exists():
        return
    files = [SHARED / f"{cell}_chr11_binary.txt.gz" for cell in ("GM12878", "K562")]
    marks = fb.Sequences([pd.read_csv(file, sep="\t", skiprows=1).to_numpy() for file in files])
    ours, fit = timed(lambda: fb.fit(marks, 15, fb.Bernoulli))
    remark, theirs, peak = by_chromhmm(files)
    report(f"ChromHMM's sample, K = 15{remark}", ours, theirs, fit.log_likelihood - peak)


def main(names: tuple[str, ...] = ()) -> None:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for length in 300, 30_000:  # so that loading is not timed
        fb.fit(simulated(2, length), 3)
    ten_starts(simulated(2, 100), 2)
    print_header("default fit", "seconds", "the rival's", "ratio", "log-likelihood gained")
    for group in against_hmmlearn, traces, real_data:
        if not names or group.__name__ in names:
            group()


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
