"""A model of its own for each sequence."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeAlias, Unpack

import numpy as np

from fwdbwd.data.frames import Origin
from fwdbwd.data.reading import read
from fwdbwd.data.sequences import OneSequence, Sequences, as_sequences, rows_of
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.engine.threads import alone, in_order, thread_count
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference.labels import labels_in, names_for, set_apart
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning.arguments import Families, SelectOptions, wanted_by
from fwdbwd.learning.climbing.runs import Run
from fwdbwd.learning.progress import progress, unseen
from fwdbwd.learning.result import Fit
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search import stages
from fwdbwd.learning.search.gaussian import GaussianLanes, gaussian_lanes
from fwdbwd.learning.search.packed import Chores
from fwdbwd.learning.search.race import affordable_rounds
from fwdbwd.learning.search.together import Trace, best_of_each
from fwdbwd.learning.task import Task
from fwdbwd.support import checks

_STARTS = 4  # beside those at random
_SHORT_ROWS = 1 << 14
_MOST_VALUES = 1 << 17  # of a sequence in a batch, as each thread holds a copy for every lane
_BATCH_COST = 1 << 23  # products in a step of EM, times starts and rounds; a second or so for a thread
_FEWEST_ROWS, _FEWEST_ROUNDS = 200, 4  # a search with fewer costs about as much
Collect: TypeAlias = Callable[[int, Fit], None]


def check_options(call: str, options: SelectOptions) -> None:
    if unknown := sorted(options.keys() - SelectOptions.__optional_keys__):
        raise TypeError(f"{call}() got an unexpected keyword argument {unknown[0]!r}")
    if options.get("checkpoint") is not None:
        raise FwdbwdError(f"{call} takes no checkpoint, as a file holds one fit")


def _warnings_of_each(given: Sequences, data: Sequences, wanted: Wanted) -> list[tuple[str, ...]]:
    """Those about the table's columns, and those about each sequence's own stretch of its clock."""
    warnings = data.origin.warnings if data.origin else ()
    if not (warnings and given.origin):
        return [warnings] * len(data)
    from fwdbwd.data.clocks import Timeline
    from fwdbwd.data.tables import Table

    table = Table(given.values, given.groups, given.origin, wanted)
    clock = table.roles(table.sample()).clock

    def about(rows: slice) -> list[str]:
        assert clock
        table.follow(timeline := Timeline(clock), rows)
        return timeline.warnings() if timeline.n_rows else []

    of_all = set(about(slice(None))) & set(warnings) if clock else set()
    others = [warning for warning in warnings if warning not in of_all]
    return [(*others, *(about(rows_of(data.offsets, index)) if of_all else ())) for index in range(len(data))]


class _Ready(NamedTuple):
    task: Task
    entry: Trace
    n_counted: float


def _made_ready(task: Task, plan: stages.Plan, survey: Survey) -> _Ready | None:
    """If it can be searched together with others."""
    objective, simple, sample = stages.setting_for(plan, survey)
    is_plain = simple is objective and objective.treats_states_alike and plan.n_states > 1
    lanes = gaussian_lanes(sample, objective) if is_plain else None
    if not isinstance(lanes, GaussianLanes):
        return None
    return _Ready(task, Trace(lanes, task.rng, task.n_starts), survey.n_counted)


def _cost(n_rows: int, n_states: int, per_row: int) -> int:
    """Of a sequence in a batch. Long ones count for less, so that enough come together to fill the lanes.

    Large models and many starts always count in full, as the batch's memory grows with them.
    """
    n_rows = max(n_rows, _FEWEST_ROWS)
    in_full = per_row * n_rows * max(affordable_rounds(n_rows, n_states), _FEWEST_ROUNDS)
    return max(min(in_full, _BATCH_COST // LANES), per_row * _FEWEST_ROWS * _FEWEST_ROUNDS)


def _do_all(chores: Chores) -> None:
    while chores:
        chores.popleft()()


class _Each:
    def __init__(self, given: Sequences, n_states: int, emission: Families, options: SelectOptions) -> None:
        given, known = set_apart(given, options.get("known"))
        wanted = wanted_by(emission, options)
        self._data = data = read(given, wanted)
        self._warnings = _warnings_of_each(given, data, wanted)
        self._n_states = checks.whole_number("n_states", n_states, 1)
        self._labels = None if known is None else labels_in("known", known, data)
        if self._labels is not None and options.get("states") is None:  # so that all the fits agree on them
            options = options | {"states": names_for(self._labels, self._n_states)}
        self._emission = emission
        self._options = options | {"n_starts": options.get("n_starts", _STARTS)}
        seed = options.get("seed", 0)
        self._seeds = seed.spawn(len(data)) if isinstance(seed, np.random.Generator) else [seed] * len(data)
        self._ready: dict[int, _Ready | None] = {}

    @contextmanager
    def _naming(self, index: int) -> Iterator[None]:
        data = self._data
        try:
            yield
        except StepError as error:
            raise data.error_at(data.offsets[index] + error.step, error.problem) from None
        except FwdbwdError as error:
            name = data.origin.names[index] if data.origin and data.origin.names else index
            raise FwdbwdError(f"sequence {checks.show(name)}: {error}") from None

    def _task(self, index: int) -> Task:
        x = as_sequences(self._data.one(index).values)
        x.origin = Origin(warnings=self._warnings[index]) if self._warnings[index] else None
        known = None if self._labels is None else self._labels[rows_of(self._data.offsets, index)]
        options = self._options | {"seed": self._seeds[index], "known": known}
        return Task(x, self._n_states, self._emission, options)

    def _prepare(self, index: int) -> None:
        if index not in self._ready:
            with self._naming(index):
                task = self._task(index)
                self._ready[index] = task.surveyed(partial(_made_ready, task))

    def _batches(self) -> list[list[int]]:
        """Of the short sequences, if the model suits a search together."""
        size, lengths = self._n_states, self._data.lengths
        (short,) = np.nonzero(lengths <= GaussianLanes.most_cells // size)
        if not len(short):
            return []
        self._prepare(short[0])
        if not (first := self._ready[short[0]]):
            return []
        n_columns = first.entry.lanes.x.shape[1]
        short = short[lengths[short] * n_columns <= _MOST_VALUES]
        per_row = size * (size + n_columns) * max(first.task.n_starts, _STARTS)
        costs = [_cost(length, size, per_row) for length in lengths[short].tolist()]
        numbers = np.cumsum(costs) // (_BATCH_COST * thread_count())
        return [batch.tolist() for batch in np.split(short, np.flatnonzero(np.diff(numbers)) + 1)]

    def _finish(self, index: int, ready: _Ready, run: Run, collect: Collect) -> None:
        task = ready.task
        with self._naming(index), unseen():
            found = task.fit(stages.Leaders(run.objective, [run], True, ready.n_counted, task.n_starts))
        if not found.degenerate:
            collect(index, found)

    def fit_together(self, collect: Collect, on_round: Callable[[], None]) -> None:
        """Those that can share a search, but for any that meet a spike: a single search has more ways out.

        While one batch is searched, the one before is finished and the next is prepared.
        """
        chores: Chores = deque()
        for batch, following in pairwise([*self._batches(), []]):
            for index in batch:
                self._prepare(index)
            chores.extend(partial(self._prepare, index) for index in following)
            taken = {index: ready for index in batch if (ready := self._ready.pop(index))}
            runs = best_of_each([ready.entry for ready in taken.values()], chores, on_round) if taken else {}
            _do_all(chores)
            for index, ready in taken.items():
                if ready.entry in runs:
                    chores.append(partial(self._finish, index, ready, runs[ready.entry], collect))
        _do_all(chores)

    def fit_one(self, index: int) -> Fit:
        with self._naming(index):
            return self._task(index).fit()

    def fit_beside_others(self, index: int) -> Fit:
        with alone(), unseen():
            return self.fit_one(index)


def fit_each(
    sequences: Sequences | list[OneSequence],
    n_states: int,
    emission: Families = Gaussian,
    **options: Unpack[SelectOptions],
) -> list[Fit]:
    """Fit a separate model to each of several sequences.

    To fit one model to all of them, pass a `Sequences` to `fit`.

    Args:
        sequences: A `Sequences`, or a list of sequences.
        n_states: K, the number of states of each model.
        emission: The family of the observations, as for `fit`.
        **options: Passed to `fit`, except `checkpoint`. Here `n_starts` is 4 by default.

    Returns:
        A list with a `Fit` for each sequence, in their order.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> traces = [rng.normal(np.repeat([10, high], 50)) for high in (15, 20)]
        >>> [fit.model.emission.means.round().tolist() for fit in fb.fit_each(traces, 2)]
        [[10.0, 15.0], [10.0, 20.0]]
    """
    check_options("fit_each", options)
    data = sequences if isinstance(sequences, Sequences) else Sequences(sequences)
    each = _Each(data, n_states, emission, options)
    fits: dict[int, Fit] = {}
    with progress("fitting each sequence", len(data)) as step:

        def collect(index: int, found: Fit) -> None:
            fits[index] = found
            step(f"{len(fits)} of {len(data)}")

        with progress("", 0) as tell:  # it lends its words to the outer one, and counts no step
            each.fit_together(
                collect, lambda: tell(f"{len(fits)} of {len(data)}, searching the next together")
            )
        others = [index for index in range(len(data)) if index not in fits]
        if data.lengths.max(initial=0) <= _SHORT_ROWS:
            in_order(each.fit_beside_others, others, collect)
        else:  # each fit uses all the cores, and reports as it goes
            for index in others:
                collect(index, each.fit_one(index))
    return [fits[index] for index in range(len(data))]
