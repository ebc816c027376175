"""From the matrix that a search finds to the kind of transition that the fit was asked for."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.climbing.weighted import transition_for
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.ordering import in_order
from fwdbwd.learning.sampling import typical_inputs
from fwdbwd.learning.search.matching import generating_orders, improved_by_swaps
from fwdbwd.parameters.coordinates import Scales
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition

_SHUFFLES = 6
_REORDERINGS = 3
_NO_GAIN = 1e-6  # of a score that is about the number of states


def _like_matrix(objective: Objective, shares: Floats, covariates: Floats) -> Transition:
    """The template's kind of transition, as near as it can come to these (K, K) shares of the moves."""
    template = objective.template
    transition = template.transition
    if guessed := transition.guessed(shares, covariates):
        return guessed
    moves = np.tile(transition.graph.gather(shares), (len(covariates), 1))
    bases = {key[1:]: basis for key, basis in objective.scales.bases.items() if key[0] == "transition"}
    return transition_for(transition, covariates, moves, Scales(bases=bases))


def _better_order(
    model: Core, rules: Objective, transition: Transition, shares: Floats, covariates: Floats
) -> Indices | None:
    """Levels on a ladder, for one, mean something by their numbers, of which the search knew nothing."""

    def suitability(order: Indices) -> float:
        ordered = transition.taken(order)
        moves = ordered.graph.gather(shares[np.ix_(order, order)])
        return float(np.maximum(ordered.weights(covariates).logs, -1e3).mean(axis=0) @ moves)

    def score(order: Indices) -> float:
        return suitability(order) if rules.permits(model, order) else -np.inf

    size = model.n_states
    if size == 1 or not rules.can_reorder:
        return None
    present = suitability(np.arange(size))
    if all(abs(suitability(order) - present) < _NO_GAIN for order in generating_orders(size)):
        return None
    rng = np.random.default_rng(0)
    orders = [np.arange(size), *(rng.permutation(size) for _ in range(_SHUFFLES))]
    best = max((improved_by_swaps(score, order) for order in orders), key=score)
    return best if score(best) > present + _NO_GAIN else None


def _order_of_direct_moves(model: Core, rules: Objective, allowed: Any, shares: Floats) -> Indices:
    """Between two rows there may be several moves. Those that need only one should be the commonest."""

    def score(order: Indices) -> float:
        return -shares[np.ix_(order, order)][~allowed].sum() if rules.permits(model, order) else -np.inf

    order = np.arange(model.n_states)
    return improved_by_swaps(score, order) if rules.can_reorder else order


def mean_matrix(transition: Transition, sample: Sequences) -> Floats:
    return transition.mean_matrix(typical_inputs(transition, sample))


def transition_like(objective: Objective, counts: Floats, sample: Sequences) -> Transition:
    """The template's kind of transition, for about these (K, K) counts of moves."""
    template = objective.template
    shares = counts / counts.sum(axis=1, keepdims=True)
    return _like_matrix(objective, shares, typical_inputs(template.transition, sample))


def with_wanted_transition(model: Core, run: Run, objective: Objective, sample: Sequences) -> Core:
    """model: the run's, with a Matrix. Its states may come back in another order."""
    template = objective.template
    covariates = typical_inputs(template.transition, sample)
    if not len(covariates):
        return model.replace(transition=template.transition)
    visits = run.occupancy + 1
    shares = (visits / visits.mean())[:, None] * model.transition.given
    if not template.transition.is_markov_chain and run.objective.can_reorder:
        ordered = in_order(model, run.objective)  # a list of laws is for the states in their usual order
        return ordered.replace(transition=_like_matrix(objective, ordered.transition.given, covariates))
    if model.emission.state_names or not template.transition.is_markov_chain:
        return model.replace(transition=_like_matrix(objective, shares, covariates))
    allowed = template.transition.allowed
    if allowed is not None and not np.array_equal(allowed, np.asarray(template.transition.between_rows)):
        best = _order_of_direct_moves(model, run.objective, allowed, shares)
        transition = _like_matrix(objective, shares[np.ix_(best, best)], covariates)
        return model.taken(best).replace(transition=transition)
    transition = _like_matrix(objective, shares, covariates)
    for _ in range(_REORDERINGS):
        order = _better_order(model, run.objective, transition, shares, covariates)
        if order is None:
            break
        model = model.taken(order)
        shares = shares[np.ix_(order, order)]
        transition = _like_matrix(objective, shares, covariates)
    return model.replace(transition=transition)


def as_held(run: Run, objective: Objective, sample: LocalCorpus) -> Iterator[Core]:
    """The run's model with its states in the order that best suits what is held, if anything is.

    The search had a free matrix and start, and so knew nothing of the values that are held in the real ones.
    """
    template = objective.template
    unseen = objective.constraints.held_keys - run.objective.constraints.held_keys
    if not (unseen and run.objective.can_reorder) or template.emission.state_names:
        return
    covariates = typical_inputs(template.transition, sample.data)
    shares = (run.occupancy + 1)[:, None] / (run.occupancy + 1).mean() * run.model.transition.given

    def in_this(order: Indices) -> Core:
        transition = _like_matrix(objective, shares[np.ix_(order, order)], covariates)
        moved = run.model.taken(order).replace(start=template.start, transition=transition)
        return objective.constrained(moved)

    def score(order: Indices) -> float:
        try:
            return sample.score(in_this(order)) if run.objective.permits(run.model, order) else -np.inf
        except FwdbwdError:  # what is held rules the data out in this order
            return -np.inf

    if len(covariates):
        yield in_this(improved_by_swaps(score, np.arange(template.n_states)))
