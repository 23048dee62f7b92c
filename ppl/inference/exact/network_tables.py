"""A network's tables laid out once, for the junction routines and for ancestral sampling."""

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
from ppl.passes.elimination_order import (
    Clique,
    Source,
    clique_entries,
    elimination_order,
    lay_out_tree,
)
from ppl.routines import junction_tree, network_sampling
from ppl.syntax.bif import Network

States = dict[int, int]  # a state, counted from 0, for some nodes
TOLERANCE = 1e-8  # of the certificate, in log probability and in probability
BLOCK = 256  # draws that are made side by side


class Tables:
    """Nodes are numbered as they are declared."""

    def __init__(self, network: Network) -> None:
        self.numbers = {node.name: number for number, node in enumerate(network.nodes)}
        self.tables = [node.table for node in network.nodes]
        self.parents = [[self.numbers[name] for name in node.parents] for node in network.nodes]
        self.sizes = np.array([len(node.states) for node in network.nodes])
        self.storage = np.int8 if self.sizes.max() < 128 else np.int32
        self.first_states = np.cumsum(self.sizes) - self.sizes  # with all states laid end to end
        families = [[*parents, own] for own, parents in enumerate(self.parents)]
        self._members = np.concatenate(families)
        self._strides = np.concatenate([strides(table.shape) for table in self.tables])
        self._first_members = np.cumsum([0, *map(len, families[:-1])])
        self._first_entries = np.cumsum([0, *(table.size for table in self.tables[:-1])])
        with np.errstate(divide="ignore"):
            self._logs = np.log(np.concatenate([table.ravel() for table in self.tables]))

    def log_chances(self, states: np.ndarray) -> np.ndarray:
        """log P(node | parents) of each node, straight from the file's tables."""
        offsets = np.add.reduceat(states[self._members] * self._strides, self._first_members)
        return self._logs[self._first_entries + offsets]


