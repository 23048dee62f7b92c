"""Choosing rows of the data: by a predicate (`--where`), or a group at a time (`--by`)."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.bind.enums import lookup_tables, with_shared_headers
from ppl.bind.inputs import supplied_for
from ppl.bind.label_rules import enum_line
from ppl.bind.problem import Problem, Structure
from ppl.data import Dataset, Labels, Supplied
from ppl.data.pairing import require_rows_in_step
from ppl.errors import DataError, Span, UsageError, describe, suggestion
from ppl.graph.symbol_table import SymbolTable, references
from ppl.results.digits import counted
from ppl.syntax import tree
from ppl.syntax.parser import parse_expression
from ppl.workflow.lookups import choosing_column

TEXT = "the text of the data"  # the enum of every label, under a name that no column has
UNDECIDED = 0.5  # Kleene's logic: `and` is min, `or` is max, and `not` is 1 - x


def where(dataset: Dataset, predicates: Sequence[str], symbols: SymbolTable) -> Dataset:
    """The rows for which every predicate holds, with a warning of those that cannot be judged."""
    dataset = with_shared_headers(symbols, dataset)
    for text in predicates:
        node = parse_expression(text, "--where")
        predicate = _Predicate(node, dataset, symbols)
        truth = predicate.truth(node)
        if not (truth == 1).any():
            raise DataError(f"none of the {len(truth):,} rows meets this condition", node.span)
        if undecided := int((truth == UNDECIDED).sum()):
            message = f"left out {counted(undecided, 'row')} in which this reads a missing value"
            warning = describe("warning", message, node.span)
            dataset = dataclasses.replace(dataset, warnings=(*dataset.warnings, warning))
        table = _Table(dataset, list(predicate.columns.values()), len(truth), symbols)
        dataset = table.subset(np.flatnonzero(truth == 1))
    return dataset


def groups(
    dataset: Dataset, names: Sequence[str], symbols: SymbolTable
) -> Iterator[tuple[dict[str, str], Dataset]]:
    """For each combination of the columns' values that occurs, those values and their rows."""
    dataset = with_shared_headers(symbols, dataset)
    columns = [
        choosing_column(name, dataset, symbols) or _no_column(name, dataset) for name in names
    ]
    count = _common_length(columns, None)
    codes, labels = zip(*(column.labels() for column in columns))
    for column, own in zip(columns, codes):
        if own.ndim != 1:
            raise DataError(f"`{column.name}` is not one column, so it cannot name the groups")
        if (own < 0).any():
            place, name = column.place((int(own.argmin()),)), column.name
            hint = f"fill it in, or leave such rows out with --where '{name} == {name}'"
            raise DataError(f"`{name}` is missing ({place}), so the row has no group", hint=hint)
    table = _Table(dataset, columns, count, symbols)
    order = np.lexsort(codes[::-1])
    changes = np.flatnonzero(np.diff(np.array(codes)[:, order]).any(0)) + 1
    for rows in np.split(order, changes) if count else ():
        key = {name: known[own[rows[0]]] for name, own, known in zip(names, codes, labels)}
        yield key, table.subset(rows, share_labels=True)


