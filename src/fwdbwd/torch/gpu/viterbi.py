"""Running the kernels for Viterbi. Only flags come back to the host."""

from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor

from fwdbwd.inference.precision import HUGE
from fwdbwd.kernels.sweep import JOIN_TOLERANCE
from fwdbwd.torch.gpu import viterbi_kernels as kernels
from fwdbwd.torch.gpu.launching import doubles, launch, width_of
from fwdbwd.torch.gpu.rows import MOST_HELD
from fwdbwd.torch.gpu.sums import stride_of, warps_for

PROGRAMS = 4096  # enough to fill a card
SHORTEST_CHUNK = 1024
_MARGIN_SHARE = 4
_GROWTH = 8


class _DeviceBatch:
    """As potentials.Batch. Long sequences are cut into chunks, which grow until their joins hold."""

    def __init__(
        self, initial: Tensor, transition: Tensor, evidence: Tensor, final: Tensor, lengths: Tensor
    ) -> None:
        self.n_items, self.n_steps, self.size = evidence.shape
        self.initial = initial.expand(self.n_items, -1).contiguous()
        self.transition = transition.contiguous()
        self.evidence = evidence.contiguous()
        self.final = final
        self.lengths = lengths.contiguous()
        self.is_constant = transition.shape[1] == 1
        per_item = max(PROGRAMS // self.n_items, 1) if self.size <= MOST_HELD.value else 1
        self.chunk_steps = max(SHORTEST_CHUNK, triton.cdiv(self.n_steps, per_item))
        self.logs = doubles(evidence, *evidence.shape)

    @staticmethod
    def of(initial: Tensor, transition: Tensor, evidence: Tensor, final: Tensor, lengths: Tensor) -> Any:
        """None if the kernels do not take it, or if something that would be read is NaN or +inf."""
        if not (evidence.numel() and transition.numel()):
            return None
        is_padding = torch.arange(evidence.shape[1], device=lengths.device) >= lengths[:, None]
        are_sound = transition.flatten(2).amax(dim=2) < torch.inf
        conditions = [
            (lengths >= 0) & (lengths <= evidence.shape[1]),
            initial < torch.inf,
            final < torch.inf,
            (evidence.amax(dim=2) < torch.inf) | is_padding,
            are_sound if transition.shape[1] == 1 else are_sound | is_padding[:, 1:],
        ]
        if not torch.stack([each.all() for each in conditions]).all():
            return None
        return _DeviceBatch(initial, transition, evidence, final, lengths)

    @property
    def n_chunks(self) -> int:
        return int(triton.cdiv(self.n_steps, self.chunk_steps))

    def launch(self, kernel: Any, *arguments: Tensor) -> None:
        width = width_of(self.size)
        launch(
            kernel,
            self.n_items * self.n_chunks,
            self.lengths,
            self.transition,
            stride_of(self.transition),
            self.logs,
            self.n_steps,
            self.size,
            self.chunk_steps,
            self.n_chunks,
            max(self.chunk_steps // _MARGIN_SHARE, 1),
            *arguments,
            CONSTANT=self.is_constant,
            WIDTH=width,
            num_warps=warps_for(width),
            num_stages=1,
        )

    def _settle(self, run: Callable[[], Tensor]) -> None:
        """run: launches a kernel, and says for each chunk but the first whether it meets the one before."""
        while True:
            joins_hold = run()
            starts = torch.arange(1, self.n_chunks, device=self.lengths.device) * self.chunk_steps
            if self.n_chunks == 1 or (joins_hold | (starts >= self.lengths[:, None])).all():
                return
            self.chunk_steps *= _GROWTH

    def forward(self) -> tuple[Tensor, Tensor]:
        """The scores, and the logarithms for the last step with its final scores, (B, K)."""
        by_chunk = self.logs

        def run() -> Tensor:
            nonlocal by_chunk
            by_chunk = doubles(self.logs, self.n_items, self.n_chunks)
            assumed = doubles(self.logs, self.n_items, self.n_chunks, self.size)
            self.launch(kernels.forward, self.initial, self.evidence, by_chunk, assumed)
            true = self.logs[:, self.chunk_steps - 1 : -1 : self.chunk_steps]
            return torch.isclose(assumed[:, 1:], true, rtol=JOIN_TOLERANCE / 10, atol=JOIN_TOLERANCE).all(
                dim=2
            )

        self._settle(run)
        items = torch.arange(self.n_items, device=self.lengths.device)
        last = self.logs[items, (self.lengths - 1).clamp(min=0)] + self.final
        scores = by_chunk.sum(dim=1) + last.amax(dim=1)
        return scores.where(self.lengths > 0, 0), last

    def trace_back(self, last: Tensor) -> Tensor:
        paths = self.lengths.new_full((self.n_items, self.n_steps), -1)

        def run() -> Tensor:
            assumed = paths.new_zeros(self.n_items, self.n_chunks)
            self.launch(kernels.trace_back, last.argmax(dim=1), paths, assumed)
            return assumed[:, :-1] == paths[:, self.chunk_steps :: self.chunk_steps]

        self._settle(run)
        return paths


def viterbi(*tensors: Tensor) -> tuple[Tensor, Tensor] | None:
    if (batch := _DeviceBatch.of(*tensors)) is None:
        return None
    scores, last = batch.forward()
    if not (scores.abs() < HUGE).all():
        return None
    return batch.trace_back(last)[:, None], scores[:, None].to(batch.evidence.dtype)
