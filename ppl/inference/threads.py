"""Running chains side by side. The clock decides only when Python gets control, never a result."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")
MIN_THREAD_WORK = 100_000  # less than this is done sooner than a thread wakes
SLICE_SECONDS = 0.2  # between two chances to show progress or to answer Ctrl-C
FIRST_SLICE_WORK = 5e7  # well under that time
MAX_SLICE_GROWTH = 4  # from one slice to the next, since a short one is timed poorly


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
    if threads == 1 or work < MIN_THREAD_WORK:
        return [task(number) for number in range(count)]
    queue = iter(range(count))
    results: dict[int, Result] = {}

    def take_tasks() -> None:
        for number in queue:
            results[number] = task(number)

    futures = [_pool(os.getpid()).submit(take_tasks) for _ in range(threads - 1)]
    try:
        take_tasks()
    finally:
        list(queue)  # empty it, so that after an error no further task starts
        started = [future for future in futures if not future.cancel()]
        _wait_despite_interrupts(started)
    for future in started:
        future.result()  # raises what its task raised
    return [results[number] for number in range(count)]


def _wait_despite_interrupts(futures: list[Future[None]]) -> None:
    """They write into our arrays, so even Ctrl-C must wait for them."""
    try:
        wait(futures)
    except KeyboardInterrupt:
        _wait_despite_interrupts(futures)
        raise


def slices(total: int, work: float, most: int | None = None) -> Iterator[tuple[int, int]]:
    """Split 0..total into ranges that each take a moment, for items of about `work`.

    No range is longer than `most`.
    """
    done = 0
    size = max(1, int(FIRST_SLICE_WORK / max(work, 1)))
    while done < total:
        size = min(size, total - done, most or total)
        start = time.perf_counter()
        yield done, done + size
        done += size
        seconds = max(time.perf_counter() - start, SLICE_SECONDS / MAX_SLICE_GROWTH)
        size = max(1, int(size * SLICE_SECONDS / seconds))
