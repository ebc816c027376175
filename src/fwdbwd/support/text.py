"""Tables for people to read."""

import html
import math
import unicodedata
from collections.abc import Sequence


def printable(value: object) -> str:
    """A name as text that cannot move the cursor or break a line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _cells(rows: Sequence[Sequence[object]]) -> list[list[str]]:
    return [[f"{cell:.6g}" if isinstance(cell, float) else printable(cell) for cell in row] for row in rows]


def html_table(title: str, rows: Sequence[Sequence[object]]) -> str:
    """A table whose first row is its header. Dollars are set apart, or a notebook would typeset them."""

    def element(tag: str, content: str) -> str:
        return f"<{tag}>{html.escape(content).replace('$', '<span>$</span>')}</{tag}>"

    lines = (
        "".join(element("td" if n else "th", cell) for cell in row) for n, row in enumerate(_cells(rows))
    )
    return f"<table>{element('caption', title)}{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def table(rows: Sequence[Sequence[object]]) -> str:
    """Rows of cells in aligned columns. Floats get six significant digits."""
    cells = _cells(rows)
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(c + " " * (w - _width(c)) for c, w in zip(row, widths, strict=True)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


def from_log(log_value: float, digits: int = 6) -> str:
    """exp(log_value) in decimal, even where a float cannot hold it."""
    if abs(log_value) < 700 or math.isinf(log_value):
        return f"{math.exp(log_value):.{digits}g}"
    if abs(log_value) > 1e9:  # the logarithm has too few digits left for a mantissa
        return f"exp({log_value:.12g})"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    mantissa, carry = f"{10**fraction:.{digits - 1}e}".split("e")
    return f"{float(mantissa):.{digits}g}e{int(exponent) + int(carry):+d}"
