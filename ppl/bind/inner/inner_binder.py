"""Bind an inner model as any model is bound, with a row of its top frame for each instance.

Its unknowns get cells, which nothing ever fills: the solution reads only the caller's cells, and
those that depend on no inner unknown.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.bind.block_scopes import Blocks
from ppl.bind.bound import Bound
from ppl.bind.call_inputs import NotTabulated
from ppl.bind.definer import Definer
from ppl.bind.equal_calls import CallContext
from ppl.bind.evaluator import Evaluator
from ppl.bind.guards import drop_needless_number_checks
from ppl.bind.inner.batched_variables import BatchedStored
from ppl.bind.inner.first_steps import FirstSteps
from ppl.bind.inner.inner_definer import LAST, EvidenceTable, InnerDefiner, InnerStatements
from ppl.bind.inner.instances import GivenClause, Instances
from ppl.bind.scope import Binding, Scope, Value, bound
from ppl.bind.soundness import require_no_circle
from ppl.bind.variable_binder import VariableBinder
from ppl.errors import ModelError, suggestion
from ppl.graph.statement_graph import binding_order, statement_graph
from ppl.graph.symbol_table import Entry, SymbolTable, base_name
from ppl.ir.arrays import Array
from ppl.ir.expr import Expr, truth
from ppl.ir.frames import Frame
from ppl.ir.grouping import starts_of
from ppl.ir.maths import constraint
from ppl.ir.schedule import Flow
from ppl.ir.statements import Origin, Role, Statement, Table, read_of, reads_any
from ppl.ir.walk import nodes, rewrite
from ppl.passes.inlining import Inliner
from ppl.syntax import tree


@functools.lru_cache(maxsize=64)
def _groups(symbols: SymbolTable) -> dict[str, list[str]]:
    """For each variable, those that it is bound with."""
    return {name: group for group in binding_order(statement_graph(symbols)) for name in group}


class InnerBinder(VariableBinder):
    """Binds the evidence and what it reads. Any other variable is bound if a question reads it."""

    def __init__(
        self,
        evaluator: Evaluator,
        context: CallContext,
        name: str,
        arguments: Mapping[str, Value],
        given: Sequence[GivenClause],
        instances: Instances,
        rows: np.ndarray,
        needs_formulas: bool,
        splits_laws: bool,
    ) -> None:
        """`rows` gives the row of the call that each instance is bound for."""
        call = instances.frame
        self.symbols = evaluator.symbols.models[name]
        self.clauses = given
        self.splits_laws = splits_laws and needs_formulas
        self.enclosing = context.enclosing
        self._context = context
        # It holds the caller's definitions too, for the rules that follow a value through them.
        self.builder = replace(
            call.builder,
            definitions=list(call.builder.definitions),
            checks={},
            guards=[],
            mixtures=[],
            discrete=[],
            needs_formulas=needs_formulas,
        )
        self._first_definition = len(self.builder.definitions)
        self.bound = Bound(self.builder)
        self.statements = InnerStatements()
        self.evaluator = evaluator.inside(replace(context, enclosing=self), self.bound)

        names = {name: bound(value, call) for name, value in arguments.items()}
        names |= {name: functools.partial(self._read, name) for name in self.symbols.defined}
        self.top = Scope(Frame(self.builder, call.subset(rows).rows), names)
        self.blocks = Blocks(self.symbols, self.evaluator, self.top)
        self.first_steps = FirstSteps(instances, self.blocks)
        for name in instances.reaches:
            if isinstance(array := arguments[name], Array):
                names[name] = bound(self.first_steps.growing(name, array), self.top.frame)
        super().__init__(_groups(self.symbols))

    def _read(self, name: str, scope: Scope) -> Value:
        return self.variable(name, None).value(scope.frame, self.builder.origin.span)

    def _definer(self, name: str) -> Definer:
        clauses = [clause for clause in self.clauses if base_name(clause.node.target) == name]
        return InnerDefiner(
            name,
            self.blocks,
            self.bound,
            self.statements,
            self.first_steps,
            clauses,
            self.reads_unknowns,
            self.splits_laws,
        )

    def _before_defining(self, group: list[str]) -> None:
        """Variables are bound in no set order, and a parent that an attempt bound would be undone
        with it."""
        self._bind_parents(group)

    def _undo(self, group: list[str], lengths: Sequence[int]) -> None:
        super()._undo(group, lengths)
        self._context.forget_calls_within(self)

    def _growing_lists(self) -> tuple[list[Any], ...]:
        return *super()._growing_lists(), *vars(self.statements).values()

    @property
    def definitions(self) -> list[Statement]:
        """The inner model's own."""
        return self.builder.definitions[self._first_definition :]

    def replace_definitions(self, statements: Sequence[Statement]) -> None:
        self.builder.definitions[self._first_definition :] = statements

    def bind_evidence(self) -> None:
        stated = [e.node for e in self.symbols.entries if isinstance(e.node, tree.Observe)]
        for target in [c.node.target for c in self.clauses] + [node.target for node in stated]:
            name = base_name(target) or ""
            if name not in self.symbols.defined:
                message = f"the inner model has no variable `{target.span.text}`"
                raise ModelError(message, target.span, hint=suggestion(name, self.symbols.defined))
            self.variable(name, target)
        for entry in self.symbols.entries:
            if entry.name is None:
                self._evidence(entry)

    def _evidence(self, entry: Entry) -> None:
        """A condition or a factor. If it cannot hold, the evidence is -inf, which is no error."""
        span = entry.node.span
        if entry.target is not None:
            raise ModelError("an inner model cannot observe a function of data", span)
        self.builder.origin = Origin(span.text, span)
        scope = self.blocks.scope(entry.context)
        if not scope.frame.count:
            return
        value = self.evaluator.numeric(entry.value, scope)
        frame, logs = value.flat(scope.frame) if isinstance(value, Array) else (scope.frame, value)
        role = Role.FACTOR
        if isinstance(entry.node, tree.Condition):
            role, logs = Role.CONDITION, constraint(truth(logs))
        if frame.count:
            self.bound.use(frame.rows)
            table = Table(frame.count, logs, Origin(span.text, span, frame.rows, role))
            step = self.first_steps.of(frame.rows)
            self.statements.evidence.append(EvidenceTable(table, step, self._positions(frame)))

    def _positions(self, frame: Frame) -> np.ndarray:
        """For each row, its pass through the outermost loop."""
        instances = self.top.frame.rows
        lineage = list(frame.rows.lineage())
        loops = [rows for rows in lineage[: lineage.index(instances)] if rows.loop]
        if not loops:
            return np.full(frame.count, LAST)
        owners = loops[-1].within(instances)
        passes = np.arange(len(owners)) - starts_of(np.bincount(owners))[owners]
        return passes[frame.rows.within(loops[-1])]

    def finish(self) -> None:
        """Once the question has been built too."""
        if self._has_recurrence:
            require_no_circle(self.bound)
        drop_needless_number_checks(self.bound)
        self.bound.preset_known()

    def names_for(self, frame: Frame, instance: np.ndarray) -> dict[str, Binding]:
        """The model's variables, for a question whose rows each ask one instance."""

        def read(name: str, scope: Scope) -> Value:
            stored = self.variable(name, None)
            assert isinstance(stored, BatchedStored)
            return stored.value_for(scope.frame, self.builder.origin.span, frame, instance)

        return {name: functools.partial(read, name) for name in self.symbols.defined}

    # What a call within this model needs to know

    def _unknown_cells(self) -> np.ndarray:
        """A mask of those that depend on an unknown, or may yet turn out to."""
        cells = self.builder.cells
        unknown = cells.mask(random.target for random in self.bound.randoms)
        for name, stored in self.bound.variables.items():
            if name not in self.random and stored.has_cells:  # its statements are in hand
                unknown[stored.first : stored.first + len(stored.known)] = True
        if isinstance(self.enclosing, InnerBinder):
            unknown |= self.enclosing._unknown_cells()
        return Flow(self.definitions, cells.size).downstream(unknown)

    def reads_unknowns(self, exprs: Sequence[Expr]) -> bool:
        has_cells = any(x.op in ("cell", "gather") for x in nodes(exprs))
        return has_cells and reads_any(self._unknown_cells(), *exprs)

    def in_discrete_unknowns(self, expr: Expr, count: int) -> tuple[Expr, list[Expr]]:
        unknown = self._unknown_cells()

        def is_unknown(x: Expr) -> bool:
            return x.op in ("cell", "gather") and bool(unknown[read_of(x).cells()].any())

        def is_finite(x: Expr) -> bool:
            return x.is_integer and math.isfinite(x.high - x.low)

        def unknowns_in(root: Expr) -> list[Expr]:
            return list(filter(is_unknown, nodes([root], lambda x: not is_unknown(x))))

        if others := [x for x in unknowns_in(expr) if not is_finite(x)]:
            dependent = [s for s in self.definitions if unknown[s.writes].any()]
            inliner = Inliner(dependent, len(unknown), thorough=True)
            (expr,) = rewrite([expr], {x: inliner.inline(x, count) for x in others}.get)
        found = unknowns_in(expr)
        if not all(map(is_finite, found)):
            raise NotTabulated
        return expr, found
