"""A filter against its definition: the belief at step t is that of a fit to the data cut at t."""

import dataclasses

import numpy as np
import pytest

import ppl
from ppl.errors import InferenceError, LimitError, UsageError
from ppl.workflow.filter import one_pass

REALS = [0.4, -1.1, None, 2.0, 0.7]
FLAGS = [1, 0, 1, None, 1]
WALK = "x[1] ~ Normal(0, 2)\nfor t in 2..T: x[t] ~ Normal(0.8 * x[t-1], 1)\n"
SWITCH = "z[1] ~ Bernoulli(0.3)\nfor t in 2..T: z[t] ~ Bernoulli(0.8 if z[t-1] else 0.1)\n"
EACH = "for t in 1..T: y[t] ~ "
DIE = "n ~ DiscreteUniform(1, 9)\n"

# The model after `data y[T]`, the data, the static variables, and the sequences.
MODELS = [
    ("p ~ Dirichlet([1, 2, 3])\n" + EACH + "Categorical(p)", [2, 2, 1], "p", ""),
    ("w[1..3] ~ Normal(0, 1)\n" + EACH + "Normal(w @ [1, t, t * t], 1)", [1, 0, 2], "w", ""),
    ("m[1..3] ~ Normal(0, 1)\n" + EACH + "Normal(m[[1, 2, 3][t]], 1)", [1, 0, 2], "m", ""),
    (
        "c[1] ~ Normal(0, 1)\nfor k in 2..6: c[k] ~ Normal(c[k-1], 1)\n" + EACH + "Normal(c[4], 1)",
        REALS,
        "c",
        "",
    ),
    (
        "w[1..3] ~ Normal(0, 1)\n"
        + EACH
        + "Normal(sum(w[j] * (y[t-j] if t > j else 1) for j in 1..3), 1)",
        [1, 3, 2],
        "w",
        "",
    ),
    (WALK + EACH + "Normal(x[t], 0.5)", REALS, "", "x"),
    (WALK + "y ~ Normal(x, 0.5)", REALS, "", "x"),
    (WALK + "d ~ Normal(0, 1)\n" + EACH + "Normal(x[t-1] if t > 1 else d, 1)", REALS, "d", "x"),
    (WALK + EACH + "Normal(sum(x[1..t]), 1)", REALS, "", "x"),
    (WALK + "for t in 1..T:\n  level = 2 * x[t]\n  y[t] ~ Normal(level, 1)", REALS, "", "x"),
    (WALK + "def at(v, k) = v[k]\n" + EACH + "Normal(at(x, t), 1)", REALS, "", "x"),
    (WALK + "for t in 1..T: log(y[t]) ~ Normal(x[t], 1)", [1, 3, 0.5, 2], "", "x"),
    ("m ~ Normal(0, 1)\nlog(y) ~ Normal(m, 1)", [1, 3, 0.5, 2], "m", ""),
    ("r ~ Gamma(2, 1)\nfor t in 1..size(y): observe k[t] = y[t]\n"
     "for t in 1..size(y): k[t] ~ Poisson(r)", [1, 4, 0], "r", ""),
    ("y[1] ~ Normal(0, 1)\na ~ Normal(0, 1)\nfor t in 2..T: y[t] ~ Normal(a * y[t-1], 1)",
     [1, 2, 1.5, -1], "a", ""),
    ("for t in 1..T: x[t] ~ Flat()\n" + EACH + "Normal(x[t], 2)", [1, 2, 0], "", "x"),
    (SWITCH + EACH + "Bernoulli(0.9 if z[t] else 0.2)", FLAGS, "", "z"),
    (SWITCH + "q ~ Bernoulli(0.5)\n" + EACH + "Bernoulli(0.2 + z[t] * q / 2)", FLAGS, "q", "z"),
    (SWITCH + "for t in 1..T: factor y[t] * z[t]", [1, -2, 0.5], "", "z"),
    (SWITCH + "for t in 1..T-1: factor y[t+1] * (z[t+1] == z[t])", [1, -2, 0.5, 1], "", "z"),
    (DIE + "for t in 2..T: condition n > y[t]\n" + EACH + "Poisson(n)", [5, 1, 4, 2], "n", ""),
    (DIE + "for t in 1..T:\n  for k in 1..2: factor -k * abs(n - y[t])", [5, 1, 4], "n", ""),
    (DIE + "for seen in y: condition n > seen", [1, 5, 2], "n", ""),
    (DIE + "factor -(y - n)^2 / 4", [1, 5, 2], "n", ""),
    (DIE + "for k in 1..3: condition n != 2 * k\n" + EACH + "Poisson(n)", [5, 1, 4], "n", ""),
    (DIE + "for t in 1..T:\n  big[t] = n > y[t]\n  observe big[t] = true", [1, 5, 2], "n", ""),
    # Only a later step rules out some values, by making a parameter invalid.
    (DIE + EACH + "Poisson(n - 2 * t)", [3, 1, 0], "n", ""),
    (
        SWITCH + EACH + "Bernoulli(0.3 + 0.4 * z[t] + (0.5 * z[t-1] if t == 3 else 0))",
        [1, 1, 1, 0],
        "",
        "z",
    ),
]  # fmt: skip


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("text, y, static, sequences", MODELS)
def test_each_step_is_a_fit_to_the_data_so_far(text, y, static, sequences):
    model = ppl.parse("data y[T]\n" + text)
    names = [*static.split(), *sequences.split()]
    result = model.filter({"y": y}, query=names)
    assert not any("failed" in step.why for step in result.plan)
    for t in range(1, len(y) + 1):
        fit = model.infer({"y": y[:t]}, query=names, method="exact")
        for name in names:
            last = ... if name in static else t - 1
            close(result.mean(name)[t - 1], np.asarray(fit.mean(name))[last])
            close(result.sd(name)[t - 1], np.asarray(fit.sd(name))[last])


