"""A family as the law of a visit's length: 1 + a count, or a positive number rounded up.

Tables are logarithms, (codes, states, lengths), for (codes, P) inputs. They keep their digits far into the
tail.
"""

from functools import cache
from typing import Any

import numpy as np

from fwdbwd.data.values import UNNAMED, Columns, Values, blanked
from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_SPARE = 64
_LOG_NEGLIGIBLE = -45.0
_LOG_UNDERFLOW = -600.0
_LOG_BULK = -10.0  # beyond this chance of lasting, the rest of a law is smooth
_RULES = (8, 4.0), (20, 30.0)  # so many nodes are exact while a log-density varies no more than this
_MOST_CELLS = 1 << 22
_NODES = np.arange(-60, 61) / 16  # of the tanh-sinh rule
_SINHS = np.pi * np.sinh(_NODES)
UNIT_RULE = (  # places between 0 and 1, and the logarithms of their weights
    1 / (1 + np.exp(_SINHS)),
    np.log(np.pi * np.cosh(_NODES) / 16) - np.logaddexp(0, _SINHS) - np.logaddexp(0, -_SINHS),
)


def rows_of(family: Any, inputs: Floats, values: Floats, codes: Any = None) -> Values:
    """Each value at each row of inputs, or at those of the codes."""
    if not family.inputs:
        return values
    if codes is None:
        codes, values = np.arange(len(inputs)).repeat(len(values)), np.tile(values, len(inputs))
    return Columns({UNNAMED: values}, dict(zip(family.inputs, inputs[codes].T, strict=True)))


def _as_table(family: Any, by_row: Floats, n_values: int) -> Floats:
    return by_row.reshape(-1, n_values, family.n_states).swapaxes(1, 2)


def _log_tails(family: Any, inputs: Floats, values: Floats) -> list[Floats]:
    """log P(X <= value) and log P(X > value)."""
    x = rows_of(family, inputs, values)
    tails = family.laws(x)[0].quick_log_tails(family.observed(x) if family.inputs else values[:, None])
    return [_as_table(family, each, len(values)) for each in tails]


def _log_sum(logs: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(logs, axis=-1))


def _log_difference(larger: Floats, smaller: Floats) -> Floats:
    return np.asarray(larger + np.log(-np.expm1(np.minimum(smaller - larger, 0))))


def _from_each_on(logs: Floats, rest: Floats) -> Floats:
    """The sums of each entry with all that follow it."""
    sums = np.logaddexp.accumulate(np.concatenate([rest[..., None], logs[..., ::-1]], axis=-1), axis=-1)
    return np.asarray(sums[..., :0:-1])


def beyond(extent: int) -> tuple[Floats, Floats]:
    """Rising places from the extent to infinity, and the logarithms of their weights in an integral."""
    return extent * (1 + np.exp(_SINHS / 2)), _SINHS / 2 + np.log(extent * np.pi / 32 * np.cosh(_NODES))


def log_densities(family: Any, inputs: Floats, values: Floats) -> Floats:
    return _as_table(family, family.evidence(rows_of(family, inputs, values)), len(values))


@cache
def gauss_rule(n_nodes: int) -> tuple[Floats, Floats]:
    """As UNIT_RULE, for what is smooth."""
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    return (1 + nodes) / 2, np.log(weights / 2)


def _by_quadrature(family: Any, inputs: Floats, codes: Any, ends: Any, rank: int = 0) -> Floats:
    """log P(end - 1 < X <= end), (n, states), from the density."""
    places, log_weights = gauss_rule(_RULES[rank][0]) if rank < len(_RULES) else UNIT_RULE
    x = rows_of(family, inputs, (ends[:, None] - 1 + places).ravel(), codes.repeat(len(places)))
    logs = np.ascontiguousarray(family.evidence(x).reshape(len(ends), len(places), -1).swapaxes(0, 1))
    tops = np.nan_to_num(logs.max(axis=0), neginf=0)
    found = tops + np.log(np.exp(logs - tops + log_weights[:, None, None]).sum(axis=0))
    if rank < len(_RULES):
        is_steep = (ends < _RULES[0][0]) | ~(np.ptp(logs, axis=0) < _RULES[rank][1]).all(axis=1)
        if is_steep.any():
            found[is_steep] = _by_quadrature(family, inputs, codes[is_steep], ends[is_steep], rank + 1)
    return np.asarray(found)


