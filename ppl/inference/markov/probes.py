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


def improper_tails(machine: Machine, kept: np.ndarray) -> Iterator[str]:
    """Under an improper prior or a factor, the density must go on falling, faster than 1 /
    distance."""
    joint = machine.plan.full
    if machine.plan.method not in ("auto", "nuts") and any(r.draw is None for r in joint.randoms):
        yield from _as_auto_sees_it(machine, kept)
        return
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
        if not spread.max() < 1e40 or any(_levels_off(machine, c, centre, spread) for c in charts):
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


def _levels_off(machine: Machine, chart: Chart, centre: np.ndarray, spread: np.ndarray) -> bool:
    chain, count = machine.chains[0], len(chart.coordinates)
    free = math.isinf(chart.random.lower.low) and math.isinf(chart.random.upper.high)
    saved = chain.state.copy()
    machine.constrain(chain)
    for centred in (other.centring for other in machine.plan.block if other.centring is not None):
        chain.state[centred[0]], chain.state[centred[1]] = 1, 0  # so that groups follow their scale
        machine.unconstrain(chain)
    here = chain.state[chart.coordinates]
    directions = [*np.eye(min(count, 8), count), *([np.sign(centre)] if count > 1 else [])]
    reaches = [r * spread for r in (10, 30, 1e3, 1e6)] if free else [10, 25, 60]

    def density(step: np.ndarray) -> float:
        chain.state[chart.coordinates] = here + step
        return machine.density(chain)

    # A plateau of any height is improper; but under a proper prior, only a rise can be.
    floor = -math.inf if chart.random.draw is None else density(0 * here) - 30
    found = any(
        floor < (far := density(2 * sign * reach * direction)) < math.inf
        and -math.inf < density(sign * reach * direction) - far < (0.7 if free else 1e-3)
        for direction, sign, reach in itertools.product(directions, (1, -1), reaches)
    )
    chain.state[:] = saved
    return found


def never_moved(plan: Plan, frozen: Sequence[int]) -> Iterator[str]:
    drawn = [made.random for made in plan.conditionals]
    for random in plan.reduced.randoms if frozen else ():
        sampled = not random.discrete and random.width == 1 and random not in drawn
        if sampled and np.isin(random.target, frozen).any():
            yield f"`{random.origin.name}` never moved"
