"""A hidden Markov model: a chain, an emission and the states' names."""

from typing import Any

import numpy as np

from fwdbwd import checks, modelfile
from fwdbwd.atomic import FilePath
from fwdbwd.dynamics import Dynamics
from fwdbwd.emissions.base import Emission, EmissionEvidence, as_family
from fwdbwd.engine.problem import Evidence
from fwdbwd.inference import Inference
from fwdbwd.results import Path
from fwdbwd.values import Values, as_array


class HMM(Inference):
    """A hidden Markov model, whose methods take observations. NaN or None is a missing one.

    initial: (K,) or "stationary". It describes the state that emits the first observation, or with
        initial_time=0 the state one transition earlier.
    transition: (K, K), scipy.sparse, or (T - 1, K, K) with one matrix per step; (T, K, K) with
        initial_time=0.
    emission: a built-in family, or any object with log_density(x) -> (n, K).
    states: K names; 0 to K - 1 if not given.
    final: (K,), the probability of stopping after each state. Each row plus its final sums to 1.
    """

    def __init__(
        self,
        initial: Any,
        transition: Any,
        emission: Emission,
        states: Any = None,
        final: Any = None,
        initial_time: int = 1,
    ) -> None:
        dynamics = Dynamics(initial, transition, final, initial_time)
        size = dynamics.n_states
        super().__init__(
            dynamics, tuple(range(size)) if states is None else checks.names("states", states, size)
        )
        self.emission: Any = emission
        self._family = as_family(emission, size)

    def _evidence(self, values: Values) -> Evidence:
        return EmissionEvidence(self._family, values)

    def _describe(self, values: Values, row: int) -> str:
        return f"the observation {checks.show(as_array(values[row : row + 1]).tolist()[0])}"

    def _shown(self, values: Values) -> Values:
        return as_array(values).copy()

    def _emit(self, states: Path, rng: np.random.Generator) -> Any:
        return self._family.sample(states, rng)

    def _arguments(self) -> dict[str, Any]:
        """The arguments that make this model again, less those at their defaults."""
        arguments = {
            "states": None if self.states == tuple(range(self.n_states)) else self.states,
            "initial": "stationary" if self._dynamics.stationary else self.initial,
            "initial_time": None if self.initial_time == 1 else 0,
            "transition": self.transition,
            "final": self.final,
            "emission": self.emission,
        }
        return {name: value for name, value in arguments.items() if value is not None}

    def save(self, path: FilePath) -> None:
        """Write the model as JSON. The file is replaced whole or not at all, and loads bit for bit."""
        modelfile.write(path, self._arguments() | {"emission": self._family})

    def __repr__(self) -> str:
        return f"<HMM: {self.n_states} states, {type(self.emission).__name__} emission>"


def load(path: FilePath) -> HMM:
    """Read a model file."""
    model: HMM = modelfile.read(path, HMM)
    return model
