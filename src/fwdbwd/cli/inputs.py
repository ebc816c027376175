"""From the command's arguments to a request for data."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from fwdbwd.data.design import Term
from fwdbwd.data.lags import Lag
from fwdbwd.data.values import Columns
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.exactly import Exactly
from fwdbwd.emissions.independent import Independent
from fwdbwd.emissions.observed import Observed
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.unseen import covariates_ahead, in_order_of
from fwdbwd.io.readers.dataset import Dataset
from fwdbwd.io.readers.files import Input
from fwdbwd.io.readers.request import Request, Symbols
from fwdbwd.model import HMM
from fwdbwd.parameters.part import parts_of


def refuse_overwriting(arguments: Namespace) -> None:
    for option in "output", "checkpoint":
        written = getattr(arguments, option, None) or "-"
        read = [("data", path) for path in getattr(arguments, "data", ())]
        read += [(name, getattr(arguments, name, None)) for name in ("model", "future", "covariates")]
        for name, given in read if written != "-" else ():
            path = Path("/dev/stdin" if given == "-" else given or "")
            if (
                given
                and name == "data"
                and path.is_dir()
                and path.resolve() in Path(written).resolve().parents
            ):
                raise FwdbwdError(
                    f"--{option} {written} would become a part of the data; write it outside {path}"
                )
            if given and Path(written).is_file() and path.exists() and path.samefile(written):
                raise FwdbwdError(
                    f"--{option} {written} would overwrite the {name} file; choose another name"
                )


def reading_options(arguments: Namespace) -> Request:
    if arguments.by and arguments.blocks:
        raise FwdbwdError("--by and --blocks each say what the sequences are; give one of them")
    if arguments.fill_gaps and arguments.keep_order:
        raise FwdbwdError("--fill-gaps goes by the clock, which --keep-order sets aside; give one of them")
    if arguments.carry and not arguments.fill_gaps:
        raise FwdbwdError("--carry is for the steps that --fill-gaps adds; give both")
    options = ["by", "blocks", "sort", "keep_order", "fill_gaps", "carry", "bins", "bin_size", "comments"]
    options += ["missing", "delimiter", "decimal", "skip", "header", "encoding", "sheet"]
    return Request(arguments.column, **{name: getattr(arguments, name) for name in options})


def _symbols(emission: Any) -> dict[str | None, Symbols]:
    if isinstance(emission, Independent):
        return {str(name): own for name, part in emission.parts.items() for own in _symbols(part).values()}
    parts = [part for _, _, part in parts_of(emission)]
    symbols = [
        symbol for part in parts if isinstance(part, Categorical | Observed) for symbol in part.symbols
    ]
    exact = [part.value for part in parts if isinstance(part, Exactly)]
    return {None: tuple(dict.fromkeys(symbols + exact))} if symbols else {}


def _factors(hmm: HMM) -> list[str]:
    """The covariates that are groups, or whose levels are text."""
    terms = (each.column if isinstance(each, Lag) else each for each in hmm.core.wanted.inputs)
    codings = {term.coding for term in terms if isinstance(term, Term)}
    return [
        str(name)
        for name in hmm.covariates
        if name in hmm.core.wanted.groups
        or any(isinstance(level, str) for coding in codings for level in coding.levels_of(name) or ())
    ]


def request_for(hmm: HMM, arguments: Namespace) -> Request:
    """The model's columns. --column may name others, which stand for the model's in order."""
    request = reading_options(arguments)
    request.remembered = [str(name) for name in hmm.data_columns or ()]
    request.covariates = [str(name) for name in hmm.covariates]
    request.factors = _factors(hmm)
    request.time = None if hmm.core.wanted.time is None else str(hmm.core.wanted.time)
    request.count = hmm.emission.n_columns
    request.symbols = _symbols(hmm.emission)
    request.labels = getattr(arguments, "known", None)
    return request


def own_columns(hmm: HMM) -> tuple[Any, ...] | None:
    """What the model calls the columns that request_for reads."""
    return (*hmm.data_columns, *hmm.covariates) if hmm.data_columns else None


def covariates_in(path: str | None, hmm: HMM, past: Dataset | None = None) -> Columns | None:
    """past: the data that they follow. If the file names its sequences as that does, they are matched."""
    names = covariates_ahead(hmm.core, with_start=past is None)
    if path is None or not names:
        return None
    request = Request(covariates=list(map(str, names)), factors=_factors(hmm), count=0, keep_order=True)
    with Input(path) as file:
        future = Dataset(file, request, names)
    rows: Any = slice(None)
    if past and any(heading.strip() in future.source.headings for heading in past.source.by):
        by = past.source.by
        with Input(path) as file:
            future = Dataset(file, replace(request, by=by), names)
        rows = in_order_of(past.source.names, [future.source.names[each] for each in future.x.groups], by)
    values = future.x.values
    assert isinstance(values, Columns)
    return values[:][rows]


def dataset_for(hmm: HMM, arguments: Namespace, file: Input) -> Dataset:
    request, names = request_for(hmm, arguments), own_columns(hmm)
    return Dataset(file, request, names and (*names, *filter(None, [request.labels])))
