"""A number that `--where` looks for, as in `subject != 77`, and that no row has."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.bind.written_labels import literal
from ppl.data import Dataset, Labels, Supplied
from ppl.data.cell_text import MAX_EXACT_INTEGER, numeral
from ppl.errors import UsageError, describe
from ppl.graph.symbol_table import SymbolTable
from ppl.syntax import tree


def absent_numbers(root: tree.Expression, dataset: Dataset, symbols: SymbolTable) -> Iterator[str]:
    """The warnings about such numbers. A column of integers may hold identifiers or measurements.

    Among labels such a number is an error, as a misspelt word is, so there it raises UsageError.
    """
    for name, number in _equalities(root):
        column = dataset.find(name.name)
        value = numeral(literal(number) or "")
        if column is None or value is None or not column.is_numeric or _has(column, number, value):
            continue
        message = f"no row has the value {number.span.text} in `{name.name}`"
        item = symbols.inputs.get(name.name)
        enum = item.enum if item is not None else None
        if enum is None:
            if _could_be_identifier(column, value):
                yield describe("warning", message, number.span)
        elif enum not in symbols.enums or value not in _codes(symbols.enums[enum]):
            notes = [f"it holds labels of {enum}: {column.labels()[1].listing()}"]
            hint = "correct the number, or leave this comparison out"
            raise UsageError(message, number.span, notes, hint)


def _equalities(root: tree.Expression) -> Iterator[tuple[tree.Name, tree.Expression]]:
    """Each name beside `==` or `!=`, and the other side."""
    for node in root.walk():
        if isinstance(node, tree.Binary) and node.op in ("==", "!="):
            for side, other in ((node.left, node.right), (node.right, node.left)):
                if isinstance(side, tree.Name):
                    yield side, other


def _has(column: Supplied, number: tree.Expression, value: float) -> bool:
    """Whether a cell, or a factor's unused level, is this number."""
    if abs(value) >= MAX_EXACT_INTEGER:  # only the digits tell such integers apart
        return column.labels()[1].number(number.span.text) is not None
    return value in column.numbers() or value in map(numeral, column.levels or ())


def _codes(enum: tree.Enum) -> list[float | None]:
    """The numbers that a cell may hold: the labels themselves, or the positions of words."""
    are_words = all(numeral(label) is None for label in enum.labels)
    return list(map(numeral, Labels.counting(len(enum.labels)) if are_words else enum.labels))


def _could_be_identifier(column: Supplied, value: float) -> bool:
    """0 and negative numbers are codes for a failed trial, which good data may well lack."""
    numbers = np.append(column.numbers(), value)
    return value > 0 and np.array_equal(numbers, np.floor(numbers), equal_nan=True)
