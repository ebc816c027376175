import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import fwdbwd as fb
from tests.support.generators import EVIDENCE, random_evidence
from tests.support.ladder import assert_matches_reference
from tests.support.reference import by_enumeration, by_recursion


def matrices(jump, target):
    jump = np.asarray(jump, np.longdouble)[..., None, None]
    return (1 - jump) * np.eye(len(target)) + jump * np.asarray(target)


@pytest.mark.parametrize("rows", [None, 3, 40])
@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize("kind", ["one", "each", "zeros"])
def test_against_its_matrices(kind, evidence, rows, piece_rows, monkeypatch):
    if rows:  # so that few states take the pass for jumps too
        monkeypatch.setattr("fwdbwd.transitions.stay_or_jump._MOST_AS_A_MATRIX", 0)
    rng = np.random.default_rng([len(kind), EVIDENCE.index(evidence), rows or 0])
    if rows:
        piece_rows(rows)
    size, n_steps = rng.choice([1, 2, 5, 9, 50]), 70
    target = rng.dirichlet(np.ones(size))
    jump = rng.random() if kind == "one" else rng.random(n_steps - 1) ** 4
    if kind == "zeros":
        jump = rng.choice([0, 0, 1e-300, 1e-9, 0.3, 1], n_steps - 1, p=[0.3, 0.3, 0.2, 0.1, 0.09, 0.01])
        target[1::3] = 0
        target /= target.sum()
    arguments = {"initial": rng.dirichlet(np.ones(size)), "transition": matrices(jump, target)}
    parts = [random_evidence(evidence, n_steps, size, rng) for _ in range(rng.choice([1, 2]))]
    assert_matches_reference(arguments, parts, fb.Chain(arguments["initial"], fb.StayOrJump(jump, target)))


@pytest.mark.parametrize("size", [3, 12])
def test_few_states_learn_as_a_matrix_what_many_learn_by_their_jumps(size, monkeypatch):
    monkeypatch.setattr("fwdbwd.transitions.stay_or_jump._MOST_AS_A_MATRIX", 0)
    hmm = fb.HMM("stationary", fb.StayOrJump(0.3, np.ones(size) / size), fb.Poisson(2.0 ** np.arange(size)))
    x = hmm.simulate(300, seed=0).observations
    by_jumps = fb.baum_welch(hmm, x, 4, None).history
    monkeypatch.setattr("fwdbwd.transitions.stay_or_jump._MOST_AS_A_MATRIX", 20)
    hmm = fb.HMM("stationary", fb.StayOrJump(0.3, np.ones(size) / size), hmm.emission)
    assert_allclose(fb.baum_welch(hmm, x, 4, None).history, by_jumps, rtol=1e-10)


@pytest.mark.parametrize("rows", [None, 2])
def test_against_every_path(rows, piece_rows):
    if rows:
        piece_rows(rows)
    rng = np.random.default_rng(0)
    jump, evidence, initial = rng.random(4), rng.normal(size=(5, 3)), [0.2, 0.3, 0.5]
    chain, truth = (
        fb.Chain(initial, fb.StayOrJump(jump)),
        by_enumeration(initial, matrices(jump, [1 / 3] * 3), evidence),
    )
    assert_allclose(chain.smooth(evidence).probs, truth.smoothed, atol=1e-14)
    assert chain.viterbi(evidence).log_prob == pytest.approx(truth.best_log_prob)
    paths = chain.sample_paths(evidence, 40_000, seed=0)
    for t in range(4):
        pairs = np.bincount(paths[:, t] * 3 + paths[:, t + 1], minlength=9) / len(paths)
        assert_allclose(pairs, truth.pairwise[t].ravel(), atol=0.01)


def test_a_lagged_stream():
    rng = np.random.default_rng(0)
    target, evidence = rng.dirichlet(np.ones(4)), rng.normal(size=(12, 4))
    found = fb.Chain(target, fb.StayOrJump(0.2, target)).stream(lag=3).update(evidence)
    for t, row in enumerate(found):
        assert_allclose(row, by_recursion(target, matrices(0.2, target), evidence[: t + 4]).smoothed[t])


def test_no_main_call_makes_a_square_array(tmp_path):
    size, rng = 20_000, np.random.default_rng(0)
    target = rng.dirichlet(np.ones(size))
    tracemalloc.start()
    try:
        hmm = fb.HMM("stationary", fb.StayOrJump(0.1, target), fb.Gaussian(np.arange(size), 0.1))
        drawn = hmm.simulate(40, seed=0)
        x = drawn.observations
        assert (abs(hmm.smooth(x).path - drawn.states) <= 1).all()
        assert (
            hmm.path_log_prob(x, hmm.viterbi(x).path)
            > hmm.path_log_prob(x, hmm.sample_paths(x, seed=0)[0]) - 1e-9
        )
        assert_allclose(hmm.forecast(x, 300).probs[-1], target, atol=1e-12)
        assert_allclose(hmm.stream().update(x), hmm.filter(x).probs)
        assert np.isfinite(hmm.pseudo_residuals(x)).all()
        fit = fb.baum_welch(hmm, x, max_iter=2, fixed=["emission", "target"])
        assert fit.log_likelihood > hmm.log_likelihood(x)
        fit.model.save(tmp_path / "model.json")
        assert "jump" in str(fb.load(tmp_path / "model.json"))
        assert tracemalloc.get_traced_memory()[1] < size**2
    finally:
        tracemalloc.stop()


