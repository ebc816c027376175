"""What the built-in families share, and the adapter that gives a user's own family the same shape."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np

from fwdbwd import checks
from fwdbwd.chain import check_log_evidence
from fwdbwd.checks import Floats
from fwdbwd.engine.problem import Evidence
from fwdbwd.engine.scratch import flat
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels.tiles import interleave
from fwdbwd.results import Path
from fwdbwd.values import Values, as_array, as_values, missing_rows


class Emission(Protocol):
    """Any object with this method is an emission. It is called on parts of the data, from several threads."""

    def log_density(self, x: Any) -> Floats:
        """log P(x[t] given state k) at [t, k], for n observations: shape (n, K)."""


class Family(checks.Immutable, ABC):
    """A built-in emission. It checks its observations, and sums out those that are missing."""

    family: ClassVar[str]  # its name in a model file
    n_states: int
    n_columns: int

    def log_density(self, x: Any) -> Floats:
        """log P(x[t] given state k) at [t, k], for n observations: shape (n, K)."""
        return self._log_density(as_values(x))

    @abstractmethod
    def _log_density(self, x: Values) -> Floats: ...

    def fill_tile(self, x: Values, tile: Floats) -> None:
        """Write log_density(x) into one of the engine's tiles."""
        interleave(flat(self._log_density(x)), tile)

    @abstractmethod
    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        """One random observation for each of the states."""

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """The arguments that make this emission again."""

    def __repr__(self) -> str:
        def brief(value: Any) -> str:
            if isinstance(value, np.ndarray):
                return " ".join(np.array2string(value, precision=6, separator=", ", threshold=60).split())
            return checks.show(value) if isinstance(value, tuple) else repr(value)

        return f"{type(self).__name__}({', '.join(f'{k}={brief(v)}' for k, v in self.parameters().items())})"


class Custom(Family):
    """A user's emission. It never sees a step with nothing observed, and its answers are checked."""

    def __init__(self, emission: Any, n_states: int) -> None:
        self.emission, self.n_states = emission, n_states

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
        if wanted[0]:
            found = np.asarray(self.emission.log_density(array[observed]))
            if found.shape != wanted or found.dtype.kind not in "biuf":
                name = f"the {found.dtype} array from {type(self.emission).__name__}.log_density"
                checks.wrong_shape(name, found.shape, wanted, "with a number for each step and state")
            rows[observed] = found
        return check_log_evidence(rows, f"as a result of {type(self.emission).__name__}.log_density")

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        return self.method("sample", "simulate")(states, rng)

    def parameters(self) -> dict[str, Any]:
        raise FwdbwdError(
            f"a model file holds built-in emissions only, and {type(self.emission).__name__} is not one"
        )


def as_family(emission: Any, n_states: int) -> Family:
    if isinstance(emission, type):
        raise FwdbwdError(
            f"emission is the class {emission.__name__}; give it parameters: {emission.__name__}(...)"
        )
    if isinstance(emission, Family) and type(emission).log_density is Family.log_density:
        if emission.n_states != n_states:
            raise FwdbwdError(f"emission has {emission.n_states} states, but transition has {n_states}")
        return emission
    custom = Custom(emission, n_states)
    custom.method("log_density", "an HMM")
    return custom


class EmissionEvidence(Evidence):
    def __init__(self, family: Family, values: Values) -> None:
        self._family, self._values = family, values

    def rows(self, start: int, stop: int) -> Floats:
        return self._family._log_density(self._values[start:stop])

    def fill(self, start: int, stop: int, tile: Floats) -> None:
        self._family.fill_tile(self._values[start:stop], tile)
