"""The columns and sequences of some data, as the pictures take them."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Data, Sequences
from fwdbwd.data.values import Columns
from fwdbwd.emissions.alphabet import Alphabet
from fwdbwd.emissions.independent import by_column
from fwdbwd.errors import FwdbwdError
from fwdbwd.model import HMM
from fwdbwd.plot.canvas import MOST_PANELS, label
from fwdbwd.support import checks

SHOWN_SYMBOLS = 20
_MOST_COLUMNS = 12


class Column:
    """One column of the data: numbers, or the codes of symbols. NaN is missing."""

    def __init__(self, hmm: HMM, values: Any, names: tuple[Any, ...], numbers: Any, index: int) -> None:
        family = hmm.core.emission
        self.index = index
        several = numbers.shape[1] > 1
        self.name = label(names[index]) if names else f"column {index + 1}" if several else "observation"
        self.numbers = numbers[:, index]
        self.law = family.laws(values)[index]
        self.symbol_law = family.symbol_laws(values)[index]
        self.symbols = self.symbol_law.symbols if self.symbol_law and self.law is None else None
        if self.symbol_law:
            part = getattr(family, "parts", {}).get(names[index] if names else index, family)
            unknown = getattr(getattr(part, "base", part), "unknown", None)
            cells = by_column(values, names)[names[index]] if family.column_names else values
            codes = Alphabet(self.symbol_law.symbols, unknown).encode(cells)
            self.codes = np.where(codes < len(self.symbol_law.symbols), codes, np.nan)
            self.numbers = self.codes if self.symbols else self.numbers


def read(hmm: HMM, x: Data) -> Sequences:
    if not isinstance(hmm, HMM):
        advice = "; give fit.model" if hasattr(hmm, "model") else ""
        raise FwdbwdError(f"this picture takes an HMM first, and got a {type(hmm).__name__}{advice}")
    data = hmm.core.read(x)
    if not len(data.values):
        raise FwdbwdError("x is empty, so there is nothing to plot")
    return data


def columns_of(hmm: HMM, x: Data, data: Sequences, column: Any, only_one: bool) -> list[Column]:
    """column: a name, a number from 0, or a list of those. None is all of them, or else the first."""
    values = data.values[: len(data.values)]
    numbers = hmm.core.emission.observed(values)
    count = numbers.shape[1]
    names = (hmm.data_columns or (tuple(values.columns) if isinstance(values, Columns) else ()))[:count]
    if not names and count == 1 and isinstance(name := getattr(x, "name", None), str) and name:
        names = (name,)  # of a Series
    if column is None:
        if count > _MOST_COLUMNS and not only_one:
            raise FwdbwdError(f"there are {count} columns; pick up to {_MOST_COLUMNS} with column=")
        return [Column(hmm, values, names, numbers, index) for index in range(1 if only_one else count)]
    found = []
    for each in column if isinstance(column, list) else [column]:
        if each not in names:
            checks.one_of("column", each, *(names if names and isinstance(each, str) else range(count)))
        found.append(Column(hmm, values, names, numbers, names.index(each) if each in names else each))
    if not found or (only_one and len(found) > 1):
        raise FwdbwdError("column must name a column, and with ax only one")
    return found


def sequences_of(data: Sequences, chosen: Iterable[Hashable] | None) -> dict[str, int]:
    """The title and number of each sequence that gets a panel: by default the first that have steps."""
    names = list(data.origin.names if data.origin and data.origin.names is not None else range(len(data)))
    prefix = ", ".join(map(label, data.origin.by)) if data.origin and data.origin.by else "sequence"
    numbers = np.flatnonzero(data.lengths)[:MOST_PANELS].tolist()
    if chosen is not None:
        numbers = []
        for name in [chosen] if isinstance(chosen, str | int) else chosen:
            if name not in names or not data.lengths[names.index(name)]:
                raise FwdbwdError(
                    f"there is no sequence {checks.show(name)} with steps; x has {checks.show(names)}"
                )
            numbers.append(names.index(name))
        if not 0 < len(numbers) <= 4 * MOST_PANELS:
            raise FwdbwdError(f"sequences must name from 1 to {4 * MOST_PANELS} of them")
    has_titles = len(data) > 1 or bool(data.origin and data.origin.by)
    return {f"{prefix} {label(names[number])}" if has_titles else "": number for number in numbers}


def say_what_is_left_out(figure: Any, data: Sequences, n_shown: int) -> None:
    if n_shown < np.count_nonzero(data.lengths):
        figure.supxlabel(f"{n_shown} of {len(data):,} sequences", fontsize="small", x=0.99, ha="right")
