"""Where data enter only through sums, or rows repeat, do that work once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.ir.algebra import from_terms, linear_form, terms
from ppl.ir.cost import work_of
from ppl.ir.expr import Expr, data, with_column
from ppl.ir.grouping import distinct_rows
from ppl.ir.maths import ONE, ZERO, gauss, weigh
from ppl.ir.schedule import schedule, statements_of
from ppl.ir.statements import Statement, Table
from ppl.ir.walk import columns, nodes, rewrite, take, take_all

MIN_ROWS = 12
MIN_SHARED_ROWS = 100  # of a definition, for a search for rows that compute the same value
WORTHWHILE = 0.7  # of the rows, or of the work, that may remain


def _groups(
    leaves: Sequence[Expr], count: int, most: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Rows grouped by their columns, unless there are more than `most` groups."""
    for leaf in leaves if count > 4000 else ():
        sample = leaf.value[:: count // 2000]
        if len(np.unique(sample)) > 0.98 * len(sample):
            return None
    groups, examples = distinct_rows([leaf.value for leaf in leaves], count)
    return (groups, examples) if len(examples) <= most else None


def _repeated(table: Table, parts: Sequence[tuple[Expr, Expr]]) -> Table | None:
    """sum_i w_i f(row_i) = sum_g (sum of w over g) f(row_g)"""
    cores = [core for core, _ in parts]
    found = _groups(columns(cores), table.count, WORTHWHILE * table.count)
    if found is None:
        return None
    groups, examples = found
    weights = [data(np.bincount(groups, weight.column(table.count))) for _, weight in parts]
    return Table(len(examples), from_terms(zip(take_all(cores, examples), weights)), table.origin)


def _design(residual: Expr) -> dict[Expr, Expr] | None:
    """{coefficient: column of data} such that the residual is the sum of their products."""
    design: dict[Expr, Expr] = {}
    for core, weight in terms(residual).items():
        form = linear_form(core, lambda x: x.is_data and x.varying) or {ONE: core}
        for column, coefficient in form.items():
            if not coefficient.equals(0):
                key, factor = (ONE, coefficient) if coefficient.is_data else (coefficient, ONE)
                design[key] = design.get(key, ZERO) + weigh(weight, column * factor)
    return design or None


def _triangles(matrix: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """R of the QR factorisation of each group's columns, by modified Gram-Schmidt: [row, column,
    group].

    Unlike X'X, it loses no accuracy to a large offset or to columns that are nearly alike.
    """
    width, lengths = len(matrix), np.diff(np.append(starts, matrix.shape[1]))
    triangles = np.zeros((width, width, len(starts)))
    for j in range(width):
        norm = triangles[j, j] = np.sqrt(np.add.reduceat(matrix[j] ** 2, starts))
        unit = matrix[j] / np.repeat(np.where(norm > 0, norm, 1), lengths)
        for k in range(j + 1, width):
            triangles[j, k] = np.add.reduceat(matrix[k] * unit, starts)
            matrix[k] -= unit * np.repeat(triangles[j, k], lengths)
    return triangles


def _squares(table: Table, core: Expr, weight: Expr) -> Table | None:
    """sum_i (X_i c)^2 = |R c|^2 for X = Q R: each group needs only as many rows as X has
    columns."""
    residual, precision = core.args
    if len(scaled := terms(precision)) == 1:
        ((precision, scale),) = scaled.items()
        weight = weigh(weight, scale)
    design, count = _design(residual), table.count
    if design is None or weight.low < 0 or count * len(design) ** 2 > 4e9:
        return None
    found = _groups(columns([*design, precision]), count, WORTHWHILE * count / len(design))
    if found is None:
        return None
    (groups, examples), keys = found, sorted(design, key=lambda key: key is ONE)
    order = np.argsort(groups, kind="stable")
    root = weight**0.5
    matrix = np.array([weigh(root, design[key]).column(count)[order] for key in keys])
    if not np.isfinite(matrix).all():
        return None
    triangles = _triangles(matrix, np.searchsorted(groups[order], np.arange(len(examples))))
    rows, kept = np.nonzero(triangles.any(1))
    *coefficients, precision = take_all([*keys, precision], examples[kept])
    residual = from_terms((c, data(triangles[rows, k, kept])) for k, c in enumerate(coefficients))
    return Table(len(rows), gauss(residual, precision), table.origin)


def _together(parts: dict[Expr, Expr]) -> list[list[tuple[Expr, Expr]]]:
    """Group terms by their columns. One that shares most of its work with a wider term joins
    that."""
    groups: list[tuple[set[Expr], set[Expr], list[tuple[Expr, Expr]]]] = []
    for core in sorted(parts, key=lambda core: -len(columns([core]))):
        keys, work = set(columns([core])), {x for x in nodes([core]) if x.varying and x.args}
        for wider, done, members in groups:
            if keys == wider or (keys <= wider and 2 * len(work & done) > len(work)):
                members.append((core, parts[core]))
                break
        else:
            groups.append((keys, work, [(core, parts[core])]))
    return [members for _, _, members in groups]


def compress(table: Table) -> list[Table]:
    """Tables with the same sum and less work, or else the table itself."""
    if table.count < MIN_ROWS:
        return [table]
    parts, smaller, rest = terms(table.expr), list[Table](), list[tuple[Expr, Expr]]()
    constant = data(parts.pop(ONE, ZERO).column(table.count).sum())
    for core in [core for core in parts if core.op == "gauss"]:
        if (summed := _squares(table, core, parts[core])) is not None:
            smaller.append(summed)
            del parts[core]
    for group in _together(parts):
        if (summed := _repeated(table, group)) is not None:
            smaller.append(summed)
        else:
            rest += group
    result = [
        *smaller,
        *([table.having(from_terms(rest))] if rest else []),
        Table(1, constant, table.origin),
    ]
    return result if sum(map(work_of, result)) < WORTHWHILE * work_of(table) else [table]


def shared(
    definitions: Sequence[Statement], tables: Sequence[Table], size: int
) -> tuple[list[Statement], list[Table]]:
    """Where rows of a definition are alike, point all their readers at one of them."""
    alias, moved = np.arange(size), False

    def redirected(table: Table) -> Table:
        def leaf(x: Expr) -> Expr | None:
            return with_column(x, alias[np.atleast_1d(x.value)]) if x.op == "cell" else None

        return table.having(rewrite([table.expr], leaf)[0]) if moved else table

    result: list[Statement] = []
    for block in schedule(definitions, size):
        if not isinstance(block, Table) or any(x.op == "variate" for x in nodes([block.expr])):
            result += statements_of([block])
            continue
        result.append(table := redirected(block))
        found = (
            _groups(columns([table.expr]), table.count, WORTHWHILE * table.count)
            if table.count >= 100
            else None
        )
        if found is not None and table.target is not None and table.expr.args:
            alias[table.target], moved = table.target[found[1]][found[0]], True
    return result, list(map(redirected, tables))


def summed_by_target(table: Table, weights: np.ndarray) -> Table:
    """A table of sums whose rows are weights * expr, with rows that differ only in weight
    joined."""
    assert table.target is not None
    keys = [table.target, *(leaf.value for leaf in columns([table.expr]))]
    groups, examples = distinct_rows(keys, table.count)
    expr = weigh(data(np.bincount(groups, weights)), take(table.expr, examples))
    return Table(len(examples), expr, table.origin, table.target[examples], adds=True)


def with_guards_joined(tables: Sequence[Table]) -> list[Table]:
    """A check on a parameter joins the observation that uses it, so that the two share the work."""
    joined = [table for table in tables if table.origin.role != "guard"]
    for guard in (table for table in tables if table.origin.role == "guard"):
        work = {x for x in nodes([guard.expr]) if x.varying and x.args}
        for place, other in enumerate(joined):
            if (
                other.origin.role == "observation"
                and other.count == guard.count
                and work.intersection(nodes([other.expr]))
            ):
                joined[place] = other.having(other.expr + guard.expr)
                break
        else:
            joined.append(guard)
    return joined


def arranged(tables: Sequence[Table]) -> list[Table]:
    """Join terms that share work, and sort rows so that neighbours read the same cells."""
    fused: list[tuple[Table, set[Expr]]] = []
    for table in tables:
        own = {x for x in nodes([table.expr]) if x.args and (x.varying or table.count == 1)}
        for place, (other, theirs) in enumerate(fused):
            if other.count == table.count and (table.count == 1 or own & theirs):
                fused[place] = (other.having(other.expr + table.expr), own | theirs)
                break
        else:
            fused.append((table, own))
    return [_sorted(table) for table, _ in fused]


def _sorted(table: Table) -> Table:
    addresses = [leaf.value for leaf in columns([table.expr]) if leaf.op == "cell"]
    changes = [np.count_nonzero(np.diff(column)) for column in addresses]
    spans = [int(np.ptp(column)) + 1 for column in addresses]
    consecutive = any(
        np.count_nonzero(np.diff(column) == 1) > table.count / 2 for column in addresses
    )
    if (
        not addresses
        or consecutive
        or 16 * min(spans) > table.count
        or 16 * max(changes) < table.count
    ):
        return table
    return table.take(
        np.lexsort([addresses[k] for k in np.argsort(spans, kind="stable")[:3][::-1]])
    )
