"""Everything that was supplied, and how a declared name finds its values."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.data.arrays import side_by_side, supply
from ppl.data.cells import tidy
from ppl.data.supplied import Supplied
from ppl.errors import DataError

_INDEXED = re.compile(r"([^\[\]]+)\[([^\[\]]+)\]")


@dataclass(frozen=True)
class Entry:
    """A name and its values, or the fault to raise if that name is ever asked for."""

    name: str
    value: Supplied | DataError
    rank: int = 0  # a higher rank overrides a lower

    @property
    def is_header(self) -> bool:
        return isinstance(self.value, Supplied) and self.value.from_table


@dataclass(frozen=True)
class Dataset:
    """Named values from any number of sources."""

    entries: tuple[Entry, ...] = ()
    winbugs: bool = False
    warnings: tuple[str, ...] = ()  # for any answer on these data
    _found: dict[str, Supplied | None] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def of_values(cls, values: Iterable[tuple[Any, Any]], origin: str) -> Dataset:
        named = ((tidy(str(name)), value) for name, value in values)
        return cls(tuple(Entry(name, supply(name, value, origin)) for name, value in named))

    @classmethod
    def of_columns(cls, columns: Sequence[Supplied]) -> Dataset:
        """One table. Its columns `on[A]` and `on[B]` also make a matrix, `on`."""
        groups: dict[str, list[tuple[str, Supplied]]] = {}
        for column in columns:
            if column.cells.ndim == 1 and (indexed := _INDEXED.fullmatch(column.name)):
                label = indexed[2].strip().strip("\"'")
                groups.setdefault(_loose(indexed[1]), []).append((label, column))
        entries = [Entry(column.name, column) for column in columns]
        return cls((*entries, *map(_matrix, groups.values())))

    @classmethod
    def joining(cls, parts: Sequence[Dataset]) -> Dataset:
        entries = tuple(entry for part in parts for entry in part.entries)
        warnings = tuple(warning for part in parts for warning in part.warnings)
        return cls(entries, any(part.winbugs for part in parts), warnings)

    def find(self, name: str) -> Supplied | None:
        """The values for a declared name: an exact match, or else a table header like it."""
        if name not in self._found:
            self._found[name] = self._search(name)
        return self._found[name]

    def names(self) -> list[str]:
        return list(dict.fromkeys(entry.name for entry in self.entries))

    def with_values(self, values: Mapping[str, Any], origin: str) -> Dataset:
        """A dataset in which these values override any others of the same names."""
        rank = 1 + max((entry.rank for entry in self.entries), default=0)
        added = [replace(x, rank=rank) for x in Dataset.of_values(values.items(), origin).entries]
        return replace(self, entries=(*self.entries, *added))

    def take(
        self,
        positions: np.ndarray,
        count: int,
        spared: Iterable[str] = (),
        labelled: Iterable[str] = (),
    ) -> Dataset:
        """These rows of every array that has `count` rows and is not `spared`.

        Those that are `labelled` keep the labels of the other rows too.
        """
        whole, keeping = (
            {x.name for n in names for x in self._matches(n)} for names in (spared, labelled)
        )
        entries = tuple(
            replace(entry, value=entry.value.take(positions, entry.name in keeping))
            if isinstance(entry.value, Supplied)
            and entry.value.shape[:1] == (count,)
            and entry.name not in whole
            else entry
            for entry in self.entries
        )
        return replace(self, entries=entries)

    @cached_property
    def _by_loose_name(self) -> dict[str, list[Entry]]:
        index: dict[str, list[Entry]] = {}
        for entry in self.entries:
            index.setdefault(_loose(entry.name), []).append(entry)
        return index

    def _matches(self, name: str) -> list[Entry]:
        alike = self._by_loose_name.get(_loose(name), [])
        return [x for x in alike if x.name == tidy(name)] or [x for x in alike if x.is_header]

    def _search(self, name: str) -> Supplied | None:
        matches = self._matches(name)
        if not matches:
            return None
        rank = max(entry.rank for entry in matches)
        first, *others = (_usable(entry) for entry in matches if entry.rank == rank)
        for other in others:
            if not first.agrees_with(other):
                hint = "rename or remove one of them"
                if first.from_table and other.from_table and first.origin != other.origin:
                    hint += "; files and sheets are not stacked, so join their rows in one table"
                raise DataError(
                    f"`{name}` is supplied twice, with different values",
                    notes=[f"`{x.name}` in {x.origin}" for x in (first, other)],
                    hint=hint,
                )
        return first if first.name == name else replace(first, name=name)


def _usable(entry: Entry) -> Supplied:
    if isinstance(entry.value, DataError):
        raise DataError(*entry.value.args)  # a copy, since callers add to what they catch
    return entry.value


def _loose(name: str) -> str:
    return re.sub(r"[\s._-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def _matrix(members: list[tuple[str, Supplied]]) -> Entry:
    if all(label.isdecimal() for label, _ in members):
        members = sorted(members, key=lambda member: float(member[0]))
    labels, columns = zip(*members)
    name = columns[0].name.partition("[")[0].strip()
    if len(set(labels)) < len(labels):
        repeated = next(label for label in labels if labels.count(label) > 1)
        message = f"{columns[0].origin} has two columns named `{name}[{repeated}]`"
        return Entry(name, DataError(message, hint="rename or remove one of them"))
    cells = side_by_side([column.cells for column in columns])
    return Entry(name, replace(columns[0], name=name, cells=cells, column_labels=labels))
