"""Random effects, smooths and mixtures: coverage, growth with the subjects, and published analyses."""

import time
import tracemalloc

import numpy as np
import pandas as pd

import fwdbwd as fb
from benchmarks.timing import print_header, print_row
from tests.support.places import SHARED

REPEATS = 100
GRID = np.linspace(-1.8, 1.8, 13)
by = fb.Sequences.from_frame


def curve(temp):
    return np.sin(2 * temp) * 0.7


def study(n_subjects, length, seed):
    """Two states. Subjects differ in their means and in leaving, and the means follow a curve."""
    rng, shape = np.random.default_rng(seed), (n_subjects, length)
    temp, dose = rng.uniform(-2, 2, shape), rng.normal(size=shape)
    levels, leaving = rng.normal(0, 0.4, (2, n_subjects, 2))
    states, subjects = np.empty(shape, int), np.arange(n_subjects)
    states[:, 0] = rng.integers(2, size=n_subjects)
    for step in range(1, length):
        before = states[:, step - 1]
        odds = -1.5 + 0.6 * dose[:, step] + leaving[subjects, before]
        states[:, step] = before ^ (rng.logistic(size=n_subjects) < odds)
    y = rng.normal(5 * states + curve(temp) + levels[subjects[:, None], states])
    columns = {"id": subjects.repeat(length), "temp": temp.ravel(), "dose": dose.ravel(), "y": y.ravel()}
    return by(pd.DataFrame(columns), "id", "y")


def fitted(x, seed=0, means="~ s(temp) + (1 | id)"):
    return fb.fit(x, 2, fb.Gaussian.using(means=means), seed, transition="~ dose + (1 | id)")


def coverage() -> None:
    hits = {"slopes of the moves": [], "intercepts of the moves": [], "smooths, point by point": []}
    for seed in range(REPEATS):
        fit = fitted(study(20, 60, seed), seed)
        table, found = fit.estimates().to_frame(), fit.predict("means", {"temp": GRID})
        moves = table[table.kind == "log-odds against staying"]
        rows = (
            moves[moves.parameter.str.endswith("dose")],
            moves[moves.parameter.str.endswith("intercept")],
            found,
        )
        for own, frame, truth in zip(
            hits.values(), rows, (0.6, -1.5, (curve(GRID)[:, None] + [0, 5]).ravel()), strict=True
        ):
            own += ((frame.lower <= truth) & (truth <= frame.upper)).tolist()
    print_header(f"{REPEATS} default fits of 20 subjects with 60 rows each", "intervals", "share that cover")
    for name, own in hits.items():
        print_row(name, f"{len(own):,}", f"{np.mean(own):.1%}")


def growth() -> None:
    print_header("subjects with 30 rows each", "seconds to fit", "seconds for errors", "peak MB")
    for count in 100, 1000, 10_000:
        x, start = study(count, 30, 0), time.perf_counter()
        fit, middle = fitted(x, means="~ (1 | id)"), time.perf_counter()
        fit.estimates()
        end = time.perf_counter()
        tracemalloc.start()
        fitted(x, means="~ (1 | id)").estimates()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print_row(f"{count:,}", f"{middle - start:.1f}", f"{end - middle:.1f}", f"{peak / 1e6:.0f}")


def _table(name):
    return pd.read_csv(SHARED / "data" / f"{name}.csv")


def _pairs():
    frame = _table("nonverbal")
    families = dict.fromkeys(frame.columns[1:], fb.Categorical)
    return fb.fit(by(frame, "id"), 2, families, transition="~ (1 | id)", initial="stationary")


def _years():
    energy = _table("energy").assign(year=lambda own: own.Day.str[:4])
    return fb.fit(energy, 2, fb.Gaussian.using(means="~ (1 | year)"), columns="Price")


def _muskox():
    x, formula = _table("muskox")[["tday", "step"]], "~ s(lag(tday), period=24, k=9)"
    return fb.fit(x, 2, fb.GammaMeanSd, transition=formula, initial="stationary")


def _whales():
    frame = _table("pilot_whales")
    kinds = [fb.Weibull, fb.Gamma, fb.Gamma, fb.Beta, fb.VonMises, fb.Poisson, *[fb.Bernoulli] * 5]
    families, fixed = dict(zip(frame.columns[1:], kinds, strict=True)), {"breath_headchange.means": 0}
    clusters = fb.Clusters.using(3, shared="emission")
    return fb.fit(by(frame, "ID"), 4, families, initial="stationary", fixed=fixed, clusters=clusters)


def _families():
    frame = _table("biofam")
    frame["cohort"] = pd.cut(frame.birthyr, [0, 1935, 1945, 1957], labels=["a", "b", "c"]).astype(str)
    families = dict.fromkeys(["married", "children", "left"], fb.Categorical)
    onwards = [np.triu(np.ones((size, size), bool)) for size in (5, 4)]
    clusters = fb.Clusters.using(2, formula="~ sex + cohort")
    return fb.fit(by(frame, "id"), [5, 4], families, allowed=onwards, clusters=clusters)


# Each peer had starting values. Its seconds were recorded apart from this run, and include standard errors.
PUBLISHED = {
    "nonverbal: pairs on the moves": (_pairs, "hmmTMB", -17485.981, 31.4),
    "energy: years on the means": (_years, "hmmTMB", -2004.992, 6.1),
    "muskox: a daily smooth on the moves": (_muskox, "hmmTMB", -4790.589, 6.2),
    "pilot whales: 3 clusters": (_whales, "momentuHMM", -18445.144, 645),
    "biofam: 5 and 4 states": (_families, "seqHMM", -12969.567, 1.6),
}


def published() -> None:
    print_header(
        "analysis", "log-likelihood", "seconds", "peer", "its log-likelihood", "its recorded seconds"
    )
    for name, (analysis, peer, peak, seconds) in PUBLISHED.items():
        analysis()
        start, fit = time.perf_counter(), analysis()
        fit.estimates()
        print_row(
            name, f"{fit.log_likelihood:.3f}", f"{time.perf_counter() - start:.1f}", peer, peak, seconds
        )


def main() -> None:
    coverage()
    growth()
    if SHARED.is_dir():
        published()
