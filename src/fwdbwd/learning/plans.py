"""What a fit was asked for, and the template and objective that follow from it and the data."""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import UNNAMED, Columns, advice_on_several
from fwdbwd.emissions import recipes
from fwdbwd.emissions.guide import guide_for
from fwdbwd.emissions.multinomial import Multinomial
from fwdbwd.emissions.observed import Observed
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.formulas import with_zeros_ruled_out
from fwdbwd.learning.objective import Objective, PseudoMoves, bases_for, off_zero
from fwdbwd.learning.sampling import Survey
from fwdbwd.parameters.naming import Constraints, Fixed, Tied
from fwdbwd.parameters.part import Recipe
from fwdbwd.parameters.priors import Given, Priors
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.clusters import Clusters
from fwdbwd.transitions.dynamics import as_start
from fwdbwd.transitions.matrix import given_matrix
from fwdbwd.transitions.sojourns import reachable
from fwdbwd.transitions.starts import Start

_FEWEST_FRAMES = 24  # in each of the traces of an array that is wider than it is long


class Plan(NamedTuple):
    """What a fit was asked for."""

    emission: Recipe[Any]
    n_states: int
    states: tuple[Hashable, ...] | None = None
    initial: Start | str | ArrayLike | None = None  # None for a vector to learn
    transition: Transition | None = None  # None for a matrix
    allowed: NDArray[np.bool] | None = None
    fixed: Fixed = None
    tied: Tied = None
    pseudocount: float = 0
    order_by: str | Core | None = None
    priors: Given = None
    holds_start: bool = False

    @property
    def never_returns(self) -> bool:
        """Whether some state cannot be reached from another."""
        return self.allowed is not None and not reachable(self.allowed).all()

    @property
    def clusters(self) -> Clusters | None:
        return self.initial if isinstance(self.initial, Clusters) else None

    def request(self, n_rows: int) -> sampling.Request:
        """For a sample that a search can work on."""
        inputs, essential_rows = (
            recipes.wanted(self.emission).inputs,
            partial(recipes.essential_rows, self.emission),
        )
        return sampling.Request(n_rows, inputs, essential_rows, self.never_returns)


def even_matrix(plan: Plan) -> Transition:
    possible = np.ones((plan.n_states,) * 2) if plan.allowed is None else plan.allowed * 1.0
    return given_matrix(possible / possible.sum(axis=1, keepdims=True), None)


def _refuse_traces(survey: Survey, recipe: Recipe[Any]) -> None:
    values = survey.sample.values
    shape = values.shape if isinstance(values, np.ndarray) and not survey.sample.several else ()
    if len(shape) == 2 and shape[1] > max(shape[0], _FEWEST_FRAMES) and recipe.family is not Multinomial:
        raise FwdbwdError(
            f"x has {shape[0]} steps of {shape[1]} columns, and looks like {shape[0]} sequences; "
            f"{advice_on_several()}, "
            "as in Sequences(x). If it is one sequence, say Sequences([x])"
        )


def template_for(plan: Plan, survey: Survey) -> Core:
    """A model shaped for the data, in which everything is equally likely."""
    survey.require_observations()
    _refuse_traces(survey, plan.emission)
    values = survey.sample.values
    with survey.placing_errors():
        alike = plan.clusters.alike_states if plan.clusters else None
        if alike is not None and plan.emission.family is Observed:
            emission = recipes.template(plan.emission, values, int(alike.max()) + 1).taken(alike)
        else:
            emission = recipes.template(plan.emission, values, plan.n_states)
        emission.evidence(values)
    columns = None
    if isinstance(values, Columns) and not emission.column_names and UNNAMED not in values.columns:
        columns = tuple(values.columns)
    transition = (plan.transition or even_matrix(plan)).suited_to(values)
    start = as_start(
        np.full(plan.n_states, 1 / plan.n_states) if plan.initial is None else plan.initial, transition
    )
    return Core(start, transition, emission, 1, plan.states, columns)


def objective_for(plan: Plan, template: Core, survey: Survey) -> Objective:
    template, fixed = with_zeros_ruled_out(template, plan.fixed)
    template = off_zero(template, plan.pseudocount, survey.n_counted)
    constraints = Constraints(template, fixed, plan.tied, ["initial"] if plan.holds_start else [])
    if isinstance(plan.order_by, str):  # a wrong name is refused before the search
        constraints.by_state("order_by", plan.order_by, template)
    with survey.placing_errors():
        guide = guide_for(template.emission, template.observations(survey.sample.values))
        bases = bases_for(template, survey.sample)
    known = survey.sample.known
    labelled = () if known is None else tuple(np.unique(known[known >= 0]).tolist())
    priors, least_rate = (
        Priors(constraints, plan.priors, plan.pseudocount),
        plan.pseudocount / survey.n_counted,
    )
    with survey.placing_errors():
        moves = PseudoMoves.of(template, plan.pseudocount, survey.sample)
    return Objective(constraints, guide, bases, priors, labelled, least_rate, moves)
