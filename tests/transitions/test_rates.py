"""Chains in continuous time, against SciPy's expm and a plain recursion."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special

import fwdbwd as fb
from tests.support.fitting import assert_gradient_is_right

RATES = np.array([[0, 0.4, 0.05], [0.2, 0, 0.3], [0, 0, 0]])
NAMES = ["well", "ill", "dead"]
MODEL = fb.HMM("given", fb.Rates(RATES, "t", "absorbing"), fb.Observed, NAMES, columns=["state"])


def generator(rates):
    return rates - np.diag(rates.sum(axis=1))


def panel(n_subjects, seed, hazard=1.0):
    """Visits about once a year, from a chain that is simulated move by move. Death is timed exactly."""
    rng, rows = np.random.default_rng(seed), []
    for subject in range(n_subjects):
        sex = rng.choice(["f", "m"])
        rates = RATES * (hazard if sex == "m" else 1)
        state, now, visits = 0, 0.0, [0, *rng.uniform(0.3, 1.7, 6).cumsum()]
        while visits and state < 2:
            now += rng.exponential(1 / rates[state].sum())
            while visits and visits[0] < now:
                rows.append((f"p{subject}", visits.pop(0), NAMES[state], sex))
            state = rng.choice(3, p=rates[state] / rates[state].sum())
        if visits:
            rows.append((f"p{subject}", now, "dead", sex))
    return pd.DataFrame(rows, columns=["id", "t", "state", "sex"])


def by_id(frame):
    return fb.Sequences.from_frame(frame, by="id")


def fitted(frame, **options):
    rates = fb.Rates.using(time="t", exact="absorbing", **options.pop("rates", {}))
    options = {"allowed": RATES > 0, "states": NAMES, "initial": "given", "columns": "state"} | options
    return fb.fit(by_id(frame), 3, options.pop("emission", fb.Observed), transition=rates, **options)


FRAME = panel(150, 0, hazard=2)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_model_with_changes_covariates_and_marked_moves(seed):
    rng = np.random.default_rng(seed)
    size, n = rng.integers(2, 5), rng.choice([12, 700])
    allowed = (rng.random((size, size)) < 0.6) | np.roll(np.eye(size, dtype=bool), 1, axis=1)
    times = rng.choice([0, 0.25, 0.5, 2], n).cumsum() + 1
    changes = [times[n // 3], times[n // 3] + 0.1, times[2 * n // 3] + 0.2]
    coefficients = rng.normal(0, 0.7, (size, size, 5))
    z, marks = rng.normal(size=n).round(), rng.random(n) < 0.2
    x = {"y": rng.normal(size=n), "t": times, "z": z, "moved": marks}
    moves = fb.LinkedRates(coefficients, "t", "moved", ["z"], changes, allowed)
    hmm = fb.HMM(
        np.ones(size) / size, moves, fb.Gaussian(rng.normal(size=size), np.ones(size)), columns=["y"]
    )

    def rates_at(time, row):
        period = np.searchsorted(changes, time)
        logs = (
            coefficients[..., 0]
            + coefficients[..., 1] * z[row]
            + coefficients[..., 1 + period] * (period > 0)
        )
        return np.exp(logs) * allowed * (1 - np.eye(size))

    evidence = hmm.emission.log_density(x["y"])
    alpha = evidence[0] - np.log(size)
    for row in range(1, n):
        cuts = np.unique(np.clip([*changes, 0, np.inf], times[row - 1], times[row]))
        matrix = np.eye(size)
        for start, end in pairwise(cuts):
            matrix = matrix @ linalg.expm(generator(rates_at(end, row - 1)) * (end - start))
        matrix = matrix @ rates_at(times[row], row - 1) if marks[row] else matrix
        alpha = special.logsumexp(alpha[:, None], axis=0, b=matrix) + evidence[row]
    assert hmm.log_likelihood(x) == pytest.approx(special.logsumexp(alpha), rel=1e-11)
    live = hmm.stream()
    for rows in slice(0, 5), slice(5, None):
        live.update({name: column[rows] for name, column in x.items()})
    assert live.log_likelihood == pytest.approx(special.logsumexp(alpha), rel=1e-11)
    few = {name: column[:80] for name, column in x.items()}
    assert_gradient_is_right(hmm, few, initial="stationary" if seed % 2 else None)


def test_only_a_recorded_death_has_a_density():
    hmm = MODEL.replace(emission=fb.Observed(NAMES, {"not well": ["ill", "dead"]}))
    chances = linalg.expm(2 * generator(RATES))[0]
    expected = {"dead": chances @ RATES[:, 2], "ill": chances[1], "not well": 1 - chances[0], None: 1}
    for value, likelihood in expected.items():
        x = {"t": [1, 3], "state": ["well", value]}
        assert hmm.log_likelihood(x) == pytest.approx(np.log(likelihood), abs=1e-13)
    for states in (
        ["well", "dead", "dead", "dead"],
        ["well", None, "dead", "dead"],
        ["well", "not well", "dead", None],
    ):
        x = {"t": [1, 3, 3, 4] if states[1] else [1, 2, 3, 4], "state": states}
        likelihood = chances[1] * RATES[1, 2] if states[1] == "not well" else expected["dead"]
        live, bank = hmm.stream(), hmm.streams(1)
        for row in range(4):
            live.update({name: cells[row : row + 1] for name, cells in x.items()})
            bank.update({name: cells[row : row + 1] for name, cells in x.items()})
        assert_allclose(
            [hmm.log_likelihood(x), live.log_likelihood, *bank.log_likelihood], np.log(likelihood)
        )


def test_a_column_that_marks_the_deaths_says_the_same():
    marked = MODEL.replace(transition=fb.Rates(RATES, "t", "died"))
    x = by_id(FRAME.assign(died=(FRAME.state == "dead").map({True: 1, False: None})))
    assert_allclose(marked.log_likelihood(x), MODEL.log_likelihood(x), rtol=1e-13)
    ahead = marked.forecast({"t": [0], "state": ["well"], "died": [0]}, 1, future={"t": [2]})
    assert_allclose(ahead.probs[0], linalg.expm(2 * generator(RATES))[0])


@pytest.mark.parametrize("repeats", [1, 400])
def test_a_stay_that_is_too_unlikely_for_a_float(repeats):
    hmm = fb.HMM("given", fb.Rates([[0, 2], [0, 0]], "t", "absorbing"), fb.Observed, columns=["state"])
    x = fb.Sequences([{"t": [0, 1000, 3000], "state": [0, 0, 1]}] * repeats)
    assert_allclose(hmm.log_likelihood(x), -6000 + np.log(2), rtol=1e-13)
    for start in hmm, hmm.replace(initial=[1, 0]):
        assert fb.baum_welch(start, x).model.transition.rates[0, 1] == pytest.approx(1 / 3000, rel=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 365.25, 3e7])
def test_the_fit_is_the_same_in_any_unit_of_time(unit):
    plain, scaled = fitted(FRAME), fitted(FRAME.assign(t=FRAME.t * unit))
    assert_allclose(scaled.model.transition.rates * unit, plain.model.transition.rates, rtol=1e-5)
    n_deaths = (FRAME.state == "dead").sum()
    assert scaled.log_likelihood + n_deaths * np.log(unit) == pytest.approx(plain.log_likelihood, abs=1e-7)
    assert plain.n_observations == len(FRAME) - 150


def test_dates_count_in_days(tmp_path):
    days = FRAME.assign(t=np.ceil(FRAME.t * 365))
    dated = days.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(days.t, unit="D"))
    expected = fitted(days, rates={"changes": [731]})
    for frame in dated, dated.assign(t=dated.t.astype(str)), pl.from_pandas(dated):
        fit = fitted(frame, rates={"changes": ["2022-01-01"]})
        assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-7)
    fit.model.save(tmp_path / "model.json")
    assert fb.load(tmp_path / "model.json").log_likelihood(by_id(dated)).sum() == pytest.approx(
        fit.log_likelihood
    )
    chances = fit.predict("transition", {"t": ["2023-01-01"]}, since="2020-01-01").estimate
    assert_allclose(chances, expected.predict("transition", {"t": [1096]}).estimate, atol=1e-5)
    with pytest.raises(fb.FwdbwdError, match="holds dates, so give the first one as since="):
        fit.predict("transition", {"t": ["2023-01-01"]})


def test_a_formula_with_a_factor_and_ties(tmp_path, monkeypatch):
    options = {"rates": {"formula": "~ sex"}, "tied": {"transition.sex": True}}
    fit = fitted(FRAME, **options)
    ratios = fit.ratios()
    assert (fit.n_parameters, len(ratios), len({each.value for each in ratios})) == (5, 4, 1)
    assert 1 < ratios[0].lower < 2 < ratios[0].upper
    fit.model.save(tmp_path / "model.json")
    men = by_id(FRAME[FRAME.sex == "m"])
    plain = MODEL.replace(transition=fb.Rates(fit.model.transition.rates * ratios[0].value, "t", "absorbing"))
    assert_allclose(fb.load(tmp_path / "model.json").log_likelihood(men), plain.log_likelihood(men))
    monkeypatch.setattr("fwdbwd.dask.collections._ROWS_SENT", 200)
    rates = fb.Rates.using(time="t", exact="absorbing", formula="~ sex")
    spread = fb.dask.fit(
        by_id(FRAME),
        3,
        fb.Observed,
        transition=rates,
        allowed=RATES > 0,
        states=NAMES,
        initial="given",
        columns="state",
        tied=options["tied"],
    )
    assert spread.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-6)


def test_a_search_on_a_sample_of_censored_data(monkeypatch):
    is_vague = (np.arange(len(FRAME)) % 4 == 0) & (FRAME.t > 0) & (FRAME.state != "dead")
    frame = FRAME.assign(state=FRAME.state.mask(is_vague, "alive"))
    emission = fb.Observed.using(censored={"alive": ["well", "ill"]})
    whole = fitted(frame, emission=emission)
    monkeypatch.setattr("fwdbwd.learning.arguments.SAMPLE_ROWS", 256)
    assert fitted(frame, emission=emission).log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-6)
    assert_gradient_is_right(whole.model, by_id(frame))
    with pytest.raises(fb.StepError, match="in id 'p149': 't' falls"):
        fitted(frame.assign(t=frame.t.mask(frame.index == len(frame) - 1, -1)), emission=emission)


def test_a_given_start_does_not_score_its_observation():
    hmm = fb.HMM("given", [[0.7, 0.3], [0.2, 0.8]], fb.Categorical([[0.5, 0.5, 0], [0, 0.4, 0.6]]))
    x = fb.Sequences([[0, 1, 2, 1, 1, 0], [2, 1, 1, 0]])
    expected = hmm.replace(initial=[0.5, 0.5]).log_likelihood(x) - np.log([0.25, 0.3])
    assert_allclose(hmm.log_likelihood(x), expected)
    assert_gradient_is_right(hmm, x)
    assert (np.diff(fb.baum_welch(hmm, x, 20, None).history) > -1e-12).all()
    with pytest.raises(
        fb.StepError, match=r"sequence 1, step 0 .* must tell the state, but this one allows 2"
    ):
        hmm.log_likelihood(fb.Sequences([[0], [1]]))


def test_predictions_against_integrals():
    fit = fitted(FRAME, rates={"changes": [2], "formula": "~ sex"})
    logs = fit.model.transition.coefficients
    early, late = (generator(np.exp(logs[..., :end].sum(axis=2)) * (RATES > 0)) for end in (2, 3))

    def chances(time):
        return linalg.expm(early * (min(time, 2) - 0.5)) @ linalg.expm(late * max(time - 2, 0))

    def predicted(what, at, **options):
        return fit.predict(what, {"sex": "m"} | at, **options).estimate.to_numpy()

    assert_allclose(predicted("transition", {"t": 4}, since=0.5), chances(4).ravel())
    assert_allclose(
        predicted("spent", {"t": 4}, since=0.5), integrate.quad_vec(chances, 0.5, 4, points=[2])[0].ravel()
    )
    total = integrate.quad_vec(chances, 0.5, 200, epsrel=1e-9, points=[2])[0]
    total[:, 2] = np.inf
    assert_allclose(predicted("total", {}, since=0.5), total.ravel())
    assert_allclose(predicted("dwell", {"t": 3}), [*-1 / late.diagonal()[:2], np.inf])
    assert_allclose(predicted("intensity", {"t": 1}), early[RATES > 0])
    assert_allclose(predicted("next", {"t": 1}), (early[:2] / -early.diagonal()[:2, None])[RATES[:2] > 0])


def test_states_between_and_after_the_visits():
    x = fb.Sequences([{"t": [0, 2, 3], "state": ["well", "ill", "dead"]}, {"t": [1.5], "state": ["ill"]}])
    found = MODEL.probs_at(x, [1, 2, 2.5, 9])

    def chances(time):
        return linalg.expm(generator(RATES) * time)

    bridges = chances(1)[0] * chances(1)[:, 1], chances(0.5)[1] * (chances(0.5) @ RATES[:, 2])
    first = [bridges[0] / bridges[0].sum(), [0, 1, 0], bridges[1] / bridges[1].sum(), [0, 0, 1]]
    assert_allclose(found[0].probs, first, atol=1e-14)
    assert_allclose(found[1].probs, [chances(time - 1.5)[1] for time in (2, 2.5, 9)])
    assert found.to_frame().t.tolist() == [1, 2, 2.5, 9, 2, 2.5, 9]
    ahead = MODEL.forecast(pd.DataFrame({"t": [1.5], "state": ["ill"]}), 3, future={"t": [2, 2.5, 9]})
    assert_allclose(ahead.probs, found[1].probs)
    assert ahead.to_frame().t.tolist() == [2, 2.5, 9]


def test_simulation_at_given_times():
    visits = {"t": [1, 1, 3], "state": ["ill", None, None]}
    drawn = np.array([MODEL.simulate(3, seed, covariates=visits).observations for seed in range(600)])
    assert (drawn[:, :2] == "ill").all()
    assert_allclose((drawn[:, 2:] == NAMES).mean(axis=0), linalg.expm(2 * generator(RATES))[1], atol=0.06)
    with pytest.raises(fb.FwdbwdError, match="does not say where to start"):
        MODEL.simulate(3, covariates={"t": [1, 2, 3]})


def test_a_rate_that_the_data_says_nothing_of_is_named():
    frame = FRAME[FRAME.state != "ill"]
    warnings = " ".join(fitted(frame, allowed=[[0, 0, 1], [0, 0, 1], [0, 0, 0]]).warnings)
    assert 'cannot identify the rate "ill → dead"' in warnings
    assert not fitted(FRAME).warnings


@pytest.mark.parametrize("seed", [0, 1])
def test_a_formula_without_an_intercept_is_the_same_model(seed):
    frame = panel(120, seed, hazard=2)
    load = np.random.default_rng(seed).normal(50, 10, len(frame))
    in_minutes = frame.assign(t=frame.t * 525_960, load=load)
    usual, other = (fitted(in_minutes, rates={"formula": f"~ {start} + sex + load"}) for start in (1, 0))
    assert other.log_likelihood == pytest.approx(usual.log_likelihood, abs=1e-3)
    assert len(other.history) < len(usual.history) + 5


def changed(subject, step, **cells):
    frame = FRAME.copy()
    frame.loc[frame.index[frame.id == subject][step], list(cells)] = list(cells.values())
    return frame


LONGEST = FRAME.id.value_counts().index[0]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (changed(LONGEST, 2, t=0.1), {}, f"step 2 .* in id '{LONGEST}': 't' falls by"),
        (changed(LONGEST, 2, t=np.nan), {}, f"in id '{LONGEST}': 't' has no time"),
        (
            changed(LONGEST, 2, state="dead"),
            {},
            f"step 3 .* in id '{LONGEST}': .* impossible.* from state 'dead'",
        ),
        (
            changed(LONGEST, 1, t=0, state="ill"),
            {},
            f"in id '{LONGEST}'.* 't' is the same as in the row before",
        ),
        (changed(LONGEST, 0, state=None), {}, f"in id '{LONGEST}'.* must tell the state"),
        (
            changed(LONGEST, 1, sex=None),
            {"rates": {"formula": "~ sex"}},
            "sex has no value in the row before",
        ),
        (changed(LONGEST, 1, state="Ill"), {}, "the data has 'Ill', which is not among states"),
        (changed(LONGEST, 1, state="?"), {"states": None}, "4 values.* for 3 states.* censored"),
        (FRAME.assign(state=FRAME.state.str.title()), {}, "not among states"),
        (
            FRAME,
            {"rates": {"formula": "~ sex"}, "fixed": {"rates": RATES}},
            "name a term, as in 'rates.Intercept'",
        ),
        (FRAME, {"allowed": None}, "needs a state that allowed leaves no way out of"),
        (FRAME, {"emission": fb.Categorical, "initial": "free"}, "tell an absorbing state from the others"),
        (FRAME, {"rates": {"changes": [3, 2]}}, "changes must rise"),
        (FRAME, {"rates": {"times": "t"}}, "no use for times"),
    ],
    ids=range(14),
)
def test_a_fit_is_refused(frame, options, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        fitted(frame, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fb.Rates([[0.9, 0.1], [0.2, 0.8]]), "rates are no probabilities"),
        (lambda: fb.Rates([[0, -1], [1, 0]]), r"rates\[0, 1\] is -1"),
        (lambda: MODEL.replace(final=[0.1] * 3), "no stop probabilities"),
        (lambda: MODEL.replace(initial=[1, 0, 0], initial_time=0), "chain in steps"),
        (lambda: fb.Observed([1, 2], {9: [3]}), "must stand for some of"),
        (
            lambda: MODEL.replace(transition=np.eye(3)).probs_at(["well"], [1]),
            "needs a model in continuous time",
        ),
    ],
)
def test_a_model_is_refused(make, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        make()


def test_the_command_fits_and_decodes_a_panel(command):
    frame = FRAME.assign(state=FRAME.state.mask((FRAME.index % 9 == 0) & (FRAME.state == "ill"), "alive"))
    model = "--states well,ill,dead --allowed '0,1,1;1,0,1;0,0,0' --emission observed --initial given"
    rates = "--time t --exact absorbing --transition '~ sex' --change 2 --censored alive=well,ill"
    result = command(
        f"fit data.csv --by id --column state {model} {rates} -o m.json", frame.to_csv(index=False)
    )
    assert result.code == 0, result.err
    emission = fb.Observed.using(censored={"alive": ["well", "ill"]})
    expected = fitted(frame, emission=emission, rates={"formula": "~ sex", "changes": [2]})
    assert f"{expected.log_likelihood:.4f}" in result.out
    decoded = command("decode m.json data.csv --by id", frame.to_csv(index=False))
    assert (decoded.code, decoded.err) == (0, "")
    found = [line.rpartition(",")[2] for line in decoded.out.splitlines()[1:]]
    assert found == expected.model.viterbi(by_id(frame)).labels.tolist()
    refused = command("score m.json data.csv --by id", changed(LONGEST, 2, t=0.1).to_csv(index=False))
    assert f"in id '{LONGEST}': 't' falls" in refused.err


def whole_histories():
    rng, parts = np.random.default_rng(0), []
    for subject in range(60):
        times = np.append(0, rng.exponential(np.resize([5, 3], 20)).cumsum())
        times = times[times < 10]
        states = np.arange(len(times)) % 2
        parts.append(pd.DataFrame({"id": subject, "t": [*times, 10], "state": [*states, states[-1]]}))
    frame = pd.concat(parts, ignore_index=True)
    return frame.assign(moved=frame.groupby("id").state.diff().abs() > 0)


def test_whole_histories_give_moves_over_time_at_risk():
    frame = whole_histories()
    options = {"columns": "state", "initial": "given"}
    fit = fb.fit(by_id(frame), 2, fb.Observed, transition=fb.Rates.using(time="t", exact="all"), **options)
    before = frame.groupby("id").state.shift()
    expected = frame.moved.groupby(before).sum() / frame.t.diff().groupby(before).sum()
    assert_allclose(fit.predict("intensity").estimate, expected, rtol=1e-6)
    found = fit.model.probs_at({"t": [0, 4, 6], "state": [0, 1, 1]}, [3, 5, 8]).probs
    assert_allclose(found, [[1, 0], [0, 1], linalg.expm(2 * generator(fit.model.transition.rates))[1]])
    moves = fb.LinkedRates(np.full((2, 2, 3), -0.5), "t", "all", ["z"], [4])
    gaps = frame.assign(z=np.sin(frame.index), state=frame.state.mask((frame.index % 7 == 3) & (frame.t > 0)))
    assert_gradient_is_right(fit.model.replace(transition=moves), by_id(gaps))
    with pytest.raises(fb.FwdbwdError, match=r'no peak.*exact="all"'):
        fb.fit(by_id(frame), 2, fb.Observed, transition=fb.Rates.using(time="t", exact="moved"), **options)


def test_dates_and_numbers_do_not_mix():
    dated = FRAME.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.ceil(FRAME.t * 365), unit="D"))
    in_years, changing = fitted(FRAME), fitted(dated, rates={"changes": ["2022-01-01"]})
    for call in (
        lambda: in_years.model.log_likelihood(by_id(dated)),
        lambda: in_years.predict("transition", {"t": "2022-01-01"}, since="2021-01-01"),
        lambda: changing.predict("dwell", {"t": 1000}),
        lambda: changing.predict("transition", {"t": "2022-01-01"}, since=0),
        lambda: changing.predict("total"),
        lambda: fitted(dated, rates={"changes": [730]}),
    ):
        with pytest.raises(fb.FwdbwdError, match=r"holds (dates|numbers)"):
            call()
    assert len(changing.model.prevalence(by_id(pl.from_pandas(dated)))) == 63
    with pytest.raises(fb.FwdbwdError, match="different values"):
        fb.compare(in_years, changing)


def test_the_future_is_matched_by_subject(command):
    past = pd.DataFrame({"id": [2, 3], "t": 0, "state": "well"})
    future = pd.DataFrame({"id": [3, 2, 3, 2], "t": [1, 2, 3, 4]})
    assert MODEL.forecast(by_id(past), 2, future=future).to_frame().t.tolist() == [2, 4, 1, 3]
    with pytest.raises(fb.FwdbwdError, match="as many rows for each 'id'"):
        MODEL.forecast(by_id(past), 2, future=future.assign(id=[3, 2, 3, 3]))
    MODEL.save("m.json")
    future.to_csv("future.csv", index=False)
    result = command("forecast m.json data.csv --by id --future future.csv", past.to_csv(index=False))
    assert result.code == 0, result.err
    assert [float(line.split(",")[2]) for line in result.out.splitlines()[1:]] == [2, 4, 1, 3]
    for kind in "states", "emissions", "transitions", "prevalence":
        assert (
            command(f"plot m.json data.csv --by id --kind {kind} -o p.png", FRAME.to_csv(index=False)).code
            == 0
        )


def test_a_watched_subject_cannot_be_in_two_states_at_one_time():
    rates = fb.Rates([[0, 0.2], [0.1, 0]], time="t", exact="all")
    hmm, visits = fb.HMM([1, 0], rates, fb.Observed, columns=["s"]), {"t": [0, 1, 1, 2], "s": [0, 0, 1, 0]}
    assert hmm.log_likelihood(visits) == -np.inf
    assert hmm.log_likelihood(visits | {"s": [0, 1, 1, 1]}) == pytest.approx(np.log(0.2) - 0.2 - 0.1)
    with pytest.raises(fb.FwdbwdError, match="step 2"):
        fb.fit(visits, 2, fb.Observed, transition=fb.Rates.using(time="t", exact="all"))