class Tree:
    """The junction tree of the whole network. Evidence changes its tables, never its shape."""

    def __init__(self, tables: Tables, cliques: Sequence[Clique]) -> None:
        cells, self.tables = Cells(), tables
        self.values = cells.allocate(len(tables.sizes))  # node k is the variable in cell k + 1
        # A node's flags are 0 for the states that evidence allows; their adjoint is its marginal.
        self.flags = cells.allocate(int(tables.sizes.sum()))
        self.firsts = self.flags[0] + tables.first_states
        sources: list[Source] = [(int(at), {k + 1: 1}) for k, at in enumerate(self.firsts)]
        self.places = []
        for number, (table, parents) in enumerate(zip(tables.tables, tables.parents)):
            first = cells.reserve(table.size)
            self.places.append(slice(first, first + table.size))
            family = [k + 1 for k in (*parents, number)]
            sources.append((first, dict(zip(family, strides(table.shape)))))
        self.logs = np.zeros(cells.size)
        with np.errstate(divide="ignore"):
            for place, table in zip(self.places, tables.tables):
                self.logs[place] = np.log(table).ravel()
        sizes = dict(enumerate(tables.sizes.tolist(), 1))
        self.largest = max(clique_entries(clique, sizes) for clique in cliques)
        self.call = lay_out_tree(
            cliques, sources, sizes, dict.fromkeys(sizes, 1), cells, Origin("network")
        )
        self.chain, self.lock = Chain(cells.state(), np.random.SeedSequence(0)), threading.Lock()
        self.draw = native(junction_tree.draw)
        self.exists = np.arange(tables.sizes.max()) < tables.sizes[:, None]
        self.state_of_entry = np.concatenate(
            [
                first + np.arange(table.size) % table.shape[-1]
                for first, table in zip(tables.first_states, tables.tables)
            ]
        )

    @classmethod
    def of(cls, tables: Tables) -> Tree | None:
        """None if it is too large."""
        sizes = dict(enumerate(tables.sizes.tolist(), 1))
        families = [[k + 1 for k in (*ps, own)] for own, ps in enumerate(tables.parents)]
        cliques, left = elimination_order(families, sizes, MAX_ENTRIES)
        entries = sum(clique_entries(clique, sizes) for clique in cliques)
        return None if left or entries > MAX_ENTRIES else cls(tables, cliques)

    def _collect(self, given: States, do: States) -> float:
        state = self.chain.state
        state[: len(self.logs)] = self.logs
        for node, chosen in (*given.items(), *do.items()):
            first = self.firsts[node]
            state[first : first + self.tables.sizes[node]] = -np.inf
            state[first + chosen] = 0.0
        for node in do:
            state[self.places[node]] = 0.0
        return run_call(self.call, self.chain)

    def marginals(self, given: States, do: States) -> tuple[float, np.ndarray | None]:
        """The log evidence, and the probabilities as [node, state], padded with zeros. There are
        none if the evidence is impossible, or if they fail their certificate."""
        with self.lock:
            log_evidence = self._collect(given, do)
            if log_evidence == -np.inf:
                return log_evidence, None
            self.chain.adjoint[: self.call.writes[0, -1] + 1] = 0.0
            run_call(self.call, self.chain, backward=True)
            flat = self.chain.adjoint[self.flags]
            if not (self._fits_a_draw(given, do, log_evidence) and self._is_consistent(flat)):
                return log_evidence, None
        probabilities = np.zeros(self.exists.shape)
        probabilities[self.exists] = flat
        return log_evidence, probabilities

    def _fits_a_draw(self, given: States, do: States, log_evidence: float) -> bool:
        """The inward pass: log p(x, evidence) - log q(x) is the log evidence at a draw x from q."""
        chain = self.chain
        log_chance = self.draw(chain.state, chain.adjoint, chain.stream, self.call.arguments)
        states = chain.state[self.values].astype(np.int64) - 1
        if any(states[node] != chosen for node, chosen in (given | do).items()):
            return False
        logs = self.tables.log_chances(states)
        if do:
            logs[list(do)] = 0.0
        return bool(abs(logs.sum() - log_chance - log_evidence) <= TOLERANCE)

    def _is_consistent(self, marginals: np.ndarray) -> bool:
        """The outward pass: a node's marginal sums to one, and is that of its family's belief."""
        families = self.chain.adjoint[self.places[0].start : self.places[-1].stop]
        gaps = np.bincount(self.state_of_entry, families) - marginals
        excess = np.add.reduceat(marginals, self.tables.first_states) - 1
        return bool(gaps @ gaps + excess @ excess <= TOLERANCE**2)

    def draws(
        self, given: States, do: States, count: int, seed: np.random.SeedSequence
    ) -> np.ndarray:
        """Joint draws from the posterior, as [node, draw]."""
        found = np.empty((count, len(self.values)), self.tables.storage)
        random, state = Chain(np.empty(0), seed), self.chain.state
        with self.lock:
            self._collect(given, do)
            for row in found:
                self.draw(state, self.chain.adjoint, random.stream, self.call.arguments)
                row[:] = state[self.values]
        return found.T


class AncestralSampler:
    """Ancestral sampling, with one record a node in place of code."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.order = list(
            graphlib.TopologicalSorter(dict(enumerate(tables.parents))).static_order()
        )
        # Dividing by the total makes the threshold before a last state of no mass exactly 1.
        sums = [np.cumsum(table, -1) for table in tables.tables]
        cuts = [(below[..., :-1] / below[..., -1:]).ravel() for below in sums]
        self.thresholds = np.concatenate(cuts)
        self.starts = np.cumsum([0, *map(len, cuts)]).tolist()

    def _records(self, do: States) -> np.ndarray:
        records = []
        for node in (node for node in self.order if node not in do):
            *shape, size = self.tables.tables[node].shape
            records += [node, size, self.starts[node], len(shape)]
            for parent, stride in zip(self.tables.parents[node], strides(shape)):
                records += [parent, stride * (size - 1)]
        return np.array(records, np.int64)

    def draws(self, do: States, count: int, seed: np.random.SeedSequence) -> np.ndarray:
        """As [node, draw]."""
        nodes, width = len(self.order), min(count, BLOCK)
        found = np.empty((nodes, count), self.tables.storage)
        block = np.empty((nodes, width), np.int64)
        for node, chosen in do.items():
            block[node] = chosen + 1
        random, records, draw = (
            Chain(np.empty(0), seed),
            self._records(do),
            network_sampling.draw_block,
        )
        for first in range(0, count, width):
            native(draw)(records, nodes - len(do), self.thresholds, random.stream, width, block)
            found[:, first : first + width] = block[:, : count - first]
        return found
