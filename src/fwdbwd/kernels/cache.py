"""Compiled kernels on disk.

Numba's own cache is passed over if it cannot be written, and has an index that processes race for. Here each
kernel and signature is one file, whose name says all that the code depends on. So files' times do not count.
"""

import hashlib
import os
import pickle
import sys
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import llvmlite
import numba
from llvmlite import binding
from numba.core import codegen, config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import AppDirs

from fwdbwd.errors import FwdbwdError
from fwdbwd.support.atomic import replacing
from fwdbwd.support.processors import BASELINES, can_run

NOTICE = "compiling for this processor, which takes a few seconds for each new kind of job and is then cached"
_HERE = Path(__file__).parent


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


_VERSIONS = (
    sys.implementation.cache_tag,
    numba.__version__,
    llvmlite.__version__,
    binding.get_process_triple(),
)
_OPTIONS = str(config.OPT), config.BOUNDSCHECK, config.DEBUGINFO_DEFAULT
_RELEASE = _digest(_VERSIONS, _OPTIONS, [path.read_bytes() for path in sorted(_HERE.glob("*.py"))])


def roots() -> list[Path]:
    """The folders that are read, in order. The first that can be written gets the new kernels."""
    usual = [_HERE / "__pycache__", AppDirs("numba", appauthor=False).user_cache_dir]
    return [Path(each, f"fwdbwd-{_RELEASE}") for each in ([config.CACHE_DIR] if config.CACHE_DIR else usual)]


def _processor() -> tuple[str, list[str]]:
    """The features that set the lanes' width, and the folders whose code runs here. The last is our own."""
    name, features = config.CPU_NAME, config.CPU_FEATURES
    if name in BASELINES and features == BASELINES[name]:
        return features, [name]
    own = codegen.get_host_cpu_features() if features is None else features
    if name is None and features is None:
        for baseline, its in BASELINES.items():
            if can_run(baseline, own) and any(os.path.isdir(root / baseline) for root in roots()):  # noqa: PTH112
                return its, [baseline, f"{binding.get_host_cpu_name()}-{_digest(own, baseline)}"]
    return own, [f"{name or binding.get_host_cpu_name()}-{_digest(own)}"]


FEATURES, FOLDERS = _processor()


def writable_folder() -> Path | None:
    for folder in (root / FOLDERS[-1] for root in roots()):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def stored(name: str) -> bytes | None:
    for path in (root / folder / name for folder in FOLDERS for root in roots()):
        with suppress(OSError, zlib.error):  # whose checksum finds any damage
            return zlib.decompress(path.read_bytes())
    return None


@cache
def _source_digest(path: str) -> str:
    return _digest(Path(path).read_bytes())


@cache
def _tell_a_notebook() -> None:
    if "ipykernel" in sys.modules:
        print(f"fwdbwd: {NOTICE}", file=sys.stderr, flush=True)


class Cache(NullCache):  # type: ignore[misc]
    """A cache only saves time, so a fault in it costs a compilation and nothing more."""

    wait_for: ClassVar[Callable[[str], None] | None] = None  # another process that may be compiling a kernel
    has_failed_to_save: ClassVar[bool] = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def name_of(self, signature: Any) -> str:
        function = self._function
        digest = _digest(_source_digest(function.__code__.co_filename), str(signature))
        return f"{function.__module__.removeprefix('fwdbwd.')}.{function.__name__}-{digest}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (parts := stored(name := self.name_of(sig))) is None:
            _tell_a_notebook()
            if Cache.wait_for:
                Cache.wait_for(name)
                parts = stored(name)
        return parts and CompileResult._rebuild(target_context, *pickle.loads(parts))  # noqa: SLF001

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            return
        if folder := writable_folder():
            with suppress(FwdbwdError):
                with replacing(folder / self.name_of(sig)) as draft:
                    draft.write_bytes(zlib.compress(serialize.dumps(cres._reduce()), 1))  # noqa: SLF001
                return
        Cache.has_failed_to_save = True
