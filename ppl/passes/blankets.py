"""Markov blankets: for each site, the rows that must be run again when its cells change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.ir.grouping import join
from ppl.ir.schedule import Block, statements_of
from ppl.ir.statements import Table, rows_reading, where
from ppl.native.repeated_tables import BySite

# A row is copied for each site that needs it. Past either limit, it runs for every site instead.
MAX_COPIED_ROWS = 20_000_000  # of one table, for the sake of memory
MAX_COPIED_SHARE = 0.5  # of sites x rows; with more, the copies would save little work


def blanket_program(blocks: Sequence[Block], sites: np.ndarray, size: int) -> list[Block | BySite]:
    """`sites` is (sites, cells of a site), and `size` the number of all cells.

    Running more rows than a site needs is always right, so whatever is hard to split (a
    recurrence, a gather, a row that most sites touch) runs for every site.
    """
    changes = _ChangedCells(sites, size)
    program: list[Block | BySite] = []
    for block in blocks:
        statements = statements_of([block])
        changed = changes.by_known_sites | changes.by_any_site
        if not any(rows_reading(statement, changed).any() for statement in statements):
            continue
        if isinstance(block, Table):
            program += _split_by_site(block, changes)
        else:
            program.append(block)
            for statement in statements:
                changes.by_any_site[statement.writes] = True
    return program


class _ChangedCells:
    """Which sites change which cells, through the blocks so far."""

    def __init__(self, sites: np.ndarray, size: int) -> None:
        self.site_count, cells_per_site = sites.shape
        # Pairs: site sites[k] changes cell cells[k].
        self.sites = np.repeat(np.arange(self.site_count), cells_per_site)
        self.cells = sites.ravel()
        self.by_known_sites = np.zeros(size, bool)  # the cells whose sites the pairs give
        self.by_any_site = np.zeros(size, bool)  # the cells that every site is taken to change
        if self.site_count == 1:
            self.by_any_site[self.cells] = True
        else:
            self.by_known_sites[self.cells] = True

    def add(self, sites: np.ndarray, cells: np.ndarray) -> None:
        self.sites = np.append(self.sites, sites)
        self.cells = np.append(self.cells, cells)
        self.by_known_sites[cells] = True

    def sort_by_cell(self) -> None:
        order = np.argsort(self.cells, kind="stable")
        self.sites = self.sites[order]
        self.cells = self.cells[order]

    def count_pairs(self, cells: np.ndarray) -> int:
        sites_per_cell = np.bincount(self.cells, minlength=len(self.by_known_sites))
        return int(sites_per_cell[cells].sum())


def _split_by_site(table: Table, changes: _ChangedCells) -> list[Block | BySite]:
    """The rows that run for every site, then those of each site. Notes the cells they write."""
    changes.sort_by_cell()
    for_all_sites = rows_reading(table, changes.by_any_site)
    pairs = [np.empty(0, np.int64)]  # each is site * table.count + row
    for read in table.reads:
        if read.spread is not None:
            for_all_sites |= read.hits(changes.by_known_sites)
        elif changes.by_known_sites[read.cells()].any():
            rows, cells = read.pairs(table.count)
            if changes.count_pairs(cells) > MAX_COPIED_ROWS:
                for_all_sites |= read.hits(changes.by_known_sites)
            else:
                in_read, in_changes = join(cells, changes.cells)
                pairs.append(changes.sites[in_changes] * table.count + rows[in_read])
    sites, rows = np.divmod(np.unique(np.concatenate(pairs)), table.count)
    if len(rows) > min(MAX_COPIED_SHARE * changes.site_count * table.count, MAX_COPIED_ROWS):
        for_all_sites[rows] = True

    parts: list[Block | BySite] = where(table, for_all_sites)
    changes.by_any_site[table.writes[for_all_sites]] = True
    is_copied = ~for_all_sites[rows]
    sites = sites[is_copied]
    rows = rows[is_copied]
    if len(rows):
        offsets = np.searchsorted(sites, np.arange(changes.site_count + 1))
        parts.append(BySite(table.take(rows), offsets))
        if table.target is not None:
            changes.add(sites, table.target[rows])
    return parts


def writes_cells(program: Sequence[Block | BySite]) -> bool:
    blocks = [block.table if isinstance(block, BySite) else block for block in program]
    return any(statement.writes.size for statement in statements_of(blocks))
