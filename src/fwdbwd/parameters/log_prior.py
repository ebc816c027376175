"""The logarithm of some priors' density, and its gradient, for a batch of models."""

from typing import Any

import numpy as np

from fwdbwd.parameters.domains import Definite, Link, Probability
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.priors import CENTRE, INVERSE, LOG, Priors, terms_of
from fwdbwd.support.checks import Floats

_STEP = 1e-6  # of central differences, as a share of a prior's spread on the link's scale


class LogPrior:
    def __init__(self, priors: Priors, layout: Layout[Any]) -> None:
        self._coefficients = np.zeros((CENTRE + 1, layout.size))
        self._are_logged, are_chances = np.zeros((2, layout.size), bool)
        self._constant = 0.0
        self._matrices: list[tuple[Any, ...]] = []
        self._densities: list[tuple[Any, ...]] = []
        for key, belief in priors.beliefs.items():
            if not (span := layout.spans.get(key)):
                continue
            parameter = layout.parameters[key]
            self._constant += belief.constant
            if isinstance(parameter.domain, Definite):
                size = parameter.value.shape[-1]
                self._matrices.append((span, *belief.coefficients[[LOG, INVERSE]].reshape(2, -1, size, size)))
                continue
            link = parameter.domain.link
            self._coefficients[:, span] = belief.coefficients
            self._are_logged[span], are_chances[span] = (
                link is Link.LOG,
                isinstance(parameter.domain, Probability),
            )
            for entries, shares, law in belief.densities:
                step = _STEP * (link.of(law.ppf(0.75)) - link.of(law.ppf(0.25)))
                self._densities.append((span.start + entries, shares, law, link, step))
        self._of_chances = self._coefficients[LOG] * are_chances  # whose link is not the logarithm

    @np.errstate(all="ignore")
    def __call__(self, values: Floats) -> tuple[Floats, Floats]:
        terms, gradient = terms_of(self._coefficients, values, self._are_logged)
        gradient -= self._of_chances * values
        totals = self._constant + terms.sum(axis=1)
        for entries, shares, law, link, step in self._densities:
            own = values[:, entries]
            here, up, down = law.logpdf(
                [own, *(link.inverse(link.of(own) + sign * step) for sign in (1, -1))]
            )
            totals += here @ shares
            gradient[:, entries] += shares * (up - down) / (2 * step)
        for span, logs, inverse in self._matrices:
            matrices = np.nan_to_num(values[:, span]).reshape(len(values), *logs.shape)
            precisions = np.linalg.pinv(matrices, 0, hermitian=True)
            totals += np.linalg.slogdet(matrices)[1] @ logs[:, 0, 0] + (inverse * precisions).sum(
                axis=(1, 2, 3)
            )
            gradient[:, span] = (logs * precisions - precisions @ inverse @ precisions).reshape(
                len(values), -1
            )
        return totals, gradient
