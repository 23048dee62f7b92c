"""The certificate of integrals over rows: their integrands, and some of their values.

At a draw of the unknowns, the integrands and the other terms must add up to the model as written.
A few integrals are then taken again, by the midpoint rule on the whole real line.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ppl.inference.certificate import TOLERANCE, AsWritten, Uncertified
from ppl.ir.expr import Expr, cell, data
from ppl.ir.frames import Builder
from ppl.ir.interpreter import evaluate
from ppl.ir.solved_values import RoutineCalls
from ppl.ir.statements import PADDING
from ppl.ir.walk import substitute, take
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.row_integrands import RowIntegrand

if TYPE_CHECKING:
    from ppl.inference.mcmc.sampler import Sampler
    from ppl.plan.row_integrals import RowIntegrals

RULE = "quadrature"
CHECKED_INTEGRALS = 3  # of each integrand
GRID_SIDES = {1: 1024, 2: 128}  # of the finer grid, by its dimensions
GRID_ERRORS = 5  # how many times the change from a grid of half the points the finer may be off by
TRIED_STARTS = 8  # of which most must fail; an extreme one may, and matter to no draw
MAX_FAILED_SHARE = 0.001  # of the sweeps; as of any solver's failures


def certify_rows(block: RowIntegrals, chain: Chain) -> None:
    """At the state of a chain, which it may change. Raises Uncertified."""
    state = chain.state
    reduced = AsWritten(block.joint)(chain)
    if not np.isfinite(reduced):
        return
    draw = Kernel(block.written.program(block.drawing))
    draw(chain)
    earlier = state.copy()
    draw(chain)

    claimed = reduced
    for (integrand, examples, kinds), log_total in zip(block.shared, block.log_totals):
        log_totals = evaluate(log_total, state, len(examples))
        drawn = dict(zip(integrand.symbols, map(cell, integrand.cells)))
        logs = _value(block, substitute(integrand.log, drawn), state, integrand.cells.shape[1])
        claimed += logs.sum() - log_totals[kinds].sum()
        for k in np.unique(np.linspace(0, len(examples) - 1, CHECKED_INTEGRALS).astype(int)):
            cells = integrand.cells[:, examples[k]]
            spread = np.abs(state[cells] - earlier[cells])
            fine, coarse = (
                _log_midpoint_sum(block, integrand, examples[k], state, spread, side)
                for side in (GRID_SIDES[len(cells)], GRID_SIDES[len(cells)] // 2)
            )
            if abs(fine - log_totals[k]) > 2 * TOLERANCE + GRID_ERRORS * abs(fine - coarse):
                raise _failure(block, fine - log_totals[k])

    written = AsWritten(block.written)
    gap = written(chain) - claimed
    if not written.allows(gap, chain):
        raise _failure(block, gap)


def require_solved(block: RowIntegrals, chains: list[Chain], sweeps: int) -> None:
    """A state in which an integral fails has been given no density, which is not known to be so."""
    failures = sum(chain.state[block.failures] for chain in chains)
    if failures > MAX_FAILED_SHARE * sweeps * len(chains):
        raise _failure(block, np.inf)


def require_solved_at_starts(block: RowIntegrals, sampler: Sampler) -> None:
    """A failure is slow, so integrals that fail in most states must be found out before warm-up."""
    chain = sampler.scratch_chain()
    failed = 0
    for point in chain.rng.uniform(-2, 2, (TRIED_STARTS, sampler.size)):
        chain.state[sampler.coordinates], chain.state[block.failures] = point, 0
        sampler.density(chain)
        failed += chain.state[block.failures] > 0
    if failed > TRIED_STARTS // 2:
        raise _failure(block, np.inf)


def _failure(block: RowIntegrals, gap: float) -> Uncertified:
    return Uncertified(RULE, np.flatnonzero(block.written.mask(block.randoms)), gap)


def _value(block: RowIntegrals, expr: Expr, state: np.ndarray, count: int) -> np.ndarray:
    """Of an integrand, which may call routines."""
    builder = Builder(block.written.cells.branch())
    expr = RoutineCalls(builder).within(expr, count)
    if builder.definitions:
        chain = Chain(builder.cells.state(), np.random.SeedSequence(0))
        chain.state[: len(state) - PADDING] = state[:-PADDING]
        Kernel(builder.definitions)(chain)
        state = chain.state
    return evaluate(expr, state, count)


def _log_midpoint_sum(
    block: RowIntegrals,
    integrand: RowIntegrand,
    unit: int,
    state: np.ndarray,
    spread: np.ndarray,
    side: int,
) -> float:
    """With x = centre + spread tan(angle), where the centre is the value in the state."""
    dimensions = len(spread)
    count = side**dimensions
    angles = np.pi * ((np.indices([side] * dimensions).reshape(dimensions, -1) + 0.5) / side - 0.5)
    values = state[integrand.cells[:, unit], None] + spread[:, None] * np.tan(angles)
    log_widths = np.log(spread[:, None] * np.pi / side / np.cos(angles) ** 2).sum(0)

    def on_grid(expr: Expr) -> np.ndarray:
        grid = dict(zip(integrand.symbols, map(data, values)))
        return _value(block, substitute(take(expr, np.full(count, unit)), grid), state, count)

    is_inside = np.ones(count, bool)
    for x, (lower, upper) in zip(values, integrand.bounds):
        is_inside &= (on_grid(lower) < x) & (x < on_grid(upper))
    logs = (on_grid(integrand.log) + log_widths)[is_inside]
    return float(np.logaddexp.reduce(logs[~np.isnan(logs)], initial=-np.inf))
