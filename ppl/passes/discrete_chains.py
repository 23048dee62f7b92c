"""Discrete chains and lone labels, laid out for the forward algorithm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.ir.expr import cell, data
from ppl.ir.maths import MINUS_INF, ZERO, exp, logsumexp, select, stop_gradient
from ppl.ir.statements import Origin, RoutineCall, Table
from ppl.ir.walk import substitute
from ppl.passes.potentials import CliqueMarginal, Domains, Potential, stored
from ppl.routines import hmm
from ppl.routines.structs import pointer


def off_chains(potentials: Sequence[Potential], size: int) -> np.ndarray:
    """The cells whose neighbourhood is not that of a chain running up through the addresses."""
    irregular, earlier, later = np.zeros(size, bool), [], []
    for potential in potentials:
        cells = potential.cells
        if cells.shape[1] > 2 or not cells.all() or (cells.shape[1] == 2 and potential.query >= 0):
            irregular[cells] = True
        elif cells.shape[1] == 2:
            irregular[cells[cells[:, 0] == cells[:, 1]]] = True
            earlier.append(np.minimum(*cells.T))
            later.append(np.maximum(*cells.T))
    for ends in (earlier, later) if earlier else ():
        irregular |= np.bincount(np.concatenate(ends), minlength=size) > 1
    return irregular


def _joined(singles: Sequence[Potential]) -> list[Potential]:
    """Add up the potentials that speak of the same cells, so that one pass serves them."""
    joined: list[Potential] = []
    for one in singles:
        place = next(
            (k for k, other in enumerate(joined) if np.array_equal(one.cells, other.cells)), None
        )
        if place is None:
            joined.append(one)
        else:
            other = joined[place]
            expr = other.table.expr + substitute(one.table.expr, {one.slots[0]: other.slots[0]})
            joined[place] = replace(other, table=other.table.having(expr))
    return sorted(joined, key=lambda one: -one.table.count)


def as_one_term(
    cells: np.ndarray, potentials: Sequence[Potential], domains: Domains
) -> Table | None:
    """Lone labels whose terms line up sum to a plain logsumexp, where repeated rows can be
    joined."""
    sizes = np.unique(domains.size[cells])
    if (
        not potentials
        or len(sizes) > 1
        or sizes[0] > 16
        or any(len(p.slots) > 1 or p.query >= 0 for p in potentials)
    ):
        return None
    one, *others = _joined(potentials)
    if others or one.table.count != len(cells):
        return None
    low = data(domains.low[one.cells[:, 0]])
    logs = [substitute(one.table.expr, {one.slots[0]: low + k}) for k in range(sizes[0])]
    return one.table.having(logsumexp([select(x > MINUS_INF, x, MINUS_INF) for x in logs]))


def lay_out_chains(
    order: np.ndarray, potentials: Sequence[Potential], domains: Domains, origin: Origin
) -> tuple[list[Table], RoutineCall, list[CliqueMarginal]]:
    """`order` lists the cells chain by chain."""
    cells, steps, size = domains.cells, len(order), int(domains.size[order].max())
    place = np.zeros(int(order.max()) + 1, np.int64)
    place[order] = np.arange(steps)
    logs, weights = (cells.allocate(size * steps).reshape(size, steps) for _ in range(2))
    singles = [p for p in potentials if len(p.slots) == 1]
    marginals = [
        CliqueMarginal(p, [size], logs[0, place[p.cells[:, 0]]], steps)
        for p in singles
        if p.query >= 0
    ]
    singles, tables = _joined([p for p in singles if p.query < 0]), []
    padding = np.arange(size)[:, None] >= domains.size[order]
    covers = (
        bool(singles)
        and not padding.any()
        and np.array_equal(np.sort(singles[0].cells[:, 0]), np.sort(order))
    )
    if not covers:
        tables.append(
            Table(logs.size, data(np.where(padding, -np.inf, 0).ravel()), origin, logs.ravel())
        )
    for one in singles:
        own = place[one.cells[:, 0]]
        in_order = np.array_equal(own, np.arange(steps))
        for settings, expr in one.entries(domains, [size], one.table.count):
            states = logs[settings[0] : settings[-1] + 1]
            target = (states if in_order else states[:, :1] + own).ravel()
            tables.append(
                Table(
                    len(target), expr, one.table.origin, target, not (covers and one is singles[0])
                )
            )
    edges, pairs, inputs = np.full(steps, -1), [np.empty((0, 4), np.int64)], [logs.ravel()]
    for pair in (p for p in potentials if len(p.slots) == 2):
        writing, first, stride = stored(pair, domains, [size, size])
        entries = first[0] + np.arange(stride * size * size)
        copies = cells.allocate(len(entries))
        tables += [*writing, Table(len(entries), stop_gradient(exp(cell(entries))), origin, copies)]
        ahead = pair.cells[:, 0] < pair.cells[:, 1]
        rows = slice(1) if stride == 1 and ahead.all() == ahead.any() else slice(None)
        strides = np.where(ahead[rows, None], [size * stride, stride], [stride, size * stride])
        edges[place[np.maximum(*pair.cells.T)]] = sum(map(len, pairs)) + np.arange(len(strides))
        pairs.append(np.column_stack([first[rows], first[rows] + copies[0] - entries[0], strides]))
        inputs.append(entries)
    tops = cells.allocate(steps)
    tables += _exponentials(logs, tops, weights, origin)
    filtered, scratch = (
        cells.reserve(count) for count in (size * steps, 1 + size * (3 + 2 * size))
    )
    keep = (edges, np.concatenate(pairs), order, domains.low[order].astype(float))
    edges_at, pairs_at, cells_at, lows_at = map(pointer, keep)
    arguments = [
        size,
        steps,
        logs[0, 0],
        weights[0, 0],
        tops[0],
        edges_at,
        pairs_at,
        filtered,
        scratch,
    ]
    work = steps * (1.0 + (size if len(pairs) == 1 else 2 + size * size / 4))
    call = RoutineCall(
        hmm.forward,
        hmm.backward,
        np.array([[*arguments, cells_at, lows_at, 0]]),
        np.concatenate(inputs)[None],
        np.array([[scratch]]),
        origin,
        work,
        keep,
    )
    return tables, call, marginals


def _exponentials(
    logs: np.ndarray, tops: np.ndarray, weights: np.ndarray, origin: Origin
) -> list[Table]:
    """exp(log - top) by vectors, for the routine's fast path. NaN marks an impossible state."""
    tables, top = [], data(-1e308)
    for first in range(0, len(logs), 32):
        for row in logs[first : first + 32]:
            top = select(cell(row) > top, cell(row), top)
        tables.append(Table(len(tops), stop_gradient(top), origin, tops))
        top = cell(tops)
    apart = len(logs) <= (4 if len(tops) < 20_000 else 32)  # then no column of tops is copied
    for own, target in zip(logs, weights) if apart else [(logs.ravel(), weights.ravel())]:
        log, top = cell(own), cell(tops if apart else np.tile(tops, len(logs)))
        weight = select(log > MINUS_INF, exp(log - top), ZERO)
        tables.append(Table(len(target), stop_gradient(weight), origin, target))
    return tables
