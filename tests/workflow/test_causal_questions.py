"""d-separation, Markov blankets and counterfactuals, against answers worked out by hand."""

import json

import numpy as np
import pytest

import ppl
from ppl.cli import main
from ppl.errors import LimitError, UsageError

SPRINKLER = """
cloudy ~ Bernoulli(0.5)
rain ~ Bernoulli(0.8 if cloudy else 0.2)
sprinkler ~ Bernoulli(0.1 if cloudy else 0.5)
wet = rain or sprinkler
slip ~ Bernoulli(0.4 if wet else 0.01)
"""
HMM = """
data x[T]
for k in 1..2:
    mu[k] ~ Normal(0, 5)
    A[k] ~ Dirichlet([1, 1])
z[1] ~ Categorical([0.5, 0.5])
for t in 2..T: z[t] ~ Categorical(A[z[t-1]])
for t in 1..T: x[t] ~ Normal(mu[z[t]], 1)
"""


def test_forks_colliders_and_their_descendants():
    model = ppl.parse(SPRINKLER)
    assert not model.d_separated("rain", "sprinkler")
    assert model.d_separated("rain", "sprinkler", ["cloudy"])
    assert not model.d_separated("rain", "sprinkler", ["cloudy", "wet"])
    assert not model.d_separated("rain", "sprinkler", ["cloudy", "slip"])
    assert model.d_separated("cloudy", "slip", "wet")
    assert not model.d_separated("rain", "rain")
    assert model.d_separated("rain", "sprinkler", do={"cloudy": True})
    assert model.d_separated("cloudy", "slip", do={"rain": True, "sprinkler": False})


def test_a_function_of_what_is_given_blocks_a_path():
    model = ppl.parse("a ~ Normal(0, 1)\nd = 2 * a\nb ~ Normal(d, 1)\nc ~ Normal(d, 1)")
    assert not model.d_separated("b", "c")
    assert model.d_separated("b", "c", "a")
    assert model.d_separated("d", "c", "a")


@pytest.mark.parametrize(
    "evidence",
    [
        "condition a + b > 0",
        "factor a * b",
        "c ~ Normal(a + b, 1)\nobserve c = 1",
        "d = a > b\nobserve d = true",
        "data y = 2\nlog(y) ~ Normal(a + b, 1)",
        "data y = 2, x = 1\nx ~ Normal(0, 1)\nlog(y) ~ Normal(a + b * x, 1)",
        "data y = 2\ny ~ Normal(a + b, 1)",
        "for i in 1..2:\n  c[i] ~ Normal(a + b, 1)\n  if i == 2: observe c[i] = 1",
    ],
)
def test_the_models_evidence_is_given(evidence):
    model = ppl.parse("a ~ Normal(0, 1)\nb ~ Normal(0, 1)\n" + evidence)
    assert not model.d_separated("a", "b")
    assert model.d_separated("a", "b", evidence=False)
    assert "b" in model.markov_blanket("a")


def test_elements_of_a_chain():
    model, size, seen = ppl.parse(HMM), {"T": 5}, {"x": [0.0, 1, None, 3, 4]}
    assert model.d_separated("z[1]", "z[3..5]", ["z[2]", "A"], set=size)
    assert not model.d_separated("z[1]", "z[3]", ["z[2]"], set=size)
    assert model.d_separated("mu", "z", set=size)
    assert not model.d_separated("mu", "z", data=seen)
    assert not model.d_separated("x[1]", "x[2]", "z", data=seen)
    assert model.d_separated("x[1]", "x[2]", ["z", "mu"], data=seen)
    assert not model.d_separated("A[1, 1]", "A[1, 2]", set=size)
    assert model.d_separated("A[1]", "A[2]", set=size)
    parameters = {"mu[1]", "mu[2]", "A[1,1]", "A[1,2]", "A[2,1]", "A[2,2]"}
    assert set(model.markov_blanket("z[3]", data=seen)) == {"z[2]", "z[4]", "x[3]"} | parameters


def test_blankets_look_through_computed_values():
    model = ppl.parse(SPRINKLER)
    assert set(model.markov_blanket("rain")) == {"cloudy", "sprinkler", "slip"}
    assert set(model.markov_blanket("rain", given={"wet": True})) == {"cloudy", "sprinkler", "wet"}
    assert set(model.markov_blanket("wet")) == {"rain", "sprinkler"}
    assert model.markov_blanket("rain", do={"wet": True}) == ["cloudy"]


def test_data_decide_which_elements_are_read():
    model = ppl.parse(
        "data g = [1, 1, 2]\nm[1..2] ~ Normal(0, 1)\n"
        "for i in 1..3: y[i] ~ Censored(Normal(m[g[i]], 1), upper=1)"
    )
    assert model.markov_blanket("m[1]") == ["y[1]", "y[2]"]
    assert not model.d_separated("y[1]", "y[2]")
    assert model.d_separated("y[1]", "y[3]")


def test_a_hidden_unknown_ties_the_elements_that_share_it():
    field = ppl.parse("s ~ HalfNormal(1)\nx ~ ICAR([1, 2, 3, 5], [2, 3, 4, 6], s)")
    assert not field.d_separated("x[1]", "x[4]", ["s", "x[2]"])
    assert field.d_separated("x[1]", "x[5]", "s")
    assert not field.d_separated("x[1]", "x[5]")
    late = ppl.parse("(c, t) ~ Censored(Wiener(1, 1, 0.2, 0), upper=1)")
    assert not late.d_separated("c", "t")


