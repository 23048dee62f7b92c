"""Simulate, refit, and see whether the values that made the data come back.

Calibration is that of Talts, Betancourt, Simpson, Vehtari and Gelman (2018): if the truth is drawn
from the prior, its rank among the posterior's draws is uniform.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.bind.problem import Problem
from ppl.data.element_names import element_names
from ppl.errors import Error
from ppl.inference.answer import Progress, Settings
from ppl.inference.certificate import certified
from ppl.inference.methods import method_named
from ppl.quick_dataclass import dataclass
from ppl.results.digits import abridged, counted, number
from ppl.results.estimates import estimate
from ppl.results.files import PICTURE_FORMATS, PathLike, check_destination, write_picture
from ppl.results.posterior import Posterior
from ppl.syntax import tree
from ppl.variables import Variable
from ppl.workflow.fit import solve
from ppl.workflow.generative_form import generative
from ppl.workflow.many_fits import fit_warnings, uninterrupted
from ppl.workflow.parallel import Place, run_all
from ppl.workflow.simulated import data_set, first_draw
from ppl.workflow.tabular import Grid, Tabular

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FALSE_ALARMS = 0.001  # the chance that a calibrated model is flagged, over all its elements
MAX_SHOWN = 30  # elements in the printed table
MAX_DRAWN = 6  # elements in the plot
MAX_NAMED = 10  # elements in a warning
RANK_BINS = 10  # few, so that each holds several data sets
FIGURES = ("correlation", "bias", "rmse", "coverage50", "coverage90", "calibration_p")


@dataclass(frozen=True)
class Replicate:
    """What the fit of one simulated data set found."""

    names: list[str]
    values: np.ndarray  # (3, elements): the truth, the posterior mean, and the truth's rank in 0..1
    failure: str | None  # why the fit did not converge


@dataclass(frozen=True)
class Replication:
    """The job of simulating one data set and fitting it, which may run in another process."""

    simulated: Problem
    refitted: Problem
    settings: Settings
    number: int

    def __call__(self, threads: int | None) -> Replicate:
        rng = np.random.default_rng([self.settings.seed, self.number])
        simulation_seed, fit_seed = map(int, rng.integers(2**63, size=2))
        truth, problem = self._simulate(simulation_seed, threads)
        settings = dataclasses.replace(self.settings, seed=fit_seed, threads=threads)
        posterior = uninterrupted(solve(problem, settings))

        names = []
        parts = [np.empty((3, 0))]
        for variable in posterior.variables:
            if variable.name in truth:
                true = truth[variable.name][variable.elements]
                rank = _rank(true, posterior.flat_draws(variable), rng)
                names += element_names(variable)
                parts.append(np.array([true, _point_estimate(posterior, variable), rank]))
        failure = None
        if not posterior.converged:
            failure = "; ".join(posterior.warnings) or "not converged"
        return Replicate(names, np.concatenate(parts, axis=1), failure)

    def _simulate(self, seed: int, threads: int | None) -> tuple[dict[str, np.ndarray], Problem]:
        """One draw of every variable, and the problem of fitting the data among them."""
        binder = self.simulated.bind().branch()
        once = Settings("rejection", seed, chains=1, draws=1, threads=threads)
        simulation = certified(method_named(once.method).run, binder.bound, once)
        assert simulation.draws is not None
        truth = first_draw(binder.bound, simulation.draws, once)
        data = self.refitted.dataset.with_values(data_set(binder, truth), "the simulation")
        # The simulated cells alone would not tell the labels' order, or those that are unused.
        enums = [
            tree.Enum(uses[0].span, name, binder.enums[name])
            for name, uses in binder.symbols.open_enums.items()
        ]
        structure = self.refitted.structure.plus(enums)
        return truth, self.refitted.having(structure=structure, dataset=data)


def _rank(truth: np.ndarray, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each element's rank among its draws, in 0..1, with ties broken at random. NaN for a point."""
    count = draws.shape[0] * draws.shape[1]
    below = (draws < truth).sum(axis=(0, 1))
    tied = (draws == truth).sum(axis=(0, 1))
    rank = (below + rng.random(len(truth)) * (tied + 1)) / (count + 1)
    return rank if count > 1 else np.full(len(truth), np.nan)


def _point_estimate(posterior: Posterior, variable: Variable) -> np.ndarray:
    """The posterior mean, or the median where the tail is too heavy for one."""
    estimates = estimate(posterior, variable)
    return np.where(np.isnan(estimates.mean), estimates.quantiles[:, 1], estimates.mean)


