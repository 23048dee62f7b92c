"""Define the elements of an inner model's variables. Only those that are read come into being."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from ppl.bind.conditionals import either
from ppl.bind.evaluator import Evaluator
from ppl.bind.indexing import subscript
from ppl.bind.inner.inner_checks import InnerFrame, brought_in, frame_of
from ppl.bind.inner.inner_joint import InnerJoint, InnerOrigin
from ppl.bind.inner.terms import InnerTerm, Ledger, TermReading
from ppl.bind.inner.unknowns import Unsolved, among, is_inseparable
from ppl.bind.inner.unrolling import (
    MAX_ELEMENTS,
    Index,
    Instance,
    Unroller,
    each_element,
    too_many_elements,
)
from ppl.bind.scope import Binding, Scope, Value, numeric
from ppl.bind.targets import Target, require_same_shape
from ppl.distributions.law import Distribution, Law
from ppl.errors import ModelError
from ppl.graph.statement_graph import binding_order, statement_graph
from ppl.graph.symbol_table import Entry, SymbolTable, indices_of
from ppl.ir.arrays import Array, Indices, element_of, from_elements
from ppl.ir.checks import Nature
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.frames import Frame
from ppl.ir.maths import ZERO, constraint, equal, select
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree

Element = tuple[str, Index]  # a variable's name, and a place in it


@dataclass(frozen=True)
class InnerGiven:
    """The value that evidence gives to an element, and the caller's rows on which it does."""

    value: Expr = ZERO
    rows: Expr = ZERO


class ElementPlace(NamedTuple):
    """Of one element of a target: x[3] is at 3 in the variable x, and at 2 in the view x[2..5]."""

    in_variable: Index
    in_view: Index


class DefiningPass(NamedTuple):
    """A pass of a statement that defines an element."""

    instance: Instance
    within: Index  # the element's place in the right-hand side


@dataclass(eq=False)
class InnerVariable:
    shape: Index
    ragged: bool  # are some elements defined on only some of the caller's rows?
    sources: dict[Index, list[DefiningPass]] = field(default_factory=dict)
    values: dict[Index, Expr | None] = field(default_factory=dict)  # None while being worked out
    # The computed elements that have checks.
    checked: dict[Index, InnerTerm] = field(default_factory=dict)


class Definition:
    """The right-hand side of one element, from whichever pass defines it on each row."""

    def __init__(self, sources: list[DefiningPass], unroller: Unroller) -> None:
        self.instances = [source.instance for source in sources]
        self.first = self.instances[0]
        self.node = self.first.entry.node
        self.indices = [data(k + 1) for k in sources[0].within]
        self.value = unroller.value(self.first)
        self.frame = frame_of(self.first.scope)
        self.covered = self.first.applies
        self.ledgers = [ledger for instance in self.instances for ledger in instance.ledgers]
        for other in self.instances[1:]:
            self.frame = self.frame.like(unroller.frame)
            value = unroller.value(other)
            self.value = either(self.frame, other.applies, value, self.value, self.node)
            self.covered |= other.applies
        self._shared = len(self.frame.ledgers[-1])  # entries that all the statement's elements need

    def claim_checks(self) -> None:
        """Take from the statement what was checked for this element, and for it alone."""
        ledger = self.frame.ledgers[-1]
        claimed: Ledger = ledger[self._shared :]
        if claimed:
            del ledger[self._shared :]
            self.ledgers.append(claimed)
            for instance in self.instances:
                instance.value = None  # the next element must repeat any checks that it shares


