"""A model for each sequence, and the kernel that climbs models of different data together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fwdbwd as fb
from fwdbwd.learning import each
from fwdbwd.learning.search.packed import Climber, Crowd
from tests.support.fitting import X, assert_sound
from tests.support.reference import by_recursion

TRUTH = fb.HMM(np.ones(3) / 3, 0.9 * np.eye(3) + 0.1 / 3, fb.Gaussian([0, 2, 4], [1, 1, 1]))
TRACES = [TRUTH.simulate(30 + 37 * seed % 300, seed).observations for seed in range(40)]


def textbook_update(x, initial, moves, means, variances):
    """The model's score, and the next model."""
    evidence = np.nansum(stats.norm.logpdf(x[:, None], means, np.sqrt(variances)), axis=2)
    found = by_recursion(initial, moves, evidence)
    links = found.pairwise.sum(axis=0)
    weights = found.smoothed[:, :, None] * ~np.isnan(x[:, None])
    means = np.nansum(weights * x[:, None], axis=0) / weights.sum(axis=0)
    variances = np.nansum(weights * (x[:, None] - means) ** 2, axis=0) / weights.sum(axis=0)
    return found.log_likelihood, (found.smoothed[0], links / links.sum(axis=1)[:, None], means, variances)


def climber_and_models(rng, n_models):
    """For sets with gaps, whose lengths lie on both sides of the kernel's blocks."""
    sets = [rng.normal(size=(length, 2)) for length in (130, 65, 64, 33, 31, 20)]
    for x in sets:
        x[rng.random(x.shape) < 0.1] = np.nan
    opens = (np.arange(130) == 0).astype(np.uint8)
    climber = Climber(sets, opens, np.full((len(sets), 3, 2), 1e-20), np.ones((3, 3), bool))
    crowd = Crowd(
        rng.dirichlet(np.ones(3), n_models),
        rng.dirichlet(np.full(3, 3), (n_models, 3)),
        rng.normal(0, 0.5, (n_models, 3, 2)),
        rng.uniform(1, 2, (n_models, 3, 2)),
    )
    return sets, climber, climber.packed(crowd, rng.integers(len(sets), size=n_models))


@pytest.mark.parametrize("tol", [-np.inf, 0.5])
def test_models_of_different_data_climb_as_the_textbook_says(tol):
    sets, climber, models = climber_and_models(np.random.default_rng(0), 50)
    reached, scores, counts = climber.histories(models, 4, tol)
    assert (len(set(counts)) > 1) == (tol > 0)
    for place, owner in enumerate(models.owners):
        expected = []
        following = climber.crowd_of(models.numbers).taken(place)
        while len(expected) < 5 and (np.diff(expected) > tol).all():
            model = following
            score, following = textbook_update(sets[owner], *model)
            expected.append(score)
        assert_allclose(scores[place, : counts[place]], expected, rtol=1e-11)
        for found, wanted in zip(climber.crowd_of(reached.numbers).taken(place), model, strict=True):
            assert_allclose(found, wanted, rtol=1e-8, atol=1e-12)


def test_a_model_that_the_kernel_cannot_vouch_for_stays_as_it_is_and_harms_no_other():
    _, climber, models = climber_and_models(np.random.default_rng(1), 40)
    before = climber.climbed(models, 3, 0.0)
    climber.crowd_of(models.numbers).moves[7] = [1, 0, 0]
    after = climber.climbed(models, 3, 0.0)
    assert np.isnan(after.scores[7])
    assert_array_equal(after.numbers[7], models.numbers[7])
    assert_array_equal(np.delete(after.sums, 7, axis=0), np.delete(before.sums, 7, axis=0))


def test_a_fit_depends_on_no_other_sequence_and_on_no_thread(monkeypatch):
    def figures(fits):
        return [(fit.log_likelihood, *fit.model.emission.means, fit.n_at_best) for fit in fits]

    expected = figures(fb.fit_each(TRACES, 3))
    assert figures(fb.fit_each([x], 3)[0] for x in TRACES[:6]) == expected[:6]
    monkeypatch.setattr(each, "_BATCH_COST", 200_000)
    for n_threads in "1", "2":
        monkeypatch.setenv("FWDBWD_NUM_THREADS", n_threads)
        assert figures(fb.fit_each(TRACES[::-1], 3)) == expected[::-1]


def test_each_fit_is_at_least_as_high_as_a_climb_from_the_truth():
    for x, fit in zip(TRACES, fb.fit_each(TRACES, 3), strict=True):
        assert_sound(fit, x)
        assert fit.converged
        assert not fit.degenerate
        from_truth = fb.baum_welch(TRUTH, x)
        assert from_truth.degenerate or fit.log_likelihood > from_truth.log_likelihood - 0.01


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order_by": "variances", "states": ["a", "b"]},
        {"tied": {"variances": True}},
        {"allowed": "left-to-right"},
        {"initial": "stationary"},
        {"pseudocount": 1},
        {"emission": fb.StudentT},
    ],
    ids=str,
)
def test_on_clear_data_each_fit_is_that_of_a_single_search(options):
    parts = [X[:50], np.tile(X, 45) if not options else X, 1e6 - 1e3 * X[50:]]
    frame = pd.DataFrame({"id": np.repeat(list("abc"), list(map(len, parts))), "y": np.concatenate(parts)})
    alone = [fb.fit(part, 2, n_starts=4, **options) for part in parts]
    for data in parts, fb.Sequences.from_frame(frame, by="id"):
        for fit, expected, x in zip(fb.fit_each(data, 2, **options), alone, parts, strict=True):
            assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)
            assert (fit.model.states, fit.n_parameters) == (expected.model.states, expected.n_parameters)
            assert_allclose(fit.model.smooth(x).probs, expected.model.smooth(x).probs, atol=1e-3)


def test_a_sequence_whose_starts_all_collapse_gets_a_search_of_its_own():
    parts = [TRACES[5], np.tile([0.0, 0, 0, 1], 10), np.ones(30), np.round(TRACES[3] / 3)]
    for x, fit in zip(parts, fb.fit_each(parts, 3), strict=True):
        alone = fb.fit(x, 3, n_starts=4)
        assert (not fit.degenerate, fit.log_likelihood) >= (not alone.degenerate, alone.log_likelihood - 0.01)


def test_sequences_too_wide_for_a_batch_are_fitted_singly(monkeypatch):
    for most in 0, 100:
        monkeypatch.setattr(each, "_MOST_VALUES", most)
        found = [fit.log_likelihood for fit in fb.fit_each([X, X[:60]], 2)]
        assert found == pytest.approx([fb.fit(x, 2).log_likelihood for x in (X, X[:60])], abs=1e-5)


def test_an_error_names_its_sequence(monkeypatch):
    monkeypatch.setattr(each, "_BATCH_COST", 200_000)
    with pytest.raises(fb.FwdbwdError, match=r"sequence 40: .*only 1 obs"):
        fb.fit_each([*TRACES, [1.0]], 2)
    with pytest.raises(fb.StepError, match="sequence 1"):
        fb.fit_each([[1, 2, 3], [1, -2, 3]], 1, fb.Poisson)
    with pytest.raises(TypeError, match=r"fit_each.*n_strats"):
        fb.fit_each(TRACES, 2, n_strats=8)
