"""ppl against JAGS on the same files: `python benchmarks/bugs/race.py [MODEL]...`"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import ppl
from jags import r_dump, run_jags
from ppl.diagnostics.convergence import diagnose
from studies import STUDIES, Study

CHAINS, CORES = 4, 2


@dataclass(frozen=True)
class Run:
    """One program's result, with an entry for each monitored scalar."""

    mean: np.ndarray
    error: np.ndarray
    ess: float  # the least bulk ESS
    rhat: float
    seconds: float

    @classmethod
    def of(cls, draws: list[np.ndarray], seconds: float) -> Run:
        stacked = np.stack(draws, -1)
        found = diagnose(stacked)
        return cls(
            stacked.mean((0, 1)), found.mcse, found.ess_bulk.min(), found.rhat.max(), seconds
        )

    @property
    def rate(self) -> float:
        return self.ess / self.seconds

    def cells(self) -> list[str]:
        return [f"{self.ess:,.0f}", f"{self.seconds:.3f}", f"{self.rhat:.3f}", f"{self.rate:,.0f}"]


def starts_for_jags(study: Study) -> dict[str, np.ndarray]:
    """JAGS cannot start censored times or sorted cut points by itself. ppl gets no starts."""
    if study.model.stem == "survival":
        return {"life": np.where(study.data["running"], study.data["watched"] + 1, np.nan)}
    if study.model.stem == "ordinal":
        return {"loose": np.linspace(-1, 1, study.data["K"] - 1)}
    return {}


def race(study: Study, draws: int, seed: int, glm: bool) -> tuple[Run, Run]:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data.R")
        data.write_text(r_dump(study.data))
        theirs, seconds = run_jags(
            study.model.resolve(), data, study.monitored, draws, seed, starts_for_jags(study), glm
        )
        posterior = ppl.load(study.model).infer(
            data, query=study.monitored, chains=CHAINS, threads=CORES, draws=draws, seed=seed
        )
    for warning in posterior.warnings:
        print(f"<!-- {study.model.stem}: {warning} -->")
    ours = Run.of([posterior[name] for name in theirs], posterior.seconds["infer"])
    return ours, Run.of(list(theirs.values()), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of: {', '.join(STUDIES)}")
    parser.add_argument("--draws", type=int, default=4000, help="for each chain, in both programs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--glm", action="store_true", help="load JAGS's optional glm module")
    options = parser.parse_args()
    if unknown := set(options.models) - set(STUDIES):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    figures = [
        f"{who} {what}" for who in ("ppl", "JAGS") for what in ("ESS", "s", "R-hat", "ESS/s")
    ]
    rows, ratios = [["Model", *figures, "Ratio", "Largest gap in means (s.e.)"]], []
    rows.append(["---", *["---:"] * (len(rows[0]) - 1)])
    for name in options.models or STUDIES:
        ours, theirs = race(STUDIES[name], options.draws, options.seed, options.glm)
        gap = np.max(np.abs(ours.mean - theirs.mean) / np.hypot(ours.error, theirs.error))
        ratios.append(ours.rate / theirs.rate)
        rows.append([name, *ours.cells(), *theirs.cells(), f"{ratios[-1]:.1f}", f"{gap:.1f}"])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean of the ratios: {mean:.1f}; the least: {min(ratios):.1f}.")


if __name__ == "__main__":
    main()
