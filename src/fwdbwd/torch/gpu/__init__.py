"""The Triton kernels, if FWDBWD_CUDA=1. Whatever they cannot answer goes to the CPU."""

import os
import warnings
from importlib import import_module
from typing import Any

from torch import Tensor

_MODULES = {"expectations": "lattices", "viterbi": "lattices", "ctc": "ctc", "forced_align": "ctc"}
_broken = False


class BuildError(Exception):
    """A kernel could not be compiled or started."""


def attempt(job: str, first: Tensor, *arguments: Any) -> Any:
    """What the operator of that name returns, or None. It leaves bad input for the CPU to refuse."""
    global _broken
    if os.environ.get("FWDBWD_CUDA") != "1" or _broken:
        return None
    if not (first.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"):
        return None
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[job]}"), job)(first, *arguments)
    except (ImportError, BuildError) as error:
        _broken = True
        warnings.warn(
            f"fwdbwd's GPU kernels cannot be built, so the CPU does their work: {error}", stacklevel=2
        )
        return None
