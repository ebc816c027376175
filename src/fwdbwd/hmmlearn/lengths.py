"""`lengths`, in the forms in which scikit-learn passes it on."""

from typing import Any

import numpy as np
import sklearn

from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks

_PLACE = np.dtype([("sequence", np.intp), ("step", np.intp)])


def _counts(lengths: Any) -> np.ndarray:
    sizes = checks.non_negative("lengths", lengths, 0, 1).ravel()
    checks.require("lengths", sizes, sizes == np.floor(sizes), "a whole number")
    return sizes.astype(np.intp)


def lengths_by_row(lengths: Any) -> np.ndarray:
    """Expand `lengths` to an entry for each row, so that cross-validation splits it together with `X`.

    Pass the result as `y`. Where a split leaves rows out of a sequence, the parts that remain count as
    separate sequences.

    Args:
        lengths: The number of rows in each sequence. They sum to n_samples.

    Returns:
        (n_samples,), a structured array with each row's `sequence` and its `step` within that sequence.

    Examples:
        >>> from sklearn.model_selection import GridSearchCV
        >>> from fwdbwd.hmmlearn import hmm, lengths_by_row
        >>> X = np.random.default_rng(0).normal(np.repeat([1, 6, 1, 6], 50))[:, None]
        >>> search = GridSearchCV(hmm.GaussianHMM(random_state=0), {"n_components": [1, 2]}, cv=2)
        >>> search.fit(X, lengths_by_row([100, 100])).best_params_
        {'n_components': 2}
    """
    counts = _counts(lengths)
    places = np.empty(counts.sum(), _PLACE)
    places["sequence"] = np.arange(len(counts)).repeat(counts)
    places["step"] = np.arange(len(places)) - (counts.cumsum() - counts).repeat(counts)
    return places


def _is_by_row(lengths: Any) -> bool:
    return isinstance(lengths, np.ndarray) and lengths.dtype == _PLACE


def refuse_unrouted(lengths: Any) -> None:
    """Without routing, a search gives the keywords of fit to fit alone, and scores without them."""
    if _is_by_row(lengths) and not sklearn.get_config()["enable_metadata_routing"]:
        raise FwdbwdError(
            "a search would score its folds without lengths; pass lengths_by_row(lengths) as the second "
            "argument, y, or call sklearn.set_config(enable_metadata_routing=True)"
        )


def lengths_of(lengths: Any, n_rows: int) -> np.ndarray:
    """The lengths of the sequences in n_rows rows."""
    if lengths is None:
        return np.array([n_rows])
    if _is_by_row(lengths):
        breaks = (np.diff(lengths["sequence"]) != 0) | (np.diff(lengths["step"]) != 1)
        counts = np.diff(np.flatnonzero(breaks) + 1, prepend=0, append=len(lengths))
    else:
        counts = _counts(lengths)
    if counts.sum() != n_rows:
        raise FwdbwdError(
            f"lengths sum to {counts.sum()}, but X has {n_rows} rows; for cross-validation, which splits "
            "the rows, pass fwdbwd.hmmlearn.lengths_by_row(lengths) as y"
        )
    return counts
