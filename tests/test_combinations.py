"""Every kind of transition with each kind of emission, under each constraint, in every call.

A cell works, and is held against a plain recursion where there is one; or it is refused with its reason.
A new kind of transition or emission gets a row in TRANSITIONS or EMISSIONS.
"""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse, special, stats

import fwdbwd as fb
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.intervals.sandwich import row_log_likelihoods
from tests.support.fitting import assert_gradient_is_right
from tests.support.own_parts import Logistic, Restless
from tests.support.reference import by_recursion

N = 60
rng = np.random.default_rng(0)
Z = rng.normal(size=N)
START, STOPS = np.array([0.5, 0.3, 0.2]), np.array([0.001, 0.002, 0.003])
MOVES = np.array([[0.7, 0.2, 0.1], [0.15, 0.7, 0.15], [0.1, 0.2, 0.7]])
NEAR = abs(np.arange(3) - np.arange(3)[:, None]) < 2
BANDED = MOVES * NEAR / (MOVES * NEAR).sum(axis=1, keepdims=True)
EACH = rng.dirichlet([4, 4, 4], (N, 3))
LEVELS, SLOPES = np.log(MOVES / 0.7), rng.normal(0, 0.5, (3, 3)) * (1 - np.eye(3))
LEAVING = np.array([[-1.5, 0.5], [-1.5, -0.5], [-1, 0.2]])
BY_LOGIT = special.softmax(LEVELS + SLOPES * Z[:, None, None], axis=2)
BY_NEAR_LOGIT = BY_LOGIT * NEAR / (BY_LOGIT * NEAR).sum(axis=2, keepdims=True)
LOGIT = fb.LogitTransition(LEVELS, SLOPES, "z")
T = np.random.default_rng(1).uniform(0.5, 2, N).cumsum()
RATES = MOVES * (1 - np.eye(3))
DETOUR = np.vstack([[0.7, 0.2, 0, 0.1], np.c_[MOVES[1:], [0, 0]], [0, 0, 1, 0]])
GENERATOR = RATES - np.diag(RATES.sum(axis=1))


def long_run(matrix):
    return np.linalg.matrix_power(matrix, 500)[0]


def own_matrices(z):
    return special.softmax((LEAVING[:, 0] + np.outer(z, LEAVING[:, 1]))[..., None] * (1 - np.eye(3)), axis=2)


class Moves(NamedTuple):
    arguments: dict[str, Any]  # of an HMM
    matrices: Any  # the same as plain matrices for by_recursion
    initial: Any = START
    for_fit: dict[str, Any] | None = None  # None if a fit from nothing cannot ask for it
    tied: str = "transition"
    refusals: dict[str, str] = {}  # noqa: RUF012


