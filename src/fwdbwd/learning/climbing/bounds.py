"""For a family of a user's in which a parameter bounds the values, as in an extreme-value law."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np

from fwdbwd.data.values import Values
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.declarations import Key, Parameter
from fwdbwd.parameters.domains import Coefficients, Link
from fwdbwd.parameters.part import as_tree, is_built_in, parts_of
from fwdbwd.support.checks import Floats

Way = Callable[[float], Core]  # from a step, in a parameter's units, to a model

_STEPS = 4.0 ** np.arange(-3, 2)
_CHECKED_ROWS = 1 << 11
_HALVINGS = 40
_NEAR = 1e-7  # in units; from there to the bound, a density that falls to 0 loses far more than _LEVEL
_LEVEL, _NEGLIGIBLE = 0.01, 30.0  # in log-density


def _moved(
    objective: Objective, model: Core, key: Key, parameter: Parameter, unit: Floats, step: float
) -> Core:
    value = parameter.domain.moved(parameter.value, step * unit)
    return objective.constrained(model.with_values(as_tree({key: value})))


def _ways(objective: Objective, model: Core) -> Iterator[tuple[str, Way]]:
    """For each parameter that a user's family learns, its name and how to move it in all the states."""
    for path, _, part in parts_of(model.emission, ("emission",)):
        if part.has_update or part.children() or is_built_in(part):
            continue
        for name, parameter in part.parameters().items():
            key, domain, value = (*path, name), parameter.domain, parameter.value
            is_linear = isinstance(domain, Coefficients)
            unit = np.eye(1, value.shape[-1])[0] if is_linear else np.ones(value.shape)
            if domain.link is Link.IDENTITY:
                unit = unit * np.mean(part.units().get(name, objective.scales.units.get(key, 1.0)))

            if objective.constraints.of(key).n_groups:
                yield name, partial(_moved, objective, model, key, parameter, unit)


def widened(model: Core, objective: Objective, corpus: Corpus) -> Core:
    """With its bounds moved out, if it was fitted to some rows and rules out others."""

    @np.errstate(all="ignore")
    def is_possible(other: Callable[[], Core]) -> bool:
        with suppress(FwdbwdError):
            return corpus.score(other()) > -np.inf
        return False

    ways = [way for _, way in _ways(objective, model)]
    if not ways or is_possible(lambda: model):
        return model
    others = (partial(way, sign * step) for step, way, sign in product(_STEPS, ways, (1, -1)))
    return next(filter(is_possible, others), lambda: model)()


def _jumps(way: Way, x: Values, sign: int) -> bool:
    """Whether the first row that some state comes to rule out has a density above 0 until then."""

    def logs_at(step: float) -> Floats:
        return way(step).emission.evidence(x)

    def lost(step: float) -> Floats:
        return np.asarray(np.isneginf(logs_at(step)) & (here > -np.inf))

    here, inside, outside = logs_at(0), 0.0, sign * _STEPS[1]
    if not lost(outside).any():
        return False
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        inside, outside = (inside, middle) if lost(middle).any() else (middle, outside)
    cells = np.nonzero(lost(outside))
    last, near = logs_at(inside)[cells], logs_at(inside - sign * _NEAR)[cells]
    return bool((last > np.maximum(near - _LEVEL, here[cells] - _NEGLIGIBLE)).any())


@np.errstate(all="ignore")
def _jumping(objective: Objective, model: Core, survey: sampling.Survey) -> str | None:
    x = model.observations(survey.sample.values)
    for (name, way), sign in product(_ways(objective, model), (1, -1)):
        with suppress(FwdbwdError):  # a step may leave what the family can work out
            if _jumps(way, x, sign):
                return name
    return None


def require_slopes(model: Core, objective: Objective, corpus: Corpus) -> None:
    """A climb stops at the first row that such a bound meets, so where it ends is no peak."""
    if not any(_ways(objective, model)):
        return
    request = sampling.Request(_CHECKED_ROWS, model.emission.inputs)
    if name := corpus.inspect(request, partial(_jumping, objective, model)):
        raise FwdbwdError(
            f"{name} moves a bound at which the density jumps to 0, and a fit follows slopes, so it cannot "
            "learn that; hold the bound with fixed=, or let the density fall to 0 smoothly"
        )
