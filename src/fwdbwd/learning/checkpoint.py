"""Keeping the best model of a fit as it goes, so that a killed or interrupted fit loses little."""

import hashlib
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

from fwdbwd.emissions.base import Family
from fwdbwd.errors import FwdbwdError
from fwdbwd.io import modelfile
from fwdbwd.learning.em import Run
from fwdbwd.model import HMM
from fwdbwd.support.atomic import FilePath, write_text

_SECONDS_BETWEEN_SAVES = 1.0
_FROM_NOTHING = "search"


def _sizes(part: Any) -> Any:
    if isinstance(part, Family):
        return type(part), _sizes(part.parameters())
    if isinstance(part, Mapping):
        return {name: _sizes(value) for name, value in part.items()}
    return getattr(part, "size", None)


def _outline(hmm: HMM) -> tuple[Any, ...]:
    """What a fit leaves unchanged."""
    emission = _sizes(hmm._family), hmm._family.describe(None).keys()
    return emission, hmm.n_states, hmm.covariates, hmm._dynamics.stationary, hmm.data_columns


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise FwdbwdError(f"the checkpoint {problem}; delete it, or name another file")


def require_alike(saved: HMM, wanted: HMM) -> None:
    _require(_outline(saved) == _outline(wanted), "holds a different kind of model")


class _Best(NamedTuple):
    searched: bool  # whether the search for starting values was over, so that the run is on all the data
    sound: bool
    objective: float
    log_likelihood: float
    model: HMM


class Checkpoint:
    """The best model so far, in memory and, if there is a path, as a model file.

    The file also says where the fit started and what the model scores, so that no other fit takes it up.
    """

    def __init__(self, path: FilePath | None = None) -> None:
        self.path, self._saved_at = path, -math.inf
        self.present: Callable[[HMM], HMM] = lambda model: model
        self.carried_on = False
        self._best: _Best | None = None
        self._start = _FROM_NOTHING
        self._expected: Any = None

    @staticmethod
    def of(checkpoint: "FilePath | Checkpoint | None") -> "Checkpoint | None":
        return (
            checkpoint if checkpoint is None or isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        )

    def resumed(self, start: HMM | None = None, fixed: Collection[str] = ()) -> HMM | None:
        """The model to carry on from. An unfinished search is repeated, being quick beside the climb."""
        if self.path is None:
            return None
        if start:
            self._start = hashlib.sha256(f"{start.to_json()}{sorted(fixed)}".encode()).hexdigest()[:16]
        if not Path(self.path).exists():
            return None
        with modelfile.reading(self.path) as fields:
            model, notes = modelfile.build(fields, HMM), fields.get("checkpoint")
        if isinstance(notes, dict):
            same = notes.get("start") == self._start or (
                start is not None and start.to_json() == model.to_json()
            )
            _require(same, f"{self.path} is from a fit with another starting model, or other fixed parts")
            self._expected = notes.get("log_likelihood")
            if not isinstance(self._expected, float):
                return None
        self.carried_on = True
        return cast(HMM, model)

    def confirmed(self, run: Run) -> Run:
        """The run that carries on, if its data gives the model the score that was saved."""
        found = run.counts.log_likelihood
        same = self._expected is None or math.isclose(found, self._expected, rel_tol=1e-8, abs_tol=1e-8)
        _require(same, f"{self.path} is from a fit to other data")
        return run

    @property
    def model(self) -> HMM | None:
        return None if self._best is None else self.present(self._best.model)

    def save(self) -> None:
        if self.path is not None and (best := self._best):
            notes = {"start": self._start, "log_likelihood": best.log_likelihood if best.searched else None}
            write_text(
                self.path, modelfile.render(self.present(best.model)._file_fields() | {"checkpoint": notes})
            )
            self._saved_at = time.monotonic()

    def offer(self, run: Run, searched: bool) -> None:
        """Keep the run's model if it is the best. Any climb on all the data beats any run of the search."""
        if self._best is None or (searched, True, run.history[-1]) > self._best[:3]:
            offered = _Best(
                searched, not run.degenerate, run.history[-1], run.counts.log_likelihood, run.model
            )
            if self._best is None or offered[:3] > self._best[:3]:
                self._best = offered
                if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
                    self.save()

    @contextmanager
    def saving(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.save()
