"""The joint density that rules rewrite, and the first rule: set aside what no evidence bears on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl.graph.bound import Bound
from ppl.ir.schedule import Block, Flow, mark, supporting
from ppl.ir.tables import Cells, Random, Statement, Table, merge_randoms, merge_tables, where
from ppl.plan.inlining import Inliner

MANY_TABLES = 24  # past this, tables of one form are merged


@dataclass(frozen=True, eq=False)
class Joint:
    cells: Cells
    definitions: Sequence[Statement]
    randoms: Sequence[Random]
    terms: Sequence[Table]  # of the log density, priors included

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

    def behind(self, statements: Sequence[Statement]) -> np.ndarray:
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


def prune(
    bound: Bound, enabled: bool = True, also: np.ndarray | None = None
) -> tuple[Joint, list[Random]]:
    """The joint of what evidence (or `also`) depends on, and the rest, which can be drawn
    afterwards.

    The rest integrates to one, leaves first, so leaving it out changes no posterior.
    """
    cells, definitions = bound.builder.cells, fewer_definitions(bound.builder.definitions)
    randoms = merge_randoms(bound.randoms) if len(bound.randoms) > MANY_TABLES else bound.randoms
    factors, seen = (
        fewer(bound.factors),
        {o.table.origin.name for o in bound.observations if o.joint},
    )
    wanted = mark(cells.mask(), (read for table in factors for read in table.reads))
    if also is not None:
        wanted |= also
    parents: list[Statement] = list(definitions)
    for random in randoms:
        parents.append(
            replace(random.density, target=random.target) if random.draw is None else random.drawing
        )
        if (
            random.draw is None
            or not enabled
            or (random.geometry == "ordered" and random.origin.name in seen)
        ):
            wanted[random.target] = True
    flow = Flow(parents, cells.size)
    while True:
        wanted, complete = flow.upstream(wanted)[0], True
        for random in randoms:  # their elements' shares of the density are not conditionals
            if random.width > 1 or random.geometry == "ordered":
                groups = random.target.reshape(
                    -1, random.width if random.width > 1 else random.count
                )
                touched = groups[wanted[groups].any(1)]
                complete &= bool(wanted[touched].all())
                wanted[touched] = True
        if complete:
            break
    kept = [part for random in randoms for part in where(random, wanted[random.target])]
    rest = [part for random in randoms for part in where(random, ~wanted[random.target])]
    return Joint(cells, definitions, kept, [*factors, *(random.density for random in kept)]), rest
