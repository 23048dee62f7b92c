"""The VALUE of `--set NAME=VALUE`."""

from __future__ import annotations

import json
import re
from typing import Any

_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[-+]?[iI]nf")
_WORDS = {"true": True, "false": False, "na": None, "nan": None, "null": None}
_ITEM = re.compile(r""""[^"]*"|'[^']*'|[^\s\[\],][^\[\],]*""")


def parse_value(text: str) -> Any:
    """A number, a boolean, None for NA, a nested list of those and labels, or else the text."""
    text = text.strip()
    if not text.startswith("["):
        return _item(text)
    try:
        return json.loads(_ITEM.sub(lambda item: json.dumps(_item(item[0].strip())), text))
    except (ValueError, RecursionError):
        return text


def _item(text: str) -> Any:
    if _NUMBER.fullmatch(text):
        whole = text.lstrip("+-").isdecimal() and abs(float(text)) < 2**63
        return int(text) if whole else float(text)
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1]
    return _WORDS.get(text.lower(), text)
