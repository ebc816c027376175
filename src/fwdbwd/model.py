"""The two public models: a Chain, which takes log-evidence, and an HMM, which takes observations."""

import json
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from fwdbwd.data.sequences import Data, OneSequence
from fwdbwd.emissions.base import Emission, HasLogDensity
from fwdbwd.emissions.custom import Custom, as_emission
from fwdbwd.emissions.given import LogEvidence
from fwdbwd.emissions.observed import Observed
from fwdbwd.emissions.per_state import PerState
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import bank, prediction, stream, summary
from fwdbwd.inference.bank import Streams
from fwdbwd.inference.calls import Inference, final_of
from fwdbwd.inference.core import Core
from fwdbwd.inference.lattice import Lattice
from fwdbwd.inference.prediction import Prediction
from fwdbwd.inference.results import Annotated, StateForecast
from fwdbwd.inference.stream import Stream
from fwdbwd.io import modelfile
from fwdbwd.parameters.part import Recipe
from fwdbwd.support import checks, text
from fwdbwd.support.atomic import FilePath, write_text
from fwdbwd.support.checks import Floats, Seed
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.continuous import ContinuousTime
from fwdbwd.transitions.durations import Durations
from fwdbwd.transitions.dynamics import as_start, as_transition
from fwdbwd.transitions.silent import Silent, silent_among
from fwdbwd.transitions.starts import Start

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix
    from typing_extensions import TypeVar

    E = TypeVar("E", covariant=True, default=Any)
else:
    from typing import TypeVar

    E = TypeVar("E", covariant=True)
Given = TypeVar("Given", bound=HasLogDensity)

Initial: TypeAlias = ArrayLike | Literal["stationary", "given"] | Start
Moves: TypeAlias = "ArrayLike | sparray | spmatrix | Transition"
Names: TypeAlias = Iterable[Hashable] | None


def _states_in(initial: Any, emission: Any) -> int:
    if isinstance(initial, Start):
        return initial.n_states
    if not isinstance(initial, str):
        return len(checks.numbers("initial", initial, 1))
    size = len(emission) if isinstance(emission, list | tuple) else getattr(emission, "n_states", None)
    if size is None:
        raise FwdbwdError("nothing says how many states there are; give the transition its target")
    return int(size)


def _checked_chain(
    initial: Any, transition: Any, final: Any, initial_time: int, emission: Any = None
) -> tuple[Start, Transition]:
    checks.one_of("initial_time", initial_time, 0, 1)
    if isinstance(transition, Transition):
        transition = transition.sized(lambda: _states_in(initial, emission))
    moves = as_transition(transition, final)
    start = as_start(initial, moves)
    if initial_time == 0 and (start.reads_evidence or isinstance(moves, ContinuousTime | Durations)):
        raise FwdbwdError('initial_time=0 is for a Markov chain in steps, whose start is not "given"')
    return start, moves


def _renamed(silent: tuple[Any, ...], old: tuple[Any, ...], new: Names) -> list[Any]:
    names = range(len(old)) if new is None else checks.names("states", new, len(old))
    return [name for name, before in zip(names, old, strict=True) if before in silent]


def _built(emission: Any, states: Iterable[Hashable]) -> Any:
    """Observed has no parameters to wait for."""
    recipe = emission.using() if emission is Observed else emission
    if isinstance(recipe, Recipe) and recipe.family is Observed:
        options: dict[str, Any] = {"states": states} | recipe.options
        return Observed(**options)
    return PerState(emission) if isinstance(emission, list | tuple) else emission


class Chain(Inference):
    """A hidden Markov chain whose methods take log-evidence: x[t, k] = log P(observation t given state k).

    Its arguments are as for an HMM: fb.Chain([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]).
    """

    def __init__(
        self, initial: Initial, transition: Moves, final: ArrayLike | None = None, initial_time: int = 1
    ) -> None:
        start, moves = _checked_chain(initial, transition, final, initial_time)
        super().__init__(Core(start, moves, LogEvidence(moves.n_states), int(initial_time)))

    @staticmethod
    def from_log_potentials(
        log_initial: ArrayLike, log_transition: ArrayLike, log_final: ArrayLike | None = None
    ) -> Lattice:
        """A chain from scores that need not be normalised: (K,), then (K, K) or (moves, K, K), then (K,).

        A path's score is the sum of its terms and its log-evidence. -inf rules one out; dead ends are fine.
        """
        return Lattice(log_initial, log_transition, log_final)

    def forecast(self, x: Data, steps: int, *, future: OneSequence | None = None) -> StateForecast:
        """The state probabilities after x: .probs (steps, K), for one sequence after another.

        future: a table of the covariates at those steps, if the model has any.
        """
        ahead = self._forecast(self._read(x), steps, future)
        return StateForecast(ahead.probs, ahead.layout)

    def __repr__(self) -> str:
        return f"<Chain: {self.n_states} states>"


