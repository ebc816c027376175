"""Cross-validated EM, beside plain EM from the same start."""

import numpy as np

import fwdbwd as fb
from fwdbwd.learning.search.folds import BRIEF, cross_validated


def test_it_takes_back_the_steps_that_a_state_holds_by_their_noise():
    """Each state has a mean in 1,000 columns, and a spare one starts with 20 steps of the first."""
    rng = np.random.default_rng(0)
    states = np.repeat([0, 1], [120, 120])
    x = rng.normal(0.5 * states[:, None], size=(240, 1000))

    def evidence_of(weights, rows, others):
        means = weights.T @ x[rows] / weights.sum(axis=0)[:, None]
        return -0.5 * ((x[others, None] - means) ** 2).sum(axis=2)

    given = plain = np.eye(3)[np.repeat([0, 2, 1], [100, 20, 120])]
    matrix, rows = 0.94 * np.eye(3) + 0.02, np.arange(len(x))
    for _ in range(10):
        plain = fb.Chain(np.full(3, 1 / 3), matrix).smooth(evidence_of(plain, rows, rows)).probs
    probs = cross_validated(given, fb.Sequences([x]).offsets, evidence_of, 2, BRIEF, rng)
    assert (plain.argmax(axis=1) != states).sum() == 20
    assert np.array_equal(probs.argmax(axis=1), states)
