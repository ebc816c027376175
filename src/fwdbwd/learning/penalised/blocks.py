"""Where a model's smooths and random effects are, and which of their coefficients share a variance."""

import copy
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.data.design import Coder, Term, penalised_codings
from fwdbwd.data.lags import column_behind
from fwdbwd.inference.core import Core
from fwdbwd.parameters.constraints import HELD
from fwdbwd.parameters.declarations import Indices, Key, Move, Quantity
from fwdbwd.parameters.domains import Link
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import parts_of
from fwdbwd.support.checks import Floats


class Cell(NamedTuple):
    """A state or a move, with the place of any column or category."""

    state: int
    target: int | None
    further: tuple[int, ...]

    def label(self, states: tuple[Any, ...]) -> Any:
        return states[self.state] if self.target is None else f"{states[self.state]} → {states[self.target]}"


class Block(NamedTuple):
    """One penalised term in some cells that are tied. Its units are independent, with one covariance.

    A unit is a group with an effect for each slope, or a single coefficient of a smooth.
    """

    key: Key
    parameter: str
    term: Term  # its first
    cells: list[Cell]
    entries: Indices  # (cells, columns), in the flattened parameter
    factor: Any  # the RandomEffect, or None for a smooth
    state: Any  # what that has learnt
    n_free: int  # a smooth's coefficients without a penalty

    @property
    def is_by_subject(self) -> bool:
        return self.factor is not None and "effects" in self.state

    @property
    def slopes(self) -> list[str]:
        return self.factor.slope_names(self.state) if self.factor else [""]

    @property
    def name(self) -> str:
        """Of the parameter, with any column or category."""
        return self.parameter + "".join(f"[{at}]" for at in self.cells[0].further)

    def place(self, states: tuple[Any, ...]) -> Any:
        labels = [cell.label(states) for cell in self.cells]
        return labels[0] if len(labels) == 1 else ", ".join(map(str, labels))

    def label(self, states: tuple[Any, ...]) -> str:
        return f"{self.name}[{self.place(states)}]: {self.term.penalty}"

    def rows(self, covariance: Floats, n_states: int) -> Iterator[Quantity]:
        """The standard deviations and the correlations of its effects."""
        deviations, names = np.sqrt(covariance.diagonal()), self.slopes
        own = [
            (f"sd of {self.term.penalty}" + f" {name}" * (len(names) > 1), value, Link.LOG)
            for name, value in zip(names, deviations, strict=True)
        ]
        for a, b in zip(*np.triu_indices(len(names), 1), strict=True):
            correlation = covariance[a, b] / max(deviations[a] * deviations[b], 1e-300)
            own.append(
                (f"correlation of {self.term.penalty} {names[a]}, {names[b]}", correlation, Link.ATANH)
            )
        for label, value, link in own if self.factor else ():
            for cell in self.cells:
                values = np.where(np.arange(n_states) == cell.state, value, np.nan)
                if cell.target is None:
                    yield Quantity(f"{self.name}: {label}", values, link)
                else:
                    move = Move("random effect", cell.target, label)
                    yield Quantity(f"{self.name} to {cell.target}: {label}", values, link, move=move)


def _cell(place: tuple[Any, ...], n_axes: int, states: Indices) -> list[Cell]:
    further = tuple(map(int, place[n_axes:]))
    if not n_axes:
        return [Cell(state, None, further) for state in states.tolist()]
    return [Cell(int(states[place[0]]), int(place[1]) if n_axes == 2 else None, further)]


def _terms_of(model: Core) -> dict[Key, list[Any]]:
    """Those of each parameter with penalised ones."""
    return {
        (*path, name): list(map(column_behind, part.inputs_of(name)))
        for path, _, part in parts_of(model)
        for name, parameter in part.parameters().items()
        if parameter.penalised is not None and parameter.penalised.any()
    }


def blocks_in(model: Core, constraints: Constraints) -> list[Block]:
    blocks = []
    for key, terms in _terms_of(model).items() if penalised_codings(model.wanted.inputs) else ():
        (name, n_axes, states), labels = constraints.whole(key), constraints.sharing(key)
        entries = constraints.parameters[key].entries
        by_penalty: dict[str, list[int]] = {}
        for column, term in enumerate(terms, 1):
            if isinstance(term, Term) and term.penalty:
                by_penalty.setdefault(term.penalty, []).append(column)
        for penalty, columns in by_penalty.items():
            term, own = terms[columns[0] - 1], labels[..., columns[0]]
            effects = {factor.name: (factor, state) for factor, state in term.coding.random_effects()}
            factor, state = effects.get(penalty, (None, None))
            n_free = int(factor is None and term.coding.formula.factors[term.group].period == np.inf)
            for label in dict.fromkeys(own[own != HELD].tolist()):
                is_own = own == label
                cells = [each for at in np.argwhere(is_own) for each in _cell(tuple(at), n_axes, states)]
                blocks.append(
                    Block(key, name, term, cells, entries[is_own][:, columns], factor, state, n_free)
                )
    return blocks


def channels_of(blocks: list[Block]) -> list[int]:
    """For each block of subjects' effects, which channel of its term it has."""
    used: Counter[Any] = Counter()
    channels = []
    for block in blocks:
        channels.append(used[block.term.coding, block.term.penalty])
        used[block.term.coding, block.term.penalty] += 1
    return channels


def channels_needed(blocks: list[Block]) -> dict[str, int]:
    """By the text of each formula that needs more than one."""
    own = [block for block in blocks if block.is_by_subject]
    pairs = sorted(zip(channels_of(own), (block.term.coding.formula.text for block in own), strict=True))
    return {text: channel + 1 for channel, text in pairs if channel}


def with_codings(model: Core, new: dict[Coder, Coder]) -> Core:
    """The same model, with each of these codings in the place of another."""
    terms = (term for own in _terms_of(model).values() for term in own if isinstance(term, Term))
    return copy.deepcopy(
        model.replace(), {id(term.coding): new.get(term.coding, term.coding) for term in terms}
    )
