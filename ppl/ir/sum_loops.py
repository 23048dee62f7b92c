"""A long sum as a loop within each row: the node sum(length, body), which binds the symbol k.

Its memory and its code do not grow with the length. Binding gives each such sum a table of its
own, so a pass meets only the cells of its results. One that must see the terms takes `unrolled`.
"""

from __future__ import annotations

from typing import TypeGuard

import numpy as np

from ppl.ir.algebra import is_known, linear_form
from ppl.ir.expr import Bounds, Content, Expr, data, node
from ppl.ir.frames import MAX_ROWS
from ppl.ir.interpreter import evaluate_at
from ppl.ir.maths import ZERO, select, total
from ppl.ir.statements import Statement, Table
from ppl.ir.symbolic_terms import MAX_TERMS_OF_DATA, SymbolicTerms, too_many_terms
from ppl.ir.views import as_view, is_view, view
from ppl.ir.walk import GATES, columns, containing, nodes, rewrite, substitute

MAX_LOOPED_TERMS = 1e10  # over all rows; a gradient then takes seconds

# What data alone fix is tabulated, unless it is quicker to work out again than to load.
_CHEAP = ("add", "sub", "neg", "mul", "weigh", "abs", "min", "max", "select", "lt", "le", "eq")
MAX_TABULATED = 10_000_000  # values: 80 MB

MAX_UNROLLED_VALUES = 2_000_000  # terms of a sum whose columns would be new arrays, and not views


def looped(terms: SymbolicTerms) -> Expr | None:
    """Their sum. None if the order of a recurrence could not be seen through the loop."""
    frame = terms.frame
    terms = terms.having(rewrite([terms.body], lambda x: as_view(x, terms.k))[0])
    if frame.builder.recurrent and not _suits_a_recurrence(terms):
        return None
    known = is_known(terms.body)
    limit = MAX_TERMS_OF_DATA if known else MAX_LOOPED_TERMS
    if terms.count > limit:
        raise too_many_terms(frame, terms.count, limit)

    body = _with_parts_done_once(terms)
    loop = node("sum", (terms.length, body), terms.k, bounds_of_sum(terms.length, body))
    return data(np.array(evaluate_at(loop, {}))) if known else frame.stored(loop)


def bounds_of_sum(length: Expr, term: Expr) -> Bounds:
    ends = [n * end if n else 0.0 for n in (length.low, length.high) for end in term.bounds[:2]]
    return min(ends), max(ends), term.is_integer


def _suits_a_recurrence(terms: SymbolicTerms) -> bool:
    """A loop counts as reading every cell within reach, which may seem to close a circle.

    It nearly always does if lengths are ragged or indices irregular. Where data switch some terms
    off, the binder tries the loop first, and then asks for exact reads if it must.
    """
    gathers = [x for x in terms.moving() if x.op == "gather"]
    if gathers and (terms.length.varying or not all(map(is_view, gathers))):
        return False
    return not (terms.frame.builder.needs_exact_reads and may_skip_reads(terms.body, terms.k))


def may_skip_reads(body: Expr, k: Expr) -> bool:
    """Whether data may make a read needless at some k, as the zeros of a triangular matrix do."""
    moving = containing([body], lambda x: x is k)
    gated = (x for x in moving if x.op in GATES and not is_known(x))
    switches = (arg for x in gated for arg in x.args if arg in moving and is_known(arg))
    return any(switch.low <= 0 <= switch.high for switch in switches)


def _with_parts_done_once(terms: SymbolicTerms) -> Expr:
    """The body, reading tables for what is the same on every row, and for costly work on data."""
    moving = terms.moving()
    tabulates = terms.count <= MAX_TABULATED and not is_known(terms.body)
    done: dict[Expr, Expr] = {}

    def enters(x: Expr) -> bool:
        if x not in moving or x is terms.k or is_view(x):
            return False
        if not columns([x]):
            done[x] = _for_each_k(terms.having(x))
        elif tabulates and is_known(x) and _is_costly(x, moving):
            done[x] = _for_each_row_and_k(terms.having(x))
        return x not in done

    nodes([terms.body], enters)
    return substitute(terms.body, done)


def _is_costly(part: Expr, moving: set[Expr]) -> bool:
    operations = (x for x in nodes([part]) if x in moving and x.args and not is_view(x))
    return any(x.op not in _CHEAP for x in operations)


def _for_each_k(part: SymbolicTerms) -> Expr:
    frame, positions = part.frame.top.expand(data(part.length.high))
    values = substitute(part.body, {part.k: positions})
    if values.is_data:
        return view(part.k, 0, 1, values.bounds, Content(values.column(frame.count)))
    return view(part.k, int(frame.store(values)[0]), 1, values.bounds, None)


def _for_each_row_and_k(part: SymbolicTerms) -> Expr:
    rows, longest = part.frame.count, int(part.length.high)
    if rows * longest > 2 * MAX_TABULATED:  # of ragged rows
        return part.body
    values = evaluate_at(part.body, {part.k: np.arange(1.0, longest + 1)[:, None]})
    table = np.broadcast_to(values, (longest, rows)).T.ravel()
    return view(part.k, longest * np.arange(rows), 1, data(table).bounds, Content(table))


def is_loop(statement: Statement) -> TypeGuard[Table]:
    return isinstance(statement, Table) and statement.expr.op == "sum"


def unrolled(table: Table, max_nodes: float) -> Expr | None:
    """The sum that a table computes, with each term written out. None if that is too large."""
    loop = table.expr
    length, body = loop.args
    longest = int(length.high)
    is_worth_more = _is_linear_with_known_weights(loop) or not _needs_new_columns(loop)
    max_values = MAX_ROWS if is_worth_more else MAX_UNROLLED_VALUES
    if longest * len(nodes([body])) > max_nodes or longest * table.count > max_values:
        return None
    return total(
        select(length >= k, substitute(body, {loop.value: data(k)}), ZERO)
        for k in range(1, longest + 1)
    )


def _is_linear_with_known_weights(loop: Expr) -> bool:
    _, body = loop.args
    form = linear_form(body, lambda x: x.op in ("cell", "gather"))
    return form is not None and all(map(is_known, form.values()))


def _needs_new_columns(loop: Expr) -> bool:
    """Whether a term that is written out would have any, besides views of the data."""
    _, body = loop.args
    by_row_and_k = (x for x in containing([body], lambda x: x is loop.value) if columns([x]))
    return any(x.op == "gather" or (is_known(x) and not is_view(x)) for x in by_row_and_k)
