"""The factors of a formula. Each makes columns of numbers, by what it has learnt from the data of a fit."""

import ast
import inspect
from collections import Counter
from typing import Any, ClassVar

import numpy as np

from fwdbwd.data.formulas import expressions
from fwdbwd.data.formulas.expressions import Expression, Read
from fwdbwd.data.lags import Lag, column_behind
from fwdbwd.data.times import as_dates
from fwdbwd.data.values import Coded, are_numbers, as_array, is_missing
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats, show

MAX_COLUMNS = 1000
_MAX_DF = 100
_MAX_DEGREE = 10
State = dict[str, Any]
"""What a factor has learnt, as a model file holds it: centres, zones, levels or knots."""


def at_most(name: str, value: Any, least: int, most: int) -> int:
    if checks.whole_number(name, value, least) > most:
        raise FwdbwdError(f"{name} is {value}; it must be {most} or less")
    return int(value)


class Factor:
    """A plain number for each row, unless its column turns out to hold text."""

    is_offset: ClassVar[bool] = False
    is_penalised: ClassVar[bool] = False
    column_options: ClassVar[tuple[str, ...]] = ()  # its options that are expressions, and not constants
    first_column: ClassVar[int] = 0  # of those that a fit may use
    period = np.inf

    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self.sources = expression.sources

    def _dated(self, read: Read, state: State) -> Read:
        """Digits such as 20240131 are dates in the columns that held dates in the fit."""
        if self.expression.takes_digits:
            return read
        zones = state.get("zones", {})
        return lambda source: as_dates(read(source), column_behind(source) in zones)

    def _numbers(self, read: Read, state: State) -> Floats:
        return self.expression.numbers(self._dated(read, state), state.get("centres", {}))

    def zones(self, read: Read) -> dict[str, bool]:
        """For each of its columns that holds dates, whether they have a zone."""
        from fwdbwd.data.dates import have_zone

        cells = ((source, as_array(read(source))) for source in self.expression.sources)
        found = (
            (source, have_zone(own))
            for source, own in cells
            if not (self.expression.takes_digits and are_numbers(own))
        )
        return {column_behind(source): has_zone for source, has_zone in found if has_zone is not None}

    def require_zones(self, read: Read, state: State) -> None:
        """Dates with a zone count in UTC, and others by their wall clock, which may be hours apart."""
        if "zones" not in state:
            return
        for name, has_zone in self.zones(read).items():
            if has_zone != state["zones"].get(name, has_zone):
                kinds = "without a time zone", "with a time zone"
                raise FwdbwdError(
                    f"{show(name)} holds dates {kinds[has_zone]}, but the model was fitted to dates "
                    f"{kinds[not has_zone]}; give them as they were in the fit"
                )

    def learn(self, read: Read, is_idle: Any) -> State:
        """is_idle: marks the rows that the model will not use."""
        centres: expressions.Centres = {}
        zones = self.zones(read)
        numbers = self.expression.numbers(self._dated(read, {"zones": zones}), centres, learn=True)
        found = {name: own for name, own in (("centres", centres), ("zones", zones)) if own}
        return found | self._learn(numbers[np.isfinite(numbers)])

    def _learn(self, known: Floats) -> State:
        return {}

    def check(self, state: State) -> None:
        """Refuse a state that no fit could have made."""
        for pair in dict(state.get("centres", {})).values():
            _, spread = checks.numbers("centres", pair, 1)
            checks.positive("a spread", spread, 0)
        for has_zone in state.get("zones", {}).values():
            checks.one_of("zones", has_zone, True, False)

    def restored(self, state: State) -> "Factor":
        """A plain column turned out to be a factor, if it has levels."""
        return Levels(self.expression) if type(self) is Factor and "levels" in state else self

    def prepared(self, state: State) -> State:
        """A checked state, in the form that is quickest to use."""
        return state

    def levels_of(self, column: Any, state: State) -> list[Any] | None:
        return state.get("levels") if column_behind(self.expression.column) == column else None

    def penalties(self, state: State) -> list[str]:
        """For each column, the name of the penalty on its coefficient, or an empty one."""
        return [""] * len(self.labels(state))

    def spans_intercept(self) -> bool:
        """Whether its columns sum to 1, so that the first is left out beside an intercept."""
        return False

    def labels(self, state: State) -> list[str]:
        """One for each column. A lone column has an empty one."""
        return [""]

    def columns(self, read: Read, state: State) -> Floats:
        """(columns, n), with NaN for a row that has no value."""
        numbers = self._numbers(read, state)
        known = np.isfinite(numbers)
        columns = np.full((len(self.labels(state)), len(numbers)), np.nan)
        if known.any():
            columns[:, known] = self._basis(numbers[known], state)
        return columns

    def _basis(self, numbers: Floats, state: State) -> Any:
        return numbers


