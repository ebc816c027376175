"""L-BFGS on free numbers."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.coordinates import Coordinates, Scales
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import Part, Tree
from fwdbwd.support.checks import Floats

P = TypeVar("P", bound=Part)

_MEMORY = 40
_LONGEST_FIRST_STEP = 1.0  # in any free number
_ROUNDING = 1e-14  # of a log-likelihood, for each step of the data
_ROUGH_ITERATIONS, _ROUGH_GAIN = 60, 1e-6


def maximise(
    coordinates: Coordinates[P],
    evaluate: Callable[[P], tuple[float, Tree]],
    support: Any,
    iterations: int,
    least_gain: float,
    on_step: Callable[[], None] = lambda: None,
    gradient: Tree | None = None,
) -> Floats:
    """Climb from the coordinates' model, and return the free numbers that are reached.

    evaluate: a model's gain over that one, and its gradient.
    support: the steps of data behind each free number, or behind all. The curvature grows with them.
    on_step: called when the model that was last evaluated has been accepted.
    gradient: that of the coordinates' model, if it is known.
    """
    from scipy import optimize

    def loss_at(free: Floats) -> tuple[float, Floats]:
        try:
            with np.errstate(all="ignore"):
                gain, by_parameter = evaluate(coordinates.model(free))
                gradient = coordinates.gradient(free, by_parameter)
            if np.isfinite(gain) and np.isfinite(gradient).all():
                return -gain, -gradient
        except (FwdbwdError, np.linalg.LinAlgError):
            pass
        return float(np.max(support)), 0 * free  # the step left the valid models, and will be shortened

    origin = np.zeros(len(coordinates))
    if not len(origin):
        return origin
    first_loss, first_slope = (
        loss_at(origin) if gradient is None else (0.0, -coordinates.gradient(origin, gradient))
    )
    least_hope = max(least_gain, _ROUNDING * np.max(support))
    newton = first_slope / support
    hoped = first_slope @ newton
    if not hoped > least_hope:
        return origin
    # SciPy's first step has length 1 or is the gradient. In these units both are Newton's, up to a limit.
    share = min(_LONGEST_FIRST_STEP / abs(newton).max(), 1)
    scale = np.sqrt(support / hoped) / share
    unit = hoped * share
    reached = first_loss
    slope = first_slope

    def loss(scaled: Floats) -> tuple[float, Floats]:
        nonlocal slope
        value, slope = loss_at(scaled / scale) if scaled.any() else (first_loss, first_slope)
        return value / unit, slope / scale / unit

    def after_step(intermediate_result: Any) -> None:
        nonlocal reached
        on_step()
        before, reached = reached, intermediate_result.fun * unit
        if before - reached <= least_gain * max(abs(reached), 1) or slope @ (slope / support) <= least_hope:
            raise StopIteration

    found = optimize.minimize(
        loss,
        origin,
        method="L-BFGS-B",
        jac=True,
        bounds=optimize.Bounds(coordinates.lower * scale, coordinates.upper * scale),
        callback=after_step,
        options={"maxiter": iterations, "ftol": 0, "gtol": 0, "maxcor": _MEMORY, "maxfun": 30 * iterations},
    )
    return np.asarray(found.x / scale)


def best_for_weights(
    part: P,
    log_probs: Callable[[Any], Floats],
    statistics: Callable[[P], Any],
    weights: Floats,
    scales: Scales,
    iterations: int = _ROUGH_ITERATIONS,
) -> P:
    """An M-step for any part: roughly the values with the largest sum of weights * log_probs(part)."""
    counted = weights > 0

    def total(each: P) -> float:
        return float((log_probs(each)[counted] * weights[counted]).sum())

    def evaluate(each: P) -> tuple[float, Tree]:
        return total(each) - before, each.gradient(statistics(each))

    with np.errstate(all="ignore"):
        before = total(part)
    coordinates = Coordinates(part, Constraints(part), scales)
    return coordinates.model(maximise(coordinates, evaluate, weights.sum(), iterations, _ROUGH_GAIN))
