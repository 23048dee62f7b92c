"""From an expression's syntax to its value on every row at once.

A number is an `Expr`, with a value for each row of the scope's frame. Arrays and distributions
are lazy: each is a shape, and a function that builds an element on the rows that ask for it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ppl.bind.bound import Bound
from ppl.bind.builtin_calls import Invocation
from ppl.bind.builtin_functions import FUNCTIONS
from ppl.bind.builtin_solvers import SOLVERS, passed_definition, solver_argument
from ppl.bind.call_arguments import arguments
from ppl.bind.call_inputs import exprs_within
from ppl.bind.comprehensions import Elements
from ppl.bind.conditionals import either
from ppl.bind.equal_calls import (
    CallContext,
    Inputs,
    Portable,
    require_depth_from_data,
    rows_taken,
    solved_once,
)
from ppl.bind.indexing import Subscript, subscript
from ppl.bind.label_rules import LabelRules
from ppl.bind.list_literals import list_literal
from ppl.bind.missing_cells import MISSING, not_an_input, tested_name
from ppl.bind.name_checks import unknown_name
from ppl.bind.operators import OPERATORS, TESTS, matrix_product, require_not_settled_by_rounding
from ppl.bind.own_families import OWN_FAMILIES, has_call_written, own_family
from ppl.bind.scope import (
    Scope,
    Value,
    bound,
    fixed,
    match_shapes,
    numbers_only,
    numeric,
    scalar,
)
from ppl.bind.solved_rows import SolvedArray
from ppl.bind.ties import CAN_TIE, Ties
from ppl.data import Labels
from ppl.distributions import FAMILIES
from ppl.distributions.law import Distribution, Site
from ppl.errors import LimitError, ModelError, counted, suggestion
from ppl.graph.symbol_table import SymbolTable
from ppl.ir.arrays import Array, home_for, mapped
from ppl.ir.checks import Wording, number
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import ZERO, is_integer_valued, maximum
from ppl.ir.rounding import whole_if_near
from ppl.ir.walk import has_free_symbol
from ppl.syntax import tree
from ppl.variables import Axis

MAX_CALLS = 50_000  # of `def` functions, each of which is written out where it is used

Inquire = Callable[["Evaluator", tree.Inquiry, Scope], Value]  # answers for an inner model


class Evaluator:
    """Each kind of node has a method of its own name: `_binary` for a `tree.Binary`.

    `inquire` answers questions to inner models, such as `posterior(...)`. `ties` decides the
    comparisons whose sides are equal on paper, and differ only by rounding.
    """

    def __init__(
        self, symbols: SymbolTable, enums: Mapping[str, Labels], inquire: Inquire, ties: Ties
    ) -> None:
        self.ties = ties
        self.symbols = symbols
        self.enums = enums
        self.inquire = inquire
        self.calls = 0  # of `def` functions, so far
        self.seed = 0  # of the draws of observers who simulate
        self.within: CallContext | None = None  # the inner model or recursive `def` being solved
        self.settled: list[tuple[str, Expr]] = []  # operands of comparisons that intervals decided
        self.rules = LabelRules(symbols, enums)
        self.rules.check_program()

    def branch(self, inquire: Inquire, ties: Ties) -> Evaluator:
        """One for the same program, which has evaluated nothing yet."""
        other = copy.copy(self)
        other.inquire = inquire
        other.ties = ties
        other.calls = 0
        other.settled = []
        return other

    def value(self, node: tree.Expression, scope: Scope) -> Value:
        if node.span.source.asked:
            self.rules.check_question(node)
        if node in self.rules.meant:  # a literal that stands for a label
            return data(self.rules.meant[node])
        return getattr(self, "_" + type(node).__name__.lower())(node, scope)

    def numeric(self, node: tree.Expression, scope: Scope) -> Expr | Array:
        return numeric(self.value(node, scope), node)

    def scalar(self, node: tree.Expression, scope: Scope, hint: str | None = None) -> Expr:
        return scalar(self.value(node, scope), node, scope.frame, hint)

    def _number(self, node: tree.Number, scope: Scope) -> Value:
        return data(node.value)

    def _inquiry(self, node: tree.Inquiry, scope: Scope) -> Value:
        scope.frame.require_no_loop()
        self.ties.asking.add(scope.frame.builder.statement)
        return self.inquire(self, node, scope)

    def _name(self, node: tree.Name, scope: Scope) -> Value:
        name = node.name
        if name in scope.names:
            return scope.names[name](scope)
        variable = scope.outer(node, scope) if scope.outer else None
        if variable is not None:
            return variable
        if name in self.enums:  # the vector 1, 2, ... of its labels
            axis = Axis(len(self.enums[name]), name, self.enums[name])
            shape = (data(axis.size),)
            return Array(scope.frame.top, shape, lambda at, index: index[0], name, axes=(axis,))
        if any(labels.number(name) for labels in self.enums.values()):
            return self._label(tree.Label(node.span, None, name), scope)
        labels = [label for labels in self.enums.values() for label in labels]
        visible = self.symbols.names if scope.outer else ()
        error = unknown_name(node, [*scope.names, *visible, *labels], self.symbols.names)
        if scope.outer:
            error.hint = self.symbols.hint_at_temporary(name) or error.hint
        raise error

    def _label(self, node: tree.Label, scope: Scope) -> Value:
        if node.enum is not None and node.enum not in self.enums:
            quoted = f"a name with a dot is written in backticks: `{node.span.text}`"
            hint: str | None = suggestion(node.enum, self.enums) or quoted
            raise ModelError(f"there is no enum `{node.enum}`", node.span, hint=hint)
        enums = list(self.enums) if node.enum is None else [node.enum]
        numbers = {enum: self.enums[enum].number(node.label) or 0 for enum in enums}
        owners = [enum for enum in enums if numbers[enum]]
        if not owners:
            hint = suggestion(node.label, (label for e in enums for label in self.enums[e]))
            raise ModelError(f"there is no label `{node.label}`", node.span, hint=hint)
        if len({numbers[enum] for enum in owners}) > 1:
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
        chain = [node]  # a long sum is too deep on the left to follow by recursion
        while isinstance(chain[-1].left, tree.Binary):
            chain.append(chain[-1].left)
        result = self.numeric(chain[-1].left, scope)
        for link in reversed(chain):
            result = self._combine(link, result, scope)
        return result

    def _combine(self, node: tree.Binary, left: Expr | Array, scope: Scope) -> Expr | Array:
        """One operator, whose left side is already evaluated."""
        frame = scope.frame
        right_scope = scope
        if node.op in ("and", "or") and isinstance(left, Expr):  # they short-circuit
            right_scope = scope.on(frame.branch(left if node.op == "and" else ~left))
        right = self.numeric(node.right, right_scope)
        if node.op == "@":
            return matrix_product(frame, left, right, node)
        match_shapes(frame, [(left, node.left), (right, node.right)], node)
        if node.op in TESTS:
            left = numbers_only(left, frame, node.left)
            right = numbers_only(right, right_scope.frame, node.right)
        return mapped(partial(self._operate, node), frame, [left, right])

    def _operate(self, node: tree.Binary, *operands: Expr) -> Expr:
        result = OPERATORS[node.op](*operands)
        if result.is_data and node.op in TESTS:
            self._note_settled(node, operands)
        return self.ties.operate(node.op, *operands) if node.op in CAN_TIE else result

    def _note_settled(self, node: tree.Binary, operands: Sequence[Expr]) -> None:
        """Intervals have decided a test, as they do `sigma > 0`, but they know only doubles.

        So the draws of its operands are checked after the fit. One that will have no draws, in an
        inner model or a solver's function, is checked now.
        """
        continuous = [x for x in operands if not (x.is_data or x.is_integer)]
        enclosing = self.within.enclosing if self.within else None
        is_inner = enclosing is not None and enclosing.reads_unknowns(continuous)
        if is_inner or any(map(has_free_symbol, continuous)):
            require_not_settled_by_rounding(node, operands)
        else:
            self.settled += [(node.span.text, x) for x in continuous]

    def _conditional(self, node: tree.Conditional, scope: Scope) -> Value:
        frame = scope.frame
        condition = numbers_only(self.numeric(node.condition, scope), frame, node.condition)
        if isinstance(condition, Array):  # `either` branches element by element
            then = self.value(node.then, scope)
            otherwise = self.value(node.otherwise, scope)
        elif condition.is_data and not condition.varying:
            return self.value(node.then if condition.value else node.otherwise, scope)
        elif self.within is not None and (side := _only_side(node, frame, condition)):
            return self.value(side, scope)  # the other may be a call that never ends
        else:
            then = self.value(node.then, scope.on(frame.branch(condition)))
            otherwise = self.value(node.otherwise, scope.on(frame.branch(~condition)))
        parts = [(condition, node.condition), (then, node.then), (otherwise, node.otherwise)]
        match_shapes(frame, parts, node)
        return either(frame, condition, then, otherwise, node)

    def _range(self, node: tree.Range, scope: Scope) -> Value:
        first = self._end_of_range(node.first, scope)
        last = self._end_of_range(node.last, scope)
        home = home_for(scope.frame, [first, last])
        length = maximum(last - first + 1, ZERO)
        return Array(home, (length,), lambda at, k: at.lift(first - 1, home) + k[0], node.span.text)

    def _end_of_range(self, node: tree.Expression, scope: Scope) -> Expr:
        hint = "run over the largest possible range, and select with `if`: sum(... if i <= n)"
        end = whole_if_near(fixed(self.scalar(node, scope), node, "a range", hint))
        scope.frame.require(
            is_integer_valued(end),
            node.span,
            Wording.but("a range runs between whole numbers", lambda x: f"this is {number(x)}"),
            [end],
        )
        return end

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
        return [self._subscript(node, scope) for node in nodes]

    def _subscript(self, node: tree.Expression, scope: Scope) -> Subscript:
        if isinstance(node, tree.Everything):
            return Subscript(node, None)
        index = self.numeric(node, scope)
        if isinstance(index, Array) and (index.is_mask() or self.rules.is_test(node, scope.names)):
            # If all of it were true, it would silently read element 1 each time.
            raise ModelError(
                f"`{node.span.text}` holds true and false, but an index holds positions",
                node.span,
                hint="to select elements, write [x[i] for i in 1..N if ...]; "
                "to choose between two, add 1",
            )
        return Subscript(node, index)

    def _index(self, node: tree.Index, scope: Scope) -> Value:
        base = self.numeric(node.base, scope)
        if isinstance(base, Expr):
            message = f"`{node.base.span.text}` is one number, so it takes no index"
            raise ModelError(message, node.span)
        subscripts = self.subscripts(node.indices, scope, base.axes, node.base)
        return subscript(scope.frame, base, subscripts, node)

    def _solved(self, node: tree.Solved, scope: Scope) -> Value:
        # It loads the passes, which a check of most models can skip.
        from ppl.bind.solved_functions import solved

        return solved(node, scope, self.value)

    def _listof(self, node: tree.ListOf, scope: Scope) -> Value:
        return list_literal(scope.frame, [self.value(item, scope) for item in node.items], node)

    def _comprehension(self, node: tree.Comprehension, scope: Scope) -> Value:
        return Elements(self, node, scope).as_list()

    def _call(self, node: tree.Call, scope: Scope) -> Value:
        if node.name in self.symbols.functions:
            return self._call_def(node, scope)
        if node.name in FAMILIES:
            return self._distribution(node, scope)
        if node.name in OWN_FAMILIES:
            function = None if has_call_written(node) else passed_definition(node, self.symbols)
            spans = {keyword.name: keyword.value.span for keyword in node.keywords}
            site = Site(scope.frame, node.name, node.span, spans, self.ties.slack_of)
            return own_family(node, function, scope, self.value, site)
        if node.name in SOLVERS:
            return self._call_solver(node, scope)
        if node.name == MISSING:
            return self.is_missing(node, scope)
        builtin = FUNCTIONS[node.name]
        _require_arity(node, builtin.arities)
        only = node.args[0] if len(node.args) == 1 else None
        if builtin.identity is not None and isinstance(only, tree.Comprehension):
            return Elements(self, only, scope).reduced_by(node, builtin)
        args = [self.value(arg, scope) for arg in node.args]
        call = Invocation(scope.frame, node, args, self.ties)
        return self._by_routine(call, builtin.apply) if builtin.is_routine else builtin.apply(call)

    def is_missing(self, node: tree.Call, scope: Scope) -> Value:
        """Its argument is evaluated with the input's blanks in place of its values."""
        _require_arity(node, range(1, 2))
        name = tested_name(node)
        if name is None or name.name in scope.names or scope.blanks is None:
            raise not_an_input(node)
        blanks = scope.blanks(name, scope)
        if blanks is None:
            self._name(name, scope)  # it may not be defined at all
            raise not_an_input(node)

        def lookup(read: tree.Name, asking: Scope) -> Value | None:
            assert scope.outer is not None
            return blanks if read is name else scope.outer(read, asking)

        return self.value(node.args[0], replace(scope, outer=lookup))

    def _call_def(self, node: tree.Call, scope: Scope) -> Value:
        function = self.symbols.functions[node.name]
        if node.name in self.symbols.recursive:
            return self._call_recursive_def(node, scope)
        self.calls += 1
        if self.calls > MAX_CALLS:
            message = f"writing out the functions takes more than {MAX_CALLS:,} calls"
            raise LimitError(message, node.span, hint="name the shared parts with `=`")
        return self.value(function.body, self.called(node, function.parameters, scope))

    def _call_recursive_def(self, node: tree.Call, scope: Scope) -> Value:
        """It cannot be written out, so it is solved once for each distinct set of arguments."""
        function = self.symbols.functions[node.name]
        given = arguments(node, function.parameters, ())
        inputs: Inputs = {("argument", name): self.value(arg, scope) for name, arg in given.items()}
        if self.within is None:
            require_depth_from_data(node, function.body, inputs)

        def solve(context: CallContext, frame: Frame, values: Inputs) -> Portable:
            names = {name: bound(value, frame) for (_, name), value in values.items()}
            inside = self.inside(context, Bound(frame.builder))
            value = inside.value(function.body, Scope(frame, names))
            if not isinstance(value, Expr | Array):
                message = f"`{node.name}` calls itself, so it must give a number or an array"
                raise ModelError(message, function.body.span)
            return SolvedArray.computed_once(frame, value)

        return solved_once(self.within, scope.frame, function, node, inputs, solve, steering=inputs)

    def inside(self, context: CallContext, model: Bound) -> Evaluator:
        """One for the body of a call, which is built in a model of its own."""
        inside = self.branch(self.inquire, Ties(model, set()))
        inside.within = context
        inside.settled = self.settled
        return inside

    def _call_solver(self, node: tree.Call, scope: Scope) -> Value:
        # It loads the compiler, which a check of most models can skip.
        from ppl.bind.solvers.dispatch import call_solver

        scope.frame.require_no_loop()
        definition = passed_definition(node, self.symbols)

        def body(model: Bound, top: Frame, values: Mapping[str, Expr | Array]) -> Value:
            names = {name: bound(value, top) for name, value in values.items()}
            inside = self.branch(self.inquire, Ties(model, set()))
            inside.within = None  # the function has cells of its own
            return inside.value(definition.body, Scope(top, names))

        def apply(call: Invocation) -> Value:
            args = [solver_argument(node, k, x, call.frame) for k, x in enumerate(call.args)]
            return call_solver(replace(call, args=args), definition, body)

        values = [self.value(arg, scope) for arg in node.args[1:]]
        return self._by_routine(Invocation(scope.frame, node, values, self.ties), apply)

    def _by_routine(self, call: Invocation, apply: Callable[[Invocation], Value]) -> Value:
        """An inner model's solver sees through no routine. So there, one that reads finite unknowns
        is run for each of their settings."""
        within = self.within
        if within is None or within.enclosing is None or not call.frame.builder.needs_formulas:
            return apply(call)
        numbers = (x for x in call.args if isinstance(x, Expr | Array))
        if not any(within.enclosing.reads_unknowns(exprs_within(x)) for x in numbers):
            return apply(call)

        def solve(context: CallContext, frame: Frame, values: Inputs) -> Portable:
            ties = Ties(Bound(frame.builder), set())
            value = apply(Invocation(frame, call.node, list(values.values()), ties))
            assert isinstance(value, Expr | Array)
            return SolvedArray.computed_once(frame, value)

        inputs: Inputs = {("argument", k): value for k, value in enumerate(call.args)}
        return solved_once(within, call.frame, call.node, call.node, inputs, solve, ())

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
            paired = [(values[name], given[name]) for name in given if name not in family.vectors]
            match_shapes(scope.frame, paired, node)
        spans = {name: arg.span for name, arg in given.items()}
        site = Site(scope.frame, node.name, node.span, spans, self.ties.slack_of)
        return family.build(site, **values)


def _only_side(node: tree.Conditional, frame: Frame, condition: Expr) -> tree.Expression | None:
    """The side that is left, if the enclosing branches and data rule out the other on every row."""
    if not len(rows_taken(frame.branch(~condition))):
        return node.then
    return None if len(rows_taken(frame.branch(condition))) else node.otherwise


def _require_arity(node: tree.Call, arities: range) -> None:
    if node.keywords or len(node.args) not in arities:
        wanted = counted(arities[-1], "argument")
        if len(arities) > 1:
            wanted = f"{arities[0]} to {wanted}"
        raise ModelError(f"{node.name} takes {wanted}, by position", node.span)
