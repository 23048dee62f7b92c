"""What a program may do with labels, so that no answer depends on how they happen to sort."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping

from ppl.bind.expression_kinds import Kind, Kinds, Surroundings
from ppl.data import Labels
from ppl.data.cell_text import BOOLEANS, as_text
from ppl.distributions import FAMILIES
from ppl.errors import Error, ModelError, raise_together, suggestion
from ppl.graph.symbol_table import Branch, Entry, SymbolTable, base_name, indices_of
from ppl.syntax import tree
from ppl.variables import Axis

# These read labels without their order.
_NOMINAL_FAMILIES = {"Categorical", "DiscreteUniform", "Mixture"}
_NOMINAL_ARGUMENTS = {"size", "transpose", "logpdf"}
_LISTED = 4


class LabelRules:
    """Checks each use of a label, and notes which label a literal beside one means."""

    def __init__(self, symbols: SymbolTable, enums: Mapping[str, Labels]) -> None:
        self.symbols, self.enums, self.kinds = symbols, enums, Kinds(symbols, enums)
        self.meant: dict[tree.Node, int] = {}
        self.picked_by: dict[tuple[str, int], str] = {}  # whose labels index an input's axis
        self._index_enums: dict[tree.Node, str] = {}
        self._in_index: set[tree.Node] = set()  # where a label can only mean its position
        self._checked: set[tree.Node] = set()
        self._calls: set[tuple[str, tuple[Kind, ...]]] = set()

    def check_program(self) -> None:
        errors: list[Error] = []
        for symbols in (self.symbols, *self.symbols.models.values()) if self.enums else ():
            for entry in _statements(symbols):
                try:
                    self._statement(entry, symbols)
                except ModelError as error:
                    errors.append(error)
        raise_together(errors)
        for item in self.symbols.inputs.values():
            if item.default is not None and item.enum is not None:
                self._beside(item.default, item.enum, item.name, self.kinds.top)

    def check_question(self, node: tree.Expression) -> None:
        """An expression that is no part of the program, such as one put to a result."""
        if self.enums and node not in self._checked:
            self._walk(node, self.kinds.top)

    def check_index(
        self, node: tree.Expression, axis: Axis, array: str, local: Iterable[str]
    ) -> None:
        """An index into an axis of labels. Which axes have labels is known only in binding."""
        labels, enum = Labels.of(axis.labels or ()), axis.name or "this axis"
        is_span = isinstance(node, tree.Range) and all(map(literal, node.children()))
        if is_span or isinstance(node, tree.ListOf):
            for part in node.children():
                assert isinstance(part, tree.Expression)
                self.check_index(part, axis, array, local)
            return
        place = self.kinds.top.having(dict.fromkeys(local))
        if number := self._label(node, labels, enum, array, place):
            self.meant[node] = number
        elif own := self._index_enums.get(node):
            require_same_labels(node, own, self.enums[own], enum, labels)

    def _statement(self, entry: Entry, symbols: SymbolTable) -> None:
        place = self.kinds.around(entry, symbols)
        for depth, item in enumerate(entry.context):
            outer = self.kinds.within(entry.context[:depth], symbols)
            if isinstance(item, Branch):
                self._test(item.node.condition, outer)
            self._walk(item.node.condition if isinstance(item, Branch) else item.over, outer)
        if entry.target is not None:
            self._walk(entry.target, place)
            if enum := self._enum(entry.target, place):
                self._assigned(entry, entry.target, enum, place)
        self._walk(entry.value, place)

    def _assigned(
        self, entry: Entry, target: tree.Expression, enum: str, place: Surroundings
    ) -> None:
        if isinstance(entry.node, tree.Sample):
            self._drawn(entry, target, place)
        else:
            self._beside(entry.value, enum, target.span.text, place)

    def _drawn(self, entry: Entry, value: tree.Expression, place: Surroundings) -> None:
        """A value that a `~` statement's family has to read."""
        for call in _cases(entry.value):
            if isinstance(call, tree.Call) and call.name in FAMILIES.keys() - _NOMINAL_FAMILIES:
                self._require_number(value, place, call.name)

    def _walk(self, root: tree.Node, place: Surroundings) -> None:
        pending = [(root, place)]
        while pending:
            node, place = pending.pop()
            self._checked.add(node)
            pending += self._visit(node, place)

    def _visit(
        self, node: tree.Node, place: Surroundings
    ) -> Iterator[tuple[tree.Node, Surroundings]]:
        """Check one node, and give what is beneath it."""
        match node:
            case tree.Binary(op="and" | "or") | tree.Unary(op="not"):
                for side in node.children():
                    self._test(side, place)
            case tree.Conditional():
                self._test(node.condition, place)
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
                self._note_picks(node, place)
                return
            case tree.Comprehension():
                place = self.kinds.inside(node, place)
            case tree.Inquiry():
                yield from self._inquiry(node, place)
                return
            case tree.Call():
                yield from self._call(node, place)
        yield from ((child, place) for child in node.children())

    def _index(
        self, index: tree.Expression, place: Surroundings
    ) -> Iterator[tuple[tree.Node, Surroundings]]:
        if enum := self._enum(index, place):
            self._index_enums[index] = enum
        self._in_index.update(index.walk())
        # In `level[year - 1]` the 1 can only be a step along the labels.
        if isinstance(index, tree.Binary) and index.op in "+-" and literal(index.right):
            self._require_order(index.left, place, f"`{index.op}`")
            index = index.left
        yield index, place

    def _note_picks(self, node: tree.Index, place: Surroundings) -> None:
        name = base_name(node) or ""
        if name in place.symbols.inputs and name not in place.names:
            for axis, index in enumerate(indices_of(node)):
                if enum := self._enum(index, place):
                    self.picked_by[name, axis] = enum

    def _inquiry(
        self, node: tree.Inquiry, place: Surroundings
    ) -> Iterator[tuple[tree.Node, Surroundings]]:
        model = self.symbols.models[node.model.name]
        within = copy.copy(self)  # it shares all that is noted
        within.kinds = self.kinds.entered(node.model, place)
        own = {name: within.kinds.of_name(name, Surroundings(model)) for name in model.names}
        passed = tuple(own[name] for name in model.parameters)
        key = (node.model.name, passed)
        if any(kind in self.enums for kind in passed) and key not in self._calls:
            self._calls.add(key)
            for entry in _statements(model):
                within._statement(entry, model)
        yield from ((argument, place) for argument in node.model.children())
        for given in node.given:
            if enum := self._enum(given.target, place.having(own)):
                self._beside(given.value, enum, given.target.span.text, place)
            else:
                for entry in model.defined.get(base_name(given.target) or "", ()):
                    self._drawn(entry, given.value, place)
            yield given.value, place
        if node.subject is not None:
            if node.kind == "expect":
                self._require_number(node.subject, place.having(own), "expect")
            yield node.subject, place.having(own)

    def _call(
        self, node: tree.Call, place: Surroundings
    ) -> Iterator[tuple[tree.Node, Surroundings]]:
        if node.name in self.symbols.functions:
            inner = self.kinds.called(node, place)
            if (key := (node.name, tuple(inner.names.values()))) not in self._calls:
                self._calls.add(key)
                yield self.symbols.functions[node.name].body, inner
            return
        counts = node.name == "max" and len(node.args) == 1  # the greatest label counts them
        first = node.args[0] if node.args else None
        passes_on = isinstance(first, tree.Name) and first.name in self.symbols.functions
        if not (counts or passes_on or node.name in _NOMINAL_ARGUMENTS):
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
                self._beside(other, enum, side.span.text, place)
            elif literal(other) and self.enums[enum].has_numerals and not node.span.source.asked:
                raise self._as_number(side, enum, other.span.text)
            else:
                self._require_number(side, place, f"`{node.op}`")

    def _beside(self, node: tree.Expression, enum: str, subject: str, place: Surroundings) -> None:
        """An expression that stands where a label of this enum is expected."""
        labels = self.enums[enum]
        if isinstance(node, tree.ListOf | tree.Conditional):
            for part in node.items if isinstance(node, tree.ListOf) else _cases(node):
                self._beside(part, enum, subject, place)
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

    def _test(self, node: tree.Node, place: Surroundings) -> None:
        enum = self._enum(node, place)
        if enum is not None and self.enums[enum].origin is not None:
            text, last = node.span.text, self.enums[enum][-1:]
            message = f"`{text}` is a label of {enum}, and every label counts as true"
            raise ModelError(message, node.span, hint=f'compare it: {text} == "{"".join(last)}"')

    def _require_order(self, node: tree.Node, place: Surroundings, user: str) -> None:
        enum = self._enum(node, place)
        if enum is not None and not self.enums[enum].ordered:
            raise _no_order(node, user, enum, self.enums[enum])

    def _require_number(self, node: tree.Node, place: Surroundings, user: str) -> None:
        """A label computes as its position, which a dose of 0, 10 or 50 must not pass for."""
        self._require_order(node, place, user)
        enum = self._enum(node, place)
        if enum is not None and self.enums[enum].has_values and node not in self._in_index:
            raise self._as_number(node, enum)

    def _as_number(self, side: tree.Node, enum: str, beside: str = "") -> ModelError:
        text, labels = side.span.text, self.enums[enum]
        example = beside if labels.number(beside) else labels[-1]
        return ModelError(
            f"`{text}` holds labels of {enum}, so this would use their positions, not their values",
            side.span,
            [f"the labels are {labels.listing()}"],
            f"for its values, declare it without `: {enum}`; for its positions, write "
            f'(1..size({enum}))[{text}]; or compare it, as in ({text} == "{example}")',
        )

    def _enum(self, node: tree.Node, place: Surroundings) -> str | None:
        kind = self.kinds.of(node, place) if isinstance(node, tree.Expression) else None
        return kind if kind in self.enums else None

    def _is_bare_label(self, node: tree.Node, place: Surroundings) -> bool:
        """Whether it is a label with no enum's name before it."""
        if isinstance(node, tree.Name):
            known = (place.names, place.symbols.names, self.enums)
            return not any(node.name in names for names in known)
        return isinstance(node, tree.Label) and node.enum is None


