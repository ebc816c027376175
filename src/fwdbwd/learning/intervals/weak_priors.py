"""Proper priors on the data's scale, for the parameters that were given none. They treat the states alike."""

from typing import Any

import numpy as np
import scipy

from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.points import units_in
from fwdbwd.learning.objective import Objective
from fwdbwd.parameters.declarations import Key
from fwdbwd.parameters.domains import Definite, Link, Simplex
from fwdbwd.parameters.part import leaf, values_of
from fwdbwd.parameters.priors import Priors
from fwdbwd.support.checks import Floats

_WIDTH = 2.5  # of a prior, in the spreads of the data
_RUNAWAY = 5.0  # units, beyond which a logarithm or a log-odds says nothing of the scale


def _normal(objective: Objective, model: Core, key: Key) -> tuple[Floats, Floats]:
    """The centre and the deviation for each entry, on its link's scale."""
    parameter, constraint = objective.layout.parameters[key], objective.constraints.of(key)
    is_held, states = (
        ~constraint.moves.reshape(constraint.shape),
        tuple(range(min(parameter.state_axes, len(constraint.shape)))),
    )
    own = leaf(units_in(model), key)
    own = objective.scales.units.get(key) if own is None else own
    linked, units = (
        parameter.domain.link.of(values_of(model)[key]),
        np.ones(constraint.shape) * (1 if own is None else own),
    )
    linked = np.ma.array(linked, mask=is_held)
    if parameter.domain.link is Link.LOG:
        linked = np.ma.maximum(linked, linked.max() - 2 * _RUNAWAY)
    centres = linked.mean(axis=states, keepdims=True)
    if (basis := objective.scales.bases.get(key)) is not None:
        units = units * np.linalg.norm(basis, axis=0)
        if own is None:
            linked = linked.clip(-_RUNAWAY * units, _RUNAWAY * units)
        centres = linked.mean(axis=states, keepdims=True) * (np.arange(len(basis)) == 0)
    deviations = _WIDTH * np.ma.sqrt((units**2 + (linked - centres) ** 2).mean(axis=states, keepdims=True))
    ones = np.ones(constraint.shape)
    return np.ma.filled(centres, 0) * ones, np.ma.filled(deviations, 1) * ones


def _weak(objective: Objective, model: Core, key: Key, name: str) -> Any:
    domain, stats = objective.layout.parameters[key].domain, scipy.stats
    if isinstance(domain, Simplex):
        return 1
    if isinstance(domain, Definite):
        variances = values_of(model)[key].diagonal(0, -2, -1)
        return stats.invwishart(variances.shape[-1] + 1, np.diag(np.atleast_2d(variances).min(axis=0)))
    if domain.link in (Link.LOGIT, Link.ANGLE):
        return stats.beta(1, 1) if domain.link is Link.LOGIT else stats.uniform(-np.pi, 2 * np.pi)
    both = np.reshape(_normal(objective, model, key), (2, -1))
    sizes = {each: own.value.size for each, own in objective.constraints.parameters.items()}
    named = objective.constraints.as_named(
        "priors", name, lambda each: both if each == key else np.ones((2, sizes[each])), 1
    )
    centres, deviations = np.nan_to_num(named, nan=1)
    return (
        stats.lognorm(deviations, scale=np.exp(centres))
        if domain.link is Link.LOG
        else stats.norm(centres, deviations)
    )


def completed(objective: Objective, model: Core) -> Priors:
    """The objective's priors, and weak ones around a fitted model for the rest."""
    priors = objective.priors.copied(objective.constraints, set(model.children()))
    for key in objective.layout.spans:
        for name in objective.constraints.names_of(key):
            if priors.lacks(key):
                given = dict(priors.texts)
                priors.add(name, _weak(objective, model, key, name), key)
                text = f"{priors.texts[name]}, by default"
                priors.texts[name] = f"{given[name]}; {text}" if name in given else text
    return priors
