"""The adapter beside hmmlearn itself, from the same parameters and priors."""

import pickle
from itertools import combinations

import numpy as np
import pytest
from hmmlearn import hmm as theirs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fwdbwd as fb
from fwdbwd.hmmlearn import from_hmmlearn
from fwdbwd.hmmlearn import hmm as ours
from tests.support.processes import run_python

TYPES = "spherical", "diag", "full", "tied"
KINDS = [
    *((name, None) for name in ("CategoricalHMM", "MultinomialHMM", "PoissonHMM")),
    *((name, kind) for name in ("GaussianHMM", "GMMHMM") for kind in TYPES),
]
LENGTHS = [90, 1, 59]


def covariances(kind, leading, rng):
    mixing = rng.normal(size=(*leading, 3, 3))
    full = mixing @ mixing.mT / 3 + np.eye(3)
    return {
        "full": full,
        "tied": full.mean(axis=-3),
        "diag": full[..., 0] ** 2 + 1,
        "spherical": full[..., 0, 0],
    }[kind]


def settings(name, kind, with_priors, rng):
    """Arguments and attributes for two states."""
    arguments = {"startprob_prior": 1.5, "transmat_prior": [[3, 1.2], [0.9, 2]]} if with_priors else {}
    attributes = {"startprob_": rng.dirichlet([3, 3]), "transmat_": rng.dirichlet([2, 2], 2)}
    if name == "PoissonHMM":
        attributes["lambdas_"] = rng.uniform(1, 9, (2, 3))
        priors = {"lambdas_prior": 2.0, "lambdas_weight": 0.5}
    elif kind is None:
        attributes["emissionprob_"] = rng.dirichlet([2] * 4, 2)
        arguments |= {"n_trials": 5} if name == "MultinomialHMM" else {}
        priors = {"emissionprob_prior": 1.7} if name == "CategoricalHMM" else {}
    else:
        leading = (2, 2) if name == "GMMHMM" else (2,)
        attributes |= {"means_": rng.normal(0, 3, (*leading, 3)), "covars_": covariances(kind, leading, rng)}
        arguments["covariance_type"] = kind
        priors = {"means_prior": 0.3, "means_weight": 0.7, "covars_prior": 0.4, "covars_weight": 5.0}
        if name == "GMMHMM":
            attributes["weights_"] = rng.dirichlet([9, 9], 2)
            arguments["n_mix"] = priors["weights_prior"] = 2
    arguments = {
        key: np.array(value) if isinstance(value, list) else value for key, value in arguments.items()
    }
    return arguments | (priors if with_priors else {}), attributes


def pair(name, kind, with_priors=False, seed=0, **more):
    arguments, attributes = settings(name, kind, with_priors, np.random.default_rng(seed))
    models = [getattr(module, name)(2, init_params="", **arguments, **more) for module in (ours, theirs)]
    for model in models:
        for attribute, value in attributes.items():
            setattr(model, attribute, value.copy())
    return *models, models[0].sample(sum(LENGTHS), random_state=seed)[0], attributes


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("name", "kind"), KINDS)
def test_inference_agrees(name, kind, seed):
    mine, peer, x, _ = pair(name, kind, seed=seed)
    for method in "score", "predict", "predict_proba":
        assert_allclose(
            getattr(mine, method)(x, LENGTHS), getattr(peer, method)(x, LENGTHS), rtol=1e-8, atol=1e-8
        )
    uncounted = 1 if name == "GMMHMM" else 0  # hmmlearn leaves out the second state's one free weight
    assert mine.aic(x, LENGTHS) == pytest.approx(peer.aic(x, LENGTHS) + 2 * uncounted, rel=1e-8)
    assert mine.bic(x, LENGTHS) == pytest.approx(peer.bic(x, LENGTHS) + np.log(len(x)) * uncounted, rel=1e-8)
    assert_allclose(mine._compute_log_likelihood(x), peer._compute_log_likelihood(x), rtol=1e-8)
    for method, options in ("score_samples", {}), ("decode", {}), ("decode", {"algorithm": "map"}):
        for found, expected in zip(
            getattr(mine, method)(x, **options), getattr(peer, method)(x, **options), strict=True
        ):
            assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
    assert_allclose(mine.get_stationary_distribution(), peer.get_stationary_distribution())
    assert_allclose(mine.filter_proba(x)[40], peer.predict_proba(x[:41])[-1], atol=1e-8)
    assert from_hmmlearn(peer).to_json() == mine.to_fwdbwd().to_json()
    assert mine.sample(7)[0].shape == peer.sample(7)[0].shape


