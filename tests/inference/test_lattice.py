import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.ladder import assert_matches_reference
from tests.support.reference import by_enumeration


def lattice(rng, size, n_moves, spread):
    """Scores with dead ends, and one way through."""
    shape = (size, size) if n_moves is None else (n_moves, size, size)
    moves = np.where(rng.random(shape) < 0.4, -np.inf, rng.normal(0, spread, shape))
    moves[..., 0, 0] = -spread
    moves[..., -1, :] = -np.inf
    return rng.normal(0, spread, size), moves, rng.normal(0, spread, size)


def as_weights(*scores):
    return dict(
        zip(("initial", "transition", "final"), (np.exp(np.longdouble(each)) for each in scores), strict=True)
    )


@pytest.mark.parametrize("seed", range(36))
def test_against_the_plain_recursion(seed, piece_rows):
    rng = np.random.default_rng(seed)
    if seed % 3:
        piece_rows(rng.choice([3, 50]))
    size, n_steps = rng.choice([2, 4, 9]), rng.choice([1, 2, 30, 200])
    scores = lattice(rng, size, n_steps - 1 if seed % 2 else None, rng.choice([1, 30, 900]))
    parts = [rng.normal(size=(n_steps, size)) for _ in range(rng.choice([1, 3]))]
    assert_matches_reference(as_weights(*scores), parts, fb.Chain.from_log_potentials(*scores))


def test_against_every_path():
    rng = np.random.default_rng(0)
    scores, evidence = lattice(rng, 3, 4, 2), rng.normal(size=(5, 3))
    truth = by_enumeration(log_evidence=evidence, **as_weights(*scores))
    found = fb.Chain.from_log_potentials(*scores).smooth(evidence)
    assert found.log_likelihood == pytest.approx(truth.log_likelihood)
    assert_allclose(found.probs, truth.smoothed, atol=1e-14)


def test_on_dask(monkeypatch):
    monkeypatch.setattr("fwdbwd.dask.collections._ROWS_SENT", 45)
    monkeypatch.setattr("fwdbwd.dask.spread.MARGIN", 3)
    rng = np.random.default_rng(0)
    chain = fb.Chain.from_log_potentials(*lattice(rng, 4, None, 1))
    x = fb.Sequences([rng.normal(size=(length, 4)) for length in (47, 43, 100)])
    assert_allclose(fb.dask.log_likelihood(chain, x), chain.log_likelihood(x))
    assert_allclose(fb.dask.smooth(chain, x).probs.compute(), chain.smooth(x).probs, atol=1e-11)


def test_a_break_in_the_lattice_names_its_step():
    moves = np.zeros((5, 2, 2))
    moves[2] = -np.inf
    chain = fb.Chain.from_log_potentials([0, 0], moves)
    assert chain.log_likelihood(np.zeros((6, 2))) == -np.inf
    with pytest.raises(fb.StepError, match=r"step 3 .*impossible"):
        chain.viterbi(np.zeros((6, 2)))


def test_refusals():
    moves = np.zeros((30_000, 2, 2))
    moves[29_000, 1, 0] = np.nan
    with pytest.raises(fb.FwdbwdError, match=r"log_transition\[29000, 1, 0\] is nan"):
        fb.Chain.from_log_potentials([0, 0], moves)
    with pytest.raises(fb.FwdbwdError, match="log_initial has shape"):
        fb.Chain.from_log_potentials([0], moves[0])
    with pytest.raises(fb.FwdbwdError, match="only scores"):
        fb.Chain.from_log_potentials([0, 0], moves[0]).simulate(3)


def test_a_lattice_has_no_probabilities_to_show():
    with pytest.raises(fb.FwdbwdError, match="has only scores"):
        _ = fb.Chain.from_log_potentials([0, -3], np.zeros((2, 2))).initial
