"""ppl text to a syntax tree."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import lark
from lark.exceptions import UnexpectedToken

from ppl.errors import Error, LimitError, ModelError, Source, raise_together
from ppl.syntax import tree
from ppl.syntax.lalr import load_parser
from ppl.syntax.lexer import Lexer, Piece
from ppl.syntax.syntax_hints import syntax_error
from ppl.syntax.tree_builder import MAX_TREE_DEPTH, TreeBuilder, too_deep
from ppl.text import unify_newlines

if TYPE_CHECKING:
    from lark.parsers.lalr_interactive_parser import InteractiveParser

MAX_CHARACTERS = 10_000_000  # a longer text holds data, which belong in a file of their own
MAX_STACK_DEPTH = 5 * MAX_TREE_DEPTH  # no level of the tree waits on more than a few symbols
MAX_TOKENS_AFTER_ERROR = 50_000  # how far to look for more errors
MAX_ERRORS = 10  # shown at once; later ones often follow from the first
DECLARED = ("NAME", "NUMBER", "STRING", "NEWLINE", "INDENT", "DEDENT", "$END")


def parse_program(text: str, name: str = "<model>") -> tree.Program:
    source = checked_source(text, name)
    return tree.Program(source, _parse(source, "program"))


def parse_expression(text: str, name: str = "<expression>") -> tree.Expression:
    return _parse(checked_source(text, name, asked=True), "lone_expression")


def parse_target(text: str, name: str = "<name>") -> tree.Expression:
    """A Name or an Index."""
    return _parse(checked_source(text, name, asked=True), "lone_target")


def checked_source(text: str, name: str, asked: bool = False) -> Source:
    if len(text) > MAX_CHARACTERS:
        raise LimitError(
            f"{name} is longer than the {MAX_CHARACTERS // 10**6} MB that a model may be",
            hint="keep data in a file of their own, and declare them with `data`",
        )
    return Source(name, unify_newlines(text), asked)


class _SuppliedTokens(lark.lexer.Lexer):
    """Spares lark building a lexer of its own: tokens are fed to the parser one by one."""

    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, *state: object) -> Iterator[lark.Token]:
        return iter(())


@functools.cache
def _grammar() -> tuple[lark.Lark, dict[str, str]]:
    """The parser, and its name for each kind of token."""
    parser = load_parser(
        "ppl.lark",
        start=["program", "lone_expression", "lone_target"],
        lexer=_SuppliedTokens,
        transformer=TreeBuilder(),
        keep_all_tokens=True,
    )
    terminals = {terminal.pattern.value: terminal.name for terminal in parser.terminals}
    return parser, terminals | {kind: kind for kind in DECLARED}


class _Refusal(Exception):
    """The parser could not take the last token of `line`."""

    def __init__(self, line: list[Piece]) -> None:
        self.line = line


def _begin(start: str) -> InteractiveParser:
    return _grammar()[0].parse_interactive("", start)


def _feed(parser: InteractiveParser, tokens: Iterable[Piece]) -> Any:
    terminals = _grammar()[1]
    stack = parser.parser_state.state_stack
    line: list[Piece] = []
    result = None
    for token in tokens:
        token.type = terminals.get(token.kind, "")
        if token.kind != "DEDENT":
            line.append(token)
        try:
            result = parser.feed_token(token)  # type: ignore[arg-type]
        except UnexpectedToken:
            raise _Refusal(line) from None
        if token.kind == "NEWLINE":
            line = []
        elif len(stack) > MAX_STACK_DEPTH:
            raise too_deep(token.span)
    return result


def _parse(source: Source, start: str) -> Any:
    lexer = Lexer(source, statements=start == "program")
    tokens = lexer.tokens()
    try:
        return _feed(_begin(start), tokens)
    except _Refusal as refusal:
        errors = _errors(
            refusal.line, start, lexer, itertools.islice(tokens, MAX_TOKENS_AFTER_ERROR)
        )
    raise_together(errors)


def _errors(read: list[Piece], start: str, lexer: Lexer, rest: Iterator[Piece]) -> list[Error]:
    """The error at the end of `read`, then any that later lines have when parsed alone."""
    line = read if read[-1].kind == "NEWLINE" else read + _rest_of_line(rest)
    errors: list[Error] = [_explain(line, len(read) - 1, start, lexer)]
    if start != "program":
        return errors
    while len(errors) < MAX_ERRORS and (line := _rest_of_line(rest)):
        if line[0].kind in ("elif", "else", "}", "$END"):
            continue
        try:
            _feed(_begin(start), line)
        except _Refusal as refusal:
            errors.append(_explain(line, len(refusal.line) - 1, start, lexer))
        except Error as error:
            errors.append(error)
    return errors


def _rest_of_line(tokens: Iterator[Piece]) -> list[Piece]:
    line = []
    try:
        for token in tokens:
            if token.kind != "DEDENT":
                line.append(token)
            if token.kind == "NEWLINE":
                break
    except Error:
        pass  # a fault of layout after a broken line is most likely its echo
    return line


def _explain(line: list[Piece], position: int, start: str, lexer: Lexer) -> ModelError:
    # The refused token has already forced reductions, so what could have stood in its place
    # is found by reading the line again. `elif` and `else` need an `if` before them.
    parser = _begin(start)
    if position and line[0].kind in ("elif", "else"):
        *opening, _ = Lexer(Source("", "if a: a = a"), statements=True).tokens()
        _feed(parser, opening)
    _feed(parser, line[:position])
    accepted = parser.accepts()
    expected = {kind for kind, terminal in _grammar()[1].items() if terminal in accepted}
    unclosed = lexer.brackets if line[-1].kind == "NEWLINE" else []
    return syntax_error(line, line[position], expected, unclosed)
