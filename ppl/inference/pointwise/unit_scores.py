"""Each unit's log likelihood at each draw, worked out for some units at a time.

All of them together may be far larger than the data and the draws: 4 GB for 120,000 rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from ppl.quick_dataclass import dataclass

MAX_VALUES_IN_A_PIECE = 2**23  # 64 MB; each piece costs some passes over the whole model


@dataclass(frozen=True, eq=False)
class UnitScores:
    """Logs are shaped (draws, units)."""

    draw_count: int
    conditional: Callable[[range], np.ndarray]  # the logs of some units, given every unknown
    # Units with something summed or integrated out, and their logs. A later entry overrides.
    integrated: Sequence[tuple[np.ndarray, np.ndarray]]
    is_doubtful: np.ndarray  # for each unit: whether its sums or integrals failed

    @property
    def all_units(self) -> range:
        return range(len(self.is_doubtful))

    def logs(self, units: range) -> np.ndarray:
        if self.draw_count * len(self.all_units) <= MAX_VALUES_IN_A_PIECE:
            return self._all_logs[:, units.start : units.stop]
        return self._worked_out(units)

    def pieces(self, units: range) -> Iterator[np.ndarray]:
        """The logs of these units, in order."""
        width = max(1, MAX_VALUES_IN_A_PIECE // self.draw_count)
        for first in range(0, len(units), width):
            yield self.logs(units[first : first + width])

    def by_unit(self, statistic: Callable[..., np.ndarray]) -> np.ndarray:
        """A statistic over the draws, such as `np.median`, for every unit."""
        return np.concatenate([statistic(logs, axis=0) for logs in self.pieces(self.all_units)])

    @cached_property
    def _all_logs(self) -> np.ndarray:
        return self._worked_out(self.all_units)

    def _worked_out(self, units: range) -> np.ndarray:
        logs = self.conditional(units)
        for these, values in self.integrated:
            is_wanted = (units.start <= these) & (these < units.stop)
            wanted = values if is_wanted.all() else values[:, is_wanted]
            logs[:, these[is_wanted] - units.start] = wanted
        return logs
