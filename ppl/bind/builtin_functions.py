"""The built-in functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.bind.scope import describe, match_shapes, numbers_only, numeric, scalar
from ppl.distributions.combinators import Truncated
from ppl.distributions.discrete import normalized, softmax
from ppl.distributions.law import Distribution
from ppl.errors import ModelError, counted
from ppl.ir import linear_algebra, maths
from ppl.ir.arrays import (
    LONGEST_UNROLLED,
    Array,
    Indices,
    constant,
    element_of,
    fold,
    home_for,
    listed,
    log_total,
    mapped,
    once,
    reduce,
    running_total,
    span_out,
)
from ppl.ir.expr import Expr, data, make, truth
from ppl.ir.frames import Frame, number
from ppl.ir.maths import ONE, ZERO, equal, select
from ppl.syntax import tree


@dataclass(frozen=True)
class Invocation:
    frame: Frame
    node: tree.Call
    args: list[Any]

    def array(self, position: int = 0, rank: int | None = None) -> Array:
        value, written = self.args[position], self.node.args[position]
        if not isinstance(value, Array) or rank not in (None, len(value.shape)):
            wanted = {None: "an array", 1: "a vector", 2: "a matrix"}[rank]
            found = f"`{written.span.text}` is {describe(value, self.frame)}"
            raise ModelError(f"{self.node.name} takes {wanted}, but {found}", written.span)
        return value

    def length(self, position: int) -> Expr:
        written = self.node.args[position]
        value = scalar(self.args[position], written, self.frame)
        if not value.is_data:
            raise ModelError(f"the size in {self.node.name} must be fixed by data", written.span)
        self.frame.require(
            (value >= 0) & maths.is_whole(value),
            written.span,
            lambda x: f"a size must be a whole number, but is {number(x)}",
            [value],
        )
        return value


@dataclass(frozen=True)
class Builtin:
    arities: range
    apply: Callable[[Invocation], Any]
    absent: float | None = None  # of a reduction: what stands for a term that a filter drops
    boolean: bool = False
    reduces: bool = False


FUNCTIONS: dict[str, Builtin] = {}
# Each gives a whole number whatever it is given.
_HIDING_NAN = ("sign", "floor", "ceil", "round", "any", "all", "argmax", "argmin")


def function(name: str, least: int = 1, most: int = 0, **details: Any) -> Callable[[Any], Any]:
    def register(apply: Callable[[Invocation], Any]) -> Any:
        FUNCTIONS[name] = Builtin(range(least, max(least, most) + 1), apply, **details)
        return apply

    return register


def is_reduction(node: tree.Node) -> bool:
    """Whether a node is a call that takes a whole array to one number."""
    if not isinstance(node, tree.Call) or node.name not in FUNCTIONS:
        return False
    return FUNCTIONS[node.name].reduces and len(node.args) == 1


def _elementwise(formula: Callable[..., Expr]) -> Callable[[Invocation], Any]:
    def apply(call: Invocation) -> Any:
        parts = [(numeric(value, node), node) for value, node in zip(call.args, call.node.args)]
        match_shapes(call.frame, parts, call.node)
        if call.node.name in _HIDING_NAN:
            return mapped(formula, call.frame, [numbers_only(x, call.frame, n) for x, n in parts])
        return mapped(formula, call.frame, call.args)

    return apply


def sign(x: Expr) -> Expr:
    return (x > 0) - (x < 0)


_UNDER_HALF = math.nextafter(
    0.5, 0
)  # adding it rounds up from an exact half, and from nothing less
_SCALAR: dict[str, Callable[..., Expr]] = {
    **{op: functools.partial(make, op) for op in ("exp", "log", "log1p", "expm1", "sqrt", "abs")},
    **{op: functools.partial(make, op) for op in ("floor", "sin", "cos", "tan", "tanh", "erf")},
    **{op: functools.partial(make, op) for op in ("sigmoid", "softplus", "lgamma")},
    "log10": functools.partial(make, "log10"),
    "sign": sign,
    "ceil": lambda x: -maths.floor(-x),
    "round": lambda x: (
        x
        if x.is_integer
        else select(x < 0, -maths.floor(_UNDER_HALF - x), maths.floor(x + _UNDER_HALF))
    ),
    "logit": maths.logit,
    "Phi": functools.partial(make, "ndtr"),
    "probit": functools.partial(make, "ndtri"),
}
for _name, _formula in _SCALAR.items():
    function(_name)(_elementwise(_formula))
function("atan2", 2)(_elementwise(maths.atan2))
function("xlogy", 2)(_elementwise(maths.xlogy))
function("pi", 0)(lambda call: data(math.pi))


def _reduction(name: str, absent: float | None = None, **details: Any) -> Callable[[Any], Any]:
    """Register a formula of a whole array, which gives a scalar on the array's home frame."""

    def register(formula: Callable[[Array], Expr]) -> Any:
        def apply(call: Invocation) -> Any:
            if len(call.args) > 1:
                return _elementwise(
                    lambda *xs: functools.reduce(lambda a, b: make(name, a, b), xs)
                )(call)
            array = numeric(call.args[0], call.node.args[0])
            if name in _HIDING_NAN:
                array = numbers_only(array, call.frame, call.node.args[0])
            if isinstance(array, Expr):
                value = array
                array = Array(call.frame, (ONE,), lambda at, k: at.lift(value, call.frame))
            if name not in ("sum", "prod", "any", "all", "logsumexp"):
                count = call.frame.lift(_count(array), array.home)
                least = 2 if name == "sd" else 1
                call.frame.require(
                    count >= least,
                    call.node.span,
                    lambda n: f"{name} needs at least {counted(least, 'value')}, but has {n:.0f}",
                    [count],
                )
            return call.frame.lift(formula(array), array.home)

        return function(name, absent=absent, reduces=True, **details)(apply)

    return register


