"""Finding the units of leave-one-out (`units.py`) that alone shut the posterior out of a region.

Importance sampling reweights the draws that there are. If one observation rules a region out, as
the largest does under Uniform(0, top), no draw lies there, the weights look harmless, and the
estimate is wrong. So one unknown of a draw is moved at a time, in search of a state that the other
terms accept and a single unit forbids. Such moves miss a narrow mode, which
excluded_modes.py looks for.

A move holds every other unknown still, though those that a unit has integrated out would follow it.
So an objection stands only if the unit's own score, with those integrated out, drops as well.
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
from ppl.inference.pointwise.excluded_modes import (
    FORBIDDING_DROP,
    Move,
    Objections,
    objections_to_modes,
)
from ppl.inference.pointwise.ownership import UnitGraph
from ppl.inference.pointwise.unit_integrals import DiscreteRanges
from ppl.inference.pointwise.unit_totals import UnitTotals, density_by_unit
from ppl.ir.schedule import supporting
from ppl.ir.statements import where
from ppl.native.kernel import Kernel
from ppl.native.library import Chain

STEP_SIZES = (0.5, 2.0, 6.0)  # in standard deviations; a step is one of them times a Gaussian
MAX_ACCEPTED_DROP = 2.0  # in the log density of all the other terms
MIN_HITS = 3  # fewer are the far tail of a sound unit
MAX_CHECKED_HITS = 12  # of a unit; each costs its integrals at two states
BATCH = 1 << 20  # values

# (states, units): the log likelihood of each unit at its state, as leave-one-out scores it.
Score = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _picked(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values)), columns]


def _local_moves(graph: UnitGraph, pilot: Draws, rng: np.random.Generator) -> list[Move]:
    """Steps find the edges of the posterior. A change of sign can land in a mirror image."""
    sds = pilot.values[0].std(0)
    is_discrete = graph.is_discrete[pilot.cells]

    def step(size: float, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        z = size * rng.standard_normal(len(values))
        integer = np.sign(z) * np.ceil(np.abs(z) * np.maximum(sds[columns], 1))
        return _picked(values, columns) + np.where(is_discrete[columns], integer, z * sds[columns])

    def reflect(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return -_picked(values, columns)

    return [*(partial(step, size) for size in STEP_SIZES), reflect]


def _prior_move(bound: Bound, graph: UnitGraph, pilot: Draws, rng: np.random.Generator) -> Move:
    """A draw from an unknown's prior, given its parents. It is NaN if the prior is improper."""
    cells = bound.branch().builder.cells
    fresh = cells.allocate(len(pilot.cells))
    cells.preset(fresh, np.full(len(fresh), np.nan))
    fresh_of = np.zeros(graph.size, np.int64)
    fresh_of[pilot.cells] = fresh
    drawings = []
    for random in graph.randoms:
        if random.draw is not None and random.width == 1:
            parts = where(random, graph.has_evidence[random.target])
            drawings += [replace(part.drawing, target=fresh_of[part.target]) for part in parts]
    kernel = Kernel([*supporting(graph.definitions, drawings, cells.size), *drawings])
    chain = Chain(cells.state(), np.random.SeedSequence(int(rng.integers(1 << 32))))

    def redraw(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        _, drawn = replay(kernel, chain, pilot.cells, values, fresh)
        return _picked(drawn, columns)

    return redraw


def _chance_of_moving(graph: UnitGraph, is_probed: np.ndarray) -> np.ndarray:
    """By cell. Each statement of scalars gets an equal turn, however few cells it has."""
    statements = [r.target[is_probed[r.target]] for r in graph.randoms if r.width == 1]
    statements = [cells for cells in statements if len(cells)]
    chance = np.zeros(graph.size)
    for cells in statements:
        chance[cells] = 1 / (len(cells) * len(statements))
    return chance


def _support(graph: UnitGraph, ranges: DiscreteRanges) -> np.ndarray:
    """The lower and the upper bound of each cell: (2, cells)."""
    low = np.full(graph.size, -np.inf)
    high = np.full(graph.size, np.inf)
    for random in graph.randoms:
        low[random.target] = random.value.low
        high[random.target] = random.value.high
    return np.array([np.maximum(low, ranges.low), np.minimum(high, ranges.high)])


def _sole_objections(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each move, from its UnitTotals: the worst-hit unit, and whether it alone forbids it."""
    rows = np.arange(len(before))
    drops = np.nan_to_num(before - after, nan=np.inf, posinf=np.inf)
    worst = drops[:, :-1].argmax(1)
    is_forbidden = drops[rows, worst] > FORBIDDING_DROP
    drops[rows, worst] = 0
    return worst, is_forbidden & (drops.sum(1) < MAX_ACCEPTED_DROP)


def _upheld(found: Sequence[Objections], score: Score, min_hits: int) -> np.ndarray:
    """The units whose scores drop under so many of the moves that they object to."""
    if not found:
        return np.empty(0, np.int64)
    units, before, after = map(np.concatenate, zip(*found))
    suspects = np.flatnonzero(np.bincount(units) >= min_hits)
    if not len(suspects):
        return suspects
    # Evenly spread, so that each kind of move has its turn.
    of_each = [np.flatnonzero(units == unit) for unit in suspects]
    moves = np.concatenate([x[:: math.ceil(len(x) / MAX_CHECKED_HITS)] for x in of_each])
    states = np.concatenate([before[moves], after[moves]])
    at_draw, moved = np.split(score(states, np.tile(units[moves], 2)), 2)
    is_upheld = ~(at_draw - moved <= FORBIDDING_DROP)  # as is NaN, from an invalid state
    return np.flatnonzero(np.bincount(units[moves][is_upheld]) >= min_hits)


@np.errstate(all="ignore")
def excluding_units(
    bound: Bound,
    graph: UnitGraph,
    pilot: Draws,
    ranges: DiscreteRanges,
    is_probed: np.ndarray,
    score: Score,
    rng: np.random.Generator,
) -> np.ndarray:
    """Whether each unit excludes a region, as moves of the cells marked `is_probed` show."""
    is_excluding = np.zeros(graph.units.count, bool)
    chance = _chance_of_moving(graph, is_probed)[pilot.cells]
    if not chance.any():
        return is_excluding
    support = _support(graph, ranges)[:, pilot.cells]
    draws = pilot.values[0]
    totals = UnitTotals(bound, graph, pilot.cells, density_by_unit(graph))
    redraw = _prior_move(bound, graph, pilot, rng)
    moves = [*_local_moves(graph, pilot, rng), redraw]

    found = []
    batches = min(len(draws), 1 + len(draws) * len(is_excluding) // BATCH)
    for values in np.array_split(draws, batches):
        before = totals(values)
        rows = np.arange(len(values))
        for move in moves:
            columns = rng.choice(len(chance), len(values), p=chance)
            proposed = move(values, columns)
            low, high = support[:, columns]
            moved = values.copy()
            moved[rows, columns] = proposed

            unit, is_hit = _sole_objections(before, totals(moved))
            is_hit &= (low <= proposed) & (proposed <= high)
            found.append(Objections(unit[is_hit], values[is_hit], moved[is_hit]))
    is_excluding[_upheld(found, score, MIN_HITS)] = True

    is_discrete = graph.is_discrete[pilot.cells]
    moving = chance * (~is_discrete & (draws.std(0) > 0))
    if moving.any():
        found = objections_to_modes(
            totals, draws, moving / moving.sum(), chance * is_discrete, support, redraw, rng
        )
        is_excluding[_upheld(found, score, min_hits=1)] = True
    return is_excluding
