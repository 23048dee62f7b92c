"""From an expression's syntax to its value on every row at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ppl.bind.builtin_functions import FUNCTIONS, Invocation
from ppl.bind.indexing import Subscript, subscript
from ppl.bind.label_rules import LabelRules
from ppl.bind.name_checks import unknown_name
from ppl.bind.scope import (
    Scope,
    Value,
    bound,
    describe,
    fixed,
    match_shapes,
    numbers_only,
    numeric,
    scalar,
)
from ppl.data import Labels
from ppl.distributions import FAMILIES
from ppl.distributions.combinators import Either
from ppl.distributions.law import Distribution, Law, Site, common_home, common_shape
from ppl.errors import LimitError, ModelError, counted, suggestion
from ppl.graph.symbol_table import SymbolTable, references
from ppl.ir import linear_algebra
from ppl.ir.arrays import Array, Indices, constant, element_of, fold, home_for, listed, mapped
from ppl.ir.expr import Expr, data, make, symbol
from ppl.ir.frames import Frame, number
from ppl.ir.maths import ONE, ZERO, choose, equal, floor, is_whole, maximum, select
from ppl.ir.walk import has_free_symbol, rewrite
from ppl.syntax import tree
from ppl.variables import Axis

MAX_COMPONENTS = 200
MAX_CALLS = 50_000  # of `def` functions, each of which is written out where it is used

_OPERATORS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "+": Expr.__add__,
    "-": Expr.__sub__,
    "*": Expr.__mul__,
    "/": Expr.__truediv__,
    "//": lambda a, b: floor(
        a / b if a.is_integer and b.is_integer else (a - make("mod", a, b)) / b + 0.5
    ),
    "%": lambda a, b: make("mod", a, b),
    "^": Expr.__pow__,
    "<": Expr.__lt__,
    "<=": Expr.__le__,
    ">": Expr.__gt__,
    ">=": Expr.__ge__,
    "==": equal,
    "!=": lambda a, b: ~equal(a, b),
    "and": Expr.__and__,
    "or": Expr.__or__,
}
_TESTS = ("<", "<=", ">", ">=", "==", "!=", "and", "or")  # each would take NaN for false or true


def _unbounded_log(x: Expr) -> Expr | None:
    """A stand-in for a log whose interval is bounded below only by the precision of doubles."""
    if (x.op == "log" and x.args[0].low < 1e-300) or (
        x.op == "log1p" and x.args[0].low < 1e-15 - 1
    ):
        return symbol((-math.inf, x.high, False))
    return None


class Evaluator:
    def __init__(
        self,
        symbols: SymbolTable,
        enums: Mapping[str, Labels],
        inquire: Callable[[Evaluator, tree.Inquiry, Scope], Value],
    ) -> None:
        self.symbols, self.enums, self.inquire = symbols, enums, inquire
        self.calls = 0
        self.settled: list[tuple[str, Expr]] = []  # operands of comparisons that intervals decided
        self.rules = LabelRules(symbols, enums)
        self.rules.check_program()

    def value(self, node: tree.Expression, scope: Scope) -> Value:
        if node.span.source.asked:
            self.rules.check_question(node)
        if node in self.rules.meant:
            return data(self.rules.meant[node])
        return getattr(self, "_" + type(node).__name__.lower())(node, scope)

    def numeric(self, node: tree.Expression, scope: Scope) -> Expr | Array:
        return numeric(self.value(node, scope), node)

    def scalar(self, node: tree.Expression, scope: Scope, hint: str | None = None) -> Expr:
        return scalar(self.value(node, scope), node, scope.frame, hint)

    def _number(self, node: tree.Number, scope: Scope) -> Value:
        return data(node.value)

    def _inquiry(self, node: tree.Inquiry, scope: Scope) -> Value:
        return self.inquire(self, node, scope)

    def _name(self, node: tree.Name, scope: Scope) -> Value:
        name = node.name
        if name in scope.names:
            return scope.names[name](scope)
        found = scope.outer(node, scope) if scope.outer else None
        if found is not None:
            return found
        if name in self.enums:
            axis = Axis(len(self.enums[name]), name, self.enums[name])
            return Array(
                scope.frame.top, (data(axis.size),), lambda at, k: k[0], name, axes=(axis,)
            )
        if any(labels.number(name) for labels in self.enums.values()):
            return self._label(tree.Label(node.span, None, name), scope)
        labels = [label for labels in self.enums.values() for label in labels]
        visible = self.symbols.names if scope.outer else ()
        raise unknown_name(node, [*scope.names, *visible, *labels], self.symbols.names)

    def _label(self, node: tree.Label, scope: Scope) -> Value:
        if node.enum is not None and node.enum not in self.enums:
            quoted = f"a name with a dot is written in backticks: `{node.span.text}`"
            hint: str | None = suggestion(node.enum, self.enums) or quoted
            raise ModelError(f"there is no enum `{node.enum}`", node.span, hint=hint)
        enums = list(self.enums) if node.enum is None else [node.enum]
        numbers = {enum: k for enum in enums if (k := self.enums[enum].number(node.label))}
        owners = list(numbers)
        if not owners:
            hint = suggestion(node.label, (label for e in enums for label in self.enums[e]))
            raise ModelError(f"there is no label `{node.label}`", node.span, hint=hint)
        if len(set(numbers.values())) > 1:
            message = f"`{node.label}` is a label of both {owners[0]} and {owners[1]}"
            label = node.label if node.label.isidentifier() else f'"{node.label}"'
            raise ModelError(message, node.span, hint=f"write {owners[0]}.{label}")
        return data(numbers[owners[0]])

    def _unary(self, node: tree.Unary, scope: Scope) -> Value:
        operand = self.numeric(node.operand, scope)
        if node.op == "-":
            return mapped(Expr.__neg__, scope.frame, [operand])
        operand = numbers_only(operand, scope.frame, node.operand)
        return mapped(Expr.__invert__, scope.frame, [operand])

    def _binary(self, node: tree.Binary, scope: Scope) -> Value:
        chain = [node]  # a long sum is deep on the left
        while isinstance(chain[-1].left, tree.Binary):
            chain.append(chain[-1].left)
        frame, left = scope.frame, self.numeric(chain[-1].left, scope)
        for link in reversed(chain):
            inner = scope
            if link.op in ("and", "or") and isinstance(left, Expr):
                inner = scope.on(frame.branch(left if link.op == "and" else ~left))
            right = self.numeric(link.right, inner)
            if link.op == "@":
                left = self._product(link, left, right, frame)
            else:
                match_shapes(frame, [(left, link.left), (right, link.right)], link)
                if link.op in _TESTS:
                    left = numbers_only(left, frame, link.left)
                    right = numbers_only(right, inner.frame, link.right)
                left = mapped(partial(self._operate, link), frame, [left, right])
        return left

    def _operate(self, node: tree.Binary, *operands: Expr) -> Expr:
        result = _OPERATORS[node.op](*operands)
        if result.is_data and node.op in _TESTS:
            real = [x for x in operands if not (x.is_data or x.is_integer)]
            if not any(map(has_free_symbol, real)):
                self.settled += [(node.span.text, x) for x in real]
            elif not _OPERATORS[node.op](*rewrite(operands, _unbounded_log)).is_data:
                message = "this compares a log with a value too extreme for its argument to reach"
                raise ModelError(message, node.span, hint="give the prior on the log scale")
        return result

    def _product(self, node: tree.Binary, left: Any, right: Any, frame: Frame) -> Expr | Array:
        fits = all(isinstance(x, Array) and len(x.shape) <= 2 for x in (left, right))
        if not fits or left.sizes(frame)[-1] is not right.sizes(frame)[0]:
            raise ModelError(
                f"@ cannot multiply {describe(left, frame)} by {describe(right, frame)}",
                node.span,
                hint="the last axis on the left must be as long as the first on the right",
            )
        return linear_algebra.matmul(frame, left, right)

    def _conditional(self, node: tree.Conditional, scope: Scope) -> Value:
        frame, condition = scope.frame, self.numeric(node.condition, scope)
        condition = numbers_only(condition, frame, node.condition)
        if isinstance(condition, Array):
            sides = [self.value(side, scope) for side in (node.then, node.otherwise)]
        elif condition.is_data and not condition.varying:
            return self.value(node.then if condition.value else node.otherwise, scope)
        else:
            sides = [
                self.value(node.then, scope.on(frame.branch(condition))),
                self.value(node.otherwise, scope.on(frame.branch(~condition))),
            ]
        written = (node.condition, node.then, node.otherwise)
        match_shapes(frame, list(zip([condition, *sides], written)), node)
        return either(frame, condition, sides[0], sides[1], node)

    def _range(self, node: tree.Range, scope: Scope) -> Value:
        frame, ends = scope.frame, []
        for end in (node.first, node.last):
            hint = "run over the largest possible range, and select with `if`: sum(... if i <= n)"
            value = fixed(self.scalar(end, scope), end, "a range", hint)
            frame.require(
                is_whole(value),
                end.span,
                lambda x: f"a range runs between whole numbers, but this is {number(x)}",
                [value],
            )
            ends.append(value)
        home, (first, last) = home_for(frame, ends), ends
        length = maximum(last - first + 1, ZERO)
        return Array(home, (length,), lambda at, k: at.lift(first - 1, home) + k[0], node.span.text)

    def _everything(self, node: tree.Everything, scope: Scope) -> Value:
        raise ModelError("`:` can stand only as an index", node.span)

    def subscripts(
        self,
        nodes: Sequence[tree.Expression],
        scope: Scope,
        axes: Sequence[Axis | None] = (),
        base: tree.Node | None = None,
    ) -> list[Subscript]:
        """The indices put on `base`, each read by its axis's labels where those are known."""
        for node, axis in zip(nodes, axes):
            if base is not None and axis is not None and axis.labels:
                self.rules.check_index(node, axis, base.span.text, scope.names)
        return [
            Subscript(
                node, None if isinstance(node, tree.Everything) else self.numeric(node, scope)
            )
            for node in nodes
        ]

    def _index(self, node: tree.Index, scope: Scope) -> Value:
        base = self.numeric(node.base, scope)
        if isinstance(base, Expr):
            message = f"`{node.base.span.text}` is one number, so it takes no index"
            raise ModelError(message, node.span)
        return subscript(
            scope.frame, base, self.subscripts(node.indices, scope, base.axes, node.base), node
        )

    def _listof(self, node: tree.ListOf, scope: Scope) -> Value:
        frame, items = scope.frame, [self.value(item, scope) for item in node.items]
        if items and all(isinstance(item, Distribution) for item in items):
            match_shapes(frame, list(zip(items, node.items)), node)
            return items  # type: ignore[return-value]
        parts = [numeric(item, written) for item, written in zip(items, node.items)]
        arrays = [part for part in parts if isinstance(part, Array)]
        if 0 < len(arrays) < len(parts):
            raise ModelError("a list holds either numbers or rows, not both", node.span)
        match_shapes(frame, list(zip(parts, node.items)), node)
        home = home_for(frame, parts)
        if home.rows.parent is None:
            flat = [part.flat() if isinstance(part, Array) else (home, part) for part in parts]
            if all(values.is_data for _, values in flat):
                inner = arrays[0].fixed_shape() if arrays else ()
                numbers = [values.column(child.count) for child, values in flat]
                return constant(frame, np.reshape(numbers, (len(parts), *inner)))

        def element(at: Frame, indices: Indices) -> Expr:
            first, rest = indices[0], indices[1:]
            if first.is_data and not first.varying and 1 <= first.value <= len(parts):
                return element_of(parts[int(first.value) - 1], home, at, rest)
            return choose(first, [element_of(part, home, at, rest) for part in parts])

        return Array(
            home,
            (data(len(parts)), *(arrays[0].sizes(home) if arrays else ())),
            element,
            node.span.text,
        )

    def iterate(self, name: str, over: tree.Expression, scope: Scope) -> Scope:
        """The scope inside `for name in over`."""
        values = self.numeric(over, scope)
        if not isinstance(values, Array) or len(values.shape) != 1:
            hint = f"write {name} in 1..{over.span.text}" if isinstance(values, Expr) else None
            found = describe(values, scope.frame)
            raise ModelError(
                f"`for` needs a range, an enum or a vector, not {found}", over.span, hint=hint
            )
        child, place = scope.frame.expand(values.sizes(scope.frame)[0])
        index = values.at(child, [place]) if child.count else ZERO
        labels = self.enums.get(over.name) if isinstance(over, tree.Name) else None

        def note(row: int) -> str | None:
            found = index.column(child.count)[row] if index.is_data else np.nan
            return f"{name} = {labels[int(found) - 1] if labels else number(found)}"

        child.rows.loop = note
        return scope.on(child).having({name: bound(index, child)})

    def _generate(self, node: tree.Comprehension, scope: Scope) -> tuple[Frame, Scope, Expr]:
        """The home frame, the scope of the elements, and the part of the filter that is random."""
        free = (name.name for name, _ in references(node, self.symbols.models))
        frame = scope.frame
        if (
            frame.taken.is_data
            and not frame.builder.symbolic
            and not any(n in scope.names for n in free)
        ):
            scope = scope.on(frame.top)
        home, kept = scope.frame, ONE
        for clause in node.clauses:
            outer, scope = scope.frame, self.iterate(clause.name, clause.over, scope)
            kept, outer = scope.frame.lift(kept, outer), scope.frame
            if clause.condition is not None and outer.count:
                passes = self.scalar(clause.condition, scope)
                if passes.is_data:
                    scope = scope.on(outer.subset(np.flatnonzero(passes.column(outer.count))))
                    kept = scope.frame.lift(kept, outer)
                else:
                    scope, kept = scope.on(outer.branch(passes)), kept & passes
        return home, scope, kept

    def _comprehension(self, node: tree.Comprehension, scope: Scope) -> Value:
        home, inner, kept = self._generate(node, scope)
        if not kept.is_data:
            hint = "a random filter can stand directly inside sum, prod, mean, min, max, any or all"
            raise ModelError("the length of this list would be random", node.span, hint=hint)
        child = inner.frame
        items = self.value(node.element, inner) if child.count else ZERO
        if isinstance(items, Distribution):
            return self._each_distribution(node, home, inner)
        return child.as_entries(listed(home, child, numeric(items, node.element)))

    def _each_distribution(self, node: tree.Comprehension, home: Frame, inner: Scope) -> Value:
        count, (clause, *more) = inner.frame.count // home.count, node.clauses
        index = inner.names[clause.name](inner)
        if more or not isinstance(index, Expr) or not index.is_data:
            raise ModelError("a list of distributions takes one plain `for`", node.span)
        if count > MAX_COMPONENTS:
            hint = "draw a label with Categorical, and index the parameters by it"
            raise LimitError(
                f"a list may hold at most {MAX_COMPONENTS} distributions", node.span, hint=hint
            )
        values = index.column(inner.frame.count)[:count]
        scopes = (inner.on(home).having({clause.name: bound(data(k), home)}) for k in values)
        return [self.value(node.element, scope) for scope in scopes]  # type: ignore[misc]

    def _call(self, node: tree.Call, scope: Scope) -> Value:
        if node.name in self.symbols.functions:
            function = self.symbols.functions[node.name]
            self.calls += 1
            if self.calls > MAX_CALLS:
                message = f"writing out the functions takes more than {MAX_CALLS:,} calls"
                raise LimitError(message, node.span, hint="name the shared parts with `=`")
            return self.value(function.body, self.called(node, function.parameters, scope))
        if node.name in FAMILIES:
            return self._distribution(node, scope)
        builtin = FUNCTIONS[node.name]
        if node.keywords or len(node.args) not in builtin.arities:
            wanted = f"{builtin.arities[0]} to " * (len(builtin.arities) > 1) + counted(
                builtin.arities[-1], "argument"
            )
            raise ModelError(f"{node.name} takes {wanted}, by position", node.span)
        first = node.args[0] if len(node.args) == 1 else None
        if builtin.absent is None or not isinstance(first, tree.Comprehension):
            args = [self.value(arg, scope) for arg in node.args]
            return builtin.apply(Invocation(scope.frame, node, args))
        home, inner, kept = self._generate(first, scope)
        items = self.numeric(first.element, inner) if inner.frame.count else ZERO
        filtered = select(kept, items, builtin.absent) if isinstance(items, Expr) else items
        if not kept.is_data and isinstance(items, Array):
            raise ModelError("a random filter needs terms that are single numbers", first.span)
        terms = listed(home, inner.frame, filtered)
        if node.name == "mean" and not kept.is_data and isinstance(filtered, Expr):
            parts = [fold("add", home, inner.frame, x) for x in (filtered, kept)]
            return scope.frame.lift(parts[0] / parts[1], home)
        return builtin.apply(Invocation(scope.frame, node, [terms]))

    def called(self, node: tree.Call, parameters: Sequence[str], scope: Scope) -> Scope:
        """The scope inside a function or an inner model."""
        given = arguments(node, parameters, ())
        values = {name: bound(self.value(arg, scope), scope.frame) for name, arg in given.items()}
        return Scope(scope.frame, values)

    def _distribution(self, node: tree.Call, scope: Scope) -> Distribution:
        family = FAMILIES[node.name]
        given = arguments(node, family.required, family.optional, family.alternatives)
        values = {name: self.value(arg, scope) for name, arg in given.items()}
        if family.elementwise:
            match_shapes(scope.frame, [(values[name], arg) for name, arg in given.items()], node)
        spans = {name: arg.span for name, arg in given.items()}
        return family.build(Site(scope.frame, node.name, node.span, spans), **values)


