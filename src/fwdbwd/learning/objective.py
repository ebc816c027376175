"""What a fit maximises, and what it may change. EM, direct maximisation and standard errors all use it."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from fwdbwd.data.design import design_matrix
from fwdbwd.data.sequences import Sequences
from fwdbwd.emissions.collapse import Spike, spikes_in
from fwdbwd.emissions.custom import is_opaque
from fwdbwd.emissions.guide import Guide, guide_for
from fwdbwd.emissions.independent import joint_inputs
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.corpus import Corpus, Counts
from fwdbwd.learning.sampling import Request, Survey
from fwdbwd.parameters.coordinates import Coordinates, Scales, whitening, without_outliers
from fwdbwd.parameters.declarations import Indices, Key, Parameter
from fwdbwd.parameters.domains import Coefficients, Definite, Probability, Real, Simplex
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import as_tree, parameters_of, parts_of
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.matrix import Matrix
from fwdbwd.transitions.per_step import PerStep

_MEASURED_ROWS = 1000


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


def _of_emission(by_key: Mapping[Key, Any]) -> dict[Key, Any]:
    return {("emission", *key): each for key, each in by_key.items()}


def _guide_at(model: Core, survey: Survey) -> Guide:
    return guide_for(model.emission, model.observations(survey.sample.values))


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
        self.pseudocounts = pseudocounts
        model = constraints.model
        assert isinstance(model, Core)
        self.template = model
        floors = _of_emission(guide.floors)
        self._rates = list(_rates_in(model)) if least_rate else []
        floors |= dict.fromkeys(self._rates, least_rate)
        bases = {**bases, **_of_emission(guide.bases)}
        self.scales = Scales(floors, _of_emission(guide.units), bases, _of_emission(guide.curvatures))
        self._idle = constraints.idle()
        self.floors = self._floors_below()
        self._settle = Settle(constraints.imposed, self.floors, pseudocounts, self._idle)
        learnt = {name: part for name, part in model.children().items() if (name,) not in self._idle}
        self.learns_emission = "emission" in learnt
        # A start that follows the transition gives that terms which no count stands for.
        by_counts = {name for name in learnt if name != "transition" or not model.start.follows_transition}
        self.updated_parts = {name for name in by_counts if learnt[name].has_update}
        self._solved_parts = {name for name in by_counts if learnt[name].closed_form}
        self.has_update = self.updated_parts == learnt.keys()
        self.closed_form = self._solved_parts == learnt.keys()

    @cached_property
    def layout(self) -> Layout[Core]:
        return Layout(self.constrained(self.template), self.constraints)

    def _axes(self, parts: set[str], scales: Scales) -> Axes:
        return Axes(self.layout, scales, {key for key in self.layout.spans if key[0] in parts})

    @cached_property
    def rough_axes(self) -> Axes:
        """Along these, each part that has an update takes it."""
        return self._axes(self.updated_parts, self.scales)

    @cached_property
    def _exact_parts(self) -> set[str]:
        """Pooling what is tied, or holding one of several correlated means, may stop short of the peak."""
        return self._solved_parts - {
            key[0]
            for key, each in self.constraints.imposed.items()
            if each.has_ties or (each.n_groups and isinstance(each.domain, Real))
        }

    @cached_property
    def exact_axes(self) -> Axes:
        """Along these, it does so only if that finds its best values outright."""
        is_same = self._exact_parts == self.updated_parts
        return self.rough_axes if is_same else self._axes(self._exact_parts, self.scales)

    def axes_around(self, model: Core, corpus: Corpus) -> Axes:
        """Exact axes in the units of a model that has come far from the template."""
        if "emission" in self._exact_parts or not self.learns_emission:
            return self.exact_axes
        guide = corpus.inspect(Request(_MEASURED_ROWS, model.emission.inputs), partial(_guide_at, model))
        measured = {"units": _of_emission(guide.units), "curvatures": _of_emission(guide.curvatures)}
        return self._axes(self._exact_parts, self.scales._replace(**measured))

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
        return not (self.constraints.imposed or self._idle or self.pseudocounts)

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
        values = {key: np.maximum(parameters[key].value, self.floors[key]) for key in self._rates}
        for key, constraint in self.constraints.imposed.items():
            value = values.get(key, parameters[key].value)
            if not constraint.holds_for(value):
                values[key] = constraint.nearest(value)
        return model.with_values(as_tree(values))

    @cached_property
    def treats_states_alike(self) -> bool:
        model = self.template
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
        start = self.template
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
        if not np.array_equal(np.asarray(start.transition.allowed), np.asarray(model.transition.allowed)):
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

    @cached_property
    def _prior(self) -> tuple[Floats, Floats]:
        """Each entry's pseudocount, and that of its complement."""
        alone = {
            key: counts
            for key, counts in self.pseudocounts.items()
            if isinstance(self.constraints.parameters[key].domain, Probability)
        }
        own, others = np.zeros((2, self.layout.size))
        return self.layout.filled(own, as_tree(self.pseudocounts)), self.layout.filled(others, as_tree(alone))

    def log_prior(self, values: Floats) -> Floats:
        """Of each row of a batch."""
        if not self.pseudocounts:
            return np.zeros(len(values))
        own, others = self._prior
        probs = np.where(others > 0, values * (1 - values), values)
        return np.asarray((own * np.log(np.where(probs > 0, probs, 1))).sum(axis=1))

    def prior_gradient(self, values: Floats) -> Floats | float:
        return self._prior[0] - 2 * self._prior[1] * values if self.pseudocounts else 0.0

    @np.errstate(under="ignore")
    def update(self, model: Core, counts: Counts) -> Core:
        """The M-step, of the parts that have one."""
        values = {
            name: part.update(counts.statistics[name], self._settle.within(name))
            for name, part in model.children().items()
            if name in self.updated_parts
        }
        return model.with_values(values)

    def coordinates(self, model: Core) -> Coordinates[Core]:
        return Coordinates(model, self.constraints, self.scales)

    def gradient(self, model: Core, counts: Counts) -> Floats:
        """It is the expected gradient of the complete data's log-likelihood, so it comes from EM's counts."""
        parts = model.children().items()
        slopes = {
            name: part.gradient(counts.statistics[name]) for name, part in parts if (name,) not in self._idle
        }
        gradient = self.layout.filled(np.zeros(self.layout.size), slopes)
        return gradient + self.prior_gradient(self.layout.row(model)) if self.pseudocounts else gradient

    def spikes(self, model: Core, occupancy: Floats) -> list[Spike]:
        spreads = self.guide.dispersions(model.emission) if self.learns_emission else []
        return [spike for spread in spreads for spike in spikes_in(spread, occupancy[None])]


def require_learnable(model: Core, constraints: Constraints) -> None:
    if isinstance(model.transition, PerStep) and ("transition",) not in constraints.held_parts:
        raise FwdbwdError('a matrix for each step cannot be learnt; hold them with fixed=["transition"]')
