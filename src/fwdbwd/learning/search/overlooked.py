"""Holding the leader against all the data, for a regime so rare that no start gave it a state."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from fwdbwd.data.design import unscored_rows
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import concatenate
from fwdbwd.engine import jobs
from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.direct import start_run
from fwdbwd.learning.em import Run
from fwdbwd.learning.search.kinds import mean_matrix, transition_like
from fwdbwd.learning.search.matching import likeness_of
from fwdbwd.learning.search.race import SAME_PEAK, standing
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.matrix import given_matrix
from fwdbwd.transitions.starts import Vector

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


def _binned(
    model: Core, shaken: Core, size: int, part: LocalCorpus, first_row: int
) -> list[tuple[Indices, Floats]]:
    """Bins of `size` rows, each with its steps in each state and the sums of some measures."""
    own = part.emitted(model)
    probe = part.emitted(shaken)

    def by_bin(states: Block, moves: Moves) -> Any:
        rows = states.wanted
        probs = states.rows() * ~unscored_rows(part.data.values[rows], model.emission.inputs)[:, None]
        logs = own.rows(rows.start, rows.stop).clip(_LOWEST_LOG)
        others = probe.rows(rows.start, rows.stop)[:, :_PROBES].clip(_LOWEST_LOG)
        table = np.column_stack([model.reported(probs), np.einsum("nk,nk->n", logs, probs), others])
        low = first_row + rows.start
        starts = np.arange(low - low % size, first_row + rows.stop, size).clip(low)
        return {int(low): (starts // size, np.add.reduceat(table, starts - low))}

    return list(model.solve(part.data, jobs.Expect(by_bin), emitted=own).total.values())


def _surprises(run: Run, size: int) -> Floats:
    """How far each bin of `size` rows is from what its states usually give: (bins, measures), standardised.

    One measure is the log-density, which is high where a state is too broad and low where it is out of place.
    """
    model = run.model
    parts = list(chain(*run.corpus.by_part(partial(_binned, model.joint, _probe(run).joint, size))))
    sums = np.zeros((-(-run.corpus.n_rows // size), parts[0][1].shape[1]))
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


def _with_state_for(run: Run, sample: Sequences, probs: Floats, freed: int, kept: int) -> Core:
    """sample: its last sequence is the stretch. probs: the leader's states there."""
    length = sample.lengths[-1]
    weights = probs.copy()
    weights[:, kept] += weights[:, freed]
    weights[:, freed] = 0
    weights[-length:] = np.eye(weights.shape[1])[freed]
    model = run.model
    objective = run.objective
    emission = objective.guide.started(model.observations(sample.values), weights, np.random.default_rng(0))

    counts = run.occupancy[:, None] * mean_matrix(model.transition, sample)
    counts[kept] += counts[freed]
    counts[:, kept] += counts[:, freed]
    counts[freed] = counts[:, freed] = 1 / len(counts)
    counts[freed, freed] = length
    template: Any = objective.constraints.model
    transition = transition_like(objective, counts + 1e-3, sample)
    return objective.constrained(
        model.replace(start=template.start, transition=transition, emission=emission)
    )


def _proposals(run: Run) -> list[Core]:
    n_rows = run.corpus.n_rows
    size = max(n_rows // _MOST_BINS, _SHORTEST_BIN)
    template: Any = run.objective.constraints.model
    models = []
    for first, last in _odd_stretches(_surprises(run, size)):
        middle = min((first + last) * size // 2, n_rows - 1)
        reach = min((last - first) * size // 4, _CONTEXT_ROWS // 2)  # its ends may belong to other states
        stretch = middle - reach, min(middle + reach, n_rows)
        parts = run.corpus.take([*sampling.stretches(n_rows, _CONTEXT_ROWS), stretch])
        sample = Sequences.from_lengths(concatenate(parts), list(map(len, parts)))
        # A plain matrix stands in, as the sample has lost the bounds between sequences.
        plain = given_matrix(
            mean_matrix(run.model.transition, sample) * (1 - 1e-9) + 1e-9 / template.n_states, None
        )
        even = Vector(np.full(template.n_states, 1 / template.n_states))
        probs = LocalCorpus(sample).smoothed(run.model.replace(start=even, transition=plain))
        likeness = likeness_of(probs)
        for freed in np.argsort(-likeness.max(axis=1), kind="stable")[:_FREED]:
            models.append(_with_state_for(run, sample, probs, freed, int(likeness[freed].argmax())))
    return models


def with_overlooked_regimes(best: Run, climb: Callable[[Run], Run], on_step: Callable[[Run], None]) -> Run:
    """Where the leader explains a stretch oddly, try giving it the state that is least missed elsewhere."""
    corpus = best.corpus
    if best.model.n_states == 1 or best.model.emission.state_names or corpus.n_rows < _FEWEST_ROWS:
        return best
    for _ in range(_MOST_ROUNDS):
        try:
            trials = [start_run(corpus, best.objective, model) for model in _proposals(best)]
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