def _count(array: Array) -> Expr:
    return functools.reduce(Expr.__mul__, array.shape, ONE)


def _truths(array: Array) -> Array:
    return Array(array.home, array.shape, lambda at, k: truth(array.at(at, k)))


_reduction("sum", 0.0)(lambda x: reduce("add", x))
_reduction("prod", 1.0)(lambda x: reduce("mul", x))
_reduction("min", math.inf, most=64)(lambda x: reduce("min", x))
_reduction("max", -math.inf, most=64)(lambda x: reduce("max", x))
_reduction("any", 0.0, boolean=True)(lambda x: reduce("or", _truths(x)))
_reduction("all", 1.0, boolean=True)(lambda x: reduce("and", _truths(x)))
_reduction("logsumexp", -math.inf)(log_total)
_reduction("mean", 0.0)(lambda x: reduce("add", x) / _count(x))


@_reduction("sd")
def _sd(x: Array) -> Expr:
    home, (child, values) = x.home, x.flat()
    mean = once(home, child, fold("add", home, child, values) / _count(x))
    return maths.sqrt(
        fold("add", home, child, (values - child.lift(mean, home)) ** 2) / (_count(x) - 1)
    )


def _first_at(op: str, x: Array) -> Expr:
    if len(x.shape) != 1:
        raise ModelError(f"arg{op} takes a vector", x.home.builder.origin.span)
    home, (child, (k,)) = x.home, span_out(x.home, x.shape)
    values = x.at(child, [k])
    best = child.lift(once(home, child, fold(op, home, child, values)), home)
    reached = values >= best if op == "max" else values <= best
    return fold("min", home, child, select(reached, k, child.lift(x.shape[0], home)))


_reduction("argmax")(functools.partial(_first_at, "max"))
_reduction("argmin")(functools.partial(_first_at, "min"))


@function("size", 1, 2)
def _size(call: Invocation) -> Expr:
    """The number of elements; with a second argument, the length of that axis."""
    if len(call.args) == 1:
        array = numeric(call.args[0], call.node)
        return ONE if isinstance(array, Expr) else call.frame.lift(_count(array), array.home)
    sizes, axis = call.array().sizes(call.frame), call.length(1)
    if axis.varying or not 1 <= axis.value <= len(sizes):
        raise ModelError(f"the array's axes are 1..{len(sizes)}", call.node.args[1].span)
    return sizes[int(axis.value) - 1]


def _filled(call: Invocation, shape: list[Expr], element: Callable[[Indices], Expr]) -> Array:
    return Array(home_for(call.frame, shape), tuple(shape), lambda at, index: element(index))


def _lengths(call: Invocation) -> list[Expr]:
    return [call.length(position) for position in range(len(call.args))]


