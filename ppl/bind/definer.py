"""From the statements about a group of variables to their tables."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.bind.block_scopes import Blocks
from ppl.bind.bound import Bound, ComputedObservation, Observation
from ppl.bind.scope import Scope, Value, describe, fixed, numeric
from ppl.bind.stored import Stored, hull, require_size
from ppl.bind.targets import Placed, Target
from ppl.distributions.combinators import Censored, Following
from ppl.distributions.law import Distribution, Law
from ppl.errors import DataError, InferenceError, ModelError, suggestion
from ppl.graph.symbol_table import Entry
from ppl.ir.algebra import conjuncts
from ppl.ir.arrays import Array, element_of
from ppl.ir.expr import Bounds, Expr, cell, data
from ppl.ir.frames import Frame, number
from ppl.ir.maths import MINUS_INF, clamp, equal, wall
from ppl.ir.statements import Origin, Random, Table
from ppl.syntax import tree
from ppl.variables import Axis


@dataclass(eq=False)
class Part:
    """One statement about a variable, as far as it has been worked out."""

    entry: Entry
    scope: Scope
    target: Target
    value: Value | None = None


class Definer:
    """Defines one variable. A group's definers advance in step, since each may read the others."""

    def __init__(self, name: str, blocks: Blocks, bound: Bound, given: Stored | None) -> None:
        self.name, self.blocks, self.bound, self.given = name, blocks, bound, given
        self.evaluator, self.builder = blocks.evaluator, bound.builder
        entries = blocks.symbols.about[name]
        declared = (getattr(entry.node, "enum", None) for entry in entries)
        self.enum = next(filter(None, (given.enum if given else None, *declared)), None)
        self.parts: list[Part] = []
        for entry in entries:
            self._begin(entry)
            scope = blocks.scope(entry.context)
            if scope.frame.count and entry.target is not None:
                self.parts.append(Part(entry, scope, Target(entry.target, scope, self.evaluator)))

    def _begin(self, entry: Entry) -> None:
        self.builder.origin = Origin(self.name, entry.node.span)

    def _of(self, *kinds: type) -> list[Part]:
        return [part for part in self.parts if isinstance(part.entry.node, kinds)]

    def evaluate(self, part: Part) -> Value:
        if part.value is None:
            self._begin(part.entry)
            node, written = part.entry.node, part.entry.value
            if isinstance(node, tree.Observe | tree.Do) and self.enum is not None:
                part.value = self._label(written)
            if part.value is None:
                part.value = self.evaluator.value(written, part.scope)
            if isinstance(node, tree.Sample) != isinstance(part.value, Distribution):
                raise self._wrong_sign(part)
        return part.value

    def _label(self, written: tree.Expression) -> Expr | None:
        """A value is first read as a label of the variable's own enum."""
        labels = self.evaluator.enums[self.enum or ""]
        text = (
            getattr(written, "label", None) or getattr(written, "name", None) or written.span.text
        )
        if number := labels.number(text):
            return data(number)
        if isinstance(written, tree.Name | tree.Label) and text not in self.blocks.symbols.names:
            hint = suggestion(text, labels) or f"its labels are {labels.listing()}"
            raise ModelError(f"`{text}` is not a value of `{self.name}`", written.span, hint=hint)
        return None

    def _wrong_sign(self, part: Part) -> ModelError:
        left, right = part.target.node.span.text, part.entry.value.span
        if isinstance(part.entry.node, tree.Sample):
            found = describe(part.value, part.scope.frame)
            hint = f"for a value that is computed, write {left} = {right.text}"
            return ModelError(f"`~` needs a distribution, but this is {found}", right, hint=hint)
        hint = f"a random variable is written with ~: {left} ~ {right.text}"
        return ModelError("`=` needs a value, but this is a distribution", right, hint=hint)

    def axes(self) -> tuple[Axis, ...]:
        """As declared; else out to the largest defined index."""
        if self.given is not None:
            return self.given.axes
        found: list[Axis] = []
        for part in self._of(tree.Sample, tree.Assign):
            named = [self._axis_of(item.node, part) for item in part.target.subscripts]
            for place, axis in enumerate(part.target.axes(part.value, named)):
                old = found[place] if place < len(found) else axis
                source = old if old.labels or (old.name and not axis.labels) else axis
                found[place : place + 1] = [
                    dataclasses.replace(source, size=max(old.size, axis.size))
                ]
        fitted = [a if len(a.labels or ()) >= a.size else Axis(a.size, a.name) for a in found]
        return tuple(fitted) if self.parts else (Axis(0),)

    def _axis_of(self, index: tree.Expression, part: Part) -> Axis | None:
        """The enum or size that an index runs over."""
        enums, text = self.evaluator.enums, getattr(index, "name", None)
        over = next((f.over for f in part.entry.loops[::-1] if f.name == text), index)
        name = getattr(over.last if isinstance(over, tree.Range) else over, "name", None)
        if over is index and name not in enums and not isinstance(index, tree.Range):
            label = getattr(index, "label", None if text in self.blocks.symbols.names else text)
            name = getattr(index, "enum", None) or next(
                (e for e in enums if enums[e].number(label or "")), None
            )
        return Axis(0, name, enums.get(name)) if name else None

    def lay_out(self, axes: tuple[Axis, ...], drawn: bool) -> Stored:
        """Settle which elements exist and which are known, before any definition reads them."""
        size = require_size(self.name, tuple(a.size for a in axes), self.builder.origin.span)
        stored = Stored(
            self.name,
            axes,
            self.builder.cells,
            np.full(size, np.nan),
            np.zeros(size, bool),
            self.enum,
        )
        if self.given is not None:
            stored.known, stored.defined = self.given.known.copy(), self.given.defined.copy()
            stored.supplied, stored.row_lengths = self.given.supplied, self.given.row_lengths
        self.stored, self.random = stored, np.zeros(size, bool)
        self.placed: dict[Part, Placed] = {}
        owner = np.full(size, -1, np.int32)
        defining = self._of(tree.Sample, tree.Assign)
        for count, part in enumerate(defining):
            self._begin(part.entry)
            placed = self.placed[part] = part.target.place(stored)
            self._claim(owner, count, defining, placed)
            self.random[placed.offsets] = isinstance(part.entry.node, tree.Sample)
        clash = (owner >= 0) & ~self.random & stored.defined
        if clash.any():
            element, node = (
                stored.element_name(int(np.argmax(clash))),
                defining[owner[clash][0]].entry.node,
            )
            hint = "to observe a computed value, give it noise with `~`, or use `condition`"
            raise ModelError(
                f"`{element}` is both supplied as data and defined by `=`", node.span, hint=hint
            )
        stored.defined |= owner >= 0
        if drawn:
            stored.known[self.random] = np.nan
        self._intervene()
        self.conditions = self._observe()
        return stored

    def _claim(self, owner: np.ndarray, count: int, parts: Sequence[Part], placed: Placed) -> None:
        offsets = placed.offsets
        taken = owner[offsets] >= 0
        if len(offsets) > 1:
            taken |= np.bincount(offsets)[offsets] > 1
        if taken.any():
            row, node = int(np.argmax(taken)), parts[count].entry.node
            earlier, element = owner[offsets[row]], self.stored.element_name(offsets[row])
            notes = [f"it is also defined on line {parts[earlier].entry.node.span.line}"]
            hint = "each element has one definition"
            if earlier < 0:
                notes, hint = (
                    ["the loop defines it again on each pass"],
                    "index it by the loop's variable",
                )
            raise ModelError(f"`{element}` is defined twice", node.span, notes, hint)
        owner[offsets] = count

    def _existing(self, part: Part) -> Placed:
        self._begin(part.entry)
        placed = part.target.place(self.stored)
        exists = self.stored.defined[placed.offsets] | (self.given is not None)
        if not exists.all():
            element = self.stored.element_name(placed.offsets[np.argmin(exists)])
            raise ModelError(f"`{element}` is never defined", part.target.node.span)
        return placed

    def _intervene(self) -> None:
        """A later `do` on an element replaces an earlier one, and both replace its definition."""
        self.set = np.zeros(len(self.random), bool)
        for part in self._of(tree.Do)[::-1]:
            placed = self._existing(part)
            self.placed[part] = placed.subset(~self.set[placed.offsets])
            self.set[placed.offsets] = True
        self.stored.known[self.set], self.stored.defined[self.set] = np.nan, True
        self.random &= ~self.set
        for part in self._of(tree.Sample, tree.Assign):
            placed = self.placed[part]
            self.placed[part] = placed.subset(~self.set[placed.offsets])

    def _observe(self) -> list[tuple[Part, Placed, Expr]]:
        """Evidence on random elements makes them known; on computed ones it is a condition."""
        conditions, stored = [], self.stored
        sources: dict[Any, np.ndarray] = {}
        for part in self._of(tree.Observe):
            value, span = numeric(self.evaluate(part), part.entry.value), part.entry.node.span
            part.target.require_fit(stored, value, part.entry.value)
            placed = self._existing(part)
            seen = element_of(value, part.scope.frame, placed.frame, placed.indices)
            hint = "to tie two random variables, use `condition`"
            values = fixed(seen, part.entry.value, "an observed value", hint).column(
                placed.frame.count
            )
            if self.set[placed.offsets].any():
                raise ModelError(f"`{self.name}` is both observed and set by `do`", span)
            if not self._of(tree.Sample, tree.Assign):
                hint = f"supply it as data, as in --set {self.name}=..."
                raise ModelError(
                    f"`{self.name}` is an input, so it cannot be observed", span, hint=hint
                )
            random = self.random[placed.offsets]
            # An option overrides the file; within one source, evidence must agree.
            earlier = sources.setdefault(span.source.name, np.full(len(self.random), np.nan))
            offsets, before = placed.offsets[random], earlier[placed.offsets[random]]
            earlier[offsets] = values[random]
            clash = (np.abs(before - values[random]) > 0) | (earlier[offsets] != values[random])
            if clash.any():
                element = stored.element_name(offsets[np.argmax(clash)])
                raise InferenceError(
                    f"the evidence is impossible: `{element}` is observed with two values", span
                )
            stored.learn(offsets, values[random])
            if not random.all():
                conditions.append((part, placed.subset(~random), data(values[~random])))
        return conditions

    def definitions(self) -> list[Part]:
        return self._of(tree.Do, tree.Assign, tree.Sample)

    def define(self, part: Part) -> None:
        value, placed = self.evaluate(part), self.placed[part]
        self._begin(part.entry)
        part.target.require_fit(self.stored, value, part.entry.value)
        if not placed.frame.count:
            return
        if isinstance(value, Distribution):
            self._sample(part, value, placed)
            return
        values = element_of(
            numeric(value, part.entry.value), part.scope.frame, placed.frame, placed.indices
        )
        if values.is_data:
            self._require_number(part, placed, values)
            self.stored.learn(placed.offsets, values.value)
        else:
            self._compute(placed, values)

    def _require_number(self, part: Part, placed: Placed, values: Expr) -> None:
        placed.frame.require(
            data(~np.isnan(values.value)),
            part.entry.value.span,
            lambda k: f"`{self.stored.element_name(int(k))}` is not a number",
            [data(placed.offsets)],
            "look for the log or square root of a negative number, or 0 / 0",
        )

    def _compute(self, placed: Placed, values: Expr) -> None:
        target = self.stored.first + placed.offsets
        self.builder.definitions.append(Table(len(target), values, self.builder.origin, target))
        self.bound.use(placed.frame.rows, target)
        self.stored.bounds = hull(self.stored.bounds, values.bounds)

    def _sample(self, part: Part, d: Distribution, placed: Placed) -> None:
        stored, frame, span = self.stored, part.scope.frame, part.entry.node.span
        own: Any = None
        if d.joint:
            own = part.target.view(stored, lambda at, indices: stored.read(at, indices, span))
            own = Array(frame, own.sizes(frame), own.element) if isinstance(own, Array) else own
        seen = ~np.isnan(stored.known[placed.offsets])
        if isinstance(own, Array):
            own.partly_known = bool(seen.any())
            sizes = np.bincount(placed.frame.rows.within(frame.rows), minlength=frame.count)
            whole = np.prod([size.column(frame.count) for size in own.shape], 0)
            if ((sizes > 0) & (sizes < whole)).any():
                message = f"`{self.name}` is drawn as a whole, so `do` must set all of it"
                raise ModelError(message, span, hint="to condition on one element, observe it")
        for rows, handle in ((seen, self._observed), (~seen, self._unobserved)):
            if rows.any():
                some = placed.subset(rows)
                law = d.at(some.frame, some.indices, own)
                group = some.frame.rows.within(frame.rows)
                if law.width > 1 and np.isin(np.bincount(group), (0, law.width), invert=True).any():
                    message = f"`{self.name}` must be observed as a whole, or not at all"
                    raise ModelError(message, span)
                stored.boolean = law.boolean
                handle(part, some, law, d.joint)

    def _observed(self, part: Part, placed: Placed, law: Law, joint: bool) -> None:
        stored = self.stored
        stored.note(placed.frame, placed.offsets)

        def name(offset: float) -> str:
            return stored.element_name(int(offset))

        x, group = (
            data(stored.known[placed.offsets]),
            placed.frame.rows.within(part.scope.frame.rows),
        )
        table = observation(part.entry, placed.frame, law, x, name, placed.offsets)
        self.bound.use(placed.frame.rows)
        masses = law.masses(x, table.count)
        self.bound.observations.append(
            Observation(
                table, placed.offsets, law.discrete, joint, group, masses, law.geometry, law.width
            )
        )

    def _unobserved(self, part: Part, placed: Placed, law: Law, joint: bool) -> None:
        frame, span, stored = placed.frame, part.entry.node.span, self.stored
        if isinstance(law, Censored) and not law.discrete:
            hidden = self._random(frame, self.builder.cells.allocate(frame.count), law.base)
            self._compute(placed, clamp(hidden.value, law.lower, law.upper))
            return
        if law.mixed:
            message = (
                f"`{self.name}` is unobserved, and its cases are of different "
                "kinds, such as masses and densities"
            )
            hint = "draw each case as its own variable, and choose between them with `=`"
            raise ModelError(message, span, hint=hint)
        if self.enum is not None:
            count = len(self.evaluator.enums[self.enum])
            if not law.discrete or law.lower.low < 1 or law.upper.high > count:
                found = f"from {number(law.lower.low)} to {number(law.upper.high)}"
                message = (
                    f"{self.enum} has {count} labels, but this distribution gives values {found}"
                )
                raise ModelError(message, part.entry.value.span)
        random = self._random(frame, stored.first + placed.offsets, law)
        if law.geometry == "simplex":
            stored.note_simplexes(placed.offsets.reshape(-1, law.width))
        stored.bounds = hull(stored.bounds, random.value.bounds)
        if isinstance(law, Following) and not law.alike:
            origin = Origin(self.name, span, frame.rows, "order")
            self.bound.constraints.append(
                Table(frame.count, wall(law.before <= cell(random.target)), origin)
            )

    def _random(self, frame: Frame, target: np.ndarray, law: Law) -> Random:
        x = cell(target, support_bounds(law))
        random = Random(
            target,
            Origin(self.name, self.builder.origin.span, frame.rows, "prior"),
            x,
            law.density(x),
            law.lower,
            law.upper,
            law.draw() if law.proper else None,
            law.discrete,
            law.geometry,
            law.width,
            law.location_scale,
            law.moments(),
        )
        self.bound.randoms.append(random)
        self.bound.use(frame.rows, target)
        return random

    def finish(self) -> None:
        for part, placed, values in self.conditions:
            steps = np.unravel_index(placed.offsets, self.stored.shape) if self.stored.axes else ()
            found = self.stored.read(
                placed.frame, [data(i + 1) for i in steps], part.entry.node.span
            )
            table = condition(part.entry, placed.frame, equal(found, values))
            self.bound.constraints.append(table)
            self.bound.computed_observations.append(
                ComputedObservation(self.name, table, placed.offsets, values.column(table.count))
            )


