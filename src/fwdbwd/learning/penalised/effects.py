"""The penalised coefficients of a model, as arrays.

Those that are columns of a design are dense, and lie in one vector. The subjects' have a row for each.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from fwdbwd.data.design import require_covariates
from fwdbwd.data.sequences import Sequences, as_sequences
from fwdbwd.data.values import concatenate
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.climbing.points import units_in
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.penalised.blocks import Block, channels_of, with_codings
from fwdbwd.learning.sampling import stretches
from fwdbwd.parameters.coordinates import whitening
from fwdbwd.parameters.declarations import Indices, Quantity
from fwdbwd.parameters.part import as_tree, leaf, values_of
from fwdbwd.support.checks import Floats

MOST_DENSE = 600
_MEASURED_ROWS = 1 << 16


class Pair(NamedTuple):
    """Numbers for the dense coefficients, (m,), and for the subjects' effects, (subjects, q)."""

    dense: Floats
    own: Floats

    def plus(self, other: "Pair", times: float = 1) -> "Pair":
        return Pair(self.dense + times * other.dense, self.own + times * other.own)

    def flat(self) -> Floats:
        return np.concatenate(self, axis=None)


def reader(data: Sequences) -> Any:
    return lambda source: require_covariates(data.values, (source,))[source][:]


