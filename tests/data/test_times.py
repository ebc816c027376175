"""A time is read in one way by the clock, by Rates, by formulas and by the command."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.data import dates

DAYS = pd.Timestamp("2020-11-25") + pd.to_timedelta(np.random.default_rng(0).integers(1, 5, 90).cumsum(), "D")
STATES = np.array(["well", "ill"])[np.arange(90) // 4 % 2]
SPELLINGS = {
    "digits": lambda days: days.strftime("%Y%m%d").astype(int),
    "digits as floats": lambda days: days.strftime("%Y%m%d").astype(float),
    "points": lambda days: days.strftime("%d.%m.%Y"),
    "month first": lambda days: days.strftime("%m/%d/%y"),
    "names": lambda days: days.strftime("%a %d %B %Y"),
}
spellings = pytest.mark.parametrize("spelt", SPELLINGS.values(), ids=SPELLINGS)


def two_states(time="on"):
    return fb.HMM([1, 0], fb.Rates([[0, 0.2], [0.1, 0]], time), fb.Observed(["well", "ill"]))


def test_the_turn_of_the_year_is_one_day():
    found = two_states().log_likelihood({"on": [20201231, 20210101], "s": ["well", "well"]})
    assert found == pytest.approx(np.log(1 / 3 + 2 / 3 * np.exp(-0.3)))


@spellings
def test_rates(spelt, command):
    clean, frame = (pd.DataFrame({"on": on, "s": STATES}) for on in (DAYS, spelt(DAYS)))
    options = {"transition": fb.Rates.using(time="on", changes=["2021-03-01"]), "initial": "given"}
    expected, fit = (fb.fit(each, 2, fb.Observed, **options) for each in (clean, frame))
    assert fit.model.to_json() == expected.model.to_json()
    later = spelt(pd.to_datetime(["2021-12-13", "2022-01-14"]))
    ahead = expected.model.forecast(clean, 2, future={"on": ["2021-12-13", "2022-01-14"]}).probs
    assert_allclose(fit.model.forecast(frame, 2, future={"on": later}).probs, ahead)
    assert_allclose(fit.model.probs_at(frame, later).probs, ahead)
    chances = expected.predict("transition", {"on": ["2022-01-14"]}, since="2021-12-13").estimate
    assert_allclose(fit.predict("transition", {"on": later[1:]}, since=later[0]).estimate, chances)
    line = "fit data.csv --time on --states ill,well --emission observed --initial given --change 2021-03-01"
    assert command(f"{line} -o m.json", frame.to_csv(index=False)).code == 0
    scored = float(command("score m.json data.csv").rows[0]["log_likelihood"])
    assert scored == pytest.approx(expected.log_likelihood)


@spellings
def test_formulas(spelt, command):
    y = np.random.default_rng(1).poisson(3, 90)
    clean, frame = (pd.DataFrame({"on": on, "y": y}) for on in (DAYS, spelt(DAYS)))
    family = fb.Poisson.using(rates="~ cosinor(on, 30) + I(on - lag(on))")
    expected, fit = (fb.fit(each, 1, family) for each in (clean, frame))
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood)
    assert fit.model.log_likelihood(clean) == pytest.approx(expected.log_likelihood)
    line = "fit data.csv --states 1 --emission poisson --formula 'rates ~ cosinor(on, 30) + I(on - lag(on))'"
    assert command(f"{line} -o m.json", frame.to_csv(index=False)).code == 0
    assert fb.load("m.json").log_likelihood(clean) == pytest.approx(expected.log_likelihood)


def test_a_comparison_of_digits_is_about_the_digits():
    frame = pd.DataFrame({"on": SPELLINGS["digits"](DAYS), "y": np.arange(90.0) % 7})
    fit = fb.fit(frame, 1, fb.Gaussian.using(means="~ I(on > 20210301)"))
    expected = frame.y.groupby(DAYS > "2021-03-01").mean()
    assert_allclose(fit.predict("means", {"on": [20210301, 20210302]}).estimate, expected, atol=1e-5)


def test_any_row_may_show_that_the_day_comes_first(piece_rows):
    piece_rows(64)
    hours = pd.date_range("2020-01-01", periods=24 * 14, freq="h")
    clean = pd.DataFrame({"on": hours, "s": np.array(["well", "ill"])[np.arange(len(hours)) // 9 % 2]})
    written = clean.assign(on=hours.strftime("%d/%m/%Y %H:%M"))
    assert two_states().log_likelihood(written) == pytest.approx(two_states().log_likelihood(clean))
    with pytest.raises(fb.StepError, match="its day or its month first"):
        two_states().log_likelihood(written[: 24 * 12])


def test_a_count_that_passes_through_the_digits_of_dates_stays_a_count():
    times = [20201200, 20201231, 20210101, 20210199]
    stream = two_states().stream()
    for time in times:
        stream.update({"on": [time], "s": ["well"]})
    expected = two_states().log_likelihood({"on": np.subtract(times, times[0]), "s": ["well"] * 4})
    assert two_states().log_likelihood({"on": times, "s": ["well"] * 4}) == pytest.approx(expected)
    assert stream.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize(("first", "last"), [(1966, 1970), (1950, 2026), (1926, 2024), (1999, 2003)])
def test_years_of_two_digits(first, last):
    days = pd.date_range(f"{first}-01-01", f"{last}-12-31", freq="11D")
    for order in days, days[::-1]:
        assert_allclose(dates.as_days(np.array(order.strftime("%d-%m-%y"))), (order - pd.Timestamp(0)).days)


def test_a_short_year_that_could_come_first_is_refused():
    with pytest.raises(fb.StepError, match="write it as 2024-01-31"):
        dates.as_days(np.array(pd.date_range("2020-01-01", periods=20).strftime("%y-%m-%d")))


def test_a_clock_with_short_years(command):
    months = pd.date_range("1966-01-01", "1970-12-01", freq="MS")
    results = [
        command("decode normal.json data.csv", pd.Series(np.arange(60) % 7, months.strftime(form)).to_csv())
        for form in ("%d-%m-%Y", "%d-%m-%y")
    ]
    assert [row["state"] for row in results[1].rows] == [row["state"] for row in results[0].rows] != []
    assert results[1].err == results[0].err


def test_zones_that_have_no_one_meaning():
    model = fb.HMM([1, 0], fb.Rates([[0, 5], [5, 0]], time="when"), fb.Observed)

    def score(*times):
        return model.log_likelihood(pd.DataFrame({"state": [0, 1, 1][: len(times)], "when": times}))

    two_hours = score("2021-03-14 01:00 IST", "2021-03-14 03:00 IST")
    assert two_hours == pytest.approx(np.log((1 - np.exp(-10 / 12)) / 2))
    assert score("2021-03-14 01:00 AKST", "2021-03-14 04:00 AKDT") == pytest.approx(two_hours)
    with pytest.raises(fb.FwdbwdError, match="IST may stand for several"):
        score("2021-03-28 00:30 GMT", "2021-03-28 03:30 IST", "2021-03-28 05:30 IST")
