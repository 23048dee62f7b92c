"""New inputs for a fitted model: what they replace, and which latent variables belong to rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ppl.data import Dataset
from ppl.data.dataset import Entry as DataEntry
from ppl.errors import DataError, suggestion
from ppl.graph.binding import Binder
from ppl.graph.outline import Entry, indices_of, references
from ppl.graph.stored import Stored
from ppl.results.variable import Axis
from ppl.syntax import tree


def extents(entry: Entry) -> list[tree.Expression]:
    """What each index of a statement's target runs over."""
    loops = {loop.name: loop.over for loop in entry.loops}
    found = []
    for index in indices_of(entry.target) if entry.target else ():
        looped = (loops[name.name] for name, _ in references(index) if name.name in loops)
        found.append(next(looped, index))
    return found


class NewInputs:
    """The rows of a model are the first axes of what it observes."""

    def __init__(self, fitted: Dataset, old: Binder, data: Dataset) -> None:
        self.old, self.outline, self.fitted, self.data = old, old.outline, fitted, data
        names = dict.fromkeys([*self.outline.inputs, *self.outline.sizes])
        self.supplied = {name for name in names if data.find(name) is not None}
        if not self.supplied:
            hints = (suggestion(name, names) for name in data.names())
            hint = next(filter(None, hints), f"its inputs are {', '.join(names) or 'none'}")
            raise DataError("the new data supply none of the model's inputs", hint=hint)
        self.tables = [self._table(name) for name in self._outcomes()]
        stale = {name for table in self.tables if table & self.supplied for name in table}
        found = {n: data.find(n) or (None if n in stale else fitted.find(n)) for n in names}
        self.dataset = Dataset(tuple(DataEntry(n, x) for n, x in found.items() if x is not None))
        self.dataset = self.dataset.with_values(dict(self._counts()), "the new data")

    def _counts(self) -> Iterator[tuple[str, int]]:
        """A plain input that ends the loop over the rows, as in BUGS, counts the new rows."""
        variables = self.old.bound.variables
        for table in self.tables:
            columns = filter(None, map(self.data.find, sorted(table & self.supplied)))
            lengths = [column.shape[0] for column in columns if column.shape]
            rows = {variables[n].shape[0] for n in table if n in variables and variables[n].axes}
            for name in (
                (table & self.outline.inputs.keys()) - self.supplied - self.outline.sizes.keys()
            ):
                count = variables.get(name)
                if lengths and count is not None and not count.axes and count.known[0] in rows:
                    yield name, lengths[0]

    def _outcomes(self) -> Iterator[str]:
        names = list(self.old.bound.observed)
        for entry in self.outline.entries:
            if entry.name is None and entry.target is not None:  # such as log(y) ~ ...
                names += [name.name for name, _ in references(entry.target)]
        for name in names:
            stored = self.old.bound.variables.get(name)
            if stored is not None and stored.axes and not stored.axes[0].labels:
                yield name

    def _table(self, outcome: str) -> set[str]:
        """The inputs that share an outcome's rows, and the sizes that count those."""
        variables = self.old.bound.variables
        rows = variables[outcome].axes[0]
        runs = (extents(entry)[:1] for entry in self.outline.defined.get(outcome, ()))
        ends = (run.last for first in runs for run in first if isinstance(run, tree.Range))
        sizes = {end.name for end in ends if isinstance(end, tree.Name)}
        sizes |= {rows.name} if rows.name else set()
        columns = {
            name
            for name in self.outline.inputs
            for axis in self._axes(name)[:1]
            if axis.name in sizes or (None in (axis.name, rows.name) and axis.size == rows.size)
        }
        return {outcome, *sizes, *columns}

    def _axes(self, name: str) -> Sequence[Axis]:
        """Of an input. One that is never read was not bound, but it can still set a size."""
        if name in self.old.bound.variables:
            return self.old.bound.variables[name].axes
        declared, found = self.outline.inputs[name].shape, self.fitted.find(name)
        shape = () if found is None else found.shape
        if declared and isinstance(declared[0], tree.Name):
            return [Axis(shape[0] if shape else 0, declared[0].name)]
        return [Axis(size) for size in shape]

    def is_per_row(self, latent: Stored) -> bool:
        """Decided by how the variable is written, since new rows may be as many as the old."""
        of_rows = set().union(*self.tables)
        variables = self.old.bound.variables
        counts = {variables[n].shape[0] for n in of_rows if n in variables and variables[n].axes}
        for entry in self.outline.defined[latent.name]:
            written = extents(entry)
            if any(self._counts_rows(run, of_rows) for run in written):
                return True
            implied = latent.axes[len(written) :]  # by the shape of the distribution
            if any(axis.name in of_rows for axis in implied):
                return True
            if implied and not written and implied[0].name is None and implied[0].size in counts:
                return self._reads_rows(entry, of_rows, set())
        return False

    def _counts_rows(self, root: tree.Expression, of_rows: set[str]) -> bool:
        """`1..N` and `1..size(y)` do; `1..max(group)` does not."""
        for node in root.walk():
            if isinstance(node, tree.Call) and node.name == "size" and len(node.args) == 1:
                if getattr(node.args[0], "name", None) in of_rows:
                    return True
            elif isinstance(node, tree.Name) and node.name in self.old.bound.variables:
                scalar = not self.old.bound.variables[node.name].axes
                aliases = (entry.value for entry in self.outline.defined.get(node.name, ()))
                if scalar and (
                    node.name in of_rows or any(self._counts_rows(a, of_rows) for a in aliases)
                ):
                    return True
        return False

    def _reads_rows(self, entry: Entry, of_rows: set[str], seen: set[str]) -> bool:
        names = {name.name for name, _ in self.outline.reads(entry)} - seen
        seen |= names
        parents = (parent for name in names for parent in self.outline.defined.get(name, ()))
        return bool(names & of_rows) or any(self._reads_rows(p, of_rows, seen) for p in parents)

    def enums(self) -> list[tree.Enum]:
        """Labels that came from the fitted data keep their places, and new ones follow them."""
        indexed = {
            size.name
            for name in self.supplied & set(self.outline.inputs)
            for size in self.outline.inputs[name].shape or ()
            if isinstance(size, tree.Name)
        }
        declared = []
        for enum, items in self.outline.open_enums.items():
            if enum not in indexed:  # else a new array is laid out by the new labels alone
                columns = filter(None, (self.data.find(item.name) for item in items))
                added = (label for column in columns for label in column.labels()[1])
                labels = tuple(dict.fromkeys([*self.old.enums[enum], *added]))
                declared.append(tree.Enum(items[0].span, enum, labels))
        return declared
