"""Syntax errors in the modeller's words, with hints for habits brought from other languages."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence, Set
from itertools import groupby

from ppl.errors import ModelError, suggestion
from ppl.syntax import words
from ppl.syntax.lexer import BLOCK_WORDS, CLOSERS, Piece

DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a quoted label",
    "NEWLINE": "the end of the line",
    "$END": "the end of the text",
}
# These could extend almost any expression, so listing them would say nothing.
CONTINUATIONS = frozenset("+ - * / // % @ ^ < <= > >= == != and or if .. . [ ( for".split())  # noqa: SIM905
RESERVED = "|".join(sorted(words.RESERVED))
RANGE_FORM = "write a range as `1..N`"
INQUIRY_FORM = "write `{0}(s in observer(a) given x = 1)`"

# Each pattern is sought in the kinds of the line's tokens, with ▸ before the one refused.
# A name is written NAME=spelling. The first match wins.
HINTS = [
    (r"▸< -|▸←", "write `=` to define a value, and `~` for a random variable"),
    (r"▸&", "write `and`"),
    (r"▸\|\|", "write `or`"),
    (r"▸\|", "write `or`; to give evidence, use `observe` or `condition`"),
    (r"▸! ", "write `not`"),
    (r"▸;", "write one statement on each line, with no semicolon"),
    (r"▸\?", "write a choice as `a if condition else b`"),
    (r"^▸(//|/ \*|%)", "a comment starts with `#`"),
    (r"▸[\"'“”‘’`]", "this quotation mark has no partner on its line"),
    (r"▸\\", "to continue an expression on the next line, put it in brackets"),
    (r"^for ▸\(", "write a loop as `for i in 1..N:`"),
    (r"^for \S+ ▸", "write a loop as `for i in 1..N:`, with one index for each `for`"),
    (r"\bfor \S+ in [^:\[]*▸:", RANGE_FORM),
    (r"\[ [^\]]*(▸:|: ▸[^,\]])", "write a slice as `x[a..b]`, and a whole axis as `:`"),
    (r"^(enum|data) .*▸(" + RESERVED + r") [,}]", "this word is reserved; put it in quotes"),
    (r"^enum ", "write `enum Weather = {sunny, rainy}`; quote a label that has spaces or signs"),
    (r"= ▸\{", "write a list as `[1, 2]`, and labels as `enum Name = {a, b}`"),
    (r"▸[{}]", "a block follows `:` and is indented, with no braces"),
    (r"^else ▸if", "write `elif`"),
    (r"^▸(else|elif) (?![~=])", "line it up with its `if`"),
    (rf"▸({RESERVED}) [~=]", "this word is reserved; choose another name, or put it in backticks"),
    (r"^(observe|do) .*▸(==|NEWLINE)", "give the value with one `=`, as in `x = true`"),
    (r"^observe [^=]*▸[<>!]", "write `condition` for evidence that is not one value"),
    (r"^observe [^=]*▸~", "declare it as `data y`, and then write `y ~ ...`"),
    (r"^data .*▸~", "declare it as `data y`, and write `y ~ ...` on a line of its own"),
    (r"^def ", "write a function on one line, as `def f(a, b) = a + b`"),
    (r"^(model|NAME=model :) ", "write `model name(a, b):`; the outer model needs no heading"),
    (r"^NAME=data : ▸NEWLINE", "declare inputs on one line, as `data y[N], k = 3`"),
    (r"^NAME\S* ▸\. ", "put a name with a dot in backticks, as in `` `level.pop` ``"),
    (r"^NAME\S* (\[ .* \] )?▸([-+*/] =)", "each variable is defined once; use `sum` or a new name"),
    (r"^NAME\S* (\[ .* \] )?(▸==|: ▸=)", "write `=` to define it, or `observe` to give evidence"),
    (r"^NAME\S* \( .* \) ▸=", "apply the inverse on the right, or define a function with `def`"),
    (r"^(condition|if|elif) .*▸=|\bif .*▸=", "write `==` to compare"),
    (r"^(?=NAME|\(|not )[^~]*(NAME\S*|\]) ▸= ", "write `==` to compare"),
    (r"^(?!.*\bfor ).*▸in [\[({]", "write each case, as in `x == 1 or x == 2`"),
    (r"^(for|if|elif|else) [^:]*▸NEWLINE", "end the line with `:`"),
    (r"\) ▸NAME=[TI] [(\[]", "write `Truncated(d, lower=0)`"),
    (r"(NUMBER|\)) ▸(NAME|\()", "to multiply, write `*`"),
    (r"\bexpect \(.*▸", INQUIRY_FORM.format("expect")),
    (r"\bposterior \(.*▸", INQUIRY_FORM.format("posterior")),
    (r"\bevidence \(.*▸", "write `evidence(observer(a) given x = 1)`"),
    (r"\bif .*▸(NEWLINE|\))", "a choice needs both branches: `a if condition else b`"),
    (r"NUMBER ▸, NUMBER", "write decimals with a point, and a list as `[1, 2]`"),
    (r"[-+*/^~=] ▸NEWLINE", "to continue an expression on the next line, put it in brackets"),
]
HINT_REACH = 100  # tokens on each side of the fault


def syntax_error(
    line: Sequence[Piece], found: Piece, expected: Set[str], unclosed: Sequence[Piece]
) -> ModelError:
    """`line` is the whole logical line, and `unclosed` the brackets that it leaves open."""
    opener = next((token for token in reversed(unclosed) if token.start < found.start), None)
    ends_there = found.kind == "NEWLINE" or (found.kind == ":" and line[0].kind in BLOCK_WORDS)
    is_closer = found.kind in CLOSERS.values()
    if opener and not is_closer and (ends_there or found.span.line > opener.span.line):
        hint = f"add `{CLOSERS[opener.kind]}`"
        return ModelError(f"this `{opener.kind}` is never closed", opener.span, hint=hint)
    message = f"expected {_expectation(expected)}, found {_description(found)}"
    return ModelError(message, found.span, hint=_hint(line, found, expected))


def _expectation(expected: Set[str]) -> str:
    if "data" in expected:
        return "a statement"
    if {"NUMBER", "("} <= expected:
        return "an expression"
    if {"NUMBER", "STRING"} <= expected:
        return "a label"
    informative = expected - CONTINUATIONS or expected
    choices = sorted(DESCRIPTIONS.get(kind, f"`{kind}`") for kind in informative)
    if "~" in informative:
        choices = ["`~`", "`=`"] if "=" in informative else ["`~`"]
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


def _description(token: Piece) -> str:
    text = token.span.text[:40]
    if token.start == token.end:
        return DESCRIPTIONS.get(token.kind, DESCRIPTIONS["NEWLINE"])
    if len(text) == 1 and token.kind != "NAME" and not (text.isascii() and text.isprintable()):
        name = f"U+{ord(text):04X} {unicodedata.name(text, '')}".strip()
        return f"the character `{text}` ({name})" if text.isprintable() else f"the character {name}"
    return f"`{text}`"


def _hint(line: Sequence[Piece], found: Piece, expected: Set[str]) -> str | None:
    parts = [list(part) for _, part in groupby(line, key=lambda token: token.kind == "INDENT")]
    statement = next(part for part in parts if found in part)
    position = statement.index(found)
    near = statement[max(0, position - HINT_REACH) : position + HINT_REACH]
    symbols = " ".join(_outline(token, token is found) for token in near)
    if statement is not parts[0]:
        header = parts[parts.index(statement) - 2]
        # In `for i in 1:N`, the colon has been taken to begin the block.
        if header[0].kind == "for" and header[-2].kind == "NUMBER" and header[-3].kind == "in":
            return RANGE_FORM
    for pattern, hint in HINTS:
        if re.search(pattern, symbols):
            return hint
    if position == 1 and statement[0].kind == found.kind == "NAME" and "~" in expected:
        return suggestion(statement[0].value, words.STATEMENT_WORDS | BLOCK_WORDS)
    return None


def _outline(token: Piece, refused: bool) -> str:
    """A token as the patterns of HINTS see it."""
    outline = token.kind
    if token.kind == "NAME" and token.value in ("T", "I", "model", "data"):
        outline += f"={token.value}"
    return f"▸{outline}" if refused else outline
