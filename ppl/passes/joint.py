"""The joint density, which each pass maps to another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl.ir.schedule import Block, Flow, mark, supporting
from ppl.ir.statements import Cells, Random, Statement, Table, merge_tables
from ppl.passes.inlining import Inliner

MANY_TABLES = 24  # past this, tables of one form are merged


@dataclass(frozen=True, eq=False)
class Joint:
    cells: Cells
    definitions: Sequence[Statement]
    randoms: Sequence[Random]
    terms: Sequence[Table]  # of the log density, priors included
    guards: Sequence[Table] = ()  # that are in force, as they were written

    def having(self, **changes: object) -> Joint:
        return replace(self, **changes)  # type: ignore[arg-type]

    @property
    def flow(self) -> Flow:
        return Flow(self.definitions, self.cells.size)

    @cached_property
    def inliner(self) -> Inliner:
        return Inliner(self.definitions, self.cells.size, thorough=True)

    def mask(self, randoms: Sequence[Random]) -> np.ndarray:
        return self.cells.mask(random.target for random in randoms)

    def ancestors(self, statements: Sequence[Statement]) -> np.ndarray:
        """The cells that statements read, directly or through definitions."""
        read = mark(
            self.cells.mask(), (read for statement in statements for read in statement.reads)
        )
        return self.flow.upstream(read)[0]

    def program(self, tail: Sequence[Statement]) -> list[Block]:
        """Statements that run in the order given, after the definitions that they need."""
        return [*supporting(self.definitions, tail, self.cells.size), *tail]


def fewer(tables: Sequence[Table]) -> list[Table]:
    return merge_tables(tables) if len(tables) > MANY_TABLES else list(tables)


def fewer_definitions(definitions: Sequence[Statement]) -> list[Statement]:
    tables = [s for s in definitions if isinstance(s, Table)]
    if len(tables) <= 4 * MANY_TABLES:
        return list(definitions)
    return [*merge_tables(tables), *(s for s in definitions if not isinstance(s, Table))]
