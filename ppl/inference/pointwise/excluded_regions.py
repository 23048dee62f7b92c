"""Finding units that alone shut the posterior out of a region.

Importance sampling reweights the draws that there are. If one observation rules a region out, as
the largest does under Uniform(0, top), no draw lies there, the weights look harmless, and the
estimate is wrong. So one unknown of a draw is moved at a time, in search of a state that the other
terms accept and a single unit forbids. Such moves miss a narrow mode, so there are also climbs from
far off, on the density with its worst unit forgiven.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Draws
from ppl.inference.generated_quantities import replay
from ppl.inference.pointwise.adaptive_quadrature import UnitPeak, climb, integrate
from ppl.inference.pointwise.integrand import branched, totalling
from ppl.inference.pointwise.ownership import NONE, Graph
from ppl.inference.pointwise.unit_integrals import RIVAL_DISTANCE, Ranges
from ppl.ir.schedule import supporting
from ppl.ir.statements import Table, where
from ppl.native.kernel import Kernel
from ppl.native.library import Chain

STEPS = (0.5, 2.0, 6.0)  # in standard deviations, of which a probe takes one times a Gaussian
FORBIDDING = 7.0  # a fall in a unit's log likelihood; no draw in 1,000 would make it
ACCEPTING = 2.0  # the most that the other terms may fall
MIN_HITS = 3  # fewer are the far tail of a sound unit
BATCH = 1 << 20  # values
CLIMBED = 4  # unknowns at once; the cost of a Hessian grows with their square
MIN_CLIMBS, MAX_CLIMBS = 4, 64
CLIMBING_UNITS = 30_000  # summed over the climbs, each of which reads every unit about 500 times
FAR = (5.0, 500.0)  # standard deviations; the range of a start that is not drawn from the prior
MODE_NODES = 32  # that weigh a mode
MATERIAL_MODE = 0.05  # its mass over the posterior's, which is about the error in the unit's elpd


Move = Callable[[np.ndarray, np.ndarray], np.ndarray]  # a new value for one column of each draw
Counts = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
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


class _Slices:
    """The density along a few columns of each of some draws, in the form that `climb` takes."""

    def __init__(
        self, totals: _Totals, values: np.ndarray, columns: np.ndarray, support: np.ndarray
    ) -> None:
        self.totals, self.values, self.columns = totals, values, columns  # (CLIMBED, draws)
        self.rows, self.support = np.arange(len(values)), support[:, columns]
        self.start = values[self.rows, columns][..., None]
        self.usual = totals(values)[:, :-1]

    def _terms(self, points: np.ndarray) -> np.ndarray:
        moved, (low, high) = self.values.copy(), self.support
        inside = ((low <= points[..., 0]) & (points[..., 0] <= high)).all(0)
        moved[self.rows, self.columns] = np.where(inside, points[..., 0], self.start[..., 0])
        terms = self.totals(moved)
        return np.where((terms < np.inf) & inside[:, None], terms, -np.inf)

    def falls(self, points: np.ndarray) -> np.ndarray:
        """Of each unit's log likelihood, from its value at the draw."""
        return self.usual - self._terms(points)[:, :-1]

    def whole(self, points: np.ndarray) -> np.ndarray:
        return self._terms(points).sum(1, keepdims=True)

    def forgiving(self, points: np.ndarray) -> np.ndarray:
        """The unit that falls furthest keeps its value at the draw."""
        terms = self._terms(points)
        worst = self.rows, (self.usual - terms[:, :-1]).argmax(1)
        terms[worst] = np.maximum(terms[worst], self.usual[worst])
        return terms.sum(1, keepdims=True)


def _hiding_modes(
    totals: _Totals,
    draws: np.ndarray,
    chance: np.ndarray,
    support: np.ndarray,
    redraw: Move,
    rng: np.random.Generator,
) -> np.ndarray:
    """The units without which a distant mode would matter. `chance` and `support` go by column."""
    count = int(np.clip(CLIMBING_UNITS // len(totals.outputs), MIN_CLIMBS, MAX_CLIMBS))
    values, size = rng.choice(draws, count), min(CLIMBED, int(np.count_nonzero(chance)))
    columns = np.transpose([rng.choice(len(chance), size, False, chance) for _ in values])
    slices, sds = _Slices(totals, values, columns, support), draws.std(0)[columns, None]

    def guess(centre: np.ndarray) -> UnitPeak:
        unit = UnitPeak.at(centre, np.ones((size, 1)))
        return replace(unit, factor=unit.factor * sds)

    # A prior may be flat or far too vague, so half of the starts are long steps instead.
    lengths = np.exp(rng.uniform(np.log(FAR[0]), np.log(FAR[1]), (count, 1)))
    stepped = slices.start + lengths * sds * rng.standard_normal(sds.shape)
    possible = (slices.support[0, ..., None] < stepped) & (stepped < slices.support[1, ..., None])
    drawn = np.array([redraw(values, own) for own in columns])[..., None]
    from_prior = np.isfinite(drawn) & (rng.random((count, 1)) < 0.5)
    starts = np.where(from_prior, drawn, np.where(possible, stepped, slices.start))

    home, away = (
        climb(slices.whole, guess(slices.start)),
        climb(slices.forgiving, guess(starts)),
    )
    masses = [
        integrate(density, peak, MODE_NODES, rng)[0]
        for density, peak in ((slices.whole, home), (slices.forgiving, away))
    ]
    found = masses[1] - masses[0] > math.log(MATERIAL_MODE)
    found &= np.isfinite(away.height) & (home.distance_to(away.centre) > RIVAL_DISTANCE)
    falls = slices.falls(away.centre)
    return falls.argmax(1)[found[:, 0] & (falls.max(1) > FORBIDDING)]


@np.errstate(all="ignore")
def excluding_units(
    bound: Bound,
    graph: Graph,
    pilot: Draws,
    ranges: Ranges,
    is_probed: np.ndarray,
    counts: Counts,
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

    caught = hits >= MIN_HITS
    climbed = chance[pilot.cells] * (~graph.is_discrete[pilot.cells] & (draws.std(0) > 0))
    if climbed.any():
        support = np.array([low, high])[:, pilot.cells]
        units = _hiding_modes(totals, draws, climbed / climbed.sum(), support, moves[-1], rng)
        cells = np.full(len(units), pilot.cells[climbed.argmax()])  # any continuous one
        caught[units] |= counts(cells, units, np.zeros(len(units), bool))
    return caught
