"""Holding the leader against all the data, for a regime so rare that no start gave it a state."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from fwdbwd.data.design import unscored_rows
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import concatenate
from fwdbwd.emissions.base import Emission
from fwdbwd.engine import jobs
from fwdbwd.engine.blocks import Block, Moves
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.runs import Run, run_from
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.search.kinds import mean_matrix, transition_like
from fwdbwd.learning.search.matching import likeness_of
from fwdbwd.learning.search.race import SAME_PEAK, Race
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
_MISSED = 0.03  # in log-likelihood for each row; a few updates make up no more than this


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


def _with_state_for(run: Run, sample: Sequences, emission: Emission, freed: int, kept: int) -> Core:
    """sample: its last sequence is the stretch."""
    counts = run.occupancy[:, None] * mean_matrix(run.model.transition, sample)
    counts[kept] += counts[freed]
    counts[:, kept] += counts[:, freed]
    counts[freed] = counts[:, freed] = 1 / len(counts)
    counts[freed, freed] = sample.lengths[-1]
    objective = run.objective
    transition = transition_like(objective, counts + 1e-3, sample)
    return objective.constrained(
        run.model.replace(start=objective.template.start, transition=transition, emission=emission)
    )


def _handed_over(probs: Floats, length: int, freed: int, kept: int) -> Floats:
    """With one state's steps given to another, and the last `length` steps to it alone."""
    weights = probs.copy()
    weights[:, kept] += weights[:, freed]
    weights[:, freed] = 0
    weights[-length:] = np.eye(weights.shape[1])[freed]
    return weights


def _as_a_chain(model: Core, sample: Sequences) -> Core:
    """A plain matrix stands in, as the sample has lost the bounds between sequences."""
    matrix = mean_matrix(model.transition, sample) * (1 - 1e-9) + 1e-9 / model.n_states
    even = Vector(np.full(model.n_states, 1 / model.n_states))
    return model.replace(start=even, transition=given_matrix(matrix, None))


def _proposals_for(run: Run, first: int, last: int) -> list[Core]:
    """For the stretch between these rows. Those are left out whose freed state is sorely missed elsewhere."""
    n_rows, objective = run.corpus.n_rows, run.objective
    middle = min((first + last) // 2, n_rows - 1)
    reach = min((last - first) // 4, _CONTEXT_ROWS // 2)  # its ends may belong to other states
    stretch = middle - reach, min(middle + reach, n_rows)
    parts = run.corpus.take([*sampling.stretches(n_rows, _CONTEXT_ROWS), stretch])
    sample = Sequences.from_lengths(concatenate(parts), list(map(len, parts)))
    probs = LocalCorpus(sample).smoothed(_as_a_chain(run.model, sample))
    likeness = likeness_of(probs)
    spares = np.argsort(-likeness.max(axis=1), kind="stable")[:_FREED]
    pairs = [(int(freed), int(likeness[freed].argmax())) for freed in spares]
    weights = [probs, *(_handed_over(probs, len(parts[-1]), *pair) for pair in pairs)]
    values = run.model.observations(sample.values)
    unchanged, *emissions = objective.guide.starts(values, weights, np.random.default_rng(0))
    models = [_with_state_for(run, sample, each, *pair) for each, pair in zip(emissions, pairs, strict=True)]

    # The stretch counts for all of its rows, and the context for all the rest.
    shares = np.append(np.full(len(parts) - 1, n_rows / sample.offsets[-2]), (last - first) / len(parts[-1]))
    weighted = LocalCorpus(sample.replace(weights=shares))
    least = weighted.score(_as_a_chain(run.model.replace(emission=unchanged), sample)) - _MISSED * n_rows
    return [model for model in models if weighted.score(_as_a_chain(model, sample)) > least]


def _proposals(run: Run) -> list[Core]:
    size = max(run.corpus.n_rows // _MOST_BINS, _SHORTEST_BIN)
    stretches = _odd_stretches(_surprises(run, size))
    return [model for first, last in stretches for model in _proposals_for(run, first * size, last * size)]


def with_overlooked_regimes(best: Run, climb: Callable[[Run], Run], on_step: Callable[[Run], None]) -> Run:
    """Where the leader explains a stretch oddly, try giving it the state that is least missed elsewhere."""
    corpus = best.corpus
    if best.model.n_states == 1 or best.model.emission.state_names or corpus.n_rows < _FEWEST_ROWS:
        return best
    race = Race(best.evaluate, on_step)
    for _ in range(_MOST_ROUNDS):
        try:
            proposals = [] if effort().is_late() else _proposals(best)
        except FwdbwdError:  # the constraints leave a stretch no possible path
            break
        bar = -np.inf if best.degenerate else best.score
        if not proposals or not len(trials := race.rivals(race.models(proposals))):
            break
        rival = race.run(race.ranked(race.advance(trials, _TRIAL_UPDATES, SAME_PEAK, _TRIAL_UPDATES, bar)), 0)
        if rival.standing < (not best.degenerate, best.score + SAME_PEAK):
            break
        rival = climb(run_from(best.evaluate, rival.model))
        if rival.standing < best.standing:
            break
        best = rival
    return best
