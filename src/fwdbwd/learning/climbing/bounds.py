"""For a family of a user's in which a parameter bounds the values, as in an extreme-value law.

A climb follows slopes, so it stops at the first row that a bound meets, unless the density is 0 there.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import Values
from fwdbwd.emissions.base import Emission
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.declarations import Key
from fwdbwd.parameters.domains import Coefficients, Domain, Link
from fwdbwd.parameters.part import as_tree, is_built_in, parts_of
from fwdbwd.support.checks import Floats

_WIDENINGS = 4.0 ** np.arange(-3, 2)  # steps, in a parameter's units
_REACH, _NEAR = 0.25, 1e-6  # over the second, a density that falls to 0 loses far more than _LEVEL
_LEVEL, _NEGLIGIBLE = 0.01, 30.0  # in log-density
_HALVINGS = 30
_CHECKED_ROWS = 1 << 11


@dataclass(frozen=True)
class Way:
    """To move one parameter, in all the states."""

    key: Key
    domain: Domain
    value: Floats
    unit: Floats

    def values(self, step: float) -> Any:
        return as_tree({self.key: self.domain.moved(self.value, step * self.unit)})


def ways_in(emission: Emission, units: Mapping[Key, Any], path: Key = ()) -> Iterator[Way]:
    """path: to the emission, in the keys of the units and of the ways."""
    for own, _, part in parts_of(emission, path):
        if part.has_update or part.children() or is_built_in(part):
            continue
        for name, parameter in part.parameters().items():
            shape = parameter.value.shape
            unit = np.eye(1, shape[-1])[0] if isinstance(parameter.domain, Coefficients) else np.ones(shape)
            if parameter.domain.link is Link.IDENTITY:
                unit = unit * np.mean(part.units().get(name, units.get((*own, name), 1.0)))
            yield Way((*own, name), parameter.domain, parameter.value, unit)


@np.errstate(all="ignore")
def is_bound(emission: Emission, way: Way, x: Values) -> bool:
    """Whether a long step that way rules out some rows."""
    with suppress(FwdbwdError):
        others = (emission.with_values(way.values(sign * _WIDENINGS[-1])) for sign in (1, -1))
        return any(np.isneginf(each.evidence(x)).any() for each in others)
    return False


@np.errstate(all="ignore")
def _jumps(moved: Callable[[float], Emission], x: Values) -> bool:
    """Whether the first row that a state comes to rule out, on either side, has a density until then."""

    def on_side(sign: int) -> bool:
        inside, outside = 0.0, sign * _REACH
        if not lost(outside).any():
            return False
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if lost(middle).any() else (middle, outside)
        last, near = (moved(step).evidence(x) for step in (inside, inside - sign * _NEAR))
        is_level = last > np.maximum(near - _LEVEL, here - _NEGLIGIBLE)
        return bool((lost(outside) & is_level & (near > -np.inf)).any())  # a spike is lost on both sides

    def lost(step: float) -> NDArray[np.bool]:
        return np.asarray(np.isneginf(moved(step).evidence(x)) & (here > -np.inf))

    try:
        here = moved(0).evidence(x)
        return on_side(1) or on_side(-1)
    except FwdbwdError:  # a step may leave what the family can work out
        return False


def jumping(ways: Iterable[Way], with_values: Callable[[Any], Emission], x: Values) -> str | None:
    """The name of the first of these that moves a bound at which the density is above 0."""

    def moved(way: Way, step: float) -> Emission:
        return with_values(way.values(step))

    return next((way.key[-1] for way in ways if _jumps(partial(moved, way), x)), None)


def _learnt_ways(model: Core, objective: Objective) -> list[Way]:
    ways = ways_in(model.emission, objective.scales.units, ("emission",))
    return [way for way in ways if objective.constraints.of(way.key).n_groups]


def _jumping_in(model: Core, objective: Objective, survey: sampling.Survey) -> str | None:
    def with_values(values: Any) -> Emission:
        return objective.constrained(model.with_values(values)).emission

    return jumping(_learnt_ways(model, objective), with_values, model.observations(survey.sample.values))


def jumping_bound(model: Core, objective: Objective, corpus: Corpus) -> str | None:
    """The name of a learnt parameter that moves a bound at which the density is above 0, if one does."""
    if not _learnt_ways(model, objective):
        return None
    request = sampling.Request(_CHECKED_ROWS, model.emission.inputs)
    return corpus.inspect(request, partial(_jumping_in, model, objective))


@np.errstate(all="ignore")
def widened(model: Core, objective: Objective, corpus: Corpus) -> Core:
    """With its bounds moved out, if it was fitted to some rows and rules out others."""
    ways = _learnt_ways(model, objective)
    if not ways:
        return model
    with suppress(FwdbwdError):
        if corpus.score(model) > -np.inf:
            return model
    for step, way, sign in product(_WIDENINGS, ways, (1, -1)):
        with suppress(FwdbwdError):
            wider = objective.constrained(model.with_values(way.values(sign * step)))
            if corpus.score(wider) > -np.inf:
                return wider
    return model
