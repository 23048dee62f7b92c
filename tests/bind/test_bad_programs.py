"""Faulty programs: each gets a ppl Error that gives the place, the cause and often the remedy."""

import contextlib
import re

import pytest
from fuzzing import EXAMPLES
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ppl
from ppl.bind.builtin_functions import FUNCTIONS
from ppl.distributions import FAMILIES

pytestmark = pytest.mark.filterwarnings("error")

M = "m ~ Normal(0, 1)\n"
X = "x[1..3] ~ Normal(0, 1)\n"
K = "k ~ Categorical(ones(3) / 3)\n"
W = "enum W = {a, b}\n"

# The program, the line at fault, and pieces of the message.
BAD = [
    ("x ~ Normal(0, 1", 1, "never closed", "add `)`"),
    ("x <- 3", 1, "expected `~` or `=`"),
    ("for i in 1:3: x[i] = 1", 1, "`1..N`"),
    ("for i in range(3): x[i] = 1", 1, "expected a range", "`1..N`"),
    (M + "y = 2m", 2, "write `*`"),
    (M + "condition m = 1", 2, "`==`"),
    ("x ~ normal(0, 1)", 1, "did you mean `Normal`"),
    ("x ~ Gaussian(0, 1)", 1, "calls it `Normal`"),
    ("x ~ Normal", 1, "Normal(mean, sd)"),
    ("x = Normal(0, 1)", 1, "this is a distribution", "x ~ Normal(0, 1)"),
    ("x ~ 3", 1, "needs a distribution", "x = 3"),
    ("sigma = 1\nx ~ Normal(0, sigam)", 2, "not defined", "did you mean `sigma`"),
    (M + "y = m(2)", 2, "square brackets"),
    (M + "y = pi * m", 2, "pi()"),
    (M + "y = True", 2, "`true`"),
    (M + "query q", 2, "`q` is not defined"),
    (M + "do q = 1", 2, "`q` is not defined"),
    (M + "for i in 1..2: a = m\ny = a", 3, "`a`", "local"),
    (M + M, 2, "defined twice", "line 1"),
    (X + "x[2] = 1", 2, "`x[2]` is defined twice"),
    ("for i in 1..3: x ~ Normal(0, 1)", 1, "defined twice", "index it"),
    ("data y = 2\ny = 3", 2, "both supplied as data and defined"),
    ("a = b\nb = a", 1, "circle", "`a`", "`b`"),
    ("a ~ Truncated(Flat(), -5, b)\nb ~ Truncated(Flat(), a, 5)", 1, "circle", "`a`", "`b`"),
    (M + "for i in 1..3: x[i] = x[4 - i] + m", 2, "circle", "`x[1]`", "`x[3]`"),
    (M + "if m > 0: x = 1", 2, "fixed by data", "expression"),
    (K + "for i in 1..k: x[i] = 1", 2, "`k` is random"),
    (K + "x[k] = 1", 2, "`k` is random"),
    (M + "x = [v for v in [m, 1] if v > 0]", 2, "would be random"),
    (M + "exp(m) ~ Normal(0, 1)", 2, "fixed by data"),
    ("def f(a) = f(a)\nx = f(1)", 1, "calls itself"),
    (M + "def f(a) = a + m\nx = f(1)", 2, "only their parameters"),
    ("def f(a) = a\nx = f(1, 2)", 2, "takes 1", "f(a)"),
    ("x ~ Normal(0)", 1, "missing `sd`", "Normal(mean, sd)"),
    ("x ~ Normal(mu=0, sd=1)", 1, "no parameter `mu`"),
    ("x ~ Normal(0, 1, var=2)", 1, "var", "sd"),
    ("x ~ Normal(0, -1)", 1, "`sd`", "positive", "-1"),
    ("x ~ Bernoulli(1.2)", 1, "between 0 and 1", "1.2"),
    ("x ~ Categorical([0.5, 0.6])", 1, "sums to 1.1", "normalize"),
    ("x ~ Binomial(2.5, 0.5)", 1, "whole number", "2.5"),
    ("x ~ Uniform(2, 1)", 1, "above `lower`"),
    ("x ~ Truncated(Exponential(1), upper=-1)", 1, "Truncated", "leave"),
    ("x ~ MvNormal([0, 0], [[1, 2], [2, 1]])", 1, "positive definite"),
    ("x ~ MvNormal([0, 0], [[1, 0.5], [0, 1]])", 1, "symmetric"),
    ("x ~ Dirichlet(3)", 1, "vector"),
    ("x ~ Ordered(Normal(0, 1))", 1, "mu[1..K]"),
    (M + "x ~ Ordered(Normal([m, 1], 1))", 2, "must be data"),
    ("x ~ Mixture([1], Normal(0, 1))", 1, "list of distributions"),
    ("x ~ Affine(Mixture([0.5, 0.5], [Point(0), Exponential(1)]), 0, 2)", 1, "masses", "density"),
    ("x ~ Normal(0, [Gamma(1, 1), Gamma(1, 2)])", 1, "not a distribution"),
    (M + "x ~ Poisson([][1]) if m > 0 else Poisson(1)", 2, "index 1 is outside"),
    ("s ~ Uniform(-2, -1)\ny ~ Normal(0, s)\nobserve y = 1", 2, "`sd`", "positive"),
    ("x = [1] + [1, 2, 3]", 1, "shapes differ", "[1]", "[3]"),
    ("x = eye(2) * [1, 2]", 1, "shapes differ", "@"),
    ("x[1..3] ~ Normal([1, 2], 1)", 1, "shapes differ"),
    ("x = [1, 2] @ [1, 2, 3]", 1, "cannot multiply"),
    ("x = inverse([[1, 1], [1, 1]])", 1, "singular"),
    ("x = mean([])", 1, "at least 1"),
    ("x[0] ~ Normal(0, 1)", 1, "start at 1"),
    (X + "y = x[4]", 2, "index 4 is outside x[1..3]"),
    (X + "y = x[1.5]", 2, "not a whole number"),
    (X + "y = x[1, 1]", 2, "takes 1 index"),
    (M + "y = m[1]", 2, "takes no index"),
    ("x[1] = 1\nx[3] = 1\ny = sum(x)", 3, "`x[2]`", "never defined"),
    ("for t in 1..3: x[t] ~ Normal(x[t-1], 1)", 1, "index 0", "t = 1", "start at 1"),
    (X + "z ~ Bernoulli(0.5)\ny = x[z]", 3, "index 0", "z + 1"),
    (X + "k ~ Poisson(3)\ny = x[k + 1]", 3, "outside x[1..3]"),
    (X + K + "y ~ Normal(x[k + 1], 1)\nobserve y = 1", 3, "index 4 is outside x[1..3]"),
    (K + "y ~ Bernoulli([0.1, 0.2][k])\nobserve y = 1", 2, "index 3 is outside"),
    (X + M + "y = x[m]", 3, "whole number"),
    (K + "x[1] = 1\nx[3] = 2\ny = x[k]", 4, "`x[2]`", "never defined"),
    ("data y\ny ~ Normal(0, 1)", 1, "no value was supplied", "--data"),
    ("data y[3] = [1, 2]\ny ~ Normal(0, 1)", 1, "2 values", "3"),
    ("data y[N] = [1, -2]\ny ~ Poisson(1)", 2, "`y[2]` is -2", "Poisson"),
    ("data y[N] = [1, 2.5]\ny ~ Poisson(1)", 2, "`y[2]` is 2.5", "whole numbers"),
    ("data y = [0.5, 0.6]\ny ~ Dirichlet([1, 1])", 2, "sums to 1.1"),
    (M + "y = 2 * m\nobserve y = 1", 3, "continuous", "noise"),
    (M + "condition m == 1", 2, "continuous", "observe"),
    (M + "observe m = 1\nobserve m = 2", 3, "two values"),
    (M + "do m = 1\nobserve m = 2", 3, "both observed and set"),
    (M + "factor -inf", 2, "impossible"),
    (M + "factor 0 / 0", 2, "number"),
    (M + "factor inf", 2, "inf"),
    ("a ~ Bernoulli(0)\nobserve a = true", 1, "impossible"),
    ("a ~ Bernoulli(0.5)\ncondition a and not a", 2, "impossible"),
    ("u ~ Uniform(0, 1)\ncondition u > 2", 2, "impossible"),
    ("u ~ Uniform(0, 1)\ny ~ Uniform(0, u)\nobserve y = 2", 2, "impossible"),
    (W + "w: W ~ Categorical([0.2, 0.3, 0.5])", 2, "2 labels"),
    (W + "w: W ~ Categorical([0.5, 0.5])\nobserve w = c", 3, "`c`", "a, b"),
    (W + "enum V = {b, a}\nx = a", 3, "both W and V", "W.a"),
    ("enum W = {a, a}", 1, "twice"),
    ("w: Q ~ Categorical([0.5, 0.5])", 1, "no enum `Q`"),
]


