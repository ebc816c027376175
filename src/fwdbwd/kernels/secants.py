"""The direction of L-BFGS, with EM's own step in the place of the gradient's."""

from fwdbwd.kernels.jit import Floats, Ints, brief, helper

PLACE, GRADIENT, STEP = range(3)  # of a point, or the changes in them that make a secant
_MOST_STRETCH = 30.0


@helper
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@helper
def _add(share: float, added: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] += share * added[i]


@brief
def bend(secants: Floats, counts: Ints, gradients: Floats, steps: Floats, work: Floats) -> None:
    """Turn each model's step of EM into a quasi-Newton step. gradients is overwritten.

    secants: (models, slots, 3, numbers); how far a model moved, and how its gradient and its step fell on the
    way. counts: how many each has had; the latest are in a ring. work: (slots, 2) scratch.
    """
    n_slots = secants.shape[1]
    for model in range(len(counts)):
        count, gradient, step = counts[model], gradients[model], steps[model]
        kept = min(count, n_slots)
        for age in range(kept):
            secant = secants[model, (count - 1 - age) % n_slots]
            curvature = _dot(secant[PLACE], secant[GRADIENT])
            share = _dot(secant[PLACE], gradient) / curvature
            _add(-share, secant[GRADIENT], gradient)
            _add(-share, secant[STEP], step)
            work[age, 0] = curvature
            work[age, 1] = share
        if kept:  # what no secant accounts for is taken to be as slow as the latest
            latest = secants[model, (count - 1) % n_slots]
            stretch = work[0, 0] / _dot(latest[GRADIENT], latest[STEP])
            _add(min(max(stretch, 1.0), _MOST_STRETCH) - 1, step, step)
        for age in range(kept - 1, -1, -1):
            secant = secants[model, (count - 1 - age) % n_slots]
            _add(work[age, 1] - _dot(secant[GRADIENT], step) / work[age, 0], secant[PLACE], step)
