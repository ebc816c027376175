"""The best paths of each sequence, in the user's states."""

from importlib import import_module

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.engine import jobs
from fwdbwd.engine.best_paths import best_paths
from fwdbwd.inference.core import Core
from fwdbwd.inference.results import BestPath, FullPaths, Layout
from fwdbwd.transitions.silent import Silent

import_module("fwdbwd.engine.visit_paths")  # which registers itself


def _of_one(core: Core, one: Sequences, n: int, layout: Layout) -> list[BestPath]:
    joint = core.joint
    has_paths = len(one.values) or core.dynamics.log_empty
    problem = joint.problem(one) if has_paths else None
    ranked = best_paths(problem.transitions, problem, n) if problem else [(0.0, np.empty(0, np.intp))]
    moves = core.transition
    if isinstance(moves, Silent):
        return [
            BestPath(
                path[path < core.n_states], log_prob, layout, FullPaths(moves.names, [moves.order[path]])
            )
            for log_prob, path in ranked
        ]
    return [
        BestPath(path // (joint.n_states // core.n_states), log_prob, layout) for log_prob, path in ranked
    ]


def of_each(core: Core, data: Sequences, n: int, layout: Layout) -> list[list[BestPath]]:
    core.infer(data, jobs.Job())  # which refuses what is impossible, and knows its place
    if not data.several:
        return [_of_one(core, data, n, layout)]
    whole = BestPath(np.empty(len(data.values), np.intp), np.zeros(len(data)), layout)
    return [_of_one(core, data.one(index), n, whole[index].layout) for index in range(len(data))]


def through_silent_states(core: Core, data: Sequences, layout: Layout, out: np.ndarray) -> BestPath:
    each = [best for (best,) in of_each(core, data, 1, layout)]
    out[0 : len(data.values)] = np.concatenate([np.empty(0, np.intp), *(best.path for best in each)])
    full = FullPaths(core.all_states, [best.full_path for best in each])
    return BestPath(out, data.per_sequence(np.array([best.log_prob for best in each])), layout, full)
