"""Running the CUDA kernels on tensors, in place and on the caller's stream.

Only flags come back to the host.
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


class DeclinedError(Exception):
    """The input is for the CPU engine, which also says what is wrong with invalid input, and where."""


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


def _wide(potentials: Tensor) -> tuple[Tensor, Tensor]:
    """exp(potentials - the largest) as plain numbers, m and e, stacked; and that largest."""
    logs = potentials.detach().double()
    shift = logs.max().nan_to_num(math.nan, math.nan, 0.0)
    logs = logs - shift
    exponents = (logs / math.log(2)).round()
    mantissas = torch.where(logs > -1e15, (logs - exponents * math.log(2)).exp(), (logs > -math.inf).double())
    return torch.stack([logs.exp(), mantissas, exponents]).contiguous(), shift


class DeviceBatch:
    """As potentials.Batch, over chunks of `size` steps."""

    def __init__(self, initial: Tensor, transition: Tensor, evidence: Tensor, lengths: Tensor) -> None:
        if not (evidence.is_cuda or _SIMULATED) or not evidence.numel() or len(initial) > kernels.MAX_STATES:
            raise DeclinedError
        self.evidence, self.lengths = evidence.contiguous(), lengths.contiguous()
        self.n_sequences, self.n_steps, self.n_states = evidence.shape
        self.size = max(SHORTEST_CHUNK, -(-self.n_sequences * self.n_steps // BLOCKS))
        self.start, start_shift = _wide(initial)
        self.matrix, move_shift = _wide(transition)
        self.shifts = (start_shift + (self.lengths - 1) * move_shift) * (self.lengths > 0)
        in_range = (lengths >= 0) & (lengths <= self.n_steps)
        if not (in_range & self.shifts.isfinite()).all():
            raise DeclinedError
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

    def log_likelihood(self) -> Tensor:
        log_scales = self.zeros(self.n_sequences, self.n_steps)

        def run(rerun: bool, unsettled: Tensor) -> None:
            ends = _copied(self.filtered[:, min(self.size, self.n_steps) - 1 :: self.size])
            inputs = self.start[1:], self.evidence, rerun, ends
            self.launch(kernels.forward, *inputs, self.filtered, log_scales, unsettled)

        self.settle(run)
        scores = log_scales.sum(dim=1) + self.shifts
        if scores.isnan().any():
            raise DeclinedError
        return scores

    def smooth(self, counting: bool) -> tuple[Tensor, Tensor]:
        """After log_likelihood: the marginals, (B, T, K), and if counting each chunk's moves, transposed."""
        probs = self.zeros(*self.evidence.shape)

        def run(rerun: bool, unsettled: Tensor, pairs: Tensor | None = None) -> None:
            inputs = self.filtered, rerun, pairs is not None, _copied(probs[:, :: self.size])
            pairs = self.zeros(1, 1, 1) if pairs is None else pairs
            self.launch(kernels.backward, *inputs, probs, pairs, unsettled)

        if self.chunks > 1 or not counting:
            self.settle(run)
        pairs = self.zeros(self.n_sequences * self.chunks * counting, self.n_states, self.n_states)
        if counting:
            run(True, self.zeros(1), pairs)
        return probs, pairs

    def marginals(self) -> Tensor:
        if not self.log_likelihood().isfinite().all():
            raise DeclinedError
        return self.smooth(counting=False)[0]

    def expectations(self, weights: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        scores = self.log_likelihood()
        self.lengths = self.lengths * scores.isfinite()
        probs, pairs = self.smooth(counting=True)
        moves = pairs.view(self.n_sequences, -1, *pairs.shape[1:]).sum(dim=1).mT
        if weights is not None:
            moves *= weights.where(self.lengths > 0, 0)[:, None, None]
        return scores, moves.sum(dim=0), probs