class NoClusters:
    """Stands in for KMeans. Its centres are NaN, so a fit that used them would show it."""

    def __init__(self, n_clusters, **_):
        self.cluster_centers_ = np.full((n_clusters, 3), np.nan)

    def fit(self, x):
        return self

    def fit_predict(self, x):
        return np.arange(len(x)) % len(self.cluster_centers_)


@pytest.mark.parametrize("with_priors", [False, True])
@pytest.mark.parametrize(("name", "kind"), KINDS)
def test_em_agrees_for_every_subset_of_params(name, kind, with_priors, monkeypatch):
    # hmmlearn's GMMHMM runs k-means 30 times in each fit, and with init_params="" discards the result.
    monkeypatch.setattr(theirs.cluster, "KMeans", NoClusters)
    letters = getattr(ours, name)().params
    for params in (
        "".join(subset) for size in range(len(letters) + 1) for subset in combinations(letters, size)
    ):
        mine, peer, x, attributes = pair(name, kind, with_priors, params=params, n_iter=4, tol=-np.inf)
        # Without "m", hmmlearn does not gather the sums that its covariances need, and they are nonsense.
        peer._needs_sufficient_statistics_for_mean = lambda: True
        mine.fit(x, LENGTHS)
        peer.fit(x, LENGTHS)
        assert_allclose(mine.monitor_.history, peer.monitor_.history, rtol=1e-10)
        for attribute in attributes:
            expected = getattr(peer, attribute)
            if (name, kind, attribute) == ("GaussianHMM", "spherical", "covars_") and "c" in params:
                expected = expected[::3]  # hmmlearn repeats each matrix once per feature
            assert_allclose(
                getattr(mine, attribute), expected, rtol=1e-8, atol=1e-8, err_msg=f"{params} {attribute}"
            )


def test_tol_stops_both_at_the_same_iteration():
    mine, peer, x, _ = pair("GaussianHMM", "diag", n_iter=500)
    assert mine.fit(x).monitor_.iter == peer.fit(x).monitor_.iter < 500
    assert mine.monitor_.converged
    assert_allclose(mine.means_, peer.means_, atol=1e-8)


@pytest.mark.parametrize(("name", "kind"), KINDS)
def test_a_fit_from_nothing_is_a_scikit_learn_estimator(name, kind):
    truth, _, x, _ = pair(name, kind)
    model = clone(truth).set_params(init_params=truth.params, n_iter=50)
    with pytest.raises(NotFittedError):
        model.score(x)
    # One fit climbs one peak, so users try several seeds.
    assert max(model.set_params(random_state=seed).fit(x).score(x) for seed in range(5)) > truth.score(x) - 10
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(x), clone(model).fit(x).predict_proba(x)
    )


