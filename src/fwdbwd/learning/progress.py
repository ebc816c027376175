"""Following a fit: a progress bar or lines to `logging`, and the checkpoint if there is one."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from fwdbwd.learning.checkpoint import Checkpoint
from fwdbwd.learning.climbing.runs import Run

_SECONDS_UNSEEN = 2
_SECONDS_BETWEEN_LINES = 5

_log = logging.getLogger("fwdbwd")
Show = Callable[[str, int], None]
"""It takes a few words, and how many steps have been done since the last call."""
_shown: ContextVar[Show | None] = ContextVar("shown", default=None)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[str], None]]:
    """Yields a function to call with a few words after each of about `total` steps.

    One inside another lends its words to the outer one.
    """
    if outer := _shown.get():
        yield lambda words: outer(words, 0)
        return
    with ExitStack() as stack:
        is_watched = sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        show = _bar(stack, label, total) if is_watched else _lines(label)
        stack.callback(_shown.reset, _shown.set(show))
        yield lambda words: show(words, 1)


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


class Watcher:
    """Call it after each iteration. A copy sent to another process does nothing."""

    def __init__(
        self, step: Callable[[str], None] | None = None, checkpoint: Checkpoint | None = None
    ) -> None:
        self._step = step
        self.checkpoint = checkpoint
        self.searched = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Watcher, ()

    def confirmed(self, run: Run) -> Run:
        return self.checkpoint.confirmed(run) if self.checkpoint else run

    def __call__(self, run: Run) -> None:
        if self.checkpoint:
            self.checkpoint.offer(run, self.searched)
        if self._step:
            self._step(f"{'' if self.searched else 'searching, '}log-likelihood {run.log_likelihood:.3f}")


@contextmanager
def watching(label: str, total: int, checkpoint: Checkpoint | None = None) -> Iterator[Watcher]:
    """total: about how many iterations there will be."""
    with progress(label, total) as step, checkpoint.saving() if checkpoint else nullcontext():
        yield Watcher(step, checkpoint)