def arguments(
    node: tree.Call, required: Sequence[str], optional: Sequence[str], others: Sequence[str] = ()
) -> dict[str, tree.Expression]:
    """Match a call's arguments to parameters. `others` may replace the last required one."""
    ordered = [*required, *optional]
    usage = f"{node.name}({', '.join([*required, *(name + '=' for name in optional)])})"
    usage += (
        f", or {' or '.join(name + '=' for name in others)} for `{ordered[-1]}`" if others else ""
    )

    def fault(message: str, at: tree.Node = node) -> ModelError:
        return ModelError(message, at.span, hint=f"write {usage}")

    if len(node.args) > len(ordered):
        error = fault(
            f"{node.name} takes {counted(len(ordered), 'argument')}, not {len(node.args)}"
        )
        if node.name in ("Categorical", "Dirichlet"):
            error.hint = (
                f"put them in a list: {node.name}([{', '.join(a.span.text for a in node.args)}])"
            )
        raise error
    given = dict(zip(ordered, node.args))
    for keyword in node.keywords:
        if keyword.name not in (*ordered, *others):
            raise fault(f"{node.name} has no parameter `{keyword.name}`", keyword)
        rivals = [*required[-1:], *others] if keyword.name in (*required[-1:], *others) else []
        if keyword.name in given:
            raise fault(f"`{keyword.name}` of {node.name} is given twice", keyword)
        if any(name in given for name in rivals):
            raise fault(f"{node.name} takes only one of {', '.join(rivals)}", keyword)
        given[keyword.name] = keyword.value
    for name in required[:-1] if any(other in given for other in others) else required:
        if name not in given:
            raise fault(f"{node.name} is missing `{name}`")
    return given


