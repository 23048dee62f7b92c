"""All that a question about an inner model takes from its caller, as the inputs of a call."""

from __future__ import annotations

from typing import NamedTuple

from ppl.bind.builtin_solvers import function_arguments, takes_a_def
from ppl.bind.call_arguments import arguments
from ppl.bind.call_inputs import Inputs
from ppl.bind.evaluator import Evaluator
from ppl.bind.indexing import Subscript
from ppl.bind.inner.instances import GivenClause
from ppl.bind.scope import Scope, Value, fixed, numeric
from ppl.errors import ModelError
from ppl.graph.symbol_table import indices_of, references
from ppl.ir.checks import actual_value
from ppl.syntax import tree


class ReceivedInputs(NamedTuple):
    """The same, on the rows of the call."""

    arguments: dict[str, Value]
    given: list[GivenClause]
    names: dict[str, Value]  # the caller's, which the subject reads


class QuestionInputs:
    """`subject` has a name for each element that it reads of the caller's arrays.

    Rows that read equal elements are then seen to be equal, whatever their indices.
    """

    def __init__(self, evaluator: Evaluator, node: tree.Inquiry, caller: Scope) -> None:
        self.evaluator = evaluator
        self.node = node
        self.caller = caller
        self.model = evaluator.symbols.models[node.model.name]
        self.values: Inputs = {}
        for name, argument in arguments(node.model, self.model.parameters, ()).items():
            self.values["argument", name] = evaluator.value(argument, caller)
        for number, clause in enumerate(node.given):
            self.values["given", number] = evaluator.numeric(clause.value, caller)
            for axis, index in enumerate(evaluator.subscripts(indices_of(clause.target), caller)):
                if index.value is not None:
                    self.values["index", number, axis] = index.value
        self.draws = None if node.draws is None else self._draws(node.draws)
        self.subject = None if node.subject is None else self._with_names(node.subject)

    def _draws(self, node: tree.Expression) -> int:
        draws = fixed(self.evaluator.scalar(node, self.caller), node, "the number of draws")
        if draws.varying:
            raise ModelError("the number of draws must be the same on every trial", node.span)
        if not (draws.is_integer and draws.low >= 1):
            rule = "the number of draws must be a whole number from 1"
            raise ModelError(f"{rule}, but {actual_value(draws.value)}", node.span)
        return int(draws.value)

    def _outer_names(self, node: tree.Expression) -> tuple[list[tree.Name], bool]:
        """The caller's names within an expression, and whether it has no others."""
        symbols = self.evaluator.symbols
        calls = (x for x in node.walk() if isinstance(x, tree.Call) and takes_a_def(x, symbols))
        functions = {name for call in calls for name in function_arguments(call, symbols)}
        names = [name for name, _ in references(node, symbols.models) if name not in functions]
        outer = [name for name in names if name.name not in self.model.names]
        return outer, len(outer) == len(names)

    def _with_names(self, subject: tree.Expression) -> tree.Expression:
        def named(node: tree.Node) -> tree.Node:
            if isinstance(node, tree.Index) and self._outer_names(node)[1]:
                name = f"{node.span.text} "  # which no program can write
                self.values["name", name] = self.evaluator.value(node, self.caller)
                return tree.Name(node.span, name)
            is_always_read = isinstance(
                node, tree.Unary | tree.Call | tree.ListOf | tree.Index
            ) or (isinstance(node, tree.Binary) and node.op not in ("and", "or"))
            return tree.rebuilt(node, named) if is_always_read else node

        renamed = named(subject)
        assert isinstance(renamed, tree.Expression)
        meant = self.evaluator.rules.meant  # labels, which need no scope
        for name in self._outer_names(renamed)[0]:
            if ("name", name.name) not in self.values and name not in meant:
                self.values["name", name.name] = self.evaluator.value(name, self.caller)
        return renamed

    def received(self, values: Inputs) -> ReceivedInputs:
        def named(kind: str) -> dict[str, Value]:
            return {key[1]: value for key, value in values.items() if key[0] == kind}

        given = []
        for number, clause in enumerate(self.node.given):
            subscripts = []
            for axis, index in enumerate(indices_of(clause.target)):
                value = values.get(("index", number, axis))  # none under `:`
                subscripts.append(
                    Subscript(index, None if value is None else numeric(value, index))
                )
            given.append(GivenClause(clause, subscripts, values["given", number]))
        return ReceivedInputs(named("argument"), given, named("name"))
