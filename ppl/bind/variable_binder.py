"""Binding variables as they are first read. A program and an inner model both do it so."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.bind.block_scopes import Blocks
from ppl.bind.bound import Bound
from ppl.bind.definer import Definer
from ppl.bind.evaluator import Evaluator
from ppl.bind.recurrences import MAX_ATTEMPTS, Guess, better_guess, fold_if_known
from ppl.bind.soundness import may_owe_cycle_to_loops
from ppl.bind.stored import Stored
from ppl.errors import Error, ModelError, raise_together
from ppl.graph.symbol_table import Entry, SymbolTable
from ppl.ir.frames import Builder
from ppl.syntax import tree


class ParentFailed(Exception):
    """A variable cannot be bound because of a fault that is already reported."""


class VariableBinder:
    """`group_of` gives, for each variable, those that read each other and are bound with it.

    A subclass sets the attributes below, and supplies `_definer`.
    """

    symbols: SymbolTable
    bound: Bound
    builder: Builder
    evaluator: Evaluator
    blocks: Blocks
    drawn = False  # are data that `~` defines simulated, not observed?

    def __init__(self, group_of: Mapping[str, list[str]]) -> None:
        self.group_of = group_of
        self.random: dict[str, np.ndarray] = {}  # which elements of each variable `~` defines
        self._started: set[str] = set()
        self._failed: set[str] = set()
        self._has_recurrence = False

    def _definer(self, name: str) -> Definer:
        """A new one for each attempt."""
        raise NotImplementedError

    def _before_defining(self, group: list[str]) -> None:
        """A subclass binds here whatever must outlast an attempt that is undone."""

    def variable(self, name: str, reader: tree.Node | None) -> Stored:
        """A variable, which is bound when it is first read."""
        if name in self._failed:
            raise ParentFailed
        if name in self.bound.variables:
            return self.bound.variables[name]
        if name in self._started:
            message = f"`{name}` is needed here to work out its own size or indices"
            raise ModelError(message, reader.span if reader else None)
        group = self.group_of[name] if name in self.symbols.about else [name]
        self._started.update(group)
        origin = self.builder.origin
        try:
            with self.builder.outside_loops():
                self._bind_group(group)
        except (Error, ParentFailed):
            self._failed.update(group)
            raise
        self.builder.origin = origin
        return self.bound.variables[name]

    def _bind_group(self, group: list[str]) -> None:
        """Bind a group's statements, and again for as long as that teaches something.

        A recurrence such as `x[t] = f(x[t - 1])` reads `x` before its shape and range are known, so
        those are guessed. An attempt is undone if a guess proves wrong; if a sum that was built as
        a loop makes `x` seem to read itself; or if a comparison of `x` turns out to be able to tie.
        """
        recursive = self._recursive_statements(group)
        self._before_defining(group)
        first_definition = len(self.builder.definitions)
        lengths = list(map(len, self._growing_lists()))
        guesses: dict[str, Guess] = {}
        needs_exact_reads = False
        for attempt in range(MAX_ATTEMPTS):
            definers = list(map(self._definer, group))
            with self.builder.defining(bool(recursive), needs_exact_reads):
                faults = self._attempt(definers, recursive, guesses)
            added = self.builder.definitions[first_definition:]
            revisions = [better_guess(definer, attempt == 0, bool(faults)) for definer in definers]
            if any(revisions):
                for definer, revision in zip(definers, revisions):
                    stored = definer.stored
                    guesses[definer.name] = revision or Guess(stored.axes, stored.bounds)
            elif faults:
                break
            elif recursive and not needs_exact_reads and may_owe_cycle_to_loops(self.bound, added):
                needs_exact_reads = True
            elif not self.evaluator.ties.learn(group):
                break
            self._undo(group, lengths)
        else:
            message = f"the shape of `{group[0]}` depends on itself"
            raise ModelError(message, self.builder.origin.span)
        raise_together(faults)
        if recursive:
            fold_if_known(self.bound, definers, added)
        for definer in definers:
            definer.finish()
            self.random[definer.name] = definer.random

    def _recursive_statements(self, group: list[str]) -> set[Entry]:
        """Those that read the group itself. Its other parents are bound now, to outlast an undo."""
        reads = self._reads_of(group)
        recursive = {entry for entry, names in reads.items() if not names.isdisjoint(group)}
        if recursive:
            self._has_recurrence = True
            self._bind_parents(group)
        return recursive

    def _reads_of(self, group: list[str]) -> dict[Entry, set[str]]:
        return {
            entry: {read.name for read, _ in self.symbols.reads(entry)}
            for name in group
            for entry in self.symbols.about[name]
        }

    def _bind_parents(self, group: list[str]) -> None:
        parents = set().union(*self._reads_of(group).values()).difference(group)
        for name in sorted(parents & self.symbols.about.keys()):
            self.variable(name, None)

    def _growing_lists(self) -> tuple[list[Any], ...]:
        return (
            self.builder.definitions,
            self.builder.guards,
            self.builder.mixtures,
            self.builder.formulas,
            self.bound.randoms,
            self.bound.observations,
            self.bound.constraints,
            self.bound.cut_off,
            self.bound.indirect,
            self.bound.uses,
        )

    def _undo(self, group: list[str], lengths: Sequence[int]) -> None:
        """Forget an attempt, which began when the lists had these lengths."""
        for items, length in zip(self._growing_lists(), lengths):
            del items[length:]
        self.blocks.values.clear()
        for name in group:
            del self.bound.variables[name]

    def _attempt(
        self, definers: list[Definer], recursive: set[Entry], guesses: dict[str, Guess]
    ) -> list[Error]:
        """Lay the variables out, then define them, base cases first.

        Faults are returned, not raised, since a wrong guess may be their cause.
        """
        for definer in definers:
            for part in definer.definitions():
                if part.entry not in recursive:
                    definer.evaluate(part)
            guess = guesses.get(definer.name, Guess(definer.axes(), None))
            stored = definer.lay_out(guess.axes, self.drawn)
            stored.bounds = guess.bounds
            self.bound.variables[definer.name] = stored
        faults = []
        pending = [(definer, part) for definer in definers for part in definer.definitions()]
        for definer, part in sorted(pending, key=lambda pair: pair[1].entry in recursive):
            try:
                definer.define(part)
            except Error as error:
                faults.append(error)
            except ParentFailed:
                raise_together(faults)
                raise
        return faults
