"""A forecast that carries the uncertainty of the parameters: the mixture of those of many models."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from fwdbwd.inference.prediction import Prediction
from fwdbwd.inference.results import Layout
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_N_POINTS = 4000  # of the models' quantiles in all, which stand for the mixture


@dataclass(eq=False, repr=False)
class Pooled(Prediction):
    """Its mean and its probabilities are exact, and its quantiles are those of a stratified sample."""

    each: list[Prediction] = field(repr=False)

    @staticmethod
    def of_each(each: list[Prediction]) -> "Pooled":
        first = {own.name: getattr(each[0], own.name) for own in fields(Prediction)}
        return Pooled(**first | {"probs": np.mean([own.probs for own in each], axis=0)}, each=each)

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(np.mean([own.mean for own in self.each], axis=0))

    @cached_property
    def _points(self) -> Floats:
        levels = (np.random.default_rng(0).permutation(_N_POINTS) + 0.5) / _N_POINTS
        parts = zip(self.each, np.array_split(levels, len(self.each)), strict=True)
        return np.array([own.quantile(level) for own, part in parts for level in part])

    def quantile(self, level: float) -> Floats:
        return np.asarray(
            np.quantile(self._points, checks.share("level", level), axis=0, method="inverted_cdf")
        )

    @cached_property
    def _symbol_probs(self) -> dict[int, Floats]:
        each = [own._symbol_probs for own in self.each]  # noqa: SLF001
        return {column: np.mean([own[column] for own in each], axis=0) for column in each[0]}

    def _part(self, index: int, rows: slice, layout: Layout) -> Self:
        parts = [own._part(index, rows, layout) for own in self.each]  # noqa: SLF001
        return replace(super()._part(index, rows, layout), each=parts)
