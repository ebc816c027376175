"""Carrying the leaders of a search on to their peaks, on all the data."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import Values, concatenate
from fwdbwd.errors import StepError
from fwdbwd.learning.climbing.back_ends import evaluator_for
from fwdbwd.learning.climbing.bounds import widened
from fwdbwd.learning.climbing.runs import Run, quietly, run_from
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.learning.objective import Objective
from fwdbwd.learning.search.race import SAME_PEAK, Heat, Race, are_twins
from fwdbwd.learning.search.stages import CLOSE_RACE, FINALISTS, Leaders, is_plain
from fwdbwd.learning.search.starts import Starts, loosened
from fwdbwd.parameters.part import values_of
from fwdbwd.transitions.sojourns import reachable

_NO_GAIN = 1e-4  # a loosened restart must gain more than this to be preferred
_COSTLY_ROWS = 1 << 15
_TRIAL_UPDATES, _LONG_TRIAL = 8, 300
_CATCHING_UP = 3e-4  # of what a run is behind; with a smaller gain it has little hope
_CUT_ROWS = 1 << 20
_CUTS, _CUT_HEATS = 3, (Heat(0, 0), Heat(10, 0))


def _every(stride: int, part: LocalCorpus, first_row: int) -> Values:
    low, high = part.data.window[:2] if part.data.window else (0, part.n_rows)
    return part.data.values[low + -(first_row + low) % stride : high : stride]


def _cut_by_time(objective: Objective, corpus: Corpus) -> Run | None:
    """A sample may miss a short stage of a chain that never returns, so this start looks at all the data."""
    template = objective.template
    if not is_plain(template) or reachable(template.transition.given > 0).all():
        return None
    stride = corpus.n_rows // _CUT_ROWS + 1
    values = concatenate(corpus.by_part(partial(_every, stride)))
    thinned = Sequences.of(values, (corpus.layout.offsets + stride - 1) // stride)
    starts = Starts(LocalCorpus(thinned), objective, np.random.default_rng(0))
    race = Race(evaluator_for(objective, corpus), quietly)
    try:
        runs = race.entered(race.models(starts.models(map(starts.by_time, range(_CUTS)))))
        return race.run(race.heats(runs, _CUT_HEATS, SAME_PEAK), 0)
    except StepError:  # these starts rule out a value that the thinning left out
        return None


def _is_costly(finished: list[Run]) -> bool:
    return bool(finished) and not finished[0].degenerate and finished[0].corpus.n_rows >= _COSTLY_ROWS


def _keeps_up(run: Run, finished: list[Run]) -> bool:
    """Whether a further finalist starts as well as the first did, and so is worth a climb on all the data."""
    if not _is_costly(finished):
        return True
    run.advance(_TRIAL_UPDATES, SAME_PEAK, quietly)
    return run.score > finished[0].history[: len(run.history)][-1] + SAME_PEAK


def _overtakes(run: Run, finished: list[Run]) -> bool:
    """The same for a run that is near its peak already."""
    if not finished or finished[0].degenerate:
        return True
    if _is_costly(finished):
        run.advance(_TRIAL_UPDATES, SAME_PEAK, quietly)
    else:
        behind = finished[0].score - run.score
        run.advance(_LONG_TRIAL, max(_CATCHING_UP * behind, _NO_GAIN / _LONG_TRIAL), quietly)
    return run.score > finished[0].score


def _has_lost_a_move(run: Run) -> bool:
    """Whether a chance of starting or of moving has underflowed to 0, which EM can never leave."""
    template = run.objective.template
    possible, now = (values_of(each.start) | values_of(each.transition) for each in (template, run.model))
    return any(((possible[key] > 0) & (now[key] == 0)).any() for key in possible)


def finish(leaders: Leaders, corpus: Corpus, climb: Callable[[Run], Run]) -> Run:
    """Carry the leaders on to convergence on all the data. More follow while those turn degenerate."""
    objective, runs = leaders.objective, leaders.runs
    finished: list[Run] = []
    loosened_runs: list[Run] = []
    evaluate = evaluator_for(objective, corpus)
    for number, run in enumerate(runs):
        close = number < FINALISTS and abs(runs[0].score - run.score) < CLOSE_RACE and not run.degenerate
        if finished and not close and (run.degenerate or not all(done.degenerate for done in finished)):
            break
        if _is_costly(finished) and are_twins(run.occupancy, runs[0].occupancy):
            continue
        if leaders.whole and _overtakes(own := run_from(evaluate, run.model, run.arrivals), finished):
            finished.append(climb(own))
        if not leaders.whole or (number == 0 and objective.closed_form and _has_lost_a_move(run)):
            fresh = run_from(
                evaluate, widened(loosened(run.model, objective), objective, corpus), run.arrivals
            )
            if (_overtakes if leaders.whole else _keeps_up)(fresh, finished):
                finished.append(climb(fresh))
                loosened_runs.append(finished[-1])
    cut = None if leaders.whole else _cut_by_time(objective, corpus)
    if cut and cut.standing > max(run.standing for run in finished):
        finished.append(climb(run_from(evaluate, cut.model)))

    def rank(run: Run) -> tuple[bool, float]:
        handicap = _NO_GAIN if run in loosened_runs else 0
        return not run.degenerate, run.score - handicap

    return max(finished, key=rank)
