"""`f(y) ~ d` as a statement that draws `y`, so that data can be simulated and fitted again."""

from __future__ import annotations

import dataclasses

import numpy as np

from ppl.bind.call_options import rewritten
from ppl.bind.functions_of_data import inputs_mapped
from ppl.bind.missing_cells import tested_by
from ppl.bind.own_families import VALUE
from ppl.bind.problem import Problem, Structure
from ppl.bind.solved_functions import HINT
from ppl.errors import UsageError
from ppl.graph.symbol_table import Entry, SymbolTable, base_name, indices_of
from ppl.syntax import tree

MAX_CODES = 20  # distinct values of an input that are tried in a test; of more, three are


def generative(problem: Problem) -> Structure:
    symbols = problem.structure.symbols
    outcomes = {
        entry.node: _outcome(symbols, entry)
        for entry in symbols.entries
        if entry.name is None and entry.target is not None
    }
    if not outcomes:
        return problem.structure
    others = {name for entry in symbols.entries for name, _ in symbols.reads(entry)}
    others -= {*tested_by(symbols), *(part for x in outcomes.values() for part in x.walk())}
    read_elsewhere = {name.name for name in others}
    binder = problem.binder()

    def values_of(name: str) -> tuple[float, ...]:
        if (enum := symbols.inputs[name].enum) is not None:
            return tuple(range(1, len(binder.enums[enum]) + 1))
        known = binder.inputs.bind(name, optional=True, drawn=True).known
        distinct = np.unique(known[~np.isnan(known)])
        return tuple(distinct if len(distinct) <= MAX_CODES else np.quantile(distinct, [0, 0.5, 1]))

    def solved(node: tree.Statement) -> tree.Statement:
        if not isinstance(node, tree.Sample) or node not in outcomes:
            return node
        outcome = outcomes[node]
        name = base_name(outcome) or ""

        def of_value(part: tree.Node) -> tree.Node:
            return tree.Name(part.span, VALUE) if part is outcome else tree.rebuilt(part, of_value)

        function = of_value(node.target)
        assert isinstance(function, tree.Expression)
        law = tree.Solved(
            node.span, node.distribution, function, values_of(name), name in read_elsewhere
        )
        return dataclasses.replace(node, target=outcome, distribution=law)

    return Structure(problem.structure.source, rewritten(problem.structure.statements, solved))


def _outcome(symbols: SymbolTable, entry: Entry) -> tree.Expression:
    """The input to solve for: by choice, an array with a row of its own that is no covariate."""
    assert entry.target is not None
    covariates = {part.span.text for part in entry.value.walk()}

    def drawbacks(read: tree.Expression) -> tuple[bool, ...]:
        is_single = symbols.inputs[base_name(read) or ""].shape is None and not indices_of(read)
        is_looked_up = any(isinstance(index, tree.Index) for index in indices_of(read))
        return read.span.text in covariates, is_single, is_looked_up

    reads = inputs_mapped(entry.target, symbols)
    if not reads:
        message = f"`{entry.target.span.text}` cannot be simulated: it determines no input"
        raise UsageError(message, entry.target.span, hint=HINT)
    return min(reads, key=drawbacks)
