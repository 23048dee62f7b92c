"""Reductions and lists of unknowns, short and long, against NumPy."""

import numpy as np
import pytest

from ppl.ir.arrays import listed
from ppl.ir.expr import cell, data
from ppl.ir.frames import Builder
from ppl.ir.interpreter import evaluate, interpret
from ppl.ir.maths import select
from ppl.ir.reductions import fold, running_total
from ppl.ir.schedule import schedule

LENGTHS = [[3, 0, 2], [7, 64, 1], [700, 0, 65, 9]]


class Lists:
    """A frame with a list of cells on each row."""

    def __init__(self, lengths):
        self.builder = Builder()
        self.frame, _ = self.builder.root().expand(data(len(lengths)))
        self.child, self.index = self.frame.expand(data(np.array(lengths)))
        values = np.random.default_rng(1).uniform(0.5, 1.5, sum(lengths))
        self.term = self.unknown(values)
        self.lists = np.split(values, np.cumsum(lengths)[:-1])

    def unknown(self, values):
        where = self.builder.cells.allocate(len(values))
        self.builder.cells.preset(where, values)
        return cell(where)

    def value(self, expr, frame):
        state = self.builder.cells.state()
        interpret(schedule(self.builder.definitions, self.builder.cells.size), state)
        return evaluate(expr, state, frame.count)


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize(
    ("op", "ufunc", "identity"),
    [("add", np.add, 0), ("mul", np.multiply, 1), ("max", np.maximum, -np.inf)],
)
@pytest.mark.parametrize("every", [1, 5])
def test_a_fold_of_all_terms_or_of_a_few(lengths, op, ufunc, identity, every):
    case = Lists(lengths)
    term = select(data((case.index.value - 1) % every == 0), case.term, identity)
    result = fold(op, case.frame, case.child, term)
    wanted = [ufunc.reduce(values[::every], initial=identity) for values in case.lists]
    assert case.value(result, case.frame) == pytest.approx(wanted, rel=1e-12, abs=0)


def test_a_long_count_is_bounded_by_its_length():
    case = Lists([701])
    assert fold("add", case.frame, case.child, case.term > 1).bounds == (0, 701, True)


@pytest.mark.parametrize("lengths", LENGTHS)
def test_running_totals(lengths):
    case = Lists(lengths)
    totals = running_total(listed(case.frame, case.child, case.term))
    wanted = np.concatenate([np.cumsum(values) for values in case.lists])
    assert case.value(totals.at(case.child, [case.index]), case.child) == pytest.approx(wanted)


@pytest.mark.parametrize("lengths", [[3, 1, 2], [40, 17, 2]])
def test_an_unknown_index_into_ragged_lists(lengths):
    case = Lists(lengths)
    last = listed(case.frame, case.child, case.term).at(case.frame, [case.unknown(lengths)])
    assert case.value(last, case.frame).tolist() == [values[-1] for values in case.lists]
