"""An inner model as scalar unknowns and terms. Only the elements that are read come into being."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.distributions.built import Blend
from ppl.distributions.continuous import LogNormal
from ppl.distributions.discrete import DiscreteUniform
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
from ppl.ir.arrays import Array, element_of, from_elements
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.frames import Frame
from ppl.ir.maths import ONE, ZERO, choose, equal, exp, select, wall
from ppl.ir.walk import nodes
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
        self.given: dict[
            tuple[str, Index], tuple[Expr, Expr]
        ] = {}  # the value, and where it is given
        self.set: dict[tuple[str, Index], Expr] = {}
        self.sometimes_given: set[tuple[str, Index]] = set()
        self.unknowns: dict[Expr, Unknown] = {}
        self.terms: list[Expr] = []
        self.passes = 0
        self.hard = False  # could the evidence be impossible?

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
            element or (lambda k: data(int(np.ravel_multi_index(k, shape)) if k else 0)),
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
        if (name, index) in self.sometimes_given:
            message = (
                f"`{name}` is continuous and given only on some trials, so nothing may depend on it"
            )
            raise ModelError(message, asker.span)
        if (name, index) in self.set:
            return self.set[name, index]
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
        indices, (seen, mask) = (
            [data(k + 1) for k in within],
            self.given.get((name, index), (ZERO, ZERO)),
        )
        if not isinstance(value, Distribution):
            found = element_of(numeric(value, node), self.frame, frame, indices)
            if not (found.whole or mask.equals(0)):
                hint = f"add noise, and give that: seen ~ Normal({name}, 0.1)"
                raise ModelError(
                    f"`{name}` is computed and continuous, so it cannot be given",
                    node.span,
                    hint=hint,
                )
            self.terms.append(select(mask, wall(equal(found, seen)), ZERO))
            return found
        own = self._view(
            name, inner.shape, node.target, instance.scope, lambda k: self._sibling(name, k, node)
        )
        law = value.at(frame, indices, own)
        if mask.equals(0) or (law.discrete and not mask.equals(1)):
            x = self._unknown(_named(name, index), law, instance)
            self.terms.append(select(mask, wall(equal(x, seen)), ZERO))
        else:
            x = seen
            self.terms.append(
                select(covered & mask, self._density(_named(name, index), law, x), ZERO)
            )
            self.hard |= law.discrete and any(
                y.op == "log" and y.args[0].low <= 0 for y in nodes(self.terms[-1:])
            )
            if not mask.equals(1):
                self.sometimes_given.add((name, index))
        inner.values[index] = x
        for sibling, sources in inner.sources.items() if value.joint else ():
            if (
                sources[0][0] is instance
                and sibling not in inner.values
                and (law.width > 1 or law.geometry == "ordered")
            ):
                self.element(name, sibling, node)
        return x

    def _unknown(self, name: str, law: Law, family: object) -> Expr:
        if isinstance(law, LogNormal):
            return exp(self._unknown(name, law.normal, family))
        x = symbol(support_bounds(law))
        self.unknowns[x] = Unknown(name, law, family)
        self.terms.append(self._density(name, law, x))
        return x

    def _density(self, name: str, law: Law, x: Expr) -> Expr:
        """A mixture of continuous laws is a switch over them."""
        if not isinstance(law, Blend) or law.discrete or law.mixed:
            return law.density(x)
        which = self._unknown(name, DiscreteUniform(law.site, ONE, data(len(law.parts))), None)
        options = [weight + part.density(x) for weight, part in zip(law.log_weights, law.parts)]
        return choose(which, options) + math.log(len(options))

    def _sibling(self, name: str, index: Index, asker: tree.Node) -> Expr:
        """Another element of a vector. One that is being worked out is not yet needed."""
        values = self.variables[name].values
        if (name, index) in self.given:
            return self.given[name, index][0]
        return (
            symbol()
            if index in values and values[index] is None
            else self.element(name, index, asker)
        )

    def _assigned(
        self, instance: Instance, target: tree.Expression
    ) -> Iterator[tuple[tuple[str, Index], Expr, Expr]]:
        """The elements that evidence names, each with its value and the rows on which it is
        named."""
        name, scope, value = (
            base_name(target) or "",
            instance.scope,
            numeric(self._value(instance), target),
        )
        if name not in self.outline.defined:
            hint = suggestion(name, self.outline.defined)
            raise ModelError(
                f"the inner model has no variable `{target.span.text}`", target.span, hint=hint
            )
        shape = self._variable(name).shape
        view = self._view(name, shape, target, scope)
        require_same_shape(scope.frame, view, target, value, instance.entry.value)
        sizes = view.sizes(self.frame) if isinstance(view, Array) else ()
        for within in np.ndindex(
            *(int(size.high) for size in sizes)
        ):  # x[1..t] is longer on later trials
            indices = [data(k + 1) for k in within]
            mask = functools.reduce(
                Expr.__and__, map(Expr.__le__, indices, sizes), instance.applies
            )
            offset, seen = (
                element_of(part, self.frame, scope.frame.branch(mask), indices)
                for part in (view, value)
            )
            ((index, _),) = self._places(offset, shape, target)
            yield (name, index), seen, mask

    def add_evidence(
        self, given: Sequence[tree.Given], caller: Scope, values: Sequence[Value]
    ) -> None:
        """Values are settled before any element is built, since finding a shape may read others."""
        stated = [
            Instance(Entry(tree.Observe(g.span, g.target, g.value), ()), caller, ONE, v)
            for g, v in zip(given, values)
        ]
        for entry in self.outline.entries:
            if isinstance(entry.node, tree.Sample) and entry.name is None:
                raise ModelError(
                    "an inner model cannot observe a function of data", entry.node.span
                )
            stated += (
                [] if isinstance(entry.node, tree.Sample | tree.Assign) else self._instances(entry)
            )
        evidence = [instance for instance in stated if instance.entry.target is None]
        for instance in stated:
            node = instance.entry.node
            for key, seen, mask in (
                self._assigned(instance, node.target)
                if isinstance(node, tree.Observe | tree.Do)
                else ()
            ):
                before, earlier = self.given.get(key, (seen, ZERO))
                if key in self.set or not (earlier & mask).equals(0):
                    raise ModelError(f"`{_named(*key)}` is given twice", node.span)
                if isinstance(node, tree.Observe):
                    self.given[key] = select(mask, seen, before), earlier | mask
                elif mask.equals(1) and seen not in self.unknowns:
                    self.set[key] = seen
                else:
                    raise ModelError(
                        "in an inner model, `do` must set a fixed value on every trial", node.span
                    )
        self.variables.clear()
        self.unknowns.clear()
        self.terms.clear()
        self.sometimes_given.clear()
        for name, index in self.given:
            self.element(name, index, stated[0].entry.node)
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
