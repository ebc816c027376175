"""The command's entry point."""

import os
import sys
from collections.abc import Sequence

from fwdbwd.cli.arguments import parser
from fwdbwd.errors import FwdbwdError
from fwdbwd.support.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        from fwdbwd.cli import verbs

        verbs.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
    except KeyboardInterrupt:
        return 130
    except (FwdbwdError, OSError, MemoryError) as error:
        print(f"fwdbwd: error: {printable(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0
