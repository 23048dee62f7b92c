"""Which axes, sizes and loops of a program count the same thing, from its text alone.

They are joined when one size sets them, when one loop's variable indexes them (`x[t-1]` and
`y[t]`), or when arrays meet element by element (`y ~ Normal(x, 1)`). Lengths play no part.

This is type inference by unification: each expression gets a `Form`, and counters that must be the
same are joined in a union-find structure.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import networkx as nx

from ppl.bind.bound import Bound
from ppl.bind.builtin_functions import SCALAR_FUNCTIONS
from ppl.bind.call_arguments import arguments
from ppl.bind.own_families import OWN_FAMILIES, with_call_written
from ppl.distributions import FAMILIES
from ppl.graph.symbol_table import Entry, SymbolTable
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree

# Functions whose result has the axes of their arguments.
KEEP_AXES = {
    *SCALAR_FUNCTIONS,
    "atan2",
    "xlogy",
    "cumsum",
    "softmax",
    "normalize",
    "cdf",
    "quantile",
    "missing",
}


@dataclass(frozen=True)
class AxisCount:
    """A counter, plus a constant. A counter is a size's name, (variable, axis), or a loop."""

    counter: Hashable
    offset: int = 0


@dataclass(frozen=True)
class Form:
    """What is known of an expression's value."""

    axes: tuple[AxisCount | None, ...] = ()  # what the position along each axis counts
    index: AxisCount | None = None  # the value runs with a loop, as t - 1 does
    size: AxisCount | None = None  # the value is a length, as T - 1 is
    sliding: bool = False  # it runs over a window that moves, as t-3..t does

    @property
    def first_axis(self) -> AxisCount | None:
        return self.axes[0] if self.axes else None


@dataclass(eq=False)
class Loop:
    """The counter of a loop's variable."""

    over: Form
    lead: int | None = None  # the greatest c in an index t + c

    @property
    def shift(self) -> int:
        """Iteration t of `1..T-1` exists once T is t + 1. Without a size, go by the indices."""
        if self.over.size:
            return -self.over.size.offset
        return self.lead or 0


Names = Mapping[str, "Form | list[Entry]"]  # a local stands for its statements


