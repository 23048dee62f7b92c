"""Which elements an answer reports, and how their values are shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Reported
from ppl.bind.expression_kinds import BOOLEAN
from ppl.bind.stored import with_known
from ppl.bind.targets import Target
from ppl.errors import ModelError, suggestion
from ppl.graph.symbol_table import base_name
from ppl.ir.consecutive import shifted, where_true
from ppl.ir.expr import Bounds
from ppl.syntax import tree
from ppl.variables import Variable

MAX_VALUES = 1000  # a discrete variable with more is summarised like a continuous one
# A wider range says nothing about the tail: draws could come nowhere near its ends.
MAX_BOUNDED_WIDTH = 1e6


def report(binder: Binder, queries: Sequence[tree.Expression]) -> None:
    """Fill in what the bound model reports and observes, and put known values in their cells."""
    bound = binder.bound
    bound.reported.extend(
        queried(binder, queries) if queries else _reported(binder, _by_default(binder))
    )
    for name, random in binder.random.items():
        stored = bound.variables[name]
        seen = where_true(random & ~np.isnan(stored.known))
        if len(seen):
            variable = _describe(binder, name, seen)
            bound.observed[name] = variable, stored.known.reshape(stored.shape)
    bound.preset_known()


def queried(binder: Binder, queries: Sequence[tree.Expression]) -> list[Reported]:
    return _reported(binder, _queried(binder, queries))


def _reported(binder: Binder, masks: dict[str, np.ndarray]) -> list[Reported]:
    chosen = {name: where_true(mask) for name, mask in masks.items() if mask.any()}
    variables = binder.bound.variables
    return [
        Reported(_describe(binder, name, elements), shifted(elements, variables[name].first))
        for name, elements in chosen.items()
    ]


def _by_default(binder: Binder) -> dict[str, np.ndarray]:
    """Masks of the unknown scalars, and of the unknown random elements of arrays."""
    wanted: dict[str, np.ndarray] = {}
    for name in binder.symbols.defined:
        stored = binder.bound.variables[name]
        unknown = np.isnan(stored.known) & stored.defined
        wanted[name] = unknown & binder.random[name] if stored.axes else unknown
    if any(mask.any() for mask in wanted.values()):
        return wanted
    # Nothing is unknown, so show the scalars that the model computes.
    scalars = [name for name in wanted if not binder.bound.variables[name].axes]
    return {name: np.ones(1, bool) for name in scalars if not binder.random[name][0]}


def _queried(binder: Binder, queries: Sequence[tree.Expression]) -> dict[str, np.ndarray]:
    """Masks of the queried elements. Observed ones count only if a query names nothing else."""
    wanted: dict[str, np.ndarray] = {}
    for node in queries:
        name = base_name(node)
        if name is None or name not in binder.symbols.names:
            hint = binder.symbols.hint_at_temporary(name or "")
            hint = hint or suggestion(name or "", binder.symbols.names)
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


def _describe(binder: Binder, name: str, elements: np.ndarray) -> Variable:
    stored = binder.bound.variables[name]
    kinds = binder.evaluator.rules.kinds
    written_kind = stored.enum or kinds.of_name(name, kinds.top)
    fixed = None if np.isnan(stored.known).all() else stored.known.reshape(stored.shape)
    variable = Variable(stored.name, stored.axes, "real", elements, fixed)
    bounds = with_known(stored.bounds, stored.known)
    if stored.boolean and written_kind not in binder.enums:
        written_kind = BOOLEAN
    return described(binder, variable, bounds, written_kind)


def described(
    binder: Binder, variable: Variable, bounds: Bounds | None, written_kind: str | None
) -> Variable:
    """With its kind and possible values, from its range and from how it is written."""
    low, high, is_integer = bounds or (-np.inf, np.inf, False)
    width = float(high) - float(low)
    variable = replace(variable, unbounded=not width <= MAX_BOUNDED_WIDTH)
    if not is_integer:
        return variable
    labels = binder.enums.get(written_kind or "")
    if labels and low >= 1 and high <= len(labels):
        return replace(variable, kind="label", labels=labels, values=range(1, len(labels) + 1))
    if low >= 0 and high <= 1 and written_kind == BOOLEAN:
        return replace(variable, kind="boolean", values=range(2))
    values = range(int(low), int(high) + 1) if width < MAX_VALUES else None
    return replace(variable, kind="integer", values=values)
