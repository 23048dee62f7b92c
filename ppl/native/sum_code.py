"""The code of a `sum` loop, within the code of its table.

    for each of the table's rows that are in hand:
        for each vector of terms:
            add them to the total, or pass the row's adjoint to what they read

So the lanes are rows outside the loop, and terms inside it, where a view is loaded whole.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ppl.ir.expr import Expr
from ppl.ir.views import is_contiguous_view
from ppl.ir.walk import containing, loop_parts
from ppl.native.instructions import ExpressionCode
from ppl.native.jit import vector_width
from ppl.native.llvm_writer import Integer


class SumCode(ExpressionCode):
    """`row_count` is how many lanes of the `outer` code hold rows."""

    def __init__(self, outer: ExpressionCode, loop: Expr, row_count: Integer) -> None:
        super().__init__(outer.w)
        self.outer = outer
        self.loop = loop
        self.row_count = row_count
        self._terms_done = ""  # before the vector that is being written

    def total(self) -> str:
        _, body = self.loop.args
        (total,) = self._sums([body], lambda: None)
        return total

    def pass_back(self, adjoints: Mapping[Expr, Expr]) -> dict[Expr, str]:
        """Add to the adjoints of the reads that move with k. Return the sums due to the others."""
        moving = containing(adjoints, lambda x: x is self.loop.value)
        moving_reads = [read for read in adjoints if read in moving]
        fixed_reads = [read for read in adjoints if read not in moving]

        def add_to_moving_reads() -> None:
            for read in moving_reads:
                amount = self.zero_past_the_end(self.number(adjoints[read]))
                self.add_to(self.w.adjoint, read, amount)

        needed = [x for read in moving_reads for x in (adjoints[read], *read.args)]
        sums = self._sums([adjoints[read] for read in fixed_reads], add_to_moving_reads, needed)
        return dict(zip(fixed_reads, sums))

    def _sums(
        self, terms: Sequence[Expr], effect: Callable[[], None], needed: Sequence[Expr] = ()
    ) -> list[str]:
        """The sum over k of each term. `effect` writes more code for each vector, from `needed`."""
        w = self.w
        length, _ = self.loop.args
        _, invariant = loop_parts(self.loop, [*terms, *needed, length])
        self.outer.emit(invariant)
        by_row = [w.variable(w.double(0)) for _ in terms]

        with w.lanes(1), w.loop(0, self.row_count) as lane:
            for x in invariant:
                self.bind(x, self.outer.on_lane(x, lane))
            count = w.to_integer(self.number(length))
            with w.lanes(vector_width()):
                by_term = [w.variable(w.double(0)) for _ in terms]
                with w.loop(0, count, w.width) as done:
                    self._begin_vector(done, count)
                    self.emit([*terms, *needed])
                    for variable, term in zip(by_term, terms):
                        w.increase(variable, self.zero_past_the_end(self.number(term)))
                    effect()
                totals = [w.sum_of_lanes(w.load(variable)) for variable in by_term]
            for variable, total in zip(by_row, totals):
                w.store(total, variable, lane)
        return [w.load(variable) for variable in by_row]

    def _begin_vector(self, done: str, count: str) -> None:
        w = self.w
        self._terms_done = done
        with w.lanes(1):
            terms_left = w.int_op("sub", count, done)
            last_k = w.to_double(done)
        self.live_lanes = w.first_lanes(terms_left)
        self.bind(self.loop.value, w.counting_after(last_k))

    def first_address(self, x: Expr) -> str | None:
        if not is_contiguous_view(x):
            return None
        base, _ = self.values[x.args[0]]
        with self.w.lanes(1):
            return self.w.int_op("add", base, self._terms_done)
