"""Keeping the best model of a fit as it goes, so that a killed or interrupted fit loses little."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.io import modelfile
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.objective import Objective
from fwdbwd.model import HMM, arguments_of
from fwdbwd.parameters.part import as_tree, is_built_in, parameters_of, parts_of
from fwdbwd.support.atomic import FilePath, write_text
from fwdbwd.transitions.matrix import Matrix

_SECONDS_BETWEEN_SAVES = 1.0
_FROM_NOTHING = "search"


def _outline(model: Core) -> tuple[Any, ...]:
    """What a fit leaves unchanged."""
    shapes = {key: each.value.shape for key, each in parameters_of(model.emission).items()}
    labels = [row.label for row in model.emission.quantities()]
    return (
        [type(part) for _, _, part in parts_of(model)],
        shapes,
        sorted(labels),
        model.n_states,
        model.wanted,
    )


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise FwdbwdError(f"the checkpoint {problem}; delete it, or name another file")


def in_shape_of(saved: Core, wanted: Core) -> Core:
    """A checkpoint's model with the names and the graph that the fit has, if it is of the same kind."""
    saved = saved.replace(states=wanted.states, columns=saved.columns or wanted.columns)
    _require(_outline(saved) == _outline(wanted), "holds a different kind of model")
    own, whole = saved.transition.whole, wanted.transition.whole
    if not isinstance(whole, Matrix):
        return saved
    (key,) = parameters_of(wanted.transition)
    values = whole.with_matrix(own.given, own.final).transition
    return saved.replace(transition=wanted.transition.with_values(as_tree({key: values})))


def _text_of(model: Core) -> str:
    return modelfile.render(arguments_of(model))


class _Best(NamedTuple):
    searched: bool  # whether the search for starting values was over, so that the run is on all the data
    sound: bool
    objective: float
    log_likelihood: float
    model: Core
    rule: Objective


class Checkpoint:
    """The best model so far, in memory and, if there is a path, as a model file.

    The file also says where the fit started and what the model scores, so that no other fit takes it up.
    """

    def __init__(self, path: FilePath | None = None) -> None:
        self.path, self._saved_at = path, -math.inf
        self.present: Callable[[Core, Objective], Core] = lambda model, objective: model
        self.carried_on = False
        self._best: _Best | None = None
        self._start = _FROM_NOTHING
        self._expected: float | None = None

    @staticmethod
    def of(checkpoint: "FilePath | Checkpoint | None") -> "Checkpoint | None":
        return (
            checkpoint if checkpoint is None or isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        )

    @cached_property
    def _saved(self) -> tuple[Core, Any] | None:
        """The model in the file, and the notes beside it."""
        if self.path is None or not Path(self.path).exists():
            return None
        with modelfile.reading(self.path) as fields:
            return modelfile.build(fields, HMM).core, fields.get("checkpoint")

    @property
    def earlier(self) -> Core | None:
        """The model that a fit would carry on from, if it turns out to be the same fit."""
        model, notes = self._saved or (None, None)
        return model if isinstance(notes, dict) and notes.get("log_likelihood") is not None else None

    def resumed(self, constraints: str, start: Core | None = None) -> Core | None:
        """The model to carry on from. An unfinished search is repeated, being quick beside the climb.

        constraints: their description. start: the model that the fit starts from, if it has one.
        """
        if self.path is None:
            return None
        if start or constraints != "[]":
            origin = _text_of(start) if start else _FROM_NOTHING
            self._start = hashlib.sha256(f"{origin}{constraints}".encode()).hexdigest()[:16]
        if self._saved is None:
            return None
        model, notes = self._saved
        if not isinstance(notes, dict):
            raise FwdbwdError(
                f"{self.path} is a finished model and no checkpoint, so it is left as it is; name "
                "another file"
            )
        same = notes.get("start") == self._start or (start is not None and _text_of(start) == _text_of(model))
        _require(same, f"{self.path} is from a fit with another starting model, or other fixed parts")
        self._expected = notes.get("log_likelihood")
        self.carried_on = isinstance(self._expected, float)
        return model if self.carried_on else None

    def confirmed(self, run: Run) -> Run:
        """The run that carries on, if its data gives the model the score that was saved."""
        if self._expected is None:
            return run
        found = run.corpus.score(run.model)
        same = math.isclose(found, self._expected, rel_tol=1e-8, abs_tol=1e-8)
        _require(same, f"{self.path} is from a fit to other data")
        return run

    def _presented(self, best: _Best) -> Core:
        """A user's formula may depend on the states' numbers, so that another order is another model."""
        return self.present(best.model, best.rule) if is_built_in(best.model) else best.model

    @property
    def model(self) -> HMM | None:
        return None if self._best is None else HMM.of(self._presented(self._best))

    def save(self) -> None:
        if self.path is not None and (best := self._best):
            notes = {"start": self._start, "log_likelihood": best.log_likelihood if best.searched else None}
            fields = arguments_of(self._presented(best)) | {"checkpoint": notes}
            write_text(self.path, modelfile.render(fields))
            self._saved_at = time.monotonic()

    def offer(self, run: Run, searched: bool) -> None:
        """Keep the run's model if it is the best. Any climb on all the data beats any run of the search."""
        if run.objective.stands_in:
            return
        if self._best is None or (searched, True, run.score) > self._best[:3]:
            offered = _Best(
                searched,
                not run.has_collapsed,
                run.score,
                run.log_likelihood,
                run.model,
                run.objective,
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
