"""The objective by the engine, a model at a time: for any model, and for any data wherever it lies."""

from functools import cached_property

import numpy as np

from fwdbwd.engine.threads import alone, in_order
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.evaluation import Evaluation, Expected, Point, units_of_one, unscored
from fwdbwd.learning.corpus import Corpus, Counts, LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.support.checks import Floats

_THREADED_CELLS = 1 << 16  # rows times states, from which an E-step is mostly outside the interpreter


class OneModel(Evaluation[Core]):
    """It holds no data, and so can travel."""

    def __init__(self, objective: Objective, values: Floats, model: Core, counts: Counts) -> None:
        super().__init__(objective.layout, values[None], [model])
        self._objective = objective
        self._models[0] = model
        self.counts = counts
        self.scores = counts.log_likelihood + objective.log_prior(self.values)
        self.expected = Expected(counts.first[None], counts.links[None], counts.steps[None])

    def log_likelihood(self, index: int) -> float:
        return self.counts.log_likelihood

    @cached_property
    def _successor(self) -> Core:
        return self._objective.update(self.model(0), self.counts)

    def successor(self, index: int) -> Core:
        return self._successor

    def _updated(self) -> Floats:
        return self.layout.row(self._successor)[None]

    @np.errstate(all="ignore")
    def _gradient(self) -> Floats:
        return self._objective.gradient(self.model(0), self.counts)[None]

    def units(self) -> Floats:
        return units_of_one(self.layout, self.model(0))


class ByEngine:
    def __init__(self, objective: Objective, corpus: Corpus) -> None:
        self.objective = objective
        self.corpus = corpus
        self.layout = objective.layout
        self._latest: Counts | None = None

    def _point(self, values: Floats, like: Core, only_scores: bool) -> Point[Core]:
        if not np.isfinite(values).all():
            return unscored(self.layout, values, like, None)
        try:
            with np.errstate(all="ignore"):
                model = self.layout.model(values, like)
                if only_scores and self._latest:
                    counts = self._latest._replace(log_likelihood=self.corpus.score(model))
                else:
                    counts = self._latest = self.corpus.expect(model, self.objective.learns_emission)
        except (FwdbwdError, np.linalg.LinAlgError) as error:
            return unscored(self.layout, values, like, error)
        return Point(OneModel(self.objective, values, model, counts), 0)

    def __call__(self, values: Floats, likes: list[Core], only_scores: bool = False) -> list[Point[Core]]:
        """only_scores: for one model, whose counts are then those of the one before."""
        is_large = self.corpus.n_rows * self.layout.template.n_states >= _THREADED_CELLS
        if len(likes) == 1 or not (is_large and isinstance(self.corpus, LocalCorpus)):
            return [self._point(row, like, only_scores) for row, like in zip(values, likes, strict=True)]

        def work(index: int) -> Point[Core]:
            with alone():
                return self._point(values[index], likes[index], False)

        points: list[Point[Core]] = []
        in_order(work, range(len(likes)), lambda _, point: points.append(point))
        return points
