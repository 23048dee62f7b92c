"""What a program says before any data are seen: its names, and what each statement reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property

import networkx as nx

from ppl.errors import Error, ModelError, raise_together
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree


@dataclass(frozen=True)
class Branch:
    """One side of an `if`."""

    node: tree.If
    holds: bool


Context = tuple[tree.For | Branch, ...]
Defining = tree.Sample | tree.Assign | tree.Observe | tree.Do
Reference = tuple[tree.Name, tuple[tree.Expression, ...]]  # a name, and the indices put on it


@dataclass(frozen=True, eq=False)
class Entry:
    """A statement, with the loops and branches around it. A pair has an entry for each half."""

    node: Defining | tree.Condition | tree.Factor
    context: Context
    pair: tree.Pair | None = None

    @property
    def is_choice(self) -> bool:
        return self.pair is not None and self.target is self.pair.choice

    @property
    def target(self) -> tree.Expression | None:
        return self.node.target if isinstance(self.node, Defining) else None

    @property
    def name(self) -> str | None:
        """The variable that it defines, observes or sets."""
        return None if self.target is None else base_name(self.target)

    @property
    def value(self) -> tree.Expression:
        if isinstance(self.node, tree.Sample):
            return self.node.distribution
        return self.node.predicate if isinstance(self.node, tree.Condition) else self.node.value

    @property
    def loops(self) -> list[tree.For]:
        return [block for block in self.context if isinstance(block, tree.For)]


def base_name(target: tree.Expression) -> str | None:
    while isinstance(target, tree.Index):
        target = target.base
    return target.name if isinstance(target, tree.Name) else None


def indices_of(target: tree.Expression) -> tuple[tree.Expression, ...]:
    return (*indices_of(target.base), *target.indices) if isinstance(target, tree.Index) else ()


def references(root: tree.Node, models: Mapping[str, SymbolTable] = {}) -> Iterator[Reference]:
    """The names that an expression takes from outside itself."""
    pending: list[tuple[tree.Node, frozenset[str]]] = [(root, frozenset())]
    while pending:
        node, bound = pending.pop()
        if isinstance(node, tree.Name | tree.Index) and base_name(node) is not None:
            name = node
            indices = indices_of(node)
            while isinstance(name, tree.Index):
                name = name.base  # type: ignore[assignment]
            if name.name not in bound:
                yield name, indices
            pending += [(index, bound) for index in indices]
        elif isinstance(node, tree.Comprehension):
            for clause in node.clauses:
                pending.append((clause.over, bound))
                bound |= {clause.name}
                if clause.condition:
                    pending.append((clause.condition, bound))
            pending.append((node.element, bound))
        elif isinstance(node, tree.Inquiry):
            inner = models[node.model.name].names if node.model.name in models else set()
            pending += [(node.model, bound), *((given.value, bound) for given in node.given)]
            pending += [(i, bound) for given in node.given for i in indices_of(given.target)]
            if node.draws:
                pending.append((node.draws, bound))
            if node.subject:
                pending.append((node.subject, bound | inner))
        else:
            pending += [(child, bound) for child in node.children()]


@dataclass(eq=False)
class SymbolTable:
    """The declarations and statements of a program, or of one inner model."""

    parameters: tuple[str, ...] = ()  # of an inner model
    inputs: dict[str, tree.Data] = field(default_factory=dict)
    enums: dict[str, tree.Enum] = field(default_factory=dict)
    functions: dict[str, tree.Function] = field(default_factory=dict)
    models: dict[str, SymbolTable] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    locals: dict[tree.For, dict[str, list[Entry]]] = field(default_factory=dict)
    queries: list[tree.Expression] = field(default_factory=list)
    statements: Sequence[tree.Statement] = ()  # of an inner model
    _reads: dict[Entry, list[Reference]] = field(default_factory=dict)

    @cached_property
    def about(self) -> dict[str, list[Entry]]:
        """For each variable, the statements that define, observe or set it."""
        by_name: dict[str, list[Entry]] = {}
        for entry in self.entries:
            if entry.name is not None:
                by_name.setdefault(entry.name, []).append(entry)
        return by_name

    @cached_property
    def defined(self) -> dict[str, list[Entry]]:
        """For each variable that has any, its `~` and `=` statements."""
        by_name = {
            name: [e for e in entries if isinstance(e.node, tree.Sample | tree.Assign)]
            for name, entries in self.about.items()
        }
        return {name: entries for name, entries in by_name.items() if entries}

    def is_random(self, name: str) -> bool:
        return any(isinstance(entry.node, tree.Sample) for entry in self.defined.get(name, ()))

    def hint_at_temporary(self, name: str) -> str | None:
        """For a name that is read outside the loop that it is local to."""
        for loop, named in self.locals.items():
            if name in named:
                remedy = f"to keep it, write {name}[{loop.name}] = ..."
                return f"it is local to the loop on line {loop.span.line}; {remedy}"
        return None

    @cached_property
    def open_enums(self) -> dict[str, list[tree.Data]]:
        """Enums that take their labels from the data, and the inputs that supply them."""
        by_name: dict[str, list[tree.Data]] = {}
        for data in self.inputs.values():
            if data.enum is not None and data.enum not in self.enums:
                by_name.setdefault(data.enum, []).append(data)
        return by_name

    @cached_property
    def joined(self) -> set[str]:
        """The inputs that have a row for each label, such as `age[Subject]`."""
        enums = {*self.enums, *self.open_enums}
        firsts = {name: data.shape[0] for name, data in self.inputs.items() if data.shape}
        return {name for name, x in firsts.items() if isinstance(x, tree.Name) and x.name in enums}

    @cached_property
    def sizes(self) -> dict[str, list[tuple[tree.Data, int]]]:
        """Names that stand for the length of an input's axis."""
        by_name: dict[str, list[tuple[tree.Data, int]]] = {}
        taken = {*self.enums, *self.open_enums, *self.defined}
        for data in self.inputs.values():
            for axis, size in enumerate(data.shape or ()):
                if isinstance(size, tree.Name) and size.name not in taken:
                    by_name.setdefault(size.name, []).append((data, axis))
        return by_name

    @cached_property
    def names(self) -> set[str]:
        return {*self.parameters, *self.inputs, *self.sizes, *self.defined}

    @cached_property
    def bodies(self) -> dict[str, list[tree.Node]]:
        """For each function and inner model, all the nodes within it."""
        roots: dict[str, list[tree.Node]] = {name: [f.body] for name, f in self.functions.items()}
        roots |= {name: list(model.statements) for name, model in self.models.items()}
        return {name: [x for root in body for x in root.walk()] for name, body in roots.items()}

    @cached_property
    def calls(self) -> list[tuple[str, str]]:
        """(caller, callee), among the functions and inner models."""
        return [
            (name, node.name)
            for name, body in self.bodies.items()
            for node in body
            if isinstance(node, tree.Call) and node.name in self.bodies
        ]

    @cached_property
    def recursive(self) -> set[str]:
        """The functions and inner models that call themselves, directly or not."""
        calls = nx.DiGraph(self.calls)
        cycles = (names for names in nx.strongly_connected_components(calls) if len(names) > 1)
        return set(nx.nodes_with_selfloops(calls)).union(*cycles)

    def reads(self, entry: Entry) -> list[Reference]:
        """What a statement reads from outside its loops, through its locals too."""
        if entry not in self._reads:
            self._reads[entry] = []  # a local that reads itself is reported when it is evaluated
            reads = list(self._outside([entry.value, *_read_on_left(entry)], entry.context))
            for depth, block in enumerate(entry.context):
                header = block.over if isinstance(block, tree.For) else block.node.condition
                reads += self._outside([header], entry.context[:depth])
            self._reads[entry] = list(dict.fromkeys(reads))
        return self._reads[entry]

    def _outside(self, roots: Iterable[tree.Node], context: Context) -> Iterator[Reference]:
        for root in roots:
            for name, indices in references(root, self.models):
                loop = self._loop_binding(name.name, context)
                if loop is None:
                    yield name, indices
                elif name.name != loop.name:
                    for local in self.locals[loop][name.name]:
                        yield from self.reads(local)

    def _loop_binding(self, name: str, context: Context) -> tree.For | None:
        """The innermost loop that has this name as its counter or as a local."""
        for block in reversed(context):
            if isinstance(block, tree.For) and name in (block.name, *self.locals.get(block, ())):
                return block
        return None


