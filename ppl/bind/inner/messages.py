"""What one slice passes to the next: a log density of its frontier, as numbers in cells.

For each setting of the discrete unknowns it is

    weight + sum_k coefficient_k statistic_k(x) - sum_i W_i (x_i + sum_(j > i) p_ij x_j + r_i)^2 / 2

Each of those numbers is a table whose rows read the row before. So a hidden Markov chain gives the
forward algorithm, a conjugate model running sums, and a Gaussian one the Kalman filter.

In a chain that mixes, the weight is log(odds) + scale, with the odds against the first setting.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field, replace
from typing import NamedTuple

import numpy as np

from ppl.bind.inner.inner_certificate import certify_message
from ppl.bind.inner.inner_integrals import completed_squares
from ppl.bind.inner.local_models import LocalForm, LocalModel
from ppl.bind.inner.mixing_chains import in_probabilities, mixes
from ppl.bind.inner.pairs import equal_lists, members_of_groups
from ppl.bind.inner.setting_grid import SettingGrid
from ppl.bind.inner.time_slices import NotSliced, TimeSlices
from ppl.bind.inner.unknowns import Unknown, Unsolved, among, blaming, index_of, size_of, values_of
from ppl.bind.inner.variable_elimination import MAX_SETTINGS, Solver
from ppl.distributions.conjugacy import Statistic
from ppl.ir.algebra import from_terms, monomial, terms
from ppl.ir.arrays import read, strides
from ppl.ir.expr import UNBOUNDED, Expr, data
from ppl.ir.frames import MAX_ROWS
from ppl.ir.maths import (
    HALF,
    MINUS_INF,
    ONE,
    ZERO,
    as_product,
    gauss,
    log,
    log1p,
    maximum,
    select,
    total,
    weigh,
)
from ppl.ir.ops import HUGE, TINY
from ppl.ir.schedule import MIN_FRONT_WIDTH
from ppl.ir.statements import Table
from ppl.ir.walk import substitute, take
from ppl.passes.full_conditionals import NotConjugate, statistics
from ppl.quick_dataclass import dataclass

MAX_JOINED_FORMS = 32  # of slices in one table; with more, running row by row is quicker
MAX_GAUSSIANS = 12  # in a frontier; its triangle of numbers grows as their square

_STATISTICS = {
    Statistic.X: lambda x: x,
    Statistic.SQUARE: lambda x: x * x,
    Statistic.RECIPROCAL: lambda x: 1 / x,
    Statistic.LOG: log,
    Statistic.LOG_COMPLEMENT: lambda x: log1p(-x),
}


_BOUNDS = {"precision": (0, math.inf, False), "odds": (TINY, HUGE, False)}


class MessageEntry(NamedTuple):
    """One of a message's numbers. `unknown` and `other` are places in the frontier."""

    role: str  # a name in the formula above, or a statistic
    unknown: int = -1
    other: int = -1


WEIGHT = MessageEntry("weight")
ODDS = MessageEntry("odds")
SCALE = MessageEntry("scale")
Entries = dict[MessageEntry, Expr]


class _Outgrown(Exception):
    """A slice gives more than the messages have room for, so they must be laid out again."""


