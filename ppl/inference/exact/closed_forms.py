"""Closed forms for continuous variables: Gaussian blocks, conjugate pairs, and the two together.

The evidence comes from Bayes' rule at one point: p(y) = p(x, y) / p(x | y).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ppl.inference.exact.estimands import Question, refusal
from ppl.inference.exact.gaussian_block import GaussianBlock
from ppl.inference.exact.marginals import Marginal, Mixture
from ppl.inference.zero_density import undetermined
from ppl.ir.algebra import monomial
from ppl.ir.expr import Expr, data
from ppl.ir.grouping import components
from ppl.ir.interpreter import evaluate, interpret
from ppl.ir.ops import OPS
from ppl.ir.statements import Random, reads_in
from ppl.ir.walk import nodes, substitute
from ppl.native.library import Chain
from ppl.passes.full_conditionals import (
    STATISTICS,
    FullConditional,
    NotConjugate,
    conditional,
    statistics,
)
from ppl.passes.gaussian_terms import Linear, Square, gaussian_terms, linear_in
from ppl.passes.joint import Joint
from ppl.passes.potentials import value_range
from ppl.plan import steps
from ppl.plan.steps import PlanStep

MAX_PREDICTED_VALUES = 5000
_lgamma = OPS["lgamma"].compute


def _log_normaliser(family: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A Dirichlet's element has b = the sum of the others; its share leaves out the sum's own
    term."""
    with np.errstate(all="ignore"):
        if family in ("Gamma", "InverseGamma"):
            return _lgamma(a) - a * np.log(b)
        return _lgamma(a) + (_lgamma(b) - _lgamma(a + b) if family == "Beta" else 0)


def _log_density(
    family: str, a: np.ndarray, b: np.ndarray, x: np.ndarray, width: int
) -> np.ndarray:
    """From the parameters that are reported, and not from the statistics that they came from."""
    with np.errstate(all="ignore"):
        if family == "Gamma":
            kernel = (a - 1) * np.log(x) - b * x
        elif family == "InverseGamma":
            kernel = -(a + 1) * np.log(x) - b / x
        elif family == "Beta":
            kernel = (a - 1) * np.log(x) + (b - 1) * np.log1p(-x)
        else:
            kernel = (a - 1) * np.log(x) + _lgamma(a + b) / width
    return kernel - _log_normaliser(family, a, b)