PER_STEP = dict.fromkeys(["forecast", "streams", "dask"], "one transition matrix, not one for each step")
TRANSITIONS = {
    "matrix": Moves({"transition": MOVES}, MOVES, for_fit={}),
    "sparse": Moves({"transition": sparse.csr_array(BANDED)}, BANDED, for_fit={"allowed": NEAR}),
    "stationary": Moves(
        {"transition": MOVES, "initial": "stationary"}, MOVES, long_run(MOVES), {"initial": "stationary"}
    ),
    "stopping from time 0": Moves(
        {"transition": MOVES * (1 - STOPS[:, None]), "final": STOPS, "initial_time": 0},
        MOVES * (1 - STOPS[:, None]),
    ),
    "per step": Moves({"transition": EACH[1:]}, EACH[1:], refusals=PER_STEP),
    "per step from time 0": Moves({"transition": EACH, "initial_time": 0}, EACH, refusals=PER_STEP),
    "logit": Moves({"transition": LOGIT}, BY_LOGIT[1:], for_fit={"covariates": "z"}, tied="transition.z"),
    "stationary logit with forbidden moves": Moves(
        {"transition": fb.LogitTransition(LEVELS, SLOPES, "z", allowed=NEAR), "initial": "stationary"},
        BY_NEAR_LOGIT[1:],
        long_run(BY_NEAR_LOGIT[0]),
        {"covariates": "z", "allowed": NEAR, "initial": "stationary"},
    ),
    "stopping logit from time 0": Moves(
        {"transition": LOGIT, "final": STOPS, "initial_time": 0}, BY_LOGIT * (1 - STOPS[:, None])
    ),
    "a start and moves with covariates": Moves(
        {"transition": LOGIT, "initial": fb.LogitStart([[0, 0], [0.2, 1], [-0.3, -1]], "z")},
        BY_LOGIT[1:],
        special.softmax([0, 0.2 + Z[0], -0.3 - Z[0]]),
        tied="transition.z",
    ),
    "stay or jump": Moves(
        {"transition": fb.StayOrJump(0.4, START), "initial": "stationary"},
        0.6 * np.eye(3) + 0.4 * START,
        for_fit={"transition": fb.StayOrJump, "initial": "stationary"},
        tied="target",
    ),
    "stay or jump that stops, from time 0": Moves(
        {"transition": fb.StayOrJump(0.4, START), "final": STOPS, "initial_time": 0},
        (0.6 * np.eye(3) + 0.4 * START) * (1 - STOPS[:, None]),
        tied="target",
    ),
    "rates": Moves(
        {"transition": fb.Rates(RATES, "t"), "initial": "stationary"},
        linalg.expm(GENERATOR * np.diff(T)[:, None, None]),
        long_run(linalg.expm(GENERATOR)),
        {"transition": fb.Rates.using(time="t"), "initial": "stationary"},
        tied="transition.rates",
    ),
    "rates with a covariate": Moves(
        {
            "transition": fb.LinkedRates(
                np.dstack([np.log(RATES + np.eye(3)), np.full((3, 3), 0.3)]), "t", None, "z"
            )
        },
        linalg.expm(GENERATOR * (np.diff(T) * np.exp(0.3 * Z[:-1]))[:, None, None]),
        for_fit={"transition": fb.Rates.using(time="t", formula="~ z")},
        tied="transition.z",
    ),
    "geometric durations": Moves(
        {"transition": fb.Durations(RATES / 0.3, fb.NegativeBinomial([0.7 / 0.3] * 3, [1, 1, 1]))},
        MOVES,
        tied="dwell.means",
        refusals={
            "trellis": "no trellis",
            "streams": "remembers its own visits",
            "dask": "within one partition",
        },
    ),
    "a silent state": Moves(
        {"transition": DETOUR, "initial": [*START, 0], "silent": [3]},
        MOVES,
        tied="",
        refusals={"dask": "own viterbi"},
    ),
    "a user's": Moves(
        {"transition": Restless(LEAVING, covariates="z")},
        own_matrices(Z[1:]),
        for_fit={"transition": Restless.using(covariates="z")},
        tied="leaving.z",
    ),
    "a user's without covariates": Moves(
        {"transition": Restless(LEAVING[:, :1])},
        own_matrices([0])[0],
        for_fit={"transition": Restless},
        tied="leaving",
    ),
}


class ThreeMethods:
    def __init__(self, means):
        self.means = np.asarray(means, float)

    def log_density(self, x):
        return stats.norm.logpdf(x[:, None], self.means)

    def statistics(self, x, weights):
        return weights.sum(axis=0), x @ weights

    def refit(self, statistics):
        return ThreeMethods(statistics[1] / statistics[0])

    def sample(self, states, rng):
        return rng.normal(self.means[states])

    def cdf(self, x):
        return stats.norm.cdf(x[:, None], self.means)


class Emits(NamedTuple):
    emission: Any
    recipe: Any
    log_evidence: Callable[[Any], Any]  # of (n, 1) observations
    spread: str  # the name of a positive parameter
    refusals: dict[str, str] = {}  # noqa: RUF012


