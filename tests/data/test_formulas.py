"""Formulas: how they code rows, what they refuse, and what a model file keeps of them."""

import json
import pickle
import subprocess
import sys

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fwdbwd as fb
from fwdbwd.data.design import design_matrix

N = 240
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "a": rng.normal(size=N),
        "b": rng.gamma(3, size=N),
        "sex": rng.choice(["m", "f"], N),
        "site": rng.choice(["north", "east", "west"], N),
        "dose": rng.choice([1, 2, 5], N),
        "hour": np.arange(N) % 24,
        "air temp": rng.normal(size=N),
        "y": rng.poisson(3, N),
    }
)


def fitted(formula, frame=FRAME, n_states=1):
    return fb.fit(frame, n_states, fb.Poisson.using(rates=formula), columns="y", n_starts=2)


def coded(hmm, frame):
    return design_matrix(hmm.core.read(frame).values, hmm.emission.inputs, len(frame))


@pytest.mark.parametrize(
    "formula",
    [
        "~ a + log(b) + I(a**2) + `air temp`",
        "~ sex * a + site",
        "~ sex:site + a:site",
        "~ (a + b + sex)**2 - a:b",
        "~ site / a",
        "~ 0 + site + a",
        "~ C(dose) + center(a) + scale(b)",
        "~ bs(b, df=5) + poly(a, 3)",
        "~ bs(b, knots=[2, 4], degree=2):sex",
    ],
)
def test_rows_are_coded_as_formulaic_codes_them(formula):
    expected = formulaic.model_matrix(formula, FRAME).drop(columns="Intercept", errors="ignore").to_numpy()
    found = coded(fitted(formula).model, FRAME)
    assert found.shape == expected.shape
    assert_allclose(sorted(found.T.tolist()), sorted(expected.T.tolist()), atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "by_hand"),
    [
        ("~ cosinor(hour, 24)", lambda f: [np.cos(f.hour * np.pi / 12), np.sin(f.hour * np.pi / 12)]),
        ("~ I(a^2 + 1) + I(site == 'west') + I(b > 3)", lambda f: [f.a**2 + 1, f.site == "west", f.b > 3]),
        ("~ C(site, reference='west')", lambda f: [f.site == "east", f.site == "north"]),
        (
            "~ offset(np.log(b)) + lag(a, 2) + log1p(lag(y))",
            lambda f: [f.a.shift(2), np.log1p(f.y.shift()), np.log(f.b)],
        ),
    ],
)
def test_terms_against_their_definitions(formula, by_hand):
    assert_allclose(coded(fitted(formula).model, FRAME).T, np.array(by_hand(FRAME), float), atol=1e-12)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("cr(b, df=5)",) * 2, ("cc(b, df=4)",) * 2, ("ns(b, 4)", "cr(b, df=5)")]
)
def test_cubic_splines_leave_a_column_to_the_intercept(ours, theirs):
    expected = formulaic.model_matrix(f"0 + {theirs}", FRAME).to_numpy()[:, 1:]
    assert_allclose(coded(fitted(f"~ {ours}").model, FRAME), expected, atol=1e-12)


