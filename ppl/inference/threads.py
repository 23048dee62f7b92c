"""Running chains side by side. The clock decides only when Python gets control, never a result."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")
SLICE_SECONDS = 0.2
SMALLEST_SHARED_WORK = 100_000  # less than this is done sooner than a thread wakes


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(cores(), "ppl")


def each(
    task: Callable[[int], Result], count: int, work: float, threads: int | None
) -> list[Result]:
    """task(0), task(1), ..., each of about `work`."""
    threads = min(count, threads or cores())
    if threads == 1 or work < SMALLEST_SHARED_WORK:
        return [task(number) for number in range(count)]
    numbers, results = iter(range(count)), dict[int, Result]()

    def serve() -> None:
        for number in numbers:
            results[number] = task(number)

    helpers = [_pool(os.getpid()).submit(serve) for _ in range(threads - 1)]
    try:
        serve()
    finally:
        list(numbers)
        _outlast([helper for helper in helpers if not helper.cancel()])
    for helper in helpers:
        if not helper.cancelled():
            helper.result()
    return [results[number] for number in range(count)]


def _outlast(helpers: list[Future[None]]) -> None:
    """They write into our arrays, so even Ctrl-C must wait for them."""
    try:
        wait(helpers)
    except KeyboardInterrupt:
        _outlast(helpers)
        raise


def slices(total: int, work: float, most: int | None = None) -> Iterator[tuple[int, int]]:
    """Split 0..total into ranges that each take a moment, for items of about `work`."""
    done, size = 0, max(1, int(5e7 / max(work, 1)))
    while done < total:
        size, start = min(size, total - done, most or total), time.perf_counter()
        yield done, done + size
        done += size
        size = max(1, int(size * min(4, SLICE_SECONDS / (time.perf_counter() - start + 1e-9))))
