"""Visits with laws of their own, against a sum over every path and against the chain of (state, age)."""

from itertools import groupby, product

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fwdbwd as fb
from fwdbwd.transitions import length_curves
from tests.support.fitting import assert_gradient_is_right
from tests.support.places import shared_file
from tests.support.reference import log

FAR = np.arange(1, 20001)
FLIP = [[0, 1], [1, 0]]
LAWS = [
    (fb.Poisson(1.5), stats.poisson(1.5).pmf(FAR - 1)),
    (fb.NegativeBinomial(2, 0.6), stats.nbinom(0.6, 0.6 / 2.6).pmf(FAR - 1)),
    (fb.Gamma(3, 0.8), -np.diff(stats.gamma(3, 0, 0.8).sf([0, *FAR]))),
    (fb.LogNormal(0.7, 0.9), -np.diff(stats.lognorm(0.9, 0, np.exp(0.7)).sf([0, *FAR]))),
    (fb.Categorical([[0.2, 0, 0.8]]), np.select([FAR == 1, FAR == 3], [0.2, 0.8])),
    (None, 1.0 * (FAR == 1)),
]


def from_each_on(masses):
    return masses[..., ::-1].cumsum(axis=-1)[..., ::-1]


class Case:
    def __init__(self, seed, n=6):
        rng = np.random.default_rng(seed)
        self.size = size = int(rng.integers(2, 4))
        laws, masses = zip(*(LAWS[at] for at in rng.integers(len(LAWS), size=size)), strict=True)
        self.is_markov = np.array([law is None for law in laws])
        jumps = (rng.random((size, size)) + 0.1) * (1 - np.diag(~self.is_markov))
        self.jumps = jumps / jumps.sum(axis=1, keepdims=True)
        self.masses = self.first_masses = np.array(masses)
        self.initial = start = rng.dirichlet(np.ones(size))
        if seed % 2:
            means = self.masses @ FAR
            shares = np.linalg.matrix_power((self.jumps + np.eye(size)) / 2, 300)[0] * means
            self.initial, start = shares / shares.sum(), "stationary"
            self.first_masses = from_each_on(self.masses) / means[:, None]
        self.hmm = fb.HMM(
            start, fb.Durations(self.jumps, list(laws)), fb.Gaussian(2.0 * np.arange(size), np.ones(size))
        )
        self.x = rng.normal(2, 2, n)
        self.x[2] = np.nan
        self.evidence = np.nan_to_num(stats.norm.logpdf(self.x[:, None], 2.0 * np.arange(size)))

    def log_prior(self, path):
        visits = []
        for state, steps in groupby(path):
            length = len(list(steps))
            visits += [(state, 1)] * length if self.is_markov[state] else [(state, length)]
        chance = self.initial[path[0]]
        for number, (state, length) in enumerate(visits):
            masses = (self.masses if number else self.first_masses)[state]
            chance *= masses[length - 1 :].sum() if number == len(visits) - 1 else masses[length - 1]
            chance *= self.jumps[visits[number - 1][0], state] if number else 1
        return float(log(chance))

    def enumerated(self, evidence):
        """All paths, their log-probabilities, and the states' probabilities."""
        paths = np.array(list(product(range(self.size), repeat=len(evidence))))
        logs = [self.log_prior(path) for path in paths] + evidence[range(len(evidence)), paths].sum(axis=1)
        return paths, logs, np.einsum("p,ptk->tk", special.softmax(logs), np.eye(self.size)[paths])


