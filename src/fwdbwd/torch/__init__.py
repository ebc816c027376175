"""Forward-backward as PyTorch operators, with the exact gradient and no tape.

log_initial: (K,). log_transition: (K, K), from row to column. log_evidence: (B, T, K), padded.
lengths: (B,). Potentials need not be normalised and may be -inf. The padding is never read.
"""

from importlib.util import find_spec

from fwdbwd.errors import FwdbwdError

if find_spec("torch") is None:
    raise FwdbwdError('this needs PyTorch; in a clone of fwdbwd, run: pip install ".[torch]"')

from fwdbwd.torch.calls import BestPaths, log_likelihood, marginals, viterbi

__all__ = ["BestPaths", "log_likelihood", "marginals", "viterbi"]
