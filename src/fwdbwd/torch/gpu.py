"""Running the CUDA kernels on tensors, in place and on the caller's stream.

Only flags come back to the host. Each function returns None for input that it finds invalid or
impossible, and the CPU engine then says what is wrong and where.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numba import cuda
from torch import Tensor

from fwdbwd.kernels import cuda as kernels

BLOCKS = 4096  # enough to fill a card
SHORTEST_CHUNK = 1024
_ROUNDS, _GROWTH = 3, 16
_SIMULATED = not hasattr(cuda, "as_cuda_array") or cuda.jit.__module__.endswith("simulator.api")


def takes(evidence: Tensor) -> bool:
    fits = evidence.shape[2] <= kernels.MAX_STATES and evidence.numel() > 0
    return bool(fits and (evidence.is_cuda or _SIMULATED))


def _for_kernel(argument: Any) -> Any:
    """A tensor as an array over the same memory."""
    if not isinstance(argument, Tensor):
        return argument
    return argument.detach().numpy() if _SIMULATED else cuda.as_cuda_array(argument.detach(), sync=False)


@contextmanager
def _callers_stream(device: torch.device) -> Iterator[Any]:
    if _SIMULATED:
        yield 0
        return
    with cuda.gpus[device.index], warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")
        yield cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)


def _copied(rows: Tensor) -> Tensor:
    return rows.clone(memory_format=torch.contiguous_format)


def _wide(potentials: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """exp(potentials - the largest) as plain numbers, m and e, stacked; and that largest."""
    logs = torch.as_tensor(potentials.detach(), dtype=torch.float64, device=device)
    shift = logs.max().nan_to_num(math.nan, math.nan, 0.0)
    logs = logs - shift
    exponents = (logs / math.log(2)).round()
    mantissas = torch.where(logs > -1e15, (logs - exponents * math.log(2)).exp(), (logs > -math.inf).double())
    return torch.stack([logs.exp(), mantissas, exponents]).contiguous(), shift


class _Pass:
    """The forward pass, and then the backward one, over chunks of `size` steps."""

    def __init__(self, initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> None:
        self.evidence, self.lengths = evidence.contiguous(), lengths.long().contiguous()
        self.n_sequences, self.n_steps, self.n_states = evidence.shape
        self.size = max(SHORTEST_CHUNK, -(-self.n_sequences * self.n_steps // BLOCKS))
        self.start, start_shift = _wide(initial, evidence.device)
        self.matrix, move_shift = _wide(transition, evidence.device)
        self.shifts = (start_shift + (self.lengths - 1) * move_shift) * (self.lengths > 0)
        in_range = (lengths >= 0) & (lengths <= self.n_steps)
        self.valid = not lengths.is_floating_point() and bool((in_range & self.shifts.isfinite()).all())
        self.filtered = self.zeros(self.n_sequences, self.n_steps, 2, self.n_states)

    @property
    def chunks(self) -> int:
        return int(-(-self.n_steps // self.size))

    def zeros(self, *shape: int) -> Tensor:
        return self.evidence.new_zeros(shape, dtype=torch.float64)

    def launch(self, kernel: Any, *arguments: Any) -> None:
        with _callers_stream(self.evidence.device) as stream:
            configured = kernel[self.n_sequences * self.chunks, self.n_states, stream]
            configured(*map(_for_kernel, (self.lengths, self.size, self.chunks, self.matrix, *arguments)))

    def settle(self, run: Callable[[bool, Tensor], None]) -> None:
        """Run, and rerun until the joins hold. Chunks grow for a chain that is slow to forget."""
        while True:
            run(False, self.zeros(1))
            if self.chunks == 1:
                return
            for _ in range(_ROUNDS):
                run(True, unsettled := self.zeros(1))
                if not unsettled.item():
                    return
            self.size *= _GROWTH

    def filter(self) -> Tensor:
        """The log-likelihoods: (B,), and NaN for invalid evidence."""
        log_scales = self.zeros(self.n_sequences, self.n_steps)

        def run(rerun: bool, unsettled: Tensor) -> None:
            ends = _copied(self.filtered[:, min(self.size, self.n_steps) - 1 :: self.size])
            inputs = self.start[1:], self.evidence, rerun, ends
            self.launch(kernels.forward, *inputs, self.filtered, log_scales, unsettled)

        self.settle(run)
        return log_scales.sum(dim=1) + self.shifts

    def smooth(self) -> tuple[Tensor, Tensor]:
        """After filter: the marginals, (B, T, K), and each sequence's moves, (B, K, K)."""
        probs, square = self.zeros(*self.evidence.shape), (self.n_states, self.n_states)

        def run(rerun: bool, unsettled: Tensor, pairs: Tensor | None = None) -> None:
            inputs = self.filtered, rerun, pairs is not None, _copied(probs[:, :: self.size])
            pairs = self.zeros(1, 1, 1) if pairs is None else pairs
            self.launch(kernels.backward, *inputs, probs, pairs, unsettled)

        if self.chunks > 1:
            self.settle(run)
        pairs = self.zeros(self.n_sequences * self.chunks, *square)
        run(True, self.zeros(1), pairs)
        return probs, pairs.view(self.n_sequences, -1, *square).sum(dim=1).mT


def log_likelihood(initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> Tensor | None:
    passes = _Pass(initial, transition, evidence, lengths)
    if not passes.valid:
        return None
    scores = passes.filter()
    return None if scores.isnan().any() else scores


def posteriors(
    initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor] | None:
    """As potentials.Batch.posteriors."""
    passes = _Pass(initial, transition, evidence, lengths)
    if not (passes.valid and passes.filter().isfinite().all()):
        return None
    probs, pairs = passes.smooth()
    weights = weights.double().where(lengths > 0, 0)[:, None, None]
    probs *= weights
    return probs[:, 0].sum(dim=0), (pairs * weights).sum(dim=0).contiguous(), probs
