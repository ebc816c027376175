"""Observations with heavy tails."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.emissions.scalar import MAX_SHAPE, ScalarFamily, gamma_shapes, moments
from fwdbwd.parameters.domains import Domain, Positive, Real
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class StudentT(ScalarFamily):
    """locations[k] + scales[k] times Student's t with dfs[k] degrees of freedom."""

    family = "student-t"
    learnt = "locations", "scales", "dfs"
    locations: Floats
    scales: Floats
    dfs: Floats

    def __init__(self, locations: Any, scales: Any, dfs: Any) -> None:
        locations, scales = checks.numbers("locations", locations, 1), checks.positive("scales", scales, 1)
        super().__init__(locations=locations, scales=scales, dfs=checks.positive("dfs", dfs, 1))

    def _scipy(self) -> tuple[Any, ...]:
        return "t", self.dfs, self.locations, self.scales

    def _log_pdf(self, x: Floats) -> Floats:
        from scipy.special import betaln

        constants = betaln(0.5, self.dfs / 2) + np.log(self.scales * np.sqrt(self.dfs))
        return np.asarray(
            -(self.dfs + 1) / 2 * np.log1p(((x - self.locations) / self.scales) ** 2 / self.dfs) - constants
        )

    def _terms(self, x: Floats) -> list[Floats]:
        """A t is a normal with a random precision. These are expectations over that precision."""
        from scipy.special import digamma

        scores, half = ((x - self.locations) / self.scales).clip(-1e150, 1e150), (self.dfs + 1) / 2
        precisions = (self.dfs + 1) / (self.dfs + scores**2)
        gaps = precisions - 1 - np.log(precisions) + (np.log(half) - digamma(half))
        return [precisions, precisions * scores, precisions * scores**2, gaps]

    def _fitted(self, means: Floats, fixed: Collection[str]) -> dict[str, Floats]:
        shifts = means[1] / means[0]
        scales = np.fmax(
            self.scales * np.sqrt(means[2] - means[1] * shifts), np.minimum(self._floor, self.scales)
        )
        return {
            "locations": self.locations + self.scales * shifts,
            "scales": scales,
            "dfs": 2 * gamma_shapes(means[3]),
        }

    def _slopes(self, means: Floats) -> dict[str, Floats]:
        from scipy.special import digamma

        half = self.dfs / 2
        dfs = half * (np.log(half) - digamma(half) - means[3])
        return {"locations": means[1] / self.scales, "scales": means[2] - 1, "dfs": dfs}

    def domains(self) -> dict[Any, Domain]:
        return {
            "locations": Real(self.locations, self.scales),
            "scales": Positive(self.scales, self._floor),
            "dfs": Positive(self.dfs, most=MAX_SHAPE),
        }

    @classmethod
    def _matching(cls, x: Floats, weights: Floats, floor: float) -> Self:
        """By quartiles, as the moments of a heavy tail say nothing of the bulk."""
        order = x[:, 0].argsort(kind="stable")
        shares = weights[order].cumsum(axis=0)
        low, middle, high = (x[order, 0][(shares >= level).argmax(axis=0)] for level in (0.25, 0.5, 0.75))
        scales = np.where(high - low > floor, (high - low) / 1.45, np.sqrt(moments(x, weights, floor)[1]))
        return cls(middle, scales, np.full(len(middle), 5))

    def _centre_and_spread(self) -> tuple[Floats, Floats]:
        return self.locations, self.scales
