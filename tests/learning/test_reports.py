"""What a fit counts, keeps and reports."""

import copy
import pickle
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import fwdbwd as fb
from tests.support.fitting import NOISE, T, X

EVEN, STICKY = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]


def test_a_finished_model_is_no_checkpoint(tmp_path):
    path, start = tmp_path / "model.json", fb.HMM(EVEN, STICKY, fb.Gaussian([1, 4], [1, 1]))
    fb.fit(X, 2).model.save(path)
    before = path.read_text()
    for x in X, X + 1:
        with pytest.raises(fb.FwdbwdError, match="finished model"):
            fb.baum_welch(start, x, fixed=["means"], checkpoint=path)
        with pytest.raises(fb.FwdbwdError, match="finished model"):
            fb.fit(x, 2, checkpoint=path)
    assert path.read_text() == before


def test_a_pickled_fit_holds_no_observations():
    x = np.tile(X, 100)
    fit = fb.fit(x, 2, n_starts=2)
    pickled = pickle.dumps(fit)
    assert len(pickled) < 20_000
    assert not any(value.tobytes() in pickled for value in X)
    assert "Log-likelihood" in pickle.loads(pickled).summary()
    with pytest.raises(fb.FwdbwdError, match="holds no data"):
        pickle.loads(pickled).estimates()
    expected = copy.deepcopy(fit).estimates()[0]
    assert pickle.loads(pickle.dumps(fit)).estimates()[0] == expected


def test_equal_models_count_alike():
    class Plain(fb.Poisson):
        note: ClassVar = [0.5, 0.5]

    class Wrapped(fb.Poisson):
        def log_density(self, x):
            return super().log_density(x)

    def count(emission):
        return fb.baum_welch(fb.HMM(EVEN, STICKY, emission), T % 3 // 2, 3).n_parameters

    assert count(fb.Bernoulli([0, 0.7])) == count(fb.Categorical([[1, 0], [0.3, 0.7]])) == 4
    assert count(Plain([1, 2])) == count(Wrapped([1, 2])) == count(fb.Poisson([1, 2])) == 5


def test_pseudocounts_reach_every_probability():
    zeros = fb.HMM([1], [[1]], fb.ZeroInflated(fb.Gamma([1], [1]), [0.5]))
    x = np.where(T < 20, 0, np.exp(NOISE))
    for amount in 0, 1000:
        found = fb.baum_welch(zeros, x, pseudocount=amount).model.emission.zeros
        assert_allclose(found, (20 + amount) / (200 + 2 * amount), rtol=1e-5)
    mixture = fb.HMM([1], [[1]], fb.GaussianMixture([EVEN], [[0, 50]], 1))
    for amount in 0, 1000:
        found = fb.baum_welch(mixture, NOISE + 50 * (T < 20), pseudocount=amount).model.emission.weights
        assert_allclose(found[0, 1], (20 + amount) / (200 + 2 * amount))


def test_a_columns_name_changes_no_standard_error():
    def errors(name):
        return [each[2:6] for each in fb.fit({name: 1e6 * X, "y": NOISE[::-1]}, 2, n_starts=2).estimates()]

    assert_allclose(errors("angle"), errors("other"))


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_rounding_noise_is_not_the_resolution_of_the_data(covariance):
    def fitted(t):
        x = np.c_[np.sin(2 * np.pi * t / 7), np.cos(2 * np.pi * t / 7)]
        return fb.fit(x, 4, fb.Gaussian.using(covariance=covariance))

    t = np.arange(700)
    assert fitted(t).log_likelihood == pytest.approx(fitted(t % 7).log_likelihood, rel=1e-6)


def test_an_interval_is_on_its_quantitys_own_scale():
    truth = fb.HMM(
        [1, 0, 0], [[0.96, 0.02, 0.02], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]], fb.Gaussian([0, 2, 4], 1)
    )
    estimates = fb.baum_welch(truth, truth.simulate(300, seed=1).observations).estimates()
    moves = [each for each in estimates if each.name.startswith("to ") and not each.note]
    assert len(moves) > 4
    for each in moves:
        reach = 1.959964 * each.se / (each.value * (1 - each.value))
        expected = special.expit(special.logit(each.value) + np.array([-reach, reach]))
        assert_allclose([each.lower, each.upper], expected, rtol=1e-5)


@pytest.mark.parametrize("covariates", [(), "z"])
def test_a_weight_counts_a_sequence_so_many_times(covariates):
    parts = [{"x": X[rows], "z": NOISE[::-1][rows]} for rows in (slice(60), slice(60, 130), slice(130, 200))]
    options = {"covariates": covariates, "columns": "x", "n_starts": 4, "tol": 1e-9}
    weighted = fb.fit(fb.Sequences(parts, weights=[3, 0, 1]), 2, **options)
    repeated = fb.fit(fb.Sequences([parts[0]] * 3 + [parts[2]]), 2, **options)
    assert_allclose(
        [weighted.log_likelihood, weighted.bic], [repeated.log_likelihood, repeated.bic], rtol=1e-8
    )
    assert_allclose(*([each[2:4] for each in fit.estimates()[:4]] for fit in (weighted, repeated)), rtol=1e-4)