@pytest.mark.parametrize("first_cut", [None, 1])
@pytest.mark.parametrize("seed", range(14))
def test_every_call_against_enumeration(seed, first_cut, monkeypatch, tmp_path):
    case = Case(seed)
    hmm, x, evidence = case.hmm, case.x, case.evidence
    if first_cut:
        monkeypatch.setattr("fwdbwd.engine.visits.Visits.first_cuts", lambda *_: np.ones(case.size, np.intp))
    paths, logs, smoothed = case.enumerated(evidence)
    twice = fb.Sequences([x[:2], [], x])
    assert hmm.log_likelihood(twice)[2] == pytest.approx(special.logsumexp(logs), abs=1e-10)
    found = hmm.smooth(twice, "each")[2]
    assert_allclose(found.probs, smoothed, atol=1e-10)
    pairs = np.einsum(
        "p,pti,ptj->tij",
        special.softmax(logs),
        *(np.eye(case.size)[each] for each in (paths[:, :-1], paths[:, 1:])),
    )
    assert_allclose(found.pairwise, pairs, atol=1e-10)
    assert_allclose(hmm.smooth(x, "sum").pairwise, pairs.sum(axis=0), atol=1e-9)
    by_prefix = [case.enumerated(evidence[:stop])[2] for stop in range(1, 7)]
    assert_allclose(hmm.filter(twice)[2].probs, [each[-1] for each in by_prefix], atol=1e-10)
    assert hmm.viterbi(twice)[2].log_prob == pytest.approx(logs.max())
    ranked = hmm.best_paths(x, 20)
    expected = np.sort(logs[logs > -np.inf])[::-1][:20]
    assert_allclose([each.log_prob for each in ranked], expected)
    assert_allclose([hmm.path_log_prob(x, each.path) for each in ranked], expected)
    assert len({tuple(each.path) for each in ranked}) == len(expected)
    assert_allclose(np.eye(case.size)[hmm.sample_paths(x, 1500, seed=0)].mean(axis=0), smoothed, atol=0.05)
    ahead = case.enumerated(np.vstack([evidence[:4], np.zeros((2, case.size))]))[2][4:]
    assert_allclose(hmm.forecast(fb.Sequences([[], x[:4]]), 2)[1].probs, ahead, atol=1e-10)
    assert_allclose(hmm.one_step_ahead(x).probs[4], ahead[0], atol=1e-10)
    others = case.enumerated(evidence * (np.arange(6) != 3)[:, None])[2][3]
    assert hmm.pseudo_residuals(x)[3] == pytest.approx(
        stats.norm.ppf(others @ stats.norm.cdf(x[3], hmm.emission.means))
    )
    for lag in 0, 2:
        live, rows = hmm.stream(lag), []
        for part in x[:1], x[1:4], x[4:]:
            rows.append(live.update(part))
            live.save(tmp_path / "stream.json")
            live = fb.load_stream(tmp_path / "stream.json")
        expected = [by_prefix[min(step + lag, 5)][step] for step in range(6)]
        assert_allclose(np.vstack([*rows, live.finish()]), expected, atol=1e-10)
        assert live.log_likelihood == pytest.approx(special.logsumexp(logs), abs=1e-10)


@pytest.mark.parametrize("seed", range(10))
def test_the_gradient_and_simulation(seed):
    case = Case(seed, 80)
    x = case.hmm.simulate(80, seed).observations
    assert_gradient_is_right(case.hmm, fb.Sequences([x, x[:5], x[:1]], [1, 0.5, 2]))
    drawn = np.array([case.hmm.simulate(4, each).states for each in range(300)])
    assert_allclose(
        np.eye(case.size)[drawn].mean(axis=0), case.enumerated(np.zeros((4, case.size)))[2], atol=0.1
    )


