"""The command's entry point."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fwdbwd.cli.arguments import SPELLINGS, parser
from fwdbwd.errors import FwdbwdError, spelling_arguments
from fwdbwd.support.text import printable

_SIGNALLED = 128  # plus the signal's number is the exit status, as in a shell


class _Terminated(KeyboardInterrupt):
    """A request to stop, which cleans up as Ctrl-C does."""


def _terminate(number: int, _frame: object) -> None:
    raise _Terminated(number)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """A signal that is ignored, as under nohup, or that a caller handles, is left alone."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    may_handle = threading.current_thread() is threading.main_thread()
    numbers = [number for number in numbers if may_handle and signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, _terminate)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    arguments.words = list(sys.argv[1:] if argv is None else argv)
    try:
        from fwdbwd.cli import verbs

        with _stopping_cleanly(), spelling_arguments(SPELLINGS):
            verbs.run(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
    except _Terminated as stop:
        return _SIGNALLED + int(stop.args[0])
    except KeyboardInterrupt:
        return _SIGNALLED + signal.SIGINT
    except (FwdbwdError, OSError, MemoryError) as error:
        print(f"fwdbwd: error: {printable(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0
