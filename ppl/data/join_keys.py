"""Finding the key of a join: the column, or the names along an axis, that holds an enum's labels.

A column that is named like the enum or its input is the key. Any other is known only by what it
holds, so it is taken only if no other column has a claim.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ppl.data.cell_text import loose, numeral
from ppl.data.labels import Labels, without_case_or_spacing
from ppl.data.supplied import IndexKind, Supplied
from ppl.errors import DataError
from ppl.quick_dataclass import dataclass

MAX_REPEATED_SHARE = 0.1  # of a key's cells, by typing errors; a score or a rank repeats more
MAX_COLUMNS_QUOTED = 2  # so that a message stays short

_PREFIXED_NUMBER = re.compile(r"\D*0*(\d+)")  # P01, sub-007


@dataclass(frozen=True)
class KeySearch:
    """An enum's labels, and what the model says of the columns that might hold them."""

    enum: str
    labels: Labels
    key_names: Collection[str]  # of inputs such as `subject[N]: Subject`
    value_names: Collection[str]  # of inputs such as `rank[Subject]`, which are never keys
    input_names: Collection[str]
    may_be_own_key: bool = False  # a column that chooses rows may be the key; an input may not

    def keys(self, array: Supplied, axis: int) -> list[Supplied]:
        """The columns that hold the most labels, or failing those the names along the axis."""
        columns = self._candidates(array) if axis == 0 else []
        named = list(filter(self.is_named, columns))
        if named:
            return list(map(self._decoded, named))
        counts = list(map(self.labels_held, columns))
        most = max(counts, default=0)
        names = array.names_along(axis)
        # Row numbers may hold numerals by chance, so any real column comes before them.
        if most and (names is None or not names.is_text or most >= self.labels_held(names)):
            return [column for column, count in zip(columns, counts) if count == most]
        if names is None:
            return []
        if array.from_table and axis == 0 and not names.is_text and not self.labels_held(names):
            return []
        are_words = all(numeral(label) is None for label in self.labels)
        return [] if are_words and _counts_from_one(names) else [names]

    def labels_held(self, column: Supplied) -> int:
        return int(np.count_nonzero(self.labels.numbers(column.labels()[1])))

    def is_named(self, column: Supplied) -> bool:
        return loose(column.name) in map(loose, (self.enum, *self.key_names))

    def is_key(self, column: Supplied) -> bool:
        """Where the model declares no join, a few numbers that are also labels are not enough."""
        count = self.labels_held(column)
        return count > 0 and (column.is_text or count == len(self.labels))

    def unread(self, columns: Sequence[Supplied]) -> list[Supplied]:
        """The columns that are no input of the model."""
        inputs = set(map(loose, self.input_names))
        return [x for x in columns if loose(x.name) not in inputs and len(x.shape) == 1]

    def _candidates(self, array: Supplied) -> list[Supplied]:
        excluded = set(map(loose, self.value_names))
        if not self.may_be_own_key:
            excluded.add(loose(array.name))
        return [
            column
            for column in array.table
            if len(column.shape) == 1 and loose(column.name.partition("[")[0]) not in excluded
        ]

    def _decoded(self, key: Supplied) -> Supplied:
        """A key may give ordered, worded labels by their numbers, as any input of the enum may."""
        if self.labels_held(key) or not self.labels.ordered:
            return key
        numbers = key.numbers_as_enum(self.labels)
        if not numbers.all():
            return key
        words = np.array(self.labels, object)[numbers - 1]
        return replace(key, stored=words, levels=None, values=None)

    def require_no_rival(self, array: Supplied, key: Supplied) -> None:
        """Refuse a key that may have won only because the real one is mistyped or incomplete.

        A partner's code holds the labels too, and a test order holds 1..n by chance.
        """
        if self.is_named(key) or (self._is_called_id(key) and not counts_rows(key)):
            return
        if not key.name and counts_rows(key):
            self.require_plain_list(array)
        key_numbers = key.numbers_among(self.labels)
        for column in self.unread(self._candidates(array)):
            if column.name == key.name or not self._rivals(column, key, key_numbers):
                continue
            verb = "counts the rows" if counts_rows(key) else f"holds the labels of {self.enum}"
            raise DataError(
                f"`{key.name or 'the first column'}` in {array.origin} {verb}, but "
                f"`{column.name}` seems to name each {self.enum} too, "
                f"so either could say whose `{array.name}` is",
                notes=[
                    f"the labels are {self.labels.listing()}",
                    f"`{column.name}` holds {column.labels()[1].listing()}",
                ],
                hint=f"name one column, the one to match by, `{self.enum}`, "
                "and spell its labels as the other table does",
            )

    def _is_called_id(self, column: Supplied) -> bool:
        stems = map(loose, (self.enum, *self.key_names))
        spellings = {"id", *(stem.replace("_", "") + "id" for stem in stems)}
        return loose(column.name).replace("_", "") in spellings

    def _rivals(self, column: Supplied, key: Supplied, key_numbers: np.ndarray) -> bool:
        """Whether a column could be a flawed key, which would give some label another row."""
        codes, texts = column.labels()
        numbers = np.append(self._resembled(texts), 0)[codes]
        resembled = numbers > 0
        if resembled.any() and np.array_equal(numbers[resembled], key_numbers[resembled]):
            return False
        if self._is_called_id(column):
            return bool(resembled.any()) or not key.is_text  # words are not held by chance
        holds_most = 2 * len(np.unique(numbers[resembled])) > len(self.labels)
        filled = codes[codes >= 0]
        is_distinct = len(filled) - len(np.unique(filled)) <= MAX_REPEATED_SHARE * len(filled)
        return holds_most and is_distinct and not counts_rows(column)

    def _resembled(self, texts: Labels) -> np.ndarray:
        """The label that each text may be a spelling of, or 0: S1 of s1, or P01 of 1."""
        are_numbers = all(map(str.isdecimal, self.labels))

        def plain(text: str) -> str:
            prefixed = _PREFIXED_NUMBER.fullmatch(text)
            return prefixed[1] if prefixed and are_numbers else without_case_or_spacing(text)

        return Labels(map(plain, self.labels)).numbers(list(map(plain, texts)))

    def require_index_is_meant(self, array: Supplied, key: Supplied) -> None:
        """Sorting a frame leaves its old row numbers as the index, and those may be labels too."""
        rows = np.arange(key.shape[0])
        if key.index is IndexKind.UNNAMED and np.array_equal(np.sort(key.numbers()), rows):
            raise DataError(
                f"the index of `{array.name}` ({array.origin}) could be labels of {self.enum}, "
                "or row numbers that sorting has left",
                hint=f'if they are labels, name it with rename_axis("{self.enum}"); '
                "otherwise set_index to the column of labels, or reset_index(drop=True)",
            )

    def require_plain_list(self, column: Supplied) -> None:
        """A column with no key goes by position only where the labels have an order."""
        if column.shape[0] == 0 and self.labels:
            raise DataError(
                f"{column.origin} has no rows, so `{column.name}` has no value for any {self.enum}",
                hint="add a row for each under the header",
            )
        unread = self.unread(column.table)
        identifiers = list(filter(self._holds_other_identifiers, unread))
        if self.labels.ordered and not identifiers:
            return
        notes = [f"the labels are {self.labels.listing()}"]
        for other in identifiers[:MAX_COLUMNS_QUOTED]:
            notes.append(f"`{other.name}` holds {other.labels()[1].listing()}")
        empty = [other for other in unread if not other.labels()[1]]
        notes += [f"`{other.name}` is empty" for other in empty[:MAX_COLUMNS_QUOTED]]
        raise DataError(
            f"no column of {column.origin} holds labels of {self.enum}, "
            f"so `{column.name}` cannot be matched to them",
            notes=notes,
            hint=f"add or fill in a column that says which {self.enum} each row is about",
        )

    def require_no_key_beside(self, array: Supplied, axis: int) -> None:
        """A plain list follows the labels' order. Beside each label once, in another order, it
        may instead be meant as a column of a table, and nothing in the data says which."""
        places = np.arange(1, len(self.labels) + 1)
        lists = [x for x in array.lists_beside if x.shape == places.shape == (array.shape[axis],)]
        unread = self.unread(lists)
        numbers = {x: x.numbers_among(self.labels) for x in unread}
        numbers |= {x: x.numbers_as_enum(self.labels) for x in lists if self.is_named(x)}
        keys = [x for x in numbers if np.array_equal(np.sort(numbers[x]), places)]
        in_order = [x for x in keys if np.array_equal(numbers[x], places)]
        if any(x.name == self.enum for x in in_order):
            return
        # A count of the rows may excuse an unused list, but not the model's own labels.
        is_excused = any(x in unread for x in in_order)
        for key in keys:
            if key in in_order or (is_excused and key in unread):
                continue
            raise DataError(
                f"`{array.name}` ({array.origin}) is a plain list, which goes by position, "
                f"but `{key.name}` beside it has the labels of {self.enum} in another order",
                notes=[f"the order of the labels is {self.labels.listing()}"],
                hint=f"if it follows `{key.name}`, pass the two as a table: a frame, a CSV file, "
                "JSON rows or an array of structs; if it follows the order of the labels, "
                f"say so by listing them in that order beside it, under the name `{self.enum}`",
            )

    def _holds_other_identifiers(self, column: Supplied) -> bool:
        texts = column.labels()[1]
        if len(texts) != column.shape[0]:
            return False
        are_numbered = all(map(str.isdecimal, texts)) and not self.labels.declared
        are_shuffled_codes = texts == Labels.counting(len(texts)) and not _counts_from_one(column)
        return column.is_text or are_numbered or are_shuffled_codes


def counts_rows(column: Supplied) -> bool:
    """Whether a column only counts the rows, from 0 or from 1."""
    counts = (np.arange(column.shape[0]) + start for start in (0, 1))
    return column.is_numeric and any(np.array_equal(column.numbers(), x) for x in counts)


def _counts_from_one(names: Supplied) -> bool:
    """Whether names are just 1, 2, and so on, as in the columns `on[1]` and `on[2]`."""
    codes, labels = names.labels()
    return np.array_equal(codes, np.arange(len(codes))) and labels == Labels.counting(len(codes))
