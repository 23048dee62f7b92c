"""A call of a `def` as its body, so that the analysis sees reductions inside functions."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Mapping
from typing import Any

from ppl.graph.symbol_table import SymbolTable, indices_of
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree
from ppl.syntax.tree import rebuilt
from ppl.workflow.predict.syntax_edits import base_of


@dataclass(frozen=True)
class CallInliner:
    """Nodes are told apart by identity, so each call gets a fresh copy of the body."""

    symbols: SymbolTable
    analysed: Container[tree.Expression]  # arguments among these are shared, and not copied
    number: int  # of this call, which makes the indices of its comprehensions unique

    def inlined(self, node: Any, values: Mapping[str, tree.Expression]) -> Any:
        """A copy of a function's body, with these values for its parameters."""
        if isinstance(node, tree.Name):
            value = values.get(node.name, node)
            return value if value in self.analysed else dataclasses.replace(value)
        if isinstance(node, tree.Inquiry):
            return self._inlined_inquiry(node, values)
        if not isinstance(node, tree.Comprehension):
            return rebuilt(dataclasses.replace(node), lambda x: self.inlined(x, values))
        clauses = []
        for clause in node.clauses:  # renamed, so that they capture no name in an argument
            name = f"{clause.name} of call {self.number}"
            over = self.inlined(clause.over, values)
            values = {**values, clause.name: tree.Name(clause.span, name)}
            condition = clause.condition and self.inlined(clause.condition, values)
            clauses.append(tree.Clause(clause.span, name, over, condition))
        return tree.Comprehension(node.span, self.inlined(node.element, values), (*clauses,))

    def _inlined_inquiry(
        self, node: tree.Inquiry, values: Mapping[str, tree.Expression]
    ) -> tree.Inquiry:
        """The inner model's own names hide the function's parameters."""
        inner = self.symbols.models[node.model.name].names
        outer = {name: value for name, value in values.items() if name not in inner}
        given = []
        for item in node.given:
            target: tree.Expression = base_of(item.target)
            if indices := tuple(self.inlined(x, values) for x in indices_of(item.target)):
                target = tree.Index(item.target.span, target, indices)
            given.append(tree.Given(item.span, target, self.inlined(item.value, values)))
        subject = node.subject and self.inlined(node.subject, outer)
        model = self.inlined(node.model, values)
        draws = node.draws and self.inlined(node.draws, values)
        return tree.Inquiry(node.span, node.kind, subject, model, tuple(given), draws)
