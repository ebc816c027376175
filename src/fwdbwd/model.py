"""A hidden Markov model: a chain, an emission and the states' names."""

import json
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fwdbwd.data.covariates import Needs, lagged_columns, set_apart
from fwdbwd.data.sequences import Data
from fwdbwd.data.values import Columns, Values, as_array, as_numbers
from fwdbwd.emissions.base import Emission, EmissionEvidence
from fwdbwd.emissions.custom import Custom, as_family
from fwdbwd.engine.problem import Evidence
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import describe, stream
from fwdbwd.inference.calls import Inference
from fwdbwd.inference.prediction import Prediction, pseudo_residuals
from fwdbwd.inference.results import Path
from fwdbwd.inference.stream import Stream
from fwdbwd.io import modelfile
from fwdbwd.support import checks, text
from fwdbwd.support.atomic import FilePath, write_text
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.dynamics import Dynamics


class HMM(Inference):
    """A hidden Markov model, whose methods take observations. NaN or None is a missing one.

    initial: (K,) or "stationary". It describes the state that emits the first observation, or with
        initial_time=0 the state one transition earlier.
    transition: (K, K), scipy.sparse, or (T - 1, K, K) with one matrix per step; (T, K, K) with
        initial_time=0.
    emission: a built-in family, or any object with log_density(x) -> (n, K).
    states: K names; 0 to K - 1 if not given.
    final: (K,), the probability of stopping after each state. Each row plus its final sums to 1.
    columns: the names of the data's columns, by which they are picked from a table.
    """

    def __init__(
        self,
        initial: Any,
        transition: Any,
        emission: Emission,
        states: Any = None,
        final: Any = None,
        initial_time: int = 1,
        *,
        columns: Any = None,
    ) -> None:
        dynamics = Dynamics(initial, transition, final, initial_time)
        size = dynamics.n_states
        super().__init__(
            dynamics, tuple(range(size)) if states is None else checks.names("states", states, size)
        )
        self.emission: Any = emission
        self._family = as_family(emission, size)
        self.columns = None if columns is None else checks.names("columns", columns, None)
        if self.columns and not isinstance(self._family, Custom):
            checks.names("columns", self.columns, self._family.n_columns)

    @property
    def data_columns(self) -> tuple[Any, ...] | None:
        return self.columns or self._family.column_names

    def replace(self, **changes: Any) -> "HMM":
        """A model with some arguments changed, as in hmm.replace(states=["low", "high"])."""
        return HMM(**self._arguments() | changes)

    @cached_property
    def _needs(self) -> Needs:
        return self._family.needs._replace(
            transition=self._dynamics.logit.covariates if self._dynamics.logit else ()
        )

    def _evidence(self, values: Values) -> Evidence:
        return EmissionEvidence(self._family, values)

    def _describe(self, values: Values, row: int) -> str:
        return f"the observation {checks.show(as_array(values[row : row + 1]).tolist()[0])}"

    def _shown(self, values: Values) -> Values:
        return as_array(values).copy()

    def _emit(self, states: Path, rng: np.random.Generator, covariates: Columns | None) -> Any:
        return self._family.sample_given(states, rng, covariates and covariates[: len(states)])

    def forecast(self, x: Any, steps: int, level: float = 0.95, *, future: Any = None) -> Prediction:
        """The steps after x: state .probs (steps, K), and the observations' .mean, .lower and .upper.

        future: a table of the covariates at those steps, if the model has any.
        """
        data, level = self._data(x), checks.share("level", level)
        states, values = super().forecast(data, steps, future=future), None
        if self._family.needs:
            values = self._unseen_steps(data, steps, self._given("future", future, len(states.probs)))
        return Prediction(states.probs, level, states.layout, self._family, self.data_columns, values)

    def _unseen_steps(self, data: Data, steps: int, future: Columns | None) -> Columns:
        """The steps after the data, with their regressors as far as those are known."""
        assert isinstance(data.values, Columns)
        if self._needs.lags and steps > 1:
            raise FwdbwdError("an autoregression is forecast one step at a time; ask for 1 step")
        unseen = np.full(steps * (len(data.offsets) - 1), np.nan)
        table = Columns(dict.fromkeys(data.values.columns, unseen) | (future.columns if future else {}))
        table = set_apart(table, self._needs)
        for name, count in lagged_columns(table, self._needs):
            for lag in range(1, count + 1):
                table.extras["lag", name, lag] = column = unseen.copy()
                for sequence in np.flatnonzero(np.diff(data.offsets) >= lag):
                    row = data.offsets[sequence + 1] - lag
                    column[sequence * steps] = as_numbers(data.values.columns[name][row : row + 1], 1)[0, 0]
                if np.isnan(column).any():
                    raise FwdbwdError(
                        f"an autoregression is forecast from its last {count} value(s); one is missing"
                    )
        return table

    def one_step_ahead(self, x: Any, level: float = 0.95) -> Prediction:
        """For each step of x, what the steps before it predicted: .probs (T, K), .mean, .lower, .upper."""
        data, level = self._data(x), checks.share("level", level)
        logs = self._log_predicted(data)
        probs = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
        return Prediction(
            probs, level, self._layout(data), self._family, self.data_columns, data.values[: len(probs)]
        )

    def pseudo_residuals(self, x: Any, kind: Literal["ordinary", "forecast"] = "ordinary") -> Floats:
        """Each observation's normal score, (T,) or (T, D), which is standard normal if the model is right.

        "ordinary" holds it against all other steps, and "forecast" against the earlier ones. Counts get
        the middle of their range.
        """
        checks.one_of("kind", kind, "ordinary", "forecast")
        data = self._data(x)
        logs = self._log_predicted(data)
        if kind == "ordinary":
            logs += self._log_predicted(data, backwards=True)
        return pseudo_residuals(self._family, data.values[: len(logs)], logs)

    def _arguments(self) -> dict[str, Any]:
        """The arguments that make this model again, less those at their defaults."""
        arguments = {
            "states": None if self.states == tuple(range(self.n_states)) else self.states,
            "initial": "stationary" if self._dynamics.stationary else self.initial,
            "initial_time": None if self.initial_time == 1 else 0,
            "transition": self.transition,
            "final": self.final,
            "columns": self.columns,
            "emission": self.emission,
        }
        return {name: value for name, value in arguments.items() if value is not None}

    def _file_fields(self) -> dict[str, Any]:
        return self._arguments() | {"emission": self._family}

    def _as_json(self) -> Any:
        try:
            return json.loads(self.to_json())
        except FwdbwdError:
            return None

    def to_json(self) -> str:
        """The text of the model file."""
        return modelfile.render(self._file_fields())

    def save(self, path: FilePath) -> None:
        """Write the model as JSON. The file is replaced whole or not at all, and loads bit for bit."""
        write_text(path, self.to_json())

    def _description(self) -> tuple[str, list[list[object]]]:
        rows = describe.parameter_rows(self._dynamics, self.states, self._family.describe(self.columns))
        return f"{type(self.emission).__name__} HMM with {self.n_states} state(s)", rows

    def __repr__(self) -> str:
        title, rows = self._description()
        return f"{title}\n{text.table(rows)}"

    def _repr_html_(self) -> str:
        return text.html_table(*self._description())


def load(path: FilePath) -> HMM:
    """Read a model file."""
    with modelfile.reading(path) as fields:
        model: HMM = modelfile.build(fields, HMM)
    return model


def load_stream(path: FilePath, model: Inference | None = None) -> Stream:
    """Carry on a saved stream. Give the model if no file can hold it: a Chain, or your own emission."""
    with modelfile.reading(path) as fields:
        modelfile.check_version(fields, "stream_format", stream.FORMAT, "a saved stream")
        saved = None if fields.get("model") is None else modelfile.build(fields["model"], HMM)
        if saved and model and saved._as_json() != model._as_json():
            raise FwdbwdError("the stream was saved with another model")
        model = model or saved
        if model is None:
            raise FwdbwdError("it does not hold its model; pass that to load_stream too")
        return Stream.restored(model, fields)
