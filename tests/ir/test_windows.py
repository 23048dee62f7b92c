"""Suffixes, moving windows and totals by key, held to sums taken one window at a time."""

import math

import numpy as np
import pytest

import ppl

rng = np.random.default_rng(1)


def bound_values(text, **data):
    model = ppl.parse(f"data {', '.join(data)}\n{text}")
    return model.problem(data).bind().bound.variables["r"].known


@pytest.mark.parametrize("name, reduction", [("sum", math.fsum), ("min", min), ("any", any)])
@pytest.mark.parametrize("longest", [70, 300, 1000])
def test_windows_of_any_lengths_in_several_lists(name, reduction, longest):
    x = rng.normal(size=(3, 1000)) if name != "any" else 1.0 * (rng.random((3, 1000)) < 0.01)
    row, first = rng.integers(1, 4, 5000), rng.integers(1, 1001, 5000)
    last = np.minimum(first + rng.integers(0, longest, 5000), 1000)
    text = f"for t in 1..5000: r[t] = {name}(x[row[t], first[t]..last[t]])"
    expected = [reduction(x[s - 1, a - 1 : b]) for s, a, b in zip(row, first, last)]
    found = bound_values(text, x=x, row=row, first=first, last=last)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("window", ["t..size(x)", "max(1, t - 999)..t"])
def test_values_outside_a_window_cost_it_no_digits(window):
    """These would have from 200 million to 20 billion terms, one by one."""
    x = rng.random(200_000)
    x[:1000] *= 1e18
    found = bound_values(f"for t in 1..size(x): r[t] = sum(x[i] for i in {window})", x=x)
    for t in (2000, 2001, 77_777, 200_000):
        terms = x[t - 1 :] if window.startswith("t") else x[t - 1000 : t]
        assert found[t - 1] == pytest.approx(math.fsum(terms), rel=1e-12)


def test_terms_between_windows_are_not_used():
    x = np.where(np.arange(1000) // 100 == 4, -1.0, 2.0)
    first = rng.choice([*range(1, 301), *range(501, 901)], 2000)
    text = "for t in 1..2000: r[t] = sum(log(x[i]) for i in first[t]..first[t] + 99)"
    np.testing.assert_allclose(bound_values(text, x=x, first=first), 100 * math.log(2))


@pytest.mark.parametrize(
    "terms, message",
    [
        ("x[t..501]", r"index 501 is outside x\[1..500\]"),
        ("x[i] for i in t - 99..t", "index -98 is outside"),
        ("x[i] for i in t - 99..t if i >= 0", "index 0 is outside"),
        ("x[t - k] for k in 1..t", "index 0 is outside"),
        ("x[2 * k] for k in 1..t if k <= 251", "index 502 is outside"),
    ],
)
def test_a_window_that_leaves_its_array_is_refused(terms, message):
    with pytest.raises(ppl.ModelError, match=message):
        bound_values(f"for t in 1..500: r[t] = sum({terms})", x=rng.normal(size=500))


@pytest.mark.parametrize("values", [[0, 1, 2, 5], [-1, 0, 3, 4], [0, 0.5, 1, 1.5], [1, 2, 3, 1e15]])
def test_totals_by_key(values):
    x, g, h = rng.normal(size=900), rng.choice(values[:3], 900), rng.integers(1, 3, 900)
    asked = rng.choice(values, 100)
    text = "for j in 1..100: r[j] = sum(x[i] for i in 1..900 if g[i] == asked[j] and {})"
    for test, passes in [("x[i] > 0", x > 0), ("h[i] == 1 + j % 2", h == 2 - np.c_[:100] % 2)]:
        found = bound_values(text.format(test), x=x, g=g, h=h, asked=asked)
        np.testing.assert_allclose(found, ((g == asked[:, None]) & passes) @ x, atol=1e-12)


@pytest.mark.parametrize("window", ["t..T", "max(1, t - 99)..t"])
def test_sums_of_gaussian_innovations_stay_exact(window):
    steps = np.arange(300)
    lags = steps[:, None] - steps
    sums = 1.0 * ((lags <= 0) if window == "t..T" else (lags >= 0) & (lags < 100))
    y = sums @ rng.normal(size=300) + rng.normal(size=300)
    text = f"data y[T]\ne[1..T] ~ Normal(0, 1)\nfor t in 1..T: y[t] ~ Normal(sum(e[{window}]), 1)"
    post = ppl.parse(text).infer({"y": y}, method="exact")
    expected = np.linalg.solve(np.eye(300) + sums.T @ sums, sums.T @ y)
    np.testing.assert_allclose(post.mean("e"), expected, atol=1e-8)


@pytest.mark.parametrize(
    "recurrence",
    [
        "r[1] = a\nfor t in 2..400: r[t] = a + sum(r[max(1, t - 99)..t - 1]) / 200",
        "for t in 1..400: r[t] = v[401 - t]\n"
        "v[400] = a\nfor t in 1..399: v[t] = a + sum(v[t + 1..min(400, t + 99)]) / 200",
    ],
)
def test_a_window_within_a_recurrence(recurrence):
    expected = [1.0]
    for _ in range(399):
        expected.append(1 + sum(expected[-99:]) / 200)
    drawn = ppl.parse(f"a ~ Normal(0, 1)\n{recurrence}\nquery a, r").simulate(seed=1)
    np.testing.assert_allclose(drawn["r"], drawn["a"] * np.array(expected))
    np.testing.assert_allclose(bound_values(recurrence, a=1.0), expected)
