"""Fits from nothing and from labels."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdbwd as fb
from fwdbwd.learning import arguments, progress
from fwdbwd.learning.corpus import LocalCorpus
from tests.support.fitting import NOISE, T, X, assert_sound, described
from tests.support.places import shared_columns, shared_numbers

FULL = fb.Gaussian.using(covariance="full")


def returns():
    return np.diff(np.log(shared_numbers("sp500_daily.csv", "close")))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("data", "n_states", "emission", "best"),
    [
        (lambda: shared_numbers("earthquakes.csv", "count"), 2, fb.Poisson, -341.878701),
        (lambda: shared_numbers("earthquakes.csv", "count"), 3, fb.Poisson, -328.527483),
        (lambda: shared_numbers("earthquakes.csv", "count"), 4, fb.Poisson, -326.463498),
        (lambda: shared_numbers("geyser.csv", "waiting"), 2, fb.Gaussian, -1092.399468),
        (lambda: shared_numbers("geyser.csv", "waiting"), 3, fb.Gaussian, -1050.326250),
        (lambda: 100 * returns(), 2, fb.Gaussian, -5893.98535),
        (returns, 2, fb.Gaussian, -5893.98535 + 4024 * np.log(100)),
        (lambda: shared_numbers("speed.csv", "rt"), 2, fb.Gaussian, -88.730584),
    ],
)
def test_the_best_known_fits(data, n_states, emission, best, seed):
    fit = fb.fit(data(), n_states, emission, seed)
    assert fit.log_likelihood > best - 0.01
    assert fit.converged
    assert not fit.warnings


def test_lambda_phage_from_nothing(genome):
    fit = fb.fit(genome, 2, fb.Categorical)
    assert fit.log_likelihood == pytest.approx(-66678.07128, abs=0.01)
    assert list(np.flatnonzero(np.diff(fit.model.viterbi(genome).path)) + 2) == [
        177,
        22500,
        31225,
        33187,
        38366,
        46494,
    ]


def test_selection_on_the_earthquakes():
    table = fb.select(shared_numbers("earthquakes.csv", "count"), range(1, 4), fb.Poisson)
    assert_allclose(
        [table[2].aic, table[2].bic, table[3].aic, table[3].bic],
        [693.7574, 707.1216, 679.055, 708.4561],
        atol=1e-3,
    )
    assert table.best is table[2]
    assert "best by BIC" in str(table).splitlines()[2]


@pytest.mark.parametrize(
    ("x", "n_states", "emission"),
    [
        (T % 2, 3, fb.Gaussian),
        (T % 2, 3, fb.GaussianMixture),
        (np.zeros(50), 2, fb.Gaussian),
        (np.zeros(50), 2, fb.Poisson),
        ([1.0, 2.0], 2, fb.Gaussian),
        (np.where(T == 100, 1e4, X), 3, fb.Gaussian),
        *(
            (np.c_[X, np.ones(200)], 2, fb.Gaussian.using(covariance=kind))
            for kind in ("diagonal", "full", "tied")
        ),
        *((np.c_[X, 2 * X] * scale, 2, FULL) for scale in (1e7, 1e-7)),
        (np.c_[X, np.full(200, np.nan)], 2, FULL),
        (NOISE.reshape(10, 20), 2, FULL),
        (fb.Sequences.from_lengths(X, [1] * 200), 2, fb.Gaussian),
    ],
)
def test_awkward_data_gives_a_valid_model(x, n_states, emission):
    assert_sound(fb.fit(x, n_states, emission, n_starts=8), x)


def test_a_lone_outlier_gets_a_state_of_its_own_and_a_warning():
    fit = fb.fit(np.where(T == 100, 1e4, X), 3)
    assert_allclose(fit.model.emission.means, [0, 5, 1e4], atol=0.3)
    assert "state 2 has almost no spread on 1 step(s)" in fit.warnings[0]


@pytest.mark.parametrize("pattern", [T // 25 % 2, T % 2])
@pytest.mark.parametrize("emission", [fb.Gaussian, FULL])
def test_the_guard_against_collapse_leaves_a_healthy_fit_alone(pattern, emission):
    x = np.c_[NOISE, NOISE[::-1]] + 1e6 * pattern[:, None]
    fit = fb.fit(x, 2, emission)
    expected = [x[pattern == state].std(axis=0) for state in (0, 1)]
    assert_allclose(
        [described(fit.model.emission)[f"sd {d}"] for d in (1, 2)], np.transpose(expected), rtol=1e-6
    )
    assert not fit.warnings


@pytest.mark.parametrize(("n_states", "seed"), [(3, 0), (3, 1), (4, 3), (4, 6)])
def test_no_state_shrinks_onto_repeated_values(n_states, seed):
    fit = fb.fit(shared_numbers("geyser.csv", "duration"), n_states, seed=seed)
    assert np.sqrt(fit.model.emission.variances).min() > 0.05
    assert not fit.degenerate


@pytest.mark.parametrize("seed", range(20))
def test_states_come_in_order(seed):
    assert_allclose(
        fb.fit(NOISE + 5 * (T // 20 % 3), 3, seed=seed).model.emission.means, [0, 5, 10], atol=0.3
    )


def test_units_and_offset_change_nothing_and_a_seed_repeats():
    plain, moved = fb.fit(X, 3), fb.fit(X * 1e-6 + 7, 3)
    assert_allclose((moved.model.emission.means - 7) * 1e6, plain.model.emission.means, atol=1e-3)
    assert_array_equal(fb.fit(X, 3).history, plain.history)
    assert not fb.fit(X, 3, max_iter=1, tol=None).converged


def test_a_search_on_a_sample_sees_what_is_rare(monkeypatch):
    monkeypatch.setattr(arguments, "SAMPLE_ROWS", 2000)
    truth = fb.HMM([1, 0], [[0.9, 0.1], [0.1, 0.9]], fb.Categorical([[0.8, 0.2, 0], [0.1, 0.1, 0.8]], "abc"))
    letters = "".join(truth.simulate(30_000, seed=0).observations)
    x = letters[:500] + "z" + letters[500:]
    fit = fb.fit(x, 2, fb.Categorical)
    assert_sound(fit, x)
    assert_allclose(fit.model.emission.probs[:, :3], truth.emission.probs, atol=0.02)


def test_progress_shows_only_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_UNSEEN", 0)
    fb.fit(X, 2)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fb.fit(X, 2)
    assert "fitting 2 states" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.fit([], 2), "nothing to learn from"),
        (lambda: fb.fit([None, None], 2), "nothing to learn from"),
        (lambda: fb.fit([1, 2], 3), "only 2 observation"),
        (lambda: fb.fit(X, 0), "n_states is 0"),
        (lambda: fb.fit([1, np.inf], 1), "step 1 .* inf is not a finite"),
        (lambda: fb.fit([1, 1e200], 1), "step 1 .* too large"),
        (lambda: fb.fit(fb.Sequences([[1], [2, 0.5]]), 1, fb.Poisson), "sequence 1, step 1 .* not a count"),
        (lambda: fb.fit(X, 2, "gaussian"), "must be a family"),
        (lambda: fb.fit(X, 2, fb.Gaussian.using(covariances="full")), "no option 'covariances'"),
        (lambda: fb.baum_welch(fb.fit(X, 1).model, X, fixed=["rates"]), "'rates'; it must be one of"),
        (lambda: fb.select(X, 3), "must list the counts"),
        (lambda: fb.fit_supervised("ab", "x"), "states has 1 steps"),
        (lambda: fb.fit_supervised("ab", [None, None]), "no label"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        call()


def test_labels_give_the_counted_model():
    x, states = fb.Sequences(["aab", "bc"]), fb.Sequences(["xxy", "yx"])
    fit = fb.fit_supervised(x, states, pseudocount=0, unknown=False)
    assert fit.model.states == ("x", "y")
    assert_allclose(fit.model.initial, [0.5, 0.5])
    assert_allclose(fit.model.transition, [[0.5, 0.5], [1, 0]])
    assert_allclose(fit.model.emission.probs, [[2 / 3, 0, 1 / 3], [0, 1, 0]])
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(x).sum())
    smoothed = fb.fit_supervised(x, states).model
    assert list(smoothed.viterbi(["b", "b", "never seen"]).labels) == ["y", "y", "x"]


def test_a_few_labels_name_the_states_and_em_does_the_rest():
    names = np.where(T // 25 % 2, "a high", "b low").astype(object)
    fit = fb.fit_supervised(X, np.where(T % 30 == 0, names, None), fb.Gaussian)
    assert_allclose(
        fit.model.emission.means, [X[names == name].mean() for name in fit.model.states], atol=0.05
    )
    assert (np.diff(fit.history) >= 0).all()


def test_a_tagger():
    def read(name):
        table = shared_columns(name)
        lengths = np.unique(np.array(table["sentence"], int), return_counts=True)[1]
        return fb.Sequences.from_lengths(table["word"], lengths), table["upos"]

    tagger, (words, tags) = fb.fit_supervised(*read("ewt_dev.tsv")).model, read("ewt_test.tsv")
    assert (tagger.viterbi(words).labels == tags).mean() >= 0.86


def test_an_outlier_in_one_of_several_columns_is_not_called_degenerate():
    x = np.c_[np.where(T == 100, 1e4, X), NOISE[::-1]]
    for emission in fb.Gaussian, FULL:
        fit = fb.fit(x, 3, emission)
        assert_allclose(fit.model.emission.means[:, 0], [0, 5, 1e4], atol=0.3)
        assert not fit.degenerate


@pytest.mark.parametrize(("width", "distance", "is_kept"), [(1, 8, True), (4, 8, False), (4, 15, True)])
def test_a_lone_row_must_lie_further_out_in_more_columns(width, distance, is_kept):
    x = np.random.default_rng(0).normal(size=(200, width))
    x[100, 0] = distance
    spiked = fb.Gaussian([np.zeros(width), x[100]], [np.ones(width), np.full(width, 1e-3)])
    fit = fb.baum_welch(fb.HMM([1, 0], [[0.99, 0.01], [1, 0]], spiked), x)
    assert "almost no spread on 1 step(s)" in fit.warnings[0]
    assert fit.degenerate != is_kept


def test_a_redundant_column_changes_neither_the_fit_nor_the_choice_of_states():
    table = fb.select(np.c_[X, 1.8 * X + 32], range(1, 4), FULL)
    assert table.best is table[2]
    assert_allclose(
        table[2].model.emission.covariances[:, 0, 0], fb.fit(X, 2).model.emission.variances, rtol=1e-3
    )


def test_a_state_that_is_simply_off_is_kept():
    assert fb.select(np.where(T // 25 % 2, 5 + NOISE, 0), range(1, 3)).best.model.n_states == 2


def test_data_that_is_mostly_missing_keeps_its_units():
    x = np.full(150_000, np.nan)
    x[2500:2700] = X * 1e-3
    fit = fb.baum_welch(fb.fit(X * 1e-3, 2).model, x, 3, None)
    assert not fit._objective.spikes(fit.model.core, np.array([100.0, 100.0]), LocalCorpus(fb.Sequences([x])))


def test_a_column_may_have_the_name_of_a_part_of_the_chain():
    fit = fb.fit({"final": X}, 2, {"final": fb.Gaussian})
    assert fit.log_likelihood == pytest.approx(fb.fit(X, 2).log_likelihood)
    assert fit.n_parameters == 7


def test_labels_start_every_column():
    fit = fb.fit_supervised(
        {"n": [0, 2, 1, 2, 9, 8, 10, 9]}, ["lo", *[None] * 3, "hi", *[None] * 3], {"n": fb.Poisson}
    )
    assert_allclose(fit.model.emission.parts["n"].rates, [9, 1.25], atol=0.1)
