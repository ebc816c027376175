"""The public functions on potentials."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from fwdbwd.inference.potentials import Wanted
from fwdbwd.support import checks
from fwdbwd.torch import derivatives, operators
from fwdbwd.torch.arguments import potentials, result_type

Lengths: TypeAlias = Tensor | Sequence[int] | None


def log_likelihood(
    log_initial: Tensor,
    log_transition: Tensor,
    log_evidence: Tensor,
    lengths: Lengths = None,
    *,
    log_final: Tensor | None = None,
) -> Tensor:
    """Compute each sequence's log-likelihood, as a differentiable sum over all its paths.

    A path's score is the sum of its initial, transition, evidence and final scores, which are also called
    potentials. The result is the logarithm of the sum of `exp(score)` over all paths. The scores need not be
    normalised, and -inf rules a state or a move out.

    Args:
        log_initial: (K,) or (B, K), the score of each state at the first step.
        log_transition: (K, K), (B, K, K) or (B, T - 1, K, K), the score of each move from row to column.
        log_evidence: (B, T, K), the score of each state at each step. The padding is never read.
        lengths: (B,), the length of each sequence, from 0 to T. By default, all have T steps.
        log_final: (K,) or (B, K), the score of each state at a sequence's last step. By default, 0.

    Returns:
        (B,). An empty sequence scores 0. An impossible one scores -inf, and its gradient is zero.
            One with NaN or +inf has NaN for both.

    Examples:
        >>> import torch
        >>> scores = torch.zeros(1, 3, 2, requires_grad=True)
        >>> total = fb.torch.log_likelihood(torch.zeros(2), torch.zeros(2, 2), scores)
        >>> total.sum().backward()
        >>> total.exp().round().tolist(), scores.grad[0, 0].tolist()  # 2³ paths, and the marginals
        ([8.0], [0.5, 0.5])
    """
    batch = potentials(log_initial, log_transition, log_evidence, lengths, log_final)
    return derivatives.scores(batch).to(result_type("log_evidence", log_evidence))


def marginals(
    log_initial: Tensor,
    log_transition: Tensor,
    log_evidence: Tensor,
    lengths: Lengths = None,
    *,
    log_final: Tensor | None = None,
) -> Tensor:
    """Compute each state's probability at each step, given the whole sequence.

    The result is differentiable, so a loss may be built on it. An impossible sequence is refused.

    Args:
        log_initial: (K,) or (B, K), as for `log_likelihood`.
        log_transition: (K, K), (B, K, K) or (B, T - 1, K, K), as for `log_likelihood`.
        log_evidence: (B, T, K), as for `log_likelihood`.
        lengths: (B,), the length of each sequence. By default, all have T steps.
        log_final: (K,) or (B, K), the score of each state at a sequence's last step. By default, 0.

    Returns:
        (B, T, K) probabilities, with 0 in the padding.

    Examples:
        >>> import torch
        >>> fb.torch.marginals(torch.zeros(2), torch.zeros(2, 2), torch.zeros(1, 3, 2), [2])[0].tolist()
        [[0.5, 0.5], [0.5, 0.5], [0.0, 0.0]]
    """
    batch = potentials(log_initial, log_transition, log_evidence, lengths, log_final)
    probs = derivatives.expectations(*batch, int(Wanted.MARGINALS), True)[1]
    return probs.to(result_type("log_evidence", log_evidence))


class BestPaths(NamedTuple):
    """The paths and scores that `viterbi` returns, as a named tuple.

    For the n best paths, an axis of n follows the first axis of both tensors.

    Attributes:
        path: (B, T), the state or class at each step, with -1 in the padding.
        log_prob: (B,), each path's score, which is the sum of its potentials.

    Examples:
        >>> import torch
        >>> scores = torch.tensor([[[0.0, 1.0], [3.0, 0.0]]])
        >>> path, log_prob = fb.torch.viterbi(torch.zeros(2), torch.zeros(2, 2), scores)
        >>> path.tolist(), log_prob.tolist()
        ([[1, 0]], [4.0])
    """

    path: Tensor
    log_prob: Tensor


def viterbi(
    log_initial: Tensor,
    log_transition: Tensor,
    log_evidence: Tensor,
    lengths: Lengths = None,
    n: int = 1,
    *,
    log_final: Tensor | None = None,
) -> BestPaths:
    """Find each sequence's best path, or its n best, with their scores.

    The results have no gradient. An impossible sequence is refused.

    Args:
        log_initial: (K,) or (B, K), as for `log_likelihood`.
        log_transition: (K, K), (B, K, K) or (B, T - 1, K, K), as for `log_likelihood`.
        log_evidence: (B, T, K), as for `log_likelihood`.
        lengths: (B,), the length of each sequence. By default, all have T steps.
        n: How many paths to find for each sequence.
        log_final: (K,) or (B, K), the score of each state at a sequence's last step. By default, 0.

    Returns:
        A `BestPaths` with `.path` (B, T) and `.log_prob` (B,). For n above 1 they are (B, n, T) and (B, n),
            best first. Where fewer than n paths are possible, the rest are all -1 and score -inf.

    Examples:
        >>> import torch
        >>> scores = torch.tensor([[[0.0, 1.0], [3.0, 0.0]]])
        >>> fb.torch.viterbi(torch.zeros(2), torch.zeros(2, 2), scores, n=2).path.tolist()
        [[[1, 0], [0, 0]]]
    """
    batch = potentials(log_initial, log_transition, log_evidence, lengths, log_final)
    paths, scores = operators.viterbi(*(tensor.detach() for tensor in batch), checks.whole_number("n", n, 1))
    scores = scores.to(result_type("log_evidence", log_evidence))
    return BestPaths(paths, scores) if n > 1 else BestPaths(paths[:, 0], scores[:, 0])


def sample_paths(
    log_initial: Tensor,
    log_transition: Tensor,
    log_evidence: Tensor,
    lengths: Lengths = None,
    n: int = 1,
    *,
    log_final: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draw random paths for each sequence, each in proportion to the exponential of its score.

    An impossible sequence is refused.

    Args:
        log_initial: (K,) or (B, K), as for `log_likelihood`.
        log_transition: (K, K), (B, K, K) or (B, T - 1, K, K), as for `log_likelihood`.
        log_evidence: (B, T, K), as for `log_likelihood`.
        lengths: (B,), the length of each sequence. By default, all have T steps.
        n: How many paths to draw for each sequence.
        log_final: (K,) or (B, K), the score of each state at a sequence's last step. By default, 0.
        generator: The source of random numbers. By default, PyTorch's own, which `torch.manual_seed` seeds.

    Returns:
        (B, n, T) states, with -1 in the padding.

    Examples:
        >>> import torch
        >>> scores, generator = torch.zeros(4, 9, 2), torch.Generator().manual_seed(0)
        >>> fb.torch.sample_paths(torch.zeros(2), torch.zeros(2, 2), scores, n=3, generator=generator).shape
        torch.Size([4, 3, 9])
    """
    batch = potentials(log_initial, log_transition, log_evidence, lengths, log_final)
    device = generator.device if generator else None
    seeds = torch.randint(1 << 62, batch.lengths.shape, generator=generator, device=device)
    detached = (tensor.detach() for tensor in batch)
    return operators.sample_paths(*detached, seeds.to(log_evidence.device), checks.whole_number("n", n, 0))