@pytest.mark.parametrize(("start", "spacing"), [([0.2, 0.3, 0.5], 1), ("stationary", 4), ("stationary", 60)])
def test_geometric_lengths_are_the_plain_model(start, spacing):
    matrix = np.array([[0.99, 0.007, 0.003], [0.1, 0.7, 0.2], [0.02, 0.03, 0.95]])
    stays = matrix.diagonal()
    plain = fb.HMM(start, matrix, fb.Gaussian(spacing * np.arange(3), np.ones(3)))
    laws = fb.NegativeBinomial(stays / (1 - stays), np.ones(3))
    hmm = plain.replace(transition=fb.Durations((matrix - np.diag(stays)) / (1 - stays[:, None]), laws))
    x = plain.simulate(20_000, 0).observations
    x[[5000, 9000]] = 1e5, -3e3
    x[12_000:13_000] = np.nan
    assert hmm.log_likelihood(x) == pytest.approx(plain.log_likelihood(x), rel=1e-14)
    assert_allclose(hmm.smooth(x).probs, plain.smooth(x).probs, atol=1e-9)
    assert_allclose(hmm.filter(x).probs, plain.filter(x).probs, atol=1e-9)
    assert hmm.viterbi(x).log_prob == pytest.approx(plain.viterbi(x).log_prob, rel=1e-14)
    assert_allclose(hmm.dwell_times(), plain.dwell_times())
    assert_allclose(hmm.stream().update(x[4900:5100]), plain.filter(x[4900:5100]).probs, atol=1e-9)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_visit_far_longer_than_its_law_expects(family):
    """The symbols tell the states, so there is one path."""
    with mpmath.workdps(40):
        if family == "poisson":
            dwell = fb.Poisson([3, 3])
            logs = [stats.poisson.logpmf(length - 1, 3) for length in (2, 5000)]
            last = mpmath.gammainc(799, 0, 3, regularized=True)
        else:
            dwell = fb.Gamma([300, 300], [0.25, 0.25])
            logs = [
                mpmath.log(mpmath.gammainc(300, 4 * end - 4, 4 * end, regularized=True)) for end in (2, 5000)
            ]
            last = mpmath.gammainc(300, 4 * 799, mpmath.inf, regularized=True)
        expected = float(sum(logs) + mpmath.log(last))
    hmm = fb.HMM([1, 0], fb.Durations(FLIP, dwell), fb.Categorical(np.eye(2)))
    x = np.repeat([0, 1, 0], [2, 5000, 800])
    assert hmm.log_likelihood(x) == pytest.approx(expected, abs=1e-9)
    assert hmm.filter(x).log_likelihood == pytest.approx(expected, abs=1e-9)
    assert hmm.viterbi(x).log_prob == pytest.approx(expected, abs=1e-9)
    assert_array_equal(hmm.smooth(x).probs, np.eye(2)[x])
    assert_allclose(hmm.log_likelihood(fb.Sequences([x, [1]])), [expected, -np.inf])


def test_a_formula_takes_the_first_row_of_each_visit(tmp_path):
    rng = np.random.default_rng(0)
    z = rng.normal(size=1500).round(1)
    coefficients = np.array([[1.5, 0.5], [1.0, -0.4]])
    dwell = fb.Linked(fb.Poisson([1, 1]), {"rates": ["z"]}, {"rates": coefficients})
    hmm = fb.HMM([0.5, 0.5], fb.Durations(FLIP, dwell), fb.Gaussian([0, 3], [1, 1]), columns=["y"])
    x = {"y": hmm.simulate(1500, 0, covariates={"z": z}).observations, "z": z}
    few = {name: column[:8] for name, column in x.items()}
    logs = []
    for path in product(range(2), repeat=8):
        total, row = np.log(0.5) + stats.norm.logpdf(few["y"], 3 * np.array(path)).sum(), 0
        for state, steps in groupby(path):
            law, length = stats.poisson(np.exp(coefficients[state] @ [1, z[row]])), len(list(steps))
            row += length
            total += law.logpmf(length - 1) if row < 8 else law.logsf(length - 2)
        logs.append(total)
    assert hmm.log_likelihood(few) == pytest.approx(special.logsumexp(logs), abs=1e-10)
    assert hmm.viterbi(few).log_prob == pytest.approx(max(logs))
    assert_allclose(hmm.stream().update(few), hmm.filter(few).probs, atol=1e-10)
    ahead = hmm.forecast({name: column[:7] for name, column in x.items()}, 1, future={"z": z[7:8]})
    assert_allclose(ahead.probs[0], hmm.one_step_ahead(few).probs[7])
    assert_gradient_is_right(hmm, {name: column[:60] for name, column in x.items()}, initial="stationary")
    fit = fb.fit(x, 2, transition=fb.Durations.using(dwell=fb.Poisson.using(rates="~ z")), columns="y")
    assert_allclose(fit.model.transition.dwell.coefficients["rates"], coefficients, atol=0.15)
    table = fit.predict("dwell", {"z": 1})
    assert (
        (table.lower < 1 + np.exp(coefficients.sum(axis=1)))
        & (table.upper > 1 + np.exp(coefficients.sum(axis=1)))
    ).all()
    fit.model.save(tmp_path / "model.json")
    assert fb.load(tmp_path / "model.json").log_likelihood(x) == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize("initial", [[0.5, 0.5], "stationary"])
