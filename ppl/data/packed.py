"""A column of text held as bytes, since a Python string for each cell takes six times the room.

Most columns of a large table are never used, so nothing is decoded, or copied when rows are
chosen, until the cells are asked for.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.quick_dataclass import dataclass

CELL_END = "\0"  # no text file or workbook holds it
PICKED_BLOCK_CELLS = 10_000  # are held as Python objects at once


class CellBlock(NamedTuple):
    """Consecutive cells of a column, in UTF-8."""

    content: bytes
    length: int  # in cells
    is_compressed: bool

    @classmethod
    def of(cls, cells: Sequence[str], compress: bool) -> CellBlock:
        content = CELL_END.join([*cells, ""]).encode()
        if compress:
            # Digits have no repeats to search for; Huffman coding alone halves them, and is fast.
            compressor = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
            content = compressor.compress(content) + compressor.flush()
        return cls(content, len(cells), compress)

    def text(self) -> bytes:
        return zlib.decompress(self.content) if self.is_compressed else self.content


@dataclass(frozen=True)
class ColumnText:
    """All the cells of a column. Picking from it expands it once, for all later picks."""

    blocks: tuple[CellBlock, ...]

    @cached_property
    def length(self) -> int:
        return sum(block.length for block in self.blocks)

    def pick(self, positions: np.ndarray) -> CellBlock:
        starts = self._starts[positions].tolist()
        ends = self._starts[positions + 1].tolist()
        text = self._text
        return CellBlock(b"".join([text[a:b] for a, b in zip(starts, ends)]), len(starts), False)

    @cached_property
    def _text(self) -> bytes:
        return b"".join(block.text() for block in self.blocks)

    @cached_property
    def _starts(self) -> np.ndarray:
        ends = np.flatnonzero(np.frombuffer(self._text, np.uint8) == ord(CELL_END))
        return np.append(0, ends + 1).astype(np.min_scalar_type(len(self._text)))


@dataclass(frozen=True, eq=False)
class Packed:
    """Some rows of a column of text."""

    column: ColumnText
    positions: np.ndarray | None = None  # None for every row

    @classmethod
    def of(cls, blocks: Sequence[CellBlock]) -> Packed:
        return cls(ColumnText(tuple(blocks)))

    @classmethod
    def stacked(cls, parts: Sequence[Packed]) -> Packed:
        return cls.of([block for part in parts for block in part.blocks()])

    @property
    def shape(self) -> tuple[int]:
        return (self.column.length if self.positions is None else len(self.positions),)

    def blocks(self) -> tuple[CellBlock, ...]:
        if self.positions is None:
            return self.column.blocks
        cuts = range(PICKED_BLOCK_CELLS, len(self.positions), PICKED_BLOCK_CELLS)
        return tuple(map(self.column.pick, np.split(self.positions, cuts)))

    def unpack(self) -> np.ndarray:
        if self.positions is not None and 2 * len(self.positions) > self.column.length:
            return Packed(self.column).unpack()[self.positions]  # leaves the column compressed
        cells: list[str] = []
        for block in self.blocks():
            cells += block.text().decode().split(CELL_END)[:-1]
        return np.array(cells, object)

    def cell(self, position: int) -> str:
        return str(self[np.array([position])].unpack()[0])

    def __getitem__(self, positions: np.ndarray) -> Packed:
        chosen = positions if self.positions is None else self.positions[positions]
        return Packed(self.column, chosen)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process is sent only the chosen rows."""
        return Packed.of, (self.blocks(),)
