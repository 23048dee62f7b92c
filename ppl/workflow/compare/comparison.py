"""Comparing models of the same data, by leave-one-out prediction and by evidence."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.diagnostics.psis import Loo
from ppl.errors import Error, UsageError
from ppl.quick_dataclass import dataclass
from ppl.results.digits import probability
from ppl.results.posterior import Posterior
from ppl.workflow.compare.comparability import (
    choice_keys,
    condition_mismatches,
    data_keys,
    measure_mismatches,
)
from ppl.workflow.compare.group_rows import grouped_by
from ppl.workflow.compare.marginal_likelihood import evidence_of
from ppl.workflow.fit import Fit
from ppl.workflow.tabular import Grid, Tabular

FIGURES = (
    "elpd_loo",
    "elpd_se",
    "p_loo",
    "elpd_difference",
    "difference_se",
    "unreliable",
    "log_evidence",
    "log_evidence_error",
    "probability",
)
CRITERIA = ("loo", "evidence")


@dataclass(frozen=True)
class Criteria:
    """What a comparison computes. With no `criterion`, both."""

    criterion: str | None = None
    leave_out: str | None = None  # a column, whose groups are left out in place of observations

    def __post_init__(self) -> None:
        if self.criterion not in (None, *CRITERIA):
            hint = f"choose {' or '.join(CRITERIA)}; by default both are computed"
            raise UsageError(f"there is no criterion `{self.criterion}`", hint=hint)
        if self.leave_out is not None and not self.wants_loo:
            raise UsageError("the evidence leaves nothing out", hint="use the criterion loo")

    @property
    def wants_loo(self) -> bool:
        return self.criterion != "evidence"

    @property
    def wants_evidence(self) -> bool:
        return self.criterion != "loo"

    def require_groups_in(self, posterior: Posterior) -> None:
        """A misspelt column is a fault of the call, and not a figure to leave blank."""
        if self.leave_out is not None and isinstance(fit := posterior.engine, Fit):
            grouped_by(self.leave_out, fit.binder, fit.bound, None)


def shown_figure(value: float, error: float = 0.0) -> str:
    margin = f" ± {max(error, 0.01):.2f}" if error > 0 else ""
    return "" if math.isnan(value) else f"{value:z.2f}{margin}"


def shown_probability(value: float) -> str:
    return "" if math.isnan(value) else probability(value)


def _in_order_of(other: Loo, loo: Loo) -> np.ndarray:
    """The points of `loo`, each beside the same point of `other`."""
    if loo.groups:
        of_group = dict(zip(loo.groups, loo.pointwise))
        return np.array([of_group[label] for label in other.groups])
    return np.concatenate([loo.pointwise[loo.places[key]] for key in other.places])


def _have_same_units(first: Loo, second: Loo) -> bool:
    """Whether they leave out the same elements together, so that their points can be paired."""
    if first.groups or second.groups:
        kept = [set(data_keys(loo.kept).values()) for loo in (first, second)]
        return set(first.groups) == set(second.groups) and kept[0] == kept[1]
    if first.places.keys() != second.places.keys():
        return False
    for name in first.places:
        counts = [len(loo.pointwise[loo.places[name]]) for loo in (first, second)]
        known = [loo.units[name] for loo in (first, second) if name in loo.units]
        if counts[0] != counts[1] or (known and not np.array_equal(known[0], known[-1])):
            return False
    return True


class Comparison(Tabular):
    """`figures[name]` holds a model's row, and `posteriors[name]` its fit.

    A figure that would mean nothing is NaN. The best model comes first, if any figure can say
    which that is; `ranked_by` names the figure.
    """

    def __init__(self, posteriors: Mapping[str, Posterior], criteria: Criteria) -> None:
        self.posteriors = dict(posteriors)
        self.criteria = criteria
        self.warnings = []
        self.converged = all(posterior.converged for posterior in posteriors.values())
        self.figures = {name: dict.fromkeys(FIGURES, math.nan) for name in posteriors}
        for name, posterior in posteriors.items():
            self.warnings += [f"{name}: {warning}" for warning in posterior.warnings]
        estimates = self._cross_validate() if criteria.wants_loo else {}
        if criteria.wants_evidence:
            self._find_evidence()
        mismatches = measure_mismatches(posteriors.values())
        if not mismatches:
            self._find_differences(estimates)
        if not mismatches and criteria.wants_evidence:
            mismatches = condition_mismatches(posteriors.values())
        if not mismatches:
            self._find_probabilities()
        self.warnings += mismatches
        self._rank()

    def _cross_validate(self) -> dict[str, Loo]:
        estimates: dict[str, Loo] = {}
        for name, posterior in self.posteriors.items():
            try:
                loo = posterior.loo(by=self.criteria.leave_out)
            except Error as error:
                self.warnings.append(f"{name}: no leave-one-out estimate: {error.message}")
                continue
            row = self.figures[name]
            row |= {"elpd_loo": loo.elpd, "elpd_se": loo.se, "p_loo": loo.p_loo}
            row["unreliable"] = loo.unreliable
            if loo.warning:
                self.converged = False
                self.warnings.append(f"{name}: {loo.warning}")
            self.warnings += [f"{name}: {caution}" for caution in loo.cautions]
            keys = data_keys(loo.places) | choice_keys(posterior)
            estimates[name] = dataclasses.replace(
                loo,
                places={keys[key]: place for key, place in loo.places.items()},
                units={keys[key]: units for key, units in loo.units.items()},
            )
        return estimates

    def _find_evidence(self) -> None:
        for name, posterior in self.posteriors.items():
            try:
                evidence = evidence_of(posterior)
            except Error as error:
                self.warnings.append(f"{name}: no evidence: {error.message}")
                continue
            except (MemoryError, ArithmeticError, np.linalg.LinAlgError) as error:
                self.warnings.append(f"{name}: no evidence: its estimate failed with {error!r}")
                continue
            self.figures[name]["log_evidence"] = evidence.log_evidence
            self.figures[name]["log_evidence_error"] = evidence.error

    def _find_differences(self, estimates: Mapping[str, Loo]) -> None:
        """Scores of unlike units answer unlike questions, so then none of them is the best."""
        if not estimates:
            return
        first = next(iter(estimates))
        unlike = [n for n, loo in estimates.items() if not _have_same_units(estimates[first], loo)]
        self.warnings += [f"{name} leaves out other units than {first} does" for name in unlike]
        if unlike:
            return
        best = max(estimates.values(), key=lambda loo: loo.elpd)
        for name, loo in estimates.items():
            # What the models share cancels in the se.
            differences = _in_order_of(best, loo) - best.pointwise
            row = self.figures[name]
            row["elpd_difference"] = float(differences.sum())
            row["difference_se"] = math.sqrt(len(differences) * differences.var())

    def _find_probabilities(self) -> None:
        """Under equal prior odds. If one evidence is missing, every probability is NaN."""
        logs = np.array([row["log_evidence"] for row in self.figures.values()])
        weights = np.exp(logs - logs.max())
        for row, weight in zip(self.figures.values(), weights / weights.sum()):
            row["probability"] = float(weight)

    def _rank(self) -> None:
        def all_have(key: str) -> bool:
            return not any(math.isnan(row[key]) for row in self.figures.values())

        reliable = not any(row["unreliable"] for row in self.figures.values())
        self.heading = "higher is better"
        if self.criteria.leave_out:
            self.heading += f"; each {self.criteria.leave_out} is left out in turn"
        if self.criteria.wants_evidence:
            self.heading += "; the probabilities assume equal prior odds"
        self.ranked_by: str | None = None
        if all_have("elpd_difference") and reliable:
            self.ranked_by = "elpd_loo"
        elif all_have("probability"):
            self.ranked_by = "log_evidence"
        key = self.ranked_by
        if key is None:
            self.heading = "no figure can rank these models, so they are in the order given"
        else:
            self.figures = dict(sorted(self.figures.items(), key=lambda pair: -pair[1][key]))

    def contents(self) -> dict[str, Any]:
        seed = next(iter(self.posteriors.values())).seed
        return {"models": self.figures, "ranked_by": self.ranked_by, "seed": seed}

    def table(self) -> Grid:
        return ["model", *FIGURES], [[name, *row.values()] for name, row in self.figures.items()]

    def shown(self) -> Grid:
        rows = []
        for name, row in self.figures.items():
            cells = {}
            if self.criteria.wants_loo:
                cells["elpd (LOO)"] = shown_figure(row["elpd_loo"], row["elpd_se"])
                cells["difference"] = shown_figure(row["elpd_difference"], row["difference_se"])
                cells["p_loo"] = shown_figure(row["p_loo"])
            if self.criteria.wants_evidence:
                cells["log evidence"] = shown_figure(row["log_evidence"], row["log_evidence_error"])
                cells["probability"] = shown_probability(row["probability"])
            rows.append([name, *cells.values()])
        return ["", *cells], rows
