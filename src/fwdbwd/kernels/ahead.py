"""Compiling kernels before they are called, in other processes, since Numba compiles on one thread.

`signatures.jsonl` lists each kernel with the types that it is called with; `make signatures` writes it.
Processes share a list out by claiming its entries, as empty files in a temporary folder.
"""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from numba import types

from fwdbwd.kernels.cache import Cache, stored, writable_folder

SIGNATURES = Path(__file__).with_name("signatures.jsonl")
# The long compilations that a fit comes to last, in the reverse of its order.
_OF_A_FIT = "passes.forward", "axes.move", "secants.aim", "secants.visit", "axes.to_points", "batches.expect"
_WORKER = (
    "import sys; sys.path[:] = {path!r}; from fwdbwd.kernels.ahead import work; work({claims!r}, {which!r})"
)


def _named(name: str) -> Any:
    module, _, own = name.rpartition(".")
    return getattr(import_module(f"fwdbwd.{module}"), own)


def _type_of(entry: Any) -> Any:
    """An entry is a number's type, "dtype ndim layout" and perhaps "readonly", or a tuple of entries."""
    if isinstance(entry, str):
        dtype, *array = entry.split()
        number = getattr(types, dtype)
        return types.Array(number, int(array[0]), array[1], "readonly" in array) if array else number
    ((name, fields),) = entry.items()
    return types.BaseTuple.from_types(list(map(_type_of, fields)), _named(name) if name else None)


def listed(which: tuple[str, ...] | None = None) -> list[tuple[Any, tuple[Any, ...]]]:
    """Every kernel with each of its signatures, or these kernels with their most usual one."""
    entries = list(map(json.loads, SIGNATURES.read_text("utf-8").splitlines()))
    if which:
        entries = [next(each for each in entries if each[0] == f"kernels.{name}") for name in which]
    return [(_named(name), tuple(map(_type_of, arguments))) for name, arguments in entries]


def _claimed(claims: str, name: str) -> bool:
    try:
        Path(claims, name).touch(exist_ok=False)
    except OSError:
        return False
    return True


def work(claims: str, which: tuple[str, ...] | None) -> None:
    for kernel, signature in listed(which):
        if _claimed(claims, Cache(kernel.py_func).name_of(signature)):
            kernel.compile(signature)


class Workers:
    def __init__(
        self, count: int, which: tuple[str, ...] | None, environment: Mapping[str, str] = {}
    ) -> None:
        self._claims = tempfile.mkdtemp(prefix="fwdbwd-")
        self._owner, self._processes = os.getpid(), list[subprocess.Popen[bytes]]()
        atexit.register(self.stop)
        code = _WORKER.format(path=list(map(str, sys.path)), claims=self._claims, which=which)
        quiet: dict[str, Any] = dict.fromkeys(
            ["stdin", "stdout", *["stderr"] * bool(which)], subprocess.DEVNULL
        )
        for _ in range(count):
            self._processes.append(
                subprocess.Popen([sys.executable, "-c", code], env={**os.environ, **environment}, **quiet)
            )

    def wait_for(self, name: str) -> None:
        """If one of them has begun on this kernel. Otherwise it is the caller's to compile."""
        if os.getpid() == self._owner and not _claimed(self._claims, name):
            while stored(name) is None and any(each.poll() is None for each in self._processes):
                time.sleep(0.02)

    def have_succeeded(self) -> bool:
        return not any([each.wait() for each in self._processes])  # noqa: C419 (all must have ended)

    def stop(self) -> None:
        if os.getpid() == self._owner:
            for each in self._processes:
                each.kill()
                each.wait()
            shutil.rmtree(self._claims, ignore_errors=True)


@cache
def begin_for_a_fit(n_cores: int) -> None:
    """On a first fit, let the spare cores compile what it will need later."""
    is_python = Path(sys.executable or "").name.lower().startswith("python")  # and no program that embeds it
    if n_cores < 2 or not is_python:
        return
    ((kernel, signature),) = listed(("secants.aim",))
    if stored(Cache(kernel.py_func).name_of(signature)) is None and writable_folder():
        with suppress(OSError):
            Cache.wait_for = Workers(min(n_cores - 1, 3), _OF_A_FIT).wait_for
