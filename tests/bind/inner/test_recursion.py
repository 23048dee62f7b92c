"""Models and functions that call themselves."""

import math

import numpy as np
import pytest
from engine_helpers import assert_close, values_of
from observer_helpers import answer, either_route
from scipy import special

import ppl

FIBONACCI = "def fib(n) = n if n < 2 else fib(n - 1) + fib(n - 2)\n"
LEXICON = np.array([[1, 1, 1], [0, 1, 1], [0, 0, 1]])


def test_equal_calls_are_solved_once():
    assert answer(FIBONACCI + "y = fib(70)") == 190392490709135


def test_a_depth_that_differs_by_row():
    text = "def choose(n, k) = 1 if k == 0 or k == n else choose(n - 1, k - 1) + choose(n - 1, k)\n"
    found = answer(text + "for k in 0..12: y[k + 1] = choose(12, k)")
    assert list(found) == [math.comb(12, k) for k in range(13)]


@either_route
def test_functions_that_call_each_other_with_arrays(route):
    text = """
def softer(p, n) = p if n == 0 else sharper(normalize(p + 1), n - 1)
def sharper(p, n) = softer(p * p, n)
y = softer([a, 1, 2], 5)
"""
    wanted = np.array([0.5, 1, 2])
    for _ in range(5):
        wanted = ((wanted + 1) / (wanted + 1).sum()) ** 2
    assert_close(values_of(text, ["y"], route, a=0.5)[0], wanted)


@either_route
def test_a_deep_speaker_and_listener(route):
    text = f"""
model listener(heard, depth, alpha):
    meant ~ DiscreteUniform(1, 3)
    if depth == 0:
        condition {LEXICON.tolist()}[heard, meant]
    else:
        said ~ posterior(word in speaker(meant, depth, alpha))
        condition said == heard
model speaker(wanted, depth, alpha):
    word ~ DiscreteUniform(1, 3)
    factor alpha * log(expect(meant == wanted in listener(word, depth - 1, alpha)))
for u in 1..3:
    for m in 1..3: y[u, m] = expect(meant == m in listener(u, 12, alpha))
"""
    listener = LEXICON / LEXICON.sum(1, keepdims=True)
    for _ in range(12):
        speaker = listener**1.1 / (listener**1.1).sum(0)
        listener = speaker / speaker.sum(1, keepdims=True)
    assert_close(values_of(text, ["y"], route, alpha=1.1)[0], listener, rtol=1e-9)


@either_route
def test_players_who_have_many_moves(route):
    text = """
def payoff(mine, theirs) = -abs(mine - 2 / 3 * theirs) / 7
def gain(mine, depth, alpha) = expect(payoff(mine, move) in player(depth, alpha))
model player(depth, alpha):
    move ~ DiscreteUniform(1, 70)
    if depth > 0: factor alpha * gain(move, depth - 1, alpha)
for k in 1..70: y[k] = expect(move == k in player(5, alpha))
"""
    moves = np.arange(1, 71)
    payoff = -abs(np.subtract.outer(moves, 2 / 3 * moves)) / 7
    chances = np.full(70, 1 / 70)
    for _ in range(5):
        chances = special.softmax(1.5 * payoff @ chances)
    assert_close(values_of(text, ["y"], route, alpha=1.5)[0], chances, rtol=1e-9)


@either_route
def test_a_condition_that_pins_an_unknown_spares_its_axis(route):
    """A table of both unknowns would be past the limit of its settings."""
    text = """
model m(seen, scale):
    a ~ DiscreteUniform(1, 5000)
    b ~ DiscreteUniform(1, 5000)
    factor -abs(a - b) / scale
    condition b == seen
y = expect(a in m(7, scale))
"""
    a = np.arange(1, 5001)
    assert_close(values_of(text, ["y"], route, scale=3)[0], special.softmax(-abs(a - 7) / 3) @ a)


@either_route
def test_planning_by_a_value_that_calls_itself(route):
    text = """
def moved(s, a) = min(max(s + 2 * a - 3, 1), 6)
def value(s, t, beta) = (s == 6) + (0 if t == 0 else expect(q(s, a, t, beta) in agent(s, t, beta)))
def q(s, a, t, beta) = value(moved(s, a), t - 1, beta)
model agent(s, t, beta):
    a ~ DiscreteUniform(1, 2)
    factor beta * q(s, a, t, beta)
for s in 1..6: y[s] = value(s, 8, beta)
"""
    reward = value = np.eye(6)[5]
    for _ in range(8):
        q = value[np.clip(np.arange(6)[:, None] + [-1, 1], 0, 5)]
        value = reward + (special.softmax(0.7 * q, 1) * q).sum(1)
    assert_close(values_of(text, ["y"], route, beta=0.7)[0], value, rtol=1e-9)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("def f(n) = f(n) + 1\ny = f(1)", "`f` calls itself with the same arguments"),
        ("def f(n) = f(n + 1)\ny = f(1)", "past the limit of 1,000 levels"),
        (FIBONACCI + "n ~ DiscreteUniform(1, 8)\ny = fib(n)", "turns on an unknown"),
        (FIBONACCI + "n ~ Poisson(3)\ny = fib(n)", "pass a depth that is data"),
        ("def f(n) = log(n - 2) + (0 if n == 0 else [1, 2][n] + f(n - 1))\ny = f(3)", "index 3"),
        ("def f(x) = integral(f, 0, x)\ny = f(1)", "cannot call itself through a solver"),
    ],
)
def test_a_recursion_that_cannot_end_is_refused(program, words):
    with pytest.raises(ppl.Error, match=words):
        answer(program)


def test_a_depth_that_is_an_unknown_of_the_outer_model():
    text = """
model player(level):
    if level == 0:
        ask ~ Bernoulli(0.9)
    else:
        ask ~ Bernoulli(1 - expect(ask in player(level - 1)))
data asked = 1
level ~ DiscreteUniform(0, 2)
asked ~ posterior(ask in player(level))
count = [fib(k) for k in 5..7][level + 1]
"""
    fit = ppl.parse(FIBONACCI + text).infer(query=["level", "count"])
    assert_close([fit.mean("level"), fit.mean("count")], [1, (9 * 5 + 8 + 9 * 13) / 19])


def test_a_ragged_list_does_not_read_the_next_rows_list():
    text = """
kind[1] ~ Categorical([1])
for i in 2..4:
    count = [sum(kind[j] == k for j in 1..i-1) for k in 1..i]
    fresh = max(kind[1..i-1]) + 1
    kind[i] ~ Categorical(weights=[1 if k == fresh else count[k] for k in 1..i])
kinds = max(kind)
"""
    assert_close(ppl.parse(text).infer(query="kinds").mean("kinds"), 25 / 12)
