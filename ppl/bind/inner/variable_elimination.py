"""Sums over an inner model's discrete unknowns: variable elimination on tables of expressions.

p(y) = sum_z prod_f f(z). Each connected group of continuous unknowns is first integrated out in
every setting of the z that it reads, which leaves one more factor f. Then each z in turn is summed
out of the product of the factors that hold it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ppl.bind.inner.inner_checks import violation
from ppl.bind.inner.inner_integrals import InnerIntegral
from ppl.bind.inner.inner_joint import InnerDensity
from ppl.bind.inner.inner_posterior import InnerPosterior
from ppl.bind.inner.unknowns import Unknown, Unsolved, among, values_of
from ppl.distributions.law import Site
from ppl.ir.expr import Expr, data
from ppl.ir.maths import INF, MINUS_INF, ZERO, constraint, equal, logsumexp, select, total
from ppl.ir.statements import grouped
from ppl.ir.walk import nodes, rewrite, substitute
from ppl.passes.elimination_order import elimination_order
from ppl.quick_dataclass import dataclass

MAX_SETTINGS = 4096  # of one table
Setting = Mapping[Expr, Expr]
Key = tuple[Expr, ...]  # the values of the unknowns of a scope


@dataclass(frozen=True)
class Weight:
    """The weight of a setting. Where it is zero, whatever it multiplies may be NaN, as 0 / 0."""

    log: Expr
    may_vanish: bool

    @staticmethod
    def of(log: Expr, terms: Sequence[Expr]) -> Weight:
        """A weight that can vanish only where one of the terms does."""
        if log.high == -math.inf:
            return NO_WEIGHT
        if log.is_data:
            return Weight(log, log.low == -math.inf)
        return Weight(log, any(map(_makes_zero, nodes(terms))))

    @property
    def is_zero(self) -> Expr:
        return equal(self.log, MINUS_INF) if self.may_vanish else ZERO


NO_WEIGHT = Weight(MINUS_INF, True)


def size_of(scope: Iterable[Expr]) -> int:
    return math.prod(len(values_of(x)) for x in scope)


def key_of(setting: Setting, scope: Iterable[Expr]) -> Key:
    return tuple(setting[x] for x in scope)


def _makes_zero(x: Expr) -> bool:
    """Whether this node of a log density may be -inf."""
    if x.op == "log":
        return x.args[0].low <= 0
    if x.op == "log1p":
        return x.args[0].low <= -1
    return x.is_data and x.low == -math.inf


def product(weights: Sequence[Weight]) -> Weight:
    """A zero wins over NaN. The choice also keeps the gradient of log(0) from spreading."""
    if any(weight.log is MINUS_INF for weight in weights):
        return NO_WEIGHT
    if all(weight.log.op == "data" and not weight.log.varying for weight in weights):
        number = sum(weight.log.value for weight in weights)  # no partial sum need be a node
        if math.isfinite(number):
            return Weight(data(number), False)
    zero = functools.reduce(Expr.__or__, (w.is_zero for w in weights if w.may_vanish), ZERO)
    log = select(zero, MINUS_INF, total(weight.log for weight in weights))
    return Weight(log, not zero.equals(0))


def summed(weights: Iterable[Weight]) -> Weight:
    possible = [weight for weight in weights if weight.log is not MINUS_INF]
    if not possible:
        return NO_WEIGHT
    log = logsumexp([weight.log for weight in possible])
    return Weight(log, all(weight.may_vanish for weight in possible))


@dataclass(frozen=True, eq=False)
class InnerFactor:
    scope: tuple[Expr, ...]
    weights: dict[Key, Weight]  # in row-major order

    @staticmethod
    def of_logs(scope: tuple[Expr, ...], logs: Mapping[Key, Expr]) -> InnerFactor:
        return InnerFactor(scope, {key: Weight.of(log, [log]) for key, log in logs.items()})

    def at(self, setting: Setting) -> Weight:
        return self.weights[key_of(setting, self.scope)]


@dataclass(frozen=True, eq=False)
class FactorGroup:
    """Connected continuous unknowns, integrated out in each setting of their discrete scope."""

    members: set[Expr]
    scope: tuple[Expr, ...]
    integrals: dict[Key, InnerIntegral]  # in row-major order


@dataclass(frozen=True)
class DiscreteCase:
    """One setting of the discrete unknowns that matter to a quantity."""

    weight: Weight  # not normalised
    quantity: Expr
    posterior: InnerPosterior  # of the continuous unknowns


class _Connected(NamedTuple):
    """Continuous unknowns that terms join together, and those terms."""

    members: set[Expr]
    terms: list[Expr]


class Bucket(NamedTuple):
    """One step of the elimination: an unknown, and the factors that it is summed out of."""

    unknown: Expr
    factors: list[InnerFactor]


class Solver:
    """Solves a model once, and then gives the marginals of any few of its unknowns."""

    def __init__(self, model: InnerDensity, guards: Sequence[Expr], site: Site) -> None:
        """A state in which one of the `guards` is true has zero density."""
        self.model = model
        self.unknowns = model.unknowns
        self.site = site
        self.discrete = [x for x, unknown in self.unknowns.items() if unknown.law.discrete]
        self.continuous = {x: u for x, u in self.unknowns.items() if not u.law.discrete}
        for x, unknown in self.unknowns.items():
            has_few_values = x.high - x.low < MAX_SETTINGS
            if unknown.law.mixed or (unknown.law.discrete and not has_few_values):
                raise Unsolved(unknown.name)
        self.may_diverge = False
        self.factors: list[InnerFactor] = []
        connected = self._tabulate(model.terms)
        self.groups = [self._integrated(members, terms) for members, terms in connected]
        for guard in guards:
            self._forbid(guard)
        self.buckets, left = self._eliminate_all_but(())
        self.evidence = product([factor.at({}) for factor in left])

    def _tabulate(self, terms: Sequence[Expr]) -> list[_Connected]:
        """Make a factor of each discrete term, and group the rest by their continuous unknowns."""
        together = grouped(self.continuous, lambda x: _joined_by(x, self.continuous[x]))
        groups = [_Connected(set(members), []) for members in together]
        for term in terms:
            read = set(among(self.continuous, term))
            if not read:
                scope = self.scope([term])
                logs = {key: substitute(term, setting) for key, setting in self.settings(scope)}
                self.factors.append(InnerFactor.of_logs(scope, logs))
                continue
            joined = [group for group in groups if group.members & read]
            groups = [group for group in groups if not group.members & read]
            members = read.union(*(group.members for group in joined))
            earlier = [t for group in joined for t in group.terms]
            groups.append(_Connected(members, [*earlier, term]))
        return groups

    def _forbid(self, guard: Expr) -> None:
        """Add a factor that is zero in the settings where the guard is true."""
        scope = self.scope([guard])
        logs = {
            key: constraint(~violation(guard, setting, self.unknowns))
            for key, setting in self.settings(scope)
        }
        if not all(log.equals(0) for log in logs.values()):
            self.factors.append(InnerFactor.of_logs(scope, logs))

    def scope(self, exprs: Iterable[Expr]) -> tuple[Expr, ...]:
        """The discrete unknowns that the expressions read, in a fixed order."""
        present = set(nodes(exprs))
        return tuple(x for x in self.discrete if x in present)

    def settings(self, scope: Sequence[Expr]) -> Iterator[tuple[Key, Setting]]:
        """Every setting of a scope, in row-major order."""
        if size_of(scope) > MAX_SETTINGS:
            raise Unsolved(self.unknowns[scope[0]].name)
        ranges = (map(data, values_of(x)) for x in scope)
        return ((key, dict(zip(scope, key))) for key in itertools.product(*ranges))

    def _integrated(self, members: set[Expr], terms: list[Expr]) -> FactorGroup:
        """Integrate out connected unknowns, and add the factor that this leaves."""
        scope = self.scope(terms)
        unknowns = {x: unknown for x, unknown in self.unknowns.items() if x in members}
        # A proper prior times the probability of data has a finite integral.
        surely_proper = not self.model.has_factor and all(u.law.proper for u in unknowns.values())
        # What all settings share comes first.
        terms = sorted(terms, key=lambda term: len(self.scope([term])))
        integrals = {}
        weights = {}
        for key, setting in self.settings(scope):
            settled = rewrite(terms, setting.get)
            integral = InnerIntegral(settled, unknowns, self.site)
            integrals[key] = integral
            log = integral.value
            if not integral.proper.equals(1) and (integral.proper.is_data or not surely_proper):
                log = select(integral.proper, log, INF)
                self.may_diverge = True
            weights[key] = Weight.of(log, settled)
        self.factors.append(InnerFactor(scope, weights))
        return FactorGroup(members, scope, integrals)

    def _eliminate_all_but(self, kept: Sequence[Expr]) -> tuple[list[Bucket], list[InnerFactor]]:
        """Sum out every other discrete unknown. Returns the steps, and the factors left."""
        number = {x: k for k, x in enumerate(x for x in self.discrete if x not in kept)}
        sizes = {k: len(values_of(x)) for x, k in number.items()}
        scopes = [[number[x] for x in factor.scope if x in number] for factor in self.factors]
        cliques, left = elimination_order(scopes, sizes, MAX_SETTINGS)
        symbols = list(number)
        if left:
            raise Unsolved(self.unknowns[symbols[min(left)]].name)
        factors = self.factors
        buckets = []
        for k, _ in cliques:
            x = symbols[k]
            bucket = [factor for factor in factors if x in factor.scope]
            buckets.append(Bucket(x, bucket))
            factors = [factor for factor in factors if x not in factor.scope]
            factors.append(self._summed_out(x, bucket))
        return buckets, factors

    def _summed_out(self, x: Expr, bucket: Sequence[InnerFactor]) -> InnerFactor:
        scope = self.scope(y for factor in bucket for y in factor.scope if y is not x)
        weights = {}
        for key, setting in self.settings(scope):
            extended = ({**setting, **of_x} for _, of_x in self.settings([x]))
            weights[key] = summed(product([f.at(s) for f in bucket]) for s in extended)
        return InnerFactor(scope, weights)

    def marginal(self, scope: Sequence[Expr]) -> list[tuple[Setting, Weight]]:
        """The possible settings of some discrete unknowns, with unnormalised weights."""
        factors = []
        if scope:
            _, left = self._eliminate_all_but(scope)
            factors = [factor for factor in left if factor.scope]  # a constant one changes nothing
        weighted = [(s, product([f.at(s) for f in factors])) for _, s in self.settings(scope)]
        return [(setting, weight) for setting, weight in weighted if weight.log is not MINUS_INF]

    def _bearing_on(self, quantity: Expr) -> tuple[list[FactorGroup], tuple[Expr, ...]]:
        """The groups that a quantity reads, and the discrete unknowns that it or they read."""
        present = set(nodes([quantity]))
        groups = [group for group in self.groups if group.members & present]
        return groups, self.scope([quantity, *(x for group in groups for x in group.scope)])

    def is_entangled(self, quantity: Expr) -> bool:
        """Whether one table of the elimination holds all that bears on a quantity. Then its cases
        cost no more than those of any one of its terms."""
        _, scope = self._bearing_on(quantity)
        tables = ({x for factor in bucket.factors for x in factor.scope} for bucket in self.buckets)
        return size_of(scope) <= MAX_SETTINGS and any(table.issuperset(scope) for table in tables)

    def cases(self, quantity: Expr) -> list[DiscreteCase]:
        groups, scope = self._bearing_on(quantity)
        cases = []
        for setting, weight in self.marginal(scope):
            integrals = [group.integrals[key_of(setting, group.scope)] for group in groups]
            posterior = InnerPosterior(integrals, self.site)
            cases.append(DiscreteCase(weight, substitute(quantity, setting), posterior))
        return cases


def _joined_by(x: Expr, unknown: Unknown) -> object:
    """The elements of a simplex are integrated together, whatever terms they share."""
    return unknown.vector if unknown.law.width > 1 else x
