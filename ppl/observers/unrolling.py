"""An inner model as scalar unknowns and terms. Only the elements that are read come into being."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.distributions.law import Distribution, Law
from ppl.errors import LimitError, ModelError, suggestion
from ppl.graph.blocks import holds, local_value
from ppl.graph.defining import support_bounds
from ppl.graph.expressions import Evaluator, either
from ppl.graph.indexing import subscript
from ppl.graph.outline import Branch, Entry, Outline, base_name, indices_of
from ppl.graph.scope import Binding, Scope, Value, bound, numeric
from ppl.graph.statements import binding_order, statement_graph
from ppl.graph.targets import Target, require_same_shape
from ppl.ir.arrays import Array, Indices, element_of
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.frames import Frame
from ppl.ir.maths import ONE, choose, equal, select, wall, weigh
from ppl.syntax import tree

MOST_ELEMENTS = 5000
Index = tuple[int, ...]


@dataclass(frozen=True)
class Unknown:
    name: str
    law: Law
    family: Any  # what the elements of one simplex share


@dataclass(eq=False)
class Instance:
    """One pass of a statement through its loops."""

    entry: Entry
    scope: Scope
    applies: Expr  # an `if` may differ between the caller's rows
    value: Value | None = None


@dataclass(eq=False)
class Inner:
    shape: Index
    sources: dict[Index, list[tuple[Instance, Index]]] = field(default_factory=dict)
    values: dict[Index, Expr | None] = field(default_factory=dict)  # None while being worked out


def elements(value: Expr | Array, frame: Frame) -> Iterator[tuple[Index, Expr]]:
    shape = value.fixed_shape() if isinstance(value, Array) else ()
    for index in np.ndindex(shape):
        yield index, element_of(value, frame, frame, [data(k + 1) for k in index])


def from_elements(
    frame: Frame, shape: Index, element: Callable[[Index], Expr], name: str = "the array"
) -> Expr | Array:
    def pick(at: Frame, indices: Indices, chosen: Index = ()) -> Expr:
        if len(chosen) == len(shape):
            return at.lift(element(chosen), frame)
        index, size = indices[len(chosen)], shape[len(chosen)]
        first, last = (int(np.clip(np.nan_to_num(end), 1, size)) for end in (index.low, index.high))
        return choose(
            index - (first - 1), [pick(at, indices, (*chosen, k)) for k in range(first - 1, last)]
        )

    return Array(frame, tuple(map(data, shape)), pick, name) if shape else element(())


@functools.lru_cache(maxsize=64)
def _recursive(outline: Outline) -> set[Entry]:
    group = {
        name: set(members)
        for members in binding_order(statement_graph(outline))
        for name in members
    }
    return {
        e
        for e in outline.entries
        if e.name and group[e.name] & {n.name for n, _ in outline.reads(e)}
    }


class Unrolled:
    def __init__(self, outline: Outline, evaluator: Evaluator, parameters: Scope) -> None:
        self.outline, self.evaluator, self.frame = outline, evaluator, parameters.frame
        self.top = Scope(self.frame, parameters.names, self.lookup)
        self.variables: dict[str, Inner] = {}
        self.given: dict[tuple[str, Index], Expr] = {}
        self.unknowns: dict[Expr, Unknown] = {}
        self.terms: list[Expr] = []
        self.passes = 0

    def lookup(self, node: tree.Name, scope: Scope) -> Value | None:
        name = node.name
        if name not in self.outline.defined:
            return None
        return (
            scope.frame.lift(found, self.frame)
            if isinstance(found := self._array(name, node), Expr)
            else found
        )

    def _array(self, name: str, asker: tree.Node) -> Expr | Array:
        return from_elements(
            self.frame, self._variable(name).shape, lambda k: self.element(name, k, asker), name
        )

    def _instances(self, entry: Entry) -> list[Instance]:
        found = [(self.top, ONE)]
        for depth, item in enumerate(entry.context, 1):
            if isinstance(item, Branch):
                tested = (
                    (scope, applies & holds(self.evaluator, item, scope))
                    for scope, applies in found
                )
                found = [
                    (s.on(s.frame.branch(applies)), applies)
                    for s, applies in tested
                    if not applies.equals(0)
                ]
            else:
                found = [
                    (inner, applies)
                    for scope, applies in found
                    for inner in self._passes(item, scope, depth)
                ]
        return [Instance(entry, scope, applies) for scope, applies in found]

    def _passes(self, loop: tree.For, scope: Scope, depth: int) -> Iterator[Scope]:
        values = self.evaluator.numeric(loop.over, scope)
        if not isinstance(values, Array) or len(values.shape) != 1:
            raise ModelError("`for` needs a range, an enum or a vector", loop.over.span)
        if values.shape[0].varying:
            hint = "loop to the largest length, and guard the body with `if`"
            raise ModelError(
                "a loop in an inner model must be as long on every trial", loop.over.span, hint=hint
            )
        self.passes += int(values.shape[0].value)
        if self.passes > 10 * MOST_ELEMENTS:
            raise LimitError(
                f"an inner model may have at most {MOST_ELEMENTS:,} elements", loop.span
            )
        for _, index in elements(values, scope.frame):
            names: dict[str, Binding] = {**scope.names, loop.name: bound(index, self.frame)}
            inner = Scope(scope.frame, names, scope.outer)
            for name, entries in self.outline.locals.get(loop, {}).items():
                once = functools.cache(
                    functools.partial(local_value, self.evaluator, entries, depth, inner)
                )
                names[name] = functools.partial(self._local, once)
            yield inner

    def _local(self, once: Any, asking: Scope) -> Value:
        return bound(once()[0], self.frame)(asking)

    def _value(self, instance: Instance) -> Value:
        if instance.value is None:
            node = instance.entry.node
            instance.value = self.evaluator.value(instance.entry.value, instance.scope)
            if isinstance(node, tree.Sample) != isinstance(instance.value, Distribution):
                raise ModelError("`~` takes a distribution, and `=` a value", node.span)
        return instance.value

    def _view(
        self, name: str, shape: Index, node: tree.Expression, scope: Scope, element: Any = None
    ) -> Expr | Array:
        """What a target selects: row-major offsets, unless `element` reads something else."""
        whole = from_elements(
            self.frame,
            shape,
            element or (lambda k: data(np.ravel_multi_index(k, shape) if k else 0)),
            name,
        )
        if not isinstance(node, tree.Index):
            return whole
        if isinstance(whole, Expr):
            raise ModelError(f"`{name}` is one number, so it takes no index", node.span)
        return subscript(
            scope.frame, whole, self.evaluator.subscripts(indices_of(node), scope), node
        )

    def _places(
        self, view: Expr | Array, shape: Index, node: tree.Node
    ) -> Iterator[tuple[Index, Index]]:
        for within, offset in elements(view, self.frame):
            if offset.varying or not offset.is_data:
                raise ModelError("this must name the same elements on every trial", node.span)
            yield tuple(map(int, np.unravel_index(int(offset.value), shape))), within

    def _variable(self, name: str) -> Inner:
        if name not in self.variables:
            instances = [i for entry in self.outline.defined[name] for i in self._instances(entry)]
            sizes = []
            for instance in instances:
                target = Target(instance.entry.node.target, instance.scope, self.evaluator)  # type: ignore[union-attr]
                value = (
                    None if instance.entry in _recursive(self.outline) else self._value(instance)
                )
                sizes.append(
                    [axis.size for axis in target.axes(value, [None] * len(target.subscripts))]
                )
            shape = tuple(map(max, itertools.zip_longest(*sizes, fillvalue=0))) if sizes else (0,)
            if math.prod(shape) > MOST_ELEMENTS:
                raise LimitError(
                    f"an inner model may have at most {MOST_ELEMENTS:,} elements",
                    instances[0].entry.node.span,
                )
            inner = self.variables[name] = Inner(shape)
            for instance in instances:
                node = instance.entry.node.target  # type: ignore[union-attr]
                for index, within in self._places(
                    self._view(name, shape, node, instance.scope), shape, node
                ):
                    others = inner.sources.setdefault(index, [])
                    if any(not (other.applies & instance.applies).equals(0) for other, _ in others):
                        raise ModelError(f"`{_named(name, index)}` is defined twice", node.span)
                    others.append((instance, within))
        return self.variables[name]

    def element(self, name: str, index: Index, asker: tree.Node) -> Expr:
        inner = self._variable(name)
        if index not in inner.sources:
            raise ModelError(f"`{_named(name, index)}` is read but never defined", asker.span)
        if index not in inner.values:
            inner.values[index] = None
            inner.values[index] = self._define(name, index, inner)
        value = inner.values[index]
        if value is None:
            raise ModelError(f"`{_named(name, index)}` is defined in terms of itself", asker.span)
        return value

    def _define(self, name: str, index: Index, inner: Inner) -> Expr:
        (instance, within), *others = inner.sources[index]
        node, value, frame = instance.entry.node, self._value(instance), instance.scope.frame
        assert isinstance(node, tree.Sample | tree.Assign)
        covered = instance.applies
        require_same_shape(
            frame,
            self._view(name, inner.shape, node.target, instance.scope),
            node.target,
            value,
            node,
        )
        for other, _ in others:
            value, frame = (
                either(self.frame, other.applies, self._value(other), value, node),
                self.frame,
            )
            covered |= other.applies
        indices, seen = [data(k + 1) for k in within], self.given.get((name, index))
        if not isinstance(value, Distribution):
            found = element_of(numeric(value, node), self.frame, frame, indices)
            if seen is not None and not found.whole:
                hint = f"add noise, and give that: seen ~ Normal({name}, 0.1)"
                raise ModelError(
                    f"`{name}` is computed and continuous, so it cannot be given",
                    node.span,
                    hint=hint,
                )
            self.terms += [] if seen is None else [wall(equal(found, seen))]
            return found
        own = self._view(
            name, inner.shape, node.target, instance.scope, lambda k: self._sibling(name, k, node)
        )
        law = value.at(frame, indices, own)
        x = seen
        if x is None:
            x = symbol(support_bounds(law))
            self.unknowns[x] = Unknown(_named(name, index), law, instance)
        self.terms.append(law.density(x) if seen is None else weigh(covered, law.density(x)))
        inner.values[index] = x
        for other, sources in inner.sources.items() if value.joint else ():
            if (
                sources[0][0] is instance
                and other not in inner.values
                and (law.width > 1 or law.geometry == "ordered")
            ):
                self.element(name, other, node)
        return x

    def _sibling(self, name: str, index: Index, asker: tree.Node) -> Expr:
        """Another element of a vector. One that is being worked out is not yet needed."""
        values = self.variables[name].values
        if (name, index) in self.given:
            return self.given[name, index]
        return (
            symbol()
            if index in values and values[index] is None
            else self.element(name, index, asker)
        )

    def observe(
        self, target: tree.Expression, value: Expr | Array, scope: Scope, written: tree.Node
    ) -> None:
        name = base_name(target) or ""
        if name not in self.outline.defined:
            hint = suggestion(name, self.outline.defined)
            raise ModelError(
                f"the inner model has no variable `{target.span.text}`", target.span, hint=hint
            )
        shape = self._variable(name).shape
        view = self._view(name, shape, target, scope)
        require_same_shape(scope.frame, view, target, value, written)
        for index, within in self._places(view, shape, target):
            self.given[name, index] = element_of(
                value, self.frame, self.frame, [data(k + 1) for k in within]
            )

    def add_evidence(self, given: Sequence[tuple[tree.Given, Expr | Array, Scope]]) -> None:
        """Values are settled before any element is built, since finding a shape may read others."""
        observed = [(item.target, value, scope, item.value) for item, value, scope in given]
        evidence = []
        for entry in self.outline.entries:
            if isinstance(entry.node, tree.Do) or (entry.name is None and entry.target is not None):
                raise ModelError("an inner model cannot hold this statement", entry.node.span)
            for instance in (
                self._instances(entry)
                if entry.name is None or isinstance(entry.node, tree.Observe)
                else ()
            ):
                if entry.target is None:
                    evidence.append(instance)
                else:
                    observed.append(
                        (
                            entry.target,
                            numeric(self._value(instance), entry.value),
                            instance.scope,
                            entry.value,
                        )
                    )
        for arguments in observed:
            self.observe(*arguments)
        self.variables.clear()
        self.unknowns.clear()
        self.terms.clear()
        for name, index in self.given:
            self.element(name, index, observed[0][0])
        for instance in evidence:
            for _, x in elements(
                numeric(self._value(instance), instance.entry.value), instance.scope.frame
            ):
                self.terms.append(
                    select(
                        instance.applies,
                        wall(x) if isinstance(instance.entry.node, tree.Condition) else x,
                        0.0,
                    )
                )


def _named(name: str, index: Index) -> str:
    return f"{name}[{','.join(str(k + 1) for k in index)}]" if index else name
