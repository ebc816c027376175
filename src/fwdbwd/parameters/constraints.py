"""Which entries of a parameter are held still, and which share a value."""

from functools import cached_property
from typing import Any

import numpy as np

from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices, Parameter
from fwdbwd.parameters.domains import Angle, Definite, Opaque, Simplex
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

HELD = -1
UNVISITED = 1e-12  # with fewer expected steps than this, a state keeps its parameters

_RIDGE = 1e-12
_NEWTON_STEPS = 200
_RANK = 1e-12  # of the largest singular value, below which one counts as 0
_SUMS_TO_ONE = 4e-15


def group_sums(groups: Any, values: Any, n_groups: int = 0) -> Floats:
    return np.asarray(np.bincount(groups, values, n_groups), np.float64)


class Constraint:
    """One parameter's entries, flattened, in groups that each have one free value.

    labels: equal for entries that share a value, or HELD. held: the values of those that are held.
    """

    def __init__(self, name: str, parameter: Parameter, labels: Indices, held: Floats) -> None:
        self.name = name
        self.domain = parameter.domain
        self.shape = parameter.value.shape
        self.held = np.where(labels == HELD, held, 0.0)
        self.moves = labels != HELD
        own = labels[self.moves]
        are_rising = (own[1:] > own[:-1]).all()  # as they are with no ties, and then need no sorting
        self.groups = np.arange(len(own)) if are_rising else np.unique(own, return_inverse=True)[1]
        self.n_groups = int(self.groups.max(initial=-1)) + 1
        self.has_ties = self.n_groups < len(self.groups)

    @property
    def n_free(self) -> int:
        if isinstance(self.domain, Opaque):
            return self.domain.count if self.n_groups else 0
        if isinstance(self.domain, Definite):
            return int(self.n_groups * (self.shape[-1] + 1) // (2 * self.shape[-1]))
        return self.n_groups

    def _firsts(self) -> Indices:
        """An entry of each group."""
        return np.flatnonzero(self.moves)[np.unique(self.groups, return_index=True)[1]]

    def free_entries(self, stays: list[int]) -> Indices:
        """As many entries as there are free numbers, which settle the rest. stays: those best left out."""
        entries = self._firsts()
        if isinstance(self.domain, Definite):
            *_, rows, columns = np.unravel_index(entries, self.shape)
            return entries[rows >= columns]
        return entries[:0] if isinstance(self.domain, Opaque) else entries

    def sums(self, values: Any) -> Floats:
        """Over each group, of values for all the entries."""
        if np.shape(values) != self.shape:
            values = np.broadcast_to(values, self.shape)
        return group_sums(self.groups, np.ravel(values)[self.moves], self.n_groups)

    @cached_property
    def _sizes(self) -> Floats:
        return self.sums(1.0)

    def projected(self, steps: Floats) -> Floats:
        """The nearest steps that move no held entry, and tied ones alike."""
        if not self.has_ties:
            return np.where(self.moves.reshape(self.shape), steps, 0.0)
        return self.spread(self.sums(steps) / self._sizes)

    def means(self, values: Any, weights: Any = 1.0) -> Floats:
        weights = np.where(
            self.sums(weights)[self.groups] > 0, np.broadcast_to(weights, self.shape).flat[self.moves], 1
        )
        shares = weights / group_sums(self.groups, weights)[self.groups]
        flat = np.broadcast_to(values, self.shape).ravel()[self.moves]
        return group_sums(self.groups, shares * flat, self.n_groups)

    def spread(self, by_group: Floats, elsewhere: Any = 0.0) -> Floats:
        """Each group's value in all its entries."""
        flat = np.empty(self.moves.shape)
        flat[:] = elsewhere
        flat[self.moves] = by_group[self.groups]
        return flat.reshape(self.shape)

    def pooled(self, best: Floats, weights: Any) -> Floats:
        """The values that keep to the constraint, and are nearest to the best ones by these weights."""
        if not self.has_ties:
            return np.where(self.moves, np.ravel(best), self.held).reshape(self.shape)
        if isinstance(self.domain, Angle):
            turns = np.arctan2(self.means(np.sin(best), weights), self.means(np.cos(best), weights))
            return self.spread(turns, self.held)
        return self.spread(self.means(best, weights), self.held)

    def nearest(self, value: Floats) -> Floats:
        return self.pooled(value, 1.0)

    @np.errstate(invalid="ignore")
    def holds_for(self, value: Floats) -> bool:
        if value.shape != self.shape:
            return False
        kept = self.pooled(value, 1.0)
        return bool(((value == kept) | (abs(value - kept) <= 1e-12 * abs(kept))).all())

    def least_squares(self, designs: Floats, targets: Floats) -> Floats:
        """The steps, (K, Q), that bring designs[k] @ steps[k] nearest to targets[k] over all the states."""
        moves = self.moves.reshape(len(designs), -1)
        if not self.has_ties:
            return solve_least_squares(designs * moves[:, None], targets)
        from scipy import linalg, sparse
        from scipy.sparse.csgraph import connected_components

        states, terms = np.nonzero(moves)
        members = sparse.csr_array((np.ones(len(states)), (states, self.groups)), (len(moves), self.n_groups))
        # States that no tie joins, as those of two models in a batch, are solved apart.
        _, clumps = connected_components(members @ members.T)
        steps = np.zeros(self.n_groups)
        for clump in np.unique(clumps[states]):
            is_own = clumps[states] == clump
            own, places = np.unique(states[is_own], return_inverse=True)
            groups, columns = np.unique(self.groups[is_own], return_inverse=True)
            stacked = np.zeros((len(groups), len(own), targets.shape[1]))
            np.add.at(stacked, (columns, places), designs[states[is_own], :, terms[is_own]])
            design = stacked.reshape(len(groups), -1).T
            norms, is_used = _column_norms(design)[0], design.any(axis=1)
            scaled, wanted = design[is_used] / norms, targets[own].ravel()[is_used]
            if is_used.any():
                steps[groups] = (
                    linalg.lstsq(scaled, wanted, _RANK, check_finite=False, lapack_driver="gelsy")[0] / norms
                )
        return self.spread(steps).reshape(moves.shape)


def _column_norms(designs: Floats) -> Floats:
    norms = np.linalg.norm(designs, axis=-2, keepdims=True)
    return np.where(norms == 0, np.inf, norms)


def solve_least_squares(designs: Floats, targets: Floats) -> Floats:
    """The shortest solutions, with the columns scaled alike so that their units do not matter."""
    norms = _column_norms(designs)
    return np.asarray((np.linalg.pinv(designs / norms, _RANK) @ targets[..., None] / norms.mT)[..., 0])


class Shares(Constraint):
    """A constraint on probabilities, whose rows must also sum to 1."""

    def __init__(self, name: str, parameter: Parameter, labels: Indices, held: Floats) -> None:
        assert isinstance(parameter.domain, Simplex)
        self.all_rows = parameter.domain.row_numbers(parameter.value)
        held = np.where(labels == HELD, held, 0.0)
        room = 1 - group_sums(self.all_rows, held)
        # What is fixed may leave nothing for the rest of its row, and so for what is tied to that.
        squeezed = np.isin(labels, labels[(room < _SUMS_TO_ONE)[self.all_rows]])
        labels = np.where(squeezed, HELD, labels)
        closed = group_sums(self.all_rows, labels != HELD) == 0
        sums = np.where(closed, 1 - room, 1)
        divisors = checks.row_divisors(
            f"fixed {name}",
            sums if len(sums) > 1 else sums[0],
            lambda: group_sums(self.all_rows, checks.rounding_errors(held)).squeeze(),
        )
        super().__init__(name, parameter, labels, held / np.atleast_1d(divisors)[self.all_rows])
        self.rows = self.all_rows[self.moves]
        self.room = np.where(closed, 0, room)

    @cached_property
    def _members(self) -> Any:
        """How many entries of each row are in each group."""
        from scipy import sparse

        shape = len(self.room), self.n_groups
        return sparse.csr_array((np.ones(len(self.rows)), (self.rows, self.groups)), shape)

    def _balanced(self, probs: Floats, excess: Floats) -> Floats:
        """The change in the groups' logarithms that takes this excess out of each row, to first order."""
        from scipy.sparse import diags_array, linalg

        curvature = self._members * probs @ self._members.T
        # Tied rows make it singular. What the ridge lets through, the members turn into 0.
        ridge = diags_array(np.where(curvature.diagonal() > 0, _RIDGE * curvature.diagonal(), 1))
        return np.asarray(-self._members.T @ linalg.spsolve(curvature + ridge, excess))

    def normalised(self, odds: Floats) -> Floats:
        """Each group's probability: its odds, times a factor for each of the rows that it is in."""
        if not self.has_ties:
            flat = odds[self.groups]
            scaled = np.empty(self.n_groups)
            scaled[self.groups] = flat * self.room[self.rows] / group_sums(self.rows, flat)[self.rows]
            return scaled
        probs = odds
        for _ in range(_NEWTON_STEPS):
            excess = group_sums(self.rows, probs[self.groups], len(self.room)) - self.room
            if abs(excess).max() <= _SUMS_TO_ONE:
                return probs
            step = self._balanced(probs, excess)
            probs = probs * np.exp(step / max(abs(step).max() / 2, 1))
        if abs(excess).max() <= 1e-12:
            return probs
        raise FwdbwdError(f"what is fixed and tied in {self.name} leaves no way for every row to sum to 1")

    def references(self, probs: Floats) -> Indices:
        """The largest groups that between them take up whatever the others leave."""
        if self.has_ties:
            from scipy.linalg import qr

            members = self._members.toarray()
            order = qr(members * np.maximum(probs, 1e-6), mode="r", pivoting=True)[1]
            return np.asarray(order[: np.linalg.matrix_rank(members)], np.intp)
        rising = probs[self.groups].argsort(kind="stable")
        largest = np.full(len(self.room), HELD)
        largest[self.rows[rising]] = self.groups[rising]
        return np.asarray(largest[largest != HELD])

    @property
    def n_free(self) -> int:
        return self.n_groups - len(self.references(np.ones(self.n_groups)))

    def free_entries(self, stays: list[int]) -> Indices:
        entries = self._firsts()
        return np.delete(entries, self.references(np.where(np.isin(entries, stays), 1.0, 0.5)))

    def gradient(self, probs: Floats, counts: Floats) -> Floats:
        """From each group's count, the gradient for the logarithm of its odds."""
        totals = group_sums(self.rows, counts[self.groups], len(self.room))
        if self.has_ties:
            return np.asarray(counts + probs * self._balanced(probs, totals))
        expected = np.empty(self.n_groups)
        expected[self.groups] = probs[self.groups] * totals[self.rows] / self.room[self.rows]
        return counts - expected

    def log_volume(self, value: Floats) -> tuple[float, Floats]:
        """That of the probabilities for a unit of their log-odds, and its gradient as counts."""
        if not self.has_ties:
            return float(np.log(value.ravel()[self.moves]).sum()), self.moves.reshape(self.shape) * 1.0
        probs, members = self.means(value), self._members.toarray()
        basis = np.linalg.svd(members)[2][: np.linalg.matrix_rank(members)]
        curvature = basis * probs @ basis.T
        slopes = 1 - probs * (basis * np.linalg.solve(curvature, basis)).sum(axis=0)
        return float(np.log(probs).sum() - np.linalg.slogdet(curvature)[1]), self.spread(slopes / self._sizes)

    def from_counts(self, counts: Floats, current: Floats) -> Floats:
        """The likeliest probabilities; if ties join rows that are unlike, nearly so."""
        totals = group_sums(self.rows, counts.ravel()[self.moves], len(self.room))
        exposures = group_sums(
            self.groups, (totals / np.maximum(self.room, 1e-300))[self.rows], self.n_groups
        )
        odds = np.where(
            exposures > UNVISITED, self.sums(counts) / np.maximum(exposures, UNVISITED), self.means(current)
        )
        return self.spread(self.normalised(np.maximum(odds, 1e-300) if self.has_ties else odds), self.held)

    def nearest(self, value: Floats) -> Floats:
        return self.from_counts(np.maximum(value, 1e-9), value)
