"""The data of a fit on the card. Evidence is features times coefficients, and statistics are their sums."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fwdbwd.data.sequences import UNKNOWN_STATE
from fwdbwd.data.values import Values, as_numbers
from fwdbwd.emissions.base import Emission
from fwdbwd.engine.joiner import add
from fwdbwd.errors import FwdbwdError, counting_from
from fwdbwd.inference.core import Core
from fwdbwd.inference.potentials import Wanted
from fwdbwd.learning.corpus import Counts, LocalCorpus
from fwdbwd.support.checks import Floats
from fwdbwd.torch import gpu
from fwdbwd.torch.arguments import Potentials
from fwdbwd.torch.gpu.sums import solved
from fwdbwd.transitions.base import NO_COVARIATES

_ROWS_AT_ONCE = 1 << 16
_IMPOSSIBLE = -1e200  # stands for the logarithm of 0, which may be multiplied by 0
_LARGEST_TERMS = 1e5  # for each step; beyond that, their rounding would show


def checked_device(name: Any) -> torch.device:
    if gpu.is_interpreted():
        return torch.device("cpu")
    device = torch.device(name)
    if (device.index or 0) >= torch.cuda.device_count():
        raise FwdbwdError(f"device is {name!r}, but PyTorch finds {torch.cuda.device_count()} CUDA card(s)")
    return device


class _Group(NamedTuple):
    """Sequences of about one length, padded with zeros."""

    features: Tensor  # (B, T, F)
    lengths: Tensor
    weights: Tensor
    is_ruled_out: Tensor | None  # (B, T, K), by the states that are known


class CardCorpus(LocalCorpus):
    """It crosses once. The host still takes a model that is impossible, or whose terms would cancel."""

    is_on_the_host = False

    def __init__(self, local: LocalCorpus, model: Core, device: torch.device) -> None:
        super().__init__(local.data, local.repeats)
        self._device, data = device, local.data
        values = model.observations(data.values)
        self._centre = model.emission.centre_of(values[:_ROWS_AT_ONCE])
        self._weights = np.ones(len(data)) if data.weights is None else data.weights
        with data.placing_errors():
            blocks, bases = zip(*self._features(model.emission, values), strict=True)
        self._constant = math.fsum(np.concatenate(bases) * self._weights.repeat(data.lengths))
        self._groups = list(self._grouped(torch.cat(blocks), model.n_states))

    def _sent(self, array: Any) -> Tensor:
        return torch.tensor(array, device=self._device)

    def _centred(self, emission: Emission) -> Emission:
        return emission if self._centre is None else emission.less(self._centre)

    @np.errstate(all="ignore")
    def _features(self, emission: Emission, values: Values) -> Iterator[tuple[Tensor, Floats]]:
        """For each block of rows, with what each row's evidence has beside them in every state."""
        centred = self._centred(emission)
        natural = centred.natural().clip(_IMPOSSIBLE)
        for start in range(0, len(values), _ROWS_AT_ONCE):
            with counting_from(start):
                x = values[start : start + _ROWS_AT_ONCE]
                x = x if self._centre is None else as_numbers(x, emission.n_columns) - self._centre
                rows, evidence = np.asarray(centred.sufficient(x)), centred.evidence(x)
            terms = np.einsum("nf,nf->n", rows, natural[evidence.argmax(axis=1)])
            yield self._sent(rows), evidence.max(axis=1) - terms

    def _grouped(self, features: Tensor, n_states: int) -> Iterator[_Group]:
        data = self.data
        sizes = np.ceil(np.log2(data.lengths.clip(1)))
        known = None if data.known is None else self._sent(data.known)
        for size in np.unique(sizes[data.lengths > 0]):
            own = (sizes == size) & (data.lengths > 0)
            lengths = self._sent(data.lengths[own])
            steps = torch.arange(int(data.lengths[own].max()), device=self._device)
            rows = (self._sent(data.offsets[:-1][own])[:, None] + steps).clamp(max=len(features) - 1)
            is_ruled_out = None
            if known is not None:
                states = known[rows][..., None]
                is_ruled_out = (states != UNKNOWN_STATE) & (
                    states != torch.arange(n_states, device=self._device)
                )
            padded = features[rows].masked_fill_((steps >= lengths[:, None])[..., None], 0)
            yield _Group(padded, lengths, self._sent(self._weights[own]), is_ruled_out)

    def _totals(self, model: Core, natural: Floats) -> list[Floats]:
        """Of the scores, the first states, the moves, and each state's sums of the features."""
        graph, size = model.transition.graph, model.n_states
        with np.errstate(divide="ignore"):
            matrix = np.log(graph.scatter(model.transition.constant_values("a fit on the card")))
        given = self._sent(np.vstack([model.dynamics.common_start.logs, np.zeros(size), matrix, natural.T]))
        totals = None
        for features, lengths, weights, is_ruled_out in self._groups:
            evidence = features @ given[2 + size :]
            if natural.min() == _IMPOSSIBLE:
                evidence.masked_fill_(evidence < _IMPOSSIBLE / 1e100, -torch.inf)
            if is_ruled_out is not None:
                evidence.masked_fill_(is_ruled_out, -torch.inf)
            batch = Potentials(given[:1], given[None, None, 2 : 2 + size], evidence, given[1:2], lengths)
            scores, probs, moves = solved(batch, Wanted.MOVES)
            by_item = scores[:, None], probs[:, 0], moves.flatten(1), (probs.mT @ features).flatten(1)
            totals = add(totals, weights @ torch.cat(by_item, dim=1))
        assert totals is not None
        return np.split(totals.numpy(force=True), np.cumsum([1, size, size * size]))

    def expect(self, model: Core, with_emission: bool) -> Counts:
        emission, transition = self._centred(model.emission), model.transition
        with np.errstate(all="ignore"):
            natural = emission.natural().clip(_IMPOSSIBLE)
            (score,), first, moves, sums = self._totals(model, natural)
            moves, sums = moves.reshape(model.n_states, -1), sums.reshape(natural.shape)
            steps = first + moves.sum(axis=0)
            is_precise = abs(natural * sums).sum() <= _LARGEST_TERMS * steps.sum()
        if not (math.isfinite(score + self._constant) and is_precise):
            return super().expect(model, with_emission)
        links = transition.graph.gather(moves)
        start, implied = model.dynamics.before_first_rows(NO_COVARIATES, first[None])
        statistics = {
            "start": start,
            "transition": add(transition.statistics(NO_COVARIATES, links[None], 0 * first), implied),
            "emission": emission.statistics_from(sums) if with_emission else None,
        }
        return Counts(float(score + self._constant), first, links, steps, statistics)

    def score(self, model: Core) -> float:
        return self.expect(model, False).log_likelihood
