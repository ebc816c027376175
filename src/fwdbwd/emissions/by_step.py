"""Each family with parameters that differ from step to step, as formulas make them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy

from fwdbwd.data.design import design_matrix
from fwdbwd.data.values import Values, as_counts, as_numbers, is_count
from fwdbwd.emissions.bernoulli import Bernoulli
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.columnwise import ColumnwiseFamily
from fwdbwd.emissions.family import Family
from fwdbwd.emissions.gamma import Gamma
from fwdbwd.emissions.laws import Law, ScipyLaw, WithZerosLaw
from fwdbwd.emissions.multinomial import Multinomial
from fwdbwd.emissions.poisson import Poisson
from fwdbwd.emissions.zero_inflated import ZeroInflated
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels import predictors
from fwdbwd.parameters.differences import gradient_by_differences
from fwdbwd.parameters.domains import Domain, Link
from fwdbwd.parameters.part import Tree
from fwdbwd.support.checks import Floats

_STEP = 1e-5
_SMALL_COUNT = 1000  # below it, the terms of a Poisson's log-mass cancel no more than three digits
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(_SMALL_COUNT)])


class Compiled(NamedTuple):
    """A family of one column, with a formula for one parameter, as one of `kernels.predictors` takes it."""

    kernel: Callable[[predictors.Job], bool]
    numbers: Callable[[Floats], tuple[Floats, Floats] | None]  # from (n,) values, if it can take them all
    constants: tuple[Floats, ...] = ()
    other: str = ""  # the parameter that has no formula


class ByStep(ABC):
    """linked: for some parameters a linear predictor, which has an axis for the steps before their own.

    Methods take those same steps, and each has something observed.
    """

    _kinds: ClassVar[dict[type, type["ByStep"]]] = {}

    def __init_subclass__(cls, family: type | None = None) -> None:
        if family is not None:
            cls._kinds[family] = cls

    def __init__(self, emission: Any, linked: Mapping[str, Floats], domains: Mapping[str, Domain]) -> None:
        self.emission = emission
        self.linked = linked
        self.domains = domains

    @classmethod
    def kind_for(cls, family: type) -> type["ByStep"]:
        kind = next((cls._kinds[base] for base in family.__mro__ if base in cls._kinds), None)
        if kind is None:
            raise FwdbwdError(f"the parameters of {family.__name__} take no formulas")
        return kind

    @staticmethod
    def compiled(emission: Any, name: str) -> Compiled | None:
        """If the family has a kernel for a formula on this parameter alone."""
        return None

    def value(self, name: str) -> Floats:
        """With an axis for the steps, which has length 1 if the parameter has no formula."""
        if name in self.linked:
            return self.domains[name].from_linked(self.linked[name])
        return np.asarray(getattr(self.emission, name))[None]

    def log_chances(self, name: str) -> tuple[Floats, Floats]:
        """Of a probability and of its complement, which keeps its digits."""
        if name in self.linked:
            return -np.logaddexp(0, -self.linked[name]), -np.logaddexp(0, self.linked[name])
        return np.log(self.value(name)), np.log1p(-self.value(name))

    def summed(self, name: str, slopes: Floats) -> Floats:
        """Slopes for each step and entry, summed over the steps unless the parameter has a formula."""
        if name in self.linked:
            return slopes.reshape(self.linked[name].shape)
        return np.reshape(slopes.sum(axis=0), getattr(self.emission, name).shape)

    @abstractmethod
    def log_density(self, x: Values) -> Floats:
        """(n, K)."""

    @abstractmethod
    def gradient(self, x: Values, weights: Floats) -> Tree:
        """Of the weighted log-densities, by name: for each linear predictor, and each other parameter."""

    @abstractmethod
    def laws(self, x: Values) -> list[Law | None]: ...


def weighted(weights: Floats, slopes: Floats) -> Floats:
    """weights has the first axes of slopes. Where a state has no weight, its slope may not be a number."""
    weights = weights.reshape(weights.shape + (1,) * (slopes.ndim - weights.ndim))
    products = weights * slopes
    return products if np.isfinite(products.sum()) else np.where(weights > 0, products, 0)


class _FamilyByStep(ByStep, family=Family):
    @cached_property
    def _family(self) -> Family:
        family: Family = self.emission.at_steps({name: self.value(name) for name in self.linked})
        return family

    def _read(self, x: Values) -> tuple[Floats, Floats]:
        return as_numbers(x, 1), design_matrix(x, self.emission.inputs, len(x))

    def log_density(self, x: Values) -> Floats:
        return self._family.log_pdf(*self.emission.scored(x)[:2])

    def gradient(self, x: Values, weights: Floats) -> Tree:
        values, covariates = self._read(x)
        if scores := self._family.scores(values):
            return {name: self.summed(name, weighted(weights, each)) for name, each in scores.items()}
        now = {name: self.value(name) for name in self.linked}

        def log_probs(family: Any, **others: Floats) -> Floats:
            return np.asarray(family.at_steps(now | others).log_pdf(values, covariates))

        gradient = gradient_by_differences(self.emission, log_probs, weights)
        for name, linked in self.linked.items():
            domain = self.domains[name]
            step = _STEP * (self.emission.units().get(name, 1.0) if domain.link is Link.IDENTITY else 1.0)
            up, down = (
                log_probs(self.emission, **{name: domain.from_linked(linked + each)})
                for each in (step, -step)
            )
            gradient[name] = weighted(weights, (up - down) / (2 * step))
        return gradient

    def laws(self, x: Values) -> list[Law | None]:
        return self._family.laws(x)


class _ColumnsByStep(ByStep, family=ColumnwiseFamily):
    @cached_property
    def _means(self) -> Floats:
        """(n or 1, K, D)."""
        means = self.value(self.emission.declared_names()[0])
        return means.reshape(*means.shape[:2], self.emission.n_columns)

    def log_density(self, x: Values) -> Floats:
        columns = self.emission.numbers(x, self.emission.n_columns).T
        return sum(
            self.emission.log_mass(column[:, None], self._means[..., d]) for d, column in enumerate(columns)
        )  # type: ignore[return-value]

    def gradient(self, x: Values, weights: Floats) -> Tree:
        (name,) = self.emission.declared_names()
        excess = as_numbers(x, self.emission.n_columns)[:, None] - self._means
        return {name: self.summed(name, weighted(weights, np.nan_to_num(excess)))}

    def laws(self, x: Values) -> list[Law | None]:
        return [ScipyLaw(self.emission.distribution(means)) for means in np.moveaxis(self._means, 2, 0)]


def _with_logarithms(x: Floats) -> tuple[Floats, Floats] | None:
    return (x, np.log(x)) if ((x > 0) & (x < np.inf)).all() else None


def _with_log_factorials(x: Floats) -> tuple[Floats, Floats] | None:
    return (x, _LOG_FACTORIALS[x.astype(np.intp)]) if (is_count(x) & (x < _SMALL_COUNT)).all() else None


def _signs(x: Floats) -> tuple[Floats, Floats] | None:
    return (2 * x - 1, x) if Bernoulli.supports(x).all() else None


class _GammaByStep(_FamilyByStep, family=Gamma):
    @staticmethod
    def compiled(emission: Gamma, name: str) -> Compiled | None:
        shapes = emission.shapes
        constants = shapes, scipy.special.gammaln(shapes), scipy.special.digamma(shapes)
        return Compiled(predictors.gamma, _with_logarithms, constants, "shapes") if name == "scales" else None


class _PoissonByStep(_ColumnsByStep, family=Poisson):
    @staticmethod
    def compiled(emission: Poisson, name: str) -> Compiled:
        return Compiled(predictors.poisson, _with_log_factorials)


class _BernoulliByStep(_ColumnsByStep, family=Bernoulli):
    @staticmethod
    def compiled(emission: Bernoulli, name: str) -> Compiled:
        return Compiled(predictors.bernoulli, _signs)

    def log_density(self, x: Values) -> Floats:
        bits = self.emission.numbers(x, self.emission.n_columns)[:, None]
        ones, zeros = (
            logs.reshape(*logs.shape[:2], self.emission.n_columns) for logs in self.log_chances("probs")
        )
        return np.asarray(np.where(bits == 1, ones, np.where(bits == 0, zeros, 0)).sum(axis=2))


class _CategoricalByStep(ByStep, family=Categorical):
    def log_density(self, x: Values) -> Floats:
        logs = scipy.special.log_softmax(self.linked["probs"], axis=2)
        return np.asarray(logs[np.arange(len(x)), :, self.emission.codes(x)])

    def gradient(self, x: Values, weights: Floats) -> Tree:
        is_seen = self.emission.codes(x)[:, None, None] == np.arange(len(self.emission.symbols))
        return {"probs": weighted(weights, is_seen - self.value("probs"))}

    def laws(self, x: Values) -> list[Law | None]:
        return [self.emission.law_for(self.value("probs"))]


class _MultinomialByStep(ByStep, family=Multinomial):
    def _parts(self, x: Values) -> tuple[Floats, Floats]:
        """The counts, (n, 1, S), and the log-probabilities among the categories that are observed."""
        counts = as_counts(x, self.emission.n_columns)[:, None]
        logs = scipy.special.log_softmax(np.where(np.isnan(counts), -np.inf, self.linked["probs"]), axis=2)
        return np.nan_to_num(counts), logs

    def log_density(self, x: Values) -> Floats:
        counts, logs = self._parts(x)
        ways = scipy.special.gammaln(counts.sum(axis=2) + 1) - scipy.special.gammaln(counts + 1).sum(axis=2)
        return np.asarray(ways + np.where(counts > 0, counts * logs, 0).sum(axis=2))

    def gradient(self, x: Values, weights: Floats) -> Tree:
        counts, logs = self._parts(x)
        return {"probs": weighted(weights, counts - counts.sum(axis=2, keepdims=True) * np.exp(logs))}

    def laws(self, x: Values) -> list[Law | None]:
        trials = self.emission.trials_in(x)
        return [
            ScipyLaw(scipy.stats.binom(trials, probs)) for probs in np.moveaxis(self.value("probs"), 2, 0)
        ]


class _ZeroInflatedByStep(ByStep, family=ZeroInflated):
    @cached_property
    def _base(self) -> ByStep:
        base = self.emission.base
        linked = {name: each for name, each in self.linked.items() if name != "zeros"}
        return self.kind_for(type(base))(base, linked, self.domains)

    def _parts(self, x: Values) -> tuple[Values, Floats, Floats]:
        """What the base sees, and the log-densities of an extra zero and of all."""
        values = as_numbers(x, 1)
        is_foreign = (values == 0) & (not self.emission.base.discrete)
        seen = np.where(is_foreign, 1.0, values)
        zero, other = self.log_chances("zeros")
        extra = np.where(values == 0, zero, -np.inf)
        own = np.where(is_foreign, -np.inf, other + self._base.log_density(seen))
        return (
            seen,
            extra,
            np.logaddexp(own, extra) if self.emission.base.discrete else np.maximum(own, extra),
        )

    def log_density(self, x: Values) -> Floats:
        return self._parts(x)[2]

    def gradient(self, x: Values, weights: Floats) -> Tree:
        seen, extra, total = self._parts(x)
        extras = weighted(weights, np.exp(extra - total))
        zeros = self.summed("zeros", extras - weights * self.value("zeros"))
        return self._base.gradient(seen, weights - extras) | {"zeros": zeros}

    def laws(self, x: Values) -> list[Law | None]:
        return [law and WithZerosLaw(law, self.value("zeros")) for law in self._base.laws(x)]
