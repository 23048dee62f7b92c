"""A range settles comparisons, so it must hold every value that its expression can take."""

import itertools
from math import inf

import numpy as np
import pytest
from scipy import special

import ppl
from ppl.ir.expr import cell, make
from ppl.ir.interpreter import evaluate
from ppl.ir.maths import exp, log, log1p, sigmoid
from ppl.ir.ops import TINY, VERY_LOW

INTERVALS = [(-3.0, -0.5), (-2.0, 0.0), (-0.0, 2.0), (0.0, 0.7), (-1.0, 4.0), (0.5, 3.0)]
BINARY = ["add", "sub", "mul", "weigh", "div", "mod", "pow", "min", "max", "lt", "le", "atan2"]
UNARY = ["neg", "abs", "floor", "exp", "expm1", "log", "log1p", "sqrt", "tanh", "softplus", "ndtr"]
ROWS = 200


def assert_within_range(op, intervals):
    rng = np.random.default_rng(1)
    state = np.concatenate([rng.uniform(low, high, ROWS) for low, high in intervals])
    args = [cell(k * ROWS + np.arange(ROWS), (*ends, False)) for k, ends in enumerate(intervals)]
    result = make(op, *args)
    values = evaluate(result, state, ROWS)
    assert not ((values < result.low) | (values > result.high)).any(), intervals


@pytest.mark.parametrize("op", BINARY + UNARY)
def test_values_lie_within_the_range(op):
    for intervals in itertools.product(INTERVALS, repeat=2 if op in BINARY else 1):
        assert_within_range(op, intervals)


def test_an_odd_negative_power_of_a_negated_zero_bound():
    assert ((-cell(1, (-2.0, 0.0, False))) ** -3).high == inf


def test_the_reciprocal_of_a_negated_log_probability_is_unbounded():
    text = "x ~ Normal(0, 1)\nb = 1 / -log(Phi(x)) > 2\nquery b"
    assert ppl.parse(text).infer(seed=1).mean("b") == pytest.approx(1 - np.exp(-0.5), abs=0.03)


@pytest.mark.parametrize("factor", [1, 2, 1000])
def test_the_log_of_a_multiple_of_a_positive_value_has_no_useful_lower_bound(factor):
    assert log(factor * cell(1, (TINY, 1.0, False))).low == VERY_LOW


def test_the_log_of_a_value_that_is_bounded_from_its_pole_is_bounded():
    assert log(cell(1, (1e-300, 1.0, False))).low == pytest.approx(np.log(1e-300))
    assert log1p(cell(1, (-0.5, 1.0, False))).low == pytest.approx(np.log(0.5))
    assert log(cell(1, (0.0, 1.0, False))).low == -inf


def test_stable_logs_reach_past_the_smallest_double():
    x, state = cell(0), np.array([-800.0])
    assert evaluate(log(2 * exp(x)), state, 1) == pytest.approx([np.log(2) - 800])
    assert evaluate(log(sigmoid(x)), state, 1) == pytest.approx([special.log_expit(-800)])
