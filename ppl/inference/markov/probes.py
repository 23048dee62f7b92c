"""Tests for faults that chains can agree on: an improper posterior, and values that never move."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl.inference.markov.machine import Machine
from ppl.plan.coordinates import Chart
from ppl.plan.planner import Plan, plan_chain

LOG_REACHES = 10.0, 25.0, 60.0  # of a step, where the coordinate is a log


def improper_tails(machine: Machine, kept: np.ndarray) -> Iterator[str]:
    """Under an improper prior or a factor, the density must go on falling, faster than 1 /
    distance."""
    joint = machine.plan.full
    if machine.plan.method not in ("auto", "nuts") and any(r.draw is None for r in joint.randoms):
        yield from _as_auto_sees_it(machine, kept)
    factors = [table for table in joint.terms if table.origin.role == "factor"]
    factored = joint.behind(factors) if factors else joint.cells.mask()
    for random in machine.plan.reduced.randoms:
        if not (
            random.draw is None or (random.geometry == "interval" and factored[random.target].any())
        ):
            continue
        values = kept[..., np.searchsorted(machine.state_cells, random.target)]
        with np.errstate(all="ignore"):
            centre, spread = values.mean((0, 1)), values.std((0, 1))
        charts = [chart for chart in machine.plan.block if chart.random is random]
        if not spread.max() < 1e40 or any(
            _is_unbounded(machine, c, centre, spread) for c in charts
        ):
            name = random.origin.name
            yield (
                f"the posterior of `{name}` is improper: the data do not bound it, "
                f"so give `{name}` a proper prior"
            )


def _as_auto_sees_it(machine: Machine, kept: np.ndarray) -> Iterator[str]:
    """A plateau may show only once a variable's children are integrated out, or follow their
    scale."""
    plan = plan_chain(machine.plan.bound, "auto", ("sum_out", "conjugate"))
    other = Machine(plan, replace(machine.settings, chains=1))
    machine.constrain(machine.chains[0])
    cells = np.flatnonzero(plan.full.mask(plan.full.randoms))
    other.chains[0].state[cells] = machine.chains[0].state[cells]
    other.unconstrain(other.chains[0])
    columns = np.searchsorted(machine.state_cells, other.state_cells)
    yield from improper_tails(other, kept[..., np.minimum(columns, len(machine.state_cells) - 1)])


def _is_free(chart: Chart) -> bool:
    return math.isinf(chart.random.lower.low) and math.isinf(chart.random.upper.high)


def _is_unbounded(machine: Machine, chart: Chart, centre: np.ndarray, spread: np.ndarray) -> bool:
    count = len(chart.coordinates)
    directions = [*np.eye(min(count, 8), count), *([np.sign(centre)] if count > 1 else [])]
    # A plateau of any height is improper; but under a proper prior, only a rise can be.
    depth = math.inf if chart.random.draw is None else 30.0
    if _is_free(chart):
        steps = [reach * spread * d for d in directions for reach in (10, 30, 1e3, 1e6)]
        return _levels_off(machine, chart.coordinates, steps, depth, least_fall=0.7)
    steps = [reach * direction for direction in directions for reach in LOG_REACHES]
    if _levels_off(machine, chart.coordinates, steps, depth):
        return True
    # Scales may also grow together, as a Beta's two shapes do.
    scales = [c for c in machine.plan.block if c.random.draw is None and not _is_free(c)]
    if len(scales) < 2 or chart is not scales[0]:
        return False
    cells = np.concatenate([scale.coordinates for scale in scales])
    return _levels_off(machine, cells, [np.full(len(cells), r) for r in LOG_REACHES], depth)


def _levels_off(
    machine: Machine,
    cells: np.ndarray,
    steps: Sequence[np.ndarray],
    depth: float,
    least_fall: float = 1e-3,
) -> bool:
    """Whether the log density hardly falls from one step out to two, within `depth` of here."""
    chain = machine.chains[0]
    saved = chain.state.copy()
    machine.constrain(chain)
    for centred in (other.centring for other in machine.plan.block if other.centring is not None):
        chain.state[centred[0]], chain.state[centred[1]] = 1, 0  # so that groups follow their scale
        machine.unconstrain(chain)
    here = chain.state[cells]

    def density(step: np.ndarray) -> float:
        chain.state[cells] = here + step
        return machine.density(chain)

    floor = density(0 * here) - depth
    found = any(
        floor < (far := density(2 * sign * step)) < math.inf
        and -math.inf < density(sign * step) - far < least_fall
        for step, sign in itertools.product(steps, (1, -1))
    )
    chain.state[:] = saved
    return found


def never_moved(plan: Plan, frozen: Sequence[int]) -> Iterator[str]:
    drawn = [made.random for made in plan.conditionals]
    for random in plan.reduced.randoms if frozen else ():
        sampled = not random.discrete and random.width == 1 and random not in drawn
        if sampled and np.isin(random.target, frozen).any():
            yield f"`{random.origin.name}` never moved"
