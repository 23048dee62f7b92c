"""A date in the text of a program, where 2024-03-11 would be a subtraction that gives 2010."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ppl.data import Labels
from ppl.data.cell_text import days
from ppl.errors import ModelError, Span
from ppl.syntax import tree

_YEAR = r"(?:19|20)\d\d"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"  # or a month, since either may come first
# Numbers that run together as a date does. Nobody writes such arithmetic without spaces.
_DATE = re.compile(
    rf"(?<![\w.])(?:{_YEAR}([-/]){_DAY}\1{_DAY}|{_DAY}([-/]){_DAY}\2{_YEAR}|{_YEAR}-0[1-9])"
    r"(?!\.?\d)"
)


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


def _has_dates(labels: Labels) -> bool:
    return any(days(label) is not None for label in labels)


def _hint(text: str, dated: Mapping[str, Labels]) -> str:
    """`dated` holds the enums whose labels are dates."""
    count = days(text)
    example = "2024-03-11" if count is None else text
    hint = f"declare `data cutoff`, and supply it with --set cutoff={example}"
    if count is not None:
        hint = f"a date counts days since 1970-01-01, so write {count:g}; or {hint}"
    if not dated:
        return hint
    enum, labels = next(iter(dated.items()))
    label = text if labels.number(text) else labels[0]
    return f'write a label of {enum} in quotes, as in "{label}"; beside plain dates, {hint}'
