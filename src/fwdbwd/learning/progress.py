"""A progress bar for long fits, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fwdbwd.learning.em import Run

_SECONDS_UNSEEN = 2


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[Run], None]]:
    """Yields a function to call after each of about `total` iterations."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda run: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, delay=_SECONDS_UNSEEN, leave=False) as bar:

        def step(run: Run) -> None:
            bar.total = max(bar.total, bar.n + 1)
            bar.set_postfix_str(f"log-likelihood {run.counts.log_likelihood:.3f}", refresh=False)
            bar.update()

        yield step
