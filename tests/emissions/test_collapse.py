"""When a thin state counts as collapsed, by its steps against what it must carry."""

import numpy as np
import pytest

from fwdbwd.emissions.collapse import Dispersion, spikes_in

WIDTH, N_REGRESSORS = 10, 30


@pytest.mark.parametrize(
    ("steps", "deviation", "collapses"),
    [(55, 0.3, True), (55, 0.9, False), (200, 0.3, False), (35, 0.3, True)],
)
def test_a_thin_state_on_barely_more_steps_than_regressors(steps, deviation, collapses):
    deviations = np.array([[1.0], [deviation]]).repeat(WIDTH, axis=1)
    spread = Dispersion.of(
        0 * deviations, deviations, np.full(WIDTH, 1e-6), narrowest=deviations, n_regressors=N_REGRESSORS
    )
    found = spikes_in(spread, np.array([[5000.0, steps]]))
    assert [each.state for each in found if each.spurious] == [1] * collapses