def support_bounds(law: Law) -> Bounds:
    """A continuous variable does not sit on its bounds."""
    low, high = law.lower.low, law.upper.high
    if law.discrete or law.geometry == "correlation":
        return low, high, law.discrete
    inward = [
        end if math.isinf(end) else math.nextafter(end, other)
        for end, other in ((low, high), (high, low))
    ]
    return inward[0], inward[1], False


def observation(
    entry: Entry, frame: Frame, law: Law, x: Expr, name: Callable[[float], str], offsets: np.ndarray
) -> Table:
    span, written = entry.node.span, entry.value.span.text
    for holds in conjuncts(law.contains(x)):
        if holds.is_data:
            frame.require(
                holds & data(np.isfinite(x.value)),
                span,
                lambda k, value: (
                    f"`{name(k)}` is {number(value)}, which is impossible under {written}"
                ),
                [data(offsets), x],
                _support_hint(law),
                DataError,
            )
    density = law.density(x)
    if density.is_data:
        frame.require(
            density > MINUS_INF,
            span,
            lambda k, value: (
                f"the evidence is impossible: `{name(k)}` is {number(value)}, "
                "which has zero probability"
            ),
            [data(offsets), x],
            kind=InferenceError,
        )
    return Table(
        frame.count, density, Origin(frame.builder.origin.name, span, frame.rows, "observation")
    )


def _support_hint(law: Law) -> str | None:
    if any(end.varying or not end.is_data for end in (law.lower, law.upper)):
        return None
    kind = "whole numbers" if law.discrete else "numbers"
    if law.lower.value == -math.inf and law.upper.value == math.inf:
        return f"it gives finite {kind}"
    if law.upper.value == math.inf:
        least = number(law.lower.value)
        return f"it gives finite {kind} " + (f"from {least}" if law.discrete else f"above {least}")
    return f"it gives {kind} from {number(law.lower.value)} to {number(law.upper.value)}"


def condition(entry: Entry, frame: Frame, holds: Expr) -> Table:
    span = entry.node.span
    if holds.is_data:
        message = "the evidence is impossible: this can never hold, so it has zero probability"
        frame.require(holds, span, lambda: message, kind=InferenceError)
    return Table(frame.count, wall(holds), Origin(span.text, span, frame.rows, "condition"))
