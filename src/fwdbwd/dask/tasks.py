"""Running functions through Dask, with or without a Client."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import dask
from distributed import Client, default_client, futures_of, wait

_SECONDS_BETWEEN_CHECKS = 0.5
_SECONDS_TO_GATHER = 60  # a result can be lost with its worker, and then it has no place to be made again


def current_client() -> Client | None:
    """The Client that Dask would compute on. A scheduler set in its configuration comes first."""
    scheduler = dask.config.get("scheduler", None)
    if isinstance(scheduler, Client):
        return scheduler
    if scheduler not in (None, "distributed", "dask.distributed"):
        return None
    try:
        return default_client()
    except ValueError:
        return None


def task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


def opaque(value: Any) -> Any:
    """The value as one piece of a graph, which Dask neither looks into nor repeats."""
    return task(partial(lambda held: held, value))


def _options() -> dict[str, Any]:
    scheduler = current_client() or dask.config.get("scheduler", None) or "threads"
    return {"scheduler": scheduler, "optimize_graph": False}


def compute(tasks: list[Any]) -> list[Any]:
    return list(dask.compute(*tasks, **_options()))


def held(tasks: list[Any], even_locally: bool = False) -> list[Any]:
    """The tasks, with their results kept on the workers if there are any."""
    return list(dask.persist(*tasks, **_options())) if tasks and (even_locally or current_client()) else tasks


def run_beside(calls: Sequence[Callable[[Any], Any]], data: list[Any]) -> list[Any]:
    """Each call's result on its held data, from the worker that has that data.

    Left to itself the scheduler evens out the load by moving data, at every iteration.
    """
    client = current_client()
    if client is None or not calls:
        return compute([task(call, part) for call, part in zip(calls, data, strict=True)])
    parts, results, homes = [futures_of(part)[0] for part in data], dict[int, Any](), dict[int, Any]()
    wait(parts)
    while True:
        holders, alive = client.who_has(parts), client.nthreads().keys()
        for number, part in enumerate(parts):
            stranded = bool(homes.get(number)) and not alive & homes[number] and not results[number].done()
            if number not in results or stranded:
                homes[number] = alive & holders.get(part.key, ())
                results[number] = client.submit(
                    calls[number], part, workers=list(homes[number]) or None, pure=False
                )
        with suppress(TimeoutError):
            wait(list(results.values()), _SECONDS_BETWEEN_CHECKS)
            gathering = partial(client.gather, list(results.values()), asynchronous=True)
            return list(client.sync(gathering, callback_timeout=_SECONDS_TO_GATHER))
