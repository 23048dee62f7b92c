"""Which axes of a fitted model are one axis, read from how the program pairs their elements.

Equal lengths prove nothing: there may be as many coefficients as rows. Two axes are tied only if
an operation pairs them element by element, or if one loop runs along the whole of both.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import networkx as nx

from ppl.bind.binder import Binder
from ppl.bind.builtin_functions import is_reduction
from ppl.bind.call_arguments import arguments
from ppl.distributions import FAMILIES
from ppl.graph.symbol_table import Entry, indices_of
from ppl.syntax import tree
from ppl.workflow.predict.call_inlining import CallInliner
from ppl.workflow.predict.syntax_edits import left_operands, value_of_local

Dim = Hashable  # an axis of a variable or of an expression, or a number that counts one
Dims = tuple[Dim, ...]
Loop = tree.For | tree.Clause
Names = Mapping[str, Loop | list[Entry]]  # loop indices, and the temporaries of loops

FILLED = ("ones", "zeros", "eye")  # their arguments are lengths
VECTOR_FAMILIES = ("Dirichlet", "Multinomial", "MvNormal", "Wishart")


class AxisAnalysis:
    """`of` gives the axes of every expression in the program."""

    def __init__(self, fit: Binder) -> None:
        self.fit = fit
        self.symbols = fit.symbols
        self.sets = nx.DiGraph()  # an edge from each length to those that follow from it
        self.of: dict[tree.Expression, Dims] = {}
        self.meaning: dict[tree.Expression, tree.Expression] = {}  # of temporaries and `def` calls
        self.loop: dict[tree.Expression, Loop] = {}  # of each use of a loop's index
        self.variables: set[tree.Expression] = set()  # the names that are variables of the model
        self.gathers: list[tuple[Dim, str]] = []  # an axis, and an input whose values index it
        self.stepped: set[Dim] = set()  # axes along which an element's place matters
        self.slides: list[tuple[Dim, tree.Expression]] = []  # an axis, and t's range in x[t - 1]
        self.computed: dict[Dim, set[str]] = {}  # lengths such as max(g), and what they read
        self._lengths: dict[Dim, int] = {}
        self._calling: list[str] = []
        for item in self.symbols.inputs.values():
            self._declaration(item)
        for entry in self.symbols.entries:
            self._statement(entry)
        self._tie_columns()

    def dims(self, name: str) -> Dims:
        """The axes of a variable."""
        if name in self.fit.bound.variables:
            shape = self.fit.bound.variables[name].shape
        else:  # an input that is never read can still set a size
            supplied = self.fit.dataset.find(name)
            shape = () if supplied is None else supplied.shape
        self._lengths |= {(name, axis): length for axis, length in enumerate(shape)}
        declared = self.symbols.inputs[name].shape if name in self.symbols.inputs else None
        return tuple((name, axis) for axis in range(len(declared or shape)))

    def length(self, dim: Dim) -> int | None:
        """In the fit."""
        if not isinstance(dim, str):
            return self._lengths.get(dim)
        if dim in self.fit.enums:
            return len(self.fit.enums[dim])
        stored = self.fit.bound.variables.get(dim)
        if stored is None:
            return self.fit.inputs.size(dim) if dim in self.fit.inputs.sizes else None
        return int(stored.known[0]) if float(stored.known[0]).is_integer() else None

    def following(self, dims: Iterable[Dim]) -> set[Dim]:
        """These lengths, and all that change with them."""
        start = set(dims)
        return start.union(*(nx.descendants(self.sets, dim) for dim in start if dim in self.sets))

    def same(self, dim: Dim) -> set[Dim]:
        """The axes that are this one, and the sizes that count it."""
        setters = nx.ancestors(self.sets, dim) if dim in self.sets else set()
        return {dim} | (self.following([dim]) & setters)

    def parts(self, root: tree.Node) -> Iterator[tree.Node]:
        """Every node of an expression, through temporaries and `def` calls."""
        pending = [root]
        seen = set()
        while pending:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                yield node
                pending += [self.meaning[node]] if node in self.meaning else node.children()

    def loops_in(self, root: tree.Node) -> set[Loop]:
        """The loops around an expression whose index it reads."""
        parts = list(self.parts(root))
        return {self.loop[part] for part in parts if part in self.loop}.difference(parts)

    def names_in(self, root: tree.Node) -> set[str]:
        """The model's variables that an expression reads."""
        return {part.name for part in self.parts(root) if part in self.variables}  # type: ignore[attr-defined]

    def _tie(self, one: Dim, other: Dim) -> None:
        """Make two axes one."""
        self.sets.add_edges_from([(one, other), (other, one)])

    def _run_along(self, run: Hashable, dim: Dim) -> None:
        """Of the axes that one loop or slice runs along, those of one length are one axis."""
        if (length := self.length(dim)) is not None:
            self._tie(dim, (run, length))

    def _follow(self, dim: Dim, size: tree.Expression) -> None:
        """An axis is as long as `size` says."""
        counts = self._counts(size)
        self.sets.add_edges_from((count, dim) for count in counts)
        size = self.meaning.get(size, size)
        is_plain = isinstance(size, tree.Name) or getattr(size, "name", None) == "size"
        if len(counts) == 1 and is_plain:
            self._tie(dim, *counts)

    def _counts(self, size: tree.Expression) -> set[Dim]:
        """The lengths that a number grows with."""
        size = self.meaning.get(size, size)
        match size:
            case tree.Name() if size in self.variables or size.name in self.fit.enums:
                return set() if size in self.variables and self.of[size] else {size.name}
            case tree.Call(name="size"):
                return set(self.counted(size))
            case tree.Call() if is_reduction(size):
                self.computed[size] = self.names_in(size)
                return {size}
            case tree.Binary():
                sides = [x.right if isinstance(x, tree.Binary) else x for x in left_operands(size)]
                return set().union(*map(self._counts, [*sides, size.right]))
            case tree.Call() | tree.Unary():
                return set().union(*(self._counts(x) for x in size.children() if x in self.of))
        return set()

    def counted(self, size: tree.Call) -> Dims:
        """The axes that a call of `size` measures."""
        dims = self.of[size.args[0]]
        if len(size.args) == 1:
            return dims
        axis = size.args[1]
        return dims[int(axis.value) - 1 :][:1] if isinstance(axis, tree.Number) else ()

    def _tie_columns(self) -> None:
        """Columns of one file have its rows, unless they are joined to an enum's labels."""
        for name, item in self.symbols.inputs.items():
            column = self.fit.dataset.find(name)
            first_size = item.shape[0] if item.shape else None
            is_joined = isinstance(first_size, tree.Name) and first_size.name in self.fit.enums
            if column is not None and column.from_table and self.dims(name) and not is_joined:
                self._run_along(("table", column.origin), (name, 0))

    def _declaration(self, item: tree.Data) -> None:
        for dim, size in zip(self.dims(item.name), item.shape or ()):
            self._visit(size, {})
            self._follow(dim, size)
        if item.default is not None:
            self._visit(item.default, {})
            if not self.dims(item.name) and self.fit.dataset.find(item.name) is None:
                self._follow(item.name, item.default)

    def _statement(self, entry: Entry) -> None:
        """Tie the two sides, and note the axes that the loops give to the variable."""
        names = self._inside(entry)
        value = self._visit(entry.value, names)
        if entry.target is None:
            return
        target = self._visit(entry.target, names)
        if len(target) == len(value):
            self._pair([target, value])
        if entry.name is None or not isinstance(entry.node, tree.Sample | tree.Assign):
            return
        dims = self.dims(entry.name)
        if not dims and isinstance(entry.node, tree.Assign):
            self._follow(entry.name, entry.value)
        for dim, index in zip(dims, indices_of(entry.target)):
            runs = [self.of[loop.over][:1] for loop in self.loops_in(index)] + [self.of[index]]
            if not any(runs) and not isinstance(index, tree.Everything):
                self.stepped.add(dim)
            if entry.name not in self.symbols.inputs and self.runs(index):
                self.sets.add_edges_from((run, dim) for some in runs for run in some)

    def _inside(self, entry: Entry) -> Names:
        """The indices and locals that a statement can see."""
        names: dict[str, Loop | list[Entry]] = {}
        for item in entry.context:
            if isinstance(item, tree.For):
                self._visit(item.over, names)
                names |= {item.name: item, **self.symbols.locals.get(item, {})}
            else:
                self._visit(item.node.condition, names)
        return names

    def _visit(self, node: tree.Expression, names: Names) -> Dims:
        if node not in self.of:
            self.of[node] = ()
            self.of[node] = self._shape(node, names)
        return self.of[node]

    def _shape(self, node: tree.Expression, names: Names) -> Dims:
        """An expression's axes. Working them out ties those that it pairs."""
        match node:
            case tree.Name():
                return self._name(node, names)
            case tree.Index():
                return self._index(node, names)
            case tree.Range():
                return self._range(node, names)
            case tree.Call():
                return self._call(node, names)
            case tree.Binary():
                left = [self._visit(x, names) for x in left_operands(node)][-1]
                right = self._visit(node.right, names)
                if node.op != "@":
                    return self._pair([left, right])
                self._pair([left[-1:], right[:1]])
                return (*left[:-1], *right[1:])
            case tree.Comprehension():
                for clause in node.clauses:
                    self._visit(clause.over, names)
                    names = {**names, clause.name: clause}
                    if clause.condition is not None:
                        self._visit(clause.condition, names)
                self.sets.add_edges_from((d, node) for c in node.clauses for d in self.of[c.over])
                is_unfiltered = len(node.clauses) == 1 and node.clauses[0].condition is None
                length = self.of[node.clauses[0].over] if is_unfiltered else (node,)
                return (*length, *self._visit(node.element, names))
            case tree.Inquiry():
                keywords = [keyword.value for keyword in node.model.keywords]
                for part in (*node.model.args, *keywords, *(given.value for given in node.given)):
                    self._visit(part, names)
                return ()
        shared = self._pair([self._visit(part, names) for part in node.children()])  # type: ignore[arg-type]
        return (node, *shared) if isinstance(node, tree.ListOf) else shared

    def _pair(self, shapes: Sequence[Dims]) -> Dims:
        """Arrays that are combined element by element."""
        first = max(shapes, key=len, default=())
        for other in shapes:
            if len(other) == len(first):
                for one, another in zip(first, other):
                    self._tie(one, another)
        return first

    def _name(self, node: tree.Name, names: Names) -> Dims:
        meaning = names.get(node.name)
        if isinstance(meaning, list):
            for entry in meaning:
                self._visit(entry.value, self._inside(entry))
            self.meaning[node] = value_of_local(meaning)
            return self._visit(self.meaning[node], names)
        if meaning is not None:
            self.loop[node] = meaning
            return ()
        if node.name in self.symbols.names:
            self.variables.add(node)
            return self.dims(node.name)
        return (node.name,) if node.name in self.fit.enums else ()

    def _range(self, node: tree.Range, names: Names) -> Dims:
        self._visit(node.first, names)
        self._visit(node.last, names)
        counts = self._counts(node.last) - self._counts(node.first)
        self.sets.add_edges_from((count, node) for count in counts)
        for count in counts:
            self._run_along(node, count)
        if isinstance(node.first, tree.Number) and node.first.value == 1:
            self._follow(node, node.last)
        return (node,)

    def _index(self, node: tree.Index, names: Names) -> Dims:
        """The axes that are left. A loop's index ties its axis; a column's gathers from it."""
        base = self._visit(node.base, names)
        kept = list[Dim]()
        shapes = [self._visit(index, names) for index in node.indices]
        for dim, index, index_dims in zip(base, node.indices, shapes):
            kept += [dim] if isinstance(index, tree.Everything) else index_dims
            runs = self.runs(index)
            for run in runs:
                self._run_along(run, dim)
                if isinstance(run, tree.Name) and run.name in self.fit.enums:
                    self._run_along(run, run.name)
            if runs and index not in self.loop and self.loops_in(index):
                self.slides += [(dim, run) for run in runs]
            if not runs:
                self.gathers += [(dim, name) for name in self.columns_in(index)]
        return (*kept, *base[len(node.indices) :])

    def runs(self, index: tree.Expression) -> list[tree.Expression]:
        """The ranges that an index steps through, as in x[t], x[t - 1] and x[2..T]."""
        index = self.meaning.get(index, index)
        if index in self.loop:
            over = self.loop[index].over
            return [over] if self.runs(over) else []
        if isinstance(index, tree.Binary) and index.op in ("+", "-"):
            return self.runs(index.left) + self.runs(index.right)
        is_enum = isinstance(index, tree.Name) and index.name in self.fit.enums
        return [index] if is_enum or isinstance(index, tree.Range) else []

    def columns_in(self, index: tree.Expression) -> list[str]:
        """The arrays that an index reads, as `g` in `a[g[i]]`."""
        return [name for name in sorted(self.names_in(index)) if self.dims(name)]

    def _call(self, node: tree.Call, names: Names) -> Dims:
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        shapes = [self._visit(arg, names) for arg in given]
        if node.name in self.symbols.functions:
            return self._call_of_def(node, names) or ()
        if node.name in FILLED:
            dims: Dims = tuple((node, "axis", place) for place in range(len(given)))
            for dim, size in zip(dims, given):
                self._follow(dim, size)
            return dims * 2 if node.name == "eye" else dims
        if node.name in VECTOR_FAMILIES:
            dims = tuple(dim for shape in shapes for dim in shape)
            return self._pair([(dim,) for dim in dims]) * (2 if node.name == "Wishart" else 1)
        if is_reduction(node) or node.name == "size":
            return ()
        match node.name, shapes:
            case "Mixture", [_, [_, *component]]:
                return tuple(component)
            case "transpose", [shape]:
                return shape[::-1]
            case "outer", [left, right]:
                return left + right
            case "diag", [shape]:
                return shape * 2 if len(shape) == 1 else shape[:1]
            case "cumsum", [shape]:
                self.stepped.update(shape)
        is_own_shape = node.name in FAMILIES and not FAMILIES[node.name].elementwise
        return () if is_own_shape else self._pair(shapes)

    def _call_of_def(self, node: tree.Call, names: Names) -> Dims | None:
        """A call of a `def` means its body, with the arguments written in."""
        function = self.symbols.functions[node.name]
        if node.name in self._calling:
            return None
        given = arguments(node, function.parameters, ())
        inliner = CallInliner(self.symbols, self.of, len(self.meaning))
        self.meaning[node] = inliner.inlined(function.body, given)
        self._calling.append(node.name)
        shape = self._visit(self.meaning[node], names)
        self._calling.pop()
        return shape
