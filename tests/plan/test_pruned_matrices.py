"""A random matrix that no evidence bears on is left out of the chain."""

import pytest
from oracle.generator import case_of

SCALE = "data y = 0.3\ns ~ Exponential(1)\ny ~ Normal(0, 1 + s)\n"


@pytest.mark.parametrize("law", ["LKJ(3, 2)", "Wishart(7, outer([1, 2], [1, 2]) + s * eye(2))"])
def test_a_matrix_with_no_evidence_below_it_is_drawn_forward(law):
    plan = case_of(f"{SCALE}W ~ {law}").model.explain()
    assert [step.step for step in plan if "W" in step.variables] == [
        "drawn forward, after inference"
    ]
