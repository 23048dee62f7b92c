"""Tests for what chains that agree can still have missed. They run last, and disturb the chains."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl.inference.markov.machine import NO_CELLS, Machine
from ppl.inference.markov.warmup import Warmup
from ppl.ir.algebra import is_wall
from ppl.ir.tables import Table, reads_in
from ppl.ir.walk import nodes
from ppl.plan.coordinates import Chart
from ppl.plan.joint import Joint
from ppl.plan.planner import plan_chain
from ppl.plan.potentials import value_range

MOST_SCOUTED_CELLS = 24
SCOUTS = 24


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


def stuck_cells(warmup: Warmup, frozen: Sequence[int], kept: np.ndarray) -> Iterator[str]:
    """A cell that never changed passes if no other value is valid, or if chains leave the
    others."""
    machine, plan = warmup.machine, warmup.plan
    drawn = [made.random for made in plan.conditionals]
    for random in plan.reduced.randoms if frozen else ():
        sampled = not random.discrete and random.width == 1 and random not in drawn
        if sampled and np.isin(random.target, frozen).any():
            yield f"`{random.origin.name}` never moved"
    untested = (
        np.intersect1d(frozen, machine.state_cells[np.ptp(warmup.origins, axis=0) == 0])
        if frozen
        else ()
    )
    if (
        len(machine.state_cells) <= MOST_SCOUTED_CELLS and plan.discrete
    ):  # a few changes prove little
        changes = (np.diff(kept[..., : len(machine.state_cells)], axis=1) != 0).sum((0, 1))
        untested = np.append(untested, machine.state_cells[(changes > 0) & (changes < 20)])
    suspects = [
        (int(random.target[row]), *(end[row] for end in value_range(random)))
        for random in plan.discrete
        for row in np.flatnonzero(np.isin(random.target, untested))[:8]
    ][:24]
    saved = [chain.state.copy() for chain in machine.chains] if suspects else []
    while suspects:
        probes = []
        for chain, state in zip(machine.chains, saved):
            chain.state[:] = state
            cell, low, high = suspects.pop() if suspects else (0, 1, 0)
            for other in (state[cell] + 1, state[cell] - 1, low, high):
                if low <= other <= high and other != state[cell] and math.isfinite(other):
                    chain.state[cell] = other
                    if warmup.starter.repair(chain, 5e6, frozen=cell):
                        probes.append((chain, cell, state[cell]))
                        break
                    chain.state[:] = state
        if probes:
            machine.run(64, NO_CELLS, adapting=False)
        for chain, cell, usual in probes:
            if chain.state[cell] != usual:
                name = plan.bound.cell_name(cell)
                yield (
                    f"`{name}` is stuck: it hardly changed, yet another "
                    "value is possible and stable"
                )
                return


def missed_regions(warmup: Warmup, kept: np.ndarray) -> Iterator[str]:
    """Send out more chains. One that settles, at a good density, where next to no draw fell is a
    fault."""
    machine, cells = warmup.machine, warmup.machine.state_cells
    if warmup.survey and not warmup.survey.complete:
        yield "the posterior has more separated modes than could be weighed"
    if not 0 < len(cells) <= MOST_SCOUTED_CELLS or machine.sweep_work > 1e5:
        return
    stepped = _has_steps(machine.plan.full)  # climbs cannot see past a step, so send more chains
    if warmup.survey and warmup.survey.thorough and not stepped:
        return
    values = kept[..., : len(cells)]
    low, high = np.quantile(values, [0.002, 0.998], axis=(0, 1))
    low, high, spread = low - (high - low) / 2, high + (high - low) / 2, (high - low) / 6
    usual = min(machine.density(chain) for chain in machine.chains)
    for batch in range(-(-SCOUTS * (8 if stepped else 1) // len(machine.chains))):
        for number, chain in enumerate(machine.chains):
            state = chain.state.copy()
            if warmup.starter.start(chain, batch + number) == -math.inf:
                chain.state[:] = state
        for sweeps in (20, 500):
            late = machine.run(sweeps, cells, adapting=False)[:, sweeps // 4 :]
            # A wider region holds more mass at the same density.
            widths = np.divide(
                late.std(1), spread, np.ones((len(late), len(cells))), where=spread > 0
            )
            heights = np.log(np.maximum(widths, 1)).sum(1) + list(
                map(machine.density, machine.chains)
            )
            away = (((late < low) | (late > high)).mean(1) > 0.8) & (heights[:, None] > usual - 5)
            if not away.any():
                break
        else:
            name = machine.plan.bound.cell_name(int(cells[np.argmax(away.any(0))])) or "the state"
            yield f"the posterior of `{name}` has separated regions that could not be weighed"
            return


def _has_steps(joint: Joint) -> bool:
    """Whether the model rounds or branches on a continuous unknown, walls aside."""
    moving = joint.flow.downstream(joint.mask([r for r in joint.randoms if not r.discrete]))
    tables = [s for s in (*joint.definitions, *joint.terms) if isinstance(s, Table)]
    return any(
        moving[read.cells()].any()
        for x in nodes(table.expr for table in tables)
        if x.op == "floor" or (x.op == "select" and not is_wall(x))
        for read in reads_in(x.args[0])
    )
