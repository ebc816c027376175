"""Sandwich errors, the bootstrap and the posterior, against statsmodels, R and Stan."""

import pickle
from itertools import count

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fwdbwd as fb
from fwdbwd.learning.intervals.posterior import Density
from tests.support.fitting import X
from tests.support.places import EXAMPLE_DATA, shared_file


def errors_of(fit):
    return {(each.name, each.state): each.se for each in fit.estimates()}


def test_the_sandwich_of_statsmodels():
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    rates = pd.read_csv(EXAMPLE_DATA / "fedfunds.csv").iloc[:, 1].to_numpy()
    robust = fb.fit(rates, 2, initial="stationary", tied={"variances": True}).robust()
    names = ["transition[0 → 1]", "transition[1 → 0]", "means[0]", "means[1]", "variances[0]"]
    found = np.sqrt([robust.covariance.loc[name, name] for name in names])
    assert_allclose(found, MarkovRegression(rates, 2).fit(cov_type="robust").bse, rtol=2e-3)
    assert "robust, by row" in robust.summary()
    assert "robust, by row" in str(robust.estimates())
    assert_allclose(robust.predict("mean").se, found[2:4], rtol=1e-5)
    assert set(robust.predict("mean").errors) == {"robust, by row"}
    assert errors_of(pickle.loads(pickle.dumps(robust)))["mean", 1] == pytest.approx(found[3])


def test_the_sandwich_of_hamiltons_model():
    emission, growth = (
        fb.Regression.using(lags=4, form="mean"),
        pd.read_csv(EXAMPLE_DATA / "hamilton_gnp.csv"),
    )
    fit = fb.fit(growth, 2, emission, initial="stationary", tied={"slopes": True, "variances": True})
    found = errors_of(fit.robust())
    keys = ("to 0", 0), ("to 1", 1), ("mean", 0), ("mean", 1)
    assert_allclose([found[key] for key in keys], [0.101225, 0.032653, 0.465791, 0.073491], rtol=2e-3)


def slopes_errors(fit):
    return [each.se for each in fit.estimates() if ": " in each.name and not each.note]


def test_the_sandwiches_of_r():
    fit = fb.fit(pd.read_csv(shared_file("data/traffic.csv")), 1, fb.Poisson.using(rates="~ Temp + Prec"))
    assert_allclose(slopes_errors(fit.robust()), [0.098810, 0.0051336, 0.00014020], rtol=2e-4)
    assert_allclose(slopes_errors(fit.robust().robust(lags=7)), [0.087012, 0.0046066, 0.00013203], rtol=2e-4)
    frame = pd.read_csv(shared_file("data/epil.csv")).assign(weight=1000.0)
    frame = frame.assign(treated=(frame.trt == "progabide") * 1.0, same=-frame.subject)
    family, by_subject = (
        fb.Poisson.using(rates="~ log(base) + treated + period"),
        [0.544859, 0.148203, 0.193935, 0.034997],
    )
    for weights in None, "weight":
        fit = fb.fit(fb.Sequences.from_frame(frame, by="subject", weights=weights), 1, family, columns="y")
        assert_allclose(slopes_errors(fit.robust("row")), [0.320928, 0.085595, 0.123208, 0.051999], rtol=2e-4)
        for by in None, "sequence", "subject", "same":
            assert_allclose(slopes_errors(fit.robust(by)), by_subject, rtol=2e-4)
    assert fit.robust().ratios()[1].se == pytest.approx(fit.ratios()[1].value * by_subject[2], rel=1e-3)


def test_refusals():
    fit = fb.fit(X, 2)
    for call, message in [
        (lambda: fit.robust("sequence"), "one cluster"),
        (lambda: fit.robust(lags=500), "cube root"),
        (lambda: fb.fit(X, 2, tied={"means": True}, priors={"means": stats.norm([0, 1])}), "are tied"),
        (lambda: fit.robust("site"), "by is 'site'"),
        (lambda: fit.robust("sequence", lags=2), 'lags are for by="row"'),
        (lambda: fit.bootstrap(kind="sequences"), "several sequences"),
        (lambda: fit.bootstrap(kind="rows"), "kind is 'rows'"),
        (lambda: fit.bootstrap(10)["rates"], "'means'"),
        (lambda: fit.sample(chains=0), "chains is 0"),
        (lambda: pickle.loads(pickle.dumps(fit)).bootstrap(), "holds no data"),
    ]:
        with pytest.raises(fb.FwdbwdError, match=message):
            call()


def quakes():
    return pd.read_csv(shared_file("data/earthquakes.csv"))["count"].to_numpy()


