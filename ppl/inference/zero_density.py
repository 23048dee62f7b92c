"""Saying why a state has no density, in terms of the statements that were written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import Error, InferenceError
from ppl.ir.frames import AFTERWARDS, Check
from ppl.ir.interpreter import evaluate, interpret
from ppl.ir.schedule import supporting
from ppl.ir.statements import Random, Table
from ppl.plan.pruning import prune


def breach(bound: Bound, check: Check, state: np.ndarray, overflow: bool = True) -> Error | None:
    """The error of a check, if the state breaks it. Without `overflow`, only finite values can."""
    count, size = check.rows.count, bound.builder.cells.size
    readers = [Table(count, expr, bound.builder.origin) for expr in (check.broken, *check.shown)]
    definitions = supporting(bound.builder.definitions, readers, size)
    interpret(definitions, state)
    shown = np.array([evaluate(expr, state, count) for expr in check.shown]).reshape(-1, count)
    broken = evaluate(check.broken, state, count) != 0
    rows = np.flatnonzero(broken & (overflow | np.isfinite(shown).all(0)))
    return check.error(rows[0], shown[:, rows[0]].tolist()) if len(rows) else None


def zero_density(bound: Bound, state: np.ndarray, proven: bool) -> Error:
    """Blame the first statement that the state fails. If not `proven`, only a search has failed."""
    state = state.copy()
    for guard in prune(bound)[0].guards:
        if (error := breach(bound, bound.builder.checks[guard.expr.value], state)) is not None:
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


def _broken_checks(
    bound: Bound, states: Sequence[np.ndarray], tally: int = 0
) -> Iterator[tuple[int, str, str]]:
    """The cell that tallies each check that a kernel found broken, its place, and its rule."""
    for counter, check in bound.builder.checks.items():
        if any(counter < len(state) and state[counter + tally] > 0 for state in states):
            place = f"line {check.span.line}" if check.span else "the model"
            yield counter, place, check.message(*[np.nan] * len(check.shown)).partition(", but")[0]


def invalid_states(bound: Bound, states: Sequence[np.ndarray]) -> Iterator[tuple[int, str]]:
    """The checks that some state broke during a run, each with a warning."""
    for counter, place, rule in _broken_checks(bound, states):
        yield counter, f"{place} fails in some states, which were given zero density: {rule}"


def invalid_draws(bound: Bound, states: Sequence[np.ndarray]) -> list[str]:
    """Of the checks that failed after inference, where nothing can give a state zero density."""
    texts = (
        f"{place} fails in some draws, so what follows from it has no value there: {rule}"
        for _, place, rule in _broken_checks(bound, states, AFTERWARDS)
    )
    return list(dict.fromkeys(texts))


def undetermined(random: Random) -> InferenceError:
    name = random.origin.name
    message = f"the posterior of `{name}` is improper: the data do not determine it"
    return InferenceError(
        message, random.origin.span, hint=f"give `{name}` a proper prior, on a moderate scale"
    )
