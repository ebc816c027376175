"""Formulas on every parameter of every family."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import fwdbwd as fb
from fwdbwd.parameters.domains import Definite, Link, Simplex
from fwdbwd.parameters.part import as_tree, parameters_of
from tests.support.fitting import assert_gradient_is_right
from tests.support.own_parts import Logistic

N = 40
rng = np.random.default_rng(0)
Z = rng.normal(size=(N, 2))
COVARIATES = {"u": Z[:, 0], "v": Z[:, 1]}
CORRELATED = [[1, 0.4], [0.4, 2]]
FAMILIES = {
    "normal": fb.Gaussian([0, 3], [1, 2]),
    "normal with one variance": fb.Gaussian([0, 3], 2),
    "diagonal": fb.Gaussian([[0, 1], [3, 2]], [[1, 2], [2, 1]]),
    "spherical": fb.Gaussian([[0, 1], [3, 2]], [1, 2]),
    "full": fb.Gaussian([[0, 1], [3, 2]], covariances=[CORRELATED, np.eye(2)]),
    "tied": fb.Gaussian([[0, 1], [3, 2]], covariances=CORRELATED),
    "mixture": fb.GaussianMixture([[0.4, 0.6], [0.7, 0.3]], [[0, 1], [3, 5]], [[1, 2], [2, 1]]),
    "full mixture": fb.GaussianMixture(
        [[0.4, 0.6]] * 2, rng.normal(size=(2, 2, 2)), covariances=[[CORRELATED] * 2] * 2
    ),
    "poisson": fb.Poisson([2, 7]),
    "poissons": fb.Poisson([[2, 1], [7, 3]]),
    "bernoulli": fb.Bernoulli([0.3, 0.8]),
    "bernoullis": fb.Bernoulli([[0.3, 0.5], [0.8, 0.1]]),
    "categorical": fb.Categorical([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]]),
    "multinomial": fb.Multinomial([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]], 9),
    "gamma": fb.Gamma([2, 5], [1, 2]),
    "log-normal": fb.LogNormal([0, 1], [0.5, 0.3]),
    "negative binomial": fb.NegativeBinomial([2, 9], [3, 1]),
    "t": fb.StudentT([0, 3], [1, 2], [4, 7]),
    "von Mises": fb.VonMises([0, 3], [2, 4]),
    "zero-inflated gamma": fb.ZeroInflated(fb.Gamma([2, 5], [1, 2]), [0.3, 0.2]),
    "zero-inflated Poisson": fb.ZeroInflated(fb.Poisson([1, 5]), [0.3, 0.2]),
    "regression": fb.Regression([0, 3], [1, -1], [1, 2], covariates="u"),
    "a user's": Logistic([[0, 0.5], [3, -1]], [1, 2], covariates="u"),
}


def linkable(family):
    parameters = parameters_of(family).items()
    return [
        key
        for key, each in parameters
        if each.state_axes and not isinstance(each.domain, Definite | fb.Coefficients)
    ]


CASES = [(name, (key,)) for name, family in FAMILIES.items() for key in linkable(family)]
CASES += [(name, tuple(linkable(family))) for name, family in FAMILIES.items() if len(linkable(family)) > 1]


def by_hand(parameter, coefficients, row):
    linear = coefficients @ np.append(1, row)
    if isinstance(parameter.domain, Simplex):
        return special.softmax(linear, axis=-1)
    return {Link.LOG: np.exp, Link.LOGIT: special.expit}.get(parameter.domain.link, np.positive)(linear)


@pytest.mark.parametrize(
    ("name", "keys"), CASES, ids=[f"{name}: {[key[-1] for key in keys]}" for name, keys in CASES]
)
def test_each_step_is_the_plain_family_and_the_gradient_is_right(name, keys, tmp_path):
    family = FAMILIES[name]
    parameters = parameters_of(family)
    own = np.random.default_rng(1)
    coefficients = {key[-1]: own.normal(0, 0.4, (*parameters[key].value.shape, 3)) for key in keys}
    linked = fb.Linked(family, dict.fromkeys(coefficients, ("u", "v")), coefficients)
    columns = [f"y{d}" for d in range(family.n_columns)]
    hmm = fb.HMM([0.4, 0.6], [[0.7, 0.3], [0.2, 0.8]], linked, columns=columns)
    y = hmm.simulate(N, 0, covariates=COVARIATES).observations.reshape(N, -1).astype(float)
    y[3] = y[7, 0] = np.nan
    x = dict(zip(columns, y.T, strict=True)) | COVARIATES
    values = hmm.core.read(x).values
    evidence = linked.evidence(values)
    laws = linked.laws(values)
    for step, row in enumerate(Z):
        plain = family.with_values(
            as_tree({key: by_hand(parameters[key], coefficients[key[-1]], row) for key in keys})
        )
        assert_allclose(evidence[step], plain.evidence(values[step : step + 1])[0], rtol=1e-10, atol=1e-12)
        if step in (0, 11):
            expected = plain.laws(values[step : step + 1])[-1]
            assert_allclose(
                laws[-1].log_cdf(np.nan_to_num(y[:, -1:]))[step],
                expected.log_cdf(y[[step], -1:])[0],
                atol=1e-10,
            )
    assert_gradient_is_right(hmm, x)
    hmm.save(tmp_path / "m.json")
    assert fb.load(tmp_path / "m.json").log_likelihood(x) == hmm.log_likelihood(x)
    assert "u" in str(hmm)


def test_draws_follow_each_step():
    hmm = fb.HMM(
        [0.5, 0.5],
        [[0.9, 0.1], [0.1, 0.9]],
        fb.Linked(fb.Gamma([2, 9], [1, 1]), {"scales": ["u"]}, {"scales": [[0, 1], [1, -2]]}),
        columns=["y"],
    )
    table = {"u": rng.normal(size=3000)}
    residuals = hmm.pseudo_residuals(
        table | {"y": hmm.simulate(3000, 0, covariates=table).observations}, "forecast"
    )
    assert stats.kstest(residuals, "norm").pvalue > 0.01


def test_a_sure_bernoulli_keeps_the_digits_of_its_surprise():
    linked = fb.Linked(fb.Bernoulli([0.5]), {"probs": ["u"]}, {"probs": [[0, 100]]})
    assert_allclose(linked.log_density({"y": [0, 1], "u": [1, -2]})[:, 0], [-100, -200])


def glm_frame():
    own = np.random.default_rng(2)
    frame = pd.DataFrame(
        {"a": own.normal(50, 10, 500), "g": own.choice(list("pqr"), 500), "e": own.gamma(5, size=500)}
    )
    return own, frame, 0.03 * (frame.a - 50) + 0.4 * (frame.g == "q")


@pytest.mark.parametrize(
    ("family", "parameter", "theirs", "draw"),
    [
        (fb.Gaussian, "means", sm.families.Gaussian(), lambda rng, eta: rng.normal(eta)),
        (fb.Poisson, "rates", sm.families.Poisson(), lambda rng, eta: rng.poisson(np.exp(eta))),
        (fb.Bernoulli, "probs", sm.families.Binomial(), lambda rng, eta: rng.binomial(1, special.expit(eta))),
        (
            fb.Gamma,
            "scales",
            sm.families.Gamma(sm.families.links.Log()),
            lambda rng, eta: rng.gamma(3, np.exp(eta)),
        ),
        (
            fb.NegativeBinomial,
            "means",
            sm.families.NegativeBinomial(alpha=0.5),
            lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
        ),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_with_one_state_it_is_a_generalised_linear_model(family, parameter, theirs, draw):
    own, frame, eta = glm_frame()
    offset = np.log(frame.e / 5)
    frame["y"] = draw(own, eta + offset)
    fixed = {"sizes": 2} if family is fb.NegativeBinomial else None
    fit = fb.fit(frame, 1, family.using(**{parameter: "~ a + g + offset(log(e / 5))"}), fixed=fixed)
    design = np.column_stack([np.ones(500), frame.a, frame.g == "q", frame.g == "r"])
    glm = sm.GLM(frame.y.to_numpy(), design, theirs, offset=offset.to_numpy()).fit(tol=1e-13)
    coefficients = fit.model.emission.coefficients[parameter][0, :4].copy()
    if family is fb.Gamma:  # the mean is the shape times the scale
        coefficients[0] += np.log(fit.model.emission.base.shapes[0])
    assert_allclose(coefficients, glm.params, atol=1e-5)
    means = fit.predict("mean", frame[:5])
    assert_allclose(means.estimate, glm.fittedvalues[:5], rtol=1e-4)
    if family in (fb.Poisson, fb.Bernoulli):
        assert fit.log_likelihood == pytest.approx(glm.llf, abs=1e-7)
        assert fit.aic == pytest.approx(glm.aic, abs=1e-6)
        assert list(fit.covariance) == [
            f"{parameter}.{term}[0]" for term in ("Intercept", "a", "g[q]", "g[r]")
        ]
        assert_allclose(fit.covariance, glm.cov_params(), rtol=1e-4, atol=1e-9)
        assert_allclose(
            [[each.z, each.p] for each in fit.estimates()[:4]], np.c_[glm.tvalues, glm.pvalues], rtol=2e-3
        )
        ratios = [[each.value, each.lower, each.upper] for each in fit.ratios()]
        assert_allclose(ratios, np.exp(np.c_[glm.params, glm.conf_int()][1:]), rtol=1e-4)
        theirs = glm.get_prediction(design[:5], offset=offset[:5].to_numpy()).conf_int()
        assert_allclose(fit.predict(parameter, frame[:5])[["lower", "upper"]], theirs, rtol=1e-4)


def test_a_categorical_is_a_multinomial_logit():
    own, frame, eta = glm_frame()
    frame["y"] = np.array(list("xyz"))[(own.gumbel(size=(500, 3)) + np.c_[0 * eta, eta, -eta]).argmax(axis=1)]
    fit = fb.fit(frame, 1, fb.Categorical.using(probs="~ a"), columns="y")
    theirs = sm.MNLogit(pd.factorize(frame.y, sort=True)[0], np.c_[np.ones(500), frame.a]).fit(disp=False)
    assert fit.log_likelihood == pytest.approx(theirs.llf, abs=1e-6)
    assert_allclose(fit.model.one_step_ahead(frame).symbol_probs, theirs.predict(), atol=1e-5)


def test_states_that_differ_only_in_their_slopes_are_found():
    table = {"u": np.random.default_rng(3).normal(size=400)}
    linked = fb.Linked(fb.Poisson([1, 1]), {"rates": ["u"]}, {"rates": [[1, 0.7], [1, -0.7]]})
    truth = fb.HMM([1, 0], [[0.95, 0.05], [0.05, 0.95]], linked)
    table["y"] = truth.simulate(400, 0, covariates=table).observations
    fit = fb.fit(table, 2, fb.Poisson.using(rates="~ u"))
    assert fit.log_likelihood > fb.baum_welch(truth, table).log_likelihood - 1e-3


def test_formulas_combine_with_zeros_columns_lists_ties_and_labels():
    own = np.random.default_rng(4)
    states = np.arange(300) // 30 % 2
    frame = pd.DataFrame({"u": own.normal(size=300), "g": own.choice(["a", "b"], 300)})
    frame["step"] = own.gamma(3, np.exp(2 * states + 0.5 * frame.u)) * (own.random(300) > 0.2)
    frame["level"] = np.where(np.arange(300) < 298, own.normal(4 * states - 2 * (frame.g == "b")), 999)
    step = fb.ZeroInflated(fb.Gamma.using(scales="~ u"), zeros="~ g")
    fit = fb.fit(
        frame[:298],
        2,
        {"step": step, "level": fb.Gaussian.using(means="~ g")},
        tied={"step.scales.u": True, "level.means.g": True},
        n_starts=2,
    )
    assert fit.n_parameters == 3 + (2 + 3 + 4) + (3 + 2)
    assert_allclose(fit.model.emission.parts["step"].coefficients["scales"][:, 1], 0.5, atol=0.1)
    shifted = fb.Gaussian.using(means="~ g")
    listed = fb.fit(
        frame, 3, [shifted, fb.Exactly(999), shifted], columns="level", tied={"means.g": True}, n_starts=2
    )
    assert_allclose(listed.predict("means", {"g": ["a", "b"]}).estimate, [0, 4, -2, 2], atol=0.3)
    labelled = fb.fit_supervised(frame[:298], states[:298], shifted, columns="level")
    assert_allclose(labelled.model.emission.coefficients["means"], [[0, -2], [4, -2]], atol=0.4)


@pytest.mark.parametrize(
    ("emission", "message"),
    [
        (fb.Poisson.using(rate="~ u"), "no parameter 'rate'; it has rates"),
        (fb.Gaussian.using(covariance="full", covariances="~ u"), "no link"),
        (fb.Gaussian.using(covariance="tied", variances="~ u"), "use tied"),
        (fb.Regression.using(lags=1, form="mean", variances="~ u"), "take no formulas"),
        (fb.Regression.using(covariates="~ offset(u) + v"), "no offset"),
    ],
)
def test_refusals(emission, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        fb.fit({"y": rng.poisson(3, N)} | COVARIATES, 2, emission, columns="y")
