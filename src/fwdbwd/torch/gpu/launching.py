"""Starting a Triton kernel on the caller's device and stream."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fwdbwd.torch.gpu import BuildError


def launch(kernel: Any, n_programs: int, first: Tensor, *arguments: Any, **constants: Any) -> None:
    on_device = torch.cuda.device(first.device) if first.is_cuda else nullcontext()
    try:
        with on_device, np.errstate(all="ignore"):  # Triton's interpreter is NumPy
            kernel[n_programs,](first, *arguments, enable_fp_fusion=True, **constants)
    except Exception as error:  # Triton's failures have no common class
        raise BuildError(f"{type(error).__name__}: {error}") from error


def width_of(size: int, least: int = 2) -> int:
    """The power of two that holds so many."""
    return max(1 << (size - 1).bit_length(), least)


def doubles(like: Tensor, *shape: int) -> Tensor:
    return like.new_zeros(shape, dtype=torch.float64)
