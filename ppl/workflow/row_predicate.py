"""The condition of `--where`: the language's own expressions, on any columns of the data.

A row that reads a missing value is undecided, by Kleene's logic: with false as 0, undecided as
1/2 and true as 1, `and` is min, `or` is max, and `not x` is 1 - x.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence

import numpy as np

from ppl.bind.declarations import listed_names
from ppl.bind.enums import lookalike_error
from ppl.bind.missing_cells import tested_in
from ppl.bind.problem import Problem, Structure
from ppl.bind.written_dates import require_written_days
from ppl.bind.written_labels import enum_line, literal
from ppl.data import Dataset, Labels, Supplied
from ppl.data.cell_text import MAX_EXACT_INTEGER, days
from ppl.data.labels import lookalikes
from ppl.data.serial_dates import require_one_epoch
from ppl.data.supplied import enum_name
from ppl.errors import Span, UsageError, counted, suggestion
from ppl.graph.symbol_table import SymbolTable, references
from ppl.syntax import tree
from ppl.syntax.parser import parse_expression
from ppl.workflow.lookups import choosing_column

UNDECIDED = 0.5  # the truth of a test on a blank: between 0 and 1, so `not` keeps it

_EQUALITIES = {"==": operator.eq, "!=": operator.ne}
_COMPARISONS = _EQUALITIES | {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_QUOTED_OR_DATE = re.compile(
    r'"[^"]*"|`[^`]*`|(?<![\w.])(?P<date>\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?)(?![\w.])'
)


def parse_predicate(text: str) -> tree.Expression:
    """A text value may be written bare, so 2024-03-11 is a date and no subtraction."""
    quoted = _QUOTED_OR_DATE.sub(lambda match: f'"{match[0]}"' if match["date"] else match[0], text)
    return parse_expression(quoted, "--where")


def no_column(name: str, dataset: Dataset, span: Span | None = None) -> UsageError:
    names = dataset.names()
    listed = f"the data have {listed_names(names)}" if names else "supply a table with --data"
    hint = suggestion(name, names) or listed
    return UsageError(f"the data have no column `{name}`", span, hint=hint)


def common_length(columns: Sequence[Supplied], span: Span | None) -> int:
    lengths = {column.name: column.shape[0] for column in columns if column.shape}
    if not lengths:
        raise UsageError("choosing rows needs a column of the data, and this names none", span)
    if len(set(lengths.values())) > 1:
        notes = [f"`{name}` has {counted(length, 'row')}" for name, length in lengths.items()]
        raise UsageError("these columns do not belong to one table", span, notes)
    return next(iter(lengths.values()))


def require_distinct_spellings(
    columns: Sequence[Supplied], written: Labels | None, symbols: SymbolTable, span: Span | None
) -> None:
    """`Practice` must not pass for a label of its own beside `practice`.

    Where the user has `written` the labels to look for, only their lookalikes matter.
    """
    in_use = dict.fromkeys(label for column in columns for label in column.labels_in_use())
    told_apart = [set(enum.labels) for enum in symbols.enums.values()]
    if written is not None:
        told_apart.append(set(written))
    for group in lookalikes(in_use):
        matters = written is None or any(map(written.number, group))
        if matters and not any(labels.issuperset(group) for labels in told_apart):
            raise lookalike_error(_enum_of(columns[0], symbols), group, columns, span)


def _enum_of(column: Supplied, symbols: SymbolTable) -> str:
    """As declared, or else a name to propose."""
    item = symbols.inputs.get(column.name)
    return item.enum if item is not None and item.enum else enum_name(column.name)


class RowPredicate:
    """One condition, and the columns that it reads. Any other name in it is a label.

    `all_rows` are the data before earlier conditions left any out.
    """

    def __init__(
        self, root: tree.Expression, dataset: Dataset, symbols: SymbolTable, all_rows: Dataset
    ) -> None:
        self.dataset = dataset
        self.all_rows = all_rows
        self.symbols = symbols
        self.columns: dict[str, Supplied] = {}
        names = _names_in(root)
        for name in names:
            column = choosing_column(name.name, dataset, symbols)
            if column is not None:
                self.columns[name.name] = column
        if names and not self.columns:
            raise no_column(names[0].name, dataset, names[0].span)
        self.count = common_length(list(self.columns.values()), root.span)
        texts = (self._label_text(node) for node in root.walk())
        self.written = Labels(dict.fromkeys(text for text in texts if text is not None))

    def truth(self, node: tree.Expression) -> np.ndarray:
        """For each row: 0, 1 or UNDECIDED."""
        match node:
            case tree.Binary(op="and"):
                return np.minimum(self.truth(node.left), self.truth(node.right))
            case tree.Binary(op="or"):
                return np.maximum(self.truth(node.left), self.truth(node.right))
            case tree.Unary(op="not"):
                return 1 - self.truth(node.operand)
            case tree.Binary() if self._compares_labels(node):
                return self._truth_of_labels(node)
        return self._truth_of_numbers(node)

    def _column(self, node: tree.Node) -> Supplied | None:
        return self.columns.get(node.name) if isinstance(node, tree.Name) else None

    def _label_text(self, node: tree.Node) -> str | None:
        """Of a label, in quotes or bare."""
        if isinstance(node, tree.Name) and node.name not in self.columns:
            return node.name
        return node.label if isinstance(node, tree.Label) else None

    def _compares_labels(self, node: tree.Binary) -> bool:
        sides = (node.left, node.right)
        columns = list(filter(None, map(self._column, sides)))
        if node.op not in _COMPARISONS or not columns:
            return False
        others = [side for side in sides if self._column(side) is None]
        if others and isinstance(others[0], tree.Label):
            return True
        if others and isinstance(others[0], tree.Name):
            return _has_words(columns[0])
        if not others and all(column.is_text for column in columns):
            return True
        is_simple = not others or literal(others[0]) is not None
        return node.op in _EQUALITIES and is_simple and any(map(_holds_long_identifiers, columns))

    def _truth_of_labels(self, node: tree.Binary) -> np.ndarray:
        sides = (node.left, node.right)
        columns = list(dict.fromkeys(filter(None, map(self._column, sides))))
        if len(columns) > 1:
            require_distinct_spellings(columns, None, self.symbols, node.span)
        elif any(self._column(side) is None for side in sides):
            require_distinct_spellings(columns, self.written, self.symbols, node.span)
        if node.op in _EQUALITIES:
            uncut = (self.all_rows.find(column.name) or column for column in columns)
            labels = Labels(dict.fromkeys(x for y in (*columns, *uncut) for x in y.labels()[1]))
        else:
            labels = self._ordered_labels(node, columns)
        left, right = (self._label_numbers(side, labels) for side in sides)
        self._require_one_for_each_row(node, left, right)
        truth = np.where((left == 0) | (right == 0), UNDECIDED, _COMPARISONS[node.op](left, right))
        return np.broadcast_to(truth, self.count)

    def _ordered_labels(self, node: tree.Binary, columns: Sequence[Supplied]) -> Labels:
        """The labels in the order that `<` and its kin go by."""
        parts = [column.labels()[1] for column in columns]
        item = self.symbols.inputs.get(columns[0].name)
        if item is not None and item.enum in self.symbols.enums:
            parts.insert(0, Labels(self.symbols.enums[item.enum].labels))
        if not any(part.declared for part in parts):  # a date need not be one of the column's
            quoted = [side.label for side in node.children() if isinstance(side, tree.Label)]
            parts.append(Labels.found(quoted, "--where"))
        labels = Labels.merged(parts)
        if not labels.ordered:
            name = columns[0].name
            has_date = any(days(self._label_text(x) or "") is not None for x in node.children())
            if has_date and columns[0].is_numeric and not columns[0].is_dates:
                raise UsageError(
                    f"`{name}` holds numbers, which cannot be compared with a date",
                    node.span,
                    hint="if they are a spreadsheet's serial numbers, save them as year-month-day",
                )
            enum = _enum_of(columns[0], self.symbols)
            raise UsageError(
                f"`{node.op}` needs an order, but the labels of `{name}` have none",
                node.span,
                hint=f"use == and `or`; or declare `data {name}[N]: {enum}`, and list them "
                f"all in their order: {enum_line(enum, labels)}",
            )
        return labels

    def _label_numbers(self, side: tree.Expression, labels: Labels) -> np.ndarray:
        """One side of a comparison as numbers among the labels, with 0 where it is missing."""
        column = self._column(side)
        if column is not None:
            return column.numbers_among(labels)
        text = self._label_text(side)
        if text is None:  # a long identifier, which `absent_numbers` looks for
            return np.array(labels.number(side.span.text) or len(labels) + 1)
        if labels.number(text):
            return np.array(labels.number(text))
        hint = suggestion(text, labels)
        if hint is None and isinstance(side, tree.Name) and suggestion(text, self.dataset.names()):
            raise no_column(text, self.dataset, side.span)
        notes = [f"it is no label of this column, which holds {labels.listing()}"]
        raise UsageError(f"no row has the value `{text}`", side.span, notes, hint)

    def _truth_of_numbers(self, node: tree.Expression) -> np.ndarray:
        values: dict[str, np.ndarray] = {}
        present = np.ones(self.count, bool)
        tested = tested_in([node])
        for name in _names_in(node):
            if name.name not in self.columns:
                raise no_column(name.name, self.dataset, name.span)
            column = self.columns[name.name]
            if name in tested:  # only its blanks matter, so it may hold text
                values.setdefault(name.name, np.where(column.labels()[0] < 0, np.nan, 0.0))
            else:
                numbers = values[name.name] = column.numbers()
                present &= ~np.isnan(numbers).any(tuple(range(1, numbers.ndim)))
        self._require_no_other_date(node)
        truth = np.full(self.count, UNDECIDED)
        if present.any():
            complete = {name: x[present] if x.ndim else x for name, x in values.items()}
            result = _evaluate(node, complete)
            self._require_one_for_each_row(node, result, count=int(present.sum()))
            truth[present] = result != 0
        return truth

    def _require_no_other_date(self, node: tree.Expression) -> None:
        """Beside a column of dates, 11/03/2024 is not meant as arithmetic, nor 2024 as days."""
        if not isinstance(node, tree.Binary) or node.op not in _COMPARISONS:
            return
        for side, other in ((node.left, node.right), (node.right, node.left)):
            column = self._column(side)
            if column is not None and column.is_dates:
                require_one_epoch(column, self._column(other))
                hint = "write it as year-month-day, such as 2024-03-01"
                require_written_days(other, column, UsageError, hint)

    def _require_one_for_each_row(
        self, node: tree.Expression, *arrays: np.ndarray, count: int | None = None
    ) -> None:
        if any(array.shape not in ((), (count or self.count,)) for array in arrays):
            raise UsageError("this must give one truth value for each row", node.span)


def _names_in(node: tree.Expression) -> list[tree.Name]:
    """In the order in which they are written."""
    return sorted((name for name, _ in references(node)), key=lambda name: name.span.start)


def _has_words(column: Supplied) -> bool:
    """Whether it holds text, truth values, or numbers with value labels."""
    return column.is_text or column.is_boolean or column.values is not None


def _holds_long_identifiers(column: Supplied) -> bool:
    """Whether it holds integers that are too long for floats to tell apart."""
    if not column.is_numeric or not (np.abs(column.numbers()) >= MAX_EXACT_INTEGER).any():
        return False
    return all(map(str.isdecimal, column.labels()[1]))


def _evaluate(node: tree.Expression, values: dict[str, np.ndarray]) -> np.ndarray:
    """As the one expression of a program whose inputs are these values."""
    declarations = tuple(tree.Data(node.span, name) for name in values)
    structure = Structure(node.span.source, declarations)
    problem = Problem(structure, Dataset.of_values(values.items(), "the data"))
    return problem.bind().branch().numbers(node)
