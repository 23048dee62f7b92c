"""The units that are left out one at a time: an observed element, or a vector observed as one.

Where the observations have clusters, such as subjects, each cluster is one unit.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.bound import Observation
from ppl.ir.statements import grouped

CLUSTERS = "the clusters"  # stands for a variable's name, since a cluster may span several


def first_rows(observation: Observation) -> np.ndarray:
    """The row of the observation's table at which each of its units starts."""
    if observation.joint:
        return np.flatnonzero(np.diff(observation.group, prepend=-1))
    return np.arange(observation.table.count)


class Units:
    """The units' numbers: variable by variable, and within a variable by their first elements."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        self.count = 0
        self.of_variable: dict[str, slice] = {}
        self.of_rows: dict[Observation, np.ndarray] = {}
        self.of_elements: dict[str, np.ndarray] = {}  # counted from the variable's first unit
        clustered = {o: o.cluster for o in observations if o.cluster is not None}
        self.are_clusters = bool(clustered)
        if clustered:
            self.count = 1 + max(int(cluster.max()) for cluster in clustered.values())
            self.of_variable[CLUSTERS] = slice(0, self.count)
            self.of_rows = clustered
            return
        for group in grouped(observations, lambda o: o.table.origin.name):
            self._number(group)

    def _number(self, group: Sequence[Observation]) -> None:
        """Number the units of one variable, which several statements may observe."""
        starts = [first_rows(observation) for observation in group]
        first_elements = np.concatenate([o.offsets[rows] for o, rows in zip(group, starts)])
        ranks = first_elements.argsort(kind="stable").argsort()
        lengths = [np.diff(rows, append=o.table.count) for o, rows in zip(group, starts)]
        of_rows = np.repeat(ranks, np.concatenate(lengths))
        ends = np.cumsum([observation.table.count for observation in group])
        self.of_rows |= zip(group, np.split(self.count + of_rows, ends[:-1]))

        name = group[0].table.origin.name
        offsets = np.concatenate([observation.offsets for observation in group])
        self.of_elements[name] = of_rows[offsets.argsort(kind="stable")]
        self.of_variable[name] = slice(self.count, self.count + len(first_elements))
        self.count += len(first_elements)

    def mask(self, units: np.ndarray) -> np.ndarray:
        """Whether each unit is among these."""
        return np.bincount(units, minlength=self.count) > 0

    def by_variable(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Split an array whose last axis runs over the units."""
        return {name: values[..., part] for name, part in self.of_variable.items()}
