"""Sums over an inner model's discrete unknowns: variable elimination on tables of expressions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ppl.distributions.law import Site
from ppl.ir.expr import Expr, data
from ppl.ir.maths import logsumexp, total
from ppl.ir.walk import nodes, substitute
from ppl.observers.integrals import Integral, Posterior, Unsolved
from ppl.observers.unrolling import Unknown
from ppl.plan.junction import elimination_order

MOST_SETTINGS = 4096  # of one table
Setting = Mapping[Expr, Expr]


@dataclass(frozen=True)
class Factor:
    scope: tuple[Expr, ...]
    logs: dict[tuple[Expr, ...], Expr]

    def at(self, setting: Setting) -> Expr:
        return self.logs[tuple(setting[x] for x in self.scope)]


class Solver:
    def __init__(self, unknowns: Mapping[Expr, Unknown], terms: Sequence[Expr], site: Site) -> None:
        self.unknowns, self.site = unknowns, site
        self.discrete = [x for x, unknown in unknowns.items() if unknown.law.discrete]
        for x in self.discrete:
            if not x.high - x.low < MOST_SETTINGS:
                raise Unsolved(unknowns[x].name)
        self.factors: list[Factor] = []
        groups: list[
            tuple[set[Expr], list[Expr]]
        ] = []  # connected continuous unknowns, and their terms
        for term in terms:
            own = {x for x in nodes([term]) if x in unknowns and not unknowns[x].law.discrete}
            own |= {
                y
                for y, u in unknowns.items()
                if u.law.width > 1 and any(u.family is unknowns[x].family for x in own)
            }
            if own:
                joined = [group for group in groups if group[0] & own]
                groups = [group for group in groups if not group[0] & own]
                groups.append(
                    (own.union(*(g[0] for g in joined)), [*(t for g in joined for t in g[1]), term])
                )
            else:
                scope = self.scope([term])
                self.factors.append(
                    Factor(scope, {key: substitute(term, s) for key, s in self.settings(scope)})
                )
        self.groups = [self._integrated(*group) for group in groups]

    def scope(self, exprs: Iterable[Expr]) -> tuple[Expr, ...]:
        present = set(nodes(exprs))
        return tuple(x for x in self.discrete if x in present)

    def settings(self, scope: Sequence[Expr]) -> Iterator[tuple[tuple[Expr, ...], Setting]]:
        if math.prod(x.high - x.low + 1 for x in scope) > MOST_SETTINGS:
            raise Unsolved(self.unknowns[scope[0]].name)
        ranges = (map(data, range(int(x.low), int(x.high) + 1)) for x in scope)
        return ((key, dict(zip(scope, key))) for key in itertools.product(*ranges))

    def _integrated(
        self, members: set[Expr], terms: list[Expr]
    ) -> tuple[set[Expr], tuple[Expr, ...], dict]:
        scope, own = self.scope(terms), {x: u for x, u in self.unknowns.items() if x in members}
        terms = sorted(
            terms, key=lambda t: len(self.scope([t]))
        )  # what all settings share comes first
        integrals = {
            key: Integral([substitute(t, s) for t in terms], own, self.site)
            for key, s in self.settings(scope)
        }
        self.factors.append(
            Factor(scope, {key: integral.value for key, integral in integrals.items()})
        )
        return members, scope, integrals

    def _keeping(self, kept: Sequence[Expr]) -> list[Factor]:
        """Sum out every other discrete unknown."""
        number = {x: k for k, x in enumerate(x for x in self.discrete if x not in kept)}
        sizes = {k: int(x.high - x.low + 1) for x, k in number.items()}
        scopes = [[number[x] for x in factor.scope if x in number] for factor in self.factors]
        cliques, left = elimination_order(scopes, sizes, MOST_SETTINGS)
        factors, symbols = self.factors, list(number)
        if left:
            raise Unsolved(self.unknowns[symbols[min(left)]].name)
        for x in (symbols[k] for k, _ in cliques):
            bucket = [factor for factor in factors if x in factor.scope]
            scope = tuple(
                y for y in self.scope(y for factor in bucket for y in factor.scope) if y is not x
            )
            logs = {
                key: logsumexp(
                    [total(f.at({**s, **own}) for f in bucket) for _, own in self.settings([x])]
                )
                for key, s in self.settings(scope)
            }
            factors = [
                *(factor for factor in factors if x not in factor.scope),
                Factor(scope, logs),
            ]
        return factors

    def log_evidence(self) -> Expr:
        return total(factor.at({}) for factor in self._keeping(()))

    def cases(self, subject: Expr) -> list[tuple[Expr, Expr, Posterior]]:
        """For each setting that matters: its unnormalised log weight, the subject, and what is
        left."""
        present = set(nodes([subject]))
        groups = [group for group in self.groups if group[0] & present]
        scope = self.scope([subject, *(x for _, own, _ in groups for x in own)])
        factors = [factor for factor in self._keeping(scope) if factor.scope] if scope else []
        found = []
        for _, setting in self.settings(scope):
            log = total(factor.at(setting) for factor in factors)
            integrals = [integrals[tuple(setting[x] for x in own)] for _, own, integrals in groups]
            if not log.equals(-math.inf):
                found.append((log, substitute(subject, setting), Posterior(integrals, self.site)))
        return found
