"""Evidence, interventions and queries that come with a call, as statements of the program."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.errors import Error, Source, Span, UsageError
from ppl.syntax import tree
from ppl.syntax.parser import parse_expression, parse_target


def _whole(name: str, text: str) -> Span:
    return Span(Source(name, text), 0, len(text))


def target(text: str, option: str, names: Collection[str]) -> tree.Expression:
    """A variable or element. A name that would need backticks in a file needs none here."""
    name, bracket, rest = text.strip().partition("[")
    if text.strip() in names:
        return tree.Name(_whole(option, text), text.strip())
    return parse_target(
        f"`{name}`[{rest}" if bracket and name in names and not name.isidentifier() else text,
        option,
    )


def _value(value: Any, option: str) -> tree.Expression:
    if isinstance(value, str):
        try:
            return parse_expression(value, option)
        except Error:
            return tree.Label(_whole(option, value), None, value.strip())
    if np.ndim(value):
        return tree.ListOf(_whole(option, "[...]"), tuple(_value(item, option) for item in value))
    value = np.asarray(value).item()
    if not isinstance(value, bool | int | float) or value != value:
        raise UsageError(f"{option} takes numbers, truth values and labels, not {value!r}")
    return tree.Number(_whole(option, str(value).lower()), value)


def as_list(items: str | Iterable[str] | None) -> list[str]:
    return [] if items is None else [items] if isinstance(items, str) else list(items)


def statements(
    names: Collection[str],
    given: Mapping[str, Any] | None,
    do: Mapping[str, Any] | None,
    conditions: Sequence[str],
) -> list[tree.Statement]:
    found: list[tree.Statement] = []
    for kind, option, values in ((tree.Observe, "--given", given), (tree.Do, "--do", do)):
        for text, value in (values or {}).items():
            node = target(text, option, names)
            found.append(kind(node.span, node, _value(value, option)))
    for text in conditions:
        predicate = parse_expression(text, "--condition")
        found.append(tree.Condition(predicate.span, predicate))
    return found


def without(body: Sequence[tree.Statement], kinds: tuple[type, ...]) -> tuple[tree.Statement, ...]:
    """The statements but those of some kinds, inside loops and branches too."""
    kept: list[tree.Statement] = []
    for node in body:
        if isinstance(node, tree.For):
            node = dataclasses.replace(node, body=without(node.body, kinds))
        elif isinstance(node, tree.If):
            node = dataclasses.replace(
                node, then=without(node.then, kinds), otherwise=without(node.otherwise, kinds)
            )
        if not isinstance(node, kinds):
            kept.append(node)
    return tuple(kept)
