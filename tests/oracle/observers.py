"""An inner model must answer as the same statements do at top level.

    python -m tests.oracle.observers --programs 500

Two subjects, with their own parameters and numbers of trials, are asked on every trial at once.
Some of those trials are then fitted one by one, with `observe` for `given`.
"""

from __future__ import annotations

import functools
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import click
import numpy as np

import ppl
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.plan.pruning import prune

from .densities import cells_of
from .inner_models import InnerProgram, inner_program
from .workers import PATIENCE, Death, results

PARAMETERS = np.array([0.35, 0.6])  # one for each subject
TOLERANCE = 1e-5  # ten times that of quadrature
STANDARD_ERRORS = 7  # those of particles are themselves estimates, from 8 islands
UNSEEN = 2e-4  # about one draw in a run
STEP = 1e-3  # of a central difference; a smaller one would magnify the error of quadrature
SLOPE_TOLERANCE = 1e-3
QUESTIONS = ("mean", "below", "log_evidence")


class Verdict(NamedTuple):
    check: str
    outcome: str  # right, no reference, wrong, refused or crashed
    detail: str = ""


class Study:
    """A program, with data that are drawn from its inner model."""

    def __init__(self, program: InnerProgram, seed: int) -> None:
        self.program = program
        self.seed = seed
        self.lengths = [program.trials, program.trials - 1]
        model = ppl.parse("\n".join(["data T, a", *self._statements_that_draw()]))
        self.seen = [
            np.asarray(model.simulate({"T": 20, "a": a}, query="x", seed=seed)["x"], float)
            for a in PARAMETERS
        ]

    def _statements_that_draw(self) -> list[str]:
        return [line for line in self.program.body if not line.startswith("factor")]

    @property
    def text(self) -> str:
        """All but the definition of `a`."""
        horizon, given, subject, cut = self.program.question
        asked = f"m({horizon}, a[who]) given {given.format(seen='seen[who]')}"
        # What may be given on some trials only, and then has a mass, has no `posterior`.
        below = f"cdf(posterior({subject} in {asked}), {cut})"
        if subject.startswith("x["):
            below = f"expect(({subject}) <= {cut} in {asked})"
        lines = [
            f"data lengths = {self.lengths}, seen = {[x.tolist() for x in self.seen]}",
            "model m(T, a):",
            *(f"    {line}" for line in self.program.body),
            "for who in 1..2:",
            "    N = lengths[who]",
            "    for t in 1..N:",
            "        row = lengths[1] * (who - 1) + t",
            f"        mean[row] = expect({subject} in {asked})",
            f"        below[row] = {below}",
            f"        log_evidence[row] = evidence({asked})",
        ]
        return "\n".join(lines)

    def answers(self, parameters: np.ndarray) -> np.ndarray:
        """[question, row], with the parameters as data."""
        model = ppl.parse(f"data a\n{self.text}")
        drawn = model.simulate({"a": parameters}, query=list(QUESTIONS), seed=1)
        return np.array([drawn[name] for name in QUESTIONS], float)

    def at_top_level(self, who: int, t: int) -> list[tuple[float, float] | None]:
        """The answer to each question with its standard error, where there is one."""
        horizon, given, subject, cut = self.program.question
        lines = [
            f"data a, N, t, seen\nT = {horizon}",
            *self.program.body,
            f"observe {given.format(seen='seen')}",
            f"mean = 0.5 * ({subject})",  # a number, whatever the subject is
            f"below = 0.5 * (({subject}) <= {cut})",
        ]
        data = {"a": PARAMETERS[who], "N": self.lengths[who], "t": t, "seen": self.seen[who]}
        model = ppl.parse("\n".join(lines))
        # Without a closed form, only particles give the evidence too.
        method = "auto" if self.program.has_closed_form else "smc"
        fit = model.infer(data, query=["mean", "below"], method=method, seed=self.seed)
        if not fit.converged:
            return [None] * len(QUESTIONS)
        report = fit.to_dict()
        rows = [report["variables"][name] for name in ("mean", "below")]
        means = [(2 * row["mean"], 2 * _standard_error(row, fit)) for row in rows]
        if fit.method == "ancestral":  # nothing is given
            return [*means, (0.0, 0.0)]
        if fit.log_evidence is None:
            return [*means, None]
        return [*means, (fit.log_evidence, report["log_evidence_error"] or 0.0)]

    def compiled(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """A weighted sum of the answers and its gradient, with the parameters as unknowns."""
        terms = [f"{name} @ {row.tolist()}" for name, row in zip(QUESTIONS, weights)]
        text = f"a[1..2] ~ Uniform(0.2, 0.8)\n{self.text}\nfactor {' + '.join(terms)}"
        bound = ppl.parse(text).problem({}).bind().bound.branch()
        cells = cells_of(bound, [("a", 1), ("a", 2)])
        joint, _ = prune(bound, also=bound.builder.cells.mask([cells]))
        kernel = Kernel(joint.program(joint.terms), joint.cells.mask([cells]))
        chain = Chain(joint.cells.state(), np.random.SeedSequence(0))
        chain.state[cells] = PARAMETERS
        return kernel(chain) + 2 * math.log(0.6), chain.adjoint[cells]


def _standard_error(row: dict, fit: ppl.Posterior) -> float:
    """Draws that are all equal have none, yet may have missed a rare value."""
    if fit.method == "exact":
        return 0.0
    return (row["mcse"] or 0.0) + UNSEEN


def _compared(check: str, found: float, wanted: float, allowance: float) -> Verdict:
    if abs(found - wanted) <= allowance + TOLERANCE * (1 + abs(wanted)):
        return Verdict(check, "right")
    return Verdict(check, "wrong", f"{found} for {wanted}")


def _against_top_level(study: Study, answers: np.ndarray) -> Iterator[Verdict]:
    rng = np.random.default_rng(study.seed)
    for who, length in enumerate(study.lengths):
        t = int(rng.integers(1, length + 1))
        found = answers[:, study.lengths[0] * who + t - 1]
        for name, value, reference in zip(QUESTIONS, found, study.at_top_level(who, t)):
            if reference is None:
                yield Verdict(name, "no reference")
            else:
                yield _compared(name, value, reference[0], STANDARD_ERRORS * reference[1])


def _with_unknown_parameters(study: Study, answers: np.ndarray) -> Iterator[Verdict]:
    weights = np.random.default_rng(study.seed).uniform(-1, 1, answers.shape).round(2)
    value, gradient = study.compiled(weights)
    yield _compared("compiled value", value, (weights * answers).sum(), 0)
    # No subject's answers turn on another's parameter, so both can be moved at once.
    changes = weights * (study.answers(PARAMETERS + STEP) - study.answers(PARAMETERS - STEP))
    for found, own in zip(gradient, np.split(changes, [study.lengths[0]], 1)):
        allowance = SLOPE_TOLERANCE * (1 + np.abs(own).sum() / (2 * STEP))
        yield _compared("gradient", found, own.sum() / (2 * STEP), allowance)


def verdicts(seed: int, compiled: bool = True) -> list[Verdict]:
    found: list[Verdict] = []
    try:
        study = Study(inner_program(seed), seed)
        answers = study.answers(PARAMETERS)
        found += _against_top_level(study, answers)
        if compiled:
            found += _with_unknown_parameters(study, answers)
    except ppl.Error as error:
        found.append(Verdict("the program", "refused", re.sub(r"\s+", " ", str(error))))
    return found


@click.command()
@click.option("--programs", default=500, help="How many programs to try.")
@click.option("--first", default=0, help="The seed of the first program.")
@click.option("--workers", default=1, type=click.IntRange(1), help="How many processes to use.")
@click.option("--quick", is_flag=True, help="Leave out the compiled value and gradient.")
@click.option("--show", is_flag=True, help="Print the first program, and stop.")
def main(programs: int, first: int, workers: int, quick: bool, show: bool) -> None:
    """Hold random inner models to the top level. The exit status is 1 if any check fails."""
    if show:
        click.echo(f"data a = {PARAMETERS.tolist()}\n{Study(inner_program(first), first).text}")
        return
    counts = Counter[tuple[str, str]]()
    job = functools.partial(verdicts, compiled=not quick)
    for seed, found in results(job, range(first, first + programs), workers, PATIENCE):
        if isinstance(found, Death):
            found = [Verdict("the program", "crashed", found.reason)]
        for check, outcome, detail in found:
            counts[check, outcome] += 1
            if detail:
                click.echo(f"{seed} ({inner_program(seed).family}): {check} {outcome}: {detail}")
    for (check, outcome), count in sorted(counts.items()):
        click.echo(f"{count:6} {check}: {outcome}")
    sys.exit(any(outcome not in ("right", "no reference") for _, outcome in counts))


if __name__ == "__main__":
    main()
