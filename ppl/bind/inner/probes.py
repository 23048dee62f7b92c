"""Evaluate an inner model's expressions with NumPy, while the caller is still being bound."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.ir.expr import COLUMNS, Expr, position
from ppl.ir.ops import OPS
from ppl.ir.walk import nodes

_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, modulo 1
MARGIN = 0.2  # the share of a range that is left out at each end, to keep off its bounds


class Probes:
    """Each probe is one of the caller's rows, with plausible values for the caller's unknowns.

    The values need only lie within their bounds, since an inner model's solution is an identity in
    them.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        self.count = len(rows)
        self.known: dict[Expr, Any] = {}  # a number, or one for each probe

    def value(self, expr: Expr) -> np.ndarray:
        """The value at each probe of an expression that reads no inner unknown."""
        if expr not in self.known:
            for x in nodes([expr], lambda x: x not in self.known):
                if x not in self.known:
                    self.learn(x)
        return np.full(self.count, self.known[expr])

    def learn(self, x: Expr) -> None:
        """Work out one node, whose arguments are known."""
        each = np.arange(self.count)
        if x.op in COLUMNS:
            column = x.value[self.rows] if x.varying else x.value
            value = _plausible(x, column, each) if x.op == "cell" else column
        elif x.op == "symbol":  # an unknown of an enclosing inner model
            value = _plausible(x, len(self.known), each)
        else:
            value = _apply(x, [self.known[arg] for arg in x.args], each)
        self.known[x] = value


class Points:
    """Values of inner unknowns. Each point belongs to one probe."""

    def __init__(self, probes: Probes, probe: np.ndarray, values: Mapping[Expr, np.ndarray]):
        self.probes = probes
        self.probe = probe
        self.values = dict(values)

    def evaluate(self, roots: Sequence[Expr]) -> list[np.ndarray]:
        """Each root at every point. What reads no inner unknown is worked out once a probe."""
        known = self.probes.known
        values = dict(self.values)

        def value_of(x: Expr) -> Any:
            if x in values:
                return values[x]
            return known[x][self.probe] if np.ndim(known[x]) else known[x]

        order = nodes(roots, lambda x: x not in known)
        last_use = {arg: x for x in order for arg in x.args}
        kept = set(roots)
        for x in order:
            if x in values or x in known:
                continue
            if not any(arg in values for arg in x.args):
                self.probes.learn(x)
                continue
            values[x] = _apply(x, [value_of(arg) for arg in x.args], self.probe)
            for arg in x.args:  # free what is no longer needed
                if last_use[arg] is x and arg not in kept:
                    values.pop(arg, None)
        return [np.full(len(self.probe), value_of(root)) for root in roots]


def _apply(x: Expr, args: Sequence[Any], probe: np.ndarray) -> Any:
    if x.op not in ("gather", "lookup"):
        return np.asarray(OPS[x.op].compute(*args), np.float64)
    axes, table = x.value
    steps = (stride * position(index, size) for index, (stride, size) in zip(args[1:], axes))
    address = args[0] + sum(steps)
    return _plausible(x, address, probe) if table is None else table.array[address]


def _plausible(x: Expr, address: Any, probe: np.ndarray) -> np.ndarray:
    """A value within the bounds and near 1, which differs by address and by probe."""
    centre = min(max(1.0, x.low), x.high)
    low = max(x.low, centre - 1)
    high = min(x.high, centre + 1)
    if x.is_integer:
        return np.ceil(low) + (address + probe) % (np.floor(high) - np.ceil(low) + 1)
    fraction = (_GOLDEN * address + math.sqrt(2) * (probe + 1)) % 1
    return low + (high - low) * (MARGIN + (1 - 2 * MARGIN) * fraction)