def _quadrature(call: Invocation) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite: sum(w * f(u)) is the mean of f over a standard normal."""
    count = call.length(0)
    if count.varying or not 1 <= count.value <= 200:
        raise ModelError(f"{call.node.name} takes one size, from 1 to 200", call.node.span)
    points, weights = np.polynomial.hermite_e.hermegauss(int(count.value))
    return points, weights / weights.sum()


function("ones", 1, 4)(lambda call: _filled(call, _lengths(call), lambda index: ONE))
function("zeros", 1, 4)(lambda call: _filled(call, _lengths(call), lambda index: ZERO))
function("eye")(lambda call: _filled(call, 2 * _lengths(call), lambda ij: equal(*ij)))
function("normal_nodes")(lambda call: constant(call.frame, _quadrature(call)[0]))
function("normal_weights")(lambda call: constant(call.frame, _quadrature(call)[1]))
function("transpose")(lambda call: linear_algebra.transpose(call.array(rank=2)))
function("cumsum")(lambda call: running_total(call.array(rank=1)))
function("softmax")(lambda call: softmax(call.array(rank=1)))
function("normalize")(lambda call: normalized(call.array(rank=1)))


def _matrix(call: Invocation) -> tuple[Array, str, Any]:
    return call.array(rank=2), f"`{call.node.args[0].span.text}`", call.node.span


function("inverse")(lambda call: linear_algebra.inverse(*_matrix(call)))
function("cholesky")(lambda call: linear_algebra.cholesky(*_matrix(call)))


@function("diag")
def _diag(call: Invocation) -> Array:
    """A diagonal matrix from a vector, or the diagonal of a matrix."""
    x = call.array()
    if len(x.shape) == 1:
        return Array(x.home, x.shape * 2, lambda at, ij: select(equal(*ij), x.at(at, ij[:1]), ZERO))
    linear_algebra.require_square(*_matrix(call))
    return Array(x.home, x.shape[:1], lambda at, k: x.at(at, [*k, *k]))


@function("outer", 2)
def _outer(call: Invocation) -> Array:
    a, b = call.array(0, rank=1), call.array(1, rank=1)
    home = home_for(call.frame, [a, b])
    shape = a.sizes(home) + b.sizes(home)
    return Array(home, shape, lambda at, ij: a.at(at, ij[:1]) * b.at(at, ij[1:]))


@function("sort")
def _sort(call: Invocation) -> Array:
    """The k-th least value is the least one with at least k values at or below it."""
    given = numbers_only(call.array(rank=1), call.frame, call.node.args[0])
    assert isinstance(given, Array)
    x = linear_algebra.materialised(given)
    home, (each, values) = x.home, x.flat()
    if values.is_data:
        column = values.column(each.count)
        return listed(home, each, data(column[np.lexsort([column, each.rows.within(home.rows)])]))
    if not x.shape[0].varying and x.shape[0].value <= LONGEST_UNROLLED:
        parts = [x.at(home, [data(k + 1)]) for k in range(int(x.shape[0].value))]
        home.note_mixture(parts, sorts=True)
    pairs, j = each.expand(each.lift(x.shape[0], home))
    others = x.at(pairs, [j])
    ranks = linear_algebra.materialised(
        listed(home, each, fold("add", each, pairs, others <= pairs.lift(values, each)))
    )
    k = pairs.lift(home.expand(x.shape[0])[1], each)
    least = fold("min", each, pairs, select(ranks.at(pairs, [j]) >= k, others, maths.INF))
    return listed(home, each, least)


def _by_law(call: Invocation, formula: Callable[[Any, Expr], Expr]) -> Any:
    (d, x), frame = call.args, call.frame
    if not isinstance(d, Distribution):
        hint = f"write {call.node.name}(Normal(0, 1), x)"
        raise ModelError(f"{call.node.name} takes a distribution first", call.node.span, hint=hint)
    x = numeric(x, call.node.args[1])
    match_shapes(frame, list(zip(call.args, call.node.args)), call.node)
    if d.joint:
        x = call.array(1)
        x = Array(frame, x.sizes(frame), x.element)

    def element(at: Frame, indices: Indices) -> Expr:
        return formula(d.at(at, indices, x), element_of(x, frame, at, indices))

    shape = x.sizes(frame) if isinstance(x, Array) else d.sizes(frame)
    return Array(frame, shape, element) if shape else element(frame, ())


@function("logpdf", 2)
def _logpdf(call: Invocation) -> Any:
    densities = _by_law(call, lambda law, x: law.density(x))
    return reduce("add", densities) if call.args[0].joint else densities


@function("cdf", 2)
def _cdf(call: Invocation) -> Any:
    if getattr(call.args[0], "joint", False):
        raise ModelError("cdf takes a distribution of one number", call.node.args[0].span)
    return _by_law(call, lambda law, x: maths.exp(law.log_below(x)))


@function("quantile", 2)
def _quantile(call: Invocation) -> Any:
    if getattr(call.args[0], "joint", False):
        raise ModelError("quantile takes a distribution of one number", call.node.args[0].span)

    def inverse(law: Any, p: Expr) -> Expr:
        wanted = maths.log(law.site.probability("p", p)) - 1e-14  # an exact tie must not round away
        x = maths.stop_gradient(law.least(lambda x: law.log_below(x) >= wanted))
        if law.discrete:
            return x
        # Bisection has no derivative. This step of Newton's has no length, but the right slope.
        miss, density = (
            maths.exp(law.log_below(x)) - p,
            maths.stop_gradient(maths.exp(law.density(x))),
        )
        return x - select(density > 0, (miss - maths.stop_gradient(miss)) / density, ZERO)

    return _by_law(call, inverse)


@function("logmass")
def _logmass(call: Invocation) -> Any:
    """The log of the probability that a Truncated distribution keeps."""
    d, frame = call.args[0], call.frame

    def element(at: Frame, indices: Indices) -> Expr:
        law = d.at(at, indices, None) if isinstance(d, Distribution) and not d.joint else None
        if not isinstance(law, Truncated):
            hint = "write logmass(Truncated(Normal(0, 1), lower=2))"
            raise ModelError("logmass takes a Truncated distribution", call.node.span, hint=hint)
        return law.log_total

    shape = d.sizes(frame) if isinstance(d, Distribution) else ()
    return Array(frame, shape, element) if shape else element(frame, ())