@pytest.mark.parametrize(
    ("base", "name"),
    [(fb.Gamma([3, 9], [1, 1]), "scales"), (fb.NegativeBinomial([1, 1], [2, 20]), "means")],
)
def test_tables_at_many_covariates_are_those_of_each(base, name, initial, monkeypatch):
    z, w = np.random.default_rng(0).normal(size=(2, 1200))
    dwell = fb.Linked(base, {name: ["z", "w"]}, {name: [[1, 0.3, 0.1], [0.2, -0.2, 0]]})
    hmm = fb.HMM(initial, fb.Durations(FLIP, dwell), fb.Gaussian([0, 2], [1, 1]), columns=["y"])
    x = {"y": hmm.simulate(1200, 0, covariates={"z": z, "w": w}).observations, "z": z, "w": w}
    found, along = [], length_curves._along
    monkeypatch.setattr(length_curves, "_along", lambda *given: found.append(along(*given)) or found[-1])
    interpolated = hmm.smooth(x)
    assert any(found)
    assert_gradient_is_right(hmm, {name: column[:150] for name, column in x.items()})
    monkeypatch.setattr(length_curves, "_along", lambda *_: False)
    direct = fb.HMM(initial, fb.Durations(FLIP, dwell), hmm.emission, columns=["y"]).smooth(x)
    assert interpolated.log_likelihood == pytest.approx(direct.log_likelihood, abs=1e-9)
    assert_allclose(interpolated.probs, direct.probs, atol=1e-10)


def test_select_with_ties_and_the_command(command):
    truth = fb.HMM([1, 0], fb.Durations(FLIP, fb.Poisson([8, 8])), fb.Gaussian([0, 2.5], [1, 1]))
    x = truth.simulate(600, 1).observations
    best = fb.select(x, [1, 2], transition=fb.Durations.using(dwell=fb.Poisson), tied={"means": False}).best
    assert best.model.n_states == 2
    tied = fb.fit(x, 2, transition=fb.Durations.using(dwell=fb.Poisson), tied={"dwell.rates": True})
    (rate, _) = (each for each in tied.estimates() if each.name == "dwell rate")
    assert (tied.n_parameters, rate.lower < 8 < rate.upper) == (best.n_parameters - 1, True)
    text = "y\n" + "\n".join(map(str, x))
    assert (
        f"{best.log_likelihood:.4f}" in command("fit data.csv --states 2 --dwell poisson -o m.json", text).out
    )
    for kind in "durations", "transitions", "states", "residuals":
        assert command(f"plot m.json data.csv --kind {kind} -o p.png", text).code == 0
    free = fb.Categorical.using(symbols=range(16))
    mixed = fb.fit(x, 2, transition=fb.Durations.using(dwell=[None, free]), n_starts=1, max_iter=5)
    assert mixed.model.transition.dwell[0] is None
    assert mixed.model.dwell_times()[1] == pytest.approx(9, abs=1)


@pytest.mark.parametrize("outlier", [4, 10, 1000])
def test_a_residual_joins_the_visits_around_its_row(outlier):
    x = np.r_[np.zeros(100), outlier, np.zeros(100)]
    plain = fb.HMM([0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]], fb.Gaussian([0, outlier], [1, 1]))
    hmm = plain.replace(transition=fb.Durations(FLIP, fb.NegativeBinomial([4, 4], [1, 1])))
    assert_allclose(hmm.pseudo_residuals(x), plain.pseudo_residuals(x), atol=1e-8)


