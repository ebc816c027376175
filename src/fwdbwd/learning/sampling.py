"""A sample of the data: stretches from all over it, and the rows that a fit must not miss."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fwdbwd.data.design import Inputs, design_matrix, unscored_rows
from fwdbwd.data.sequences import UNKNOWN_STATE, Sequences, offsets_of
from fwdbwd.data.values import Values, as_array, concatenate
from fwdbwd.errors import FwdbwdError, StepError, counting_from
from fwdbwd.parameters.coordinates import without_outliers
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import NO_COVARIATES, Transition

_SCANNED_ROWS = 1 << 20
_STRETCHES = 32
_SCARCE_ROWS = 1000
_LABELLED_ROWS = 200  # of each state
_TYPICAL_ROWS = 200


class Request(NamedTuple):
    n_rows: int
    inputs: Inputs = ()  # of the emission
    essential_rows: Callable[[Values], Indices] | None = None
    in_order: bool = False  # whether a sequence's stretches stay one sequence, for a chain that never returns


class Survey(NamedTuple):
    sample: Sequences
    whole: bool  # whether the sample is all the data
    n_observed: int  # steps of all the data with at least one value
    n_counted: float  # the same, with the sequences' weights
    layout: Sequences  # of all the data, without its values
    rows: Indices | None = None  # where there the sample's first rows are, if it is not all the data

    def require_observations(self) -> None:
        if not self.n_counted:
            raise FwdbwdError("there is nothing to learn from: x is empty, or every value is missing")

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """A step's place in a sample is not its place in the data."""
        try:
            yield
        except StepError as error:
            row = error.step + (0 if error.sequence is None else self.sample.offsets[error.sequence])
            if self.rows is not None and row >= len(self.rows):
                raise FwdbwdError(f"in x, {error.problem}") from None
            raise self.layout.error_at(row if self.rows is None else self.rows[row], error.problem) from None


def stretches(length: int, n_rows: int) -> list[tuple[int, int]]:
    """The rows to take for a sample of about n_rows."""
    if length <= n_rows:
        return [(0, length)]
    size = max(n_rows // _STRETCHES, 1)
    return [(start, start + size) for start in np.linspace(0, length - size, _STRETCHES).astype(int).tolist()]


def _at(values: Values, rows: Indices) -> Values:
    """A copy, as even an empty view would keep all of the values in memory."""
    if isinstance(values, str):
        return as_array(values)[rows] if len(rows) else ""
    return values[rows]


def _essentials(request: Request, values: Values) -> Values:
    if request.essential_rows is None or not len(values):
        return np.empty(0)
    return _at(values, np.unique(request.essential_rows(values)))


class Scan(NamedTuple):
    n_observed: int
    n_counted: float
    essentials: Values
    scarce: Values  # some observed steps from where most are missing, as the stretches may hit none
    labelled: Values  # likewise some steps of each known state
    known: Indices  # their states


def scan(request: Request, data: Sequences, low: int, high: int) -> Scan:
    """Of rows low..high."""
    n_observed, n_counted = 0, 0.0
    essentials, scarce = [], []
    for start in range(low, high, _SCANNED_ROWS):
        part = data.values[start : min(start + _SCANNED_ROWS, high)]
        with counting_from(start):
            observed = ~unscored_rows(part, request.inputs)
            essentials.append(_essentials(request, part))
        count = int(np.count_nonzero(observed))
        n_observed += count
        if data.weights is None:
            n_counted += count
        else:
            n_counted += data.weights[
                data.offsets.searchsorted(start + np.flatnonzero(observed), "right") - 1
            ].sum()
        if count < 0.1 * len(part):
            scarce.append(_at(part, np.flatnonzero(observed)[:_SCARCE_ROWS]))
    known = np.empty(0, np.intp) if data.known is None else data.known[low:high]
    rows = _some_of_each(known)
    labelled = _at(data.values, low + rows) if len(rows) else np.empty(0)
    return Scan(n_observed, n_counted, concatenate(essentials), concatenate(scarce), labelled, known[rows])


def _some_of_each(known: Indices) -> Indices:
    """Rows from all over, for each state that is known anywhere."""
    each = (np.flatnonzero(known == state) for state in range(known.max(initial=UNKNOWN_STATE) + 1))
    return np.sort(
        np.concatenate([np.empty(0, np.intp), *(own[:: len(own) // _LABELLED_ROWS + 1] for own in each)])
    )


def assemble(request: Request, data: Sequences, taken: list[Values], scans: list[Scan]) -> Survey:
    """The survey, from the rows of the stretches and the scans of all the parts.

    data's values are not read.
    """
    counts = sum(found.n_observed for found in scans), sum(found.n_counted for found in scans)
    layout = data.replace(values=np.empty(0))
    if data.offsets[-1] <= request.n_rows:
        return Survey(data.replace(values=taken[0], origin=None), True, *counts, layout)
    rows = np.concatenate([np.arange(*stretch) for stretch in stretches(data.offsets[-1], request.n_rows)])
    sequences = data.offsets.searchsorted(rows, "right") - 1
    opens = np.diff(sequences, prepend=-1) > 0
    if not request.in_order or data.known is not None:  # a known state could be out of reach of the last
        opens[:: len(taken[0])] = True
    singles = _essentials(request, concatenate([found.essentials for found in scans]))
    singles = concatenate([singles, concatenate([found.scarce for found in scans])[: request.n_rows]])
    known = None
    if data.known is not None:
        states = np.concatenate([found.known for found in scans])
        chosen = _some_of_each(states)
        known = np.concatenate([data.known[rows], np.full(len(singles), UNKNOWN_STATE), states[chosen]])
        singles = concatenate([singles, _at(concatenate([found.labelled for found in scans]), chosen)])
    lengths = np.append(np.diff(np.flatnonzero(opens), append=len(rows)), np.ones(len(singles), np.intp))
    weights = data.weights
    if weights is not None:
        weights = np.append(weights[sequences[opens]], np.full(len(singles), weights.mean()))
    return Survey(
        Sequences.of(concatenate([*taken, singles]), offsets_of(lengths), None, weights).replace(known=known),
        False,
        *counts,
        layout,
        rows,
    )


def typical_inputs(transition: Transition, sample: Sequences) -> Floats:
    """A few rows of them, with no outliers."""
    if not transition.varies:
        return NO_COVARIATES
    covariates = design_matrix(sample.values, transition.inputs, len(sample.values))
    covariates = without_outliers(covariates[np.isfinite(covariates).all(axis=1)])
    return covariates[:: len(covariates) // _TYPICAL_ROWS + 1]
