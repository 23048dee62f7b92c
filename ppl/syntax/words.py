"""How names, numbers and labels are spelt, for the lexer, the formatter and the highlighter."""

from __future__ import annotations

CONSTANTS = {"true": True, "false": False, "inf": float("inf")}
RESERVED = frozenset({"for", "in", "if", "elif", "else", "and", "or", "not", *CONSTANTS})
STATEMENT_WORDS = frozenset(
    {"data", "enum", "observe", "do", "condition", "factor", "query", "def", "model"}
)
INQUIRY_WORDS = frozenset({"expect", "posterior", "evidence"})

# Combining marks belong to a name, as in x̄ and θ̂.
NAME = r"[^\W\d][\w\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e\u20d0-\u20f0]*"
QUOTED_NAME = r"`[^`\n]+`"
# The first dot of `1..N` is no decimal point, and nor is the dot of `Dose.5`.
NUMBER = r"(?:[0-9]+(?:\.(?!\.)[0-9]*)?|(?<![\w`])\.[0-9]+)(?:[eE][-+−]?[0-9]+)?"
STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[“„][^“”\n]*[“”]|‘[^‘’\n]*’"""
