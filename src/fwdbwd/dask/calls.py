"""The public calls. Results with a row for each step are Dask arrays, computed when they are asked for."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, partial
from itertools import pairwise as neighbours
from typing import Any, Literal, TypeAlias

import numpy as np
from dask import array as dask_array

from fwdbwd.dask.collections import with_states_apart
from fwdbwd.dask.spread import Spread, in_window
from fwdbwd.dask.tasks import opaque, task
from fwdbwd.data.frames import Origin
from fwdbwd.data.sequences import Sequences, Window
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.engine import jobs
from fwdbwd.engine.joins import Solution
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.calls import Inference, each_pair
from fwdbwd.inference.core import Core
from fwdbwd.inference.labels import States, state_indices
from fwdbwd.inference.outputs import Output, check_output
from fwdbwd.inference.results import BestPath, Layout, Smoothed
from fwdbwd.learning import fitting
from fwdbwd.learning.arguments import Families, wanted_by
from fwdbwd.learning.result import Fit
from fwdbwd.learning.selection import Selection
from fwdbwd.model import HMM
from fwdbwd.support import checks

By: TypeAlias = Hashable | list[Hashable] | None


class _LazySmoothed(Smoothed):
    @cached_property
    def path(self) -> Any:  # type: ignore[override]
        return self.probs.argmax(axis=1)


def _spread(hmm: Inference, x: object, by: By, known: States | None = None) -> Spread:
    if not isinstance(hmm, Inference):
        raise FwdbwdError(f"fwdbwd.dask takes a model first, and then the data; got a {type(hmm).__name__}")
    x, known = with_states_apart(x, by, known)
    spread = Spread(x, by, hmm.core.wanted)
    if known is None:
        return spread
    return spread.with_known(state_indices("known", known, hmm.states, spread.whole, gaps=True))


def _layout(hmm: Inference, spread: Spread) -> Layout:
    whole = spread.whole
    origin = whole.origin or Origin()
    return Layout(
        hmm.states, whole.offsets if whole.several else None, Origin(by=origin.by, names=origin.names)
    )


def _lazy(
    hmm: Inference,
    spread: Spread,
    windows: list[Window],
    work: Callable[[Core, Sequences], Any],
    like: np.ndarray,
    dropped: Any = 0,
) -> Any:
    """An array with the result of work for each part. like: an empty one. dropped: rows that each lacks."""
    model, blocks = opaque(hmm.core), []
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


def _own_rows(data: Sequences) -> slice:
    assert data.window
    return slice(data.window.low, data.window.high)


def _without_rows(model: Core, data: Sequences, job: jobs.Job) -> Solution:
    solution = model.solve(data, job, impossible_ok=True)
    if solution.first_impossible is None:
        model.require_digits(data, solution)
    return solution


def _smooth_without_rows(counting: bool, model: Core, data: Sequences) -> Solution:
    return _without_rows(
        model, data, jobs.CountLinks(None) if counting else jobs.Smooth(model.n_states, None)
    )


def _decode_without_rows(model: Core, data: Sequences) -> Solution:
    solution = model.solve(data, jobs.Viterbi(np.empty(len(data.values), np.intp)), impossible_ok=True)
    if solution.first_impossible is None and data.window:  # its messages are not those of a forward pass
        model.require_digits(data.replace(window=Window(data.window.low, data.window.high)), solution)
    return solution


def _probs(model: Core, data: Sequences) -> Any:
    probs = np.empty((len(data.values), model.n_states))
    model.solve(data, jobs.Smooth(model.n_states, probs))
    return probs[_own_rows(data)]


def _pairs(model: Core, data: Sequences) -> Any:
    rows = _own_rows(data)
    pairs = each_pair(model, data, np.empty((len(data.values), model.n_states)))[1]
    return pairs[rows.start : rows.stop - data.last_rows.searchsorted(rows.stop)]


def _path(model: Core, data: Sequences) -> Any:
    path = np.empty(len(data.values), np.intp)
    model.solve(data, jobs.Viterbi(path))
    return path[_own_rows(data)]


def log_likelihood(hmm: Inference, x: object, *, known: States | None = None, by: By = None) -> Any:
    """Compute the log-likelihood of data in a Dask collection.

    This is `HMM.log_likelihood`, with the model as the first argument. The result is computed at once.

    Args:
        hmm: The model.
        x: A Dask array, Series or DataFrame, which is one sequence of T steps, or a bag with a sequence in
            each item. Local data is cut up and sent out.
        known: (T,), each row's state, and None where it is not known; or the name of a column of those. They
            are held in this process. By default, no state is known.
        by: The column of a DataFrame that says which sequence each row belongs to, or a list of them. By
            default, the frame is one sequence.

    Returns:
        A float for one sequence. For several, a NumPy array with a value for each, in the order of their
            first appearance. Impossible data scores -inf.

    Examples:
        >>> import dask.array as da
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 5], [1, 1]))
        >>> x = da.from_array(np.array([0.2, -0.4, 5.1, 4.7]), chunks=2)
        >>> round(fb.dask.log_likelihood(hmm, x), 2)
        -7.03
    """
    spread = _spread(hmm, x, by, known)
    return spread.whole.per_sequence(spread.log_likelihoods(hmm.core, impossible_ok=True))


def smooth(
    hmm: Inference,
    x: object,
    pairwise: Literal["sum", "each"] | None = None,
    *,
    known: States | None = None,
    out: Output | None = None,
    by: By = None,
) -> Smoothed:
    """Compute each state's probability at each step of a Dask collection, given its whole sequence.

    This is `HMM.smooth`, with the model as the first argument. The log-likelihood is computed at once, and
    the probabilities when you ask for them. Their rows run one sequence after another, without a frame's
    index or dates.

    Args:
        hmm: The model.
        x: A Dask array, Series or DataFrame, which is one sequence of T steps, or a bag with a sequence in
            each item. Local data is cut up and sent out.
        pairwise: "sum" adds the (K, K) expected counts of the moves. "each" adds a Dask array with a (K, K)
            matrix for each move. By default, neither is computed.
        known: (T,), each row's state, and None where it is not known; or the name of a column of those. They
            are held in this process. By default, no state is known.
        out: A (T, K) array to fill with the probabilities, one partition at a time. It is then `.probs`.
        by: The column of a DataFrame that says which sequence each row belongs to, or a list of them. By
            default, the frame is one sequence.

    Returns:
        A `Smoothed`, whose `.probs` (T, K) and `.path` (T,) are Dask arrays unless `out` is given.

    Examples:
        >>> import dask.array as da
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 5], [1, 1]))
        >>> x = da.from_array(np.array([0.2, -0.4, 5.1, 4.7]), chunks=2)
        >>> fb.dask.smooth(hmm, x).probs.compute()[:, 1].round(2).tolist()
        [0.0, 0.0, 1.0, 1.0]
    """
    checks.one_of("pairwise", pairwise, None, "sum", "each")
    spread = _spread(hmm, x, by, known)
    size, transition = hmm.n_states, hmm.core.transition
    work = partial(_smooth_without_rows, pairwise == "sum")
    log_likelihoods, total, windows = spread.settle(hmm.core, work, jobs.Smooth)
    pairs = None
    if pairwise == "sum":
        pairs = transition.as_matrix(np.zeros(transition.graph.n_links) if total is None else total)
    elif pairwise == "each":
        ends = np.diff(np.unique(spread.whole.offsets).searchsorted(spread.bounds, "right"))
        pairs = _lazy(hmm, spread, windows, _pairs, np.empty((0, size, size)), ends)
    probs = _delivered(_lazy(hmm, spread, windows, _probs, np.empty((0, size))), out)
    return _LazySmoothed(probs, spread.whole.per_sequence(log_likelihoods), _layout(hmm, spread), pairs)


def viterbi(
    hmm: Inference,
    x: object,
    *,
    known: States | None = None,
    out: Output | None = None,
    by: By = None,
) -> BestPath:
    """Find the likeliest path of states for data in a Dask collection.

    This is `HMM.viterbi`, with the model as the first argument. The path's log-probability is computed at
    once, and the path when you ask for it. Its rows run one sequence after another, without a frame's index
    or dates.

    Args:
        hmm: The model.
        x: A Dask array, Series or DataFrame, which is one sequence of T steps, or a bag with a sequence in
            each item. Local data is cut up and sent out.
        known: (T,), each row's state, and None where it is not known; or the name of a column of those. They
            are held in this process. By default, no state is known.
        out: A (T,) array of integers to fill with the path, one partition at a time. It is then `.path`.
        by: The column of a DataFrame that says which sequence each row belongs to, or a list of them. By
            default, the frame is one sequence.

    Returns:
        A `BestPath`, whose `.path` (T,) is a Dask array unless `out` is given.

    Examples:
        >>> import dask.array as da
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 5], [1, 1]))
        >>> x = da.from_array(np.array([0.2, -0.4, 5.1, 4.7]), chunks=2)
        >>> fb.dask.viterbi(hmm, x).path.compute().tolist()
        [0, 0, 1, 1]
    """
    spread = _spread(hmm, x, by, known)
    log_probs, _, windows = spread.settle(hmm.core, _decode_without_rows, jobs.Viterbi)
    path = _delivered(_lazy(hmm, spread, windows, _path, np.empty(0, np.intp)), out, hmm.n_states)
    return BestPath(path, spread.whole.per_sequence(log_probs), _layout(hmm, spread))


def baum_welch(hmm: HMM, x: object, *arguments: Any, by: By = None, **options: Any) -> Fit:
    """Improve a model by EM, on data in a Dask collection.

    This is `fwdbwd.baum_welch`, with the work of each iteration spread over the partitions.

    Args:
        hmm: The model to start from.
        x: A Dask array, Series or DataFrame, which is one sequence of T steps, or a bag with a sequence in
            each item. Local data is cut up and sent out.
        *arguments: The further arguments of `fwdbwd.baum_welch`, in its order.
        by: The column of a DataFrame that says which sequence each row belongs to, or a list of them. By
            default, the frame is one sequence.
        **options: The arguments of `fwdbwd.baum_welch` by name, such as `max_iter` or `fixed`.

    Returns:
        A `Fit`, whose `.model` is an ordinary local model.

    Examples:
        >>> import dask.array as da
        >>> x = da.from_array(np.random.default_rng(0).normal(np.repeat([1, 6, 1], 100)), chunks=150)
        >>> start = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 4], [1, 1]))
        >>> fb.dask.baum_welch(start, x).model.emission.means.round().tolist()
        [1.0, 6.0]
    """
    return fitting.baum_welch(hmm, _spread(hmm, x, by, options.pop("known", None)), *arguments, **options)


def fit(
    x: object,
    n_states: int,
    emission: Families = Gaussian,
    *arguments: Any,
    by: By = None,
    **options: Any,
) -> Fit:
    """Fit a model to data in a Dask collection, with no starting values.

    This is `fwdbwd.fit`. One worker searches a sample of the data for good starts, and then all the workers
    improve the model on the whole data.

    Args:
        x: A Dask array, Series or DataFrame, which is one sequence of T steps, or a bag with a sequence in
            each item. Local data is cut up and sent out.
        n_states: K, the number of states.
        emission: The family, in any form that `fwdbwd.fit` takes.
        *arguments: The further arguments of `fwdbwd.fit`, in its order.
        by: The column of a DataFrame that says which sequence each row belongs to, or a list of them. By
            default, the frame is one sequence.
        **options: The arguments of `fwdbwd.fit` by name, such as `n_starts` or `transition`.

    Returns:
        A `Fit`, whose `.model` is an ordinary local model.

    Examples:
        >>> import dask.array as da
        >>> x = da.from_array(np.random.default_rng(0).normal(np.repeat([1, 6, 1], 100)), chunks=150)
        >>> fb.dask.fit(x, 2, n_starts=2).model.emission.means.round().tolist()
        [1.0, 6.0]
    """
    x, options["known"] = with_states_apart(x, by, options.get("known"))
    spread = Spread(x, by, wanted_by(emission, options))
    return fitting.fit(spread, n_states, emission, *arguments, **options)


def select(
    x: object,
    n_states: Iterable[int] = range(1, 6),
    emission: Families = Gaussian,
    criterion: Literal["bic", "aic"] = "bic",
    *,
    by: By = None,
    **options: Any,
) -> Selection:
    """Fit a model for each number of states to data in a Dask collection, and pick the best.

    This is `fwdbwd.select`, with each fit made as `fwdbwd.dask.fit` makes it.

    Args:
        x: A Dask array, Series or DataFrame, which is one sequence of T steps, or a bag with a sequence in
            each item. Local data is cut up and sent out.
        n_states: The numbers of states to try. By default, 1 to 5.
        emission: The family, in any form that `fwdbwd.select` takes.
        criterion: What picks the best, "bic" or "aic".
        by: The column of a DataFrame that says which sequence each row belongs to, or a list of them. By
            default, the frame is one sequence.
        **options: The arguments of `fwdbwd.select` by name, such as `n_starts`.

    Returns:
        A `Selection`, with a fit for each number of states and the best of them as `.best`.

    Examples:
        >>> import dask.array as da
        >>> x = da.from_array(np.random.default_rng(0).normal(np.repeat([1, 6, 1], 100)), chunks=150)
        >>> fb.dask.select(x, [1, 2], n_starts=2).best.model.n_states
        2
    """
    x, options["known"] = with_states_apart(x, by, options.get("known"))
    return fitting.select(
        Spread(x, by, wanted_by(emission, options)), n_states, emission, criterion, **options
    )
