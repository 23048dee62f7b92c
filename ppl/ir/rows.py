"""The iterations of nested loops, and how a message describes one of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

Note = Callable[[int], str | None]  # says something about one row


class Rows:
    """The iterations of nested loops. Each row belongs to one row of the parent."""

    def __init__(self, count: int, parent: Rows | None = None, owner: np.ndarray | None = None):
        self.count, self.parent, self.owner = count, parent, owner
        self.loop: Note | None = None  # the loop index, as "t = 12"
        self.notes: list[Note] = []  # the data that were read, as "x[12] is 0 (file, row 13)"

    def lineage(self) -> Iterator[Rows]:
        """These rows, their parent, and so on outwards."""
        rows: Rows | None = self
        while rows is not None:
            yield rows
            rows = rows.parent

    def within(self, ancestor: Rows) -> np.ndarray:
        """For each row, the ancestor's row that it belongs to."""
        rows, current = None, self
        while current is not ancestor:
            assert current.parent is not None and current.owner is not None
            if ancestor.count == 1:
                return np.broadcast_to(0, self.count)
            rows, current = current.owner if rows is None else current.owner[rows], current.parent
        return np.arange(self.count) if rows is None else rows

    def describe(self, row: int) -> list[str]:
        notes, loops = [], []
        current: Rows | None = self
        while current is not None:
            if current.parent is not None:
                notes += [note(row) for note in reversed(current.notes)]
            loops += [current.loop(row)] if current.loop else []
            row, current = 0 if current.owner is None else int(current.owner[row]), current.parent
        lines = list(dict.fromkeys(filter(None, notes)))[:4]
        return lines + (["when " + ", ".join(filter(None, loops[::-1]))] if loops else [])