@dataclass
class MessageShape:
    """How each kind of continuous unknown has been seen to enter a message."""

    squared: set[int] = field(default_factory=set)
    statistics: set[tuple[int, Statistic]] = field(default_factory=set)
    scale: tuple[int, float] | None = None  # a kind and a power, by which precisions are multiplied

    def entries(self, frontier: Sequence[Unknown]) -> list[MessageEntry]:
        entries = [WEIGHT]
        squared = self._squared(frontier)
        for place, i in enumerate(squared):
            entries += [MessageEntry("precision", i), MessageEntry("offset", i)]
            entries += [MessageEntry("slope", i, j) for j in squared[place + 1 :]]
        for i, unknown in enumerate(frontier):
            entries += [
                MessageEntry(s, i) for s in Statistic if (unknown.kind, s) in self.statistics
            ]
        return entries

    def _squared(self, frontier: Sequence[Unknown]) -> list[int]:
        return [i for i, unknown in enumerate(frontier) if unknown.kind in self.squared]

    def _scale(self, frontier: Sequence[Unknown]) -> Expr:
        kind, power = self.scale or (-1, 0)
        return next((u.symbol**power for u in frontier if u.kind == kind), ONE)

    def terms(self, frontier: Sequence[Unknown], entries: Entries) -> list[Expr]:
        """The message, as terms of a log density."""
        x = [unknown.symbol for unknown in frontier]
        found = [entries[WEIGHT]]
        squared = self._squared(frontier)
        for place, i in enumerate(squared):
            later = total(entries[MessageEntry("slope", i, j)] * x[j] for j in squared[place + 1 :])
            residual = x[i] + later + entries[MessageEntry("offset", i)]
            found.append(
                gauss(residual, entries[MessageEntry("precision", i)] * self._scale(frontier))
            )
        for entry, coefficient in entries.items():
            if isinstance(entry.role, Statistic):
                found.append(coefficient * _STATISTICS[entry.role](x[entry.unknown]))
        return found

    def decomposed(self, frontier: Sequence[Unknown], density: Expr) -> Entries:
        """The numbers of a log density of the frontier's continuous unknowns."""
        entries = dict.fromkeys(self.entries(frontier), ZERO)
        continuous = {u.symbol: u for u in frontier if not u.discrete}
        if among(continuous, density):
            density = self._without_squares(frontier, density, entries)
            density = self._without_statistics(frontier, density, entries)
        return entries | {WEIGHT: density}

    def _without_squares(
        self, frontier: Sequence[Unknown], density: Expr, entries: Entries
    ) -> Expr:
        continuous = {u.symbol: u for u in frontier if not u.discrete}
        scale = self._scale(frontier)
        squares, others = [], []
        for core, weight in terms(density).items():
            read = among(continuous, core.args[0]) if core.op == "gauss" else []
            if not read:
                others.append((core, weight))
                continue
            residual, precision = core.args
            if new := {continuous[x].kind for x in read} - self.squared:
                self.squared |= new
                raise _Outgrown
            squares.append((gauss(residual, self._unscaled(precision, continuous, scale)), weight))

        squared = self._squared(frontier)
        if len(squared) > MAX_GAUSSIANS:
            raise Unsolved(frontier[squared[0]])
        found = completed_squares(from_terms(squares), [frontier[i] for i in squared])
        for place, i in enumerate(squared):
            entries[MessageEntry("precision", i)] = found.weights[place]
            entries[MessageEntry("offset", i)] = found.offsets[place]
            for other, slope in found.pivots[place].items():
                entries[MessageEntry("slope", i, squared[other])] = slope
        return from_terms(others) + found.rest * scale

    def _unscaled(self, precision: Expr, continuous: dict[Expr, Unknown], scale: Expr) -> Expr:
        """A precision may be in proportion to a power of one unknown, as under a normal-gamma."""
        read = among(continuous, precision)
        if not read and scale.equals(1):
            return precision
        form = monomial(precision, read[0]) if len(read) == 1 else None
        if form is None:
            raise blaming(continuous, precision, scale)
        factor, power = form
        if self.scale is None:
            self.scale = continuous[read[0]].kind, power
            raise _Outgrown
        if read[0] ** power is not scale:
            raise blaming(continuous, precision)
        return factor

    def _without_statistics(
        self, frontier: Sequence[Unknown], density: Expr, entries: Entries
    ) -> Expr:
        continuous = {u.symbol: u for u in frontier if not u.discrete}
        place = {unknown.symbol: i for i, unknown in enumerate(frontier)}
        parts = terms(density)
        dependent = from_terms(part for part in parts.items() if among(continuous, part[0]))
        try:
            summands = statistics(dependent, continuous.__contains__)
        except NotConjugate:
            raise blaming(continuous, dependent) from None
        if new := {(continuous[t.variable].kind, t.statistic) for t in summands} - self.statistics:
            self.statistics |= new
            raise _Outgrown

        # What is left is free of the unknowns, so it is found at any one value of them.
        rest = substitute(dependent, dict.fromkeys(continuous, HALF))
        for variable, statistic, coefficient in summands:
            if among(continuous, coefficient):
                raise blaming(continuous, coefficient)
            entries[MessageEntry(statistic, place[variable])] += coefficient
            rest -= weigh(_STATISTICS[statistic](HALF), coefficient)
        return from_terms(part for part in parts.items() if not among(continuous, part[0])) + rest


