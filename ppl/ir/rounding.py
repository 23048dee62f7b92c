"""Whole numbers as on paper: 0.3 / 0.1 is 3, although in doubles it falls just short.

A value's *slack* is how far rounding may have moved it. `bind/ties.py` finds that of any value.
"""

from __future__ import annotations

from collections.abc import Callable

from ppl.ir.expr import Expr
from ppl.ir.maths import ZERO, absolute, floor, minimum, select

ROUNDING = 1e-13  # relative: some hundreds of roundings, as in a long sum
MAX_SLACK = 1e-7  # so that long identifiers, and clock times in microseconds, stay distinct

SlackOf = Callable[[Expr], Expr]  # zero for an integer, and for what varies continuously


def relative_slack(x: Expr) -> Expr:
    return minimum(ROUNDING * absolute(x), MAX_SLACK)


def slack_of_data(x: Expr) -> Expr:
    """Zero for anything else, since that may vary continuously."""
    return relative_slack(x) if x.is_data and not x.is_integer else ZERO


def round_down(x: Expr, slack_of: SlackOf) -> Expr:
    return floor(x + slack_of(x))


def round_up(x: Expr, slack_of: SlackOf) -> Expr:
    return -floor(slack_of(x) - x)


def whole_if_near(x: Expr, slack_of: SlackOf = slack_of_data) -> Expr:
    """x, or the integer that it misses only by rounding."""
    slack = slack_of(x)
    if slack.equals(0):
        return x
    whole = floor(x + slack)
    return select(whole >= x - slack, whole, x)


def onto_if_near(x: Expr, bound: Expr) -> Expr:
    """Data, or the known bound that they miss only by rounding."""
    return select(absolute(x - bound) <= relative_slack(bound), bound, x)
