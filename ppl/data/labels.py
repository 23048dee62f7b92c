"""The labels of an enum, an axis or a column: the one place where text becomes a label's number."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from ppl.data.cell_text import MISSING, days, numeral, tidy, without_zero_fraction

MAX_LISTED = 20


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
        labels.ordered, labels.declared, labels.origin = ordered, declared, origin
        return labels

    @classmethod
    def of(cls, texts: Iterable[str]) -> Labels:
        return texts if isinstance(texts, Labels) else cls(texts)

    @classmethod
    def found(cls, texts: Iterable[str], origin: str) -> Labels:
        """The distinct texts: by value if all are numbers or all dates, and otherwise as text."""
        distinct = sorted(set(texts))
        for value in (numeral, days):
            if all(value(text) is not None for text in distinct):
                return cls(sorted(distinct, key=lambda x: value(x) or 0), True, False, origin)
        return cls(distinct, False, False, origin)

    @classmethod
    def levels(cls, texts: Iterable[str], ordered: bool, origin: str) -> Labels:
        """A factor's levels. R and pandas sort those as text unless told otherwise."""
        texts = list(dict.fromkeys(map(tidy, texts)))
        alphabetical = texts in (sorted(texts), sorted(texts, key=str.casefold))
        by_value = cls.found(texts, origin)
        meant = ordered or not alphabetical or (by_value.ordered and list(by_value) == texts)
        return cls(texts, meant, True, origin)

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
        return cls(dict.fromkeys([*widest, *texts]), ordered, True, widest.origin)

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
        return ", ".join(self[:MAX_LISTED]) + ", ..." * (len(self) > MAX_LISTED)


def read_labels(
    texts: Sequence[str], origin: str, levels: Labels | None = None
) -> tuple[np.ndarray, Labels]:
    """Each cell's position among the labels (-1 if missing), and the labels."""
    label_of = {text: tidy(text) for text in set(texts)}
    present = {text: label for text, label in label_of.items() if label not in MISSING}
    if all(numeral(label) is not None for label in present.values()):
        for text, label in present.items():
            if levels is None or not levels.number(label):
                label_of[text] = without_zero_fraction(label)
    labels = Labels.found(map(label_of.__getitem__, present), origin) if levels is None else levels
    code_of = {text: (labels.number(label) or 0) - 1 for text, label in label_of.items()}
    return np.fromiter(map(code_of.__getitem__, texts), np.int64, len(texts)), labels


def without_case_or_spacing(label: str) -> str:
    return "".join(unicodedata.normalize("NFKC", label).casefold().split())


def _without_punctuation(label: str) -> str:
    return without_case_or_spacing(label).rstrip(".,;") or label


def lookalikes(
    labels: Iterable[str], key: Callable[[str], str] = _without_punctuation
) -> list[tuple[str, ...]]:
    """Groups of labels that differ only in letter case, width, spacing or a last full stop."""
    groups: dict[str, list[str]] = {}
    for label in labels:
        groups.setdefault(key(label), []).append(label)
    return [tuple(group) for group in groups.values() if len(group) > 1]
