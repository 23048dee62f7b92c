"""Faults of naming, all found before any data are read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import networkx as nx

from ppl.bind.builtin_functions import FUNCTIONS
from ppl.distributions import FAMILIES
from ppl.errors import Error, ModelError, raise_together, suggestion
from ppl.graph.symbol_table import SymbolTable, references
from ppl.syntax import tree

MISSING_CELL = "NA"  # in a default

_OTHER_SPELLINGS = {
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
    "flip": "Bernoulli",
}


def review(symbols: SymbolTable, statements: Iterable[tree.Statement]) -> None:
    errors = [*_unknown_calls(symbols, statements), *_recursion(symbols), *_roles(symbols)]
    errors += [error for own in (symbols, *symbols.models.values()) for error in _updates(own)]
    if not symbols.open_enums:  # otherwise a name may turn out to be a label
        errors += _unknown_names(symbols)
    raise_together(errors)


def unknown_name(node: tree.Name, known: Collection[str], outside: Collection[str] = ()) -> Error:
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
    shared = {*top.enums, *(label for enum in top.enums.values() for label in enum.labels)}

    def among(names: Iterable[tree.Name], known: set[str]) -> Iterator[Error]:
        for node in (node for node in names if node.name not in known):
            error = unknown_name(node, known, top.names)
            if loop := next((f for f, named in top.locals.items() if node.name in named), None):
                error.hint = (
                    f"it is local to the loop on line {loop.span.line}; to keep "
                    f"it, write {node.name}[{loop.name}] = ..."
                )
            yield error

    for symbols in (top, *top.models.values()):
        local = [e for named in symbols.locals.values() for es in named.values() for e in es]
        known = symbols.names | shared
        for entry in (*symbols.entries, *local):
            reads = [name for name, _ in symbols.reads(entry)]
            if isinstance(entry.node, tree.Observe | tree.Do):  # a value may be any label's text
                own = set(entry.value.walk()) if entry.value.span.text in shared else {entry.value}
                reads = [name for name in reads if name not in own]
                reads += [name for name, _ in references(entry.node.target)][:1]
            yield from among(reads, known)
    for function in top.functions.values():
        free = (name for name, _ in references(function.body, top.models))
        yield from among(free, shared | set(function.parameters))
    extras = [part for d in top.inputs.values() for part in (*(d.shape or ()), d.default) if part]
    for roots, known in ((extras, {MISSING_CELL}), (top.queries, set())):
        free = (name for root in roots for name, _ in references(root))
        yield from among(free, top.names | shared | known)


def _unknown_calls(symbols: SymbolTable, statements: Iterable[tree.Statement]) -> Iterator[Error]:
    known = {*FAMILIES, *FUNCTIONS, *symbols.functions}
    inner: set[tree.Node] = set()
    for node in (node for statement in statements for node in statement.walk()):
        if isinstance(node, tree.Inquiry):
            inner.add(node.model)
            if node.model.name not in symbols.models:
                hint = suggestion(node.model.name, symbols.models)
                yield ModelError(
                    f"there is no model `{node.model.name}`", node.model.span, hint=hint
                )
        elif isinstance(node, tree.Call) and node not in inner and node.name not in known:
            if node.name in symbols.models:
                hint = f"ask it a question: expect(x in {node.name}(...) given ...)"
            elif node.name in symbols.names:
                hint = f"index with square brackets: {node.name}[...]"
            elif node.name in _OTHER_SPELLINGS:
                hint = f"ppl calls it `{_OTHER_SPELLINGS[node.name]}`"
            else:
                hint = suggestion(node.name, known)
            meant = node.name.casefold() in map(str.casefold, FAMILIES)
            what = "distribution" if node.name[:1].isupper() or meant else "function"
            yield ModelError(f"there is no {what} `{node.name}`", node.span, hint=hint)


def _recursion(symbols: SymbolTable) -> Iterator[Error]:
    bodies = {name: [function.body] for name, function in symbols.functions.items()}
    for name, inner in symbols.models.items():
        local = [e for named in inner.locals.values() for es in named.values() for e in es]
        bodies[name] = [entry.value for entry in (*inner.entries, *local)]
    calls = nx.DiGraph()
    for name, roots in bodies.items():
        for node in (node for root in roots for node in root.walk()):
            if isinstance(node, tree.Call) and node.name in bodies:
                calls.add_edge(name, node.name, span=node.span)
    if calls and not nx.is_directed_acyclic_graph(calls):
        cycle = nx.find_cycle(calls)
        path = " calls ".join(f"`{name}`" for name in (*(a for a, _ in cycle), cycle[0][0]))
        hint = "write the repetition as a reduction, such as prod(k for k in 1..n), or as an array"
        yield ModelError(
            f"recursion is not allowed: {path}", calls.edges[cycle[-1]]["span"], hint=hint
        )


def _updates(symbols: SymbolTable) -> Iterator[Error]:
    """A loop cannot change a name, as it would in an imperative language; it would be ignored."""
    for loop, named in symbols.locals.items():
        targets = {entry.target for entries in named.values() for entry in entries}
        read = {n.name for n in loop.walk() if isinstance(n, tree.Name) and n not in targets}
        for name, entries in named.items():
            hint = (
                f"write a reduction, {name} = sum(... for {loop.name} in ...), "
                f"or an array, {name}[{loop.name}] = ..."
            )
            if own := next(
                (
                    e
                    for e in entries
                    if any(n.name == name for n, _ in references(e.value, symbols.models))
                ),
                None,
            ):
                yield ModelError(
                    f"`{name}` is defined in terms of itself", own.node.span, hint=hint
                )
            elif name in symbols.names and name not in read:
                message = (
                    f"a loop cannot change `{name}`: this only makes a local that nothing reads"
                )
                yield ModelError(message, entries[0].node.span, hint=hint)


def _roles(symbols: SymbolTable) -> Iterator[Error]:
    for name, entries in symbols.defined.items():
        first = entries[0].node
        if name in symbols.enums or name in symbols.open_enums:
            yield ModelError(f"`{name}` is already the name of an enum", first.span)
        for node in (entry.node for entry in entries):
            enum, enums = getattr(node, "enum", None), (*symbols.enums, *symbols.open_enums)
            if enum is not None and enum not in enums:
                hint = suggestion(enum, enums) or f"declare it: enum {enum} = {{...}}"
                yield ModelError(f"there is no enum `{enum}`", node.span, hint=hint)
