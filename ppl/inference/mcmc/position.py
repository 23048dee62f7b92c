"""A chain's position: the cells that the sampled density is a function of."""

from __future__ import annotations

import numpy as np

from ppl.ir.grouping import components
from ppl.ir.statements import grouped, reads_in
from ppl.plan.plan import Plan

FEW_VALUES = 12  # of a discrete cell, so that each can be tried


class Position:
    """Its columns are the block's coordinates, and then the values of all else that a chain
    moves."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.randoms = plan.reduced.randoms if plan.collapsed else plan.full.randoms
        transformed = [transform.random for transform in plan.block]
        others = [random for random in self.randoms if random not in transformed]
        self.cells = np.concatenate([plan.coordinates, *(random.target for random in others)])

        # For each column:
        other_counts = [random.count for random in others]
        counts = [len(plan.coordinates), *other_counts]
        self.discrete = np.repeat([False, *(random.discrete for random in others)], counts)
        # Can it change alone? An element of a simplex cannot.
        self.free = np.repeat([True, *(random.width == 1 for random in others)], counts)
        ranges = [(random.value.low, random.value.high) for random in others]
        self.limits = np.repeat([(-np.inf, np.inf), *ranges], counts, axis=0)
        sizes = [len(transform.coordinates) for transform in plan.block] + other_counts
        self._array_sizes = np.repeat(sizes, sizes)

        # The cells of the values, not of the coordinates.
        non_centred = [t.random.target for t in plan.block if t.centring is not None]
        self.non_centred = np.concatenate([np.empty(0, np.int64), *non_centred])

    def units(self, columns: np.ndarray) -> list[np.ndarray]:
        """These columns in groups, such as one site's switch and count. Two are joined if a term
        reads both and their variables are of one size, which leaves out what all units share."""
        joint = self.plan.written
        node_of_cell = np.full(joint.cells.size, -1)
        node_of_cell[self.cells[columns]] = np.arange(len(columns))
        for transform in self.plan.block:
            if len(transform.coordinates) == transform.random.count:
                node_of_cell[transform.random.target] = node_of_cell[transform.coordinates]
        variable_size = np.zeros(joint.cells.size, np.int64)
        for parts in grouped(joint.randoms, lambda random: random.origin.name):
            variable_size[joint.mask(parts)] = sum(part.count for part in parts)

        no_pairs = np.empty((2, 0), np.int64)
        edges = [no_pairs]
        for table in joint.terms:
            reads = reads_in(joint.inliner.inline(table.expr, table.count))
            rows, cells = np.hstack([no_pairs, *(read.pairs(table.count) for read in reads)])
            is_node = node_of_cell[cells] >= 0
            rows, cells = rows[is_node], cells[is_node]
            # Join each cell to the first that has the same row and size.
            keys = rows * joint.cells.size + variable_size[cells]
            _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
            edges.append(node_of_cell[np.array([cells, cells[firsts[group]]])])
        unit_of_column = components(len(columns), *np.hstack(edges))
        return [columns[unit_of_column == unit] for unit in np.unique(unit_of_column)]

    def scannable_columns(self, rng: np.random.Generator) -> np.ndarray:
        """Those of coordinates and of counts. Small arrays come first, since they bear on the most;
        otherwise the order is random."""
        scannable = self.discrete & (np.ptp(self.limits, axis=1) > FEW_VALUES)
        scannable[: len(self.plan.coordinates)] = True
        shuffled = rng.permutation(np.flatnonzero(scannable))
        return shuffled[np.argsort(self._array_sizes[shuffled], kind="stable")]
