"""Formulas and switching regressions in the command."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fwdbwd as fb
from tests.support.places import EXAMPLE_DATA

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "day": pd.date_range("2024-01-01", periods=200).astype(str),
        "site": rng.choice(["east", "west"], 200),
        "temp": rng.normal(size=200).round(3),
    }
)
FRAME["n"] = rng.poisson(np.exp(2 * (np.arange(200) // 25 % 2) + 0.4 * (FRAME.site == "west")))


def test_a_fit_with_formulas_and_what_follows_it(command):
    formulas = "--formula 'rates ~ site + log1p(lag(n))' --transition '~ temp'"
    result = command(
        f"fit data.csv --states 2 --emission poisson --column n {formulas} -o m.json",
        FRAME.to_csv(index=False),
    )
    assert result.code == 0, result.err
    expected = fb.fit(
        FRAME, 2, fb.Poisson.using(rates="~ site + log1p(lag(n))"), columns="n", transition="~ temp"
    )
    assert float(command("score m.json data.csv").rows[0]["log_likelihood"]) == pytest.approx(
        expected.log_likelihood
    )
    Path("future.csv").write_text("site,temp\nwest,0.5\nwest,-1\n")
    rows = command("forecast m.json data.csv --future future.csv").rows
    assert [row["day"] for row in rows] == ["2024-07-19", "2024-07-20"]
    ahead = expected.model.forecast(FRAME, 2, future=pd.read_csv("future.csv"))
    assert float(rows[0]["mean"]) == pytest.approx(ahead.mean[0], rel=1e-4)
    assert [row["site"] for row in command("simulate m.json --covariates future.csv").rows] == ["west"] * 2
    refused = command(
        "smooth m.json data.csv", FRAME.assign(site=["east", "north"] * 100).to_csv(index=False)
    )
    assert "line 3: in site, the level 'north'" in refused.err


def test_hamilton(command):
    data = shlex.quote(str(EXAMPLE_DATA / "hamilton_gnp.csv"))
    result = command(
        f"fit {data} --states 2 --lags 4 --form mean --initial stationary --tied slopes "
        "--shared-variance -o m.json"
    )
    assert "-181.2634" in result.out
    rows = command(f"forecast m.json {data} --steps 5").rows
    assert (list(rows[4])[:5], rows[4]["quarter"]) == (["ahead", "quarter", "state", "p_0", "p_1"], "1986Q1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--formula '~ temp'", "rates ~ temp"),
        ("--transition temp", "must be a formula"),
        ("--transition '~ tmep'", "no column 'tmep'"),
        ("--formula 'n.rates ~ temp'", "write rates"),
    ],
)
def test_refusals(command, options, message):
    assert (
        message
        in command(
            f"fit data.csv --states 2 --emission poisson --column n {options}", FRAME.to_csv(index=False)
        ).err
    )


@pytest.mark.parametrize("levels", [["1", "2", "3+"], ["01", "02", "03"]])
def test_levels_that_look_like_numbers(command, levels):
    frame = FRAME.assign(kids=np.resize(levels, 200))
    formula = "--emission poisson --column n --formula 'rates ~ C(kids)'"
    assert command(f"fit data.csv --states 1 {formula} -o m.json", frame.to_csv(index=False)).code == 0
    some = frame[frame.kids == levels[1]]
    expected = fb.HMM([1], [[1]], fb.Poisson([some.n.mean()])).log_likelihood(some.n.to_numpy())
    scored = command("score m.json data.csv", some.to_csv(index=False))
    assert float(scored.out.split()[-1]) == pytest.approx(expected, abs=1e-3)
    assert fb.load("m.json").log_likelihood(some.assign(kids=2)) == pytest.approx(expected, abs=1e-3)


def test_the_mean_form_with_nothing_tied(command):
    result = command(
        f"fit {shlex.quote(str(EXAMPLE_DATA / 'hamilton_gnp.csv'))} --states 2 --lags 1 --form mean"
    )
    assert result.code == 0, result.err


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line(command):
    fb.fit(FRAME[["site", "n"]], 1, fb.Poisson.using(rates="~ (1 | site)"), columns="n").model.save("m.json")
    result = command("score m.json data.csv", "site,n\nnorth,1\nsouth,3\neast,2\n")
    assert "fwdbwd: the site 'north' and 1 more were not in the fit" in result.err
    assert "UserWarning" not in result.err
