"""What the engine is asked to solve."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fwdbwd.data.sequences import Window
from fwdbwd.engine import wide
from fwdbwd.engine.scratch import flat
from fwdbwd.engine.transitions import Transitions
from fwdbwd.errors import counting_from
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.sums import all_within, long_sums, segment_sums
from fwdbwd.kernels.tiles import interleave
from fwdbwd.kernels.wide import agree
from fwdbwd.support import checks

_BRIEF = 1 << 13  # rows, whose sums take less time than handing over the lock
_ROWS_AT_ONCE = 1 << 15


class UnprovenError(Exception):
    """The scaled kernels cannot vouch for this, so it must go to the log-space ones."""


class Shadowed(np.ndarray):
    """A message whose smallest entries may be mere upper bounds, which only the lanes can go on from."""


class Evidence(ABC):
    """Log-evidence, made on demand for a range of rows. It holds no NaN and no +inf.

    A StepError from here counts its step from `start`.
    """

    @abstractmethod
    def rows(self, start: int, stop: int) -> Floats:
        """A float64 array of shape (stop - start, K), which the engine does not change."""

    def fill(self, start: int, stop: int, tile: Floats) -> None:
        """Write the same rows into a tile, with any finite padding."""
        interleave(flat(self.rows(start, stop)), tile)

    def many_rows(self, start: int, stop: int, n_states: int) -> Floats:
        """As rows, if there is a quicker way whose last bits may differ."""
        return self.rows(start, stop)

    def as_table(self) -> tuple[Floats, Ints] | None:
        """A few distinct rows, and which of them each row is, if it has them so."""
        return None


class GivenEvidence(Evidence):
    def __init__(self, log_evidence: Floats) -> None:
        self._log_evidence = log_evidence

    def rows(self, start: int, stop: int) -> Floats:
        return self._log_evidence[start:stop]


class _ReversedEvidence(Evidence):
    def __init__(self, evidence: Evidence, n_rows: int) -> None:
        self._evidence, self._n_rows = evidence, n_rows

    def rows(self, start: int, stop: int) -> Floats:
        return self._evidence.rows(self._n_rows - stop, self._n_rows - start)[::-1]


class Start:
    """The distribution of a sequence's first state, in each form that a kernel needs."""

    def __init__(self, wide_vector: Floats, plain: Floats | None = None) -> None:
        self.wide = wide_vector
        self.plain = wide.plain(wide_vector) if plain is None else plain

    @cached_property
    def logs(self) -> Floats:
        return wide.log(self.wide)

    @staticmethod
    def of(probs: Floats) -> "Start":
        return Start(wide.of(probs), np.array(probs))


@dataclass(slots=True)
class Problem:
    """Sequences end to end: sequence i is rows offsets[i] to offsets[i + 1], and may be empty."""

    initial: Start
    transitions: Transitions
    final: Floats | None
    evidence: Evidence
    offsets: Ints
    window: Window | None = None
    pair_weights: Floats | None = None  # what the links out of each row count for, if not 1
    allows_shadows: bool = False  # see kernels/scaled.py
    exact_final: Floats | None = None  # wide, if final may be too small for a float

    @property
    def n_states(self) -> int:
        return self.transitions.graph.n_states

    @property
    def n_rows(self) -> int:
        return int(self.offsets[-1])

    @property
    def wide_final(self) -> Floats:
        if self.final is None:
            return wide.of(np.ones(self.n_states))
        return wide.of(self.final) if self.exact_final is None else self.exact_final

    def reversed(self) -> "Problem":
        """The rows from last to first, under the transposed matrices. What it predicts is β, up to scale."""
        n_rows = self.n_rows
        transitions, evidence = self.transitions.reversed(n_rows), _ReversedEvidence(self.evidence, n_rows)
        return Problem(Start(self.wide_final), transitions, None, evidence, n_rows - self.offsets[::-1])


class Span(NamedTuple):
    """The rows start..stop that one kernel call sees. Its answer is wanted for low..high of them."""

    start: int
    stop: int
    low: int  # low, high and bounds count from start
    high: int
    bounds: Ints  # 0, the first row of each further sequence, and stop - start
    entry: Floats | None  # the message into the first row; None if that row opens a sequence
    closed: bool  # whether the last row ends a sequence

    @staticmethod
    def whole(n_rows: int) -> "Span":
        """All of one sequence."""
        return Span(0, n_rows, 0, n_rows, np.array([0, n_rows]), None, True)

    def sums(self, log_scales: Floats) -> Floats:
        """The log-likelihood of each sequence's wanted rows."""
        sums = np.empty(len(self.bounds) - 1)
        (long_sums if len(log_scales) > _BRIEF else segment_sums)(
            log_scales, self.bounds, self.low, self.high, sums
        )
        return sums

    @property
    def rows(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def wanted(self) -> slice:
        return slice(self.start + self.low, self.start + self.high)

    @property
    def is_whole(self) -> bool:
        """Whether it is whole sequences, all wanted."""
        return self.entry is None and self.closed and self.high - self.low == self.stop - self.start

    @property
    def ends(self) -> Ints:
        """The rows just after each sequence that ends here."""
        return self.bounds[1:] if self.closed else self.bounds[1:-1]


class Sums:
    """Messages of the forward algorithm: the wide predicted probabilities of a row."""

    @staticmethod
    def guess(n_states: int) -> Floats:
        message = np.zeros((2, n_states))
        message[0] = 1
        return message

    agree = staticmethod(agree)


class Maxima:
    """Messages of the Viterbi algorithm: the best log-score of a path into each state of a row."""

    @staticmethod
    def guess(n_states: int) -> Floats:
        return np.zeros(n_states)

    @staticmethod
    def agree(a: Floats, b: Floats, tolerance: float) -> bool:
        return all_within(a, b, tolerance)


def evidence_of(problem: Problem) -> Floats:
    shape = problem.n_rows, problem.n_states
    checks.fits_in_memory(
        f"following the visits of {shape[0]:,} steps", 64.0 * np.prod(shape), "give fewer at a time"
    )
    evidence = np.empty(shape)
    for start in range(0, len(evidence), _ROWS_AT_ONCE):
        with counting_from(start):
            evidence[start : start + _ROWS_AT_ONCE] = problem.evidence.rows(
                start, min(start + _ROWS_AT_ONCE, shape[0])
            )
    return evidence
