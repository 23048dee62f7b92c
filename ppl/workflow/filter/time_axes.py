"""Which axes, sizes and loops of a program count the same thing, from its text alone.

They are joined when one size sets them, when one loop's variable indexes them (`x[t-1]` and
`y[t]`), or when arrays meet element by element (`y ~ Normal(x, 1)`). Lengths play no part.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import networkx as nx

from ppl.bind.bound import Bound
from ppl.bind.builtin_functions import _SCALAR
from ppl.bind.evaluator import arguments
from ppl.distributions import FAMILIES
from ppl.graph.symbol_table import Entry, SymbolTable
from ppl.syntax import tree

KEEP_AXES = {*_SCALAR, "atan2", "xlogy", "cumsum", "softmax", "normalize", "cdf", "quantile"}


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


@dataclass(eq=False)
class Loop:
    """The counter of a loop's variable."""

    over: Form
    lead: int | None = None  # the greatest c in an index t + c

    @property
    def shift(self) -> int:
        """Iteration t of `1..T-1` exists once T is t + 1. Without a size, go by the indices."""
        return -self.over.size.offset if self.over.size else self.lead or 0


Names = Mapping[str, "Form | list[Entry]"]  # a local stands for its statements


class Axes:
    def __init__(self, symbols: SymbolTable, bound: Bound) -> None:
        self.symbols = symbols
        self.ranks = {name: len(stored.axes) for name, stored in bound.variables.items()}
        self.joined = nx.utils.UnionFind()
        self.loops: dict[tree.For, Loop] = {}
        self._forms: dict[Entry, Form] = {}
        for name, item in symbols.inputs.items():
            for place, size in enumerate(item.shape or ()):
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
        names: dict[str, Form | list[Entry]] = {}
        for item in entry.context:
            if isinstance(item, tree.For):
                if item not in self.loops:
                    self.loops[item] = self._loop(item.over, names)
                names[item.name] = _variable_of(self.loops[item])
                names.update(self.symbols.locals.get(item, {}))
            else:
                self._form(item.node.condition, names)
        return names

    def _join(self, a: AxisCount | None, b: AxisCount | None) -> None:
        if a is not None and b is not None:
            self.joined.union(a.counter, b.counter)

    def _loop(self, over: tree.Expression, names: Names) -> Loop:
        loop = Loop(self._form(over, names))
        self._join(AxisCount(loop), loop.over.index)
        return loop

    def _elementwise(self, forms: Iterable[Form]) -> Form:
        axes: tuple[AxisCount | None, ...] = ()
        for form in forms:
            if len(form.axes) == len(axes):
                axes = tuple(map(self._met, axes, form.axes))
            elif len(form.axes) > len(axes):
                axes = form.axes
        return Form(axes)

    def _met(self, a: AxisCount | None, b: AxisCount | None) -> AxisCount | None:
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
                chain = [node]  # a long sum is deep on the left
                while isinstance(chain[-1].left, tree.Binary):
                    chain.append(chain[-1].left)
                form = self._form(chain[-1].left, names)
                for link in reversed(chain):
                    form = self._binary(link, form, self._form(link.right, names))
                return form
            case tree.Comprehension():
                return self._comprehension(node, names)
            case tree.Call():
                return self._call(node, names)
        parts = [self._form(child, names) for child in node.children()]
        if isinstance(node, tree.ListOf):
            return Form((None, *self._elementwise(parts).axes))
        return (
            self._elementwise(parts) if isinstance(node, tree.Unary | tree.Conditional) else Form()
        )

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
        entries = self.symbols.defined.get(name, ())
        computed = self.of(entries[0]).size if len(entries) == 1 else None
        return Form(size=computed or AxisCount(name))

    def _range(self, node: tree.Range, names: Names) -> Form:
        first = self._form(node.first, names)
        last = self._form(node.last, names)
        values = AxisCount(object())
        self._join(values, last.size or last.index)
        start = _whole_number(node.first)
        positions = None if start is None else AxisCount(values.counter, start - 1)
        return Form((positions,), values, last.size, sliding=first.index is not None)

    def _indexed(self, node: tree.Index, names: Names) -> Form:
        base = self._form(node.base, names).axes
        axes: list[AxisCount | None] = []
        for place, written in enumerate(node.indices):
            axis = base[place] if place < len(base) else None
            index = self._form(written, names)
            self._join(axis, index.index)
            if index.index and isinstance(loop := index.index.counter, Loop):
                offset = index.index.offset
                loop.lead = offset if loop.lead is None else max(loop.lead, offset)
            axes += [axis] if isinstance(written, tree.Everything) else index.axes
        return Form((*axes, *base[len(node.indices) :])) if base else Form()

    def _binary(self, node: tree.Binary, left: Form, right: Form) -> Form:
        if node.op == "@":
            return Form((*left.axes[:-1], *right.axes[1:])) if left.axes else Form()
        if node.op in ("+", "-") and (amount := _whole_number(node.right)) is not None:
            return _shifted(left, amount if node.op == "+" else -amount)
        if node.op == "+" and (amount := _whole_number(node.left)) is not None:
            return _shifted(right, amount)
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
        positions = loop.over.axes[0] if is_plain and loop.over.axes else None
        return Form((positions, *element.axes))

    def _call(self, node: tree.Call, names: Names) -> Form:
        written = [*node.args, *(keyword.value for keyword in node.keywords)]
        forms = {argument: self._form(argument, names) for argument in written}
        parts = list(forms.values())
        name = node.name
        if name in self.symbols.functions:
            function = self.symbols.functions[name]
            given = arguments(node, function.parameters, ())
            return self._form(function.body, {key: forms[value] for key, value in given.items()})
        if name in KEEP_AXES or (name in FAMILIES and FAMILIES[name].elementwise):
            return self._elementwise(parts)
        if name in ("min", "max") and len(parts) > 1:
            return self._elementwise(parts)
        if name in ("zeros", "ones"):
            return Form(tuple(part.size and AxisCount(part.size.counter) for part in parts))
        if name == "transpose" and parts:
            return Form(parts[0].axes[::-1])
        if name == "size" and parts:
            axes = parts[0].axes
            place = _whole_number(node.args[1]) if len(node.args) > 1 else int(len(axes) == 1)
            return Form(size=axes[place - 1] if place and 0 < place <= len(axes) else None)
        return Form()


def _variable_of(loop: Loop) -> Form:
    return Form(index=AxisCount(loop), sliding=loop.over.sliding)


def _whole_number(node: tree.Node) -> int | None:
    if isinstance(node, tree.Number) and float(node.value).is_integer():
        return int(node.value)
    return None


def _shifted(form: Form, amount: int) -> Form:
    def moved(count: AxisCount | None) -> AxisCount | None:
        return count and AxisCount(count.counter, count.offset + amount)

    return replace(form, index=moved(form.index), size=moved(form.size))
