"""A limit on the time of a fit. Past it no climb takes a step, so each stage ends with what it has."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """deadline: as time.time gives it, so that it means the same in another process."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def is_late() -> bool:
    return time.time() > _deadline.get()
