"""Default fits to generated hard problems, beside a climb from the truth; and to real tables, by seed."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import fwdbwd as fb
from benchmarks.fitting import SHARED
from benchmarks.timing import print_header, print_row

SAME_PEAK = 0.1
EM_ITERATIONS = 30
Rng = np.random.Generator


def _jumps(rng: Rng, size: int) -> Any:
    jumps = rng.gamma(1, size=(size, size)) * (1 - np.eye(size)) + 0.02 * (1 - np.eye(size))
    return jumps / jumps.sum(axis=1, keepdims=True)


def _moves(kind: str, rng: Rng, size: int) -> tuple[Any, Any]:
    """A transition, and what a fit is told of it."""
    stays, jumps = np.exp(rng.uniform(np.log(5), np.log(45), size)), _jumps(rng, size)
    matrix = np.diag(1 - 1 / stays) + jumps / stays[:, None]
    slopes = rng.normal(0, 1.5, (size, size)) * (1 - np.eye(size))
    kinds: dict[str, Callable[[], tuple[Any, Any]]] = {
        "matrix": lambda: (matrix, None),
        "logit": lambda: (
            fb.LogitTransition(np.log(matrix / matrix.diagonal()[:, None]), slopes, ["z"]),
            "~ z",
        ),
        "rates": lambda: (fb.Rates(jumps / stays[:, None], "t"), fb.Rates.using(time="t")),
        "stay or jump": lambda: (fb.StayOrJump(1.5 / stays[0], stays / stays.sum()), fb.StayOrJump),
        "Poisson stays": lambda: (
            fb.Durations(jumps, fb.Poisson(stays)),
            fb.Durations.using(dwell=fb.Poisson),
        ),
        "gamma stays": lambda: (
            fb.Durations(jumps, fb.Gamma(np.full(size, 20), stays / 20)),
            fb.Durations.using(dwell=fb.Gamma),
        ),
    }
    return kinds[kind]()


def _autoregression(rng: Rng, size: int, width: int) -> tuple[Any, Any]:
    lags = int(rng.integers(1, 4))
    slopes = rng.normal(0, 0.5 / (lags * width**0.5), (size, width, lags * width))
    noise = np.eye(width) * rng.uniform(0.5, 1.5, (size, 1, width))
    emission = fb.VectorRegression(rng.normal(0, 0.3, (size, width)), slopes, noise, lags=lags)
    return emission, fb.Regression.using(lags=lags)


def _family(name: str, rng: Rng, size: int, width: int, gap: float) -> tuple[Any, Any]:
    """gap: about how many deviations lie between neighbouring states."""
    centres = rng.normal(0, gap / (2 * width) ** 0.5, (size, width))
    if width == 1:
        centres = gap * rng.uniform(0.8, 1.2, size).cumsum()
    families: dict[str, Callable[[], tuple[Any, Any]]] = {
        "Gaussian": lambda: (fb.Gaussian(centres, np.ones_like(centres)), fb.Gaussian),
        "Poisson": lambda: (fb.Poisson((1.2 + centres / 2) ** 2 + 0.02), fb.Poisson),
        "Bernoulli": lambda: (fb.Bernoulli(1 / (1 + np.exp(0.5 - 2.2 * centres))), fb.Bernoulli),
        "VAR": lambda: _autoregression(rng, size, width),
    }
    return families[name]()


KINDS = "matrix", "logit", "rates", "stay or jump", "Poisson stays", "gamma stays"


class Problem(NamedTuple):
    group: str
    kind: str
    family: str
    n_states: int
    width: int
    gap: float
    n_rows: int
    seed: int

    def __str__(self) -> str:
        return f"{self.family} × {self.width}, {self.kind}; K = {self.n_states}, {self.n_rows:,} rows"

    def made(self) -> tuple[Any, Any, Callable[..., Any]]:
        """The true model, its data, and the default fit."""
        rng = np.random.default_rng(self.seed)
        transition, kind = _moves(self.kind, rng, self.n_states)
        emission, family = _family(self.family, rng, self.n_states, self.width, self.gap)
        columns = [f"y{d}" for d in range(self.width)]
        truth = fb.HMM(np.full(self.n_states, 1 / self.n_states), transition, emission, columns=columns)
        inputs = {"z": rng.normal(size=self.n_rows), "t": rng.integers(1, 4, self.n_rows).cumsum() / 2}
        drawn = truth.simulate(self.n_rows, self.seed, covariates=inputs if self.kind in KINDS[1:3] else None)
        x = dict(zip(columns, drawn.observations.reshape(self.n_rows, -1).T, strict=True)) | inputs
        return (
            truth,
            x,
            lambda **more: fb.fit(x, self.n_states, family, transition=kind, columns=columns, **more),
        )


def problems(seed: int, count: int) -> Iterator[Problem]:
    """Of every four, two have faint states, one has many, and one has many columns."""
    rng = np.random.default_rng(seed)

    def any_of(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    for number in range(count):
        own, kind = int(rng.integers(1 << 30)), KINDS[(number // 4 + 3 * (number % 2)) % len(KINDS)]
        if number % 4 < 2:
            size, gap = any_of(2, 2, 3), rng.uniform(0.7, 1.4)
            yield Problem("faint", kind, any_of("Gaussian", "Poisson"), size, 1, gap, 1500 * size, own)
        elif number % 4 == 2:
            size = any_of(8, 12, 20, 30) if kind in ("matrix", "stay or jump") else any_of(6, 8)
            width = any_of(1, 3, 8)
            yield Problem("many states", kind, "Gaussian", size, width, 3.5 + (width > 1), 500 * size, own)
        else:
            family, size = any_of("Gaussian", "Poisson", "Bernoulli", "VAR"), any_of(4, 7, 10)
            width = any_of(5, 10) if family == "VAR" else any_of(40, 100, 200)
            kind = any_of("matrix", kind) if size < 10 else "matrix"
            yield Problem(
                "wide", kind, family, size, width, rng.uniform(2.5, 5), any_of(1000, 3000) * size, own
            )


class Outcome(NamedTuple):
    gain: float  # over the climb from the truth
    seconds: float
    cost: float  # as a multiple of the time for EM_ITERATIONS


def outcome(problem: Problem) -> Outcome:
    truth, x, fit = problem.made()
    peak = fb.baum_welch(truth, x).log_likelihood
    fit(max_seconds=0.2)  # which compiles
    start = time.perf_counter()
    found = fit().log_likelihood
    seconds, start = time.perf_counter() - start, time.perf_counter()
    plain = truth.replace(transition=0.9 * np.eye(problem.n_states) + 0.1 / problem.n_states)
    fb.baum_welch(plain, x, EM_ITERATIONS, None)
    return Outcome(found - peak, seconds, seconds / (time.perf_counter() - start))


def real_tables() -> Iterator[tuple[str, pd.DataFrame, Any]]:
    def read(name: str, columns: str) -> pd.DataFrame:
        return pd.read_csv(SHARED / f"{name}.csv")[columns.split()]

    full = fb.Gaussian.using(covariance="full")
    yield "energy prices", read("energy", "Price Oil EurDol"), fb.Gaussian
    yield "Seattle's weather", read("seattle", "temp_max temp_min wind"), fb.Gaussian
    yield "the same, full covariances", read("seattle", "temp_max temp_min wind"), full
    yield "pilot whales", np.log(read("pilot_whales", "dive_dur dive_depth GR_speed2") + 0.01), fb.Gaussian
    yield "basketball", read("bball_drive_event_1", "u v"), fb.Gaussian
    yield "road deaths", read("traffic", "NDead Temp"), fb.Gaussian
    yield "US growth", read("us_macro_growth", "realgdp realcons realinv"), fb.Gaussian


def agreement(first_seed: int = 0, sizes: tuple[int, ...] = (6, 7, 8, 9)) -> None:
    """Each cell: how many of five seeds come to the best of their peaks, and the most that one is below."""
    print_header("table", "rows", *(f"K = {size}" for size in sizes), "median seconds")
    for name, table, family in real_tables():
        cells, seconds = [], []
        for size in sizes:
            peaks = []
            for seed in range(first_seed, first_seed + 5):
                start = time.perf_counter()
                peaks.append(fb.fit(table, size, family, seed).log_likelihood)
                seconds.append(time.perf_counter() - start)
            gaps = max(peaks) - np.array(peaks)
            cells.append(f"{np.count_nonzero(gaps < SAME_PEAK)}, {gaps.max():.1f}")
        print_row(name, f"{len(table):,}", *cells, f"{np.median(seconds):.2g}")


def main(seed: int = 100, count: int = 96) -> None:
    found: dict[str, list[Outcome]] = {}
    for problem in problems(seed, count):
        found.setdefault(problem.group, []).append(outcome(problem))
    cost = f"the same, over the time of {EM_ITERATIONS} iterations of EM"
    print_header("problems", "as high as from the truth", "most below", "median and most seconds", cost)
    for group, outcomes in found.items():
        gains, seconds, costs = np.array(outcomes).T
        print_row(
            group,
            f"{np.count_nonzero(gains > -SAME_PEAK)} of {len(gains)}",
            f"{max(-gains.min(), 0):.1f}",
            f"{np.median(seconds):.2g}, {seconds.max():.2g}",
            f"{np.median(costs):.1f}, {costs.max():.1f}" if group == "wide" else "",
        )
    if SHARED.exists():
        agreement()
