"""A difference of CDFs is rewritten to keep its digits, and must keep its value everywhere."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.ir.expr import cell, make
from ppl.ir.interpreter import evaluate
from ppl.ir.statements import Cells, Origin, Table
from ppl.passes.joint import Joint
from ppl.passes.stable_links import with_stable_links

ENDS = [-np.inf, -2000, -800, -40, -3, -1e-3, 0, 1e-3, 3, 40, 800, np.inf]
FORMS = {
    "difference": lambda b, a: b - a,
    "less one": lambda b, a: b - 1,
    "scaled": lambda b, a: 0.3 * (b - a),
    "through a complement": lambda b, a: 1 - a - (1 - b),
    "from the middle": lambda b, a: b - 0.5,
    "floor after": lambda b, a: b - a + 1e-16,
    "floor before": lambda b, a: 1e-12 + b - a,
    "floor on a complement": lambda b, a: 1 - a + 1e-16,
    "faint second term": lambda b, a: 1 - a + 1e-13 * b,
}


def plain_and_stable(form, link):
    ends = [end for end in ENDS if end <= 0 or link != "exp"]
    pairs = np.array(list(itertools.product(ends, ends)))
    cells = Cells()
    b, a = cells.allocate(pairs.size).reshape(2, -1)
    state = np.append(0, pairs.T)
    bounds = (-np.inf, max(ends), False)
    expr = form(make(link, cell(b, bounds)), make(link, cell(a, bounds)))
    joint = Joint(cells, [], [], [Table(len(pairs), expr, Origin("y"))])
    (stable,) = with_stable_links(joint, lambda cells: []).terms
    return evaluate(expr, state, len(pairs)), evaluate(stable.expr, state, len(pairs))


@pytest.mark.parametrize("link", ["ndtr", "sigmoid", "exp"])
@pytest.mark.parametrize("name", FORMS)
def test_the_value_is_kept_out_to_infinite_ends(name, link):
    plain, stable = plain_and_stable(FORMS[name], link)
    np.testing.assert_allclose(stable, plain, rtol=0, atol=4e-16)
    if name.startswith(("floor", "faint")):
        assert (stable[plain > 0] > 0).all()


@pytest.mark.parametrize(
    "cdf", ["Phi({} / s)", "sigmoid({} / s)", "cdf(Normal(0, s), {})", "cdf(Logistic(0, s), {})"]
)
@pytest.mark.parametrize("start", [0, -0.2])
def test_a_narrow_window_keeps_its_digits_outside_a_log(cdf, start):
    """So wide a law is uniform across the window, whichever the scale."""
    low, middle, high = (cdf.format(start + width) for width in (0, 0.4, 1))
    share = f"({middle} - {low}) / ({high} - {low})"
    text = f"u ~ DiscreteUniform(10, 30)\ns = 10^u\nk ~ Binomial(20, {share})\nobserve k = 8"
    assert ppl.parse(text).infer().mean("u") == pytest.approx(20)


def test_a_difference_of_cdfs_that_are_both_zero():
    model = ppl.parse("""t ~ DiscreteUniform(0, 3)
y ~ Normal(cdf(Exponential(1), t) - cdf(Exponential(2), t), 0.1)
observe y = -0.1""")
    t = np.arange(4)
    weights = stats.norm.pdf(-0.1, np.exp(-2 * t) - np.exp(-t), 0.1)
    assert model.infer().mean("t") == pytest.approx(np.average(t, weights=weights))


def test_a_floor_under_a_probability_bounds_an_outlier_s_pull():
    model = ppl.parse("""data y[4] = [0, 1, 0, 12]
m ~ DiscreteUniform(-2, 8)
for i in 1..4: factor log(Phi(y[i] + 0.5 - m) - Phi(y[i] - 0.5 - m) + 1e-12)""")
    m = np.arange(-2, 9)
    distance = abs(np.array([[0], [1], [0], [12]]) - m)
    weights = (special.ndtr(0.5 - distance) - special.ndtr(-0.5 - distance) + 1e-12).prod(0)
    assert model.infer().mean("m") == pytest.approx(np.average(m, weights=weights))


def test_weights_that_differ_only_by_rounding_count_as_equal():
    _, wanted = plain_and_stable(FORMS["scaled"], "sigmoid")
    plain, stable = plain_and_stable(lambda b, a: (0.1 + 0.2) * b - 0.3 * a, "sigmoid")
    np.testing.assert_allclose(stable, wanted, rtol=1e-12)
    assert not np.allclose(plain, wanted, rtol=0.1, atol=0)
