"""Attach `given`, `observe`, `do`, `condition` and `factor` to an inner model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ppl.bind.inner.inner_elements import Element, InnerElements, InnerGiven, label
from ppl.bind.inner.terms import InnerTerm
from ppl.bind.inner.unknowns import among
from ppl.bind.inner.unrolling import Instance, each_element
from ppl.bind.scope import Scope, Value, numeric
from ppl.bind.targets import require_same_shape
from ppl.errors import ModelError, suggestion
from ppl.graph.symbol_table import Entry, base_name
from ppl.ir.arrays import Array, element_of
from ppl.ir.expr import data
from ppl.ir.maths import ONE, ZERO, constraint, select
from ppl.syntax import tree


def attach_evidence(
    elements: InnerElements, given: Sequence[tree.Given], caller: Scope, values: Sequence[Value]
) -> None:
    """`values` are the right-hand sides of `given`, which are the caller's."""
    outside = caller.on(elements.frame.nested())
    stated = [_as_observation(clause, value, outside) for clause, value in zip(given, values)]
    stated += _stated_within(elements)
    for instance in stated:
        node = instance.entry.node
        if isinstance(node, tree.Observe | tree.Do):
            for element, assigned in _assignments(elements, instance, node.target):
                _record(elements, element, assigned, node)
    # Finding a target's shape may have built elements before it was known that they are given.
    elements.start_afresh()

    joint = elements.joint
    joint.has_factor = any(isinstance(e.node, tree.Factor) for e in elements.symbols.entries)
    joint.terms += [InnerTerm(ZERO, instance.ledgers, rows=instance.applies) for instance in stated]
    for name, index in elements.given:
        elements.build(name, index, stated[0].entry.node)
    for instance in stated:
        if instance.entry.target is None:  # a `condition` or a `factor`
            joint.terms += _weights(elements, instance)


def _as_observation(clause: tree.Given, value: Value, scope: Scope) -> Instance:
    """`given x = value` is `observe x = value`, with its names looked up in the caller."""
    statement = tree.Observe(clause.span, clause.target, clause.value)
    return Instance(Entry(statement, ()), scope, applies=ONE, value=value)


def _stated_within(elements: InnerElements) -> Iterator[Instance]:
    """Each pass of the inner model's own `observe`, `do`, `condition` and `factor`."""
    for entry in elements.symbols.entries:
        if isinstance(entry.node, tree.Sample) and entry.name is None:
            raise ModelError("an inner model cannot observe a function of data", entry.node.span)
        if not isinstance(entry.node, tree.Sample | tree.Assign):
            yield from elements.unroller.instances(entry)


def _assignments(
    elements: InnerElements, instance: Instance, target: tree.Expression
) -> Iterator[tuple[Element, InnerGiven]]:
    """The elements that a target names. A slice such as x[1..t] names more on later rows."""
    name = base_name(target) or ""
    scope = instance.scope
    value = numeric(elements.unroller.value(instance), target)
    if name not in elements.symbols.defined:
        message = f"the inner model has no variable `{target.span.text}`"
        raise ModelError(message, target.span, hint=suggestion(name, elements.symbols.defined))
    shape = elements.variable(name).shape
    view = elements.view(name, shape, target, scope)
    require_same_shape(scope.frame, view, target, value, instance.entry.value)
    sizes = view.sizes(elements.frame) if isinstance(view, Array) else ()
    for within in np.ndindex(*(int(size.high) for size in sizes)):
        indices = [data(k + 1) for k in within]
        rows = instance.applies
        for k, size in zip(indices, sizes):
            rows &= k <= size
        at = scope.frame.branch(rows)
        offset = element_of(view, elements.frame, at, indices)
        seen = element_of(value, elements.frame, at, indices)
        (place,) = elements.places(offset, shape, target)
        yield (name, place.in_variable), InnerGiven(seen, rows)


def _record(
    elements: InnerElements, element: Element, new: InnerGiven, node: tree.Observe | tree.Do
) -> None:
    earlier = elements.given.get(element, InnerGiven(new.value))
    if element in elements.intervened or not (earlier.rows & new.rows).equals(0):
        raise ModelError(f"`{label(*element)}` is given twice", node.span)
    if among(elements.joint.unknowns, new.value):
        message = "in an inner model, `observe` and `do` take a value that is known"
        raise ModelError(message, node.span, hint="to tie two random variables, use `condition`")
    if isinstance(node, tree.Observe):
        value = select(new.rows, new.value, earlier.value)
        elements.given[element] = InnerGiven(value, earlier.rows | new.rows)
    elif new.rows.equals(1):
        elements.intervened[element] = new.value
    else:
        message = "in an inner model, `do` must set a fixed value on every trial"
        raise ModelError(message, node.span)


def _weights(elements: InnerElements, instance: Instance) -> list[InnerTerm]:
    """Of a `condition` or a `factor`: one for each element."""
    value = numeric(elements.unroller.value(instance), instance.entry.value)
    logs = [x for _, x in each_element(value, instance.scope.frame)]
    if isinstance(instance.entry.node, tree.Condition):
        logs = [constraint(x) for x in logs]
    return [InnerTerm(select(instance.applies, log, ZERO)) for log in logs]
