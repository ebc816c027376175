import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.families import each_case, model_and_data

NAMES = [r"$\notacommand$", "_hidden"]
NORMAL = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 5], [1, 1]), NAMES)


def drawn(plot, *arguments):
    """What a plot returns, once it has been rendered on axes of our own."""
    ax = Figure().subplots()
    result = plot(*arguments, ax=ax)
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    return result


def test_names_are_not_taken_for_mathematics():
    x = NORMAL.simulate(12, seed=0).observations
    top, _ = drawn(fb.plot.states, NORMAL, x)
    assert [text.get_text().strip().replace(r"\$", "$") for text in top.get_legend().get_texts()] == NAMES
    assert {"0.1", "0.2", "0.8", "0.9"} < {
        text.get_text() for text in drawn(fb.plot.transitions, NORMAL).texts
    }
    shown = [float(text.get_text()) for text in drawn(fb.plot.trellis, NORMAL, x).texts]
    assert_allclose(shown, NORMAL.smooth(x).probs.ravel(), atol=0.005)


@each_case
def test_every_family_can_be_drawn(case):
    hmm, x = model_and_data(case, 200)
    assert len(drawn(fb.plot.emissions, hmm, x).lines) == 3
    assert len(drawn(fb.plot.states, hmm, x)[1].collections) == 2
    scores = drawn(fb.plot.residuals, hmm, x)[0].lines[1].get_ydata()
    assert scores[0] == np.nanmin(hmm.pseudo_residuals(x, "forecast", seed=0).reshape(200, -1)[:, 0])


def test_long_data_is_summarised_and_keeps_its_extremes():
    x = NORMAL.simulate(300_000, seed=0).observations
    x[123_456] = 40
    top, _ = drawn(fb.plot.states, NORMAL, x)
    (outline,) = top.collections[0].get_paths()
    assert len(outline.vertices) < 5000
    assert outline.vertices[:, 1].max() == 40
    with pytest.raises(fb.FwdbwdError, match="up to 50 steps"):
        fb.plot.trellis(NORMAL, x)


def test_a_first_visit_is_drawn_unless_it_may_have_begun_earlier():
    x = fb.Sequences([[0] * length + [9] * 3 for length in (2, 2, 4, 4)])
    hmm = fb.HMM([1, 0], fb.Durations([[0, 1], [1, 0]], fb.Poisson([2, 2])), fb.Gaussian([0, 9], [1, 1]))
    for model, shares in (hmm, [0, 0.5, 0, 0.5]), (hmm.replace(initial="stationary"), [0] * 4):
        panel = fb.plot.durations(model, x, Figure().subplots(2))[0]
        assert panel.patches[0].get_data().values[:4].tolist() == shares


@pytest.mark.parametrize("symbols", [["a", "b"], [0, 1]])
def test_symbols_are_drawn_with_their_probabilities_within_each_state(symbols):
    probs = [[0.9, 0.1], [0.2, 0.8]]
    plain = fb.Categorical(probs, symbols)
    linked = fb.Linked(
        plain, {"probs": ["z"]}, {"probs": np.stack([np.log(probs), np.zeros((2, 2))], axis=2)}
    )
    for family in plain, linked:
        hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family, columns=["c"])
        ax = fb.plot.emissions(hmm, {"c": symbols * 5, "z": np.sin(range(10))}, Figure().subplots())
        assert np.allclose([line.get_ydata() for line in ax.lines[:2]], probs)


def test_the_mean_of_an_angle_with_a_formula_needs_no_integral(monkeypatch):
    monkeypatch.setattr("scipy.integrate.quad", None)
    family = fb.Linked(fb.VonMises([0, 0], [2, 5]), {"means": ["z"]}, {"means": [[0, 1], [2, -1]]})
    hmm, z = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family), np.sin(range(500))
    x = {"angle": hmm.simulate(500, 0, covariates={"z": z}).observations, "z": z}
    total = fb.plot.emissions(hmm, x, Figure().subplots()).lines[-1]
    assert np.trapezoid(total.get_ydata(), total.get_xdata()) == pytest.approx(1, abs=0.02)
