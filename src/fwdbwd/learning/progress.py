"""Following a fit: a progress bar, shown only on a terminal, and the checkpoint if there is one."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fwdbwd.learning.checkpoint import Checkpoint
from fwdbwd.learning.em import Run

_SECONDS_UNSEEN = 2


class Watcher:
    """Call it after each iteration. A copy sent to another process does nothing."""

    def __init__(self, bar: Any = None, checkpoint: Checkpoint | None = None) -> None:
        self._bar, self.checkpoint, self.searched = bar, checkpoint, True

    def __reduce__(self) -> tuple[Any, ...]:
        return Watcher, ()

    def confirmed(self, run: Run) -> Run:
        return self.checkpoint.confirmed(run) if self.checkpoint else run

    def __call__(self, run: Run) -> None:
        if self.checkpoint:
            self.checkpoint.offer(run, self.searched)
        if self._bar is not None:
            self._bar.total = max(self._bar.total, self._bar.n + 1)
            self._bar.set_postfix_str(f"log-likelihood {run.counts.log_likelihood:.3f}", refresh=False)
            self._bar.update()


@contextmanager
def watching(label: str, total: int, checkpoint: Checkpoint | None = None) -> Iterator[Watcher]:
    """total: about how many iterations there will be."""
    with ExitStack() as stack:
        bar = None
        if sys.stderr and sys.stderr.isatty():
            from tqdm import tqdm

            bar = stack.enter_context(tqdm(desc=label, total=total, delay=_SECONDS_UNSEEN, leave=False))
        if checkpoint:
            stack.enter_context(checkpoint.saving())
        yield Watcher(bar, checkpoint)
