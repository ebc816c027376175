"""The decorators that compile kernels, and the array types that kernels take."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
F = TypeVar("F", bound=Callable[..., Any])

# Numba would compile a callee once more for each literal that is passed to it.
as_int = cast(Callable[[int], int], np.intp)
as_bool = cast(Callable[[bool], bool], np.bool_)

# Kernels allocate nothing, so reference counting (the NRT) is off and slicing an array is free.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:10]


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so a fault in it costs a compilation and nothing more."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Numba would first import all that it can compile, which takes a third of a second.
            return self._load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            self._forget()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            # The index is written first, and may now name an older file that holds other code.
            self._forget()

    def _forget(self) -> None:
        """Without its index, the function is saved afresh. Removing a file works on a full disk too."""
        with suppress(OSError):
            Path(self.cache_path, f"{self._impl.filename_base}.nbi").unlink()


def _cached(function: F, options: dict[str, Any]) -> F:
    # Numba's cache misses edits to helpers in other files, but it does key on the function's name.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError, OSError):  # no cache folder is writable
        # As cache=True does. Numba has no public way to choose the class.
        compiled._cache = _ForgivingCache(function)  # noqa: SLF001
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
