"""allowed, fixed and tied: against SciPy's maximisation of a plain likelihood, and in hard searches."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import fwdbwd as fb
from tests.support.fitting import X, assert_gradient_is_right

THIRDS = np.full(3, 1 / 3)
MOVES = np.array([[0.8, 0.15, 0.05], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7]])
NORMAL = fb.HMM(THIRDS, MOVES, fb.Gaussian([0, 3, 6], [1, 2, 1]))
Y = NORMAL.simulate(150, seed=0).observations
POSITIVE = fb.HMM(THIRDS, MOVES, fb.Gamma([4, 4, 4], [0.2, 1, 5])).simulate(150, seed=0).observations
PAIRS = np.c_[Y, 0.5 * Y + np.random.default_rng(0).normal(size=150)]
SYMBOLS = np.digitize(Y, [1.5, 4.5])
OFF_DIAGONAL = ~np.eye(3, dtype=bool)


def plain_log_likelihood(initial, transition, log_evidence):
    total, probs = 0, np.asarray(initial)
    for row in np.exp(log_evidence):
        probs = probs * row
        total += np.log(probs.sum())
        probs = probs / probs.sum() @ transition
    return total


def with_moves(off_diagonal):
    matrix = np.zeros((3, 3))
    matrix[OFF_DIAGONAL] = off_diagonal
    return matrix + np.diag(1 - matrix.sum(axis=1))


def normal(means, log_sds):
    return stats.norm.logpdf(Y[:, None], means, np.exp(log_sds))


def correlated(means, log_a, b, log_c):
    factor = np.array([[np.exp(log_a), 0], [b, np.exp(log_c)]])
    return np.transpose([stats.multivariate_normal(mean, factor @ factor.T).logpdf(PAIRS) for mean in means])


def small(p):
    return special.expit(p) / 2


ONE_RATE = {"transition": True}
# The arguments of a fit; the matrix and log-evidence as a function of free numbers; and where SciPy starts.
CASES = {
    "one rate and one variance": (
        {"x": Y, "tied": ONE_RATE | {"variances": True}},
        lambda p: (with_moves(small(p[0])), normal(p[1:4], p[4])),
        [-1, 0, 3, 6, 0],
    ),
    "a zero mean, and moves that share across unlike rows": (
        {
            "x": Y,
            "fixed": {"means": [0, None, None]},
            "tied": {"transition": ["a", "b", "b", None, "b", "a"]},
        },
        lambda p: (with_moves(small(p[[0, 1, 1, 2, 1, 0]])), normal([0, *p[3:5]], p[5:8])),
        [-1, -1, -1, 3, 6, 0, 0, 0],
    ),
    "neighbours only, with one move fixed": (
        {
            "x": Y,
            "allowed": abs(np.arange(3) - np.arange(3)[:, None]) < 2,
            "fixed": {"transition": [[None] * 3, [0.3, None, None], [None] * 3], "variances": 1.5},
        },
        lambda p: (
            with_moves([small(p[0]), 0, 0.3, small(p[1]), 0, small(p[2])]),
            normal(p[3:], np.log(1.5) / 2),
        ),
        [-1, -1, -1, 2, 6, 0],
    ),
    "a shared gamma shape": (
        {"x": POSITIVE, "emission": fb.Gamma, "tied": ONE_RATE | {"shapes": True}},
        lambda p: (
            with_moves(small(p[0])),
            stats.gamma.logpdf(POSITIVE[:, None], np.exp(p[1]), 0, np.exp(p[2:])),
        ),
        [-1, 1, -1.5, 0, 1.5],
    ),
    "one of two correlated means fixed, and tied matrices": (
        {
            "x": PAIRS,
            "emission": fb.Gaussian.using(covariance="full"),
            "fixed": {"means": [[0.5, None], [None, None], [None, None]]},
            "tied": ONE_RATE | {"covariances": True},
        },
        lambda p: (with_moves(small(p[0])), correlated(np.append(0.5, p[1:6]).reshape(3, 2), *p[6:])),
        [-1, 0, 3, 1.5, 6, 3, 0, 0.5, 0],
    ),
    "one error rate for all symbols": (
        {
            "x": SYMBOLS,
            "emission": fb.Categorical,
            "tied": ONE_RATE | {"probs": np.where(OFF_DIAGONAL, "wrong", "right")},
        },
        lambda p: (with_moves(small(p[0])), np.log(with_moves(small(p[1]))).T[SYMBOLS]),
        [-1, -2],
    ),
    "a slope that does not switch": (
        {
            "x": {"y": Y, "z": 100 + np.cos(np.arange(150))},
            "emission": fb.Regression.using(covariates="z"),
            "tied": ONE_RATE | {"slopes.z": True, "variances": True},
        },
        lambda p: (with_moves(small(p[0])), normal(p[1:4] + p[4] * np.cos(np.arange(150))[:, None], p[5])),
        [-1, 0, 3, 6, 0, 0],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_constrained_fit_against_scipy(name):
    arguments, unpack, start = CASES[name]
    best = optimize.minimize(lambda p: -plain_log_likelihood(THIRDS, *unpack(p)), start, tol=1e-6)
    fit = fb.fit(n_states=3, initial=THIRDS, **arguments)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-5)
    assert fit.n_parameters == len(start)
    assert fit.converged
    assert (np.diff(fit.history) >= 0).all()
    assert_allclose(fit.model.transition, unpack(best.x)[0], atol=1e-3)
    constraints = {key: arguments[key] for key in ("allowed", "fixed", "tied") if key in arguments}
    assert_gradient_is_right(fit.model, arguments["x"], **constraints)


def test_standard_errors_under_constraints_against_a_plain_hessian():
    arguments = CASES["one rate and one variance"][0]
    fit = fb.fit(n_states=3, initial=THIRDS, **arguments)
    model = fit.model
    peak = np.array([model.transition[0, 1], *model.emission.means, np.sqrt(model.emission.variances[0])])

    def at(p):
        return plain_log_likelihood(THIRDS, with_moves(p[0]), normal(p[1:4], np.log(p[4])))

    steps = 1e-4 * np.eye(5)
    hessian = [
        [at(peak + a + b) - at(peak + a - b) - at(peak - a + b) + at(peak - a - b) for a in steps]
        for b in steps
    ]
    expected = np.sqrt(np.diag(np.linalg.inv(-np.array(hessian) / 4e-8)))
    found = {(each.name, each.state): each for each in fit.estimates()}
    keys = ("to 1", 0), ("mean", 0), ("mean", 1), ("mean", 2), ("sd", 2)
    assert_allclose([found[key].se for key in keys], expected, rtol=1e-3)
    assert found["to 1", 1].se == pytest.approx(2 * expected[0], rel=1e-3)
    assert found["initial", 0].note == "fixed"


def test_baum_welch_brings_its_model_into_line():
    options = {
        "allowed": np.triu(np.ones((3, 3))),
        "initial": [1, 0, 0],
        "fixed": {"means": [-1, None, None]},
    }
    model = fb.baum_welch(NORMAL, np.sort(Y), 0, tied={"variances": True}, **options).model
    assert_allclose(model.transition, np.triu(MOVES) / np.triu(MOVES).sum(axis=1, keepdims=True))
    assert_allclose([*model.initial, *model.emission.means], [1, 0, 0, -1, 3, 6])
    assert_allclose(model.emission.variances, 4 / 3)


def reaches_the_truth(truth, x, n_seeds=3, n_starts=32, **arguments):
    """From each seed, a fit from nothing is as good as EM from the truth under the same constraints."""
    recipe = arguments.pop("emission", fb.Gaussian)
    floor = fb.baum_welch(truth, x, **arguments).log_likelihood
    fits = [
        fb.fit(x, truth.n_states, recipe, seed, n_starts=n_starts, **arguments) for seed in range(n_seeds)
    ]
    assert min(fit.log_likelihood for fit in fits) > floor - 0.01
    return fits[0]


@pytest.mark.parametrize("seed", range(4))
def test_no_start_of_a_search_makes_a_forbidden_move(seed):
    x = (
        fb.HMM([1, 0, 0], 0.7 * np.eye(3) + 0.1, fb.Gaussian([0, 3, 6], [1, 1, 1]))
        .simulate(300, 0)
        .observations
    )
    allowed = np.array([[1, 1, 1], [1, 1, 1], [0, 1, 1]], bool)
    assert fb.fit(x, 3, seed=seed, allowed=allowed).model.transition[2, 0] == 0


def onward(size, stay):
    return stay * np.eye(size) + (1 - stay) * np.eye(size, k=1) + (1 - stay) * np.diag(np.eye(size)[-1])


def test_a_left_to_right_word_model():
    means = np.random.default_rng(0).normal(0, 2, (6, 3))
    truth = fb.HMM(np.eye(6)[0], onward(6, 0.85), fb.Gaussian(means, np.ones((6, 3))))
    words = fb.Sequences([truth.simulate(45, seed).observations for seed in range(25)])
    fit = reaches_the_truth(truth, words, allowed="left-to-right", initial=np.eye(6)[0])
    assert_allclose(fit.model.emission.means, means, atol=0.5)
    assert_array_equal(fit.model.transition > 0, truth.transition > 0)


@pytest.mark.parametrize(("scale", "n_seeds", "n_starts"), [(1, 2, 32), (100, 1, 1)])
def test_change_points(scale, n_seeds, n_starts):
    lengths, means = scale * np.array([300, 40, 120, 25, 200]), [2, 0, 2, 5, 1]
    x = np.random.default_rng(0).normal(np.repeat(means, lengths))
    truth = fb.HMM(np.eye(5)[0], onward(5, 0.99), fb.Gaussian(means, np.ones(5)))
    options = {"allowed": "left-to-right", "initial": np.eye(5)[0], "tied": {"variances": True}}
    fit = reaches_the_truth(truth, x, n_seeds, n_starts, **options)
    assert_allclose(np.bincount(fit.model.viterbi(x).path), lengths, atol=8)


def test_a_short_stage_that_the_sample_misses(monkeypatch):
    monkeypatch.setattr("fwdbwd.learning.arguments.SAMPLE_ROWS", 320)
    x = np.random.default_rng(0).normal(np.repeat([0, 4, 0], [2450, 30, 2520]))
    fit = fb.fit(x, 3, allowed="left-to-right", initial=[1, 0, 0], tied={"variances": True}, n_starts=2)
    assert_allclose(np.bincount(fit.model.viterbi(x).path), [2450, 30, 2520], atol=2)


def test_a_lone_count_that_the_cut_by_time_misses(monkeypatch):
    monkeypatch.setattr("fwdbwd.learning.arguments.SAMPLE_ROWS", 320)
    monkeypatch.setattr("fwdbwd.learning.search.finalists._CUT_ROWS", 700)
    x = np.zeros(2060, int)
    x[1001] = 5
    fit = fb.fit(x, 2, fb.Poisson, allowed="left-to-right", n_starts=2)
    assert fit.log_likelihood >= stats.poisson.logpmf(x, x.mean()).sum() - 1e-3


@pytest.mark.parametrize(("labels", "n_parameters"), [(np.False_, 14), (0, 14), (np.True_, 12)])
def test_a_tie_is_switched_by_any_truth_value(labels, n_parameters):
    assert fb.baum_welch(NORMAL, Y, 0, tied={"variances": labels}).n_parameters == n_parameters


def test_an_absorbing_state_keeps_the_users_order():
    moves = np.array([[0.8, 0.15, 0.05], [0.2, 0.75, 0.05], [0, 0, 1]])
    truth = fb.HMM([0.5, 0.5, 0], moves, fb.Gaussian([3, 7, -1], [1, 1, 1]))
    x = fb.Sequences([truth.simulate(25, seed).observations for seed in range(30)])
    assert_allclose(reaches_the_truth(truth, x, allowed=moves > 0).model.emission.means, [3, 7, -1], atol=0.3)


def test_zero_means_leave_the_states_in_order_of_their_spread():
    truth = fb.HMM(THIRDS, 0.95 * np.eye(3) + 0.05 / 3, fb.Gaussian([0, 0, 0], [0.1, 1, 10]))
    fit = reaches_the_truth(truth, truth.simulate(1500, seed=0).observations, fixed={"means": 0})
    assert_array_equal(fit.model.emission.means, 0)
    assert_allclose(fit.model.emission.variances, [0.1, 1, 10], rtol=0.25)


def test_an_emission_tied_between_states():
    cycle = 0.9 * np.eye(4) + 0.1 * np.roll(np.eye(4), 1, axis=1)
    truth = fb.HMM(np.full(4, 0.25), cycle, fb.Gaussian([0, 4, 0, -4], np.ones(4)))
    tied = dict.fromkeys(["means", "variances"], "abac")
    fit = reaches_the_truth(truth, truth.simulate(800, seed=0).observations, allowed=cycle > 0, tied=tied)
    assert fit.n_parameters == 3 + 4 + 6


def test_select_and_a_checkpoint_keep_the_constraints(tmp_path):
    x, options = np.sort(X), {"allowed": "left-to-right", "tied": {"variances": True}, "n_starts": 4}
    assert [fit.n_parameters for fit in fb.select(x, [1, 2, 3], **options)] == [2, 5, 8]
    first = fb.fit(x, 3, checkpoint=tmp_path / "kept.json", **options)
    again = fb.fit(x, 3, checkpoint=tmp_path / "kept.json", **options)
    assert (again.history[0], again.n_parameters) == (pytest.approx(first.log_likelihood), 8)
    with pytest.raises(fb.FwdbwdError, match="other fixed parts"):
        fb.fit(x, 3, checkpoint=tmp_path / "kept.json")


def test_the_command_takes_constraints(command):
    data = "y\n" + "\n".join(map(str, Y))
    options = '--allowed "1,1,0;1,1,1;0,1,1" --fixed means=0,_,_ --tied variances --tied transition=a,b,b,a'
    assert command(f"fit data.csv --states 3 --initial 1,0,0 {options} -o fit.json", data).code == 0
    expected = fb.fit(
        Y,
        3,
        initial=[1, 0, 0],
        allowed=[[1, 1, 0], [1, 1, 1], [0, 1, 1]],
        fixed={"means": [0, None, None]},
        tied={"variances": True, "transition": list("abba")},
    )
    assert fb.load("fit.json").log_likelihood(Y) == pytest.approx(expected.log_likelihood)
    assert command("fit data.csv --start fit.json --fixed means --tied variances -o again.json").code == 0
    assert_array_equal(fb.load("again.json").emission.means, fb.load("fit.json").emission.means)
    assert "nothing after the =" in command("fit data.csv --states 3 --fixed means=").err
    for word, n_variances in ("yes", 1), ("True", 1), ("false", 3):
        assert command(f"fit data.csv --states 3 --tied variances={word} -o {word}.json").code == 0
        assert len(set(fb.load(f"{word}.json").emission.variances)) == n_variances
    assert "--fixed is 'mean'; it must be one of" in command("fit data.csv --states 3 --fixed mean=0").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fixed": {"mean": 0}}, "one of 'initial', 'transition', 'means', 'variances'"),
        ({"emission": {"y": fb.Gaussian}, "tied": {"means": True}}, "'y.means', 'y.variances'"),
        ({"fixed": ["means"]}, "no values to hold"),
        ({"fixed": np.zeros(3)}, "no values to hold"),
        ({"fixed": {"means": True}}, "has no values to hold"),
        ({"fixed": {"initial": [0, 0, 1]}, "initial": [1, 0, 0]}, "disagree"),
        (
            {"emission": [fb.Gaussian, fb.StudentT, fb.Gaussian], "fixed": {"means": [0, 3, 6]}},
            "state 1, whose family has no such parameter",
        ),
        ({"emission": [fb.Gaussian, fb.Gaussian, fb.Exactly]}, "Exactly needs its value"),
        (
            {"covariates": "z", "allowed": "left-to-right", "fixed": {"slopes": np.eye(3, k=-1)[..., None]}},
            "the move from 1 to 0, which is not allowed",
        ),
        ({"fixed": {"means": [0, 1]}}, "has shape (2,); it must be (3,)"),
        ({"fixed": {"variances": -1}}, "must be above 0"),
        ({"fixed": {"means": [0, 1, 2]}, "tied": {"means": True}}, "fixed at different values"),
        ({"fixed": {"transition": [[0.9, 0.3, None]] * 3}}, "sums to 1.2"),
        ({"fixed": {"transition": MOVES}, "allowed": "left-to-right"}, "not allowed"),
        ({"tied": {"transition": [0, 1]}}, "each of the 6 allowed moves"),
        (
            {"tied": ONE_RATE, "allowed": [[0, 1, 0], [1, 0, 1], [0, 1, 1]]},
            "no way for every row to sum to 1",
        ),
        ({"tied": ["means"]}, "must be a dict"),
        ({"allowed": np.eye(2)}, "allowed has shape (2, 2)"),
        ({"allowed": MOVES}, "True or False"),
        ({"allowed": np.eye(3, k=1)}, "leaves state 2 no move"),
        ({"initial": [1, 0]}, "initial has shape (2,)"),
        ({"transition": MOVES}, "for given values, fixed="),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(fb.FwdbwdError, match=re.escape(message)):
        fb.fit({"y": Y, "z": PAIRS[:, 1]} if "covariates" in arguments else {"y": Y}, 3, **arguments)


def test_select_holds_a_start_over_all_counts():
    x = np.repeat([0.0, 5], 40) + np.random.default_rng(0).normal(size=80)
    fits = fb.select(x, [1, 2, 3], allowed="left-to-right", initial=[1, 0], n_starts=2)
    assert [fit.model.initial.tolist() for fit in fits] == [[1], [1, 0], [1, 0, 0]]


def test_a_forbidden_move_has_no_parameter_in_a_kind_of_ones_own():
    class Odds(fb.Transition):
        odds = fb.Parameter(fb.Real(), state_axes=2)

        def log_odds(self, covariates):
            return self.odds

    hmm = fb.HMM([1, 0, 0], Odds(np.zeros((3, 3))), fb.Gaussian([0, 1, 2], 1))
    fixed = {"odds": np.where(np.eye(3), 0, np.nan), "emission": True}
    assert fb.baum_welch(hmm, [0.0, 1, 2], 0, fixed=fixed, allowed="left-to-right").n_parameters == 2