@pytest.mark.parametrize(
    "text",
    [
        "data y = [1, 0, 2]\nx[1] ~ Normal(0, 1)\nfor k in 2..3: x[k] ~ Normal(x[k-1], 1)\n"
        "for i in 1..3: y[i] ~ Normal(x[i], 1)",
        "data y[T] = [1, 0, 2], M = 5\nx[1] ~ Normal(0, 1)\n"
        "for k in 2..M: x[k] ~ Normal(x[k-1], 1)\ny ~ Normal(x[1..T], 1)",
        "enum Day = {a, b, c}\ndata y[Day] = [1, 0, 2]\nx[1] ~ Normal(0, 1)\n"
        "for k in 2..3: x[k] ~ Normal(x[k-1], 1)\nfor d in Day: y[d] ~ Normal(x[d], 1)",
    ],
)
def test_a_sequence_needs_no_name_in_common_with_the_steps(text):
    means = ppl.parse(text).filter().mean("x")
    close(means[:3], [1 / 2, 1 / 5, 17 / 13])
    close(means[3:], 17 / 13)  # forecasts


def test_an_array_that_is_merely_as_long_counts_from_the_start():
    model = ppl.parse(
        "data y[T] = [1, 1], pilot = [0, 0]\np ~ Beta(1, 1)\ny ~ Bernoulli(p)\npilot ~ Bernoulli(p)"
    )
    result = model.filter()
    close(result.mean("p"), [2 / 5, 3 / 6])
    assert result.plan[-1].variables == ("pilot",)


def test_a_square_array_runs_along_the_axis_that_is_named():
    model = ppl.parse(
        "data y[S, N] = [[1, 1], [0, 1]]\np[1..2] ~ Beta(1, 1)\n"
        "for s in 1..S: y[s] ~ Bernoulli(p[s])"
    )
    close(model.filter(along="N").mean("p"), [[2 / 3, 1 / 3], [3 / 4, 2 / 4]])
    close(model.filter().mean("p"), [3 / 4, 2 / 4])


def test_other_evidence_counts_at_the_last_step_that_it_reads():
    text = "data y[T]\n" + SWITCH + EACH + "Bernoulli(0.9 if z[t] else 0.2)\n"
    y = {"y": np.arange(80) % 2}
    free = ppl.parse(text).filter(y).mean("z")
    bound = ppl.parse(text + "total = sum(z[78..79])\ncondition total == 2").filter(y, query="z")
    close(bound.mean("z")[:79], [*free[:78], 1])
    die = ppl.parse(
        "data y[T] = [1, 7, 2]\n" + DIE + "y ~ DiscreteUniform(1, 9)\ncondition n > y[2]"
    )
    close(die.filter().mean("n"), [5, 8.5, 8.5])


@pytest.mark.parametrize(
    "text",
    [
        "m ~ Normal(0, 1)\n" + EACH + "Normal(m, sd(y))",
        "m ~ Normal(0, 1)\nspread = sd(y)\n" + EACH + "Normal(m, spread)",
        "m ~ Normal(mean(y), 1)\ns ~ Gamma(1, 1)\n" + EACH + "Normal(m, s)",
        "m ~ Normal(0, 1)\n" + EACH + "Normal(m + (y[t+1] if t < T else 0), 1)",
    ],
)
def test_an_observation_may_not_depend_on_a_later_one(text):
    with pytest.raises(UsageError, match=r"`y\[1\]` depends on an observation of step"):
        ppl.parse("data y[T] = [1, 2, 4]\n" + text).filter()


def test_a_step_with_no_posterior_is_named():
    model = ppl.parse(
        "data y[T] = [1, 2, 4]\nb[1..2] ~ Flat()\n" + EACH + "Normal(b[1] + b[2] * t, 1)"
    )
    with pytest.raises(InferenceError, match=r"(?s)improper.*up to step 1"):
        model.filter()


def test_the_kalman_filter_keeps_its_digits():
    """A level that barely moves is the running mean of the data, wherever they lie."""
    model = ppl.parse(
        "data y[T]\nx[1] ~ Normal(1e8, 1e6)\nfor t in 2..T: x[t] ~ Normal(x[t-1], 1e-4)\n"
        + EACH
        + "Normal(x[t], 1)"
    )
    y, n = np.random.default_rng(1).normal(size=50), np.arange(1, 51)
    result = model.filter({"y": 1e8 + y})
    assert result.plan[1].step == "exact: Kalman filter"
    np.testing.assert_allclose(result.mean("x") - 1e8, y.cumsum() / n, atol=1e-5)
    np.testing.assert_allclose(result.sd("x"), n**-0.5, rtol=1e-4)


