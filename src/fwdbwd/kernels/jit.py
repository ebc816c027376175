"""The decorators that compile kernels, and the array types that kernels take."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting (the NRT) is off and slicing an array is free.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:10]


def _cached(function: F, options: dict[str, Any]) -> F:
    # Numba's cache misses edits to helpers in other files, but it does key on the function's name.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no cache folder is writable
        return cast(F, numba.njit(**options)(function))


def kernel(function: F) -> F:
    """Compile a function that Python calls, and cache it on disk."""
    return _cached(function, _OPTIONS)


def brief(function: F) -> F:
    """A kernel so quick that it keeps the interpreter's lock, as winning it back would take longer."""
    return _cached(function, _OPTIONS | {"nogil": False})


def routine(function: F) -> F:
    """Compile a long function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def helper(function: F) -> F:
    """Compile a function that only kernels call, and inline its machine code."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def template(function: F) -> F:
    """A helper that is pasted into its caller before typing, so it can take helpers as arguments."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))
