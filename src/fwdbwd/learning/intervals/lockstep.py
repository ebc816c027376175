"""Threads that take their steps together, so that one batch serves them all."""

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from fwdbwd.support.checks import Floats

_PATIENCE = 1.0  # seconds, after which a batch goes without the threads that have not asked


class Lockstep:
    """Each thread gives a number of its own, which orders the batch and so makes it repeatable."""

    def __init__(self, n_threads: int) -> None:
        self._n_threads, self._is_closed = n_threads, False
        self._asked: SimpleQueue[tuple[int, Floats, SimpleQueue[Any]] | None] = SimpleQueue()

    def ask(self, number: int, row: Floats) -> Any:
        """The answer is None once the serving has stopped."""
        answer: SimpleQueue[Any] = SimpleQueue()
        self._asked.put((number, row, answer))
        while not self._is_closed:
            with suppress(Empty):
                return answer.get(timeout=_PATIENCE)
        return None

    def leave(self) -> None:
        """For a thread that has taken its last step."""
        self._asked.put(None)

    def serve(self, function: Callable[[Floats], list[Any]], is_over: Callable[[], bool]) -> None:
        """Answer on this thread, with a function of a batch, until all the others have left."""
        try:
            while self._n_threads:
                batch: list[tuple[int, Floats, SimpleQueue[Any]]] = []
                with suppress(Empty):
                    while len(batch) < self._n_threads:
                        if asked := self._asked.get(timeout=_PATIENCE):
                            batch.append(asked)
                        else:
                            self._n_threads -= 1
                if batch:
                    _, rows, answers = zip(*sorted(batch, key=lambda asked: asked[0]), strict=True)
                    for answer, found in zip(answers, function(np.array(rows)), strict=True):
                        answer.put(found)
                elif is_over():
                    return
        finally:
            self._is_closed = True
