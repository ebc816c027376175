"""What the estimators share. They hold the parameters as attributes, and the library does the work."""

import sys
from collections import deque
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fwdbwd import checks
from fwdbwd.chain import Chain
from fwdbwd.checks import Floats
from fwdbwd.emissions.base import Family, Recipe
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.corpus import Counts, LocalCorpus
from fwdbwd.learning.em import Run
from fwdbwd.learning.from_nothing import reordered, template_for
from fwdbwd.learning.m_step import MaximumLikelihood
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search import Search
from fwdbwd.model import HMM
from fwdbwd.sequences import Data, Sequences

_SAMPLE_ROWS = 2048
_STARTS = 4


class ConvergenceMonitor:
    """The log-likelihood before each update. Assign a subclass to monitor_ to change when a fit stops."""

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose, self.iter = tol, n_iter, verbose, 0
        self.history: deque[float] = deque()

    def report(self, log_prob: float) -> None:
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            gain = log_prob - self.history[-2] if self.iter > 1 else np.nan
            print(f"{self.iter:10d} {log_prob:16.8f} {gain:+16.8f}", file=sys.stderr)

    @property
    def converged(self) -> bool:
        """Whether the last gain was below tol. Running out of iterations is not converging."""
        return len(self.history) > 1 and self.history[-1] - self.history[-2] < self.tol

    def __repr__(self) -> str:
        return f"<ConvergenceMonitor: {self.iter} of {self.n_iter} iterations, converged={self.converged}>"


def dirichlet_mode(counts: Floats, prior: Any, previous: Floats) -> Floats:
    """Each row's likeliest distribution under the prior. A row with no weight stays as it was."""
    weights = np.maximum(counts + (np.asarray(prior) - 1), 0)
    return quotient(weights, weights.sum(axis=-1, keepdims=True), previous)


