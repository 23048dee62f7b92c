"""What the text of a cell means: a number, a boolean, a label or nothing."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

MISSING = frozenset({"", "NA", "NaN", "nan", "N/A", "#N/A", "<NA>"})
BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

# Among numbers these words can mean one thing only, though `null` or `Na` is a fair label.
_WORDS = BOOLEANS | dict.fromkeys([*map(str.lower, MISSING), "null"], math.nan)
_AS_NAN = dict.fromkeys(MISSING, "nan")
_TYPOGRAPHY = str.maketrans("\u2212\u2013－＋．，\u00a0\u202f\u2009’", "---+.,   '")
_OTHER_MARK = {".": ",", ",": "."}

_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<group>[., '])(?:\d{2,3}(?P=group))*\d{3}(?:(?!(?P=group))([.,])\d+)?"
)
_DOTTED_CODE = re.compile(r".*\.\d\d\.")
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0+")


class NotNumeric(Exception):
    """A cell that is no number, or (if `ambiguous`) that could be either of two."""

    def __init__(self, text: str, ambiguous: bool = False) -> None:
        super().__init__(text, ambiguous)
        self.text, self.ambiguous = text, ambiguous


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def as_text(value: Any) -> str:
    """A Python value as a table would hold it."""
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e16:
        return str(int(value))
    return str(value)


def is_number(text: str) -> bool:
    value = _read(_plain(text), grouping=set())
    return value is not None and not math.isnan(value) and text.strip().lower() not in BOOLEANS


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The marks that some cell can only be using as its decimal mark."""
    return _marks_shown(map(_plain, texts))[0]


def read_numbers(texts: Sequence[str], mark: str | None) -> np.ndarray:
    """The cells as floats. `mark` is the decimal mark of the rest of the file, if it is known."""
    quick = _read_uniform(texts, mark)
    if quick is not None:
        return quick
    plain = {}
    for text in dict.fromkeys(texts):
        plain[text] = _plain(text)
        if _read(plain[text], grouping=set()) is None:
            raise NotNumeric(text)
    decimal, grouping = _marks_shown(plain.values())
    settled = decimal or ({mark} if mark else set())
    values = {}
    for text, cell in plain.items():
        either = _EITHER.fullmatch(cell)
        if either and settled != {either[1]} and either[1] not in grouping - decimal:
            raise NotNumeric(text, ambiguous=True)
        values[text] = _read(cell, grouping)
    return np.fromiter(map(values.__getitem__, texts), float, len(texts))


def read_labels(texts: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each cell's position among the sorted distinct labels (-1 if missing), and the labels."""
    distinct = set(texts)
    label_of = {text: label for text in distinct if (label := tidy(text)) not in MISSING}
    if all(map(is_number, label_of.values())):
        label_of = {text: _without_zero_fraction(label) for text, label in label_of.items()}
        labels = sorted(set(label_of.values()), key=lambda x: (_read(_plain(x), set()), x))
    else:
        labels = sorted(set(label_of.values()))
    position = {label: code for code, label in enumerate(labels)}
    code_of = dict.fromkeys(distinct, -1) | {text: position[x] for text, x in label_of.items()}
    return np.fromiter(map(code_of.__getitem__, texts), np.int64, len(texts)), tuple(labels)


def lookalikes(labels: Iterable[str]) -> list[tuple[str, ...]]:
    """Groups of labels that differ only in letter case, width, spacing or a last full stop."""
    groups: dict[str, list[str]] = {}
    for label in labels:
        key = "".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".,;")
        groups.setdefault(key, []).append(label)
    return [tuple(group) for group in groups.values() if len(group) > 1]


def _without_zero_fraction(label: str) -> str:
    whole = _WHOLE.fullmatch(label)
    return whole[1] if whole and not _EITHER.fullmatch(label) else label


def _plain(text: str) -> str:
    return (text if text.isascii() else text.translate(_TYPOGRAPHY)).strip()


def _read_uniform(texts: Sequence[str], mark: str | None) -> np.ndarray | None:
    """The usual column, with one decimal mark and no grouping, read with no Python loop."""
    joined = "\n".join(texts)
    used = [candidate for candidate in ".," if candidate in joined]
    if "_" in joined or len(used) > 1:  # float() would take the label 1_2 for 12
        return None
    if used and used != [mark] and used[0] not in decimal_marks(texts[:1000]):
        return None
    cells = joined.replace(",", ".").split("\n") if used == [","] else texts
    if len(cells) != len(texts):
        return None
    for attempt in (cells, map(_AS_NAN.get, cells, cells)):
        try:
            return np.fromiter(map(float, attempt), float, len(cells))
        except ValueError:
            continue
    return None


def _read(cell: str, grouping: set[str]) -> float | None:
    """One cell's value, or None. 1,234 is a thousand and more only if `grouping` has its mark."""
    if cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    grouped = _GROUPED.fullmatch(cell)
    if grouped and (grouped["group"] in grouping or not _EITHER.fullmatch(cell)):
        if _DOTTED_CODE.match(cell):
            return None
        cell = cell.replace(grouped["group"], "")
    try:
        return None if "_" in cell else float(cell.replace(",", "."))
    except ValueError:
        return None


def _marks_shown(cells: Iterable[str]) -> tuple[set[str], set[str]]:
    """The marks that the cells prove to be decimal, and those they prove to group thousands."""
    decimal, grouping = set(), set()
    for cell in cells:
        if _EITHER.fullmatch(cell):
            continue
        if found := _DECIMAL.fullmatch(cell):
            decimal.add(found[1])
        elif (found := _GROUPED.fullmatch(cell)) and not _DOTTED_CODE.match(cell):
            grouping.add(found["group"])
            if shown := found[2] or _OTHER_MARK.get(found["group"]):
                decimal.add(shown)
    return decimal, grouping
