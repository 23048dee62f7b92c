"""Saying why a state has no density, in terms of the statements that were written."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.errors import Error, InferenceError
from ppl.graph.bound import Bound
from ppl.ir.frames import Check
from ppl.ir.interpret import evaluate, interpret
from ppl.ir.schedule import supporting
from ppl.ir.tables import Random, Table


def breach(bound: Bound, check: Check, state: np.ndarray) -> Error | None:
    """The error of a check, if the state breaks it."""
    count, size = check.rows.count, bound.builder.cells.size
    readers = [Table(count, expr, bound.builder.origin) for expr in (check.broken, *check.shown)]
    interpret(supporting(bound.builder.definitions, readers, size), state)
    rows = np.flatnonzero(evaluate(check.broken, state, count))
    if not len(rows):
        return None
    return check.error(rows[0], [evaluate(expr, state, count)[rows[0]] for expr in check.shown])


def zero_density(bound: Bound, state: np.ndarray, proven: bool) -> Error:
    """Blame the first statement that the state fails. If not `proven`, only a search has failed."""
    state = state.copy()
    for check in bound.builder.checks.values():
        if (error := breach(bound, check, state)) is not None:
            error.notes += ("no state was found in which this holds",)
            return error
    tables = [*bound.constraints, *(o.table for o in bound.observations)]
    interpret(supporting(bound.builder.definitions, tables, bound.builder.cells.size), state)
    verdict = (
        "it has zero probability" if proven else "a search found no state of positive probability"
    )
    for table in tables:
        values = evaluate(table.expr, state, table.count)
        rows, origin = np.flatnonzero(~np.isfinite(values)), table.origin
        if len(rows):
            notes = origin.rows.describe(int(rows[0])) if origin.rows else []
            if values[rows[0]] != -np.inf:
                hint = (
                    "look for the log or root of a negative number, or "
                    "data on the edge of the support"
                )
                return InferenceError(
                    f"the density of `{origin.name}` is not a finite number",
                    origin.span,
                    notes,
                    hint,
                )
            hint = "check the data, or allow for noise: use 0.01 and 0.99 in place of 0 and 1"
            message = f"the evidence {'is' if proven else 'seems'} impossible: {verdict}"
            return InferenceError(
                message, origin.span, [f"`{origin.name}` conflicts with the rest", *notes], hint
            )
    return InferenceError(f"the evidence is impossible: {verdict}")


def invalid_states(bound: Bound, states: list[np.ndarray]) -> Iterator[tuple[Check, str]]:
    """The checks that some state broke during a run, each with a warning."""
    for counter, check in bound.builder.checks.items():
        if any(state[counter] > 0 for state in states):
            place = f"line {check.span.line}" if check.span else "the model"
            rule = check.message(*[np.nan] * len(check.shown)).partition(", but")[0]
            yield check, f"{place} fails in some states, which were given zero density: {rule}"


def undetermined(random: Random) -> InferenceError:
    name = random.origin.name
    message = f"the posterior of `{name}` is improper: the data do not determine it"
    return InferenceError(
        message, random.origin.span, hint=f"give `{name}` a proper prior, on a moderate scale"
    )
