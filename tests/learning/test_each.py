"""A model for each sequence, and the kernel that climbs models of different data together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fwdbwd as fb
from fwdbwd.learning import each
from fwdbwd.learning.climbing.back_ends import ByFeatures, features_of
from fwdbwd.learning.climbing.loop import Runs, climb
from fwdbwd.learning.climbing.points import Models
from fwdbwd.learning.corpus import LocalCorpus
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


def several_sets(rng, n_models):
    """With gaps, and with lengths on both sides of the kernel's blocks."""
    sets = [rng.normal(size=(length, 2)) for length in (130, 65, 64, 33, 31, 20)]
    for x in sets:
        x[rng.random(x.shape) < 0.1] = np.nan
    models = [
        fb.HMM(
            rng.dirichlet(np.ones(3)),
            rng.dirichlet(np.full(3, 3), 3),
            fb.Gaussian(rng.normal(0, 0.5, (3, 2)), rng.uniform(1, 2, (3, 2))),
        )
        for _ in range(n_models)
    ]
    objectives = [fb.baum_welch(models[0], x, 0)._objective for x in sets]
    corpora = [LocalCorpus(models[0].core.read(x)) for x in sets]
    evaluate = ByFeatures(objectives, corpora, list(map(features_of, objectives, corpora)))
    batch = Models.of(evaluate.layout, [hmm.core for hmm in models])
    batch.owners[:] = rng.integers(len(sets), size=n_models)
    return sets, evaluate, batch


def numbers_of(model):
    return model.initial, model.transition.given, model.emission.means, model.emission.variances


def test_models_of_different_data_climb_as_the_textbook_says():
    sets, evaluate, batch = several_sets(np.random.default_rng(0), 50)
    runs = climb(evaluate, evaluate.objective.rough_axes, Runs.at(evaluate(batch)), 2, None)
    for place, owner in enumerate(batch.owners):
        model = numbers_of(batch.likes[place])
        for _ in range(2):
            model = textbook_update(sets[owner], *model)[1]
        assert runs.scores[place] == pytest.approx(textbook_update(sets[owner], *model)[0], rel=1e-11)
        reached = evaluate.layout.model(runs.values[place], runs.likes[place])
        for found, wanted in zip(numbers_of(reached), model, strict=True):
            assert_allclose(found, wanted, rtol=1e-8, atol=1e-12)


def test_a_state_too_narrow_for_the_features_goes_to_the_engine_and_harms_no_other():
    sets, evaluate, batch = several_sets(np.random.default_rng(1), 40)
    before, x = evaluate(batch), sets[batch.owners[7]]
    emission = fb.Gaussian([x[np.isfinite(x).all(axis=1)][0], [0, 0], [1, 1]], [[1e-18] * 2, [1, 1], [1, 1]])
    narrow = batch.likes[7].replace(emission=emission)
    batch.values[7] = evaluate.layout.row(narrow)
    after = evaluate(batch)
    assert after.scores[7] == pytest.approx(textbook_update(x, *numbers_of(narrow))[0], rel=1e-11)
    assert_array_equal(np.delete(after.updated, 7, axis=0), np.delete(before.updated, 7, axis=0))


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
