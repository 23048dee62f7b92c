"""Traversals of expressions. None recurses, and each visits a shared node once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np

from ppl.ir.consecutive import as_index
from ppl.ir.expr import COLUMNS, LOOPS, Bounds, Expr, is_finite, node, rebuild, with_column

Mask = np.ndarray | None  # of rows; None is all of them
GATES = ("select", "weigh", "mul", "and", "or")  # one argument can make another irrelevant


def nodes(roots: Iterable[Expr], enter: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node under the roots, arguments first. `enter` may keep the walk out of a node."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        pending = [(root, iter(root.args if enter is None or enter(root) else ()))]
        while pending:
            current, args = pending[-1]
            for arg in args:
                if arg not in seen:
                    seen.add(arg)
                    pending.append((arg, iter(arg.args if enter is None or enter(arg) else ())))
                    break
            else:
                order.append(current)
                pending.pop()
    return order


def rewrite(
    roots: Sequence[Expr],
    replace: Callable[[Expr], Expr | None],
    enter: Callable[[Expr], bool] | None = None,
) -> list[Expr]:
    """Rebuild bottom-up, putting replace(node) for each original node that it answers for."""
    changed: dict[Expr, Expr] = {}
    for old in nodes(roots, enter):
        new = replace(old)
        if new is None:
            args = [changed.get(arg, arg) for arg in old.args]
            if any(a is not b for a, b in zip(args, old.args)):
                new = rebuild(old, args)
        if new is not None:
            changed[old] = new
    return [changed.get(root, root) for root in roots]


def substitute(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    return rewrite([expr], values.get, lambda x: x not in values)[0] if values else expr


def take_all(roots: Sequence[Expr], rows: np.ndarray) -> list[Expr]:
    """`take` for several expressions, which may share nodes."""

    def on_rows(x: Expr) -> Expr | None:
        return with_column(x, x.value[as_index(rows)]) if x.varying and x.op in COLUMNS else None

    return rewrite(roots, on_rows, lambda x: x.varying)


def take(expr: Expr, rows: np.ndarray) -> Expr:
    """The expression on a selection of its rows, in any order and with repeats."""
    return take_all([expr], rows)[0] if expr.varying else expr


def columns(roots: Iterable[Expr]) -> list[Expr]:
    """The leaves that differ between rows."""
    return [x for x in nodes(roots, lambda x: x.varying) if x.varying and x.op in COLUMNS]


def operations_by_row(expr: Expr) -> set[Expr]:
    """The operations whose values differ between rows."""
    return {x for x in nodes([expr]) if x.varying and x.args}


def containing(roots: Iterable[Expr], wanted: Callable[[Expr], bool]) -> set[Expr]:
    """The nodes that are wanted, or have a wanted node beneath them."""
    holders: set[Expr] = set()
    for x in nodes(roots):
        if wanted(x) or not holders.isdisjoint(x.args):
            holders.add(x)
    return holders


def free_symbols(expr: Expr) -> set[Expr]:
    """The symbols that it reads of loops around it."""
    varying = nodes([expr], lambda x: x.varying)
    return {x for x in varying if x.op == "symbol"} - {x.value for x in varying if x.op in LOOPS}


def has_free_symbol(expr: Expr) -> bool:
    """Such an expression has no value of its own."""
    return bool(free_symbols(expr))


def loop_parts(loop: Expr, roots: Iterable[Expr]) -> tuple[list[Expr], list[Expr]]:
    """Of expressions within a loop: the nodes that change with its symbol, arguments first, and
    the outermost of those that do not."""
    roots = list(roots)
    moving = containing(roots, lambda x: x is loop.value)
    reached = nodes(roots, lambda x: x in moving and x.op not in LOOPS)
    return [x for x in reached if x in moving], [x for x in reached if x not in moving]


def live_rows(roots: Sequence[Expr]) -> dict[Expr, Mask]:
    """For each node, the rows on which data let it matter: a branch not taken reads nothing."""
    live: dict[Expr, Mask] = dict.fromkeys(roots)
    for x in reversed(nodes(roots)):
        for arg, gate in zip(x.args, _gates(x)):
            mask = live[x] if gate is None else intersection(gate, live[x])
            live[arg] = _union(live[arg], mask) if arg in live else mask
    return live


def intersection(a: Mask, b: Mask) -> Mask:
    if a is None:
        return b
    return a if b is None else a & b


def _union(a: Mask, b: Mask) -> Mask:
    return None if a is None or b is None else a | b


def _gates(x: Expr) -> Sequence[Mask]:
    """For each argument, the rows on which it can change the node's value."""
    ungated = [None] * len(x.args)
    if x.op not in GATES:
        return ungated
    first, second = x.args[:2]
    if first.is_data and first.varying and (x.op != "mul" or is_finite(second)):
        nonzero = first.value != 0
        if nonzero.all():
            return ungated
        if x.op == "select":
            return None, nonzero, ~nonzero
        return None, (~nonzero if x.op == "or" else nonzero)
    if x.op in ("and", "or") and second.is_data and second.varying:
        nonzero = second.value != 0
        return (~nonzero if x.op == "or" else nonzero), None
    return ungated


def form(roots: Sequence[Expr]) -> Hashable:
    """A key that is equal for expressions that differ only in their columns."""
    order = nodes(roots)
    number = {x: i for i, x in enumerate(order)}
    parts = [
        x.op if x.op in COLUMNS else (x.op, _detail(x), *[number[a] for a in x.args]) for x in order
    ]
    return (*parts, *[number[root] for root in roots])


def _detail(x: Expr) -> Hashable:
    """What tells a node from others of its op. A variate's serial number does not."""
    if x.op == "variate":
        routine, _ = x.value
        return routine
    return x.value


def concatenate(parts: Sequence[Sequence[Expr]], lengths: Sequence[int]) -> list[Expr]:
    """Lay expressions of one form end to end. Each part has `lengths` rows."""
    joined: dict[Expr, Expr] = {}
    for peers in zip(*map(nodes, parts)):
        first = peers[0]
        args = [joined[arg] for arg in first.args]
        if not first.varying and all(x is first for x in peers):
            joined[first] = first
        elif first.op in COLUMNS:
            joined[first] = _joined_leaves(peers, lengths)
        elif first.op in ("gather", "lookup", *LOOPS):  # whose bounds do not follow from the args
            joined[first] = node(first.op, args, first.value, _hull(peers))
        else:
            joined[first] = rebuild(first, args)
    return [joined[root] for root in parts[0]]


def _joined_leaves(leaves: Sequence[Expr], lengths: Sequence[int]) -> Expr:
    if any(x.varying for x in leaves):
        column = np.concatenate([x.column(n) for x, n in zip(leaves, lengths)])
    else:
        column = np.repeat([x.value for x in leaves], lengths)
    return with_column(leaves[0], column, _hull(leaves))


def _hull(peers: Sequence[Expr]) -> Bounds:
    return min(x.low for x in peers), max(x.high for x in peers), all(x.is_integer for x in peers)
