"""The adapter that gives a user's own emission the shape of a built-in family."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.data.values import Values, as_array, as_numbers, as_values, missing_rows
from fwdbwd.emissions.alphabet import indicator_features
from fwdbwd.emissions.base import UNVISITED, Family
from fwdbwd.emissions.laws import CustomLaw, Law
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.chain import check_log_evidence
from fwdbwd.inference.results import Path
from fwdbwd.parameters.domains import Domain
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def _numbers_in(emission: object) -> dict[str, np.ndarray]:
    arrays = {name: np.asarray(value, object) for name, value in getattr(emission, "__dict__", {}).items()}
    return {name: a for name, a in arrays.items() if a.ndim and all(isinstance(v, float) for v in a.flat)}


def _plain(array: np.ndarray) -> Any:
    """Numbers that a None had made into objects, as numbers again."""
    return as_values(array.tolist()) if array.dtype.kind == "O" else array


class Custom(Family):
    """A user's emission. It never sees a step with nothing observed, and its answers are checked."""

    learnt = ()
    _start_blur = 0.001

    def __init__(self, emission: Any, n_states: int) -> None:
        self.emission, self.n_states, self.n_columns = emission, n_states, getattr(emission, "n_columns", 1)
        self.method("log_density", "an HMM")

    def method(self, name: str, purpose: str) -> Any:
        if not callable(getattr(self.emission, name, None)):
            raise FwdbwdError(
                f"{purpose} needs an emission with a {name} method; got {checks.show(self.emission)}"
            )
        return getattr(self.emission, name)

    def _log_density(self, x: Values) -> Floats:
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

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        return self.method("sample", "simulate")(states, rng)

    def laws(self, x: Values | None) -> list[Law | None]:
        return [CustomLaw(self.emission, self.n_states) if hasattr(self.emission, "cdf") else None]

    def parameters(self) -> dict[str, Any]:
        name = type(self.emission).__name__
        raise FwdbwdError(f"a model file holds built-in emissions only, and {name} is not one")

    def statistics(self, x: Any, weights: Floats) -> Any:
        array = as_array(as_values(x))
        observed = ~missing_rows(array)
        if not observed.any():
            return None
        weights = weights[observed]
        weights[:, weights.sum(axis=0) < UNVISITED**2] += 1e-100  # so that a refit never divides 0 by 0
        return self.method("statistics", "learning")(_plain(array[observed]), weights)

    def domains(self) -> dict[Any, Domain]:
        return {}

    def gradient(self, statistics: Any) -> dict[Any, Floats]:
        return {}

    def refit(self, statistics: Any, fixed: Collection[str] = ()) -> Self:
        return (
            self
            if statistics is None
            else type(self)(self.method("refit", "learning")(statistics), self.n_states)
        )

    @property
    def parameter_counts(self) -> dict[str, int]:
        guess = sum(array.size for array in _numbers_in(self.emission).values())
        return {"emission": getattr(self.emission, "n_parameters", guess)}

    @classmethod
    def blank(cls, x: Values, n_states: int, *, emission: Any = None) -> Family:
        return cls(emission if hasattr(emission, "refit") else emission(n_states), n_states)

    @classmethod
    def witnesses(cls, x: Values, **options: Any) -> Path:
        return super().witnesses(x) if as_array(x).dtype.kind in "biuf" else np.arange(0)

    def features(self, x: Values) -> Floats:
        try:
            return as_numbers(x, None)
        except FwdbwdError:
            return indicator_features(x)

    def compact(self, x: Values) -> Values:
        return x

    @property
    def built_in(self) -> bool:
        return False

    def describe(self, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
        arrays = _numbers_in(self.emission)
        return {
            name: array.astype(float) for name, array in arrays.items() if array.shape == (self.n_states,)
        }


def as_family(emission: Any, n_states: int) -> Family:
    if isinstance(emission, type):
        raise FwdbwdError(
            f"emission is the class {emission.__name__}; give it parameters: {emission.__name__}(...)"
        )
    if not isinstance(emission, Family) or type(emission).log_density is not Family.log_density:
        return Custom(emission, n_states)
    if emission.n_states != n_states:
        raise FwdbwdError(f"emission has {emission.n_states} states, but transition has {n_states}")
    return emission


def unwrapped(family: Family) -> Any:
    """The emission as its user knows it."""
    return family.emission if isinstance(family, Custom) else family
