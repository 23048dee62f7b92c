"""Whether an expression is written as a truth value, or as a label of some enum."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import field

from ppl.bind.builtin_functions import FUNCTIONS
from ppl.bind.missing_cells import MISSING
from ppl.data import Labels
from ppl.graph.symbol_table import Context, Entry, SymbolTable
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree

BOOLEAN = "true or false"
MAX_DEPTH = 100  # of definitions that are followed; it keeps within Python's recursion limit

Kind = str | None  # an enum's name, BOOLEAN, or None for any other number


@dataclass(frozen=True)
class Surroundings:
    """Where an expression stands: in which model, and among which local names."""

    symbols: SymbolTable
    names: Mapping[str, Kind] = field(default_factory=dict)

    def having(self, names: Mapping[str, Kind]) -> Surroundings:
        return Surroundings(self.symbols, {**self.names, **names})


class Kinds:
    """Infers kinds from the text of a program, and remembers those of its variables."""

    def __init__(self, symbols: SymbolTable, enums: Mapping[str, Labels]) -> None:
        self.symbols = symbols
        self.enums = enums
        self.top = Surroundings(symbols)
        self._variables: dict[tuple[SymbolTable, str], Kind] = {}
        self._results: dict[tuple[str, tuple[Kind, ...]], Kind] = {}
        self._loops: dict[Context, Surroundings] = {}

    def entered(self, node: tree.Call, place: Surroundings) -> Kinds:
        """The kinds within an inner model, whose parameters have those of this call's arguments."""
        model = self.symbols.models[node.name]
        kinds = Kinds(self.symbols, self.enums)
        for name, kind in self._arguments(node, model.parameters, place).items():
            kinds._variables[model, name] = kind
        return kinds

    def of(self, node: tree.Expression, place: Surroundings, depth: int = 0) -> Kind:
        if depth > MAX_DEPTH:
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
            case tree.ListOf():
                return self._shared(node.items, place, depth + 1)
            case tree.Conditional():
                return self._shared((node.then, node.otherwise), place, depth + 1)
            case tree.Call() if node.name in self.symbols.functions:
                return self._result(node, place, depth + 1)
            case tree.Call(name="concat"):
                return self._shared(node.args, place, depth + 1)
            case tree.Call():
                is_boolean = node.name in FUNCTIONS and FUNCTIONS[node.name].boolean
                return BOOLEAN if is_boolean or node.name in ("Bernoulli", MISSING) else None
        return None

    def _shared(self, parts: Iterable[tree.Expression], place: Surroundings, depth: int) -> Kind:
        kinds = {self.of(part, place, depth) for part in parts}
        return kinds.pop() if len(kinds) == 1 else None

    def of_name(self, name: str, place: Surroundings, depth: int = 0) -> Kind:
        symbols = place.symbols
        if name in place.names:
            return place.names[name]
        if name not in symbols.names:
            return name if name in self.enums else self._owner(name)
        key = (symbols, name)
        if key not in self._variables:
            entries = symbols.defined.get(name, ())
            statements = (symbols.inputs.get(name), *(entry.node for entry in entries))
            declared = _first(getattr(node, "enum", None) for node in statements)
            self._variables[key] = declared  # what a recurrence finds when it meets its own name
            inferred = (self.of(x.value, self.around(x, symbols), depth + 1) for x in entries)
            self._variables[key] = declared or _first(inferred)
        return self._variables[key]

    def _owner(self, label: str) -> Kind:
        """The enum that has this label, if only one has."""
        owners = [name for name, labels in self.enums.items() if labels.number(label)]
        return owners[0] if len(owners) == 1 else None

    def around(self, entry: Entry, symbols: SymbolTable) -> Surroundings:
        """The place of a statement, inside its loops."""
        return self.within(entry.context, symbols)

    def within(self, context: Context, symbols: SymbolTable) -> Surroundings:
        """The place inside these loops and branches, with each loop's variable and locals."""
        if not context:
            return Surroundings(symbols)
        loop = context[-1]
        outer = self.within(context[:-1], symbols)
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
            self._results[key] = None  # in case the function calls itself
            self._results[key] = self.of(self.symbols.functions[node.name].body, inner, depth)
        return self._results[key]


def _first(kinds: Iterable[Kind]) -> Kind:
    return next(filter(None, kinds), None)


_NO_VARIABLES = SymbolTable()  # a function sees only its parameters
