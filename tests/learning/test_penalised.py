"""Random effects and smooths, against lme4, mgcv and hmmTMB, and with the other features."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fwdbwd as fb
from fwdbwd.cli.main import main
from fwdbwd.learning.penalised import spread
from fwdbwd.learning.penalised.climb import from_roots
from tests.support.places import shared_file

by = fb.Sequences.from_frame


def table(name):
    return pd.read_csv(shared_file(f"data/{name}.csv"))


def column(fit, field, *words):
    found = fit.estimates().to_frame()
    return found[field][
        np.logical_and.reduce([found.parameter.str.contains(each, regex=False) for each in words])
    ]


@pytest.mark.parametrize("are_sequences", [True, False])
def test_the_sleep_study_of_lme4(are_sequences):
    x = by(table("sleepstudy"), "Subject" if are_sequences else None, "Reaction")
    level, slope = (
        fb.fit(x, 1, fb.Gaussian.using(means=f"~ Days + ({own} | Subject)")) for own in ("1", "1 + Days")
    )
    assert_allclose(
        [level.log_likelihood, slope.log_likelihood], [-897.039322, -875.969672], atol=2e-5, rtol=0
    )
    assert_allclose(column(level, "se", "mean: "), [9.50619, 0.80174], rtol=1e-3)
    assert_allclose(column(slope, "se", "mean: "), [6.63212, 1.50223], rtol=1e-3)
    assert_allclose(column(slope, "estimate", "| Subject"), [23.7798, 5.7168, 0.0813], atol=0.01)
    assert (level.n_parameters, slope.n_parameters, slope.converged) == (4, 6, True)
    means = table("sleepstudy").groupby("Subject").Reaction.mean()
    shrunk = (means - means.mean()) / (1 + 30.8954**2 / 10 / 36.0121**2)
    assert_allclose(level.random_effects().set_index("group").estimate[means.index], shrunk, atol=1e-2)


def test_the_seizures_of_lme4():
    family = fb.Poisson.using(rates="~ log(base) + trt + period + (1 | subject)")
    fit = fb.fit(by(table("epil"), "subject", "y"), 1, family)
    assert fit.log_likelihood == pytest.approx(-667.479732, abs=1e-4)
    assert_allclose(column(fit, "se", "log rate"), [0.342824, 0.100985, 0.151412, 0.020284], rtol=5e-3)


def test_the_traffic_of_mgcv():
    x = table("traffic").assign(day=range(365))
    fit = fb.fit(x, 1, fb.Poisson.using(rates="~ s(day, period=365, k=11)"), columns="NDead")
    found = fit.predict("rates", {"day": range(0, 301, 60)})
    # mgcv's intercept is at the joint mode, where the criterion is a little lower than at its peak.
    assert 0 < fit.log_likelihood + 873.52996 < 1e-3
    assert_allclose(np.log(found.estimate), [1.44554, 1.32263, 1.46846, 1.67007, 1.74180, 1.64075], atol=2e-3)
    # mgcv's errors take the smoothness as known. Ours add its uncertainty, which counts most at the trough.
    wider = found.se / found.estimate / [0.05185, 0.05292, 0.05079, 0.04789, 0.04573, 0.04796]
    assert (wider.min() >= 1, wider.argmax()) == (True, 1)
    assert_allclose(wider.drop(1), 1, rtol=0.01)
    assert list(fit.edf.values()) == pytest.approx([3.1993], abs=5e-3)


def test_the_pairs_of_hmmtmb():
    frame = table("nonverbal")
    families = dict.fromkeys(frame.columns[1:], fb.Categorical)
    fit = fb.fit(by(frame, "id"), 2, families, transition="~ (1 | id)", initial="stationary")
    assert (fit.log_likelihood, fit.n_parameters) == (pytest.approx(-17485.981275, abs=1e-3), 16)
    assert_allclose(sorted(fit.edf.values()), [1.517, 7.340], atol=0.02)
    assert_allclose(sorted(column(fit, "se", "intercept")), [0.071448, 0.128041], rtol=5e-3)
    modes = [-0.2353, -0.0618, -0.1255, -0.3226, 0.0989, 0.3703, -0.3475, 0.6547, 0.0081, 0.0633]
    assert abs(fit.random_effects().estimate.to_numpy().reshape(2, 10) - modes).max(axis=1).min() < 2e-3


def test_the_years_and_the_muskox_of_hmmtmb():
    energy = table("energy").assign(year=lambda own: own.Day.str[:4])
    assert (
        fb.fit(energy, 2, fb.Gaussian.using(means="~ (1 | year)"), columns="Price").log_likelihood > -2004.992
    )
    formula, x = "~ s(lag(tday), period=24, k=9)", table("muskox")[["tday", "step"]]
    fit = fb.fit(x, 2, fb.GammaMeanSd, transition=formula, initial="stationary")
    assert fit.log_likelihood == pytest.approx(
        -4790.589202, abs=0.1
    )  # theirs starts from the first row's hour
    moves = fit.predict("transition", {"tday": range(0, 24, 4)}).estimate.to_numpy().reshape(6, 4).T
    assert_allclose(moves[1], [0.14220, 0.16531, 0.39278, 0.29497, 0.27277, 0.24828], atol=0.005)
    assert_allclose(moves[2], [0.31053, 0.36731, 0.10995, 0.13215, 0.31396, 0.31292], atol=0.005)


def test_the_lungs_whose_patients_have_several_peaks():
    x, family = by(table("fev").query("fev != 999"), "ptnum", "fev"), fb.Gaussian.using(means="~ (1 | ptnum)")
    fit = fb.fit(x, 2, family, initial=[1, 0], tied={"means.(1 | ptnum)": True})
    assert (abs(column(fit, "estimate", "mean: ") - [97.160, 53.712]) < [1.274, 1.347]).all()
    assert abs(np.log(column(fit, "estimate", "ptnum") / 17.710)).max() < 0.052


def panel(n_subjects=12, length=40, sd=0.6, seed=0):
    rng = np.random.default_rng(seed)
    owners = np.arange(n_subjects).repeat(length)
    chain = fb.HMM([0.5, 0.5], [[0.85, 0.15], [0.2, 0.8]], fb.Gaussian([0, 5], [1, 1]))
    y, z = chain.simulate(len(owners), rng).observations, rng.uniform(-2, 2, len(owners))
    y += rng.normal(0, sd, n_subjects)[owners] + np.sin(2 * z) / 2
    times = np.tile(np.arange(length) * 0.5, n_subjects)
    return pd.DataFrame(
        {"id": [f"s{each}" for each in owners], "t": times, "z": z, "y": y, "site": owners % 3}
    )


PLACES = {
    "means": {"emission": fb.Gaussian.using(means="~ s(z, k=4) + (1 | id) + (1 | site)")},
    "both parameters": {"emission": fb.Gaussian.using(means="~ (z | id)", variances="~ (z | id)")},
    "a smooth by a factor": {"emission": fb.Gaussian.using(means="~ C(site) + s(z, k=4, by=C(site))")},
    "moves": {"transition": "~ s(z, k=4) + (1 | id)", "initial": "stationary"},
    "start": {"initial": "~ (1 | id)"},
    "rates": {"transition": fb.Rates.using(time="t", formula="~ (0 + z | id) + (1 | id)")},
    "durations": {"transition": fb.Durations.using(dwell=fb.Poisson.using(rates="~ (1 | id)"))},
    "a family for each state": {"emission": [fb.Gaussian.using(means="~ (1 | id)"), fb.StudentT]},
}


@pytest.mark.slow
@pytest.mark.parametrize("options", PLACES.values(), ids=PLACES)
def test_any_formula_takes_them(options, tmp_path):
    x = by(panel(6, 30), "id", "y")
    fit = fb.fit(x, 2, n_starts=4, **options)
    assert fit.converged
    assert fit.summary(True).count("edf of") == len(fit.edf) > 0
    conditional = fit._uncertainty._top.laplace.conditional
    laplace, mode = from_roots(conditional, 0.7)
    step = 1e-3 * np.random.default_rng(0).normal(size=len(mode.point))
    up, down = (laplace.near(mode.point + each, mode).criterion for each in (step, -step))
    assert (up - down) / 2 == pytest.approx(laplace.gradient(mode) @ step, rel=2e-3, abs=1e-6)
    fit.model.save(tmp_path / "model.json")
    top = fit._uncertainty._top.mode
    assert fb.load(tmp_path / "model.json").log_likelihood(x).sum() == pytest.approx(top.slopes.score)
    assert fb.baum_welch(fit.model, x).log_likelihood == pytest.approx(fit.log_likelihood, abs=0.02)


@pytest.fixture(scope="module")
def fit():
    return fb.fit(
        by(panel(), "id", "y"),
        2,
        fb.Gaussian.using(means="~ s(z, k=6) + (1 | id)"),
        tied={"means.id": True, "means.s(z, k=6)": True},
    )


def test_subjects_keep_their_effects_and_strangers_have_none(fit):
    effect, own = fit.random_effects().set_index("group").estimate["s3"], panel().query("id == 's3'")
    population, subject = (fit.predict("means", at | {"z": [0.5]}) for at in ({}, {"id": "s3"}))
    assert_allclose(subject.estimate - population.estimate, effect)
    for stranger, words in (
        (own.assign(id="new"), "'new' was not in the fit"),
        (own.assign(id=np.arange(len(own)) % 3), "and 2 more were not in the fit"),
        (own.drop(columns="id"), "id is missing"),
    ):
        with pytest.warns(UserWarning, match=words):
            found = fit.model.smooth(stranger.assign(y=own.y - effect))
        assert_allclose(found.probs, fit.model.smooth(own).probs, atol=1e-9)
    ahead = fit.model.forecast(own, 1, future={"z": [0.5]})
    assert ahead.mean == pytest.approx(ahead.probs @ subject.estimate)
    stream = fit.model.stream()
    assert_allclose(stream.update(own), fit.model.filter(own).probs)
    fit.estimates()
    assert pickle.loads(pickle.dumps(fit)).random_effects().equals(fit.random_effects())


def test_the_errors_that_stand_in_at_a_fold_are_near_the_usual_ones(fit, monkeypatch):
    monkeypatch.setattr(spread, "_is_at_a_fold", lambda _: True)
    rough = spread.marginal_information(fit._uncertainty._top, fit.model.core)
    usual, found = (
        each.errors(lambda model: model.emission.coefficients["means"][:, 0]).se
        for each in (fit._uncertainty.peak(), rough)
    )
    assert_allclose(found, usual, rtol=0.05)
    assert not np.array_equal(found, usual)


def test_a_variance_at_zero_is_a_boundary():
    frame = panel().assign(y=np.tile(np.random.default_rng(0).normal(size=40), 12))
    fit = fb.fit(by(frame, "id", "y"), 1, fb.Gaussian.using(means="~ (1 | id)"))
    assert [(each.value, each.note) for each in fit.estimates() if "| id" in each.name] == [(0, "boundary")]
    assert fit.log_likelihood == pytest.approx(
        stats.norm(frame.y.mean(), frame.y.std(ddof=0)).logpdf(frame.y).sum()
    )


def test_a_weight_repeats_a_subject():
    frame, family = panel(5, 20), fb.Gaussian.using(means="~ s(z, k=4) + (1 | id)")
    frame = frame.assign(weight=1 + (frame.id == "s1"))
    twice = pd.concat([frame, frame.query("id == 's1'").assign(id="twin")])
    weighted = fb.fit(by(frame, "id", "y", weights="weight"), 1, fb.Gaussian.using(means="~ z + (1 | id)"))
    plain = fb.fit(by(twice, "id", "y"), 1, fb.Gaussian.using(means="~ z + (1 | id)"))
    assert weighted.log_likelihood == pytest.approx(plain.log_likelihood)
    assert fb.fit(by(frame, "id", "y", weights="weight"), 1, family).converged


@pytest.mark.slow
def test_draws_agree_with_the_errors():
    fit = fb.fit(by(table("sleepstudy"), "Subject"), 1, fb.Gaussian.using(means="~ Days + (1 | Subject)"))
    posterior = fit.sample(1500, 2)  # an sd has a long tail, whose spread takes many draws
    for draws, slope in (
        (posterior, 0.80),
        (fit.bootstrap(60), 0.80),
        (fit.bootstrap(60, "sequences"), 1.5),
    ):
        assert_allclose(draws["means"].std(axis=0)[0, 1], slope, rtol=0.25)
        assert_allclose(column(draws, "se", "Subject"), column(fit, "se", "Subject"), rtol=0.4)
        assert_allclose(draws.predict("means", {"Days": [4.5]}).se, 8.8, rtol=0.25)
    at = {"Days": [4.5], "Subject": 309}
    assert_allclose(*(each.predict("means", at).se for each in (posterior, fit)), rtol=0.2)


def test_the_command(tmp_path):
    panel().to_csv(data := tmp_path / "panel.csv", index=False)
    shared, model = [str(data), "--by", "id"], str(tmp_path / "model.json")
    assert (
        main(["fit", *shared, "--column", "y", "--states", "2", "--formula", "means ~ (1 | id)", "-o", model])
        == 0
    )
    expected = fb.fit(by(panel(), "id", "y"), 2, fb.Gaussian.using(means="~ (1 | id)")).model
    assert main(["score", model, *shared, "-o", str(tmp_path / "scores.csv")]) == 0
    assert_allclose(
        pd.read_csv(tmp_path / "scores.csv").iloc[:, -1],
        expected.log_likelihood(by(panel(), "id")),
        atol=1e-3,
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ (z || id)", "independent ones"),
        ("~ z | id", "as in \\(1 | id\\)"),
        ("~ (1 | site/id)", "one column after"),
        ("~ z:(1 | id)", "an interaction takes no"),
        ("~ z + s(z)", "collinear"),
        ("~ s(site, k=5)", "too few for 5 knots"),
        ("~ (1 | ward)", "'ward'"),
        ("~ (1 | z)", "only 300 effects"),
        ("~ (__import__('os') | id)", "not allowed"),
    ],
)
def test_refusals(formula, message):
    x, family = by(panel(), "id", "y"), fb.Gaussian.using(means=formula)
    with pytest.raises(fb.FwdbwdError, match=message):
        fb.fit(x, 1, family)