class Messages:
    """One message after each slice. Those of chains that advance together lie side by side."""

    def __init__(self, slices: TimeSlices, shape: MessageShape) -> None:
        self.slices = slices
        self.shape = shape
        self._tables: dict[tuple[int, MessageEntry], list[Table]] = {}
        frontier = slices.frontier
        kinds = slices.models.unknown_kind[frontier.items]
        self._layout = equal_lists(frontier.owners, kinds, slices.count)
        self._counts = np.bincount(self._layout)
        self._index = np.empty(slices.count, np.int64)
        ordinal = np.arange(slices.count) - np.searchsorted(slices.chain, slices.chain)
        for alike in members_of_groups(self._layout):
            self._index[alike[np.argsort(ordinal[alike], kind="stable")]] = np.arange(len(alike))
        self._first: dict[tuple[int, MessageEntry], int] = {}

    def _addresses(self, slices: np.ndarray, entry: MessageEntry, size: int) -> np.ndarray:
        """Of an entry's first setting, in messages that are laid out alike."""
        layout = int(self._layout[slices[0]])
        if (layout, entry) not in self._first:
            cells = self.slices.graph.model.builder.cells
            self._first[layout, entry] = cells.reserve(int(self._counts[layout]) * size)
        return self._first[layout, entry] + size * self._index[slices]

    def _read(
        self, slices: np.ndarray, entry: MessageEntry, sizes: Sequence[int], indices: Sequence[Expr]
    ) -> Expr:
        bounds = _BOUNDS.get(entry.role, UNBOUNDED)
        value = read(self._addresses(slices, entry, math.prod(sizes)), sizes, indices, bounds)
        return self.slices.models.known.as_data(value)

    def _write(self, slices: np.ndarray, entry: MessageEntry, size: int, value: Expr) -> None:
        target = np.add.outer(self._addresses(slices, entry, size), np.arange(size)).ravel()
        origin = self.slices.models.top.builder.origin
        alike = self._tables.setdefault((int(self._layout[slices[0]]), entry), [])
        alike.append(Table(len(target), value, origin, target))

    @property
    def tables(self) -> list[Table]:
        """The chains and their settings advance together by vectors, but only within one table."""
        depth = int(np.bincount(self.slices.chain).max())
        return [table for group in self._tables.values() for table in _joined(group, depth)]

    def terms(self, slices: np.ndarray, frontier: Sequence[Unknown]) -> list[Expr]:
        """The messages after some slices, with a row for each."""
        axes = _axes(frontier)
        entries = {
            entry: self._read(slices, entry, *axes) for entry in self.shape.entries(frontier)
        }
        if self.slices.relevance.may_vanish:  # in a form that says so
            entries[WEIGHT] = select(entries[WEIGHT] <= MINUS_INF, MINUS_INF, entries[WEIGHT])
        return self.shape.terms(frontier, entries)

    def pass_on(self, form: LocalForm, taken: np.ndarray | None, given: np.ndarray) -> None:
        """From the messages after the slices `taken`, if any, to those after the slices `given`."""
        incoming, outgoing = form.frontiers
        model = form.model
        if taken is not None:
            model = model.having(self.terms(taken, incoming))
        solution = _SliceSolution(model, outgoing)
        entries = self.shape.decomposed(outgoing, solution.density)
        solution.certify(total(self.shape.terms(outgoing, entries)))
        for entry, value in entries.items():
            self._write(given, entry, solution.size, value)


class MixingMessages(Messages):
    """The odds of the first setting are 1, and have no cell. Only `evidence` reads the scale."""

    def _log_odds(self, slices: np.ndarray, frontier: Sequence[Unknown]) -> Expr:
        sizes, indices = _axes(frontier)
        if math.prod(sizes) == 1:
            return ZERO
        offset = total((index - 1) * stride for index, stride in zip(indices, strides(sizes)))
        odds = self._read(slices, ODDS, [math.prod(sizes) - 1], [maximum(offset, ONE)])
        return log(select(offset > 0, odds, ONE))

    def terms(self, slices: np.ndarray, frontier: Sequence[Unknown]) -> list[Expr]:
        return [self._log_odds(slices, frontier), self._read(slices, SCALE, (), ())]

    def pass_on(self, form: LocalForm, taken: np.ndarray | None, given: np.ndarray) -> None:
        incoming, outgoing = form.frontiers
        log_odds, scale = (ZERO, ZERO) if taken is None else self.terms(taken, incoming)
        solution = _SliceSolution(in_probabilities(form.model).having([log_odds]), outgoing)
        weights = as_product(solution.density)
        solution.certify(log(weights))

        rows = np.arange(len(given) * solution.size).reshape(len(given), -1)
        first, others = rows[:, 0], rows[:, 1:].ravel()
        self._write(given, SCALE, 1, scale + log(take(weights, first)))
        if len(others):
            odds = take(weights, others) / take(weights, first.repeat(solution.size - 1))
            self._write(given, ODDS, solution.size - 1, odds)


