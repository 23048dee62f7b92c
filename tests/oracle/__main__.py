"""The long run: python -m tests.oracle --programs 10000 --workers 2."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import click

from .checks import Outcome
from .generator import generate
from .jobs import Result, check, is_poor, write
from .tally import Tally
from .workers import PATIENCE, Death, results

PROGRESS = 100  # programs between reports
SLOW = 10  # CPU seconds, past which a program is named


class Run:
    def __init__(self, out: Path) -> None:
        self.out, self.tally, self.references = out, Tally(), Counter[str]()
        self.seconds = 0.0

    @property
    def done(self) -> int:
        return self.references.total()

    def add(self, seed: int, result: Result) -> None:
        self.tally.add(result.outcomes)
        self.references[result.reference] += 1
        self.seconds += result.seconds
        if poor := [f"{o.check} {o.verdict}" for o in result.outcomes if is_poor(o)]:
            click.echo(f"{self.out / str(seed)}.ppl: {'; '.join(poor)}")
        if result.seconds > SLOW:
            click.echo(f"program {seed} took {result.seconds:.0f} CPU seconds")

    def headline(self) -> str:
        each = self.seconds / max(self.done, 1)
        state = "; ".join(self.tally.complaints()) or "all is well"
        return f"{self.done} programs, {each:.2f} CPU seconds each: {state}"

    def saved_summary(self) -> str:
        """It is kept on disk too, in case the run is killed outright."""
        references = f"references: {dict(self.references.most_common())}"
        summary = "\n".join([self.tally.table(), references, self.headline()])
        self.out.mkdir(parents=True, exist_ok=True)
        (self.out / "counts.txt").write_text(summary + "\n", encoding="utf-8")
        return summary


@click.command()
@click.option("--programs", default=10_000, help="How many programs to try.")
@click.option("--first", default=0, help="The seed of the first program.")
@click.option("--workers", default=1, type=click.IntRange(1), help="How many processes to use.")
@click.option("--every", is_flag=True, help="Try every method, rule and relation on each program.")
@click.option("--branches", is_flag=True, help="Report branch coverage of rules and exact solvers.")
@click.option("--out", default="build/oracle", type=Path, help="Where failures and counts go.")
@click.option("--patience", default=PATIENCE, help="Seconds after which a program counts as hung.")
def main(
    programs: int, first: int, workers: int, every: bool, branches: bool, out: Path, patience: int
) -> None:
    """Check random programs against the oracle, and against their own metamorphoses.

    The exit status is 1 if a check fails, 1% or more of the default runs are flagged, too few
    checks end as right, or the run is interrupted.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers
    run, job = Run(out), functools.partial(check, every=every, out=out, branches=branches)
    if branches:
        from .branches import Reach

        reach = Reach()
    stream = results(job, range(first, first + programs), workers, patience)
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(stream):
        for seed, result in stream:
            if isinstance(result, Death):
                result = Result([Outcome("the worker", "crashed", result.reason)])
                write(out / str(seed), generate(seed), result.outcomes)
            run.add(seed, result)
            if branches:
                reach.add(result.arcs)
            if run.done % PROGRESS == 0:
                run.saved_summary()
                click.echo(run.headline())
    if branches:
        click.echo(reach.report())
    click.echo(run.saved_summary())
    if run.done < programs:
        click.echo(f"interrupted, with {programs - run.done} programs to go")
    sys.exit(run.done < programs or bool(run.tally.complaints()))


if __name__ == "__main__":
    main()
