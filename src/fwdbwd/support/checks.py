"""Checks on parameters and arguments. Each returns a clean copy, or says what is wrong and where."""

import operator
import reprlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.support.machine import memory_size

Floats = NDArray[np.float64]
Seed: TypeAlias = "int | np.random.Generator | None"

_FEWEST_DECIMALS, _MOST_DECIMALS = 3, 7  # 0.3 is taken for 0.300, and more digits are a computer's
_ANY_ROW, _LARGEST_ERROR = 0.001, 0.02  # how far off a row may be whatever its digits, and at most
_ROUNDING = 1e-14  # rows this close are left alone, so a saved model loads bit for bit


class Immutable:
    """Attributes can be set once, in __init__, and their arrays are read-only."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__ or isinstance(getattr(type(self), name, None), property):
            raise AttributeError(f"a {type(self).__name__} cannot be changed; make a new one")
        if isinstance(value, np.ndarray) and not name.startswith("_"):
            value.flags.writeable = False
        self.__dict__[name] = value

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if isinstance(value, np.ndarray) and not name.startswith("_"):
                value.flags.writeable = False
        self.__dict__.update(state)


def show(value: object) -> str:
    """A value as it should appear in a message: short, and with control characters escaped."""
    return reprlib.repr(value.item() if isinstance(value, np.generic) else value)


def place(name: str, index: Iterable[int], first: int = 0) -> str:
    """first: what the index counts its first axis from, in a slice of the whole."""
    at = ", ".join(str(number if axis else number + first) for axis, number in enumerate(index))
    return f"{name}[{at}]" if at else argument(name)


def require(name: str, values: NDArray[Any], good: NDArray[np.bool], rule: str, first: int = 0) -> None:
    """Refuse the first of the values that is not good."""
    if not good.all():
        index = np.unravel_index(np.argmin(good), good.shape)
        raise FwdbwdError(
            f"{place(name, map(int, index), first)} is {show(values[index])}; it must be {rule}"
        )


def numbers(name: str, value: object, *ndims: int, finite: bool = True) -> Floats:
    """A finite, non-empty float array with one of the given numbers of dimensions."""
    try:
        given = np.asarray(value)
        if given.dtype.kind not in "biufO" or np.ma.is_masked(value):
            raise TypeError
        array = np.array(given, np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise FwdbwdError(f"{name} must be numbers, in rows of equal length; got {show(value)}") from None
    if array.ndim not in ndims or 0 in array.shape[-2:]:
        wanted = " or ".join(map(str, ndims))
        raise FwdbwdError(
            f"{name} has shape {array.shape}; it must be a non-empty {wanted}-dimensional array"
        )
    if finite:
        require(name, array, np.isfinite(array), "a finite number")
    return array


def positive(name: str, value: object, *ndims: int) -> Floats:
    array = numbers(name, value, *ndims)
    require(name, array, array > 0, "above 0")
    return array


def non_negative(name: str, value: object, *ndims: int) -> Floats:
    array = numbers(name, value, *ndims)
    require(name, array, array >= 0, "0 or more")
    array += 0.0  # clears the sign of -0.0
    return array


def rounding_errors(probs: Floats) -> Floats:
    """The most that each probability can have lost by being rounded to the digits that it shows."""
    errors = np.zeros_like(probs)
    for decimals in range(_MOST_DECIMALS, _FEWEST_DECIMALS - 1, -1):
        rounded = (abs(probs - probs.round(decimals)) <= probs * 1e-7) & (probs > 0)
        errors = np.where(rounded, 0.5 * 10.0**-decimals, errors)
    return errors


def row_divisors(
    name: str, sums: Floats, explained: Callable[[], Floats], what: str = "", first: int = 0
) -> Floats:
    """What to divide rows by, given their sums and a function that sums their rounding_errors."""
    errors = abs(sums - 1)
    if errors.max(initial=0) <= _ROUNDING:
        return np.ones_like(sums)
    good = errors <= _ANY_ROW + 1e-12
    if not good.all():
        with np.errstate(all="ignore"):
            good = errors <= np.clip(explained(), _ANY_ROW, _LARGEST_ERROR) + 1e-7
    if not good.all():
        index = np.unravel_index(np.argmin(good), good.shape)
        row = f"{place(name, map(int, index[:-1]), first)} row {index[-1]}" if index else name
        raise FwdbwdError(f"{row}{what} sums to {sums[index]:.6g}; it must sum to 1")
    return np.where(errors > _ROUNDING, sums, 1.0)


def distributions(name: str, value: object, *ndims: int) -> Floats:
    """Probabilities whose last axis sums to 1. Rows that are off only by typed rounding are mended."""
    array = non_negative(name, value, *ndims)
    array /= row_divisors(name, array.sum(axis=-1), lambda: rounding_errors(array).sum(axis=-1))[..., None]
    return array


def wrong_shape(name: str, shape: tuple[int, ...], wanted: object, reason: str) -> NoReturn:
    raise FwdbwdError(f"{name} has shape {shape}; it must be {wanted}, {reason}")


def whole_number(name: str, value: Any, least: int) -> int:
    try:
        if not isinstance(value, bool) and operator.index(value) >= least:
            return operator.index(value)
    except TypeError:
        pass
    raise FwdbwdError(f"{argument(name)} is {show(value)}; it must be a whole number, {least} or more")


def weights(value: Any, n_rows: int, n_states: int) -> Floats:
    array = np.asarray(value, np.float64)
    if array.shape != (n_rows, n_states):
        wrong_shape("weights", array.shape, (n_rows, n_states), "with a number for each step and state")
    return array


def fits_in_memory(what: str, n_bytes: float, advice: str) -> None:
    """Refuse at once what could only end in swapping or a killed process."""
    if n_bytes > 1 << 28 and n_bytes > (available := memory_size()):
        sizes = f"{min(n_bytes, 1e30) / 1e9:,.1f} GB, and this machine has {available / 1e9:,.1f} GB"
        raise FwdbwdError(f"{what} needs {sizes}; {advice}")


def share(name: str, value: Any) -> float:
    number = numbers(name, value, 0)
    require(name, number, (number > 0) & (number < 1), "between 0 and 1")
    return float(number)


def one_of(name: str, value: object, *choices: object) -> None:
    if not (isinstance(value, Hashable) and value in choices):
        raise FwdbwdError(
            f"{argument(name)} is {show(value)}; it must be one of {', '.join(map(repr, choices))}"
        )


def column_names(name: str, value: Any) -> tuple[Any, ...]:
    """One name or several. Values given in their place are refused."""
    listed = [value] if isinstance(value, str | int) else value
    if isinstance(value, Iterator):
        raise FwdbwdError(f"{name} must be a list, as it is read more than once")
    if getattr(value, "ndim", 1) > 1 or any(
        isinstance(item, float) for item in np.ravel(np.array(listed, object))
    ):
        raise FwdbwdError(f"{name} takes the names of columns of the data, not their values")
    return names(name, listed, None)


def names(name: str, value: Any, count: int | None) -> tuple[Any, ...]:
    """Distinct, hashable names, in a fixed order."""
    try:
        if isinstance(value, set | frozenset):
            raise TypeError
        items = tuple(item.item() if isinstance(item, np.generic) else item for item in value)
        last_place = {item: index for index, item in enumerate(items)}
    except TypeError:
        raise FwdbwdError(f"{name} must be a list of hashable names; got {show(value)}") from None
    if count is not None and len(items) != count:
        raise FwdbwdError(f"{name} has {len(items)} entries; it must have {count}")
    for index, item in enumerate(items):
        if item is None or item != item:  # noqa: PLR0124
            raise FwdbwdError(f"{name}[{index}] is {item}, which stands for a missing value")
        if last_place[item] != index:
            raise FwdbwdError(f"{name} holds {show(item)} twice")
    return items


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise FwdbwdError(
            f"seed is {show(seed)}; it must be a whole number, 0 or more, or a Generator"
        ) from None
