"""An inner model as scalar unknowns and terms. Only the elements that are read come into being."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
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
from ppl.ir.arrays import Array, Indices, element_of, from_elements
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.frames import Check, Frame
from ppl.ir.maths import ONE, ZERO, choose, equal, exp, select, wall
from ppl.observers.checks import InnerFrame
from ppl.observers.relevance import Relevance, Term
from ppl.observers.unknowns import Unknown, Unsolved, among, is_inseparable
from ppl.syntax import tree

MOST_ELEMENTS = 5000
Index = tuple[int, ...]


@dataclass(frozen=True)
class InnerModel:
    """The joint density as it was written, less what the question does not depend on."""

    unknowns: dict[Expr, Unknown]
    terms: list[Expr]
    checks: list[Check]
    has_factor: bool
    priors: dict[Expr, Expr]  # the terms that each integrate to 1 over one unknown


@dataclass(eq=False)
class Instance:
    """One pass of a statement through its loops."""

    entry: Entry
    scope: Scope
    applies: Expr  # an `if` may differ between the caller's rows
    value: Value | None = None

    @property
    def checks(self) -> Sequence[list[Check]]:
        return _inner(self.scope).checks

    def part_with_checks(self, shared: int) -> list[Check]:
        """Give up the checks made for one element, which may count on other rows than the rest."""
        own = self.checks[-1][shared:] if self.scope.frame.count > 1 else []
        if own:
            del self.checks[-1][shared:]
            self.value = None  # the next element must repeat any of them that it shares
        return own


@dataclass(eq=False)
class Inner:
    shape: Index
    ragged: bool  # are some elements defined on only some of the caller's rows?
    sources: dict[Index, list[tuple[Instance, Index]]] = field(default_factory=dict)
    values: dict[Index, Expr | None] = field(default_factory=dict)  # None while being worked out


def _inner(scope: Scope) -> InnerFrame:
    assert isinstance(scope.frame, InnerFrame)
    return scope.frame


def brought_in(value: Value, scope: Scope) -> Value:
    """A value of the caller's, such that the checks made on it are kept."""
    if isinstance(value, Array):
        return replace(value, home=_inner(scope).like(value.home))
    return value


