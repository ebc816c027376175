"""What starts, transitions and emissions share: declared parameters, and the walks over them."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fwdbwd.data.design import Inputs, is_formula, neutral_coefficients
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import (
    Effect,
    Indices,
    Key,
    Move,
    Parameter,
    Quantity,
    linear_predictor,
    quantities_of,
)
from fwdbwd.parameters.domains import Coefficients, Link, Real
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

Tree = dict[Any, Any]
"""Arrays by the names of a part's own parameters, and a Tree for each of its children."""

P = TypeVar("P", bound="Part", covariant=True)
OURS = "fwdbwd."


def _is_ours(thing: object) -> bool:
    return getattr(thing, "__module__", "").startswith("fwdbwd.")


class Part(checks.Immutable):
    """A piece of a model that has parameters, or is made of pieces that do.

    It is learnt from statistics that add up over parts of the data. `gradient` turns their totals into
    the gradient of the log-likelihood, and `update`, if there is one, into better values.
    """

    kind: ClassVar[str] = ""  # its name in a model file
    n_states: int
    covariates: tuple[Any, ...] = ()
    states_of: Mapping[Any, Indices] = {}  # for children that each have only some of the states

    _declarations: ClassVar[dict[str, Parameter]] = {}
    _derived: ClassVar[frozenset[str]] = frozenset()
    _kinds: ClassVar[dict[str, Any]]
    # Methods that do the work of others in a quicker way. A class with formulas of its own inherits none.
    _short_cuts: ClassVar[frozenset[str]] = frozenset()
    _formulas: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls, name: str = "", gives_way: bool = False) -> None:
        """gives_way: to a user's class of its name. It then goes by that name with "fwdbwd." before it."""
        super().__init_subclass__()
        members = {key: value for base in reversed(cls.__mro__) for key, value in vars(base).items()}
        cls._declarations = {key: value for key, value in members.items() if isinstance(value, Parameter)}
        cls._derived = frozenset(key for key, value in members.items() if isinstance(value, cached_property))
        if cls._formulas & vars(cls).keys():
            for method in cls._short_cuts - vars(cls).keys():
                general = next(vars(base)[method] for base in reversed(cls.__mro__) if method in vars(base))
                setattr(cls, method, general)
        if name:
            cls.kind, taken = name, cls._kinds.get(name, cls)
            is_same = taken.__qualname__ == cls.__qualname__ and _is_ours(taken) == _is_ours(cls)
            if gives_way:
                cls._kinds[OURS + name] = cls
            elif not (is_same or taken is cls._kinds.get(OURS + name)):
                raise FwdbwdError(f"the name {name!r} belongs to {taken.__qualname__}; choose another")
            cls._kinds[name] = taken if gives_way else cls

    @classmethod
    def kinds(cls) -> dict[str, type[Self]]:
        """The classes that have registered a name."""
        return cls._kinds

    @classmethod
    def declared_names(cls) -> list[str]:
        return list(cls._declarations)

    def __init__(self, *values: ArrayLike, covariates: Any = (), **named: ArrayLike) -> None:
        """The declared parameters, in their order or by name. covariates: the names of columns."""
        names = list(self._declarations)
        given = dict(zip(names, values, strict=False)) | named
        if len(values) + len(named) != len(names) or given.keys() != set(names):
            raise FwdbwdError(
                f"{type(self).__name__} takes {', '.join(names)}; to fit one, give the class or "
                "its .using(...)"
            )
        if covariates is not None and (columns := checks.column_names("covariates", covariates)):
            self.covariates = self._taken_as_covariates(columns)
        for name, declared in self._declarations.items():
            self._set_checked(name, given[name], declared)

    def _taken_as_covariates(self, columns: Inputs) -> Inputs:
        if any(map(is_formula, columns)):
            raise FwdbwdError(
                "a formula learns its levels and knots in a fit, so give it to fit or to .using(...)"
            )
        return columns

    def _set_checked(self, name: str, value: object, declared: Parameter) -> None:
        if declared.state_axes == 1 and 1 in declared.allowed_ndims and np.isscalar(value):
            value = [value]  # for one state
        array = declared.domain.checked(name, value, *declared.allowed_ndims)
        if declared.state_axes and "n_states" not in vars(self):
            self.n_states = len(array)
        states = array.shape[: declared.state_axes]
        if states and set(states) != {self.n_states}:
            wanted = (self.n_states,) * len(states) + array.shape[len(states) :]
            checks.wrong_shape(name, array.shape, wanted, "with an entry for each state")
        if isinstance(declared.domain, Coefficients) and array.shape[-1] != 1 + len(self.inputs):
            wanted = (*array.shape[:-1], 1 + len(self.inputs))
            checks.wrong_shape(
                name, array.shape, wanted, "with an intercept, then a slope for each covariate"
            )
        setattr(self, name, array)

    @classmethod
    def using(cls, **options: Any) -> "Recipe[Self]":
        """Set the options for a fit, which will find the parameters.

        Args:
            **options: The options that the class lists, such as `covariance` for a `Gaussian` or
                `covariates` for a class of your own. The name of a family's parameter takes a formula, as in
                `rates="~ temp"`. The options are checked when the fit starts.

        Returns:
            A `Recipe`, to give to a fit as its `emission` or its `transition`.

        Examples:
            >>> x = np.random.default_rng(0).normal(np.repeat([[0, 0], [5, 5]], 50, axis=0))
            >>> fit = fb.fit(x, 2, fb.Gaussian.using(covariance="full"), n_starts=2)
            >>> fit.model.emission.covariances.shape
            (2, 2, 2)
        """
        return Recipe(cls, options)

    @classmethod
    def neutral(cls, n_states: int, /, **options: Any) -> Self:
        """An instance whose states are all alike."""
        coefficients = neutral_coefficients(checks.column_names("covariates", options.get("covariates", ())))
        values = {}
        for name, declared in cls._declarations.items():
            shape = (n_states,) * declared.state_axes
            if isinstance(declared.domain, Coefficients):
                values[name] = np.tile(coefficients, (*shape, 1))
            elif declared.domain.own_axes:  # probabilities, of which there are as many as states
                values[name] = np.full((*shape, n_states), 1 / n_states)
            else:
                values[name] = np.full(shape, declared.domain.neutral())
        return cls(**values, **options)

    @property
    def inputs(self) -> Inputs:
        """What it depends on: its covariates, and any lags."""
        return self.covariates

    def inputs_of(self, name: str) -> Inputs:
        """Those that the coefficients of this name are about."""
        return self.inputs

    def parameters(self) -> dict[str, Parameter]:
        """Its own parameters, with their values."""
        found = {name: each.holding(vars(self)[name]) for name, each in self._declarations.items()}
        for name, each in found.items():
            if isinstance(each.domain, Coefficients):
                found[name] = linear_predictor(name, each, self.inputs)
            elif each.from_first:
                found[name] = replace(each, exists=np.arange(self.n_states) > 0)
        return found

    def value_of(self, name: str) -> Any:
        """Of one of those, which is quicker than to declare them all."""
        return getattr(self, name)

    def children(self) -> Mapping[Any, "Part"]:
        return {}

    @property
    def is_ours(self) -> bool:
        """Whether the formulas of this part, apart from its children's, are built in."""
        return _is_ours(type(self))

    @property
    def alike_states(self) -> Indices | None:
        """If some states always have the emission of another, that state for each."""
        return None

    def prefix(self, child: Any) -> str:
        """What goes before the names of a child's parameters."""
        return ""

    def arguments(self) -> dict[str, Any]:
        """What its class needs to make it again."""
        signature = inspect.signature(type(self).__init__).parameters.values()
        names = [
            each.name for each in signature if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        ]
        if any(each.kind is each.VAR_KEYWORD for each in signature):
            names += self._declarations
        found = {name: vars(self).get(name) for name in names[1:]}
        return {name: value for name, value in found.items() if value is not None}

    def _changed(self, **attributes: Any) -> Self:
        """A copy with other values, which are not checked. What is derived from them is made afresh."""
        if not _is_ours(type(self).__init__) and self.arguments().keys() >= attributes.keys() - {"n_states"}:
            attributes.pop("n_states", None)
            return type(self)(**self.arguments() | attributes)  # it may work things out in its __init__
        return self._copied(**attributes)

    def _copied(self, **attributes: Any) -> Self:
        changed = object.__new__(type(self))
        state = vars(changed)
        state.update(vars(self))
        for name in self._derived.intersection(state):
            del state[name]
        changed.__setstate__(attributes)
        return changed

    def with_values(self, values: Tree) -> Self:
        """The same part with other values for some parameters."""
        children = self.children()
        changes = {
            name: children[name].with_values(value) if name in children else value
            for name, value in values.items()
        }
        return self._changed(**changes)

    def for_states(self, n_states: int, attributes: dict[str, Any]) -> Self:
        """The same kind of part for another number of states, from its parameters and children."""
        return self._changed(n_states=n_states, **attributes)

    def taken(self, states: Indices) -> Self:
        """The part whose state k is state states[k] of this one."""
        changes: dict[str, Any] = {name: child.taken(states) for name, child in self.children().items()}
        for name, parameter in self.parameters().items():
            if parameter.state_axes:
                changes[name] = parameter.value[np.ix_(*[states] * parameter.state_axes)]
        taken = self.for_states(len(states), changes)
        for name in (name for name, each in self._declarations.items() if each.from_first):
            taken = taken.with_values({name: changes[name] - changes[name][0]}).moved_by(-changes[name][0])
        return taken

    def moved_by(self, change: float) -> Self:
        """The part that is the same again, after this change in a parameter that counts from the first."""
        raise NotImplementedError

    def conjugate_prior(self, name: str) -> str | None:
        """The kind of prior, as scipy names it, that the M-step of a parameter takes as pseudo-data."""
        return None

    def units(self) -> dict[str, Any]:
        """About how far one step of data can move each parameter on its link's scale, where that is not 1."""
        domains = {name: declared.domain for name, declared in self._declarations.items()}
        return {name: vars(self)[d.unit] for name, d in domains.items() if isinstance(d, Real) and d.unit}

    def gradient(self, statistics: Any) -> Tree:
        """Of the expected log-probability behind the statistics, for each parameter on its link's scale."""
        return {name: child.gradient(statistics[name]) for name, child in self.children().items()}

    @property
    def has_update(self) -> bool:
        return all(child.has_update for child in self.children().values())

    @property
    def closed_form(self) -> bool:
        """Whether update finds the best values outright. If not, a fit ends by direct maximisation."""
        return self.has_update and all(child.closed_form for child in self.children().values())

    def update(self, statistics: Any, settle: Settle) -> Tree:
        """Values that fit the statistics better.

        Each passes through settle, which applies the constraints.
        """
        children = self.children().items()
        return {
            name: child.update(statistics[name], settle.within(name))
            for name, child in children
            if settle.learns(name)
        }

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        """The rows of a summary. names: of an emission's columns, or of a transition's states."""
        rows = []
        for name, parameter in self.parameters().items():
            values = parameter.value
            if not parameter.state_axes:
                values = np.broadcast_to(values, (self.n_states, *values.shape))
            label = parameter.singular(name)
            if parameter.state_axes == 2 and values.ndim == 2:
                if parameter.exists is not None:
                    values = np.where(parameter.exists, values, np.nan)
                rows += [
                    Quantity(f"{label} {state}", values[:, to], parameter.domain.link, move=Move(label, to))
                    for to, state in enumerate(names or range(self.n_states))
                ]
            elif isinstance(parameter.domain, Coefficients):
                own = quantities_of(label, values, Link.IDENTITY, ("intercept", *self.inputs))
                rows += [row._replace(effect=Effect.DIFFERENCE) for row in own]
            else:
                rows += quantities_of(label, values, parameter.domain.link, names)
        return rows

    def __repr__(self) -> str:
        def brief(value: Any) -> str:
            if isinstance(value, np.ndarray):
                return " ".join(np.array2string(value, precision=6, separator=", ", threshold=60).split())
            return checks.show(value) if isinstance(value, tuple) else repr(value)

        arguments = (f"{name}={brief(value)}" for name, value in self.arguments().items())
        return f"{type(self).__name__}({', '.join(arguments)})"


