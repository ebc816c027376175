"""A batch of models in the lanes, against each model by itself and against a plain recursion."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fwdbwd as fb
from fwdbwd.learning.climbing.back_ends import ByFeatures, ByTable, features_of
from fwdbwd.learning.climbing.engine import ByEngine
from fwdbwd.learning.climbing.lanes import InLanes
from fwdbwd.learning.climbing.loop import Runs, climb
from fwdbwd.learning.climbing.points import Models
from fwdbwd.learning.corpus import LocalCorpus
from tests.support.fitting import X, assert_sound
from tests.support.own_parts import Logistic
from tests.support.reference import by_recursion

N = 330
Z = np.random.default_rng(0).normal(size=N)
MOVES = [[0.8, 0.15, 0.05], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7]]
LINES = [[0, 0.5], [1, -0.5], [2, 0.2]]


class Ladder(fb.Family):
    """Each state's mean builds on those before it, so its states cannot be stacked."""

    rises = fb.Parameter(fb.Positive())

    def log_pdf(self, x, covariates):
        return stats.norm.logpdf(x, self.rises.cumsum())

    def distribution(self, covariates):
        return stats.norm(self.rises.cumsum())


def linked(family, name):
    return fb.Linked(family, {name: ["z"]}, {name: LINES})


EMISSIONS = {
    "gaussian": fb.Gaussian([0, 2, 4], [1, 2, 1]),
    "one variance": fb.Gaussian([0, 2, 4], 1),
    "full": fb.Gaussian([[0, 0], [2, 3], [4, 0]], covariances=[np.eye(2)] * 3),
    "one covariance": fb.Gaussian([[0, 0], [2, 3], [4, 0]], covariances=np.eye(2)),
    "mixture": fb.GaussianMixture([[0.5, 0.5]] * 3, [[0, 1], [3, 4], [6, 8]], np.ones((3, 2))),
    "counts": fb.Poisson([1, 4, 9]),
    "symbols": fb.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.3, 0.7, 0]]),
    "zeros": fb.ZeroInflated(fb.Gamma([2, 6, 9], [1, 2, 3]), [0.3, 0.1, 0.2]),
    "regression": fb.Regression([0, 2, 4], [1, 0, -1], 1, covariates="z"),
    "columns": fb.Independent(
        {"n": linked(fb.Poisson([1] * 3), "rates"), "t": fb.StudentT([0, 2, 4], [1] * 3, [5] * 3)}
    ),
    "by state": [fb.Gamma(4, 0.25), fb.Exactly(5), fb.Gamma(36, 0.25)],
    "logistic": linked(fb.Bernoulli([0.5] * 3), "probs"),
    "means ~ z": linked(fb.Gaussian([0] * 3, [1, 2, 1]), "means"),
    "scales ~ z": linked(fb.Gamma([2, 3, 4], [1] * 3), "scales"),
    "shapes ~ z": linked(fb.Gamma([2, 3, 4], [1] * 3), "shapes"),
    "a user's": Logistic(LINES, [0.5] * 3, covariates="z"),
    "a ladder": Ladder([1, 2, 2]),
}
EXPONENTIAL = {name: EMISSIONS[name] for name in ("gaussian", "one variance", "counts", "zeros")} | {
    "spherical": fb.Gaussian([[0, 0], [2, 3], [4, 0]], [1, 2, 3]),
    "symbols": fb.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.3, 0.6, 0.1]]),
    "bits": fb.Bernoulli([[0.2, 0.7], [0.4, 0.6], [0.9, 0.1]]),
    "columns": fb.Independent(
        {"step": fb.LogNormal([0, 1, 2], [1, 0.5, 1]), "turn": fb.VonMises([3, 0, 1], [1, 2, 5])}
    ),
}
OPTIONS = {
    "free": {},
    "stationary, with pseudocounts": {"initial": "stationary", "pseudocount": 0.5},
    "tied moves and a held start": {"tied": {"transition": True}, "initial": [0.2, 0.3, 0.5]},
    "fixed and forbidden moves": {
        "fixed": {"transition": [[0.7, None, None], [None] * 3, [None] * 3]},
        "allowed": [[1, 1, 1], [1, 1, 1], [0, 1, 1]],
    },
}


def batch(emission, n_models, known=False, **options):
    """Some models around the truth, and their two evaluators on weighted sequences."""
    hmm = fb.HMM([0.2, 0.3, 0.5], MOVES, emission)
    drawn = hmm.simulate(N, 0, covariates={"z": Z} if hmm.core.wanted.inputs else None)
    y = drawn.observations
    if hmm.core.wanted.inputs:
        y = (y if isinstance(y, dict) else {"y": y}) | {"z": Z}
    cuts = slice(100), slice(0), slice(100, 101), slice(101, None)
    parts = [{name: own[cut] for name, own in y.items()} if isinstance(y, dict) else y[cut] for cut in cuts]
    x = fb.Sequences(parts, weights=[1, 3, 2, 0.5])
    objective = fb.baum_welch(hmm, x, 0, **options)._objective
    corpus = LocalCorpus(hmm.core.read(x))
    if known:
        corpus = corpus.with_known(np.where(np.arange(N) % 9, -1, drawn.states))
    corpus = corpus.suited_to(hmm.core)
    coordinates = objective.coordinates(objective.layout.template)
    steps = np.random.default_rng(0).normal(0, 0.2, (n_models, len(coordinates)))
    return (
        list(map(coordinates.model, steps)),
        ByTable(objective, corpus, False),
        ByEngine([objective], [corpus]),
    )