def test_a_free_form_law_that_is_too_short_is_named():
    hmm = fb.HMM(
        [1, 0], fb.Durations(FLIP, fb.Categorical(np.full((2, 3), 1 / 3))), fb.Gaussian([0, 3], [1, 1])
    )
    fit = fb.baum_welch(hmm, 3.0 * (np.arange(90) // 9 % 2) + np.sin(range(90)), 10)
    assert any("as long as its law allows, 3 steps" in warning for warning in fit.warnings)


def test_the_muskox():
    steps = pd.read_csv(shared_file("data/muskox.csv")).step.to_numpy()
    fit = fb.fit(
        steps, 3, fb.Gamma, initial="stationary", transition=fb.Durations.using(dwell=fb.NegativeBinomial)
    )
    assert fit.log_likelihood == pytest.approx(-4654.7642, abs=2e-3)
    emission, moves = fit.model.emission, fit.model.transition
    assert_allclose(emission.shapes * emission.scales, [4.408112, 55.515988, 306.504625], rtol=2e-3)
    assert_allclose(emission.shapes**0.5 * emission.scales, [3.148131, 50.337489, 331.538816], rtol=2e-3)
    assert_allclose(moves.dwell.means, [2.544978, 2.660321, 5.541740], rtol=2e-3)
    assert_allclose(1 / moves.dwell.sizes, [0, 0.0375, 0], atol=2e-3)
    assert_allclose(moves.jumps[[0, 1, 2], [1, 0, 0]], [0.68659, 1, 0.82108], atol=2e-3)


def test_the_cows():
    x = fb.Sequences.from_frame(pd.read_csv(shared_file("data/reprocows.csv"))[["id", "activity"]], by="id")
    dwell = fb.Gamma([216.935, 14.857, 200.545], [3.29226, 0.70470, 2.54681])
    emission = fb.Gaussian([-0.00764, 1.59721, -0.03450], [0.92779, 0.61723, 0.98987])
    fit = fb.baum_welch(
        fb.HMM([1, 0, 0], fb.Durations([[0, 1, 0], [0, 0, 1], [0, 1, 0]], dwell), emission), x, max_iter=15
    )
    assert fit.log_likelihood >= -15729.463159
    assert (np.diff(fit.history) >= 0).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fb.Durations([[0.5, 0.5], [1, 0]], fb.Poisson([1, 1])), "state 0 has a law"),
        (lambda: fb.Durations(FLIP, fb.Poisson([1, 1, 1])), r"dwell has 3 state\(s\)"),
        (lambda: fb.Durations(FLIP, fb.Gaussian([5, 5], [1, 1])), "counts or of positive numbers"),
        (lambda: fb.Durations(FLIP, fb.Categorical(np.eye(2), [0, 1], unknown=1)), "with no unknown"),
        (lambda: fb.Durations(FLIP, fb.Poisson), "families with their parameters"),
        (
            lambda: fb.fit([1, 2, 3], 2, transition=fb.Durations.using(dwell=fb.Categorical)),
            "needs its counts",
        ),
        (lambda: Case(0).hmm.trellis([1.0]), "no trellis"),
        (lambda: Case(0).hmm.streams(2), r"a stream\(\) for each"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        make()


@pytest.mark.parametrize(
    ("laws", "x"),
    [
        ([fb.Categorical([[0, 0, 1]]), fb.Poisson(2)], [1, 0, 0, -1]),
        ([fb.Categorical([[0] * 39 + [1]]), fb.Poisson(2)], [0] * 45),
        ([fb.Poisson(0.5), fb.Poisson(2)], [0] * 500),
    ],
)
def test_a_stream_keeps_the_visits_that_will_outlast_a_likelier_one(laws, x):
    hmm = fb.HMM([0.5, 0.5], fb.Durations([[0, 1], [1, 0]], laws), fb.Gaussian([0, 40], [1, 1]))
    stream, expected = hmm.stream(), hmm.filter(x)
    assert_allclose(stream.update(x), expected.probs, rtol=1e-8, atol=1e-200)
    assert stream.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-10)
    assert len(x) > 4 or stream.log_likelihood == pytest.approx(-767.3689, abs=1e-4)
