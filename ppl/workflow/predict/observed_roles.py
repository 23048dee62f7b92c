"""What each observed variable is to a prediction: an outcome, a cause, or a series.

cause    It explains another observed variable, as `x` does in `x ~ ...; y ~ Normal(b * x, s)`,
         and keeps its values.
series   It feeds its own later rows. It is predicted one step ahead, from its record, or runs
         free, on its own draws.
outcome  Any other. It is drawn again.
"""

from __future__ import annotations

from collections.abc import Iterator

import networkx as nx
import numpy as np

from ppl.errors import UsageError
from ppl.graph.symbol_table import SymbolTable, references
from ppl.syntax import tree
from ppl.workflow.predict.name_dependencies import dependencies, with_ancestors, with_descendants
from ppl.workflow.predict.new_inputs import NewInputs


class ObservedRoles:
    """Of the program that predicts, in which a held reduction reads nothing that is drawn."""

    def __init__(self, symbols: SymbolTable, inputs: NewInputs, free: bool) -> None:
        self.inputs = inputs
        self.graph = _with_defaults(symbols, inputs)
        fit = inputs.fit
        self.changed = set(filter(inputs.differs, inputs.supplied))
        self.affected = set().union(*(nx.descendants(self.graph, name) for name in self.changed))
        newly_observed = sorted(inputs.supplied & fit.random.keys())
        observed = list(dict.fromkeys([*fit.bound.observed, *newly_observed]))
        transformed = symbols.defined.keys() - fit.symbols.defined.keys()  # such as `log(y)`
        outcomes = {*inputs.outcomes, *transformed}
        # For each observed variable, the outcomes that it explains and that do not feed it in turn.
        self.effects = {name: self._downstream(name) & outcomes for name in observed}

        may_have_record = inputs.supplied if inputs.are_given else set(symbols.inputs)
        feeding_back = list(filter(self._feeds_itself, observed))
        recorded_series = may_have_record.intersection(feeding_back)
        self.causes = set(filter(self._is_cause, observed)) - recorded_series
        series = [name for name in feeding_back if name not in self.causes]
        self.one_step_ahead = [name for name in series if name in recorded_series and not free]
        self.free = [name for name in series if name not in self.one_step_ahead]
        # Whatever feeds a series is read from its record too: recorded choices would mean nothing
        # beside rewards that are drawn again.
        feeding_series = with_ancestors(self.graph, self.one_step_ahead)
        self.recorded = may_have_record.intersection(observed, feeding_series)

        for name, target in _transformed_series(inputs):
            if free:
                raise UsageError(
                    f"`{name}` cannot run on its own draws: only a function of it is drawn",
                    target.span,
                    hint=f"give `{name}` itself a distribution, or predict one step ahead",
                )
            self.one_step_ahead.append(name)

    def _downstream(self, name: str) -> set[str]:
        return nx.descendants(self.graph, name) - nx.ancestors(self.graph, name)

    def _feeds_itself(self, name: str) -> bool:
        return not with_descendants(self.graph, [name]).isdisjoint(self.graph.pred[name])

    def is_parameter_array(self, name: str) -> bool:
        """As [0, NA, NA] is: partly known, and with no rows in common with what it causes."""
        inputs = self.inputs
        shapes = inputs.shapes
        if not self.effects.get(name):
            return False
        if not np.isnan(inputs.fit.bound.variables[name].known).any():
            return False
        along = shapes.following(shapes.dims(name))
        effects = self.effects[name].intersection(inputs.outcomes)
        return all(along.isdisjoint(shapes.dims(effect)) for effect in effects)

    def _is_setting(self, name: str) -> bool:
        """As `c` is under `--given c=3`, if only queries read it: it is evidence of nothing."""
        is_read = bool(self.graph.succ[name])
        is_same = name in self.inputs.supplied or name not in self.affected
        has_other_evidence = any(map(self._is_evidence, self.inputs.outcomes))
        return is_read and is_same and not self._is_evidence(name) and has_other_evidence

    def _is_evidence(self, name: str) -> bool:
        """Whether it has a random ancestor, or it has no `~` of its own, as in log(y)."""
        is_random = self.inputs.symbols.is_random
        ancestors = with_ancestors(self.graph, self.graph.pred[name])  # itself, if it is a series
        return not is_random(name) or any(map(is_random, ancestors))

    def _is_cause(self, name: str) -> bool:
        """Whether an observed variable keeps its values, and is not predicted."""
        inputs = self.inputs
        if not self.effects[name] and not self._is_setting(name):
            return False
        if name in inputs.supplied:
            return True
        replaced = inputs.shapes.following(inputs.rows)
        if not replaced.isdisjoint(inputs.shapes.dims(name)):  # its values went with the old rows
            return False
        is_given_parameter = name not in inputs.symbols.inputs  # by `observe` or --given
        if is_given_parameter or self.is_parameter_array(name):
            return True
        return inputs.are_given and name not in self.affected  # else the data are drawn again


def _with_defaults(symbols: SymbolTable, inputs: NewInputs) -> nx.DiGraph:
    """The dependencies, in which an input that takes its default reads what the default does."""
    graph = dependencies(symbols)
    for name, item in symbols.inputs.items():
        if item.default is not None and inputs.dataset.find(name) is None:
            graph.add_edges_from((read.name, name) for read, _ in references(item.default))
    return graph


def _transformed_series(inputs: NewInputs) -> Iterator[tuple[str, tree.Expression]]:
    """In `log(y[t]) ~ Normal(log(y[t - 1]), s)`, later rows can read only the recorded `y`."""
    shapes = inputs.shapes
    graph = dependencies(inputs.symbols)
    stepped = {step.axis for step in shapes.steps}
    for entry in inputs.symbols.entries:
        if entry.name is None and entry.target is not None:
            left = shapes.names_in(entry.target)
            right = with_ancestors(graph, shapes.names_in(entry.value))
            for name in sorted(left & right):
                if not stepped.isdisjoint(shapes.following(shapes.dims(name))):
                    yield name, entry.target
