"""Particles of a mixture are reported in one labelling."""

from oracle.generator import case_of


def test_smc_says_when_it_has_put_labels_in_order():
    text = "data y = 0.4\nw ~ Dirichlet([2, 2])\ny ~ Mixture(w, [Beta(2, 2), Beta(2, 2)])"
    answer = case_of(text).model.infer(method="smc", seed=1)
    assert answer.mean("w")[0] < 0.4
    assert any("relabelled" in step.step for step in answer.plan)
