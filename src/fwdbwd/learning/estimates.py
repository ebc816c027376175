"""A fit's numbers with their uncertainty, as a list that is also a table."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.inference import summary
from fwdbwd.inference.summary import Entry
from fwdbwd.parameters.domains import Link
from fwdbwd.support import text


class Estimate(NamedTuple):
    """A parameter with its uncertainty. Where that cannot be had, it is NaN and the note says why."""

    name: str
    state: object
    value: float
    se: float
    lower: float
    upper: float
    note: str

    @property
    def z(self) -> float:
        """The value in standard errors. It tests whether a coefficient is 0."""
        return self.value / self.se

    @property
    def p(self) -> float:
        """The two-sided p-value of that test."""
        return math.erfc(abs(self.z) / math.sqrt(2))


class Estimates(text.Report, list[Estimate]):
    """A list of `Estimate`, which prints as a table and becomes a frame."""

    def __init__(self, entries: list[Entry], states: Sequence[Any], level: float) -> None:
        super().__init__(Estimate(each.row.label, states[each.state], *each[2:]) for each in entries)
        self._entries = entries
        self._states = states
        self._level = level

    def _telling(self) -> list[Entry]:
        entries = summary.telling(self._entries)
        return [each for each in entries if not (each.row.move and each.note == "fixed" and each.value == 0)]

    def to_frame(self) -> Any:
        """A pandas frame with a row for each number. A move is named as in `low → high: temp`."""
        import pandas as pd

        rows = [
            (
                each.label(self._states),
                self._states[each.state],
                each.row.move.kind if each.row.move else "",
                *each[2:6],
                *((each.value / each.se, each.p) if each.row.effect else (math.nan, math.nan)),
                each.note,
            )
            for each in self._telling()
        ]
        names = "parameter", "state", "kind", "estimate", "se", "lower", "upper", "z", "p", "note"
        frame = pd.DataFrame(rows, columns=names)
        return frame if frame.z.notna().any() else frame.drop(columns=["z", "p"])

    def blocks(self) -> list[text.Block]:
        by_kind: dict[str, list[Entry]] = {}
        for each in self._telling():
            by_kind.setdefault(each.row.move.kind if each.row.move else "parameter", []).append(each)
        return [summary.listed(*pair, self._states, self._level, summary.DUST) for pair in by_kind.items()]


@np.errstate(over="ignore")
def as_ratios(entries: list[Entry]) -> list[Entry]:
    """The coefficients that are logarithms of ratios, as those ratios."""
    rows = {}
    ratios = []
    for each in entries:
        row = each.row
        if row.effect in summary.RATIOS and not (each.note == "fixed" and each.value == 0):
            if id(row) not in rows:
                label = f"{row.effect} {row.label.removeprefix('logit ').removeprefix('log ')}"
                move = row.move and row.move._replace(kind=str(row.effect))
                rows[id(row)] = row._replace(label=label, link=Link.LOG, effect=None, move=move)
            value, lower, upper = np.exp([each.value, each.lower, each.upper]).tolist()
            ratios.append(Entry(rows[id(row)], each.state, value, value * each.se, lower, upper, each.note))
    return ratios
