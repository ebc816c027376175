"""From the fixed and tied arguments of a fit to a constraint on each parameter."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import is_missing
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.parameters.constraints import HELD, Constraint, Shares
from fwdbwd.parameters.declarations import Indices, Key, Parameter, View
from fwdbwd.parameters.domains import Definite, Opaque, Probability, Simplex
from fwdbwd.parameters.part import Part, parameters_of, parts_of
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

Fixed: TypeAlias = Mapping[str, ArrayLike | Iterable[Any] | None] | Iterable[Hashable] | None
"""Values by the names of parameters, with None or NaN for an entry that is free; or names to hold as they
are.
"""
Tied: TypeAlias = Mapping[str, bool | Iterable[Any]] | None
"""By the names of parameters, True for one value over all states or moves, or labels of which equal ones
share.
"""


class _Target(NamedTuple):
    key: Key
    name: str
    view: View
    states: Indices | None  # of the whole model, if its part has only some of them


def _broadcast(what: str, given: NDArray[Any], target: _Target, n_states: int) -> NDArray[Any]:
    """What was given, for each of the target's entries."""
    shape, places = target.view.shape, target.view.places
    options = [(shape, places)]
    if target.states is not None and target.view.state_axes:
        options.insert(0, ((n_states, *shape[1:]), (target.states[places[0]], *places[1:])))
    for shape, places in options:
        by_state = given.reshape(given.shape + (1,) * max(len(shape) - given.ndim, 0))
        for aligned in given, by_state:
            try:
                return np.atleast_1d(np.broadcast_to(aligned, shape)[places])
            except ValueError:
                continue
    raise FwdbwdError(f"{what} has shape {given.shape}; it must be {options[0][0]}, or broadcast to that")


def _refuse_absent_moves(what: str, given: Floats, target: _Target, absent: NDArray[np.bool]) -> None:
    """A table may have only 0 or NaN for the moves that have no parameter."""
    view = target.view
    whole = target._replace(view=View.of(np.arange(math.prod(view.shape)).reshape(view.shape), 2))
    table = _broadcast(what, given, whole, view.shape[0]).reshape(view.shape).copy()
    table[tuple(axis[~absent] for axis in view.places)] = 0
    if len(found := np.argwhere(abs(table) > 0)):
        source, destination = found[0, :2]
        raise FwdbwdError(
            f"{what} gives a value to the move from {source} to {destination}, which is not allowed, "
            "or is the one that log-odds are taken against; put 0 or None there"
        )


