"""A date in the text of a program, where 2024-03-11 would be a subtraction that gives 2010."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import numpy as np

from ppl.bind.name_checks import with_locals
from ppl.data import Dataset, Labels
from ppl.data.cell_text import days
from ppl.data.serial_dates import EPOCH, mistaken_for_days, require_one_epoch
from ppl.data.supplied import Supplied
from ppl.errors import Error, ModelError, Span
from ppl.graph.symbol_table import Branch, SymbolTable
from ppl.syntax import tree

_YEAR = r"(?:19|20)\d\d"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"  # or a month, since either may come first
# 2000-1 and 10/2000 may well be arithmetic, so those are refused only beside dates.
_MONTH = rf"{_YEAR}-1[0-2]|{_YEAR}[-/]0[1-9]|0[1-9][-/]{_YEAR}"
# Numbers that run together as a date does. Nobody writes such arithmetic without spaces.
_DATE = re.compile(
    rf"(?<![\w.])(?:{_YEAR}([-/]){_DAY}\1{_DAY}|{_DAY}([-/]){_DAY}\2{_YEAR}|{_MONTH})(?!\.?\d)"
)
_RUN_TOGETHER = re.compile(rf"{_YEAR}(?:[-/]\d\d?)+|(?:\d\d?[-/])+{_YEAR}|\d\d?([-/])\d\d?\1\d\d")
_DIFFERENCES = ("-", "<", "<=", ">", ">=", "==", "!=")
_CENTRES = ("min", "max", "mean")  # of dates, each is a date


def require_no_date(root: tree.Node, enums: Mapping[str, Labels]) -> None:
    """A date may stand only as a label: in quotes, or as the whole value of `observe` or `do`."""
    source = root.span.source
    dates = list(_DATE.finditer(source.text, root.span.start, root.span.end))
    if not dates:
        return
    dated = {enum: labels for enum, labels in enums.items() if _has_dates(labels)}
    value = root.value.span.text if isinstance(root, tree.Observe | tree.Do) else None
    # The pattern also finds dates in comments, and in names that backticks quote.
    number_starts = {node.span.start for node in root.walk() if isinstance(node, tree.Number)}
    for date in dates:
        is_label = date[0] == value and any(labels.number(date[0]) for labels in enums.values())
        if date.start() in number_starts and not is_label:
            raise ModelError(
                f"`{date[0]}` looks like a date, but here it would be arithmetic",
                Span(source, *date.span()),
                ["if arithmetic is meant, put spaces round the signs"],
                _hint(date[0], dated),
            )
    for node in root.walk():
        if isinstance(node, tree.Label) and days(node.label) is not None and not dated:
            message = f"`{node.label}` is no label, since no enum has dates"
            raise ModelError(message, node.span, hint=_hint(node.label, dated))


def require_days_beside_dates(symbols: SymbolTable, dataset: Dataset) -> None:
    """What an input of dates is compared with, or differs from, must count days too."""

    def supplied(node: tree.Node) -> Supplied | None:
        item = symbols.inputs.get(node.name) if isinstance(node, tree.Name) else None
        return None if item is None or item.enum else dataset.find(item.name)

    for node in _differences(symbols):
        left, right = (_source(side, symbols, dataset) for side in node.children())
        for side, other in ((left, right), (right, left)):
            if (dates := supplied(side)) is not None and dates.is_dates:
                require_one_epoch(dates, supplied(other))
                require_written_days(other, dates, ModelError, _hint(other.span.text, {}))


def require_written_days(node: tree.Node, dates: Supplied, error: type[Error], hint: str) -> None:
    """Beside dates, neither 2024 nor 10/2024 is meant as a number of days."""
    text = node.span.text
    is_mistaken = bool(_RUN_TOGETHER.fullmatch(text))
    if isinstance(node, tree.Number):
        is_mistaken = bool(mistaken_for_days(np.array([node.value], float), dates.numbers()))
    if is_mistaken:
        message = f"`{dates.name}` holds dates, and `{text}` is not an ISO date"
        raise error(message, node.span, [EPOCH], hint)


def _differences(symbols: SymbolTable) -> Iterator[tree.Binary]:
    """The program's comparisons and subtractions."""
    for entry in with_locals(symbols):
        tests = (item.node.condition for item in entry.context if isinstance(item, Branch))
        for root in (entry.node, *tests):
            binaries = (node for node in root.walk() if isinstance(node, tree.Binary))
            yield from (node for node in binaries if node.op in _DIFFERENCES)


def _source(node: tree.Node, symbols: SymbolTable, dataset: Dataset) -> tree.Node:
    """The input or the constant whose values an expression has: `day` for `max(day[1..t])`."""
    seen = set()
    while node not in seen:
        seen.add(node)
        if isinstance(node, tree.Index):
            node = node.base
        elif isinstance(node, tree.Call) and node.name in _CENTRES and len(node.args) == 1:
            node = node.args[0]
        elif isinstance(node, tree.Name) and node.name in symbols.inputs:
            default = symbols.inputs[node.name].default
            node = default if default and dataset.find(node.name) is None else node
        elif isinstance(node, tree.Name):
            entries = symbols.defined.get(node.name, ())
            if len(entries) == 1 and isinstance(entries[0].node, tree.Assign):
                node = entries[0].value
    return node


def _has_dates(labels: Labels) -> bool:
    return any(days(label) is not None for label in labels)


def _hint(text: str, dated: Mapping[str, Labels]) -> str:
    """`dated` holds the enums whose labels are dates."""
    count = days(text)
    example = "2024-03-11" if count is None else text
    hint = f"declare `data cutoff`, and supply it with --set cutoff={example}"
    if count is not None:
        hint = f"{EPOCH}, so write {count:g}; or {hint}"
    if not dated:
        return hint
    enum, labels = next(iter(dated.items()))
    label = text if labels.number(text) else labels[0]
    return f'write a label of {enum} in quotes, as in "{label}"; beside plain dates, {hint}'