class Effects:
    """An effect is a factor of its block's covariance times standard normals.

    The roots are the lower triangles of those factors, in units in which about 1 is usual. They may be 0.
    """

    def __init__(self, model: Core, objective: Objective, blocks: list[Block], corpus: Corpus) -> None:
        is_local = isinstance(corpus, LocalCorpus)
        values = None if is_local else concatenate(corpus.take(stretches(corpus.n_rows, _MEASURED_ROWS)))
        data = corpus.layout if is_local else as_sequences(values)
        self.blocks, self.layout = blocks, objective.layout
        by_subject = [block for block in blocks if block.is_by_subject]
        self.channels = channels_of(by_subject)
        self.subjects = by_subject[0].factor.levels_in(reader(data)) if by_subject else []
        self.places: list[
            Indices
        ] = []  # of each block: (units, slopes) among the dense, or (slopes,) in a row
        self._bases: list[Floats] = []
        self.n_dense = self.n_own = 0
        entries, sources = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
        for block in blocks:
            width = len(block.slopes)
            self._bases.append(_basis(block, model, objective, data))
            if block.is_by_subject:
                self.places.append(self.n_own + np.arange(width))
                self.n_own += width
                continue
            if block.key not in self.layout.spans:
                raise FwdbwdError(
                    f"{block.term.penalty} needs an intercept or another term to be learnt beside it"
                )
            places = self.n_dense + np.arange(block.entries.shape[1])
            self.places.append(places.reshape(-1, width))
            self.n_dense += len(places)
            entries.append(self.layout.spans[block.key].start + block.entries.ravel())
            sources.append(np.tile(places, len(block.entries)))
        if self.n_dense > MOST_DENSE:
            raise FwdbwdError(
                f"smooths, and effects of groups other than subjects, may have {MOST_DENSE} coefficients in "
                f"all; these have {self.n_dense:,}, so tie them or use fewer knots"
            )
        self.entries, self.sources = np.concatenate(entries), np.concatenate(sources)
        self._triangles = [np.tril_indices(len(block.slopes)) for block in blocks]
        self.are_diagonal = np.concatenate([rows == columns for rows, columns in self._triangles])
        self.n_roots = len(self.are_diagonal)
        self.model = self._switched_on(model)

    def by_subject(self) -> list[tuple[Block, Indices, int]]:
        """Each such block, with its places and its channel."""
        own = [pair for pair in zip(self.blocks, self.places, strict=True) if pair[0].is_by_subject]
        return [(*pair, channel) for pair, channel in zip(own, self.channels, strict=True)]

    def _switched_on(self, model: Core) -> Core:
        """With each channel added to its cells."""
        values = {block.key: values_of(model)[block.key].copy() for block, _, _ in self.by_subject()}
        for block, _, channel in self.by_subject():
            if channel >= block.entries.shape[1]:
                raise FwdbwdError(f"this model was fitted with {block.term.penalty} tied, so tie it again")
            values[block.key].flat[block.entries] = np.arange(block.entries.shape[1]) == channel
        return model.with_values(as_tree(values))

    def zeros(self) -> Pair:
        return Pair(np.zeros(self.n_dense), np.zeros((len(self.subjects), self.n_own)))

    def pair(self, flat: Floats) -> Pair:
        return Pair(flat[: self.n_dense], flat[self.n_dense :].reshape(len(self.subjects), self.n_own))

    def triangles(self, roots: Floats) -> list[Floats]:
        found, ends = [], np.cumsum([len(rows) for rows, _ in self._triangles])
        for places, own, basis in zip(self._triangles, np.split(roots, ends[:-1]), self._bases, strict=True):
            found.append(np.zeros(basis.shape))
            found[-1][places] = own
        return found

    def roots(self, triangles: list[Floats]) -> Floats:
        return np.concatenate([each[places] for each, places in zip(triangles, self._triangles, strict=True)])

    def factors(self, roots: Floats) -> list[Floats]:
        return [basis @ each for basis, each in zip(self._bases, self.triangles(roots), strict=True)]

    def maps(self, roots: Floats) -> Pair:
        """The matrices that make effects of standard normals: (m, m), and (q, q) for every subject."""
        dense, own = [np.empty((0, 0))], [np.empty((0, 0))]
        for block, places, factor in zip(self.blocks, self.places, self.factors(roots), strict=True):
            (own if block.is_by_subject else dense).extend([factor] * (places.size // len(factor)))
        return Pair(scipy.linalg.block_diag(*dense), scipy.linalg.block_diag(*own))

    def units_of(self, pair: Pair) -> list[Floats]:
        """Each block's numbers, (units, slopes)."""
        pairs = zip(self.blocks, self.places, strict=True)
        return [pair.own[:, places] if block.is_by_subject else pair.dense[places] for block, places in pairs]

    def slopes_of_roots(self, slopes: Pair, normals: Pair) -> Floats:
        """From the gradient for the effects."""
        each = zip(self._bases, self.units_of(slopes), self.units_of(normals), strict=True)
        return self.roots([basis.T @ own.T @ standard for basis, own, standard in each])

    def with_dense(self, row: Floats, dense: Floats) -> Floats:
        filled = row.copy()
        filled[self.entries] = dense[self.sources]
        return filled

    def with_own(self, model: Core, own: Floats) -> Core:
        """The model with these subjects' effects in its formulas."""
        tables: dict[Any, dict[str, Any]] = {}
        for block, places, channel in self.by_subject():
            empty = np.zeros((len(own), block.entries.shape[1], len(places)))
            tables.setdefault(block.term.coding, {}).setdefault(block.term.penalty, empty)[:, channel] = own[
                :, places
            ]
        new = {
            coding: coding.with_states(
                {name: {"levels": self.subjects, "effects": each.tolist()} for name, each in by_name.items()}
            )
            for coding, by_name in tables.items()
        }
        return with_codings(model, new) if new else model

    def quantities(self, roots: Floats) -> list[Quantity]:
        merged: dict[str, Quantity] = {}
        for block, factor in zip(self.blocks, self.factors(roots), strict=True):
            for row in block.rows(factor @ factor.T, len(self.model.all_states)):
                merged[row.label] = row._replace(
                    values=np.fmax(row.values, merged.get(row.label, row).values)
                )
        return list(merged.values())


def _basis(block: Block, model: Core, objective: Objective, data: Sequences) -> Floats:
    """Effects that each move the linear predictor by about as much as one step of data can."""
    units = leaf(units_in(model), block.key)
    units = objective.scales.units.get(block.key, 1.0) if units is None else units
    shape = objective.constraints.parameters[block.key].value.shape
    by_entry = np.broadcast_to(np.transpose(units), shape[::-1]).T  # its axes are the first ones
    unit = float(by_entry.flat[block.entries[:, 0]].mean())
    if not block.factor:
        return np.full((1, 1), unit)
    slopes, skipped = block.factor.slopes(reader(data), block.state).T, int(block.factor.has_intercept)
    return unit * whitening(slopes[:, skipped:], bool(skipped))[1 - skipped :, 1 - skipped :].T