def test_pipelines_and_grid_search():
    x = np.random.default_rng(0).normal(size=(600, 1)) + 8 * (np.arange(600)[:, None] // 20 % 2)
    pipeline = make_pipeline(StandardScaler(), ours.GaussianHMM(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianhmm__n_components": [1, 2]}, cv=3).fit(x)
    assert search.best_params_ == {"gaussianhmm__n_components": 2}
    assert len(set(search.predict(x)[:20])) == 1


def test_where_hmmlearn_is_wrong():
    x = np.random.default_rng(0).normal(size=(200, 1)) + 5 * (np.arange(200)[:, None] // 25 % 2)
    model = ours.GaussianHMM(3, init_params="", n_iter=2)
    model.startprob_, model.transmat_ = np.ones(3) / 3, np.ones((3, 3)) / 3
    model.means_, model.covars_ = np.array([[1.0], [4], [1000]]), np.ones((3, 1))
    model.fit(x)
    assert model.means_[2, 0] == 1000
    assert_allclose(model.transmat_.sum(axis=1), 1)
    assert not model.monitor_.converged
    with pytest.raises(ValueError, match="is -50"):
        model.score(x, [250, -50])

    small = ours.GaussianHMM(2, random_state=0, n_iter=50).fit(x * 1e-4)
    assert_allclose(np.sqrt(small.covars_.ravel()), 1e-4, rtol=0.1)

    strict = ours.CategoricalHMM(2)
    strict.startprob_, strict.transmat_, strict.emissionprob_ = np.array([1, 0]), np.eye(2), np.eye(2)
    assert strict.score([[0], [1]]) == -np.inf
    with pytest.raises(fb.StepError, match="step 1"):
        strict.predict([[0], [1]])


def test_hmmlearn_is_never_imported():
    code = """
        import sys
        from fwdbwd.hmmlearn import hmm
        hmm.PoissonHMM(2).fit([[1], [9]])
        print("hmmlearn" in sys.modules)
    """
    assert run_python(code) == "False"


@pytest.mark.parametrize("kind", TYPES)
def test_a_constant_column_keeps_the_usual_prior(kind):
    mine, peer, x, _ = pair("GaussianHMM", kind)
    x[:, 1] = 0.1
    assert mine.fit(x).score(x) == pytest.approx(peer.fit(x).score(x), rel=1e-8)


def test_a_repeated_column_does_not_stop_the_others_from_being_learnt():
    groups = np.random.default_rng(0).normal([[[0]], [[40]]], [[[1]], [[3]]], (2, 100, 2))[..., [0, 0, 1]]
    model = ours.GaussianHMM(2, "full", random_state=0).fit(np.vstack(groups))
    expected = [np.cov(group.T, bias=True) for group in groups]
    assert_allclose(model.covars_[model.means_[:, 0].argsort()], expected, atol=1e-3)


@pytest.mark.parametrize(("setting", "value"), [("tol", 1e9), ("n_iter", 1)])
def test_settings_on_the_monitor(setting, value):
    mine, peer, x, _ = pair("GaussianHMM", "diag", tol=-np.inf)
    monitors = mine.monitor_, peer.monitor_
    for model in mine, peer:
        setattr(model.monitor_, setting, value)
        model.fit(x)
    assert monitors[0].iter == monitors[1].iter < 10
    assert mine.set_params(tol=-1e9, n_iter=3).fit(x).monitor_.iter == 3


def test_habits_of_real_scripts():
    class Pair(ours.GaussianHMM):
        def __init__(self, label="mine"):
            super().__init__(n_components=2)
            self.label = label

    mine, peer, x, _ = pair("GaussianHMM", "full")
    assert clone(Pair()).fit(x).n_features == 3
    for model in mine, peer:
        model.score(x)
        model.covars_[0] += np.eye(3)
        model.transmat_ = model.transmat_.tolist()
    assert mine.score(x) == pytest.approx(peer.score(x), rel=1e-10)
    assert (mine.n_features, mine.transmat_.shape) == (3, (2, 2))
    assert mine.score(np.vstack([x, [np.nan] * 3])) == pytest.approx(peer.score(x), rel=1e-10)

    counts = np.random.default_rng(0).poisson(3, (50, 3))
    assert len(ours.MultinomialHMM(2, n_trials=counts.sum(axis=1)).fit(counts).predict(counts[:9])) == 9


@pytest.mark.parametrize("seed", range(5))
def test_a_left_to_right_chain_of_the_users_gets_its_states_in_order(seed):
    x = np.random.default_rng(seed).normal(np.tile(np.repeat([5, 0, 10], 30), 5))[:, None]
    model = ours.GaussianHMM(3, init_params="cm", params="cmt", random_state=seed)
    model.startprob_, model.transmat_ = [1, 0, 0], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
    assert_allclose(model.fit(x, [90] * 5).means_.ravel(), [5, 0, 10], atol=0.3)


@pytest.mark.parametrize(("name", "kind"), KINDS)
def test_rows_drawn_from_one_state(name, kind):
    draws = []
    *models, x, _ = pair(name, kind)
    for model in models:
        model.score(x)  # from which hmmlearn learns n_features
        rng = np.random.RandomState(0)
        draws.append(np.array([model._generate_sample_from_state(1, rng) for _ in range(300)]))
    mine, peer = draws
    assert (mine.shape, mine.dtype.kind) == (peer.shape, peer.dtype.kind)
    assert (abs(mine.mean(axis=0) - peer.mean(axis=0)) < 4 * peer.std(axis=0) * np.sqrt(2 / 300)).all()
    assert_allclose(mine.std(axis=0), peer.std(axis=0), rtol=0.3)


@pytest.mark.parametrize("kind", TYPES)
def test_covars_can_be_copied_from_another_model(kind):
    *sources, x, _ = pair("GaussianHMM", kind)
    for source in sources:
        source.fit(x)
        copy = ours.GaussianHMM(2, kind)
        copy.covars_ = source.covars_
        copy.startprob_, copy.transmat_, copy.means_ = source.startprob_, source.transmat_, source.means_
        assert copy.score(x) == pytest.approx(source.score(x), rel=1e-10)


@pytest.mark.parametrize("module", [ours, theirs])
@pytest.mark.parametrize(
    ("kind", "covars"),
    [
        ("diag", [[[2, 1], [1, 2]]] * 2),
        ("tied", [np.eye(2), 2 * np.eye(2)]),
        ("full", [[[1, 2], [2, 1]]] * 2),
        ("spherical", [1, 1, 1]),
    ],
)
def test_covars_that_the_type_cannot_hold_are_refused(module, kind, covars):
    with pytest.raises(ValueError, match="covar"):
        module.GaussianHMM(2, kind).covars_ = covars


@pytest.mark.parametrize("module", [ours, theirs])
def test_warnings_and_refusals_of_fit(module, caplog):
    x = np.random.default_rng(0).normal(size=(60, 1))
    model = module.GaussianHMM(2, random_state=0, n_iter=1)
    model.means_ = np.array([[0.0], [1]])
    model.fit(x)
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("hmmlearn.base", "WARNING")
    assert "'means_'" in record.message
    assert "overwritten" in record.message
    for n_rows, warned in (7, False), (6, True):  # there are 1 + 2 + 2 + 2 free parameters
        caplog.clear()
        module.GaussianHMM(2, random_state=0, n_iter=1).fit(x[:n_rows])
        assert ("degenerate" in caplog.text) == warned
    model.monitor_.report(-1e9)
    assert "not converging" in caplog.text
    with pytest.raises(ValueError, match=r"dimensions|column"):
        model.fit(x.reshape(-1, 2))
    with pytest.raises(ValueError, match=r"n_clusters|n_components"):
        module.GaussianHMM(3).fit(x[:2])
    with pytest.raises(ValueError, match="symbol"):
        module.CategoricalHMM(2, n_features=2).fit([[0], [1], [2]])


def test_a_hook_that_would_be_ignored_is_refused():
    with pytest.raises(fb.FwdbwdError, match="overrides _compute_log_likelihood"):
        type("Mine", (ours.GaussianHMM,), {"_compute_log_likelihood": lambda self, X: X})


@pytest.mark.parametrize(("name", "kind"), KINDS)
def test_starting_values_ignore_the_order_of_rows_and_their_sequences(name, kind):
    truth, _, _, attributes = pair(name, kind)
    x = truth.sample(5000, random_state=0)[0].round(1)  # more than the sample, and with ties
    model = clone(truth).set_params(init_params=truth.params, n_iter=0, random_state=0)
    whole = clone(model).fit(x)
    shuffled = clone(model).fit(np.random.default_rng(0).permutation(x), [1, 999, 4000])
    for attribute in attributes:
        assert_allclose(getattr(shuffled, attribute), getattr(whole, attribute), rtol=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_a_mixture_on_heavy_tails_never_falls_and_ignores_the_order_of_sequences(seed):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.normal(size=200) + 5 * (np.arange(200) // 25 % 2), rng.standard_t(2, 200)]
    model = ours.GMMHMM(2 + seed % 2, 3, covariance_type="full", n_iter=60, random_state=seed)
    score = model.fit(x, [120, 80]).score(x, [120, 80])
    assert np.diff([*model.monitor_.history, score]).min() > -1e-6
    swapped = clone(model).fit(np.roll(x, 80, axis=0), [80, 120])
    assert swapped.score(x, [120, 80]) == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "stay", "draw"),
    [
        ("GaussianHMM", 0.95, lambda rng, states: rng.normal(2 * states)),
        ("GaussianHMM", 0.1, lambda rng, states: rng.normal(2 * states)),
        ("GaussianHMM", 0.97, lambda rng, states: rng.normal(0, 3.0**states)),
        ("PoissonHMM", 0.95, lambda rng, states: rng.poisson(1 + 4 * states)),
        ("CategoricalHMM", 0.95, lambda rng, states: 2 * states + rng.integers(4, size=len(states))),
    ],
    ids=["levels", "alternating", "volatility", "counts", "symbols"],
)
def test_fits_from_nothing_end_as_high_as_hmmlearns(name, stay, draw):
    gains = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = draw(rng, (rng.random(600) > stay).cumsum() % 2)[:, None]
        mine, peer = (getattr(m, name)(2, n_iter=60, random_state=seed).fit(x) for m in (ours, theirs))
        gains.append(mine.score(x) - peer.score(x))
    assert np.mean(gains) > -0.5


@pytest.mark.parametrize("seed", range(3))
def test_a_left_to_right_chain_of_symbols_that_returns_to_its_first(seed):
    x = np.tile(np.repeat([1, 0, 1], 20), 5)[:, None]
    model = ours.CategoricalHMM(3, init_params="e", random_state=seed)
    model.startprob_, model.transmat_ = [1, 0, 0], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
    assert_allclose(model.fit(x, [60] * 5).emissionprob_, [[0, 1], [1, 0], [0, 1]], atol=1e-3)
