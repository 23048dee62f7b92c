"""Probabilities written as differences, bounds that are unknown, and models with no posterior."""

from __future__ import annotations

from ..case import Case
from .author import Author, lines

# The ways in which people write a CDF.
LINKS = (
    "Phi({0})",
    "cdf(Normal(0, 1), {0})",
    "0.5 + 0.5 * erf(({0}) / sqrt(2))",
    "sigmoid({0})",
    "0.5 + 0.5 * tanh(({0}) / 2)",
    "1 / (1 + exp(-({0})))",
    "exp({0}) / (1 + exp({0}))",
    "exp(-exp(-0.5 * ({0})))",
    "-expm1(-exp(0.5 * ({0})))",
    "0.1 + 0.8 / (1 + exp(-({0})))",
    "0.5 * Phi({0}) + 0.5 * sigmoid({0})",
)


def ordinal(author: Author) -> Case:
    """Two ratings of each row, each through a link of its own."""
    rows = author.one(3, 6)

    def rating(name: str) -> str:
        link = author.one(*LINKS)
        low, high = (link.format(f"{cut} - b * x[i]") for cut in (-0.5, 0.5))
        below = f"{name}_below"
        by_locals = lines(
            f"    {name}_low = {low}\n    {name}_high = {high}",
            f"    {name}[i] ~ Categorical([{name}_low, {name}_high - {name}_low, 1 - {name}_high])",
        )
        by_array = lines(
            *(f"    {below}[i, {k}] = {p}" for k, p in enumerate((0, low, high, 1), 1)),
            f"    {name}[i] ~ Categorical([{below}[i, k + 1] - {below}[i, k] for k in 1..3])",
        )
        return author.one(by_locals, by_array)

    text = lines("data x[N], y[N], w[N]", "b ~ Normal(0, 0.6)", "for i in 1..N:")
    return author.case(text + rating("y") + rating("w"), rows, {"x": author.predictor(rows)})


def unknown_bounds(author: Author) -> Case:
    """Evidence bounds a variable, and through it the parents that are its own bounds."""
    inner = author.one(
        "Uniform(low, high)",
        "Uniform(low, high)",
        "Truncated(Normal(1, 2), upper=min(high if capped else inf, 4 if capped else inf))",
        "Truncated(Normal(1, 2), lower=max(low if capped else -inf, -4 if capped else -inf))",
    )
    text = lines(
        "data y[N]",
        "low ~ Uniform(-1, 1)\nhigh ~ Uniform(1, 3)",
        "capped ~ Bernoulli(0.5)" * ("capped" in inner),
        f"x ~ {inner}",
        author.one("condition x > 1.2", "condition x < 0.8", "condition 0 < x < 2"),
        "for i in 1..N: y[i] ~ Normal(x, 1.5)",
    )
    return author.case(text, author.one(2, 4))


def no_posterior(author: Author) -> Case:
    text = author.one(
        "a ~ Flat()\nb ~ Flat()\nfor i in 1..2: y[i] ~ Normal(a + b, 1)",
        "data x = [0, 0]\na ~ Flat()\nb ~ Flat()\ny ~ Normal(a + b * x, 1)",
        "a ~ Binomial(2, 0.5)\nb ~ Binomial(a, 0.5)\ny ~ Normal(a, 1)\ncondition b > a",
    )
    data = {"y": author.predictor(2)}
    return Case(f"data y\n{text}\n", ("a", "b"), data, probed=False, has_posterior=False)


FAMILIES = (ordinal, unknown_bounds, no_posterior)
