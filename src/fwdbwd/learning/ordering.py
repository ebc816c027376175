"""The order of a fitted model's states."""

from itertools import combinations

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import blanked
from fwdbwd.inference.core import Core
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.sampling import Survey
from fwdbwd.model import Chain
from fwdbwd.support.checks import Floats

_STAY = 0.9


def _claims(model: Core, sample: Sequences) -> Floats:
    """Each state's share of each step.

    The model's own moves might rule the data out, so plain ones stand in.
    """
    size = model.n_states
    logs = model.emission.evidence(model.observations(sample.values)).clip(-1e9)
    chain = Chain(np.full(size, 1 / size), _STAY * np.eye(size) + (1 - _STAY) / size)
    return chain.smooth(Sequences.of(logs, sample.offsets)).probs


def profiles(model: Core) -> Floats | None:
    """Each state's level and spread beside those of the others, if its family has them: (K, any).

    They stay the same when all the states drift together, as the volatility of a market does.
    """
    if not (profile := model.emission.profile()):
        return None
    levels, spreads = profile
    both = np.hstack([np.arcsinh((levels - levels.mean(axis=0)) / spreads.max(axis=0)) / 2, np.log(spreads)])
    return np.asarray(both - both.mean(axis=0))


def places_in(earlier: Core, model: Core, survey: Survey) -> Floats:
    """Keys for in_order: the earlier model's places, by profiles or else by the steps that they share."""
    from scipy.optimize import linear_sum_assignment

    now, then = profiles(model), profiles(earlier)
    if now is not None and then is not None and now.shape == then.shape:
        return np.asarray(linear_sum_assignment(now @ then.T, maximize=True)[1][:, None], np.float64)
    with survey.placing_errors():
        sample = survey.sample
        new = earlier.emission.outside(earlier.observations(sample.values))  # symbols that it never saw
        both = sample.replace(values=blanked(sample.values, new))
        overlap = np.einsum("ni,nj->ij", _claims(model, both), _claims(earlier, both))
    return np.asarray(linear_sum_assignment(overlap, maximize=True)[1][:, None], np.float64)


def in_order(model: Core, objective: Objective, keys: Floats | None = None) -> Core:
    """The model with its states in order, where no constraint tells them apart.

    keys: (K, any) numbers to sort by; by default, those of the emission's guide.
    """
    if not objective.can_reorder:
        return model
    order = np.lexsort((objective.guide.sort_keys(model.emission) if keys is None else keys).T[::-1])
    is_sorted = (order == np.arange(len(order))).all()
    if not is_sorted and objective.permits(model, order):
        model = model.taken(order)
    elif not is_sorted:
        ranks = order.argsort()
        for pair in combinations(range(model.n_states), 2):
            swap = np.arange(model.n_states)
            swap[list(pair)] = pair[::-1]
            if ranks[pair[0]] > ranks[pair[1]] and objective.permits(model, swap):
                model, ranks = model.taken(swap), ranks[swap]
    if (emission := objective.guide.tidied(model.emission)) is model.emission:
        return model
    tidied = model.replace(emission=emission)
    return tidied if objective.permits(tidied, np.arange(model.n_states)) else model
