"""Holding the leader against all the data, for a regime so rare that no start gave it a state."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import Values, concatenate
from fwdbwd.engine import jobs
from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.direct import start_run
from fwdbwd.learning.em import Run
from fwdbwd.learning.search.race import SAME_PEAK, standing
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.matrix import Matrix

_FEWEST_ROWS = 2000  # in fewer, the starts see every stretch
_MOST_BINS = 1 << 15
_SHORTEST_BIN = 16
_SURPRISE = 40.0  # a squared score, which chance reaches about once in a billion
_PROBES = 3
_LOWEST_LOG = -1e4
_STRETCHES = 2
_FREED = 3  # states that are tried for a stretch
_TRIAL_UPDATES = 4
_CONTEXT_ROWS = 1 << 13
_MOST_ROUNDS = 4


def _probe(run: Run) -> Core:
    """The model with its numbers shaken, whose log-densities respond to all that its family can learn."""
    coordinates = run.objective.coordinates(run.model)
    steps = np.random.default_rng(0).uniform(-0.5, 0.5, len(coordinates))
    return coordinates.model(steps.clip(coordinates.lower, coordinates.upper))


def _surprises(run: Run, corpus: LocalCorpus, size: int) -> Floats:
    """How far each bin of `size` rows is from what its states usually give: (bins, measures), standardised.

    One measure is the log-density, which is high where a state is too broad and low where it is out of place.
    """
    model, data = run.model, corpus.data
    own, shaken = corpus.emitted(model), corpus.emitted(_probe(run))

    def by_bin(states: Block, moves: Moves) -> Any:
        rows, probs = states.wanted, states.rows().copy()
        logs = own.rows(rows.start, rows.stop).clip(_LOWEST_LOG)
        probs *= np.einsum("nk,nk->n", logs, logs)[:, None] > 0  # a missing step says nothing
        others = shaken.rows(rows.start, rows.stop)[:, :_PROBES].clip(_LOWEST_LOG)
        table = np.column_stack([probs, np.einsum("nk,nk->n", logs, probs), others])
        starts = np.arange(rows.start - rows.start % size, rows.stop, size).clip(rows.start)
        return {int(rows.start): (starts // size, np.add.reduceat(table, starts - rows.start))}

    parts = list(model.solve(data, jobs.Expect(by_bin), emitted=own).total.values())
    sums = np.zeros((-(-len(data.values) // size), parts[0][1].shape[1]))
    for bins, table in parts:
        sums[bins] += table
    steps, measures = np.hsplit(sums, [model.n_states])
    gaps = measures - steps @ np.linalg.lstsq(steps, measures)[0]
    return np.asarray(gaps / np.maximum(gaps.std(axis=0), 1e-6))


def _odd_stretches(surprises: Floats) -> list[tuple[int, int]]:
    """The runs of bins that stand out most, if any do."""
    found: list[tuple[int, int]] = []
    surprises = surprises.T.copy()
    lengths = np.unique(np.geomspace(1, max(surprises.shape[1] // 8, 1), 20).astype(int))
    for _ in range(_STRETCHES):
        sums = np.pad(surprises.cumsum(axis=1), [(0, 0), (1, 0)])
        scores = [((sums[:, length:] - sums[:, :-length]) ** 2).max(axis=0) / length for length in lengths]
        best = int(np.argmax([score.max() for score in scores]))
        if scores[best].max() < _SURPRISE:
            break
        start = int(scores[best].argmax())
        found.append((start, start + int(lengths[best])))
        surprises[:, slice(*found[-1])] = 0
    return found


def _with_state_for(run: Run, values: Values, probs: Floats, length: int, freed: int, kept: int) -> Core:
    """values: a sample and then the stretch, of that length. probs: the leader's states there."""
    weights = probs.copy()
    weights[:, kept] += weights[:, freed]
    weights[:, freed] = 0
    weights[-length:] = np.eye(weights.shape[1])[freed]
    model, objective = run.model, run.objective
    emission = objective.guide.started(model.observations(values), weights, np.random.default_rng(0))

    assert isinstance(model.transition, Matrix)
    graph = model.transition.graph
    counts = graph.scatter(run.counts.links)
    counts[kept] += counts[freed]
    counts[:, kept] += counts[:, freed]
    counts[freed] = counts[:, freed] = 1 / len(counts)
    counts[freed, freed] = length
    template: Any = objective.constraints.model
    counts = (counts + 1e-3) * (template.transition.given > 0)
    transition = model.transition.with_matrix(counts / counts.sum(axis=1, keepdims=True))
    return objective.constrained(
        model.replace(start=template.start, transition=transition, emission=emission)
    )


def _proposals(run: Run, corpus: LocalCorpus) -> list[Core]:
    data = corpus.data
    size = max(len(data.values) // _MOST_BINS, _SHORTEST_BIN)
    models = []
    for first, last in _odd_stretches(_surprises(run, corpus, size)):
        middle, reach = (first + last) * size // 2, min((last - first) * size // 4, _CONTEXT_ROWS // 2)
        stretch = data.values[middle - reach : middle + reach]  # its ends may belong to other states
        parts = [
            data.values[start:stop] for start, stop in sampling.stretches(len(data.values), _CONTEXT_ROWS)
        ]
        sample = Sequences.from_lengths(concatenate([*parts, stretch]), [*map(len, parts), len(stretch)])
        template: Any = run.objective.constraints.model
        probs = LocalCorpus(sample).smoothed(run.model.replace(start=template.start))
        overlap = np.einsum("ni,nj->ij", probs, probs) + 1e-3
        likeness = overlap / overlap.sum(axis=1, keepdims=True) * (1 - np.eye(len(overlap)))
        for freed in np.argsort(-likeness.max(axis=1), kind="stable")[:_FREED]:
            kept = int(likeness[freed].argmax())
            models.append(_with_state_for(run, sample.values, probs, len(stretch), freed, kept))
    return models


def with_overlooked_regimes(best: Run, climb: Callable[[Run], Run], on_step: Callable[[Run], None]) -> Run:
    """Where the leader explains a stretch oddly, try giving it the state that is least missed elsewhere."""
    corpus, model = best.corpus, best.model
    if not (isinstance(corpus, LocalCorpus) and isinstance(model.transition, Matrix) and model.n_states > 1):
        return best
    for _ in range(_MOST_ROUNDS if len(corpus.data.values) >= _FEWEST_ROWS else 0):
        try:
            trials = [start_run(corpus, best.objective, model) for model in _proposals(best, corpus)]
            for trial in trials:
                trial.advance(_TRIAL_UPDATES, SAME_PEAK, on_step)
        except FwdbwdError:  # the constraints leave a stretch or a proposal no possible path
            break
        rival = max(trials, key=standing, default=None)
        if rival is None or standing(rival) < (not best.degenerate, best.history[-1] + SAME_PEAK):
            break
        rival = climb(start_run(corpus, best.objective, rival.model))
        if standing(rival) < standing(best):
            break
        best = rival
    return best
