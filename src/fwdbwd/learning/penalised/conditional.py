"""The objective given the penalised coefficients, and its derivatives for those."""

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from fwdbwd.data.design import design_matrix
from fwdbwd.data.lags import Lag, column_behind
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import Columns
from fwdbwd.engine import jobs
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.back_ends import evaluator_for
from fwdbwd.learning.climbing.points import Models, Need
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.penalised.effects import Effects, Pair, reader
from fwdbwd.parameters.constraints import group_sums
from fwdbwd.support.checks import Floats

_STEP = 1e-3  # of differences, in the units of the roots
_ROWS_AT_ONCE = 1 << 15  # copies of short data share a pass, whose fixed cost would outweigh them


class Slopes(NamedTuple):
    score: float
    row: Floats  # the gradient, as the layout has it
    effects: Pair  # that for the effects. A subject's leaves its weight out.


class Subjects:
    """Their likelihoods are independent, so a pass over the data moves one effect of them all."""

    def __init__(self, effects: Effects, corpus: LocalCorpus) -> None:
        self._data = data = corpus.data
        read, self._count = reader(data), len(effects.subjects)
        self._of_rows = effects.by_subject()[0][0].factor.numbers(read, effects.subjects)
        self.owners = np.zeros(len(data), np.intp)
        self.owners[data.lengths > 0] = self._of_rows[data.first_rows]
        self.weights = np.ones(self._count)
        if data.weights is not None:
            self.weights[self._of_rows] = by_row = data.weights.repeat(data.lengths)
            if (self.weights[self._of_rows] != by_row).any():
                raise FwdbwdError("with random effects, all the sequences of a subject must have one weight")
        # Each input that is a channel, with its places, its slopes, and its value without effects.
        self._columns = []
        for block, places, channel in effects.by_subject():
            term, slopes = block.term, block.factor.slopes(read, block.state)
            for name in dict.fromkeys((*effects.model.wanted.inputs, *effects.model.transition.inputs)):
                own = column_behind(name)
                if own == replace(term, number=term.number + channel, filled=getattr(own, "filled", False)):
                    moved = np.roll(slopes, name.steps, axis=1) if isinstance(name, Lag) else slopes
                    blank = design_matrix(data.values, (name,), len(data.values))[:, 0]
                    blank = np.where(np.isfinite(blank), 0, blank)  # so it lacks a value where it did
                    self._columns.append((name, places, np.nan_to_num(moved), blank))
        self._steps = _STEP * effects.maps(effects.are_diagonal * 1.0).own.T
        self._undo = np.linalg.inv(self._steps)
        are_apart = effects.model.start.groups(data) is None  # or a copy would join its original's group
        self._copies, self._most_copies = {1: data}, max(are_apart * _ROWS_AT_ONCE // corpus.n_rows, 1)

    def _copied(self, count: int) -> Sequences:
        if count not in self._copies:
            self._copies[count] = self._data.taken(np.tile(np.arange(len(self._data)), count))
        return self._copies[count]

    def with_effects(self, each: Floats) -> Sequences:
        """A copy of the data for each of (copies, subjects, q) effects."""
        data, by_row = self._copied(len(each)), each.mT.take(self._of_rows, axis=2)
        assert isinstance(data.values, Columns)
        columns = {
            name: (blank + np.einsum("csn,sn->cn", by_row[:, places], slopes)).ravel()
            for name, places, slopes, blank in self._columns
        }
        return data.replace(values=Columns(data.values.columns, data.values.inputs | columns))

    def _scores_of_each(self, model: Core, each: Floats) -> Floats:
        parts = np.array_split(each, -(-len(each) // self._most_copies))
        logs = np.concatenate(
            [
                model.solve(self.with_effects(own), jobs.Job(), impossible_ok=True).log_likelihoods
                for own in parts
            ]
        )
        return np.array([np.bincount(self.owners, own, self._count) for own in logs.reshape(len(each), -1)])

    def scores(self, model: Core, own: Floats) -> Floats:
        return np.asarray(self._scores_of_each(model, own[None])[0])

    def _on_both_sides(self, model: Core, own: Floats, steps: Floats) -> Floats:
        """(2, subjects, steps)."""
        moved = own + np.concatenate([steps, -steps])[:, None]
        return self._scores_of_each(model, moved).reshape(2, len(steps), -1).mT

    def gradients(self, model: Core, own: Floats) -> Floats:
        up, down = self._on_both_sides(model, own, self._steps)
        return np.asarray((up - down) / 2 @ self._undo.T)

    def derivatives(self, model: Core, own: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """Each subject's gradient and information, from its score there."""
        size = len(self._steps)
        rows, columns = np.array(list(combinations_with_replacement(range(size), 2))).T
        up, down = self._on_both_sides(
            model, own, self._steps[rows] + self._steps[columns] * (rows != columns)[:, None]
        )
        falls, information = 2 * scores[:, None] - up - down, np.empty((len(own), size, size))
        plain = falls[:, rows == columns]
        mixed = np.where(rows == columns, falls, (falls - plain[:, rows] - plain[:, columns]) / 2)
        information[:, rows, columns] = information[:, columns, rows] = mixed
        return (up - down)[:, rows == columns] / 2 @ self._undo.T, self._undo @ information @ self._undo.T


class Conditional:
    """Its methods raise FwdbwdError where the data has no likelihood."""

    def __init__(self, effects: Effects, objective: Objective, corpus: Corpus) -> None:
        self.effects, self.objective = effects, objective
        self.corpus = corpus = corpus.with_lags(effects.model.wanted.inputs).suited_to(effects.model)
        self.subjects = None
        if effects.subjects:
            if not isinstance(corpus, LocalCorpus):
                raise FwdbwdError("the effects of subjects need the data in one process, and not in Dask")
            self.subjects = Subjects(effects, corpus)
        else:
            self._evaluate = evaluator_for(objective, corpus)
        self.weights = self.subjects.weights if self.subjects else np.empty(0)
        self._one = Models.of(effects.layout, [effects.model])
        self._steps = _STEP * effects.maps(effects.are_diagonal * 1.0).dense.T

    def model(self, row: Floats, dense: Floats) -> Core:
        return self.effects.layout.model(self.effects.with_dense(row, dense), self.effects.model)

    def _of_subjects(self, row: Floats, own: Floats) -> tuple[float, Floats, Floats]:
        assert self.subjects
        model = self.effects.layout.model(row, self.effects.model)
        counts = LocalCorpus(self.subjects.with_effects(own[None])).expect(
            model, self.objective.learns_emission
        )
        score = counts.log_likelihood + float(self.objective.log_prior(row[None])[0])
        return score, self.objective.gradient(model, counts), self.subjects.gradients(model, own)

    def slopes(self, rows: list[Floats], pairs: list[Pair]) -> list[Slopes]:
        effects = self.effects
        values = [effects.with_dense(row, pair.dense) for row, pair in zip(rows, pairs, strict=True)]
        if self.subjects:
            found = [self._of_subjects(row, pair.own) for row, pair in zip(values, pairs, strict=True)]
        else:
            models = self._one[np.zeros(len(values), np.intp)].with_values(np.array(values))
            points = self._evaluate(models, Need.GRADIENTS)
            found = [(*own, pairs[0].own) for own in zip(points.scores, points.gradient, strict=True)]
        if not all(np.isfinite(score + row.sum() + own.sum()) for score, row, own in found):
            raise FwdbwdError("the likelihood has no slope at these effects")
        return [
            Slopes(
                score,
                row,
                Pair(group_sums(effects.sources, row[effects.entries], effects.n_dense), own),
            )
            for score, row, own in found
        ]

    def dense_information(self, row: Floats, pair: Pair) -> tuple[Floats, Floats]:
        """(m, m), and (subjects, q, m) with the subjects' effects."""
        if not (size := len(self._steps)):
            return np.empty((0, 0)), np.empty((*pair.own.shape, 0))
        moved = [Pair(pair.dense + step, pair.own) for step in (*self._steps, *-self._steps)]
        found, undo = self.slopes([row] * len(moved), moved), np.linalg.inv(self._steps).T
        dense, own = (np.stack(each, axis=-1) for each in zip(*(own.effects for own in found), strict=True))
        dense, own = ((each[..., size:] - each[..., :size]) / 2 @ undo for each in (dense, own))
        return (dense + dense.T) / 2, own
