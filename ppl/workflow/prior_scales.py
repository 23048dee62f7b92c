"""Whether the priors could have produced data of the size that was observed.

This is a rough prior predictive check that compiles nothing: NumPy runs each family's own
sampler, with approximate gamma, Poisson and binomial variates.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Bound
from ppl.bind.problem import Problem
from ppl.errors import Error, describe
from ppl.ir.expr import COLUMNS, UNBOUNDED, Expr, cell, data
from ppl.ir.interpreter import interpret
from ppl.ir.maths import ZERO, clamp, exp, floor, log, log_ndtr, maximum, sqrt
from ppl.ir.ops import OPS
from ppl.ir.schedule import Recurrence, schedule
from ppl.ir.statements import Cells, Statement, Table
from ppl.ir.walk import nodes, rewrite
from ppl.syntax import tree

FAR = 3  # the data's median is this many times further from the centre than 99% of the draws
VAGUE = 1e4  # the draws spread this many times wider than the data
WORK, ROW_BY_ROW = 3e6, 300  # in values computed; a step of a recurrence costs as much as many
FEWEST, MOST = 20, 200  # simulations


def scale_warnings(problem: Problem, binder: Binder) -> Iterator[str]:
    observed = binder.bound.observed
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
        least, most, whole = bound.variables[name].bounds or UNBOUNDED
        if most - least < np.inf or not drawn.size or not np.isfinite(drawn).all():
            continue  # a bounded variable has no scale to miss
        low, first, centre, third, high = np.quantile(drawn, [0.005, 0.25, 0.5, 0.75, 0.995])
        lower, middle, upper = np.quantile(seen, [0.25, 0.5, 0.75])
        reach = FAR * max(high - centre, centre - low, whole)
        far = max(abs(middle - centre), (upper - lower) / 2) > reach > 0
        if far or third - first > VAGUE * (upper - lower) > 0:
            yield describe(
                "warning",
                f"the priors are far from the scale of `{name}`",
                binder.symbols.defined[name][0].node.span,
                [
                    f"they expect values from about {low:.3g} to {high:.3g}, "
                    f"but the data run from {seen.min():.3g} to {seen.max():.3g}"
                ],
                "check the units; `ppl simulate` shows what the priors imply",
            )


def _rough_draws(bound: Bound) -> np.ndarray:
    """(simulation, cell), with NaN for whatever cannot be drawn here."""
    cells = bound.builder.cells
    start = cells.size
    drawings = [
        Table(r.count, data(np.nan) if r.draw is None else r.draw, r.origin, r.target)
        for r in bound.randoms
    ]
    statements = [_without_noise(s, cells) for s in (*bound.builder.definitions, *drawings)]
    blocks = schedule(statements, cells.size)
    steps = sum(len(block.turns) for block in blocks if isinstance(block, Recurrence))
    count = min(MOST, int(WORK / (cells.size + ROW_BY_ROW * (steps + len(blocks)))))
    states = np.tile(cells.state(), (count if count >= FEWEST else 0, 1))
    states[:, start:] = np.random.default_rng(0).standard_normal(states[:, start:].shape)
    for state in states:
        interpret(blocks, state)
    return states


def _without_noise(statement: Statement, cells: Cells) -> Statement:
    """The same statement, reading its randomness from new cells that hold standard normals."""
    if not isinstance(statement, Table):
        return statement
    made: dict[Expr, Expr] = {}
    for x in nodes([statement.expr]):
        if x.op == "variate":
            arguments = rewrite(x.args, made.get)
            made[x] = _variate(
                x.value[0], arguments, cell(cells.allocate(statement.count), UNBOUNDED)
            )
        elif x.op not in OPS and x.op not in (*COLUMNS, "gather", "lookup", "fault"):
            return statement.having(data(np.nan))  # such as a search, which only native code does
    return statement.having(rewrite([statement.expr], made.get)[0])


def _variate(kind: str, arguments: list[Expr], z: Expr) -> Expr:
    match kind, arguments:
        case "normal", _:
            return z
        case "uniform", _:
            return exp(log_ndtr(z))
        case "exponential", _:
            return -log_ndtr(z)
        case "log_gamma", [a]:  # Wilson and Hilferty: the cube root of a gamma is nearly normal
            return log(a) + 3 * log(maximum(1 - 1 / (9 * a) + z / (3 * sqrt(a)), data(0.01)))
        case "poisson", [rate]:
            return maximum(floor(rate + sqrt(rate) * z + 0.5), ZERO)
        case "binomial", [n, p]:
            return clamp(floor(n * p + sqrt(n * p * (1 - p)) * z + 0.5), ZERO, n)
    return data(np.nan)
