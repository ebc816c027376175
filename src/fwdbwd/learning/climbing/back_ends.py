"""The two ways in which an emission reaches the lanes, and the choice of a back end."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.sequences import UNKNOWN_STATE
from fwdbwd.data.values import Columns, Kept
from fwdbwd.emissions.base import Emission
from fwdbwd.engine.threads import in_order
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.climbing.engine import ByEngine
from fwdbwd.learning.climbing.lanes import MOST_CELLS, InLanes, marks_of, takes_model
from fwdbwd.learning.climbing.points import Models, Need, Points
from fwdbwd.learning.climbing.stacks import log_evidence
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.part import as_tree
from fwdbwd.support.checks import Floats

_OTHER_PRODUCTS = 16  # that a state's density and statistics cost as much as, in each row
_ENGINES_PYTHON = 200_000  # the same for what one pass of the engine spends outside its kernels
_CELLS_AT_ONCE = 1 << 16  # rows times states times models; more spare some Python, and fill the cache
_LOWEST_LOG = -745.0  # stands for that of 0 among natural parameters, which are multiplied by zeros
_LARGEST_TERMS = 1e-3 / np.finfo(float).eps  # their rounding leaves a search's scores precise enough
_NARROWER = 1e3  # how much the terms may grow, as the states become narrower than the data


class ByTable(InLanes):
    """For any family, on one set of data. A stack works out the evidence of each distinct row."""

    def __init__(self, objective: Objective, corpus: LocalCorpus, is_rough: bool) -> None:
        data = corpus.data
        repeats = corpus.repeats if data.known is None else None
        with data.placing_errors():
            x = repeats.distinct if repeats else objective.template.observations(data.values[:])
        codes = repeats.codes if repeats else np.arange(len(x))
        super().__init__([objective], [corpus], [marks_of(data)[:, None]], codes, is_rough)
        self.is_cheap = repeats is not None and not objective.template.emission.inputs
        self._x = Kept(x.columns, x.inputs) if isinstance(x, Columns) else x
        self._known = None if data.known is None else data.known[:, None]
        self._width = LANES * max(_CELLS_AT_ONCE // (LANES * len(x) * self._size), 1)

    @np.errstate(all="ignore")
    def _together(self, models: Models, need: Need) -> Points:
        stack = self.stacks.of(len(models))
        emission = stack.emission(models.values)
        table = log_evidence(emission, self._x).reshape(len(self._x), self._size, -1)
        if self._known is not None:
            table[(self._known != UNKNOWN_STATE) & (self._known != np.arange(self._size))] = -np.inf
        points = self.expect(models, table)
        if self.objective.learns_emission:
            statistics = stack.statistics(emission, self._x, table.reshape(len(table), -1))
            self._learn(points, emission, statistics, self.objective.floors, need)
        return points

    def _points(self, models: Models, need: Need) -> Points:
        width = self._width if self.stacks.can_stack(models.values, self._x) else 1
        if len(models) <= width:
            return self._together(models, need)
        found: list[Points] = []
        parts = [models[first : first + width] for first in range(0, len(models), width)]
        in_order(partial(self._together, need=need), parts, lambda _, own: found.append(own))
        return Points.joined(found)

    def are_degenerate(self, points: Points) -> NDArray[np.bool]:
        if self.stacks.can_stack(points.values, self._x):
            return super().are_degenerate(points)
        return ByEngine.are_degenerate(self, points)


class Features(NamedTuple):
    """Of a set of data."""

    cells: Floats  # (n, 1 + F), as the kernel has them
    constant: float  # what the log-likelihood has beside them, whatever the model


def _natural(emission: Emission) -> Floats:
    natural = emission.natural()
    natural[natural == -np.inf] = _LOWEST_LOG
    return natural


@np.errstate(all="ignore")
def features_of(objective: Objective, corpus: LocalCorpus) -> Features | None:
    """If the family has them, and they keep enough digits."""
    emission, marks = objective.template.emission, marks_of(corpus.data)
    x = objective.template.observations(corpus.data.values[:])
    if corpus.data.known is not None or (rows := emission.sufficient(x)) is None:
        return None
    terms = np.einsum("n,nf->f", abs(marks), rows) * _natural(emission)[0]
    constant = np.einsum("n,n->", abs(marks), emission.evidence(x)[:, 0]) - terms.sum()
    is_precise = np.isfinite(constant) and _NARROWER * abs(terms).sum() < _LARGEST_TERMS
    return Features(np.column_stack([marks, rows]), constant) if is_precise else None


class ByFeatures(InLanes):
    """For a search in an exponential family, whose evidence is features times coefficients.

    The kernel then needs no table of evidence, and one call of the family serves any number of sets.
    """

    is_cheap = True

    def __init__(
        self, objectives: Sequence[Objective], corpora: Sequence[Corpus], features: Sequence[Features]
    ) -> None:
        cells = [each.cells for each in features]
        super().__init__(objectives, corpora, cells, np.arange(max(map(len, cells))), is_rough=True)
        self._constants = np.array([each.constant for each in features])
        self._least = np.full((len(objectives), self.layout.size), -np.inf)
        for row, objective in zip(self._least, objectives, strict=True):
            self.layout.filled(row, as_tree(objective.floors))

    def _points(self, models: Models, need: Need) -> Points:
        emission = self.stacks.of(len(models)).emission(models.values)
        natural = _natural(emission).T.reshape(-1, self._size, len(models))
        sums = np.array(natural, order="C")
        points = self.expect(models, sums)
        is_precise = np.einsum("fkm,fkm->m", abs(natural), abs(sums)) < _LARGEST_TERMS
        constants = np.where(is_precise, self._constants[models.owners], np.nan)
        points.scores += constants
        points.log_likelihoods += constants
        if self.objective.learns_emission:
            self._learn(points, emission, emission.statistics_from(sums.reshape(len(sums), -1).T), {}, need)
            least = np.minimum(self._least.take(models.owners, 0), models.values)
            np.maximum(points.updated, least, out=points.updated)
        return points


def evaluator_for(
    objective: Objective, corpus: Corpus, is_rough: bool = False, most_cells: int = MOST_CELLS
) -> ByEngine:
    """The quickest back end for this model on this data."""
    size = objective.layout.template.n_states
    is_short = 0 < corpus.n_rows * size <= most_cells and corpus.is_on_the_host
    if not (
        isinstance(corpus, LocalCorpus) and is_short and corpus.data.window is None and takes_model(objective)
    ):
        return ByEngine([objective], [corpus])
    features = features_of(objective, corpus) if is_rough else None
    lanes = (
        ByFeatures([objective], [corpus], [features]) if features else ByTable(objective, corpus, is_rough)
    )
    # The lanes cost as much for one model as for all; the engine has the rows in them, and more Python.
    products = corpus.n_rows * size * (size + _OTHER_PRODUCTS)
    lanes.fewest = products / (_ENGINES_PYTHON + products / LANES)
    return lanes