def log_masses(family: Any, inputs: Floats, size: int) -> tuple[Floats, Floats | None]:
    """And the chance of a longer visit, if that comes with them."""
    if family.discrete:
        x = rows_of(family, inputs, np.arange(size, dtype=float))
        outside = family.outside(x)
        return _as_table(
            family, np.where(outside[:, None], -np.inf, family.evidence(blanked(x, outside))), size
        ), None
    below, above = _log_tails(family, inputs, np.arange(size + 1.0))
    masses = np.where(
        below[..., 1:] < above[..., :-1],
        _log_difference(below[..., 1:], below[..., :-1]),
        _log_difference(above[..., :-1], above[..., 1:]),
    )
    is_lost = ~(masses > _LOG_UNDERFLOW)
    codes, places = np.nonzero(is_lost.any(axis=1))
    for start in range(0, len(codes), _MOST_CELLS // len(_NODES)):
        some = (
            codes[start : start + _MOST_CELLS // len(_NODES)],
            slice(None),
            places[start : start + _MOST_CELLS // len(_NODES)],
        )
        masses[some] = np.where(
            is_lost[some], _by_quadrature(family, inputs, some[0], some[2] + 1.0), masses[some]
        )
    return masses, above[..., -1]


def _geometric_rest(logs: Floats) -> Floats:
    """The sum of what follows, if the terms go on falling as the last two do."""
    log_ratio = np.minimum(logs[..., -1] - logs[..., -2], -1e-9)
    return np.where(
        logs[..., -1] > -np.inf, logs[..., -1] + log_ratio - np.log(-np.expm1(log_ratio)), -np.inf
    )


def _masses_and_lasts(family: Any, inputs: Floats, size: int) -> tuple[Floats, Floats]:
    """For more lengths than the size: the chance of each, and of that or more."""
    symbols = getattr(getattr(family, "base", family), "symbols", None)
    extent = max(size + _SPARE, int(max(symbols or [0])) + 3)
    checks.fits_in_memory(
        f"a table of visits of up to {size:,} steps, at {len(inputs):,} value(s) of the covariates",
        200.0 * extent * family.n_states * (len(inputs) if family.inputs else 1),
        "round the covariates, so that fewer of them differ",
    )
    masses, exact = log_masses(family, inputs, extent)
    rest = _geometric_rest(masses)
    if not symbols and (rest > masses[..., size - 1] + _LOG_NEGLIGIBLE).any():
        if exact is None:
            exact = _log_tails(family, inputs, np.array([extent - 1.0]))[1][..., 0]
        rest = np.where(exact > _LOG_UNDERFLOW, exact, rest)
    return masses, _from_each_on(masses, rest)


def _lasts_beyond(family: Any, inputs: Floats, lasts: Floats, size: int) -> Floats:
    """The sum of the chances of lasting that follow the table."""
    rest = _geometric_rest(lasts)
    if not (rest > lasts[..., size - 1] + _LOG_NEGLIGIBLE).any():
        return rest
    extent = lasts.shape[-1]
    if family.discrete:
        x = rows_of(family, inputs, np.zeros(1))
        means = 1 + np.atleast_2d(family.laws(x)[0].mean())
        left = means - np.exp(_log_sum(lasts))
        return np.where(left > 1e-7 * means, np.log(left), rest)
    # The sum of P(X > j) from j = extent on, by the Euler-Maclaurin formula.
    places, log_weights = beyond(extent)
    above = _log_tails(family, inputs, np.append(extent, places))[1]
    integral = _log_sum(above[..., 1:] + log_weights)
    density = log_densities(family, inputs, np.array([float(extent)]))[..., 0]
    exact = _log_sum(np.stack([integral, above[..., 0] - np.log(2), density - np.log(12)], axis=-1))
    return np.where(above[..., 0] > _LOG_UNDERFLOW, exact, rest)


@np.errstate(all="ignore")
def log_tables(family: Any, inputs: Floats, size: int) -> Floats:
    """(codes, 2, states, size): the chance of each length, and of that or more."""
    return np.stack([table[..., :size] for table in _masses_and_lasts(family, inputs, size)], axis=1)


@np.errstate(all="ignore")
def with_visits_under_way(family: Any, inputs: Floats, size: int) -> tuple[Floats, Floats]:
    """Those two tables and the same for what is left of a visit that is met at random; and the log-means."""
    extent = max(size, 2 * _SPARE)
    masses, lasts = _masses_and_lasts(family, inputs, extent)
    while lasts[..., -1].max() > _LOG_BULK or (
        not family.discrete and extent < 1024 and lasts[..., -1].max() > _LOG_NEGLIGIBLE
    ):
        extent *= 4
        if extent * lasts[..., 0].size > _MOST_CELLS:
            raise FwdbwdError(f"the mean of a visit is worked out for laws of up to {extent // 4:,} steps")
        masses, lasts = _masses_and_lasts(family, inputs, extent)
    remaining = _from_each_on(lasts, _lasts_beyond(family, inputs, lasts, size))
    log_means = remaining[..., :1]
    tables = masses, lasts, lasts - log_means, remaining - log_means
    return np.stack([table[..., :size] for table in tables], axis=1), log_means[..., 0]


def _gives_lengths(family: Any) -> bool:
    plain = family.without_formulas
    if family.n_columns != 1 or plain.children() or getattr(plain, "unknown", None) is not None:
        return False
    if not all(isinstance(each, int) and 0 <= each < _MOST_CELLS for each in getattr(plain, "symbols", ())):
        return False
    inputs = np.zeros((1, len(family.inputs)))
    if family.laws(rows_of(family, inputs, np.zeros(1)))[0] is None:
        return False
    with np.errstate(all="ignore"):
        return bool((_log_tails(family, inputs, np.array([-float(family.discrete)]))[0] == -np.inf).all())


def require_lengths(family: Any) -> None:
    if not _gives_lengths(family):
        raise FwdbwdError(
            "dwell must be a plain family of counts or of positive numbers: Poisson, "
            "NegativeBinomial, Gamma, "
            "LogNormal, Categorical over 0, 1, 2, ... with no unknown, or your own; got "
            f"{checks.show(family)}"
        )
