"""A Bayesian network's tables, laid out once for the junction tree and for ancestral sampling.

Nothing is bound and no code is generated, so a question costs only its propagation.
"""

from __future__ import annotations

import graphlib
import threading
from collections.abc import Sequence

import numpy as np

from ppl.inference.certificate import run_call
from ppl.inference.exact.finite import MAX_ENTRIES
from ppl.ir.arrays import strides
from ppl.ir.statements import Cells, Origin
from ppl.native.library import Chain, native
from ppl.passes.clique_layout import LogTable, lay_out_tree, starts_of
from ppl.passes.elimination_order import Clique, elimination_order
from ppl.routines import junction_tree
from ppl.routines.network_sampling import ParentLink, SampledNetwork, SampledNode, draw_block
from ppl.routines.structs import Structs
from ppl.syntax.bif import Network

States = dict[int, int]  # a state, counted from 0, for some nodes
TOLERANCE = 1e-8  # of the certificate, in log probability and in probability
DRAWS_PER_BLOCK = 256  # that are made side by side; few enough for a node's row to stay in cache


class Tables:
    """Nodes are numbered as they are declared. A node's family is its parents and then itself."""

    def __init__(self, network: Network) -> None:
        self.numbers = {node.name: number for number, node in enumerate(network.nodes)}
        self.tables = [node.table for node in network.nodes]
        self.parents = [[self.numbers[name] for name in node.parents] for node in network.nodes]
        self.families = [[*parents, node] for node, parents in enumerate(self.parents)]
        self.sizes = np.array([len(node.states) for node in network.nodes])
        self.storage = np.int8 if self.sizes.max() <= np.iinfo(np.int8).max else np.int32

        # All the states, family members and entries, each laid end to end.
        self.first_states = starts_of(self.sizes)
        self._members = np.concatenate(self.families)
        self._strides = np.concatenate([strides(table.shape) for table in self.tables])
        self._first_members = starts_of(list(map(len, self.families)))
        self._first_entries = starts_of([table.size for table in self.tables])
        with np.errstate(divide="ignore"):
            self.logs = np.log(np.concatenate([table.ravel() for table in self.tables]))

    def log_probabilities(self, states: np.ndarray) -> np.ndarray:
        """log P(node | parents) of each node, straight from the file's tables."""
        offsets = np.add.reduceat(states[self._members] * self._strides, self._first_members)
        return self.logs[self._first_entries + offsets]

    # In a junction tree a variable is known by its cell, and node k has cell k + 1.

    def sizes_by_cell(self) -> dict[int, int]:
        return dict(enumerate(self.sizes.tolist(), 1))

    def families_by_cell(self) -> list[list[int]]:
        return [[node + 1 for node in family] for family in self.families]


