"""Rows that read each other's cells run in an order in which each is written first."""

import numpy as np
import pytest

from ppl.ir.expr import cell
from ppl.ir.interpreter import interpret
from ppl.ir.schedule import Cycle, Flow, require_no_cycle, schedule
from ppl.ir.statements import Origin, Table

STEPS = 12


def counting(chains, table_count):
    """Chains of x[t] = x[t - 1] + 1 from cell 0, in shuffled rows. `cells` is (chains, steps)."""
    rng = np.random.default_rng(1)
    cells = 1 + rng.permutation(chains * STEPS).reshape(chains, STEPS)
    previous = np.column_stack([np.zeros(chains, int), cells[:, :-1]]).ravel()
    tables = [
        Table(len(rows), cell(previous[rows]) + 1, Origin("x"), cells.ravel()[rows])
        for rows in np.array_split(rng.permutation(cells.size), table_count)
    ]
    return tables, cells


@pytest.mark.parametrize(
    ("chains", "table_count", "in_fronts"),
    [(1, 1, False), (1, 2, False), (20, 1, True), (20, 3, True), (20, 4, False)],
)
def test_shuffled_recurrences_run_in_order(chains, table_count, in_fronts):
    tables, cells = counting(chains, table_count)
    (recurrence,) = schedule(tables, cells.size + 1)
    assert (recurrence.fronts is not None) == in_fronts
    state = np.zeros(cells.size + 1)
    interpret([recurrence], state)
    assert (state[cells] == np.arange(1, STEPS + 1)).all()


def test_flow_follows_one_chain_of_a_recurrence_each_way():
    tables, cells = counting(4, 2)
    flow = Flow(tables, cells.size + 1)
    middle = np.arange(cells.size + 1) == cells[2, 5]
    needed, _ = flow.upstream(middle)
    assert set(np.flatnonzero(needed)) == {0, *cells[2, :6]}
    assert set(np.flatnonzero(flow.downstream(middle))) == set(cells[2, 5:])


@pytest.mark.parametrize("order", [schedule, require_no_cycle])
def test_a_cycle_names_its_rows_and_no_others(order):
    table = Table(4, cell(np.array([0, 4, 2, 3])) + 1, Origin("x"), np.arange(1, 5))
    with pytest.raises(Cycle) as raised:
        order([table], 5)
    assert sorted(row for _, row in raised.value.members) == [1, 2, 3]
