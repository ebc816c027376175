"""The decorators that compile kernels, and the array types that kernels take."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from fwdbwd.kernels.cache import Cache

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
F = TypeVar("F", bound=Callable[..., Any])

# Numba would compile a callee once more for each literal that is passed to it.
as_int = cast(Callable[[int], int], np.intp)
as_bool = cast(Callable[[bool], bool], np.bool_)

# Kernels allocate nothing, so reference counting (the NRT) is off and slicing an array is free.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _cached(function: F, options: dict[str, Any]) -> F:
    compiled = numba.njit(**options)(function)
    compiled._cache = Cache(function)  # noqa: SLF001 (as cache=True does; there is no public way to choose one)
    return cast(F, compiled)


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
