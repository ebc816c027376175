"""From the command's arguments to a request for data."""

from argparse import Namespace
from pathlib import Path

from fwdbwd.emissions.categorical import Categorical
from fwdbwd.errors import FwdbwdError
from fwdbwd.model import HMM
from fwdbwd.readers.request import Request


def refuse_overwriting(arguments: Namespace) -> None:
    output = arguments.output
    for name in ("model", "data") if output and Path(output).is_file() else ():
        path = getattr(arguments, name, None)
        path = "/dev/stdin" if path == "-" else path
        if path and Path(path).exists() and Path(path).samefile(output):
            raise FwdbwdError(f"-o {output} would overwrite the {name} file; choose another name")


def reading_options(arguments: Namespace) -> Request:
    if len(set(arguments.column)) < len(arguments.column) or arguments.by in arguments.column:
        raise FwdbwdError("--column and --by must all name different columns")
    options = ("by", "missing", "delimiter", "decimal", "skip", "header")
    return Request(arguments.column, **{name: getattr(arguments, name) for name in options})


def request_for(hmm: HMM, arguments: Namespace) -> Request:
    request, emission = reading_options(arguments), hmm.emission
    request.count = emission.n_columns
    if request.columns and len(request.columns) != request.count:
        raise FwdbwdError(
            f"the model takes {request.count} column(s), but --column names {len(request.columns)}"
        )
    if isinstance(emission, Categorical):
        request.symbols[None] = emission.symbols
    return request
