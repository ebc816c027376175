"""How often a fit with default settings finds the best known model."""

import csv
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fwdbwd as fb
from benchmarks.timing import print_header, print_row

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
SEEDS = 20


def column(file: str, name: str) -> np.ndarray:
    with (SHARED / file).open() as rows:
        return np.array([float(row[name] or "nan") for row in csv.DictReader(rows)])


def real_problems() -> Iterator[tuple[str, Any, int, Any, float]]:
    genome = "".join((ROOT / "examples" / "data" / "lambda_phage.fasta").read_text().splitlines()[1:])
    yield "lambda phage", genome, 2, fb.Categorical, -66678.07128
    if not SHARED.exists():
        return
    for n_states, best in (2, -341.878701), (3, -328.527483), (4, -326.463498):
        yield "earthquakes", column("earthquakes.csv", "count"), n_states, fb.Poisson, best
    for n_states, best in (2, -1092.399468), (3, -1050.326250):
        yield "geyser waiting times", column("geyser.csv", "waiting"), n_states, fb.Gaussian, best
    returns = np.diff(np.log(column("sp500_daily.csv", "close")))
    yield "S&P 500 returns × 100", 100 * returns, 2, fb.Gaussian, -5893.98535
    yield "S&P 500 returns", returns, 2, fb.Gaussian, -5893.98535 + len(returns) * np.log(100)
    yield "speed", column("speed.csv", "rt"), 2, fb.Gaussian, -88.730584


def random_model(kind: str, rng: np.random.Generator) -> tuple[fb.HMM, Any]:
    size, stay = rng.integers(2, 7), rng.choice([0, 0.7, 0.95])
    transition = stay * np.eye(size) + (1 - stay) * rng.dirichlet(np.full(size, 0.7), size)
    mixing = rng.normal(size=(size, 3, 3))
    emission, recipe = {
        "levels": (fb.Gaussian(rng.normal(0, size, size), rng.lognormal(0, 0.7, size)), fb.Gaussian),
        "volatility": (fb.Gaussian(np.zeros(size), 5.0 ** np.arange(size)), fb.Gaussian),
        "full covariance": (
            fb.Gaussian(rng.normal(size=(size, 3)), covariances=mixing @ mixing.mT + 0.1 * np.eye(3)),
            fb.Gaussian.using(covariance="full"),
        ),
        "counts": (fb.Poisson(rng.lognormal(2, 1.2, size)), fb.Poisson),
        "symbols": (fb.Categorical(rng.dirichlet(np.full(10, 0.4), size)), fb.Categorical),
    }[kind]
    return fb.HMM(np.ones(size) / size, transition, emission), recipe


def timed_fit(*arguments: Any) -> tuple[float, fb.Fit]:
    start = time.perf_counter()
    fit = fb.fit(*arguments)
    return time.perf_counter() - start, fit


def main() -> None:
    print_header("data", "K", "best known", f"seeds of {SEEDS} within 0.01", "median seconds")
    for name, x, n_states, emission, best in real_problems():
        times, fits = zip(*(timed_fit(x, n_states, emission, seed) for seed in range(SEEDS)), strict=True)
        found = sum(fit.log_likelihood > best - 0.01 and not fit.degenerate for fit in fits)
        print_row(name, n_states, f"{best:.3f}", found, f"{np.median(times):.2f}")

    print_header(
        "simulated, K = 2 to 6, T = 1,500", f"of {SEEDS} as good as EM from the truth", "median seconds"
    )
    for kind in "levels", "volatility", "full covariance", "counts", "symbols":
        found, seconds = 0, []
        for seed in range(SEEDS):
            model, recipe = random_model(kind, np.random.default_rng(seed))
            x = model.simulate(1500, seed).observations
            (elapsed, fit), target = timed_fit(x, model.n_states, recipe), fb.baum_welch(model, x)
            found += fit.log_likelihood > target.log_likelihood - 0.01 or target.degenerate
            seconds.append(elapsed)
        print_row(kind, found, f"{np.median(seconds):.2f}")
