"""A model of its own for each sequence."""

import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Unpack

import numpy as np

from fwdbwd.data.frames import Origin
from fwdbwd.data.reading import read
from fwdbwd.data.sequences import OneSequence, Sequences, as_sequences, rows_of
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.engine.threads import alone, in_order, taking_turns, thread_count
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference.labels import labels_in, names_for, set_apart
from fwdbwd.kernels.simd import LANES
from fwdbwd.learning import plans
from fwdbwd.learning.arguments import Families, SelectOptions, wanted_by
from fwdbwd.learning.climbing.axes import Axes
from fwdbwd.learning.climbing.back_ends import ByFeatures, Features, features_of
from fwdbwd.learning.climbing.lanes import MOST_CELLS, takes_model
from fwdbwd.learning.climbing.runs import quietly
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.progress import progress, unseen
from fwdbwd.learning.result import Fit
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.search import stages
from fwdbwd.learning.search.doubt import affordable_rounds, is_dear
from fwdbwd.learning.search.neighbourhood import Neighbourhood
from fwdbwd.learning.search.race import Race, leaders_of
from fwdbwd.learning.search.rounds import SHORT_ROWS, Search
from fwdbwd.learning.task import Task
from fwdbwd.parameters.coordinates import Scales
from fwdbwd.parameters.part import parts_of
from fwdbwd.support import checks

_STARTS = 4  # beside those at random
_ROWS_ON_ONE_CORE = 1 << 14
_MOST_VALUES = 1 << 16  # of a sequence in a batch, as each thread holds their features for every lane
_BATCH_COST = 1 << 23  # products in a step of EM, times starts and rounds; a second or so for a thread
_FEWEST_ROWS, _FEWEST_ROUNDS = 200, 4  # a search with fewer costs about as much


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
    """A fit that can be searched together with others."""

    objective: Objective
    sample: LocalCorpus
    features: Features
    n_counted: float

    @property
    def kind(self) -> Hashable:
        """It is the same for those whose models can share a stack."""
        layout = self.objective.layout
        settings = [
            [type(part), *(each for each in part.arguments().values() if isinstance(each, tuple | int | str))]
            for _, _, part in parts_of(layout.template.emission)
        ]
        constraints = map(layout.constraints.of, layout.constraints.parameters)
        held = [(each.shape, each.moves.tobytes(), each.held.tobytes()) for each in constraints]
        return repr(settings), *held, layout.template.wanted


def _made_ready(plan: plans.Plan, survey: Survey) -> _Ready | None:
    objective, simple, sample = stages.setting_for(plan, survey)
    is_small = sample.n_rows * objective.template.emission.n_columns <= _MOST_VALUES and not is_dear(
        objective, sample
    )
    if not (simple is objective and objective.has_update and takes_model(objective) and is_small):
        return None
    features = features_of(objective, sample)
    return features and _Ready(objective, sample, features, survey.n_counted)


def _leaders_of(
    entries: list[_Ready], rngs: list[np.random.Generator], n_starts: int | None
) -> list[stages.Leaders]:
    objectives, samples, features, _ = zip(*entries, strict=True)
    evaluate = ByFeatures(objectives, samples, features)
    # Floors differ between the sets, so they are left to the updates.
    axes = Axes(evaluate.layout, Scales(), evaluate.layout.spans)
    searcher = Search(
        Race(evaluate, quietly, axes), list(map(Neighbourhood, samples, objectives, rngs)), n_starts
    )
    runs = leaders_of(searcher.with_other_openings(searcher.improved(searcher.first_runs())))
    return [
        stages.Leaders(
            each.objective,
            [searcher.race.run(runs, owner)],
            True,
            each.n_counted,
            int(searcher.n_starts[owner]),
        )
        for owner, each in enumerate(entries)
    ]


def _cost(n_rows: int, n_states: int, per_row: int) -> int:
    """Of a sequence in a batch. Long ones count for less, so that enough come together to fill the lanes.

    Large models and many starts always count in full, as the batch's memory grows with them.
    """
    n_rows = max(n_rows, _FEWEST_ROWS)
    in_full = per_row * n_rows * max(int(affordable_rounds(n_rows, n_states)), _FEWEST_ROUNDS)
    return max(min(in_full, _BATCH_COST // LANES), per_row * _FEWEST_ROWS * _FEWEST_ROUNDS)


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
        self._turn = threading.Lock()
        self._options = options | {
            "n_starts": _STARTS if options.get("n_starts") is None else options["n_starts"]
        }
        seed = options.get("seed", 0)
        self._seeds = seed.spawn(len(data)) if isinstance(seed, np.random.Generator) else [seed] * len(data)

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

    def batches(self) -> list[list[int]]:
        """Of the short sequences, longest first, so that those in a kernel's lanes are about as long."""
        if self._options.get("max_seconds") is not None:  # each fit then has a time of its own
            return []
        size, lengths = self._n_states, self._data.lengths
        order = np.argsort(-lengths, kind="stable")
        short = order[lengths[order] <= min(SHORT_ROWS, MOST_CELLS // size)]
        per_row = (
            size * (size + 1) * max(checks.whole_number("n_starts", self._options["n_starts"], 1), _STARTS)
        )
        costs = np.cumsum([_cost(length, size, per_row) for length in lengths[short].tolist()])
        n_batches = -(-costs.max(initial=1) // (_BATCH_COST * thread_count())) * thread_count()
        return [
            own.tolist()
            for own in np.split(
                short, costs.searchsorted(np.arange(1, n_batches) * costs.max(initial=0) / n_batches)
            )
        ]

    def fit_together(self, batch: list[int]) -> dict[int, Fit]:
        """Those that can share a search, but for any that meet a spike or an error, which get their own."""
        fits: dict[int, Fit] = {}
        by_kind = defaultdict(list)
        with taking_turns(self._turn), unseen(), suppress(FwdbwdError):
            for index in batch:
                task = self._task(index)
                if ready := task.surveyed(_made_ready):
                    by_kind[ready.kind].append((index, task, ready))
            for own in by_kind.values():
                indices, tasks, entries = zip(*own, strict=True)
                leaders = _leaders_of([*entries], [task.rng for task in tasks], tasks[0].n_starts)
                fits |= dict(zip(indices, map(Task.fit, tasks, leaders), strict=True))
        return {index: found for index, found in fits.items() if not found.degenerate}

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
            step(f"{len(fits)} of {len(data)}", 1)

        def collect_all(_: list[int], found: dict[int, Fit]) -> None:
            for pair in found.items():
                collect(*pair)

        in_order(each.fit_together, each.batches(), collect_all)
        others = [index for index in range(len(data)) if index not in fits]
        if data.lengths.max(initial=0) <= _ROWS_ON_ONE_CORE:
            in_order(each.fit_beside_others, others, collect)
        else:  # each fit uses all the cores, and reports as it goes
            for index in others:
                collect(index, each.fit_one(index))
    return [fits[index] for index in range(len(data))]
