"""The counts of a run, and whether they pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from .checks import DEFAULT, FAILURES, VERDICTS, Outcome

MAX_FLAGGED = 0.01  # of the default runs; this share or more fails
# Flagging or declining everything is never wrong, so these shares must end as right.
MIN_RIGHT_BY_DEFAULT, MIN_RIGHT = 0.9, 0.85


class Tally:
    def __init__(self, outcomes: Iterable[Outcome] = ()) -> None:
        self.counts: dict[str, Counter[str]] = {DEFAULT: Counter()}
        self.add(outcomes)

    def add(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self.counts.setdefault(outcome.check, Counter())[outcome.verdict] += 1

    @property
    def total(self) -> Counter[str]:
        return sum(self.counts.values(), Counter())

    def shortfalls(self) -> list[str]:
        """The floors on right answers that were not reached."""
        floors = (
            ("default runs", self.counts[DEFAULT], MIN_RIGHT_BY_DEFAULT),
            ("checks", self.total, MIN_RIGHT),
        )
        return [
            f"only {found['right']} of {found.total()} {what} are right: {floor:.0%} must be"
            for what, found, floor in floors
            if found["right"] < floor * found.total()
        ]

    def complaints(self) -> list[str]:
        """Why a long run fails, if it does."""
        found = [f"{self.total[verdict]} {verdict}" for verdict in FAILURES if self.total[verdict]]
        flagged, runs = self.counts[DEFAULT]["unconverged"], self.counts[DEFAULT].total()
        if flagged and flagged >= MAX_FLAGGED * runs:
            found.append(f"{flagged} of {runs} default runs are flagged: {MAX_FLAGGED:.0%} or more")
        return found + self.shortfalls()

    def table(self) -> str:
        rows = [" " * 32 + "".join(f"{verdict:>12}" for verdict in VERDICTS)]
        for check, found in [*sorted(self.counts.items()), ("all", self.total)]:
            rows.append(f"{check:32}" + "".join(f"{found[verdict]:12}" for verdict in VERDICTS))
        return "\n".join(rows)
