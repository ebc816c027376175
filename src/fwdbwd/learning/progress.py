"""Following a fit: a progress bar or lines to `logging`, and the checkpoint if there is one."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import numpy as np

from fwdbwd.learning.checkpoint import Checkpoint
from fwdbwd.learning.climbing.effort import Effort, effort, spending
from fwdbwd.learning.climbing.runs import Run

_SECONDS_UNSEEN = 2
_SECONDS_BETWEEN_LINES = 5

_LAST_PASSES = 20  # over all the data, as a first guess for the last climb
_RECENT, _SMALL_GAIN = 6, 1e-6
_log = logging.getLogger("fwdbwd")
Show = Callable[[str, int], None]
"""It takes a few words, and how many steps have been done since the last call."""
_shown: ContextVar[Show | None] = ContextVar("shown", default=None)


@contextmanager
def progress(label: str, total: int) -> Iterator[Show]:
    """Yields a function to call after some of about `total` steps.

    One inside another lends its words to the outer one.
    """
    if outer := _shown.get():
        yield lambda words, steps: outer(words, 0)
        return
    with ExitStack() as stack:
        is_watched = sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        show = _bar(stack, label, total) if is_watched else _lines(label)
        stack.callback(_shown.reset, _shown.set(show))
        yield show


@contextmanager
def unseen() -> Iterator[None]:
    """For work on several threads, of which only the whole is shown."""
    token = _shown.set(lambda words, steps: None)
    try:
        yield
    finally:
        _shown.reset(token)


def _bar(stack: ExitStack, label: str, total: int) -> Show:
    from tqdm import tqdm

    bar = stack.enter_context(tqdm(desc=label, total=total, delay=_SECONDS_UNSEEN, leave=False, miniters=0))

    def show(words: str, steps: int) -> None:
        bar.total = max(bar.total, bar.n + steps)
        bar.set_postfix_str(words, refresh=False)
        bar.update(steps)

    return show


def _lines(label: str) -> Show:
    started = time.monotonic()
    due = started + _SECONDS_UNSEEN

    def show(words: str, steps: int) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            _log.info("%s: %s, after %.0f s", label, words, now - started)
            due = now + _SECONDS_BETWEEN_LINES

    return show


def _steps_left(history: list[float]) -> float:
    """Gains fall by about the same factor with each step."""
    logs = [
        math.log(max(after - before, _SMALL_GAIN) / _SMALL_GAIN)
        for before, after in pairwise(history[-_RECENT:])
    ]
    fall = (logs[0] - logs[-1]) / len(logs) if logs else 0
    return logs[-1] / fall if fall > 0.1 else _LAST_PASSES


class Watcher:
    """Call it as a fit goes. A copy sent to another process does nothing.

    n_rows: of all the data, on which the last climb will be.
    """

    def __init__(
        self, show: Show | None = None, n_rows: int = 0, checkpoint: Checkpoint | None = None
    ) -> None:
        self._show = show
        self._n_rows = n_rows
        self.checkpoint = checkpoint
        self.searched = True
        self._best: dict[int, float] = {}  # by the number of rows that were scored
        self._percent = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Watcher, ()

    def confirmed(self, run: Run) -> Run:
        return self.checkpoint.confirmed(run) if self.checkpoint else run

    def _share_done(self, run: Run) -> float:
        spent = effort()
        if self.searched:
            spent.foresee(self._n_rows * _steps_left(run.history))
        left = max(spent.planned - spent.done, self._n_rows) + self._n_rows * _LAST_PASSES * (
            not self.searched
        )
        return spent.done / (spent.done + left)

    def __call__(self, run: Run) -> None:
        if self.checkpoint:
            self.checkpoint.offer(run, self.searched)
        if self._show:
            n_rows = run.corpus.n_rows
            best = self._best[n_rows] = max(self._best.get(n_rows, -np.inf), run.log_likelihood)
            before, self._percent = self._percent, max(self._percent, int(100 * self._share_done(run)))
            stage = (
                "" if self.searched else "searching, " if n_rows == self._n_rows else "searching a sample, "
            )
            self._show(
                f"{stage}best log-likelihood {best:.3f}, about {self._percent}% done", self._percent - before
            )


@contextmanager
def watching(
    label: str, n_rows: int, checkpoint: Checkpoint | None = None, spent: Effort | None = None
) -> Iterator[Watcher]:
    with (
        progress(label, 100) as show,
        checkpoint.saving() if checkpoint else nullcontext(),
        spending(spent or Effort()),
    ):
        yield Watcher(show, n_rows, checkpoint)
