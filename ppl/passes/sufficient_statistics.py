"""Where data enter only through sums, or rows repeat, do that work once.

A table of the density is a weighted sum of terms. Two identities shorten it:

    rows that repeat:  sum_i w_i f(row_i) = sum_g (sum of w over group g) f(row_g)
    normal residuals:  sum_i (X_i c)^2 = |R c|^2, where X = Q R is a matrix of data

Neither knows of any distribution, and between them they give the usual sufficient statistics.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.ir.algebra import from_terms, linear_form, terms
from ppl.ir.cost import work_of
from ppl.ir.expr import Expr, data, with_column
from ppl.ir.grouping import distinct_rows
from ppl.ir.maths import ONE, ZERO, gauss, weigh
from ppl.ir.schedule import schedule, statements_of
from ppl.ir.statements import Statement, Table, is_drawing
from ppl.ir.walk import columns, operations_by_row, rewrite, take, take_all

MIN_ROWS = 12  # a shorter table takes only a vector or two as it is
MIN_SHARED_ROWS = 100  # of a definition, for a search for rows that compute the same value
MAX_REMAINING_SHARE = 0.7  # of the rows, or of the work; a smaller saving is not worth a table
MAX_QR_WORK = 4e9  # rows x columns^2, which is some seconds

# A long column is not sorted into groups if a sample of it shows next to no repeats.
SAMPLE_SIZE = 2000
MAX_DISTINCT_SHARE = 0.98

Terms = dict[Expr, Expr]  # the weight of each, as `algebra.terms` gives them


def compress(table: Table) -> list[Table]:
    """Tables with the same sum and less work, or else the table itself."""
    if table.count < MIN_ROWS:
        return [table]
    parts = terms(table.expr)
    constant = data(np.broadcast_to(parts.pop(ONE, ZERO).value, table.count).sum())

    tables = []
    for core in [core for core in parts if core.op == "gauss"]:
        summed = _sum_of_squares(table, core, parts[core])
        if summed is not None:
            tables.append(summed)
            del parts[core]
    unsummed: Terms = {}
    for alike in _grouped_by_columns(parts):
        summed = _without_repeats(table, alike)
        if summed is None:
            unsummed.update(alike)
        else:
            tables.append(summed)
    if unsummed:
        tables.append(table.having(from_terms(unsummed.items())))
    tables.append(Table(1, constant, table.origin))

    saves_work = sum(map(work_of, tables)) < MAX_REMAINING_SHARE * work_of(table)
    return tables if saves_work else [table]


# Rows that repeat


class _RowGroups(NamedTuple):
    of_row: np.ndarray  # the group of each row
    examples: np.ndarray  # a row of each group


def _row_groups(exprs: Sequence[Expr], count: int, rows_per_group: int = 1) -> _RowGroups | None:
    """Rows grouped by all the columns of these expressions, if that leaves few enough."""
    keys = [leaf.value for leaf in columns(exprs)]
    if any(map(_seems_all_distinct, keys)):
        return None
    groups = _RowGroups(*distinct_rows(keys, count))
    max_groups = MAX_REMAINING_SHARE * count / rows_per_group
    return groups if len(groups.examples) <= max_groups else None


def _seems_all_distinct(column: np.ndarray) -> bool:
    if len(column) <= 2 * SAMPLE_SIZE:
        return False
    sample = column[:: len(column) // SAMPLE_SIZE]
    return len(np.unique(sample)) > MAX_DISTINCT_SHARE * len(sample)


class _TermGroup(NamedTuple):
    """Its leaves and operations are those of its first term, which has the most columns."""

    leaves: set[Expr]
    operations: set[Expr]
    parts: Terms

    def admits(self, leaves: set[Expr], operations: set[Expr]) -> bool:
        shares_most_work = len(operations & self.operations) > len(operations) / 2
        return leaves == self.leaves or (leaves <= self.leaves and shares_most_work)


def _grouped_by_columns(parts: Terms) -> list[Terms]:
    """A term that shares most of its work with one that has more columns joins that one."""
    leaves_of = {core: set(columns([core])) for core in parts}
    groups: list[_TermGroup] = []
    for core in sorted(parts, key=lambda core: -len(leaves_of[core])):
        operations = operations_by_row(core)
        for group in groups:
            if group.admits(leaves_of[core], operations):
                group.parts[core] = parts[core]
                break
        else:
            groups.append(_TermGroup(leaves_of[core], operations, {core: parts[core]}))
    return [group.parts for group in groups]


def _without_repeats(table: Table, parts: Terms) -> Table | None:
    """sum_i w_i f(row_i) = sum_g (sum of w over g) f(row_g)"""
    cores = list(parts)
    groups = _row_groups(cores, table.count)
    if groups is None:
        return None
    weights = [data(np.bincount(groups.of_row, w.column(table.count))) for w in parts.values()]
    expr = from_terms(zip(take_all(cores, groups.examples), weights))
    return Table(len(groups.examples), expr, table.origin)


def summed_by_target(table: Table, weights: np.ndarray) -> Table:
    """target += weights * expr, with the rows that differ only in their weights made one."""
    assert table.target is not None
    keys = [table.target, *(leaf.value for leaf in columns([table.expr]))]
    groups, examples = distinct_rows(keys, table.count)
    expr = weigh(data(np.bincount(groups, weights)), take(table.expr, examples))
    return Table(len(examples), expr, table.origin, table.target[examples], adds=True)


# Normal residuals


def _sum_of_squares(table: Table, core: Expr, weight: Expr) -> Table | None:
    """sum_i w_i (X_i c)^2 = |R c|^2 for sqrt(w) X = Q R.

    Rows are grouped by their coefficients c and their precision. A group then needs only as many
    rows as X has columns.
    """
    count = table.count
    if any(_seems_all_distinct(leaf.value) for leaf in columns([core]) if not leaf.is_data):
        return None  # each row has unknowns of its own
    residual, precision = core.args
    precision_terms = terms(precision)
    if len(precision_terms) == 1:  # a factor of data moves from the precision to the weight
        precision, factor = precision_terms.popitem()
        weight = weigh(weight, factor)
    design = _design(residual)
    if not design or weight.low < 0 or count * len(design) ** 2 > MAX_QR_WORK:
        return None
    groups = _row_groups([*design, precision], count, rows_per_group=len(design))
    if groups is None:
        return None

    coefficients = sorted(design, key=lambda c: c is ONE)  # the column of the response comes last
    order = np.argsort(groups.of_row, kind="stable")
    root_weight = weight**0.5
    matrix = np.array([weigh(root_weight, design[c]).column(count)[order] for c in coefficients])
    if not np.isfinite(matrix).all():
        return None
    starts = np.searchsorted(groups.of_row[order], np.arange(len(groups.examples)))
    r = _triangular_factors(matrix, starts)

    rows, group_of_row = np.nonzero(r.any(1))  # the rows of each R that are not all zero
    *coefficients, precision = take_all([*coefficients, precision], groups.examples[group_of_row])
    residual = from_terms((c, data(r[rows, k, group_of_row])) for k, c in enumerate(coefficients))
    return Table(len(rows), gauss(residual, precision), table.origin)


def _design(residual: Expr) -> dict[Expr, Expr]:
    """{coefficient: column of data} such that the residual is the sum of their products.

    What is data alone, such as the response, has the coefficient ONE.
    """
    design: dict[Expr, Expr] = {}
    for core, weight in terms(residual).items():
        form = linear_form(core, lambda x: x.is_data and x.varying) or {ONE: core}
        for column, coefficient in form.items():
            if coefficient.equals(0):
                continue
            if coefficient.is_data:
                column = column * coefficient
                coefficient = ONE
            design[coefficient] = design.get(coefficient, ZERO) + weigh(weight, column)
    return design


def _triangular_factors(matrix: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """R[row, column, group] of the QR factorisation of each group, by modified Gram-Schmidt.

    `matrix` is [column, row], with a group beginning at each of `starts`; it is overwritten.
    Unlike X'X, R loses no accuracy to a large offset or to columns that are nearly alike.
    """
    width, count = matrix.shape
    lengths = np.diff(np.append(starts, count))
    r = np.zeros((width, width, len(starts)))
    for j in range(width):
        norm = np.sqrt(np.add.reduceat(matrix[j] ** 2, starts))
        r[j, j] = norm
        unit = matrix[j] / np.repeat(np.where(norm > 0, norm, 1), lengths)
        for k in range(j + 1, width):
            r[j, k] = np.add.reduceat(matrix[k] * unit, starts)
            matrix[k] -= unit * np.repeat(r[j, k], lengths)
    return r


# Definitions whose rows repeat


def with_shared_rows(
    definitions: Sequence[Statement], tables: Sequence[Table], size: int
) -> tuple[list[Statement], list[Table]]:
    """Where rows of a definition are alike, point all their readers at one of them."""
    aliases: np.ndarray | None = None  # the cell to read in place of each
    redirected: list[Statement] = []
    for block in schedule(definitions, size):
        if not isinstance(block, Table) or is_drawing(block):
            redirected += statements_of([block])
            continue
        table = _reading_aliases(block, aliases)
        redirected.append(table)
        if table.count < MIN_SHARED_ROWS or table.target is None or not table.expr.args:
            continue
        groups = _row_groups([table.expr], table.count)
        if groups is not None:
            if aliases is None:
                aliases = np.arange(size)
            aliases[table.target] = table.target[groups.examples][groups.of_row]
    return redirected, [_reading_aliases(table, aliases) for table in tables]


def _reading_aliases(table: Table, aliases: np.ndarray | None) -> Table:
    if aliases is None:
        return table

    def redirected(x: Expr) -> Expr | None:
        return with_column(x, aliases[np.atleast_1d(x.value)]) if x.op == "cell" else None

    return table.having(rewrite([table.expr], redirected)[0])
