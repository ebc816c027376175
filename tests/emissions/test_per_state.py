"""A family for each state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fwdbwd as fb

ILLNESS = np.array([[0.9, 0.08, 0.02], [0, 0.9, 0.1], [0, 0, 1]])
LUNGS = fb.HMM([1, 0, 0], ILLNESS, [fb.Gaussian(100, 200), fb.Gaussian(55, 300), fb.Exactly(999)])


def test_only_its_own_state_gives_an_exact_value():
    wide = fb.PerState([fb.Gaussian(999, 1), fb.Poisson(2), fb.Exactly(999)])
    expected = [
        [-np.inf, -np.inf, 0],
        [stats.norm.logpdf(3, 999), stats.poisson.logpmf(3, 2), -np.inf],
        [stats.norm.logpdf(-0.5, 999), -np.inf, -np.inf],
        [0, 0, 0],
    ]
    assert_allclose(wide.log_density([999, 3, -0.5, None]), expected)
    assert (len(wide), wide[1].rates, wide[-1].value) == (3, [2], 999)


def test_an_exact_symbol():
    hmm = fb.HMM([1, 0], [[0.5, 0.5], [0, 1]], [fb.Categorical([[0.25, 0.75]], "ab"), fb.Exactly("end")])
    assert hmm.log_likelihood(["a", "b", "end"]) == pytest.approx(np.log(0.25 * 0.5 * 0.75 * 0.5))
    words = fb.Sequences([hmm.simulate(6, seed).observations for seed in range(300)])
    fitted = fb.fit(words, 2, [fb.Categorical, fb.Exactly("end")], n_starts=2).model
    assert fitted.emission[0].symbols == ("a", "b")
    assert_allclose(fitted.emission[0].probs, [[0.25, 0.75]], atol=0.06)


def test_a_fit_with_a_code_for_death(command):
    patients = [LUNGS.simulate(20, seed).observations for seed in range(60)]
    options = {"initial": [1, 0, 0], "allowed": ILLNESS > 0, "tied": {"variances": True}}
    fit = fb.fit(fb.Sequences(patients), 3, [fb.Gaussian, fb.Gaussian, fb.Exactly(999)], **options)
    floor = fb.baum_welch(LUNGS, fb.Sequences(patients), **options)
    assert (fit.log_likelihood, fit.n_parameters) == (pytest.approx(floor.log_likelihood, abs=1e-4), 6)
    assert_array_equal(fit.model.viterbi(patients[0]).path == 2, patients[0] == 999)
    data = "who,fev\n" + "".join(f"p{n},{value}\n" for n, values in enumerate(patients) for value in values)
    constraints = '--initial 1,0,0 --allowed "1,1,1;0,1,1;0,0,1" --tied variances'
    line = (
        f"fit data.csv --by who --states 3 --emission gaussian,gaussian,exactly:999 {constraints} -o fit.json"
    )
    assert f"{fit.log_likelihood:.4f}" in command(line, data).out
    assert command("decode fit.json data.csv --by who").code == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.fit([1, 2, 3.5], 3, [fb.Gaussian, fb.Gamma]), "lists 2 families"),
        (lambda: fb.fit([1, 2, 3.5], 2, fb.Exactly(1)), "emission of one state"),
        (
            lambda: fb.fit([1, 2, 3.5], 2, [fb.Gamma, fb.StudentT], tied={"scales": True}),
            "different families",
        ),
        (lambda: LUNGS.replace(emission=[fb.Gaussian(0, 1)]), "emission has 1 states"),
        (lambda: LUNGS.smooth([100, 999, 100]), "step 2 .* impossible"),
        (lambda: LUNGS.smooth([100, 90], known=[1, None]), "step 0 .* known to be 1"),
        (lambda: LUNGS.smooth([100, 90], known=[0, "well"]), "step 1 .* 'well' in known"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        call()