MEANS = np.array([1.0, 5.0, 9.0])
EMISSIONS = {
    "gaussian": Emits(
        fb.Gaussian(MEANS, [1, 1, 1]), fb.Gaussian, lambda y: stats.norm.logpdf(y, MEANS), "variances"
    ),
    "autoregression in a dict": Emits(
        fb.Independent({"y": fb.Regression(MEANS, [0.1] * 3, [1, 1, 1], lags=1)}),
        {"y": fb.Regression.using(lags=1)},
        lambda y: np.vstack([np.zeros(3), stats.norm.logpdf(y[1:], MEANS + 0.1 * y[:-1])]),
        "y.variances",
    ),
    "a family for each state": Emits(
        [fb.Gamma(4, 0.25), fb.Exactly(5), fb.Gamma(36, 0.25)],
        [fb.Gamma, fb.Exactly(5), fb.Gamma],
        lambda y: np.where(
            (y == 5) == [0, 1, 0], stats.gamma.logpdf(y, [4, 1, 36], 0, 0.25) * [1, 0, 1], -np.inf
        ),
        "scales",
    ),
    "a user's family": Emits(
        Logistic(np.c_[MEANS, [0.3] * 3], [0.5] * 3, covariates="z"),
        Logistic.using(covariates="z"),
        lambda y: stats.logistic.logpdf(y, MEANS + 0.3 * Z[:, None], 0.5),
        "scales",
    ),
    "a formula": Emits(
        fb.Linked(fb.Gaussian(MEANS, [1, 1, 1]), {"means": ["z"]}, {"means": np.c_[MEANS, [0.3] * 3]}),
        fb.Gaussian.using(means="~ z"),
        lambda y: stats.norm.logpdf(y, MEANS + 0.3 * Z[:, None]),
        "variances",
    ),
    "counts": Emits(
        fb.ZeroInflated(fb.Poisson(2 * MEANS), [0.1] * 3),
        fb.ZeroInflated(fb.Poisson),
        lambda y: np.log(0.9 * stats.poisson.pmf(y, 2 * MEANS) + 0.1 * (y == 0)),
        "zeros",
    ),
    "three methods": Emits(
        ThreeMethods(MEANS),
        ThreeMethods(MEANS),
        lambda y: stats.norm.logpdf(y, MEANS),
        "emission",
        {
            "save": "register a name",
            "standard errors": "built-in emission, or a subclass of Family",
            "fixed": "no values to set",
            "tied": "only declared parameters",
        },
    ),
}


class Cell:
    def __init__(self, moves, emits):
        self.moves, self.emits = moves, emits
        self.hmm = fb.HMM(**{"initial": START} | moves.arguments, emission=emits.emission, columns=["y"])
        self.simulated = next(
            drawn
            for drawn in (self.hmm.simulate(N, seed, covariates={"z": Z, "t": T}) for seed in range(99))
            if len(drawn.states) == N and np.bincount(drawn.states, minlength=3).min() > 8
        )
        y = self.simulated.observations
        self.x = {"y": y["y"] if isinstance(y, dict) else y, "z": Z, "t": T}
        self.evidence = emits.log_evidence(self.x["y"][:, None])
        self.truth = self.by_recursion(self.evidence)

    def by_recursion(self, evidence):
        return by_recursion(
            self.moves.initial, self.moves.matrices, evidence, self.hmm.final, self.hmm.initial_time
        )

    def rows(self, start, stop):
        return {name: column[start:stop] for name, column in self.x.items()}

    def refusing(self, *steps):
        """Expects the first refusal that is listed for one of these steps, if any is."""
        reasons = [
            reason for step in steps if (reason := (self.moves.refusals | self.emits.refusals).get(step))
        ]
        return pytest.raises(fb.FwdbwdError, match=reasons[0]) if reasons else nullcontext()


def inference(cell, tmp_path):
    hmm, truth, twice = cell.hmm, cell.truth, fb.Sequences([cell.x, cell.x])
    assert_allclose(hmm.log_likelihood(twice), truth.log_likelihood, rtol=1e-11)
    assert_allclose(hmm.filter(twice)[1].probs, truth.filtered, atol=1e-11)
    assert_allclose(hmm.smooth(twice, "each")[1].pairwise, truth.pairwise, atol=1e-11)
    assert_allclose(hmm.smooth(twice, "sum")[1].pairwise, truth.pairwise.sum(axis=0), atol=1e-10)
    best = hmm.viterbi(twice)
    assert_allclose([*best.log_prob, *hmm.path_log_prob(twice, best.path)], truth.best_log_prob)
    assert_allclose(
        (hmm.sample_paths(cell.x, 2000, seed=0) == 0).mean(axis=0), truth.smoothed[:, 0], atol=0.05
    )


def trellis(cell, tmp_path):
    twice = fb.Sequences([cell.x, cell.x])
    assert_allclose(cell.hmm.trellis(twice)[1].gamma[-N:], cell.truth.smoothed, atol=1e-11)


def known_states(cell, tmp_path):
    known = [state if step % 7 == 0 else None for step, state in enumerate(cell.simulated.states.tolist())]
    ruled_out = np.array([[given not in (None, state) for state in range(3)] for given in known])
    truth = cell.by_recursion(np.where(ruled_out, -np.inf, cell.evidence))
    assert cell.hmm.log_likelihood(cell.x, known=known) == pytest.approx(truth.log_likelihood, rel=1e-11)
    assert_allclose(cell.hmm.smooth(cell.x, known=known).probs, truth.smoothed, atol=1e-11)
    assert_allclose(cell.hmm.filter(cell.x, known=known).probs, truth.filtered, atol=1e-11)
    assert cell.hmm.viterbi(cell.x, known=known).log_prob == pytest.approx(truth.best_log_prob)


