"""Whether an expression is written as a truth value, or as a label of some enum."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ppl.bind.builtin_functions import FUNCTIONS
from ppl.data import Labels
from ppl.graph.symbol_table import Context, Entry, SymbolTable
from ppl.syntax import tree

BOOLEAN = "true or false"
DEEPEST = 100  # definitions that are followed from one to the next

Kind = str | None  # an enum's name, BOOLEAN, or None for any other number


@dataclass(frozen=True)
class Surroundings:
    """Where an expression stands: in which model, and among which local names."""

    symbols: SymbolTable
    names: Mapping[str, Kind] = field(default_factory=dict)

    def having(self, names: Mapping[str, Kind]) -> Surroundings:
        return Surroundings(self.symbols, {**self.names, **names})


class Kinds:
    def __init__(self, symbols: SymbolTable, enums: Mapping[str, Labels]) -> None:
        self.symbols, self.enums, self.top = symbols, enums, Surroundings(symbols)
        self._variables: dict[tuple[SymbolTable, str], Kind] = {}
        self._results: dict[tuple[str, tuple[Kind, ...]], Kind] = {}
        self._loops: dict[Context, Surroundings] = {}

    def entered(self, node: tree.Call, place: Surroundings) -> Kinds:
        """The kinds within an inner model, whose parameters have those of this call's arguments."""
        model, kinds = self.symbols.models[node.name], Kinds(self.symbols, self.enums)
        for name, kind in self._arguments(node, model.parameters, place).items():
            kinds._variables[model, name] = kind
        return kinds

    def of(self, node: tree.Expression, place: Surroundings, depth: int = 0) -> Kind:
        if depth > DEEPEST:
            return None
        match node:
            case tree.Number(value=bool()) | tree.Unary(op="not"):
                return BOOLEAN
            case tree.Binary(op="<" | "<=" | ">" | ">=" | "==" | "!=" | "and" | "or"):
                return BOOLEAN
            case tree.Name():
                return self.of_name(node.name, place, depth + 1)
            case tree.Label():
                return node.enum or self._owner(node.label)
            case tree.Index():
                return self.of(node.base, place, depth + 1)
            case tree.Comprehension():
                return self.of(node.element, self.inside(node, place), depth + 1)
            case tree.ListOf(items=(_, *_)) | tree.Conditional():
                parts = node.items if isinstance(node, tree.ListOf) else (node.then, node.otherwise)
                kinds = {self.of(part, place, depth + 1) for part in parts}
                return kinds.pop() if len(kinds) == 1 else None
            case tree.Call() if node.name in self.symbols.functions:
                return self._result(node, place, depth + 1)
            case tree.Call():
                truthful = node.name in FUNCTIONS and FUNCTIONS[node.name].boolean
                return BOOLEAN if truthful or node.name == "Bernoulli" else None
        return None

    def of_name(self, name: str, place: Surroundings, depth: int = 0) -> Kind:
        symbols = place.symbols
        if name in place.names:
            return place.names[name]
        if name not in symbols.names:
            return name if name in self.enums else self._owner(name)
        if (symbols, name) not in self._variables:
            item, entries = symbols.inputs.get(name), symbols.defined.get(name, ())
            declared = (getattr(node, "enum", None) for node in (item, *(e.node for e in entries)))
            # A recurrence meets its own name, and then finds only what is declared.
            self._variables[symbols, name] = kind = next(filter(None, declared), None)
            written = (self.of(e.value, self.around(e, symbols), depth + 1) for e in entries)
            self._variables[symbols, name] = kind or next(filter(None, written), None)
        return self._variables[symbols, name]

    def _owner(self, label: str) -> Kind:
        owners = [name for name, labels in self.enums.items() if labels.number(label)]
        return owners[0] if len(owners) == 1 else None

    def around(self, entry: Entry, symbols: SymbolTable) -> Surroundings:
        """The place of a statement, inside its loops."""
        return self.within(entry.context, symbols)

    def within(self, context: Context, symbols: SymbolTable) -> Surroundings:
        if not context:
            return Surroundings(symbols)
        loop, outer = context[-1], self.within(context[:-1], symbols)
        if not isinstance(loop, tree.For):
            return outer
        if context not in self._loops:
            named = symbols.locals.get(loop, {})
            self._loops[context] = outer.having(dict.fromkeys([loop.name, *named]))
            self._learn(context, loop.name, self.of(loop.over, outer))
            for name, (first, *_) in named.items():
                declared = getattr(first.node, "enum", None)
                self._learn(context, name, declared or self.of(first.value, self._loops[context]))
        return self._loops[context]

    def _learn(self, context: Context, name: str, kind: Kind) -> None:
        self._loops[context] = self._loops[context].having({name: kind})

    def inside(self, node: tree.Comprehension, place: Surroundings) -> Surroundings:
        for clause in node.clauses:
            place = place.having({clause.name: self.of(clause.over, place)})
        return place

    def called(self, node: tree.Call, place: Surroundings, depth: int = 0) -> Surroundings:
        """The place of a function's body, for this call."""
        parameters = self.symbols.functions[node.name].parameters
        return Surroundings(_NO_VARIABLES, self._arguments(node, parameters, place, depth))

    def _arguments(
        self, node: tree.Call, parameters: tuple[str, ...], place: Surroundings, depth: int = 0
    ) -> dict[str, Kind]:
        given = dict(zip(parameters, node.args)) | {k.name: k.value for k in node.keywords}
        return {p: self.of(given[p], place, depth) if p in given else None for p in parameters}

    def _result(self, node: tree.Call, place: Surroundings, depth: int) -> Kind:
        inner = self.called(node, place, depth)
        key = (node.name, tuple(inner.names.values()))
        if key not in self._results:
            self._results[key] = None
            self._results[key] = self.of(self.symbols.functions[node.name].body, inner, depth)
        return self._results[key]


_NO_VARIABLES = SymbolTable()  # a function sees only its parameters
