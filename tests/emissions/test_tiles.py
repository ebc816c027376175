"""Each family's kernels, on data long enough for the lanes, against SciPy and plain sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fwdbwd as fb
from fwdbwd.learning.corpus import LocalCorpus
from tests.support.reference import by_recursion

A, B = np.array([0.7, 3.0, 9.0]), np.array([2.0, 0.5, 1.5])
ZEROS = np.array([0, 0.2, 0.6])
FAMILIES = {
    "gamma": (fb.Gamma(A, B), lambda y: stats.gamma.logpdf(y, A, 0, B)),
    "log-normal": (fb.LogNormal(A, B), lambda y: stats.lognorm.logpdf(y, B, 0, np.exp(A))),
    "t": (fb.StudentT(A, B, A), lambda y: stats.t.logpdf(y, A, A, B)),
    "von Mises": (fb.VonMises(B, A), lambda y: stats.vonmises.logpdf(y, A, B)),
    "Poisson": (fb.Poisson(A), lambda y: stats.poisson.logpmf(y, A)),
    "negative binomial": (fb.NegativeBinomial(A, B), lambda y: stats.nbinom.logpmf(y, B, B / (A + B))),
    "Bernoulli": (fb.Bernoulli(A / 10), lambda y: stats.bernoulli.logpmf(y, A / 10)),
    "zeros and gamma": (
        fb.ZeroInflated(fb.Gamma(A, B), ZEROS),
        lambda y: np.log(np.where(y == 0, ZEROS, (1 - ZEROS) * stats.gamma.pdf(y + (y == 0), A, 0, B))),
    ),
    "zeros and Poisson": (
        fb.ZeroInflated(fb.Poisson(A), ZEROS),
        lambda y: np.log((y == 0) * ZEROS + (1 - ZEROS) * stats.poisson.pmf(y, A)),
    ),
    "mixture": (
        fb.GaussianMixture([[0.3, 0.7]] * 3, np.c_[A, B], 2),
        lambda y: special.logsumexp(stats.norm.logpdf(y[..., None], np.c_[A, B], 2**0.5), 2, [0.3, 0.7]),
    ),
    "autoregression": (
        fb.Regression(A, B / 4, B, lags=1),
        lambda y: stats.norm.logpdf(y, A + B / 4 * np.vstack([[np.nan], y[:-1]]), B**0.5),
    ),
}
START, MOVES = np.ones(3) / 3, 0.7 * np.eye(3) + 0.1


@pytest.mark.parametrize("rows", [None, 300])
@pytest.mark.parametrize("name", FAMILIES)
@np.errstate(divide="ignore")
def test_densities_and_gradients(name, rows, piece_rows):
    if rows:
        piece_rows(rows)
    emission, log_pdf = FAMILIES[name]
    hmm = fb.HMM(START, MOVES, emission)
    y = hmm.simulate(1100, seed=0).observations.astype(float)
    y[::37] = np.nan
    logs = log_pdf(y[:, None])
    truth = by_recursion(START, MOVES, np.where(np.isnan(logs), 0, logs))
    found = hmm.smooth(y)
    assert found.log_likelihood == pytest.approx(truth.log_likelihood, rel=1e-13)
    assert_allclose(found.probs, truth.smoothed, atol=1e-12)

    data = hmm.core.read(y)
    plain = emission.gradient(emission.statistics(hmm.core.observations(data.values[:]), truth.smoothed))
    for corpus in LocalCorpus(data), LocalCorpus(data).suited_to(hmm.core):
        gradient = emission.gradient(corpus.expect(hmm.core, True).statistics["emission"])
        for own, expected in zip(leaves(gradient), leaves(plain), strict=True):
            assert_allclose(own, expected, rtol=1e-9, atol=1e-9)


def leaves(tree):
    return [leaf for each in tree.values() for leaf in (leaves(each) if isinstance(each, dict) else [each])]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("gamma", [5e-324, 1e-310, 1e-300, 1, 1e300]),
        ("log-normal", [1e-305, 1, 1e300]),
        ("t", [0.7 + 1e-9, 3, -1e6, 1e150]),
        ("von Mises", np.linspace(-2 * np.pi, 2 * np.pi, 1001)),
    ],
)
def test_the_ends_of_a_support(name, values):
    emission, log_pdf = FAMILIES[name]
    y = np.array(values, float)[:, None]
    expected = (
        (A - 1) * np.log(y) - y / B - A * np.log(B) - special.gammaln(A) if name == "gamma" else log_pdf(y)
    )
    assert_allclose(emission.log_density(values), expected, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("gamma", 0),
        ("t", np.inf),
        ("von Mises", 7),
        ("Poisson", 0.5),
        ("Bernoulli", 2),
        ("zeros and gamma", -1),
        ("autoregression", np.inf),
    ],
)
def test_a_bad_value_keeps_its_place(name, value):
    hmm = fb.HMM(START, MOVES, FAMILIES[name][0])
    y = np.ones(150_000)
    y[[100_001, 140_000]] = value
    for call in hmm.smooth, lambda y: fb.baum_welch(hmm, y, 1):
        with pytest.raises(fb.FwdbwdError, match="step 100001 "):
            call(y)


def test_a_subclass_with_its_own_density_does_not_inherit_the_kernel():
    class Flat(fb.Gamma):
        def log_pdf(self, x, covariates):
            return np.full((len(x), self.n_states), -2.0)

    assert fb.HMM(START, MOVES, Flat(A, B)).log_likelihood(np.ones(5000)) == pytest.approx(-10_000)


@pytest.mark.parametrize("kind", [np.bool, np.int8, np.float32, np.float64])
def test_binary_rows_of_any_type_and_layout(kind):
    rng = np.random.default_rng(0)
    probs, bits = rng.random((3, 4)), rng.random((2000, 4)) < 0.3
    truth = by_recursion(START, MOVES, stats.bernoulli.logpmf(bits[:, None], probs).sum(axis=2))
    hmm = fb.HMM(START, MOVES, fb.Bernoulli(probs))
    for x in (
        bits.astype(kind),
        np.asfortranarray(bits, kind),
        dict(zip("abcd", bits.T.astype(kind), strict=True)),
    ):
        assert_allclose(hmm.smooth(x).probs, truth.smoothed, atol=1e-12)
        expected = truth.smoothed.T @ bits / truth.smoothed.sum(axis=0)[:, None]
        assert_allclose(fb.baum_welch(hmm, x, 1).model.emission.probs, expected)


def test_a_t_too_far_out_to_be_squared():
    emission = FAMILIES["t"][0]
    assert_allclose(emission.log_density([1e160]), emission.log_density([1e150]) - (A + 1) * np.log(1e10))
