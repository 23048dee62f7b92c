"""A check has a rule for warnings, and a message with values for errors."""

import math

import pytest

import ppl
from ppl.ir.checks import Wording, actual_value
from ppl.ir.expr import cell
from ppl.ir.frames import Builder


def deferred(wording):
    builder, x = Builder(), cell(1)
    builder.root().require(x > 0, None, wording, [x])
    (check,) = builder.checks.values()
    return check


def test_the_rule_names_no_value():
    check = deferred(Wording.but("`s` must be positive", actual_value))
    assert check.rule == "`s` must be positive"
    assert check.error(0, [-2.0]).message == "`s` must be positive, but is -2"
    assert check.error(0, [math.nan]).message == "`s` must be positive, but never is"


def test_a_fixed_message_is_neither_cut_nor_edited():
    text = "`s` is needed, but is not defined"
    check = deferred(text)
    assert check.rule == check.error(0, [1.0]).message == text


def test_an_index_that_is_not_a_number_is_shown_as_one():
    with pytest.raises(ppl.Error, match=r"index NaN is outside v\[1..2\]"):
        ppl.parse("data v = [1, 2]\nx ~ Normal(v[log(-1)], 1)").infer()
