"""The two public models: a Chain, which takes log-evidence, and an HMM, which takes observations."""

import json
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from fwdbwd.data.sequences import Data, OneSequence
from fwdbwd.emissions.base import Emission, HasLogDensity
from fwdbwd.emissions.custom import as_emission
from fwdbwd.emissions.given import LogEvidence
from fwdbwd.emissions.observed import Observed
from fwdbwd.emissions.per_state import PerState
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import bank, prediction, stream, summary
from fwdbwd.inference.bank import Streams
from fwdbwd.inference.calls import Inference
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
    if initial_time == 0 and (start.reads_evidence or not moves.is_in_steps):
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
    """A hidden Markov chain whose methods take log-evidence in place of observations.

    Use it when you work out the observations' probabilities yourself. Its data `x` has shape (T, K), and
    `x[t, k]` is log P(observation t given state k). It has the methods of an `HMM` that need no emission,
    such as `log_likelihood`, `filter`, `smooth`, `viterbi`, `sample_paths` and `stream`.

    Args:
        initial: (K,), the probability of starting in each state, or another start that an `HMM` takes.
        transition: (K, K), the probability of moving from state i to state j at [i, j], or another transition
            that an `HMM` takes.
        final: (K,), the probability of stopping after each state. By default, stopping is not modelled.
        initial_time: 1 if `initial` describes the first step's state, or 0 for the state one move earlier.

    Attributes:
        n_states: K, the number of states.
        states: The numbers 0 to K - 1.
        initial: (K,), the probability of starting in each state.
        transition: (K, K), or the other kind of transition that was given.
        final: (K,), or None.
        initial_time: 0 or 1, as given.
        covariates: The names of the columns that the start and the transition read from a table.

    Examples:
        >>> chain = fb.Chain([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]])
        >>> log_evidence = np.log([[0.9, 0.2], [0.1, 0.8]])
        >>> chain.smooth(log_evidence).probs.round(2).tolist()
        [[0.54, 0.46], [0.3, 0.7]]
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
        """Make a chain from scores that need not be normalised.

        A path's score is the sum of its terms and its log-evidence. A score of -inf rules a path out, and a
        state may be a dead end.

        Args:
            log_initial: (K,), the score for starting in each state.
            log_transition: (K, K), the score for each move, or (T - 1, K, K) with a matrix for each move.
            log_final: (K,), the score for ending in each state. By default, 0 for all.

        Returns:
            A `Lattice`, whose methods take log-evidence of shape (T, K).

        Examples:
            >>> lattice = fb.Chain.from_log_potentials([0, 0], [[0, -1], [-np.inf, 0]])
            >>> best = lattice.viterbi([[2, 0], [0, 3], [1, 1]])
            >>> best.path.tolist(), round(best.log_prob, 2)
            ([0, 1, 1], 5.0)
        """
        return Lattice(log_initial, log_transition, log_final)

    def forecast(self, x: Data, steps: int, *, future: OneSequence | None = None) -> StateForecast:
        """Predict the states at the steps after the data.

        Args:
            x: (T, K), the log-evidence of one sequence, or a `Sequences` of such arrays.
            steps: How many steps to look ahead.
            future: A table of the covariates at those steps, if the model has any.

        Returns:
            A `StateForecast` with `probs` (steps, K). For several sequences, the rows run end to end.

        Examples:
            >>> chain = fb.Chain([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]])
            >>> chain.forecast(np.log([[0.9, 0.2], [0.1, 0.8]]), steps=2).probs.round(2).tolist()
            [[0.41, 0.59], [0.49, 0.51]]
        """
        ahead = self._forecast(self._read(x), steps, future)
        return StateForecast(ahead.probs, ahead.layout)

    def __repr__(self) -> str:
        return f"<Chain: {self.n_states} states>"


class HMM(Inference, text.Report, Generic[E]):
    """A hidden Markov model with K states, whose methods take observations.

    The data `x` is one sequence of T steps (an array, list, string or table, with time along its first axis),
    or several in a `Sequences`. NaN or None is a missing observation. Data that the model rules out has a
    log-likelihood of -inf, and the methods that infer states refuse it with a `StepError`.

    A model cannot be changed, but `replace` makes a changed copy. To learn one from data, use `fit`.

    Args:
        initial: (K,), the probability of starting in each state. It may also be "stationary" for the long-run
            distribution, a `LogitStart`, or "given" if the first observation tells the state.
        transition: (K, K), the probability of moving from state i to state j at [i, j]. It may also be a
            scipy.sparse matrix, a `Transition`, or (moves, K, K) with one matrix for each move.
        emission: The distribution of an observation in each state: a family such as `Gaussian`, a list with
            one for each state, or any object whose `log_density(x)` returns an array of shape (T, K).
        states: K names for the states. By default, 0 to K - 1.
        final: (K,), the probability of stopping after each state. Each row of the matrix plus its entry here
            must sum to 1. By default, stopping is not modelled.
        initial_time: 1 if `initial` describes the state that emits the first observation, or 0 if it
            describes the state one move earlier.
        columns: The names of the observed columns, by which they are picked from a table. By default, the
            types and values of a table's columns decide.
        silent: The states that emit nothing, by name or index. The emission and the results cover only the
            other states. By default, all states emit.

    Attributes:
        n_states: K, the number of states that emit.
        states: The names of those K states.
        initial: (K,), the probability of starting in each state; or a `LogitStart`, or "given".
        transition: (K, K), or the other kind of transition that was given.
        emission: The emission, whose parameters are its attributes, as in `hmm.emission.means`.
        final: (K,), or None.
        initial_time: 0 or 1, as given.
        columns: The names that were given as `columns`, or None.
        data_columns: The names of the observed columns, whether `columns` or the emission gave them, or None.
        covariates: The names of the other columns that the model reads from a table.
        silent: The names of the silent states.
        all_states: The names of all states, silent ones included, which `initial`, `transition` and `final`
            cover.

    Examples:
        >>> emission = fb.Gaussian([0, 3], [1, 1])
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission, states=["low", "high"])
        >>> hmm.viterbi([0.1, -0.4, 3.2, None, 2.9]).labels.tolist()
        ['low', 'low', 'high', 'high', 'high']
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
        names = (
            None
            if columns is None
            else checks.names("columns", checks.column_names("columns", columns), family.n_wanted)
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
        """Make a copy of the model with some arguments changed.

        Args:
            **changes: New values for any of the arguments of `HMM`.

        Returns:
            A new `HMM`, which is checked like any other.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.replace(states=["low", "high"]).states
            ('low', 'high')
        """
        arguments = arguments_of(self.core)
        if "states" in changes and "silent" in arguments:
            arguments["silent"] = _renamed(arguments["silent"], self.all_states, changes["states"])
        return HMM(**arguments | changes)

    def forecast(
        self, x: Data, steps: int, level: float = 0.95, *, future: OneSequence | None = None, seed: Seed = 0
    ) -> Prediction:
        """Predict the states and the observations at the steps after the data.

        The intervals take the model as known, so they leave out the uncertainty of its parameters.

        Args:
            x: One sequence of T steps, or a `Sequences`.
            steps: How many steps to look ahead.
            level: The probability that each interval covers.
            future: A table of the covariates at those steps, if the model has any.
            seed: For steps that depend on earlier steps of the forecast, whose intervals are simulated.

        Returns:
            A `Prediction` with the states' `probs` (steps, K), and the observations' `mean`, `lower` and
                `upper`, each (steps,) or (steps, D). For several sequences, the rows run end to end.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> ahead = hmm.forecast([0.1, 2.8, 3.2], steps=3)
            >>> ahead.mean.round(2).tolist()
            [2.39, 1.98, 1.68]
            >>> ahead.upper.round(2).tolist()
            [4.86, 4.77, 4.7]
        """
        level = checks.share("level", level)
        return prediction.forecast(self._forecast(self._read(x), steps, future, seed), level)

    def one_step_ahead(self, x: Data, level: float = 0.95) -> Prediction:
        """Predict each step of the data from the steps before it.

        Args:
            x: One sequence of T steps, or a `Sequences`.
            level: The probability that each interval covers.

        Returns:
            A `Prediction` with the states' `probs` (T, K), and the observations' `mean`, `lower` and `upper`,
                each (T,) or (T, D).

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.one_step_ahead([0.1, 2.8, 3.2]).mean.round(2).tolist()
            [1.5, 0.33, 2.11]
        """
        data, level = self._read(x), checks.share("level", level)
        logs = prediction.log_predicted(self.core.without_hindsight.joint, data)
        probs = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
        values = data.values[: len(probs)]
        return Prediction.of(self.core.joint, probs, level, self._layout(data), values)

    def pseudo_residuals(
        self, x: Data, kind: Literal["ordinary", "forecast"] | None = None, seed: Seed = None
    ) -> Floats:
        """Score each observation on a scale that is standard normal if the model is right.

        A score is the normal quantile of the observation's predicted cumulative probability (cdf).

        Args:
            x: One sequence of T steps, or a `Sequences`.
            kind: "ordinary" predicts each step from all the others, which finds outliers. "forecast" predicts
                it from the earlier ones. By default it is "ordinary", except in a model with lags of the
                observations, which has only the other kind.
            seed: Places each count at random within its jump of the cdf, which small counts need in order to
                be normal. By default, a count gets the middle of its jump. The zeros of a zero-inflated
                continuous family are always placed at random.

        Returns:
            The scores, (T,) or (T, D), with NaN where an observation is missing.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.pseudo_residuals([0.1, -0.4, 7.0, 2.9]).round(1).tolist()
            [-0.2, -0.9, 4.2, 0.2]
        """
        kind = kind or ("forecast" if self.core.feeds_back else "ordinary")
        checks.one_of("kind", kind, "ordinary", "forecast")
        if kind == "ordinary" and self.core.feeds_back:
            raise FwdbwdError(
                "in this model later steps depend on an observation itself, and not only on its state, so it "
                'has no ordinary residuals; use kind="forecast"'
            )
        data = self._read(x)
        if kind == "ordinary":
            logs = prediction.log_given_the_rest(self.core.joint, data)
        else:
            logs = prediction.log_predicted(self.core.without_hindsight.joint, data)
        return prediction.pseudo_residuals(self.core.joint.emission, data.values[: len(logs)], logs, seed)

    def residuals(self, x: Data, kind: Literal["ordinary", "forecast"] = "forecast", seed: Seed = 0) -> Any:
        """Tabulate the pseudo-residuals beside each step's state on the Viterbi path.

        The defaults of `kind` and `seed` differ from those of `pseudo_residuals`.

        Args:
            x: One sequence of T steps, or a `Sequences`.
            kind: "forecast" predicts each step from the earlier ones, and "ordinary" from all the others.
            seed: Places each count at random within its jump of the cdf. With None, it gets the middle.

        Returns:
            A frame like the input's, with T rows and the columns `state` and `residual`. Data with several
                columns gets a `residual_NAME` for each.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.residuals([0.1, -0.4, 7.0]).round(1)
              state  residual
            0     0      -0.6
            1     0      -0.5
            2     1       4.5
        """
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
        """Give the text of the model file that `save` would write.

        Returns:
            The model as a JSON string.

        Examples:
            >>> import json
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> json.loads(hmm.to_json())["transition"]
            [[0.9, 0.1], [0.2, 0.8]]
        """
        return modelfile.render(arguments_of(self.core))

    def save(self, path: FilePath) -> None:
        """Write the model to a JSON file, which `load` reads back bit for bit.

        Args:
            path: The file to write. An existing one is replaced whole or not at all.

        Examples:
            >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
            >>> hmm.save("model.json")
            >>> fb.load("model.json").transition.tolist()
            [[0.9, 0.1], [0.2, 0.8]]
        """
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
        "final": core.transition.whole.final,
        "columns": core.columns,
        "emission": core.emission.given,
    }
    return {name: value for name, value in arguments.items() if value is not None}


def load(path: FilePath) -> HMM:
    """Read a model from a JSON file.

    If the model has a family or a transition of your own, define or import that class first.

    Args:
        path: A model file, such as `HMM.save` writes.

    Returns:
        The `HMM` that the file holds.

    Examples:
        >>> fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Poisson([1, 6])).save("model.json")
        >>> fb.load("model.json").emission.rates.tolist()
        [1.0, 6.0]
    """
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
    """Read a saved `Stream` or `Streams`, to carry on where it left off.

    Args:
        path: The file that its `save` wrote.
        model: The model that made it. This is needed only if no file can hold the model, as with a `Chain`.
            By default, the model in the file is used.

    Returns:
        A `Stream` or a `Streams`, whichever was saved.

    Examples:
        >>> stream = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Poisson([1, 6])).stream()
        >>> probs = stream.update([0, 1, 7])
        >>> stream.save("stream.json")
        >>> fb.load_stream("stream.json").update(4).round(2).tolist()
        [[0.03, 0.97]]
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