class _Offset(Factor):
    is_offset = True


class _Cosinor(Factor):
    def __init__(self, expression: Expression, period: float, harmonics: int = 1) -> None:
        super().__init__(expression)
        self.period = float(checks.positive("period", period, 0))
        self._harmonics = at_most("harmonics", harmonics, 1, _MAX_DF)

    def labels(self, state: State) -> list[str]:
        return [
            f"{wave}{n if n > 1 else ''}" for n in range(1, self._harmonics + 1) for wave in ("cos", "sin")
        ]

    def _basis(self, numbers: Floats, state: State) -> Any:
        turns = 2 * np.pi * (numbers % self.period) / self.period
        return [wave(n * turns) for n in range(1, self._harmonics + 1) for wave in (np.cos, np.sin)]


class _Polynomial(Factor):
    def __init__(self, expression: Expression, degree: int = 1) -> None:
        super().__init__(expression)
        self._degree = at_most("degree", degree, 1, _MAX_DEGREE)

    def _learn(self, known: Floats) -> State:
        from formulaic.transforms import poly

        if len(np.unique(known)) <= self._degree:
            raise FwdbwdError(f"degree {self._degree} needs more distinct values")
        found: dict[str, Any] = {}
        poly(known, self._degree, _state=found)
        return {
            name: [float(found[name][n]) for n in range(len(found[name]))] for name in ("alpha", "norms2")
        }

    def check(self, state: State) -> None:
        super().check(state)
        sizes = (
            len(checks.numbers("alpha", state["alpha"], 1)),
            len(checks.positive("norms2", state["norms2"], 1)),
        )
        if sizes != (self._degree, self._degree + 1):
            raise FwdbwdError("alpha and norms2 do not suit the degree")

    def labels(self, state: State) -> list[str]:
        return [str(n + 1) for n in range(self._degree)]

    def _basis(self, numbers: Floats, state: State) -> Any:
        from formulaic.transforms import poly

        kept = {name: dict(enumerate(state[name])) for name in ("alpha", "norms2")}
        return np.asarray(poly(numbers, self._degree, _state=kept)).T


class _Spline(Factor):
    """A natural cubic spline, which is straight beyond its outer knots."""

    function: ClassVar[str] = "cr"

    def __init__(
        self,
        expression: Expression,
        df: int | None = None,
        knots: list[float] | None = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
    ) -> None:
        super().__init__(expression)
        if (df is None) == (knots is None):
            raise FwdbwdError("a spline takes either df or knots")
        self._options: dict[str, Any] = {
            "df": df and at_most("df", df, 1, _MAX_DF),
            "lower_bound": lower_bound,
            "upper_bound": upper_bound,
        }
        if knots is not None:
            self._options["knots"] = checks.numbers("knots", knots, 1).tolist()

    def _call(self, numbers: Floats, kept: dict[str, Any], **options: Any) -> Any:
        from formulaic.transforms import TRANSFORMS

        return TRANSFORMS[self.function](numbers, extrapolation="extend", _state=kept, **options)

    def _learn(self, known: Floats) -> State:
        found: dict[str, Any] = {}
        try:
            self._call(known, found, **self._options)
        except (ValueError, TypeError, IndexError, np.linalg.LinAlgError) as error:
            raise FwdbwdError(f"there is no such spline for these values: {error}") from None
        return {"knots": [float(knot) for knot in found["knots"]]}

    def check(self, state: State) -> None:
        super().check(state)
        knots = checks.numbers("knots", state["knots"], 1)
        if not (1 < len(knots) < 2 * _MAX_DF and self._are_in_order(np.diff(knots)) and self.labels(state)):
            raise FwdbwdError("its knots must be a few rising numbers")

    @staticmethod
    def _are_in_order(gaps: Floats) -> bool:
        return bool((gaps > 0).all())

    def spans_intercept(self) -> bool:
        return True

    def _n_columns(self, n_knots: int) -> int:
        return n_knots

    def labels(self, state: State) -> list[str]:
        return [str(n + 1) for n in range(self._n_columns(len(state["knots"])))]

    def _basis(self, numbers: Floats, state: State) -> Any:
        knots = state["knots"]
        if len(knots) == 2 and self.function == "cr":  # a straight line, which formulaic does not make
            return [(knots[1] - numbers) / np.ptp(knots), (numbers - knots[0]) / np.ptp(knots)]
        kept = {
            "knots": knots,
            "lower_bound": knots[0],
            "upper_bound": knots[-1],
            "constraints": None,
            "cyclic": self.function == "cc",
        }
        return list(self._call(numbers, kept, **self._options).values())


