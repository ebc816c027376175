"""Gradients by central differences, for parts that declare their parameters and no derivatives."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from fwdbwd.parameters.declarations import Parameter
from fwdbwd.parameters.domains import Link
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.support.checks import Floats

LogProbs = Callable[[Any], Floats]

_STEP = 1e-5
_LARGEST_BEND = 1e-8  # of the mean log-probability over a step; a step of _STEP units bends it by 1e-10
_SHRINKINGS = 12
_TRIAL_STEP = 0.1  # in units; it is long enough to span the kink of a density such as Laplace's
_LEAST_CURVATURE = 0.02

_are_apart = ContextVar("are_apart", default=False)


@contextmanager
def states_apart(are_apart: bool) -> Iterator[None]:
    """Within this, each column of log-probabilities depends on its own state's parameters alone."""
    token = _are_apart.set(are_apart)
    try:
        yield
    finally:
        _are_apart.reset(token)


def weighted_totals(weights: Floats, changes: Floats) -> Floats:
    """Summed over the first axis. What has no weight need not be a number."""
    sums = np.einsum("n...,n...->...", weights, changes)
    return np.asarray(
        sums if np.isfinite(sums).all() else np.where(weights != 0, weights * changes, 0).sum(0)
    )


def _suitability(logs: Floats) -> Floats:
    """(n, K) weights, so that a state that suits no step says nothing of a parameter's scale."""
    return np.asarray(np.nan_to_num(np.exp(logs - logs.max(axis=1, keepdims=True)), nan=1))


def _slopes(
    part: Part, name: str, parameter: Parameter, log_probs: LogProbs, weights: Floats, here: Floats
) -> Floats:
    """Each entry gets a step that suits it. If the states are apart, the entries of all move together."""
    value, domain = parameter.value, parameter.domain
    together = _are_apart.get() and value.shape[:1] == (part.n_states,)
    sizes = abs(weights)
    largest_bend = _LARGEST_BEND * (sizes.sum() + 1e-6 * weighted_totals(sizes, abs(here)).sum())
    slopes = np.empty(value.shape)
    for own in np.ndindex(value.shape[together:]):
        index = (slice(None), *own) if together else own
        step = _STEP * (max(float(abs(value[index]).max()), 1.0) if domain.link is Link.IDENTITY else 1)
        for shrinking in range(_SHRINKINGS):
            step /= 10 if shrinking else 1
            steps = np.zeros(value.shape)
            steps[index] = step
            up, down = (log_probs(part.with_values({name: domain.moved(value, s)})) for s in (steps, -steps))
            if weighted_totals(sizes, abs(up + down - 2 * here)).sum() <= largest_bend:
                break
        rises = weighted_totals(weights, up - down) / (2 * step)
        slopes[index] = rises if together else rises.sum()
    return slopes


@np.errstate(all="ignore")
def gradient_by_differences(part: Part, log_probs: LogProbs, weights: Floats) -> Tree:
    """Of the sum of weights * log_probs(part), for the part's own parameters."""
    here = log_probs(part)
    return {
        name: _slopes(part, name, each, log_probs, weights, here) for name, each in part.parameters().items()
    }


@np.errstate(all="ignore")
def curvatures_by_differences(part: Part, log_probs: LogProbs, units: Mapping[str, Any]) -> dict[str, float]:
    """How much a step of one unit in each parameter bends a log-probability, in the states that suit it."""
    here = log_probs(part)
    weights = _suitability(here)
    curvatures = {}
    for name, each in part.parameters().items():
        if each.domain.link is Link.LOGIT or each.domain.own_axes > 1:
            continue
        steps = np.zeros(each.value.shape)
        last = (-1,) * (steps.ndim - each.state_axes - each.domain.own_axes) + (0,) * each.domain.own_axes
        steps.T[last[::-1]] = _TRIAL_STEP  # of several columns one, and of coefficients the intercept
        steps *= units.get(name, 1.0)
        up, down = (
            log_probs(part.with_values({name: each.domain.moved(each.value, s)})) for s in (steps, -steps)
        )
        rise, bend = (
            abs(weighted_totals(weights, each).sum()) for each in ((up - down) / 2, up + down - 2 * here)
        )
        if rise * _TRIAL_STEP < bend / 2 < np.inf:  # a steep slope is far from the peak, and bends otherwise
            curvatures[name] = max(float(bend / weights.sum()) / _TRIAL_STEP**2, _LEAST_CURVATURE)
    return curvatures


@np.errstate(all="ignore")
def units_by_differences(part: Part, log_probs: LogProbs) -> dict[str, float]:
    """For parameters without a link, the size of a step that changes a log-probability by about 1."""
    units, weights = {}, _suitability(log_probs(part))
    for name, parameter in part.parameters().items():
        if parameter.domain.link is not Link.IDENTITY:
            continue
        unit = max(float(abs(parameter.value).max()), 1.0) * _STEP
        along = np.ones(parameter.value.shape)
        if parameter.domain.own_axes:
            along[..., 1:] = 0  # of coefficients, only the intercept
        for _ in range(_SHRINKINGS):
            change = log_probs(part.with_values({name: parameter.value + unit * along})) - log_probs(part)
            size = np.average(np.minimum(np.nan_to_num(abs(change), nan=1e3), 1e3), weights=weights)
            if 0.3 < size < 3:
                break
            unit /= np.clip(size, 1e-3, 1e3) ** 0.7
        units[name] = float(unit) if 0.3 < size < 3 else 1.0
    return units
