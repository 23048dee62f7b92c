"""Models with many unknowns or many rows."""

from __future__ import annotations

from ..case import Case
from .author import Author, asking_all, lines

# The top of a hierarchy, a row's own unknown, its observation, and that with the unknown left out.
HIERARCHIES = (
    (
        "mu ~ Normal(0, 0.5)\ntau ~ HalfNormal(1)",
        "Normal(mu, tau)",
        "Normal(own[i], 1)",
        "Normal(mu, sqrt(1 + tau ^ 2))",
    ),
    (
        "mu ~ Beta(8, 8)\nweight ~ Gamma(10, 1)",
        "Beta(mu * weight, (1 - mu) * weight)",
        "Binomial(6, own[i])",
        "BetaBinomial(6, mu * weight, (1 - mu) * weight)",
    ),
    (
        "mu ~ LogNormal(1, 0.3)\nshape ~ Gamma(10, 2)",
        "Gamma(shape, shape / mu)",
        "Poisson(own[i])",
        "NegativeBinomial(mu, shape)",
    ),
)


def hierarchy(author: Author) -> Case:
    top, own, law, marginal = author.one(*HIERARCHIES)
    head = lines("data y[N]", top, "for i in 1..N:")
    text = f"{head}    own[i] ~ {own}\n    y[i] ~ {law}\n"
    return author.case(text, author.one(4, 8, 26), simpler=f"{head}    y[i] ~ {marginal}\n")


def network(author: Author) -> Case:
    """Many flags tied together: spins that pull on each other, or the causes of one effect."""
    field = author.one("h ~ Normal(0, 1)", "h ~ Normal(0, 1)", "data h = 0.4")
    spins = lines(
        "s[1..11] ~ Bernoulli(0.4)",
        "for j in 1..11:",
        "    factor 0.3 * h * s[j]",
        "    for k in 1..j - 1: factor 0.1 * (s[j] == s[k])",
        author.maybe(0.3, "condition s[1] or s[2]", "n ~ Poisson(1)\nfactor -0.2 * n * s[1]"),
    )
    causes = lines(
        "s[1..15] ~ Bernoulli(0.1)",
        "effect ~ Bernoulli(sigmoid(h + 2) if any(s) else 0.1)\nobserve effect = 1",
    )
    questions = author.one("count = sum(s)", "code = sum(s[k] * 2 ^ k for k in 1..7)")
    return asking_all(lines(field, author.one(spins, spins, causes), questions), {})


def long_table(author: Author) -> Case:
    """A hundred rows at a few doses, so that most of them repeat."""
    rows = 100
    mean = author.one("a + b * x[i]", "a + b * tanh(a * x[i])")
    head = lines(
        "data x[N], y[N]",
        "a ~ Normal(0, 0.3)\nb ~ Normal(0, 0.3)",
        "for i in 1..N:",
        f"    m[i] = {mean}",
    )
    inputs = {"x": author.rng.choice([-1, 0, 0.5, 1], rows).tolist()}
    if author.chance(0.4):
        row = "wild[i] ~ Bernoulli(0.2)\n    y[i] ~ Normal(m[i], 5 if wild[i] else 2)"
        plain = "y[i] ~ Mixture([0.8, 0.2], [Normal(m[i], 2), Normal(m[i], 5)])"
        return author.case(f"{head}    {row}\n", rows, inputs, simpler=f"{head}    {plain}\n")
    law = author.one(
        "Normal(m[i], 2)", "Bernoulli(sigmoid(m[i]))", "Normal(m[i], 2 + a ^ 2 * x[i] ^ 2)"
    )
    return author.case(f"{head}    y[i] ~ {law}\n", rows, inputs)


def two_instruments(author: Author) -> Case:
    """Rows from two instruments, in no order, perhaps with a power prior from other data."""
    rows = 40
    law = author.one(
        "Normal(a[group[i]], precision=0.1 + tau)",
        "Normal(a[group[i]], 3)",
        "Logistic(a[group[i]] * x[i], 1)",
    )
    power_prior = lines(
        f"data earlier = {author.predictor(12)}",
        "for g in 1..G:",
        f"    for j in 1..12: factor {author.one(0.2, -0.2)} * logpdf(Normal(a[g], 3), earlier[j])",
    )
    text = lines(
        "data G = 2",
        "data group[N], x[N], y[N]",
        "for g in 1..G: a[g] ~ Normal(0, 0.5)",
        "tau ~ Gamma(20, 100)" * ("tau" in law),
        author.maybe(0.5, power_prior),
        f"for i in 1..N: y[i] ~ {law}",
    )
    return author.case(text, rows, {"group": author.groups(rows, 2), "x": author.predictor(rows)})


def long_walk(author: Author) -> Case:
    """A walk of unknown step size that is seen now and then, through noise that is not Gaussian."""
    text = lines(
        "data y[4]",
        "s ~ LogNormal(-2, 0.3)",
        "x[1] ~ Normal(0, 1)",
        "for day in 2..40: x[day] ~ Normal(x[day - 1], s)",
        f"for k in 1..4: y[k] ~ {author.one('Logistic(x[10 * k], 1)', 'Poisson(exp(x[10 * k]))')}",
    )
    return author.case(text, 4)


FAMILIES = (hierarchy, network, long_table, two_instruments, long_walk)
