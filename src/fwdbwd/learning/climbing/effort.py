"""How much work a fit has done and expects, and the time that it may take.

Past its deadline no climb takes a step, so each stage ends with what it has.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

now = time.time  # which means the same in another process


@dataclass
class Effort:
    """Work is counted in rows that some model has gone over."""

    deadline: float = math.inf
    done: float = 0.0
    planned: float = 0.0
    was_cut: bool = False

    def is_late(self) -> bool:
        """Ask only where the answer would cut some work short."""
        is_late = now() > self.deadline
        self.was_cut |= is_late
        return is_late

    def foresee(self, work: float) -> None:
        """About so much is left of the present stage."""
        self.planned = self.done + work


_effort: ContextVar[Effort | None] = ContextVar("effort", default=None)


def effort() -> Effort:
    """That of the fit which is running on this thread."""
    return _effort.get() or Effort()


@contextmanager
def spending(own: Effort) -> Iterator[None]:
    token = _effort.set(own)
    try:
        yield
    finally:
        _effort.reset(token)
