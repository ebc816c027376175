"""Fits in continuous time beside R's msm, if it is installed; and how passes grow with a panel's size."""

import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import fwdbwd as fb
from benchmarks.fitting import SHARED
from benchmarks.timing import best_time, print_header, print_row
from fwdbwd.learning.objective import Objective

# The starting values are those of msm.R.
SEEN = np.array([[0, 0.25, 0, 0.25], [0.166, 0, 0.166, 0.166], [0, 0.25, 0, 0.25], [0, 0, 0, 0]])
HIDDEN = np.array([[0, 0.148, 0, 0.0171], [0, 0, 0.202, 0.081], [0, 0, 0, 0.126], [0, 0, 0, 0]])
ERRORS = np.array([[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.1, 0.9, 0], [0, 0, 0, 1]])
LUNGS = np.array([[0, np.exp(-6), np.exp(-9)], [0, 0, np.exp(-6)], [0, 0, 0]])
Call = Callable[[], fb.Fit]


def by_msm() -> dict[str, tuple[float, float]]:
    """Its seconds and -2 log-likelihood for each fit, or nothing."""
    if not shutil.which("Rscript"):
        return {}
    command = ["Rscript", str(Path(__file__).with_name("msm.R")), str(SHARED)]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
    return {name: (float(seconds), float(value)) for name, seconds, value in map(str.split, lines)}


def heart_fits() -> dict[str, tuple[str, Call, Call]]:
    """For each, a title, the fit from nothing and the fit from msm's starting values."""
    cav = fb.Sequences.from_frame(pd.read_csv(SHARED / "cav.csv"), by="PTNUM")
    logs = np.dstack([np.log(np.where(SEEN > 0, SEEN, 1)), np.zeros((4, 4))])

    def from_nothing(**options: Any) -> Call:
        rates = fb.Rates.using(time="years", exact="absorbing", **options)
        return partial(
            fb.fit, cav, 4, fb.Observed, 0, "given", transition=rates, columns="state", allowed=SEEN > 0
        )

    def from_start(rates: Any) -> Call:
        return partial(
            fb.baum_welch, fb.HMM("given", rates, fb.Observed([1, 2, 3, 4]), columns=["state"]), cav
        )

    linked = partial(fb.LinkedRates, logs, "years", "absorbing", allowed=SEEN > 0)
    recorded = fb.Categorical(ERRORS, [1, 2, 3, 4])
    hidden = fb.HMM([1, 0, 0, 0], fb.Rates(HIDDEN, "years", "absorbing"), recorded, columns=["state"])
    options: dict[str, Any] = {
        "transition": fb.Rates.using(time="years", exact="absorbing"),
        "columns": "state",
        "allowed": HIDDEN > 0,
        "fixed": {"probs": np.where(ERRORS % 1 > 0, np.nan, ERRORS)},
    }
    return {
        "seen": ("heart, states seen", from_nothing(), from_start(fb.Rates(SEEN, "years", "absorbing"))),
        "sex": ("the same, with sex", from_nothing(formula="~ sex"), from_start(linked(covariates=["sex"]))),
        "change": ("the same, with a change", from_nothing(changes=[5]), from_start(linked(changes=[5]))),
        "hidden": (
            "heart, misclassified",
            partial(fb.fit, cav, 4, fb.Categorical, 0, [1, 0, 0, 0], **options),
            partial(fb.baum_welch, hidden, cav),
        ),
    }


def lung_fits() -> dict[str, tuple[str, Call, Call]]:
    fev = fb.Sequences.from_frame(pd.read_csv(SHARED / "fev.csv"), by="ptnum")
    living = fb.Gaussian.using(means="~ acute")
    started = fb.Linked(
        fb.Gaussian([0, 0], [16**2, 18**2]), {"means": ["acute"]}, {"means": [[100, -8], [54, -8]]}
    )
    start = fb.HMM(
        [1, 0, 0], fb.Rates(LUNGS, "days", "absorbing"), [started, fb.Exactly(999)], columns=["fev"]
    )
    tied = {"means.acute": True}
    options: dict[str, Any] = {
        "transition": fb.Rates.using(time="days", exact="absorbing"),
        "allowed": LUNGS > 0,
    }
    emission = [living, living, fb.Exactly(999)]
    return {
        "lungs": (
            "lungs, Gaussian",
            partial(fb.fit, fev, 3, emission, 0, [1, 0, 0], columns="fev", tied=tied, **options),
            partial(fb.baum_welch, start, fev, tied=tied),
        )
    }


def with_errors(call: Call) -> fb.Fit:
    fit = call()
    fit.estimates()  # as msm's fit has them
    return fit


def against_msm() -> None:
    rival = by_msm()
    print_header("fit", "-2 logL", "msm's seconds", "from nothing", "ratio", "from its start", "ratio")
    for name, (title, *calls) in (heart_fits() | lung_fits()).items():
        theirs, value = rival.get(name, (np.nan, np.inf))
        cells = []
        for call in calls:
            ours, fit = best_time(partial(with_errors, call))
            assert -2 * fit.log_likelihood < value + 1e-3
            cells += [
                f"{ours:.3g}",
                f"{theirs / ours:.1f}×" if rival else "",
            ]
        print_row(
            title, f"{-2 * fit.log_likelihood:.4f}", f"{theirs:.3g}" if rival else "not installed", *cells
        )


def simulated(n_subjects: int) -> fb.Sequences:
    """Ten visits each, to three states whose rates depend on a subject's sex and on a measurement."""
    rng = np.random.default_rng(0)
    n_rows = 10 * n_subjects
    frame = pd.DataFrame({"id": np.arange(n_rows) // 10, "t": rng.uniform(0.2, 2, n_rows).cumsum()})
    frame["sex"] = rng.integers(2, size=n_subjects).repeat(10)
    frame["weight"] = rng.normal(75, 12, n_rows)
    coefficients = np.dstack([np.full((3, 3), -2.5), rng.normal(0, 0.4, (3, 3)), np.full((3, 3), 0.015)])
    rates = fb.LinkedRates(coefficients, "t", covariates=["sex", "weight"], allowed=SEEN[:3, :3] > 0)
    frame["state"] = fb.HMM([1, 0, 0], rates, fb.Observed).simulate(n_rows, 0, covariates=frame).states
    return fb.Sequences.from_frame(frame, by="id")


def by_size() -> None:
    print_header("simulated panel, rows", "gradients on all the rows", "on a sample", "seconds")
    rates = fb.Rates.using(time="t", formula="~ sex + weight")
    for n_subjects in 300, 30_000:
        x = simulated(n_subjects)
        gradient = Objective.likelihood_gradient
        with mock.patch.object(Objective, gradient.__name__, autospec=True, side_effect=gradient) as calls:
            start = time.perf_counter()
            fb.fit(x, 3, fb.Observed, 0, "given", transition=rates, columns="state", allowed=SEEN[:3, :3] > 0)
        seconds = time.perf_counter() - start
        rows = [round(call.args[2].steps.sum()) for call in calls.call_args_list]
        on_all = rows.count(len(x.values))
        print_row(f"{len(x.values):,}", on_all, len(rows) - on_all, f"{seconds:.3g}")


def main() -> None:
    if SHARED.exists():
        against_msm()
    by_size()
