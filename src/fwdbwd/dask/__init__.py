"""Inference and learning on Dask collections, with the local signatures and the model first.

x is a Dask array, Series or DataFrame (one long sequence), a bag of sequences, or a DataFrame with
`by`. Local data is cut up and sent out. It runs where Dask itself would compute.
"""

from importlib.metadata import version
from importlib.util import find_spec

from fwdbwd.errors import FwdbwdError

if find_spec("distributed") is None:
    raise FwdbwdError('this needs Dask; in a clone of fwdbwd, run: pip install ".[dask]"')
if tuple(map(int, version("dask").split(".")[:2])) < (2025, 5):
    raise FwdbwdError(
        f"Dask {version('dask')} can give the wrong blocks of persisted data; "
        'run: pip install "dask[array,dataframe,distributed]>=2025.5"'
    )

from fwdbwd.dask.calls import baum_welch, fit, log_likelihood, select, smooth, viterbi

__all__ = ["baum_welch", "fit", "log_likelihood", "select", "smooth", "viterbi"]
