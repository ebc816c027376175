"""Timing calls side by side."""

import time
from collections.abc import Callable
from typing import Any

_SECONDS_EACH = 0.5


def best_time(call: Callable[[], Any], seconds: float = _SECONDS_EACH) -> tuple[float, Any]:
    """The shortest of at least three warm runs, in seconds, and the call's result."""
    result, times = call(), []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if times[-1] > 2 * _SECONDS_EACH:  # too long to be noisy
            break
    return min(times), result


def in_turns(calls: dict[str, Callable[[], Any]]) -> dict[str, tuple[float, Any]]:
    """best_time for each call, over a few rounds, which evens out a noisy machine."""
    rounds = [{name: best_time(call) for name, call in calls.items()} for _ in range(3)]
    return {name: min((timed[name] for timed in rounds), key=lambda pair: pair[0]) for name in calls}


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