class _NaturalSpline(_Spline):
    """As R's: the knots are quantiles of the values, and the curve is 0 at the first of them."""

    first_column = 1

    def _learn(self, known: Floats) -> State:
        low, high, df = (self._options[name] for name in ("lower_bound", "upper_bound", "df"))
        if df is None or not len(known):
            return super()._learn(known)
        low, high = known.min() if low is None else low, known.max() if high is None else high
        inside = known[(known >= low) & (known <= high)]
        knots = [low, *np.quantile(inside, np.arange(1, df) / df).tolist(), high] if len(inside) else []
        if not knots or not self._are_in_order(np.diff(knots)):
            raise FwdbwdError("so many values are alike that two knots coincide; give knots, or a lower df")
        return {"knots": list(map(float, knots))}

    def spans_intercept(self) -> bool:
        return False


class _CyclicSpline(_Spline):
    function = "cc"

    def _n_columns(self, n_knots: int) -> int:
        return n_knots - 1


class _BSpline(_Spline):
    function = "bs"

    def __init__(
        self,
        expression: Expression,
        df: int | None = None,
        knots: list[float] | None = None,
        degree: int = 3,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
    ) -> None:
        degree = at_most("degree", degree, 1, _MAX_DEGREE)
        super().__init__(
            expression, degree if df is None and knots is None else df, knots, lower_bound, upper_bound
        )
        self._options["degree"] = degree

    @staticmethod
    def _are_in_order(gaps: Floats) -> bool:
        return bool((gaps >= 0).all())

    def spans_intercept(self) -> bool:
        return False

    def _n_columns(self, n_knots: int) -> int:
        return int(n_knots - self._options["degree"] - 2)


def _as_level(cell: Any) -> Any:
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _value_of(level: Any) -> Any:
    try:
        return float(level)
    except (TypeError, ValueError, OverflowError):
        return level


def _by_value(levels: list[Any]) -> dict[Any, int]:
    """A reader may make 2 of "02", or "2" of 2. That is the same level, unless two levels have that value."""
    values = list(map(_value_of, levels))
    counts = Counter(values)
    return {value: number for number, value in enumerate(values) if counts[value] == 1}


def level_numbers(cells: Coded, levels: list[Any]) -> Any:
    """Each row's place among the levels. A missing one is past the last, and an unknown one is -1."""
    number_of = {level: number for number, level in enumerate(levels)}
    by_value = {} if number_of.keys() >= set(cells.symbols) else _by_value(levels)
    own = [
        len(levels) if is_missing(symbol) else number_of.get(symbol, by_value.get(_value_of(symbol), -1))
        for symbol in cells.symbols
    ]
    return np.array([*own, len(levels)])[cells.codes]