def _read_on_left(entry: Entry) -> Sequence[tree.Expression]:
    """The indices of a variable, or the whole of a function of data such as `log(y)`."""
    if entry.target is None:
        return ()
    return indices_of(entry.target) if entry.name else (entry.target,)


def symbol_table_of(statements: Sequence[tree.Statement]) -> SymbolTable:
    symbols = SymbolTable()
    errors: list[Error] = []
    _collect(symbols, symbols, statements, (), {}, errors)
    raise_together(errors)
    return symbols


def _collect(
    top: SymbolTable,
    symbols: SymbolTable,
    statements: Sequence[tree.Statement],
    context: Context,
    declared: dict[str, tree.Statement],
    errors: list[Error],
) -> None:
    loop = next((block for block in reversed(context) if isinstance(block, tree.For)), None)
    for node in statements:
        if isinstance(node, tree.For):
            _collect(top, symbols, node.body, (*context, node), declared, errors)
        elif isinstance(node, tree.If):
            for holds, body in ((True, node.then), (False, node.otherwise)):
                _collect(top, symbols, body, (*context, Branch(node, holds)), declared, errors)
        elif isinstance(node, tree.Assign) and loop and isinstance(node.target, tree.Name):
            named = symbols.locals.setdefault(loop, {})
            named.setdefault(node.target.name, []).append(Entry(node, context))
        elif isinstance(node, tree.Sample) and isinstance(pair := node.target, tree.Pair):
            errors += _faults_of_pair(pair, is_inner=symbols is not top)
            for half in (pair.choice, pair.time):
                symbols.entries.append(Entry(replace(node, target=half), context, pair))
        elif isinstance(node, Defining | tree.Condition | tree.Factor):
            symbols.entries.append(Entry(node, context))
        elif context or symbols is not top:
            word = node.span.text.split()[0] if not isinstance(node, tree.Data) else "data"
            hint = "move it out of the block, to the left margin"
            errors.append(ModelError(f"`{word}` belongs at the top level", node.span, hint=hint))
        elif isinstance(node, tree.Query):
            symbols.queries += node.targets
        elif isinstance(node, tree.Data | tree.Enum | tree.Function | tree.InnerModel):
            _declare(top, node, declared, errors)


