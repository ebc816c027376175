"""Sums over paths as JAX functions, which work under jit, grad and vmap. The CPU kernels do the work.

The arguments are those of fwdbwd.torch. log_evidence may also be (T, K), for one sequence; the other
potentials then have no axis for the batch either.
"""

import math
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NoReturn

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.potentials import Batch, Wanted, full_shapes

if find_spec("jax") is None:
    raise FwdbwdError('this needs JAX; in a clone of fwdbwd, run: pip install ".[jax]"')

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback

Array = Any
_SHARED = 0, 1, 3  # the places of the potentials that may have one item for all


def _on_host(function: Callable[..., Any], shapes: list[tuple[int, ...]], *arrays: Array) -> Any:
    """function(the potentials, the lengths, ...), with any axes of vmap folded into the items."""
    dtype = arrays[2].dtype

    def host(*buffers: Array) -> list[Any]:
        given = list(map(np.asarray, buffers))
        n_leading = given[2].ndim - 2
        leading = np.broadcast_shapes(*(each.shape[:n_leading] for each in given))
        folded = []
        for place, each in enumerate(given):
            own = each.shape[n_leading:]
            if place in _SHARED and math.prod(each.shape[:n_leading]) == 1:
                folded.append(each.reshape(1, *own))
            else:
                folded.append(np.broadcast_to(each, leading + own).reshape(math.prod(leading), *own))
        return [np.asarray(each, dtype).reshape(leading + each.shape[1:]) for each in function(*folded)]

    def in_place(_context: Any, outputs: list[Array], *given: Array) -> None:
        for output, result in zip(outputs, host(*given), strict=True):
            np.copyto(np.asarray(output), result)

    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    return jax.lax.platform_dependent(
        *arrays,
        # pure_callback copies its arguments on the threads that wait for it, and so hangs on one core.
        cpu=buffer_callback(in_place, results, vmap_method="expand_dims"),
        default=partial(jax.pure_callback, host, results, vmap_method="expand_dims"),
    )


def _shapes(batch: tuple[Array, ...], wanted: Wanted) -> list[tuple[int, ...]]:
    """Of the scores, the marginals and the moves."""
    n_items, n_steps, size = batch[2].shape
    n_matrices = batch[1].shape[1] if wanted >= Wanted.MOVES else 0
    return [(n_items,), (n_items, n_steps if wanted else 0, size), (n_items, n_matrices, size, size)]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _expectations(wanted: Wanted, strict: bool, *batch: Array) -> Any:
    return _on_host(
        lambda *arrays: Batch(*arrays).expectations(wanted, strict, True), _shapes(batch, wanted), *batch
    )


