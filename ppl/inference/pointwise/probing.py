"""Finding units that alone shut the posterior out of a region.

Importance sampling reweights the draws that there are. If one observation rules a region out, as
the largest does under Uniform(0, top), no draw lies there, the weights look harmless, and the
estimate is wrong. So one unknown of a draw is moved at a time, in search of a state that the other
terms accept and a single unit forbids.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.graph.bound import Bound
from ppl.inference.answer import Draws
from ppl.inference.completion import replay
from ppl.inference.pointwise.integrals import Ranges
from ppl.inference.pointwise.integrand import branched, totalling
from ppl.inference.pointwise.ownership import NONE, Graph
from ppl.ir.schedule import supporting
from ppl.ir.tables import Table, where
from ppl.native.kernel import Kernel
from ppl.native.library import Chain

STEPS = (0.5, 2.0, 6.0)  # in standard deviations, of which a probe takes one times a Gaussian
FORBIDDING = 7.0  # a fall in a unit's log likelihood; no draw in 1,000 would make it
ACCEPTING = 2.0  # the most that the other terms may fall
FEWEST_HITS = 3  # fewer are the far tail of a sound unit
BATCH = 1 << 20  # values


Move = Callable[[np.ndarray, np.ndarray], np.ndarray]  # a new value for one column of each draw
Parts = Sequence[tuple[Table, np.ndarray]]  # tables, and the total that each row goes to


def _density(graph: Graph) -> Parts:
    """Each unit's log likelihood with the priors of its own unknowns, then all the other terms."""
    rest = graph.units.count
    parts = [(term.table, term.units) for term in graph.observations if term.units is not None]
    for random, prior in zip(graph.randoms, graph.priors):
        owner = graph.owner[random.target]
        positions = np.where(owner == NONE, rest, owner)
        parts.append((prior.table, np.where(graph.has_evidence[random.target], positions, NONE)))
    return parts + [(term.table, np.full(term.table.count, rest)) for term in graph.constraints]


class _Totals:
    """The sum of some rows for each unit, and then one for the rows of no unit."""

    def __init__(self, bound: Bound, graph: Graph, inputs: np.ndarray, parts: Parts) -> None:
        cells = branched(bound).builder.cells
        self.inputs, self.outputs = inputs, cells.allocate(graph.units.count + 1)
        sums = totalling(parts, self.outputs)
        self.kernel = Kernel([*supporting(graph.definitions, sums, cells.size), *sums])
        self.chain = Chain(cells.state(), np.random.SeedSequence(0))  # it draws nothing

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return replay(self.kernel, self.chain, self.inputs, values, self.outputs)[1]


def _moves(bound: Bound, graph: Graph, pilot: Draws, rng: np.random.Generator) -> list[Move]:
    """Steps find the edges of the posterior. A change of sign, or a draw from the prior, can land
    in a distant mode."""
    sds, is_discrete = pilot.values[0].std(0), graph.is_discrete[pilot.cells]

    def step(size: float, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        z = size * rng.standard_normal(len(values))
        whole = np.sign(z) * np.ceil(np.abs(z) * np.maximum(sds[columns], 1))
        return _picked(values, columns) + np.where(is_discrete[columns], whole, z * sds[columns])

    def reflect(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return -_picked(values, columns)

    cells = branched(bound).builder.cells
    fresh = cells.allocate(len(pilot.cells))
    cells.preset(fresh, np.full(len(fresh), np.nan))  # with no draw, a move is outside any range
    fresh_of = np.zeros(graph.size, np.int64)
    fresh_of[pilot.cells] = fresh
    drawings = [
        replace(part.drawing, target=fresh_of[part.target])
        for random in graph.randoms
        if random.draw is not None and random.width == 1
        for part in where(random, graph.has_evidence[random.target])
    ]
    kernel = Kernel([*supporting(graph.definitions, drawings, cells.size), *drawings])
    chain = Chain(cells.state(), np.random.SeedSequence(int(rng.integers(1 << 32))))

    def redraw(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return _picked(replay(kernel, chain, pilot.cells, values, fresh)[1], columns)

    return [*(partial(step, size) for size in STEPS), reflect, redraw]


def _picked(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values)), columns]


@np.errstate(all="ignore")
def excluding_units(
    bound: Bound,
    graph: Graph,
    pilot: Draws,
    ranges: Ranges,
    is_probed: np.ndarray,
    counts: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    checks: Parts,
    rng: np.random.Generator,
) -> np.ndarray:
    """Whether each unit was caught, by moves of the cells marked `is_probed`.

    `counts(cells, units, breaks)` says whether a move of each cell can count against each unit,
    given whether it breaks one of the unit's `checks`.
    """
    hits = np.zeros(graph.units.count, np.int64)
    choices = [r.target[is_probed[r.target]] for r in graph.randoms if r.width == 1]
    choices = [cells for cells in choices if len(cells)]
    if not choices:
        return hits > 0
    chance = np.zeros(graph.size)  # each statement gets its turn, however few cells it has
    low, high = np.full(graph.size, -np.inf), np.full(graph.size, np.inf)
    for cells in choices:
        chance[cells] = 1 / (len(cells) * len(choices))
    for random in graph.randoms:
        low[random.target], high[random.target] = random.value.low, random.value.high
    low, high = np.maximum(low, ranges.low), np.minimum(high, ranges.high)

    totals, draws = _Totals(bound, graph, pilot.cells, _density(graph)), pilot.values[0]
    breaches = _Totals(bound, graph, pilot.cells, checks) if checks else None
    moves = _moves(bound, graph, pilot, rng)
    for values in np.array_split(draws, min(len(draws), 1 + len(draws) * len(hits) // BATCH)):
        before, rows = totals(values), np.arange(len(values))
        for move in moves:
            columns = rng.choice(len(pilot.cells), len(values), p=chance[pilot.cells])
            cells = pilot.cells[columns]
            moved = values.copy()
            moved[rows, columns] = move(values, columns)
            inside = (low[cells] <= moved[rows, columns]) & (moved[rows, columns] <= high[cells])

            falls = np.nan_to_num(before - totals(moved), nan=np.inf, posinf=np.inf)
            worst = falls[:, :-1].argmax(1)
            forbidden = falls[rows, worst] > FORBIDDING
            falls[rows, worst] = 0
            accepted = inside & (falls.sum(1) < ACCEPTING)
            breaks = breaches(moved)[rows, worst] > 0 if breaches else np.zeros(len(rows), bool)
            np.add.at(hits, worst, forbidden & accepted & counts(cells, worst, breaks))
    return hits >= FEWEST_HITS
