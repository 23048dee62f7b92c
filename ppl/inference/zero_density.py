"""Saying why a state has no density, in terms of the statements that were written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import Error, InferenceError
from ppl.ir.checks import AFTERWARDS, Check
from ppl.ir.interpreter import evaluate, interpret
from ppl.ir.schedule import supporting
from ppl.ir.statements import Random, Table
from ppl.native.library import Chain
from ppl.plan.pruning import prune


def breach(bound: Bound, check: Check, state: np.ndarray, overflow: bool = True) -> Error | None:
    """The error of a check, if the state breaks it. Without `overflow`, only finite values can."""
    count = check.rows.count
    readers = [Table(count, expr, bound.builder.origin) for expr in (check.broken, *check.shown)]
    _compute_inputs(bound, readers, state)
    shown = np.array([evaluate(expr, state, count) for expr in check.shown]).reshape(-1, count)
    broken = evaluate(check.broken, state, count) != 0
    if not overflow:
        broken = broken & np.isfinite(shown).all(0)
    rows = np.flatnonzero(broken)
    if not len(rows):
        return None
    return check.error(rows[0], shown[:, rows[0]].tolist())


def _compute_inputs(bound: Bound, tables: Sequence[Table], state: np.ndarray) -> None:
    """Run the definitions that the tables read."""
    interpret(supporting(bound.builder.definitions, tables, bound.builder.cells.size), state)


def zero_density(bound: Bound, state: np.ndarray, proven: bool) -> Error:
    """Blame the first statement that the state fails. If not `proven`, only a search has failed."""
    state = state.copy()
    joint, _ = prune(bound)
    for guard in joint.guards:
        check = bound.builder.checks[guard.expr.value]
        error = breach(bound, check, state)
        if error is not None:
            # Some methods keep only the notes, under a message of impossible evidence.
            unsolved = f"this solver failed in every state that was tried: {check.rule}"
            is_solver = check.nature.is_of_a_solver
            error.notes += (unsolved if is_solver else "no state was found in which this holds",)
            return error

    if proven:
        message = "the evidence is impossible: it has zero probability"
    else:
        message = "the evidence seems impossible: a search found no state of positive probability"
    tables = [*bound.constraints, *(observation.table for observation in bound.observations)]
    _compute_inputs(bound, tables, state)
    for table in tables:
        log_densities = evaluate(table.expr, state, table.count)
        failed = np.flatnonzero(~np.isfinite(log_densities))
        if not len(failed):
            continue
        origin = table.origin
        notes = origin.rows.describe(int(failed[0])) if origin.rows else []
        if log_densities[failed[0]] == -np.inf:
            notes = [f"`{origin.name}` conflicts with the rest", *notes]
            hint = "check the data, or allow for noise: use 0.01 and 0.99 in place of 0 and 1"
        else:
            message = f"the density of `{origin.name}` is not a finite number"
            hint = (
                "look for the log or root of a negative number, or data on the edge of the support"
            )
        return InferenceError(message, origin.span, notes, hint)
    return InferenceError(message)


def _broken_checks(
    bound: Bound, states: Sequence[np.ndarray], offset: int = 0
) -> Iterator[tuple[int, str, str]]:
    """For each check that a kernel found broken: the cell that counts it, its place, and its rule.

    The count that is read lies `offset` cells further on.
    """
    for counter, check in bound.builder.checks.items():
        if any(counter < len(state) and state[counter + offset] > 0 for state in states):
            place = f"line {check.span.line}" if check.span else "the model"
            yield counter, place, check.rule


def invalid_states(bound: Bound, states: Sequence[np.ndarray]) -> Iterator[tuple[int, str]]:
    """The checks that some state broke during a run, each with a warning.

    A solver's failures are left to `unsolved_states`.
    """
    for counter, place, rule in _broken_checks(bound, states):
        if not bound.builder.checks[counter].nature.is_of_a_solver:
            yield counter, f"{place} fails in some states, which were given zero density: {rule}"


def invalid_state_warnings(bound: Bound, chains: Sequence[Chain]) -> list[str]:
    return [warning for _, warning in invalid_states(bound, [chain.state for chain in chains])]


def invalid_draws(bound: Bound, states: Sequence[np.ndarray]) -> list[str]:
    """Of the checks that failed after inference, where nothing can give a state zero density."""
    texts = (
        f"{place} fails in some draws, so what follows from it has no value there: {rule}"
        for _, place, rule in _broken_checks(bound, states, AFTERWARDS)
    )
    return list(dict.fromkeys(texts))


def undetermined(random: Random) -> InferenceError:
    """For a variable whose flat prior the data leave flat in some direction."""
    name = random.origin.name
    message = f"the posterior of `{name}` is improper: the data do not determine it"
    return InferenceError(
        message, random.origin.span, hint=f"give `{name}` a proper prior, on a moderate scale"
    )
