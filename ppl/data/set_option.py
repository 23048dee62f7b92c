"""The VALUE of `--set NAME=VALUE`."""

from __future__ import annotations

import json
import re
from typing import Any

_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[-+]?[iI]nf")
_INT64_LIMIT = 2**63
_WORDS = {"true": True, "false": False, "na": None, "nan": None, "null": None}
_SINGLE_VALUE = re.compile(r""""[^"]*"|'[^']*'|[^\s\[\],][^\[\],]*""")


def parse_value(text: str) -> Any:
    """A number, a boolean, None for NA, a nested list of those and labels, or else the text."""
    text = text.strip()
    if not text.startswith("["):
        return _single_value(text)
    try:
        return json.loads(
            _SINGLE_VALUE.sub(lambda match: json.dumps(_single_value(match[0].strip())), text)
        )
    except (ValueError, RecursionError):
        return text


def _single_value(text: str) -> Any:
    if _NUMBER.fullmatch(text):
        is_integer = text.lstrip("+-").isdecimal() and abs(float(text)) < _INT64_LIMIT
        return int(text) if is_integer else float(text)
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1]
    return _WORDS.get(text.lower(), text)
