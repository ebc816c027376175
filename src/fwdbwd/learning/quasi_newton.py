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
_ROUGH_ITERATIONS, _ROUGH_GAIN = 60, 1e-6


def maximise(
    coordinates: Coordinates[P],
    evaluate: Callable[[P], tuple[float, Tree]],
    support: Any,
    iterations: int,
    least_gain: float,
    on_step: Callable[[], None] = lambda: None,
) -> Floats:
    """Climb from the coordinates' model, and return the free numbers that are reached.

    evaluate: a model's gain over that one, and its gradient.
    support: the steps of data behind each free number, or behind all. The curvature grows with them.
    on_step: called when the model that was last evaluated has been accepted.
    """
    from scipy import optimize

    scale = np.sqrt(support)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        try:
            with np.errstate(all="ignore"):
                gain, by_parameter = evaluate(coordinates.model(scaled / scale))
                gradient = coordinates.gradient(scaled / scale, by_parameter)
            if np.isfinite(gain) and np.isfinite(gradient).all():
                return -gain, -gradient / scale
        except (FwdbwdError, np.linalg.LinAlgError):
            pass
        return float(np.max(support)), 0 * scaled  # the step left the valid models, and will be shortened

    if not len(coordinates):
        return np.empty(0)
    found = optimize.minimize(
        loss,
        np.zeros(len(coordinates)),
        method="L-BFGS-B",
        jac=True,
        bounds=optimize.Bounds(coordinates.lower * scale, coordinates.upper * scale),
        callback=lambda _: on_step(),
        options={
            "maxiter": iterations,
            "ftol": least_gain,
            "gtol": 0,
            "maxcor": _MEMORY,
            "maxfun": 30 * iterations,
        },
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
