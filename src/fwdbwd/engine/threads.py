"""A thread pool whose results never depend on the number of threads."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fwdbwd.errors import FwdbwdError
from fwdbwd.support import machine

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHEAP, _DEAR = 2e5, 1e8  # less work is not worth a thread, and more would delay Ctrl-C
_SHARED_CAPS = "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"  # joblib sets both in its workers

_pool: ThreadPoolExecutor


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fwdbwd")  # threads start on demand


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


_alone = ContextVar("alone", default=False)


@contextmanager
def alone() -> Iterator[None]:
    """Use no helper threads, for a caller that shares out the cores itself."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


_turn: ContextVar["threading.Lock | None"] = ContextVar("turn", default=None)


@contextmanager
def taking_turns(turn: "threading.Lock") -> Iterator[None]:
    """For threads whose work is mostly Python. Only one runs at a time, but for what they do `aside`.

    They would otherwise pass the interpreter's lock back and forth at each of NumPy's calls.
    """
    token = _turn.set(turn)
    try:
        with turn, alone():
            yield
    finally:
        _turn.reset(token)


@contextmanager
def aside() -> Iterator[None]:
    """Give up the turn, if this thread has one, for a long call of a kernel."""
    if turn := _turn.get():
        turn.release()
    try:
        yield
    finally:
        if turn:
            turn.acquire()


def _is_count(text: str) -> bool:
    return text.isdecimal() and int(text) > 0


def _caps() -> list[int]:
    if own := os.environ.get("FWDBWD_NUM_THREADS", "").strip():
        if not _is_count(own):
            raise FwdbwdError(f"FWDBWD_NUM_THREADS is {own!r}; it must be a whole number, 1 or more")
        return [int(own)]
    # OpenMP takes a list, with the outermost level first.
    shared = [os.environ.get(name, "").partition(",")[0].strip() for name in _SHARED_CAPS]
    return [int(cap) for cap in shared if _is_count(cap)]


def thread_count() -> int:
    """The cores that this process may use, capped by FWDBWD_NUM_THREADS or else by the shared caps."""
    if _alone.get():
        return 1
    return min([machine.core_count(), *_caps()])


def in_order(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    collect: Callable[[Item, Result], None],
    on_interrupt: Callable[[], None] = lambda: None,
) -> None:
    """Run work on every item in parallel, and collect the results one at a time in the items' order.

    Items are started in order too, so work may wait for an earlier item. The first exception in that order
    stops the work and is raised here.
    """
    tickets, lock = itertools.count(), threading.Lock()
    waiting: dict[int, Result | Exception] = {}
    failures: list[BaseException] = []
    collected = 0

    def collect_ready() -> None:
        nonlocal collected
        while collected in waiting and not failures:
            result = waiting.pop(collected)
            try:
                if isinstance(result, Exception):
                    raise result
                collect(items[collected], result)
            except Exception as error:
                failures.append(error)
            collected += 1

    def take_turns() -> None:
        while not failures and (ticket := next(tickets)) < len(items):
            result: Result | Exception
            try:
                result = work(items[ticket])
            except Exception as error:
                result = error
            with lock:
                waiting[ticket] = result
                collect_ready()

    def wait_for_helpers() -> None:
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    helpers: list[Future[None]] = []
    try:
        if len(items) > 1:
            with suppress(RuntimeError):  # the interpreter is shutting down, so this thread works alone
                for _ in range(min(thread_count(), len(items)) - 1):
                    helpers.append(_pool.submit(take_turns))
        take_turns()
        wait_for_helpers()
    except BaseException as interrupt:
        failures.insert(0, interrupt)
        on_interrupt()
        wait_for_helpers()  # so that nothing is collected once the caller has gone on
    if failures:
        raise failures[0]


def in_groups(work: Callable[[int, int], None], costs: NDArray[Any]) -> None:
    """work(first, last) for runs of independent items, in parallel if they cost enough.

    costs: in products.
    """
    total = float(costs.sum())
    if total < _CHEAP or len(costs) == 1:
        work(0, len(costs))
        return
    count = min(max(thread_count(), int(total / _DEAR)), len(costs))
    cuts = np.searchsorted(costs.cumsum() - costs / 2, np.arange(1, count) * total / count).tolist()
    in_order(lambda pair: work(*pair), list(itertools.pairwise([0, *cuts, len(costs)])), lambda *_: None)
