"""Comparing models of the same data, by leave-one-out prediction and by evidence."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.diagnostics.psis import Loo
from ppl.errors import Error
from ppl.results.digits import probability
from ppl.results.posterior import Posterior
from ppl.workflow.compare.comparability import (
    condition_mismatches,
    data_keys,
    measure_mismatches,
)
from ppl.workflow.compare.marginal_likelihood import evidence_of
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


def _have_same_units(first: Loo, second: Loo) -> bool:
    """Whether they leave out the same elements together, so that their points can be paired."""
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

    def __init__(self, posteriors: Mapping[str, Posterior]) -> None:
        self.posteriors = dict(posteriors)
        self.warnings = []
        self.converged = all(posterior.converged for posterior in posteriors.values())
        self.figures = {name: dict.fromkeys(FIGURES, math.nan) for name in posteriors}
        for name, posterior in posteriors.items():
            self.warnings += [f"{name}: {warning}" for warning in posterior.warnings]
        estimates = self._cross_validate()
        self._find_evidence()
        mismatches = measure_mismatches(posteriors.values())
        if not mismatches:
            self._find_differences(estimates)
            mismatches = condition_mismatches(posteriors.values())
        if not mismatches:
            self._find_probabilities()
        self.warnings += mismatches
        self._rank()

    def _cross_validate(self) -> dict[str, Loo]:
        estimates: dict[str, Loo] = {}
        for name, posterior in self.posteriors.items():
            try:
                loo = posterior.loo()
            except Error as error:
                self.warnings.append(f"{name}: no leave-one-out estimate: {error.message}")
                continue
            row = self.figures[name]
            row |= {"elpd_loo": loo.elpd, "elpd_se": loo.se, "p_loo": loo.p_loo}
            row["unreliable"] = loo.unreliable
            if loo.warning:
                self.converged = False
                self.warnings.append(f"{name}: {loo.warning}")
            keys = data_keys(loo.places)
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
            paired = np.concatenate([loo.pointwise[loo.places[key]] for key in best.places])
            differences = paired - best.pointwise  # what the models share cancels in the se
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
        self.heading = "higher is better; the probabilities assume equal prior odds"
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
        def figure(value: float, error: float = 0.0) -> str:
            margin = f" ± {max(error, 0.01):.2f}" if error > 0 else ""
            return "" if math.isnan(value) else f"{value:z.2f}{margin}"

        rows = [
            [
                name,
                figure(row["elpd_loo"], row["elpd_se"]),
                figure(row["elpd_difference"], row["difference_se"]),
                figure(row["p_loo"]),
                figure(row["log_evidence"], row["log_evidence_error"]),
                "" if math.isnan(row["probability"]) else probability(row["probability"]),
            ]
            for name, row in self.figures.items()
        ]
        return ["", "elpd (LOO)", "difference", "p_loo", "log evidence", "probability"], rows
