"""Fisher scoring, with information that is diagonal in a given basis."""

from typing import NamedTuple

from fwdbwd.kernels.jit import Floats, Ints, helper, routine


class Scoring(NamedTuple):
    """How a gradient becomes a step. The basis is a sparse matrix, given by its entries."""

    groups: Ints  # entries that are tied have the same; -1 for those that take no such step
    shares: Floats  # 1 over the size of each entry's group
    basis_rows: Ints
    basis_columns: Ints
    basis: Floats


@helper
def sum_by(labels: Ints, values: Floats, sums: Floats) -> None:
    for i in range(len(labels)):
        sums[i] = 0
    for i in range(len(labels)):
        if labels[i] >= 0:
            sums[labels[i]] += values[i]


@helper
def _spread(scoring: Scoring, factors: Floats, vector: Floats, sums: Floats, out: Floats) -> None:
    """Give each entry the sum of its group, times a factor."""
    sum_by(scoring.groups, vector, sums)
    for i, group in enumerate(scoring.groups):
        out[i] = sums[group] * factors[i] if group >= 0 else 0.0


@helper
def _multiply(rows: Ints, columns: Ints, entries: Floats, vector: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = 0
    for at in range(len(entries)):
        out[rows[at]] += entries[at] * vector[columns[at]]


@routine
def to_basis(scoring: Scoring, gradient: Floats, work: Floats) -> None:
    """Leave the gradient in the basis in work[0]. work: (3, entries)."""
    _spread(scoring, scoring.shares, gradient, work[2], work[1])
    _multiply(scoring.basis_rows, scoring.basis_columns, scoring.basis, work[1], work[0])


@routine
def step_for(scoring: Scoring, weights: Floats, gradient: Floats, work: Floats, step: Floats) -> None:
    """Fill the step in the entries that have a weight, which is 1 over the information of their group."""
    to_basis(scoring, gradient, work)
    _spread(scoring, weights, work[0], work[2], work[1])
    _multiply(scoring.basis_columns, scoring.basis_rows, scoring.basis, work[1], work[0])
    _spread(scoring, scoring.shares, work[0], work[2], work[1])
    for i in range(len(step)):
        if weights[i] > 0:
            step[i] = work[1, i]