class Tree:
    """The junction tree of the whole network. Evidence changes its tables, never its shape.

    Each node has an indicator for each state: 0 if the evidence allows it, and -inf if not. The
    adjoints of the indicators are the marginals.
    """

    def __init__(self, tables: Tables, cliques: Sequence[Clique]) -> None:
        self.tables = tables
        cells = Cells()
        self.values = cells.allocate(len(tables.sizes))
        self.indicators = cells.allocate(int(tables.sizes.sum()))
        self.first_indicators = self.indicators[tables.first_states]
        potentials: list[LogTable] = [
            (first, {variable: 1})
            for first, variable in zip(self.first_indicators.tolist(), self.values.tolist())
        ]
        self.table_cells = []
        for table, family in zip(tables.tables, tables.families_by_cell()):
            first = cells.reserve(table.size)
            self.table_cells.append(slice(first, first + table.size))
            potentials.append((first, dict(zip(family, strides(table.shape)))))
        self._entries = slice(self.table_cells[0].start, self.table_cells[-1].stop)
        self.logs = np.zeros(cells.size)  # the cells so far, with no evidence
        self.logs[self._entries] = tables.logs

        sizes = tables.sizes_by_cell()
        lows = dict.fromkeys(sizes, 1)
        self.largest = max(clique.entries(sizes) for clique in cliques)
        self.call = lay_out_tree(cliques, potentials, sizes, lows, cells, Origin("network"))
        self.chain = Chain(cells.state(), np.random.SeedSequence(0))
        self._lock = threading.Lock()  # of the chain's cells
        self._draw = native(junction_tree.draw)
        self._is_a_state = np.arange(tables.sizes.max()) < tables.sizes[:, None]
        self._state_of_entry = np.concatenate(
            [
                first + np.arange(table.size) % table.shape[-1]
                for first, table in zip(tables.first_states, tables.tables)
            ]
        )

    @classmethod
    def of(cls, tables: Tables) -> Tree | None:
        """None if it is too large."""
        sizes = tables.sizes_by_cell()
        cliques, left_over = elimination_order(tables.families_by_cell(), sizes, MAX_ENTRIES)
        entries = sum(clique.entries(sizes) for clique in cliques)
        return None if left_over or entries > MAX_ENTRIES else cls(tables, cliques)

    def _collect(self, given: States, do: States) -> float:
        """An intervention is evidence on a node whose own table is all ones."""
        state = self.chain.state
        state[: len(self.logs)] = self.logs
        for node, chosen in (*given.items(), *do.items()):
            first = self.first_indicators[node]
            state[first : first + self.tables.sizes[node]] = -np.inf
            state[first + chosen] = 0.0
        for node in do:
            state[self.table_cells[node]] = 0.0
        return run_call(self.call, self.chain)

    def marginals(self, given: States, do: States) -> tuple[float, np.ndarray | None]:
        """The log evidence, and the probabilities as [node, state], padded with zeros.

        There are none if the evidence is impossible, or if they fail their certificate.
        """
        with self._lock:
            log_evidence = self._collect(given, do)
            if log_evidence == -np.inf:
                return log_evidence, None
            last_message = self.call.writes[0, -1]
            self.chain.adjoint[: last_message + 1] = 0.0
            run_call(self.call, self.chain, backward=True)
            marginals = self.chain.adjoint[self.indicators]
            if not (self._fits_a_draw(given, do, log_evidence) and self._is_consistent(marginals)):
                return log_evidence, None
        probabilities = np.zeros(self._is_a_state.shape)
        probabilities[self._is_a_state] = marginals
        return log_evidence, probabilities

    def _fits_a_draw(self, given: States, do: States, log_evidence: float) -> bool:
        """The inward pass: log p(x, evidence) - log q(x) is the log evidence at a draw x from q."""
        chain = self.chain
        log_q = self._draw(chain.state, chain.adjoint, chain.stream, self.call.arguments)
        states = chain.state[self.values].astype(np.int64) - 1
        if any(states[node] != chosen for node, chosen in (given | do).items()):
            return False
        logs = self.tables.log_probabilities(states)
        if do:
            logs[list(do)] = 0.0
        return bool(abs(logs.sum() - log_q - log_evidence) <= TOLERANCE)

    def _is_consistent(self, marginals: np.ndarray) -> bool:
        """The outward pass: a node's marginal sums to one, and agrees with its family's."""
        of_families = self.chain.adjoint[self._entries]
        gaps = np.bincount(self._state_of_entry, of_families) - marginals
        excess = np.add.reduceat(marginals, self.tables.first_states) - 1
        return bool(gaps @ gaps + excess @ excess <= TOLERANCE**2)

    def draws(
        self, given: States, do: States, count: int, seed: np.random.SeedSequence
    ) -> np.ndarray:
        """Joint draws from the posterior, as [node, draw]."""
        draws = np.empty((count, len(self.values)), self.tables.storage)
        generator = Chain(np.empty(0), seed)
        state = self.chain.state
        with self._lock:
            self._collect(given, do)
            for row in draws:
                self._draw(state, self.chain.adjoint, generator.stream, self.call.arguments)
                row[:] = state[self.values]
        return draws.T


class AncestralSampler:
    """Draws from the prior, each node given its parents."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        parents_first = graphlib.TopologicalSorter(dict(enumerate(tables.parents))).static_order()
        self._order = list(parents_first)

        thresholds = []
        parents = []
        parent_strides = []
        for table, of_node in zip(tables.tables, tables.parents):
            # Dividing by the total makes the threshold before a last state of no mass exactly 1.
            cumulative = np.cumsum(table, -1)
            thresholds.append((cumulative[..., :-1] / cumulative[..., -1:]).ravel())
            *parent_sizes, size = table.shape
            parents += of_node
            parent_strides += [stride * (size - 1) for stride in strides(parent_sizes)]
        parent_counts = list(map(len, tables.parents))
        self._thresholds = np.concatenate(thresholds)
        self._parents = Structs(ParentLink, len(parents), node=parents, stride=parent_strides)
        self._nodes = Structs(
            SampledNode,
            len(self._order),
            node=np.arange(len(self._order)),
            states=tables.sizes,
            first_threshold=starts_of(list(map(len, thresholds))),
            first_parent=starts_of(parent_counts),
            parent_count=parent_counts,
        )

    def draws(self, do: States, count: int, seed: np.random.SeedSequence) -> np.ndarray:
        """As [node, draw]."""
        drawn = np.array([node for node in self._order if node not in do], np.int64)
        network = SampledNetwork(
            nodes=self._nodes.take(drawn),
            count=len(drawn),
            parents=self._parents,
            thresholds=self._thresholds,
        )
        width = min(count, DRAWS_PER_BLOCK)
        block = np.empty((len(self._order), width), np.int64)
        for node, chosen in do.items():
            block[node] = chosen + 1
        draws = np.empty((len(self._order), count), self.tables.storage)
        generator = Chain(np.empty(0), seed)
        for first in range(0, count, width):
            native(draw_block)(network, generator.stream, width, block)
            draws[:, first : first + width] = block[:, : count - first]
        return draws