def test_the_bootstrap_of_the_earthquakes():
    draws = fb.fit(quakes(), 2, fb.Poisson, initial=[0.5, 0.5]).bootstrap(4000)
    values = np.c_[draws["rates"], draws["transition"][:, [0, 1], [1, 0]]]
    ends = [[14.45, 24.24, 0.0261, 0.0498], [16.36, 27.74, 0.1601, 0.2888]]
    with_a_thousand = np.array([[0.03, 0.09, 0.001, 0.002], [0.04, 0.04, 0.004, 0.007]])
    assert (abs(np.quantile(values, [0.05, 0.95], axis=0) - ends) < 2.4 * with_a_thousand).all()  # 4 sd
    assert_allclose(values.std(axis=0), [0.592, 1.164, 0.0473, 0.0830], rtol=0.12)
    assert len(draws) + draws.n_failed == 4000
    assert draws.n_failed < 20


def test_a_bootstrap_of_sequences_has_the_spread_of_their_means():
    rng = np.random.default_rng(0)
    x = rng.normal(rng.normal(size=(40, 1)), size=(40, 10))
    draws = fb.fit(fb.Sequences(x), 1).bootstrap(2000, "sequences")
    assert draws.estimates()[0].se == pytest.approx(x.mean(axis=1).std() / 40**0.5, rel=0.06)


@pytest.mark.parametrize("kind", ["parametric", "sequences"])
def test_whole_weights_are_repeats(kind):
    x = np.random.default_rng(0).normal(size=(40, 1))
    draws = fb.fit(fb.Sequences(x, weights=[25] * 40), 1).bootstrap(400, kind)
    assert draws["means"].std() == pytest.approx(x.std() / 1000**0.5, rel=0.15)


def test_the_sandwich_of_a_right_model_with_durations_is_the_usual_one():
    truth = fb.HMM([1, 0], fb.Durations([[0, 1], [1, 0]], fb.Poisson([19, 4])), fb.Gaussian([0, 2], [1, 1]))
    fit = fb.baum_welch(truth, truth.simulate(2000, 0).observations)
    assert_allclose(*([each.se for each in own.estimates()[:4]] for own in (fit.robust(), fit)), rtol=0.2)
    assert "only 2 clusters" in fb.fit(fb.Sequences([X, -X]), 1).robust("sequence").warnings[0]


