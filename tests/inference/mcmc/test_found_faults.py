"""Small programs for faults that random programs have exposed, checked against the oracle."""

import pytest
from oracle.checks import Trial
from oracle.generator import case_of

SWITCHES = "for i in 1..2: z[i] ~ Categorical([0.5, 0.5])\nk ~ Categorical([0.5, 0.5])\n"
BRANCH = "data y = 0.3\ns ~ Gamma(2, 2)\nx ~ Normal(0, 1)\n"
SCALE = "data y = 0.3\ns ~ Exponential(1)\ny ~ Normal(0, 1 + s)\n"
PROGRAMS = {
    "a switch picks a switch": SWITCHES + "x ~ Gamma([1, 5][z[k]], 1)",
    "switches nest": SWITCHES + "x ~ Gamma([1, 5][z[z[k]]], 1)",
    "an untaken offset is no number": BRANCH + "y ~ Normal(sqrt(s - 1) if s > 1 else x, 1)",
    "an untaken slope is no number": BRANCH + "y ~ Normal(sqrt(s - 1) * x if s > 1 else x, 1)",
    "a summed flag ties a count": "n ~ Poisson(2.3)\nb ~ Bernoulli(0.7)\ncondition b == n % 2",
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


def test_chains_do_not_start_where_the_density_is_unbounded():
    case = case_of(
        "data y = [0.3, -0.5]\ns ~ Exponential(2)\nm ~ Normal(0, 1)\nz ~ Bernoulli(0.5)\n"
        "for i in 1..2: x[i] ~ Normal(m, s) if z else Normal(m, 1)\ny ~ Normal(x, 1)"
    )
    assert 0.3 < case.model.infer(seed=1, draws=500).mean("s") < 0.7  # it is near the prior's 0.5


@pytest.mark.parametrize("law", ["LKJ(3, 2)", "Wishart(7, outer([1, 2], [1, 2]) + s * eye(2))"])
def test_a_matrix_with_no_evidence_below_it_is_drawn_forward(law):
    plan = case_of(f"{SCALE}W ~ {law}").model.explain()
    assert [step.step for step in plan if "W" in step.variables] == [
        "drawn forward, after inference"
    ]


def test_metropolis_weighs_a_spike_against_a_slab():
    text = "z ~ Bernoulli(0.5)\nx ~ Normal(0, 0.001) if z else Normal(0, 3)\ndata y = 1\n"
    verdict, detail = Trial(case_of(text + "y ~ Logistic(x, 1)"), 0).answered("metropolis", ())
    assert verdict in ("right", "unconverged"), detail


def test_a_linear_function_whose_weights_cancel_is_a_constant():
    answer = case_of("x ~ Normal(1, 1)\nd = x - x + 2").model.infer(query="d")
    assert (answer.mean("d"), answer.sd("d")) == (2, 0)


def test_smc_says_when_it_has_put_labels_in_order():
    text = "data y = 0.4\nw ~ Dirichlet([2, 2])\ny ~ Mixture(w, [Beta(2, 2), Beta(2, 2)])"
    answer = case_of(text).model.infer(method="smc", seed=1)
    assert answer.mean("w")[0] < 0.4
    assert any("relabelled" in step.step for step in answer.plan)
