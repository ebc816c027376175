"""From the command's arguments to a request for data."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fwdbwd.data.values import Columns
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.exactly import Exactly
from fwdbwd.emissions.independent import Independent
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.dataset import Dataset
from fwdbwd.io.readers.files import Input
from fwdbwd.io.readers.request import Request, Symbols
from fwdbwd.model import HMM
from fwdbwd.parameters.part import parts_of


def refuse_overwriting(arguments: Namespace) -> None:
    for option in "output", "checkpoint":
        written = getattr(arguments, option, None)
        data = Path(getattr(arguments, "data", None) or "-")
        if written and written != "-" and data.is_dir() and data.resolve() in Path(written).resolve().parents:
            raise FwdbwdError(
                f"--{option} {written} would become a part of the data; write it outside {data}"
            )
        for name in ("model", "data", "future", "covariates") if written and Path(written).is_file() else ():
            path = getattr(arguments, name, None)
            path = "/dev/stdin" if path == "-" else path
            if path and Path(path).exists() and Path(path).samefile(str(written)):
                raise FwdbwdError(
                    f"--{option} {written} would overwrite the {name} file; choose another name"
                )


def reading_options(arguments: Namespace) -> Request:
    if arguments.by and arguments.blocks:
        raise FwdbwdError("--by and --blocks each say what the sequences are; give one of them")
    if arguments.fill_gaps and arguments.keep_order:
        raise FwdbwdError("--fill-gaps goes by the clock, which --keep-order sets aside; give one of them")
    options = ["by", "blocks", "sort", "keep_order", "fill_gaps"]
    options += ["missing", "delimiter", "decimal", "skip", "header", "encoding", "sheet"]
    return Request(arguments.column, **{name: getattr(arguments, name) for name in options})


def _symbols(emission: Any) -> dict[str | None, Symbols]:
    if isinstance(emission, Independent):
        return {str(name): own for name, part in emission.parts.items() for own in _symbols(part).values()}
    parts = [part for _, _, part in parts_of(emission)]
    symbols = [symbol for part in parts if isinstance(part, Categorical) for symbol in part.symbols]
    exact = [part.value for part in parts if isinstance(part, Exactly)]
    return {None: tuple(dict.fromkeys(symbols + exact))} if symbols else {}


def request_for(hmm: HMM, arguments: Namespace) -> Request:
    """The model's columns. --column may name others, which stand for the model's in order."""
    request = reading_options(arguments)
    request.remembered = [str(name) for name in hmm.data_columns or ()]
    request.covariates = [str(name) for name in hmm.covariates]
    request.count = hmm.emission.n_columns
    request.symbols = _symbols(hmm.emission)
    return request


def own_columns(hmm: HMM) -> tuple[Any, ...] | None:
    """What the model calls the columns that request_for reads."""
    return (*hmm.data_columns, *hmm.covariates) if hmm.data_columns else None


def covariates_in(path: str | None, hmm: HMM) -> Columns | None:
    if path is None or not hmm.covariates:
        return None
    with Input(path) as file:
        request = Request(covariates=list(map(str, hmm.covariates)), count=0, keep_order=True)
        values = Dataset(file, request, hmm.covariates).x.values
    assert isinstance(values, Columns)
    return values[:]


def dataset_for(hmm: HMM, arguments: Namespace, file: Input) -> Dataset:
    return Dataset(file, request_for(hmm, arguments), own_columns(hmm))
