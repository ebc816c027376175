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
    """The logarithm of the sum over all paths of exp(their potentials), for each sequence.

    Returns:
        (B,). An empty sequence scores 0. An impossible one scores -inf, and its gradient is zero.

    Examples:
        >>> scores = torch.zeros(1, 3, 2, requires_grad=True)
        >>> log_likelihood(torch.zeros(2), torch.zeros(2, 2), scores).exp().round().tolist()  # 2³ paths
        [8.0]
    """
    batch = potentials(log_initial, log_transition, log_evidence, lengths, log_final)
    return derivatives.scores(batch, strict=False).to(result_type("log_evidence", log_evidence))


def marginals(
    log_initial: Tensor,
    log_transition: Tensor,
    log_evidence: Tensor,
    lengths: Lengths = None,
    *,
    log_final: Tensor | None = None,
) -> Tensor:
    """Each state's probability at each step. It is differentiable, so a loss may be built on it.

    Returns:
        (B, T, K), with 0 in the padding. An impossible sequence is refused.

    Examples:
        >>> marginals(torch.zeros(2), torch.zeros(2, 2), torch.zeros(1, 3, 2), [2])[0].tolist()
        [[0.5, 0.5], [0.5, 0.5], [0.0, 0.0]]
    """
    batch = potentials(log_initial, log_transition, log_evidence, lengths, log_final)
    probs = derivatives.expectations(*batch, int(Wanted.MARGINALS), True)[1]
    return probs.to(result_type("log_evidence", log_evidence))


class BestPaths(NamedTuple):
    """What viterbi and forced_align return. For the n best paths, an axis of n follows the first.

    Attributes:
        path: (B, T), with -1 in the padding.
        log_prob: (B,), the sum of each path's potentials.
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
    """Each sequence's best path, or its n best, and their scores. They have no gradient.

    Returns:
        `.path` (B, T) and `.log_prob` (B,); or for n above 1, (B, n, T) and (B, n), best first. Where fewer
            than n paths are possible, the rest are all -1 and score -inf.

    Examples:
        >>> scores = torch.tensor([[[0.0, 1.0], [3.0, 0.0]]])
        >>> viterbi(torch.zeros(2), torch.zeros(2, 2), scores, n=2).path.tolist()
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
    """Paths drawn in proportion to exp(their potentials). `torch.manual_seed` or a generator seeds them.

    Returns:
        (B, n, T), with -1 in the padding.

    Examples:
        >>> sample_paths(torch.zeros(2), torch.zeros(2, 2), torch.zeros(4, 9, 2), n=3).shape
        torch.Size([4, 3, 9])
    """
    batch = potentials(log_initial, log_transition, log_evidence, lengths, log_final)
    device = generator.device if generator else None
    seeds = torch.randint(1 << 62, batch.lengths.shape, generator=generator, device=device)
    detached = (tensor.detach() for tensor in batch)
    return operators.sample_paths(*detached, seeds.to(log_evidence.device), checks.whole_number("n", n, 0))
