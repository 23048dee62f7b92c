"""The cells that the sampled density is a function of."""

from __future__ import annotations

import numpy as np

from ppl.ir.grouping import components
from ppl.ir.statements import grouped, reads_in
from ppl.plan.plan import Plan

FEW_VALUES = 12  # of a discrete cell, so that each can be tried


class Position:
    """The block's coordinates, and then the values of whatever else a chain moves."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        transformed = [transform.random for transform in plan.block]
        moved = plan.reduced.randoms if plan.collapsed else plan.full.randoms
        others = [random for random in moved if random not in transformed]
        counts = [len(plan.coordinates), *(random.count for random in others)]
        self.cells = np.concatenate([plan.coordinates, *(random.target for random in others)])
        self.discrete = np.repeat([False, *(random.discrete for random in others)], counts)
        self.free = np.repeat([True, *(random.width == 1 for random in others)], counts)
        ranges = [(random.value.low, random.value.high) for random in others]
        self.limits = np.repeat([(-np.inf, np.inf), *ranges], counts, 0)
        groups = [
            transform.random.target for transform in plan.block if transform.centring is not None
        ]
        self.non_centred = np.concatenate([np.empty(0, np.int64), *groups])  # cells of the values
        sizes = [*(len(transform.coordinates) for transform in plan.block), *counts[1:]]
        self._array_sizes = np.repeat(sizes, sizes)

    def units(self, columns: np.ndarray) -> list[np.ndarray]:
        """These columns in groups, such as one site's switch and count. Two are joined if a term
        reads both and their variables are of one size, which leaves out what all units share."""
        joint = self.plan.written
        place, size = np.full(joint.cells.size, -1), np.zeros(joint.cells.size, np.int64)
        place[self.cells[columns]] = np.arange(len(columns))
        for transform in self.plan.block:
            if len(transform.coordinates) == transform.random.count:
                place[transform.random.target] = place[transform.coordinates]
        for parts in grouped(joint.randoms, lambda random: random.origin.name):
            size[joint.mask(parts)] = sum(part.count for part in parts)
        links = [np.empty((2, 0), np.int64)]
        for table in joint.terms:
            reads = reads_in(joint.inliner.inline(table.expr, table.count))
            pairs = np.hstack([links[0], *(read.pairs(table.count) for read in reads)])
            rows, cells = pairs[:, place[pairs[1]] >= 0]
            keys = rows * joint.cells.size + size[cells]
            _, firsts, same = np.unique(keys, return_index=True, return_inverse=True)
            links.append(place[np.array([cells, cells[firsts[same]]])])
        labels = components(len(columns), *np.hstack(links))
        return [columns[labels == label] for label in np.unique(labels)]

    def from_the_top(self, rng: np.random.Generator) -> np.ndarray:
        """The columns of coordinates and of counts: first those of small arrays, which steer."""
        counts = self.discrete & (np.ptp(self.limits, axis=1) > FEW_VALUES)
        counts[: len(self.plan.coordinates)] = True
        shuffled = rng.permutation(np.flatnonzero(counts))
        return shuffled[np.argsort(self._array_sizes[shuffled], kind="stable")]
