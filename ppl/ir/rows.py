"""The iterations of nested loops, and how a message describes one of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ppl.ir.consecutive import consecutive

Note = Callable[[int], str | None]  # says something about one row
MAX_NOTES = 4  # in a message, innermost first; more would bury the cause


class Rows:
    """The iterations of nested loops. Each row belongs to one row of the parent."""

    def __init__(self, count: int, parent: Rows | None = None, owner: np.ndarray | None = None):
        self.count = count
        self.parent = parent
        self.owner = owner  # for each row, the parent's row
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
        owners = None
        current = self
        while current is not ancestor:
            assert current.parent is not None and current.owner is not None
            if ancestor.count == 1:
                return np.broadcast_to(0, self.count)
            owners = current.owner if owners is None else current.owner[owners]
            current = current.parent
        return consecutive(0, self.count) if owners is None else owners

    def describe(self, row: int) -> list[str]:
        """Lines for a message: the data that a row read, and then its loop indices."""
        notes: list[str | None] = []
        loops: list[str | None] = []
        for rows in self.lineage():
            if rows.parent is not None:  # the top row's notes are of every statement
                notes += [note(row) for note in reversed(rows.notes)]
            if rows.loop:
                loops.append(rows.loop(row))
            row = 0 if rows.owner is None else int(rows.owner[row])
        lines = list(dict.fromkeys(filter(None, notes)))[:MAX_NOTES]
        if loops:
            lines.append("when " + ", ".join(filter(None, reversed(loops))))
        return lines
