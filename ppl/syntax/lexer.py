"""Text to tokens: layout, soft keywords, and the signs that word processors substitute."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from ppl.errors import LimitError, ModelError, Source, Span
from ppl.syntax import words

MAX_NESTING = 100  # of brackets, and of blocks
BYTE_ORDER_MARK = "\ufeff"

CLOSERS = {"(": ")", "[": "]", "{": "}"}
BLOCK_WORDS = frozenset({"for", "if", "elif", "else", "model"})
SOFT_WORDS = words.STATEMENT_WORDS | words.INQUIRY_WORDS | {"given", "using", "draws"}
OPERAND_ENDS = frozenset({"NAME", "NUMBER", "STRING", ")", "]", *words.CONSTANTS})
PLAIN_SIGNS = {
    **dict.fromkeys("−–‐‑", "-"),
    **dict.fromkeys("∼˜～⁓", "~"),
    **dict.fromkeys("×·⋅∗", "*"),
    **{"**": "^", "÷": "/", "≤": "<=", "≥": ">=", "≠": "!=", "∞": "inf", "∈": "in"},
}
TOKEN = re.compile(
    rf"[^\S\n]*+(?:(?P<NAME>{words.NAME})|(?P<NUMBER>{words.NUMBER})|(?P<STRING>{words.STRING})"
    rf"|(?P<quoted>{words.QUOTED_NAME})|(?P<NEWLINE>(?:#.*)?(?:\n|\Z))"
    r"|(?P<sign>\.\.|\*\*|//|[<>=!]=|&&|\|\||.))"
)
DEFINED_INQUIRY_WORD = re.compile(rf"(?m)^[^\S\n]*+def\s+({'|'.join(words.INQUIRY_WORDS)})\b")


class Piece:
    """A token, or a phrase built of them. `type` is lark's name for a token's `kind`."""

    __slots__ = ("depth", "end", "kind", "source", "start", "type", "value")
    type: str

    def __init__(
        self, kind: str, value: Any, source: Source, start: int, end: int, depth: int = 0
    ) -> None:
        self.kind = kind
        self.value = value
        self.source = source
        self.start = start
        self.end = end
        self.depth = depth

    @property
    def span(self) -> Span:
        return Span(self.source, self.start, self.end)


class Lexer:
    """A keyword's or sign's kind is its own text, so the parser refuses a stray character."""

    def __init__(self, source: Source, statements: bool) -> None:
        self.source = source
        self.statements = statements  # False for a lone expression, which has no layout
        self.brackets: list[Piece] = []
        self.margins: list[tuple[str, int]] = []  # a margin, and the blocks that end with it
        self.blocks = 0
        self.last_end = 0
        self.functions = set(DEFINED_INQUIRY_WORD.findall(source.text))

    def tokens(self) -> Iterator[Piece]:
        """The tokens, with layout as in Python: NEWLINE, INDENT and DEDENT, outside brackets.

        INDENT follows a header's colon at once, so a block on the same line parses alike.
        """
        previous = "NEWLINE"
        in_header = False
        opened = 0  # blocks begun on this line, or awaiting their first line
        fresh_line = self.statements
        start = 1 if self.source.text.startswith(BYTE_ORDER_MARK) else 0
        for token in self._scan(start):
            kind = token.kind
            if kind == "NEWLINE":
                if self.brackets or fresh_line or not self.statements:
                    continue
                fresh_line = True
                if previous != "INDENT":
                    yield self._layout("NEWLINE")
                    yield from self._close(opened)
                    previous = "NEWLINE"
                    opened = 0
                    in_header = False
                continue
            if fresh_line:
                yield from self._indent(token, opened)
                fresh_line = False
                opened = 0
            if kind == "word":
                kind = token.kind = self._classify(token, previous)
            self._track_brackets(token)
            if kind in BLOCK_WORDS and previous in ("NEWLINE", "INDENT"):
                in_header = True
            self.last_end = token.end
            yield token
            previous = kind
            if in_header and kind == ":" and not self.brackets:
                previous = "INDENT"
                opened = opened + 1
                in_header = False
                self.blocks += 1
                _limit_nesting(self.blocks, "blocks", token)
                yield self._layout("INDENT")
        if previous == "INDENT":
            raise _empty_block(self._layout("INDENT"))
        if not fresh_line:
            yield self._layout("NEWLINE")
        yield from self._close(self.blocks)
        yield self._layout("$END")

    def _track_brackets(self, token: Piece) -> None:
        if token.kind in CLOSERS:
            self.brackets.append(token)
            _limit_nesting(len(self.brackets), "brackets", token)
        elif self.brackets and token.kind == CLOSERS[self.brackets[-1].kind]:
            self.brackets.pop()

    def _scan(self, position: int) -> Iterator[Piece]:
        source = self.source
        for match in TOKEN.finditer(source.text, position):
            kind = match.lastgroup or ""
            text = match[kind]
            end = match.end()
            start = end - len(text)
            if kind == "sign":
                kind = text = PLAIN_SIGNS.get(text, text)
            elif kind == "NAME":
                if text in words.RESERVED:
                    kind = text
                elif text in SOFT_WORDS:
                    kind = "word"
                elif not text.isascii():
                    text = unicodedata.normalize("NFC", text)
                    if not text[0].isidentifier():  # such as ½
                        kind = text[0]
                        end = start + 1
            elif kind == "NUMBER":
                text = text.replace("−", "-")
            elif kind == "quoted":
                kind = "NAME"
                text = text[1:-1]
            elif kind == "STRING":
                text = re.sub(r"""\\([\\"'])""", r"\1", text[1:-1])
            yield Piece(kind, text, source, start, end)

    def _classify(self, token: Piece, previous: str) -> str:
        """A soft word's kind: itself where it is a keyword, and otherwise NAME."""
        word = token.value
        if word == "given":
            is_keyword = previous == ")"
        elif word in ("using", "draws"):  # no name can follow an operand
            is_keyword = previous in OPERAND_ENDS
        elif word in words.INQUIRY_WORDS:
            is_keyword = (
                next(self._scan(token.end)).kind == "("
                and previous not in ("def", "model")
                and word not in self.functions
            )
        else:
            begins = self.statements and previous in ("NEWLINE", "INDENT")
            is_keyword = begins and not self._is_defined_here(token)
        return word if is_keyword else "NAME"

    def _is_defined_here(self, word: Piece) -> bool:
        """Whether the word, with any brackets after it, is followed by `~`, `=` or `: Enum`."""
        depth = 0
        called = False
        for token in self._scan(word.end):
            if token.kind in ("(", "["):
                called |= depth == 0 and token.kind == "("
                depth += 1
                _limit_nesting(depth, "brackets", token)
            elif depth == 0 or token.kind == "~":
                return token.kind == "~" or (token.kind in ("=", ":") and not called)
            elif token.kind in (")", "]"):
                depth -= 1
        return False

    def _indent(self, first: Piece, opened: int) -> Iterator[Piece]:
        """Compare a line's margin with those before it, and close the blocks that it leaves."""
        text = self.source.text
        margin = text[text.rfind("\n", 0, first.start) + 1 : first.start].lstrip(BYTE_ORDER_MARK)
        margin = margin and re.sub(r"[^\t ]", " ", margin)
        if not self.margins:
            self.margins.append((margin, 0))
        current = self.margins[-1][0]
        if not (margin.startswith(current) or current.startswith(margin)):
            raise ModelError(
                "this line's indentation mixes tabs and spaces differently from the line above",
                first.span,
                hint="indent with spaces only, or with tabs only",
            )
        if len(margin) > len(current):
            if not opened:
                raise ModelError(
                    "this line is indented, but no block begins above it",
                    first.span,
                    hint="line it up with the statement above; "
                    "to continue a long expression, put it in brackets",
                )
            self.margins.append((margin, opened))
        elif opened:
            raise _empty_block(self._layout("INDENT"))
        elif margin != current:
            if all(margin != known for known, _ in self.margins):
                raise ModelError(
                    "this line's indentation matches no line above it",
                    first.span,
                    hint="line it up with the other statements of its block",
                )
            while self.margins[-1][0] != margin:
                yield from self._close(self.margins.pop()[1])

    def _close(self, count: int) -> Iterator[Piece]:
        self.blocks -= count
        for _ in range(count):
            yield self._layout("DEDENT")

    def _layout(self, kind: str) -> Piece:
        return Piece(kind, "", self.source, self.last_end, self.last_end)


def _empty_block(place: Piece) -> ModelError:
    return ModelError(
        "expected an indented block after `:`",
        place.span,
        hint="indent the statements that belong to it, or write one after the colon",
    )


def _limit_nesting(depth: int, what: str, token: Piece) -> None:
    if depth > MAX_NESTING:
        raise LimitError(f"{what} are nested more than {MAX_NESTING} deep", token.span)
