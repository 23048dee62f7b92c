"""Faults of naming, all found before any data are read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

import networkx as nx

from ppl.bind.builtin_functions import FUNCTIONS
from ppl.bind.builtin_solvers import (
    SOLVERS,
    function_arguments,
    passed_definition,
    passed_function,
    takes_a_def,
)
from ppl.bind.missing_cells import MISSING
from ppl.bind.own_families import OWN_FAMILIES, VALUE, has_call_written
from ppl.distributions import FAMILIES
from ppl.errors import Error, ModelError, raise_together, suggestion
from ppl.graph.symbol_table import Entry, SymbolTable, references
from ppl.syntax import tree

MISSING_CELL = "NA"  # in a default

_OTHER_SPELLINGS = {  # those of other languages
    "Gaussian": "Normal",
    "N": "Normal",
    "MultivariateNormal": "MvNormal",
    "Student": "StudentT",
    "Exp": "Exponential",
    "ln": "log",
    "len": "size",
    "length": "size",
    "inv_logit": "sigmoid",
    "ilogit": "sigmoid",
    "expit": "sigmoid",
    "std": "sd",
    "isnan": "missing",
    "isna": "missing",
    "flip": "Bernoulli",
}


def review(symbols: SymbolTable, statements: Iterable[tree.Statement]) -> None:
    nodes = [node for statement in statements for node in statement.walk()]
    errors = [*_unknown_calls(symbols, nodes), *_recursion_through_solvers(symbols)]
    errors += _enum_faults(symbols)
    for model in (symbols, *symbols.models.values()):
        errors += _updates_in_loops(model)
    if not symbols.open_enums:  # otherwise a name may turn out to be a label
        calls = _solver_calls(symbols, nodes)
        functions = [f for call in calls for f in function_arguments(call, symbols)]
        spans = {function.span for function in functions}  # `_unknown_calls` has looked at these
        errors += (error for error in _unknown_names(symbols) if error.span not in spans)
    raise_together(errors)


def with_locals(symbols: SymbolTable) -> list[Entry]:
    """A model's statements, and then those that define the locals of its loops."""
    of_locals = (entries for named in symbols.locals.values() for entries in named.values())
    return [*symbols.entries, *chain.from_iterable(of_locals)]


def unknown_name(node: tree.Name, known: Collection[str], outside: Collection[str] = ()) -> Error:
    """`outside` holds the names that exist, but that a function or an inner model cannot see."""
    name = node.name
    if name in outside:
        hint = "functions and inner models see only their parameters: pass it as one"
    elif name in FAMILIES:
        hint = f"give it its parameters: {name}({', '.join(FAMILIES[name].required)})"
    elif name == "pi":
        hint = "the constant is written pi()"
    elif name in ("True", "False", "TRUE", "FALSE"):
        hint = f"write `{name.lower()}`"
    else:
        fallback = f"define it with `~` or `=`, or declare it with `data {name}`"
        hint = suggestion(name, known) or fallback
    return ModelError(f"`{name}` is not defined", node.span, hint=hint)


def _unknown_names(top: SymbolTable) -> Iterator[Error]:
    labels = {label for enum in top.enums.values() for label in enum.labels}
    everywhere = labels.union(top.enums, [VALUE])
    for symbols in (top, *top.models.values()):
        known = symbols.names | everywhere
        for entry in with_locals(symbols):
            yield from _not_among(known, _names_in_statement(symbols, entry, everywhere), top)
    for function in top.functions.values():
        reads = (name for name, _ in references(function.body, top.models))
        yield from _not_among(everywhere.union(function.parameters), reads, top)
    known = top.names | everywhere
    sizes_and_defaults = (part for item in top.inputs.values() for part in item.children())
    yield from _not_among(known | {MISSING_CELL}, _names_in(sizes_and_defaults), top)
    yield from _not_among(known, _names_in(top.queries), top)


def _names_in(roots: Iterable[tree.Node]) -> Iterator[tree.Name]:
    return (name for root in roots for name, _ in references(root))


def _names_in_statement(symbols: SymbolTable, entry: Entry, labels: set[str]) -> list[tree.Name]:
    """The names in it that must be defined."""
    reads = [name for name, _ in symbols.reads(entry)]
    if not isinstance(entry.node, tree.Observe | tree.Do):
        return reads
    # The value may be a label, even one such as `a-b` that parses as an expression.
    label = set(entry.value.walk()) if entry.value.span.text in labels else {entry.value}
    subject = list(_names_in([entry.node.target]))[:1]
    return [name for name in reads if name not in label] + subject


