"""Models from text."""

import pytest

import ppl
from ppl.errors import Error
from ppl.syntax.formatter import format_program
from ppl.syntax.parser import parse_program


def test_a_file_name_is_no_model():
    with pytest.raises(Error, match=r"ppl\.load"):
        ppl.parse("coin.ppl")


def test_a_bracketed_function_of_data_is_observed():
    text = "data r[N] = [1, 2, 1]\np ~ Beta(1, 1)\nfor i in 1..N: (r[i] == 1) ~ Bernoulli(p)\n"
    for form in (text, format_program(parse_program(text))):
        assert ppl.parse(form).infer(seed=1).mean("p") == pytest.approx(3 / 5)


@pytest.mark.parametrize("option", ["set", "given", "do", "what_if"])
def test_values_that_are_spelt_as_on_the_command_line(option):
    with pytest.raises(ppl.UsageError, match=f"`{option}` must be a mapping"):
        ppl.parse("m ~ Normal(0, 1)").infer(**{option: "m=5"})
