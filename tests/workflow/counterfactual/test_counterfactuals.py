"""Counterfactuals of every kind of distribution: values worked out by hand, and two relations.

Setting a variable to the value that it has changes nothing. With no evidence, imagining a change
is the same as making it.
"""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.errors import ModelError, UsageError

CAUSE = "x ~ Normal(1, 1)\n"
# A distribution that reads x, and a value that it can give when x is 1.
EFFECTS = [
    ("Normal(exp(x), x * x)", 3.25),
    ("StudentT(3 + x * x, x, 1)", -2.5),
    ("Uniform(x - 1, x + exp(x))", 1.5),
    ("Gamma(2, exp(x))", 0.75),
    ("Poisson(exp(x))", 4),
    ("Binomial(12, sigmoid(x))", 5),
    ("Binomial(500, sigmoid(x))", 350),
    ("Categorical(logits=[x, 0, -x])", 2),
    ("Censored(Normal(x, 1), upper=2)", 0.5),
    ("Censored(Normal(x, 1), lower=0, upper=2)", 2),
    ("Censored(Gamma(2, 1), upper=exp(x - 1))", 1),
    ("Censored(Poisson(2), lower=x)", 1),
    ("Truncated(Normal(x, 1), lower=0)", 0.5),
    ("Affine(Exponential(1), x, -2)", -1.5),
    ("Mixture([0.3, 0.7], [Normal(x, 1), Laplace(5, 1)])", 2.5),
    ("Normal(0, 1) if x > 1.5 else Laplace(1, 2)", 4),
    ("Normal(0, 1) if x > 1.5 else Gamma(2, 1)", 4),
    ("MvNormal([x, 0], [[1, 0.5], [0.5, 1 + x * x]])", [0.5, 2]),
    ("Dirichlet([exp(x), 1, 2])", [0.5, 0.25, 0.25]),
    ("Multinomial(6, softmax([x, 0, 1]))", [1, 2, 3]),
    ("Wishart(4, [[exp(x), 0], [0, 1]])", [[2, 0.5], [0.5, 1]]),
]


def imagined(text, what_if, data=None, **inputs):
    return ppl.parse(text).infer(data, what_if=what_if, seed=1, **inputs)


def assert_mean(draws, truth):
    assert abs(draws.mean() - truth) <= 5 * draws.std() / np.sqrt(draws.size) + 1e-9


