"""Summing out discrete variables that index each other, checked against the oracle."""

import pytest
from oracle.checks import Trial
from oracle.generator import case_of

SWITCHES = "for i in 1..2: z[i] ~ Categorical([0.5, 0.5])\nk ~ Categorical([0.5, 0.5])\n"
SCALE = "data y = 0.3\ns ~ Exponential(1)\ny ~ Normal(0, 1 + s)\n"
PROGRAMS = {
    "a switch picks a switch": SWITCHES + "x ~ Gamma([1, 5][z[k]], 1)",
    "switches nest": SWITCHES + "x ~ Gamma([1, 5][z[z[k]]], 1)",
    "an index is partly observed": """
for i in 1..2:
    for j in 1..2:
        k[i, j] ~ Categorical([0.3, 0.7])
        z[i, j] ~ Bernoulli(0.5)
observe k[1, 2] = 2
for i in 1..2: condition z[k[1, i], i]
x ~ Normal(z[1, 1] + z[2, 2], 1)
""",
    "a label has only a constant term": SCALE + "x ~ DiscreteUniform(0, 2)",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_density_and_the_posterior_are_right(name):
    outcomes = Trial(case_of(PROGRAMS[name]), 0).outcomes([("auto", ()), ("auto", ("prune",))])
    assert [outcome for outcome in outcomes if outcome.verdict != "right"] == []
