"""A network's tables laid out once, for the junction routines and for ancestral sampling."""

from __future__ import annotations

import graphlib
import threading
from collections.abc import Sequence

import numpy as np

from ppl.inference.exact.finite import MOST_ENTRIES, run_call
from ppl.ir.arrays import strides
from ppl.ir.tables import Cells, Origin
from ppl.native.library import Chain, native
from ppl.plan.junction import Clique, Source, clique_entries, elimination_order, lay_out_tree
from ppl.routines import junction, tabular
from ppl.syntax.bif import Network

States = dict[int, int]  # a state, counted from 0, for some nodes
BLOCK = 256  # draws that are made side by side


class Tables:
    """Nodes are numbered as they are declared."""

    def __init__(self, network: Network) -> None:
        self.numbers = {node.name: number for number, node in enumerate(network.nodes)}
        self.tables = [node.table for node in network.nodes]
        self.parents = [[self.numbers[name] for name in node.parents] for node in network.nodes]
        self.sizes = np.array([len(node.states) for node in network.nodes])
        self.storage = np.int8 if self.sizes.max() < 128 else np.int32


class Tree:
    """The junction tree of the whole network. Evidence changes its tables, never its shape."""

    def __init__(self, tables: Tables, cliques: Sequence[Clique]) -> None:
        cells, self.tables = Cells(), tables
        self.values = cells.allocate(len(tables.sizes))  # node k is the variable in cell k + 1
        # A node's flags are 0 for the states that evidence allows; their adjoint is its marginal.
        self.flags = cells.allocate(int(tables.sizes.sum()))
        self.firsts = self.flags[0] + np.cumsum(tables.sizes) - tables.sizes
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

    @classmethod
    def of(cls, tables: Tables) -> Tree | None:
        """None if it is too large."""
        sizes = dict(enumerate(tables.sizes.tolist(), 1))
        families = [[k + 1 for k in (*ps, own)] for own, ps in enumerate(tables.parents)]
        cliques, left = elimination_order(families, sizes, MOST_ENTRIES)
        entries = sum(clique_entries(clique, sizes) for clique in cliques)
        return None if left or entries > MOST_ENTRIES else cls(tables, cliques)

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

    def marginals(self, given: States, do: States) -> tuple[float, np.ndarray]:
        """The log evidence, and the probabilities as [node, state], padded with zeros."""
        with self.lock:
            log_evidence = self._collect(given, do)
            self.chain.adjoint[: self.call.writes[0, -1] + 1] = 0.0
            run_call(self.call, self.chain, backward=True)
            flat = self.chain.adjoint[self.flags]
        exists = np.arange(self.tables.sizes.max()) < self.tables.sizes[:, None]
        probabilities = np.zeros(exists.shape)
        probabilities[exists] = flat
        return log_evidence, probabilities

    def draws(
        self, given: States, do: States, count: int, seed: np.random.SeedSequence
    ) -> np.ndarray:
        """Joint draws from the posterior, as [node, draw]."""
        found = np.empty((count, len(self.values)), self.tables.storage)
        random, draw, state = Chain(np.empty(0), seed), native(junction.draw), self.chain.state
        with self.lock:
            self._collect(given, do)
            for row in found:
                draw(state, self.chain.adjoint, random.stream, self.call.arguments)
                row[:] = state[self.values]
        return found.T


class Sampler:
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
        random, records, draw = Chain(np.empty(0), seed), self._records(do), tabular.draw_block
        for first in range(0, count, width):
            native(draw)(records, nodes - len(do), self.thresholds, random.stream, width, block)
            found[:, first : first + width] = block[:, : count - first]
        return found
