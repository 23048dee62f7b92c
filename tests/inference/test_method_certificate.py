"""Each method holds its plan to the model as written. The faults here are planted in the rules."""

from dataclasses import replace

import numpy as np
import pytest

import ppl
from ppl.plan import simplification
from ppl.plan.rule import Declined, Rule
from ppl.plan.strategies import STRATEGIES

Y = np.random.default_rng(0).normal(1, 1, 200)
POOLED = "data y[N]\nm ~ Normal(1, 0.2)\nfor i in 1..N: y[i] ~ Normal(m, 1)"
LABELLED = """
data y = [0.1, 2.2, 1.9]
m ~ Normal(2, 0.5)
for i in 1..3:
    z[i] ~ Bernoulli(0.5)
    y[i] ~ Normal(m * z[i], 1)
"""
NESTED = """
data y = [0.1, 2.2, 1.9]
s ~ LogNormal(0, 0.1)
for i in 1..3:
    a[i] ~ Normal(0, s)
    y[i] ~ Normal(a[i], 1)
"""


def plant_wrong_sums(monkeypatch):
    compress = simplification.compress

    def doubled(table):
        parts = compress(table)
        return parts if parts == [table] else [part.having(2 * part.expr) for part in parts]

    monkeypatch.setattr(simplification, "compress", doubled)


def plant_wrong_elimination(monkeypatch, rule):
    """The rule eliminates its block from a model in which the data count twice."""

    def with_the_fault(right):
        def faulty(plan):
            terms = plan.reduced.terms
            terms = [t.having(2 * t.expr) if t.origin.role == "observation" else t for t in terms]
            wrong = plan.reduced.having(terms=terms)
            outcome = right.apply(replace(plan, full=wrong, reduced=wrong))
            return outcome if isinstance(outcome, Declined) else replace(outcome, full=plan.full)

        return Rule(right.name, faulty) if right.name == rule else right

    for name, strategy in STRATEGIES.items():
        rules = tuple(map(with_the_fault, strategy.rules))
        monkeypatch.setitem(STRATEGIES, name, replace(strategy, rules=rules))


def dropped(post):
    return [step.step.split("`")[1] for step in post.plan if "without the rule" in step.step]


@pytest.mark.parametrize("method", ["importance", "smc", "map", "laplace", "vi"])
def test_wrong_sums_of_data_are_dropped(method, monkeypatch):
    plant_wrong_sums(monkeypatch)
    post = ppl.parse(POOLED).infer({"y": Y}, method=method, seed=1)
    assert dropped(post) == ["sums"] and post.converged
    assert post.mean("m") == pytest.approx((25 + Y.sum()) / 225, abs=0.01)
    assert method == "map" or post.sd("m") == pytest.approx(1 / 15, rel=0.1)


@pytest.mark.parametrize("method", ["smc", "laplace", "vi"])
def test_a_wrong_integral_is_dropped(method, monkeypatch):
    model = ppl.parse(NESTED)
    right = model.infer(method=method, seed=1, off="integrate")
    assert not dropped(model.infer(method=method, seed=1))
    plant_wrong_elimination(monkeypatch, "integrate")
    post = model.infer(method=method, seed=1)
    assert "integrate" in dropped(post)
    assert np.array_equal(post["a"], right["a"])


@pytest.mark.parametrize("method", ["smc", "map"])
def test_a_wrong_sum_over_labels_is_dropped(method, monkeypatch):
    model = ppl.parse(LABELLED)
    right = model.infer(method=method, seed=1, off="sum_out")
    plant_wrong_elimination(monkeypatch, "sum_out")
    post = model.infer(method=method, seed=1)
    assert dropped(post) == ["sum_out"]
    assert np.array_equal(post["m"], right["m"])


@pytest.mark.parametrize("method", ["em", "laplace", "vi"])
def test_a_method_that_needs_the_wrong_rule_says_so(method, monkeypatch):
    plant_wrong_elimination(monkeypatch, "sum_out")
    with pytest.raises(ppl.errors.InferenceError, match="`sum_out` failed its check"):
        ppl.parse(LABELLED).infer(method=method, seed=1)


def test_every_question_that_fits_again_survives_a_wrong_rule(monkeypatch):
    plant_wrong_sums(monkeypatch)
    model = ppl.parse("data k = 1\n" + POOLED + "\nu = k * m")
    data, mean = {"y": Y}, (25 + Y.sum()) / 225
    imagined = model.infer(data, what_if={"k": 2}, method="laplace", seed=1)
    assert imagined.mean("u") == pytest.approx(2 * mean, abs=0.02)
    assert model.infer(data, seed=1).predict({"N": 1}).mean("y") == pytest.approx(mean, abs=0.1)
    model.recover({"N": 200}, datasets=2, method="laplace", seed=1)
    ppl.compare({"a": model, "b": ppl.parse(POOLED)}, data, seed=1)


def test_the_steps_of_a_filter_survive_a_wrong_rule(monkeypatch):
    plant_wrong_elimination(monkeypatch, "integrate")
    post = ppl.parse(NESTED).filter(method="laplace", seed=1)
    assert "integrate" in dropped(post)
    assert post.mean("a") == pytest.approx([0.05, 1.1, 0.95], abs=0.08)
