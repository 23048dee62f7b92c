"""An inner model's joint density: its unknowns, its terms, and the part that a question needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field

from ppl.bind.definer import support_bounds
from ppl.bind.inner.inner_checks import InnerFrame
from ppl.bind.inner.relevance import Relevance, neutral_density
from ppl.bind.inner.terms import InnerTerm, Ledger
from ppl.bind.inner.unknowns import Unknown, among, is_inseparable
from ppl.distributions.continuous import LogNormal
from ppl.distributions.discrete import DiscreteUniform
from ppl.distributions.law import Law
from ppl.distributions.mixtures import Blend, Compound, Either
from ppl.ir.checks import Check
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.geometry import Geometry
from ppl.ir.maths import ONE, ZERO, choose, equal, exp, select
from ppl.quick_dataclass import dataclass


@dataclass(frozen=True)
class InnerDensity:
    """The joint density as it was written, less what the question does not depend on."""

    unknowns: dict[Expr, Unknown]
    terms: list[Expr]
    priors: dict[Expr, Expr]  # the terms that each integrate to 1 over one unknown
    has_factor: bool = False
    evidence_checks: list[Check] = field(default_factory=list)  # those that evidence relies on
    question_checks: list[Check] = field(default_factory=list)  # those that only the question does


@dataclass(frozen=True)
class InnerOrigin:
    """The statement that draws an unknown."""

    name: str
    vector: object = None  # the same for the elements that one `~` draws together
    ledgers: Sequence[Ledger] = ()


class InnerJoint:
    """Collects unknowns and terms while the statements are read."""

    def __init__(self, frame: InnerFrame) -> None:
        self.frame = frame
        self.unknowns: dict[Expr, Unknown] = {}
        self.terms = [InnerTerm(ZERO, frame.ledgers)]
        self.stand_ins: set[Expr] = set()  # symbols of drafts, whose checks mean nothing
        self.has_factor = False

    def unknown(
        self, law: Law, origin: InnerOrigin, covered: Expr = ONE, chosen: Expr = ONE
    ) -> Expr:
        """A draw from a law, which applies only in the states where `chosen` holds."""
        if isinstance(law, LogNormal):
            return exp(self.unknown(law.normal, origin, covered, chosen))
        if isinstance(law, Compound) and _has_unlike_parts(law):
            return self._switch(law, origin, covered, chosen)
        x = symbol(support_bounds(law))
        unknown = Unknown(origin.name, law, origin.vector)
        self.unknowns[x] = unknown
        log = self.density(law, x, origin.name)
        if not chosen.equals(1):
            log = select(chosen, log, neutral_density(x, unknown))
        rows = ONE if law.geometry is Geometry.ORDERED else ZERO  # its given elements bound it
        is_prior = not is_inseparable(law)
        self.terms.append(
            InnerTerm(log, origin.ledgers, rows, draws=x, covered=covered, is_prior=is_prior)
        )
        return x

    def _switch(self, law: Compound, origin: InnerOrigin, covered: Expr, chosen: Expr) -> Expr:
        """x = x_k, for the part k that is chosen. Each x_k is solved in its own family."""
        if isinstance(law, Either):
            which = select(law.condition, ONE, data(2))
        else:
            assert isinstance(law, Blend)
            which = symbol((1, len(law.parts), True))
            self.unknowns[which] = Unknown(origin.name, _part_number(law), None)
            uniform = -math.log(len(law.parts))
            log = select(chosen, choose(which, law.log_weights), uniform)
            self.terms.append(
                InnerTerm(
                    log, origin.ledgers, rows=ZERO, draws=which, covered=covered, is_prior=True
                )
            )
        parts = [
            self.unknown(part, origin, covered, chosen & equal(which, k))
            for k, part in enumerate(law.parts, 1)
        ]
        return choose(which, parts)

    def density(self, law: Law, x: Expr, name: str) -> Expr:
        """A mixture of continuous laws is a switch over them: p(x) = sum_k (1 / K) K w_k p_k(x)."""
        if not isinstance(law, Blend) or law.discrete or law.mixed:
            return law.density(x)
        which = self.unknown(_part_number(law), InnerOrigin(name))
        options = [weight + part.density(x) for weight, part in zip(law.log_weights, law.parts)]
        return choose(which, options) + math.log(len(options))

    def model(self, question: InnerTerm) -> InnerDensity:
        """Only ancestors of the evidence and of the question: any other unknown sums to 1."""
        needed = self._ancestors([*(term for term in self.terms if not term.is_prior), question])
        terms = [term for term in self.terms if term in needed]
        relevance = Relevance(list(needed), question, self.unknowns, self.frame)
        logs = {term: relevance.log(term) for term in terms}
        drawn = {term.draws for term in terms}
        evidence_checks, question_checks = relevance.checks(self._is_final)
        return InnerDensity(
            unknowns={x: unknown for x, unknown in self.unknowns.items() if x in drawn},
            terms=list(logs.values()),
            priors={x: logs[term] for x, term in _priors(terms).items()},
            has_factor=self.has_factor,
            evidence_checks=evidence_checks,
            question_checks=question_checks,
        )

    def _ancestors(self, pending: list[InnerTerm]) -> dict[InnerTerm, None]:
        """Those terms, and all that define what they read, as an ordered set."""
        priors = _priors(self.terms)
        ancestors: dict[InnerTerm, None] = {}
        while pending:
            ancestors |= dict.fromkeys(pending)
            conditions = {check.broken: check for term in pending for check in term.checks()}
            roots = [broken for broken, check in conditions.items() if self._is_final(check)]
            roots += [x for term in pending for x in (term.log, *term.asks)]
            parents = [priors[x] for x in among(priors, *roots)]
            parents += [reading.source for term in pending for reading in term.readings()]
            pending = [term for term in dict.fromkeys(parents) if term not in ancestors]
        return ancestors

    def _is_final(self, check: Check) -> bool:
        """Whether it was made on the model itself, and not on a draft with stand-ins."""
        return not self.stand_ins or not among(self.stand_ins, check.broken)


def _priors(terms: Sequence[InnerTerm]) -> dict[Expr, InnerTerm]:
    """By the unknown that each draws."""
    return {term.draws: term for term in terms if term.is_prior and term.draws is not None}


def _part_number(law: Blend) -> Law:
    return DiscreteUniform(law.site, ONE, data(len(law.parts)))


def _has_unlike_parts(law: Compound) -> bool:
    """Do the densities of a switch need different unknowns, for their supports or their scales?"""
    if law.discrete or law.mixed or any(map(is_inseparable, law.parts)):
        return False
    supports = {(part.lower, part.upper) for part in law.parts}
    return len(supports) > 1 or any(
        isinstance(part, LogNormal) or (isinstance(part, Compound) and _has_unlike_parts(part))
        for part in law.parts
    )
