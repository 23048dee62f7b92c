"""`using N draws`: weighted forward draws, with random numbers that the seed fixes."""

import numpy as np
import pytest
from engine_helpers import assert_close
from observer_helpers import answer, inner
from scipy import stats

import ppl

CUE = inner("s ~ Normal(0, 1); x ~ Normal(s, a)")


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        ("Normal(1, 2)", stats.norm(1, 2)),
        ("Gamma(0.5, 2)", stats.gamma(0.5, scale=0.5)),
        ("Beta(2, 3)", stats.beta(2, 3)),
        ("Poisson(4)", stats.poisson(4)),
        ("Binomial(9, 0.3)", stats.binom(9, 0.3)),
        ("StudentT(9, 0, 1)", stats.t(9)),
        ("Dirichlet([1, 2, 3])", stats.beta(1, 5)),
    ],
)
def test_draws_follow_each_family(prior, law):
    subject = "s[1]" if "Dirichlet" in prior else "s"
    found = answer(inner(f"s ~ {prior}") + f"y = expect({subject} in m(0) using 2000 draws)")
    assert abs(found - law.mean()) < 6 * law.std() / np.sqrt(2000)


def test_evidence_weighs_the_draws():
    asked = "m(1) given x = 1 using 20000 draws"
    questions = f"expect(s in {asked}), evidence({asked}), quantile(posterior(s in {asked}), 0.5)"
    wanted = [0.5, stats.norm.logpdf(1, 0, np.sqrt(2)), 0.5]
    assert_close(answer(f"{CUE}y = [{questions}]"), wanted, atol=0.05)


def test_the_seed_fixes_the_answer_and_the_result_says_so():
    model = ppl.parse(CUE + "y = expect(s in m(1) given x = 1 using 50 draws)\nquery y")
    first, again, other = (model.infer(seed=seed) for seed in (1, 1, 2))
    assert first.mean("y") == again.mean("y") != other.mean("y")
    assert first.to_dict()["approximate"] and "50 weighted forward draws" in str(first)


def test_an_answer_does_not_depend_on_the_other_trials():
    question = "expect(s in m(a) given x = 1 using 50 draws)"
    together = answer(f"{CUE}for a in 1..3: y[a] = {question}")
    assert_close(answer(f"{CUE}a = 2\ny = {question}"), together[1])


def test_the_outer_density_is_a_function_that_can_be_fitted():
    text = CUE + "a ~ Gamma(4, 4)\nr ~ Normal(expect(s in m(a) given x = 2 using 30 draws), 0.1)\n"
    fit = ppl.parse(text + "observe r = 1").infer(seed=3)
    grid = np.linspace(0.02, 4, 200)
    curve = f"{CUE}data a[N]\nfor i in 1..N: y[i] = expect(s in m(a[i]) given x = 2 using 30 draws)"
    means = ppl.parse(curve).simulate({"a": grid}, query="y", seed=3)["y"]
    density = stats.gamma.pdf(grid, 4, scale=0.25) * stats.norm.pdf(1, means, 0.1)
    row = fit.to_dict()["variables"]["a"]
    assert abs(row["mean"] - grid @ density / density.sum()) < 5 * row["mcse"]
    assert row["rhat"] < 1.02


@pytest.mark.parametrize(
    ("body", "using", "words"),
    [
        ("s ~ Normal(0, 1)", "using 0 draws", "whole number from 1"),
        ("s ~ Normal(0, 1)", "using 1e12 draws", "these draws need"),
        ("s ~ Flat()", "using 9 draws", "improper prior"),
        ("s ~ Normal(0, 1); condition s > 9", "using 9 draws", "impossible"),
    ],
)
def test_what_cannot_be_simulated_is_refused(body, using, words):
    with pytest.raises(ppl.Error, match=words):
        answer(inner(body) + f"y = expect(s in m(0) {using})")


@pytest.mark.parametrize("read_out", ["mode({})", "entropy({})", "logpdf({}, 0)"])
def test_draws_of_a_continuous_quantity_have_no_density(read_out):
    model = inner("s ~ Normal(0, a); far = 2 * s")
    with pytest.raises(ppl.ModelError, match="no density, mode or entropy"):
        answer(model + "y = " + read_out.format("posterior(far in m(1) using 50 draws)"))


def test_draws_of_a_quantity_in_bins_have_a_mode():
    model = inner("s ~ Normal(0.5, a); bin = round(2 * s) / 2")
    assert answer(model + "y = mode(posterior(bin in m(0.2) using 200 draws))") == 0.5
