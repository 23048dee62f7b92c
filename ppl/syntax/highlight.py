"""A Pygments lexer for ppl, registered under the name `ppl` and for `*.ppl`."""

from __future__ import annotations

from collections.abc import Iterable

from pygments import token
from pygments.lexer import RegexLexer, bygroups

from ppl.syntax import words

WORD_OPERATORS = {"and", "or", "not"}
# After a statement word, these show that it is a variable being defined.
DEFINITION = r"[^\S\n]*(?:\[[^~=\n]*\][^\S\n]*)?(?:[~:]|=(?!=))"


def _any_of(choices: Iterable[str]) -> str:
    return rf"(?:{'|'.join(sorted(choices))})\b"


class PplLexer(RegexLexer):
    name = "ppl"
    aliases = ["ppl"]  # noqa: RUF012
    filenames = ["*.ppl"]  # noqa: RUF012
    mimetypes = ["text/x-ppl"]  # noqa: RUF012

    tokens = {  # noqa: RUF012
        "root": [
            (
                rf"(^|:)([^\S\n]*)({_any_of(words.STATEMENT_WORDS)})"
                rf"(?!{DEFINITION})(?=[^\S\n]*[\w`(\[+-])",
                bygroups(token.Punctuation, token.Whitespace, token.Keyword),
            ),
            (r"\n|[^\S\n]+", token.Whitespace),
            (r"#.*", token.Comment.Single),
            (words.STRING, token.String),
            (words.QUOTED_NAME, token.Name),
            (_any_of(words.CONSTANTS), token.Keyword.Constant),
            (_any_of(WORD_OPERATORS), token.Operator.Word),
            (_any_of(words.RESERVED), token.Keyword),
            (rf"{_any_of(words.INQUIRY_WORDS)}(?=\s*\()", token.Keyword),
            (
                r"(\))(\s*)(given\b)(?=\s+[\w`])",
                bygroups(token.Punctuation, token.Whitespace, token.Keyword),
            ),
            (r"using(?=\s[^\n]*\sdraws\s*\))|(?<=[\w)\]] )draws(?=\s*\))", token.Keyword),
            (r"[A-Z]\w*(?=[^\S\n]*\()", token.Name.Class),
            (rf"{words.NAME}(?=[^\S\n]*\()", token.Name.Function),
            (words.NAME, token.Name),
            (words.NUMBER, token.Number),
            (r"[()\[\]{},:]|\.(?!\.)", token.Punctuation),
            (r"\.\.|\*\*|//|[<>=!]=|\S", token.Operator),
        ]
    }
