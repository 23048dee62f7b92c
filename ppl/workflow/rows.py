"""Choosing rows of the data: by a predicate (`--where`), or a group at a time (`--by`)."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.data import Dataset, Supplied
from ppl.errors import DataError, Span, UsageError, describe, suggestion
from ppl.graph.outline import Outline, references
from ppl.problem import Problem, Structure
from ppl.results.digits import counted
from ppl.syntax import tree
from ppl.syntax.parser import parse_expression

TEXT = "the text of the data"  # the enum of every label, under a name that no column has
UNDECIDED = 0.5  # Kleene's logic: `and` is min, `or` is max, and `not` is 1 - x


def where(dataset: Dataset, predicates: Sequence[str], outline: Outline) -> Dataset:
    """The rows for which every predicate holds, with a warning of those that cannot be judged."""
    for text in predicates:
        node = parse_expression(text, "--where")
        predicate = _Predicate(node, dataset)
        truth = predicate.truth(node)
        if not (truth == 1).any():
            raise DataError(f"none of the {len(truth):,} rows meets this condition", node.span)
        if undecided := int((truth == UNDECIDED).sum()):
            message = f"left out {counted(undecided, 'row')} in which this reads a missing value"
            warning = describe("warning", message, node.span)
            dataset = dataclasses.replace(dataset, warnings=(*dataset.warnings, warning))
        dataset = subset(dataset, np.flatnonzero(truth == 1), len(truth), outline)
    return dataset


def groups(
    dataset: Dataset, names: Sequence[str], outline: Outline
) -> Iterator[tuple[dict[str, str], Dataset]]:
    """For each combination of the columns' values that occurs, those values and their rows."""
    columns = [dataset.find(name) or _no_column(name, dataset) for name in names]
    count = _common_length(columns, None)
    codes, labels = zip(*(column.labels() for column in columns))
    for column, own in zip(columns, codes):
        if own.ndim != 1:
            raise DataError(f"`{column.name}` is not one column, so it cannot name the groups")
        if (own < 0).any():
            place, name = column.place((int(own.argmin()),)), column.name
            hint = f"fill it in, or leave such rows out with --where '{name} == {name}'"
            raise DataError(f"`{name}` is missing ({place}), so the row has no group", hint=hint)
    order = np.lexsort(codes[::-1])
    changes = np.flatnonzero(np.diff(np.array(codes)[:, order]).any(0)) + 1
    for rows in np.split(order, changes) if count else ():
        key = {name: known[own[rows[0]]] for name, own, known in zip(names, codes, labels)}
        yield key, subset(dataset, rows, count, outline)


def subset(dataset: Dataset, rows: np.ndarray, count: int, outline: Outline) -> Dataset:
    """Some of a table's `count` rows. A supplied size that counts the rows follows them."""
    resized = {}
    for name, users in outline.sizes.items():
        size = dataset.find(name)
        if size is not None and size.shape == ():
            arrays = (dataset.find(item.name) for item, axis in users if axis == 0)
            if any(array is not None and array.shape[:1] == (count,) for array in arrays):
                resized[name] = len(rows)
    return dataset.take(rows, count).with_values(resized, "the chosen rows")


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

    def __init__(self, root: tree.Expression, dataset: Dataset) -> None:
        names = sorted((name for name, _ in references(root)), key=lambda name: name.span.start)
        found = {name.name: dataset.find(name.name) for name in names}
        self.columns = {name: column for name, column in found.items() if column is not None}
        quoted = {
            a.name
            for node in root.walk()
            if isinstance(node, tree.Binary)
            for a, b in ((node.left, node.right), (node.right, node.left))
            if isinstance(a, tree.Name) and isinstance(b, tree.Label)
        }
        self.texts = {n: c.labels() for n, c in self.columns.items() if c.is_text or n in quoted}
        self.labels = sorted({label for _, labels in self.texts.values() for label in labels})
        for name in names:
            if name.name not in self.columns and name.name not in self.labels:
                if near := suggestion(name.name, self.labels):
                    raise UsageError(f"no row has the value `{name.name}`", name.span, hint=near)
                _no_column(name.name, dataset, name.span)
        self.count = _common_length(list(self.columns.values()), root.span)

    def truth(self, node: tree.Expression) -> np.ndarray:
        match node:
            case tree.Binary(op="and"):
                return np.minimum(self.truth(node.left), self.truth(node.right))
            case tree.Binary(op="or"):
                return np.maximum(self.truth(node.left), self.truth(node.right))
            case tree.Unary(op="not"):
                return 1 - self.truth(node.operand)
        self._require_like_with_like(node)
        values = {
            n.name: self._numbers(n.name) for n, _ in references(node) if n.name in self.columns
        }
        present = np.ones(self.count, bool)
        for column in values.values():
            present &= ~np.isnan(column).any(tuple(range(1, column.ndim)))
        truth = np.full(self.count, UNDECIDED)
        if present.any():
            kept = {name: x[present] if x.ndim else x for name, x in values.items()}
            truth[present] = self._evaluate(node, kept, int(present.sum())) != 0
        return truth

    def _require_like_with_like(self, node: tree.Expression) -> None:
        """Text is held as its place in the alphabet, which must not pass for a number."""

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

    def _numbers(self, name: str) -> np.ndarray:
        if name not in self.texts:
            return self.columns[name].numbers()
        codes, labels = self.texts[name]
        places = {label: place for place, label in enumerate(self.labels, 1)}
        return np.array([*(places[label] for label in labels), np.nan])[codes]

    def _evaluate(
        self, node: tree.Expression, values: dict[str, np.ndarray], count: int
    ) -> np.ndarray:
        declared: list[tree.Statement] = [tree.Data(node.span, name) for name in values]
        declared.append(tree.Enum(node.span, TEXT, tuple(self.labels)))
        structure = Structure(node.span.source, tuple(declared))
        result = (
            Problem(structure, Dataset.of_values(values.items(), "the data")).bind().numbers(node)
        )
        if result.shape not in ((), (count,)):
            raise UsageError("this must give one truth value for each row", node.span)
        return result
