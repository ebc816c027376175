"""A thread pool whose results never depend on the number of threads."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from fwdbwd.errors import FwdbwdError

Item = TypeVar("Item")
Result = TypeVar("Result")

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


def thread_count() -> int:
    """The cores that this process may run on, capped by FWDBWD_NUM_THREADS."""
    if _alone.get():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("FWDBWD_NUM_THREADS", "").strip()
    if cap and not (cap.isdecimal() and int(cap) > 0):
        raise FwdbwdError(f"FWDBWD_NUM_THREADS is {cap!r}; it must be a whole number, 1 or more")
    return min(cores, int(cap)) if cap else cores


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

    helpers: list[Future[None]] = []
    try:
        for _ in range(min(thread_count(), len(items)) - 1):
            try:
                helpers.append(_pool.submit(take_turns))
            except RuntimeError:  # the interpreter is shutting down, so this thread works alone
                break
        take_turns()
    except BaseException as interrupt:
        failures.insert(0, interrupt)
        on_interrupt()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if failures:
        raise failures[0]