def residuals(cell, tmp_path):
    for step in 0, 30:
        truth = cell.by_recursion(np.where(np.arange(N)[:, None] == step, 0, cell.evidence))
        assert_allclose(cell.hmm.one_step_ahead(cell.x).probs[step], truth.filtered[step], atol=1e-11)
    assert 0.7 < np.nanstd(cell.hmm.pseudo_residuals(cell.x)) < 1.3


def forecast(cell, tmp_path):
    past = cell.x if "forecast" in cell.moves.refusals else cell.rows(0, N - 1)
    ahead, expected = (
        cell.hmm.forecast(past, 1, future={"z": Z[-1:], "t": T[-1:]}),
        cell.hmm.one_step_ahead(cell.x),
    )
    assert_allclose([*ahead.probs[0], ahead.upper[0]], [*expected.probs[-1], expected.upper[-1]])


def simulate(cell, tmp_path):
    """Each path's probability says whether the walk followed the right matrices."""
    paths = [cell.hmm.simulate(N, seed, covariates={"z": Z, "t": T}).states for seed in range(150)]
    paths = np.array([path for path in paths if len(path) == N])
    truth = cell.by_recursion(np.zeros((N, 3)))
    surprises = [np.log(truth.pairwise[range(N - 1), path[:-1], path[1:]]).sum() for path in paths]
    expected = special.xlogy(truth.pairwise, truth.pairwise).sum()
    assert np.mean(surprises) == pytest.approx(expected, abs=4 * stats.sem(surprises))


def stream(cell, tmp_path):
    live, rows = cell.hmm.stream(), []
    for start, stop in (0, 1), (1, 25), (25, N):
        rows.append(live.update(cell.rows(start, stop)))
        live.save(tmp_path / "stream.json")
        live = fb.load_stream(tmp_path / "stream.json", cell.hmm)
    live.finish()
    assert_allclose(np.concatenate(rows), cell.truth.filtered, atol=1e-11)
    assert live.log_likelihood == pytest.approx(cell.truth.log_likelihood, rel=1e-11)


def streams(cell, tmp_path):
    bank = cell.hmm.streams(["ahead", "behind"])
    rows = [bank.update(cell.rows(0, 1), ["ahead"])[0]]
    for step in range(1, 12):
        ahead, behind = bank.update({name: column[[step, step - 1]] for name, column in cell.x.items()})
        assert_array_equal(behind, rows[-1])
        rows.append(ahead)
        if step == 5:
            bank.save(tmp_path / "bank.json")
            bank = fb.load_stream(tmp_path / "bank.json", cell.hmm)
    assert_allclose(rows, cell.truth.filtered[:12], atol=1e-11)


def save(cell, tmp_path):
    cell.hmm.save(tmp_path / "model.json")
    loaded = fb.load(tmp_path / "model.json")
    assert_array_equal(loaded.smooth(cell.x).probs, cell.hmm.smooth(cell.x).probs)
    assert (loaded.to_json(), str(loaded)) == (cell.hmm.to_json(), str(cell.hmm))


def dask(cell, tmp_path):
    x = fb.Sequences([cell.x, cell.x], weights=[2, 0.5])
    assert_allclose(fb.dask.smooth(cell.hmm, x).probs.compute()[N:], cell.truth.smoothed, atol=1e-11)
    assert_allclose(fb.dask.viterbi(cell.hmm, x).log_prob, cell.truth.best_log_prob)
    assert_allclose(
        fb.dask.baum_welch(cell.hmm, x, 1).history, fb.baum_welch(cell.hmm, x, 1).history, rtol=1e-7
    )


CALLS = inference, trellis, known_states, residuals, forecast, simulate, stream, streams, save, dask


@pytest.fixture(scope="module", params=list(product(TRANSITIONS, EMISSIONS)), ids=", ".join)
def cell(request):
    return Cell(TRANSITIONS[request.param[0]], EMISSIONS[request.param[1]])


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
def test_a_call(cell, call, tmp_path, piece_rows, monkeypatch):
    piece_rows(25)
    monkeypatch.setattr("fwdbwd.dask.collections._ROWS_SENT", 45)
    monkeypatch.setattr("fwdbwd.dask.spread.MARGIN", 3)
    with cell.refusing(call.__name__):
        call(cell, tmp_path)