class HMM(Inference, text.Report, Generic[E]):
    """A hidden Markov model, whose methods take observations. NaN or None is a missing one.

        fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 5], [1, 1]), states=["low", "high"])

    initial: (K,), "stationary" or a LogitStart. It describes the state that emits the first observation, or
        with initial_time=0 the state one transition earlier. "given": the first observation tells the state.
    transition: (K, K), scipy.sparse, a Transition, or (moves, K, K) with one matrix per move.
    emission: a family, a list with one for each state, or any object with log_density(x) -> (n, K).
    states: K names; 0 to K - 1 if not given.
    final: (K,), the probability of stopping after each state. Each row of a matrix plus its final sums to 1.
    columns: the names of the data's columns, by which they are picked from a table.
    silent: states that emit nothing, by name or index. The emission and the results cover the others.
    """

    @overload
    def __init__(
        self: "HMM[Given]",
        initial: Initial,
        transition: Moves,
        emission: Given,
        states: Names = None,
        final: ArrayLike | None = None,
        initial_time: int = 1,
        *,
        columns: Names = None,
        silent: Names = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "HMM[Observed]",
        initial: Initial,
        transition: Moves,
        emission: type[Observed] | Recipe[Observed],
        states: Names = None,
        final: ArrayLike | None = None,
        initial_time: int = 1,
        *,
        columns: Names = None,
        silent: Names = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "HMM[PerState]",
        initial: Initial,
        transition: Moves,
        emission: Iterable[Emission],
        states: Names = None,
        final: ArrayLike | None = None,
        initial_time: int = 1,
        *,
        columns: Names = None,
        silent: Names = None,
    ) -> None: ...
    def __init__(
        self,
        initial: Initial,
        transition: Moves,
        emission: Any,
        states: Names = None,
        final: ArrayLike | None = None,
        initial_time: int = 1,
        *,
        columns: Names = None,
        silent: Names = None,
    ) -> None:
        start, moves = _checked_chain(initial, transition, final, initial_time, emission)
        labels = None if states is None else checks.names("states", states, moves.n_states)
        everyone = labels or tuple(range(moves.n_states))
        if silent is not None and len(hushed := silent_among(silent, everyone)):
            if initial_time == 0:
                raise FwdbwdError("with silent states, start in one of them in place of initial_time=0")
            moves = Silent(moves, hushed, everyone)
            start = as_start(initial, moves)
            labels = tuple(everyone[state] for state in moves.emitting)
        family = as_emission(_built(emission, labels or range(moves.n_states)), moves.n_states)
        count = None if isinstance(family, Custom) else family.n_columns
        names = (
            None
            if columns is None
            else checks.names("columns", checks.column_names("columns", columns), count)
        )
        super().__init__(Core(start, moves, family, int(initial_time), labels, names))

    @classmethod
    def of(cls, core: Core) -> "HMM[Any]":
        """Around parts that have been checked."""
        model = cls.__new__(cls)
        Inference.__init__(model, core)
        return model

    @property
    def emission(self) -> E:
        emission: E = self.core.emission.given
        return emission

    @property
    def columns(self) -> tuple[Any, ...] | None:
        return self.core.columns

    def replace(self, **changes: Any) -> "HMM[Any]":
        """A model with some arguments changed, as in hmm.replace(states=["low", "high"])."""
        arguments = arguments_of(self.core)
        if "states" in changes and "silent" in arguments:
            arguments["silent"] = _renamed(arguments["silent"], self.all_states, changes["states"])
        return HMM(**arguments | changes)

    def forecast(
        self, x: Data, steps: int, level: float = 0.95, *, future: OneSequence | None = None, seed: Seed = 0
    ) -> Prediction:
        """The steps after x: state .probs (steps, K), and the observations' .mean, .lower and .upper.

        future: a table of the covariates at those steps, if the model has any.
        seed: for the intervals of steps that depend on earlier steps of the forecast, which are simulated.
        """
        level = checks.share("level", level)
        return prediction.forecast(self._forecast(self._read(x), steps, future, seed), level)

    def one_step_ahead(self, x: Data, level: float = 0.95) -> Prediction:
        """For each step of x, what the steps before it predicted: .probs (T, K), .mean, .lower, .upper."""
        data, level = self._read(x), checks.share("level", level)
        logs = prediction.log_predicted(self.core.joint, data)
        probs = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
        values = data.values[: len(probs)]
        return Prediction.of(self.core.joint, probs, level, self._layout(data), values)

    def pseudo_residuals(
        self, x: Data, kind: Literal["ordinary", "forecast"] = "ordinary", seed: Seed = None
    ) -> Floats:
        """Each observation's normal score, (T,) or (T, D), which is standard normal if the model is right.

        "ordinary" holds it against all other steps, and "forecast" against the earlier ones.
        seed: places each count at random within its jump of the cdf, which small counts need in order to
            be normal. Without one, counts get the middle. The zeros among other numbers are always spread.
        """
        checks.one_of("kind", kind, "ordinary", "forecast")
        data = self._read(x)
        weights_of = prediction.log_given_the_rest if kind == "ordinary" else prediction.log_predicted
        logs = weights_of(self.core.joint, data)
        return prediction.pseudo_residuals(self.core.joint.emission, data.values[: len(logs)], logs, seed)

    def residuals(self, x: Data, kind: Literal["ordinary", "forecast"] = "forecast", seed: Seed = 0) -> Any:
        """The pseudo-residuals as a frame like the input's, beside each step's state on the Viterbi path."""
        data = self._read(x)
        scores = self.pseudo_residuals(data, kind, seed)
        laws = self.core.emission.laws(data.values[: len(scores)])
        columns = prediction.headed("residual", scores, self.data_columns, laws)
        return Annotated(self.viterbi(data).path, columns, self._layout(data)).to_frame()

    def as_json(self) -> Any:
        try:
            return json.loads(self.to_json())
        except FwdbwdError:
            return None

    def to_json(self) -> str:
        """The text of the model file."""
        return modelfile.render(arguments_of(self.core))

    def save(self, path: FilePath) -> None:
        """Write the model as JSON. The file is replaced whole or not at all, and loads bit for bit."""
        write_text(path, self.to_json())

    def blocks(self) -> list[text.Block]:
        return summary.without_errors(self.core)


