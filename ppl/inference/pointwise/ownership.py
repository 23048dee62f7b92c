"""Which unknowns belong to which unit, found from the cells that each row reads.

An unknown is a unit's *own* if that unit is the only evidence on or below it. One that is shared is
*local* if only a few terms of the density read it, as with a state in a chain or the effect of a
small group.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.pointwise.units import Units
from ppl.ir.geometry import Geometry
from ppl.ir.grouping import join
from ppl.ir.statements import Random, RoutineCall, Statement, Table, grouped
from ppl.passes.table_fusion import merge_if_many, merge_many_definitions, merge_many_randoms
from ppl.plan.pruning import prune
from ppl.quick_dataclass import dataclass

NONE = -1  # in place of a unit or a label
SEVERAL = -2  # in place of a unit: more than one, or evidence that is no unit
# Integrating over a local unknown costs its terms for each of its units. Among more units than
# this, no one of them holds much of the information, so importance sampling does well without.
MAX_LOCAL_UNITS = 4
MAX_LOCAL_TERMS = 10  # its units, and the priors and conditions that read it


@dataclass(frozen=True, eq=False)
class OwnedTerm:
    """A table of the log density, with a node of the graph for each row."""

    table: Table
    nodes: np.ndarray
    units: np.ndarray | None = None  # of an observation's rows


@dataclass(frozen=True, eq=False)
class Assignment:
    """Pairs of a random cell and a unit that has it integrated out."""

    cells: np.ndarray
    units: np.ndarray

    def where(self, mask: np.ndarray) -> Assignment:
        return Assignment(self.cells[mask], self.units[mask])

    def __add__(self, other: Assignment) -> Assignment:
        return Assignment(np.append(self.cells, other.cells), np.append(self.units, other.units))


def propagate(
    edges: np.ndarray, size: int, nodes: np.ndarray, labels: np.ndarray, limit: int
) -> np.ndarray:
    """Pass labels from nodes along edges, which are shaped (2, edges), breadth first.

    Returns each node's labels, padded with NONE. A node keeps `limit` + 1 of them, so a last column
    that is filled means "more than `limit`".
    """
    origins, ends = edges[:, edges[0].argsort(kind="stable")]
    reached = np.full((size, limit + 1), NONE, np.int32)
    counts = np.zeros(size, np.int32)
    base = int(labels.max(initial=0)) + 1
    while len(nodes):
        # The distinct pairs of a node and a label that it lacks, in the order of the nodes.
        nodes, labels = np.divmod(np.unique(nodes * base + labels), base)
        is_new = (reached[nodes] != labels[:, None]).all(1)
        nodes, labels = nodes[is_new], labels[is_new]

        # Each label takes its node's next free column, if there is one.
        column = counts[nodes] + np.arange(len(nodes)) - np.searchsorted(nodes, nodes)
        fits = column <= limit
        nodes, labels = nodes[fits], labels[fits]
        reached[nodes, column[fits]] = labels
        np.add.at(counts, nodes, 1)

        source, edge = join(nodes, origins)
        nodes, labels = ends[edge], labels[source]
    return reached


def _reachable(edges: np.ndarray, size: int, nodes: np.ndarray) -> np.ndarray:
    """Whether each node is one of these, or lies on a path from one."""
    return propagate(edges, size, nodes, np.zeros_like(nodes), limit=0)[:, 0] != NONE


def _only_label(reached: np.ndarray) -> np.ndarray:
    """The label of each node that has exactly one, and otherwise NONE."""
    return np.where(reached[:, 1] == NONE, reached[:, 0], NONE)


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *arrays])


class UnitGraph:
    """Nodes are the cells, then the rows of terms. An edge goes from a reader to what it reads.

    These arrays have an entry for each node:

        is_discrete    a discrete unknown
        has_evidence   an unknown with an observation or a condition on or below it
        is_predicted   any other unknown
        unit_below     the one unit on or below the node; or NONE, or SEVERAL
        sole_unit      for an unknown, the one unit below it, conditions aside; or NONE
        owner          the same, if no condition lies below it either
        readers        the labels of the terms that read it

    `own` and `local` pair the unknowns of those two kinds with their units.
    """

    def __init__(self, bound: Bound, units: Units) -> None:
        self.units = units
        self.size = bound.builder.cells.size
        self._edges = [np.empty((2, 0), np.int64)]
        self.definitions = merge_many_definitions(bound.builder.definitions)
        for statement in self.definitions:
            self._link_definition(statement)
        self.randoms = merge_many_randoms(bound.randoms)
        self.observations = [self._term(o.table, units.of_rows[o]) for o in bound.observations]
        self.priors = [self._term(random.density) for random in self.randoms]
        for random, prior in zip(self.randoms, self.priors):
            self._link(prior.nodes, random.target)  # a uniform density does not read its value
        self.constraints = [self._term(table) for table in merge_if_many(bound.constraints)]
        self.guards = [self._term(table) for table in merge_if_many(prune(bound)[0].guards)]
        self.edges = np.concatenate(self._edges, 1)
        self.is_discrete = self.mask([random for random in self.randoms if random.discrete])
        self._find_owners()
        self._find_readers()
        self._find_local_unknowns()

    @property
    def terms(self) -> list[OwnedTerm]:
        return [*self.observations, *self.priors, *self.constraints, *self.guards]

    def _new_nodes(self, count: int) -> np.ndarray:
        self.size += count
        return np.arange(self.size - count, self.size)

    def _link(self, readers: np.ndarray, read: np.ndarray) -> None:
        self._edges.append(np.reshape(np.broadcast_arrays(readers, read), (2, -1)))

    def _link_definition(self, statement: Statement) -> None:
        if isinstance(statement, RoutineCall):  # all that a call writes depends on all its inputs
            rows = self._new_nodes(statement.count)[:, None]
            self._link(statement.writes, rows)
            self._link(rows, statement.inputs)
        else:
            self._link_reads(statement.writes[:, 0], statement)

    def _link_reads(self, nodes: np.ndarray, table: Table) -> None:
        for read in table.reads:
            readers = nodes if read.live is None else nodes[read.live]
            bases = np.broadcast_to(read.bases(), len(readers))
            if read.spread is None:
                self._link(readers, bases)
                continue
            # A random index could read any cell of a block. One node stands for each block.
            distinct, which = np.unique(bases, return_inverse=True)
            blocks = self._new_nodes(len(distinct))
            self._link(readers, blocks[which])
            self._link(blocks[:, None], np.add.outer(distinct, read.spread))

    def _term(self, table: Table, units: np.ndarray | None = None) -> OwnedTerm:
        nodes = self._new_nodes(table.count)
        self._link_reads(nodes, table)
        return OwnedTerm(table, nodes, units)

    def mask(self, randoms: Sequence[Random]) -> np.ndarray:
        mask = np.zeros(self.size, bool)
        mask[_joined([random.target for random in randoms])] = True
        return mask

    def _observed_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of the observations, and their units."""
        nodes = _joined([term.nodes for term in self.observations])
        return nodes, _joined([t.units for t in self.observations if t.units is not None])

    def _find_owners(self) -> None:
        """Pass each unit's number up to all of its ancestors."""
        edges = [self.edges]
        restricted = [term.nodes for term in self.constraints]
        for random, prior in zip(self.randoms, self.priors):
            edges.append(np.array([random.target, prior.nodes]))
            if random.width > 1:  # a ring of edges, since a simplex or matrix goes as a whole
                groups = random.target.reshape(-1, random.width)
                edges.append(np.reshape([groups, np.roll(groups, 1, 1)], (2, -1)))
            if random.geometry == Geometry.ORDERED:  # one element's share is no normalised density
                restricted.append(random.target)
        upwards = np.concatenate(edges, 1)
        below = propagate(upwards, self.size, *self._observed_rows(), limit=1)
        is_restricted = _reachable(upwards, self.size, _joined(restricted))

        is_shared = is_restricted | (below[:, 1] != NONE)
        self.unit_below = np.where(is_shared, SEVERAL, below[:, 0])  # for any node

        is_random = self.mask(self.randoms)
        self.has_evidence = is_random & ((below[:, 0] != NONE) | is_restricted)
        self.is_predicted = is_random & ~self.has_evidence
        self.sole_unit = np.where(is_random, _only_label(below), NONE)  # constraints aside
        self.owner = np.where(is_restricted, NONE, self.sole_unit)
        cells = np.flatnonzero(self.owner != NONE)
        self.own = Assignment(cells, self.owner[cells])

    def _find_readers(self) -> None:
        """Pass each term's label up to the cells that it reads.

        A unit, with the priors of its own unknowns, has its number for a label. Any other row has
        a label above those.
        """
        count = self.units.count
        observed, units = self._observed_rows()
        nodes, labels = [observed], [units]
        for random, prior in zip(self.randoms, self.priors):
            owner = self.owner[random.target]
            kept = self.has_evidence[random.target]
            nodes.append(prior.nodes[kept])
            labels.append(np.where(owner != NONE, owner, count + prior.nodes)[kept])
        for term in self.constraints:
            nodes.append(term.nodes)
            labels.append(count + term.nodes)
        self.readers = propagate(
            self.edges, self.size, _joined(nodes), _joined(labels), MAX_LOCAL_TERMS
        )

    def _find_local_unknowns(self) -> None:
        """The shared scalars that few terms and few units read."""
        count = self.units.count
        scalar = self.mask([random for random in self.randoms if random.width == 1])
        few_terms = self.readers[:, -1] == NONE
        cells = np.flatnonzero(scalar & few_terms & self.has_evidence & (self.owner == NONE))
        readers = self.readers[cells]
        is_unit = (readers != NONE) & (readers < count)
        # What half of the data read is a parameter, however few the data are. For a continuous
        # unknown, only the variables that read it count, so that other data change nothing.
        peers = np.where(is_unit, self._peers()[np.where(is_unit, readers, 0)], 0).max(1)
        peers = np.where(self.is_discrete[cells], count, peers)
        max_units = np.clip((peers - 1) // 2, 1, MAX_LOCAL_UNITS)
        rows, columns = np.nonzero(is_unit & (is_unit.sum(1) <= max_units)[:, None])
        self.local = Assignment(cells[rows], readers[rows, columns])

    def _peers(self) -> np.ndarray:
        """For each unit, how many its variable has."""
        peers = np.zeros(self.units.count, np.int64)
        for terms in grouped(self.observations, lambda term: term.table.origin.name):
            units = np.unique(_joined([term.units for term in terms if term.units is not None]))
            peers[units] = len(units)
        return peers

    def reaches(self, cells: np.ndarray) -> np.ndarray:
        """Whether each node reads one of the cells, directly or through definitions."""
        return _reachable(self.edges[::-1], self.size, cells)

    def units_reading(self, cells: np.ndarray) -> np.ndarray:
        reached = self.reaches(cells)
        nodes, units = self._observed_rows()
        return self.units.mask(units[reached[nodes]])

    def blankets(self, assignment: Assignment) -> np.ndarray:
        """For each node, the one unit whose assigned cells it reads, or NONE.

        A row that reads a prediction is no part of the posterior, so it is in no blanket.
        """
        predicted = np.flatnonzero(self.is_predicted)
        no_unit = self.units.count
        nodes = np.append(assignment.cells, predicted)
        labels = np.append(assignment.units, np.full(len(predicted), no_unit))
        unit = _only_label(propagate(self.edges[::-1], self.size, nodes, labels, limit=1))
        return np.where(unit == no_unit, NONE, unit)

    def in_rounds(self, assignment: Assignment) -> list[Assignment]:
        """Split it so that no term reads the cells of two units of a round, by greedy colouring.

        The units of a round can then be integrated side by side. Round 0 has those with nothing
        but their own unknowns.
        """
        shared = assignment.where(self.owner[assignment.cells] == NONE)
        blankets: dict[int, set[int]] = {}
        for unit, labels in zip(shared.units.tolist(), self.readers[shared.cells].tolist()):
            blankets.setdefault(unit, set()).update(labels)
        rounds = np.zeros(self.units.count, np.int64)
        taken: dict[int, set[int]] = {}  # the rounds in which each term is in use
        for unit, labels in sorted(blankets.items()):
            uses = [taken.setdefault(label, set()) for label in labels - {NONE}]
            busy = set().union(*uses)
            chosen = min(set(range(1, len(busy) + 2)) - busy)
            rounds[unit] = chosen
            for use in uses:
                use.add(chosen)
        numbers = rounds[assignment.units]
        return [assignment.where(numbers == number) for number in np.unique(numbers)]
