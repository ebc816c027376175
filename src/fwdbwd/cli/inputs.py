"""From the command's arguments to a request for data."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fwdbwd.data.values import Columns
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.independent import Independent
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.dataset import Dataset
from fwdbwd.io.readers.request import Request, Symbols, folded
from fwdbwd.model import HMM


def refuse_overwriting(arguments: Namespace) -> None:
    for option in "output", "checkpoint":
        written = getattr(arguments, option, None)
        for name in ("model", "data", "future", "covariates") if written and Path(written).is_file() else ():
            path = getattr(arguments, name, None)
            path = "/dev/stdin" if path == "-" else path
            if path and Path(path).exists() and Path(path).samefile(str(written)):
                raise FwdbwdError(
                    f"--{option} {written} would overwrite the {name} file; choose another name"
                )


def reading_options(arguments: Namespace) -> Request:
    if len(set(arguments.column)) < len(arguments.column) or arguments.by in arguments.column:
        raise FwdbwdError("--column and --by must all name different columns")
    options = ("by", "missing", "delimiter", "decimal", "skip", "header", "sort", "keep_order")
    return Request(arguments.column, **{name: getattr(arguments, name) for name in options})


def _symbols(emission: Any) -> dict[str | None, Symbols]:
    if isinstance(emission, Independent):
        return {name: part.symbols for name, part in emission.parts.items() if isinstance(part, Categorical)}
    return {None: emission.symbols} if isinstance(emission, Categorical) else {}


def request_for(hmm: HMM, arguments: Namespace) -> Request:
    """The model's columns. --column may name others, which stand for the model's in order."""
    request, own = reading_options(arguments), [str(name) for name in hmm.data_columns or ()]
    request.covariates = [str(name) for name in hmm.covariates]
    request.count, request.symbols = hmm.emission.n_columns, _symbols(hmm.emission)
    if request.columns and len(request.columns) != request.count:
        raise FwdbwdError(
            f"the model takes {request.count} column(s), but --column names {len(request.columns)}"
        )
    if not request.columns or sorted(map(folded, request.columns)) == sorted(map(folded, own)):
        request.columns, request.any_name_will_do = own, not request.columns
    elif own and None not in request.symbols:
        renamed = zip(request.columns, own, strict=True)
        request.symbols = {given: request.symbols[name] for given, name in renamed if name in request.symbols}
    return request


def own_columns(hmm: HMM) -> tuple[Any, ...] | None:
    """What the model calls the columns that request_for reads."""
    return (*hmm.data_columns, *hmm.covariates) if hmm.data_columns else None


def covariates_in(path: str | None, hmm: HMM) -> Columns | None:
    if path is None or not hmm.covariates:
        return None
    values = Dataset(
        path, Request([str(name) for name in hmm.covariates], keep_order=True), hmm.covariates
    ).x.values
    assert isinstance(values, Columns)
    return values[:]


def dataset_for(hmm: HMM, arguments: Namespace, file: Any = None) -> Dataset:
    return Dataset(arguments.data, request_for(hmm, arguments), own_columns(hmm), file)
