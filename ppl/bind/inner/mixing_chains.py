"""Chains whose messages can be probabilities, so that a step takes no exp and no log.

If every state can follow every other, and no step's evidence is overwhelming, then the odds of any
two states stay moderate however long the chain is (Le Gland and Mevel 2000). Any other chain keeps
logs, since a state that has all but vanished may come back.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.bind.inner.inner_draws import every_setting
from ppl.bind.inner.local_models import LocalForm, LocalModel
from ppl.bind.inner.probes import PlausibleCells, Probes
from ppl.bind.inner.unknowns import among, size_of
from ppl.ir.expr import Expr
from ppl.ir.frames import MAX_ROWS
from ppl.ir.grouping import distinct_rows
from ppl.ir.maths import as_product, log, maximum
from ppl.ir.ops import TINY
from ppl.ir.walk import columns, nodes

MAX_LOG_WEIGHT = 200  # of a step in any setting; the odds of two states then stay far below 1e308
_SMOOTH = ("data", "lookup", "address", "cell", "gather", "symbol", "select", "sigmoid")
_RATIONAL = ("add", "sub", "mul", "div", "neg")


def mixes(form: LocalForm) -> bool:
    """Whether a slice replaces all its states, and gives each setting a moderate weight."""
    model = form.model
    first, second = ({unknown.symbol for unknown in frontier} for frontier in form.frontiers)
    is_finite = all(u.discrete and x.high - x.low < np.inf for x, u in model.unknowns.items())
    if first & second or model.cuts or not is_finite:
        return False
    return all(_is_moderate(model, term) for term in model.terms)


def _is_moderate(model: LocalModel, term: Expr) -> bool:
    """A smooth function of the caller's unknowns is zero almost nowhere, unless it is everywhere.
    So plausible values of them show every weight that data make zero."""
    weight = as_product(term)

    def is_outer(x: Expr) -> bool:
        return any(y.op in ("cell", "gather") for y in nodes([x]))

    for x in nodes([weight]):
        is_smooth = x.op in (*_SMOOTH, *_RATIONAL) and not (x.is_integer and x.op != "address")
        if not is_smooth and is_outer(x):
            return False
    scope = among(model.unknowns, term)
    data = [leaf.value for leaf in columns([term]) if leaf.op != "cell"]
    _, rows = distinct_rows(data, model.frame.count)
    if len(rows) * size_of(scope) > MAX_ROWS:
        return False
    builder = model.frame.builder
    probes = Probes(rows, PlausibleCells(builder, len(builder.definitions)))
    with np.errstate(all="ignore"):
        (logs,) = every_setting(probes, scope).evaluate([term])
    return bool((np.abs(logs) <= MAX_LOG_WEIGHT / len(model.terms)).all())


def in_probabilities(model: LocalModel) -> LocalModel:
    """The same model, which says that its weights are moderate and that none is zero."""
    terms = [log(maximum(as_product(term), TINY)) for term in model.terms]
    return replace(model, terms=terms, is_moderate=True)