def assert_always(draws, value):
    np.testing.assert_allclose(draws, np.broadcast_to(value, draws.shape), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("law, value", EFFECTS)
def test_a_null_change_keeps_the_observed_value(law, value):
    """`same` is 1 in every draw, but only the draws show it."""
    text = f"{CAUSE}coin ~ Bernoulli(0.5)\nsame = coin + (not coin)\ny ~ {law}"
    for change in (1, "same"):
        result = imagined(text, {"x": change}, given={"x": 1, "y": value}, draws=50)
        assert (result["y"] == np.array(value)).all()


@pytest.mark.parametrize("law", [law for law, _ in EFFECTS])
def test_without_evidence_imagining_is_doing(law):
    model = ppl.parse(f"x ~ Uniform(0.5, 1.8)\ny ~ {law}")
    found = model.infer(what_if={"x": 2}, seed=1)["y"]
    wanted = model.simulate(do={"x": 2}, n=10_000, seed=2)["y"]
    elements = wanted.reshape(10_000, -1).T
    for a, b in zip(found.reshape(-1, len(elements)).T, elements):
        assert stats.ks_2samp(a, b, method="asymp").pvalue > 1e-4


def test_a_null_change_keeps_each_draw_of_what_is_not_observed():
    """The condition makes `before` a copy of the actual `y`, which the change does not reach."""
    text = (
        "x ~ Bernoulli(0.5)\ny ~ Categorical([0.2, 0.3, 0.5] if x else [0.6, 0.2, 0.2])\n"
        "before ~ DiscreteUniform(1, 3)\ncondition before == y\nobserve x = true"
    )
    result = imagined(text, {"x": True})
    assert (result["y"] == result["before"]).all()
    assert_mean(result["y"], 2.3)


def test_only_the_draws_in_which_the_cause_changes_are_redrawn():
    text = "x ~ Bernoulli(0.5)\nk ~ Poisson(4 if x else 3)"
    result = imagined(text, {"x": True}, given={"k": 9})
    was = stats.poisson.pmf(9, 4) / (stats.poisson.pmf(9, 4) + stats.poisson.pmf(9, 3))
    assert_mean(result["k"], was * 9 + (1 - was) * 4)


STOCK = "price ~ Normal(4, 1)\nstock ~ Normal(9, 1)\nsold ~ Censored(Normal({}, 2), upper=stock)\n"


def test_a_censored_value_that_is_not_reached_is_kept():
    text = STOCK.format("7") + "takings = price * sold"
    for sold in (6, 9):
        result = imagined(text, {"price": 5}, given={"price": 4, "stock": 9, "sold": sold})
        assert_always(result["takings"], 5 * sold)
    unseen = imagined(text + "\ncondition sold < 3", {"price": 5}, given={"stock": 9}, draws=200)
    assert (unseen["sold"] < 3).all()


def test_a_censored_value_keeps_the_residual_of_what_it_hides():
    text = STOCK.format("15 - 2 * price")
    inside = {"price": 4, "stock": 9, "sold": 6}
    assert_always(imagined(text, {"price": 3}, given=inside)["sold"], 8)
    assert_always(imagined(text, {"price": 2}, given=inside)["sold"], 9)
    demand = stats.truncnorm(1, np.inf, 7, 2)
    sold_out = inside | {"sold": 9}
    assert_mean(imagined(text, {"stock": 100}, given=sold_out)["sold"], demand.mean())
    dearer = imagined(text + "empty = sold == stock", {"price": 5}, given=sold_out)
    assert_mean(dearer["empty"], demand.sf(11))


def test_a_censored_count_keeps_what_it_hides():
    text = "floor ~ Normal(0, 1)\nn ~ Censored(Poisson(3), lower=floor)"
    result = imagined(text, {"floor": 0}, given={"floor": 2, "n": 2})
    assert_mean(result["n"], stats.poisson(3).expect(ub=2, conditional=True))


@pytest.mark.parametrize(
    "text",
    [
        "fed ~ Bernoulli(0.5)\ny ~ Normal(20, 2) if fed else Normal(10, 4)\nobserve fed = true",
        "data fed = true\ny ~ Normal(20, 2) if fed else Normal(10, var=16)",
        "data fed = true\nif fed: y ~ Normal(20, 2)\nelse: y ~ Normal(10, 4)",
        "data fed = true\ny ~ Affine(Normal(0, 1), 20, 2) if fed else Normal(10, 4)",
        "data fed = true\ndef growth(c) = Laplace(20, 2) if c else Laplace(10, 4)\ny ~ growth(fed)",
        "data fed = true\ny ~ Affine(Gamma(2, 1), 20 if fed else 10, 2 if fed else 4)",
    ],
)
def test_a_choice_within_one_family_keeps_the_residual(text):
    assert_always(imagined(text, {"fed": False}, given={"y": 23})["y"], 16)


@pytest.mark.parametrize("seen", [-12, 0.5, 12])
def test_a_choice_between_families_keeps_the_quantile(seen):
    text = "c ~ Bernoulli(0.5)\ny ~ Normal(0, 1) if c else Logistic(3, 2)"
    result = imagined(text, {"c": False}, given={"c": True, "y": seen}, draws=5)
    assert_always(result["y"], 3 + 2 * (stats.norm.logcdf(seen) - stats.norm.logsf(seen)))


def test_a_count_far_in_the_tail_keeps_its_place():
    text = "p ~ Beta(1, 1)\nk ~ Binomial(60, p)"
    result = imagined(text, {"p": 0.1000001}, given={"p": 0.1, "k": 45})
    assert (result["k"] == 45).mean() > 0.999


def test_each_row_has_its_own_rule():
    text = "data n = [10, 400], k[2] = [9, 300]\np ~ Beta(1, 1)\nk ~ Binomial(n, p)"
    result = imagined(text, {"p": 0.500001}, given={"p": 0.5})
    assert (result["k[1]"] == 9).mean() > 0.99
    assert_mean(result["k[2]"], 200)


def test_rows_move_between_the_branches_of_an_if_block():
    text = """
data treated[N] = [1, 0, 1], y[N] = [5, 2, 7]
for i in 1..N:
    if treated[i]: y[i] ~ Normal(6, 1)
    else: y[i] ~ Normal(1, 2)
"""
    assert_always(imagined(text, {"treated": [0, 1, 1]})["y"], [-1, 6.5, 7])


def test_a_partly_observed_array():
    text = "data w[N], y[N]\nfor i in 1..N: y[i] ~ Gamma(3, w[i])\nrest = y[1] + y[3]"
    result = imagined(text, {"w[2]": 6}, {"w": [1, 2, 3], "y": [2, 1, None]})
    assert_always(result["y[1]"], 2)
    assert_mean(result["y[2]"], 0.5)
    assert_mean(result["rest"], 3)


def test_a_normal_vector_keeps_its_whitened_residuals():
    text = "data s = 1, y[2] = [1, 2]\ny ~ MvNormal([s, 0], s * [[1, 0.5], [0.5, 1]])"
    assert_always(imagined(text, {"s": 4})["y"], [4, 4])


def test_ordered_values_stay_in_order():
    text = CAUSE + "cut[1..3] ~ Ordered(Normal(x, 1))"
    given = {"x": 1, "cut": [0, 1, 3]}
    assert_always(imagined(text, {"x": 1}, given=given)["cut"], [0, 1, 3])
    cuts = imagined(text, {"x": 5}, given=given)["cut"]
    assert (np.diff(cuts) > 0).all()
    assert_mean(cuts[..., 1], 5)
    with pytest.raises(ModelError, match="cannot be drawn from"):
        imagined(
            "data m = [0, 1]\nc[1..2] ~ Ordered(Normal(m, 1))", {"m[1]": 2}, given={"c": [0, 1]}
        )


def test_what_is_not_downstream_may_shape_the_model():
    text = """
data n = 2, y[2] = [1, 3], lift = 0
n ~ Poisson(2)
for i in 1..n: y[i] ~ Normal(lift, 1)
"""
    result = imagined(text, {"lift": 1})
    assert_always(result["y"], [2, 4])
    assert_always(result["n"], 2)


def test_a_default_follows_the_input_that_it_reads():
    text = "data w = 1, double = 2 * w\ny ~ Normal(double, 1)\nobserve y = 3"
    assert_always(imagined(text, {"w": 2})["y"], 5)


def test_a_prediction_keeps_the_noise_of_its_unreported_parent():
    text = CAUSE + "u ~ Normal(0, 100)\ny ~ Laplace(u + x, 0.01)\ngap = y - u\nquery y, gap"
    assert np.abs(imagined(text, {"x": 7})["gap"] - 7).max() < 1


def test_an_inner_model_is_asked_again():
    text = """
model eye(seen):
    s ~ Normal(0, 1)
    m ~ Normal(s, 1)
    observe m = seen
light ~ Normal(0, 1)
report ~ Normal(expect(s in eye(light)), 1)
"""
    assert_always(imagined(text, {"light": 6}, given={"light": 2, "report": 1.5})["report"], 3.5)


LOGGED = """
data x[N] = [1, 2, 3], y[N] = [2, 9, 18]
b ~ Normal(mean(y) / 100, 1)
for i in 1..N: log(y[i]) ~ Normal(b * x[i], 1)
fitted = b * x[2]
"""


def test_a_function_of_data_is_evidence_only():
    result = imagined(LOGGED, {"x[2]": 0})
    assert_always(result["fitted"], 0)
    assert_mean(result["b"], ppl.parse(LOGGED).infer().mean("b"))
    assert result.plan[-1].variables == ("log(y[i])",)
    text = LOGGED + "excess = sum(y) - b"
    with pytest.raises(UsageError, match="`excess` has no counterfactual"):
        imagined(text, {"x[2]": 0})
    null = imagined(text, {"x[2]": 2})
    assert_always(null["excess"] + null["b"], 29)


def test_a_change_that_breaks_the_model_is_refused():
    text = "data m = [1, 2, 3], skip = 0\nk ~ DiscreteUniform(1, 3)\ny ~ Normal(m[k + skip], 1)"
    with pytest.raises(ModelError, match=r"(?s)index 4 .* --what-if imagines"):
        imagined(text, {"skip": 1})
    with pytest.raises(UsageError, match="did you mean `skip`"):
        imagined(text, {"skipp": 1})


BELIEF = """
data a = 1
model m(a):
    h ~ {prior}
    v ~ {noise}
x ~ Bernoulli(0.5)
y ~ {law}
"""
ASKED = "posterior(h in m(a) given v = x)"


@pytest.mark.parametrize(
    ("prior", "noise", "law", "seen"),
    [
        ("Bernoulli(0.3)", "Normal(a * h, 1)", ASKED, 1),
        ("Binomial(3, 0.3)", "Normal(a * h, 1)", ASKED, 2),
        ("Normal(0, 1)", "Normal(a * h, 1)", ASKED, 0.25),
        ("Gamma(2, 1)", "Poisson(a * h)", ASKED, 0.25),
        ("Uniform(0, 2)", "Normal(a * h, 1)", ASKED, 0.25),
        ("Normal(0, 1)", "Normal(a * h, 1)", "posterior(sigmoid(h) in m(a) given v = x)", 0.25),
        ("Gamma(2, 1)", "Poisson(a * h)", f"Mixture([0.5, 0.5], [{ASKED}, Gamma(2, 2)])", 0.25),
        ("Mixture([0.5, 0.5], [Normal(0, 1), Normal(2, 1)])", "Normal(a * h, 1)", ASKED, 0.25),
    ],
)
def test_a_draw_from_an_observers_posterior(prior, noise, law, seen):
    text = BELIEF.format(prior=prior, noise=noise, law=law)
    assert (imagined(text + f"observe y = {seen}", {"a": 1}, query="y")["y"] == seen).all()
    made = ppl.parse(text).infer({"a": 2}, seed=1).mean("y")
    assert imagined(text, {"a": 2}).mean("y") == pytest.approx(made, abs=0.08)


def test_a_gaussian_belief_keeps_its_residual():
    text = BELIEF.format(prior="Normal(0, 1)", noise="Normal(a * h, 1)", law=ASKED)
    found = imagined(text + "observe x = 1\nobserve y = 1.5", {"a": 2}, query="y")["y"]
    assert found == pytest.approx(2 / 5 + (1.5 - 1 / 2) * (2 / 5) ** 0.5)


@pytest.mark.parametrize("prior", ["m ~ Normal(mean(y), 10)", "c = mean(y)\nm ~ Normal(c, 10)"])
def test_data_that_a_prior_reads_are_constants(prior):
    model = ppl.parse(f"data x[N], y[N]\n{prior}\ny ~ Normal(m + 2 * x, 1)\nquery m, y")
    data = {"x": [1, 2, 3], "y": [1, 2, 3]}
    result = model.infer(data, what_if={"x": [0, 0, 0]}, seed=1)
    np.testing.assert_allclose(result.mean("y"), [-1, -2, -3])
    assert result.mean("m") == pytest.approx(-5.98 / 3.01, abs=0.03)
    result = model.infer(data, what_if={"y": [50, 50, 50]}, seed=1)
    assert result.mean("m") == pytest.approx(-5.98 / 3.01, abs=0.03)


@pytest.mark.parametrize("scale", ["sd(y)", "s"])
def test_a_summary_of_the_data_in_their_own_distribution_is_a_constant(scale):
    data = "data x = 0, y[3] = [1, 2, 6]\ns = sd(y)\n"
    assert_always(imagined(data + f"y ~ Normal(x, {scale})", {"x": 1})["y[3]"], 7)
    series = data + f"for t in 2..3: y[t] ~ Normal(y[t - 1] + x, {scale})"
    assert_always(imagined(series, {"x": 1})["y[3]"], 8)  # the lag reads the imagined data


def test_what_the_change_itself_moves_is_no_constant():
    text = "data k = 1, y[3] = [1, 2, 6]\n"
    assert_always(imagined(text + "y ~ Normal(0, k * sd(y))", {"k": 2})["y[3]"], 12)
    with pytest.raises(ModelError, match="run in a circle"):
        imagined(text + "s = k * sd(y)\ny ~ Normal(0, s)", {"k": 2})


def test_a_state_reads_imagined_data_though_its_start_reads_the_actual():
    model = ppl.parse(
        "data x = 0, y[2] = [1, 2]\ns[1] ~ Normal(mean(y), 1)\ns[2] ~ Normal(y[1], 1)\n"
        "for t in 1..2: y[t] ~ Normal(s[t] + x, 1)"
    )
    np.testing.assert_allclose(model.infer(what_if={"x": 1}, seed=1).mean("y"), [2, 4])
