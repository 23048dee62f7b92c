"""The axes of a program's variables and expressions, as `axis_analysis` finds them.

They form a directed graph, together with the numbers that count them. An edge from `a` to `b`
says that `b` changes length when `a` does, as `2..N` does with `N`. Axes with a path each way are
one axis. So in

    data x[N], y[N], g[N]
    for i in 1..N: y[i] ~ Normal(a[g[i]] + b * x[i], 1)

`N`, `1..N` and the axes of `x`, `y` and `g` are one, and `g` *gathers* from the axis of `a`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import networkx as nx

from ppl.bind.binder import Binder
from ppl.syntax import tree
from ppl.workflow.predict.name_dependencies import with_descendants
from ppl.workflow.predict.syntax_edits import is_call_of

Dim = Hashable  # an axis of a variable or of an expression, or a number that counts one
Dims = tuple[Dim, ...]
Loop = tree.For | tree.Clause

FILLED = ("ones", "zeros", "eye")  # their arguments are lengths
CORRELATED = {"MvNormal": "mean", "MvStudentT": "loc"}  # each with the name of its centre
VECTOR_FAMILIES = (*CORRELATED, "Dirichlet", "Multinomial", "Wishart")


class Gather(NamedTuple):
    """In `a[g[i]]`, the values of the column `g` index the axis of `a`."""

    axis: Dim
    column: str


class AxisStep(NamedTuple):
    """Where the order along an axis matters: in `x[t - 1]`, `cumsum(x)` or a start `u[1] = 0`."""

    axis: Dim
    node: tree.Expression
    over: tree.Expression | None = None  # the range of the loop, for a lag


class ProgramAxes:
    """`of` gives the axes of every expression in the program."""

    def __init__(self, fit: Binder) -> None:
        self.fit = fit
        self.symbols = fit.symbols
        self.resizes = nx.DiGraph()  # an edge from each length to those that follow from it
        self.of: dict[tree.Expression, Dims] = {}
        self.meaning: dict[tree.Expression, tree.Expression] = {}  # of temporaries and `def` calls
        self.loop: dict[tree.Expression, Loop] = {}  # of each use of a loop's index
        self.variables: set[tree.Expression] = set()  # the names that are variables of the model
        self.gathers: list[Gather] = []
        self.steps: list[AxisStep] = []
        self.computed: dict[Dim, set[str]] = {}  # lengths such as max(g), and what they read
        self._lengths: dict[Dim, int] = {}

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
        return start | with_descendants(self.resizes, filter(self.resizes.has_node, start))

    def same(self, dim: Dim) -> set[Dim]:
        """The axes that are this one, and the sizes that count it."""
        if dim not in self.resizes:
            return {dim}
        return {dim} | (nx.descendants(self.resizes, dim) & nx.ancestors(self.resizes, dim))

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
        names = (part for part in self.parts(root) if isinstance(part, tree.Name))
        return {name.name for name in names if name in self.variables}

    def ranges_of(self, loops: Iterable[Loop]) -> list[Dim]:
        """The axes that some loops run along."""
        return [dim for loop in loops for dim in self.of[loop.over]]

    def counted(self, size: tree.Call) -> Dims:
        """The axes that a call of `size` measures."""
        dims = self.of[size.args[0]]
        if len(size.args) == 1:
            return dims
        axis = size.args[1]
        if not isinstance(axis, tree.Number):
            return ()
        return dims[int(axis.value) - 1 : int(axis.value)]

    def vectors(self) -> set[str]:
        """The variables whose elements are drawn together."""
        return {
            entry.name
            for entry in self.symbols.entries
            if entry.name is not None
            and any(is_call_of(part, "ICAR", *VECTOR_FAMILIES) for part in self.parts(entry.value))
        }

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
        """The arrays that an index reads, as `g` in `a[g[i]]`. `size(g)` reads no value."""
        parts = list(self.parts(index))
        measured = {part.args[0] for part in parts if is_call_of(part, "size")}
        read = (x for x in parts if x in self.variables and x not in measured)
        return sorted({x.name for x in read if isinstance(x, tree.Name) and self.dims(x.name)})
