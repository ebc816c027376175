"""Smooths and random effects: the factors whose coefficients are normal, with a variance that is learnt."""

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np

from fwdbwd.data.formulas import expressions
from fwdbwd.data.formulas.expressions import Expression, Read
from fwdbwd.data.formulas.factors import Factor, Levels, State, at_most, factor_of, level_numbers, suited_to
from fwdbwd.data.lags import Grouping
from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats, show

_KNOTS, _MOST_KNOTS = 10, 100
_MOST_COLUMNS = 300  # for the effects of groups that are not subjects


class _Crossed(Factor):
    """A basis, times the columns of some inner factors."""

    is_penalised = True

    def __init__(self, expression: Expression, inner: list[ast.expr]) -> None:
        super().__init__(expression)
        self._inner = {ast.unparse(node): factor_of(node) for node in inner}
        self.sources += tuple(source for each in self._inner.values() for source in each.sources)

    def _learn_inner(self, read: Read, is_idle: Any) -> State:
        return {"inner": [suited_to(each, read).learn(read, is_idle) for each in self._inner.values()]}

    def _each_inner(self, state: State) -> Iterator[tuple[str, Factor, State]]:
        for (name, factor), own in zip(self._inner.items(), state["inner"], strict=True):
            yield name, factor.restored(own), own

    def check(self, state: State) -> None:
        super().check(state)
        for _, factor, own in self._each_inner(state):
            factor.check(own)

    def levels_of(self, column: Any, state: State) -> list[Any] | None:
        found = (factor.levels_of(column, own) for _, factor, own in self._each_inner(state))
        return next(filter(None, found), None)


class Smooth(_Crossed):
    """A cubic spline whose penalty is the integral of its squared second derivative.

    Its state has each column's values at the knots. A straight line comes first, unless it has a period. The
    other columns are centred, and each has the same penalty and none in common with another.
    """

    column_options = ("by",)

    def __init__(
        self, expression: Expression, k: int | None = None, period: float | None = None, *, by: Any = None
    ) -> None:
        super().__init__(expression, [] if by is None else [by])
        self._size = None if k is None else at_most("k", k, 3 + (period is not None), _MOST_KNOTS)
        self.period = np.inf if period is None else float(checks.positive("period", period, 0))

    def _curves(self, knots: Any, values: Any) -> Any:
        from scipy.interpolate import CubicSpline

        return CubicSpline(knots, values, bc_type="natural" if self.period == np.inf else "periodic")

    def _at(self, numbers: Floats, knots: Any, values: Any) -> Floats:
        """(n, columns). Beyond its knots a curve is straight, or repeats."""
        curves = self._curves(knots, values)
        inside = numbers.clip(knots[0], knots[-1]) if self.period == np.inf else numbers
        return np.asarray(curves(inside) + curves(inside, 1) * (numbers - inside)[:, None])

    def _learn(self, known: Floats) -> State:
        is_cyclic, distinct = self.period < np.inf, np.unique(known)
        size = self._size or max(min(_KNOTS, len(distinct) + is_cyclic), 3 + is_cyclic)
        if len(distinct) < (3 if is_cyclic else size):
            raise FwdbwdError(f"it has {len(distinct)} distinct value(s), which is too few for {size} knots")
        shares = np.linspace(0, 1, size)
        knots = shares * self.period if is_cyclic else np.quantile(distinct, shares)
        units = np.eye(size - is_cyclic)[np.arange(size) % (size - is_cyclic)]
        bends, widths = self._curves(knots, units)(knots, 2), np.diff(knots)[:, None]
        sums, gaps = bends[1:] + bends[:-1], bends[1:] - bends[:-1]  # a second derivative is linear between
        sizes, axes = np.linalg.eigh(sums.T @ (sums * widths / 4) + gaps.T @ (gaps * widths / 12))
        n_free = 2 - is_cyclic
        values = units @ axes[:, n_free:] / np.sqrt(sizes[n_free:])
        free, rows = (np.vander(each - known.mean(), n_free, True) for each in (knots, known))
        values -= free @ np.linalg.lstsq(rows, self._at(known, knots, values))[0]
        values /= np.sqrt(self._at(known, knots, values).var(axis=0).sum())
        values[-1] = values[0] if is_cyclic else values[-1]
        return {"knots": knots.tolist(), "values": np.hstack([free[:, 1:], values]).tolist()}

    def learn(self, read: Read, is_idle: Any) -> State:
        return super().learn(read, is_idle) | self._learn_inner(read, is_idle)

    def check(self, state: State) -> None:
        super().check(state)
        self._curves(checks.numbers("knots", state["knots"], 1), checks.numbers("values", state["values"], 2))

    def _own_labels(self, state: State) -> list[tuple[str, str]]:
        """Each column's level of `by`, and its own label."""
        is_straight = self.period == np.inf
        own = ["linear"] * is_straight + [str(n + 1) for n in range(len(state["values"][0]) - is_straight)]
        levels = [label for _, factor, inner in self._each_inner(state) for label in factor.labels(inner)]
        return [(level, label) for level in levels or [""] for label in own]

    def labels(self, state: State) -> list[str]:
        return [", ".join(filter(None, pair)) for pair in self._own_labels(state)]

    def penalties(self, state: State) -> list[str]:
        return ["" if label == "linear" else f"[{level}]" for level, label in self._own_labels(state)]

    def columns(self, read: Read, state: State) -> Floats:
        numbers = self._numbers(read, state)
        is_known = np.isfinite(numbers)
        columns = self._at(np.where(is_known, numbers, 0), state["knots"], state["values"]).T
        columns[:, ~is_known] = np.nan
        for _, factor, own in self._each_inner(state):
            columns = (factor.columns(read, own)[:, None] * columns).reshape(-1, len(numbers))
        return columns


