"""Answer `expect`, `posterior` and `evidence`: state the inner model, solve it, and check."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.bind.evaluator import Evaluator
from ppl.bind.inner.answers import NO_LAW, expectation, law_of, may_be_undefined
from ppl.bind.inner.excluded_states import cuts_states, warning_for
from ppl.bind.inner.inner_certificate import InnerCertificate, Refuted, some_rows
from ppl.bind.inner.inner_checks import InnerFrame, brought_in, enforce, on_rows_of, violation
from ppl.bind.inner.inner_elements import InnerElements
from ppl.bind.inner.inner_evidence import attach_evidence
from ppl.bind.inner.moved_law import Moved
from ppl.bind.inner.terms import InnerTerm
from ppl.bind.inner.unknowns import Unsolved, among
from ppl.bind.inner.unrolling import Index, each_element
from ppl.bind.inner.variable_elimination import Solver
from ppl.bind.scope import Binding, Scope, Value
from ppl.distributions.law import Distribution, Law, Site
from ppl.errors import InferenceError, ModelError
from ppl.ir.arrays import Array, Indices, from_elements
from ppl.ir.checks import Check, Nature
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Builder, Frame
from ppl.ir.maths import INF, ZERO, equal, select
from ppl.ir.rows import Rows
from ppl.ir.walk import substitute
from ppl.syntax import tree

_NOT_A_NUMBER = "look for 0 / 0, or the log or square root of a negative number"
_NO_VALUE = (
    "the question has no value in some inner states; "
    "keep the parameter valid, or rule those states out with `condition`"
)


def inquire(
    evaluator: Evaluator, node: tree.Inquiry, scope: Scope, warnings: list[str] | None = None
) -> Value:
    """`warnings` gains a message for each check that cuts some of the inner states."""
    name = node.model.name
    try:
        inquiry = InquirySolver(evaluator, node, scope)
        answer = inquiry.answer()
        if warnings is not None:
            warnings += [text for text in inquiry.warnings() if text not in warnings]
        return answer
    except Unsolved as blocked:
        message = f"`{name}` has no exact solution for this question: `{blocked}` is in the way"
        note = (
            "an inner model is finite discrete, conjugate or linear-Gaussian, "
            "or a finite switch over those"
        )
        hint = (
            f"put `{blocked}` on a grid with Categorical, or give it a conjugate "
            "prior and ask for a linear function of it"
        )
        raise ModelError(message, node.span, [note], hint) from None
    except Refuted as fault:
        message = f"the solution of `{name}` fails its check against the model as written"
        notes = [str(fault), *scope.frame.rows.describe(fault.row)]
        hint = (
            "centre and rescale extreme numbers, or put the unknowns on a grid with Categorical; "
            "if the numbers are moderate, this is a fault in ppl"
        )
        raise InferenceError(message, node.span, notes, hint) from None


@contextmanager
def _at_depth(builder: Builder, depth: int) -> Iterator[None]:
    """Build within so many inner models."""
    before = builder.symbolic
    builder.symbolic = depth
    try:
        yield
    finally:
        builder.symbolic = before


class InquirySolver:
    """One question about an inner model. To construct it is to state the model and solve it."""

    def __init__(self, evaluator: Evaluator, node: tree.Inquiry, caller: Scope) -> None:
        self.node = node
        self.caller = caller
        self.frame = caller.frame
        self.depth = self.frame.builder.symbolic
        # It has no rows, so the laws that a solution is made of check nothing.
        self.site = Site(Frame(self.frame.builder, Rows(0)), node.kind, node.span)

        symbols = evaluator.symbols.models[node.model.name]
        parameters = evaluator.called(node.model, symbols.parameters, caller)
        values = [evaluator.numeric(clause.value, caller) for clause in node.given]
        self.shape: Index = ()
        self.quantities: dict[Index, Expr] = {}  # the elements of what is asked about
        asking = InnerFrame.over(self.frame)
        with _at_depth(self.frame.builder, self.depth + 1):
            inner = InnerElements(symbols, evaluator, parameters)
            attach_evidence(inner, node.given, caller, values)
            if node.subject is not None:
                quantity = evaluator.numeric(node.subject, self._inside(inner, asking))
                self.shape = quantity.fixed_shape() if isinstance(quantity, Array) else ()
                self.quantities = dict(each_element(quantity, asking))
        if node.kind == "posterior" and self.shape:
            hint = "ask for each element"
            raise ModelError("posterior(...) takes one number", node.span, hint=hint)
        self.joint = inner.joint
        self._solve(InnerTerm(ZERO, asking.ledgers, asks=list(self.quantities.values())))

    def _solve(self, question: InnerTerm) -> None:
        """Each check is the caller's, or cuts inner states, or must hold in all that are left."""
        model = self.joint.model(question)
        checks = [*model.evidence_checks, *model.question_checks]
        for check in checks:
            if not among(model.unknowns, check.broken):
                self._enforce(check)
        self.cutting = self._on_parameters(model.evidence_checks)
        predicted = self._on_parameters(model.question_checks)
        self.guards = [check.broken for check in (*self.cutting, *predicted)]
        self.solver = Solver(model, self.guards, self.site)
        for check in self._inner_only(checks):
            if check.nature is Nature.FATAL and self._may_fail(check):
                self._require_unreached(check, self.solver)
        self._require_valid_predictions(predicted)

    def _inside(self, inner: InnerElements, frame: InnerFrame) -> Scope:
        """The inner model's names come first, then the caller's."""

        def from_caller(find: Callable[[Scope], Value | None], scope: Scope) -> Any:
            # A variable that is met here for the first time is bound now, as the caller's.
            with _at_depth(frame.builder, self.depth):
                value = find(scope)
            return None if value is None else brought_in(value, scope)

        def outer(node: tree.Name, scope: Scope) -> Value | None:
            if node.name in inner.symbols.defined:
                return inner.lookup(node, scope)
            if self.caller.outer is None:
                return None
            return from_caller(functools.partial(self.caller.outer, node), scope)

        visible: dict[str, Binding] = {
            name: functools.partial(from_caller, binding)
            for name, binding in self.caller.names.items()
        }
        visible.update(inner.unroller.top.names)
        unhidden = {name: b for name, b in visible.items() if name not in inner.symbols.defined}
        return Scope(frame, unhidden, outer)

    def _enforce(self, check: Check) -> None:
        """Hand a check that reads no inner unknown to the caller."""
        unknowns = self.joint.unknowns
        shown = [data(math.nan) if among(unknowns, x) else x for x in check.shown]
        enforce(replace(check, shown=shown), self.frame)

    def _inner_only(self, checks: Sequence[Check]) -> list[Check]:
        """The checks that read inner unknowns, on the caller's rows."""
        inner = (check for check in checks if among(self.joint.unknowns, check.broken))
        return [part for check in inner for part in on_rows_of(check, self.frame)]

    def _on_parameters(self, checks: Sequence[Check]) -> list[Check]:
        """Those on parameters that read inner unknowns. The others are fatal, as on indices."""
        return self._inner_only([check for check in checks if check.nature is not Nature.FATAL])

    def _may_fail(self, check: Check) -> bool:
        settings = self.solver.settings(self.solver.scope([check.broken]))
        unknowns = self.solver.unknowns
        return not all(
            violation(check.broken, setting, unknowns).equals(0) for _, setting in settings
        )

    def _require_valid_predictions(self, checks: Sequence[Check]) -> None:
        """Asking a question must not change the posterior, so its checks may rule out no state.

        An invalid prediction has no density, and would hide the weight of the very states in which
        it fails. So each check is judged in the model that holds only the evidence and what the
        check reads: first those of the last predictions, then those of their ancestors.
        """
        pending = {check.broken: check for check in checks if self._may_fail(check)}
        while pending:
            model = self.joint.model(InnerTerm(ZERO, asks=list(pending)))
            upstream = self._on_parameters(model.question_checks)
            later = {check.broken: check for check in upstream if self._may_fail(check)}
            if later.keys() == pending.keys():  # the elements of one vector read each other
                later = {}
            solver = Solver(model, [*(check.broken for check in self.cutting), *later], self.site)
            for broken, check in pending.items():
                if broken not in later:
                    failure = replace(check, kind=InferenceError, hint=_NO_VALUE)
                    self._require_unreached(failure, solver)
            pending = later

    def _require_unreached(self, check: Check, solver: Solver) -> None:
        """A check must hold in every inner state that has weight."""
        if check.nature is Nature.NUMBER:
            # Its value is gone, so the binder must not judge it needless.
            check = replace(check, nature=Nature.RANGE)
        for setting, weight in solver.marginal(solver.scope([check.broken])):
            broken = ~weight.is_zero & violation(check.broken, setting, solver.unknowns)
            shown = [substitute(x, setting) for x in check.shown]
            self._enforce(replace(check, broken=broken, shown=shown))

    def warnings(self) -> list[str]:
        cut = (check for check in self.cutting if cuts_states(self.solver, check, self.frame))
        return list(dict.fromkeys(warning_for(check, self.node.model.name) for check in cut))

    def _require(self, holds: Expr, message: str, hint: str | None = None) -> None:
        self.frame.require(holds, self.node.span, message, hint=hint, kind=InferenceError)

    def _require_posterior(self) -> None:
        """It must be proper; and unless only the evidence is asked for, that must be possible."""
        name = self.node.model.name
        evidence = self.solver.evidence
        if self.solver.may_diverge:
            message = f"the posterior of `{name}` is improper: what is given does not determine it"
            self._require(~equal(evidence.log, INF), message, "give its unknowns proper priors")
        if evidence.log.is_data:
            message = f"the density of `{name}` is not a number in some of its states"
            self._require(equal(evidence.log, evidence.log), message, _NOT_A_NUMBER)
        if self.node.subject is not None:
            if evidence.log.is_data:
                message = f"the evidence given to `{name}` has an infinite density in it"
                self._require(evidence.log < INF, message, "move it off the bound of its support")
            self._require(~evidence.is_zero, f"the evidence given to `{name}` is impossible in it")

    def answer(self) -> Value:
        self._require_posterior()
        if self.node.subject is None:
            self._certify({}, None)
            return self.solver.evidence.log
        if self.node.kind == "posterior":
            law, has_density = law_of(self.solver, self.quantities[()], self.site)
            self.frame.require(has_density, self.node.span, NO_LAW)
            self._certify({}, law)
            return _as_distribution(law, self.frame, self.node)
        means = {index: self._mean(quantity) for index, quantity in self.quantities.items()}
        self._certify(means, None)
        return from_elements(self.frame, self.shape, means.__getitem__)

    def _mean(self, quantity: Expr) -> Expr:
        mean = expectation(self.solver, quantity, alone=len(self.quantities) == 1)
        if may_be_undefined(mean):
            message = f"this has no expectation in `{self.node.model.name}`"
            hint = f"{_NOT_A_NUMBER}, or a prior whose tails are too heavy for it to have a mean"
            self._require(equal(mean, mean), message, hint)
        impossible = self.solver.evidence.is_zero
        if mean.is_data and not impossible.is_data:
            # As a constant it would be folded away, and the check on the evidence with it.
            return select(impossible, math.nan, mean)
        return mean

    def _certify(self, means: Mapping[Index, Expr], law: Law | None) -> None:
        rows = some_rows(self.frame)
        if not len(rows):
            return
        with np.errstate(all="ignore"):
            certificate = InnerCertificate(self.solver, self.guards, rows)
            certificate.check_posterior()
            for index, mean in means.items():
                certificate.check_expectation(self.quantities[index], mean)
            if law is not None:
                certificate.check_law(self.quantities[()], law)


def _as_distribution(law: Law, home: Frame, node: tree.Inquiry) -> Distribution:
    def moved(frame: Frame, indices: Indices, value: Any) -> Law:
        return Moved(law, home, Site(frame, "posterior", node.span))

    return Distribution(home, (), moved)
