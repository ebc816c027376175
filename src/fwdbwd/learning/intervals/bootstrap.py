"""Fitting a model to many replicates of its data, in batches."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.climbing.back_ends import ByFeatures, features_of
from fwdbwd.learning.climbing.engine import ByEngine
from fwdbwd.learning.climbing.lanes import MOST_CELLS, takes_model
from fwdbwd.learning.climbing.loop import Runs, Stop, climb
from fwdbwd.learning.climbing.points import Models
from fwdbwd.learning.climbing.runs import quietly
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.intervals import replicates
from fwdbwd.learning.intervals.fitted import Fitted
from fwdbwd.learning.progress import progress
from fwdbwd.learning.search import stages
from fwdbwd.learning.search.starts import loosened
from fwdbwd.support.checks import Floats

_ROWS_AT_ONCE, _MOST_AT_ONCE = 1 << 18, 512
_LOOSER = 1e-3  # so that a probability of 0 at the peak can rise
_MOST_STEPS, _TOL = 2000, 1e-6
_SEARCHED_ROWS = 1 << 16
_STARTS = 8  # of a search on a replicate


def _evaluator(fitted: Fitted, batch: list[Sequences]) -> ByEngine:
    objective, corpora = fitted.objective, list(map(LocalCorpus, batch))
    objectives = [objective] * len(batch)
    if takes_model(objective) and corpora[0].n_rows * fitted.model.n_states <= MOST_CELLS:
        features = [own for corpus in corpora if (own := features_of(objective, corpus))]
        if len(features) == len(batch):
            return ByFeatures(objectives, corpora, features)
    return ByEngine(objectives, [corpus.suited_to(fitted.model) for corpus in corpora])


def _peaks(fitted: Fitted, batch: list[Sequences]) -> tuple[Floats, Floats]:
    """The values and the log-likelihoods of climbs from the fit, with NaN for those that fail."""
    objective, evaluate = fitted.objective, _evaluator(fitted, batch)
    starts = Models.of(objective.layout, [loosened(fitted.model, objective, _LOOSER)])[
        np.zeros(len(batch), np.intp)
    ]
    starts.owners = np.arange(len(batch))
    points = evaluate(starts)
    runs = Runs.at(points[np.isfinite(points.scores)])
    for _ in range(
        1 if objective.exact_axes.is_monotone else 2
    ):  # a fresh start shows whether it had stalled
        runs = climb(evaluate, objective.exact_axes, runs, _MOST_STEPS, _TOL, is_race=True)
    if len(runs):
        runs = runs[(runs.stops == Stop.CONVERGED) & ~evaluate.are_degenerate(runs)]
    values, scores = np.full(starts.values.shape, np.nan), np.full(len(batch), np.nan)
    values[runs.owners], scores[runs.owners] = runs.values, runs.log_likelihoods
    return values, scores


def _in_batches(data: Iterable[Any], n_rows: int, most: int) -> Iterator[list[Any]]:
    each = iter(data)
    while batch := list(islice(each, min(_ROWS_AT_ONCE // n_rows + 1, most))):
        yield batch


def refits(fitted: Fitted, n: int, kind: str, rng: np.random.Generator) -> Floats:
    """A row of values for each replicate, with NaN if it failed."""
    model, data, found = fitted.model, fitted.corpus.data, []
    if kind == "sequences":
        each = (replicates.resampled(model, data, rng) for _ in range(n))
    else:
        data = replicates.repeated(model, data)
        each = (replicates.in_place_of(model, data, own) for own in replicates.simulated(model, data, n, rng))
    with progress("bootstrap", n) as show:
        for batch in _in_batches(each, len(data.values), _MOST_AT_ONCE):
            found.append(_peaks(fitted, batch)[0])
            show(f"{sum(map(len, found)):,} of {n:,} replicates", len(batch))
    return np.vstack(found)


def _searched(fitted: Fitted, data: Sequences, rng: np.random.Generator) -> float:
    """The log-likelihood that a search like the fit's own reaches."""
    if plan := fitted.plan:
        with suppress(FwdbwdError):
            corpus = LocalCorpus(data)
            leaders = corpus.inspect(
                plan.request(_SEARCHED_ROWS),
                lambda survey: stages.search(plan, survey, _STARTS, rng, quietly),
            )
            if not (best := leaders.runs[0]).degenerate:
                return (
                    best.log_likelihood if leaders.whole else corpus.suited_to(best.model).score(best.model)
                )
    return np.nan


def null_ratios(smaller: Fitted, larger: Fitted, n: int, rng: np.random.Generator) -> Floats:
    """Twice the larger model's gain on data from the smaller, with NaN where a fit failed."""
    smaller, larger = (
        each._replace(corpus=LocalCorpus(replicates.repeated(each.model, each.corpus.data)))
        for each in (smaller, larger)
    )
    drawn, ratios = replicates.simulated(smaller.model, smaller.corpus.data, n, rng), list[float]()

    def best(fitted: Fitted, batch: list[replicates.Simulated]) -> Floats:
        data = [replicates.in_place_of(fitted.model, fitted.corpus.data, each) for each in batch]
        return np.fmax(_peaks(fitted, data)[1], [_searched(fitted, each, rng) for each in data])

    with progress("bootstrap", n) as show:
        for batch in _in_batches(drawn, smaller.corpus.n_rows, LANES):
            ratios += (2 * (best(larger, batch) - best(smaller, batch))).tolist()
            show(f"{len(ratios):,} of {n:,} replicates", len(batch))
    return np.array(ratios)
