"""Quantities that are asked of a fit afterwards, bound on a branch of its model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Reported
from ppl.bind.queries import Quantity
from ppl.bind.reporting import described, queried
from ppl.bind.scope import flattened
from ppl.errors import InferenceError
from ppl.inference import extremes
from ppl.inference.answer import Draws, Settings
from ppl.inference.generated_quantities import complete_and_check
from ppl.ir.statements import Origin
from ppl.syntax import tree
from ppl.variables import Axis, Variable


class AskedQuantities:
    """`binder` is a branch, which they are added to."""

    def __init__(self, binder: Binder, asked: Sequence[Quantity]) -> None:
        self.binder = binder
        self.reported = [item for quantity in asked for item in self._bound(quantity)]
        self.span = asked[0].value.span if len(asked) == 1 else None
        binder.bound.preset_known()

    @property
    def cells(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(item.cells for item in self.reported)])

    def _bound(self, quantity: Quantity) -> list[Reported]:
        binder = self.binder
        node = quantity.value
        if is_whole_variable(quantity) and quantity.name in binder.symbols.names:
            return queried(binder, [node])  # it may have gaps, or cells that are observed
        binder.bound.builder.origin = Origin(quantity.name, node.span)
        value = binder.evaluator.numeric(node, binder.top)
        frame, elements, shape = flattened(value, binder.top.frame)
        cells = frame.store(elements)
        binder.bound.use(frame.rows, cells)

        named = getattr(value, "axes", None) or [None] * len(shape)
        axes = tuple(x if x and x.size == size else Axis(size) for x, size in zip(named, shape))
        kinds = binder.evaluator.rules.kinds
        variable = Variable(quantity.name, axes, "real", np.arange(len(cells)))
        variable = described(binder, variable, elements.bounds, kinds.of(node, kinds.top))
        return [Reported(variable, cells)]

    def at(self, draws: Draws, settings: Settings) -> list[tuple[Variable, np.ndarray]]:
        """Each with its draws, as (chain, draw, elements)."""
        bound = self.binder.bound
        cells = {item.variable.name: item.cells for item in self.reported}
        values, faults = complete_and_check(bound, draws, list(cells.values()), settings)
        if faults:
            hint = "guard it with `if` or `and`, as in `x > 0 and log(x) > 1`"
            raise InferenceError("this has no value in some draws", self.span, faults, hint)
        compared = extremes.operand_cells(bound, self.binder.evaluator.settled)
        faults = extremes.faults(bound, draws, cells, dict(zip(cells, values)), compared, settings)
        if faults:
            hint = "narrow the priors, or give the prior on the log or logit scale"
            raise InferenceError("the draws cannot answer this", self.span, faults, hint)
        return [(item.variable, drawn) for item, drawn in zip(self.reported, values)]


def is_whole_variable(quantity: Quantity) -> bool:
    return not quantity.is_new and isinstance(quantity.value, tree.Name)
