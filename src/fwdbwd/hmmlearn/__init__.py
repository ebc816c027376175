"""hmmlearn's estimators on this engine: `from fwdbwd.hmmlearn import hmm`. Needs scikit-learn."""

from importlib.util import find_spec

from fwdbwd.errors import FwdbwdError

if find_spec("sklearn") is None:
    raise FwdbwdError('this needs scikit-learn; in a clone of fwdbwd, run: pip install ".[sklearn]"')

from fwdbwd.hmmlearn import base, hmm
from fwdbwd.hmmlearn.hmm import from_hmmlearn
from fwdbwd.hmmlearn.lengths import lengths_by_row

__all__ = ["base", "from_hmmlearn", "hmm", "lengths_by_row"]
