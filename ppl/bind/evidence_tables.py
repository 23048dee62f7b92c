"""The log density of evidence: observed values, conditions and factors.

Evidence that the data alone make impossible is refused here, with the element at fault.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound, Observation
from ppl.bind.evaluator import Evaluator
from ppl.bind.functions_of_data import function_values, read_elementwise
from ppl.bind.scope import Scope, fixed
from ppl.bind.targets import Target
from ppl.distributions.choices import choices_of
from ppl.distributions.law import Law
from ppl.errors import DataError, InferenceError, ModelError
from ppl.graph.symbol_table import Entry, base_name
from ppl.ir.algebra import conjuncts
from ppl.ir.arrays import Array
from ppl.ir.checks import Wording, number
from ppl.ir.expr import Expr, data, truth
from ppl.ir.frames import Frame
from ppl.ir.maths import MINUS_INF, constraint, equal, finite
from ppl.ir.statements import Origin, Role, Table
from ppl.syntax import tree


def add_evidence(bound: Bound, entry: Entry, scope: Scope, evaluator: Evaluator) -> None:
    """A statement about no one variable: a condition, a factor, or `log(y) ~ ...`."""
    if entry.target is not None:
        _observe_function(bound, entry, entry.target, scope, evaluator)
        return
    value = evaluator.numeric(entry.value, scope)
    frame, elements = value.flat(scope.frame) if isinstance(value, Array) else (scope.frame, value)
    if not frame.count:
        return
    bound.use(frame.rows)
    if not isinstance(entry.node, tree.Condition):
        bound.constraints.append(_factor_table(entry, frame, elements))
    elif elements.is_integer:
        bound.constraints.append(condition_table(entry, frame, truth(elements)))
    else:
        hint = f"compare it with something, as in `condition {entry.value.span.text} > 0`"
        raise ModelError("a condition must be true or false", entry.value.span, hint=hint)


def _observe_function(
    bound: Bound, entry: Entry, function: tree.Expression, scope: Scope, evaluator: Evaluator
) -> None:
    values = function_values(entry, scope, evaluator)
    if values is None:
        return
    scope, is_present, frame, x, law, joint = values
    bound.use(frame.rows)
    hint = "to give a function of a random variable a distribution, draw it and then transform"
    fixed(x, function, "a function on the left of `~`", hint)
    require_no_choice(entry, law)
    variable, offsets = _places(bound, function, scope, evaluator, len(is_present))
    text = function.span.text
    observed = observation(entry, scope, frame, law, joint, x, offsets[is_present], lambda _: text)
    bound.observations.append(replace(observed, variable=variable, values=x))


def require_no_choice(entry: Entry, law: Law) -> None:
    """A time alone would quietly be that of either choice, where Stan means the upper boundary."""
    if choices_of(law) is not None:
        assert entry.target is not None
        message = "this distribution gives a choice and a time, so it needs a pair on its left"
        hint = f"write (choice, {entry.target.span.text}) ~ ..."
        raise ModelError(message, entry.target.span, hint=hint)


def _places(
    bound: Bound, function: tree.Node, scope: Scope, evaluator: Evaluator, count: int
) -> tuple[str | None, np.ndarray]:
    """The order of the values of a function of data, however many statements they are spread over.

    It is that of the first array that gives each an element of its own, as `y` does in `log(y[i])`.
    Returns that array's name, and the offsets into it.
    """
    reads = read_elementwise(function, evaluator.symbols)
    indexed_first = sorted(reads, key=lambda x: isinstance(x, tree.Name))
    for element in indexed_first:
        name = base_name(element)
        if name in bound.variables and name not in scope.names:
            offsets = Target(element, scope, evaluator).place(bound.variables[name]).offsets
            if len(offsets) == count and np.bincount(offsets).max() == 1:
                return name, offsets
    return None, np.arange(count)


def condition_table(entry: Entry, frame: Frame, holds: Expr) -> Table:
    """A log density of 0 where it holds, and -inf elsewhere."""
    span = entry.node.span
    if holds.is_data:
        message = "the evidence is impossible: this can never hold, so it has zero probability"
        frame.require(holds, span, message, kind=InferenceError)
    origin = Origin(span.text, span, frame.rows, Role.CONDITION)
    return Table(frame.count, constraint(holds), origin)


def _factor_table(entry: Entry, frame: Frame, log_weight: Expr) -> Table:
    span = entry.node.span
    if log_weight.is_data:
        message = "the evidence is impossible: this factor is -inf"
        frame.require(~equal(log_weight, -math.inf), span, message, kind=InferenceError)
        rule = "a factor must be a finite number"
        wording = Wording(rule, lambda x: f"{rule}, not {x}")
        frame.require(finite(log_weight), span, wording, [log_weight])
    else:
        frame.require_number(log_weight, span, "a factor")
    return Table(frame.count, log_weight, Origin(span.text, span, frame.rows, Role.FACTOR))


def observation(
    entry: Entry,
    scope: Scope,
    frame: Frame,
    law: Law,
    joint: bool,
    x: Expr,
    offsets: np.ndarray,
    element_name: Callable[[int], str],
) -> Observation:
    """The values `x` under a law. `scope` has a row an iteration, and `frame` a row an element."""
    span = entry.node.span
    x = law.as_meant(x)

    def outside_support(offset: float, value: float) -> str:
        shown = f"`{element_name(int(offset))}` is {number(value)}"
        return f"{shown}, which is impossible under {entry.value.span.text}"

    def zero_density(offset: float, value: float) -> str:
        shown = f"`{element_name(int(offset))}` is {number(value)}"
        return f"the evidence is impossible: {shown}, which has zero probability"

    for holds in conjuncts(law.contains(x)):
        if holds.is_data:
            is_possible = holds & data(np.isfinite(x.value))
            hint = _support_hint(law)
            wording = Wording("data must lie in their distribution's support", outside_support)
            frame.require(is_possible, span, wording, [data(offsets), x], hint, DataError)
    density = law.density(x)
    if density.is_data:
        is_positive = density > MINUS_INF
        wording = Wording("data must have positive probability", zero_density)
        frame.require(is_positive, span, wording, [data(offsets), x], kind=InferenceError)
    origin = Origin(frame.builder.origin.name, span, frame.rows, Role.OBSERVATION)
    return Observation(
        Table(frame.count, density, origin),
        offsets,
        discrete=law.discrete,
        joint=joint,
        group=frame.rows.within(scope.frame.rows),
        masses=law.masses(x, frame.count),
        geometry=law.geometry,
        width=law.width,
        variable=entry.name,
    )


def _support_hint(law: Law) -> str | None:
    if any(end.varying or not end.is_data for end in (law.lower, law.upper)):
        return None
    lower, upper = law.lower.value, law.upper.value
    kind = "whole numbers" if law.discrete else "numbers"
    if upper < math.inf:
        return f"it gives {kind} from {number(lower)} to {number(upper)}"
    if lower == -math.inf:
        return f"it gives finite {kind}"
    return f"it gives finite {kind} {'from' if law.discrete else 'above'} {number(lower)}"
