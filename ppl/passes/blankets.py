"""Markov blankets: for each site, the rows that must be run again when its cells change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.ir.grouping import join
from ppl.ir.schedule import Block, statements_of
from ppl.ir.statements import Table, rows_reading, where
from ppl.native.kernel import BySite

MAX_COPIED_ROWS = 20_000_000


def blanket_program(blocks: Sequence[Block], sites: np.ndarray, size: int) -> list[Block | BySite]:
    """`sites` is (sites, cells of a site). Running more rows than a site needs is always right, so
    whatever is hard to split (a recurrence, a gather, a row that most sites touch) runs whole."""
    count = len(sites)
    owners, cells = np.repeat(np.arange(count), sites.shape[1]), sites.ravel()
    private, shared = np.zeros(size, bool), np.zeros(size, bool)
    (shared if count == 1 else private)[cells] = True
    program: list[Block | BySite] = []
    for block in blocks:
        members = statements_of([block])
        if not any(rows_reading(member, private | shared).any() for member in members):
            continue
        if not isinstance(block, Table):
            program.append(block)
            for member in members:
                shared[member.writes] = True
            continue
        order = np.argsort(cells, kind="stable")
        owners, cells = owners[order], cells[order]
        whole, keys = rows_reading(block, shared), [np.empty(0, np.int64)]
        for read in block.reads:
            if read.spread is not None:
                whole |= read.hits(private)
            elif private[read.cells()].any():
                rows, read_cells = read.pairs(block.count)
                if np.bincount(cells, minlength=size)[read_cells].sum() > MAX_COPIED_ROWS:
                    whole |= read.hits(private)
                else:
                    found, matched = join(read_cells, cells)
                    keys.append(owners[matched] * block.count + rows[found])
        site, rows = np.divmod(np.unique(np.concatenate(keys)), block.count)
        if len(rows) > min(0.5 * count * block.count, MAX_COPIED_ROWS):
            whole[rows] = True
        site, rows = site[~whole[rows]], rows[~whole[rows]]
        program += where(block, whole)
        shared[block.writes[whole]] = True
        if len(rows):
            program.append(BySite(block.take(rows), np.searchsorted(site, np.arange(count + 1))))
            if block.target is not None:
                owners, cells = np.append(owners, site), np.append(cells, block.target[rows])
                private[block.target[rows]] = True
    return program


def writes_cells(program: Sequence[Block | BySite]) -> bool:
    blocks = [item.table if isinstance(item, BySite) else item for item in program]
    return any(statement.writes.size for statement in statements_of(blocks))
