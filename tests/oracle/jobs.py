"""What a worker of the long run does with one seed."""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import signal
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

from ppl import cache
from ppl.native import jit

from .case import Case
from .checks import DEFAULT, FAILURES, Outcome, Trial, variants
from .fitting import GivenUp
from .generator import generate

MAX_SECONDS = 2  # of CPU time, for a check other than the default run; `--every` has no limit


@dataclass
class Result:
    outcomes: list[Outcome]
    reference: str = "none"
    seconds: float = 0.0  # of CPU time
    arcs: dict[str, Any] = field(default_factory=dict)


def is_poor(outcome: Outcome) -> bool:
    flagged = (outcome.check, outcome.verdict) == (DEFAULT, "unconverged")
    return flagged or outcome.verdict in FAILURES


def write(stem: Path, case: Case, outcomes: list[Outcome]) -> None:
    """A program that `ppl run` can take, with its data beside it and the outcomes as comments."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    notes = [f"{o.check}: {o.verdict}: {o.detail}" for o in outcomes]
    comments = "".join(f"# {line}\n" for note in notes for line in note.splitlines())
    program = f"{case.text}query {', '.join(case.queries)}\n{comments}"
    stem.with_suffix(".ppl").write_text(program, encoding="utf-8")
    stem.with_suffix(".json").write_text(json.dumps(case.data), encoding="utf-8")


@functools.cache
def _prepare_process() -> None:
    """These kernels are used once. Storing them would flood the cache, and slow its trimming."""
    load_kernel = jit.load_kernel

    def unstored(text: str) -> jit.Code:
        with mock.patch.object(cache, "write", lambda name, data: None):
            return load_kernel(text)

    jit.load_kernel = unstored
    gc.freeze()  # so that collections do not walk through all that was imported
    gc.set_threshold(20_000)


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """Not all of ppl counts its work, and one rare check can cost as much as hundreds."""

    def expire(number: int, frame: FrameType | None) -> None:
        # Code that is compiled once for all later runs must be left to finish.
        if all(own.f_code.co_filename != jit.__file__ for own, _ in traceback.walk_stack(frame)):
            raise GivenUp(f"the oracle gave up after {MAX_SECONDS} CPU seconds")

    signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS, 0.5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _checked(seed: int, every: bool, out: Path) -> Result:
    timed = hasattr(signal, "setitimer") and not every
    trial = Trial(generate(seed), seed, _time_limit if timed else contextlib.nullcontext)
    outcomes = [*trial.outcomes(variants(seed, every)), *trial.metamorphoses(every)]
    if poor := list(filter(is_poor, outcomes)):
        write(out / str(seed), trial.case, poor)
        others = [(case, outcome) for outcome in poor for case in outcome.programs]
        for number, (case, outcome) in enumerate(others, 1):
            write(out / f"{seed}-{number}", case, [outcome])
    return Result([replace(o, programs=()) for o in outcomes], trial.reference.kind)


def check(seed: int, every: bool, out: Path, branches: bool) -> Result:
    _prepare_process()
    start, arcs = time.process_time(), dict[str, Any]()
    recording = contextlib.nullcontext()
    if branches:
        from .branches import recorded  # only this needs the coverage package

        recording = recorded(arcs)
    with recording:
        try:
            result = _checked(seed, every, out)
        except Exception:
            result = Result([Outcome("the oracle itself", "crashed", traceback.format_exc())])
            write(out / str(seed), Case("", ()), result.outcomes)
    return replace(result, seconds=time.process_time() - start, arcs=arcs)