@pytest.mark.slow
def test_sampling_can_be_interrupted(monkeypatch, capfd):
    fit, calls, of_each = fb.fit(X, 2), count(), Density.of_each

    def interrupted(*arguments):
        if next(calls) > 300:
            raise KeyboardInterrupt
        return of_each(*arguments)

    monkeypatch.setattr(Density, "of_each", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit.sample(50_000)
    assert "panicked" not in capfd.readouterr().err


def test_replicates_keep_the_gaps_and_the_totals():
    x = np.where(np.arange(400) % 4, np.nan, np.random.default_rng(0).normal(size=400))
    assert fb.fit(x, 1).bootstrap()["means"].std() == pytest.approx(np.nanstd(x) / 10, rel=0.1)
    counts = np.array([[1, 1]] * 9 + [[500, 500]])
    assert fb.fit(counts, 1, fb.Multinomial).bootstrap(300)["probs"][:, 0, 0].std() == pytest.approx(
        0.5 / 1018**0.5, rel=0.15
    )


def test_failures_are_counted_and_states_matched():
    x = np.random.default_rng(1).normal(np.repeat([0, 4, 0], [12, 4, 12]))
    draws = fb.fit(x, 2, initial=[0.5, 0.5]).bootstrap(300)
    assert 0 < draws.n_failed == 300 - len(draws)
    assert f"{draws.n_failed} of 300 replicates" in draws.summary()
    fitted = fb.fit(X, 2, states=["low", "high"]).fitted("a test")
    rows = [
        fitted.objective.layout.row(each) for each in (fitted.model, fitted.model.taken(np.array([1, 0])))
    ]
    nudged = np.array(rows * 2) * [[1.01], [1.01], [0.99], [0.99]]
    assert_allclose(fitted.matched(nudged)[1], nudged[0])


def test_draws_are_mixtures_of_their_models():
    draws = fb.fit(X[:60], 2, initial=[0.5, 0.5], priors={"transition": 2}).bootstrap(50)
    again = fb.fit(X[:60], 2, initial=[0.5, 0.5], priors={"transition": 2}).bootstrap(50)
    assert_array_equal(draws["means"], pickle.loads(pickle.dumps(again))["means"])
    names = "initial", "transition", "means", "variances"
    models = [
        fb.HMM(*own[:2], fb.Gaussian(*own[2:])) for own in zip(*(draws[name] for name in names), strict=True)
    ]
    assert_allclose(draws.smooth(X).probs, np.mean([each.smooth(X).probs for each in models], axis=0))
    ahead, probs = draws.forecast(X, 2), np.array([each.forecast(X, 2).probs[1] for each in models])
    below = stats.norm.cdf(ahead.upper[1], draws["means"], np.sqrt(draws["variances"]))
    assert (probs * below).sum(axis=1).mean() == pytest.approx(0.975)
    assert ahead.mean[1] == pytest.approx((probs * draws["means"]).sum(axis=1).mean())
    assert_allclose(
        draws.predict("dwell").se, np.std([each.dwell_times() for each in models], axis=0, ddof=1)
    )


def test_a_forecast_of_an_autoregression_and_a_band():
    fit = fb.fit({"y": X, "z": np.sin(X.argsort())}, 2, fb.Regression.using(lags=1), covariates="z")
    draws, future = fit.bootstrap(20), {"z": [0, 0]}
    x = {"y": X, "z": 0 * X}
    found, plain = draws.forecast(x, 2, future=future), fit.model.forecast(x, 2, future=future)
    assert_allclose([found.mean, found.upper], [plain.mean, plain.upper], atol=0.5)
    for own, words in (draws, "parametric bootstrap"), (fit.robust(), "robust"):
        assert words in fb.plot.effects(own).get_legend().get_texts()[-1].get_text()


@pytest.mark.slow
def test_a_bootstrap_tests_the_number_of_states():
    noise = np.random.default_rng(0).poisson(5, 150)
    of_noise, of_quakes = (
        fb.compare(*(fb.fit(x, size, fb.Poisson) for size in (1, 2)), bootstrap=99) for x in (noise, quakes())
    )
    assert of_quakes.p_value == 0.01
    assert of_noise.p_value > 0.05
    assert of_noise.replicates.min() > -1e-3
    assert "against 99 replicates" in str(of_noise)
    test = fb.compare(fb.fit(X, 2, tied={"variances": True}), fb.fit(X, 2), bootstrap=150)
    assert stats.kstest(test.replicates, stats.chi2(1).cdf).pvalue > 0.01


def assert_as_in_stan(draws, values, means, deviations):
    """Within four Monte Carlo errors, for no more than 1,000 effective draws."""
    assert not draws.warnings
    assert draws.diagnostics.ess_bulk.min() > 1000
    assert (abs(values.mean(axis=0) - means) < 4 * np.array(deviations) / 1000**0.5).all()
    assert_allclose(values.std(axis=0), deviations, rtol=0.12)


@pytest.mark.slow
def test_the_example_of_posteriordb():
    y = pd.read_csv(shared_file("data/hmm_example.csv")).y
    priors = {"means": stats.norm([3, 10], 1), "transition": 1}
    draws = fb.fit(y, 2, initial=[0.5, 0.5], fixed={"variances": 1}, priors=priors).sample()
    values = np.c_[draws["means"], draws["transition"][:, [0, 1], [1, 0]]]
    assert_as_in_stan(
        draws, values, [3.02152, 8.82728, 0.33336, 0.073133], [0.22445, 0.11058, 0.10123, 0.028443]
    )
    assert draws.to_arviz().posterior["means"].shape == (4, 1000, 2)


@pytest.mark.slow
def test_the_posterior_of_the_earthquakes():
    draws = fb.fit(
        quakes(), 3, fb.Poisson, initial=[1 / 3] * 3, priors={"rates": stats.gamma(2, scale=10)}
    ).sample()
    values = np.c_[draws["rates"], draws["transition"].diagonal(0, 1, 2)]
    means, deviations = (
        [13.1, 19.688, 29.646, 0.8441, 0.8245, 0.7043],
        [0.88, 1.079, 1.918, 0.0884, 0.0858, 0.1239],
    )
    assert_as_in_stan(draws, values, means, deviations)
    assert all(words in draws.summary() for words in ("R-hat", "Divergences", "dirichlet(1), by default"))


@pytest.mark.slow
def test_default_priors_follow_the_units_and_a_short_run_warns():
    plain, scaled = (fb.fit(x, 2).sample(300, chains=1) for x in (X, 1e6 + 1e3 * X))
    assert_allclose((scaled["means"].mean(axis=0) - 1e6) / 1e3, plain["means"].mean(axis=0), atol=0.04)
    assert_allclose(plain["means"].std(axis=0), [0.1, 0.1], rtol=0.2)
    assert "effective number of draws" in fb.fit(X, 2).sample(10, chains=2).summary()


@pytest.mark.slow
def test_simulation_based_calibration():
    """The truth's rank among the draws is uniform, if the truth comes from the prior."""
    rng, ranks = np.random.default_rng(0), []
    priors = {
        "means": stats.norm([0, 4], 0.7),
        "variances": stats.invgamma(6, scale=4),
        "transition": [[4, 1], [1, 4]],
    }
    for _ in range(40):
        truth = {name: priors[name].rvs(2, rng) for name in ("means", "variances")}
        truth["transition"] = np.array([rng.dirichlet(row) for row in priors["transition"]])
        hmm = fb.HMM([0.5, 0.5], truth["transition"], fb.Gaussian(truth["means"], truth["variances"]))
        draws = fb.fit(hmm.simulate(12, rng).observations, 2, initial=[0.5, 0.5], priors=priors).sample(
            100, 1, rng
        )
        ranks.append(
            [(draws[name] < value).mean(axis=0).reshape(2, -1)[:, 0] for name, value in truth.items()]
        )
    for own in np.swapaxes(ranks, 0, 1):
        assert stats.kstest(own.ravel(), "uniform").pvalue > 0.005
