"""Seeds shared among processes, any of which may die."""

from __future__ import annotations

import faulthandler
import multiprocessing
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

PATIENCE = 600  # seconds, after which a job counts as hung


@dataclass(frozen=True)
class Death:
    """Stands for the result of a job that took its process with it."""

    reason: str


def _serve(job: Callable[[int], Any], pipe: Connection) -> None:
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # or ppl would return a short run as an answer
    try:
        pipe.send(None)  # ready: imports do not count against a job's time
        while True:
            pipe.send(job(pipe.recv()))
    except (EOFError, BrokenPipeError):
        return


class _Worker:
    def __init__(self, job: Callable[[int], Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(job, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.pipe.recv()

    def begin(self, seed: int, patience: float) -> None:
        self.seed, self.deadline = seed, time.monotonic() + patience
        self.pipe.send(seed)

    def result(self) -> Any:
        if not self.pipe.poll():
            return Death("it hung")
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Death(f"its process ended with status {self.process.exitcode}")

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def results(
    job: Callable[[int], Any], seeds: Iterable[int], workers: int, patience: float = PATIENCE
) -> Iterator[tuple[int, Any]]:
    """Each seed with its result or a Death, as they finish."""
    waiting = list(seeds)[::-1]
    busy: list[_Worker] = []
    idle: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                busy.append(idle.pop() if idle else _Worker(job))
                busy[-1].begin(waiting.pop(), patience)
            soonest = min(worker.deadline for worker in busy)
            ready = wait([worker.pipe for worker in busy], max(0, soonest - time.monotonic()))
            for worker in [w for w in busy if w.pipe in ready or w.deadline <= time.monotonic()]:
                result = worker.result()
                busy.remove(worker)
                if isinstance(result, Death):
                    worker.stop()
                else:
                    idle.append(worker)
                yield worker.seed, result
    finally:
        for worker in (*busy, *idle):
            worker.stop()
