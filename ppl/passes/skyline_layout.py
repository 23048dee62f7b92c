"""The order of a Gaussian block's variables, and the cells that hold the factor of its precision.

A factorisation fills each row of Q from its first nonzero to the diagonal, so a good order keeps
linked variables close together and puts those that are linked to many last.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ppl.ir.grouping import components
from ppl.ir.statements import Cells, Random
from ppl.quick_dataclass import dataclass
from ppl.routines.skyline import SkylineFactor
from ppl.routines.structs import Structs

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The counted work of a Cholesky factorisation.
WORK_PER_ROW = 8
WORK_PER_ENTRY = 3
WORK_PER_PRODUCT = 0.3  # in the inner products of rows, which are vectorised

# A search for a better order loads SciPy, so the plain order must cost more than these together.
MIN_WORK_TO_REORDER = 20_000
MIN_WORK_PER_LINK_TO_REORDER = 20

# A hub has more links than HUB_LINKS + HUB_RATIO * the median. In a band it would widen every row.
HUB_LINKS = 10
HUB_RATIO = 4


class Links(NamedTuple):
    """Pairs of cells that share an entry of Q. Each pair is listed both ways round."""

    one: np.ndarray
    other: np.ndarray


class StateReads(NamedTuple):
    """The equation of each of `states` has the cell beside it in `cells` on its right side."""

    states: np.ndarray
    cells: np.ndarray


@dataclass(frozen=True, eq=False)
class Envelope:
    """An order of the block's cells, and the part of Q that its factor then fills."""

    order: np.ndarray  # the cell of each row of Q
    place: np.ndarray  # the row of each cell
    firsts: np.ndarray  # each row's first column

    @classmethod
    def of(cls, order: np.ndarray, links: Links, cell_count: int) -> Envelope:
        place = np.zeros(cell_count, np.int64)
        place[order] = np.arange(len(order))
        firsts = np.arange(len(order))
        np.minimum.at(firsts, place[links.one], place[links.other])
        return cls(order, place, firsts)

    @property
    def size(self) -> int:
        return len(self.order)

    @property
    def lengths(self) -> np.ndarray:
        """Of the rows, with the diagonal."""
        return np.arange(self.size) - self.firsts + 1

    @cached_property
    def entries(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def cholesky_work(self) -> float:
        below = self.lengths - 1
        before = np.append(0, np.cumsum(below))
        # A row meets no more entries than the rows that it spans have, nor than its triangle has.
        products = np.minimum(before[:-1] - before[self.firsts], below.astype(float) ** 2 / 2)
        return float(
            WORK_PER_ROW * self.size
            + WORK_PER_ENTRY * below.sum()
            + WORK_PER_PRODUCT * products.sum()
        )

    def fronts(self) -> tuple[np.ndarray, np.ndarray]:
        """The same entries by columns: where each column starts, and the rows that it has."""
        lengths = self.lengths
        rows = np.repeat(np.arange(self.size), lengths)
        row_starts = np.cumsum(lengths) - lengths
        columns = np.arange(len(rows)) - np.repeat(row_starts - self.firsts, lengths)
        starts = np.append(0, np.cumsum(np.bincount(columns, minlength=self.size)))
        return starts, rows[np.argsort(columns, kind="stable")]


def _large_arrays_first(randoms: Sequence[Random]) -> np.ndarray:
    """Right for random effects, whose few shared parameters then come last."""
    targets: dict[str, list[np.ndarray]] = {}
    for random in randoms:
        targets.setdefault(random.origin.name, []).append(random.target)
    arrays = [np.sort(np.concatenate(parts)) for parts in targets.values()]
    return np.concatenate(sorted(arrays, key=len, reverse=True))


def _without_hubs(plain: Envelope, links: Links) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """The graph of the cells that are no hubs, those cells, and the hubs."""
    from scipy.sparse import csr_array

    pairs = (plain.place[links.one], plain.place[links.other])
    graph = csr_array((np.ones(len(links.one)), pairs), (plain.size, plain.size))
    degrees = np.diff(graph.indptr)
    is_hub = degrees > HUB_LINKS + HUB_RATIO * np.median(degrees)
    others = np.flatnonzero(~is_hub)
    return graph[others][:, others], plain.order[others], plain.order[is_hub]


def _banded(plain: Envelope, links: Links) -> np.ndarray:
    """The reverse Cuthill-McKee order, which interleaves coupled chains, and then the hubs."""
    from scipy.sparse import csgraph

    graph, cells, hubs = _without_hubs(plain, links)
    return np.append(cells[csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)], hubs)


