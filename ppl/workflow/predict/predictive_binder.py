"""Binding a program that also reads the fit's variables, and the recorded values of its own."""

from __future__ import annotations

from collections.abc import Collection
from typing import Self

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Bound
from ppl.bind.problem import Problem
from ppl.bind.scope import Scope, Value
from ppl.bind.stored import Stored
from ppl.ir.arrays import Array, Indices
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import select
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree
from ppl.variables import Axis
from ppl.workflow.predict.reduction_rewrite import fitted_name

Pair = tuple[np.ndarray, np.ndarray]


def matching(before: Stored, after: Stored) -> Pair:
    """The offsets of the elements that both have: by label where there are labels."""
    sources = np.zeros(1, np.int64)
    targets = np.zeros(1, np.int64)
    for old, new in zip(before.axes, after.axes):
        if old.labels and new.labels:
            _, old_places, new_places = np.intersect1d(old.labels, new.labels, return_indices=True)
        else:
            old_places = new_places = np.arange(min(old.size, new.size))
        sources = np.add.outer(sources * old.size, old_places).ravel()
        targets = np.add.outer(targets * new.size, new_places).ravel()
    return sources, targets


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictiveProblem(Problem):
    fit: Binder
    fitted: Collection[str]  # variables and enums that are read as the fit had them
    recorded: Collection[str]  # outcomes whose readers see the data, not the draws
    drawn_reads: Collection[tree.Name]  # the reads of those, in queries, that do see the draws

    def binder(self) -> PredictiveBinder:
        return PredictiveBinder(self)


class ForwardBinder(Binder):
    """Of a model that no sampler will move in."""

    forwards_only = True

    @classmethod
    def like(cls, fit: Binder) -> Binder:
        """The fit's model, with its unknowns laid out as those of a prediction are."""
        if not any(each.has_cases for each in fit.bound.indirect):
            return fit
        binder = cls(fit.symbols, fit.groups, fit.dataset, fit.drawn)
        binder.evaluator.seed = fit.evaluator.seed
        binder.bind()
        return binder


class PredictiveBinder(ForwardBinder):
    """Binds `fitted x` to the fit's `x`, and reads of a series to its record."""

    def __init__(self, problem: PredictiveProblem) -> None:
        structure = problem.structure
        super().__init__(structure.symbols, structure.order, problem.dataset, problem.drawn)
        self.fit = problem.fit
        self.recorded = problem.recorded
        self.drawn_reads = problem.drawn_reads
        self.copied: list[Pair] = []  # cells of the fit, and those here that take their draws
        self._records: dict[str, Stored] = {}
        for name in problem.fitted:
            self.bound.variables[fitted_name(name)] = self._copy(name)

    def branch(self, fitted: Bound | None = None) -> Self:
        """A question to the result is about its draws, never about the record."""
        other = super().branch(fitted)
        other.recorded = ()
        return other

    def recoded(self, values: np.ndarray, enum: str | None) -> np.ndarray:
        """The fit's numbers for some labels, as the numbers that those labels have here."""
        if enum is None or enum not in self.fit.symbols.open_enums:
            return values
        places = {label: place for place, label in enumerate(self.labels(enum), 1)}
        codes = np.array([np.nan, *(places[label] for label in self.fit.enums[enum])])
        return codes[np.nan_to_num(values).astype(np.int64)]

    def labels(self, enum: str) -> tuple[str, ...]:
        """Those of the prediction, then any that only the fit had."""
        return tuple(dict.fromkeys([*self.enums[enum], *self.fit.enums[enum]]))

    def as_supplied(self, values: np.ndarray, enum: str | None) -> np.ndarray:
        """Values as data would give them: labels by their text."""
        if enum is None:
            return values
        labels = np.array([None, *self.labels(enum)], object)
        return labels[np.nan_to_num(values).astype(np.intp)]

    def _copy(self, name: str) -> Stored:
        """The fit's variable or enum, with its unknown elements in cells of this model."""
        cells = self.builder.cells
        if name in self.fit.enums:
            codes = self.recoded(np.arange(1.0, len(self.fit.enums[name]) + 1), name)
            return Stored(fitted_name(name), (Axis(len(codes)),), cells, codes, codes > 0)
        source = self.fit.variable(name, None)
        axes = tuple(map(self._widened, source.axes))
        size = int(np.prod([axis.size for axis in axes]))
        copy = Stored(fitted_name(name), axes, cells, np.full(size, np.nan), np.zeros(size, bool))
        copy.enum = source.enum
        copy.bounds = source.bounds
        copy.row_lengths = source.row_lengths
        before, after = matching(source, copy)
        copy.known[after] = self.recoded(source.known[before], source.enum)
        copy.defined[after] = source.defined[before]
        unknown = np.isnan(copy.known[after]) & copy.defined[after]
        if unknown.any():
            self.copied.append((source.first + before[unknown], copy.first + after[unknown]))
        return copy

    def _widened(self, axis: Axis) -> Axis:
        """With a place for each new label too."""
        if not axis.labels or axis.name not in self.fit.symbols.open_enums:
            return axis
        labels = self.labels(axis.name)
        return Axis(len(labels), axis.name, labels)

    def record(self, name: str) -> Stored:
        """The values that are supplied for an outcome."""
        if name not in self._records:
            self._records[name] = self.inputs.bind(name, optional=True, drawn=False)
        return self._records[name]

    def _lookup(self, node: tree.Name, scope: Scope) -> Value | None:
        is_recorded = node.name in self.recorded and node not in self.drawn_reads
        record = self.record(node.name) if is_recorded else None
        if record is None or not record.defined.any():
            return super()._lookup(node, scope)
        if record.defined.all():
            return record.value(scope.frame, node.span)
        return self._filled(record, node, scope)

    def _filled(self, record: Stored, node: tree.Name, scope: Scope) -> Array:
        """A record with the model's own draws in its gaps."""
        filler = record.known[record.defined][0]  # never taken, but it must be a valid index
        everywhere = np.ones(len(record.known), bool)
        filled = np.where(record.defined, record.known, filler)
        values = Stored(record.name, record.axes, record.cells, filled, everywhere)
        present = Stored(record.name, record.axes, record.cells, 1.0 * record.defined, everywhere)

        def element(at: Frame, indices: Indices) -> Expr:
            is_recorded = present.read(at, indices, node.span)
            value = values.read(at, indices, node.span)
            if is_recorded.equals(1):
                return value
            drawn = self.variable(node.name, node).read(at.branch(~is_recorded), indices, node.span)
            return select(is_recorded, value, drawn)

        shape = tuple(map(data, record.shape))
        return Array(
            scope.frame.top,
            shape,
            element,
            node.name,
            axes=record.axes,
            row_lengths=record.row_lengths,
        )
