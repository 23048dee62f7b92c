"""Tables of one form that run at different times, as the levels of a recursion do, share code.

They are laid end to end as one table, and each turn of a loop runs the rows of one of them. So the
code of a recursion does not grow with its depth.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.ir.dense_products import DenseProduct
from ppl.ir.schedule import Block
from ppl.ir.statements import Table, grouped, is_drawing, merge_tables
from ppl.ir.walk import form
from ppl.quick_dataclass import dataclass

MIN_REPEATS = 4  # of a form; fewer are soon compiled, and each has code that suits its own columns
MAX_REPEATED_ROWS = 100_000  # of one table; a longer one is not worth a copy of its columns


@dataclass(frozen=True, eq=False)
class BySite:
    """A table of which a call runs only rows offsets[site] up to offsets[site + 1]."""

    table: Table
    offsets: np.ndarray


class Turns(NamedTuple):
    """Turn t runs blocks[block[t]]: the whole of it, or of a `BySite` only site[t]."""

    blocks: list[Block | BySite]
    block: np.ndarray
    site: np.ndarray


def with_shared_code(blocks: Sequence[Block | BySite]) -> Sequence[Block | BySite | Turns]:
    """The same work in the same order."""
    if len(blocks) < MIN_REPEATS or any(isinstance(block, BySite) for block in blocks):
        return blocks
    alike = grouped(range(len(blocks)), lambda place: _form_of(blocks[place]))
    repeated = {places[0]: places for places in alike if len(places) >= MIN_REPEATS}
    if not repeated:
        return blocks

    first, end = min(repeated), 1 + max(map(max, repeated.values()))
    turns = Turns([], np.full(end - first, -1), np.zeros(end - first, np.int64))
    for place in range(first, end):
        if turns.block[place - first] < 0:
            places = np.array(repeated.get(place, [place]))
            turns.block[places - first] = len(turns.blocks)
            turns.site[places - first] = np.arange(len(places))
            turns.blocks.append(_end_to_end([blocks[k] for k in places]))
    return [*blocks[:first], turns, *blocks[end:]]


def _form_of(block: Block | BySite) -> Hashable:
    """A block that cannot share its code is a form of its own."""
    if not isinstance(block, Table) or block.target is None or block.count > MAX_REPEATED_ROWS:
        return block
    if is_drawing(block) or DenseProduct.of(block) is not None:
        return block
    return block.adds, form([block.expr])


def _end_to_end(blocks: Sequence[Block | BySite]) -> Block | BySite:
    if len(blocks) == 1:
        return blocks[0]
    tables = [block for block in blocks if isinstance(block, Table)]
    (table,) = merge_tables(tables)
    return BySite(table, np.cumsum([0, *(each.count for each in tables)]))