class Axes:
    """The counters of a program, and which of them are the same."""

    def __init__(self, symbols: SymbolTable, bound: Bound) -> None:
        self.symbols = symbols
        self.ranks = {name: len(stored.axes) for name, stored in bound.variables.items()}
        self.joined = nx.utils.UnionFind()
        self.loops: dict[tree.For, Loop] = {}
        self._forms: dict[Entry, Form] = {}
        for name, declared in symbols.inputs.items():
            for place, size in enumerate(declared.shape or ()):
                self._join(AxisCount((name, place)), self._form(size, {}).size)
        for entry in symbols.entries:
            self.of(entry)

    def same(self, a: Hashable, b: Hashable) -> bool:
        return bool(self.joined[a] == self.joined[b])

    def of(self, entry: Entry) -> Form:
        """The form that a statement's two sides share."""
        if entry not in self._forms:
            self._forms[entry] = Form()  # for a statement that reads itself
            names = self._names(entry)
            value = self._form(entry.value, names)
            is_local = isinstance(entry.node, tree.Assign) and entry not in self._statements
            if entry.target is not None and not is_local:
                axes = self._elementwise([self._form(entry.target, names), value]).axes
                value = replace(value, axes=axes)
            self._forms[entry] = value
        return self._forms[entry]

    @cached_property
    def _statements(self) -> set[Entry]:
        return set(self.symbols.entries)

    def _names(self, entry: Entry) -> Names:
        """The loop variables and locals that a statement can see."""
        names: dict[str, Form | list[Entry]] = {}
        for block in entry.context:
            if isinstance(block, tree.For):
                if block not in self.loops:
                    self.loops[block] = self._loop(block.over, names)
                names[block.name] = _variable_of(self.loops[block])
                names.update(self.symbols.locals.get(block, {}))
            else:
                self._form(block.node.condition, names)  # for what it joins
        return names

    def _join(self, a: AxisCount | None, b: AxisCount | None) -> None:
        if a is not None and b is not None:
            self.joined.union(a.counter, b.counter)

    def _loop(self, over: tree.Expression, names: Names) -> Loop:
        loop = Loop(self._form(over, names))
        self._join(AxisCount(loop), loop.over.index)
        return loop

    def _elementwise(self, forms: Iterable[Form]) -> Form:
        """Arrays of one rank meet axis by axis. Of different ranks, the higher gives the axes."""
        axes: tuple[AxisCount | None, ...] = ()
        for form in forms:
            if len(form.axes) == len(axes):
                axes = tuple(map(self._meet, axes, form.axes))
            elif len(form.axes) > len(axes):
                axes = form.axes
        return Form(axes)

    def _meet(self, a: AxisCount | None, b: AxisCount | None) -> AxisCount | None:
        """In `y[2..T] - y[1..T-1]`, the first element needs step 2."""
        self._join(a, b)
        return max(filter(None, (a, b)), key=lambda count: count.offset, default=None)

    def _form(self, node: tree.Node, names: Names) -> Form:
        match node:
            case tree.Name():
                return self._name(node.name, names)
            case tree.Index():
                return self._indexed(node, names)
            case tree.Range():
                return self._range(node, names)
            case tree.Binary():
                return self._operations(node, names)
            case tree.Comprehension():
                return self._comprehension(node, names)
            case tree.Call():
                return self._call(node, names)
        parts = [self._form(child, names) for child in node.children()]
        if isinstance(node, tree.ListOf):
            return Form((None, *self._elementwise(parts).axes))
        if isinstance(node, tree.Unary | tree.Conditional):
            return self._elementwise(parts)
        return Form()

    def _operations(self, node: tree.Binary, names: Names) -> Form:
        """A long sum is deep on the left, so that side is walked without recursion."""
        operations = [node]
        while isinstance(operations[-1].left, tree.Binary):
            operations.append(operations[-1].left)
        form = self._form(operations[-1].left, names)
        for operation in reversed(operations):
            form = self._binary(operation, form, self._form(operation.right, names))
        return form

    def _name(self, name: str, names: Names) -> Form:
        if name in names:
            local = names[name]
            if isinstance(local, Form):
                return local
            return self.of(local[0]) if len(local) == 1 else self._elementwise(map(self.of, local))
        if name in self.symbols.enums or name in self.symbols.open_enums:
            return Form((AxisCount(name),), index=AxisCount(name), size=AxisCount(name))
        if rank := self.ranks.get(name):
            return Form(tuple(AxisCount((name, place)) for place in range(rank)))
        # A scalar may be a size: that of its definition, as with `n = T - 1`, or one of its own.
        entries = self.symbols.defined.get(name, ())
        computed = self.of(entries[0]).size if len(entries) == 1 else None
        return Form(size=computed or AxisCount(name))

    def _range(self, node: tree.Range, names: Names) -> Form:
        first = self._form(node.first, names)
        last = self._form(node.last, names)
        values = AxisCount(object())  # a new counter
        self._join(values, last.size or last.index)
        start = _integer_literal(node.first)
        positions = None if start is None else AxisCount(values.counter, start - 1)
        return Form(
            axes=(positions,), index=values, size=last.size, sliding=first.index is not None
        )

    def _indexed(self, node: tree.Index, names: Names) -> Form:
        base = self._form(node.base, names).axes
        axes: list[AxisCount | None] = []
        for place, written in enumerate(node.indices):
            axis = base[place] if place < len(base) else None
            index = self._form(written, names)
            self._join(axis, index.index)
            if index.index and isinstance(index.index.counter, Loop):
                loop, offset = index.index.counter, index.index.offset
                loop.lead = offset if loop.lead is None else max(loop.lead, offset)
            axes += [axis] if isinstance(written, tree.Everything) else index.axes
        return Form((*axes, *base[len(node.indices) :])) if base else Form()

    def _binary(self, node: tree.Binary, left: Form, right: Form) -> Form:
        if node.op == "@":
            return Form((*left.axes[:-1], *right.axes[1:])) if left.axes else Form()
        on_left, on_right = _integer_literal(node.left), _integer_literal(node.right)
        if node.op in ("+", "-") and on_right is not None:
            return _shifted(left, on_right if node.op == "+" else -on_right)
        if node.op == "+" and on_left is not None:
            return _shifted(right, on_left)
        # `t - k` still runs with t.
        is_lag = node.op == "-" and not left.sliding and not left.axes and not right.axes
        return Form(index=left.index) if is_lag else self._elementwise([left, right])

    def _comprehension(self, node: tree.Comprehension, names: Names) -> Form:
        for clause in node.clauses:
            loop = self._loop(clause.over, names)
            names = {**names, clause.name: _variable_of(loop)}
            if clause.condition is not None:
                self._form(clause.condition, names)
        element = self._form(node.element, names)
        is_plain = len(node.clauses) == 1 and node.clauses[0].condition is None
        positions = loop.over.first_axis if is_plain else None
        return Form((positions, *element.axes))

    def _call(self, node: tree.Call, names: Names) -> Form:
        node = with_call_written(node, self.symbols.functions) or node
        written = [*node.args, *(keyword.value for keyword in node.keywords)]
        forms = {argument: self._form(argument, names) for argument in written}
        parts = list(forms.values())
        name = node.name
        if name in self.symbols.recursive:
            return Form()
        if name in self.symbols.functions:
            function = self.symbols.functions[name]
            given = arguments(node, function.parameters, ())
            return self._form(function.body, {key: forms[value] for key, value in given.items()})
        if name in KEEP_AXES or name in OWN_FAMILIES:
            return self._elementwise(parts)
        if name in FAMILIES and (family := FAMILIES[name]).elementwise:
            given = arguments(node, family.required, family.optional, family.alternatives)
            return self._elementwise([forms[given[x]] for x in given if x not in family.vectors])
        if name in ("min", "max") and len(parts) > 1:
            return self._elementwise(parts)
        if name == "logpdf" and not any(map(_is_vector_family, node.walk())):
            return self._elementwise(parts)
        if name in ("zeros", "ones"):
            return Form(tuple(part.size and AxisCount(part.size.counter) for part in parts))
        if name == "transpose" and parts:
            return Form(parts[0].axes[::-1])
        if name == "size" and parts:
            return Form(size=_axis_measured(node, parts[0]))
        return Form()


def _is_vector_family(node: tree.Node) -> bool:
    if not isinstance(node, tree.Call) or node.name not in FAMILIES:
        return False
    return not FAMILIES[node.name].elementwise and node.name != "Mixture"


def _axis_measured(call: tree.Call, array: Form) -> AxisCount | None:
    """By `size(x)` of a vector, or by `size(x, k)`."""
    if len(call.args) < 2:
        return array.first_axis if len(array.axes) == 1 else None
    place = _integer_literal(call.args[1])
    if place is None or not 1 <= place <= len(array.axes):
        return None
    return array.axes[place - 1]


def _variable_of(loop: Loop) -> Form:
    return Form(index=AxisCount(loop), sliding=loop.over.sliding)


def _integer_literal(node: tree.Node) -> int | None:
    if isinstance(node, tree.Number) and float(node.value).is_integer():
        return int(node.value)
    return None


def _shifted(form: Form, amount: int) -> Form:
    def moved(count: AxisCount | None) -> AxisCount | None:
        return count and AxisCount(count.counter, count.offset + amount)

    return replace(form, index=moved(form.index), size=moved(form.size))
