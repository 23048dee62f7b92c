"""What the text of a cell means: a number, a boolean, a date or nothing."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, time
from typing import Any

import numpy as np

MISSING = frozenset({"", "NA", "NaN", "nan", "N/A", "#N/A", "<NA>", "null", "."})
BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
SECONDS_A_DAY = 86_400
MAX_EXACT_INTEGER = 2**53  # floats hold every integer up to this
MAX_PLAIN_FLOAT = 1e16  # from here on, Python writes a float with an exponent
SAMPLE_CELLS = 1000  # are looked at where only speed or the choice of a hint depends on it

# Among numbers these words can mean one thing only, though `Null` or `Na` is a fair label.
_WORDS = BOOLEANS | dict.fromkeys(map(str.lower, MISSING), math.nan)
_AS_NAN = dict.fromkeys(MISSING, "nan")
_TYPOGRAPHY = str.maketrans("\u2212\u2013－＋．，\u00a0\u202f\u2009’", "---+.,   '")
_OTHER_MARK = {".": ",", ",": "."}

_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")  # 0,5
_GROUPED = re.compile(  # 1,234.5, or 1,23,456 as in India
    r"[-+]?[1-9]\d{0,2}(?P<group>[., '])(?:\d{2,3}(?P=group))*\d{3}(?:(?!(?P=group))([.,])\d+)?"
)
_DOTTED_CODE = re.compile(r".*\.\d\d\.")  # 1.02.345 is no number anywhere
_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0+")  # 3.0
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ANY_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}\b|\d\d?[-/ .]*{_MONTH}[-/ ,]*\d|{_MONTH} \d\d?,? \d",
    re.IGNORECASE,
)


class NotNumeric(Exception):
    """A cell that is no number, or (if `ambiguous`) that could be either of two."""

    def __init__(self, text: str, ambiguous: bool = False) -> None:
        super().__init__(text, ambiguous)
        self.text = text
        self.ambiguous = ambiguous
        self.rows: np.ndarray | None = None  # a mask, if only some of a column's rows were read


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def loose(name: str) -> str:
    """A header, without the differences that do not count in matching it to a name."""
    return re.sub(r"[\s._-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def as_text(value: Any) -> str:
    """A Python value as a table would hold it."""
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    is_integer = isinstance(value, float | np.floating) and value.is_integer()
    if is_integer and abs(float(value)) < MAX_PLAIN_FLOAT:
        return str(int(value))
    if isinstance(value, datetime) and value.tzinfo is None and value.time() == time():
        return str(value.date())
    return str(value)


def numeral(text: str) -> float | None:
    """The value of a cell that is written as a number."""
    value = _read(_plain(text), grouping=set())
    return None if value is None or math.isnan(value) or text.strip().lower() in BOOLEANS else value


def is_number(text: str) -> bool:
    return numeral(text) is not None


def is_ambiguous(text: str) -> bool:
    """Whether its mark may be decimal or may group thousands."""
    return _AMBIGUOUS.fullmatch(_plain(text)) is not None


def is_value(text: str) -> bool:
    """Whether a cell is no word, as a header or a note would be."""
    return is_number(text) or text.lower() in BOOLEANS or days(text) is not None


def days(text: str) -> float | None:
    """An ISO date as days since 1970-01-01. A time is part of a day, in UTC if it has a zone."""
    if not _ISO_DATE.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_A_DAY


def looks_like_date(text: str) -> bool:
    return _ANY_DATE.match(text.strip()) is not None


def starts_with_date(texts: Iterable[str]) -> bool:
    """Whether the first cell that is not missing is written as an ISO date."""
    first = next((text for text in map(str.strip, texts) if text not in MISSING), "")
    return _ISO_DATE.fullmatch(first) is not None


def read_numbers(texts: Sequence[str], mark: str | None) -> np.ndarray:
    """The cells as floats. `mark` is the decimal mark to assume if no cell shows one."""
    uniform = _read_uniform(texts, mark)
    if uniform is not None:
        return uniform
    if starts_with_date(texts):
        return _read_dates(texts)
    plain = {}
    for text in dict.fromkeys(texts):
        plain[text] = _plain(text)
        if _read(plain[text], grouping=set()) is None:
            raise NotNumeric(text)
    shown_decimal, grouping = _marks_shown(plain.values())
    decimal = shown_decimal or ({mark} if mark else set())
    values = {}
    for text, cell in plain.items():
        ambiguous = _AMBIGUOUS.fullmatch(cell)
        if ambiguous and decimal != {ambiguous[1]} and ambiguous[1] not in grouping - shown_decimal:
            raise NotNumeric(text, ambiguous=True)
        values[text] = _read(cell, grouping)
    return np.fromiter(map(values.__getitem__, texts), float, len(texts))


def _read_dates(texts: Sequence[str]) -> np.ndarray:
    values = {}
    for text in dict.fromkeys(texts):
        values[text] = math.nan if text.strip() in MISSING else days(text.strip())
        if values[text] is None:
            raise NotNumeric(text)
    return np.fromiter(map(values.__getitem__, texts), float, len(texts))


def without_zero_fraction(label: str) -> str:
    integer = _ZERO_FRACTION.fullmatch(label)
    return integer[1] if integer and not _AMBIGUOUS.fullmatch(label) else label


def _plain(text: str) -> str:
    return (text if text.isascii() else text.translate(_TYPOGRAPHY)).strip()


def _read_uniform(texts: Sequence[str], mark: str | None) -> np.ndarray | None:
    """The usual column, with one decimal mark and no grouping, read with no Python loop."""
    joined = "\n".join(texts)
    used = [candidate for candidate in ".," if candidate in joined]
    if "_" in joined or len(used) > 1:  # float() would take the label 1_2 for 12
        return None
    if used and used != [mark]:
        shown_decimal, _ = _marks_shown(map(_plain, texts[:SAMPLE_CELLS]))
        if used[0] not in shown_decimal:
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
    if grouped and (grouped["group"] in grouping or not _AMBIGUOUS.fullmatch(cell)):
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
        if _AMBIGUOUS.fullmatch(cell):
            continue
        fraction = _DECIMAL.fullmatch(cell)
        if fraction:
            decimal.add(fraction[1])
            continue
        grouped = _GROUPED.fullmatch(cell)
        if grouped and not _DOTTED_CODE.match(cell):
            grouping.add(grouped["group"])
            decimal_mark = grouped[2] or _OTHER_MARK.get(grouped["group"])
            if decimal_mark:
                decimal.add(decimal_mark)
    return decimal, grouping
