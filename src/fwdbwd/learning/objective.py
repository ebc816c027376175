"""What a fit maximises, and what it may change. EM, direct maximisation and standard errors all use it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fwdbwd.data.design import design_matrix
from fwdbwd.data.sequences import Sequences
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.custom import is_opaque
from fwdbwd.emissions.independent import joint_inputs
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.axes import Axes, axis_for
from fwdbwd.learning.corpus import Counts
from fwdbwd.learning.guides import Guide
from fwdbwd.learning.guides.collapse import Spike
from fwdbwd.parameters.coordinates import Coordinates, Scales, whitening, without_outliers
from fwdbwd.parameters.declarations import Indices, Parameter
from fwdbwd.parameters.domains import Coefficients, Definite, Probability, Real, Simplex
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import Key, Tree, as_tree, leaf, parameters_of, parts_of
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.matrix import Matrix
from fwdbwd.transitions.per_step import PerStep


def pseudocounts_for(constraints: Constraints, amount: float) -> dict[Key, Floats]:
    """The same count for every probability that is learnt."""
    if not (amount := float(checks.non_negative("pseudocount", amount, 0))):
        return {}
    return {
        key: amount * constraints.of(key).moves.reshape(parameter.value.shape)
        for key, parameter in constraints.parameters.items()
        if isinstance(parameter.domain, Simplex | Probability)
    }


def _rates_in(model: Core) -> dict[Key, Parameter]:
    """The emission's means of counts, which EM can take to 0."""
    return {
        (*path, name): each
        for path, _, part in parts_of(model.emission, ("emission",))
        for name, each in part.parameters().items()
        if getattr(part, "discrete", False) and getattr(each.domain, "or_zero", False)
    }


def off_zero(template: Core, pseudocount: float, n_steps: float) -> Core:
    """With a pseudocount, a count that was never above 0 still has a rate to learn."""
    least = float(checks.non_negative("pseudocount", pseudocount, 0)) / n_steps
    raised = {key: np.maximum(each.value, least) for key, each in _rates_in(template).items()}
    return template.with_values(as_tree(raised)) if least and raised else template


def bases_for(model: Core, sample: Sequences) -> dict[Key, Floats]:
    """For each set of coefficients, a basis in which its covariates need no scaling."""
    bases = {}
    for path, _, part in parts_of(model) if model.wanted.inputs else ():
        for name, parameter in part.parameters().items():
            if isinstance(parameter.domain, Coefficients):
                column = path[1] if path[0] == "emission" and model.emission.column_names else None
                inputs = (
                    part.inputs_of(name) if column is None else joint_inputs({column: part.inputs_of(name)})
                )
                covariates = design_matrix(sample.values, inputs, len(sample.values))
                has_intercept = parameter.exists is None or bool(parameter.exists[..., 0].any())
                bases[*path, name] = whitening(
                    without_outliers(covariates) if path[0] != "emission" else covariates, has_intercept
                )
    return bases


