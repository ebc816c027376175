"""Default fits to a seeded grid of simulated models, beside release 0.2.0 in a process of its own."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

import fwdbwd as fb
from benchmarks.timing import print_header, print_row

RELEASE = "f65ccda"
SAME_PEAK = 0.01
SIZES = 300, 2000, 20_000, 200_000
_SECONDS_EACH = 0.5


class Logistic(fb.Family):
    """A family as a user would write it."""

    centres = fb.Parameter(fb.Real(unit="scales"))
    scales = fb.Parameter(fb.Positive())

    def log_pdf(self, x: Any, covariates: Any) -> Any:
        distances = abs(x - self.centres) / self.scales
        return -distances - 2 * np.log1p(np.exp(-distances)) - np.log(self.scales)


class Normal(Logistic):
    def log_pdf(self, x: Any, covariates: Any) -> Any:
        return -0.5 * ((x - self.centres) / self.scales) ** 2 - np.log(self.scales * np.sqrt(2 * np.pi))


# Each has the family, a parameter to tie, and a draw from each row's state k and a covariate z.
FAMILIES: dict[str, tuple[Any, str, Any]] = {
    "Gaussian": (fb.Gaussian, "variances", lambda rng, k, z: rng.normal(2.5 * k, 1)),
    "Poisson": (fb.Poisson, "", lambda rng, k, z: rng.poisson(1.5 * 3.0**k)),
    "gamma": (fb.Gamma, "shapes", lambda rng, k, z: rng.gamma(4, 3.0**k)),
    "Student's t": (fb.StudentT, "dfs", lambda rng, k, z: 3 * k + rng.standard_t(5, len(k))),
    "negative binomial": (
        fb.NegativeBinomial,
        "sizes",
        lambda rng, k, z: rng.negative_binomial(6, 6 / (6 + 2 * 4.0**k)),
    ),
    "categorical": (
        fb.Categorical,
        "",
        lambda rng, k, z: np.where(rng.random(len(k)) < 0.7, k, rng.integers(6, size=len(k))),
    ),
    "a user's": (Logistic, "scales", lambda rng, k, z: rng.logistic(4.0 * k, 1)),
    "regression": (
        fb.Regression.using(covariates="z"),
        "variances",
        lambda rng, k, z: rng.normal(2 * k + (1 - k) * z, 1),
    ),
    "Gaussian ~ z": (
        fb.Gaussian.using(means="~ z"),
        "variances",
        lambda rng, k, z: rng.normal(2 * k + (1 - k) * z, 1),
    ),
    "Poisson ~ z": (fb.Poisson.using(rates="~ z"), "", lambda rng, k, z: rng.poisson(2 * 3.0**k * 1.3**z)),
    "Bernoulli ~ z": (
        fb.Bernoulli.using(probs="~ z"),
        "",
        lambda rng, k, z: (rng.logistic(size=len(k)) < 3 * (1 - k) * z + (k == 1)) * 1,
    ),
    "gamma ~ z": (fb.Gamma.using(scales="~ z"), "shapes", lambda rng, k, z: rng.gamma(4, 3.0**k * 1.3**z)),
}
TRANSITIONS: dict[str, dict[str, Any]] = {
    "matrix": {},
    "logit": {"transition": "~ w"},
    "stay or jump": {"transition": fb.StayOrJump},
    "rates": {"transition": fb.Rates.using(time="t")},
}
CONSTRAINTS = "free", "weights", "tied", "pseudocount", "stationary"


class Cell(NamedTuple):
    n_rows: int
    n_states: int
    family: str
    transition: str
    constraint: str
    seed: int

    def __str__(self) -> str:
        return (
            f"{self.family}, {self.transition}, {self.constraint}; K = {self.n_states}, {self.n_rows:,} rows"
        )


def cells(seed: int) -> Iterator[Cell]:
    """Each family at each size, with the rest drawn at random. Half of the transitions are matrices."""
    rng = np.random.default_rng(seed)
    kinds = [*TRANSITIONS, "matrix", "matrix"]
    for n_rows in SIZES:
        for family, (_, tied, _) in FAMILIES.items():
            constraint = str(rng.choice([each for each in CONSTRAINTS if tied or each != "tied"]))
            size, own_seed = int(rng.integers(2, 4)), int(rng.integers(1 << 30))
            yield Cell(n_rows, size, family, str(rng.choice(kinds)), constraint, own_seed)


def extras(seed: int) -> Iterator[Cell]:
    """One set of data, fitted plainly and then with each thing that should cost little."""
    yield from (Cell(700, 3, "Gaussian", "matrix", constraint, seed) for constraint in CONSTRAINTS)
    yield Cell(700, 3, "Gaussian", "matrix", "a user's own", seed)


def job(cell: Cell) -> Any:
    rng = np.random.default_rng(cell.seed)
    n_rows, size = cell.n_rows, cell.n_states
    z, w = rng.normal(size=(2, n_rows))
    moves = rng.random(n_rows) < 0.05 * (1.6**w if cell.transition == "logit" else 1)
    states = (moves * rng.integers(1, size, n_rows)).cumsum() % size
    family, tied, draw = FAMILIES[cell.family]
    x: Any = {"y": draw(rng, states, z), "z": z, "w": w, "t": rng.integers(1, 4, n_rows).cumsum() / 2}
    options = {
        "tied": {"tied": {tied: True}},
        "pseudocount": {"pseudocount": 1},
        "stationary": {"initial": "stationary"},
    }.get(cell.constraint, {}) | TRANSITIONS[cell.transition]
    x = fb.Sequences([x], weights=[1]) if cell.constraint == "weights" else x
    family = Normal if cell.constraint == "a user's own" else family
    return lambda: fb.fit(x, size, family, columns="y", **options)


def measured(cell: Cell) -> tuple[float, float]:
    """The best of a few warm runs in seconds, and the value that the fit maximised."""
    call, times = job(cell), []
    while len(times) < 2 or sum(times[1:]) < _SECONDS_EACH:
        start = time.perf_counter()
        fit = call()
        times.append(time.perf_counter() - start)
    # In 0.2.0 a pseudocount does not act on logits, so there the two maximise different things.
    is_comparable = (cell.transition, cell.constraint) != ("logit", "pseudocount")
    return min(times), float(fit.history[-1]) if is_comparable else np.nan


def _serve() -> None:
    for line in sys.stdin:
        print(json.dumps(measured(Cell(*json.loads(line)))), flush=True)


def _compared(each: list[Cell], release: Any) -> Iterator[tuple[float, float, float]]:
    """Our seconds, the ratio and the gain. The two take turns, which evens out a noisy machine."""
    for cell in each:
        print(json.dumps(cell), file=release.stdin, flush=True)
        theirs, their_peak = json.loads(release.stdout.readline())
        ours, peak = measured(cell)
        print_row(cell, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}×", f"{peak - their_peak:+.2f}")
        yield ours, theirs / ours, peak - their_peak


def main(seed: int = 7) -> None:
    with TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE, "src"], capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        with subprocess.Popen(
            [sys.executable, "-c", "from benchmarks.grid import _serve; _serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(Path(folder, "src"))},
        ) as release:
            headings = "seconds", "in 0.2.0", "ratio", "log-likelihood gained"
            print_header("default fit", *headings)
            grid = list(cells(seed))
            _, ratios, gains = np.transpose(list(_compared(grid, release)))
            print_header("beside the plain fit", *headings)
            seconds = [ours for ours, _, _ in _compared(list(extras(seed)), release)]
    print_header("rows", "our speed over 0.2.0's: geometric mean", "least", "peaks higher", "lower")
    for size in (*SIZES, None):
        own = np.array([size in (None, cell.n_rows) for cell in grid])
        mean, worst = np.exp(np.log(ratios[own]).mean()), ratios[own].min()
        counts = (gains[own] > SAME_PEAK).sum(), (gains[own] < -SAME_PEAK).sum()
        print_row(f"{size:,}" if size else "all", f"{mean:.1f}×", f"{worst:.1f}×", *counts)
    print_header(*(cell.constraint for cell in extras(seed)))
    print_row(*(f"{each / seconds[0]:.2f}" for each in seconds))
