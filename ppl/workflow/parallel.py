"""Running independent fits: here, on this machine's cores, or on an executor."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from typing import Any, Generic, TypeVar

from ppl.bind.call_options import checked_number
from ppl.errors import Error, InferenceError, LimitError, UsageError
from ppl.inference.answer import Progress
from ppl.inference.threads import cores
from ppl.quick_dataclass import dataclass

Result = TypeVar("Result")
Job = Callable[[int | None], Result]  # picklable; it takes the number of threads that it may use
MIN_SECONDS_FOR_PROCESSES = 2.0  # seconds of work left; starting a process takes about half of one
CONNECTING_SECONDS = 10  # to wait for a Dask scheduler
UNFINISHED = InferenceError("interrupted before it ended")


@dataclass(frozen=True)
class Place:
    """Where fits run. By default that is every core of this machine."""

    workers: int | None = None
    executor: Executor | None = None
    scheduler: str | None = None  # the address of a Dask cluster

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in vars(self).values()) > 1:
            raise UsageError("give only one of `workers`, `executor` and `scheduler`")
        checked_number("workers", self.workers)


def run_all(
    jobs: Sequence[Job[Result]], place: Place, progress: Progress | None = None
) -> list[Result | Error]:
    """Each job's result, or its fault. If none has a result, the first fault is raised.

    Ctrl-C keeps the results so far.
    """
    batch = _Batch(jobs, progress)
    try:
        if place.scheduler is not None:
            with _cluster(place.scheduler) as executor:
                batch.run_on(executor, batch.unfinished())
        elif place.executor is not None:
            batch.run_on(place.executor, batch.unfinished())
        else:
            batch.run_locally(place.workers or cores())
    except KeyboardInterrupt:
        for future in batch.futures:
            future.cancel()
        if not batch.done:
            raise
        batch.done |= dict.fromkeys(batch.unfinished(), UNFINISHED)
    died = LimitError("the process that ran this fit died", hint="it may have run out of memory")
    outcomes = [batch.done.get(number, died) for number in range(len(jobs))]
    if all(isinstance(outcome, Error) for outcome in outcomes):
        raise outcomes[0]
    return outcomes


def _attempt(job: Job[Result], threads: int | None) -> Result | Error:
    try:
        return job(threads)
    except Error as error:
        return error.with_traceback(None)
    except MemoryError:
        return LimitError("this fit needs more memory than is free")
    except Exception as error:  # a fault of ppl's own must not cost the other fits
        return InferenceError(f"this fit failed unexpectedly: {error!r}")


class _Batch(Generic[Result]):
    """Jobs, and the outcomes of those that have ended, by their numbers."""

    def __init__(self, jobs: Sequence[Job[Result]], progress: Progress | None) -> None:
        self.jobs = jobs
        self.progress = progress
        self.done: dict[int, Any] = {}
        self.futures: dict[Future[Result | Error], int] = {}

    def unfinished(self) -> list[int]:
        return [number for number in range(len(self.jobs)) if number not in self.done]

    def record(self, number: int, outcome: Result | Error) -> None:
        self.done[number] = outcome
        if self.progress:
            self.progress("fitting", len(self.done) / len(self.jobs))

    def run_locally(self, workers: int) -> None:
        """The first fit fills the cache of compiled code; the next show if processes would pay."""
        for number, job in enumerate(self.jobs):
            began = time.perf_counter()
            self.record(number, _attempt(job, workers))
            seconds = time.perf_counter() - began
            jobs_left = len(self.jobs) - number - 1
            # The first fit's time includes compiling, so it is not multiplied.
            seconds_left = seconds * jobs_left if number else seconds
            if min(workers, jobs_left) > 1 and seconds_left > MIN_SECONDS_FOR_PROCESSES:
                break
        self._in_processes(workers)

    def _in_processes(self, workers: int) -> None:
        """A process that dies takes its pool with it, so the suspects are then run one by one."""
        tried_alone: set[int] = set()
        numbers = self.unfinished()
        while numbers:
            with _processes(min(workers, len(numbers))) as pool:
                self.run_on(pool, numbers)
            suspects = [number for number in numbers if number not in self.done][:workers]
            for suspect in suspects:
                with _processes(1) as pool:
                    self.run_on(pool, [suspect])
                tried_alone.add(suspect)
            numbers = [number for number in self.unfinished() if number not in tried_alone]

    def run_on(self, executor: Executor, numbers: Sequence[int]) -> None:
        self.futures = {}
        with contextlib.suppress(BrokenExecutor):
            for number in numbers:
                self.futures[executor.submit(_attempt, self.jobs[number], 1)] = number
        for future in as_completed(self.futures):
            try:
                outcome = future.result()
            except BrokenExecutor:
                continue
            except Exception as error:
                outcome = InferenceError(f"the executor could not run this fit: {error!r}")
            self.record(self.futures[future], outcome)


@contextlib.contextmanager
def _processes(count: int) -> Iterator[Executor]:
    # Unlike the standard pool, loky's neither forks threads nor runs the caller's script again.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(count, env={"OPENBLAS_NUM_THREADS": "1"})
    try:
        with _children_ignoring_interrupts():
            pool.submit(int)  # starts the processes
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


@contextlib.contextmanager
def _children_ignoring_interrupts() -> Iterator[None]:
    """Processes started in this block ignore Ctrl-C, which is their parent's to handle."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask", hint="pip install 'ppl-lang[dask]'") from None
    try:
        client = Client(address, timeout=CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at `{address}`: {error}") from None
    with client:
        yield client.get_executor(pure=False)
