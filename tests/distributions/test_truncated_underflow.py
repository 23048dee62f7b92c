"""A zero-truncated Poisson is right down to the least rate that a float holds."""

import math

import pytest

import ppl

MODEL = "data y = 1, r\nz ~ Bernoulli(0.5)\ny ~ Truncated(Poisson(r if z else 1), lower=1)"


@pytest.mark.parametrize("rate", [1e-20, 1e-300, 5e-324])
def test_a_vanishing_rate_makes_one_certain(rate):
    posterior = ppl.parse(MODEL).infer({"r": rate})
    assert posterior.log_evidence == pytest.approx(math.log(0.5 + 0.5 / (math.e - 1)))
    assert not posterior.warnings


def test_the_warning_allows_for_a_rate_that_has_underflowed():
    posterior = ppl.parse(MODEL.replace("r if", "exp(r) if")).infer({"r": -800})
    assert "so little that it rounds to 0" in posterior.warnings[0]