def evaluated(evaluate, models):
    return evaluate(Models.of(evaluate.layout, models))


def assert_alike(models, lanes, engine):
    with mock.patch.object(ByEngine, "_point", side_effect=AssertionError):
        ours = evaluated(lanes, models)
    theirs = evaluated(engine, models)
    assert_allclose(ours.scores, theirs.scores, rtol=1e-12, equal_nan=False)
    assert_allclose(ours.steps, theirs.steps, rtol=1e-10)
    assert_allclose(ours.updated, theirs.updated, rtol=1e-7, atol=1e-10)
    assert_allclose(ours.gradient, theirs.gradient, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", EMISSIONS)
def test_a_batch_has_the_scores_updates_and_gradients_of_its_models(name):
    models, lanes, engine = batch(EMISSIONS[name], 19, pseudocount=0.1)
    with mock.patch.object(InLanes, "expect", autospec=True, side_effect=InLanes.expect) as passes:
        assert_alike(models, lanes, engine)
    assert passes.call_count == (19 if name == "a ladder" else 1)


@pytest.mark.parametrize("name", EXPONENTIAL)
def test_features_times_coefficients_are_the_family(name):
    models, _, engine = batch(EXPONENTIAL[name], 19, pseudocount=0.1)
    features = features_of(engine.objective, engine.corpus)
    assert_alike(models, ByFeatures(engine.objectives, engine.corpora, [features]), engine)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", ["gaussian", "counts"])
def test_under_constraints_and_known_states(name, options, known):
    spread = (
        {"tied": {"variances": [0, 0, 1]}} if name == "gaussian" else {"fixed": {"rates": [1, None, None]}}
    )
    models, lanes, engine = batch(EMISSIONS[name], 5, known, **spread | OPTIONS[options])
    if known and "forbidden" in options:  # a prediction of 0 then passes only in a search
        lanes = ByTable(lanes.objective, lanes.corpus, True)
    assert_alike(models, lanes, engine)


@pytest.mark.parametrize("n_rows", [1, 2, 31, 32, 33, 65, 200])
def test_the_lanes_against_a_plain_recursion(n_rows):
    x = np.random.default_rng(n_rows).normal(2, 2, n_rows)
    models = [
        fb.HMM([p, 1 - p], [[p, 1 - p], [0.2, 0.8]], fb.Gaussian([p, 4], [1, 2])) for p in (0.3, 0.6, 0.9)
    ]
    lanes = ByTable(fb.baum_welch(models[0], x, 0)._objective, LocalCorpus(models[0].core.read(x)), False)
    found = evaluated(lanes, [each.core for each in models])
    for hmm, score, first, links, steps in zip(
        models, found.scores, found.first, found.links, found.steps, strict=True
    ):
        evidence = stats.norm.logpdf(x[:, None], hmm.emission.means, np.sqrt(hmm.emission.variances))
        truth = by_recursion(hmm.initial, hmm.transition, evidence)
        assert score == pytest.approx(truth.log_likelihood, rel=1e-13)
        assert_allclose([first, steps], [truth.smoothed[0], truth.smoothed.sum(axis=0)])
        assert_allclose(hmm.core.transition.graph.scatter(links), truth.pairwise.sum(axis=0), atol=1e-13)


@pytest.mark.parametrize("is_rough", [False, True])
def test_a_state_that_underflows_and_comes_back_is_not_lost(is_rough):
    x = np.repeat([0.0, 30, 0], [5, 20, 300])
    hmm = fb.HMM([1, 0], [[0.9, 0.1], [0, 1]], fb.Gaussian([0, 30], [1, 1]))
    lanes = ByTable(fb.baum_welch(hmm, x, 0)._objective, LocalCorpus(hmm.core.read(x)), is_rough)
    always_the_first = 324 * np.log(0.9) + stats.norm.logpdf(x).sum()
    assert evaluated(lanes, [hmm.core]).scores[0] == pytest.approx(always_the_first)


@pytest.mark.parametrize("name", ["gaussian", "logistic", "a user's"])
def test_a_model_climbs_in_a_batch_as_it_does_alone(name):
    models, lanes, engine = batch(EMISSIONS[name], 18)
    axes, starts = lanes.objective.rough_axes, evaluated(lanes, models)
    together = climb(lanes, axes, Runs.at(starts), 8, 1e-9, is_race=True)
    assert (together.scores > starts.scores).all()
    for place in -2, -1:
        alone = climb(engine, axes, Runs.at(evaluated(engine, [models[place]])), 8, 1e-9, is_race=True)
        assert_allclose(together.recent[place], alone.recent[0], rtol=1e-7)


def test_the_threads_change_no_bit_of_a_search(monkeypatch):
    x = np.tile(X, 10) + np.random.default_rng(1).normal(size=2000)
    fits = []
    for count in "12":
        monkeypatch.setenv("FWDBWD_NUM_THREADS", count)
        fits.append(fb.fit(x, 3, fb.StudentT, tied={"dfs": True}))
    assert_array_equal(*(fit.history for fit in fits))


def test_a_wrong_update_is_not_sound(monkeypatch):
    x, update = np.random.default_rng(0).poisson(np.repeat([1, 9], 50)), fb.Poisson.update
    monkeypatch.setattr(fb.Poisson, "update", lambda *arguments: {"rates": 3 * update(*arguments)["rates"]})
    with pytest.raises(AssertionError):
        assert_sound(fb.fit(x, 2, fb.Poisson), x)
