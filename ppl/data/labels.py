"""The labels of an enum, an axis or a column: the one place where text becomes a label's number."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from ppl.data.cell_text import MISSING, days, numeral, tidy, without_zero_fraction

MAX_LISTED = 20  # so that a message stays short


class Labels(tuple[str, ...]):
    """Distinct texts, which stand for 1, 2, and so on."""

    ordered: bool  # does their order mean something, or is it only that of the alphabet?
    declared: bool  # by an `enum` line or as levels, and not just found in the cells
    origin: str | None  # the data that they came from; None for an `enum` line

    def __new__(
        cls,
        texts: Iterable[str] = (),
        ordered: bool = True,
        declared: bool = True,
        origin: str | None = None,
    ) -> Labels:
        labels = super().__new__(cls, texts)
        labels.ordered = ordered
        labels.declared = declared
        labels.origin = origin
        return labels

    @classmethod
    def counting(cls, count: int) -> Labels:
        """The numerals from 1 to `count`."""
        return cls(map(str, range(1, count + 1)))

    @classmethod
    def of(cls, texts: Iterable[str]) -> Labels:
        return texts if isinstance(texts, Labels) else cls(texts)

    @classmethod
    def found(cls, texts: Iterable[str], origin: str) -> Labels:
        """The distinct texts: by value if all are numbers or all dates, and otherwise as text."""
        distinct = sorted(set(texts))
        for value in (numeral, days):
            if all(value(text) is not None for text in distinct):
                by_value = sorted(distinct, key=lambda text: value(text) or 0)
                return cls(by_value, ordered=True, declared=False, origin=origin)
        return cls(distinct, ordered=False, declared=False, origin=origin)

    @classmethod
    def levels(cls, texts: Iterable[str], ordered: bool, origin: str) -> Labels:
        """A factor's levels. R and pandas sort those as text unless told otherwise."""
        texts = list(dict.fromkeys(map(tidy, texts)))
        alphabetical = texts in (sorted(texts), sorted(texts, key=str.casefold))
        by_value = cls.found(texts, origin)
        meant = ordered or not alphabetical or (by_value.ordered and list(by_value) == texts)
        return cls(texts, ordered=meant, origin=origin)

    @classmethod
    def merged(cls, parts: Sequence[Labels]) -> Labels:
        """The labels of several columns. Levels keep their order, and other labels follow."""
        texts = dict.fromkeys(text for part in parts for text in part)
        declared = [part for part in parts if part.declared]
        if not declared:
            return parts[0] if len(parts) == 1 else cls.found(texts, parts[0].origin or "")
        widest = max(declared, key=len)
        agree = all([x for x in widest if part.number(x)] == list(part) for part in declared)
        ordered = widest.ordered and agree and len(widest) == len(texts)
        return cls(dict.fromkeys([*widest, *texts]), ordered, origin=widest.origin)

    def plus(self, texts: Iterable[str]) -> Labels:
        """With any new texts after these. That spoils an order, unless they belong at its end."""
        both = tuple(dict.fromkeys([*self, *texts]))
        by_value = Labels.found(both, "")
        ordered = self.ordered if both == self else by_value.ordered and by_value == both
        return Labels(both, ordered, self.declared, self.origin)

    def number(self, text: str) -> int | None:
        """What a label stands for, from 1; None if the text is no label."""
        return self._numbers.get(text)

    def numbers(self, texts: Sequence[str]) -> np.ndarray:
        """The same for many texts, with 0 for any that is no label."""
        return np.fromiter((self._numbers.get(text, 0) for text in texts), np.int64, len(texts))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {text: number for number, text in enumerate(self, 1)}

    @cached_property
    def has_numerals(self) -> bool:
        """Whether some label is written as a number other than the one that it stands for."""
        return any(numeral(text) not in (None, number) for number, text in enumerate(self, 1))

    @cached_property
    def has_values(self) -> bool:
        """Whether they are written as quantities, which arithmetic on positions would ignore."""
        return self.has_numerals or any(days(text) is not None for text in self)

    def listing(self) -> str:
        shown = ", ".join(self[:MAX_LISTED])
        return f"{shown}, ..." if len(self) > MAX_LISTED else shown


def read_labels(
    texts: Sequence[str], origin: str, levels: Labels | None = None
) -> tuple[np.ndarray, Labels]:
    """Each cell's position among the labels (-1 if missing), and the labels."""
    label_of = {text: tidy(text) for text in set(texts)}
    present = {text: label for text, label in label_of.items() if label not in MISSING}
    if all(numeral(label) is not None for label in present.values()):  # then 3.0 is 3
        for text, label in present.items():
            if levels is None or not levels.number(label):
                label_of[text] = without_zero_fraction(label)
    labels = Labels.found(map(label_of.__getitem__, present), origin) if levels is None else levels
    code_of = {text: (labels.number(label) or 0) - 1 for text, label in label_of.items()}
    return np.fromiter(map(code_of.__getitem__, texts), np.int64, len(texts)), labels


def without_case_or_spacing(label: str) -> str:
    return "".join(unicodedata.normalize("NFKC", label).casefold().split())


def lookalikes(labels: Iterable[str]) -> list[tuple[str, ...]]:
    """Groups of labels that differ only in case, width, spacing or a last punctuation mark."""
    groups: dict[str, list[str]] = {}
    for label in labels:
        plain = without_case_or_spacing(label).rstrip(".,;") or label
        groups.setdefault(plain, []).append(label)
    return [tuple(group) for group in groups.values() if len(group) > 1]