CHAINS = [
    (WALK + EACH + "Normal(x[t], 0.5)", "x"),
    (SWITCH + EACH + "Normal(z[t], 0.5)", "z"),
    ("m ~ Normal(0, 1)\n" + EACH + "Normal(m, 0.5)", "m"),
]


def plant(monkeypatch, fault):
    """Give the one-pass filters a model that `fault` has changed."""
    planted = [
        recursion._replace(run=lambda model, run=recursion.run: run(fault(model)))
        for recursion in one_pass.RECURSIONS
    ]
    monkeypatch.setattr(one_pass, "RECURSIONS", planted)


def doubled_evidence(model):
    observed = [(t, steps) for t, steps in model.terms if t.origin.role == "observation"]
    joint = model.joint.having(terms=[*model.joint.terms, *(table for table, _ in observed)])
    return dataclasses.replace(model, joint=joint, terms=[*model.terms, *observed])


@pytest.mark.parametrize("text, name", CHAINS)
def test_a_faulty_filter_gives_way_to_fits(text, name, monkeypatch):
    model = ppl.parse("data y[T]\n" + text)
    right = model.filter({"y": REALS})
    plant(monkeypatch, doubled_evidence)
    result = model.filter({"y": REALS})
    close(result.mean(name), right.mean(name))
    assert "failed its check" in result.plan[-1].why
    with pytest.raises(LimitError, match="failed its check"):
        model.filter({"y": np.ones(2001)})


def test_evidence_that_acts_too_soon_is_caught(monkeypatch):
    def early(model):
        terms = [(table, np.minimum(steps, 1)) for table, steps in model.terms]
        return dataclasses.replace(model, terms=terms)

    plant(monkeypatch, early)
    result = ppl.parse("data y[T]\n" + CHAINS[2][0]).filter({"y": [1, 2, 3, 4]})
    close(result.mean("m"), [4 / 5, 12 / 9, 24 / 13, 40 / 17])
    assert result.plan[-1].why.endswith("at step 2")


def test_a_sampled_step_leaves_nothing_behind_for_the_next():
    text = "data y[N] = [1, 2, 0]\nm ~ Laplace(0, 1)\ny ~ Normal(m, 1)\nnext ~ Normal(m, 1)"
    curve = ppl.parse(text).filter(seed=1)
    last = ppl.parse(text).infer(seed=1)
    assert curve.mean("next")[-1] == pytest.approx(last.mean("next"), abs=0.2)


@pytest.mark.parametrize(
    "evidence",
    [
        "factor sum(logpdf(Bernoulli(p), x))",
        "sum(x) ~ Binomial(T, p)",
        "share = mean(x)\ncondition p < share",
    ],
)
def test_evidence_on_a_whole_column_does_not_count_from_the_start(evidence):
    model = "data y[T] = [1, 1, 1], x[T] = [0, 1, 1]\np ~ Beta(1, 1)\ny ~ Bernoulli(p)\n"
    with pytest.raises(UsageError, match="reads `x`, which runs along the steps"):
        ppl.parse(model + evidence).filter(seed=1)
    by_step = ppl.parse(model + "factor logpdf(Bernoulli(p), x)").filter(seed=1)
    assert by_step.mean("p") == pytest.approx([2 / 4, 4 / 6, 6 / 8])
    known = ppl.parse(model + "data k = sum(x)\nk ~ Binomial(T, p)").filter(seed=1)
    assert known.mean("p") == pytest.approx([4 / 6, 5 / 7, 6 / 8])


def test_a_reported_step_may_read_only_the_observations_so_far():
    model = "data y[T] = [1, 2, 6]\na ~ Normal(0, 1)\ny ~ Normal(a, 1)\nquery d\nfor t in 1..T: "
    with pytest.raises(UsageError, match=r"`d\[1\]` depends on an observation of step 3"):
        ppl.parse(model + "d[t] = a - mean(y)").filter(seed=1)
    so_far = ppl.parse(model + "d[t] = a - mean(y[1..t])").filter(seed=1)
    assert so_far.mean("d") == pytest.approx([1 / 2 - 1, 1 - 3 / 2, 9 / 4 - 3])


def test_a_function_of_data_may_not_read_a_summary_of_all_its_steps():
    model = "data y[T] = [1, 2, 30]\nm ~ Normal(0, 1)\n{}s = sd(log(y))\nlog(y) ~ Normal(m, s)"
    with pytest.raises(UsageError, match="a summary of all `y`"):
        ppl.parse(model.format("")).filter(seed=1)
    known = ppl.parse(model.format("data ")).filter(seed=1)
    logs = np.log([1, 2, 30])
    assert known.mean("m") == pytest.approx(logs.cumsum() / (logs.var(ddof=1) + np.arange(1, 4)))
