"""Tables for people to read."""

import html
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass


def printable(value: object) -> str:
    """A name as text that cannot move the cursor or break a line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _cells(rows: Sequence[Sequence[object]]) -> list[list[str]]:
    return [[f"{cell:.6g}" if isinstance(cell, float) else printable(cell) for cell in row] for row in rows]


def _escaped(content: str) -> str:
    """Dollars are set apart, or a notebook would typeset them."""
    return html.escape(content).replace("$", "<span>$</span>")


def table(rows: Sequence[Sequence[object]], numbers: range = range(0)) -> str:
    """Rows of cells in aligned columns.

    Floats get six significant digits. numbers: columns to align right.
    """
    cells = _cells(rows)
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - _width(cell))
        return padding + cell if column in numbers else cell + padding

    return "\n".join("  ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in cells)


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[object]]
    numbers: range = range(0)  # the columns that are aligned to the right
    has_header: bool = True

    def __str__(self) -> str:
        return table(self.rows, self.numbers)

    def to_html(self) -> str:
        lines = []
        for number, row in enumerate(_cells(self.rows)):
            tag = "th" if self.has_header and not number else "td"
            sides = ("right" if column in self.numbers else "left" for column in range(len(row)))
            cells = (
                f'<{tag} style="text-align:{side}">{_escaped(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            )
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return f"<table>{''.join(lines)}</table>"


Block = str | Table
"""A paragraph of a report, or a table."""


def as_text(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(str, blocks))


def as_html(blocks: Sequence[Block]) -> str:
    return "".join(
        each.to_html() if isinstance(each, Table) else f"<p>{_escaped(each).replace(chr(10), '<br>')}</p>"
        for each in blocks
    )


class Report:
    """Something that prints as text in a terminal, and as tables in a notebook."""

    def blocks(self) -> list[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


class Text(Report, str):
    """A string that shows as the report that it was made from."""

    _blocks: list[Block]

    @classmethod
    def of(cls, blocks: list[Block]) -> "Text":
        made = cls(as_text(blocks))
        made._blocks = blocks
        return made

    def blocks(self) -> list[Block]:
        return self._blocks


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def decimals_for(size: float, digits: int) -> int:
    """The places after the point that show so many significant digits of a number of this size."""
    return digits - 1 - math.floor(math.log10(size)) if 0 < size < math.inf else 0


def number(value: float, decimals: int) -> str:
    """With an exponent only where it would take many zeros to do without."""
    if not (value and math.isfinite(value)):
        return "" if math.isnan(value) else f"{value + 0:g}"
    if -6 <= decimals <= 8:
        return f"{round(value, max(decimals, 0)) + 0:.{max(decimals, 0)}f}"
    return f"{value:.{min(max(decimals - decimals_for(abs(value), 1), 0), 15)}e}"


def from_log(log_value: float, digits: int = 6) -> str:
    """exp(log_value) in decimal, even where a float cannot hold it."""
    if abs(log_value) < 700 or math.isinf(log_value):
        return f"{math.exp(log_value):.{digits}g}"
    if abs(log_value) > 1e9:  # the logarithm has too few digits left for a mantissa
        return f"exp({log_value:.12g})"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    mantissa, carry = f"{10**fraction:.{digits - 1}e}".split("e")
    return f"{float(mantissa):.{digits}g}e{int(exponent) + int(carry):+d}"
