"""Bounds that the evidence puts on continuous variables, so that transforms can keep them."""

from __future__ import annotations

from dataclasses import replace
from math import inf

import numpy as np

from ppl.ir.algebra import conjuncts, is_constraint, linear_form, terms
from ppl.ir.maths import (
    ONE,
    maximum,
    minimum,
)
from ppl.ir.statements import Random
from ppl.passes.joint import Joint


def with_bounds_from_evidence(joint: Joint) -> tuple[Joint, list[Random]]:
    """A wall a x + b <= 0, with a and b from data, is a bound on x. Also returns those it
    narrowed."""
    found: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    for table in joint.terms:
        if table.origin.role == "prior":
            continue
        for core, weight in terms(table.expr).items():
            for side in conjuncts(core.args[0]) if is_constraint(core) else ():
                form = (
                    linear_form(side.args[0] - side.args[1], lambda x: x.op == "cell")
                    if side.op in ("lt", "le")
                    else None
                )
                if form is not None and len(form) == 2 and all(c.is_data for c in form.values()):
                    offset, ((leaf, slope),) = form.pop(ONE), form.items()
                    rows = (weight.column(table.count) > 0) & (slope.column(table.count) != 0)
                    found.append(
                        tuple(x.column(table.count)[rows] for x in (leaf, slope, -offset / slope))
                    )
    if not found:
        return joint, []
    cells, slopes, limits = map(np.concatenate, zip(*found))
    lowest, highest = np.full(joint.cells.size, -inf), np.full(joint.cells.size, inf)
    np.maximum.at(lowest, cells[slopes < 0], limits[slopes < 0])
    np.minimum.at(highest, cells[slopes > 0], limits[slopes > 0])
    for random in reversed(joint.randoms):  # if x < parent and x > c, then parent > c
        if random.upper.op == "cell":
            np.maximum.at(lowest, random.upper.column(random.count), lowest[random.target])
        if random.lower.op == "cell":
            np.minimum.at(highest, random.lower.column(random.count), highest[random.target])
    randoms, narrowed = [], []
    for random in joint.randoms:
        lower, upper = (
            maximum(random.lower, lowest[random.target]),
            minimum(random.upper, highest[random.target]),
        )
        if (
            random.geometry == "interval"
            and not random.discrete
            and (lower, upper) != (random.lower, random.upper)
        ):
            random = replace(random, lower=lower, upper=upper, location_scale=())
            narrowed.append(random)
        randoms.append(random)
    return joint.having(randoms=randoms), narrowed