def _faults_of_pair(pair: tree.Pair, is_inner: bool) -> Iterator[Error]:
    if is_inner:
        yield ModelError("an inner model cannot have a pair on the left of `~`", pair.span)
    for half in (pair.choice, pair.time):
        if base_name(half) is None:
            hint = (
                'compute it as an input, as in `data upper[N] = key == "right"`; '
                "for times in milliseconds, write Affine(d, 0, 1000)"
            )
            yield ModelError("each half of a pair must be a variable", half.span, hint=hint)
    if (name := base_name(pair.choice)) and name == base_name(pair.time):
        yield ModelError(f"`{name}` cannot be both the choice and the time", pair.span)


def _declare(
    top: SymbolTable,
    node: tree.Data | tree.Enum | tree.Function | tree.InnerModel,
    declared: dict[str, tree.Statement],
    errors: list[Error],
) -> None:
    is_callable = isinstance(node, tree.Function | tree.InnerModel)  # these have their own names
    first = declared.setdefault(f"{node.name}()" if is_callable else node.name, node)
    if first is not node:
        note = f"it is first declared on line {first.span.line}"
        errors.append(ModelError(f"`{node.name}` is declared twice", node.span, [note]))
    elif isinstance(node, tree.Data):
        top.inputs[node.name] = node
    elif isinstance(node, tree.Enum):
        top.enums[node.name] = node
        if len(set(node.labels)) < len(node.labels):
            errors.append(ModelError(f"`{node.name}` has the same label twice", node.span))
    elif isinstance(node, tree.Function):
        top.functions[node.name] = node
    else:
        inner = SymbolTable(node.parameters, {}, top.enums, top.functions, top.models)
        inner.statements = node.body
        top.models[node.name] = inner
        _collect(top, inner, node.body, (), declared, errors)
