"""Writing a file so that it is either whole or untouched."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fwdbwd.errors import FwdbwdError

FilePath = str | os.PathLike[str]

_RETRY_SECONDS = 0.01, 0.05, 0.1, 0.3, 0.5, 1.0


def _rename(draft: Path, target: Path) -> None:
    """On Windows a virus scanner or an indexer may hold a new file for a moment."""
    for pause in _RETRY_SECONDS:
        try:
            draft.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    draft.replace(target)


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yields a file to write to, which takes the place of path if the block ends without an error."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            yield Path(path)  # a device or a pipe cannot be replaced
            return
        target = Path(path).resolve()
        draft = target.with_name(f".{secrets.token_hex(6)}.{target.name[-100:]}")
        try:
            draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            _rename(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FwdbwdError(f"cannot write {path}: {error.strerror or error}") from error


def write_text(path: FilePath, text: str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text.encode("utf-8", "backslashreplace"))
