"""Which elements an answer reports, and how their values are shown."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Reported
from ppl.bind.expression_kinds import BOOLEAN
from ppl.bind.stored import Stored, hull
from ppl.bind.targets import Target
from ppl.errors import ModelError, suggestion
from ppl.graph.symbol_table import base_name
from ppl.ir.expr import data
from ppl.syntax import tree
from ppl.variables import Kind, Variable

MAX_VALUES = 1000  # a discrete variable with more is summarised like a continuous one


def report(binder: Binder, queries: Sequence[tree.Expression]) -> None:
    """Fill in what the bound model reports and observes, and put known values in their cells."""
    bound, kinds = binder.bound, binder.evaluator.rules.kinds
    wanted = _queried(binder, queries) if queries else _by_default(binder)
    for name, mask in wanted.items():
        if mask.any():
            stored, elements = bound.variables[name], np.flatnonzero(mask)
            variable = _variable(binder, stored, elements, kinds.of_name(name, kinds.top))
            bound.reported.append(Reported(variable, stored.first + elements))
    for name, random in binder.random.items():
        stored = bound.variables[name]
        seen = np.flatnonzero(random & ~np.isnan(stored.known))
        if len(seen):
            variable = _variable(binder, stored, seen, kinds.of_name(name, kinds.top))
            bound.observed[name] = variable, stored.known.reshape(stored.shape)
    bound.preset_known()


def _by_default(binder: Binder) -> dict[str, np.ndarray]:
    wanted = {}
    for name in binder.symbols.defined:
        stored = binder.bound.variables[name]
        unknown = np.isnan(stored.known) & stored.defined
        wanted[name] = unknown & binder.random[name] if stored.axes else unknown
    if not any(mask.any() for mask in wanted.values()):  # nothing is random: show what is computed
        scalars = (
            n for n in wanted if not binder.bound.variables[n].axes and not binder.random[n][0]
        )
        return {name: np.ones(1, bool) for name in scalars}
    return wanted


def _queried(binder: Binder, queries: Sequence[tree.Expression]) -> dict[str, np.ndarray]:
    wanted: dict[str, np.ndarray] = {}
    for node in queries:
        name = base_name(node)
        if name is None or name not in binder.symbols.names:
            hint = suggestion(name or "", binder.symbols.names)
            hint = hint or "query a variable or an element; name any other value with `=` first"
            raise ModelError(
                f"`{node.span.text}` is not a variable of the model", node.span, hint=hint
            )
        stored = binder.variable(name, node)
        offsets = Target(node, binder.top, binder.evaluator).place(stored).offsets
        if len(offsets) and not stored.defined[offsets].any():
            raise ModelError(f"`{node.span.text}` is never defined", node.span)
        offsets = offsets[stored.defined[offsets]]
        if name in binder.random:
            seen = binder.random[name][offsets] & ~np.isnan(stored.known[offsets])
            offsets = offsets if seen.all() else offsets[~seen]
        wanted.setdefault(name, np.zeros(len(stored.known), bool))[offsets] = True
    return wanted


def _variable(
    binder: Binder, stored: Stored, elements: np.ndarray, written: str | None
) -> Variable:
    known = stored.known[~np.isnan(stored.known)]
    bounds = hull(stored.bounds, data(known).bounds) if len(known) else stored.bounds
    low, high, whole = bounds or (-np.inf, np.inf, False)
    labels = binder.enums.get(stored.enum or written or "")
    kind: Kind = "integer" if whole else "real"
    values = range(int(low), int(high) + 1) if whole and high - low < MAX_VALUES else None
    if whole and labels and low >= 1 and high <= len(labels):
        kind, values = "label", range(1, len(labels) + 1)
    elif whole and low >= 0 and high <= 1 and (stored.boolean or written == BOOLEAN):
        kind, values = "boolean", range(2)
    fixed = stored.known.reshape(stored.shape) if len(known) else None
    labels, unbounded = labels if kind == "label" else None, bool(np.isinf([low, high]).any())
    return Variable(stored.name, stored.axes, kind, elements, fixed, labels, values, unbounded)
