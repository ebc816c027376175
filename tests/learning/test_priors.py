"""Posterior modes, against SciPy's densities and its optimiser."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import fwdbwd as fb
from fwdbwd.learning.intervals.posterior import Density
from tests.support.fitting import X, assert_gradient_is_right
from tests.support.own_parts import Logistic

rng = np.random.default_rng(0)
COUNTS = rng.poisson(np.exp(X / 3))
WIDE = np.c_[X, X / 2 + rng.normal(size=200)]
TABLE = {"y": COUNTS, "z": rng.normal(size=200)}
STICKY = np.array([[9, 1], [2, 9]])


def sum_of(prior, values):
    return prior.logpdf(values).sum()


@pytest.mark.parametrize(
    ("x", "family", "name", "prior", "is_conjugate"),
    [
        (X, fb.Gaussian, "means", stats.norm([1, 4], 0.1), True),
        (X, fb.Gaussian, "means", stats.t(3, 2, 0.1), False),
        (X, fb.Gaussian, "variances", stats.invgamma(30, scale=90), True),
        (X, fb.Gaussian, "variances", stats.lognorm(0.1, scale=2), False),
        (X, fb.Gaussian, "variances", stats.halfnorm(scale=0.2), False),
        (COUNTS, fb.Poisson, "rates", stats.gamma(40, scale=0.1), True),
        (COUNTS, fb.Poisson, "rates", stats.expon(scale=0.1), True),
        (COUNTS > 2, fb.Bernoulli, "probs", stats.beta(20, 5), True),
        (np.exp(X), fb.Gamma, "shapes", stats.gamma(100, scale=0.03), False),
        (X, Logistic, "scales", stats.gamma(100, scale=0.01), False),
    ],
)
def test_a_fit_is_the_mode(x, family, name, prior, is_conjugate):
    fit = fb.fit(x, 2, family, initial=[0.5, 0.5], priors={name: prior, "transition": STICKY})
    emission = fit.model.emission
    of_moves = sum(
        stats.dirichlet(*own[:1]).logpdf(own[1]) for own in zip(STICKY, fit.model.transition, strict=True)
    )
    assert fit.log_prior == pytest.approx(sum_of(prior, getattr(emission, name)) + of_moves)
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(x))
    assert fit._objective.closed_form == is_conjugate

    def loss(factors):
        moved = emission.with_values({name: getattr(emission, name) * np.exp(factors / 100)})
        return -fit.model.replace(emission=moved).log_likelihood(x) - sum_of(prior, getattr(moved, name))

    assert optimize.minimize(loss, [0, 0], method="Nelder-Mead").fun > loss(np.zeros(2)) - 1e-4
    assert_gradient_is_right(fit.model, x, priors={name: prior, "transition": STICKY})


def test_conjugate_modes_of_one_state():
    poisson = fb.fit(COUNTS, 1, fb.Poisson, priors={"rates": stats.gamma(3, scale=0.01)})
    assert poisson.model.emission.rates[0] == pytest.approx((COUNTS.sum() + 2) / 300)
    prior = stats.invwishart(50, [[40, 5], [5, 9]])
    normal = fb.fit(WIDE, 1, fb.Gaussian.using(covariance="full"), priors={"covariances": prior})
    (covariance,) = normal.model.emission.covariances
    assert_allclose(covariance, (199 * np.cov(WIDE.T) + prior.scale) / 253)
    assert normal.log_prior == pytest.approx(prior.logpdf(covariance))
    assert_gradient_is_right(normal.model, WIDE, priors={"covariances": prior})
    mean = fb.fit(X, 1, fixed={"variances": 1}, priors={"means": stats.norm(0, 0.1)}).estimates()[0]
    assert (mean.value, mean.se) == pytest.approx((X.sum() / 300, 300**-0.5), rel=1e-5)


def test_tied_values_count_once_and_coefficients_go_by_name():
    prior = stats.invgamma(3, scale=2)
    tied = fb.fit(X, 2, tied={"variances": True}, priors={"variances": prior})
    assert tied.log_prior == pytest.approx(prior.logpdf(tied.model.emission.variances[0]))
    priors = {"rates.z": stats.norm(1, 1e-3), "transition.z": stats.norm(-1, 1e-3)}
    fit = fb.fit(TABLE, 2, fb.Poisson.using(rates="~ z"), transition="~ z", priors=priors)
    assert_allclose(
        sorted(each.value for each in fit.estimates() if each.name.endswith(" z") and each.value),
        [-1, -1, 1, 1],
        atol=0.01,
    )


def test_priors_that_tell_the_states_apart_set_their_order():
    centres = np.array([9, 0, 12, 3, 6])
    x = np.random.default_rng(0).normal(np.tile(centres.repeat(20), 4), 0.5)
    assert_allclose(
        fb.fit(x, 5, priors={"means": stats.norm(centres, 2)}).model.emission.means, centres, atol=0.2
    )


def test_a_pseudocount_is_a_dirichlet_for_logits_too():
    x = {"y": np.repeat([0.0, 9], 30) + X[:60] % 1, "z": np.zeros(60)}
    plain = fb.fit(x["y"], 2, initial=[0.5, 0.5], priors={"transition": 3}).model.transition
    assert_allclose(plain, [[31 / 34, 3 / 34], [2 / 33, 31 / 33]])
    assert_allclose(fb.fit(x["y"], 2, initial=[0.5, 0.5], pseudocount=2).model.transition, plain)
    logit = fb.fit(x, 2, covariates="z", initial=[0.5, 0.5], pseudocount=2)
    assert_allclose(logit.model.transition.at({"z": [0]})[0], plain, atol=1e-5)
    assert_gradient_is_right(logit.model, x | {"z": X[:60]}, pseudocount=2)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"variances": stats.norm(1, 1)}, r"priors\['variances'\] is on -inf to inf; .* above 0"),
        ({"means": stats.gamma(2)}, r"priors\['means'\] is on 0 to inf"),
        ({"means": stats.norm([0, 1, 2], 1)}, r"priors\['means'\] has shape \(3,\)"),
        ({"means": stats.norm(0, -1)}, "an argument out of range"),
        ({"means": stats.norm}, "frozen continuous"),
        ({"means": stats.poisson(2)}, "frozen continuous"),
        ({"transition": stats.beta(2, 2)}, "Dirichlet concentrations"),
        ({"transition": [1, 2, 3]}, r"priors\['transition'\] has shape"),
        ({"transition": 0.5}, "below 1"),
        ({"rates": stats.gamma(2)}, "a name in priors"),
        (["means"], "must be a dict"),
    ],
)
def test_refusals(priors, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        fb.fit(X, 2, priors=priors)


def test_the_command_takes_priors_as_text(command):
    np.savetxt("x.csv", X)
    given = "--prior 'means=normal([1, 4], .1)' --prior 'transition=dirichlet([[9,1],[2,9]])'"
    assert command(f"fit x.csv --states 2 {given} -o m.json").code == 0
    expected = fb.fit(X, 2, priors={"means": stats.norm([1, 4], 0.1), "transition": STICKY})
    assert_allclose(fb.load("m.json").emission.means, expected.model.emission.means)
    for text in "means=__import__('os')", "means=normal(0)", "means=normal(0,x)", "normal(0,1)":
        assert "one of normal(mean, sd)" in command(f'fit x.csv --states 2 --prior "{text}" -o m.json').err


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X, {"tied": {"transition": True, "variances": True}}),
        (X, {"fixed": {"transition": [[0.8, None, None], [None] * 3, [None] * 3]}}),
        (WIDE, {"emission": fb.Gaussian.using(covariance="full")}),
        (np.exp(X), {"emission": fb.Gamma}),
        (COUNTS, {"emission": fb.ZeroInflated(fb.Poisson), "pseudocount": 1}),
    ],
)
def test_the_sampler_has_the_jacobian_of_its_free_numbers(x, options):
    fitted = fb.fit(x, 3, initial=[0.3, 0.3, 0.4], priors={"transition": 2}, **options).fitted("a test")
    objective, density = fitted.objective, Density(fitted)
    spans, steps = objective.layout.spans, 1e-5 * np.eye(density.size)
    free = [spans[key].start + entry for key, entry, *_ in objective.constraints.free_entries()]

    def slopes(function, point):
        return np.array([function(point + step) - function(point - step) for step in steps]) / 2e-5

    def rest(point):
        row = density.row(point)
        plain = (
            fitted.corpus.score(objective.layout.model(row, fitted.model)) + objective.log_prior(row[None])[0]
        )
        return density(point)[0] - plain - np.linalg.slogdet(slopes(density.row, point)[:, free])[1]

    first, second = np.random.default_rng(0).normal(0, 0.3, (2, density.size))
    assert rest(first) == pytest.approx(rest(second), abs=1e-5)
    assert_allclose(density(first)[1], slopes(lambda point: density(point)[0], first), atol=1e-4)
