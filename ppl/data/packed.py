"""A column of text in one string, since a Python object for each cell takes six times the room."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

END = "\0"  # of each cell; no text file or workbook holds it


def pack(cells: Sequence[str]) -> bytes:
    return END.join([*cells, ""]).encode()


@dataclass(frozen=True)
class Packed:
    text: bytes | bytearray  # in UTF-8
    shape: tuple[int]

    @classmethod
    def stacked(cls, parts: Sequence[Packed]) -> Packed:
        return cls(b"".join(part.text for part in parts), (sum(part.shape[0] for part in parts),))

    def unpack(self) -> np.ndarray:
        return np.array(self.text.decode().split(END)[:-1], object)

    def cell(self, position: int) -> str:
        return self.text[self._starts[position] : self._starts[position + 1] - 1].decode()

    def __getitem__(self, positions: np.ndarray) -> Packed:
        starts, ends = self._starts[positions].tolist(), self._starts[positions + 1].tolist()
        return Packed(b"".join([self.text[a:b] for a, b in zip(starts, ends)]), (len(positions),))

    @cached_property
    def _starts(self) -> np.ndarray:
        ends = np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord(END))
        return np.append(0, ends + 1).astype(np.min_scalar_type(len(self.text)))
