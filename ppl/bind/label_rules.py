"""What a program may do with labels, so that no answer depends on how they happen to sort.

A label is held as its position among its enum's labels. So `<` needs labels that have an order;
arithmetic needs that too, and labels that are not quantities themselves; and two enums may meet
only if they number their labels alike.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping

from ppl.bind.expression_kinds import BOOLEAN, Kind, Kinds, Surroundings
from ppl.bind.written_dates import require_no_date
from ppl.bind.written_labels import (
    literal,
    no_order_error,
    numeral_label,
    position_error,
    require_same_labels,
)
from ppl.data import Labels
from ppl.distributions import FAMILIES
from ppl.errors import Error, ModelError, raise_together
from ppl.graph.symbol_table import Branch, Entry, SymbolTable, base_name, indices_of
from ppl.syntax import tree
from ppl.variables import Axis

# These read labels without their order.
_NOMINAL_FAMILIES = {"Categorical", "DiscreteUniform", "Mixture", "Point"}
_NOMINAL_ARGUMENTS = {"size", "transpose", "logpdf", "missing", "Point", "ICAR"}
# These read their order, but not the distances between them.
_ORDINAL_FAMILIES = {"OrderedLogistic", "OrderedProbit"}

Placed = tuple[tree.Node, Surroundings]  # a node that is still to be checked, and where it stands


class LabelRules:
    """Checks each use of a label, and notes which label a literal beside one means."""

    def __init__(self, symbols: SymbolTable, enums: Mapping[str, Labels]) -> None:
        self.symbols = symbols
        self.enums = enums
        self.kinds = Kinds(symbols, enums)
        self.meant: dict[tree.Node, int] = {}  # the number of the label that a literal names
        self.picked_by: dict[tuple[str, int], str] = {}  # whose labels index an input's axis
        self._index_enums: dict[tree.Node, str] = {}
        self._in_index: set[tree.Node] = set()  # where a label can only mean its position
        self._checked: set[tree.Node] = set()
        self._calls: set[tuple[str, tuple[Kind, ...]]] = set()

    def check_program(self) -> None:
        for part in _written_parts(self.symbols):
            require_no_date(part, self.enums)
        if not self.enums:
            return
        errors: list[Error] = []
        for symbols in (self.symbols, *self.symbols.models.values()):
            for entry in _statements(symbols):
                try:
                    self._statement(entry, symbols)
                except ModelError as error:
                    errors.append(error)
        raise_together(errors)
        for item in self.symbols.inputs.values():
            if item.default is not None and item.enum is not None:
                self._expect_label(item.default, item.enum, item.name, self.kinds.top)

    def check_question(self, node: tree.Expression) -> None:
        """An expression that is no part of the program, such as one put to a result."""
        if node in self._checked:
            return
        require_no_date(node, self.enums)
        if self.enums:
            self._walk(node, self.kinds.top)

    def check_index(
        self, node: tree.Expression, axis: Axis, array: str, local: Iterable[str]
    ) -> None:
        """An index into an axis of labels. Which axes have labels is known only in binding."""
        is_span = isinstance(node, tree.Range) and all(map(literal, node.children()))
        if is_span or isinstance(node, tree.ListOf):
            for part in node.children():
                assert isinstance(part, tree.Expression)
                self.check_index(part, axis, array, local)
            return
        place = self.kinds.top.having(dict.fromkeys(local))
        labels = Labels.of(axis.labels or ())
        enum = axis.name or "this axis"
        number = self._label(node, labels, enum, array, place)
        if number:
            self.meant[node] = number
        elif node in self._index_enums:
            actual = self._index_enums[node]
            require_same_labels(node, actual, self.enums[actual], enum, labels)

    def is_test(self, node: tree.Expression, local: Iterable[str]) -> bool:
        """Whether it is written as a truth value."""
        return self.kinds.of(node, self.kinds.top.having(dict.fromkeys(local))) == BOOLEAN

    def _statement(self, entry: Entry, symbols: SymbolTable) -> None:
        place = self.kinds.around(entry, symbols)
        for depth, header in enumerate(entry.context):
            outer = self.kinds.within(entry.context[:depth], symbols)
            if isinstance(header, Branch):
                self._require_truth_value(header.node.condition, outer)
                self._walk(header.node.condition, outer)
            else:
                self._walk(header.over, outer)
        if entry.target is not None:
            self._walk(entry.target, place)
            if enum := self._enum(entry.target, place):
                self._check_definition(entry, entry.target, enum, place)
            elif (item := symbols.inputs.get(entry.name or "")) and item.default is not None:
                self._check_rating(entry.value, item.default, self.kinds.top)  # labels, as numbers
        self._walk(entry.value, place)

    def _check_definition(
        self, entry: Entry, target: tree.Expression, enum: str, place: Surroundings
    ) -> None:
        if isinstance(entry.node, tree.Sample):
            if not entry.is_choice:  # the runners of a race have no order
                self._check_drawn_value(entry, target, place)
        else:
            self._expect_label(entry.value, enum, target.span.text, place)

    def _check_drawn_value(self, entry: Entry, value: tree.Expression, place: Surroundings) -> None:
        """A value that a `~` statement's family has to read."""
        numeric = {*FAMILIES, "Density"} - _NOMINAL_FAMILIES - _ORDINAL_FAMILIES
        for call in _cases(entry.value):
            if isinstance(call, tree.Call) and call.name in numeric:
                self._require_number(value, place, call.name)
        self._check_rating(entry.value, value, place)

    def _check_rating(self, law: tree.Node, value: tree.Expression, place: Surroundings) -> None:
        """An ordinal family needs the order even within a mixture, or behind a `def`."""
        pending, seen = list(law.walk()), set()
        while pending:
            call = pending.pop()
            if not isinstance(call, tree.Call) or call.name in seen:
                continue
            seen.add(call.name)
            if call.name in self.symbols.functions:
                pending += self.symbols.functions[call.name].body.walk()
            elif call.name in _ORDINAL_FAMILIES:
                self._require_order(value, place, call.name)

    def _walk(self, root: tree.Node, place: Surroundings) -> None:
        pending = [(root, place)]
        while pending:
            node, place = pending.pop()
            self._checked.add(node)
            pending += self._visit(node, place)

    def _visit(self, node: tree.Node, place: Surroundings) -> Iterator[Placed]:
        """Check one node, and give what is beneath it."""
        match node:
            case tree.Binary(op="and" | "or") | tree.Unary(op="not"):
                for side in node.children():
                    self._require_truth_value(side, place)
            case tree.Conditional():
                self._require_truth_value(node.condition, place)
            case tree.Binary():
                self._binary(node, place)
            case tree.Unary():
                self._require_number(node.operand, place, "`-`")
            case tree.Range():
                for end in node.children():
                    self._require_order(end, place, "a range")
            case tree.Index():
                yield node.base, place
                for index in node.indices:
                    yield from self._index(index, place)
                self._note_label_indices(node, place)
                return
            case tree.Comprehension():
                place = self.kinds.inside(node, place)
            case tree.Inquiry():
                yield from self._inquiry(node, place)
                return
            case tree.Call():
                yield from self._call(node, place)
        yield from ((child, place) for child in node.children())

    def _index(self, index: tree.Expression, place: Surroundings) -> Iterator[Placed]:
        if enum := self._enum(index, place):
            self._index_enums[index] = enum
        self._in_index.update(index.walk())
        # In `level[year - 1]` the 1 can only be a step along the labels.
        if isinstance(index, tree.Binary) and index.op in ("+", "-") and literal(index.right):
            self._require_order(index.left, place, f"`{index.op}`")
            index = index.left
        yield index, place

    def _note_label_indices(self, node: tree.Index, place: Surroundings) -> None:
        name = base_name(node) or ""
        if name in place.symbols.inputs and name not in place.names:
            for axis, index in enumerate(indices_of(node)):
                if enum := self._enum(index, place):
                    self.picked_by[name, axis] = enum

    def _is_new_call(self, call: tree.Call, arguments: tuple[Kind, ...]) -> bool:
        """A body is checked once for each combination of its arguments' kinds."""
        is_new = (call.name, arguments) not in self._calls
        self._calls.add((call.name, arguments))
        return is_new

    def _inquiry(self, node: tree.Inquiry, place: Surroundings) -> Iterator[Placed]:
        """A question to an inner model, whose statements are checked with the labels passed in."""
        model = self.symbols.models[node.model.name]
        inner = copy.copy(self)  # it shares all that is noted
        inner.kinds = self.kinds.entered(node.model, place)
        kinds = {name: inner.kinds.of_name(name, Surroundings(model)) for name in model.names}
        passed = tuple(kinds[name] for name in model.parameters)
        if any(kind in self.enums for kind in passed) and self._is_new_call(node.model, passed):
            for entry in _statements(model):
                inner._statement(entry, model)
        inside = place.having(kinds)
        yield from ((argument, place) for argument in node.model.children())
        for given in node.given:
            if enum := self._enum(given.target, inside):
                self._expect_label(given.value, enum, given.target.span.text, place)
            else:
                for entry in model.defined.get(base_name(given.target) or "", ()):
                    self._check_drawn_value(entry, given.value, place)
            yield given.value, place
        if node.draws is not None:
            yield node.draws, place
        if node.subject is not None:
            if node.kind == "expect":
                self._require_number(node.subject, inside, "expect")
            yield node.subject, inside

    def _call(self, node: tree.Call, place: Surroundings) -> Iterator[Placed]:
        if node.name in self.symbols.functions:
            inner = self.kinds.called(node, place)
            if self._is_new_call(node, tuple(inner.names.values())):
                yield self.symbols.functions[node.name].body, inner
            return
        if node.name == "logpdf" and len(node.args) == 2:
            self._check_rating(*node.args, place)
        counts_labels = node.name == "max" and len(node.args) == 1  # the greatest label counts them
        first = node.args[0] if node.args else None
        takes_function = isinstance(first, tree.Name) and first.name in self.symbols.functions
        joins_labels = node.name == "concat" and self._enum(node, place) is not None
        if not (counts_labels or takes_function or joins_labels or node.name in _NOMINAL_ARGUMENTS):
            for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
                self._require_number(argument, place, node.name)

    def _binary(self, node: tree.Binary, place: Surroundings) -> None:
        compares = node.op in ("==", "!=", "<", "<=", ">", ">=")
        for side, other in ((node.left, node.right), (node.right, node.left)):
            enum = self._enum(side, place)
            if enum is None or self._is_bare_label(side, place):
                continue
            if node.op not in ("==", "!="):
                self._require_order(side, place, f"`{node.op}`")
            if compares:
                self._expect_label(other, enum, side.span.text, place)
            elif literal(other) and self.enums[enum].has_numerals and not node.span.source.asked:
                raise position_error(side, enum, self.enums[enum], other.span.text)
            else:
                self._require_number(side, place, f"`{node.op}`")

    def _expect_label(
        self, node: tree.Expression, enum: str, subject: str, place: Surroundings
    ) -> None:
        """An expression that stands where a label of this enum is expected."""
        labels = self.enums[enum]
        if isinstance(node, tree.ListOf | tree.Conditional):
            parts = node.items if isinstance(node, tree.ListOf) else _cases(node)
            for part in parts:
                self._expect_label(part, enum, subject, place)
        elif number := self._label(node, labels, enum, subject, place):
            if self.meant.setdefault(node, number) != number:  # a function serves two enums
                message = f"`{node.span.text}` stands for labels of two enums"
                raise ModelError(message, node.span, hint="pass the label as an argument")
        elif other := self._enum(node, place):
            require_same_labels(node, other, self.enums[other], enum, labels)

    def _label(
        self, node: tree.Node, labels: Labels, enum: str, subject: str, place: Surroundings
    ) -> int | None:
        """Which of these labels a word, a quotation or a numeral names."""
        if self._is_bare_label(node, place):
            return labels.number(_text(node))
        return numeral_label(node, labels, enum, subject)

    def _require_truth_value(self, node: tree.Node, place: Surroundings) -> None:
        enum = self._enum(node, place)
        if enum is not None and self.enums[enum].origin is not None:
            text = node.span.text
            example = "".join(self.enums[enum][-1:])
            message = f"`{text}` is a label of {enum}, and every label counts as true"
            raise ModelError(message, node.span, hint=f'compare it: {text} == "{example}"')

    def _require_order(self, node: tree.Node, place: Surroundings, user: str) -> None:
        enum = self._enum(node, place)
        if enum is not None and not self.enums[enum].ordered:
            raise no_order_error(node, user, enum, self.enums[enum])

    def _require_number(self, node: tree.Node, place: Surroundings, user: str) -> None:
        """A label computes as its position, which a dose of 0, 10 or 50 must not pass for."""
        self._require_order(node, place, user)
        enum = self._enum(node, place)
        if enum is not None and self.enums[enum].has_values and node not in self._in_index:
            raise position_error(node, enum, self.enums[enum])

    def _enum(self, node: tree.Node, place: Surroundings) -> str | None:
        kind = self.kinds.of(node, place) if isinstance(node, tree.Expression) else None
        return kind if kind in self.enums else None

    def _is_bare_label(self, node: tree.Node, place: Surroundings) -> bool:
        """Whether it is a label with no enum's name before it."""
        if isinstance(node, tree.Name):
            known = (place.names, place.symbols.names, self.enums)
            return not any(node.name in names for names in known)
        return isinstance(node, tree.Label) and node.enum is None


def _statements(symbols: SymbolTable) -> list[Entry]:
    """With those that define a loop's locals."""
    statements = list(symbols.entries)
    for locals_by_name in symbols.locals.values():
        for entries in locals_by_name.values():
            statements += entries
    return statements


def _written_parts(top: SymbolTable) -> Iterator[tree.Node]:
    """The declarations, statements, headers of blocks and queries of a program."""
    yield from (*top.inputs.values(), *top.functions.values(), *top.queries)
    for symbols in (top, *top.models.values()):
        for entry in _statements(symbols):
            yield entry.node
            yield from (
                x.node.condition if isinstance(x, Branch) else x.over for x in entry.context
            )


def _text(node: tree.Node) -> str:
    return node.name if isinstance(node, tree.Name) else getattr(node, "label", "")


def _cases(node: tree.Expression) -> Iterator[tree.Expression]:
    """What `a if test else b` chooses between."""
    while isinstance(node, tree.Conditional):
        yield from _cases(node.then)
        node = node.otherwise
    yield node
