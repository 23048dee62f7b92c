"""What a call asks to have reported: variables, elements, expressions, and `name = expression`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from ppl.bind.call_options import target
from ppl.errors import ModelError, UsageError
from ppl.graph.symbol_table import SymbolTable, base_name, references
from ppl.syntax import tree
from ppl.syntax.parser import parse_expression

_DEFINITION = re.compile(r"\s*([^\W\d]\w*|`[^`]+`)\s*=(?!=)(.*)", re.DOTALL)
_PIECE = re.compile(r"""`[^`]*`|"[^"]*"|.""", re.DOTALL)  # a quoted text, or one character


class Quantity(NamedTuple):
    """`value` is a variable or elements of one, unless the quantity is new."""

    name: str  # the one that it was given, or else its text
    value: tree.Expression
    is_new: bool

    @property
    def target(self) -> tree.Expression:
        return tree.Name(self.value.span, self.name) if self.is_new else self.value

    @property
    def definition(self) -> tree.Assign:
        return tree.Assign(self.value.span, tree.Name(self.value.span, self.name), self.value)


def quantities(texts: Iterable[str], option: str, symbols: SymbolTable) -> list[Quantity]:
    """Each text is one, or several with commas between them."""
    asked: dict[str, Quantity] = {}
    for text in texts:
        if not isinstance(text, str):
            raise UsageError(f"expected a name or an expression, as text, and found {text!r}")
        for part in _parts(text, symbols.names):
            quantity = _quantity(part, option, symbols)
            first = asked.setdefault(quantity.name, quantity)
            if first.value.span.text != quantity.value.span.text:
                raise UsageError(f"{option} gives two meanings to `{quantity.name}`")
    return list(asked.values())


def _parts(text: str, names: Collection[str]) -> Iterator[str]:
    """Split at the commas that are outside brackets and quotes, unless the whole is a name."""
    parts = [""]
    depth = 0
    for piece in [text] if text.strip() in names else _PIECE.findall(text):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        if piece == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += piece
    yield from [part.strip() for part in parts if part.strip()] or [text]


def _quantity(text: str, option: str, symbols: SymbolTable) -> Quantity:
    with contextlib.suppress(ModelError):
        node = target(text, option, symbols.names)
        if base_name(node) is not None:
            return Quantity(text, node, is_new=False)
    named = _DEFINITION.fullmatch(text)
    if named is None:
        return Quantity(text, parse_expression(text, option), is_new=True)
    name = named[1].strip("`")
    value = parse_expression(named[2].strip(), option)
    if any(_is_defined_as(entry.node, value) for entry in symbols.defined.get(name, ())):
        return Quantity(name, tree.Name(value.span, name), is_new=False)
    if name in _names_in_use(symbols):
        hint = f"choose another name; to test it, write `{name} == ...`"
        raise UsageError(f"`{name}` already has a meaning in the model", hint=hint)
    return Quantity(name, value, is_new=True)


def _is_defined_as(statement: tree.Statement, value: tree.Expression) -> bool:
    """Whether an earlier query gave the same definition."""
    if not isinstance(statement, tree.Assign) or not statement.span.source.asked:
        return False
    return statement.value.span.text == value.span.text


def _names_in_use(symbols: SymbolTable) -> set[str]:
    """With the labels that statements read, which a variable of the same name would hide."""
    read = (name.name for entry in symbols.entries for name, _ in symbols.reads(entry))
    return {*symbols.names, *symbols.enums, *symbols.open_enums, *read}


def self_contained(asked: Iterable[Quantity], symbols: SymbolTable) -> list[Quantity]:
    """With each use of an earlier one's name replaced by its expression."""
    written: list[Quantity] = []
    for quantity in asked:
        earlier = {each.name: each.value for each in written if each.is_new}
        reads = (name for name, _ in references(quantity.value, symbols.models))
        meant = {name: earlier[name.name] for name in reads if name.name in earlier}
        if meant:
            quantity = Quantity(quantity.name, _substituted(quantity.value, meant), is_new=True)
        written.append(quantity)
    return written


def _substituted(
    node: tree.Expression, meant: Mapping[tree.Name, tree.Expression]
) -> tree.Expression:
    if isinstance(node, tree.Name):
        return meant.get(node, node)
    return tree.rebuilt(node, lambda child: _substituted(child, meant))
