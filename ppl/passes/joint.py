"""The joint density, which each pass maps to another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl.ir.schedule import Block, Flow, mark, supporting
from ppl.ir.statements import Cells, Random, Statement, Table, merge_tables
from ppl.passes.inlining import Inliner

# Each table has its own code. Past these numbers, tables of one form are merged to save compiling.
MANY_TABLES = 24
DEFINITIONS_FACTOR = 4  # more of them, since a merged one that reads its own rows is a recurrence


@dataclass(frozen=True, eq=False)
class Joint:
    """log p = the sum of the terms over all their rows, once the definitions have been run."""

    cells: Cells
    definitions: Sequence[Statement]
    randoms: Sequence[Random]
    terms: Sequence[Table]  # of the log density, priors included
    guards: Sequence[Table] = ()  # the checks on parameters that are in force, as written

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

    def ancestors(self, statements: Sequence[Statement]) -> np.ndarray:
        """The cells that statements read, directly or through definitions."""
        reads = (read for statement in statements for read in statement.reads)
        ancestors, _ = self.flow.upstream(mark(self.cells.mask(), reads))
        return ancestors

    def program(self, tail: Sequence[Statement]) -> list[Block]:
        """Statements that run in the order given, after the definitions that they need."""
        return [*supporting(self.definitions, tail, self.cells.size), *tail]


def fewer(tables: Sequence[Table]) -> list[Table]:
    """The same rows, in fewer tables if there are many."""
    return merge_tables(tables) if len(tables) > MANY_TABLES else list(tables)


def fewer_definitions(definitions: Sequence[Statement]) -> list[Statement]:
    tables = [s for s in definitions if isinstance(s, Table)]
    if len(tables) <= DEFINITIONS_FACTOR * MANY_TABLES:
        return list(definitions)
    calls = [s for s in definitions if not isinstance(s, Table)]
    return [*merge_tables(tables), *calls]
