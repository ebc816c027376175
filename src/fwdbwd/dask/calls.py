"""The public calls. Results with a row for each step are Dask arrays, computed when they are asked for."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise as neighbours
from typing import Any, Literal

import numpy as np
from dask import array as dask_array

from fwdbwd.dask.spread import Spread, in_window
from fwdbwd.dask.tasks import opaque, task
from fwdbwd.data.frames import Origin
from fwdbwd.data.sequences import Data
from fwdbwd.data.window import Window
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.engine import jobs
from fwdbwd.engine.joins import Solution
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.calls import Inference
from fwdbwd.inference.outputs import check_output
from fwdbwd.inference.results import BestPath, Layout, Smoothed
from fwdbwd.learning import fitting
from fwdbwd.learning.result import Fit, Selection
from fwdbwd.model import HMM
from fwdbwd.support import checks


class _LazySmoothed(Smoothed):
    @cached_property
    def path(self) -> Any:  # type: ignore[override]
        return self.probs.argmax(axis=1)


def _spread(hmm: HMM, x: Any, by: Any) -> Spread:
    if not isinstance(hmm, Inference):
        raise FwdbwdError(f"fwdbwd.dask takes a model first, and then the data; got a {type(hmm).__name__}")
    return Spread(x, by, hmm._data)


def _per_sequence(spread: Spread, numbers: Any) -> Any:
    return numbers if spread.parts.several else float(numbers[0])


def _layout(hmm: HMM, spread: Spread, by: Any) -> Layout:
    parts = spread.parts
    return Layout(hmm.states, parts.offsets if parts.several else None, Origin(by=by, names=parts.names))


def _lazy(
    hmm: HMM,
    spread: Spread,
    windows: list[Window],
    work: Callable[[HMM, Data], Any],
    like: np.ndarray,
    dropped: Any = 0,
) -> Any:
    """An array with the result of work for each part. like: an empty one. dropped: rows that each lacks."""
    model, blocks = opaque(hmm), []
    sizes = np.array([window.high - window.low for window in windows], int) - dropped
    for slab, window, size in zip(spread.slabs, windows, sizes.tolist(), strict=True):
        block = task(partial(in_window, work, window=window), model, slab.data)
        blocks.append(dask_array.from_delayed(block, (size, *like.shape[1:]), meta=like))
    return dask_array.concatenate(blocks) if blocks else dask_array.from_array(like)


def _delivered(result: Any, out: Any, n_states: int | None = None) -> Any:
    """The lazy result; or out, filled a part at a time, as a worker could only write to a copy of it."""
    if out is None:
        return result
    check_output(out, result.shape, n_states)
    for block, (start, stop) in zip(
        result.blocks, neighbours(np.cumsum([0, *result.chunks[0]])), strict=True
    ):
        out[start:stop] = block.compute()
    return out


def _own_rows(data: Data) -> slice:
    assert data.window
    return slice(data.window.low, data.window.high)


def _smooth_without_rows(counting: bool, hmm: HMM, data: Data) -> Solution:
    return hmm._solve(
        data, jobs.Smooth(hmm.n_states, None, len(hmm._dynamics.graph.sources) if counting else None)
    )


def _probs(hmm: HMM, data: Data) -> Any:
    return hmm.smooth(data).probs[_own_rows(data)]


def _pairs(hmm: HMM, data: Data) -> Any:
    rows = _own_rows(data)
    return hmm.smooth(data, "each").pairwise[rows.start : rows.stop - data.last_rows.searchsorted(rows.stop)]


def _path(hmm: HMM, data: Data) -> Any:
    return hmm.viterbi(data).path[_own_rows(data)]


def _decode_without_rows(hmm: HMM, data: Data) -> Solution:
    return hmm._solve(data, jobs.Viterbi(np.empty(len(data.values), np.intp)))


def log_likelihood(hmm: HMM, x: Any, *, by: Any = None) -> Any:
    """log P(x): a float, or an array with one for each sequence, in order of first appearance."""
    spread = _spread(hmm, x, by)
    return _per_sequence(spread, spread.log_likelihoods(hmm, impossible_ok=True))


def smooth(
    hmm: HMM, x: Any, pairwise: Literal["sum", "each"] | None = None, *, out: Any = None, by: Any = None
) -> Smoothed:
    """As HMM.smooth, with .probs (T, K) and .path (T,) as Dask arrays."""
    checks.one_of("pairwise", pairwise, None, "sum", "each")
    spread, size = _spread(hmm, x, by), hmm.n_states
    log_likelihoods, total, windows = spread.smoothed(hmm, partial(_smooth_without_rows, pairwise == "sum"))
    pairs = None
    if pairwise == "sum":
        pairs = hmm._dynamics.as_matrix(total[0] if total else np.zeros(len(hmm._dynamics.graph.sources)))
    elif pairwise == "each":
        ends = np.diff(np.unique(spread.parts.offsets).searchsorted(np.unique(spread.parts.bounds), "right"))
        pairs = _lazy(hmm, spread, windows, _pairs, np.empty((0, size, size)), ends)
    probs = _delivered(_lazy(hmm, spread, windows, _probs, np.empty((0, size))), out)
    return _LazySmoothed(probs, _per_sequence(spread, log_likelihoods), _layout(hmm, spread, by), pairs)


def viterbi(hmm: HMM, x: Any, *, out: Any = None, by: Any = None) -> BestPath:
    """As HMM.viterbi, with .path (T,) as a Dask array."""
    spread = _spread(hmm, x, by)
    log_probs, _, windows = spread.settle(hmm, _decode_without_rows, jobs.Viterbi)
    path = _delivered(_lazy(hmm, spread, windows, _path, np.empty(0, np.intp)), out, hmm.n_states)
    return BestPath(path, _per_sequence(spread, log_probs), _layout(hmm, spread, by))


def baum_welch(hmm: HMM, x: Any, *arguments: Any, by: Any = None, **options: Any) -> Fit:
    """As fwdbwd.baum_welch."""
    return fitting.baum_welch(hmm, _spread(hmm, x, by), *arguments, **options)


def _to_learn_from(x: Any, by: Any, emission: Any, options: dict[str, Any]) -> Spread:
    recipe = fitting.recipe_for(emission)
    return Spread(x, by, partial(fitting.data_for, recipe, covariates=options.get("covariates", ())))


def fit(
    x: Any, n_states: int, emission: Any = Gaussian, *arguments: Any, by: Any = None, **options: Any
) -> Fit:
    """As fwdbwd.fit. One worker searches a sample, and all of them climb."""
    return fitting.fit(_to_learn_from(x, by, emission, options), n_states, emission, *arguments, **options)


def select(
    x: Any, n_states: Any = range(1, 6), emission: Any = Gaussian, *, by: Any = None, **options: Any
) -> Selection:
    """As fwdbwd.select."""
    return fitting.select(_to_learn_from(x, by, emission, options), n_states, emission, **options)