# Every pair of a transition, an emission and a constraint is in some cell.
LEARNT = [
    (moves, emits, ("free", "fixed", "tied")[(row + column) % 3])
    for (row, moves), (column, emits) in product(enumerate(TRANSITIONS), enumerate(EMISSIONS))
]


@pytest.mark.parametrize(("kind", "family", "constraint"), LEARNT)
def test_learning(kind, family, constraint):
    cell = Cell(TRANSITIONS[kind], EMISSIONS[family])
    hmm, moves, spread = cell.hmm, cell.moves, cell.emits.spread
    per_step = np.ndim(moves.arguments["transition"]) == 3
    constraints = {
        "free": {},
        "fixed": {"fixed": {spread: [0.4, None, None]}},
        "tied": {"tied": {spread: True} | ({} if per_step or not moves.tied else {moves.tied: True})},
    }[constraint]
    if per_step:
        with pytest.raises(fb.FwdbwdError, match=r"cannot be learnt|no values to set|only declared"):
            fb.baum_welch(hmm, cell.x, **constraints)
        constraints = constraints | {"fixed": ["transition", *constraints.get("fixed", ())]}
    with cell.refusing(*([] if per_step and constraint == "fixed" else [constraint])):
        fit = fb.baum_welch(hmm, cell.x, 200, 1e-3, **constraints)
        assert (np.diff(fit.history) >= 0).all()
        assert fit.history[-1] > fit.history[0]
        assert fit.stop_reason in ("converged", "reached max_iter")
        assert fit.model.log_likelihood(cell.x) == pytest.approx(fit.log_likelihood, rel=1e-9)
        held = {"fixed": {spread: [0.4, None, None]}} if per_step else constraints
        if constraint == "fixed" and not per_step:
            assert fb.baum_welch(fit.model, cell.x, 0, **held).log_likelihood == pytest.approx(
                fit.log_likelihood
            )
        if spread != "emission":
            assert_gradient_is_right(hmm, fb.Sequences([cell.x, cell.x], [1, 0.5]), **constraints)
        with cell.refusing(*([] if per_step and constraint == "fixed" else ["standard errors"])):
            estimates = fit.estimates()
            assert all(each.note or each.lower < each.value < each.upper for each in estimates)
            assert spread == "emission" or sum(not each.note for each in estimates) >= 2, estimates
        if moves.for_fit is not None and constraint != "fixed":
            options = moves.for_fit | constraints | {"n_starts": 6, "tol": 1e-3, "max_iter": 50}
            found = fb.fit(cell.x, 3, cell.emits.recipe, columns="y", **options)
            assert found.n_parameters == fit.n_parameters
            assert found.log_likelihood > fit.history[0]


@pytest.mark.slow
@pytest.mark.parametrize(("row", "kind"), list(enumerate(TRANSITIONS)))
def test_priors_and_intervals(row, kind):
    families = [name for name, emits in EMISSIONS.items() if emits.spread != "emission"]
    cell = Cell(TRANSITIONS[kind], EMISSIONS[families[row % len(families)]])
    name, x = cell.emits.spread, fb.Sequences([cell.x] * 3)
    prior = stats.beta(3, 3) if name == "zeros" else stats.lognorm(0.3, scale=0.6)
    options = {"priors": {name: prior}, "pseudocount": 0.5}
    options |= {"fixed": ["transition"]} if np.ndim(cell.moves.arguments["transition"]) == 3 else {}
    assert_gradient_is_right(cell.hmm, x, **options)
    fit = fb.baum_welch(cell.hmm, x, 200, 1e-3, **options)
    assert fit.history[-1] == pytest.approx(fit.log_likelihood + fit.log_prior)
    assert sum(each.se > 0 for each in fit.robust().estimates()) >= 2
    if cell.hmm.final is None and "fixed" not in options:
        data = cell.hmm.core.read(cell.x)
        prefixes = [cell.hmm.log_likelihood(data.values[:stop]) for stop in (4, 5)]
        assert row_log_likelihoods(cell.hmm.core, LocalCorpus(data))[4] == pytest.approx(np.diff(prefixes)[0])
    assert np.nanmax(fit.bootstrap(3, "sequences")[name].std(axis=0)) < 1e-9  # the sequences are all alike
    for draws in fit.bootstrap(6), fit.sample(20, chains=1):
        assert 0 < np.nanmax(draws[name].std(axis=0)) < 1
        assert all(each.note or each.lower <= each.upper for each in draws.estimates())
        assert_allclose(draws.smooth(cell.x).probs.sum(axis=1), 1)
