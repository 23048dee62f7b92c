"""The joint density, which each pass maps to another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.ir.schedule import Block, Flow, mark, supporting
from ppl.ir.statements import Cells, Random, Statement, Table, read_of, rows_reading, where
from ppl.ir.walk import nodes
from ppl.passes.inlining import Inliner
from ppl.quick_dataclass import dataclass


@dataclass(frozen=True, eq=False)
class Joint:
    """log p = the sum of the terms over all their rows, once the definitions have been run."""

    cells: Cells
    definitions: Sequence[Statement]
    randoms: Sequence[Random]
    terms: Sequence[Table]  # of the log density, priors included
    guards: Sequence[Table] = ()  # the checks on parameters that are in force, as written
    equations: Sequence[Table] = ()  # definitions that are solved with a Gaussian block, not run

    def having(self, **changes: object) -> Joint:
        return replace(self, **changes)  # type: ignore[arg-type]

    @property
    def flow(self) -> Flow:
        return Flow(self.definitions, self.cells.size)

    @cached_property
    def inliner(self) -> Inliner:
        return Inliner(self.definitions, self.cells.size, thorough=True)

    def mask(self, randoms: Sequence[Random]) -> np.ndarray:
        """Of their cells."""
        return self.cells.mask(random.target for random in randoms)

    @property
    def states(self) -> np.ndarray:
        """A mask of the cells that the equations define."""
        return self.cells.mask(table.writes for table in self.equations)

    def ancestors(self, statements: Sequence[Statement]) -> np.ndarray:
        """The cells that statements read, directly or through definitions."""
        reads = (read for statement in statements for read in statement.reads)
        ancestors, _ = self.flow.upstream(mark(self.cells.mask(), reads))
        return ancestors

    def split_by(self, marked: np.ndarray) -> tuple[list[Table], list[Table]]:
        """The rows of the terms that read a marked cell, and the other rows."""
        reading, others = [], []
        for table in self.terms:
            reads = rows_reading(table, marked)
            reading += where(table, reads)
            others += where(table, ~reads)
        return reading, others

    def read_indirectly(
        self, tables: Sequence[Table], affected: np.ndarray, block: np.ndarray
    ) -> np.ndarray:
        """The cells of a block that inlined tables read through a gather, or through a definition
        that could not be inlined. `affected` is all that lies downstream of the block."""
        indirect = self.cells.mask()
        computed = affected & ~block
        is_any_computed = computed.any()
        for x in nodes(table.expr for table in tables):
            if x.op == "gather" or (x.op == "cell" and is_any_computed):
                cells = read_of(x).cells()
                indirect[cells[(affected if x.op == "gather" else computed)[cells]]] = True
        return self.flow.upstream(indirect)[0] & block if indirect.any() else indirect

    def program(self, tail: Sequence[Statement]) -> list[Block]:
        """Statements that run in the order given, after the definitions that they need."""
        return [*supporting(self.definitions, tail, self.cells.size), *tail]
