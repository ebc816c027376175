"""Batches for connectionist temporal classification."""

from typing import Any

import numpy as np

from fwdbwd.engine.scratch import padded_width, scratch
from fwdbwd.engine.threads import in_groups
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference.alignment import align
from fwdbwd.inference.potentials import checked_lengths
from fwdbwd.inference.precision import HUGE
from fwdbwd.inference.results import Path
from fwdbwd.kernels import ctc
from fwdbwd.kernels.simd import LANES
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.potentials import RULE

_PRODUCTS = 30  # that a label costs at each step, about


class CtcBatch:
    """log_probs: (B, T, C). targets: (B, S), padded. Nothing beyond the lengths is read."""

    def __init__(self, blank: int, log_probs: Any, targets: Any, lengths: Any, target_lengths: Any) -> None:
        _, n_steps, n_classes = log_probs.shape
        lengths = checked_lengths("input_lengths", lengths, n_steps)
        target_lengths = checked_lengths("target_lengths", target_lengths, targets.shape[1])
        is_padding = np.arange(targets.shape[1]) >= target_lengths[:, None]
        is_label = (targets >= 0) & (targets < n_classes) & (targets != blank)
        rule = f"a class from 0 to {n_classes - 1}, other than the blank, {blank}"
        checks.require("targets", targets, is_label | is_padding, rule)
        self._items = ctc.Items(
            log_probs, np.array(targets, np.intp, order="C"), lengths, target_lengths, blank
        )
        self._costs = _PRODUCTS * lengths * (target_lengths + LANES)
        self._n_steps = int(lengths.max(initial=1))
        self._n_labels = int(target_lengths.max(initial=0))

    def _require_digits(self, scores: Floats) -> None:
        if (is_huge := np.isfinite(scores) & (abs(scores) > HUGE)).any():
            b = int(is_huge.argmax())
            raise FwdbwdError(
                f"sequence {b}: every alignment scores about {scores[b]:.0e}, beside which a float cannot "
                "tell them apart; rule classes out with -inf, and leave padding out with input_lengths"
            )

    def _refuse_unsound(self, scores: Floats) -> None:
        if not (scores < np.inf).all():
            b = int((scores < np.inf).argmin())
            rows = self._items.log_probs[b, : self._items.lengths[b]]
            for step, column in np.argwhere(~(rows < np.inf))[:1]:
                raise StepError(f"log_probs holds {rows[step, column]}; it must be {RULE}", step, b)
            raise FwdbwdError(f"the log_probs of sequence {b} add up to more than a float can hold")

    def expectations(self, with_probs: bool) -> tuple[Floats, Any]:
        """The log-likelihoods, and each class's probability at each step: (B, T, C), or with no steps."""
        n_items, n_steps, n_classes = self._items.log_probs.shape
        if with_probs:
            what = f"the gradient for {self._n_labels:,} labels in {self._n_steps:,} steps"
            checks.fits_in_memory(what, 16 * self._n_steps * self._n_labels, "cut the input into parts")
        scores = np.empty(n_items)
        probs = np.zeros((n_items, n_steps if with_probs else 0, n_classes), self._items.log_probs.dtype)
        width = padded_width(self._n_labels + 1)

        def work(first: int, last: int) -> None:
            rows = scratch("ctc rows", (ctc.N_ROWS, width + 2 * LANES))
            shares = scratch("ctc shares", (max(self._n_steps, 1) if with_probs else 1, 2, width))
            ctc.expectations(self._items, first, last, ctc.Work(rows, shares), scores, probs)

        in_groups(work, self._costs)
        if with_probs:
            self._require_digits(scores)
        scores[scores == np.inf] = np.nan
        return scores, probs

    def align(self) -> tuple[Path, Floats]:
        """The class of each step on the best path, (B, T) with -1 in the padding, and that path's score."""
        items = self._items
        scores = np.empty(len(items.lengths))
        paths = np.full(items.log_probs.shape[:2], -1, np.int64)

        def work(first: int, last: int) -> None:
            for b in range(first, last):
                target = items.targets[b, : items.target_lengths[b]]
                scores[b] = align(items.log_probs[b, : items.lengths[b]], target, items.blank, paths[b])

        in_groups(work, self._costs)
        self._refuse_unsound(scores)
        self._require_digits(scores)
        if (scores == -np.inf).any():
            b = int(scores.argmin())
            target = items.targets[b, : items.target_lengths[b]]
            needed = len(target) + np.count_nonzero(target[1:] == target[:-1])
            reason = f"its target needs {needed} steps, and it has {items.lengths[b]}"
            raise FwdbwdError(
                f"sequence {b} cannot be aligned: "
                f"{reason if needed > items.lengths[b] else 'every path has -inf'}"
            )
        return paths, scores
