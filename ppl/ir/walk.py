"""Traversals of expressions. None recurses, and each visits a shared node once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np

from ppl.ir.expr import COLUMNS, LOOPS, Expr, is_finite, rebuild, with_column

Mask = np.ndarray | None  # of rows; None is all of them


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
    new: dict[Expr, Expr] = {}
    for old in nodes(roots, enter):
        made = replace(old)
        if made is None:
            args = [new.get(arg, arg) for arg in old.args]
            if any(a is not b for a, b in zip(args, old.args)):
                made = rebuild(old, args)
        if made is not None:
            new[old] = made
    return [new.get(root, root) for root in roots]


def substitute(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    return rewrite([expr], values.get, lambda x: x not in values)[0] if values else expr


def take_all(roots: Sequence[Expr], rows: np.ndarray) -> list[Expr]:
    def pick(x: Expr) -> Expr | None:
        return with_column(x, x.value[rows]) if x.varying and x.op in COLUMNS else None

    return rewrite(roots, pick, lambda x: x.varying)


def take(expr: Expr, rows: np.ndarray) -> Expr:
    """The expression on a selection of its rows, in any order and with repeats."""
    return take_all([expr], rows)[0] if expr.varying else expr


def columns(roots: Iterable[Expr]) -> list[Expr]:
    """The leaves that differ between rows."""
    return [x for x in nodes(roots, lambda x: x.varying) if x.varying and x.op in COLUMNS]


def containing(roots: Iterable[Expr], wanted: Callable[[Expr], bool]) -> set[Expr]:
    """The nodes that are wanted, or have a wanted node beneath them."""
    found: set[Expr] = set()
    for x in nodes(roots):
        if wanted(x) or any(arg in found for arg in x.args):
            found.add(x)
    return found


def has_free_symbol(expr: Expr) -> bool:
    """Whether it reads the symbol of a loop around it, so that it has no value of its own."""
    found = nodes([expr], lambda x: x.varying)
    looped = {x.value for x in found if x.op in LOOPS}
    return any(x.op == "symbol" and x not in looped for x in found)


def live_rows(roots: Sequence[Expr]) -> dict[Expr, Mask]:
    """For each node, the rows on which data let it matter: a branch not taken reads nothing."""
    live: dict[Expr, Mask] = dict.fromkeys(roots)
    for x in reversed(nodes(roots)):
        for arg, gate in zip(x.args, _gates(x)):
            mine = live[x]
            mask = gate if mine is None else mine if gate is None else mine & gate
            if arg in live:
                other = live[arg]
                mask = None if other is None or mask is None else other | mask
            live[arg] = mask
    return live


def _gates(x: Expr) -> Sequence[Mask]:
    if x.op in ("select", "weigh", "mul", "and", "or"):
        first, second = x.args[:2]
        if first.is_data and first.varying and (x.op != "mul" or is_finite(second)):
            on = first.value != 0
            if not on.all():
                return (None, on, ~on) if x.op == "select" else (None, ~on if x.op == "or" else on)
        elif x.op in ("and", "or") and second.is_data and second.varying:
            return ((second.value != 0) == (x.op == "and"), None)
    return [None] * len(x.args)


def form(roots: Sequence[Expr]) -> Hashable:
    """A key that is equal for expressions that differ only in their columns."""
    order = nodes(roots)
    number = {x: i for i, x in enumerate(order)}
    parts = [
        x.op if x.op in COLUMNS else (x.op, _detail(x), *[number[a] for a in x.args]) for x in order
    ]
    return (*parts, *[number[root] for root in roots])


def _detail(x: Expr) -> Hashable:
    return x.value[0] if x.op == "variate" else x.value


def concatenate(parts: Sequence[Sequence[Expr]], lengths: Sequence[int]) -> list[Expr]:
    """Lay expressions of one form end to end."""
    orders = [nodes(roots) for roots in parts]
    joined: dict[Expr, Expr] = {}
    for peers in zip(*orders):
        first = peers[0]
        if first.op in COLUMNS and (first.varying or any(x is not first for x in peers)):
            if any(x.varying for x in peers):
                column = np.concatenate([x.column(n) for x, n in zip(peers, lengths)])
            else:
                column = np.repeat([x.value for x in peers], lengths)
            hull = Expr()
            hull.op, hull.is_integer = first.op, all(x.is_integer for x in peers)
            hull.low, hull.high = min(x.low for x in peers), max(x.high for x in peers)
            joined[first] = with_column(hull, column)
    return rewrite(parts[0], joined.get)
