"""The joint density, which each pass maps to another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.ir.schedule import Block, Flow, mark, supporting
from ppl.ir.statements import Cells, Random, Statement, Table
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

    def program(self, tail: Sequence[Statement]) -> list[Block]:
        """Statements that run in the order given, after the definitions that they need."""
        return [*supporting(self.definitions, tail, self.cells.size), *tail]
