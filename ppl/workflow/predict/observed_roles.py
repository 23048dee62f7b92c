"""What each observed variable is to a prediction: an outcome, a cause, or a series."""

from __future__ import annotations

from collections.abc import Iterator

import networkx as nx
import numpy as np

from ppl.errors import UsageError
from ppl.graph.symbol_table import SymbolTable, references
from ppl.syntax import tree
from ppl.workflow.predict.name_dependencies import dependencies
from ppl.workflow.predict.new_inputs import NewInputs


class ObservedRoles:
    """Of the program that predicts, in which a held reduction reads nothing that is drawn."""

    def __init__(self, symbols: SymbolTable, inputs: NewInputs, free: bool) -> None:
        self.inputs = inputs
        self.graph = dependencies(symbols)
        fit = inputs.fit
        for name, item in symbols.inputs.items():
            if item.default is not None and inputs.dataset.find(name) is None:
                self.graph.add_edges_from((x.name, name) for x, _ in references(item.default))
        self.changed = set(filter(inputs.differs, inputs.supplied))
        self.affected = set().union(*(nx.descendants(self.graph, name) for name in self.changed))
        observed = dict.fromkeys(
            [*fit.bound.observed, *sorted(inputs.supplied & fit.random.keys())]
        )
        outcomes = {*inputs.outcomes, *(symbols.defined.keys() - fit.symbols.defined.keys())}
        descendants = {name: nx.descendants(self.graph, name) for name in observed}
        self.effects = {
            name: (descendants[name] & outcomes) - nx.ancestors(self.graph, name)
            for name in observed
        }
        feeding_back = [
            name
            for name in observed
            if not {name, *descendants[name]}.isdisjoint(self.graph.pred[name])
        ]
        at_hand = inputs.supplied if inputs.are_given else set(symbols.inputs)
        self.causes = {  # they keep their values
            name
            for name in observed
            if self._is_cause(name) and not (name in feeding_back and name in at_hand)
        }
        series = [name for name in feeding_back if name not in self.causes]
        self.one_step_ahead = [name for name in series if name in at_hand and not free]
        self.free = [name for name in series if name not in self.one_step_ahead]
        # Recorded choices would mean nothing beside rewards that are drawn again.
        self.recorded = {
            name
            for name in at_hand.intersection(observed)
            if not {name, *descendants[name]}.isdisjoint(self.one_step_ahead)
        }
        for name, target in _transformed_series(inputs):
            if free:
                raise UsageError(
                    f"`{name}` cannot run on its own draws: only a function of it is drawn",
                    target.span,
                    hint=f"give `{name}` itself a distribution, or predict one step ahead",
                )
            self.one_step_ahead.append(name)

    def is_parameter_array(self, name: str) -> bool:
        """As [0, NA, NA] is: partly known, and with no rows in common with what it causes."""
        inputs = self.inputs
        shapes = self.inputs.shapes
        if not self.effects.get(name) or not np.isnan(inputs.fit.bound.variables[name].known).any():
            return False
        along = shapes.following(shapes.dims(name))
        effects = self.effects[name].intersection(inputs.outcomes)
        return all(along.isdisjoint(shapes.dims(effect)) for effect in effects)

    def _is_setting(self, name: str) -> bool:
        """As `c` is under `--given c=3`, if only queries read it: it is evidence of nothing."""
        is_read = bool(self.graph.succ[name])
        is_same = name in self.inputs.supplied or name not in self.affected
        others = filter(self._is_evidence, self.inputs.outcomes)
        return is_read and is_same and not self._is_evidence(name) and any(others)

    def _is_evidence(self, name: str) -> bool:
        """Whether a random variable lies behind it, or it has no `~` of its own, as in log(y)."""
        is_random = self.inputs.symbols.is_random
        ancestors = nx.ancestors(self.graph, name) | (self.graph.pred[name].keys() & {name})
        return not is_random(name) or any(map(is_random, ancestors))

    def _is_cause(self, name: str) -> bool:
        """Whether an observed variable keeps its values, and is not predicted."""
        inputs = self.inputs
        if not self.effects[name] and not self._is_setting(name):
            return False
        if name in inputs.supplied:
            return True
        if not inputs.shapes.following(inputs.rows).isdisjoint(inputs.shapes.dims(name)):
            return False
        if name not in inputs.symbols.inputs or self.is_parameter_array(name):
            return True
        return inputs.are_given and name not in self.affected  # else the data are drawn again


def _transformed_series(inputs: NewInputs) -> Iterator[tuple[str, tree.Expression]]:
    """In `log(y[t]) ~ Normal(log(y[t - 1]), s)`, later rows can read only the recorded `y`."""
    shapes = inputs.shapes
    graph = dependencies(inputs.symbols)
    stepped = shapes.stepped.union(dim for dim, _ in shapes.slides)
    for entry in inputs.symbols.entries:
        if entry.name is None and entry.target is not None:
            left, right = shapes.names_in(entry.target), shapes.names_in(entry.value)
            right = right.union(*(nx.ancestors(graph, name) for name in right))
            for name in sorted(left & right):
                if not stepped.isdisjoint(shapes.following(shapes.dims(name))):
                    yield name, entry.target
