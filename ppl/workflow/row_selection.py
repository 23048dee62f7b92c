"""Choosing rows of the data: by a predicate (`--where`), or a group at a time (`--by`)."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.builtin_functions import is_reduction
from ppl.bind.declarations import first_size, supplied_for
from ppl.bind.positional import indexings
from ppl.bind.shared_headers import lookup_tables, with_shared_headers
from ppl.data import Dataset, Supplied
from ppl.data.dataset import DataEntry
from ppl.data.pairing import require_rows_in_step
from ppl.errors import DataError, counted, describe
from ppl.graph.symbol_table import Entry, SymbolTable, base_name, indices_of, references
from ppl.syntax import tree
from ppl.workflow.lookups import choosing_column
from ppl.workflow.ode_starts import require_starts_kept
from ppl.workflow.row_identifiers import absent_numbers
from ppl.workflow.row_predicate import (
    UNDECIDED,
    RowPredicate,
    common_length,
    no_column,
    parse_predicate,
    require_distinct_spellings,
)


def where(dataset: Dataset, predicates: Sequence[str], symbols: SymbolTable) -> Dataset:
    """The rows for which every predicate holds, with a warning of those that cannot be judged."""
    all_rows = dataset = with_shared_headers(symbols, dataset)
    for text in predicates:
        node = parse_predicate(text)
        predicate = RowPredicate(node, dataset, symbols, all_rows)
        truth = predicate.truth(node)
        cautions = list(absent_numbers(node, all_rows, symbols))
        rows = np.flatnonzero(truth == 1)
        if not len(rows):
            raise DataError(f"none of the {len(truth):,} rows meets this condition", node.span)
        undecided = int((truth == UNDECIDED).sum())
        if undecided:
            message = f"left out {counted(undecided, 'row')} in which this reads a missing value"
            cautions.append(describe("warning", message, node.span))
        if cautions:
            dataset = replace(dataset, warnings=(*dataset.warnings, *cautions))
        choosers = list(predicate.columns.values())
        dataset = _ChosenTable(dataset, choosers, len(truth), symbols).subset(rows)
    require_starts_kept(all_rows, dataset, symbols)
    return dataset


def groups(
    dataset: Dataset, names: Sequence[str], symbols: SymbolTable
) -> Iterator[tuple[dict[str, str], Dataset]]:
    """For each combination of the columns' values that occurs, those values and their rows."""
    dataset = with_shared_headers(symbols, dataset)
    columns = []
    for name in names:
        column = choosing_column(name, dataset, symbols)
        if column is None:
            raise no_column(name, dataset)
        columns.append(column)
    count = common_length(columns, None)
    for column in columns:
        require_groups(column, symbols)
    table = _ChosenTable(dataset, columns, count, symbols)
    if not count:
        return
    codes = np.array([column.labels()[0] for column in columns])
    order = np.lexsort(codes[::-1])
    group_starts = np.flatnonzero(np.diff(codes[:, order]).any(0)) + 1
    for rows in np.split(order, group_starts):
        labels = [column.labels()[1][code] for column, code in zip(columns, codes[:, rows[0]])]
        yield dict(zip(names, labels)), table.subset(rows, share_labels=True)


def inputs_along(column: Supplied, dataset: Dataset, symbols: SymbolTable) -> list[str]:
    """The inputs that have a row for each row of the column."""
    return _ChosenTable(dataset, [column], common_length([column], None), symbols).cut


def require_groups(column: Supplied, symbols: SymbolTable) -> None:
    """It must give each row one label, and spell each label one way."""
    name = column.name
    codes = column.labels()[0]
    if codes.ndim != 1:
        raise DataError(f"`{name}` is not one column, so it cannot name the groups")
    if (codes < 0).any():
        raise DataError(
            f"`{name}` is missing ({column.place((int(codes.argmin()),))}), "
            "so the row has no group",
            hint=f"fill it in, or leave such rows out with --where 'not missing({name})'",
        )
    require_distinct_spellings([column], None, symbols, None)


