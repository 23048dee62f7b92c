"""Binding a program to data, variable by variable in the graph's order."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np

from ppl.bind.block_scopes import Blocks
from ppl.bind.bound import Bound
from ppl.bind.definer import Definer
from ppl.bind.enums import enum_labels
from ppl.bind.evaluator import Evaluator
from ppl.bind.evidence_tables import add_evidence
from ppl.bind.guards import drop_needless_number_checks
from ppl.bind.inputs import Inputs
from ppl.bind.missing_cells import blank_cells
from ppl.bind.name_checks import MISSING_CELL
from ppl.bind.pair_definer import PairDefiner
from ppl.bind.scope import Scope, Value, fixed, flattened
from ppl.bind.soundness import check_soundness
from ppl.bind.stored import Stored
from ppl.bind.ties import Ties
from ppl.bind.variable_binder import ParentFailed, VariableBinder
from ppl.bind.written_dates import require_days_beside_dates
from ppl.data import Dataset
from ppl.errors import DataError, Error, LimitError, raise_together
from ppl.graph.symbol_table import Entry, SymbolTable
from ppl.ir.expr import data
from ppl.ir.frames import Builder
from ppl.ir.statements import Origin
from ppl.syntax import tree


def _inquire(evaluator: Evaluator, node: tree.Inquiry, scope: Scope, model: Bound) -> Value:
    # It loads the passes, which a check of most models can skip.
    from ppl.bind.inner.inquiry import inquire

    return inquire(evaluator, node, scope, model)


class Binder(VariableBinder):
    """Builds a `Bound`, and afterwards still knows what each name of the program means.

    `groups` lists the variables, parents first; those that read each other share a group.
    With `drawn`, data that `~` defines are to be simulated, not observed.
    """

    forwards_only = False  # see `Bound`

    def __init__(
        self, symbols: SymbolTable, groups: Sequence[list[str]], dataset: Dataset, drawn: bool
    ) -> None:
        self.symbols = symbols
        self.groups = groups
        self.dataset = dataset
        self.drawn = drawn
        self.bound = Bound(Builder(), simulating=drawn, forwards_only=self.forwards_only)
        self.enums = enum_labels(symbols, dataset)
        inquire = partial(_inquire, model=self.bound)
        self.evaluator = Evaluator(symbols, self.enums, inquire, Ties(self.bound, set()))
        self._open_scopes()
        self._given: dict[str, Stored | None] = {}  # the data of variables that have statements
        super().__init__({name: group for group in groups for name in group})

    def _open_scopes(self) -> None:
        """Make whatever writes to the bound model."""
        self.builder = self.bound.builder
        self._halves: dict[str, PairDefiner] = {}
        self.top = Scope(self.builder.root(), {}, self._lookup, self._lookup_blanks)
        self.blocks = Blocks(self.symbols, self.evaluator, self.top)
        self.inputs = Inputs(self.evaluator.rules, self.dataset, self.bound, self.default)

    def branch(self, fitted: Bound | None = None) -> Self:
        """A binder for further expressions, which adds only to a branch of the bound model.

        Given the branch that a method ran on, it keeps clear of the cells that its answer needs.
        """
        other = copy.copy(self)
        other.bound = (fitted or self.bound).branch()
        inquire = partial(_inquire, model=other.bound)
        ties = Ties(other.bound, set(self.evaluator.ties.asking))
        other.evaluator = self.evaluator.branch(inquire, ties)
        other._open_scopes()
        other.inputs.sizes |= self.inputs.sizes
        other._started = set(self._started)
        other._failed = set(self._failed)
        return other

    def bind(self) -> Bound:
        """Independent faults are reported together."""
        errors: list[Error] = list(self._undeclared())
        for group in self.groups:
            if group[0] in self.symbols.about:
                with self._collecting(errors):
                    self.variable(group[0], None)
        for entry in self.symbols.entries:
            if entry.name is None:
                with self._collecting(errors):
                    self._evidence(entry)
        raise_together(errors)
        require_days_beside_dates(self.symbols, self.dataset)
        check_soundness(self.bound, self._has_recurrence)
        drop_needless_number_checks(self.bound)
        return self.bound

    @contextmanager
    def _collecting(self, errors: list[Error]) -> Iterator[None]:
        try:
            yield
        except LimitError:
            raise
        except Error as error:
            errors.append(error)
        except ParentFailed:
            pass
        except RecursionError:
            hint = "name some of its parts with `=`, or write it as a sum over an array"
            span = self.builder.origin.span
            raise LimitError("this is nested too deeply", span, hint=hint) from None

    def _undeclared(self) -> Iterator[Error]:
        """Data for a random variable that no `data` line declares would be ignored."""
        for name, entries in self.symbols.defined.items():
            if name in self.symbols.inputs or not self.symbols.is_random(name):
                continue
            if self.dataset.spellings([name]) <= self.symbols.inputs.keys():
                continue  # as when the column `u` is an input, and `U` is an unknown
            if (supplied := self.dataset.find(name)) is not None:
                declaration = f"data {name}[N]" if supplied.shape else f"data {name}"
                yield DataError(
                    f"`{name}` is supplied in {supplied.origin}, but is not declared as data",
                    entries[0].node.span,
                    hint=f"to observe it, add `{declaration}`; otherwise rename one",
                )

    def _evidence(self, entry: Entry) -> None:
        """A condition, a factor, or an observed function of data."""
        self.builder.origin = Origin((entry.target or entry.node).span.text, entry.node.span)
        scope = self.blocks.scope(entry.context)
        is_unobserved = self.drawn and entry.target is not None
        if scope.frame.count and not is_unobserved:
            add_evidence(self.bound, entry, scope, self.evaluator)

    def _lookup(self, node: tree.Name, scope: Scope) -> Value | None:
        if node.name not in self.symbols.names:
            return None
        return self.variable(node.name, node).value(scope.frame, node.span)

    def _lookup_blanks(self, node: tree.Name, scope: Scope) -> Value | None:
        name = node.name
        if name not in self.symbols.inputs:
            return None
        stored = self.variable(name, node)
        given = self._given.get(name, stored)  # before its statements filled any cell in
        if name not in self.symbols.defined:  # then only `do` did, which stands for other data
            given = stored
        if given is None:
            message = f"`missing` needs the shape of `{name}`, which is not supplied"
            raise DataError(message, node.span, hint=f"declare it, as in `data {name}[N]`")
        is_drawn = self.drawn and self.symbols.is_random(name)
        return blank_cells(given, is_drawn).value(scope.frame, node.span)

    def default(self, node: tree.Expression) -> np.ndarray:
        """The value of an input's default, in which NA is a missing cell unless it has a use."""
        is_label = any(labels.number(MISSING_CELL) for labels in self.enums.values())
        if is_label or MISSING_CELL in self.symbols.names:
            return self.numbers(node)
        return self.numbers(node, self.top.having({MISSING_CELL: lambda _: data(math.nan)}))

    def numbers(self, node: tree.Expression, scope: Scope | None = None) -> np.ndarray:
        """The value of an expression of data."""
        value = self.evaluator.numeric(node, scope or self.top)
        frame, elements, shape = flattened(value, self.top.frame)
        return fixed(elements, node, "this").column(frame.count).reshape(shape)

    def variable(self, name: str, reader: tree.Node | None) -> Stored:
        is_pending = name not in self.bound.variables and name not in self._failed
        if is_pending and (given := self._given.get(name)) is not None:
            return given  # a loop over its own size needs only the input
        return super().variable(name, reader)

    def _bind_group(self, group: list[str]) -> None:
        if group[0] in self.symbols.about:
            super()._bind_group(group)
        else:
            self.bound.variables[group[0]] = self.inputs.bind(group[0], optional=False, drawn=False)

    def _before_defining(self, group: list[str]) -> None:
        self._given |= {name: self._data_of(name) for name in group}

    def _data_of(self, name: str) -> Stored | None:
        """The declared shape and supplied values of a variable that also has statements."""
        symbols = self.symbols
        if name not in symbols.inputs and name not in symbols.sizes:
            return None
        is_drawn = self.drawn and symbols.is_random(name)
        is_given_a_value = any(not isinstance(e.node, tree.Sample) for e in symbols.about[name])
        given = self.inputs.bind(name, optional=is_drawn or is_given_a_value, drawn=is_drawn)
        has_no_shape = name in symbols.inputs and symbols.inputs[name].shape is None
        has_no_values = given.supplied is None and not given.defined.any()
        if has_no_shape and has_no_values and name in symbols.defined:
            return None  # its statements give the shape
        return given

    def _definer(self, name: str) -> Definer:
        if any(entry.pair for entry in self.symbols.about[name]):
            return PairDefiner(name, self.blocks, self.bound, self._given[name], self._halves)
        return Definer(name, self.blocks, self.bound, self._given[name])
