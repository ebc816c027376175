"""The quick ways for a shared matrix. Each says which sequences it has proven, without waiting."""

from collections.abc import Iterator
from functools import partial

import torch
import triton
from torch import Tensor

from fwdbwd.engine.joiner import JOIN_TOLERANCE
from fwdbwd.inference.potentials import Wanted
from fwdbwd.kernels.scaled import LOG_FLUSHED
from fwdbwd.torch.arguments import Potentials
from fwdbwd.torch.gpu import lane_kernels as kernels
from fwdbwd.torch.gpu.launching import doubles, launch, width_of

MOST_IN_LANES = 64  # states; a larger matrix does not fit in shared memory
FIRST_MARGIN = 384  # steps, in which most chains forget their start to 13 digits
_MANY_LANES = 1 << 14  # enough to fill a card
_GROWTH = 16


def _less_largest(logs: Tensor) -> tuple[Tensor, Tensor]:
    largest = logs.double().amax(dim=-1)
    return logs - largest[..., None], largest


class Scaled:
    """Its results count where `are_done`. filtered: (B, T, K) zeros. probs: zeros, if they are wanted."""

    def __init__(self, batch: Potentials, wanted: Wanted, filtered: Tensor, probs: Tensor) -> None:
        self._evidence, self._filtered, self._probs, self._wanted = batch.evidence, filtered, probs, wanted
        n_items, n_steps, size = batch.evidence.shape
        self._lengths = batch.lengths.clamp(0, n_steps)
        logs, shift = _less_largest(batch.transition.flatten())
        self._matrix = logs.clamp(min=LOG_FLUSHED).exp().masked_fill(logs == -torch.inf, 0).view(size, size)
        (self._initial, first), (self._final, last) = (
            _less_largest(each.expand(n_items, -1).contiguous()) for each in (batch.initial, batch.final)
        )
        self.scores = first + last + shift * (self._lengths - 1)
        self._is_fit = (self._lengths == batch.lengths) & (self._lengths > 0) & self.scores.isfinite()
        self.are_done = torch.zeros_like(self._is_fit)
        self._ratios = torch.zeros_like(filtered) if wanted == Wanted.MOVES else filtered

    def moves(self) -> Tensor:
        """(B, 1, K, K), with zeros for the others."""
        counts = torch.bmm(self._filtered.mT, self._ratios) * self._matrix
        return counts.masked_fill(~self.are_done[:, None, None], 0)[:, None]

    def _plans(self) -> Iterator[tuple[int, int]]:
        """(chunk, margin), for chains that take longer and longer to forget."""
        n_items, n_steps, _ = self._evidence.shape
        margin = FIRST_MARGIN
        while (chunk := max(2 * margin, n_steps * n_items // _MANY_LANES)) < n_steps - margin:
            yield chunk, margin
            margin *= _GROWTH
        yield n_steps, 0

    def in_lanes(self) -> None:
        """Every plan is launched. Its programs end at once if their sequences are done."""
        n_items, n_steps, size = self._evidence.shape
        width = width_of(size, 16)
        for chunk, margin in self._plans():
            n_chunks = triton.cdiv(n_steps, chunk)
            edges, scores = (
                doubles(self._matrix, n_items, n_chunks, 2, size),
                doubles(self._matrix, n_items, n_chunks),
            )
            shared = (
                n_items * n_chunks,
                n_chunks,
                chunk,
                margin,
                n_steps,
                size,
                self._matrix,
                self._filtered,
                edges,
            )
            run = partial(launch, WIDTH=width, num_warps=max(width * width // 512, 1), num_stages=1)
            n_programs = triton.cdiv(n_items * n_chunks, kernels.LANES.value)
            holds = self._is_fit & ~self.are_done
            lengths = self._lengths * holds
            is_joint = torch.arange(1, n_chunks, device=lengths.device) * chunk < lengths[:, None]
            run(
                kernels.forward,
                n_programs,
                lengths,
                *shared,
                self._initial,
                self._evidence,
                self._final,
                scores,
            )
            meet = torch.isclose(edges[:, 1:, 0], edges[:, :-1, 1], rtol=JOIN_TOLERANCE, atol=0).all(dim=2)
            holds &= (meet | ~is_joint).all(dim=1) & scores.isfinite().all(dim=1)
            if self._wanted:
                counting = self._wanted == Wanted.MOVES
                run(
                    kernels.backward,
                    n_programs,
                    lengths * holds,
                    *shared,
                    self._probs,
                    self._ratios,
                    COUNTING=counting,
                )
                meet = (edges[:, 1:, 0] - edges[:, :-1, 1]).abs().sum(dim=2) <= JOIN_TOLERANCE
                holds &= (meet | ~is_joint).all(dim=1)
            self.scores += scores.sum(dim=1).masked_fill(~holds, 0)
            self.are_done |= holds

    def by_products(self) -> None:
        """For many states: a step is one matrix product for the whole batch, under the lanes' guard."""
        n_items, n_steps, _ = self._evidence.shape
        floor, matrix, filtered = kernels.FLOOR.value, self._matrix, self._filtered
        steps = torch.arange(n_steps, device=matrix.device)
        is_padding = (steps >= self._lengths[:, None])[..., None]
        logs, tops = _less_largest(self._evidence.masked_fill(is_padding, 0))
        logs[:, 0] += self._initial
        last = (self._lengths - 1).clamp(min=0)[:, None, None].expand(-1, 1, len(matrix))
        logs.scatter_add_(1, last, self._final[:, None])
        weights, priors, totals = (
            logs.exp(),
            doubles(matrix, n_steps, n_items, len(matrix)),
            doubles(matrix, n_steps, n_items, 1),
        )
        priors[0].fill_(1)
        for step in range(n_steps):
            joint = priors[step] * weights[:, step]
            torch.sum(joint, dim=1, keepdim=True, out=totals[step])
            torch.div(joint, totals[step], out=filtered[:, step])
            if step + 1 < n_steps:
                torch.mm(filtered[:, step], matrix, out=priors[step + 1])
        priors, totals = priors.transpose(0, 1), totals.transpose(0, 1)
        # Up to the first step that fails, a prediction of 0 is a true one, so this finds that step.
        is_reached = ((priors > 0) & (logs > -torch.inf))[:, :-1].double() @ matrix > 0
        is_sound = ((priors[:, 1:] >= floor) | ~is_reached | is_padding[:, 1:]).flatten(1).all(dim=1)
        self.are_done = self._is_fit & is_sound & ((totals >= floor) | is_padding).flatten(1).all(dim=1)
        self.scores += (tops + totals.log().masked_fill(is_padding, 0)[..., 0]).sum(dim=1)
        if self._wanted:
            self._back_by_products(priors, is_padding | ~self.are_done[:, None, None])

    def _back_by_products(self, priors: Tensor, is_left_out: Tensor) -> None:
        filtered = self._filtered.masked_fill_(is_left_out, 0)
        gains = (filtered / priors).masked_fill_(is_left_out | (priors == 0), 0)
        betas = doubles(priors, priors.shape[1], *priors[:, 0].shape)
        betas += (torch.arange(len(betas), device=betas.device)[:, None] == self._lengths - 1)[..., None]
        for step in range(len(betas) - 1, 0, -1):
            betas[step - 1].addmm_(gains[:, step] * betas[step], self._matrix.T)
        self._probs.copy_(filtered * betas.transpose(0, 1))
        if self._wanted == Wanted.MOVES:
            self._ratios[:, :-1] = (gains * betas.transpose(0, 1))[:, 1:]