def test_a_saved_model_codes_new_rows_as_it_did_the_old_ones(tmp_path):
    formula = "~ site * scale(a) + bs(b, df=4) + C(dose) + cr(hour, 4) + poly(`air temp`, 2)"
    options = {
        "columns": "y",
        "n_starts": 1,
        "max_iter": 3,
        "transition": "~ sex + center(b)",
        "initial": "~ site",
    }
    panel = fb.Sequences.from_frame(FRAME.assign(id=np.arange(len(FRAME)) // 5), by="id")
    hmm = fb.fit(panel, 2, fb.Poisson.using(rates=formula), **options).model
    hmm.save(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["format"] == 2
    some = ((FRAME.site == "west") & (FRAME.sex == "m") & (FRAME.dose == 5)).to_numpy()
    for loaded in fb.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(hmm)):
        assert loaded.to_json() == hmm.to_json()
        assert loaded.log_likelihood(FRAME) == hmm.log_likelihood(FRAME)
        for table in FRAME[some], pl.DataFrame(FRAME[some].to_dict("list")):
            assert_allclose(coded(loaded, table), coded(hmm, FRAME)[some], atol=1e-13)
            assert_allclose(loaded.transition.at(table), hmm.transition.at(FRAME)[some], atol=1e-13)
        with pytest.raises(fb.StepError, match=r"step 3 .*site.*'south' is not one.*'east', 'north', 'west'"):
            loaded.smooth(FRAME.assign(site=FRAME.site.mask(FRAME.index == 3, "south")))


def test_categories_keep_their_reference_and_dates_count_days():
    days = pd.date_range("2020-01-01", periods=N)
    frame = FRAME.assign(dose=pd.Categorical(FRAME.dose, [5, 2, 1]), day=days)
    expected = [FRAME.dose == 2, FRAME.dose == 1, np.cos(2 * np.pi * (18262 + np.arange(N)) / 365.25)]
    hmm = fitted("~ dose + cosinor(day, 365.25)", frame).model
    for table in frame, frame.assign(day=days.strftime("%Y-%m-%d")):
        assert_allclose(coded(hmm, table).T[:3], np.array(expected, float), atol=1e-10)


def test_dates_with_a_zone_and_without_are_not_mixed_up(tmp_path):
    local = FRAME.assign(at=pd.date_range("2020-01-01", periods=N, freq="h", tz="Europe/Berlin"))
    naive = local.assign(at=local["at"].dt.tz_localize(None))
    fitted("~ cosinor(at, 1)", local).model.save(tmp_path / "zoned.json")
    hmm = fb.load(tmp_path / "zoned.json")
    expected = hmm.log_likelihood(local)
    same_instants = (
        local.assign(at=local["at"].dt.tz_convert("Asia/Tokyo")),
        local.assign(at=local["at"].astype(str)),
        pl.DataFrame({"at": local["at"], "y": local.y}),
    )
    for table in same_instants:
        assert hmm.log_likelihood(table) == pytest.approx(expected, rel=1e-9)
    assert_allclose(hmm.log_likelihood(fb.Sequences([local, local])), expected, rtol=1e-9)
    assert hmm.forecast(local[:-2], 2, future=local[-2:][["at"]]).mean.shape == (2,)
    stream = hmm.stream()
    stream.update(local)
    assert stream.log_likelihood == pytest.approx(expected, rel=1e-9)
    holed = fb.Sequences.from_frame(local.drop([20, 21, 50]), fill_gaps=True)
    blanked = local.assign(y=local.y.mask(local.index.isin([20, 21, 50])))
    assert hmm.log_likelihood(holed) == pytest.approx(hmm.log_likelihood(blanked))
    moving = fb.fit(holed, 2, fb.Poisson, columns="y", transition="~ cosinor(at, 1)", n_starts=1)
    assert moving.log_likelihood == pytest.approx(moving.model.log_likelihood(blanked))
    assert fb.plot.effects(moving, ax=Figure().subplots()).lines
    with pytest.raises(fb.FwdbwdError, match="some sequences have a time zone"):
        hmm.log_likelihood(fb.Sequences([local, naive]))
    for table in naive, naive.assign(at=naive["at"].astype(str)):
        with pytest.raises(
            fb.FwdbwdError, match="without a time zone, but the model was fitted to dates with"
        ):
            hmm.log_likelihood(table)
    with pytest.raises(fb.FwdbwdError, match="with a time zone, but"):
        fitted("~ cosinor(at, 1)", naive).model.log_likelihood(local)


def test_no_lag_crosses_sequences_and_a_move_takes_the_mean_before_the_start():
    panel = fb.Sequences.from_frame(FRAME.assign(id=np.arange(N) // 4), by="id")
    fit = fb.fit(
        panel,
        2,
        fb.Poisson.using(rates="~ lag(b)"),
        columns="y",
        transition="~ lag(a, 2)",
        n_starts=1,
        max_iter=1,
    )
    assert fit.n_observations == N * 3 / 4
    found = design_matrix(fit.model.core.read(panel).values, fit.model.transition.inputs, N)[:, 0]
    assert_allclose(found, FRAME.a.groupby(np.arange(N) // 4).shift(2).fillna(FRAME.a.mean()))


def test_a_lag_of_the_only_column_needs_no_columns_argument():
    fit = fb.fit(FRAME[["y"]], 1, fb.Poisson.using(rates="~ lag(y)"))
    assert (fit.model.columns, fit.model.covariates, fit.n_observations) == (("y",), (), N - 1)


def test_a_level_outside_the_sample_of_a_long_series_is_known(monkeypatch):
    monkeypatch.setattr("fwdbwd.learning.formulas._LEARNT_ROWS", 64)
    monkeypatch.setattr("fwdbwd.learning.arguments.SAMPLE_ROWS", 64)
    frame = FRAME.assign(site=FRAME.site.mask(FRAME.index == 5, "south"))
    assert fitted("~ site", frame).log_likelihood == pytest.approx(
        fb.Poisson(frame.groupby("site").y.transform("mean")).log_density(frame.y).trace()
    )


def test_covariates_need_no_scaling():
    scaled = FRAME.assign(a=FRAME.a * 1e7 + 1e10, b=FRAME.b * 1e-8)
    fits = [
        fb.fit(each, 2, fb.Poisson.using(rates="~ a + b"), columns="y", n_starts=2)
        for each in (FRAME, scaled)
    ]
    assert fits[1].log_likelihood == pytest.approx(fits[0].log_likelihood, abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "changes", "message"),
    [
        ("~ tmep", {}, "covariate 'tmep'.*the columns are 'a'"),
        ("a + b", {}, 'write rates="~ a . b"'),
        ("~ a + c", {"c": 2 * FRAME.a + 1}, "the term c is collinear with a;"),
        ("~ sex + c", {"c": (FRAME.sex == "m") * 1.0}, r"c is collinear with sex\[m\]"),
        ("~ c", {"c": 3.0}, "c never changes"),
        ("~ sex", {"sex": "f"}, "sex.*1 level"),
        ("~ a", {"a": FRAME.a.mask(FRAME.index == 7)}, "step 7 .*'a' is missing"),
        ("~ sex", {"sex": FRAME.sex.mask(FRAME.index == 7)}, "step 7 .*'sex' is missing"),
        ("~ log(a)", {}, r"log\(a\) has no value"),
        ("~ a", {"a": FRAME.a.astype(str)}, "mostly numbers"),
        ("~ I(site == 'West')", {}, "no row has the level 'West'"),
        ("~ C(site, reference='x')", {}, "reference is 'x'"),
        ("~ lag(sex)", {}, "only numbers have lags"),
        ("~ a^2", {}, r"I\(x\*\*2\)"),
        ("~ y", {}, "both observed and a covariate"),
        ("~ a +", {}, "syntax"),
        ("~ .", {}, "not allowed"),
        ("~ a | b", {}, "write a random effect as in"),
        ("~ log(bs(a, 4))", {}, "whole terms"),
        ("~ cosinor(hour)", {}, "cosinor takes a column, then period"),
        ("~ bs(a, df=10**9)", {}, "df is"),
        ("~ offset(a):b", {}, "offset cannot"),
        ("~ 0", {}, "no term"),
        ("~ " + "*".join("abcdefghijklmnopqrstuvwxyz"), {}, "more than 1,000 terms"),
        ("~ (a + b)**999999999", {}, "up to 5 times"),
        ("~ I(" + "-" * 2000 + "a)", {}, "nested too deeply|syntax|not an expression"),
    ],
)
def test_refusals_name_the_cause(formula, changes, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        fitted(formula, FRAME.assign(**changes))


def test_a_covariate_may_be_missing_where_nothing_is_observed():
    gap = FRAME.index == 7
    assert fitted("~ a", FRAME.assign(a=FRAME.a.mask(gap), y=FRAME.y.mask(gap))).n_observations == N - 1


@pytest.mark.parametrize(
    "code",
    [
        "I(__import__('pathlib').Path('ran').touch())",
        "{open('ran', 'w')}",
        "a.__class__.mro()",
        "I([a for a in a])",
        "I((lambda: a)())",
        "I(a[0])",
        "bs(a, df=open('ran', 'w'))",
        "np.save('ran', a)",
    ],
)
def test_neither_a_formula_nor_a_file_runs_code(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fb.FwdbwdError, match="not allowed"):
        fitted(f"~ a + {code}")
    text = fitted("~ a").model.to_json()
    (tmp_path / "m.json").write_text(text.replace('"~ a"', json.dumps(f"~ a + {code}")))
    with pytest.raises(fb.FwdbwdError, match="not allowed"):
        fb.load("m.json")
    assert [path.name for path in tmp_path.iterdir()] == ["m.json"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields: fields.update(formula="~ site + bs(b, df=4) + a"),
        lambda fields: fields["products"][0].update(site=7),
        lambda fields: fields["factors"]["site"].update(levels=[["a"], 2, 3]),
        lambda fields: fields["factors"]["bs(b, df=4)"].update(knots=[3, 2, 1]),
        lambda fields: fields.update(means=[]),
        lambda fields: fields.update(factors=[]),
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    fields = json.loads(fitted("~ site + bs(b, df=4)").model.to_json())
    damage(fields["emission"]["terms"]["rates"])
    (tmp_path / "m.json").write_text(json.dumps(fields))
    with pytest.raises(fb.FwdbwdError, match="in the formula"):
        fb.load(tmp_path / "m.json")


def test_a_formula_of_plain_columns_is_the_list_of_them():
    by_list = fb.fit(FRAME, 2, fb.Poisson, columns="y", covariates=["a", "b"], n_starts=2)
    by_formula = fb.fit(FRAME, 2, fb.Poisson, columns="y", transition="~ a + b", n_starts=2)
    assert_array_equal(by_formula.model.transition.slopes, by_list.model.transition.slopes)


def test_formulaic_is_imported_only_for_a_formula():
    code = "import sys, fwdbwd as fb; fb.fit([0.1, 5, 0.2], 1); assert 'formulaic' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "spelt",
    [lambda days: days, lambda days: days.astype(str), lambda days: days.strftime("%Y%m%d").astype(int)],
)
def test_dates_that_a_formula_names_are_the_clock_if_they_run_like_one(spelt, command):
    frame = pd.DataFrame({"day": spelt(pd.date_range("2024", periods=60)), "y": np.sin(np.arange(60.0))})
    family = fb.Gaussian.using(means="~ cosinor(day, 7)")
    fit = fb.fit(frame, 1, family)
    backwards = frame[::-1]
    for rows in backwards, frame.sample(frac=1, random_state=0):
        with pytest.raises(fb.FwdbwdError, match="'day' runs backwards"):
            fit.model.filter(rows)
    with pytest.raises(fb.FwdbwdError, match="'id' tells the rows apart"):
        fit.model.filter(pd.concat([frame.assign(id="a"), frame.assign(id="b")]))
    holed = frame.drop(range(20, 27))
    for fitter, rows in (fb.fit, holed), (fb.dask.fit, dd.from_pandas(holed, npartitions=2)):
        assert "the largest of 7 step(s)" in fitter(rows, 1, family).warnings[0]
    assert len(fit.predict("means", at=backwards[["day"]])) == 60
    fit.model.save("m.json")
    forwards = command("filter m.json data.csv", frame.to_csv(index=False)).rows
    assert command("filter m.json data.csv", backwards.to_csv(index=False)).rows == forwards[::-1]
    assert (
        "7 step(s)"
        in command("fit data.csv --states 1 --formula 'means ~ day'", holed.to_csv(index=False)).err
    )
    later_first = fb.Sequences([frame[start : start + 2] for start in range(50, 0, -2)])
    assert len(fit.model.log_likelihood(later_first)) == 25
    of_birth = frame.assign(day=np.random.default_rng(0).choice(frame.day, 60))  # which are no times of rows
    assert fb.fit(of_birth, 1, family).warnings == ()
