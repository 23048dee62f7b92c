"""Simulate, refit, and see whether the values that made the data come back.

Calibration is that of Talts, Betancourt, Simpson, Vehtari and Gelman (2018): if the truth is drawn
from the prior, its rank among the posterior's draws is uniform.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.bind.problem import Problem
from ppl.data.element_names import element_names
from ppl.errors import Error, UsageError
from ppl.inference.answer import Progress, Settings
from ppl.inference.certificate import certified
from ppl.inference.methods import method_named
from ppl.results.digits import counted, number
from ppl.results.estimates import estimate
from ppl.results.files import PICTURE_FORMATS, PathLike, check_destination, write_picture
from ppl.syntax import tree
from ppl.workflow.fit import solve
from ppl.workflow.many_fits import failures, uninterrupted
from ppl.workflow.parallel import Place, run_all
from ppl.workflow.simulated import data_set, first_draw
from ppl.workflow.tabular import Grid, Tabular

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FALSE_ALARMS = 0.001  # the chance that a calibrated model is flagged, over all its elements
MAX_SHOWN, MAX_DRAWN = 30, 6
FIGURES = ("correlation", "bias", "rmse", "coverage50", "coverage90", "calibration_p")


@dataclass(frozen=True)
class Replicate:
    names: list[str]
    values: np.ndarray  # (3, elements): the truth, the posterior mean, and the truth's rank in 0..1
    trouble: str | None


@dataclass(frozen=True)
class Replication:
    simulated: Problem
    refitted: Problem
    settings: Settings
    number: int

    def __call__(self, threads: int | None) -> Replicate:
        rng = np.random.default_rng([self.settings.seed, self.number])
        simulating, fitting = map(int, rng.integers(2**63, size=2))
        binder, once = (
            self.simulated.bind(),
            Settings("rejection", simulating, 1, 1, threads=threads),
        )
        simulation = certified(method_named(once.method).run, binder.bound, once)
        assert simulation.draws is not None
        truth = first_draw(binder, simulation.draws, once)
        data = self.refitted.dataset.with_values(data_set(binder, truth), "the simulation")
        settings = dataclasses.replace(self.settings, seed=fitting, threads=threads)
        # The simulated cells alone would not tell the labels' order, or those that are unused.
        open_enums = binder.symbols.open_enums.items()
        enums = [tree.Enum(items[0].span, name, binder.enums[name]) for name, items in open_enums]
        refitted = self.refitted.having(structure=self.refitted.structure.plus(enums), dataset=data)
        posterior = uninterrupted(solve(refitted, settings))
        names, parts = [], [np.empty((3, 0))]
        for variable in (v for v in posterior.variables if v.name in truth):
            true, draws = truth[variable.name][variable.elements], posterior.flat_draws(variable)
            below, tied = (draws < true).sum((0, 1)), (draws == true).sum((0, 1))
            count = draws.shape[0] * draws.shape[1]
            rank = (below + rng.random(len(true)) * (tied + 1)) / (count + 1)  # ties fall at random
            names += element_names(variable)
            found = estimate(posterior, variable)
            mean = np.where(np.isnan(found.mean), found.quantiles[:, 1], found.mean)  # a heavy tail
            parts.append(np.array([true, mean, rank if count > 1 else rank * np.nan]))
        trouble = None if posterior.converged else "; ".join(posterior.warnings) or "not converged"
        return Replicate(names, np.concatenate(parts, 1), trouble)


def recover(
    problem: Problem,
    truth: Sequence[tree.Statement],
    count: int,
    settings: Settings,
    place: Place,
    progress: Progress | None,
) -> Recovery:
    """`truth` are interventions on the simulation alone."""
    for entry in problem.structure.symbols.entries:
        if entry.name is None and entry.target is not None:
            hint = "declare the transformed values as the data"
            raise UsageError("a function of data cannot be simulated", entry.target.span, hint=hint)
    simulated = problem.having(structure=problem.structure.plus(truth), drawn=True)
    simulated.bind()  # a fault of the call is reported once
    jobs = [Replication(simulated, problem, settings, number) for number in range(count)]
    return Recovery(run_all(jobs, place, progress), settings.seed, from_prior=not truth)


def uniformity(ranks: np.ndarray) -> float:
    """A p-value, by the Dvoretzky-Kiefer-Wolfowitz bound: P(D > d) <= 2 exp(-2 n d^2)."""
    count = len(ranks)
    distance = np.abs(np.sort(ranks) - (np.arange(count) + 0.5) / count).max() + 0.5 / count
    return float(np.minimum(1, 2 * np.exp(-2 * count * distance**2)))


class Recovery(Tabular):
    """`truth`, `estimate` and `rank` hold an array for each element, with a value a data set."""

    formats = (*Tabular.formats, *PICTURE_FORMATS)

    def __init__(self, outcomes: Sequence[Replicate | Error], seed: int, from_prior: bool) -> None:
        done = [outcome for outcome in outcomes if isinstance(outcome, Replicate)]
        self.seed, self.from_prior, self.count = seed, from_prior, len(done)
        found: dict[str, list[np.ndarray]] = {}
        for replicate in done:
            for name, values in zip(replicate.names, replicate.values.T):
                found.setdefault(name, []).append(values)
        arrays = {name: np.array(values).T for name, values in found.items()}
        self.truth, self.estimate, self.rank = (
            {n: a[k] for n, a in arrays.items()} for k in range(3)
        )
        self.figures = {name: self._figures(*array) for name, array in arrays.items()}
        source = "the prior" if from_prior else "the given truth"
        self.heading = f"{counted(len(done), 'data set')} simulated from {source}, seed {seed}"
        troubles = [str(o) if isinstance(o, Error) else o.trouble for o in outcomes]
        self.warnings = failures(
            [f"data set {k + 1}" for k in range(len(outcomes))], troubles, "fit"
        )
        level = FALSE_ALARMS / max(1, len(arrays))
        if off := [name for name, f in self.figures.items() if f["calibration_p"] < level]:
            self.warnings.append(
                f"not calibrated: {', '.join(off[:10])}{', ...' * (len(off) > 10)}\n  hint: the "
                "method may be approximate, or the labels of a mixture may have changed places"
            )
        self.converged = not self.warnings

    def _figures(self, truth: np.ndarray, mean: np.ndarray, rank: np.ndarray) -> dict[str, float]:
        ranked = not np.isnan(rank).any()
        with np.errstate(all="ignore"):
            varies = np.ptp(truth) > 0 and np.ptp(mean) > 0
            figures = (
                np.corrcoef(truth, mean)[0, 1] if varies else math.nan,
                np.mean(mean - truth),
                np.sqrt(np.mean((mean - truth) ** 2)),
                *(np.mean(abs(rank - 0.5) < p / 2) if ranked else math.nan for p in (0.5, 0.9)),
                uniformity(rank) if ranked and self.from_prior else math.nan,
            )
        return dict(zip(FIGURES, map(float, figures)))

    def contents(self) -> dict[str, Any]:
        variables = {
            name: f
            | {"truth": self.truth[name], "estimate": self.estimate[name], "rank": self.rank[name]}
            for name, f in self.figures.items()
        }
        return {"seed": self.seed, "data_sets": self.count, "variables": variables}

    def table(self) -> Grid:
        return ["variable", *FIGURES], [[name, *f.values()] for name, f in self.figures.items()]

    def shown(self) -> Grid:
        def fixed(value: float, form: str) -> str:
            return "" if math.isnan(value) else format(value, form)

        rows = [
            [
                name,
                fixed(f["correlation"], "z.2f"),
                *(number(f[error], f["rmse"]) for error in ("bias", "rmse")),
                *(fixed(f[share], ".0%") for share in ("coverage50", "coverage90")),
                fixed(f["calibration_p"], ".2g"),
            ]
            for name, f in self.figures.items()
        ]
        if len(rows) > MAX_SHOWN:
            rows[MAX_SHOWN:] = [[f"... {len(rows) - MAX_SHOWN:,} more", *[""] * len(FIGURES)]]
        return ["", "correlation", "bias", "RMSE", "in 50%", "in 90%", "calibration p"], rows

    def plot(self) -> Figure:
        """For the first few elements, estimates against the truth, and the truth's ranks."""
        from ppl.results import canvas

        figure, names = canvas.Picture(), list(self.figures)[:MAX_DRAWN]
        panels = canvas.panels(figure, 2 * max(1, len(names)), 4 if len(names) > 2 else 2, 2.8, 2.4)
        for name, scatter, bars in zip(names, panels[::2], panels[1::2]):
            truth, rank = self.truth[name], canvas.finite(self.rank[name])
            scatter.plot(truth, self.estimate[name], ".", color=canvas.BLUE)
            scatter.axline((truth[0], truth[0]), slope=1, color=canvas.GREY, linewidth=1)
            scatter.set(xlabel="truth", ylabel="posterior mean")
            bars.hist(rank, 10, range=(0, 1), color=canvas.BLUE, rwidth=0.9)
            bars.axhline(len(rank) / 10, color=canvas.GREY, linewidth=1)
            bars.set(xlabel="rank of the truth")
            canvas.title(scatter, name)
            canvas.title(bars, name)
        if len(self.figures) > len(names):
            canvas.footnote(figure, f"{len(names)} of {len(self.figures):,} elements")
        return figure

    def save(self, path: PathLike) -> Path:
        """Write the table (.csv), everything (.json) or the plot (.png, .svg, .pdf)."""
        path = check_destination(path, self.formats)
        if path.suffix.lower() not in PICTURE_FORMATS:
            return super().save(path)
        write_picture(path, self.plot())
        return path
