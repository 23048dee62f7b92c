"""Whether the priors could have produced data of the size that was observed.

This is a rough prior predictive check that compiles nothing: each random variable is replaced by a
normal one with its own centre and spread, clamped to its support.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.errors import Error, describe
from ppl.graph.binding import Binder
from ppl.graph.bound import Bound
from ppl.ir.expr import COLUMNS, UNBOUNDED, cell, data
from ppl.ir.interpret import interpret
from ppl.ir.maths import clamp, floor, sqrt
from ppl.ir.ops import OPS
from ppl.ir.schedule import Recurrence, schedule
from ppl.ir.tables import Random, Statement, Table
from ppl.ir.walk import nodes
from ppl.problem import Problem
from ppl.syntax import tree

FAR = 3  # the data's median is this many times further from the centre than 99% of the draws
VAGUE = 1e4  # the draws spread this many times wider than the data
WORK, ROW_BY_ROW = 3e6, 300  # in values computed; a step of a recurrence costs as much as many
FEWEST, MOST = 20, 200  # simulations


def scale_warnings(problem: Problem, binder: Binder) -> Iterator[str]:
    observed = {
        name: seen for name, seen in binder.bound.observed.items() if seen[0].values is None
    }
    if not observed or binder.bound.builder.cells.size > WORK / FEWEST:
        return
    structure = problem.structure.without(tree.Observe, tree.Condition, tree.Factor)
    try:
        bound = problem.having(structure=structure, drawn=True).bind().bound
    except Error:
        return
    states = _rough_draws(bound)
    for name, (variable, values) in observed.items():
        seen = np.ravel(values)[variable.elements]
        drawn = states[:, bound.variables[name].first + variable.elements]
        if not drawn.size or not np.isfinite(drawn).all():
            continue
        low, first, centre, third, high = np.quantile(drawn, [0.005, 0.25, 0.5, 0.75, 0.995])
        lower, middle, upper = np.quantile(seen, [0.25, 0.5, 0.75])
        reach = FAR * max(high - centre, centre - low, variable.kind != "real")
        far = max(abs(middle - centre), (upper - lower) / 2) > reach > 0
        if far or third - first > VAGUE * (upper - lower) > 0:
            yield describe(
                "warning",
                f"the priors are far from the scale of `{name}`",
                binder.outline.defined[name][0].node.span,
                [
                    f"they expect values from about {low:.3g} to {high:.3g}, "
                    f"but the data run from {seen.min():.3g} to {seen.max():.3g}"
                ],
                "check the units; `ppl simulate` shows what the priors imply",
            )


def _rough_draws(bound: Bound) -> np.ndarray:
    """(simulation, cell), with NaN wherever a family has no simple centre and spread."""
    cells = bound.builder.cells
    start = cells.size
    tables = [_stand_in(random, cells.allocate(random.count)) for random in bound.randoms]
    blocks = schedule([_computable(t) for t in (*bound.builder.definitions, *tables)], cells.size)
    steps = sum(len(block.turns) for block in blocks if isinstance(block, Recurrence))
    count = min(MOST, int(WORK / (cells.size + ROW_BY_ROW * (steps + len(blocks)))))
    states = np.tile(cells.state(), (count if count >= FEWEST else 0, 1))
    states[:, start:] = np.random.default_rng(0).standard_normal(states[:, start:].shape)
    for state in states:
        interpret(blocks, state)
    return states


def _computable(statement: Statement) -> Statement:
    """What draws noise or searches is left to native code, so here it is unknown."""
    if isinstance(statement, Table):
        inner = (x.op for x in nodes([statement.expr]))
        if not all(op in OPS or op in (*COLUMNS, "gather", "lookup", "fault") for op in inner):
            return statement.having(data(np.nan))
    return statement


def _stand_in(random: Random, noise: np.ndarray) -> Table:
    if random.location_scale:
        value = random.location_scale[0] + random.location_scale[1] * cell(noise, UNBOUNDED)
    elif random.moments:
        value = random.moments[0] + sqrt(random.moments[1]) * cell(noise, UNBOUNDED)
    else:
        return Table(random.count, data(np.nan), random.origin, random.target)
    value = clamp(floor(value + 0.5) if random.discrete else value, random.lower, random.upper)
    return Table(random.count, value, random.origin, random.target)