def narrow_envelope(randoms: Sequence[Random], links: Links, cell_count: int) -> Envelope:
    plain = Envelope.of(_large_arrays_first(randoms), links, cell_count)
    if plain.cholesky_work <= MIN_WORK_TO_REORDER + MIN_WORK_PER_LINK_TO_REORDER * len(links.one):
        return plain
    banded = Envelope.of(_banded(plain, links), links, cell_count)
    return banded if banded.cholesky_work < plain.cholesky_work else plain


def envelope_with_states(
    randoms: Sequence[Random], states: np.ndarray, reads: StateReads, links: Links, cell_count: int
) -> Envelope:
    """A band that runs backwards in time, with each state before all that its equation reads."""
    plain = Envelope.of(np.append(states, _large_arrays_first(randoms)), links, cell_count)
    graph, cells, hubs = _without_hubs(plain, links)
    series, distance = _along_each_series(graph)

    # Links have no direction, so the equations vote on which end of a series is the latest.
    vertex = np.full(cell_count, -1)
    vertex[cells] = np.arange(len(cells))
    readers, sources = vertex[reads.states], vertex[reads.cells]
    votes = (readers >= 0) & np.isin(reads.cells, states) & (sources >= 0)
    steps = np.sign(distance[sources[votes]] - distance[readers[votes]])
    is_backwards = np.bincount(series[readers[votes]], steps, len(cells)) >= 0
    band = cells[np.lexsort((np.where(is_backwards[series], distance, -distance), series))]

    order = _readers_first(
        plain.place[np.append(band, hubs)], plain.place[reads.states], plain.place[reads.cells]
    )
    return Envelope.of(plain.order[order], links, cell_count)


def _along_each_series(graph: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's connected component, and its distance from one end of that.

    The farthest vertex from any other lies at an end (George & Liu 1979).
    """
    from scipy.sparse import csgraph

    def distances(starts: np.ndarray) -> np.ndarray:
        return csgraph.dijkstra(graph, indices=starts, unweighted=True, min_only=True)

    series = components(graph.shape[0], *graph.nonzero())
    farthest_first = np.argsort(-distances(np.unique(series)), kind="stable")
    _, firsts = np.unique(series[farthest_first], return_index=True)
    return series, distances(farthest_first[firsts])


def _readers_first(preferred: np.ndarray, readers: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The preferred order of 0..n-1, except that a source waits until its last reader is placed."""
    size = len(preferred)
    by_reader = np.argsort(readers, kind="stable")
    starts = np.searchsorted(readers[by_reader], np.arange(size + 1)).tolist()
    read = sources[by_reader].tolist()
    waits = (np.bincount(sources, minlength=size) + 1).tolist()  # for its readers, and its turn
    order = []
    for turn in preferred.tolist():
        released = [turn]
        for vertex in released:  # which grows meanwhile
            waits[vertex] -= 1
            if not waits[vertex]:
                order.append(vertex)
                released += read[starts[vertex] : starts[vertex + 1]]
    assert len(order) == size  # a recurrence has no cycle
    return np.array(order)


@dataclass(frozen=True, eq=False)
class Skyline(Envelope):
    """An envelope with its cells, which are those of a `SkylineFactor`."""

    rows: np.ndarray
    matrix: int
    vector: int
    variates: int

    @classmethod
    def allocated(cls, envelope: Envelope, cells: Cells) -> Skyline:
        diagonal = np.cumsum(envelope.lengths) - 1
        return cls(
            envelope.order,
            envelope.place,
            envelope.firsts,
            rows=diagonal - np.arange(envelope.size),
            matrix=cells.reserve(envelope.entries),
            vector=cells.reserve(envelope.size),
            variates=cells.reserve(2 * envelope.size),
        )

    @classmethod
    def dense(cls, size: int, cells: Cells) -> Skyline:
        """A full triangle, for variables that have no cells."""
        in_order = np.arange(size)
        return cls.allocated(Envelope(in_order, in_order, np.zeros(size, np.int64)), cells)

    def cell_of(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Of the entries Q[i, j], for j <= i."""
        return self.matrix + self.rows[i] + j

    @property
    def diagonal(self) -> np.ndarray:
        """The cells that hold 1 / D once Q is factored."""
        return self.matrix + self.rows + np.arange(self.size)

    @property
    def matrix_cells(self) -> np.ndarray:
        return self.matrix + np.arange(self.entries)

    @property
    def vector_cells(self) -> np.ndarray:
        return self.vector + np.arange(self.size)

    @cached_property
    def factor(self) -> Structs[SkylineFactor]:
        """The argument of the routines, as one row."""
        return Structs(
            SkylineFactor,
            1,
            size=self.size,
            firsts=self.firsts,
            rows=self.rows,
            cells=self.order,
            matrix=self.matrix,
            vector=self.vector,
            variates=self.variates,
        )