def test_a_rate_over_distances_is_fitted_as_scipy_fits_it():
    rng = np.random.default_rng(0)
    gaps, emission = rng.exponential(2, 300) * (rng.random(300) < 0.9), fb.Gaussian([0, 2, 4], 1)
    truth = fb.HMM("stationary", fb.StayOrJump(0.1, [0.2, 0.3, 0.5], distance="gap"), emission)
    x = {"y": truth.simulate(300, seed=1, covariates={"gap": gaps}).observations, "gap": gaps}
    evidence = stats.norm.logpdf(x["y"][:, None], [0, 2, 4])

    def misfit(free):
        target = special.softmax([0, *free[1:]])
        return -by_recursion(
            target, matrices(-np.expm1(-np.exp(free[0]) * gaps[1:]), target), evidence
        ).log_likelihood

    best = optimize.minimize(misfit, [-2, 0, 0])
    options = {"initial": "stationary", "fixed": {"means": [0, 2, 4], "variances": 1}, "n_starts": 2}
    fit = fb.fit(x, 3, transition=fb.StayOrJump.using(distance="gap"), **options)
    assert (fit.log_likelihood, fit.n_parameters) == (pytest.approx(-best.fun, abs=1e-5), 3)
    assert fit.model.transition.jump == pytest.approx(np.exp(best.x[0]), rel=1e-2)


def test_without_a_target_it_stays_uniform(tmp_path):
    hmm = fb.HMM("stationary", fb.StayOrJump(0.3), fb.Gaussian([0, 3, 6], 1))
    x = hmm.replace(transition=fb.StayOrJump(0.1)).simulate(5000, seed=0).observations
    fit = fb.baum_welch(hmm, x, fixed=["emission"])
    fit.model.save(tmp_path / "model.json")
    loaded = fb.load(tmp_path / "model.json")
    assert (fit.n_parameters, loaded.transition.target) == (1, None)
    assert loaded.transition.jump == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.StayOrJump(1.5), "jump is 1.5"),
        (lambda: fb.StayOrJump(0.1, [0.5, 0.6]), "sums to 1.1"),
        (lambda: fb.Chain("stationary", fb.StayOrJump(0.1)), "how many states"),
        (lambda: fb.Chain([1, 0], fb.StayOrJump([0.1, 0.2])).smooth(np.zeros((5, 2))), "right for 3 steps"),
        (
            lambda: fb.fit([1.0, 2, 3], 2, transition=fb.StayOrJump, allowed="left-to-right"),
            "takes no allowed",
        ),
        (
            lambda: fb.HMM([1, 0], fb.StayOrJump(1, distance="d"), fb.Poisson([1, 2])).smooth(
                {"y": [1, 2], "d": [0, -4]}
            ),
            "distance from the row before",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        call()


@pytest.mark.parametrize("seed", range(10))
def test_tied_paths_are_settled_as_for_a_matrix(seed):
    evidence = np.where(np.random.default_rng(seed).random((200, 11)) < 0.8, 0.0, -7)
    initial = np.ones(11) / 11
    expected = fb.Chain(initial, matrices(0.01, initial).astype(float)).viterbi(evidence).path
    assert (fb.Chain(initial, fb.StayOrJump(0.01)).viterbi(evidence).path == expected).all()


def test_a_chain_takes_its_evidence_beside_the_distances():
    evidence, gaps = np.random.default_rng(0).normal(size=(4, 3)), np.array([np.nan, 1, 0, 2])
    chain = fb.Chain([1, 0, 0], fb.StayOrJump(0.3, distance="cM"))
    truth = by_recursion([1, 0, 0], matrices(-np.expm1(-0.3 * gaps[1:]), [1 / 3] * 3), evidence)
    assert_allclose(chain.smooth({"evidence": evidence, "cM": gaps}).probs, truth.smoothed)


def test_the_units_of_distance_make_no_difference_and_a_first_row_needs_none(piece_rows):
    piece_rows(300)
    rng = np.random.default_rng(0)
    y, gaps = np.repeat(rng.integers(2, size=16), 25) * 2 + rng.normal(size=400), rng.uniform(0.5, 1.5, 400)
    gaps[0] = np.nan
    options = {"initial": "stationary", "transition": fb.StayOrJump.using(distance="d"), "n_starts": 2}
    near, far = (fb.fit(fb.Sequences([{"y": y, "d": gaps * unit}] * 2), 2, **options) for unit in (1, 1e6))
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-4)
    assert far.model.transition.jump * 1e6 == pytest.approx(near.model.transition.jump, rel=1e-2)