def test_bad_questions():
    model = ppl.parse(SPRINKLER)
    with pytest.raises(UsageError, match="rain"):
        model.d_separated("rian", "wet")
    with pytest.raises(UsageError, match="constant"):
        model.markov_blanket("rain", do={"rain": True})
    with pytest.raises(LimitError, match="300,000 nodes"):
        ppl.parse("x[1..300001] ~ Normal(0, 1)").markov_blanket("x[1]")


def assert_mean(result, name, truth):
    row = result.to_dict()["variables"][name]
    assert abs(row["mean"] - truth) <= 5 * (row["mcse"] or 0) + 1e-9, (name, row)


def test_a_linear_counterfactual_keeps_every_residual():
    model = ppl.parse(
        "u ~ Normal(0, 1)\nx ~ Normal(u, 1)\nm ~ Normal(2 * x, 1)\ny ~ Normal(m + u, 1 + abs(x))"
    )
    result = model.infer(given={"x": 1, "m": 3, "y": 5}, what_if={"x": 0}, seed=1)
    np.testing.assert_allclose(result["m"], 1)
    np.testing.assert_allclose(result["y"], 1 + result["u"] + (2 - result["u"]) / 2)
    assert_mean(result, "u", (1 + 2 / 4) / 2.25)
    fates = {step.step: step.variables for step in result.plan}
    assert fates["held fixed"] == ("u",)
    assert fates["recomputed with its noise held fixed"] == ("m", "y")


def test_the_firing_squad():
    model = ppl.parse(
        "order ~ Bernoulli(0.3)\na = order\nb = order\ndead = a or b\nobserve dead = true"
    )
    assert model.infer(what_if={"a": False}, seed=1).mean("dead") == 1
    assert model.infer(what_if={"order": False}, seed=1).mean("dead") == 0


def test_a_discrete_effect_keeps_its_quantile():
    model = ppl.parse(
        "x ~ Bernoulli(0.5)\ny ~ Bernoulli(0.8 if x else 0.2)\n"
        "k ~ Categorical([0.2, 0.4, 0.4] if x else [0.5, 0.5, 0])"
    )
    given = {"x": True, "y": True, "k": 2}
    result = model.infer(given=given, what_if={"x": False}, seed=1)
    assert_mean(result, "y", 0.2 / 0.8)
    assert_mean(result, "k", 1 + 0.1 / 0.4)
    same = model.infer(given=given, what_if={"x": True}, seed=1)
    assert (same.mean("y"), same.mean("k")) == (1, 2)


def test_changing_one_input_leaves_the_other_cases_as_they_were():
    model = ppl.parse(
        "data dose = [1, 2], n[2] = [3, 4], w[2] = [0.5, 1]\nrate ~ Gamma(1, 1)\n"
        "for i in 1..2:\n  n[i] ~ Poisson(rate * dose[i])\n  w[i] ~ Normal(dose[i], 1)"
    )
    result = model.infer(what_if={"dose[2]": 5}, seed=1)
    assert (result["n[1]"] == 3).all()
    np.testing.assert_allclose(result.mean("w"), [0.5, 4])
    assert_mean(result, "n[2]", 5 * 8 / 4)
    assert result.plan[-1].variables == ("n",) and "afresh" in result.plan[-1].step


def test_a_change_runs_down_a_chain():
    model = ppl.parse("data x[T]\nx[1] ~ Normal(0, 1)\nfor t in 2..T: x[t] ~ Normal(x[t-1] / 2, 1)")
    result = model.infer({"x": [1.0, 2, 3, 4]}, what_if={"x[2]": 6}, seed=1)
    np.testing.assert_allclose(result.mean("x"), [1, 6, 5, 5])


@pytest.mark.parametrize(
    "text", ["for i in 1..n: x[i] ~ Normal(0, 1)", "if n > 2: x ~ Normal(0, 1)\nelse: x = 1"]
)
def test_the_structure_cannot_be_imagined_otherwise(text):
    with pytest.raises(UsageError, match="cannot change a value"):
        ppl.parse("data n = 3\n" + text).infer(what_if={"n": 2})


def test_a_sampled_posterior_serves_too():
    model = ppl.parse("b ~ Laplace(0, 1)\nx ~ Normal(0, 1)\ny ~ Laplace(b * x, 1)")
    result = model.infer(given={"x": 1, "y": 2}, what_if={"x": 3}, seed=1)
    np.testing.assert_allclose(result["y"], 2 + 2 * result["b"])
    assert_mean(result, "b", 1)


def test_command_line(tmp_path, capsys):
    (path := tmp_path / "m.ppl").write_text(SPRINKLER)

    def printed(command, *arguments):
        with pytest.raises(SystemExit) as stopped:
            main([command, str(path), *arguments, "--json"])
        assert stopped.value.code == 0
        return json.loads(capsys.readouterr().out)

    assert printed("dsep", "rain", "sprinkler", "--given", "cloudy")["d_separated"] is True
    assert set(printed("blanket", "cloudy")["markov_blanket"]) == {"rain", "sprinkler"}
    found = printed("run", "--given", "sprinkler=true", "--what-if", "rain=false")
    assert found["variables"]["wet"]["mean"] == 1