class Levels(Factor):
    """A column for each level. The first level is the reference."""

    def __init__(self, expression: Expression, reference: Any = None) -> None:
        super().__init__(expression)
        self._reference = _as_level(reference)

    def cells(self, read: Read, centres: expressions.Centres, learn: bool = False) -> Coded:
        import pandas as pd

        column = self.expression.column
        cells = self.expression.numbers(read, centres, learn) if column is None else read(column)
        if isinstance(cells, Coded):
            return cells
        codes, symbols = pd.factorize(as_array(cells).ravel())
        return Coded(codes, tuple(map(bool if self.expression.compares else _as_level, symbols.tolist())))

    def learn(self, read: Read, is_idle: Any) -> State:
        centres: expressions.Centres = {}
        cells = self.cells(read, centres, learn=True)
        codes = np.unique(cells.codes[cells.codes >= 0])
        is_used = np.isin(codes, cells.codes[~is_idle]) | any(
            isinstance(s, Lag) for s in self.expression.sources
        )
        levels, unused = ([cells.symbols[code] for code in codes[own]] for own in (is_used, ~is_used))
        if not (cells.declared or cells.ordered):
            levels.sort(key=lambda level: (isinstance(level, str), level))
        if self._reference is not None:
            checks.one_of("reference", self._reference, *levels)
            levels.insert(0, levels.pop(levels.index(self._reference)))
        if not 2 <= len(levels) <= MAX_COLUMNS:
            raise FwdbwdError(
                f"it has {len(levels):,} level(s), and a factor needs from 2 to {MAX_COLUMNS:,}"
            )
        found = {name: own for name, own in (("centres", centres), ("unused", unused)) if own}
        return found | {"levels": levels}

    def check(self, state: State) -> None:
        super().check(state)
        levels = checks.names("levels", [*state["levels"], *state.get("unused", ())], None)
        if len(levels) > MAX_COLUMNS or not all(isinstance(level, str | int | float) for level in levels):
            raise FwdbwdError(f"levels must be text or numbers, and {MAX_COLUMNS:,} at most")

    def spans_intercept(self) -> bool:
        return True

    def labels(self, state: State) -> list[str]:
        return list(map(str, state["levels"]))

    def columns(self, read: Read, state: State) -> Floats:
        cells = self.cells(read, state.get("centres", {}))
        levels = state["levels"]
        numbers = level_numbers(cells, [*levels, *state.get("unused", ())])  # an unused one has no value
        if (numbers < 0).any():
            step = int(numbers.argmin())
            raise StepError(
                f"the level {show(cells.symbols[cells.codes[step]])} is not one that the model was fitted "
                f"to: {', '.join(map(show, levels[:30]))}",
                step,
            )
        return np.where(numbers >= len(levels), np.nan, numbers == np.arange(len(levels))[:, None])


KINDS: dict[str | None, type[Factor]] = {
    "C": Levels,
    "factor": Levels,
    "bs": _BSpline,
    "ns": _NaturalSpline,
    "cr": _Spline,
    "cc": _CyclicSpline,
    "poly": _Polynomial,
    "cosinor": _Cosinor,
    "offset": _Offset,
}


def factor_of(node: ast.expr, kinds: dict[str | None, type[Factor]] = KINDS) -> Factor:
    steps = 0
    while expressions.function_of(node) == "lag":
        node, more = expressions.unlagged(node)
        steps += more
    name = expressions.function_of(node)
    if not (isinstance(node, ast.Call) and name in kinds and node.args):
        factor = Factor(Expression(node, steps))
    else:
        kind = kinds[name]
        given = [expressions.constant(each) for each in node.args[1:]]
        named = {
            str(each.arg): each.value if each.arg in kind.column_options else expressions.constant(each.value)
            for each in node.keywords
        }
        try:
            inspect.signature(kind).bind(None, *given, **named)
        except TypeError:
            options = list(inspect.signature(kind).parameters)[1:]
            raise FwdbwdError(f"{name} takes {', then '.join(['a column', *options])}") from None
        factor = kind(Expression(node.args[0], steps), *given, **named)
    if not factor.expression.sources:
        raise FwdbwdError(f"{show(ast.unparse(node))} names no column")
    return factor


def suited_to(factor: Factor, read: Read) -> Factor:
    """Text, categories and truth values make a factor with levels, unless they are dates."""
    from fwdbwd.data import dates

    column = factor.expression.column
    if type(factor) is Factor and factor.expression.compares:
        return Levels(factor.expression)
    if type(factor) not in (Factor, Levels) or column is None:
        return factor
    cells = read(column)
    array = as_array(cells)
    if are_numbers(array):
        is_logical = isinstance(next((cell for cell in array if not is_missing(cell)), 0), bool | np.bool)
        has_levels = type(factor) is Factor and (is_logical or isinstance(cells, Coded))
        return Levels(factor.expression) if has_levels else factor
    kind = dates.readings(array).kind
    if type(factor) is Factor and kind in (dates.Kind.DATE, dates.Kind.DURATION):
        return factor
    if isinstance(column, Lag):
        raise FwdbwdError("only numbers have lags; code the levels as numbers, and use C(lag(...))")
    if type(factor) is Factor and kind is dates.Kind.NUMBER and not isinstance(cells, Coded):
        raise FwdbwdError("it is text, and mostly numbers; convert it, or say C(...) if it holds levels")
    return factor if type(factor) is Levels else Levels(factor.expression)
