"""Which elements a variable has, which statement defines each, and which of them are known.

This is settled before any definition is built, since a definition may read the variable itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.bind.block_scopes import Blocks
from ppl.bind.bound import Bound
from ppl.bind.inferred_axes import enclosing_axes, named_axis
from ppl.bind.scope import Scope, Value, describe, fixed, numeric
from ppl.bind.stored import Stored, require_size
from ppl.bind.targets import Placed, Target
from ppl.distributions.law import Distribution
from ppl.errors import InferenceError, ModelError, suggestion
from ppl.graph.symbol_table import Entry
from ppl.ir.arrays import element_of
from ppl.ir.consecutive import assign, is_increasing, selected
from ppl.ir.expr import Expr, data
from ppl.ir.statements import Origin
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree
from ppl.variables import Axis

NO_STATEMENT = -1


@dataclass(eq=False)
class Part:
    """One statement about a variable, as far as it has been worked out."""

    entry: Entry
    scope: Scope
    target: Target
    value: Value | None = None  # of its right side


class PendingCondition(NamedTuple):
    """`observe` on elements that `=` defines, which waits until they are defined."""

    part: Part
    placed: Placed
    values: Expr


class ElementLayout:
    """One variable's statements. `given` holds its declared shape and its data, if it has any."""

    # These are set by `lay_out`. The masks are flat, with an entry for each element.
    stored: Stored
    random: np.ndarray  # defined by `~`, observed or not
    intervened: np.ndarray  # set by `do`
    placed: dict[Part, Placed]  # the elements that are left to each definition
    conditions: list[PendingCondition]

    def __init__(self, name: str, blocks: Blocks, bound: Bound, given: Stored | None) -> None:
        self.name = name
        self.blocks = blocks
        self.bound = bound
        self.given = given
        self.evaluator = blocks.evaluator
        self.builder = bound.builder
        entries = blocks.symbols.about[name]
        declared = (getattr(source, "enum", None) for source in (given, *(e.node for e in entries)))
        self.enum: str | None = next(filter(None, declared), None)
        self.parts: list[Part] = []
        for entry in entries:
            self._begin(entry)
            scope = blocks.scope(entry.context)
            if scope.frame.count and entry.target is not None:
                self.parts.append(Part(entry, scope, self._target(entry.target, scope)))

    def _target(self, node: tree.Expression, scope: Scope) -> Target:
        return Target(node, scope, self.evaluator)

    def _blank(self, axes: tuple[Axis, ...]) -> Stored:
        return Stored.blank(self.name, axes, self.builder.cells)

    def _begin(self, entry: Entry) -> None:
        """What is built from here on belongs to this statement."""
        self.builder.origin = Origin(self.name, entry.node.span)

    def _parts_of(self, *kinds: type) -> list[Part]:
        return [part for part in self.parts if isinstance(part.entry.node, kinds)]

    def evaluate(self, part: Part) -> Value:
        """The statement's right side, which is worked out once."""
        if part.value is None:
            entry = part.entry
            self._begin(entry)
            if isinstance(entry.node, tree.Observe | tree.Do) and self.enum is not None:
                part.value = self._as_label(entry.value, self.enum)
            if part.value is None:
                part.value = self.evaluator.value(entry.value, part.scope)
            if isinstance(entry.node, tree.Sample) != isinstance(part.value, Distribution):
                raise _wrong_sign(part)
        return part.value

    def _as_label(self, written: tree.Expression, enum: str) -> Expr | None:
        """A value is first read as a label of the variable's own enum."""
        labels = self.evaluator.enums[enum]
        text = getattr(written, "label", None) or getattr(written, "name", written.span.text)
        if number := labels.number(text):
            return data(number)
        if isinstance(written, tree.Name | tree.Label) and text not in self.blocks.symbols.names:
            hint = suggestion(text, labels) or f"its labels are {labels.listing()}"
            raise ModelError(f"`{text}` is not a value of `{self.name}`", written.span, hint=hint)
        return None

    def axes(self) -> tuple[Axis, ...]:
        """As declared; else out to the largest defined index."""
        if self.given is not None:
            return self.given.axes
        if not self.parts:  # every loop over it is empty
            return (Axis(0),)
        return enclosing_axes(map(self._axes_of, self._parts_of(tree.Sample, tree.Assign)))

    def _axes_of(self, part: Part) -> list[Axis]:
        named = [
            named_axis(subscript.node, part.entry, self.blocks.symbols, self.evaluator.enums)
            for subscript in part.target.subscripts
        ]
        return part.target.axes(part.value, named)

    def lay_out(self, axes: tuple[Axis, ...], drawn: bool) -> Stored:
        """With `drawn`, the data of elements that `~` defines are set aside."""
        size = require_size(self.name, tuple(a.size for a in axes), self.builder.origin.span)
        stored = self.stored = self._blank(axes) if self.given is None else self.given.to_define()
        stored.enum = self.enum
        self.random = np.zeros(size, bool)
        self._place_definitions()
        if drawn:
            stored.forget(self.random)
        self._intervene()
        self._observe()
        return stored

    def _place_definitions(self) -> None:
        stored = self.stored
        parts = self._parts_of(tree.Sample, tree.Assign)
        narrowest = np.min_scalar_type(NO_STATEMENT - len(parts))
        defined_by = np.full(len(self.random), NO_STATEMENT, narrowest)  # an index into `parts`
        self.placed = {}
        for number, part in enumerate(parts):
            self._begin(part.entry)
            self.placed[part] = part.target.place(stored)
            offsets = self.placed[part].offsets
            self._require_one_definition(part, offsets, defined_by, parts)
            assign(defined_by, offsets, number)
            assign(self.random, offsets, isinstance(part.entry.node, tree.Sample))
        has_definition = defined_by != NO_STATEMENT
        clashes = has_definition & ~self.random & stored.defined
        if clashes.any():
            offset = int(np.argmax(clashes))
            raise ModelError(
                f"`{stored.element_name(offset)}` is both supplied as data and defined by `=`",
                parts[defined_by[offset]].entry.node.span,
                hint="to observe a computed value, give it noise with `~`, or use `condition`",
            )
        stored.defined |= has_definition

    def _require_one_definition(
        self, part: Part, offsets: np.ndarray, defined_by: np.ndarray, parts: Sequence[Part]
    ) -> None:
        repeats = selected(defined_by, offsets) != NO_STATEMENT
        if not is_increasing(offsets):
            repeats |= np.bincount(offsets)[offsets] > 1
        if not repeats.any():
            return
        offset = offsets[np.argmax(repeats)]
        if defined_by[offset] == NO_STATEMENT:
            note = "the loop defines it again on each pass"
            hint = "index it by the loop's variable"
        else:
            note = f"it is also defined on line {parts[defined_by[offset]].entry.node.span.line}"
            hint = "each element has one definition"
        message = f"`{self.stored.element_name(offset)}` is defined twice"
        raise ModelError(message, part.entry.node.span, [note], hint)

    def _existing_elements(self, part: Part) -> Placed:
        """Those that a `do` or an `observe` speaks of."""
        self._begin(part.entry)
        placed = part.target.place(self.stored)
        exists = self.stored.defined[placed.offsets]
        if self.given is None and not exists.all():
            element = self.stored.element_name(placed.offsets[np.argmin(exists)])
            raise ModelError(f"`{element}` is never defined", part.target.node.span)
        return placed

    def _intervene(self) -> None:
        """A later `do` on an element replaces an earlier one, and both replace its definition."""
        self.intervened = np.zeros(len(self.random), bool)
        for part in reversed(self._parts_of(tree.Do)):
            placed = self._existing_elements(part)
            self.placed[part] = placed.subset(~self.intervened[placed.offsets])
            self.intervened[placed.offsets] = True
        if not self.intervened.any():
            return
        self.stored.forget(self.intervened)
        self.stored.defined[self.intervened] = True
        self.random &= ~self.intervened
        for part in self._parts_of(tree.Sample, tree.Assign):
            placed = self.placed[part]
            self.placed[part] = placed.subset(~selected(self.intervened, placed.offsets))

    def _observe(self) -> None:
        """Evidence on random elements makes them known; on computed ones it is a condition."""
        self.conditions = []
        # An option overrides the file; within one source, evidence must agree.
        by_source: dict[str, np.ndarray] = {}
        for part in self._parts_of(tree.Observe):
            placed, values = self._observed_values(part)
            is_random = self.random[placed.offsets]
            source = part.entry.node.span.source.name
            seen = by_source.setdefault(source, np.full(len(self.random), np.nan))
            self._learn(part, placed.offsets[is_random], values[is_random], seen)
            if not is_random.all():
                computed = placed.subset(~is_random)
                self.conditions.append(PendingCondition(part, computed, data(values[~is_random])))

    def _observed_values(self, part: Part) -> tuple[Placed, np.ndarray]:
        written = part.entry.value
        span = part.entry.node.span
        value = numeric(self.evaluate(part), written)
        part.target.require_fit(self.stored, value, written)
        placed = self._existing_elements(part)
        elements = element_of(value, part.scope.frame, placed.frame, placed.indices)
        fixed(
            elements, written, "an observed value", "to tie two random variables, use `condition`"
        )
        if self.intervened[placed.offsets].any():
            raise ModelError(f"`{self.name}` is both observed and set by `do`", span)
        if not self._parts_of(tree.Sample, tree.Assign):
            hint = f"supply it as data, as in --set {self.name}=..."
            message = f"`{self.name}` is an input, so it cannot be observed"
            raise ModelError(message, span, hint=hint)
        return placed, elements.column(placed.frame.count)

    def _learn(self, part: Part, offsets: np.ndarray, values: np.ndarray, seen: np.ndarray) -> None:
        """`seen` holds the values that earlier statements of this source observed, or NaN."""
        contradicts_earlier = np.abs(seen[offsets] - values) > 0
        seen[offsets] = values
        contradicts_itself = seen[offsets] != values
        clashes = contradicts_earlier | contradicts_itself
        if clashes.any():
            element = self.stored.element_name(offsets[np.argmax(clashes)])
            message = f"the evidence is impossible: `{element}` is observed with two values"
            raise InferenceError(message, part.entry.node.span)
        self.stored.learn(offsets, values)


def _wrong_sign(part: Part) -> ModelError:
    """For `~` with a number on its right, or `=` with a distribution."""
    left = part.target.node.span.text
    right = part.entry.value.span
    if isinstance(part.entry.node, tree.Sample):
        message = f"`~` needs a distribution, but this is {describe(part.value, part.scope.frame)}"
        hint = f"for a value that is computed, write {left} = {right.text}"
    else:
        message = "`=` needs a value, but this is a distribution"
        hint = f"a random variable is written with ~: {left} ~ {right.text}"
    return ModelError(message, right, hint=hint)