def _argument(binding: Binding, scope: Scope) -> Value:
    return brought_in(binding(scope), scope)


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
        self.outline = outline
        self.evaluator = evaluator
        self.frame = InnerFrame.over(parameters.frame)
        names = {name: functools.partial(_argument, b) for name, b in parameters.names.items()}
        self.top = Scope(self.frame, names, self.lookup)
        self.variables: dict[str, Inner] = {}
        # The value of each given element, and the rows on which it is given.
        self.given: dict[tuple[str, Index], tuple[Expr, Expr]] = {}
        self.set: dict[tuple[str, Index], Expr] = {}
        self.sometimes_given: set[tuple[str, Index]] = set()
        self.unknowns: dict[Expr, Unknown] = {}
        self.stand_ins: dict[Expr, Index] = {}
        self.terms: list[Term] = []
        self.passes = 0

    def lookup(self, node: tree.Name, scope: Scope) -> Value | None:
        name = node.name
        if name not in self.outline.defined:
            return None
        inner = self._variable(name)
        values = from_elements(self.frame, inner.shape, lambda k: self.element(name, k, node), name)
        defined = from_elements(self.frame, inner.shape, lambda k: self._defined(name, k))

        def read(at: Frame, indices: Indices) -> Expr:
            value = element_of(values, self.frame, at, indices)
            if inner.ragged:
                at.require(
                    element_of(defined, self.frame, at, indices),
                    node.span,
                    lambda: f"`{name}` is read on a trial that does not define it",
                    hint="read it under the same `if` that defines it",
                    nature="fatal",
                )
            return value

        if isinstance(values, Array):
            return Array(self.frame, values.shape, read, name)
        return read(scope.frame, ())

    def _defined(self, name: str, index: Index) -> Expr:
        """The caller's rows on which an element has a value."""
        _, rows = self.given.get((name, index), (ZERO, ZERO))
        for instance, _ in self._variable(name).sources[index]:
            rows |= instance.applies
        return rows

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
        return [Instance(entry, s.on(_inner(s).nested()), applies) for s, applies in found]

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
            inner = Scope(_inner(scope).nested(), names, scope.outer)
            for name, entries in self.outline.locals.get(loop, {}).items():
                once = functools.cache(
                    functools.partial(local_value, self.evaluator, entries, depth, inner)
                )
                names[name] = functools.partial(self._local, entries[0], once)
            yield inner

    def _local(self, entry: Entry, once: Any, asking: Scope) -> Value:
        value, covered = once()
        asking.frame.require(
            asking.frame.lift(covered, self.frame),
            entry.node.span,
            lambda: f"`{entry.name}` is read in an iteration that does not define it",
            hint="define it in every branch",
        )
        return bound(value, self.frame)(asking)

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
            ragged = not all(instance.applies.equals(1) for instance in instances)
            inner = self.variables[name] = Inner(shape, ragged)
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
        value = self._built(name, index, asker)
        if (name, index) in self.sometimes_given:
            message = f"the vector `{name}` is given only on some trials, so nothing may read it"
            raise ModelError(message, asker.span)
        return value

    def _built(self, name: str, index: Index, asker: tree.Node) -> Expr:
        inner = self._variable(name)
        if index not in inner.sources:
            raise ModelError(f"`{_named(name, index)}` is read but never defined", asker.span)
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
        checks = list(instance.checks)
        for other, _ in others:
            value = either(self.frame, other.applies, self._value(other), value, node)
            frame = self.frame
            covered |= other.applies
            checks += other.checks
        indices = [data(k + 1) for k in within]
        seen, mask = self.given.get((name, index), (ZERO, ZERO))
        counted = covered & mask  # evidence counts only on the rows that define the element
        rows = counted if counted.is_data else mask
        shared = len(instance.checks[-1])
        if not isinstance(value, Distribution):
            found = element_of(numeric(value, node), self.frame, frame, indices)
            if not (found.whole or mask.equals(0)):
                hint = f"add noise, and give that: seen ~ Normal({name}, 0.1)"
                raise ModelError(
                    f"`{name}` is computed and continuous, so it cannot be given",
                    node.span,
                    hint=hint,
                )
            checks.append(instance.part_with_checks(shared))
            agrees = select(counted, wall(equal(found, seen)), ZERO)
            self.terms += [Term(agrees), Term(ZERO, checks, rows=rows, defines=found)]
            return found
        law_given = functools.partial(value.at, frame, indices)
        law = self._given_siblings(name, index, law_given, mask) if value.joint else law_given(None)
        label, is_finite = _named(name, index), law.upper.high - law.lower.low < math.inf
        if mask.equals(0) or (law.discrete and is_finite and not mask.equals(1)):
            x = self._unknown(label, law, instance, checks, covered)
            self.terms.append(Term(select(counted, wall(equal(x, seen)), ZERO)))
        else:
            x = seen
            density = self._density(label, law, x)
            self.terms.append(Term(select(counted, density, ZERO), checks, rows=rows))
            if not mask.equals(1) and is_inseparable(law):
                self.sometimes_given.add((name, index))
            elif not mask.equals(1):
                if value.joint:
                    law = self._given_siblings(name, index, law_given, ZERO)
                x = select(mask, seen, self._unknown(label, law, instance, checks, covered))
        if not is_inseparable(law):
            checks.append(instance.part_with_checks(shared))
        inner.values[index] = x
        if is_inseparable(law):
            for sibling in self._siblings(name, instance):
                if sibling not in inner.values:
                    self._built(name, sibling, node)
        return x

    def _siblings(self, name: str, instance: Instance) -> list[Index]:
        """The elements that one `~` draws."""
        sources = self.variables[name].sources
        return [index for index in sources if any(i is instance for i, _ in sources[index])]

    def _given_siblings(
        self, name: str, index: Index, law_given: Callable[[Any], Law], rows: Expr
    ) -> Law:
        """The law of an element of a vector that is drawn as a whole, on the `rows` where it is
        given; or, if there are none, as an unknown.

        It is built first on stand-ins, to learn which of the other elements it reads.
        """
        inner = self.variables[name]
        instance, _ = inner.sources[index][0]
        node = instance.entry.node
        assert isinstance(node, tree.Sample)
        siblings = self._siblings(name, instance)
        given = {k: self.given.get((name, k), (ZERO, ZERO)) for k in siblings}
        if any((name, k) in self.set for k in siblings):
            message = f"`{name}` is drawn as a whole, so `do` must set all of it"
            raise ModelError(message, node.span, hint="to condition on one element, observe it")

        values = {k: seen if mask.equals(1) else symbol() for k, (seen, mask) in given.items()}
        stand_ins = {values[k]: k for k, (_, mask) in given.items() if not mask.equals(1)}
        self.stand_ins |= stand_ins

        def law() -> Law:
            own = self._view(name, inner.shape, node.target, instance.scope, values.__getitem__)
            return law_given(own)

        first = law()
        if is_inseparable(first) and any(mask is not rows for _, mask in given.values()):
            raise ModelError(f"`{name}` must be given as a whole, or not at all", node.span)
        needed = among(stand_ins, first.density(symbol()))
        for k in map(stand_ins.__getitem__, needed):
            seen, mask = given[k]
            if not first.discrete and not rows.equals(0) and (rows & ~mask).equals(0):
                values[k] = seen  # it is given wherever this element's density counts
            elif k in inner.values and inner.values[k] is None:
                raise Unsolved(_named(name, k))
            else:
                values[k] = self.element(name, k, node)
        return law() if needed else first

    def _unknown(
        self,
        name: str,
        law: Law,
        family: object,
        checks: Sequence[list[Check]] = (),
        covered: Expr = ONE,
    ) -> Expr:
        if isinstance(law, LogNormal):
            return exp(self._unknown(name, law.normal, family, checks, covered))
        x = symbol(support_bounds(law))
        self.unknowns[x] = Unknown(name, law, family)
        density = self._density(name, law, x)
        prior_of = None if is_inseparable(law) else x
        rows = ONE if law.geometry == "ordered" else ZERO  # its given elements bound it
        self.terms.append(Term(density, checks, prior_of, rows, x, covered))
        return x

    def _density(self, name: str, law: Law, x: Expr) -> Expr:
        """A mixture of continuous laws is a switch over them."""
        if not isinstance(law, Blend) or law.discrete or law.mixed:
            return law.density(x)
        which = self._unknown(name, DiscreteUniform(law.site, ONE, data(len(law.parts))), None)
        options = [weight + part.density(x) for weight, part in zip(law.log_weights, law.parts)]
        return choose(which, options) + math.log(len(options))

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
        outside = caller.on(self.frame.nested())
        stated = [
            Instance(Entry(tree.Observe(g.span, g.target, g.value), ()), outside, ONE, v)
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
                if among(self.unknowns, seen):
                    message = "in an inner model, `observe` and `do` take a value that is known"
                    hint = "to tie two random variables, use `condition`"
                    raise ModelError(message, node.span, hint=hint)
                if isinstance(node, tree.Observe):
                    self.given[key] = select(mask, seen, before), earlier | mask
                elif mask.equals(1):
                    self.set[key] = seen
                else:
                    raise ModelError(
                        "in an inner model, `do` must set a fixed value on every trial", node.span
                    )
        self.variables.clear()
        self.unknowns.clear()
        self.terms.clear()
        self.sometimes_given.clear()
        self.frame.checks[0].clear()
        self.terms += [Term(ZERO, instance.checks) for instance in stated]
        for name, index in self.given:
            self._built(name, index, stated[0].entry.node)
        for instance in evidence:
            value = numeric(self._value(instance), instance.entry.value)
            for _, x in elements(value, instance.scope.frame):
                log = wall(x) if isinstance(instance.entry.node, tree.Condition) else x
                self.terms.append(Term(select(instance.applies, log, ZERO)))

    def model(self, asked: Sequence[Expr]) -> InnerModel:
        """Only ancestors of the evidence and of what is asked: any other unknown sums to 1."""
        priors = {term.prior_of: term for term in self.terms if term.prior_of is not None}
        pending = [Term(ZERO, self.frame.checks), *(t for t in self.terms if t.prior_of is None)]
        needed = {x for x, unknown in self.unknowns.items() if is_inseparable(unknown.law)}
        checked: set[Expr] = set()
        always = pending[0]
        roots = list(asked)
        while pending:
            for check in (c for term in pending for group in term.checks for c in group):
                if check.broken not in checked and not among(self.stand_ins, check.broken):
                    checked.add(check.broken)
                    roots.append(check.broken)
            roots += [term.log for term in pending]
            parents = [x for x in among(priors, *roots) if x not in needed]
            needed.update(parents)
            pending = [priors[x] for x in parents]
            roots = []
        terms = [always, *(t for t in self.terms if t.prior_of is None or t.prior_of in needed)]
        relevance = Relevance(terms, asked, self.unknowns, self.frame)
        logs = {term: relevance.log(term) for term in terms}
        return InnerModel(
            {x: unknown for x, unknown in self.unknowns.items() if x in needed},
            list(logs.values()),
            relevance.checks(checked),
            any(isinstance(entry.node, tree.Factor) for entry in self.outline.entries),
            {x: logs[term] for x, term in priors.items() if x in needed},
        )


def _named(name: str, index: Index) -> str:
    return f"{name}[{','.join(str(k + 1) for k in index)}]" if index else name
