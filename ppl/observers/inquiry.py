"""`expect`, `posterior` and `evidence`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ppl.distributions.built import Blend
from ppl.distributions.discrete import Bernoulli, DiscreteUniform
from ppl.distributions.law import Distribution, Law, Site
from ppl.errors import InferenceError, ModelError
from ppl.graph.expressions import Evaluator
from ppl.graph.scope import Scope, Value
from ppl.ir.algebra import from_terms, is_wall, terms
from ppl.ir.arrays import Array, Indices, from_elements
from ppl.ir.expr import Expr, symbol
from ppl.ir.frames import Frame, Rows
from ppl.ir.maths import ONE, clamp, equal, exp, logsumexp, sigmoid, total, weigh
from ppl.ir.tables import grouped
from ppl.ir.walk import nodes, substitute
from ppl.observers.integrals import Unsolved
from ppl.observers.solving import Solver
from ppl.observers.unrolling import Unrolled, elements
from ppl.syntax import tree

MOST_JOINT_SETTINGS = 64  # past this, the expectation of a sum is taken term by term


def inquire(evaluator: Evaluator, node: tree.Inquiry, scope: Scope) -> Value:
    outline, frame = evaluator.outline.models[node.model.name], scope.frame
    parameters = evaluator.called(node.model, outline.parameters, scope)
    values = [evaluator.numeric(item.value, scope) for item in node.given]
    frame.builder.symbolic += 1
    try:
        inner = Unrolled(outline, evaluator, parameters)
        inner.add_evidence(node.given, scope, values)
        subject = (
            None if node.subject is None else evaluator.numeric(node.subject, _inside(inner, scope))
        )
        parts = {} if subject is None else dict(elements(subject, frame))
        site = Site(
            Frame(frame.builder, Rows(0)), node.kind, node.span
        )  # no rows: nothing to check
        solver = Solver(inner.unknowns, inner.terms, site)
        if subject is None:
            return solver.log_evidence()
        _require_possible(solver, inner.hard, node, frame)
        if node.kind == "posterior":
            if isinstance(subject, Array):
                raise ModelError(
                    "posterior(...) takes one number", node.span, hint="ask for each element"
                )
            return _as_distribution(_law(solver, subject, site), frame, node)
        found = {index: _expectation(solver, part) for index, part in parts.items()}
        return from_elements(
            frame, subject.fixed_shape() if isinstance(subject, Array) else (), found.__getitem__
        )
    except Unsolved as blocked:
        message = (
            f"`{node.model.name}` has no exact solution for this "
            f"question: `{blocked}` is in the way"
        )
        note = (
            "an inner model is finite discrete, conjugate or linear-Gaussian, "
            "or a finite switch over those"
        )
        hint = (
            f"put `{blocked}` on a grid with Categorical, or give it a conjugate "
            "prior and ask for a linear function of it"
        )
        raise ModelError(message, node.span, [note], hint) from None
    finally:
        frame.builder.symbolic -= 1


def _inside(inner: Unrolled, caller: Scope) -> Scope:
    """The inner model's names come first, then the caller's."""
    own = inner.outline.defined
    names = {
        name: binding
        for name, binding in {**caller.names, **inner.top.names}.items()
        if name not in own
    }

    def outer(node: tree.Name, scope: Scope) -> Value | None:
        if node.name in own:
            return inner.lookup(node, scope)
        builder = scope.frame.builder
        depth, builder.symbolic = (
            builder.symbolic,
            0,
        )  # a variable met here for the first time is bound now
        try:
            return caller.outer(node, scope) if caller.outer else None
        finally:
            builder.symbolic = depth

    return Scope(caller.frame, names, outer)


def _require_possible(solver: Solver, hard: bool, node: tree.Inquiry, frame: Frame) -> None:
    log = solver.log_evidence()
    walled = any(is_wall(x) and not x.args[0].is_data for x in nodes([log]))
    if log.is_data or hard or walled:
        message = f"the evidence given to `{node.model.name}` is impossible in it"
        frame.builder.symbolic -= 1  # the check is the caller's
        try:
            frame.require(equal(log - log, 0), node.span, lambda: message, kind=InferenceError)
        finally:
            frame.builder.symbolic += 1


def _weights(logs: Sequence[Expr]) -> list[Expr]:
    if len(logs) == 2:
        odds = logs[1] - logs[0]
        if any(x.op == "gauss" for x in nodes([odds])):
            parts = sorted(terms(odds).items(), key=lambda part: part[0].op == "gauss")
            odds = from_terms(parts)  # what both share cancels, and what is costly comes last
        return [1 - sigmoid(odds), sigmoid(odds)]
    return [exp(log - logsumexp(logs)) for log in logs] if len(logs) > 1 else [ONE]


def _expectation(solver: Solver, subject: Expr) -> Expr:
    parts = {subject: ONE}
    if math.prod(x.high - x.low + 1 for x in solver.scope([subject])) > MOST_JOINT_SETTINGS:
        parts = terms(subject)
    found = []
    for core, scale in parts.items():
        cases = solver.cases(core)
        weights = _weights([log for log, _, _ in cases])
        means = [rest.expectation(value) for _, value, rest in cases]
        found.append(
            weigh(scale, total(w * m if m.is_data else weigh(w, m) for w, m in zip(weights, means)))
        )
    result = total(found)
    # Rounding aside it lies in the subject's range; saying so spares its readers a check.
    return (
        clamp(result, subject.low, subject.high)
        if math.isfinite(subject.high - subject.low)
        else result
    )


def _law(solver: Solver, subject: Expr, site: Site) -> Law:
    if subject.whole and (subject.low, subject.high) == (0, 1):
        return Bernoulli(site, _expectation(solver, subject))
    cases = solver.cases(subject)
    whole = logsumexp([log for log, _, _ in cases])
    if not subject.whole:
        if not all(rest.unknowns for _, _, rest in cases):
            raise site.error("posterior(...) takes a continuous or a whole-valued quantity")
        laws = [rest.law_of(value) for _, value, rest in cases]
        return (
            laws[0] if len(laws) == 1 else Blend(site, [log - whole for log, _, _ in cases], laws)
        )
    if blocked := next((u.name for _, _, rest in cases for u in rest.unknowns.values()), None):
        raise Unsolved(blocked)
    groups = list(grouped(cases, lambda case: case[1]))
    logs = [logsumexp([log for log, _, _ in group]) - whole for group in groups]
    return Blend(site, logs, [DiscreteUniform(site, group[0][1], group[0][1]) for group in groups])


class _Moved(Law):
    """A law of the caller's rows, on rows within them."""

    def __init__(self, law: Law, home: Frame, site: Site) -> None:
        self.law, self.home, self.site = law, home, site
        self.lower, self.upper = self._moved(law.lower), self._moved(law.upper)
        self.discrete, self.boolean = law.discrete, law.boolean

    def _moved(self, expr: Expr) -> Expr:
        return self.site.frame.lift(expr, self.home)

    def _at(self, formula: Any, x: Expr) -> Expr:
        place = symbol(x.bounds)
        return substitute(self._moved(formula(place)), {place: x})

    def logpdf(self, x: Expr) -> Expr:
        return self._at(self.law.density, x)

    def log_cdf(self, x: Expr) -> Expr:
        return self._at(self.law.log_below, x)

    def log_sf(self, x: Expr) -> Expr:
        return self._at(self.law.log_above, x)

    def draw(self) -> Expr:
        return self._moved(self.law.draw())


def _as_distribution(law: Law, home: Frame, node: tree.Inquiry) -> Distribution:
    def moved(frame: Frame, indices: Indices, value: Any) -> Law:
        return _Moved(law, home, Site(frame, "posterior", node.span))

    return Distribution(home, (), moved)
