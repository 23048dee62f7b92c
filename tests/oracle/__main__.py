"""The long run: python -m tests.oracle --programs 2000."""

from __future__ import annotations

import faulthandler
import json
import sys
from collections import Counter
from pathlib import Path

import click

from .checks import FAILURES, Outcome, Trial, variants
from .generator import Case, generate

VERDICTS = ("right", "unchecked", "declined", "unconverged", *FAILURES)


def write(folder: Path, seed: int, case: Case, outcomes: list[Outcome]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    notes = [f"{o.check}: {o.verdict}: {o.detail}" for o in outcomes]
    comments = "".join(f"# {line}\n" for note in notes for line in note.splitlines())
    program = f"{case.text}query {', '.join(case.queries)}\n{comments}"
    (folder / f"{seed}.ppl").write_text(program, encoding="utf-8")
    (folder / f"{seed}.json").write_text(json.dumps(case.data), encoding="utf-8")


@click.command()
@click.option("--programs", default=2000, help="How many programs to try.")
@click.option("--first", default=0, help="The seed of the first program.")
@click.option("--every", is_flag=True, help="Try every method and rule on each, not one in turn.")
@click.option("--out", default="build/oracle", type=Path, help="Where failing programs go.")
def main(programs: int, first: int, every: bool, out: Path) -> None:
    """Check random programs against the oracle. The exit status is 1 if any fails."""
    faulthandler.enable()
    counts: dict[str, Counter[str]] = {}
    references: Counter[str] = Counter()
    for seed in range(first, first + programs):
        trial = Trial(generate(seed), seed)
        references[trial.reference.kind] += 1
        outcomes = list(trial.outcomes(variants(seed, every)))
        for outcome in outcomes:
            counts.setdefault(outcome.check, Counter())[outcome.verdict] += 1
        poor = [
            o
            for o in outcomes
            if o.verdict in FAILURES or (o.check, o.verdict) == ("auto", "unconverged")
        ]
        if poor:
            write(out, seed, trial.case, poor)
            click.echo(
                f"{out / str(seed)}.ppl: " + "; ".join(f"{o.check} {o.verdict}" for o in poor)
            )
    total = sum(counts.values(), Counter())
    click.echo(f"{programs} programs; references: {dict(references.most_common())}")
    click.echo(" " * 32 + "".join(f"{verdict:>12}" for verdict in VERDICTS))
    for check, found in [*sorted(counts.items()), ("all", total)]:
        click.echo(f"{check:32}" + "".join(f"{found[verdict]:12}" for verdict in VERDICTS))
    sys.exit(any(total[verdict] for verdict in FAILURES))


main()