class _ChosenTable:
    """The data whose rows are those of the choosing columns, and not just as many."""

    def __init__(
        self, dataset: Dataset, choosers: Sequence[Supplied], count: int, symbols: SymbolTable
    ) -> None:
        self.dataset = dataset
        self.count = count
        self.symbols = symbols
        self.choosers = [column for column in choosers if column.shape]
        self.lookups = lookup_tables(symbols, dataset) - {column.origin for column in choosers}

        inputs = self._inputs_as_long()
        in_table = self._surely_in_table(inputs)
        row_sizes = self._row_sizes(inputs, in_table)
        self.spared = {
            name
            for name in inputs.keys() - in_table
            if first_size(symbols.inputs[name]) not in {None, *row_sizes}
        }
        self.cut = [name for name in inputs if name not in self.spared | symbols.joined]
        require_rows_in_step(self.choosers, [inputs[name] for name in self.cut])
        self.picked_by_position = _picked_by_position(symbols, self.cut, row_sizes)
        self.supplied_sizes = [name for name in row_sizes if self._is_supplied_size(name)]

    def _inputs_as_long(self) -> dict[str, Supplied]:
        supplied = (supplied_for(item, self.dataset) for item in self.symbols.inputs.values())
        arrays = [array for array in supplied if array is not None and array.shape]
        as_long = {array.name: array for array in arrays if array.shape[0] == self.count}
        if not as_long:
            chooser = self.choosers[0]
            raise DataError(
                f"`{chooser.name}` ({chooser.origin}) has {counted(self.count, 'row')}, "
                "but no input of the model has, so it chooses nothing",
                notes=[f"`{x.name}` has {counted(x.shape[0], 'row')}" for x in arrays],
            )
        return as_long

    def _beside_choosers(self, inputs: Mapping[str, Supplied]) -> set[str]:
        origins = {column.origin for column in self.choosers}
        return {name for name, array in inputs.items() if array.origin in origins}

    def _surely_in_table(self, inputs: Mapping[str, Supplied]) -> set[str]:
        """The columns of a chooser's table, and the choosers that are inputs themselves."""
        choosing = {column.name for column in self.choosers} - self.symbols.joined
        beside = self._beside_choosers(inputs)
        return {name for name in beside if inputs[name].from_table or name in choosing}

    def _row_sizes(self, inputs: Mapping[str, Supplied], in_table: set[str]) -> set[str]:
        """The sizes that count the table's rows. An enum counts none."""
        nearest = in_table or self._beside_choosers(inputs) or set(inputs)
        declared = (first_size(self.symbols.inputs[x]) for x in nearest - self.symbols.joined)
        sizes = set(filter(None, declared))
        if len(sizes) > 1 and not in_table:
            name = self.choosers[0].name
            raise DataError(
                f"the rows of `{name}` could be those of {' or '.join(sorted(sizes))}",
                hint=f"declare it with its size, as in `data {name}[{min(sizes)}]`",
            )
        return sizes

    def _is_supplied_size(self, name: str) -> bool:
        supplied = self.dataset.find(name) if name in self.symbols.sizes else None
        return supplied is not None and not supplied.shape

    def subset(self, rows: np.ndarray, share_labels: bool = False) -> Dataset:
        """These rows. A supplied size that counts the rows follows them."""
        if self.picked_by_position and not np.array_equal(rows, np.arange(len(rows))):
            raise self._renumbered(*self.picked_by_position)
        labelled = [item.name for items in self.symbols.open_enums.values() for item in items]
        keep_labels = self.dataset.spellings(labelled if share_labels else ())
        joined = self.dataset.spellings(self.symbols.joined)
        spared = self.dataset.spellings(self.spared)
        row_numbers: dict[int, np.ndarray | None] = {}  # one copy for all of a table's columns

        def chosen(entry: DataEntry) -> DataEntry:
            array = entry.value
            if isinstance(array, DataError) or array.shape[:1] != (self.count,):
                return entry
            if entry.name in spared or (array.from_table and array.origin in self.lookups):
                return entry
            part = array.take(rows, entry.name in keep_labels, entry.name in joined)
            numbers = row_numbers.setdefault(id(array.rows), part.rows)
            return replace(entry, value=replace(part, rows=numbers))

        part = replace(self.dataset, entries=tuple(map(chosen, self.dataset.entries)))
        return part.with_values(dict.fromkeys(self.supplied_sizes, len(rows)), "the chosen rows")

    def _renumbered(self, array: str, picker: str) -> DataError:
        chooser = self.choosers[0]
        return DataError(
            f"choosing rows by `{chooser.name}` ({chooser.origin}) would renumber `{array}`, "
            f"from which `{picker}` picks by position",
            hint=f"match them by label: declare `data {picker}[N]: Id`, "
            f"and use Id as the size of `{array}` and of any other input from {chooser.origin}",
        )


def _picked_by_position(
    symbols: SymbolTable, cut: Collection[str], sizes: Collection[str]
) -> tuple[str, str] | None:
    """An array along the cut rows, and a column beside other outcomes that indexes it, if any.

    An index that is cut too is left alone, since it may count within each group.
    """
    outcome_sizes = {first_size(x) for x in symbols.inputs.values() if symbols.is_random(x.name)}
    along = _along_rows(symbols, cut, sizes)
    for array, axis, index in indexings(symbols):
        picker = symbols.inputs.get(base_name(index) or "")
        if axis or array not in along or picker is None or picker.name in cut:
            continue
        if picker.shape and first_size(picker) in outcome_sizes:
            return array, picker.name
    return None


def _along_rows(symbols: SymbolTable, cut: Collection[str], sizes: Collection[str]) -> set[str]:
    """The cut inputs, and the variables whose first axis follows their rows."""
    along = set(cut)
    while True:
        more = {
            name
            for name, entries in symbols.defined.items()
            if name not in along and any(_follows(entry, along, sizes) for entry in entries)
        }
        if not more:
            return along
        along |= more


def _follows(entry: Entry, along: Collection[str], sizes: Collection[str]) -> bool:
    """Whether it is `u[1..S] ~ ...`, `for s in 1..S: u[s] ~ ...` or `u = age - 20`."""
    assert entry.target is not None
    indices = indices_of(entry.target)
    if not indices:
        return _reads_elementwise(entry.value, along)
    ranges = {loop.name: loop.over for loop in entry.loops}
    extent = ranges.get(base_name(indices[0]) or "", indices[0])
    counters = {*sizes, *along}  # as in 1..S or 1..size(age)
    return isinstance(extent, tree.Range) and any(x.name in counters for x, _ in references(extent))


def _reads_elementwise(node: tree.Node, along: Collection[str]) -> bool:
    match node:
        case tree.Name():
            return node.name in along
        case tree.Binary(op="@"):
            return isinstance(node.left, tree.Name) and node.left.name in along
        case tree.Call() if is_reduction(node) or node.name == "size":
            return False
        case tree.Index() | tree.Comprehension() | tree.Inquiry():
            return False
    return any(_reads_elementwise(child, along) for child in node.children())
