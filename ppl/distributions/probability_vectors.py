"""Vectors as parameters, and the ways to make and check a vector of probabilities."""

from __future__ import annotations

from typing import Any

from ppl.distributions.law import Site
from ppl.ir.algebra import constant_value
from ppl.ir.arrays import SUM_TOLERANCE, Array, Indices, mapped
from ppl.ir.checks import Nature, Wording, number
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.ir.maths import absolute, exp
from ppl.ir.reductions import fold, log_total, once, reduce
from ppl.ir.walk import nodes


def vector(site: Site, name: str, value: Any) -> Array:
    if not isinstance(value, Array) or len(value.shape) != 1:
        example = "zeros(3)" if name in ("mean", "loc") else "[0.2, 0.8]"
        hint = f"write a vector, such as {example}, or pick one row, such as A[k]"
        raise site.error(f"{site.subject(name)} must be a vector", name, hint)
    site.on(value.home).require(name, value.shape[0], value.shape[0] > 0, "of length 1 or more")
    return value


def softmax(logits: Array) -> Array:
    home = logits.home
    shift = once(home, logits.flat()[0], log_total(logits))

    def element(at: Frame, k: Indices) -> Expr:
        return exp(logits.at(at, k) - at.lift(shift, home))

    return Array(home, logits.shape, element, simplex=lambda: len(logits.shape) == 1)


def normalized(weights: Array) -> Array:
    home = weights.home
    child, elements = weights.flat()
    total = once(home, child, reduce("add", weights))

    def element(at: Frame, k: Indices) -> Expr:
        return weights.at(at, k) / at.lift(total, home)

    is_simplex = len(weights.shape) == 1 and elements.low >= 0 and total.low > 0
    return Array(home, weights.shape, element, simplex=lambda: is_simplex)


def probabilities(site: Site, name: str, value: Any, normalised: bool = True) -> Array:
    """A vector checked to hold probabilities, or weights that can be made into them."""
    p = vector(site, name, value)
    if p.simplex():
        return p
    home = site.frame_for_checks(p.home)
    child, elements = p.flat(home)
    if site.rounded_into(elements, 0) is not elements:  # as in [a, b, 1 - a - b]
        p = mapped(lambda x: site.rounded_into(x, 0), site.frame, [p])
        child, elements = p.flat(home)
    if elements.is_data or elements.low >= 0:
        site.on(child).nonnegative(name, elements)
    else:  # on the vector's own rows, where it can share work with the density
        site.on(home).nonnegative(name, fold("min", home, child, elements))
    total = constant_value(home.lift(reduce("add", p), p.home))
    if not normalised:
        site.on(home).require(name, total, total > 0, "of positive sum")
        return normalized(p)
    subject = site.subject(name)
    # A sum of continuous unknowns is 1 only by an identity, which no single state can show.
    continuous = any(x.op in ("cell", "gather") and not x.is_integer for x in nodes([total]))
    home.require(
        absolute(total - 1) <= SUM_TOLERANCE,
        site.spans.get(name, site.span),
        Wording.but(f"{subject} must sum to 1", lambda actual: f"sums to {number(actual)}"),
        [total],
        "normalize(...) scales weights so that they sum to 1",
        nature=Nature.IDENTITY if continuous else Nature.FATAL,
    )
    return p
