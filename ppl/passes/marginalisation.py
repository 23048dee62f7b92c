"""Summing out finite discrete variables: by the forward algorithm on chains, else by a junction
tree."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ppl.ir.arrays import strides
from ppl.ir.grouping import components
from ppl.ir.statements import (
    Origin,
    Random,
    RoutineCall,
    Statement,
    Table,
    read_of,
    rows_reading,
    where,
)
from ppl.ir.walk import nodes
from ppl.passes.discrete_chains import as_one_term, lay_out_chains, off_chains
from ppl.passes.elimination_order import (
    Clique,
    Source,
    clique_entries,
    elimination_order,
    lay_out_tree,
)
from ppl.passes.joint import Joint, fewer
from ppl.passes.potentials import CliqueMarginal, Domains, Potential, is_finite, potentials, stored
from ppl.passes.sufficient_statistics import compress
from ppl.routines import hmm, junction_tree

MAX_TABULATED = 60_000_000  # entries of all potentials
MAX_TREE_VARIABLES = 200_000
ORIGIN = Origin("sum")


@dataclass(eq=False)
class Marginalised:
    """`statements`, in order, add the log of the sum to the density. `draws` may follow them."""

    randoms: list[Random]
    domains: Domains
    statements: list[Statement] = field(default_factory=list)
    density: list[Statement] = field(default_factory=list)  # the same sum, if nothing is to follow
    marginals: list[CliqueMarginal] = field(default_factory=list)
    shapes: dict[str, np.ndarray] = field(
        default_factory=dict
    )  # the cells of each kind of structure
    largest: int = 0  # entries in the largest clique

    @property
    def calls(self) -> list[RoutineCall]:
        return [statement for statement in self.statements if isinstance(statement, RoutineCall)]

    def maximising(self) -> Marginalised:
        """Max-product in place of sum-product; its `draws` then trace the most probable setting."""

        def switched(call: RoutineCall) -> RoutineCall:
            arguments = call.words.copy()
            arguments[:, (hmm if call.forward is hmm.forward else junction_tree).MAXIMISE] = 1
            return replace(call, arguments=arguments)

        statements = [switched(s) if isinstance(s, RoutineCall) else s for s in self.statements]
        return replace(self, statements=statements, density=statements)

    @property
    def drawing(self) -> list[Statement]:
        return [*self.statements, *self.draws]

    @property
    def draws(self) -> list[RoutineCall]:
        routines = {hmm.forward: hmm.draw, junction_tree.collect: junction_tree.draw}
        return [replace(call, forward=routines[call.forward], backward=None) for call in self.calls]


def marginalise(
    joint: Joint, most: float, queries: Sequence[Table] = (), total: float = 2e7
) -> tuple[Marginalised | None, Joint]:
    """Sum out what is affordable; return that, and the joint of the rest.

    A connected group that is no chain may have cliques of `most` entries for each of its terms, and
    `total` bounds all cliques together.
    """
    randoms = [random for random in joint.randoms if is_finite(random)]
    while randoms:
        affected = joint.flow.downstream(joint.mask(randoms))
        touched = [rows_reading(table, affected) for table in joint.terms]
        tables = [
            (part, -1) for table, rows in zip(joint.terms, touched) for part in where(table, rows)
        ]
        tables += [(table, number) for number, table in enumerate(queries)]
        opened = [(joint.inliner.opened(table, affected), query) for table, query in tables]
        refused = _hidden(joint, [table for table, _ in opened], affected, joint.mask(randoms))
        summed = Marginalised(randoms, Domains(joint.cells, randoms))
        if not refused.any():
            found = [p for table, query in opened for p in potentials(table, summed.domains, query)]
            refused = _lay_out(summed, found, most, total)
        if not any(refused[random.target].any() for random in randoms):
            rest = [
                part for table, rows in zip(joint.terms, touched) for part in where(table, ~rows)
            ]
            rest += [p.table for p in found if not p.slots and p.query < 0]
            inside = joint.mask(randoms)
            others = [
                part for random in joint.randoms for part in where(random, ~inside[random.target])
            ]
            return summed, joint.having(randoms=others, terms=rest)
        randoms = [part for random in randoms for part in where(random, ~refused[random.target])]
    return None, joint


def _hidden(
    joint: Joint, tables: Sequence[Table], affected: np.ndarray, block: np.ndarray
) -> np.ndarray:
    """The block's cells that some term reads through a definition or a gather that cannot be
    opened."""
    hidden = joint.cells.mask()
    for x in nodes(table.expr for table in tables):
        if x.op in ("cell", "gather"):
            cells = read_of(x).cells()
            hidden[cells[affected[cells] & (~block[cells] | (x.op == "gather"))]] = True
    return joint.flow.upstream(hidden)[0] & block if hidden.any() else hidden


def _lay_out(
    summed: Marginalised, found: Sequence[Potential], most: float, total: float
) -> np.ndarray:
    """Fill in the statements; or return the cells of the groups that cost too much."""
    domains, size = summed.domains, len(summed.domains.size)
    summed.marginals += [
        CliqueMarginal(p, [], np.empty(0, np.int64), 0)
        for p in found
        if not p.slots and p.query >= 0
    ]
    found = [p for p in found if p.slots]
    anchors = [p.cells.max(1) for p in found]
    links = [
        (a[c > 0], c[c > 0]) for p, a in zip(found, anchors) if len(p.slots) > 1 for c in p.cells.T
    ]
    group = components(
        size,
        *(np.concatenate([np.empty(0, np.int64), *(link[k] for link in links)]) for k in (0, 1)),
    )
    costly, tangled = np.zeros(size, bool), np.zeros(size, bool)
    for p, anchor in zip(found, anchors):
        rows = 1 if len(p.slots) > 1 and p.alike(domains) else p.table.count
        costly[group[anchor]] |= rows * math.prod(map(float, p.sizes(domains))) > MAX_TABULATED
    tangled[group[off_chains(found, size)]] = True
    block = domains.size > 0
    in_tree = np.flatnonzero(block & tangled[group] & ~costly[group])
    parts = [
        p.take(np.flatnonzero(m))
        for p, a in zip(found, anchors)
        if (m := tangled[group[a]] & ~costly[group[a]]).any()
    ]
    cliques = _order(in_tree, parts, domains, group, costly, most, total) if len(in_tree) else []
    if costly[group[block]].any():
        return costly[group]
    if cliques:
        _add_tree(summed, cliques, in_tree, parts)
    lined = np.flatnonzero(block & ~tangled[group])
    widest = np.zeros(size, np.int32)
    np.maximum.at(widest, group[lined], domains.size[lined])
    for states in np.unique(widest[group[lined]]):
        cells = lined[widest[group[lined]] == states]
        parts = [
            p.take(np.flatnonzero(m))
            for p, a in zip(found, anchors)
            if (m := widest[group[a]] == states).any()
        ]
        tables, call, marginals = lay_out_chains(
            cells[np.argsort(group[cells], kind="stable")], parts, domains, ORIGIN
        )
        summed.statements += [*tables, call]
        term = as_one_term(cells, parts, domains)
        summed.density += [*tables, call] if term is None else compress(term)
        summed.marginals += marginals
        shape = "chain" if any(len(p.slots) == 2 for p in parts) else "labels"
        summed.shapes[shape] = np.append(summed.shapes.get(shape, cells[:0]), cells)
    return np.zeros(size, bool)


def _order(
    cells: np.ndarray,
    parts: Sequence[Potential],
    domains: Domains,
    group: np.ndarray,
    costly: np.ndarray,
    most: float,
    total: float,
) -> list[Clique]:
    """The cliques; groups that pass the limits are marked as costly."""
    if len(cells) > MAX_TREE_VARIABLES:
        costly[group[cells]] = True
        return []
    sizes = dict(zip(cells.tolist(), domains.size[cells].tolist()))
    scopes = {
        tuple(filter(None, row)) for p in parts if len(p.slots) > 1 for row in p.cells.tolist()
    }
    allowed = min(most, total) * np.bincount(
        np.concatenate([group[p.cells.max(1)] for p in parts]), minlength=len(group)
    )
    cliques, left = elimination_order(scopes, sizes, min(total, allowed.max()))
    costly[group[list(left)]] = True
    owners = group[[variable for variable, _ in cliques]]
    entries = np.bincount(owners, [clique_entries(clique, sizes) for clique in cliques], len(group))
    costly |= (entries > allowed) | ((entries > 0) & (entries.sum() > total))
    return cliques


def _add_tree(
    summed: Marginalised,
    cliques: Sequence[Clique],
    cells: np.ndarray,
    parts: Sequence[Potential],
) -> None:
    domains, sources, inputs = summed.domains, list[Source](), []
    tables: list[Table] = []
    for potential in parts:
        sizes = potential.sizes(domains)
        writing, first, stride = stored(potential, domains, sizes)
        tables += writing
        inputs.append(first[0] + np.arange(stride * math.prod(sizes)))
        if potential.query >= 0:
            summed.marginals.append(CliqueMarginal(potential, sizes, first, stride))
        steps = [stride * step for step in strides(sizes)]
        for start, row in zip(first.tolist(), potential.cells.tolist()):
            own: dict[int, int] = {}
            for variable, step in zip(row, steps):
                if variable:
                    own[variable] = own.get(variable, 0) + step
            sources.append((start, own))
    sizes_of, lows = (
        dict(zip(cells.tolist(), a[cells].tolist())) for a in (domains.size, domains.low)
    )
    call = lay_out_tree(cliques, sources, sizes_of, lows, domains.cells, ORIGIN)
    summed.statements += [*fewer(tables), replace(call, inputs=np.concatenate(inputs)[None])]
    summed.density += summed.statements
    summed.shapes["tree"] = cells
    summed.largest = max(clique_entries(clique, sizes_of) for clique in cliques)