def literal(node: tree.Node) -> str | None:
    """A number as it is written in the model, spelt as a label would be."""
    if isinstance(node, tree.Unary) and node.op == "-" and isinstance(node.operand, tree.Number):
        return as_text(-node.operand.value)
    return as_text(node.value) if isinstance(node, tree.Number) else None


def numeral_label(node: tree.Node, labels: Labels, enum: str, subject: str) -> int | None:
    """The label that a number beside labels means; None if it is a position, or no number.

    Where labels are numerals it could be either. So a model must quote it, and an option or a
    question means the label, which is what the table prints.
    """
    text = literal(node)
    if text in ("true", "false"):
        same = [x for x in labels if BOOLEANS.get(x.lower()) == BOOLEANS[text]]
        if len(same) == 1:
            return labels.number(same[0])
    if text is None or not labels.has_numerals:
        return None
    text = node.span.text if labels.number(node.span.text) else text
    notes = [f"the labels are {labels.listing()}"]
    if not node.span.source.asked:
        example = text if labels.number(text) else labels[0]
        raise ModelError(
            f"{text} beside `{subject}` could be a label of {enum} or a position among them",
            node.span,
            notes,
            f'write the label in quotes, as in "{example}"',
        )
    if not labels.number(text):
        hint = suggestion(text, labels)
        raise ModelError(f"{text} is not a label of {enum}", node.span, notes, hint)
    return labels.number(text)


