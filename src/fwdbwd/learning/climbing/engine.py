"""The objective by the engine, a model at a time: for any model, and for any data wherever it lies."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fwdbwd.engine.threads import alone, in_order
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.climbing.effort import effort
from fwdbwd.learning.climbing.points import Models, Need, Points, units_in
from fwdbwd.learning.corpus import Corpus, Counts
from fwdbwd.learning.objective import Objective

_THREADED_CELLS = 1 << 16  # rows times states, from which an E-step is mostly outside the interpreter


class ByEngine:
    """For some sets of data, each with its own objective. The objectives differ in their floors alone."""

    def __init__(self, objectives: Sequence[Objective], corpora: Sequence[Corpus]) -> None:
        self.objectives, self.corpora = objectives, corpora
        self.objective, self.corpus = objectives[0], corpora[0]
        self.layout = self.objective.layout
        self._latest: Counts | None = None

    @np.errstate(all="ignore")
    def _point(self, one: Models, need: Need) -> Points:
        objective, corpus = self.objectives[one.owners[0]], self.corpora[one.owners[0]]
        if not np.isfinite(one.values).all():
            raise FwdbwdError("a parameter is no number")
        model = self.layout.model(one.values[0], one.likes[0])
        if need is Need.SCORES and self._latest:
            counts = self._latest._replace(log_likelihood=corpus.score(model))
        else:
            counts = self._latest = corpus.expect(model, objective.learns_emission)
        point = Points.unscored(one, model.n_states, len(counts.links))
        point.log_likelihoods[0], point.first[0], point.links[0], point.steps[0] = counts[:4]
        log_priors, slopes = objective.prior_at(one.values)
        point.scores[:] = counts.log_likelihood + log_priors
        if Need.UPDATES in need and objective.updated_parts:
            self.layout.filled(point.updated[0], updates := objective.update(model, counts))
            if self.layout.has_opaque:
                point.successors[0] = model.with_values(updates)
        if Need.GRADIENTS in need:
            point.gradient[:] = objective.likelihood_gradient(model, counts) + slopes
            self.layout.filled(point.units[0], units_in(model))
        return point

    def _tried(self, one: Models, need: Need) -> Points | None:
        try:
            return self._point(one, need)
        except (FwdbwdError, np.linalg.LinAlgError):
            return None

    def __call__(self, models: Models, need: Need = Need.ALL) -> Points:
        """With Need.SCORES, which is for one model, its counts are those of the one before."""
        effort().done += len(models) * self.corpus.n_rows
        size, singles = self.layout.template.n_states, [models[at : at + 1] for at in range(len(models))]

        def beside_others(one: Models) -> Points | None:
            with alone():
                return self._tried(one, need)

        found: list[Points | None] = []
        is_large = self.corpus.n_rows * size >= _THREADED_CELLS
        if len(models) > 1 and is_large and self.corpus.is_on_the_host:
            in_order(beside_others, singles, lambda _, point: found.append(point))
        else:
            found = [self._tried(one, need) for one in singles]
        n_links = len(self._latest.links) if self._latest else 1
        points = [own or Points.unscored(one, size, n_links) for one, own in zip(singles, found, strict=True)]
        return Points.joined(points) if points else Points.unscored(models, size, n_links)

    def refuse(self, models: Models) -> None:
        self._point(models[:1], Need.ALL)

    def scored(self, models: Models, need: Need = Need.ALL) -> Points:
        """Data that one of them cannot give is refused."""
        points = self(models, need)
        if (is_lost := np.isnan(points.scores)).any():
            self.refuse(models[is_lost])
        return points

    def are_degenerate(self, points: Points) -> NDArray[np.bool]:
        """Whether each has a state that has collapsed onto values which others explain."""
        spikes = (
            self.objectives[owner].spikes(self.layout.model(values, like), steps, self.corpora[owner])
            for values, like, owner, steps in zip(
                points.values, points.likes, points.owners, points.steps, strict=True
            )
        )
        return np.array([any(spike.spurious for spike in own) for own in spikes], bool)