def _not_among(known: set[str], names: Iterable[tree.Name], top: SymbolTable) -> Iterator[Error]:
    for node in names:
        if node.name in known:
            continue
        error = unknown_name(node, known, top.names)
        error.hint = top.hint_at_temporary(node.name) or error.hint
        yield error


def _solver_calls(symbols: SymbolTable, nodes: Iterable[tree.Node]) -> list[tree.Call]:
    calls = (node for node in nodes if isinstance(node, tree.Call) and takes_a_def(node, symbols))
    return [call for call in calls if not has_call_written(call)]


def _unknown_calls(symbols: SymbolTable, nodes: Sequence[tree.Node]) -> Iterator[Error]:
    known = {*FAMILIES, *FUNCTIONS, *SOLVERS, *OWN_FAMILIES, MISSING, *symbols.functions}
    model_calls: set[tree.Node] = set()
    for node in nodes:
        if isinstance(node, tree.Inquiry):
            model = node.model
            model_calls.add(model)
            if model.name not in symbols.models:
                hint = suggestion(model.name, symbols.models)
                yield ModelError(f"there is no model `{model.name}`", model.span, hint=hint)
        elif isinstance(node, tree.Call) and node not in model_calls and node.name not in known:
            yield _unknown_call(symbols, node, known)
    for call in _solver_calls(symbols, (node for node in nodes if node not in model_calls)):
        try:
            passed_definition(call, symbols)
        except ModelError as error:
            yield error


def _unknown_call(symbols: SymbolTable, node: tree.Call, known: set[str]) -> Error:
    name = node.name
    hint: str | None
    if name in symbols.models:
        hint = f"ask it a question: expect(x in {name}(...) given ...)"
    elif name in symbols.names:
        hint = f"index with square brackets: {name}[...]"
    elif name in _OTHER_SPELLINGS:
        hint = f"ppl calls it `{_OTHER_SPELLINGS[name]}`"
    else:
        hint = suggestion(name, known)
    is_like_a_family = name[:1].isupper() or name.casefold() in map(str.casefold, FAMILIES)
    kind = "distribution" if is_like_a_family else "function"
    return ModelError(f"there is no {kind} `{name}`", node.span, hint=hint)


def _recursion_through_solvers(symbols: SymbolTable) -> Iterator[Error]:
    """A solver's function is compiled apart, so it cannot lead back to the solver's own call."""
    passes = [
        (name, passed.name, node.span)
        for name, body in symbols.bodies.items()
        for node in body
        if (passed := passed_function(node, symbols))
    ]
    calls = nx.DiGraph([*symbols.calls, *((name, passed) for name, passed, _ in passes)])
    for name, passed_name, span in passes:
        if nx.has_path(calls, passed_name, name):
            yield ModelError(f"`{name}` cannot call itself through a solver", span)


def _updates_in_loops(symbols: SymbolTable) -> Iterator[Error]:
    """A loop cannot change a name, as it would in an imperative language; it would be ignored."""
    for loop, named in symbols.locals.items():
        targets = {entry.target for entries in named.values() for entry in entries}
        read = {x.name for x in loop.walk() if isinstance(x, tree.Name) and x not in targets}
        for name, entries in named.items():
            hint = (
                f"write a reduction, {name} = sum(... for {loop.name} in ...), "
                f"or an array, {name}[{loop.name}] = ..."
            )
            updates = [entry for entry in entries if _reads(symbols, entry.value, name)]
            if updates:
                message = f"`{name}` is defined in terms of itself"
                yield ModelError(message, updates[0].node.span, hint=hint)
            elif name in symbols.names and name not in read:
                message = (
                    f"a loop cannot change `{name}`: this only makes a local that nothing reads"
                )
                yield ModelError(message, entries[0].node.span, hint=hint)


def _reads(symbols: SymbolTable, root: tree.Node, name: str) -> bool:
    return any(read.name == name for read, _ in references(root, symbols.models))


def _enum_faults(symbols: SymbolTable) -> Iterator[Error]:
    enums = (*symbols.enums, *symbols.open_enums)
    for name, entries in symbols.defined.items():
        if name in enums:
            yield ModelError(f"`{name}` is already the name of an enum", entries[0].node.span)
        for entry in entries:
            enum = getattr(entry.node, "enum", None)
            if enum is not None and enum not in enums:
                hint = suggestion(enum, enums) or f"declare it: enum {enum} = {{...}}"
                yield ModelError(f"there is no enum `{enum}`", entry.node.span, hint=hint)
