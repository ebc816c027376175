"""A formula spans what R's model.matrix does, or is refused. samples/model_matrices.R records R's columns."""

import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.data.design import coding_of, design_matrix
from tests.support.places import EXAMPLE_DATA, SAMPLES

ROWS = pd.read_csv(SAMPLES / "model_matrices.csv")
MATRICES = json.loads((SAMPLES / "model_matrices.json").read_text())


def model_of(formula, rows=ROWS, column="y"):
    return fb.fit(rows, 1, fb.Gaussian.using(means=formula), columns=column, max_iter=0).model


def design(hmm, rows=ROWS):
    inputs = hmm.emission.inputs
    columns = design_matrix(hmm.core.read(rows).values, inputs, len(rows))
    return np.column_stack([np.ones(len(rows)), columns]) if coding_of(inputs).has_intercept else columns


def projection(columns):
    basis, sizes, _ = np.linalg.svd(columns / np.linalg.norm(columns, axis=0), full_matrices=False)
    basis = basis[:, sizes > 1e-8]
    return basis @ basis.T


@pytest.mark.parametrize("formula", MATRICES)
def test_the_span_is_that_of_r(formula):
    ours = design(model_of(re.sub(r"\bc\((.*?)\)", r"[\1]", formula)))
    expected = projection(np.transpose(MATRICES[formula]))
    assert ours.shape[1] == round(expected.trace())
    assert_allclose(projection(ours), expected, atol=1e-6)


def test_the_knots_of_ns_are_quantiles_of_all_the_values():
    days = pd.read_csv(EXAMPLE_DATA / "seattle.csv")
    fields = json.loads(model_of("~ ns(wind, df=4)", days, "precipitation").to_json())
    (factor,) = fields["emission"]["terms"]["means"]["factors"].values()
    assert factor["knots"] == pytest.approx([days.wind.min(), 2.2, 3.0, 4.0, days.wind.max()])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ site + a %in% site", "%in% is not allowed; write a:b"),
        ("~ a:b + a:sex", "which R would leave out; add the term a"),
        ("~ ns(dose, df=6)", "two knots coincide"),
    ],
)
def test_what_would_differ_from_r_is_refused(formula, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        model_of(formula)


def test_truth_values_are_a_factor_however_they_come(command):
    expected = design(model_of("~ flag:a"))[1:]
    gappy = ROWS.assign(
        flag=ROWS.flag.astype("boolean").mask(ROWS.index == 0), y=ROWS.y.mask(ROWS.index == 0)
    )
    for rows in gappy, gappy.astype({"flag": object}), pl.from_pandas(gappy):
        assert_allclose(design(model_of("~ flag:a", rows), rows)[1:], expected)
    text = ROWS[["flag", "a", "y"]].to_csv(index=False).upper().replace("FLAG,A,Y", "flag,a,y")
    assert command("fit data.csv --states 1 --formula 'means ~ flag:a' -o m.json", text).code == 0
    assert_allclose(design(fb.load("m.json"))[1:], expected)
    scored = float(command("score m.json data.csv").rows[0]["log_likelihood"])
    assert scored == pytest.approx(fb.load("m.json").log_likelihood(ROWS))


def test_a_truth_value_keeps_its_name_where_it_has_one_column():
    assert list(map(str, model_of("~ flag * a").emission.inputs)) == ["flag", "a", "flag:a"]
    assert list(map(str, model_of("~ flag:a").emission.inputs)) == ["flag[False]:a", "flag[True]:a"]


def test_a_matrix_for_each_wave(tmp_path):
    states = np.random.default_rng(0).random((300, 4)) < [0.5, 0.2, 0.5, 0.9]
    frame = pd.DataFrame({"id": np.arange(1200) // 4, "wave": np.arange(1200) % 4, "s": states.ravel() * 1})
    x = fb.Sequences.from_frame(frame, "id")
    fit = fb.fit(x, 2, fb.Observed, columns="s", transition="~ C(wave)")
    assert fit.n_parameters == 1 + 3 * 2
    shares = [[states[states[:, wave - 1] == old, wave].mean() for old in (0, 1)] for wave in (1, 2, 3)]
    assert_allclose(fit.model.transition.at({"wave": [1, 2, 3]})[..., 1], shares, atol=1e-4)
    fit.model.save(tmp_path / "m.json")
    assert fb.load(tmp_path / "m.json").log_likelihood(x).sum() == pytest.approx(fit.log_likelihood)
    with pytest.raises(fb.FwdbwdError, match=r"C\(wave\) has no value"):
        fit.predict("transition", at={"wave": [0]})

    by_rates = fb.Rates.using(time="years", formula="~ C(wave)")  # whose last wave leads nowhere
    visits = fb.Sequences.from_frame(frame.assign(years=frame.wave), "id")
    fit = fb.fit(visits, 2, fb.Observed, columns="s", initial="given", transition=by_rates, max_iter=2)
    assert fit.n_parameters == 3 * 2