@pytest.mark.parametrize("case", BAD, ids=[case[0] for case in BAD])
def test_message(case):
    text, line, *pieces = case
    with pytest.raises(ppl.Error) as raised:
        ppl.parse(text).infer(seed=1)
    error = raised.value
    assert re.match(rf"<model>:{line}:\d+: error: ", str(error)), str(error)
    said = "\n".join([error.message, *error.notes, error.hint or ""])
    assert all(piece in said for piece in pieces), said


@pytest.mark.parametrize(
    ("data", "piece"),
    [
        ({"y": [1, 2], "N": 3}, "N is 3"),
        ({"y": [1], "m": 0}, "data m"),
        ({"y": [[1, 2], [3, 4]]}, "`y`"),
    ],
)
def test_data_that_do_not_fit(data, piece):
    with pytest.raises(ppl.Error, match=piece):
        ppl.parse("data y[N]\n" + M + "y ~ Normal(m, 1)").infer(data)


@pytest.mark.parametrize("option", ["set", "given", "do"])
def test_an_unknown_name_in_an_option(option):
    with pytest.raises(ppl.Error, match="`q`"):
        ppl.parse(M).infer(**{option: {"q": 1}})


VALID = [
    """data x[T] = [0.5, -1, 2], K = 2
mu[1..K] ~ Ordered(Normal(0, 10))
for k in 1..K: A[k] ~ Dirichlet(ones(K))
z[1] ~ Categorical(ones(K) / K)
for t in 2..T: z[t] ~ Categorical(A[z[t - 1]])
for t in 1..T: x[t] ~ Normal(mu[z[t]], 1)
query mu, z[2]
""",
    """enum B = {a, b}
data on[N, B] = [[1, 1], [1, 0]], y[N] = [true, false]
for k in B: x[k] ~ Bernoulli(1 / 6)
def f(u, v) = u and v
for i in 1..N:
    z = any(f(on[i, k], x[k]) for k in B if k > 0)
    y[i] ~ Bernoulli(0.9 if z else 0.1)
condition sum(x) >= 1
do x[a] = 1
""",
    """data A = [[2, 1], [1, 2]], y = [1, 2]
z ~ Wishart(3, A)
x ~ MvNormal(zeros(2), inverse(z))
k ~ Multinomial(3, softmax(A @ x))
y ~ Mixture([0.5, 0.5], [Truncated(Normal(x, 1), lower=0), Gamma(1, 2)])
factor logpdf(LKJ(2, 1), eye(2)) - max(diag(z)[1..2])
observe k = [1, 2]
""",
    """data y[N] = [1, 0, 3]
mu ~ Beta(1, 1)
x[1] = 0
for t in 1..N:
    if t > 1: x[t] = x[t - 1] + mu * (y[t - 1] - x[t - 1])
    y[t] ~ Censored(Poisson(exp(x[t])), 0, 3) if mu > 0.5 else Binomial(4, mu)
z = [cumsum(x[1..t])[t] for t in 1..N] @ outer(x, y)[:, 2]
""",
]
TOKEN = re.compile(r"\d+\.\d+|\w+|\.\.|[<>=]=|\s+|.")
VALUES = ["0", "1", "2", "-1", "0.5", "inf", "(0/0)", "1e300", "[]", "[1]", "[1, 2]", "[[]]"]
VALUES += ["x", "y", "z", "A", "mu", "k", "t", "N", "(1..0)", "eye(2)", "Normal(0, 1)", '"a"']
CALLS, OPERATORS = [*FUNCTIONS, *FAMILIES], [*"+-*/%^@<~=,", "//", "==", "..", "and", "or"]


def mutated(text, choices):
    """Swap tokens for others of their kind, so that most mutants get past the parser."""
    tokens = TOKEN.findall(text)
    places = [k for k, token in enumerate(tokens) if token.isidentifier() or token[0].isdigit()]
    places += [k for k, token in enumerate(tokens) if token in OPERATORS]
    for place, pick in choices:
        k = places[place % len(places)]
        kind = CALLS if tokens[k + 1] == "(" else OPERATORS if tokens[k] in OPERATORS else VALUES
        tokens[k] = f" {kind[pick % len(kind)]} " if kind is OPERATORS else kind[pick % len(kind)]
    return "".join(tokens)


@settings(
    max_examples=EXAMPLES, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(
    st.sampled_from(VALID),
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 999)), min_size=1, max_size=2),
)
def test_a_mutant_binds_or_gets_an_error(text, choices):
    with contextlib.suppress(ppl.Error):
        assert isinstance(ppl.parse(mutated(text, choices)).check(), list)


@pytest.mark.parametrize("text", VALID)
def test_the_unmutated_programs_are_valid(text):
    assert ppl.parse(text).check() == []