def _joined(tables: Sequence[Table], depth: int) -> list[Table]:
    """The forms that recur, as one table. Each row then computes them all, and keeps its own."""
    width = sum(table.count for table in tables) / depth
    common = [table for table in tables if table.count >= 2 * width]
    if width < MIN_FRONT_WIDTH or not 2 <= len(common) <= MAX_JOINED_FORMS:
        return list(tables)
    target = np.sort(np.concatenate([table.writes[:, 0] for table in common]))
    expr = None
    for table in common:
        rows = np.full(len(target), -1)
        rows[np.searchsorted(target, table.writes[:, 0])] = np.arange(table.count)
        own = take(table.expr, np.maximum(rows, 0))
        expr = own if expr is None else select(data(rows >= 0), own, expr)
    assert expr is not None
    joined = Table(len(target), expr, common[0].origin, target)
    return [*(table for table in tables if table not in common), joined]


def _axes(frontier: Sequence[Unknown]) -> tuple[list[int], list[Expr]]:
    """Of a table of its discrete unknowns: their sizes, and the index of each from 1."""
    scope = [unknown.symbol for unknown in frontier if unknown.discrete]
    return [len(values_of(x)) for x in scope], list(map(index_of, scope))


class _SliceSolution:
    """`density` is the integral of a model over all but a frontier, with a row for each setting."""

    def __init__(self, model: LocalModel, frontier: Sequence[Unknown]) -> None:
        scope = [unknown.symbol for unknown in frontier if unknown.discrete]
        held = [unknown.symbol for unknown in frontier if not unknown.discrete]
        grid = SettingGrid(model.frame, scope, on_rows=size_of(scope) > 1)
        unknowns = {x: unknown for x, unknown in model.unknowns.items() if x not in scope}
        eliminated = unknowns.keys() - held
        solved: list[Expr] = []
        passed: list[Expr] = []
        for term in (grid.each(term)[0] for term in model.terms):
            is_passed_on = among(held, term) and not among(eliminated, term)
            (passed if is_passed_on else solved).append(term)
        cuts = [replace(cut, broken=grid.each(cut.broken)[0]) for cut in model.cuts]
        model = replace(model, frame=grid.frame, unknowns=unknowns, terms=solved, cuts=cuts)

        self.size = grid.size
        self._first_definition = len(grid.frame.builder.definitions)
        self._solver = Solver(model, held)
        self.density = self._solver.evidence.log + total(passed)

    def certify(self, message: Expr) -> None:
        certify_message(self._solver, self.density, message, self._first_definition)


def _require_finite(form: LocalForm) -> None:
    for frontier in form.frontiers:
        discrete = [unknown for unknown in frontier if unknown.discrete]
        size = math.prod(u.symbol.high - u.symbol.low + 1 for u in discrete)
        if size > min(MAX_SETTINGS, MAX_ROWS / len(form.problems)):
            raise Unsolved(discrete[0], size)


class PassedMessages:
    """To construct it is to pass them forwards, and backwards too if questions look back."""

    def __init__(self, slices: TimeSlices) -> None:
        self.slices = slices
        self.forward_forms = list(slices.models.forms(slices.forwards()))
        for form in self.forward_forms:
            _require_finite(form)
        are_unlike = len(self.forward_forms) > np.bincount(slices.chain).max() / 2
        if are_unlike and not slices.chains.step.any():  # one solution of it all is then shorter
            raise NotSliced
        self.backward_forms: list[LocalForm] = []
        if slices.looks_back:
            numbers, problems = slices.backwards()
            forms = slices.models.forms(problems)
            self.backward_forms = [form._replace(problems=numbers[form.problems]) for form in forms]

        definitions = slices.models.top.builder.definitions
        first = len(definitions)
        shape = MessageShape()
        while True:
            try:
                self._pass(shape)
                break
            except _Outgrown:
                del definitions[first:]
        tables = [*self.forward.tables, *self.backward.tables]
        definitions[first:] = slices.models.known.run([*definitions[first:], *tables])

    def _pass(self, shape: MessageShape) -> None:
        slices = self.slices
        forms = [*self.forward_forms, *self.backward_forms]
        kind = MixingMessages if all(map(mixes, forms)) else Messages
        self.forward = kind(slices, shape)
        self.backward = kind(slices, shape)
        for form in self.forward_forms:
            numbers = form.problems
            is_first = slices.previous[numbers[0]] < 0
            self.forward.pass_on(form, None if is_first else numbers - 1, numbers)
        for form in self.backward_forms:
            numbers = form.problems
            self.backward.pass_on(
                form, None if slices.is_last[numbers[0]] else numbers, numbers - 1
            )

    def given_to(self, form: LocalForm) -> LocalModel:
        """The model of some questions, with the messages that they take."""
        homes = self.slices.home[form.problems]
        (frontier,) = form.frontiers
        model = form.model
        if self.slices.has_later(homes[:1])[0]:
            model = model.having(self.backward.terms(homes, frontier))
        return model.having(self.forward.terms(homes, frontier)) if homes[0] >= 0 else model
