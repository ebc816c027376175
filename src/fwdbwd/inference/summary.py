"""A model's numbers as tables: a column for each state, and for moves a row for each state that is left."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.parameters.declarations import Effect, Quantity
from fwdbwd.parameters.domains import Link
from fwdbwd.support import text
from fwdbwd.support.checks import Floats
from fwdbwd.support.text import Block, Table
from fwdbwd.transitions.base import NO_COVARIATES

RATIOS = Effect.ODDS_RATIO, Effect.RATIO, Effect.HAZARD_RATIO
DUST = 1e-10  # a smaller probability prints as 0, as does a number this much smaller than others of its kind
_SHOWN_STATES, _SHOWN_ROWS, _SHOWN_MOVES = 20, 40, 100
_DIGITS = 4
_MOST_DIGITS = 12
_KNOWN = "fixed", "boundary"


class Entry(NamedTuple):
    """One number of a model. For a move, the state is the one that is left."""

    row: Quantity
    state: int
    value: float
    se: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    note: str = ""

    def label(self, states: Sequence[Any]) -> str:
        if not (move := self.row.move):
            return self.row.label
        return f"{states[self.state]} → {states[move.target]}" + f": {move.term}" * bool(move.term)

    @property
    def z(self) -> float:
        return self.value / self.se


def p_value(z: float) -> float:
    return math.erfc(abs(z) / math.sqrt(2))


def entries_of(rows: list[Quantity], n_states: int) -> list[Entry]:
    """For the first states."""
    return [
        Entry(row, state, value)
        for row in rows
        for state, value in enumerate(row.values[:n_states].tolist())
        if not math.isnan(value)
    ]


def telling(entries: list[Entry]) -> list[Entry]:
    """Without the coefficients of references and of forbidden moves, and in the order of the moves."""
    forbidden = {
        (each.state, each.row.move.target) for each in entries if each.row.move and each.value == -math.inf
    }

    def is_filler(entry: Entry) -> bool:
        row = entry.row
        if row.move and row.move.term:
            is_reference = entry.state == row.move.target and entry.value == 0
            return is_reference or (entry.state, row.move.target) in forbidden
        if len(row.values) == 1 and row.link is Link.LOGIT:
            return entry.value == 1  # a lone state starts, and stays
        return row.link is Link.LOG_ABOVE_ONE and entry.value == math.inf  # the stay in a state that absorbs

    kept = [each for each in entries if not is_filler(each)]
    kinds = list(dict.fromkeys(each.row.move.kind for each in kept if each.row.move))

    def place(entry: Entry) -> tuple[int, ...]:
        move = entry.row.move
        return (kinds.index(move.kind), entry.state, move.target) if move else (-1,)

    return sorted(kept, key=place)


def _cleaned(entries: Sequence[Entry], dust: float) -> list[float]:
    """Values of one kind, with those that are as good as 0, 1 or endless made so."""
    if entries[0].row.link is Link.LOGIT:
        return [
            float(round(each.value)) if not dust < each.value < 1 - dust else each.value for each in entries
        ]
    if entries[0].row.link is Link.LOG_ABOVE_ONE:
        return [each.value if each.value * dust < 1 else math.inf for each in entries]
    largest = max((abs(each.value) for each in entries if math.isfinite(each.value)), default=0)
    return [0.0 if abs(each.value) < DUST * min(largest, 1) else each.value for each in entries]


def plain_value(entry: Entry, dust: float = DUST) -> float:
    """A value on its way to the edge of its range is put there."""
    if entry.note != "boundary":
        return entry.value
    return 0 if entry.row.link is Link.LOG and entry.value < DUST else _cleaned([entry], dust)[0]


def _cells(entries: Sequence[Entry], dust: float) -> list[str]:
    """Each has enough digits to tell it from the others, and a probability enough to tell it from 1."""
    values = _cleaned(entries, dust)
    are_chances = entries[0].row.link is Link.LOGIT

    def cell(value: float, digits: int) -> str:
        decimals = text.decimals_for(abs(value), digits)
        if are_chances:
            decimals = max(digits, text.decimals_for(min(value, 1 - value), 2))
            if value > 0.5:
                return f"{value:.{decimals}f}" if value < 1 else "1"
        return f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e9 else text.number(value, decimals)

    n_distinct = len({f"{value:.{_MOST_DIGITS}g}" for value in values})
    for digits in range(_DIGITS, _DIGITS + 1 if are_chances else _MOST_DIGITS):
        cells = [cell(value, digits) for value in values]
        if len(set(cells)) >= n_distinct:
            break
    return cells


def _by_state(entries: list[Entry], states: Sequence[Any], more: list[str], dust: float) -> Table:
    rows: list[list[object]] = [["state", *states, *more, ""]]
    for _, group in groupby(entries, lambda each: id(each.row)):
        own = list(group)
        cells = dict(zip((each.state for each in own), _cells(own, dust), strict=True))
        notes = ", ".join(dict.fromkeys(each.note for each in own if each.note))
        rows.append([own[0].row.label, *(cells.get(state, "") for state in range(len(states))), *more, notes])
    return Table(rows, range(1, len(states) + 1))


def _matrix(kind: str, entries: list[Entry], states: Sequence[Any], more: list[str], dust: float) -> Table:
    grid = [[""] * len(states) for _ in states]
    for entry, cell in zip(entries, _cells(entries, dust), strict=True):
        assert entry.row.move
        if entry.se > 0:
            decimals = max(len(cell.partition(".")[2]), text.decimals_for(entry.se, 2))
            cell += f" ({text.number(entry.se, decimals)})"
        elif entry.note and entry.note not in _KNOWN:
            cell += f" ({entry.note})"
        grid[entry.state][entry.row.move.target] = cell
    rows = [[state, *row, *more] for state, row in zip(states, grid, strict=True) if any(row)]
    return Table([[kind, *(f"→ {state}" for state in states), *more], *rows], range(1, len(states) + 1))


def _merged(entries: list[Entry], states: Sequence[Any]) -> Iterator[tuple[Entry, object]]:
    """Each with its state. What all the states share stands once."""
    for _, group in groupby(entries, lambda each: id(each.row)):
        own = list(group)
        is_shared = len({(each.value, f"{each.se:.6g}", each.note) for each in own}) == 1
        if is_shared and len(own) == len(states) > 1 and not own[0].row.move:
            yield own[0], "all"
        else:
            yield from ((each, states[each.state]) for each in own)


def _with_error(entry: Entry, dust: float) -> list[str]:
    """The estimate, its error and its interval, to the third digit of the error; then any test and ratio."""
    if not entry.se > 0:
        return _cells([entry._replace(value=plain_value(entry, dust))], dust)
    decimals = max(
        text.decimals_for(entry.se, 3), text.decimals_for(max(abs(entry.value), entry.se), _DIGITS)
    )
    value, se, lower, upper = (text.number(each, decimals) for each in entry[2:6])
    cells = [value, se, f"{lower} to {upper}"]
    if entry.row.effect:
        p = p_value(entry.z)
        cells += [f"{entry.z:.2f}", f"{p:.4f}" if p >= 1e-4 else "<0.0001"]
    if entry.row.effect in RATIOS:
        cells.append(f"{math.exp(min(entry.value, 700)):.4g}")
    return cells


def listed(
    title: str, entries: list[Entry], states: Sequence[Any], level: float | None, dust: float
) -> Table:
    """A row for each entry. level: of the intervals, or None if there are none."""
    by_state = not all(each.row.move for each in entries)
    names = [title, "state"] if by_state else [title]
    headings = (
        ["estimate"] if level is None else ["estimate", "se", f"{100 * level:g}% interval", "z", "p", "ratio"]
    )
    lines = [
        (
            [entry.label(states), "" if entry.row.move else state][: len(names)],
            _with_error(entry, dust),
            entry.note,
        )
        for entry, state in _merged(entries, states)
    ]
    width = max([min(len(headings), 3), *(len(cells) for _, cells, _ in lines)])
    rows = [[*label, *cells, *[""] * (width - len(cells)), note] for label, cells, note in lines]
    return Table([[*names, *headings[:width], ""], *rows], range(len(names), len(names) + width))


def _of_moves(
    entries: list[Entry], states: Sequence[Any], more: list[str], level: float | None, dust: float
) -> Iterator[Block]:
    for kind, group in groupby(entries, lambda each: each.row.move.kind if each.row.move else ""):
        own = list(group)
        has_terms = any(each.row.move and each.row.move.term for each in own)
        if kind == "jump" and len(states) == 2 and not any(each.value % 1 for each in own):
            continue  # each of two states can only give way to the other
        if has_terms or (level is not None and own[0].row.link is not Link.LOGIT):
            shown = own[:_SHOWN_MOVES] if level is None else own
            yield listed(kind, shown, states, level, dust)
            if len(shown) < len(own):
                yield f"... {len(own) - len(shown):,} more"
        else:
            has_errors = any(each.se > 0 for each in own)
            yield _matrix(f"{kind} (se)" if has_errors else kind, own, states, more, dust)


def _shares(core: Core, shares: Floats | None) -> list[Quantity]:
    """Those in the data, or else those in the long run, if there are any and the start does not show them."""
    transition = core.transition
    if shares is not None:
        label = "share of the rows" if core.wanted.time else "share of the time"
        return core.transition.over_all([Quantity(label, shares, Link.LOGIT)]) if core.n_states > 1 else []
    is_plain = (
        not (transition.stationary_varies or core.start.follows_transition) and transition.final is None
    )
    with suppress(FwdbwdError):
        if is_plain and 1 < core.n_states == len(core.all_states) <= _SHOWN_STATES:
            long_run = np.exp(transition.log_stationary(NO_COVARIATES)[0])
            return [Quantity("long-run share", long_run, Link.LOGIT)] if long_run.all() else []
    return []


def title_of(core: Core) -> str:
    family = core.emission.given
    names = [type(family).__name__]
    while hasattr(family, "base"):
        family = family.base
        names.append(type(family).__name__)
    n_silent = len(core.all_states) - core.n_states
    kind = "".join(f"{name} " for name in names if name not in ("Linked", "Independent", "PerState"))
    return f"{kind}HMM with {text.counted(core.n_states, 'state')}" + f", and {n_silent} silent" * (
        n_silent > 0
    )


def _split(entries: list[Entry], test: Callable[[Entry], object]) -> tuple[list[Entry], list[Entry]]:
    return [each for each in entries if test(each)], [each for each in entries if not test(each)]


def without_errors(
    core: Core, shares: Floats | None = None, dust: float = DUST, fitted: Sequence[Quantity] = ()
) -> list[Block]:
    """A large model is cut short. shares: of each state in some data. fitted: rows that only its fit has."""
    states = core.all_states[:_SHOWN_STATES]
    more = ["..."] * (len(core.all_states) > len(states))
    emitted = core.transition.over_all(core.emission.quantities(core.columns))
    probabilities, others = core.chain_quantities(states)
    if core.initial is not None and not core.start.has_own_rows:
        # It comes first, and a fit to one sequence leaves it a hair from 0 or 1.
        probabilities[0] = probabilities[0]._replace(values=probabilities[0].values.round(_DIGITS))
    rows = [*emitted[:_SHOWN_ROWS], *probabilities, *others, *fitted, *_shares(core, shares)]
    moves, rest = _split(telling(entries_of(rows, len(states))), lambda each: each.row.move)
    blocks: list[Block] = [title_of(core), _by_state(rest, states, more, dust)]
    if len(emitted) > _SHOWN_ROWS:
        blocks.append(f"... {len(emitted) - _SHOWN_ROWS:,} more of the emission's parameters")
    return [*blocks, *_of_moves(moves, states, more, None, dust)]


def with_errors(core: Core, entries: list[Entry], shares: Floats, level: float, dust: float) -> list[Block]:
    """What has no error in any state, as a start at 0 or 1 has not, takes one row."""
    states = core.all_states
    moves, rest = _split(telling(entries), lambda each: each.row.move)
    estimated = {id(each.row) for each in rest if each.note not in _KNOWN or each.row.effect}
    uncertain, known = _split(rest, lambda each: id(each.row) in estimated)
    known += entries_of(_shares(core, shares), len(states))
    blocks: list[Block] = [title_of(core)]
    if uncertain:
        blocks.append(listed("parameter", uncertain, states, level, dust))
    if known:
        blocks.append(_by_state(known, states, [], dust))
    return [*blocks, *_of_moves(moves, states, [], level, dust)]