class InnerElements:
    """Builds each element when it is first read, and adds its terms to `joint`."""

    def __init__(self, symbols: SymbolTable, evaluator: Evaluator, parameters: Scope) -> None:
        self.symbols = symbols
        self.evaluator = evaluator
        self.frame = InnerFrame.over(parameters.frame)
        names = {name: functools.partial(_argument, b) for name, b in parameters.names.items()}
        self.unroller = Unroller(symbols, evaluator, Scope(self.frame, names, self.lookup))
        self.given: dict[Element, InnerGiven] = {}
        self.intervened: dict[Element, Expr] = {}
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget all that was built, but not what is given."""
        self.variables: dict[str, InnerVariable] = {}
        self.unreadable: set[Element] = set()  # of inseparable vectors that only some rows give
        self.frame.ledgers[0].clear()
        self.joint = InnerJoint(self.frame)

    def lookup(self, node: tree.Name, scope: Scope) -> Value | None:
        """The value of an inner model's name. An array's elements are built as they are read."""
        name = node.name
        if name not in self.symbols.defined:
            return None
        variable = self.variable(name)
        defined = from_elements(self.frame, variable.shape, lambda k: self._defined(name, k))

        def read(at: Frame, indices: Indices) -> Expr:
            def element(index: Index) -> Expr:
                value = self._read(name, index, node)
                if index in variable.checked:
                    self._note_reading(variable.checked[index], index, at, indices)
                return value

            values = from_elements(self.frame, variable.shape, element, name)
            value = element_of(values, self.frame, at, indices)
            if variable.ragged:
                at.require(
                    element_of(defined, self.frame, at, indices),
                    node.span,
                    f"`{name}` is read on a trial that does not define it",
                    hint="read it under the same `if` that defines it",
                    nature=Nature.FATAL,
                )
            return value

        if not variable.shape:
            return read(scope.frame, ())
        home = frame_of(scope).like(self.frame)
        return Array(home, tuple(map(data, variable.shape)), read, name)

    def _note_reading(self, source: InnerTerm, index: Index, at: Frame, indices: Indices) -> None:
        """`indices` may pick the element at `index` on only some rows."""
        assert isinstance(at, InnerFrame)
        where = at.where_taken()
        for wanted, k in zip(indices, index):
            if wanted.is_data:
                where &= equal(wanted, k + 1)
        at.note(TermReading(source, at.rows, where), self.frame)

    def _given(self, name: str, index: Index) -> InnerGiven:
        return self.given.get((name, index), InnerGiven())

    def _defined(self, name: str, index: Index) -> Expr:
        """The caller's rows on which an element has a value."""
        rows = self._given(name, index).rows
        for source in self.variable(name).sources[index]:
            rows |= source.instance.applies
        return rows

    def view(
        self, name: str, shape: Index, node: tree.Expression, scope: Scope, element: Any = None
    ) -> Expr | Array:
        """What a target selects: row-major offsets, unless `element` reads something else."""

        def offset(index: Index) -> Expr:
            return data(int(np.ravel_multi_index(index, shape)) if index else 0)

        array = from_elements(self.frame, shape, element or offset, name)
        if not isinstance(node, tree.Index):
            return array
        if isinstance(array, Expr):
            raise ModelError(f"`{name}` is one number, so it takes no index", node.span)
        subscripts = self.evaluator.subscripts(indices_of(node), scope)
        return subscript(scope.frame, array, subscripts, node)

    def places(self, view: Expr | Array, shape: Index, node: tree.Node) -> Iterator[ElementPlace]:
        """Of each of a view's elements."""
        for within, offset in each_element(view, self.frame):
            if offset.varying or not offset.is_data:
                raise ModelError("this must name the same elements on every trial", node.span)
            index = np.unravel_index(int(offset.value), shape)
            yield ElementPlace(tuple(map(int, index)), within)

    def variable(self, name: str) -> InnerVariable:
        """Its shape, and the passes that define each element. No element is built yet."""
        if name in self.variables:
            return self.variables[name]
        entries = self.symbols.defined[name]
        instances = [instance for entry in entries for instance in self.unroller.instances(entry)]
        shape = self._shape(instances)
        ragged = not all(instance.applies.equals(1) for instance in instances)
        variable = self.variables[name] = InnerVariable(shape, ragged)
        for instance in instances:
            target = _target(instance)
            view = self.view(name, shape, target, instance.scope)
            for index, within in self.places(view, shape, target):
                others = variable.sources.setdefault(index, [])
                shared_rows = (other.instance.applies & instance.applies for other in others)
                if not all(rows.equals(0) for rows in shared_rows):
                    raise ModelError(f"`{label(name, index)}` is defined twice", target.span)
                others.append(DefiningPass(instance, within))
        return variable

    def _shape(self, instances: list[Instance]) -> Index:
        """The least shape that holds all their targets."""
        sizes = []
        for instance in instances:
            target = Target(_target(instance), instance.scope, self.evaluator)
            is_recursive = instance.entry in _recursive(self.symbols)
            value = None if is_recursive else self.unroller.value(instance)
            axes = target.axes(value, [None] * len(target.subscripts))
            sizes.append([axis.size for axis in axes])
        shape = tuple(map(max, itertools.zip_longest(*sizes, fillvalue=0))) if sizes else (0,)
        if math.prod(shape) > MAX_ELEMENTS:
            raise too_many_elements(instances[0].entry.node.span)
        return shape

    def _read(self, name: str, index: Index, asker: tree.Node) -> Expr:
        value = self.build(name, index, asker)
        if (name, index) in self.unreadable:
            message = f"the vector `{name}` is given only on some trials, so nothing may read it"
            raise ModelError(message, asker.span)
        return value

    def build(self, name: str, index: Index, asker: tree.Node) -> Expr:
        """An element's value. The first call defines it, and whatever it reads."""
        variable = self.variable(name)
        if index not in variable.sources:
            raise ModelError(f"`{label(name, index)}` is read but never defined", asker.span)
        if (name, index) in self.intervened:
            return self.intervened[name, index]
        if index not in variable.values:
            variable.values[index] = None
            variable.values[index] = self._define(name, index, variable)
        value = variable.values[index]
        if value is None:
            raise ModelError(f"`{label(name, index)}` is defined in terms of itself", asker.span)
        return value

    def _define(self, name: str, index: Index, variable: InnerVariable) -> Expr:
        first = variable.sources[index][0].instance
        target = _target(first)
        view = self.view(name, variable.shape, target, first.scope)
        value = self.unroller.value(first)
        require_same_shape(first.scope.frame, view, target, value, first.entry.node)
        definition = Definition(variable.sources[index], self.unroller)
        if isinstance(definition.value, Distribution):
            return self._drawn(name, index, definition, definition.value)
        return self._computed(name, index, definition)

    def _computed(self, name: str, index: Index, definition: Definition) -> Expr:
        """The value of an element defined by `=`. Where it is given, it must equal that."""
        source = numeric(definition.value, definition.node)
        value = element_of(source, self.frame, definition.frame, definition.indices)
        given = self._given(name, index)
        if not (value.is_integer or given.rows.equals(0)):
            message = f"`{name}` is computed and continuous, so it cannot be given"
            hint = f"add noise, and give that: seen ~ Normal({name}, 0.1)"
            raise ModelError(message, definition.node.span, hint=hint)
        definition.claim_checks()
        counted = definition.covered & given.rows
        term = InnerTerm(_held_to(value, given.value, counted), definition.ledgers, rows=counted)
        if not given.rows.equals(0):
            self.joint.terms.append(term)
        if any(definition.ledgers):
            self.variables[name].checked[index] = term
        return value

    def _drawn(
        self, name: str, index: Index, definition: Definition, distribution: Distribution
    ) -> Expr:
        """The element's value: what is given on the rows that give it, and else an unknown."""
        given = self._given(name, index)
        counted = definition.covered & given.rows  # evidence counts only where it is defined
        origin = InnerOrigin(label(name, index), definition.first, definition.ledgers)
        law_given = functools.partial(distribution.at, definition.frame, definition.indices)

        def law_on(rows: Expr) -> Law:
            if distribution.joint:
                return self._given_siblings(name, index, law_given, rows)
            return law_given(None)

        law = law_on(given.rows)
        is_finite = law.discrete and law.upper.high - law.lower.low < math.inf
        never_given = given.rows.equals(0)
        partly_given = not never_given and not given.rows.equals(1)
        if never_given or (partly_given and is_finite):
            # One unknown serves every row, and is held to its value where that is given.
            x = self.joint.unknown(law, origin, definition.covered)
            self.joint.terms.append(InnerTerm(_held_to(x, given.value, counted)))
        else:
            x = given.value
            density = select(counted, self.joint.density(law, x, origin.name), ZERO)
            self.joint.terms.append(InnerTerm(density, definition.ledgers, rows=counted))
            if partly_given and is_inseparable(law):
                self.unreadable.add((name, index))
            elif partly_given:
                unseen = law_on(ZERO) if distribution.joint else law
                x = select(given.rows, x, self.joint.unknown(unseen, origin, definition.covered))
        if is_inseparable(law):  # its density is normalised only with those of its siblings
            self.variables[name].values[index] = x
            for sibling in self._siblings(name, definition.first):
                if sibling not in self.variables[name].values:
                    self.build(name, sibling, definition.node)
        elif not distribution.joint:
            definition.claim_checks()
        return x

    def _siblings(self, name: str, instance: Instance) -> list[Index]:
        """The elements that one `~` draws."""
        sources = self.variables[name].sources
        return [k for k in sources if any(source.instance is instance for source in sources[k])]

    def _given_siblings(
        self, name: str, index: Index, law_given: Callable[[Any], Law], rows: Expr
    ) -> Law:
        """The law of an element of a vector that is drawn as a whole.

        It is for the `rows` where the element is given; or, if there are none, for an unknown.
        It is built first on stand-ins, to learn which of the other elements it reads.
        """
        variable = self.variables[name]
        instance = variable.sources[index][0].instance
        node = instance.entry.node
        siblings = {k: self._given(name, k) for k in self._siblings(name, instance)}
        if any((name, k) in self.intervened for k in siblings):
            message = f"`{name}` is drawn as a whole, so `do` must set all of it"
            raise ModelError(message, node.span, hint="to condition on one element, observe it")

        values = {k: g.value if g.rows.equals(1) else symbol() for k, g in siblings.items()}
        stand_ins = {values[k]: k for k, g in siblings.items() if not g.rows.equals(1)}
        self.joint.stand_ins.update(stand_ins)

        def law() -> Law:
            target = _target(instance)
            return law_given(
                self.view(name, variable.shape, target, instance.scope, values.__getitem__)
            )

        draft = law()
        if is_inseparable(draft) and any(given.rows is not rows for given in siblings.values()):
            raise ModelError(f"`{name}` must be given as a whole, or not at all", node.span)
        needed = among(stand_ins, draft.density(symbol()))
        for k in map(stand_ins.__getitem__, needed):
            given = siblings[k]
            if not draft.discrete and not rows.equals(0) and (rows & ~given.rows).equals(0):
                values[k] = given.value  # it is given wherever this element's density counts
            elif k in variable.values and variable.values[k] is None:
                raise Unsolved(label(name, k))
            else:
                values[k] = self._read(name, k, node)
        return law() if needed else draft


def _held_to(x: Expr, value: Expr, rows: Expr) -> Expr:
    """The log of the indicator that x equals the value, on those rows."""
    return select(rows, constraint(equal(x, value)), ZERO)


def _argument(binding: Binding, scope: Scope) -> Value:
    return brought_in(binding(scope), scope)


def _target(instance: Instance) -> tree.Expression:
    node = instance.entry.node
    assert isinstance(node, tree.Sample | tree.Assign)
    return node.target


@functools.lru_cache(maxsize=64)
def _recursive(symbols: SymbolTable) -> set[Entry]:
    """The statements that read their own variable, directly or through others."""
    cycles = binding_order(statement_graph(symbols))
    cycle_of = {name: set(members) for members in cycles for name in members}
    return {
        entry
        for entry in symbols.entries
        if entry.name and cycle_of[entry.name] & {read.name for read, _ in symbols.reads(entry)}
    }


def label(name: str, index: Index) -> str:
    return f"{name}[{','.join(str(k + 1) for k in index)}]" if index else name