@jax.custom_jvp
def _constant(arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    return arrays


@_constant.defjvp
def _refuse(*_: Any) -> NoReturn:
    raise FwdbwdError("fwdbwd.jax has two derivatives of log_likelihood, and one of marginals")


def _covariances(batch: tuple[Array, ...], by_step: Array, by_move: Array) -> Any:
    """The map from a direction is linear and symmetric. As a solve, JAX knows that and can transpose it."""
    shapes = _shapes(batch, Wanted.MOVES)[1:]
    held = _constant(batch)

    def covariances(*arrays: Any) -> Any:
        *potentials, steps, moves = arrays
        own = Batch(*potentials)
        if not (np.isfinite(steps.sum()) and np.isfinite(moves.sum())):  # as log(0) leaves them
            _, probs, counts = own.expectations(Wanted.MOVES, spreads_nan=True)
            steps = np.where(probs != 0, steps, 0)
            moves = np.where(counts != 0, moves, 0)
        return own.covariances(steps, moves, Wanted.MOVES)

    def solve(_: Any, direction: list[Array]) -> Any:
        return _on_host(covariances, shapes, *held, *direction)

    # A solve can be transposed only if every part depends on the tangents, so each gets a 0 that does.
    zero = by_step[:0].sum() + by_move[:0].sum()
    direction = [by_step + zero, jnp.broadcast_to(by_move, shapes[1]) + zero]
    return jax.lax.custom_linear_solve(lambda same: same, direction, solve, symmetric=True)


def _direction(batch: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """The initial and the final scores count as the evidence of a first and a last step does."""
    initial, transition, evidence, final, _ = tangents
    steps = jnp.arange(evidence.shape[1])[:, None]
    is_last = steps == batch[4][:, None, None] - 1
    return evidence + jnp.where(steps == 0, initial[:, None], 0) + jnp.where(
        is_last, final[:, None], 0
    ), transition


def _score_changes(batch: tuple[Array, ...], found: list[Array], tangents: tuple[Array, ...]) -> Array:
    scores, probs, moves = found
    initial, transition, evidence, final, _ = tangents

    def along(chances: Array, tangent: Array) -> Array:
        """The padding, and what is ruled out, may have any tangent."""
        return (chances * jnp.where(chances != 0, tangent, 0)).sum(axis=tuple(range(1, chances.ndim)))

    changes = along(probs, evidence) + along(moves, transition)
    if probs.shape[1]:
        last = probs[jnp.arange(len(probs)), batch[4] - 1]
        changes += along(probs[:, 0], initial) + along(last, final)
    return jnp.where((scores != -jnp.inf) & (batch[4] > 0), changes, 0)


@_expectations.defjvp
def _(wanted: Wanted, strict: bool, batch: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    if wanted == Wanted.SCORES:
        found = _expectations(Wanted.MOVES, strict, *batch)
        nothing = [each[:, :0] for each in found[1:]]
        return [found[0], *nothing], [_score_changes(batch, found, tangents), *map(jnp.zeros_like, nothing)]
    found = _expectations(wanted, strict, *batch)
    probs, moves = _covariances(batch, *_direction(batch, tangents))
    if wanted == Wanted.MARGINALS:  # whose scores no caller takes
        return found, [jnp.zeros_like(found[0]), probs, jnp.zeros_like(found[2])]
    return found, [_score_changes(batch, found, tangents), probs, moves]


@partial(jax.jit, static_argnums=0)  # or each eager call would compile its callback again
def _solved(
    wanted: Wanted, initial: Array, transition: Array, evidence: Array, lengths: Array, final: Array
) -> Array:
    """The scores or the marginals."""
    if evidence.ndim == 2:
        own = None if lengths is None else lengths.ravel()
        return _solved(wanted, initial, transition[None], evidence[None], own, final)[0]
    if final is None:
        final = jnp.zeros(evidence.shape[-1:], evidence.dtype)
    if lengths is None:
        lengths = jnp.full(evidence.shape[:1], evidence.shape[1] if evidence.ndim > 1 else 0)
    if lengths.size and not jnp.issubdtype(lengths.dtype, jnp.integer):
        raise FwdbwdError(f"lengths must be integers; got {lengths.dtype}")
    shapes = full_shapes(initial.shape, transition.shape, evidence.shape, final.shape, lengths.shape)
    dtype = jnp.result_type(initial, transition, evidence, final, jnp.float32)
    initial, transition, final = (
        array.astype(dtype).reshape(shape)
        for array, shape in zip((initial, transition, final), shapes, strict=True)
    )
    found = _expectations(
        wanted, wanted == Wanted.MARGINALS, initial, transition, evidence.astype(dtype), final, lengths
    )
    return found[wanted].astype(jnp.promote_types(evidence.dtype, jnp.float32))


def _arrays(*given: Any) -> list[Array]:
    return [None if each is None else jnp.asarray(each) for each in given]


def log_likelihood(
    log_initial: Array,
    log_transition: Array,
    log_evidence: Array,
    lengths: Array = None,
    *,
    log_final: Array = None,
) -> Array:
    """Compute each sequence's log-likelihood, as a differentiable sum over all its paths.

    A path's score is the sum of its initial, transition, evidence and final scores, which are also called
    potentials. The result is the logarithm of the sum of `exp(score)` over all paths. The scores need not be
    normalised, and -inf rules a state or a move out. The function works under `jit`, `grad` and `vmap`, and
    can be differentiated twice.

    For one sequence, `log_evidence` may be (T, K). The other scores then have no axis for the batch either.

    Args:
        log_initial: (K,) or (B, K), the score of each state at the first step.
        log_transition: (K, K), (B, K, K) or (B, T - 1, K, K), the score of each move from row to column.
        log_evidence: (B, T, K), the score of each state at each step. The padding is never read.
        lengths: (B,), the length of each sequence, from 0 to T. By default, all have T steps.
        log_final: (K,) or (B, K), the score of each state at a sequence's last step. By default, 0.

    Returns:
        (B,), or a scalar for (T, K) evidence. An impossible sequence scores -inf, and its gradient is zero.
            One with NaN or +inf has NaN for both.

    Examples:
        >>> import jax.numpy as jnp
        >>> total = fb.jax.log_likelihood(jnp.zeros(2), jnp.zeros((2, 2)), jnp.zeros((3, 2)))
        >>> round(float(jnp.exp(total)))  # 2³ paths
        8
    """
    return _solved(Wanted.SCORES, *_arrays(log_initial, log_transition, log_evidence, lengths, log_final))


def marginals(
    log_initial: Array,
    log_transition: Array,
    log_evidence: Array,
    lengths: Array = None,
    *,
    log_final: Array = None,
) -> Array:
    """Compute each state's probability at each step, given the whole sequence.

    The result can be differentiated once. An impossible sequence is refused.

    Args:
        log_initial: (K,) or (B, K), as for `log_likelihood`.
        log_transition: (K, K), (B, K, K) or (B, T - 1, K, K), as for `log_likelihood`.
        log_evidence: (B, T, K), or (T, K) for one sequence, as for `log_likelihood`.
        lengths: (B,), the length of each sequence. By default, all have T steps.
        log_final: (K,) or (B, K), the score of each state at a sequence's last step. By default, 0.

    Returns:
        Probabilities in the shape of `log_evidence`, with 0 in the padding.

    Examples:
        >>> import jax.numpy as jnp
        >>> fb.jax.marginals(jnp.zeros(2), jnp.zeros((2, 2)), jnp.zeros((1, 2))).tolist()
        [[0.5, 0.5]]
    """
    return _solved(Wanted.MARGINALS, *_arrays(log_initial, log_transition, log_evidence, lengths, log_final))