class _Table:
    """The inputs whose rows are those of the choosing columns, and not just as many."""

    def __init__(
        self, dataset: Dataset, columns: Sequence[Supplied], count: int, symbols: SymbolTable
    ) -> None:
        self.dataset, self.count = dataset, count
        self.labelled = [item.name for items in symbols.open_enums.values() for item in items]
        self.joined = symbols.joined
        self.lookups = lookup_tables(symbols, dataset) - {column.origin for column in columns}
        found = {name: supplied_for(item, dataset) for name, item in symbols.inputs.items()}
        alike = {n: x for n, x in found.items() if x is not None and x.shape[:1] == (count,)}
        chooser = next(column for column in columns if column.shape)
        if not alike:
            raise DataError(
                f"`{chooser.name}` ({chooser.origin}) has {counted(count, 'row')}, "
                "but no input of the model has, so it chooses nothing",
                notes=[
                    f"`{n}` has {counted(x.shape[0], 'row')}"
                    for n, x in found.items()
                    if x and x.shape
                ],
            )
        firsts = {name: (symbols.inputs[name].shape or [None])[0] for name in alike}
        sizes = {name: size.name for name, size in firsts.items() if isinstance(size, tree.Name)}
        beside = {n for n, x in alike.items() if x.origin in {c.origin for c in columns}}
        choosers = {column.name for column in columns} - self.joined
        surely = {n for n in beside if alike[n].from_table or n in choosers}
        own = {sizes[name] for name in surely or beside or alike if name in sizes}
        own -= {sizes[name] for name in self.joined & sizes.keys()}  # an enum counts no rows
        if len(own) > 1 and not surely:
            raise DataError(
                f"the rows of `{chooser.name}` could be those of {' or '.join(sorted(own))}",
                hint=f"declare it with its size, as in `data {chooser.name}[{min(own)}]`",
            )
        self.spared = [
            name for name, size in sizes.items() if size not in own and name not in surely
        ]
        cut = [x for name, x in alike.items() if name not in {*self.spared, *self.joined}]
        require_rows_in_step([column for column in columns if column.shape], cut)
        self.sizes = [
            n for n in own & symbols.sizes.keys() if (x := dataset.find(n)) and not x.shape
        ]

    def subset(self, rows: np.ndarray, share_labels: bool = False) -> Dataset:
        """A supplied size that counts the rows follows them."""
        labelled = self.labelled if share_labels else ()
        part = self.dataset.take(rows, self.count, self.spared, labelled, self.joined, self.lookups)
        return part.with_values(dict.fromkeys(self.sizes, len(rows)), "the chosen rows")


def _no_column(name: str, dataset: Dataset, span: Span | None = None) -> Supplied:
    names = dataset.names()
    listed = f"the data have {', '.join(names[:12])}" if names else "supply a table with --data"
    hint = suggestion(name, names) or listed
    raise UsageError(f"the data have no column `{name}`", span, hint=hint)


def _common_length(columns: Sequence[Supplied], span: Span | None) -> int:
    lengths = {column.name: column.shape[0] for column in columns if column.shape}
    if not lengths:
        raise UsageError("choosing rows needs a column of the data, and this names none", span)
    if len(set(lengths.values())) > 1:
        notes = [f"`{name}` has {counted(length, 'row')}" for name, length in lengths.items()]
        raise UsageError("these columns do not belong to one table", span, notes)
    return next(iter(lengths.values()))


