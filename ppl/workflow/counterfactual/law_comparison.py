"""Whether a law is the same in the actual world and the imagined one, row by row.

The answer is an expression, since it may differ from draw to draw.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ppl.bind.call_arguments import arguments
from ppl.bind.evaluator import Evaluator
from ppl.bind.inner.posterior_laws import OverCases
from ppl.bind.inner.probes import plausible
from ppl.bind.scope import Scope, Value
from ppl.distributions import FAMILIES
from ppl.distributions.law import Distribution, Law
from ppl.distributions.mixtures import Blend, Either
from ppl.ir.arrays import Array, Indices, element_of
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import ONE, ZERO, absolute, equal, exp, minimum
from ppl.ir.reductions import fold
from ppl.ir.walk import free_symbols, substitute
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree

ROUNDING = 1e-12  # one world may find a parameter by NumPy, and the other by native code


@dataclass(frozen=True)
class LawCall:
    """The call that made a law."""

    family: str
    arguments: dict[str, Value]
    call_frame: Frame
    frame: Frame  # of the law
    indices: Indices
    elementwise: bool  # does an element's law read only that element of each array?

    def argument(self, name: str) -> Value:
        value = self.arguments[name]
        by_element = self.elementwise and name not in FAMILIES[self.family].vectors
        if isinstance(value, Expr) or (isinstance(value, Array) and by_element):
            return element_of(value, self.call_frame, self.frame, self.indices)
        return value


LawCalls = dict[Law, LawCall]


class RecordingEvaluator(Evaluator):
    """Keeps the arguments of each law, so that laws can be compared between worlds."""

    def __init__(self, plain: Evaluator, calls: LawCalls) -> None:
        super().__init__(plain.symbols, plain.enums, plain.inquire, plain.ties)
        self.law_calls = calls
        self.latest: dict[tree.Expression, Value] = {}

    def value(self, node: tree.Expression, scope: Scope) -> Value:
        self.latest[node] = super().value(node, scope)
        return self.latest[node]

    def _distribution(self, node: tree.Call, scope: Scope) -> Distribution:
        distribution = super()._distribution(node, scope)
        family = FAMILIES[node.name]
        given = arguments(node, family.required, family.optional, family.alternatives)
        values = {name: self.latest[argument] for name, argument in given.items()}

        def law(frame: Frame, indices: Indices, vector: Any) -> Law:
            built = distribution.law(frame, indices, vector)
            elementwise = family.elementwise and vector is None
            self.law_calls[built] = LawCall(
                node.name, values, scope.frame, frame, indices, elementwise
            )
            return built

        return dataclasses.replace(distribution, law=law)


def same_law(calls: LawCalls, old: Law, new: Law) -> Expr:
    """Whether two laws are of one family, with the same parameters."""
    if isinstance(old, Either):
        return old.blend(lambda side: same_law(calls, side, new))
    if isinstance(new, Either):
        return new.blend(lambda side: same_law(calls, old, side))
    if old not in calls or new not in calls:
        return _same_parameters(old, new)
    first = calls[old]
    second = calls[new]
    if first.family != second.family or first.arguments.keys() != second.arguments.keys():
        return ZERO
    if len(_inner(old)) != len(_inner(new)):
        return ZERO
    numbers = (_same_argument(first, second, name) for name in first.arguments)
    inner = (same_law(calls, *pair) for pair in zip(_inner(old), _inner(new)))
    return _all([*numbers, *inner])


def _same_parameters(old: Any, new: Any) -> Expr:
    """For the solution of an inner model, which no call has made."""
    if isinstance(old, Expr) and isinstance(new, Expr):
        old, new = map(_at_one_point, (old, new))
        both_nan = ~(equal(old, old) | equal(new, new))  # as in a part that has no weight
        return close(old, new) | both_nan
    if type(old) is not type(new):
        return ZERO
    if isinstance(old, OverCases):
        return _same_cases(old, new)
    if isinstance(old, Law):
        shared = [name for name in vars(old) if name in vars(new)]
        return _all(_same_parameters(vars(old)[name], vars(new)[name]) for name in shared)
    if isinstance(old, list | tuple):
        return _all([data(len(old) == len(new)), *map(_same_parameters, old, new)])
    return ONE


def _at_one_point(formula: Expr) -> Expr:
    """A density by quadrature keeps its formula. Its integral is compared too."""
    points = {x: data(plausible(x, np.ones(1))) for x in free_symbols(formula)}
    return substitute(formula, points)


def _same_cases(old: OverCases, new: OverCases) -> Expr:
    if old.count != new.count:
        return ZERO
    frame, k = new.site.frame.expand(data(new.count))

    def weight_and_part(law: OverCases) -> list[Expr | Law]:
        case = law.case(frame, k)
        return [exp(law.cases.at(law.log_weight, case)), law.cases.law_at(law.part, case)]

    same = _same_parameters(weight_and_part(old), weight_and_part(new))
    return fold("and", new.site.frame, frame, same)


def same_shape(old: Law, new: Law) -> Expr:
    """Whether two location-scale laws have one standard form."""
    if type(old) is not type(new):
        return ZERO
    return _all(map(close, old.shape_parameters(), new.shape_parameters()))


def _all(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__and__, conditions, ONE)


def close(a: Expr, b: Expr) -> Expr:
    if a is b:
        return ONE
    return equal(a, b) | (absolute(a - b) <= ROUNDING * minimum(absolute(a), absolute(b)))


def _inner(law: Law) -> list[Law]:
    """The laws that were given to it as arguments."""
    if isinstance(law, Blend):
        return list(law.parts)
    base = getattr(law, "base", None)
    return [base] if isinstance(base, Law) else []


def _same_argument(first: LawCall, second: LawCall, name: str) -> Expr:
    old = first.argument(name)
    new = second.argument(name)
    if isinstance(old, Expr) and isinstance(new, Expr):
        return close(old, new)
    if isinstance(old, Array) and isinstance(new, Array):
        if old.sizes(first.frame) != new.sizes(second.frame):
            return ZERO
        child, elements = new.flat(second.frame)
        agree = close(old.flat(first.frame)[1], elements)
        return ONE if agree.equals(1) else fold("and", second.frame, child, agree)
    # Distributions pass here, since `same_law` compares their laws.
    return data(isinstance(old, Distribution | list) and isinstance(new, Distribution | list))
