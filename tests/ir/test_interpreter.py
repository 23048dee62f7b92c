"""The interpreter certifies the kernels, so the two must give every operation one meaning."""

import inspect

import numpy as np
import pytest
from engine_helpers import assert_close

from ppl.ir.expr import Content, address, cell, data, fault, indexed, make, node, symbol, variate
from ppl.ir.interpreter import Uninterpretable, interpret
from ppl.ir.ops import OPS
from ppl.ir.statements import Cells, Origin, Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain

ORIGIN, ROWS = Origin("test"), 37
ANY = (-np.inf, np.inf, False)
EDGES = [0.0, 1.0, -1.0, 0.5, 2.0, -7.25, 40.0, np.inf, -np.inf, np.nan]
# Functions that models reach only through a family, which has checked their arguments.
POSITIVE_ONLY = {"mean_excess", "lgamma", "log_rising", "digamma", "log_bessel", "log_gamma_tail"}
UNIT_ONLY = {"log_beta_tail", "log_von_mises_arc", "log_wiener_tail"}
ARITY = {"select": 3, "log_rising": 2, "log_von_mises_arc": 3}
ARITY |= {"log_skew_ndtr": 2, "log_wiener_tail": 5}
ARITY |= {"log_gamma_tail": 3, "log_beta_tail": 3, "log_bessel": 2, "log_poisson": 2}


def arity(op):
    compute = OPS[op].compute
    if op in ARITY or isinstance(compute, np.ufunc):
        return ARITY.get(op) or compute.nin
    return len(inspect.signature(compute).parameters)


def assert_both_agree(tables, cells):
    state, chain = cells.state(), Chain(cells.state(), np.random.SeedSequence(1))
    assert_close(interpret(tables, state), Kernel(tables)(chain), 1e-9)
    written = np.concatenate([table.writes.ravel() for table in tables])
    assert_close(state[written], chain.state[written], 1e-9)


def held(cells, values):
    where = cells.allocate(len(values))
    cells.preset(where, np.asarray(values, float))
    return where


@pytest.mark.parametrize("op", OPS)
def test_each_operation_at_ordinary_and_edge_values(op):
    cells, rng, count = Cells(), np.random.default_rng(1), 600
    if op in POSITIVE_ONLY | UNIT_ONLY:
        columns = rng.uniform(0.05, 0.95 if op in UNIT_ONLY else 9, (arity(op), count))
    else:
        columns = rng.choice([*EDGES, *rng.normal(size=10)], (arity(op), count))
    args = [cell(held(cells, column)) for column in columns]
    assert_both_agree([Table(count, make(op, *args), ORIGIN, cells.allocate(count))], cells)


def random_expression(rng, cells, depth):
    def part():
        return random_expression(rng, cells, depth - 1)

    def index():  # out of range now and then
        return make("floor", 2 + 2 * part())

    if depth == 0:
        values = rng.normal(size=ROWS if rng.random() < 0.7 else 1)
        return cell(held(cells, values)) if rng.random() < 0.7 else data(np.resize(values, ROWS))
    kind = rng.choice(["binary", "unary", "select", "gather", "lookup", "pick", "bisect"])
    if kind == "binary":
        return make(rng.choice(["add", "sub", "mul", "weigh", "min", "max"]), part(), part())
    if kind == "unary":
        return make(rng.choice(["tanh", "sin", "softplus", "abs", "sqrt", "neg"]), part())
    if kind == "select":
        return make("select", part() < part(), part(), part())
    axes, values = ((3, 2), (1, 3)), rng.normal(size=6)
    if kind == "gather":
        return indexed(address(int(held(cells, values)[0])), [index(), index()], axes, ANY)
    if kind == "lookup":
        return indexed(address(0), [index(), index()], axes, ANY, Content(values))
    k = symbol()
    if kind == "pick":
        u = cell(held(cells, rng.random(ROWS)))
        args = u, data(rng.integers(1, 6, ROWS)), make("sigmoid", part() - k) / 2
    else:
        args = data(1.0), data(-50.0), data(50.0), k * k * k + k >= make("tanh", part())
    return node(str(kind), args, k, ANY)


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_that_set_add_scatter_and_score(seed):
    cells, rng = Cells(), np.random.default_rng(seed)
    sums, bins = held(cells, np.zeros(4)), held(cells, np.zeros(5))
    first, second, third, where = (random_expression(rng, cells, 2) for _ in range(4))
    place = indexed(address(int(bins[0])), [make("floor", 3 + where + cell(1))], ((1, 5),), ANY)
    tables = [
        Table(ROWS, first, ORIGIN, cells.allocate(ROWS)),
        Table(ROWS, second, ORIGIN, rng.choice(sums, ROWS), adds=True),
        Table(ROWS, third, ORIGIN, adds=True, scatter=place),
        Table(5, cell(bins) * data(np.arange(5.0)), ORIGIN, cells.allocate(5)),
        Table(4, cell(sums), ORIGIN),
    ]
    assert_both_agree(tables, cells)


@pytest.mark.parametrize("value", [-1.0, 1.0])
def test_a_guard(value):
    cells = Cells()
    guard = fault(cell(held(cells, [2, value, 3])) < 0, int(cells.allocate(1)[0]))
    assert_both_agree([Table(3, guard, ORIGIN)], cells)


def test_what_has_no_value_is_refused():
    with pytest.raises(Uninterpretable, match="variate"):
        interpret([Table(1, variate("normal"), ORIGIN)], np.zeros(1))
