"""The scales along which a climb moves, and its plain step: EM's, or else one of Fisher scoring.

A probability moves along its root, where a peak at 0 is an ordinary one and no step makes it negative.
"""

from collections.abc import Container, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fwdbwd.emissions.normal_forms import safe_covariances
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels import axes as kernels
from fwdbwd.kernels.scoring import Scoring
from fwdbwd.kernels.secants import GRADIENT, WEIGHT
from fwdbwd.learning.climbing.points import Points
from fwdbwd.parameters.constraints import Shares
from fwdbwd.parameters.coordinates import Scales
from fwdbwd.parameters.declarations import Indices, Key
from fwdbwd.parameters.domains import Coefficients, Definite, Link, Positive, Simplex
from fwdbwd.parameters.layout import Layout
from fwdbwd.parameters.part import Part
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.base import Transition

_KINDS = {Link.ANGLE: kernels.ANGLE, Link.LOG: kernels.LOG, Link.LOGIT: kernels.ARCSINE}
_LONGEST_LEAP = 0.25  # in a logarithm; a longer one could pass a sound peak, and land on the slope of a spike
_LONGEST_STEP = 1.0  # in a root or an angle, where there is no update to fall back on
_LONGEST_SCORING = 3.0  # in units
_LEAST_SUPPORT = 0.002  # as a share of the steps, so that no step is wild for want of data
_ROOT_INFORMATION = 4.0  # of one step, whatever the probability


