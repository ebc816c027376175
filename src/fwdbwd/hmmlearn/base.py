"""What the estimators share. They hold the parameters as attributes, and the library does the work."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from fwdbwd.data.sequences import Sequences
from fwdbwd.emissions.base import Emission
from fwdbwd.errors import FwdbwdError
from fwdbwd.hmmlearn import starts
from fwdbwd.hmmlearn.lengths import lengths_of, refuse_unrouted
from fwdbwd.hmmlearn.monitor import ConvergenceMonitor, log
from fwdbwd.hmmlearn.updates import update_chain
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.model import HMM, Chain
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

# hmmlearn calls these on a subclass. The engine does not, so the model would not be the one intended.
_HOOKS = {"_accumulate_sufficient_statistics", "_compute_likelihood", "_compute_log_likelihood", "_do_mstep"}


def _has(model: Any, attribute: str) -> bool:
    """A GaussianHMM keeps covars_ under another name, and cannot always read it back before it is used."""
    return hasattr(model, f"_{attribute}") or hasattr(model, attribute)


def _require(model: Any, *attributes: str) -> None:
    if missing := [name for name in attributes if not _has(model, name)]:
        raise NotFittedError(f"this {type(model).__name__} has no {', '.join(missing)}; fit it, or set them")


def _reversed(hmm: HMM) -> HMM:
    emission = hmm.emission.taken(np.arange(hmm.n_states)[::-1])
    return HMM(hmm.initial[::-1], hmm.transition[::-1, ::-1], emission)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """X is (n_samples, n_features), and lengths, if given, cuts it into sequences."""

    _attributes: ClassVar[dict[str, str]]  # of the emission, by their letters in params and init_params
    _staying: ClassVar = 0.0, 0.5  # at the start; more would trap a fit to states that alternate
    n_components: int
    startprob_prior: Any
    transmat_prior: Any
    algorithm: str
    random_state: Any
    n_iter: int
    tol: float
    verbose: bool
    params: str
    init_params: str
    implementation: str
    n_features: Any
    startprob_: Floats
    transmat_: Floats

    # With scikit-learn's metadata routing, lengths arrives without being asked for.
    __metadata_request__fit: ClassVar = {"lengths": True}
    __metadata_request__score: ClassVar = {
        "lengths": True,
        "sample_weight": None,
    }  # a Pipeline always names it
    __metadata_request__predict: ClassVar = {"lengths": True}
    __metadata_request__predict_proba: ClassVar = {"lengths": True}

    def __init_subclass__(cls, **options: Any) -> None:
        if hooks := sorted(_HOOKS & vars(cls).keys()):
            raise FwdbwdError(
                f"{cls.__name__} overrides {', '.join(hooks)}, which fwdbwd would never call; "
                "for an emission of your own, use fwdbwd.HMM"
            )
        super().__init_subclass__(**options)

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Hold a constructor's arguments untouched, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)
        self._monitored = {name: arguments[name] for name in ("tol", "n_iter", "verbose")}

    @staticmethod
    def _emission(model: Any) -> Emission:
        raise NotImplementedError

    def _see(self, values: np.ndarray) -> Floats:
        """The data as checked (n, D) numbers. It also notes what they say of the model."""
        raise NotImplementedError

    def _rough_fit(self, rows: Floats, weights: Floats) -> Emission:
        """An emission for rows with (n, K) weights, under which no row is impossible."""
        raise NotImplementedError

    def _features(self, rows: Floats) -> Floats:
        """Numbers in which the rows of one state lie close together."""
        return rows

    def _guess(self, rows: Floats, rng: np.random.Generator) -> Emission:
        sample = starts.sample_of(rows)
        return starts.best_mixture(sample, self._features(sample), self.n_components, self._rough_fit, rng)

    def _starting_values(
        self, rough: Any, rows: Floats, wanted: set[str], rng: np.random.Generator
    ) -> dict[str, Floats]:
        """The emission's attributes by letter, from a rough fit. wanted: the letters that will be used."""
        raise NotImplementedError

    def _update(self, emission: Any, statistics: Any) -> None:
        raise NotImplementedError

    def _emission_counts(self) -> dict[str, int]:
        """How many free numbers each of the emission's letters stands for."""
        raise NotImplementedError

    def _parameter_counts(self) -> dict[str, int]:
        size = self.n_components
        return {"s": size - 1, "t": size * (size - 1), **self._emission_counts()}

    @classmethod
    def as_hmm(cls, model: Any) -> HMM:
        _require(model, "startprob_", "transmat_", *cls._attributes.values())
        initial = checks.distributions("startprob_", model.startprob_, 1)
        if len(initial) != model.n_components:
            checks.wrong_shape("startprob_", initial.shape, (model.n_components,), "for n_components")
        return HMM(initial, checks.distributions("transmat_", model.transmat_, 2), cls._emission(model))

    def to_fwdbwd(self) -> HMM:
        """The same model as an fwdbwd.HMM."""
        hmm = self.as_hmm(self)
        # Scripts rely on this: once a model has been used, lists are arrays and n_features is known.
        for name in vars(self).keys() & {"startprob_", "transmat_", *self._attributes.values()}:
            setattr(self, name, np.asarray(getattr(self, name)))
        self.n_features = self._width(hmm.emission)
        return hmm

    def _width(self, emission: Any) -> int:
        return int(emission.n_columns)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "startprob_")

    def _rows(self, X: Any) -> np.ndarray:
        values = np.asarray(X)
        if values.ndim not in (1, 2) or not values.size:
            raise FwdbwdError(
                f"X has shape {values.shape}; it must be (n_samples, n_features), and not empty"
            )
        return values[:, 0] if values.shape[1:] == (1,) else values

    def _sequences(self, X: Any, lengths: Any) -> Sequences:
        rows = self._rows(X)
        return Sequences.from_lengths(rows, lengths_of(lengths, len(rows)))

    def _ask(self, question: Callable[[HMM, Sequences], Any], X: Any, lengths: Any) -> Any:
        hmm, sequences = self.to_fwdbwd(), self._sequences(X, lengths)
        width = np.asarray(sequences.values)[0].size
        if width != hmm.emission.n_columns:
            raise FwdbwdError(f"X has {width} column(s), but the model takes {hmm.emission.n_columns}")
        return question(hmm, sequences)

    def _rng(self, random_state: Any) -> np.random.Generator:
        if isinstance(random_state, np.random.Generator):
            return random_state
        return np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))

    def _keep_width(self, rows: Floats) -> Floats:
        if getattr(self, "n_features", None) not in (None, rows.shape[1]):
            raise FwdbwdError(f"X has {rows.shape[1]} column(s), but the model takes {self.n_features}")
        self.n_features = rows.shape[1]
        return rows

    def _initialise(self, rows: Floats, sequences: Sequences) -> None:
        """Set what init_params names, and what has not been set."""
        names = {"s": "startprob_", "t": "transmat_", **self._attributes}
        wanted = {key for key, name in names.items() if key in self.init_params or not _has(self, name)}
        for letter, name in names.items():
            if letter in wanted and _has(self, name):
                log.warning("%r is set, but will be overwritten, as init_params contains %r", name, letter)
        size = self.n_components
        rng = self._rng(self.random_state)
        values = {"s": np.full(size, 1 / size), "t": starts.transition(size, self._staying, rng)}
        if wanted & self._attributes.keys():
            rough = self._guess(rows, rng)
            if "t" not in wanted:
                initial = values["s"] if "s" in wanted else self.startprob_
                rough = self._suited_to_chain(rough, initial, rows, sequences)
            values |= self._starting_values(rough, rows, wanted, rng)
        for letter in wanted:
            setattr(self, names[letter], np.array(values[letter]))

    def _suited_to_chain(
        self, rough: Emission, initial: Floats, rows: Floats, sequences: Sequences
    ) -> Emission:
        """In a chain of the user's that has a direction, it matters which state is which."""
        chain = HMM(initial, checks.distributions("transmat_", self.transmat_, 2), rough)
        if np.allclose(chain.transition, chain.transition.T):
            return rough
        guesses = starts.along_the_chain(rough, rows, sequences.lengths, self._rough_fit)
        return max(guesses, key=lambda guess: chain.replace(emission=guess).log_likelihood(sequences).sum())

    def _warn_of_too_few(self, rows: Floats) -> None:
        n_free = sum(count for letter, count in self._parameter_counts().items() if letter in self.params)
        if rows.size < n_free:
            log.warning(
                "%d free parameters and only %d data points: the fit is degenerate", n_free, rows.size
            )

    def _reset_monitor(self) -> None:
        """A setting changed on the estimator is passed on, and one changed on the monitor stays."""
        for name, passed_on in self._monitored.items():
            if getattr(self, name) != passed_on:
                self._monitored[name] = getattr(self, name)
                setattr(self.monitor_, name, getattr(self, name))
        self.monitor_.history.clear()
        self.monitor_.iter = 0

    def fit(self, X: Any, y: Any = None, lengths: Any = None) -> Self:
        """Learn the parameters that `params` names, by at most n_iter iterations of EM.

        fit(X, lengths) and fit(X, lengths=lengths) are the same. y is ignored if lengths is given too.
        """
        checks.whole_number("n_components", self.n_components, 1)
        checks.one_of("implementation", self.implementation, "log", "scaling")
        for letter in self.params:
            checks.one_of("a letter of params", letter, "s", "t", *self._attributes)
        n_iter = checks.whole_number("n_iter", self.n_iter, 0)
        refuse_unrouted(lengths)
        sequences = self._sequences(X, y if lengths is None else lengths)
        corpus = LocalCorpus(sequences)
        with corpus.data.placing_errors():
            rows = self._see(np.asarray(sequences.values))
        if np.isnan(rows).all():
            raise FwdbwdError("there is nothing to learn from: every value of X is missing")
        self._warn_of_too_few(rows)
        self._initialise(rows, sequences)
        self._reset_monitor()

        model = self.to_fwdbwd().core
        for _ in range(n_iter):
            counts = corpus.expect(model, True)
            update_chain(self, model, counts)
            self._update(model.emission, counts.statistics["emission"])
            model = self.as_hmm(self).core
            self.monitor_.report(counts.log_likelihood)
            if self.monitor_.converged or self.monitor_.iter == self.monitor_.n_iter:
                break
        return self

    def score(self, X: Any, y: Any = None, lengths: Any = None) -> float:
        """The log-likelihood of all the sequences. It takes lengths as fit does."""
        return float(self._ask(HMM.log_likelihood, X, y if lengths is None else lengths).sum())

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, Floats]:
        """The log-likelihood, and the smoothed probabilities."""
        result = self._ask(HMM.smooth, X, lengths)
        return float(result.log_likelihood.sum()), result.probs

    def predict_proba(self, X: Any, lengths: Any = None) -> Floats:
        """Each state's probability given all of its sequence: (n_samples, n_components)."""
        return self.score_samples(X, lengths)[1]

    def filter_proba(self, X: Any, lengths: Any = None) -> Floats:
        """Each state's probability given its sequence so far: (n_samples, n_components)."""
        return np.asarray(self._ask(HMM.filter, X, lengths).probs)

    def decode(self, X: Any, lengths: Any = None, algorithm: str | None = None) -> tuple[float, np.ndarray]:
        """A score and the states: for "viterbi" the path's log-probability, for "map" the expected hits."""
        algorithm = algorithm or self.algorithm
        checks.one_of("algorithm", algorithm, "viterbi", "map")
        if algorithm == "map":
            probs = self.predict_proba(X, lengths)
            return float(probs.max(axis=1).sum()), probs.argmax(axis=1)
        # On its way back, hmmlearn breaks a tie towards the higher state, and the engine towards the lower.
        backwards = np.arange(self.n_components)[::-1]
        best = self._ask(lambda hmm, x: _reversed(hmm).viterbi(x), X, lengths)
        return float(best.log_prob.sum()), backwards[best.path]

    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        """The states, by the estimator's algorithm."""
        return self.decode(X, lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Random observations, (n_samples, n_features), and their states. currstate: the first of those."""
        hmm = self.to_fwdbwd()
        if currstate is not None:
            checks.one_of("currstate", currstate, *range(hmm.n_states))
            hmm = hmm.replace(initial=np.arange(hmm.n_states) == currstate)
        drawn = hmm.simulate(
            n_samples, self._rng(self.random_state if random_state is None else random_state)
        )
        return drawn.observations.reshape(n_samples, hmm.emission.n_columns), drawn.states

    def _compute_log_likelihood(self, X: Any) -> Floats:
        """Each row's log-density in each state: (n_samples, n_components)."""
        _require(self, *self._attributes.values())
        return self._emission(self).log_density(self._rows(X))

    def _generate_sample_from_state(self, state: int, random_state: Any = None) -> np.ndarray:
        """One random row of X."""
        _require(self, *self._attributes.values())
        checks.one_of("state", state, *range(self.n_components))
        return np.ravel(self._emission(self).sample(np.array([state]), self._rng(random_state)))

    def get_stationary_distribution(self) -> Floats:
        _require(self, "transmat_")
        return np.array(Chain("stationary", self.transmat_).initial)

    def _penalised(self, X: Any, lengths: Any, cost_of_each: float) -> float:
        return -2 * self.score(X, lengths) + cost_of_each * sum(self._parameter_counts().values())

    def aic(self, X: Any, lengths: Any = None) -> float:
        return self._penalised(X, lengths, 2)

    def bic(self, X: Any, lengths: Any = None) -> float:
        return self._penalised(X, lengths, float(np.log(len(X))))
