"""The log-likelihood as a JAX function, which works under jit, grad and vmap. It runs on the CPU engine."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.potentials import Batch, alike, check_shapes

if find_spec("jax") is None:
    raise FwdbwdError('this needs JAX; in a clone of fwdbwd, run: pip install ".[jax]"')

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback


def _on_host(function: Any, shapes: Any, *arguments: Any) -> Any:
    """function(the arguments as NumPy arrays), which has no derivative."""

    def host(*arrays: Any) -> Any:
        results = function(*map(np.asarray, arrays))
        return jax.tree.map(lambda like, result: np.asarray(result, like.dtype), shapes, results)

    def in_place(_context: Any, outputs: Any, *arrays: Any) -> None:
        jax.tree.map(lambda output, result: np.copyto(np.asarray(output), result), outputs, host(*arrays))

    @jax.custom_jvp
    def call(*arrays: Any) -> Any:
        return jax.lax.platform_dependent(
            *arrays,
            cpu=buffer_callback(in_place, shapes, vmap_method="sequential"),  # which copies no input
            default=partial(jax.pure_callback, host, shapes, vmap_method="sequential"),
        )

    def refuse(*_: Any) -> Any:
        raise FwdbwdError("fwdbwd.jax.log_likelihood has no second derivative")

    call.defjvp(refuse)
    return call(*arguments)


def _like(array: Any, ndim: int | None = None) -> Any:
    return jax.ShapeDtypeStruct(array.shape[:ndim], array.dtype)


@jax.custom_vjp
def _log_likelihood(*batch: Any) -> Any:
    return _on_host(lambda *arrays: Batch(*arrays).log_likelihood(), _like(batch[2], 1), *batch)


def _forward(*batch: Any) -> tuple[Any, Any]:
    shapes = _like(batch[2], 1), _like(batch[1]), _like(batch[2])
    scores, moves, marginals = _on_host(lambda *arrays: Batch(*arrays).expectations(), shapes, *batch)
    return scores, (batch, scores, moves, marginals)


def _backward(saved: Any, weights: Any) -> tuple[Any, ...]:
    batch, scores, moves, marginals = saved

    def weighed_moves(moves: Any, weights: Any, *arrays: Any) -> Any:
        return moves * weights[0] if alike(weights) else Batch(*arrays).expectations(weights)[1]

    by_step = marginals * jnp.where((scores > -jnp.inf) & (batch[3] > 0), weights, 0)[:, None, None]
    moves = _on_host(weighed_moves, _like(moves), moves, weights, *batch)
    return by_step[:, :1].sum(axis=(0, 1)).astype(batch[0].dtype), moves, by_step, None


_log_likelihood.defvjp(_forward, _backward)
_compiled = jax.jit(_log_likelihood)  # or each eager call would compile its callback again


def log_likelihood(log_initial: Any, log_transition: Any, log_evidence: Any, lengths: Any = None) -> Any:
    """The log of the sum over paths of exp(their potentials): (B,), or a scalar for (T, K) evidence.

    log_initial: (K,). log_transition: (K, K), from row to column. log_evidence: (B, T, K), padded.
    lengths: (B,). An impossible sequence scores -inf, and its gradient is zero.
    """
    arrays = [jnp.asarray(array) for array in (log_initial, log_transition, log_evidence)]
    initial, transition, evidence = (
        array.astype(jnp.promote_types(array.dtype, jnp.float32)) for array in arrays
    )
    if lengths is None and evidence.ndim > 1:
        lengths = jnp.full(evidence.shape[:-2], evidence.shape[-2])
    lengths = jnp.asarray(0 if lengths is None else lengths)
    if evidence.ndim == 2:
        return log_likelihood(initial, transition, evidence[None], lengths.ravel())[0]
    check_shapes(initial.shape, transition.shape, evidence.shape, lengths.shape)
    return _compiled(initial, transition, evidence, lengths)