def quotient(numerators: Floats, denominators: Floats, previous: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(denominators > 1e-300, numerators / denominators, previous)


class _Enough(Exception):
    pass


class _Updates:
    """The M-step of an estimator, in the form that the library's EM loop takes."""

    learns_emission = True

    def __init__(self, estimator: "Estimator", scales: Floats) -> None:
        self._estimator, self._scales = estimator, scales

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
        model._update(hmm.emission, counts.emission, self._scales)
        return model.to_fwdbwd()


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
    startprob_: Floats
    transmat_: Floats

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Hold a constructor's arguments untouched, as scikit-learn requires."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)

    @staticmethod
    def _emission(model: Any) -> Family:
        raise NotImplementedError

    def _recipe(self, values: np.ndarray) -> Recipe:
        raise NotImplementedError

    def _starting_values(self, emission: Any, sample: Floats) -> dict[str, Floats]:
        """The emission's attributes by letter, from a rough fit."""
        raise NotImplementedError

    def _update(self, emission: Any, statistics: Any, scales: Floats) -> None:
        """scales: for each column, 1, or less if its values are in small units."""
        raise NotImplementedError

    def _n_emission_parameters(self) -> int:
        return sum(self._emission(self).parameter_counts.values())

    @classmethod
    def as_hmm(cls, model: Any) -> HMM:
        # hmmlearn's own covars_ cannot be read before the estimator has seen data.
        needed = [
            name for name in cls._attributes.values() if name != "covars_" or not hasattr(model, "_covars_")
        ]
        check_is_fitted(model, ["startprob_", "transmat_", *needed])
        if np.shape(model.startprob_) != (model.n_components,):
            checks.wrong_shape(
                "startprob_", np.shape(model.startprob_), (model.n_components,), "for n_components"
            )
        return HMM(model.startprob_, model.transmat_, cls._emission(model))

    def to_fwdbwd(self) -> HMM:
        """The same model as an fwdbwd.HMM."""
        return self.as_hmm(self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "startprob_")

    def _sequences(self, X: Any, lengths: Any) -> Sequences:
        values = np.asarray(X)
        if not values.ndim or not len(values):
            raise FwdbwdError(f"X must have a row for each sample, and at least one; got {checks.show(X)}")
        values = values[:, 0] if values.shape[1:] == (1,) else values
        return Sequences.from_lengths(values, [len(values)] if lengths is None else lengths)

    def _rng(self, random_state: Any) -> np.random.Generator:
        if isinstance(random_state, np.random.Generator):
            return random_state
        return np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))

    def _initialise(self, corpus: LocalCorpus) -> Floats:
        """Set what init_params names, and what has not been set. Returns a sample of the rows."""
        recipe = self._recipe(np.asarray(corpus.data.values))
        survey: Survey = corpus.inspect(_SAMPLE_ROWS, recipe.family.witnesses, lambda found: found)
        template = template_for(survey, recipe, self.n_components)
        sample = np.asarray(survey.sample.values, float).reshape(len(survey.sample.values), -1)
        names = {"s": "startprob_", "t": "transmat_", **self._attributes}
        wanted = {key for key, name in names.items() if key in self.init_params or not hasattr(self, name)}
        if wanted:
            rule, rng = MaximumLikelihood(template, ["initial"], 0.1), self._rng(self.random_state)
            search = Search(LocalCorpus(survey.sample), template, rule, rng, lambda run: None)
            rough = search.best_start(_STARTS)
            # The rough transitions suit only the rough emission.
            moves = rough.transition if wanted >= self._attributes.keys() else template.transition
            values = {"s": template.initial, "t": moves, **self._starting_values(rough.emission, sample)}
            for letter in wanted:
                setattr(self, names[letter], np.array(values[letter]))
        return sample

    def fit(self, X: Any, lengths: Any = None) -> Self:
        """Learn the parameters that `params` names, by at most n_iter iterations of EM."""
        checks.whole_number("n_components", self.n_components, 1)
        n_iter = checks.whole_number("n_iter", self.n_iter, 0)
        corpus = LocalCorpus(Data(self._sequences(X, lengths)))
        rule = _Updates(self, small_unit_scales(self._initialise(corpus)))
        if type(self.monitor_) is ConvergenceMonitor:
            self.monitor_ = ConvergenceMonitor(self.tol, n_iter, self.verbose)
        self.monitor_.history.clear()
        self.monitor_.iter = 0

        def report(run: Run) -> None:
            self.monitor_.report(run.history[-2])
            if self.monitor_.converged:
                raise _Enough

        with suppress(_Enough):
            Run(corpus, rule, self.to_fwdbwd()).advance(n_iter, None, report, for_good=True)
        return self

    def score(self, X: Any, lengths: Any = None) -> float:
        """The log-likelihood of all the sequences."""
        return float(self.to_fwdbwd().log_likelihood(self._sequences(X, lengths)).sum())

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, Floats]:
        """The log-likelihood, and the smoothed probabilities."""
        result = self.to_fwdbwd().smooth(self._sequences(X, lengths))
        return float(result.log_likelihood.sum()), result.probs

    def predict_proba(self, X: Any, lengths: Any = None) -> Floats:
        """Each state's probability given all of its sequence: (n_samples, n_components)."""
        return self.score_samples(X, lengths)[1]

    def filter_proba(self, X: Any, lengths: Any = None) -> Floats:
        """Each state's probability given its sequence so far: (n_samples, n_components)."""
        return self.to_fwdbwd().filter(self._sequences(X, lengths)).probs

    def decode(self, X: Any, lengths: Any = None, algorithm: str | None = None) -> tuple[float, np.ndarray]:
        """A score and the states: for "viterbi" the path's log-probability, for "map" the expected hits."""
        algorithm = algorithm or self.algorithm
        checks.one_of("algorithm", algorithm, "viterbi", "map")
        if algorithm == "map":
            probs = self.predict_proba(X, lengths)
            return float(probs.max(axis=1).sum()), probs.argmax(axis=1)
        # Of equally likely paths hmmlearn takes the one through the highest states, and we the lowest.
        backwards = np.arange(self.n_components)[::-1]
        best = reordered(self.to_fwdbwd(), backwards).viterbi(self._sequences(X, lengths))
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
        check_is_fitted(self, "transmat_")
        return np.array(Chain("stationary", self.transmat_).initial)

    def _n_parameters(self) -> int:
        return self.n_components**2 - 1 + self._n_emission_parameters()

    def aic(self, X: Any, lengths: Any = None) -> float:
        return -2 * self.score(X, lengths) + 2 * self._n_parameters()

    def bic(self, X: Any, lengths: Any = None) -> float:
        return -2 * self.score(X, lengths) + self._n_parameters() * float(np.log(len(X)))


def small_unit_scales(sample: Floats) -> Floats:
    """Twice each column's standard deviation, but at most 1."""
    doubled = 2 * np.ma.masked_invalid(sample).std(axis=0).filled(0)
    return np.where(doubled > 0, np.minimum(doubled, 1), 1)
