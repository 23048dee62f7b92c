"""Which axes of a fitted model are one axis, read from how the program pairs their elements.

Equal lengths prove nothing: there may be as many coefficients as rows. Two axes are tied only if
an operation pairs them element by element, or if one loop runs along the whole of both.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from ppl.bind.binder import Binder
from ppl.bind.builtin_functions import is_reduction
from ppl.bind.builtin_solvers import SOLVERS
from ppl.bind.call_arguments import arguments
from ppl.bind.declarations import first_size
from ppl.bind.own_families import with_call_written
from ppl.distributions import FAMILIES
from ppl.graph.symbol_table import Entry, indices_of
from ppl.syntax import tree
from ppl.workflow.predict.call_inlining import CallInliner
from ppl.workflow.predict.program_axes import (
    FILLED,
    VECTOR_FAMILIES,
    AxisStep,
    Dim,
    Dims,
    Gather,
    Loop,
    ProgramAxes,
)
from ppl.workflow.predict.syntax_edits import (
    family_arguments,
    is_call_of,
    left_operands,
    operands,
    value_of_local,
)

Names = Mapping[str, Loop | list[Entry]]  # loop indices, and the temporaries of loops


class AxisAnalysis(ProgramAxes):
    """Walks the program once, and fills in the tables of `ProgramAxes`."""

    def __init__(self, fit: Binder) -> None:
        super().__init__(fit)
        self._calling: list[str] = []  # the `def`s being inlined, against recursion
        for item in self.symbols.inputs.values():
            self._declaration(item)
        for entry in self.symbols.entries:
            self._statement(entry)
        self._tie_columns()

    def _tie(self, one: Dim, other: Dim) -> None:
        """Make two axes one."""
        self.resizes.add_edges_from([(one, other), (other, one)])

    def _run_along(self, run: Hashable, dim: Dim) -> None:
        """Of the axes that one loop or slice runs along, those of one length are one axis."""
        if (length := self.length(dim)) is not None:
            self._tie(dim, (run, length))

    def _follow(self, dim: Dim, size: tree.Expression) -> None:
        """An axis is as long as `size` says."""
        counts = self._counts(size)
        self.resizes.add_edges_from((count, dim) for count in counts)
        size = self.meaning.get(size, size)
        is_plain = isinstance(size, tree.Name) or is_call_of(size, "size")
        if len(counts) == 1 and is_plain:
            self._tie(dim, *counts)

    def _counts(self, size: tree.Expression) -> set[Dim]:
        """The lengths that a number grows with."""
        size = self.meaning.get(size, size)
        match size:
            case tree.Name() if size in self.variables:
                is_array = bool(self.of[size])
                return set() if is_array else {size.name}
            case tree.Name() if size.name in self.fit.enums:
                return {size.name}
            case tree.Call(name="size"):
                return set(self.counted(size))
            case tree.Call() if is_reduction(size):
                self.computed[size] = self.names_in(size)
                return {size}
            case tree.Binary():
                return set().union(*map(self._counts, operands(size)))
            case tree.Call() | tree.Unary():
                return set().union(*(self._counts(x) for x in size.children() if x in self.of))
        return set()

    def _tie_columns(self) -> None:
        """Columns of one file have its rows, unless they are joined to an enum's labels."""
        for name, item in self.symbols.inputs.items():
            column = self.fit.dataset.find(name)
            is_joined = first_size(item) in self.fit.enums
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
            looped = [axis for loop in self.loops_in(index) for axis in self.of[loop.over][:1]]
            covered = [*looped, *self.of[index]]
            if not covered and not isinstance(index, tree.Everything):  # a start, as in `u[1] = 0`
                self.steps.append(AxisStep(dim, entry.target))
            if entry.name not in self.symbols.inputs and self.runs(index):
                self.resizes.add_edges_from((axis, dim) for axis in covered)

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
            self.of[node] = ()  # in case a temporary reads itself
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
                return self._binary(node, names)
            case tree.Comprehension():
                return self._comprehension(node, names)
            case tree.Inquiry():
                keywords = [keyword.value for keyword in node.model.keywords]
                for part in (*node.model.args, *keywords, *(given.value for given in node.given)):
                    self._visit(part, names)
                return ()
        shared = self._pair([self._visit(part, names) for part in node.children()])  # type: ignore[arg-type]
        return (node, *shared) if isinstance(node, tree.ListOf) else shared

    def _binary(self, node: tree.Binary, names: Names) -> Dims:
        for operand in left_operands(node):
            self._visit(operand, names)
        left = self.of[node.left]
        right = self._visit(node.right, names)
        if node.op != "@":
            return self._pair([left, right])
        self._pair([left[-1:], right[:1]])
        return (*left[:-1], *right[1:])

    def _comprehension(self, node: tree.Comprehension, names: Names) -> Dims:
        """It has its loop's axis; or, with a filter or several loops, one that follows theirs."""
        for clause in node.clauses:
            self._visit(clause.over, names)
            names = {**names, clause.name: clause}
            if clause.condition is not None:
                self._visit(clause.condition, names)
        self.resizes.add_edges_from((dim, node) for dim in self.ranges_of(node.clauses))
        first, *others = node.clauses
        is_plain = not others and first.condition is None
        listed = self.of[first.over] if is_plain else (node,)
        return (*listed, *self._visit(node.element, names))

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
        """`a..b` grows with `b`, unless `a` grows with it too. Only `1..N` is the axis of `N`."""
        self._visit(node.first, names)
        self._visit(node.last, names)
        counts = self._counts(node.last) - self._counts(node.first)
        self.resizes.add_edges_from((count, node) for count in counts)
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
                self.steps += [AxisStep(dim, node, run) for run in runs]
            if not runs:
                self.gathers += [Gather(dim, name) for name in self.columns_in(index)]
        return (*kept, *base[len(node.indices) :])

    def _call(self, node: tree.Call, names: Names) -> Dims:
        """The axes of a function's result, or of a draw from a distribution."""
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        shapes = [self._visit(arg, names) for arg in given]
        if node.name in self.symbols.functions:
            return self._call_of_def(node, names)
        if written := with_call_written(node, self.symbols.functions):
            self.meaning[node] = written
            return self._visit(written, names)
        if node.name in SOLVERS:
            own = dict(zip(SOLVERS[node.name], shapes[1:]))  # what it passes on gives it no axis
            return tuple(dim for name in ("times", "y0", "x0") for dim in own.get(name, ()))
        if node.name in FILLED:
            return self._filled(node)
        if node.name in FAMILIES:
            return self._distribution(node)
        if is_reduction(node) or node.name in ("size", "logdet"):
            return ()
        match node.name, shapes:
            case "transpose", [shape]:
                return shape[::-1]
            case "outer", [left, right]:
                return left + right
            case "diag", [shape]:
                return shape * 2 if len(shape) == 1 else shape[:1]
            case "solve", [matrix, right]:
                self._pair([matrix[:1], matrix[1:], right[:1]])
                return right
            case "kron", [left, right]:
                return tuple(self._made_of(node, *axis) for axis in enumerate(zip(left, right)))
            case "concat", [_, _, *_]:
                joined = self._made_of(node, 0, [shape[0] for shape in shapes if shape])
                return (joined, *self._pair([shape[1:] for shape in shapes]))
            case "concat", [()]:
                return (node,)
            case "cumsum", [shape]:
                self.steps += [AxisStep(dim, node) for dim in shape]
        return self._pair(shapes)

    def _made_of(self, node: tree.Call, place: int, parts: Sequence[Dim]) -> Dim:
        """A new axis, whose length follows from those of others."""
        dim = (node, "axis", place)
        self.resizes.add_edges_from((part, dim) for part in parts)
        return dim

    def _filled(self, node: tree.Call) -> Dims:
        """`ones(N, K)`, `zeros(N)` and `eye(N)` make axes of their own."""
        dims = tuple((node, "axis", place) for place in range(len(node.args)))
        for dim, size in zip(dims, node.args):
            self._follow(dim, size)
        return dims * 2 if node.name == "eye" else dims

    def _distribution(self, node: tree.Call) -> Dims:
        given = family_arguments(node)
        shapes = [self.of[given[name]] for name in given if name not in FAMILIES[node.name].vectors]
        if node.name in VECTOR_FAMILIES:  # every axis of every parameter is the vector's
            vector = self._pair([(dim,) for shape in shapes for dim in shape])
            return vector * 2 if node.name == "Wishart" else vector
        if node.name in ("Mixture", "Race"):  # the first axis of its components only lists them
            return shapes[-1][1:]
        return self._pair(shapes) if FAMILIES[node.name].elementwise else ()

    def _call_of_def(self, node: tree.Call, names: Names) -> Dims:
        """A call of a `def` means its body, with the arguments written in."""
        function = self.symbols.functions[node.name]
        if node.name in self._calling:
            return ()
        given = arguments(node, function.parameters, ())
        inliner = CallInliner(self.symbols, self.of, len(self.meaning))
        self.meaning[node] = inliner.inlined(function.body, given)
        self._calling.append(node.name)
        shape = self._visit(self.meaning[node], names)
        self._calling.pop()
        return shape