def _summands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return [*_summands(node.left), *_summands(node.right)]
    if isinstance(node, ast.BinOp | ast.UnaryOp):
        raise FwdbwdError("before a |, write terms with + between them, and 0 for no intercept")
    return [node]


class RandomEffect(_Crossed):
    """An intercept and slopes for each level of a column. A level that it does not know has none.

    A level has a column for each, so that they are coefficients like any others. But if the levels are
    subjects, which own whole sequences, the state holds their "effects": (levels, channels, slopes). Each
    channel is then a column, which a coefficient of 1 adds to the state or the move that it is for.
    """

    def __init__(self, slopes: str, group: str) -> None:
        nodes, expression = _summands(expressions.parse(slopes)), Expression(expressions.parse(group))
        constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
        if not isinstance(expression.column, str) or set(constants) - {0, 1}:
            raise FwdbwdError("write a random effect as in (1 | id) or (1 + x | id), with one column after |")
        super().__init__(expression, [node for node in nodes if not isinstance(node, ast.Constant)])
        self.has_intercept, self.column = 0 not in constants, Grouping(expression.column)
        self.sources = (self.column, *self.sources[1:])
        self.name = f"({' + '.join([str(int(self.has_intercept)), *self._inner])} | {self.column})"
        if not (self.has_intercept or self._inner):
            raise FwdbwdError(f"{self.name} has no term")

    def levels_in(self, read: Read) -> list[Any]:
        cells = Levels(self.expression).cells(read, {})
        levels = [cells.symbols[code] for code in np.unique(cells.codes[cells.codes >= 0])]
        if len(levels) < 2 or not all(isinstance(level, str | int | float) for level in levels):
            raise FwdbwdError(f"{show(self.column)} must hold two or more groups, as text or numbers")
        return levels

    def learn(self, read: Read, is_idle: Any, n_channels: int = 0) -> State:
        """n_channels: if the levels are subjects, whose effects a fit fills in."""
        state = self._learn_inner(read, is_idle)
        if n_channels:
            return state | {"levels": [], "effects": [], "channels": n_channels}
        state["levels"] = self.levels_in(read)
        if len(self.labels(state)) > _MOST_COLUMNS:
            raise FwdbwdError(
                f"there may be only {_MOST_COLUMNS} effects, unless each sequence is in one group, as "
                f"Sequences.from_frame(frame, by={show(self.column)}) makes it; this has "
                f"{len(self.labels(state)):,}"
            )
        return state

    def prepared(self, state: State) -> State:
        levels = checks.names("levels", state["levels"], None) if state["levels"] else ()
        if "effects" not in state:
            return state
        shape = at_most("channels", state["channels"], 1, 1000), len(self.slope_names(state))
        effects = checks.numbers("effects", state["effects"], 3) if levels else np.empty((0, *shape))
        if effects.shape != (len(levels), *shape):
            checks.wrong_shape("effects", effects.shape, (len(levels), *shape), "with a row for each level")
        return state | {"effects": np.concatenate([effects, np.zeros((1, *shape))])}

    def _slopes(self, state: State) -> Iterator[tuple[str, Factor, State, int]]:
        """Each inner factor, with the first of its columns that the others leave it."""
        is_spanned = self.has_intercept
        for name, factor, own in self._each_inner(state):
            yield name, factor, own, int(is_spanned and factor.spans_intercept()) or factor.first_column
            is_spanned |= factor.spans_intercept()

    def slope_names(self, state: State) -> list[str]:
        return ["intercept"] * self.has_intercept + [
            f"{name}[{label}]".removesuffix("[]")
            for name, factor, own, first in self._slopes(state)
            for label in factor.labels(own)[first:]
        ]

    def slopes(self, read: Read, state: State) -> Floats:
        """(slopes, n), what the effects multiply."""
        ones = np.ones((int(self.has_intercept), len(read(self.column))))
        return np.vstack(
            [ones, *(each.columns(read, own)[first:] for _, each, own, first in self._slopes(state))]
        )

    def numbers(self, read: Read, levels: list[Any]) -> Any:
        """Of each row's level, or one past the last."""
        return level_numbers(Levels(self.expression).cells(read, {}), levels) % (len(levels) + 1)

    def labels(self, state: State) -> list[str]:
        if "effects" in state:
            return [f"channel {number + 1}" for number in range(state["channels"])]
        return [f"{level}, {name}" for level in state["levels"] for name in self.slope_names(state)]

    def penalties(self, state: State) -> list[str]:
        return ["[]"] * len(self.labels(state))

    def columns(self, read: Read, state: State) -> Floats:
        numbers, slopes = self.numbers(read, state["levels"]), self.slopes(read, state)
        if "effects" in state:
            return np.asarray(np.einsum("ncs,sn->cn", state["effects"][numbers], slopes))
        is_own = numbers == np.arange(len(state["levels"]))[:, None, None]
        return np.asarray(is_own * slopes).reshape(-1, len(numbers))
