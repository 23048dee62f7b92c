"""A branch that is not taken may be undefined, and must not spoil a Gaussian integral."""

import pytest
from oracle.checks import Trial
from oracle.generator import case_of

BRANCH = "data y = 0.3\ns ~ Gamma(2, 2)\nx ~ Normal(0, 1)\n"
PROGRAMS = {
    "an untaken offset is no number": BRANCH + "y ~ Normal(sqrt(s - 1) if s > 1 else x, 1)",
    "an untaken slope is no number": BRANCH + "y ~ Normal(sqrt(s - 1) * x if s > 1 else x, 1)",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_density_and_the_posterior_are_right(name):
    outcomes = Trial(case_of(PROGRAMS[name]), 0).outcomes([("auto", ()), ("auto", ("prune",))])
    assert [outcome for outcome in outcomes if outcome.verdict != "right"] == []
