"""What an inner model's certificate cannot see: how it is bound, and how its rows are joined."""

import numpy as np
import pytest
from engine_helpers import assert_close, values_of
from observer_helpers import answer, check, either_route, inner
from scipy import integrate, stats

import ppl

CUES = np.array([0.3, -0.2, 1.1, 0.7])


@either_route
def test_a_second_form_that_needs_quadrature_leaves_the_first_its_answer(route):
    model = inner("s ~ Laplace(a, 1); for k in 1..4: x[k] ~ Normal(s, 1)")
    asked = f"m(a) given x[1..t] = {CUES.tolist()}[1..t]"
    text = f"{model}for t in 1..4: y[t] = evidence({asked})"

    def joint(s, t):
        return stats.laplace.pdf(s, 0.5) * stats.norm.pdf(CUES[:t], s).prod()

    wanted = [integrate.quad(joint, -9, 9, (t,), points=[0.5])[0] for t in range(1, 5)]
    assert_close(values_of(text, ["y"], route, a=0.5)[0], np.log(wanted), rtol=1e-6)


@either_route
def test_the_part_that_is_not_chosen_has_no_weight_whatever_its_bounds(route):
    model = inner("s ~ Mixture([0.5, 0.5], [Uniform(0, a), Normal(0, 1)]); x ~ Normal(s, 1)")
    text = f"{model}for t in 1..2: y[t] = evidence(m(t * exp(u)) given x = 0.5)"
    widths = np.exp(0.3) * np.array([1, 2])
    flat = (stats.norm.cdf(widths - 0.5) - stats.norm.cdf(-0.5)) / widths
    wanted = np.log(flat / 2 + stats.norm.pdf(0.5, 0, np.sqrt(2)) / 2)
    assert_close(values_of(text, ["y"], route, u=0.3)[0], wanted, rtol=1e-6)


@either_route
def test_a_monotone_function_has_no_mass_outside_its_own_range(route):
    rate = stats.gamma(2)
    wanted = {
        "[cdf(posterior(t * b + sqrt(r) in m(0)), 3) for t in 1..2]": [rate.cdf(1), 0],
        "[cdf(posterior(t * b + 1 / r in m(0)), 3) for t in 1..2]": [rate.sf(1), 0],
        "[cdf(posterior(t * b - sqrt(r) in m(0)), 3) for t in 1..2]": [1, rate.sf(1)],
        "exp(logpdf(posterior(2 * b + sqrt(r) in m(0)), 3))": 0,
        "cdf(posterior(logit(p) in m(0)), 0)": 0.25,
        "cdf(posterior(p / (1 - p) in m(0)), 3)": 0.75**2,
    }
    check(inner("r ~ Gamma(2, 1); p ~ Beta(2, 1)"), route, wanted, b=2.0)


def test_a_real_quantity_whose_values_are_whole_has_no_mass_between_them():
    law = "posterior(sqrt(k * k) in m(0))"
    text = inner("k ~ DiscreteUniform(0, 3)") + f"y = exp(logpdf({law}, [-3, 1, 1.5, 7]))"
    assert_close(answer(text), [0, 0.25, 0, 0])


@pytest.mark.parametrize("subject", ["1 / k", "log(k)", "sqrt(k - 1)"])
def test_a_value_that_is_not_finite_is_refused_if_it_has_weight(subject):
    question = f"y = cdf(posterior({subject} in m(0)), 9)"
    with pytest.raises(ppl.Error, match="not a finite number in some states"):
        answer(inner("k ~ DiscreteUniform(0, 3)") + question)
    assert_close(answer(inner("k ~ DiscreteUniform(0, 3); condition k > 0") + question), 1)


def test_a_parent_outlasts_a_second_attempt_to_bind_its_child():
    counts = np.array([[1, 2, 0], [0, 0, 3], [1, 1, 1]])
    model = inner("w ~ Dirichlet([1, 1, 2]); for k in 1..a: x[k] ~ Multinomial(3, w)")
    text = f"data n\n{model}for t in 1..3: y[t] = expect(w[1] in m(t) given x = n[1..t])"
    assert_close(answer(text, n=counts), [2 / 7, 2 / 10, 3 / 13])


@either_route
def test_a_value_that_some_rows_lack_adds_no_entropy(route):
    model = inner("k ~ DiscreteUniform(1, a); x ~ Normal(k, 1)")
    text = f"{model}for t in 1..3: y[t] = entropy(posterior(k in m(t) given x = u))"
    wanted = [stats.entropy(stats.norm.pdf(np.arange(1, t + 1), 2)) for t in (1, 2, 3)]
    assert_close(values_of(text, ["y"], route, u=2.0)[0], wanted)


def test_a_quantile_of_an_event_and_of_no_probability():
    model = inner("s ~ Normal(1, 1)")
    assert_close(answer(model + "y = quantile(posterior(s > 0 in m(0)), [0.1, 0.2])"), [0, 1])
    with pytest.raises(ppl.Error, match="between 0 and 1"):
        answer(model + "y = quantile(posterior(s in m(0)), 1.5)")


def test_a_mixture_whose_parts_have_no_closed_form_has_a_posterior():
    model = inner(
        "on ~ Bernoulli(0.5); s ~ Uniform(0, 2) if on else Normal(0, 1); x ~ Normal(s, 1)"
    )

    def joint(s):
        return (stats.uniform.pdf(s, 0, 2) + stats.norm.pdf(s)) * stats.norm.pdf(0.5, s)

    below, whole = (integrate.quad(joint, -9, end, points=[0, 2])[0] for end in (2.0, 9.0))
    found = answer(model + "y = cdf(posterior(s in m(0) given x = 0.5), 2)")
    assert_close(found, below / whole, rtol=1e-6)


def test_a_sum_over_a_long_chain_is_taken_term_by_term():
    chain = "z[1] ~ Bernoulli(0.5); for k in 2..22: z[k] ~ Bernoulli(0.9 if z[k-1] else 0.2)"
    model = inner(f"{chain}; for k in 1..22: x[k] ~ Normal(z[k], 1)")
    asked = "m(0) given x = sin(1..22)"
    total, each = answer(f"{model}y = [expect(sum(z) in {asked}), sum(expect(z in {asked}))]")
    assert_close(total, each)


@either_route
def test_solvers_and_matrix_routines_read_finite_unknowns(route):
    matrix = "[[k * a, 1], [0, 2]]"
    model = "def f(x, c) = x * x - c\n" + inner(
        f"k ~ DiscreteUniform(1, 3); x ~ Normal(root(f, 0, 9, k * a), 1); A = {matrix}"
    )
    c = 1.5 * np.arange(1, 4)
    wanted = {
        "expect(k in m(a) given x = 2)": np.average([1, 2, 3], weights=stats.norm.pdf(c**0.5, 2)),
        "expect(solve(A, [2, 2])[1] + inverse(A)[1, 1] in m(a))": np.mean(2 / c),
        "expect(logdet(A) in m(a))": np.mean(np.log(2 * c)),
    }
    check(model, route, wanted, rtol=1e-8, a=1.5)


def test_a_call_within_a_recurrence_outlasts_a_second_attempt_to_bind_that():
    step = "DiscreteUniform(0, min(v[k - 1] + 1, 2) * (f(2, u) > 4))"
    body = f"u ~ Normal(1, 1); v[1] ~ DiscreteUniform(0, 0); for k in 2..4: v[k] ~ {step}"
    text = "def f(n, x) = x if n == 0 else 2 * f(n - 1, x)\n" + inner(body)
    assert_close(answer(text + "y = expect(v[4] in m(0))"), 19 / 48, rtol=1e-6)
