"""The checks of a list, kept apart for each of its entries."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from ppl.ir.arrays import Array, Indices, listed
from ppl.ir.checks import Check
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.grouping import starts_of
from ppl.ir.walk import take_all


def with_own_checks(array: Array, entries: Frame) -> Array:
    """The same list, but an entry's checks count only where that entry is read.

    A list is built for all its entries at once, on the rows of `entries`. Yet in an inner model's
    `e ~ Bernoulli([f(k) for k in 1..N])`, evidence on e[1] must not rely on every f(k).
    """
    builder = entries.builder
    if not builder.defers_errors:
        return array
    own = [g for g in builder.guards if entries.rows in builder.check_of(g).rows.lineage()]
    if not own:
        return array
    builder.guards[:] = [guard for guard in builder.guards if guard not in own]
    checks = dict.fromkeys(map(builder.check_of, own))
    of_entries = [part for check in checks for part in _by_place(check, entries)]

    @functools.cache
    def as_list(column: Expr) -> Array:
        return listed(array.home, entries, column)

    def element(at: Frame, indices: Indices) -> Expr:
        for check in of_entries:
            broken, *shown = (as_list(x).at(at, indices[:1]) for x in (check.broken, *check.shown))
            at.enforce(replace(check, broken=broken, shown=shown))
        return array.at(at, indices)

    return replace(array, element=element, _built={})


def _by_place(check: Check, frame: Frame) -> list[Check]:
    """Split a check that has several rows for each of the frame's, as one within a sum has.

    The k-th part is on the frame's own rows, and checks the k-th of those of each.
    """
    owners = check.rows.within(frame.rows)
    by_owner = np.argsort(owners, kind="stable")
    lengths = np.bincount(owners, minlength=frame.count)
    starts = starts_of(lengths)
    parts = []
    for place in range(int(lengths.max())):
        rows = by_owner[np.minimum(starts + place, len(owners) - 1)]
        broken, *shown = take_all([check.broken, *check.shown], rows)
        parts.append(replace(check, broken=data(place < lengths) & broken, shown=shown))
    return parts
