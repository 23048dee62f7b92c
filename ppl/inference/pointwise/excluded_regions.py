"""Finding units that alone shut the posterior out of a region.

Importance sampling reweights the draws that there are. If one observation rules a region out, as
the largest does under Uniform(0, top), no draw lies there, the weights look harmless, and the
estimate is wrong. So one unknown of a draw is moved at a time, in search of a state that the other
terms accept and a single unit forbids. Such moves miss a narrow mode, which
excluded_modes.py looks for.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Draws
from ppl.inference.generated_quantities import replay
from ppl.inference.pointwise.excluded_modes import FORBIDDING_DROP, Move, units_excluding_modes
from ppl.inference.pointwise.ownership import UnitGraph
from ppl.inference.pointwise.unit_integrals import DiscreteRanges
from ppl.inference.pointwise.unit_totals import Summands, UnitTotals, density_by_unit
from ppl.ir.schedule import supporting
from ppl.ir.statements import where
from ppl.native.kernel import Kernel
from ppl.native.library import Chain

STEP_SIZES = (0.5, 2.0, 6.0)  # in standard deviations; a step is one of them times a Gaussian
MAX_ACCEPTED_DROP = 2.0  # in the log density of all the other terms
MIN_HITS = 3  # fewer are the far tail of a sound unit
BATCH = 1 << 20  # values

# (cells, units, breaks_check): whether a move of each cell can count against each unit, given
# whether it breaks one of the unit's validity checks.
CountsAgainst = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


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


@np.errstate(all="ignore")
def excluding_units(
    bound: Bound,
    graph: UnitGraph,
    pilot: Draws,
    ranges: DiscreteRanges,
    is_probed: np.ndarray,
    counts_against: CountsAgainst,
    checks: Summands,
    rng: np.random.Generator,
) -> np.ndarray:
    """Whether each unit excludes a region, as moves of the cells marked `is_probed` show.

    `checks` are 1 where a validity check that belongs to a unit is broken.
    """
    hits = np.zeros(graph.units.count, np.int64)
    chance = _chance_of_moving(graph, is_probed)[pilot.cells]
    if not chance.any():
        return hits > 0
    support = _support(graph, ranges)[:, pilot.cells]
    draws = pilot.values[0]
    totals = UnitTotals(bound, graph, pilot.cells, density_by_unit(graph))
    broken_checks = UnitTotals(bound, graph, pilot.cells, checks) if checks else None
    redraw = _prior_move(bound, graph, pilot, rng)
    moves = [*_local_moves(graph, pilot, rng), redraw]

    batches = min(len(draws), 1 + len(draws) * len(hits) // BATCH)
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
            breaks_check = np.zeros(len(rows), bool)
            if broken_checks:
                breaks_check = broken_checks(moved)[rows, unit] > 0
            np.add.at(hits, unit, is_hit & counts_against(pilot.cells[columns], unit, breaks_check))
    is_excluding = hits >= MIN_HITS

    # The search for modes moves only continuous unknowns.
    chance = chance * (~graph.is_discrete[pilot.cells] & (draws.std(0) > 0))
    if chance.any():
        units = units_excluding_modes(totals, draws, chance / chance.sum(), support, redraw, rng)
        cells = np.full(len(units), pilot.cells[chance.argmax()])  # any of them stands for all
        is_excluding[units] |= counts_against(cells, units, np.zeros(len(units), bool))
    return is_excluding