class Axes:
    """by_update: the parameters whose plain step is EM's."""

    def __init__(self, layout: Layout[Any], scales: Scales, by_update: Container[Key]) -> None:
        self.layout = layout
        self._scales = scales
        self._scored = [key for key in layout.spans if key not in by_update]
        self.is_monotone = not self._scored  # whether a plain step always gains
        size = layout.size
        self._entries = kernels.Entries(
            np.full(size, kernels.PLAIN), np.full(size, -1), np.zeros(size), np.full(size, np.inf)
        )
        self._tied_shares: list[tuple[slice, Shares]] = []
        self._matrices: list[Key] = []
        for key in layout.spans:
            self._describe(key)
        kinds = self._entries.kinds
        self.are_angles = kinds == kernels.ANGLE
        self.longest = (
            np.where(kinds == kernels.LOG, _LONGEST_LEAP, np.inf)
            if self.is_monotone
            else np.where(np.isin(kinds, (kernels.PLAIN, kernels.LOG)), np.inf, _LONGEST_STEP)
        )

    def _describe(self, key: Key) -> None:
        kinds, rows, least, most = self._entries
        span, parameter = self.layout.spans[key], self.layout.parameters[key]
        domain, constraint = parameter.domain, self.layout.constraints.of(key)
        kind = kernels.ROOT if isinstance(domain, Simplex) else _KINDS.get(domain.link, kernels.PLAIN)
        kinds[span] = np.where(constraint.moves, kind, kernels.HELD)
        if isinstance(constraint, Shares) and constraint.has_ties:
            self._tied_shares.append((span, constraint))
        elif isinstance(constraint, Shares):
            rows[span][constraint.moves] = span.start + constraint.rows
        elif isinstance(domain, Positive):
            floors = self._scales.floors.get(key, domain.least)
            least[span], most[span] = np.broadcast_to(floors, parameter.value.shape).ravel(), domain.most
        elif isinstance(domain, Definite):
            self._matrices.append(key)

    def _basis_of(self, key: Key) -> Iterator[tuple[Indices, Indices, Floats]]:
        """Its entries of a matrix whose rows are directions that the data informs about independently."""
        parameter, constraints = self.layout.parameters[key], self.layout.constraints
        entries = self.layout.spans[key].start + parameter.entries
        domain = parameter.domain
        if isinstance(domain, Coefficients) and key in self._scales.bases:
            basis = self._scales.bases[key]
            rows, columns = basis.nonzero()
            yield entries[..., rows], entries[..., columns], basis[rows, columns]
            return
        yield entries, entries, np.ones(1)
        other = *key[:-1], getattr(domain, "against", None)
        if other in self._scored and not {key, other} & constraints.imposed.keys():
            others = self.layout.spans[other].start + self.layout.parameters[other].entries
            if isinstance(self.layout.parameters[other].domain, Coefficients):
                others = others[..., 0]  # the intercepts of its logarithm
            if others.shape == entries.shape:
                yield entries, others, -np.ones(1)

    @cached_property
    def scoring(self) -> Scoring:
        groups = np.full(self.layout.size, -1)
        for key in self._scored:
            span, constraint = self.layout.spans[key], self.layout.constraints.of(key)
            groups[span][constraint.moves] = span.start + constraint.groups
        blocks = [np.broadcast_arrays(*block) for key in self._scored for block in self._basis_of(key)]
        blocks.append((groups[:0], groups[:0], np.empty(0)))  # there may be no other
        rows, columns, basis = (np.concatenate(own, axis=None) for own in zip(*blocks, strict=True))
        return Scoring(groups, 1 / np.bincount(groups + 1)[groups + 1], rows, columns, basis)

    def _owner(self, key: Key) -> tuple[Part, Indices]:
        """The part that has the parameter, and which of the model's states it has."""
        part, states = self.layout.template, np.arange(self.layout.template.n_states)
        for name in key[:-1]:
            own = part.states_of.get(name)
            part, states = part.children()[name], states if own is None else states.take(own, mode="clip")
        return part, states

    @cached_property
    def _informants(self) -> tuple[Indices, Floats, Floats]:
        """For each entry: which count has the steps that tell of it, their information, and its usual unit.

        The counts are those of each state's steps, their mean, the sequences, and then each link's moves.
        """
        size, scales = self.layout.template.n_states, self._scales
        sources, weights, units = np.full(self.layout.size, size), *np.ones((2, self.layout.size))
        for key in self._scored:
            span, parameter = self.layout.spans[key], self.layout.parameters[key]
            shape, domain = parameter.value.shape, parameter.domain
            part, states = self._owner(key)
            rows = domain.row_numbers(parameter.value) if isinstance(domain, Simplex) else None
            if key[0] == "start":
                sources[span] = size + 1
            elif rows is not None and rows.max() + 1 == len(states):
                sources[span] = states[rows]
            elif isinstance(part, Transition) and parameter.state_axes == 2 and shape[:2] == (size, size):
                links = part.graph.scatter(np.arange(part.graph.n_links, dtype=float))
                sources[span] = size + 2 + links.repeat(parameter.value.size // size**2)
            elif parameter.state_axes == 1 and shape[0] == len(states):
                sources[span] = states.repeat(parameter.value.size // len(states))
            elif not parameter.state_axes:
                weights[span] = len(states)
            weights[span] *= _ROOT_INFORMATION if domain.link is Link.LOGIT else scales.curvatures.get(key, 1)
            units[span] = np.broadcast_to(scales.units.get(key, 1.0), shape).ravel()
        return sources, weights, units

    def _information(self, found: Points, units: Floats) -> Floats:
        sources, weights, _ = self._informants
        first, links, steps = found.first, found.links, found.steps
        totals = steps.sum(axis=1, keepdims=True)
        counts = np.maximum(
            np.hstack([steps, totals / steps.shape[1], totals, links]), _LEAST_SUPPORT * totals
        )
        counts[:, steps.shape[1] + 1] = first.sum(axis=1)
        return np.asarray(counts.take(sources, axis=1, mode="clip") * weights / units**2)

    def _as_matrices(self, key: Key, rows: Floats) -> Floats:
        return rows[:, self.layout.spans[key]].reshape(len(rows), *self.layout.parameters[key].value.shape)

    @np.errstate(all="ignore")
    def points(self, found: Points) -> Floats:
        """(M, 4, entries): each model's place, gradient along the axes, plain step and weights."""
        values, gradients = found.values, found.gradient
        if self._tied_shares:
            gradients = gradients.copy()
        for span, shares in self._tied_shares:
            for own, gradient in zip(values[:, span], gradients[:, span], strict=True):
                probs, counts = (each.reshape(shares.shape) for each in (own, gradient))
                if np.isfinite(counts).all():
                    slopes = shares.gradient(shares.means(probs), shares.sums(counts))
                    gradient[:] = shares.spread(slopes / shares.sums(1.0)).ravel()
        points, work = np.zeros((len(values), 4, values.shape[1])), np.empty((4, values.shape[1]))
        kernels.to_points(self._entries, values, gradients, found.updated, work, points)
        if self._scored:
            gradients = points[:, GRADIENT].copy()
            units = np.where(np.isnan(found.units), self._informants[2], found.units)
            limits = _LONGEST_SCORING * units
            for key in self._matrices:  # in this metric, a step of scoring is EM's
                matrices = self._as_matrices(key, values)
                natural = 2 * matrices @ self._as_matrices(key, gradients) @ matrices
                gradients[:, self.layout.spans[key]] = natural.reshape(len(values), -1)
                limits[:, self.layout.spans[key]] = np.inf
            kernels.score(self.scoring, gradients, self._information(found, units), limits, work, points)
            for key in self._matrices:
                points[:, WEIGHT, self.layout.spans[key]] = 0
        return points

    @np.errstate(all="ignore")
    def moved(self, values: Floats, steps: Floats) -> Floats:
        """The values after these steps. A row is NaN if they lead to no model."""
        moved = np.empty_like(values)
        kernels.move(self._entries, values, steps, np.empty((3, values.shape[1])), moved)
        return self._restored(moved, values) if self._tied_shares or self._matrices else moved

    def _restored(self, moved: Floats, before: Floats) -> Floats:
        """The rows, brought back to the constraints that bind several entries at once."""
        try:
            for span, shares in self._tied_shares:
                for row in moved[:, span]:
                    odds = np.maximum(shares.means(row.reshape(shares.shape)), 1e-300)
                    row[:] = shares.spread(shares.normalised(odds), shares.held).ravel()
            for key in self._matrices:
                new, old = self._as_matrices(key, moved), self._as_matrices(key, before)
                floors = np.broadcast_to(np.sqrt(self._scales.floors.get(key, 1e-300)), new.shape[-1])
                safe = map(self.layout.constraints.of(key).nearest, safe_covariances(new, old, floors))
                moved[:, self.layout.spans[key]] = np.reshape([*safe], (len(moved), -1))
        except (FwdbwdError, np.linalg.LinAlgError):
            if len(moved) == 1:
                return np.full(moved.shape, np.nan)
            return np.vstack([*map(self._restored, moved[:, None], before[:, None])])
        return moved
