"""A comparison within each group of rows, such as a subject's, and what they say together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.errors import Error, UsageError
from ppl.quick_dataclass import dataclass
from ppl.results.digits import abridged, counted
from ppl.variables import unused
from ppl.workflow.compare.comparison import (
    FIGURES,
    Comparison,
    Criteria,
    shown_figure,
    shown_probability,
)
from ppl.workflow.compare.population_shares import population_shares
from ppl.workflow.many_fits import fit_warnings
from ppl.workflow.tabular import Grid, Tabular

OVERALL_FIGURES = (
    "elpd_loo",
    "elpd_difference",
    "difference_se",
    "log_evidence",
    "log_evidence_error",
    "best_in",
    "share",
    "share_sd",
    "exceedance",
)
MAX_NAMED = 10  # groups in a warning

Outcome = dict[str, Any]  # a Comparison's JSON object


@dataclass(frozen=True)
class GroupCase:
    """One group, and the call that compares the models on its rows."""

    key: dict[str, str]
    compare: Callable[..., Comparison]

    def __call__(self, threads: int | None) -> Outcome:
        return self.compare(threads=threads).to_dict()

    @property
    def label(self) -> str:
        return ", ".join(self.key.values())

    @property
    def name(self) -> str:
        return ", ".join(f"{column} = {value}" for column, value in self.key.items())


class GroupComparison(Tabular):
    """`figures[model]` is over all groups, and `groups[label]["models"][model]` within one.

    `comparison[label]` is that group's Comparison, made again from the same seed.
    """

    def __init__(
        self,
        models: Sequence[str],
        cases: Sequence[GroupCase],
        outcomes: Sequence[Outcome | Error],
        criteria: Criteria,
        seed: int,
    ) -> None:
        self.cases = cases
        self.criteria = criteria
        self.seed = seed
        self.groups: dict[str, Outcome] = {}
        taken: set[str] = set()
        for case, outcome in zip(cases, outcomes):
            self.groups[unused(case.label, taken)] = {"key": case.key} | _entry(outcome, models)
        self.converged = all(group["converged"] for group in self.groups.values())
        troubles = [
            (case.name, x if isinstance(x, Error) else "\n  ".join(x["warnings"]))
            for case, x in zip(cases, outcomes)
        ]
        passed = [group["converged"] for group in self.groups.values()]
        self.warnings = fit_warnings([troubles[k] for k in np.argsort(passed, kind="stable")])

        self.figures = {name: dict.fromkeys(OVERALL_FIGURES, math.nan) for name in models}
        self._add_totals()
        self._add_shares()
        self._rank()

    def _by_group(self, figure: str) -> np.ndarray:
        """Shaped (groups, models), with NaN for a blank."""
        groups = self.groups.values()
        return np.array([[g["models"][m][figure] for m in self.figures] for g in groups], float)

    def _set(self, figure: str, values: Any) -> None:
        for row, value in zip(self.figures.values(), np.asarray(values).tolist()):
            row[figure] = value

    def _add_totals(self) -> None:
        """The groups are independent, so their log scores add. One blank leaves a total blank."""
        self._set("elpd_loo", self._by_group("elpd_loo").sum(0))
        self._set("log_evidence", self._by_group("log_evidence").sum(0))
        errors = self._by_group("log_evidence_error")
        self._set("log_evidence_error", np.linalg.norm(errors, axis=0))
        relative = self._by_group("elpd_difference")
        if not np.isnan(relative).any():
            differences = relative - relative[:, [relative.sum(0).argmax()]]
            self._set("elpd_difference", differences.sum(0))
            if len(differences) > 1:  # the groups are the sample, and not their rows
                self._set("difference_se", np.sqrt(len(differences) * differences.var(0, ddof=1)))
        for scores in (self._by_group("probability"), relative):
            if not np.isnan(scores).any():
                self._set("best_in", (scores == scores.max(1, keepdims=True)).sum(0))
                break

    def _add_shares(self) -> None:
        """A group without probabilities cannot be dropped: its data may be why it has none."""
        if not self.criteria.wants_evidence:
            return
        is_blank = np.isnan(self._by_group("probability")).any(1)
        if is_blank.any():
            lacking = abridged([x for x, blank in zip(self.groups, is_blank) if blank], MAX_NAMED)
            self.warnings.append(f"no shares, since the models have no probabilities in {lacking}")
            return
        shares = population_shares(self._by_group("log_evidence"), self.seed)
        for figure, values in zip(("share", "share_sd", "exceedance"), shares):
            self._set(figure, values)

    def _rank(self) -> None:
        keys = ["share", *(["elpd_difference"] if self.converged else [])]
        first = next(iter(self.figures.values()))
        key = self.ranked_by = next((key for key in keys if not math.isnan(first[key])), None)
        columns = " and ".join(self.cases[0].key)
        self.heading = f"{counted(len(self.groups), 'group')} by {columns}; "
        if key is None:
            self.heading += "no figure can rank these models, so they are in the order given"
        else:
            self.heading += "higher is better"
            self.figures = dict(sorted(self.figures.items(), key=lambda pair: -pair[1][key]))

    def __getitem__(self, label: Any) -> Comparison:
        cases = dict(zip(self.groups, self.cases))
        text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
        if text not in cases:
            raise UsageError(f"there is no group {label!r}", hint=f"the first is {min(cases)}")
        return cases[text].compare()

    def contents(self) -> dict[str, Any]:
        overall = {"models": self.figures, "ranked_by": self.ranked_by, "seed": self.seed}
        return overall | {"groups": self.groups}

    def table(self) -> Grid:
        """A row for each group and model, which is the shape that plotting and tests want."""
        rows = [
            [*group["key"].values(), name, *(group["models"][name][key] for key in FIGURES)]
            for group in self.groups.values()
            for name in self.figures
        ]
        return [*self.cases[0].key, "model", *FIGURES], rows

    def shown(self) -> Grid:
        rows = []
        for name, row in self.figures.items():
            cells = {}
            if self.criteria.wants_loo:
                cells["elpd (LOO)"] = shown_figure(row["elpd_loo"])
                cells["difference"] = shown_figure(row["elpd_difference"], row["difference_se"])
            if self.criteria.wants_evidence:
                cells["log evidence"] = shown_figure(row["log_evidence"], row["log_evidence_error"])
                cells["share"] = shown_figure(row["share"], row["share_sd"])
                cells["exceedance"] = shown_probability(row["exceedance"])
            best_in = "" if math.isnan(row["best_in"]) else str(row["best_in"])
            rows.append([name, best_in, *cells.values()])
        return ["", "best in", *cells], rows


def _entry(outcome: Outcome | Error, models: Sequence[str]) -> Outcome:
    """A group that failed has the same keys as any other, with every figure blank."""
    if not isinstance(outcome, Error):
        return {key: value for key, value in outcome.items() if key != "seed"} | {"error": None}
    blanks = {name: dict.fromkeys(FIGURES) for name in models}
    failed: Outcome = {"models": blanks, "ranked_by": None, "converged": False, "warnings": []}
    return failed | {"error": str(outcome)}
