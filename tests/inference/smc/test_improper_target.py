"""SMC on a posterior that has no finite mass."""

import pytest

import ppl


@pytest.mark.parametrize(("power", "proper"), [(1, False), (0.3, True)])
def test_smc_tells_an_improper_posterior(power, proper):
    result = ppl.parse(f"x ~ Uniform(0, 1)\nfactor -{power} * log(x)").infer(method="smc", seed=1)
    assert result.converged == proper
    assert any("improper" in warning for warning in result.warnings) != proper
