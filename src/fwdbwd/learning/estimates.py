"""A fit's numbers with their uncertainty, as a list that is also a table."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.inference import summary
from fwdbwd.inference.summary import Entry
from fwdbwd.parameters.declarations import Quantity
from fwdbwd.parameters.domains import Link
from fwdbwd.support import text
from fwdbwd.support.checks import Floats


class Estimate(NamedTuple):
    """One number of a fitted model with its uncertainty, as an item of `Estimates`.

    Where the uncertainty cannot be had, it is NaN and the note says why.

    Attributes:
        name: What the number is, such as "mean".
        state: The name of the state that it belongs to.
        value: The estimate.
        se: Its standard error.
        lower: The lower end of its confidence interval.
        upper: The upper end of that interval.
        note: Why there is no standard error, such as "boundary", "not identified", "not converged" or
            "fixed". It is empty if there is one.
        z: The value divided by its standard error, which tests whether a coefficient is 0.
        p: The two-sided p-value of that test.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> high = fb.fit(x, 2).estimates()[1]
        >>> high.name, high.state, round(high.value, 2), round(high.se, 2)
        ('mean', 1, 5.15, 0.14)
    """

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
        return summary.p_value(self.z)


class Estimates(text.Report, list[Estimate]):
    """A list of `Estimate`, as `Fit.estimates` and `Fit.ratios` return it.

    It prints as a table, and `to_frame()` makes a pandas frame of it.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> estimates = fb.fit(x, 2).estimates()
        >>> [(each.state, round(each.value, 1)) for each in estimates if each.name == "mean"]
        [(0, 0.0), (1, 5.2)]
    """

    def __init__(self, entries: list[Entry], states: Sequence[Any], level: float, kind: str = "") -> None:
        super().__init__(Estimate(each.row.label, states[each.state], *each[2:]) for each in entries)
        self._entries = entries
        self._states = states
        self._level = level
        self._kind = kind

    def _telling(self) -> list[Entry]:
        entries = summary.telling(self._entries)
        return [each for each in entries if not (each.row.move and each.note == "fixed" and each.value == 0)]

    def to_frame(self) -> Any:
        """Make a pandas frame with a row for each number.

        A move is named as in `low → high: temp`. Entries that only fill a table, such as those of forbidden
        moves, are left out.

        Returns:
            A frame with the columns `parameter`, `state`, `kind`, `estimate`, `se`, `lower`, `upper` and
                `note`. If the model has coefficients to test, it also has `z` and `p`.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
            >>> frame = fb.fit(x, 2).estimates().to_frame()
            >>> frame[["parameter", "state", "estimate", "se"]].head(2).round(2)
              parameter  state  estimate    se
            0      mean      0      0.01  0.13
            1      mean      1      5.15  0.14
        """
        import pandas as pd

        rows = [
            (
                each.label(self._states),
                self._states[each.state],
                each.row.move.kind if each.row.move else "",
                summary.plain_value(each),
                *each[3:6],
                *((each.z, summary.p_value(each.z)) if each.row.effect else (math.nan, math.nan)),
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
        tables = (summary.listed(*pair, self._states, self._level, summary.DUST) for pair in by_kind.items())
        return [*tables, *[f"Errors: {self._kind}."] * bool(self._kind)] if by_kind else ["There are none."]


def values_of_rows(rows: list[Quantity], others: list[Quantity]) -> Floats:
    """Those among the rows of another model of the same kind, end to end."""
    by_label = {(row.label, row.link): row.values for row in others}
    return np.ravel([by_label[row.label, row.link] for row in rows])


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
