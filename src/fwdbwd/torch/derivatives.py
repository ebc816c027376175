"""The operators with their derivatives, or with a refusal where they have none."""

from collections.abc import Callable
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from fwdbwd.errors import FwdbwdError
from fwdbwd.torch import operators


def _refuse_forward_mode(*_: Any) -> NoReturn:
    raise FwdbwdError("fwdbwd.torch has no forward-mode derivatives; use backward or torch.func.grad")


def _differentiable(operator: Any, save: Callable[..., None], back: Callable[..., Any]) -> Callable[..., Any]:
    """torch.func needs the rules in a Function, which can also refuse forward mode."""
    operator.register_autograd(back, setup_context=save)

    class Rules(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda *inputs: operator(*inputs))
        setup_context, backward = staticmethod(save), staticmethod(back)
        jvp = staticmethod(_refuse_forward_mode)

    @torch.compiler.allow_in_graph
    def call(*inputs: Any) -> Any:
        return operator(*inputs) if torch.jit.is_tracing() else Rules.apply(*inputs)

    return cast(Callable[..., Any], call)


def _save_expectations(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    scores, *expectations = output
    ctx.mark_non_differentiable(*expectations)
    ctx.set_materialize_grads(False)
    # An impossible sequence is saved as an empty one, whose gradient is zero.
    ctx.save_for_backward(*inputs[:3], inputs[3] * (scores != -torch.inf), *expectations)


def _backward(ctx: Any, weights: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    *batch, moves, probs = ctx.saved_tensors
    gradients = [None] * 3 if weights is None else _gradients(*batch, weights, moves, probs)
    return *gradients, None, None


def _save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs)


def _refuse(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    gradient, inputs = gradients[-1].detach(), zip(ctx.saved_tensors, ctx.needs_input_grad, strict=True)
    return tuple(
        operators.second_derivative(gradient, like.detach()) if needed else None for like, needed in inputs
    )


_gradients = _differentiable(operators.gradients, _save_inputs, _refuse)
log_likelihood = _differentiable(operators.log_likelihood, _save_expectations, _backward)
marginals = _differentiable(operators.marginals, _save_inputs, _refuse)
