"""The closed vocabulary of a formula. Python's parser reads an expression, and nothing ever runs it."""

import ast
import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from fwdbwd.data.lags import Lag
from fwdbwd.data.values import Coded, Values, as_array, as_quantities, missing_rows, naming_column
from fwdbwd.errors import FwdbwdError
from fwdbwd.support.checks import Floats, show

MAX_LAG = 1000
_MAX_DEPTH = 30
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "I": np.positive,
    **{
        name: getattr(np, name)
        for name in ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "sin", "cos")
    },
}
_STANDARDISERS = "center", "scale", "standardize"
_ARITHMETIC = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_SIGNS = {ast.UAdd: np.positive, ast.USub: np.negative}
_COMPARISONS = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
WHOLE_TERMS = "C", "factor", "bs", "ns", "cr", "cc", "poly", "cosinor", "offset", "s"
Read = Callable[[Any], Values]
"""From the name of a column, or a Lag, to its cells."""
Centres = dict[str, list[float]]
"""The centre and the spread for each use of center and scale."""


def parse(text: str) -> ast.expr:
    """Names in backticks become calls of Q, which takes any name as text."""
    quoted = re.sub(r"""("[^"]*"|'[^']*')|`([^`]*)`""", lambda found: found[1] or f"Q({found[2]!r})", text)
    try:
        return ast.parse(quoted.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise FwdbwdError(f"{show(text)} is not an expression") from None


def _dotted(node: ast.expr) -> str | None:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None


def function_of(node: ast.expr) -> str | None:
    name = _dotted(node.func) if isinstance(node, ast.Call) else None
    return name and name.removeprefix("np.")


def constant(node: ast.expr) -> Any:
    """A number, some text, or a list of numbers."""
    if isinstance(node, ast.List | ast.Tuple):
        return [constant(each) for each in node.elts]
    if isinstance(node, ast.Constant) and type(node.value) in (str, int, bool):
        return node.value
    expression = Expression(node)
    if expression.sources:
        raise FwdbwdError(f"{show(ast.unparse(node))} must be a number, or text in quotes")
    return float(expression.numbers(as_array, {}))


def unlagged(node: ast.expr) -> tuple[ast.expr, int]:
    """What a call of lag is about, and its steps."""
    assert isinstance(node, ast.Call)
    given = [*node.args, *(each.value for each in node.keywords)]
    steps = constant(given[1]) if len(given) == 2 else 1
    if not node.args or len(given) > 2 or type(steps) is not int or not 1 <= steps <= MAX_LAG:
        raise FwdbwdError(f"lag takes a column, and perhaps a number of steps from 1 to {MAX_LAG:,}")
    return given[0], steps


def _column_of(node: ast.expr) -> str | None:
    if isinstance(node, ast.Call) and function_of(node) == "Q" and len(node.args) == 1:
        return (
            node.args[0].value
            if isinstance(node.args[0], ast.Constant) and isinstance(node.args[0].value, str)
            else None
        )
    name = _dotted(node)
    return None if name in ("pi", "np.pi") else name


def _is_number(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float) and abs(node.value) < 1e300


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _refuse(node: ast.expr) -> NoReturn:
    if (name := function_of(node)) in WHOLE_TERMS:
        raise FwdbwdError(f"{name}(...) makes whole terms, so it cannot be inside another expression")
    listed = ", ".join([*_FUNCTIONS, *_STANDARDISERS, "lag", *WHOLE_TERMS])
    raise FwdbwdError(
        f"{show(ast.unparse(node))} is not allowed; a formula has columns, numbers, arithmetic, comparisons "
        f"and these functions: {listed}"
    )


def _source(column: str, steps: int) -> Any:
    return Lag(column, steps) if steps else column


def _bare(node: ast.expr) -> ast.expr:
    """Without any I(...) around it."""
    return _bare(node.args[0]) if isinstance(node, ast.Call) and function_of(node) == "I" else node


class Expression:
    """A number for each row. Making one checks every part of it against the vocabulary."""

    def __init__(self, node: ast.expr, steps: int = 0) -> None:
        self._node = node
        self._steps = steps
        self.sources = tuple(dict.fromkeys(self._checked(node, steps, 0)))
        self.column = self.sources[0] if _column_of(_bare(node)) else None  # if it is no more than that
        self.compares = isinstance(_bare(node), ast.Compare)
        # As in I(day > 20240131) or I(day // 10000), which are about the digits as they are written.
        self.takes_digits = any(
            isinstance(each, ast.Compare | ast.FloorDiv | ast.Mod) for each in ast.walk(node)
        )

    def _checked(self, node: ast.expr, steps: int, depth: int) -> Iterator[Any]:
        if depth > _MAX_DEPTH or steps > MAX_LAG:
            raise FwdbwdError("an expression is nested too deeply")
        name = function_of(node)
        inner: list[ast.expr] = []
        if column := _column_of(node):
            yield _source(column, steps)
        elif name == "lag":
            lagged, more = unlagged(node)
            inner, steps = [lagged], steps + more
        elif isinstance(node, ast.Call) and name in (*_FUNCTIONS, *_STANDARDISERS):
            if len(node.args) != 1 or node.keywords:
                raise FwdbwdError(f"{name} takes one argument")
            inner = node.args
        elif isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            inner = [node.left, node.right]
        elif isinstance(node, ast.UnaryOp) and type(node.op) in _SIGNS:
            inner = [node.operand]
        elif isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _COMPARISONS:
            inner = [node.left, node.comparators[0]]
            if _is_text(inner[1]) and _column_of(inner[0]) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
                inner.pop()
        elif not (_dotted(node) or _is_number(node)):
            _refuse(node)
        for each in inner:
            yield from self._checked(each, steps, depth + 1)

    @np.errstate(all="ignore")
    def numbers(self, read: Read, centres: Centres, learn: bool = False) -> Floats:
        """learn: whether to fill centres from these rows."""

        def value(node: Any, steps: int) -> Any:
            name = function_of(node)
            if column := _column_of(node):
                with naming_column(column):
                    return as_quantities(read(_source(column, steps)))
            if name == "lag":
                lagged, more = unlagged(node)
                return value(lagged, steps + more)
            if name in _FUNCTIONS:
                return _FUNCTIONS[name](value(node.args[0], steps))
            if name:
                return _standardised(value(node.args[0], steps), name, ast.unparse(node), centres, learn)
            if isinstance(node, ast.BinOp):
                return _ARITHMETIC[type(node.op)](value(node.left, steps), value(node.right, steps))
            if isinstance(node, ast.UnaryOp):
                return _SIGNS[type(node.op)](value(node.operand, steps))
            if isinstance(node, ast.Compare):
                return compared(node, steps)
            return np.float64(node.value if _is_number(node) else np.pi)

        def compared(node: Any, steps: int) -> Any:
            (right,) = node.comparators
            if _is_text(right):
                cells = read(_source(str(_column_of(node.left)), steps))
                same = _equals(cells, right.value, learn)
                return np.where(missing_rows(cells), np.nan, same == isinstance(node.ops[0], ast.Eq))
            sides = value(node.left, steps), value(right, steps)
            return np.where(
                np.isnan(sides[0]) | np.isnan(sides[1]), np.nan, _COMPARISONS[type(node.ops[0])](*sides)
            )

        return np.asarray(value(self._node, self._steps), np.float64)


def _equals(cells: Values, text: str, must_occur: bool) -> Any:
    if isinstance(cells, Coded):
        same = np.append([symbol == text for symbol in cells.symbols], False)[cells.codes]
    else:
        same = np.array([isinstance(cell, str) and cell == text for cell in as_array(cells).tolist()], bool)
    if must_occur and not same.any():
        raise FwdbwdError(f"no row has the level {show(text)}")
    return same


def _standardised(values: Floats, function: str, text: str, centres: Centres, learn: bool) -> Floats:
    if learn:
        known = values[np.isfinite(values)]
        spread = known.std(ddof=1) if len(known) > 1 and function != "center" else 1.0
        centres[text] = [float(known.sum() / max(len(known), 1)), float(spread or 1.0)]
    if text not in centres:
        raise FwdbwdError(f"the centre of {text} is not known")
    centre, spread = centres[text]
    return (values - centre) / spread
