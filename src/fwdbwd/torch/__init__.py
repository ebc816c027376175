"""Structured prediction in PyTorch: exact sums over paths, their derivatives, a CRF layer and CTC.

The functions on potentials take a batch of B sequences, padded to T steps, over K states.

| argument | shape |
|---|---|
| `log_initial`, `log_final` | (K,), or (B, K) |
| `log_transition` | (K, K), (B, K, K) or (B, T - 1, K, K), from row to column |
| `log_evidence` | (B, T, K) |
| `lengths` | (B,), whole numbers from 0 to T |

Potentials need not be normalised, and may be -inf. The padding is never read.
"""

from importlib.util import find_spec

from fwdbwd.errors import FwdbwdError

if find_spec("torch") is None:
    raise FwdbwdError('this needs PyTorch; in a clone of fwdbwd, run: pip install ".[torch]"')

from fwdbwd.torch.calls import BestPaths, log_likelihood, marginals, sample_paths, viterbi
from fwdbwd.torch.crf import CRF, AllowedTags, bio_moves
from fwdbwd.torch.ctc import Alignment, Span, ctc_loss, forced_align

__all__ = [
    "CRF",
    "Alignment",
    "AllowedTags",
    "BestPaths",
    "Span",
    "bio_moves",
    "ctc_loss",
    "forced_align",
    "log_likelihood",
    "marginals",
    "sample_paths",
    "viterbi",
]
