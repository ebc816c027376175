"""Turning observed symbols into column numbers."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import (
    Coded,
    Columns,
    Values,
    advice_on_several,
    as_array,
    is_hashable,
    is_missing,
    objects,
)
from fwdbwd.errors import StepError
from fwdbwd.support.checks import Floats, show

_INDICATORS = 24

Codes = NDArray[np.intp]
_UNLISTED = -1
_LARGEST_TABLE = 1 << 21


def _table(code_of: dict[int, int]) -> Codes:
    """The code of key k is at k + 1, with an unlisted entry at each end for keys to be clipped to."""
    table = np.full(max(code_of, default=0) + 3, _UNLISTED, np.intp)
    table[np.fromiter(code_of, np.intp) + 1] = list(code_of.values())
    return table


def flat_symbols(x: Values) -> NDArray[Any]:
    """One symbol per step. A row of several values is a tuple."""
    array = as_array(x)
    if array.ndim == 1 or array.shape[1:] == (1,):
        return array.reshape(-1)
    return objects(map(tuple, array.tolist()))


class Alphabet:
    """Distinct symbols. A symbol's code is its index, and a missing value's is len(symbols)."""

    def __init__(self, symbols: tuple[Any, ...], unknown: Any = None) -> None:
        self.symbols = symbols
        self._unlisted = _UNLISTED if unknown is None else symbols.index(unknown)
        self._translation: tuple[tuple[Any, ...], Codes] | None = None

    @cached_property
    def _code_of(self) -> dict[Any, int]:
        return {symbol: code for code, symbol in enumerate(self.symbols)}

    @cached_property
    def _counts_from_zero(self) -> bool:
        return self.symbols == tuple(range(len(self.symbols)))

    @cached_property
    def _letter_table(self) -> Codes:
        return _table(
            {ord(s): code for s, code in self._code_of.items() if isinstance(s, str) and len(s) == 1}
        )

    @cached_property
    def _number_table(self) -> Codes:
        return _table(
            {s: code for s, code in self._code_of.items() if type(s) is int and 0 <= s < _LARGEST_TABLE}
        )

    def _look_up(self, items: Iterable[Any]) -> Codes:
        def code(item: Any) -> int:
            try:
                return self._code_of[item]
            except KeyError:
                return len(self.symbols) if is_missing(item) else self._unlisted
            except TypeError:
                return _UNLISTED

        return np.fromiter(map(code, items), np.intp)

    def _encode(self, x: Values) -> Codes:
        if isinstance(x, Columns) and len(x.columns) == 1:
            (x,) = x.columns.values()
        if isinstance(x, Coded):
            known = self._translation
            if known is None or known[0] is not x.symbols:
                known = self._translation = x.symbols, self._look_up([*x.symbols, None])
            return known[1].take(x.codes)
        if isinstance(x, str):
            x = as_array(x)
        array = flat_symbols(x)
        if array.dtype.kind in "iu" and len(array):
            codes = self._number_table.take(array.astype(np.intp, copy=False) + 1, mode="clip")
        elif array.dtype.kind == "f":
            whole = (array >= 0) & (array < _LARGEST_TABLE) & (array == np.floor(array))
            codes = self._number_table.take(np.where(whole, array, -1).astype(np.intp) + 1, mode="clip")
            codes[np.isnan(array)] = len(self.symbols)
        elif array.dtype == "U1":
            codes = self._letter_table[1:].take(np.ascontiguousarray(array).view(np.uint32), mode="clip")
        else:
            return self._look_up(array.tolist())
        if codes.min(initial=0) == _UNLISTED:  # the tables hold only the common kinds of symbol
            rest = codes == _UNLISTED
            codes[rest] = self._look_up(array[rest].tolist())
        return codes

    def may_be_codes(self, x: Values) -> TypeGuard[Codes]:
        """Whether x is its own codes, provided that they are in range."""
        return (
            self._counts_from_zero
            and type(x) is np.ndarray
            and x.dtype == np.intp
            and x.ndim == 1
            and x.flags.carray
        )

    def unlisted(self, x: Values) -> NDArray[np.bool]:
        return np.asarray(self._encode(x) == _UNLISTED)

    def encode(self, x: Values) -> Codes:
        """Each step's code, in a new array. A symbol that is not listed is refused."""
        if self._counts_from_zero and isinstance(x, np.ndarray) and x.dtype.kind in "iu" and x.ndim == 1:
            codes = x.astype(np.intp)
            if codes.view(np.uintp).max(initial=0) < len(self.symbols):
                return codes
        codes = self._encode(x)
        if codes.min(initial=0) == _UNLISTED:
            step = int(codes.argmin())
            symbol = flat_symbols(x[step : step + 1])[0]
            several = isinstance(symbol, tuple) or not is_hashable(symbol)
            hint = f"; {advice_on_several()}" if several else ""
            raise StepError(
                f"symbol {show(symbol)} is not one of the model's: {show(list(self.symbols))}{hint}", step
            )
        return codes


def factorise(x: Values) -> Coded:
    """x coded by its own distinct symbols, sorted unless they have an order. 2.0 counts as 2."""
    array = flat_symbols(Coded(np.unique(x.codes), x.symbols) if isinstance(x, Coded) else x)
    try:
        distinct = dict.fromkeys((array if array.dtype.kind == "O" else np.unique(array)).tolist())
    except TypeError:
        step = next(step for step, item in enumerate(array) if not is_hashable(item))
        raise StepError(f"{show(array[step])} is not a symbol; {advice_on_several()}", step) from None
    symbols = [
        int(s) if isinstance(s, float) and s.is_integer() else s for s in distinct if not is_missing(s)
    ]
    column = next(iter(x.columns.values())) if isinstance(x, Columns) else x
    if isinstance(column, Coded) and column.ordered:
        symbols = [symbol for symbol in column.symbols if symbol in distinct]
    else:
        with suppress(TypeError):
            symbols = sorted(symbols)
    codes = Alphabet(tuple(symbols)).encode(x)
    return Coded(np.where(codes < len(symbols), codes, -1), tuple(symbols))


def indicator_features(x: Values) -> Floats:
    """A column for each of the commonest symbols, which the others share in turn; NaN where missing."""
    coded = factorise(x)
    ranks = np.argsort(-np.bincount(coded.codes[coded.codes >= 0]), kind="stable").argsort()
    table = np.eye(min(len(ranks), _INDICATORS))[ranks % _INDICATORS]
    return np.vstack([table, np.full(table.shape[1], np.nan)]).take(coded.codes, axis=0)