class Constraints:
    """What a fit may change in a model. A probability or rate that is 0 in this model stays 0."""

    def __init__(self, model: Part, fixed: Fixed = None, tied: Tied = None, held: Iterable[str] = ()) -> None:
        """held: further names to hold as they are."""
        self.model = model
        self._held: dict[Key, Floats] = {}  # NaN where an entry is free
        self._labels: dict[Key, Indices] = {}
        self._made: dict[Key, Constraint] = {}
        self.imposed: dict[Key, Constraint] = {}  # on the parameters that have been named
        self.held_parts: set[Key] = set()
        if tied is not None and not isinstance(tied, Mapping):
            raise FwdbwdError(f'tied is {checks.show(tied)}; it must be a dict, as in {{"variances": True}}')
        for name, labels in (tied or {}).items():
            self._tie(name, labels)
        if (twins := model.alike_states) is not None:
            self._tie_emissions(twins)
        names: list[Hashable] = list(held)
        if isinstance(fixed, Mapping):
            for name, values in fixed.items():
                if values is True:
                    names.append(name)
                else:
                    self._fix(name, values)
        elif fixed is not None:
            names += [fixed] if isinstance(fixed, str) or not isinstance(fixed, Iterable) else fixed
        valued = dict(self._held)
        for each in names:
            self._hold(each)
        self.imposed |= {key: self._make(key) for key in self._held | self._labels}
        self._asked = sorted(set(names), key=str), valued

    @property
    def description(self) -> str:
        """Text that differs if the constraints do."""
        names, valued = self._asked
        arrays = [(key, array.tolist()) for group in (valued, self._labels) for key, array in group.items()]
        return f"{names}{sorted(arrays, key=str) or ''}"

    def carried_to(self, model: Part, children: set[str]) -> "Constraints":
        """Those on some children, for another model that has the same ones."""
        carried = Constraints(model)
        carried.imposed.update({key: each for key, each in self.imposed.items() if key[0] in children})
        carried._held.update({key: each for key, each in self._held.items() if key[0] in children})
        return carried

    @property
    def held_keys(self) -> set[Key]:
        """The parameters in which some entry is held."""
        return set(self._held)

    def idle(self) -> frozenset[Key]:
        """The parameters and parts in which everything is held."""
        still = {key for key, each in self.imposed.items() if not each.n_groups}
        if not still:
            return frozenset(self.held_parts)
        paths = {key[:length] for key in still for length in range(1, len(key) + 1)}
        busy = {key[:length] for key in self.parameters.keys() - still for length in range(1, len(key) + 1)}
        return frozenset(paths - busy | self.held_parts)

    @cached_property
    def parameters(self) -> dict[Key, Parameter]:
        return parameters_of(self.model)

    @cached_property
    def _targets(self) -> list[_Target]:
        targets = []
        states: dict[Key, Indices | None] = {(): None}
        for path, prefix, part in parts_of(self.model):
            for child in part.children():
                own = part.states_of.get(child)
                states[*path, child] = states[path] if own is None else own
            for own_name, parameter in part.parameters().items():
                views = parameter.views(own_name).items()
                targets += [
                    _Target((*path, own_name), prefix + name, view, states[path]) for name, view in views
                ]
        return targets

    def _named(self, what: str, name: Any) -> list[_Target]:
        for spell in "{name}", "{role}.{name}":
            spelt = [(spell.format(role=target.key[0], name=target.name), target) for target in self._targets]
            found = [target for text, target in spelt if text == str(name)]
            found = found or [
                target
                for text, target in spelt
                if "(" in text and "".join(text.split()) == "".join(str(name).split())
            ]
            if len({target.key[0] for target in found}) > 1:
                raise FwdbwdError(f"{name!r} could be 'transition.{name}' or 'emission.{name}'; say which")
            if found:
                return found
        known = ", ".join(map(repr, dict.fromkeys(target.name for target in self._targets)))
        raise FwdbwdError(f"a name in {argument(what)} is {checks.show(name)}; it must be one of {known}")

    def entries_named(self, what: str, name: Any) -> Iterator[tuple[Key, Indices, Callable[..., Floats]]]:
        """For each parameter that it names: the entries, and what broadcasts an array to those."""
        for target in self._named(what, name):
            aligned = partial(_broadcast, target=target, n_states=self.model.n_states)
            yield target.key, target.view.entries, aligned

    def names_of(self, key: Key) -> list[str]:
        """Names that cover a parameter between them, each with as much of it as it can have."""
        names, covered = [], set[int]()
        for target in sorted(self._targets, key=lambda target: -len(target.view.entries)):
            if target.key == key and not covered.issuperset(target.view.entries.tolist()):
                covered.update(target.view.entries.tolist())
                is_shared = any(each.name == target.name and each.key[0] != key[0] for each in self._targets)
                names.append(f"{key[0]}.{target.name}" if is_shared else target.name)
        return names

    def as_named(self, what: str, name: Any, values_of: Callable[[Key], Floats], absent: float = 0) -> Floats:
        """From (n, entries) values of each parameter, the (n, ...) array that a name stands for."""
        targets = self._named(what, name)
        found = np.empty(0)
        for target in targets:
            shape, places = target.view.shape, target.view.places
            if target.states is not None and (target.view.state_axes or len(targets) > 1):
                own = target.states[places[0]] if target.view.state_axes else target.states[:, None]
                shape = self.model.n_states, *shape[bool(target.view.state_axes) :]
                places, absent = (own, *places[bool(target.view.state_axes) :]), np.nan
            values = values_of(target.key)[:, target.view.entries]
            found = np.full((len(values), *shape), absent, float) if target is targets[0] else found
            np.moveaxis(found, 0, -1)[places] = values.T if shape else values[:, 0]
        return found

    def _hold(self, name: Any) -> None:
        """Hold a parameter as it is, or all those of the transition, the emission or a column."""
        roles = {"initial": ("start",), "transition": ("transition",), "emission": ("emission",)}
        columns = {prefix.removesuffix("."): path for path, prefix, _ in reversed(list(parts_of(self.model)))}
        targets = [target for target in self._targets if target.name == name]
        if name == "initial" and any(target.name == "membership" for target in self._targets):
            del roles["initial"]  # the start has more to it
        path = roles.get(str(name)) or (None if targets else columns.get(str(name)))
        if path:
            self.held_parts.add(path)
            targets = [target for target in self._targets if target.key[: len(path)] == path]
        elif name != "final":  # a chain that never stops has nothing to hold
            targets = self._named("fixed", name)
        for target in targets:
            values = self.parameters[target.key].value.ravel()[target.view.entries]
            if (
                target.key in self._held
                and (abs(self._held[target.key][target.view.entries] - values) > 1e-9).any()
            ):
                raise FwdbwdError(
                    f"{argument('fixed')}[{name!r}] and {argument(name)} disagree; give only one"
                )
            self._set(target, values)

    def _set(self, target: _Target, values: Floats) -> None:
        held = self._held.setdefault(target.key, np.full(self.parameters[target.key].value.size, np.nan))
        held[target.view.entries] = np.where(np.isnan(values), held[target.view.entries], values)

    def _fix(self, name: Any, given: Any) -> None:
        what = f"{argument('fixed')}[{name!r}]"
        if isinstance(given, bool | np.bool):
            raise FwdbwdError(f"{what} is {given}; it must be numbers")
        try:
            array = np.array(given, np.float64)
        except (TypeError, ValueError):
            raise FwdbwdError(f"{what} must be numbers or None, in rows of equal length") from None
        targets = self._named("fixed", name)
        self._refuse_values_of_others(what, array, targets)
        for target in targets:
            parameter = self.parameters[target.key]
            if isinstance(parameter.domain, Opaque):
                raise FwdbwdError(f"{what} has no values to set; to hold it as it is, give True")
            if target.view.mixes_terms and array.ndim < len(target.view.shape):
                raise FwdbwdError(
                    f"{what} is for coefficients, as {name} has a formula; name a term, as in "
                    f"'{name}.Intercept', and give its values on the scale of the link"
                )
            values = _broadcast(what, array, target, self.model.n_states)
            known = ~np.isnan(values)
            if known.any() and not isinstance(parameter.domain, Definite):
                domain = Probability() if isinstance(parameter.domain, Simplex) else parameter.domain
                values = values.copy()
                values[known] = [domain.checked(what, value, 0) for value in values[known]]
            absent = ~self._exists(parameter)[target.view.entries]
            if target.view.state_axes == 2 and array.ndim >= 2:
                _refuse_absent_moves(what, array, target, absent)
            self._set(target, np.where(absent, np.nan, values))

    def _refuse_values_of_others(self, what: str, given: Floats, targets: list[_Target]) -> None:
        """In a list of families, a value for a state whose family calls its parameters something else."""
        if given.shape[:1] != (self.model.n_states,) or any(target.states is None for target in targets):
            return
        column = targets[0].key[:-2]
        others = {
            state
            for target in self._targets
            if target.states is not None and target.key[: len(column)] == column
            for state in target.states.tolist()
        }
        for target in targets:
            assert target.states is not None
            if not target.view.state_axes or len(target.view.shape) > given.ndim:
                return  # the first axis may be another one
            others -= set(target.states.tolist())
        for state in sorted(others):
            if not np.isnan(given[state]).all():
                raise FwdbwdError(
                    f"{what} gives a value to state {state}, whose family has no such parameter"
                )

    @staticmethod
    def _exists(parameter: Parameter) -> Any:
        """The entries that can be fixed or tied."""
        if parameter.exists is None:
            return np.ones(parameter.value.size, bool)
        return np.ravel(parameter.exists | (False if parameter.penalised is None else parameter.penalised))

    def sharing(self, key: Key) -> Indices:
        """A label for each penalised entry that is not held, which tied ones have in common; or HELD."""
        parameter = self.parameters[key]
        assert parameter.penalised is not None
        is_free = parameter.penalised.ravel() & np.isnan(self._held.get(key, np.nan))
        labels = np.where(is_free, self._labels.get(key, parameter.entries.ravel()), HELD)
        return labels.reshape(parameter.value.shape)

    def whole(self, key: Key) -> tuple[str, int, Indices]:
        """The name of all of a parameter, its number of state axes, and which states its part has."""
        target = max(
            (each for each in self._targets if each.key == key), key=lambda each: len(each.view.entries)
        )
        states = np.arange(self.model.n_states) if target.states is None else target.states
        return target.name, target.view.state_axes, states

    def _labels_for(self, what: str, given: Any, target: _Target) -> tuple[Indices, list[Any]]:
        """The entries that labels are about, and a label for each. Further axes are tied one by one."""
        view = target.view
        n_axes = view.state_axes
        cells = np.array(list(given) if isinstance(given, str | Iterator) else given, object)
        chosen = self._exists(self.parameters[target.key])[view.entries]
        if view.state_axes == 2 and cells.ndim < 2:
            chosen &= view.places[0] != view.places[1]
            moves, numbers = np.unique(
                view.places[0][chosen] * view.shape[1] + view.places[1][chosen], return_inverse=True
            )
            if cells.ndim and len(cells) != len(moves):
                raise FwdbwdError(
                    f"{what} has {len(cells)} labels; it must have one for each of the {len(moves)} allowed "
                    "moves, row by row and without the diagonal"
                )
            labels = np.broadcast_to(cells, moves.shape)[numbers]
        else:
            n_axes = max(n_axes, cells.ndim)
            by_state = cells.reshape(cells.shape + (1,) * max(len(view.shape) - cells.ndim, 0))
            labels = _broadcast(what, by_state, target, self.model.n_states)[chosen]
        further = [axis[chosen].tolist() for axis in view.places[n_axes:]]
        keys = [None if is_missing(key[0]) else key for key in zip(labels.tolist(), *further, strict=True)]
        return view.entries[chosen], keys

    def _tie(self, name: Any, given: Any) -> None:
        what = f"{argument('tied')}[{name!r}]"
        targets = self._named("tied", name)
        if not isinstance(given, Iterable) and not given:
            return
        owners: dict[Any, Key] = {}
        for target in targets:
            parameter = self.parameters[target.key]
            if isinstance(parameter.domain, Opaque):
                raise FwdbwdError(f"{what}: only declared parameters can be tied; see the page on extending")
            labels = self._labels.setdefault(target.key, np.arange(parameter.value.size))
            first_of: dict[Any, int] = {}
            entries, keys = self._labels_for(what, given, target)
            renamed = np.arange(len(labels))
            for entry, key in zip(entries.tolist(), keys, strict=True):
                if key is None:
                    continue
                if not all(isinstance(part, Hashable) for part in key):
                    raise FwdbwdError(f"{what} must be True, or labels in rows of equal length")
                if owners.setdefault(key, target.key) != target.key:
                    raise FwdbwdError(f"{what} ties states of different families, which is not possible")
                renamed[labels[entry]] = first_of.setdefault(key, renamed[labels[entry]])
            labels[:] = renamed[labels]

    def _tie_emissions(self, twins: Indices) -> None:
        """Each state's to those of its twin. What is no parameter in one is then none in the other."""
        for key, parameter in self.parameters.items():
            if key[0] != "emission" or not parameter.state_axes:
                continue
            states = self.whole(key)[2]
            if isinstance(parameter.domain, Opaque) or not np.isin(twins[states], states).all():
                raise FwdbwdError(
                    "shared emissions need one family, with declared parameters, in all the states"
                )
            labels = self._labels.setdefault(key, np.arange(parameter.value.size))
            for own, other in zip(
                parameter.entries.ravel(),
                parameter.entries[states.searchsorted(twins[states])].ravel(),
                strict=True,
            ):
                labels[labels == labels[own]] = labels[other]
            if not (exists := self._exists(parameter)).all():
                self._held[key] = np.where(exists, np.nan, parameter.value.ravel())

    def by_state(self, what: str, name: Any, model: Part) -> Floats:
        """The named parameter of a model like this one, with a row for each state.

        A move counts if it stays.
        """
        rows: list[list[float]] = [[] for _ in range(model.n_states)]
        parameters = parameters_of(model)
        for target in self._named(what, name):
            view = target.view
            if view.state_axes:
                kept = view.places[0] == view.places[view.state_axes - 1]
                states = view.places[0] if target.states is None else target.states[view.places[0]]
                for state, value in zip(
                    states[kept], parameters[target.key].value.ravel()[view.entries[kept]], strict=True
                ):
                    rows[state].append(value)
        if len(set(map(len, rows))) > 1 or not rows[0]:
            raise FwdbwdError(f"{argument(what)} is {checks.show(name)}, which has no value for each state")
        return np.array(rows)

    def free_entries(self) -> Iterator[tuple[Key, int, str, tuple[int, ...], int]]:
        """For each free number: its key and flat place, then its name, its index and its state axes."""
        for key in self.parameters:
            constraint = self.of(key)
            views = [target for target in self._targets if target.key == key]
            names = {}
            for target in sorted(views, key=lambda target: (-len(target.view.entries), len(target.name))):
                view = target.view
                places = [*view.places]
                if target.states is not None and view.state_axes:
                    places[0] = target.states[places[0]]
                for at, entry in enumerate(view.entries.tolist()):
                    names[entry] = target.name, tuple(int(axis[at]) for axis in places), view.state_axes
            stays = [
                entry for entry, (_, index, n_axes) in names.items() if n_axes == 2 and index[0] == index[1]
            ]
            for entry in constraint.free_entries(stays).tolist():
                yield key, entry, *names[entry]

    def of(self, key: Key) -> Constraint:
        if key in self.imposed:
            return self.imposed[key]
        if key not in self._made:
            self._made[key] = self._make(key)
        return self._made[key]

    def _make(self, key: Key) -> Constraint:
        parameter, name = self.parameters[key], str(key[-1])
        labels = self._labels.get(key, np.arange(parameter.value.size))
        given = self._held.get(key, np.full(len(labels), np.nan))
        by_label = np.full(len(labels), np.nan)
        by_label[labels[~np.isnan(given)]] = given[~np.isnan(given)]
        if (abs(by_label[labels] - given) > 0).any():
            raise FwdbwdError(f"entries of {name} that are tied together are fixed at different values")
        given = by_label[labels]
        exists = True if parameter.exists is None else parameter.exists
        interior = np.ravel(parameter.domain.interior(parameter.value) & exists)
        moves = np.isnan(given) & (np.bincount(labels, interior, len(labels))[labels] > 0)
        held = np.where(np.isnan(given), parameter.value.ravel(), given)
        labels = np.where(moves, labels, HELD)
        if isinstance(parameter.domain, Definite):
            _require_whole_matrices(name, labels.reshape(-1, parameter.value.shape[-1] ** 2))
            parameter.domain.checked(
                f"fixed {name}", held.reshape(parameter.value.shape), parameter.value.ndim
            )
        return (Shares if isinstance(parameter.domain, Simplex) else Constraint)(
            name, parameter, labels, held
        )

    @property
    def n_parameters(self) -> int:
        return sum(self.of(key).n_free for key in self.parameters)


def _require_whole_matrices(name: str, labels: Indices) -> None:
    moving = labels[(labels != HELD).any(axis=1)]
    if (moving == HELD).any() or len(np.unique(moving, axis=0)) * labels.shape[1] != len(np.unique(moving)):
        raise FwdbwdError(f"a matrix of {name} is fixed or tied whole, not entry by entry")
