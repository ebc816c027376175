"""What the estimators share. They hold the parameters as attributes, and the library does the work."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from fwdbwd.data.sequences import Data, Sequences
from fwdbwd.emissions.base import Family, Recipe
from fwdbwd.errors import FwdbwdError
from fwdbwd.hmmlearn.monitor import ConvergenceMonitor
from fwdbwd.inference.chain import Chain
from fwdbwd.learning.corpus import Counts, LocalCorpus
from fwdbwd.learning.em import Run
from fwdbwd.learning.from_nothing import reordered, template_for
from fwdbwd.learning.m_step import MaximumLikelihood
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search import Search
from fwdbwd.model import HMM
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_SAMPLE_ROWS = 2048
_STARTS = 4


def dirichlet_mode(counts: Floats, prior: Any, previous: Floats) -> Floats:
    """Each row's likeliest distribution under the prior. A row with no weight stays as it was."""
    weights = np.maximum(counts + (np.asarray(prior) - 1), 0)
    return quotient(weights, weights.sum(axis=-1, keepdims=True), previous)


def quotient(numerators: Floats, denominators: Floats, previous: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(denominators > 1e-300, numerators / denominators, previous)


def _has(model: Any, attribute: str) -> bool:
    """A GaussianHMM keeps covars_ under another name, and cannot always read it back before it is used."""
    return hasattr(model, f"_{attribute}") or hasattr(model, attribute)


def _require(model: Any, *attributes: str) -> None:
    if missing := [name for name in attributes if not _has(model, name)]:
        raise NotFittedError(f"this {type(model).__name__} has no {', '.join(missing)}; fit it, or set them")


def _in_order_of_time(hmm: HMM, data: Data) -> HMM:
    """States that come early in their sequences go first, which is what a left-to-right chain needs."""
    path, lengths = hmm.viterbi(data).path, np.diff(data.offsets)
    times = (np.arange(len(path)) - data.offsets[:-1].repeat(lengths)) / lengths.repeat(lengths)
    visits = np.bincount(path, minlength=hmm.n_states)
    return reordered(hmm, np.argsort(np.bincount(path, times, hmm.n_states) / np.maximum(visits, 1)))


class _Enough(Exception):
    pass


class _Updates:
    """The M-step of an estimator, in the form that the library's EM loop takes."""

    learns_emission = True

    def __init__(self, estimator: "Estimator") -> None:
        self._estimator = estimator

    def log_prior(self, hmm: HMM) -> float:
        return 0.0

    def update(self, hmm: HMM, counts: Counts) -> HMM:
        model = self._estimator
        if "s" in model.params:
            prior = np.where(hmm.initial > 0, model.startprob_prior, 1)
            model.startprob_ = dirichlet_mode(counts.first, prior, hmm.initial)
        if "t" in model.params:
            prior = np.where(hmm.transition > 0, model.transmat_prior, 1)
            model.transmat_ = dirichlet_mode(hmm._dynamics.graph.scatter(counts.links), prior, hmm.transition)
        model._update(hmm.emission, counts.emission)
        return model.as_hmm(model)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """X is (n_samples, n_features), and lengths, if given, cuts it into sequences."""

    _attributes: ClassVar[dict[str, str]]  # of the emission, by their letters in params and init_params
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
    n_features: int | None
    startprob_: Floats
    transmat_: Floats

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Hold a constructor's arguments untouched, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)
        self._monitored = {name: arguments[name] for name in ("tol", "n_iter", "verbose")}

    @staticmethod
    def _emission(model: Any) -> Family:
        raise NotImplementedError

    def _recipe(self, values: np.ndarray) -> Recipe:
        """The family to start from. It also notes what the data says of the model, such as n_features."""
        raise NotImplementedError

    def _starting_values(self, emission: Any, all_ours: bool) -> dict[str, Floats]:
        """The emission's attributes by letter, from a rough fit. all_ours: they replace all of the user's."""
        raise NotImplementedError

    def _update(self, emission: Any, statistics: Any) -> None:
        raise NotImplementedError

    def _n_emission_parameters(self) -> int:
        return sum(self._emission(self).parameter_counts.values())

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
        return Sequences.from_lengths(rows, np.atleast_1d(len(rows) if lengths is None else lengths))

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

    def _initialise(self, corpus: LocalCorpus) -> None:
        """Set what init_params names, and what has not been set."""
        recipe = self._recipe(np.asarray(corpus.data.values))
        names = {"s": "startprob_", "t": "transmat_", **self._attributes}
        wanted = {key for key, name in names.items() if key in self.init_params or not _has(self, name)}
        if not wanted:
            return
        survey: Survey = corpus.inspect(_SAMPLE_ROWS, recipe.family.witnesses, lambda found: found)
        template = template_for(survey, recipe, self.n_components)
        rule, rng = MaximumLikelihood(template, ["initial"], 0.1), self._rng(self.random_state)
        rough = Search(LocalCorpus(survey.sample), template, rule, rng, lambda run: None).best_start(_STARTS)
        if "t" not in wanted:
            rough = _in_order_of_time(rough, corpus.data)
        # Each part of the rough model suits only the other parts.
        all_ours = wanted >= {"t", *self._attributes}
        starts = {"s": template.initial, "t": (rough if all_ours else template).transition}
        starts |= self._starting_values(rough.emission, all_ours)
        for letter in wanted:
            setattr(self, names[letter], np.array(starts[letter]))

    def _reset_monitor(self) -> None:
        """A setting changed on the estimator is passed on, and one changed on the monitor stays."""
        for name, passed_on in self._monitored.items():
            if getattr(self, name) != passed_on:
                self._monitored[name] = getattr(self, name)
                setattr(self.monitor_, name, getattr(self, name))
        self.monitor_.history.clear()
        self.monitor_.iter = 0

    def fit(self, X: Any, lengths: Any = None) -> Self:
        """Learn the parameters that `params` names, by at most n_iter iterations of EM."""
        checks.whole_number("n_components", self.n_components, 1)
        n_iter = checks.whole_number("n_iter", self.n_iter, 0)
        corpus = LocalCorpus(Data(self._sequences(X, lengths)))
        self._initialise(corpus)
        self._reset_monitor()

        def report(run: Run) -> None:
            self.monitor_.report(run.history[-2])
            if self.monitor_.converged or self.monitor_.iter == self.monitor_.n_iter:
                raise _Enough

        with suppress(_Enough):
            Run(corpus, _Updates(self), self.to_fwdbwd()).advance(n_iter, None, report, for_good=True)
        return self

    def score(self, X: Any, lengths: Any = None) -> float:
        """The log-likelihood of all the sequences."""
        return float(self._ask(HMM.log_likelihood, X, lengths).sum())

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
        best = self._ask(lambda hmm, x: reordered(hmm, backwards).viterbi(x), X, lengths)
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

    def get_stationary_distribution(self) -> Floats:
        _require(self, "transmat_")
        return np.array(Chain("stationary", self.transmat_).initial)

    def _n_parameters(self) -> int:
        return self.n_components**2 - 1 + self._n_emission_parameters()

    def aic(self, X: Any, lengths: Any = None) -> float:
        return -2 * self.score(X, lengths) + 2 * self._n_parameters()

    def bic(self, X: Any, lengths: Any = None) -> float:
        return -2 * self.score(X, lengths) + self._n_parameters() * float(np.log(len(X)))