def arguments_of(core: Core) -> dict[str, Any]:
    """The arguments that make an HMM of it, less those at their defaults."""
    names, emitting = core.all_states, set(core.states)
    arguments = {
        "states": None if names == tuple(range(len(names))) else names,
        "silent": tuple(name for name in names if name not in emitting) or None,
        "initial": core.start.given,
        "initial_time": None if core.initial_time == 1 else 0,
        "transition": core.transition.given,
        "final": final_of(core),
        "columns": core.columns,
        "emission": core.emission.given,
    }
    return {name: value for name, value in arguments.items() if value is not None}


def load(path: FilePath) -> HMM:
    """Read a model file. A family or transition of your own must have been defined or imported first."""
    with modelfile.reading(path) as fields:
        model: HMM = modelfile.build(fields, HMM)
    return model


def _model_of(fields: dict[str, Any], model: Inference | None) -> Inference:
    saved = None if fields.get("model") is None else modelfile.build(fields["model"], HMM)
    if saved and model and saved.as_json() != model.as_json():
        raise FwdbwdError("the stream was saved with another model")
    model = model or saved
    if model is None:
        raise FwdbwdError("it does not hold its model; pass that to load_stream too")
    return model


def load_stream(path: FilePath, model: Inference | None = None) -> Any:
    """Carry on a saved Stream, or a bank of Streams.

    Give the model if no file can hold it, as with a Chain.
    """
    with modelfile.reading(path) as fields:
        restored: Stream | Streams
        if bank.FORMAT_KEY in fields:
            modelfile.check_version(fields, bank.FORMAT_KEY, bank.FORMAT, "a saved bank of streams")
            restored = Streams(_model_of(fields, model), 0)
        else:
            modelfile.check_version(fields, "stream_format", stream.FORMAT, "a saved stream")
            restored = _model_of(fields, model).stream(checks.whole_number("lag", fields.get("lag"), 0))
        restored.restore(fields)
        return restored
