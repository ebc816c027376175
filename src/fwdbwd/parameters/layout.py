"""A model as one row of numbers, so that many models of one kind are a matrix."""

from itertools import accumulate, pairwise
from typing import Generic, TypeVar

import numpy as np

from fwdbwd.parameters.declarations import Key
from fwdbwd.parameters.domains import Opaque
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import Part, Tree, as_tree, leaf, value_at
from fwdbwd.support.checks import Floats

P = TypeVar("P", bound=Part)


class Layout(Generic[P]):
    """All the entries of the parameters in which anything is learnt, end to end."""

    def __init__(self, template: P, constraints: Constraints) -> None:
        self.template = template
        self.constraints = constraints
        self.parameters = {
            key: each
            for key, each in constraints.parameters.items()
            if constraints.of(key).n_groups and not isinstance(each.domain, Opaque)
        }
        ends = list(accumulate((each.value.size for each in self.parameters.values()), initial=0))
        self.spans = {key: slice(*pair) for key, pair in zip(self.parameters, pairwise(ends), strict=True)}
        self.size = ends[-1]
        self.has_opaque = any(  # whether something is learnt that is not in the row
            isinstance(each.domain, Opaque) and constraints.of(key).n_groups
            for key, each in constraints.parameters.items()
        )

    def row(self, model: P) -> Floats:
        return np.concatenate([[], *(value_at(model, key) for key in self.spans)], axis=None)

    def split(self, row: Floats) -> dict[Key, Floats]:
        return {key: row[span].reshape(self.parameters[key].value.shape) for key, span in self.spans.items()}

    def model(self, row: Floats, like: P) -> P:
        """like: it has whatever the row does not."""
        return like.with_values(as_tree(self.split(row.copy()))) if self.size else like

    def filled(self, row: Floats, tree: Tree) -> Floats:
        """The row, with the values of those parameters that the tree has."""
        for key, span in self.spans.items():
            if (found := leaf(tree, key)) is not None:
                shape = self.parameters[key].value.shape
                fits = np.size(found) == span.stop - span.start
                row[span] = np.ravel(found if fits else np.broadcast_to(found, shape))
        return row