@dataclass(frozen=True)
class Recipe(Generic[P]):
    """A family or a kind of transition with its options for a fit, and no parameters yet.

    The class method `using` makes one. Give it to a fit, as a model needs parameters and refuses it.

    Args:
        family: The class to fit.
        options: The options that were given to `using`, by name.

    Examples:
        >>> recipe = fb.Gaussian.using(covariance="full")
        >>> recipe.family.__name__, recipe.options
        ('Gaussian', {'covariance': 'full'})
    """

    family: type[P]
    options: dict[str, Any] = field(default_factory=dict)


def parts_of(part: Part, path: Key = (), prefix: str = "") -> Iterator[tuple[Key, str, Part]]:
    """The part and all those inside it, each with the way to it and the prefix of its parameters' names."""
    yield path, prefix, part
    for name, child in part.children().items():
        yield from parts_of(child, (*path, name), prefix + part.prefix(name))


def is_built_in(part: Part) -> bool:
    """Whether it holds no class of a user's."""
    return all(inner.is_ours for _, _, inner in parts_of(part))


def parameters_of(part: Part) -> dict[Key, Parameter]:
    return {
        (*path, name): parameter
        for path, _, inner in parts_of(part)
        for name, parameter in inner.parameters().items()
    }


def as_tree(values: Mapping[Key, Any]) -> Tree:
    tree: Tree = {}
    for (*path, name), value in values.items():
        branch = tree
        for child in path:
            branch = branch.setdefault(child, {})
        branch[name] = value
    return tree


def leaf(tree: Tree, key: Key) -> Any:
    """What a tree has at the key, or None."""
    found: Any = tree
    for name in key:
        if (found := found.get(name)) is None:
            break
    return found


def values_of(part: Part) -> dict[Key, Floats]:
    return {key: parameter.value for key, parameter in parameters_of(part).items()}


def value_at(part: Part, key: Key) -> Any:
    for child in key[:-1]:
        part = part.children()[child]
    return part.value_of(key[-1])


def tree_of(part: Part) -> Tree:
    own = {name: part.value_of(name) for name in part.parameters()}
    return own | {name: tree_of(child) for name, child in part.children().items()}
