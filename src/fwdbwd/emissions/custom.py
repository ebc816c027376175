"""The adapter for an emission of a user's that declares no parameters."""

from typing import Any, Self

import numpy as np

from fwdbwd.data.values import Values, as_array, as_numbers, as_values, missing_rows
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.alphabet import indicator_features
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.family import check_log_evidence
from fwdbwd.emissions.guide import Guide
from fwdbwd.emissions.laws import CustomLaw, Law
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.constraints import UNVISITED
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity
from fwdbwd.parameters.domains import Opaque
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import Part, Recipe, Tree, parts_of
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def _numbers_in(emission: object) -> dict[str, np.ndarray]:
    arrays = {name: np.asarray(value, object) for name, value in getattr(emission, "__dict__", {}).items()}
    return {name: a for name, a in arrays.items() if a.ndim and all(isinstance(v, float) for v in a.flat)}


def _plain(array: np.ndarray) -> Any:
    """Numbers that a None had made into objects, as numbers again."""
    return as_values(array.tolist()) if array.dtype.kind == "O" else array


class Custom(Emission):
    """A user's object. It never sees a step with nothing observed, and its answers are checked."""

    takes_numbers = False

    def __init__(self, emission: Any, n_states: int) -> None:
        self.emission = emission
        self.n_states = n_states
        self.n_columns = getattr(emission, "n_columns", 1)
        self._method("log_density", "an HMM")

    def _method(self, name: str, purpose: str) -> Any:
        if not callable(getattr(self.emission, name, None)):
            raise FwdbwdError(
                f"{purpose} needs an emission with a {name} method; got {checks.show(self.emission)}"
            )
        return getattr(self.emission, name)

    def evidence(self, x: Values) -> Floats:
        array = as_array(x)
        observed = ~missing_rows(array)
        rows, wanted = np.zeros((len(array), self.n_states)), (int(observed.sum()), self.n_states)
        method = f"{type(self.emission).__name__}.log_density"
        if wanted[0]:
            found = np.asarray(self.emission.log_density(_plain(array[observed])))
            if found.shape != wanted or found.dtype.kind not in "biuf":
                name = f"the {found.dtype} array from {method}"
                checks.wrong_shape(name, found.shape, wanted, "with a number for each step and state")
            rows[observed] = found
        return check_log_evidence(rows, f"as a result of {method}")

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        return self._method("sample", "simulate")(states, rng)

    def laws(self, x: Values | None) -> list[Law | None]:
        return [CustomLaw(self.emission, self.n_states) if hasattr(self.emission, "cdf") else None]

    @property
    def n_wanted(self) -> int | None:
        return getattr(self.emission, "n_columns", None)

    @property
    def given(self) -> Any:
        return self.emission

    def _n_parameters(self) -> int:
        if hasattr(self.emission, "n_parameters"):
            return int(self.emission.n_parameters)
        if isinstance(self.emission, Emission):
            return Constraints(self.emission).n_parameters
        return sum(array.size for array in _numbers_in(self.emission).values())

    def parameters(self) -> dict[str, Parameter]:
        return {"emission": Parameter(Opaque(self._n_parameters()), 0, value=np.zeros(()))}

    def taken(self, states: Indices) -> Self:
        raise FwdbwdError(f"the states of a {type(self.emission).__name__} cannot be put in another order")

    def statistics(self, x: Values, weights: Floats) -> Any:
        array = as_array(x)
        observed = ~missing_rows(array)
        if not observed.any():
            return None
        weights = weights[observed]
        weights[:, weights.sum(axis=0) < UNVISITED**2] += 1e-100  # so that a refit never divides 0 by 0
        return self._method("statistics", "learning")(_plain(array[observed]), weights)

    def gradient(self, statistics: Any) -> Tree:
        return {}

    def update(self, statistics: Any, settle: Settle) -> Tree:
        return {} if statistics is None else {"emission": self._method("refit", "learning")(statistics)}

    def compact(self, x: Values) -> Values:
        return x

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        if isinstance(self.emission, Emission):
            return self.emission.quantities(names)
        arrays = _numbers_in(self.emission).items()
        return [
            Quantity(name, array.astype(float)) for name, array in arrays if array.shape == (self.n_states,)
        ]

    def __repr__(self) -> str:
        return repr(self.emission)


def as_emission(emission: Any, n_states: int) -> Emission:
    if isinstance(emission, type | Recipe):
        name = (emission.family if isinstance(emission, Recipe) else emission).__name__
        raise FwdbwdError(f"emission is the class {name}; give it parameters: {name}(...)")
    if not isinstance(emission, Emission) or type(emission).log_density is not Emission.log_density:
        return Custom(emission, n_states)
    if emission.n_states != n_states:
        raise FwdbwdError(f"emission has {emission.n_states} states, but transition has {n_states} that emit")
    return emission


def is_opaque(emission: Part) -> bool:
    """Whether it holds an emission that declares no parameters, and so has no gradient."""
    return any(isinstance(part, Custom) for _, _, part in parts_of(emission))


class _CustomGuide(Guide, family=Custom):
    blur, n_updates = 0.001, 2

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, emission: Any = None) -> Any:
        return emission if hasattr(emission, "refit") else emission(n_states)

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        return super().essential_rows(x) if as_array(x).dtype.kind in "biuf" else np.arange(0)

    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        return Wanted(n_columns=getattr(options["emission"], "n_columns", None), numbers=False)

    def features(self, x: Values) -> Floats:
        try:
            return as_numbers(x, None)
        except FwdbwdError:
            return indicator_features(x)
