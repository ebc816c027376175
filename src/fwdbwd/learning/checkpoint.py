"""Keeping the best model of a fit as it goes, so that a killed or interrupted fit loses little."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fwdbwd import modelfile
from fwdbwd.atomic import FilePath, write_text
from fwdbwd.learning.em import Run
from fwdbwd.model import HMM

_SECONDS_BETWEEN_SAVES = 1.0


class Checkpoint:
    """The best model so far, in memory and, if there is a path, as a model file."""

    def __init__(self, path: FilePath | None = None) -> None:
        self.path, self._saved_at = path, -float("inf")
        self.present: Callable[[HMM], HMM] = lambda model: model
        self._best: tuple[tuple[bool, bool, float], HMM] | None = None

    @staticmethod
    def of(checkpoint: "FilePath | Checkpoint | None") -> "Checkpoint | None":
        return (
            checkpoint if checkpoint is None or isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        )

    def resumed(self) -> tuple[HMM, bool] | None:
        """The model in the file, and whether the search for starting values had ended by then."""
        if self.path is None or not Path(self.path).exists():
            return None
        with modelfile.reading(self.path) as fields:
            searched = fields.get("stage") != "search"
            return modelfile.build(fields, HMM), searched

    @property
    def model(self) -> HMM | None:
        return None if self._best is None else self.present(self._best[1])

    def save(self) -> None:
        if self.path is not None and self._best is not None:
            stage = {} if self._best[0][0] else {"stage": "search"}
            write_text(self.path, modelfile.render(stage | self.present(self._best[1])._file_fields()))
            self._saved_at = time.monotonic()

    def offer(self, run: Run, searched: bool) -> None:
        """Keep the run's model if it is the best. Any climb on all the data beats any run of the search."""
        hoped = searched, True, run.history[-1]
        if self._best is None or hoped > self._best[0]:
            standing = searched, not run.degenerate, run.history[-1]
            if self._best is None or standing > self._best[0]:
                self._best = standing, run.model
                if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
                    self.save()

    @contextmanager
    def saving(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.save()
