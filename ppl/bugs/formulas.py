"""Pieces of ppl, written as text and placed at a span of the user's file."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ppl.bugs.vocabulary import HELPERS
from ppl.errors import Span
from ppl.syntax import tree
from ppl.syntax.parser import parse_expression, parse_program

_parsed = functools.cache(parse_expression)


def formula(text: str, span: Span, /, **parts: tree.Expression) -> tree.Expression:
    """The expression `text`, with `parts` in place of their names."""
    return _placed(_parsed(text), span, parts)


def _placed(node: tree.Node, span: Span, parts: Mapping[str, tree.Expression]) -> Any:
    if isinstance(node, tree.Name) and node.name in parts:
        return parts[node.name]
    return rebuilt(node, lambda child: _placed(child, span, parts), span=span)


def rebuilt(node: Any, change: Callable[[Any], tree.Node], **fields: Any) -> Any:
    """A copy of a node with each child changed."""
    for field in dataclasses.fields(node)[1:]:
        value = getattr(node, field.name)
        if isinstance(value, tree.Node):
            fields[field.name] = change(value)
        elif isinstance(value, tuple):
            fields[field.name] = tuple(change(x) if isinstance(x, tree.Node) else x for x in value)
    return dataclasses.replace(node, **fields)


def helpers_for(statements: Iterable[tree.Node]) -> list[tree.Statement]:
    """The definitions that these statements call. A fault in one is shown at its first use."""
    definitions: dict[str, tree.Statement] = {}
    pending = list(statements)
    for statement in pending:
        for node in statement.walk():
            if (
                isinstance(node, tree.Call)
                and node.name in HELPERS
                and node.name not in definitions
            ):
                (definition,) = parse_program(HELPERS[node.name]).statements
                definitions[node.name] = _placed(definition, node.span, {})
                pending.append(definitions[node.name])
    return [definitions[name] for name in HELPERS if name in definitions]