def recover(
    problem: Problem,
    truth: Sequence[tree.Statement],
    count: int,
    settings: Settings,
    place: Place,
    progress: Progress | None,
) -> Recovery:
    """`truth` are interventions on the simulation alone."""
    problem = problem.seeded(settings.seed)
    simulated = problem.having(structure=generative(problem).plus(truth), drawn=True)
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
        self.seed = seed
        self.from_prior = from_prior
        self.count = len(done)
        by_element: dict[str, list[np.ndarray]] = {}
        for replicate in done:
            for name, values in zip(replicate.names, replicate.values.T):
                by_element.setdefault(name, []).append(values)
        self.truth: dict[str, np.ndarray] = {}
        self.estimate: dict[str, np.ndarray] = {}
        self.rank: dict[str, np.ndarray] = {}
        for name, rows in by_element.items():
            self.truth[name], self.estimate[name], self.rank[name] = np.array(rows).T
        self.figures = {name: self._figures(name) for name in by_element}

        source = "the prior" if from_prior else "the given truth"
        self.heading = f"{counted(len(done), 'data set')} simulated from {source}, seed {seed}"
        troubles = [
            (f"data set {number}", outcome if isinstance(outcome, Error) else outcome.failure)
            for number, outcome in enumerate(outcomes, 1)
        ]
        self.warnings = fit_warnings(troubles) + self._calibration_warnings()
        self.converged = not self.warnings

    @np.errstate(all="ignore")
    def _figures(self, name: str) -> dict[str, float]:
        truth = self.truth[name]
        mean = self.estimate[name]
        rank = self.rank[name]
        figures = dict.fromkeys(FIGURES, math.nan)
        figures["bias"] = float(np.mean(mean - truth))
        figures["rmse"] = float(np.sqrt(np.mean((mean - truth) ** 2)))
        if np.ptp(truth) > 0 and np.ptp(mean) > 0:
            figures["correlation"] = float(np.corrcoef(truth, mean)[0, 1])
        if not np.isnan(rank).any():
            figures["coverage50"] = float(np.mean(abs(rank - 0.5) < 0.5 / 2))
            figures["coverage90"] = float(np.mean(abs(rank - 0.5) < 0.9 / 2))
            if self.from_prior:
                figures["calibration_p"] = uniformity(rank)
        return figures

    def _calibration_warnings(self) -> list[str]:
        level = FALSE_ALARMS / max(1, len(self.figures))  # Bonferroni's correction
        names = [name for name, row in self.figures.items() if row["calibration_p"] < level]
        if not names:
            return []
        return [
            f"not calibrated: {abridged(names, MAX_NAMED)}\n  hint: the method may be "
            "approximate, or the labels of a mixture may have changed places"
        ]

    def contents(self) -> dict[str, Any]:
        variables = {
            name: row
            | {"truth": self.truth[name], "estimate": self.estimate[name], "rank": self.rank[name]}
            for name, row in self.figures.items()
        }
        return {"seed": self.seed, "data_sets": self.count, "variables": variables}

    def table(self) -> Grid:
        return ["variable", *FIGURES], [[name, *row.values()] for name, row in self.figures.items()]

    def shown(self) -> Grid:
        def fixed(value: float, form: str) -> str:
            return "" if math.isnan(value) else format(value, form)

        rows = [
            [
                name,
                fixed(row["correlation"], "z.2f"),
                *(number(row[error], row["rmse"]) for error in ("bias", "rmse")),
                *(fixed(row[share], ".0%") for share in ("coverage50", "coverage90")),
                fixed(row["calibration_p"], ".2g"),
            ]
            for name, row in self.figures.items()
        ]
        if len(rows) > MAX_SHOWN:
            rows[MAX_SHOWN:] = [[f"... {len(rows) - MAX_SHOWN:,} more", *[""] * len(FIGURES)]]
        return ["", "correlation", "bias", "RMSE", "in 50%", "in 90%", "calibration p"], rows

    def plot(self) -> Figure:
        """For the first few elements, estimates against the truth, and the truth's ranks."""
        from ppl.results import canvas

        figure = canvas.Picture()
        names = list(self.figures)[:MAX_DRAWN]
        columns = 4 if len(names) > 2 else 2
        panels = canvas.panels(figure, 2 * max(1, len(names)), columns, width=2.8, height=2.4)
        for name, scatter, bars in zip(names, panels[::2], panels[1::2]):
            truth = self.truth[name]
            rank = canvas.finite(self.rank[name])
            scatter.plot(truth, self.estimate[name], ".", color=canvas.BLUE)
            scatter.axline((truth[0], truth[0]), slope=1, color=canvas.GREY, linewidth=1)
            scatter.set(xlabel="truth", ylabel="posterior mean")
            bars.hist(rank, RANK_BINS, range=(0, 1), color=canvas.BLUE, rwidth=0.9)
            bars.axhline(len(rank) / RANK_BINS, color=canvas.GREY, linewidth=1)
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
