"""Valid, dispersed starting states."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import inf

import numpy as np

from ppl.bind.bound import Bound
from ppl.distributions.transforms import scattered
from ppl.inference.certificate import Uncertified
from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.zero_density import undetermined, zero_density
from ppl.ir.algebra import is_constraint, terms, violation
from ppl.ir.expr import Expr, cell, variate
from ppl.ir.maths import ZERO, absolute, clamp, finite, logit, select, sigmoid, total, weigh
from ppl.ir.schedule import Block, computing
from ppl.ir.statements import Random, Table
from ppl.ir.walk import rewrite
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, native, step
from ppl.passes.joint import fewer
from ppl.passes.potentials import value_range
from ppl.routines import lbfgs, single_site

SEARCH_WORK = 5e8  # for each chain
FAR_ODDS = 6.0  # a label of prior probability 1% turns up in a third of far starts
FAR_SDS = 2.5


def _far_out(draw: Expr, far: Expr) -> Expr:
    """The draw with its noise stretched where `far` is 1, so that rare labels and tails turn up."""

    def stretched(x: Expr) -> Expr | None:
        if x.op == "variate" and x.value[0] == "uniform":
            return select(far, clamp(sigmoid(FAR_ODDS * logit(x)), 1e-12, 1 - 1e-12), x)
        return select(far, FAR_SDS * x, x) if x.op == "variate" and x.value[0] == "normal" else None

    return rewrite([draw], stretched)[0]


def _drawing(random: Random, far: Expr) -> Table:
    """A draw from the prior, or anything in the support if that is improper or overflows."""
    u = variate("uniform")
    drawn = (
        clamp(4 * variate("uniform") - 2, random.lower + u, random.upper - u)
        if random.draw is None
        else _far_out(random.draw, far)
    )
    if random.discrete and not random.value.high - random.value.low < 1e9:
        drawn = select(
            absolute(drawn) < 1e9, drawn, clamp(ZERO, random.lower.low, random.upper.high)
        )
    elif random.discrete:
        drawn = select(drawn >= random.value.low, drawn, random.value.low)
    return Table(random.count, drawn, random.origin, random.target)


def _violation(expr: Expr) -> Expr:
    parts = []
    for core, weight in terms(expr).items():
        distance = violation(core.args[0]) if is_constraint(core) else ~finite(core)
        parts.append(weigh(absolute(weight) > 0, select(distance < inf, distance, 1e6)))
    return -total(parts)


def some_measurements(bound: Bound, count: int) -> np.ndarray:
    """Observed continuous values, from the least to the greatest."""
    names = {seen.table.origin.name for seen in bound.observations if not seen.discrete}
    arrays = [bound.variables[name].known for name in sorted(names & bound.variables.keys())]
    values = np.concatenate([np.empty(0), *(array[:: 1 + len(array) // 5000] for array in arrays)])
    values = np.unique(values[np.isfinite(values)])
    return values[np.linspace(0, len(values) - 1, min(count, len(values))).astype(np.int64)]


class Starter:
    """Draws half its starts from the prior, and half from (-2, 2) in the coordinates."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.plan = sampler, sampler.plan
        plan = self.plan
        blocks = self._drawn(plan.reduced.randoms if plan.collapsed else plan.full.randoms)
        if plan.marginalised and not plan.collapsed:
            blocks += [*plan.constraining(plan.block), *plan.full.program(plan.redrawing()[-1][1])]
        self.kernel, self.density = Kernel(blocks), sampler.density
        self.has_searched = False  # are valid states too rare to be drawn?

    def _drawn(self, randoms: Sequence[Random]) -> list[Block]:
        plan, joint = self.plan, self.plan.full
        back = [statement for transform in plan.transforms for statement in transform.unconstrain]
        far = cell(self.sampler.wide + 1, (0, 1, True))
        statements = [*joint.definitions, *(_drawing(r, far) for r in joint.randoms), *back]
        drawn = computing(
            statements,
            joint.mask(randoms) | joint.cells.mask(c.coordinates for c in plan.transforms),
        )
        wide = cell(self.sampler.wide, (0, 1, True))
        spread = [scattered(transform, wide) for transform in plan.transforms]
        return [*drawn, *spread, *plan.constraining(plan.transforms[len(plan.block) :])]

    def start(self, chain: Chain, number: int, search: bool = True, far: bool = False) -> float:
        """Put the chain in a fresh valid state and return its log density, or -inf if there is
        none. With `far`, some starts come from the prior's tails."""
        self._choose_kind(chain, number, far)
        tries = int(np.clip(2e6 / (self.density.work + self.kernel.work), 8, 200))
        value = native(lbfgs.draw_start)(
            self.kernel.address, self.density.address, chain.address, self.sampler.wide, tries
        )
        return self._searched(chain, number) if value == -inf and search else value

    def _choose_kind(self, chain: Chain, number: int, far: bool) -> None:
        """By turns: the prior, (-2, 2), and the prior's tails, twice if they hide labels."""
        far &= number % 4 == 2 or (number % 4 == 3 and self.plan.has_switches)
        chain.state[self.sampler.wide] = number % 2 and not far
        chain.state[self.sampler.wide + 1] = far

    def scattered(self, chain: Chain, count: int, cells: np.ndarray) -> np.ndarray:
        """Some cells of starts of every kind, valid or not."""
        kinds = np.tile([[0, 0], [1, 0], [0, 1], [0, 1]], (count // 4, 1))
        inputs = self.sampler.wide + np.arange(2)
        return replay(self.kernel, chain, inputs, kinds, cells)[1]

    @cached_property
    def _search(self) -> tuple[Kernel, Kernel, Kernel]:
        plan = self.plan
        joint = plan.transformed(plan.full, plan.transforms)
        opened = (plan.full.inliner.inline(table.expr, table.count) for table in plan.full.terms)
        scores = fewer(
            [table.having(_violation(expr)) for table, expr in zip(plan.full.terms, opened)]
        )
        return (
            Kernel(self._drawn(plan.full.randoms)),
            Kernel(joint.program(scores)),
            Kernel(plan.constraining(plan.transforms)),
        )

    def repair(self, chain: Chain, work: float, frozen: int = -1) -> bool:
        """Search from the chain's state for a valid one, leaving one cell as it is."""
        plan, (_, score, constrain) = self.plan, self._search
        free = [transform.coordinates for transform in plan.transforms]
        free += [random.target for random in plan.integrated.randoms] if plan.integrated else []
        discrete = [random for random in plan.full.randoms if random.discrete]
        parts = [
            (cells, np.full(len(cells), -inf), np.full(len(cells), inf), 0 * cells)
            for cells in free
        ]
        parts += [
            (random.target, *value_range(random), np.ones(random.count, np.int64))
            for random in discrete
        ]
        cells, low, high, whole = (np.concatenate(column) for column in zip(*parts))
        keep = cells != frozen
        tries = int(min(work / (score.work + 50), 2000 * len(cells) + 2000)) * bool(keep.any())
        search = step(
            single_site.repair,
            score,
            cells[keep],
            int(keep.sum()),
            low[keep],
            high[keep],
            whole[keep],
        )
        found = search(chain, tries) == 0
        constrain(chain)
        return found and -inf < self.density(chain) < inf

    def _searched(self, chain: Chain, number: int) -> float:
        self.has_searched = True
        for attempt in range(8):
            chain.state[self.sampler.wide] = (number + attempt) % 2
            self._search[0](chain)
            if self.repair(chain, SEARCH_WORK / (16 if attempt < 7 else 2)):
                return self.density(chain)
        return -inf

    def start_all(self) -> list[float]:
        """A valid state for every chain. One that finds none borrows another's."""
        sampler, chains = self.sampler, self.sampler.chains
        values = [self.start(chain, number, search=False) for number, chain in enumerate(chains)]
        for number, chain in enumerate(chains):
            if values[number] == -inf and (number < 2 or max(values) > -inf):
                values[number] = self._searched(chain, number)
        best = int(np.argmax(values))
        if values[best] == -inf:
            self._blame_the_integral()
            raise zero_density(self.plan.bound, chains[0].state, proven=False)
        for number, chain in enumerate(chains):
            if values[number] == -inf:
                chain.state[:], values[number] = chains[best].state, values[best]
            if sampler.settings.init is not None:
                values[number] = self._initial(chain, *sampler.settings.init)
        return values

    def _blame_the_integral(self) -> None:
        """If every term is finite in the first chain, it is their integral that is not."""
        block = self.plan.integrated
        if block is None or self._search[1](self.sampler.chains[0]) != 0:
            return
        if not block.by_rotations:
            raise Uncertified("cholesky", block.skyline.order, inf)
        if flat := [random for random in block.randoms if random.draw is None]:
            raise undetermined(flat[0])
        raise Uncertified("integrate", block.skyline.order, inf)

    def _initial(self, chain: Chain, cells: np.ndarray, given: np.ndarray) -> float:
        self.sampler.constrain(chain)
        chain.state[cells] = given
        self.sampler.unconstrain(chain)
        value = self.density(chain)
        if not -inf < value < inf:
            error = zero_density(self.plan.bound, chain.state, proven=False)
            error.message, error.hint = (
                "the initial values have zero density",
                "correct them, or leave them out",
            )
            raise error
        return value