def require_same_labels(
    node: tree.Node, own: str, labels: Labels, expected: str, others: Labels
) -> None:
    """Two enums meet by number, which means nothing if the data numbered them differently."""
    numbered_alike = all(a == b for a, b in zip(labels, others))
    if own != expected and not numbered_alike and not (labels.declared and others.declared):
        raise ModelError(
            f"`{node.span.text}` is a label of {own}, but one of {expected} is needed here",
            node.span,
            [f"{own} has {labels.listing()}", f"{expected} has {others.listing()}"],
            "if they name the same things, declare both inputs with one enum",
        )


def _no_order(node: tree.Node, user: str, enum: str, labels: Labels) -> ModelError:
    subject = f"{user} needs an order, but `{node.span.text}` holds labels of {enum}"
    by_value = Labels.found(labels, enum)
    if by_value.ordered:
        return ModelError(
            f"{subject}, which do not stand in the order of their values",
            node.span,
            [f"they are {labels.listing()}; in a prediction, new labels follow the fitted ones"],
            f"for its values, declare it without `: {enum}`; "
            f"or list them all in their order before fitting: {enum_line(enum, by_value)}",
        )
    return ModelError(
        f"{subject}, which have none",
        node.span,
        [f"they come from {labels.origin}, where nothing says what their order is"],
        f"list them in their order: {enum_line(enum, labels)}",
    )


def enum_line(enum: str, labels: Labels) -> str:
    written = [label if label.isidentifier() else f'"{label}"' for label in labels[:_LISTED]]
    return f"enum {enum} = {{{', '.join(written)}{', ...' * (len(labels) > _LISTED)}}}"


def _statements(symbols: SymbolTable) -> list[Entry]:
    local = [e for named in symbols.locals.values() for es in named.values() for e in es]
    return [*symbols.entries, *local]


def _text(node: tree.Node) -> str:
    return node.name if isinstance(node, tree.Name) else getattr(node, "label", "")


def _cases(node: tree.Expression) -> Iterator[tree.Expression]:
    """What `a if test else b` chooses between."""
    while isinstance(node, tree.Conditional):
        yield from _cases(node.then)
        node = node.otherwise
    yield node
