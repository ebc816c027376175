"""Sandwich standard errors, which hold even if the model does not (Huber, White, Newey and West)."""

import copy
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import Columns, as_array, is_missing, objects
from fwdbwd.engine import jobs
from fwdbwd.engine.scratch import matrix_product
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.inference.prediction import log_predicted
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.information import Information
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_MANY_SEQUENCES = 10
_STEP = 1e-4  # of central differences, in the free numbers


def _clusters(data: Sequences, by: Any) -> Indices | None:
    """Each row's, unless each row is one."""
    columns = data.table.columns if isinstance(data.table, Columns) else {}
    keys = data.origin.by if data.origin else ()
    checks.one_of("by", by, "row", "sequence", *columns, *keys)
    if by in ("row", "sequence"):
        return None if by == "row" else data.groups
    if by in columns:
        labels = as_array(columns[by][:])
    else:
        assert data.origin
        labels = objects(data.origin.keys_of(number)[by] for number in range(len(data)))[data.groups]
    number_of: dict[Any, int] = {}
    numbers = np.array([number_of.setdefault(label, len(number_of)) for label in labels.tolist()], np.intp)
    if missing := [number for label, number in number_of.items() if is_missing(label)]:
        raise data.error_at(int(np.argmax(numbers == missing[0])), f"the column {checks.show(by)} is missing")
    return numbers


def row_log_likelihoods(model: Core, corpus: LocalCorpus) -> Floats:
    """Each row's, given the rows before it."""
    model, data, logs = model.without_hindsight, corpus.data, np.empty(corpus.n_rows)
    if model.transition.is_markov_chain:
        model.joint.solve(data, jobs.ScoreRows(logs), emitted=corpus.emitted(model.joint))
        return logs
    ahead = log_predicted(model, data)  # the pass over visits is scaled in another way
    return np.asarray(
        np.logaddexp.reduce(ahead + model.evidence(data).rows(0, len(logs)), axis=1)
        - np.logaddexp.reduce(ahead, axis=1)
    )


def _scores(peak: Information, corpus: LocalCorpus, clusters: Indices | None) -> Floats:
    """The slopes of each cluster's log-likelihood given the earlier rows, along the columns of the spread."""
    data = corpus.data
    weights = 1 if data.weights is None else data.weights.repeat(data.lengths)
    n_clusters = corpus.n_rows if clusters is None else int(clusters.max()) + 1
    checks.fits_in_memory("the scores", 16.0 * n_clusters * peak.spread.shape[1], "go by sequence")
    scores = np.empty((n_clusters, peak.spread.shape[1]))
    for number, direction in enumerate(peak.spread.T):
        step = _STEP / abs(direction).max()
        models = (peak.coordinates.model(peak.centre + each * direction) for each in (step, -step))
        up, down = (row_log_likelihoods(model, corpus) for model in models)
        slopes = weights * (up - down) / (2 * step)
        scores[:, number] = slopes if clusters is None else np.bincount(clusters, slopes)
    return scores


def sandwich(peak: Information, corpus: LocalCorpus, by: Any, lags: int) -> Information:
    """The same peak with the covariance H⁻¹ B H⁻¹, and no factor for small samples."""
    data, lags = corpus.data, checks.whole_number("lags", lags, 0)
    if by is None and not lags:  # sequences that share a cluster of a mixture
        by = getattr(peak.coordinates.model(peak.centre).start, "by", None)
    if by is None:
        by = "sequence" if np.count_nonzero(data.lengths) >= _MANY_SEQUENCES and not lags else "row"
    clusters = _clusters(data, by)
    if lags and clusters is not None:
        raise FwdbwdError('lags are for by="row"; within a cluster, any dependence is allowed for already')
    if lags > corpus.n_rows / 2:
        raise FwdbwdError(
            f"lags is {lags:,}, and there are {corpus.n_rows:,} rows; about their cube root is usual"
        )
    count = corpus.n_rows if clusters is None else len(np.unique(clusters))
    if count < 2:
        raise FwdbwdError(
            f'by={by!r} makes one cluster, and errors need several; for one sequence, say by="row"'
        )
    scores, groups = _scores(peak, corpus, clusters), data.groups
    meat = matrix_product(scores, scores, True)
    for lag in range(1, min(lags + 1, int(data.lengths.max()))):
        products = matrix_product(
            scores[lag:] * (groups[lag:] == groups[:-lag])[:, None], scores[:-lag], True
        )
        meat += (1 - lag / (lags + 1)) * (products + products.T)
    sizes, axes = np.linalg.eigh(meat)
    robust = copy.copy(peak)
    robust.spread = peak.spread @ (axes * np.sqrt(sizes.clip(0)))
    detail = (
        f", Newey-West with {lags} lag(s)" if lags else "" if clusters is None else f" ({count:,} clusters)"
    )
    if count < _MANY_SEQUENCES:
        robust.warnings = (f"robust errors from only {count} clusters are likely to be far too small",)
    robust.kind = f"robust, by {by}{detail}"
    return robust
