"""The guide of an emission that is made of others."""

from typing import Any

import numpy as np

from fwdbwd.data.values import Values
from fwdbwd.emissions.collapse import Dispersion
from fwdbwd.emissions.guide import Guide, guide_for
from fwdbwd.parameters.part import tree_of
from fwdbwd.support.checks import Floats


class CompositeGuide(Guide):
    def __init__(self, emission: Any, sample: Values) -> None:
        super().__init__(emission, sample)
        children = emission.children()
        self._guides = {name: guide_for(children[name], seen) for name, seen in self._seen(sample).items()}
        for name, guide in self._guides.items():
            self.floors |= {(name, *key): floor for key, floor in guide.floors.items()}
            self.units |= {(name, *key): unit for key, unit in guide.units.items()}
            self.bases |= {(name, *key): basis for key, basis in guide.bases.items()}
            self.curvatures |= {(name, *key): each for key, each in guide.curvatures.items()}

    def _seen(self, x: Values) -> dict[Any, Values]:
        """What each child sees of x."""
        raise NotImplementedError

    def _with_children(self, emission: Any, children: dict[Any, Any]) -> Any:
        """The emission with the values of other children."""
        return emission.with_values({name: tree_of(child) for name, child in children.items()})

    def features(self, x: Values) -> Floats:
        return np.hstack([self._guides[name].features(seen) for name, seen in self._seen(x).items()])

    def starts(self, x: Values, weights: list[Floats], rng: np.random.Generator) -> list[Any]:
        starts = {}
        for name, seen in self._seen(x).items():
            states = self.emission.states_of.get(name, slice(None))
            starts[name] = self._guides[name].starts(
                seen, [np.ascontiguousarray(own[:, states]) for own in weights], rng
            )
        each = zip(*starts.values(), strict=True)
        return [self._with_children(self.emission, dict(zip(starts, own, strict=True))) for own in each]

    def dispersions(self, emission: Any) -> list[Dispersion]:
        return [
            each._replace(states=emission.states_of[name][each.states]) if emission.states_of else each
            for name, child in emission.children().items()
            for each in self._guides[name].dispersions(child)
        ]

    def tidied(self, emission: Any) -> Any:
        children = emission.children().items()
        return self._with_children(
            emission, {name: self._guides[name].tidied(child) for name, child in children}
        )
