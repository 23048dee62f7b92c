"""Sums over a local model's discrete unknowns: variable elimination, on expressions.

p(y) = sum_z prod_f f(z). Each connected group of continuous unknowns is first integrated out in
every setting of the z that it reads, which leaves one more factor f. Then each z in turn is summed
out of the product of the factors that hold it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.bind.inner.inner_checks import violation
from ppl.bind.inner.inner_integrals import InnerIntegral
from ppl.bind.inner.local_models import LocalModel
from ppl.bind.inner.setting_grid import SettingGrid
from ppl.bind.inner.unknowns import Unsolved, among, size_of, values_of
from ppl.distributions.law import Site
from ppl.ir.expr import Expr
from ppl.ir.frames import MAX_ROWS, Frame
from ppl.ir.maths import INF, MINUS_INF, ZERO, as_product, constraint, equal, log, select, total
from ppl.ir.rows import Rows
from ppl.ir.statements import grouped
from ppl.ir.walk import nodes, substitute
from ppl.passes.elimination_order import elimination_order

MAX_SETTINGS = 20_000_000  # of one table; over all its rows, it may have as many as a frame
MAX_WRITTEN_CLIQUE = 64  # settings of a table that is written out, with the unknown summed
MAX_WRITTEN_KNOWN = 2  # settings whose weights are data; NumPy takes more at once, on rows
MAX_SWITCH_SETTINGS = 1024  # past this, quadrature over one or two unknowns is the cheaper way


class Weight(NamedTuple):
    """The weight of a setting. Where it is zero, whatever it multiplies may be NaN, as 0 / 0."""

    log: Expr
    may_vanish: bool

    @staticmethod
    def of(log: Expr, may_vanish: bool) -> Weight:
        if log.high == -math.inf:
            return NO_WEIGHT
        return Weight(log, log.low == -math.inf and (log.is_data or may_vanish))

    @property
    def is_zero(self) -> Expr:
        return equal(self.log, MINUS_INF) if self.may_vanish else ZERO

    def each(self, grid: SettingGrid) -> list[Weight]:
        return [Weight.of(log, self.may_vanish) for log in grid.each(self.log)]


NO_WEIGHT = Weight(MINUS_INF, True)


def may_vanish(terms: Iterable[Expr]) -> bool:
    """Whether any of these log densities may be -inf."""
    return any(map(_makes_zero, nodes(terms)))


def _makes_zero(x: Expr) -> bool:
    if x.op == "log":
        return x.args[0].low <= 0
    if x.op == "log1p":
        return x.args[0].low <= -1
    return x.op in ("data", "lookup") and x.low == -math.inf


def product(weights: Sequence[Weight]) -> Weight:
    """A zero wins over NaN. The choice also keeps the gradient of log(0) from spreading."""
    if any(weight.log is MINUS_INF for weight in weights):
        return NO_WEIGHT
    zero = functools.reduce(Expr.__or__, (w.is_zero for w in weights if w.may_vanish), ZERO)
    log = select(~zero, total(weight.log for weight in weights), MINUS_INF)
    return Weight.of(log, not zero.equals(0))


def products(grid: SettingGrid, factors: Sequence[Weight]) -> list[Weight]:
    """In each block of the grid."""
    by_factor = [factor.each(grid) for factor in factors]
    return [product([weights[k] for weights in by_factor]) for k in range(len(grid.blocks))]


def summed(grid: SettingGrid, weights: Iterable[Weight]) -> Weight:
    possible = [weight for weight in weights if weight.log is not MINUS_INF]
    if not possible:
        return NO_WEIGHT
    log = grid.log_total([weight.log for weight in possible])
    return Weight.of(log, all(weight.may_vanish for weight in possible))


def _summed_as_they_are(grid: SettingGrid, weights: Iterable[Weight]) -> Weight:
    return Weight(log(grid.reduce("add", [as_product(weight.log) for weight in weights])), False)


def _pinned(term: Expr, unknowns: Collection[Expr]) -> tuple[Expr, Expr] | None:
    """The unknown and the data of `condition x == value`.

    Other factors matter only where that holds. With the value in place of x, they lose an axis.
    """
    if term.op != "select" or term.args[0].op != "eq" or term.args[2] is not MINUS_INF:
        return None
    x, value = sorted(term.args[0].args, key=lambda side: side.is_data)
    if x not in unknowns or not (value.is_data and value.is_integer):
        return None
    return (x, value) if np.all((x.low <= value.value) & (value.value <= x.high)) else None


def tabulated(grid: SettingGrid, weights: Sequence[Weight]) -> InnerFactor:
    log = grid.table([weight.log for weight in weights])
    return InnerFactor(tuple(grid.scope), Weight.of(log, any(w.may_vanish for w in weights)))


class InnerFactor(NamedTuple):
    scope: tuple[Expr, ...]
    weight: Weight  # a function of the scope's symbols


class FactorGroup(NamedTuple):
    """Continuous unknowns that terms join together, and those terms."""

    members: set[Expr]
    terms: list[Expr]


class Bucket(NamedTuple):
    """One step of the elimination: some unknowns, and the factors they are summed out of."""

    unknowns: tuple[Expr, ...]
    factors: tuple[InnerFactor, ...]


def _next_bucket(pending: Sequence[Expr], factors: Sequence[InnerFactor]) -> Bucket:
    """The first unknown, with any other that its table already holds all the factors of."""
    first = pending[0]
    table = {first}.union(*(factor.scope for factor in factors if first in set(factor.scope)))
    outside = {x for factor in factors if not table.issuperset(factor.scope) for x in factor.scope}
    summed = {first}
    if size_of(table) > MAX_WRITTEN_CLIQUE:  # a small one is shorter written out step by step
        summed = table.difference(outside).intersection(pending)
    own = tuple(factor for factor in factors if not summed.isdisjoint(factor.scope))
    return Bucket(tuple(x for x in pending if x in summed), own)


class Solver:
    """Solves a model once, and then gives the marginals of any few of its unknowns."""

    def __init__(self, model: LocalModel, held: Collection[Expr] = ()) -> None:
        """The solution is a function of the `held` unknowns, which are continuous."""
        self.model = model
        self.frame = model.frame
        self.held = held
        self.unknowns = {x: unknown for x, unknown in model.unknowns.items() if x not in held}
        # It has no rows, so the laws that a solution is made of check nothing.
        builder = self.frame.builder
        self.site = Site(Frame(builder, Rows(0)), "posterior", builder.origin.span)
        self.discrete = [x for x, unknown in self.unknowns.items() if unknown.discrete]
        self.continuous = {x: u for x, u in self.unknowns.items() if not u.discrete}
        for x, unknown in self.unknowns.items():
            if unknown.mixed or (unknown.discrete and not math.isfinite(x.high - x.low)):
                raise Unsolved(unknown)
        self._is_known = not (self.continuous or held) and not any(
            x.op in ("cell", "gather") for x in nodes(model.terms)
        )
        self.may_diverge = False
        self.factors: list[InnerFactor] = []
        self._integrals: dict[tuple[Expr, ...], InnerIntegral] = {}
        self._sums: dict[Bucket, InnerFactor] = {}
        self._done: dict[Hashable, Expr] = {}

        self.groups = self._tabulate(model.terms)
        self.grids = [self._integrate(group) for group in self.groups]
        for cut in model.cuts:
            self._forbid(cut.broken)
        self.buckets, left = self._eliminate_all_but(())
        self.evidence = product([factor.weight for factor in left])

    def scope(self, exprs: Iterable[Expr]) -> tuple[Expr, ...]:
        """The discrete unknowns that the expressions read, in a fixed order."""
        present = set(among(self.unknowns, *exprs))
        return tuple(x for x in self.discrete if x in present)

    def grid(self, frame: Frame, scope: Sequence[Expr], on_rows: bool | None = None) -> SettingGrid:
        size = size_of(scope)
        if size > min(MAX_SETTINGS, MAX_ROWS / frame.count):
            raise Unsolved(self.unknowns[scope[0]], size)
        if on_rows is None and self._is_known and size > MAX_WRITTEN_KNOWN:
            on_rows = True
        return SettingGrid(frame, scope, on_rows, self._done)

    def _tabulate(self, terms: Sequence[Expr]) -> list[FactorGroup]:
        """Make a factor of each discrete term, and group the rest by their continuous unknowns."""
        vectors = grouped(self.continuous, lambda x: self.continuous[x].vector)
        groups = [FactorGroup(set(members), []) for members in vectors]
        pinned = {term: pin for term in terms if (pin := _pinned(term, self.discrete))}
        values = dict(pinned.values())
        for term in terms:
            read = set(among(self.continuous, term))
            if not read:
                if term not in pinned:
                    term = substitute(term, values)
                weight = Weight.of(term, may_vanish([term]))
                self.factors.append(InnerFactor(self.scope([term]), weight))
                continue
            joined = [group for group in groups if group.members & read]
            groups = [group for group in groups if not group.members & read]
            members = read.union(*(group.members for group in joined))
            earlier = [t for group in joined for t in group.terms]
            groups.append(FactorGroup(members, [*earlier, term]))
        for group in groups:  # what all settings share comes first
            group.terms.sort(key=lambda term: len(self.scope([term])))
        return groups

    def _forbid(self, broken: Expr) -> None:
        """Add a factor that is zero in the settings where a check is broken."""
        grid = self.grid(self.frame, self.scope([broken]))
        violations = [violation(x, self.model.unknowns, self.held) for x in grid.each(broken)]
        if not all(x.equals(0) for x in violations):
            self.factors.append(
                tabulated(grid, [Weight.of(constraint(~x), True) for x in violations])
            )

    def integral(self, group: FactorGroup, terms: Sequence[Expr]) -> InnerIntegral:
        """Over a group, whose terms are these in some setting."""
        key = (*terms, *group.members)
        if key not in self._integrals:
            unknowns = {x: u for x, u in self.continuous.items() if x in group.members}
            self._integrals[key] = InnerIntegral(terms, unknowns, self.site, self.model.may_diverge)
        return self._integrals[key]

    def settled_terms(self, group: FactorGroup, grid: SettingGrid) -> list[list[Expr]]:
        """The group's terms in each block."""
        by_term = [grid.each(term) for term in group.terms]
        return [[terms[k] for terms in by_term] for k in range(len(grid.blocks))]

    def _integrate(self, group: FactorGroup) -> SettingGrid:
        """Integrate out a group in each setting that it reads, and add the factor that is left."""
        scope = self.scope(group.terms)
        if len(scope) > 1 and size_of(scope) > MAX_SWITCH_SETTINGS and len(group.members) <= 2:
            first = next(x for x in self.continuous if x in group.members)
            if self.continuous[first].width == 1:
                raise Unsolved(self.continuous[first])
        grid = self.grid(self.frame, scope)
        weights = []
        for terms in self.settled_terms(group, grid):
            integral = self.integral(group, terms)
            log = integral.value
            # A proper prior times the probability of data has a finite integral.
            is_in_doubt = integral.proper.is_data or self.model.may_diverge
            if is_in_doubt and not integral.proper.equals(1):
                log = select(integral.proper, log, INF)
                self.may_diverge = True
            weights.append(Weight.of(log, may_vanish(terms)))
        self.factors.append(tabulated(grid, weights))
        return grid

    def _eliminate_all_but(self, kept: Sequence[Expr]) -> tuple[list[Bucket], list[InnerFactor]]:
        """Sum out every other discrete unknown. Returns the steps, and the factors left."""
        number = {x: k for k, x in enumerate(x for x in self.discrete if x not in kept)}
        sizes = {k: len(values_of(x)) for x, k in number.items()}
        scopes = [[number[x] for x in factor.scope if x in number] for factor in self.factors]
        cliques, left = elimination_order(scopes, sizes, MAX_SETTINGS)
        symbols = list(number)
        if left:
            raise Unsolved(self.unknowns[symbols[min(left)]], math.inf)
        factors = self.factors
        buckets = []
        pending = [symbols[k] for k, _ in cliques]
        while pending:
            bucket = _next_bucket(pending, factors)
            if bucket not in self._sums:
                self._sums[bucket] = self._summed_out(bucket)
            buckets.append(bucket)
            pending = [x for x in pending if x not in set(bucket.unknowns)]
            factors = [*(f for f in factors if f not in bucket.factors), self._sums[bucket]]
        return buckets, factors

    def _summed_out(self, bucket: Bucket) -> InnerFactor:
        unknowns, factors = bucket
        scope = self.scope({y for factor in factors for y in factor.scope}.difference(unknowns))
        is_large = bool(scope) and size_of([*scope, *unknowns]) > MAX_WRITTEN_CLIQUE
        rest = self.grid(self.frame, scope, on_rows=is_large)
        own = self.grid(rest.frame, unknowns)
        by_factor = [factor.weight.each(rest) for factor in factors]
        total_of = _summed_as_they_are if self.model.is_moderate else summed
        sums = [
            total_of(own, products(own, [weights[k] for weights in by_factor]))
            for k in range(len(rest.blocks))
        ]
        return tabulated(rest, sums)

    def marginal(self, scope: Sequence[Expr]) -> list[InnerFactor]:
        """Factors whose product is the joint density of the evidence and some discrete unknowns."""
        _, factors = self._eliminate_all_but(scope)
        return factors
