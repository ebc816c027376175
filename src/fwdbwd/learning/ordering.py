"""The order of a fitted model's states."""

from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.inference.core import Core
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.result import Fit
from fwdbwd.learning.sampling import Survey
from fwdbwd.model import HMM
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

OrderBy: TypeAlias = str | HMM[Any] | Fit[Any] | None


def checked_order(order_by: OrderBy, n_states: int) -> str | Core | None:
    if order_by is None or isinstance(order_by, str):
        return order_by
    model = order_by.model if isinstance(order_by, Fit) else order_by
    if not isinstance(model, HMM):
        raise FwdbwdError(
            f"{argument('order_by')} is {checks.show(order_by)}; it must be a parameter's name, or a model"
        )
    if model.n_states != n_states:
        raise FwdbwdError(f"{argument('order_by')} has {model.n_states} states, and the fit {n_states}")
    return model.core


def _claims(model: Core, values: Any) -> Floats:
    """Each state's share of each step by its emission alone, scaled so that a state's column has length 1."""
    logs = model.emission.evidence(model.observations(values)).clip(-1e300)
    shares = np.exp(logs - logs.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    return np.asarray(shares / np.maximum(np.linalg.norm(shares, axis=0), 1e-300))


@np.errstate(under="ignore")
def places_in(earlier: Core, model: Core, survey: Survey) -> Floats:
    """Keys for in_order: for each state, the earlier model's state that claims the same steps."""
    from scipy.optimize import linear_sum_assignment

    with survey.placing_errors():
        overlap = np.einsum(
            "ni,nj->ij", _claims(model, survey.sample.values), _claims(earlier, survey.sample.values)
        )
    return np.asarray(linear_sum_assignment(overlap, maximize=True)[1][:, None], np.float64)


def in_order(model: Core, objective: Objective, keys: Floats | None = None) -> Core:
    """The model with its states in order, where no constraint tells them apart.

    keys: (K, any) numbers to sort by; by default, those of the emission's guide.
    """
    if not objective.can_reorder:
        return model
    order = np.lexsort((objective.guide.sort_keys(model.emission) if keys is None else keys).T[::-1])
    if objective.permits(ordered := model.taken(order)):
        model = ordered
    else:
        ranks = order.argsort()
        for pair in combinations(range(model.n_states), 2):
            swap = np.arange(model.n_states)
            swap[list(pair)] = pair[::-1]
            if ranks[pair[0]] > ranks[pair[1]] and objective.permits(swapped := model.taken(swap)):
                model, ranks = swapped, ranks[swap]
    tidied = model.replace(emission=objective.guide.tidied(model.emission))
    return tidied if tidied.emission is model.emission or objective.permits(tidied) else model
