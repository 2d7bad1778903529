"""Ordered work on threads, for libraries that release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import repeat
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_background(work: Callable[[Item], Result], item: Item) -> Future[Result]:
    pool = ThreadPoolExecutor(1)
    started = pool.submit(work, item)
    pool.shutdown(wait=False)
    return started


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Map as `Executor.map` does, but take only a few items ahead of the consumer, so memory stays bounded."""
    with ThreadPoolExecutor(threads) as pool:
        pending = deque[Future[Result]]()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def made_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """A thread of its own makes the next few items, none of which may be None."""
    for item in map_ahead(partial(next, items), repeat(None), threads=1):
        if item is None:
            return
        yield item