class Objective:
    """The log-likelihood, plus the log-prior that pseudocounts stand for, under some constraints.

    labelled: the states that are known at some step, which so cannot trade places.
    least_rate: the floor that a pseudocount puts under the means of counts.
    """

    stands_in = False  # for the objective that was asked for, as a simpler one does in a search

    def __init__(
        self,
        constraints: Constraints,
        guide: Guide,
        bases: Mapping[Key, Floats],
        pseudocounts: dict[Key, Floats],
        labelled: tuple[int, ...] = (),
        least_rate: float = 0,
    ) -> None:
        self._least_rate = least_rate
        self.labelled = labelled
        self.constraints = constraints
        self.guide = guide
        self._pseudocounts = pseudocounts
        model = constraints.model
        assert isinstance(model, Core)
        floors = {("emission", *key): floor for key, floor in guide.floors.items()}
        self._rates = list(_rates_in(model)) if least_rate else []
        floors |= dict.fromkeys(self._rates, least_rate)
        units = {("emission", *key): unit for key, unit in guide.units.items()}
        self.scales = Scales(
            floors, units, {**bases, **{("emission", *key): basis for key, basis in guide.bases.items()}}
        )
        self._idle = constraints.idle()
        self._floors = self._floors_below()
        self._settle = Settle(constraints.imposed, self._floors, pseudocounts, self._idle)
        learnt = {name: part for name, part in model.children().items() if (name,) not in self._idle}
        self.learns_emission = "emission" in learnt
        # A start that follows the transition gives that terms which no count stands for.
        by_counts = not (model.start.follows_transition and "transition" in learnt)
        self.has_update = by_counts and all(part.has_update for part in learnt.values())
        self.closed_form = by_counts and all(part.closed_form for part in learnt.values())
        # Pooling what is tied, or holding one of several correlated means, may stop short of the peak.
        self.exact_update = not any(
            each.has_ties or (each.n_groups and isinstance(each.domain, Real))
            for each in constraints.imposed.values()
        )

    def _floors_below(self) -> dict[Key, Any]:
        """A value that starts below its floor may stay there, or the objective could fall."""
        floors = dict(self.scales.floors)
        for key, floor in floors.items():
            parameter = self.constraints.parameters[key]
            if not isinstance(parameter.domain, Definite) and (parameter.value < floor).any():
                floors[key] = np.minimum(floor, parameter.value)
        return floors

    def carried_to(self, model: Core, parts: set[str], pseudocount: float) -> "Objective":
        """The objective for a model that has these parts in common with this one's."""
        constraints = self.constraints.carried_to(model, parts)
        pseudocounts = pseudocounts_for(constraints, pseudocount)
        carried = Objective(
            constraints, self.guide, self.scales.bases, pseudocounts, self.labelled, self._least_rate
        )
        kinds = [[type(part) for _, _, part in parts_of(each)] for each in (model, self.constraints.model)]
        carried.stands_in = (
            kinds[0] != kinds[1] or constraints.imposed.keys() != self.constraints.imposed.keys()
        )
        return carried

    @property
    def is_free(self) -> bool:
        """Whether it is the plain likelihood, with nothing fixed or tied."""
        return not (self.constraints.imposed or self._idle or self._pseudocounts)

    def emission_floor(self, *key: Any) -> Any:
        return self._floors.get(("emission", *key))

    @cached_property
    def can_reorder(self) -> bool:
        return not is_opaque(self.constraints.model)

    @cached_property
    def n_parameters(self) -> int:
        return self.constraints.n_parameters

    def n_parameters_of(self, child: str) -> int:
        return sum(self.constraints.of(key).n_free for key in self.constraints.parameters if key[0] == child)

    def constrained(self, model: Core) -> Core:
        """The nearest model that keeps to what is fixed and tied."""
        if not (self.constraints.imposed or self._rates):
            return model
        parameters = parameters_of(model)
        values = {key: np.maximum(parameters[key].value, self._floors[key]) for key in self._rates}
        for key, constraint in self.constraints.imposed.items():
            value = values.get(key, parameters[key].value)
            if not constraint.holds_for(value):
                values[key] = constraint.nearest(value)
        return model.with_values(as_tree(values))

    @cached_property
    def treats_states_alike(self) -> bool:
        model: Any = self.constraints.model
        parameters = self.constraints.parameters.values()
        return (
            self.is_free
            and not self.labelled
            and type(model.transition) is Matrix
            and model.transition.graph.n_links == model.n_states**2
            and all(each.domain.interior(each.value).all() for each in parameters)
            and not any(getattr(part, "possible", None) for _, _, part in parts_of(model))
            and not any(part.states_of for _, _, part in parts_of(model))
        )

    def permits(self, model: Core, order: Indices) -> bool:
        """Whether the model, with its states in this order, keeps to the constraints and the labels."""
        start: Any = self.constraints.model
        if self.treats_states_alike:
            return True
        if any(order[state] != state for state in self.labelled):
            return False
        model = model.taken(order)
        ours, theirs = start.transition.graph, model.transition.graph
        if not (
            np.array_equal(ours.sources, theirs.sources) and np.array_equal(ours.targets, theirs.targets)
        ):
            return False
        if not np.array_equal(start.transition.allowed, np.asarray(model.transition.allowed)):
            return False
        for (_, _, before), (_, _, after) in zip(parts_of(start), parts_of(model), strict=True):
            if not all(
                np.array_equal(own, after.states_of[child]) for child, own in before.states_of.items()
            ):
                return False
        return all(
            self.constraints.of(key).holds_for(each.value)
            and np.all(each.exists == self.constraints.parameters[key].exists)
            for key, each in parameters_of(model).items()
        )

    def log_prior(self, model: Core) -> float:
        total = 0.0
        for key, parameter in parameters_of(model).items() if self._pseudocounts else ():
            if key in self._pseudocounts:
                value = parameter.value
                probs = value * (1 - value) if isinstance(parameter.domain, Probability) else value
                total += float((self._pseudocounts[key] * np.log(np.where(probs > 0, probs, 1))).sum())
        return total

    @np.errstate(under="ignore")
    def update(self, model: Core, counts: Counts) -> Core:
        """The M-step."""
        return model.with_values(model.update(counts.statistics, self._settle))

    @np.errstate(under="ignore")
    def updated_emission(self, emission: Emission, statistics: Any) -> Emission:
        return emission.with_values(emission.update(statistics, self._settle.within("emission")))

    def coordinates(self, model: Core) -> Coordinates[Core]:
        return Coordinates(model, self.constraints, self.scales)

    def axes(self, model: Core) -> Axes:
        """Of the parameters that are learnt."""
        axes = {}
        for key, parameter in parameters_of(model).items():
            if (constraint := self.constraints.of(key)).n_groups:
                moves = constraint.moves.reshape(parameter.value.shape)
                axes[key] = axis_for(parameter.domain, parameter.value, self._floors.get(key), moves)
        return Axes(axes)

    def gradient(self, model: Core, counts: Counts) -> Tree:
        """It is the expected gradient of the complete data's log-likelihood, so it comes from EM's counts."""
        children = model.children().items()
        gradient = {
            name: part.gradient(counts.statistics[name])
            for name, part in children
            if (name,) not in self._idle
        }
        for key, parameter in parameters_of(model).items() if self._pseudocounts else ():
            if key in self._pseudocounts and key[0] in gradient:
                pull = 1 - 2 * parameter.value if isinstance(parameter.domain, Probability) else 1
                leaf(gradient, key[:-1])[key[-1]] = leaf(gradient, key) + self._pseudocounts[key] * pull
        return gradient

    def spikes(self, model: Core, occupancy: Floats) -> list[Spike]:
        return self.guide.spikes(model.emission, occupancy) if self.learns_emission else []


def require_learnable(model: Core, constraints: Constraints) -> None:
    if isinstance(model.transition, PerStep) and ("transition",) not in constraints.held_parts:
        raise FwdbwdError('a matrix for each step cannot be learnt; hold them with fixed=["transition"]')
