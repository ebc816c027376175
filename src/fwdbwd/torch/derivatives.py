"""The operators with their derivatives.

The gradient of a score is the marginals and the moves, and their gradient is a covariance.
"""

from collections.abc import Callable
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.potentials import Wanted
from fwdbwd.torch import operators, taped
from fwdbwd.torch.arguments import Potentials

Gradients = tuple[Tensor | None, ...]
_TRANSITION = 1  # its place among the arguments


def _refuse_forward_mode(*_: Any) -> NoReturn:
    raise FwdbwdError(
        "fwdbwd.torch has no forward-mode derivatives; use backward, or grad and jacrev of torch.func. "
        "A Hessian is jacrev(jacrev(f))"
    )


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


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)
    if len(output) == 3 and output[2].ndim == 1:  # they come with their slopes
        output = output[2], output[1]
        ctx.mark_non_differentiable(output[0])
    elif output[0].ndim == 1:  # a loss may change the scores in place
        output = _slopes(output[0].detach(), inputs[4]), *output[1:]
    ctx.save_for_backward(*(each for each in inputs if isinstance(each, Tensor)), *output)
    ctx.options = [each for each in inputs if not isinstance(each, Tensor)]


def _slopes(scores: Tensor, lengths: Tensor) -> Tensor:
    """1, but 0 for an empty or impossible sequence, and NaN for one that holds NaN."""
    return scores.where(scores.isnan(), (scores > -torch.inf) & (lengths > 0))


def weights_of(by_score: Tensor, slopes: Tensor) -> Tensor:
    """Their product. A slope of 0 wins whatever a loss has made of its score, and a weight of 0 over NaN."""
    plain = slopes.nan_to_num(0)
    return (by_score.where(slopes != 0, plain) * slopes.where(by_score != 0, plain))[:, None, None]


def _direction(gradient: Tensor | None, output: Tensor) -> Tensor | None:
    """What has probability 0 cannot change, even if a logarithm has made its gradient infinite."""
    return None if gradient is None or not output.shape[1] else gradient.where(output != 0, 0)


def _for_potentials(ctx: Any, batch: Potentials, by_step: Tensor, by_move: Tensor) -> Gradients:
    """The initial and the final scores count as the evidence of a first and a last step does."""
    gradients: list[Tensor | None] = [None, None, by_step, None]
    if ctx.needs_input_grad[0]:
        gradients[0] = by_step[:, :1].sum(dim=1).sum_to_size(batch.initial.shape)
    if ctx.needs_input_grad[_TRANSITION]:
        gradients[_TRANSITION] = by_move.sum_to_size(batch.transition.shape)
    if ctx.needs_input_grad[3] and not by_step.shape[1]:
        gradients[3] = torch.zeros_like(batch.final)
    elif ctx.needs_input_grad[3]:
        last = (batch.lengths - 1).clamp(min=0)[:, None, None].expand(-1, 1, by_step.shape[2])
        gradients[3] = by_step.gather(1, last)[:, 0].sum_to_size(batch.final.shape)
    return tuple(gradients)


def _through_expectations(
    ctx: Any, by_score: Tensor | None, by_step: Tensor | None, by_move: Tensor | None
) -> Gradients:
    *tensors, slopes, probs, moves = ctx.saved_tensors
    batch = Potentials(*tensors)
    wanted = int(Wanted.MOVES if ctx.needs_input_grad[_TRANSITION] else Wanted.MARGINALS)
    by_step = _direction(by_step, probs)
    by_move = _direction(by_move, moves)
    terms = []
    if by_step is not None or by_move is not None:
        by_step = torch.zeros_like(probs) if by_step is None else by_step
        by_move = moves.detach()[:, :0] if by_move is None else by_move
        terms.append(_covariances(*batch, by_step, by_move, wanted))
    if by_score is not None:
        if ctx.options[0] < wanted:  # vmap can hide that a gradient will be wanted
            _, probs, moves = expectations(*batch, wanted, False)
        weights = weights_of(by_score, slopes)
        terms.append(
            (probs * weights, moves[:, : moves.shape[1] * (wanted == Wanted.MOVES)] * weights[..., None])
        )
    if not terms:
        return (None,) * 7
    totals = terms[0] if len(terms) == 1 else map(torch.add, *terms)
    return *_for_potentials(ctx, batch, *totals), None, None, None


def _through_covariances(ctx: Any, by_step: Tensor | None, by_move: Tensor | None) -> Gradients:
    *tensors, own_by_step, own_by_move, probs, moves = ctx.saved_tensors
    by_step = torch.zeros_like(probs) if by_step is None else by_step
    by_move = torch.zeros_like(moves) if by_move is None else by_move
    *gradients, for_step, for_move = taped.third_derivatives(
        Potentials(*tensors), (own_by_step, own_by_move), (by_step, by_move)
    )
    return *gradients, None, for_step, for_move, None


def _through_ctc(ctx: Any, by_loss: Tensor | None, by_prob: Tensor | None, _: Tensor | None) -> Gradients:
    *batch, slopes, probs = ctx.saved_tensors
    blank, with_probs, per_label = ctx.options
    if by_prob is not None and with_probs:
        raise FwdbwdError("ctc_loss has no second derivative")
    if by_loss is None:
        return (None,) * 7
    if not with_probs:
        probs = ctc(*batch, blank, True, per_label)[1]
    return probs * weights_of(by_loss, slopes), *(None,) * 6


expectations = _differentiable(operators.expectations, _save, _through_expectations)
_covariances = _differentiable(operators.covariances, _save, _through_covariances)
ctc = _differentiable(operators.ctc, _save, _through_ctc)


def scores(batch: Potentials) -> Tensor:
    """The log-likelihoods. What their gradient will need is found in the same pass."""
    wanted = Wanted.SCORES
    if (
        not torch.jit.is_tracing()
        and torch.is_grad_enabled()
        and any(tensor.requires_grad for tensor in batch)
    ):
        wanted = Wanted.MOVES if batch.transition.requires_grad else Wanted.MARGINALS
    return expectations(*batch, int(wanted), False)[0]
