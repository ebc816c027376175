"""The Triton kernels, for CUDA tensors unless FWDBWD_CUDA=0. Whatever they cannot answer goes to the CPU."""

import os
import warnings
from importlib import import_module
from typing import Any

from torch import Tensor

_MODULES = {
    "expectations": "sums",
    "tagging": "tagging",
    "viterbi": "viterbi",
    "ctc": "ctc",
    "forced_align": "ctc",
}
_broken = False


class BuildError(Exception):
    """A kernel could not be compiled or started."""


def is_interpreted() -> bool:
    """Whether the tests have asked for the kernels on CPU tensors, under Triton's interpreter."""
    return os.environ.get("TRITON_INTERPRET") == os.environ.get("FWDBWD_CUDA") == "1"


def takes(tensor: Tensor) -> bool:
    return not _broken and (os.environ.get("FWDBWD_CUDA") != "0" if tensor.is_cuda else is_interpreted())


def attempt(job: str, first: Tensor, *arguments: Any) -> Any:
    """What the operator of that name returns, or None."""
    global _broken
    if not takes(first):
        return None
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[job]}"), job)(first, *arguments)
    except (ImportError, BuildError) as error:
        _broken = True
        warnings.warn(
            f"fwdbwd's GPU kernels cannot be built, so the CPU does their work: {error}", stacklevel=2
        )
        return None
