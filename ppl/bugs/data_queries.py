"""Questions about the data that decide a lowering, answered by binding a small program."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.problem import Structure
from ppl.bugs.bugs_tree import Logical, Loops, Relation
from ppl.bugs.expression_lowering import Expressions
from ppl.bugs.formulas import formula, helpers_for
from ppl.bugs.name_roles import in_headers, outside
from ppl.data import Dataset
from ppl.errors import Error, InferenceError
from ppl.graph.symbol_table import indices_of
from ppl.syntax import tree


class DataQueries:
    def __init__(
        self,
        expressions: Expressions,
        dataset: Dataset,
        assignment: Callable[[Logical], tree.Statement],
    ) -> None:
        self.expressions = expressions
        self.names = expressions.names
        self.dataset = dataset
        self.assignment = assignment

    def elements(self, relation: Relation) -> set[tuple[int, ...]]:
        """The elements that a relation defines; none if the data do not settle that."""
        loops = self.names.loops[relation]
        span = relation.span
        target = self.expressions.target(relation.target, loops, filling=True)
        indices = indices_of(target)
        if not indices:
            return {()}
        # An empty index is marked at its first element, which the whole row would share.
        one, marks = tree.Number(span, 1.0), self.names.fresh("marks")
        picked = tuple(one if isinstance(i, tree.Everything) else i for i in indices)
        mark = tree.Assign(span, tree.Index(span, tree.Name(span, marks), picked), one)
        try:
            stored = self._bind(mark, indices_of(relation.target), loops).variable(marks, None)
        except Error:
            return set()  # binding the whole model reports it
        return set(map(tuple, np.argwhere(stored.defined.reshape(stored.shape)).tolist()))

    def has_zero(self, written: tree.Expression, loops: Loops) -> bool:
        if not self.names.are_fixed([written], loops):
            return False
        test = formula("all(x != 0)", written.span, x=self.expressions.lower(written, loops).node)
        try:
            self._bind(tree.Condition(written.span, test), [written], loops)
        except Error as error:
            return isinstance(error, InferenceError)
        return False

    def _bind(self, question: tree.Statement, reads: Sequence[tree.Node], loops: Loops) -> Binder:
        """Bind a statement in its loops, with the `<-` relations that it needs."""
        statements = [self._nested(question, loops)]
        pending = [name.name for name, _ in (*outside(reads, loops), *in_headers(loops))]
        needed: set[str] = set()
        while pending:
            name = pending.pop()
            if name in needed:
                continue
            needed.add(name)
            for relation in self.names.defining.get(name, ()):
                if isinstance(relation, Logical):
                    nest = self.names.loops[relation]
                    statements.append(self._nested(self.assignment(relation), nest))
                    reads_of_relation = (
                        *outside([relation.target, relation.value], nest),
                        *in_headers(nest),
                    )
                    pending += [other.name for other, _ in reads_of_relation]
        program = (*self.names.inputs(), *helpers_for(statements), *statements)
        structure = Structure(question.span.source, program)
        binder = Binder(structure.symbols, structure.order, self.dataset, False)
        binder.bind()
        return binder

    def _nested(self, statement: tree.Statement, loops: Loops) -> tree.Statement:
        for depth in reversed(range(len(loops))):
            loop = loops[depth]
            over = self.expressions.domain(loop, loops[:depth])
            statement = tree.For(loop.span, loop.name, over, (statement,))
        return statement