class _Predicate:
    """The language's own expressions, on columns that the model need not declare."""

    def __init__(self, root: tree.Expression, dataset: Dataset, symbols: SymbolTable) -> None:
        self.symbols = symbols
        names = sorted((name for name, _ in references(root)), key=lambda name: name.span.start)
        found = {name.name: choosing_column(name.name, dataset, symbols) for name in names}
        self.columns = {name: column for name, column in found.items() if column is not None}
        quoted = {
            a.name
            for node in root.walk()
            if isinstance(node, tree.Binary)
            for a, b in ((node.left, node.right), (node.right, node.left))
            if isinstance(a, tree.Name) and (isinstance(b, tree.Label) or self._is_worded(a, b))
        }
        self.texts = {n: c.labels() for n, c in self.columns.items() if c.is_text or n in quoted}
        self.labels = sorted({label for _, labels in self.texts.values() for label in labels})
        for name in names:
            if name.name not in self.columns and name.name not in self.labels:
                if near := suggestion(name.name, self.labels):
                    raise UsageError(f"no row has the value `{name.name}`", name.span, hint=near)
                _no_column(name.name, dataset, name.span)
        self.count = _common_length(list(self.columns.values()), root.span)

    def _is_worded(self, name: tree.Name, other: tree.Node) -> bool:
        """Whether truth values, or numbers with value labels, are compared with a bare word."""
        column = self.columns.get(name.name)
        bare = isinstance(other, tree.Name) and other.name not in self.columns
        return bare and column is not None and (column.is_boolean or column.values is not None)

    def truth(self, node: tree.Expression) -> np.ndarray:
        match node:
            case tree.Binary(op="and"):
                return np.minimum(self.truth(node.left), self.truth(node.right))
            case tree.Binary(op="or"):
                return np.maximum(self.truth(node.left), self.truth(node.right))
            case tree.Unary(op="not"):
                return 1 - self.truth(node.operand)
        self._require_like_with_like(node)
        names = [name.name for name, _ in references(node) if name.name in self.columns]
        labels = self._order(node, names)
        values = {name: self._numbers(name, labels) for name in names}
        present = np.ones(self.count, bool)
        for column in values.values():
            present &= ~np.isnan(column).any(tuple(range(1, column.ndim)))
        truth = np.full(self.count, UNDECIDED)
        if present.any():
            kept = {name: x[present] if x.ndim else x for name, x in values.items()}
            truth[present] = self._evaluate(node, kept, labels, int(present.sum())) != 0
        return truth

    def _require_like_with_like(self, node: tree.Expression) -> None:
        """Text is held as its place among the labels, which must not pass for a number."""

        def is_text(side: tree.Node) -> bool:
            if isinstance(side, tree.Name):
                return side.name in self.texts or side.name not in self.columns
            return isinstance(side, tree.Label)

        sides = list(node.children())
        compares = isinstance(node, tree.Binary) and node.op in ("==", "!=", "<", "<=", ">", ">=")
        if not (compares and all(map(is_text, sides))):
            for name, _ in references(node):
                if name.name in self.columns and self.columns[name.name].is_text:
                    self.columns[name.name].numbers()  # raises, naming the cell that is text

    def _order(self, node: tree.Expression, names: Sequence[str]) -> Labels:
        """The labels that number the text: any will do, except under `<` and its kin."""
        worded = [name for name in names if name in self.texts]
        if not (worded and isinstance(node, tree.Binary) and node.op in ("<", "<=", ">", ">=")):
            return Labels(self.labels)
        parts = [self.texts[name][1] for name in worded]
        item = self.symbols.inputs.get(worded[0])
        enum = item.enum if item else None
        if enum in self.symbols.enums:
            parts.insert(0, Labels(self.symbols.enums[enum].labels))
        if not any(part.declared for part in parts):  # a date need not be one of the column's
            quoted = [side.label for side in node.children() if isinstance(side, tree.Label)]
            parts.append(Labels.found(quoted, "--where"))
        labels = Labels.merged(parts)
        if not labels.ordered:
            enum = enum or worded[0].title()
            raise UsageError(
                f"`{node.op}` needs an order, but the labels of `{worded[0]}` have none",
                node.span,
                hint=f"use == and `or`; or declare `data {worded[0]}[N]: {enum}`, and list them "
                f"all in their order: {enum_line(enum, labels)}",
            )
        return labels

    def _numbers(self, name: str, labels: Labels) -> np.ndarray:
        if name not in self.texts:
            return self.columns[name].numbers()
        numbers = self.columns[name].numbers_among(labels)
        return np.where(numbers == 0, np.nan, numbers)

    def _evaluate(
        self, node: tree.Expression, values: dict[str, np.ndarray], labels: Labels, count: int
    ) -> np.ndarray:
        declared: list[tree.Statement] = [tree.Data(node.span, name) for name in values]
        declared.append(tree.Enum(node.span, TEXT, tuple(labels)))
        structure = Structure(node.span.source, tuple(declared))
        result = (
            Problem(structure, Dataset.of_values(values.items(), "the data")).bind().numbers(node)
        )
        if result.shape not in ((), (count,)):
            raise UsageError("this must give one truth value for each row", node.span)
        return result