def either(
    frame: Frame, condition: Expr | Array, then: Value, otherwise: Value, node: tree.Node
) -> Value:
    """`then if condition else otherwise`; each side is read only where it is taken."""
    parts = [condition, then, otherwise]
    if all(isinstance(part, Expr) for part in parts):
        return select(*parts)
    home = common_home(frame, parts)

    def sides(at: Frame, indices: Indices) -> tuple[Expr, Frame, Frame]:
        holds = element_of(condition, home, at, indices)
        return holds, at.branch(holds), at.branch(~holds)

    if isinstance(then, Distribution) and isinstance(otherwise, Distribution):

        def law(at: Frame, indices: Indices, value: Any) -> Law:
            holds, yes, no = sides(at, indices)
            if holds.is_data and not holds.varying:
                return (then if holds.value else otherwise).at(at, indices, value)
            laws = then.at(yes, indices, value), otherwise.at(no, indices, value)
            return Either(Site(at, "this choice of distributions", node.span), holds, *laws)

        return Distribution(home, common_shape(home, parts), law, then.joint or otherwise.joint)
    if not isinstance(then, Expr | Array) or not isinstance(otherwise, Expr | Array):
        raise ModelError("both sides of `if` must be numbers, or both distributions", node.span)

    def element(at: Frame, indices: Indices) -> Expr:
        holds, yes, no = sides(at, indices)
        if holds.is_data and not holds.varying:
            return element_of(then if holds.value else otherwise, home, at, indices)
        return select(
            holds, element_of(then, home, yes, indices), element_of(otherwise, home, no, indices)
        )

    def simplex() -> bool:
        sums_to_one = (isinstance(side, Array) and side.simplex() for side in (then, otherwise))
        return isinstance(condition, Expr) and all(sums_to_one)

    return Array(home, common_shape(home, parts), element, simplex=simplex)