class ClosedForms:
    """The posterior of a joint whose terms read its continuous cells directly.

    `shares` holds each cell's part of -log p(x | y) at the point in the state, or +inf where there
    is no posterior.
    """

    def __init__(
        self,
        joint: Joint,
        questions: Sequence[Question],
        seed: np.random.SeedSequence,
        off: frozenset[str],
    ) -> None:
        self.joint, self.latent = joint, joint.mask(joint.randoms)
        randoms, squares, _ = gaussian_terms(
            joint, joint.cells.mask(), shorten=False, keep_parents=False
        )
        self.gaussian = joint.mask(randoms)
        self.conditionals = [
            self._conditional(random) for random in joint.randoms if random not in randoms
        ]
        self.scale_of = self._scales(squares)
        watched = [
            found for q in questions if q.leaf is None and (found := self._linear(q)[0]) is not None
        ]
        watched = [
            linear
            for linear in watched
            if any(self.gaussian[c].any() for c, _ in linear.parts.values())
        ]
        watched = [
            Linear(
                w.count, w.offset, {k: (c, x * self.gaussian[c]) for k, (c, x) in w.parts.items()}
            )
            for w in watched
        ]
        self.block = GaussianBlock(joint, randoms, squares, watched, off) if randoms else None
        self.chain = Chain(joint.cells.state(), seed)
        size = len(self.latent)
        self.a, self.b, self.family, self.shares = (
            np.ones(size),
            np.ones(size),
            np.full(size, "", object),
            np.zeros(size),
        )
        self.chain.state[np.flatnonzero(self.latent)] = 1.0
        self._solve_gaussians()
        for made in self.conditionals:
            self._solve_conjugate(made)
        if self.scale_of.any():
            self._solve_gaussians()

    def _reads(self, marked: np.ndarray, *exprs: Expr) -> bool:
        return any(marked[read.cells()].any() for read in reads_in(*exprs))

    def _conditional(self, random: Random) -> FullConditional:
        made = conditional(self.joint, random)
        others = self.latent & ~self.gaussian
        if (
            made is None
            or made.family.name == "Normal"
            or self._reads(others, *(t.expr for t in made.sums))
        ):
            raise refusal(random.origin.name)
        return made

    def _scales(self, squares: Sequence[Square]) -> np.ndarray:
        """For each Gaussian cell, the one Gamma precision (or inverse gamma variance) that scales
        all its terms."""
        size = len(self.latent)
        powers = np.zeros(size)
        for made in self.conditionals:
            powers[made.random.target] = {"Gamma": 1, "InverseGamma": -1}.get(
                made.family.name, np.nan
            )
        members, scales, anchors = (
            [np.empty(0, np.int64)],
            [np.empty(0, np.int64)],
            [np.empty(0, np.int64)],
        )
        for square in squares:
            linear, precision = square.residual, square.precision
            found = [
                x
                for x in nodes([precision])
                if x.op in ("cell", "gather") and self._reads(self.latent, x)
            ]
            form = (
                monomial(precision, found[0]) if len(found) == 1 and found[0].op == "cell" else None
            )
            fits = not found or (form is not None and (powers[found[0].value] == form[1]).all())
            if not fits or self._reads(self.latent, linear.offset, *linear.parts):
                raise refusal(self.conditionals[0].random.origin.name)
            if linear.parts:
                cells, weights = (np.concatenate(column) for column in zip(*linear.parts.values()))
                used = (weights != 0) & (
                    (form[0] if form else precision).value != 0
                    if (form[0] if form else precision).is_data
                    else True
                )
                slots, rows = np.nonzero(used)
                members.append(cells[slots, rows])
                anchors.append(np.where(used, cells, 0).max(0)[rows])
                scales.append(found[0].column(linear.count)[rows] if found else 0 * rows)
        scale_of, cells, own = (
            np.zeros(size, np.int64),
            np.concatenate(members),
            np.concatenate(scales),
        )
        if own.any():
            group = components(size, cells, np.concatenate(anchors))
            scale_of[group[cells]] = own
            scale_of = scale_of[group]
            if (scale_of[cells] != own).any():
                raise refusal(self.conditionals[0].random.origin.name)
        return scale_of

    def _solve_gaussians(self) -> None:
        if self.block is not None:
            self.shares[self.block.cells] = self.block.solve(self.chain)

    def _solve_conjugate(self, made: FullConditional) -> None:
        random, name, state = made.random, made.family.name, self.chain.state
        interpret(made.sums, state)
        found = [evaluate(c, state, random.count).copy() for c in made.coefficients]
        # Each Gaussian that was integrated out takes back half a power of its scale.
        found[0] += (
            np.bincount(self.scale_of, minlength=len(self.latent))[random.target]
            / 2
            * (1 if name == "InverseGamma" else -1)
        )
        a, *rest = (
            p.column(random.count) for p in made.family.parameters(*map(data, found)).values()
        )
        b = rest[0] if rest else np.repeat(a.reshape(-1, random.width).sum(1), random.width) - a
        proper = (a > 0) & ((b > 0) | (not rest)) & np.isfinite(a + b)
        a, b = np.where(proper, a, 1), np.where(proper, b, 1)
        x = (
            {"Gamma": a / b, "InverseGamma": b / a}[name]
            if "Gamma" in name
            else np.clip(a / (a + b), 1e-300, 1 - 1e-16)
        )
        share = _log_normaliser(name, a, b) - (0 if rest else _lgamma(a + b) / random.width)
        share -= sum(c * STATISTICS[s](x) for c, s in zip(found, made.family.statistics))
        share = np.where(proper, share, np.inf)
        where = random.target
        self.a[where], self.b[where], self.family[where], self.shares[where], state[where] = (
            a,
            b,
            name,
            share,
            x,
        )

    def undetermined(self, improper: np.ndarray) -> Exception:
        """What to raise for a mask of cells that have no posterior."""
        if self.block is not None and improper[self.block.cells].any():
            return self.block.singular()
        return undetermined(next(r for r in self.joint.randoms if improper[r.target].any()))

    def steps(self, names: steps.Namer) -> Iterator[PlanStep]:
        for known in self.conditionals:
            family = known.family
            statistics = " and ".join(family.statistics)
            yield steps.ExactConjugate(names(known.random.target), family.name, statistics)
        if self.block is not None:
            kind = steps.KalmanSmoother if self.block.is_a_chain else steps.ExactGaussian
            yield kind(names(self.block.cells), self.block.integrated.factorisation)

    def _linear(self, question: Question) -> tuple[Linear | None, Expr | None]:
        """The question as a linear function, or as a comparison of one with zero (then also
        returned)."""
        expr = question.table.expr
        compared = expr.args[0] if expr.op == "not" else expr
        test = expr if compared.op in ("lt", "le") else None
        value = expr if test is None else compared.args[0] - compared.args[1]
        found = linear_in(value, question.count, self.latent, self.latent)
        plain = found is not None and all(core.is_data for core in found.parts)
        return (found if plain else None), test

    def belief(self, question: Question) -> Mixture:
        count, state = question.count, self.chain.state
        if question.leaf is not None:
            return self._predictive(question, question.leaf)
        if not self._reads(self.latent, question.table.expr):
            values = evaluate(question.table.expr, state, count)
            noise = (
                None if question.noise is None else np.sqrt(evaluate(question.noise, state, count))
            )
            return [
                (
                    np.ones(count),
                    Marginal.point(values) if noise is None else Marginal("Normal", values, noise),
                )
            ]
        linear, test = self._linear(question)
        if linear is None:
            raise refusal(question.table.origin.name)
        belief = self._of_linear(linear, question.table.origin.name)
        if test is None:
            return [(np.ones(count), belief)]
        chance = belief.cdf(
            0.0, strict="lt" in (test.op, test.args[0].op if test.op == "not" else "")
        )
        chance = 1 - chance if test.op == "not" else chance
        return [
            (1 - chance, Marginal.point(np.zeros(count))),
            (chance, Marginal.point(np.ones(count))),
        ]

    def _of_linear(self, linear: Linear, name: str) -> Marginal:
        if not linear.parts:
            return Marginal.point(evaluate(linear.offset, self.chain.state, linear.count))
        state, ((cells, weights),) = self.chain.state, linear.parts.values()
        offset, used = evaluate(linear.offset, state, linear.count), weights != 0
        if self.block is not None and self.gaussian[cells[used]].all():
            mean = offset + (weights * state[cells]).sum(0)
            variance = self.block.variances(linear, self.chain)
            scales = np.where(used, self.scale_of[cells], 0).max(0)
            if not scales.any():
                return Marginal("Normal", mean, np.sqrt(variance))
            if (
                scales.all() and (self.scale_of[cells] == scales)[used].all()
            ):  # the scale's cell holds a / b
                return Marginal("StudentT", mean, np.sqrt(variance), 2 * self.a[scales])
        chosen = np.where(used, cells, 0).max(0)
        families = set(self.family[chosen[chosen > 0]])
        if len(families) != 1 or "" in families or (used & (cells != chosen)).any():
            raise refusal(name)
        return Marginal(
            families.pop().replace("Dirichlet", "Beta"),
            offset,
            weights.sum(0),
            self.a[chosen],
            self.b[chosen],
        )

    def _predictive(self, question: Question, leaf: Random) -> Mixture:
        """p(k | y) is the ratio of the normalising constants with and without the observation k."""
        (low, high), parts, seen = value_range(leaf), Mixture(), np.zeros(leaf.count)
        for step in range(MAX_PREDICTED_VALUES):
            if (low + step > high).all() or (high.max() == np.inf and seen.min() > 1 - 1e-13):
                return parts
            value = np.minimum(low + step, high)
            density = substitute(question.table.expr, {leaf.value: data(value)})
            chance = np.where(low + step > high, 0, np.exp(self._log_predictive(density, leaf)))
            parts.append((chance, Marginal.point(value)))
            seen += chance
        raise refusal(leaf.origin.name)

    def _log_predictive(self, density: Expr, leaf: Random) -> np.ndarray:
        state, count = self.chain.state, leaf.count
        total = evaluate(density, state, count).copy()
        try:
            found = statistics(
                density, lambda x: x.op in ("cell", "gather") and self._reads(self.latent, x)
            )
        except NotConjugate:
            raise refusal(leaf.origin.name) from None
        if not found:
            return total
        variable = found[0][0]
        if variable.op != "cell" or any(x is not variable for x, _, _ in found):
            raise refusal(leaf.origin.name)
        cells = variable.column(count)
        made = next((m for m in self.conditionals if np.isin(cells, m.random.target).all()), None)
        if made is None or not {name for _, name, _ in found} <= set(made.family.statistics):
            raise refusal(leaf.origin.name)
        family, a, b = made.family.name.replace("Dirichlet", "Beta"), self.a[cells], self.b[cells]
        total -= _log_normaliser(family, a, b)
        for _, name, coefficient in found:
            amount = evaluate(coefficient, state, count)
            total -= amount * STATISTICS[name](state[cells])
            if name == "log x":
                a = a - amount if family == "InverseGamma" else a + amount
            else:
                b = b + amount if family == "Beta" else b - amount
        return total + _log_normaliser(family, a, b)

    def _conjugate_draws(
        self, made: FullConditional, count: int, rng: np.random.Generator, least_shape: float = 0.0
    ) -> np.ndarray:
        where, name = made.random.target, made.family.name

        def log_gamma(shape: np.ndarray) -> np.ndarray:
            """Gamma(a) = Gamma(a + 1) U^(1/a), whose log stays finite for tiny shapes."""
            shape, size = np.maximum(shape, least_shape), (count, len(shape))
            return np.log(rng.gamma(shape + 1, size=size)) - rng.exponential(size=size) / shape

        logs = log_gamma(self.a[where])
        if name == "Dirichlet":
            groups = logs.reshape(count, -1, made.random.width)
            logs = (groups - np.logaddexp.reduce(groups, 2, keepdims=True)).reshape(count, -1)
        elif name == "Beta":
            logs -= np.logaddexp(logs, log_gamma(self.b[where]))
        else:
            logs -= np.log(self.b[where])
        with np.errstate(over="ignore"):
            return np.exp(-logs if name == "InverseGamma" else logs)

    def _stretch(self, cells: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The factor by which draws of their scales widen the Gaussians, beyond their solution."""
        assert self.block is not None
        scales = self.scale_of[self.block.cells]
        scaled = scales[scales > 0]
        ratios = values[:, np.searchsorted(cells, scaled)] / self.chain.state[scaled]
        stretch = np.ones((len(values), len(scales)))
        stretch[:, scales > 0] = ratios ** np.where(self.family[scaled] == "Gamma", -0.5, 0.5)
        return stretch

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the latent cells, in the order of their addresses."""
        cells = np.flatnonzero(self.latent)
        values = np.empty((count, len(cells)))
        for made in self.conditionals:
            own = np.searchsorted(cells, made.random.target)
            values[:, own] = self._conjugate_draws(made, count, rng)
        if self.block is not None:
            deviations = self.block.deviations(self.chain, count) * self._stretch(cells, values)
            own = np.searchsorted(cells, self.block.cells)
            values[:, own] = self.chain.state[self.block.cells] + deviations
        return values

    def witness(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A plausible value of each latent cell, and its part of the log posterior density."""
        cells = np.flatnonzero(self.latent)
        values, logs = np.empty((2, len(cells)))
        for made in self.conditionals:
            where, name = made.random.target, made.family.name
            a, b, own = self.a[where], self.b[where], np.searchsorted(cells, where)
            # Any point serves, and shapes below one would round it onto a bound.
            x = values[own] = self._conjugate_draws(made, 1, rng, least_shape=1.0)[0]
            logs[own] = _log_density(name, a, b, x, made.random.width)
        if self.block is not None:
            deviations, densities = self.block.witness(self.chain)
            stretch = self._stretch(cells, values[None])[0]
            own = np.searchsorted(cells, self.block.cells)
            values[own] = self.chain.state[self.block.cells] + deviations * stretch
            logs[own] = densities - np.log(stretch)
        return values, logs
