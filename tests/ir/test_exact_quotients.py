"""A quotient of integers that is an integer is computed as one."""

import pytest
from engine_helpers import assert_means

import ppl

ROUNDING = {
    "a whole quotient": ("a ~ DiscreteUniform(1, 49)\ncondition a / 49 == 1", {"a": 49}),
    "floor division": ("a ~ DiscreteUniform(48, 49)\nb = a // 49\nquery b", {"b": 0.5}),
}


@pytest.mark.parametrize("name", ROUNDING)
def test_the_default_answer_is_right(name):
    text, wanted = ROUNDING[name]
    assert_means(ppl.parse(text).infer(seed=1), wanted)
