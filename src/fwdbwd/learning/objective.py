"""What a fit maximises, and what it may change. EM, direct maximisation and standard errors all use it."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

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
from fwdbwd.learning.search.matching import improved_by_swaps
from fwdbwd.parameters.coordinates import Coordinates, Scales, whitening, without_outliers
from fwdbwd.parameters.declarations import Indices, Key, Parameter
from fwdbwd.parameters.domains import Coefficients, Definite, Opaque, Real
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.log_prior import LogPrior
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import Tree, as_tree, parameters_of, parts_of, value_at
from fwdbwd.parameters.priors import Priors
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.matrix import Matrix
from fwdbwd.transitions.per_step import PerStep

_MEASURED_ROWS = 1000


class PseudoMoves(NamedTuple):
    """A pseudocount for a transition with covariates: so many moves on each link, shared by some rows."""

    inputs: Floats
    n_moves: float

    @staticmethod
    def of(model: Core, pseudocount: float, sample: Sequences) -> "PseudoMoves | None":
        if not (pseudocount and model.transition.takes_pseudo_moves):
            return None
        inputs = design_matrix(sample.values, model.transition.inputs, len(sample.values))
        inputs = inputs[np.isfinite(inputs).all(axis=1)]
        return PseudoMoves(inputs[:: len(inputs) // _MEASURED_ROWS + 1], pseudocount) if len(inputs) else None

    def log_prior(self, transition: Transition) -> tuple[float, Tree]:
        logs = transition.weights(self.inputs).logs
        moves = np.where(logs > -np.inf, self.n_moves / len(self.inputs), 0)
        statistics = transition.statistics(self.inputs, moves, np.zeros(transition.n_states))
        return float(moves[moves > 0] @ logs[moves > 0]), {"transition": transition.gradient(statistics)}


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
    """The log-likelihood, plus the log-prior, under some constraints.

    labelled: the states that are known at some step, which so cannot trade places.
    least_rate: the floor that a pseudocount puts under the means of counts.
    """

    stands_in = False  # for the objective that was asked for, as a simpler one does in a search

    def __init__(
        self,
        constraints: Constraints,
        guide: Guide,
        bases: Mapping[Key, Floats],
        priors: Priors | None = None,
        labelled: tuple[int, ...] = (),
        least_rate: float = 0,
        pseudo_moves: PseudoMoves | None = None,
    ) -> None:
        self._least_rate = least_rate
        self.labelled = labelled
        self.constraints = constraints
        self.guide = guide
        self.priors, self._pseudo_moves = priors or Priors(constraints), pseudo_moves
        self.has_prior = bool(self.priors.beliefs or pseudo_moves)
        self.pseudocounts, by_gradient = self.priors.as_data()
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
        self._settle = Settle(constraints.imposed, self.floors, self.pseudocounts, self._idle)
        learnt = {name: part for name, part in model.children().items() if (name,) not in self._idle}
        self.learns_emission = "emission" in learnt
        # A start that follows the transition gives that terms which no count stands for.
        by_counts = {name for name in learnt if name != "transition" or not model.start.follows_transition}
        by_counts -= {key[0] for key in by_gradient}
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
        priors = self.priors.copied(constraints, parts)
        fresh = Priors(constraints, None, pseudocount).beliefs
        priors.beliefs |= {key: each for key, each in fresh.items() if key[0] not in parts}
        carried = Objective(
            constraints, self.guide, self.scales.bases, priors, self.labelled, self._least_rate
        )
        kinds = [[type(part) for _, _, part in parts_of(each)] for each in (model, self.constraints.model)]
        carried.stands_in = (
            kinds[0] != kinds[1]
            or any(key[0] not in parts for key in self.priors.beliefs)
            or constraints.imposed.keys() != self.constraints.imposed.keys()
        )
        return carried

    def with_priors(self, priors: Priors) -> "Objective":
        others = self.labelled, self._least_rate, self._pseudo_moves
        return Objective(self.constraints, self.guide, self.scales.bases, priors, *others)

    @property
    def description(self) -> str:
        """Text that differs if the constraints or the priors do."""
        return f"{self.constraints.description}{self.priors.texts or ''}"

    @property
    def is_free(self) -> bool:
        """Whether it is the plain likelihood, with nothing fixed or tied."""
        return not (self.constraints.imposed or self._idle or self.has_prior)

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
        values = {key: np.maximum(value_at(model, key), self.floors[key]) for key in self._rates}
        for key, constraint in self.constraints.imposed.items():
            value = values.get(key, value_at(model, key))
            if not (isinstance(constraint.domain, Opaque) or constraint.holds_for(value)):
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
        """Whether the model is as good with its states in this order."""
        if not (is_kept := self._keeps_to_constraints(model, order)) or not self.priors.texts:
            return is_kept
        before, after = self.log_prior(
            np.array([self.layout.row(own) for own in (model, model.taken(order))])
        )
        return bool(np.isclose(before, after, 1e-12, 1e-9))

    def as_believed(self, model: Core) -> Core:
        """With its states in the order that the priors like best."""
        if not (self.priors.texts and self.can_reorder):
            return model

        def score(order: Indices) -> float:
            is_kept = self._keeps_to_constraints(model, order)
            return float(self.log_prior(self.layout.row(model.taken(order))[None])[0]) if is_kept else -np.inf

        return model.taken(improved_by_swaps(score, np.arange(model.n_states)))

    def _keeps_to_constraints(self, model: Core, order: Indices) -> bool:
        """And to the labels."""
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
    def _log_prior(self) -> LogPrior:
        return LogPrior(self.priors, self.layout)

    def prior_at(self, values: Floats) -> tuple[Floats, Any]:
        """The log-prior of each row of a batch, and its gradient."""
        if not self.has_prior:
            return np.zeros(len(values)), 0.0
        logs, gradients = self._log_prior(values)
        for number, row in enumerate(values) if self._pseudo_moves else ():
            assert self._pseudo_moves
            own, slopes = self._pseudo_moves.log_prior(
                self.layout.model(row, self.layout.template).transition
            )
            logs[number] += own
            gradients[number] += self.layout.filled(np.zeros(len(row)), slopes)
        return logs, gradients

    def log_prior(self, values: Floats) -> Floats:
        return self.prior_at(values)[0]

    @np.errstate(under="ignore")
    def update(self, model: Core, counts: Counts) -> Tree:
        """The M-step, of the parts that have one."""
        return {
            name: part.update(counts.statistics[name], self._settle.within(name))
            for name, part in model.children().items()
            if name in self.updated_parts
        }

    def coordinates(self, model: Core) -> Coordinates[Core]:
        return Coordinates(model, self.constraints, self.scales)

    def likelihood_gradient(self, model: Core, counts: Counts) -> Floats:
        """It is the expected gradient of the complete data's log-likelihood, so it comes from EM's counts."""
        parts = model.children().items()
        slopes = {
            name: part.gradient(counts.statistics[name]) for name, part in parts if (name,) not in self._idle
        }
        return self.layout.filled(np.zeros(self.layout.size), slopes)

    def gradient(self, model: Core, counts: Counts) -> Floats:
        gradient = self.likelihood_gradient(model, counts)
        return gradient + self.prior_at(self.layout.row(model)[None])[1][0] if self.has_prior else gradient

    def spikes(self, model: Core, steps: Floats, corpus: Corpus) -> list[Spike]:
        """A state can fit a few rows exactly whatever they weigh, so the rows count and not the steps."""
        spreads = self.guide.dispersions(model.emission) if self.learns_emission else []

        def among(rows: Floats) -> list[Spike]:
            return [spike for spread in spreads for spike in spikes_in(spread, rows[None])]

        # The fewest rows that the states could have clear most models without a pass over the data.
        found = among(steps / corpus.heaviest)
        return among(corpus.rows_in(model, steps)) if found and corpus.layout.weights is not None else found


def require_learnable(model: Core, constraints: Constraints) -> None:
    if isinstance(model.transition, PerStep) and ("transition",) not in constraints.held_parts:
        raise FwdbwdError('a matrix for each step cannot be learnt; hold them with fixed=["transition"]')
