"""Which Dask runs the work, and on which scheduler."""

import importlib
import importlib.metadata

import dask
import numpy as np
import pytest
from dask import array as dask_array
from distributed import Client
from numpy.testing import assert_allclose

import fwdbwd as fb
import fwdbwd.dask

MODEL = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 1], [1, 1]))


@pytest.mark.parametrize("scheduler", ["threads", "synchronous", "dask.distributed"])
def test_persisted_input_with_a_client_and_a_configured_scheduler(scheduler):
    x = MODEL.simulate(4000, 0).observations
    # With no address it would still take the usual port, and fail if another cluster has that.
    no_dashboard = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with Client(processes=False, n_workers=1, **no_dashboard), dask.config.set(scheduler=scheduler):
        blocks = (dask_array.from_array(x, chunks=300) + 0).persist()
        assert fwdbwd.dask.log_likelihood(MODEL, blocks) == pytest.approx(MODEL.log_likelihood(x), rel=1e-12)
        assert_allclose(np.asarray(fwdbwd.dask.smooth(MODEL, blocks).probs), MODEL.smooth(x).probs, atol=1e-9)


def test_a_dask_that_gives_wrong_blocks_is_refused(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "2025.4.1")
    with pytest.raises(fb.FwdbwdError, match=r"Dask 2025\.4\.1 .*>=2025\.5"):
        importlib.reload(fwdbwd.dask)
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "2025.10.0+3.gabc")
    assert importlib.reload(fwdbwd.dask).smooth
