"""The cells that the sampled density is a function of."""

from __future__ import annotations

import numpy as np

from ppl.plan.planner import Plan


class Position:
    """The block's coordinates, and then the values of whatever else a chain moves."""

    def __init__(self, plan: Plan) -> None:
        charted = [chart.random for chart in plan.block]
        moved = plan.reduced.randoms if plan.collapsed else plan.full.randoms
        others = [random for random in moved if random not in charted]
        counts = [len(plan.coordinates), *(random.count for random in others)]
        self.cells = np.concatenate([plan.coordinates, *(random.target for random in others)])
        self.discrete = np.repeat([False, *(random.discrete for random in others)], counts)
        self.free = np.repeat([True, *(random.width == 1 for random in others)], counts)
        ranges = [(random.value.low, random.value.high) for random in others]
        self.limits = np.repeat([(-np.inf, np.inf), *ranges], counts, 0)
        groups = [chart.random.target for chart in plan.block if chart.centring is not None]
        self.non_centred = np.concatenate([np.empty(0, np.int64), *groups])  # cells of the values
        sizes = [len(chart.coordinates) for chart in plan.block]
        self._array_sizes = np.repeat(sizes, sizes)

    def from_the_top(self, rng: np.random.Generator) -> np.ndarray:
        """The coordinates' columns: first those of small arrays, which steer the large ones."""
        shuffled = rng.permutation(len(self._array_sizes))
        return shuffled[np.argsort(self._array_sizes[shuffled], kind="stable")]
