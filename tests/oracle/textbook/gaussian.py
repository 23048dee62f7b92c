"""Regressions and linear-Gaussian models: offsets, improper priors, gaps and forecasts."""

from __future__ import annotations

import math

from ..case import Case
from .author import Author, asking_all, lines


def flat_trend(author: Author) -> Case:
    """A polynomial in a raw year or time stamp. Flat priors stay flat when it is centred."""
    degree, origin = author.one((1, 0), (2, 0), (1, 2000), (2, 2000), (3, 200), (1, 10**6))
    rows, level = degree + author.one(3, 6), author.one(0, 0, 10**6)
    noise = author.one("1", "0.03", "[0.5, 2][noisy]")
    terms = range(degree + 1)

    def program(name: str) -> str:
        mean = " + ".join(f"{name}[{k + 1}]" + f" * x[i] ^ {k}" * (k > 0) for k in terms)
        return lines(
            "data x[N], y[N]",
            f"{name}[1..{degree + 1}] ~ Flat()",
            "noisy ~ Categorical([0.5, 0.5])" * ("noisy" in noise),
            f"for i in 1..N: y[i] ~ Normal({mean}, {noise})",
        )

    def about_the_origin(k: int) -> str:
        parts = [f"{math.comb(j, k) * origin ** (j - k)} * b[{j + 1}]" for j in terms[k:]]
        return " + ".join(parts) + f" - {level}" * (k == 0)

    x = [row - rows // 2 for row in range(rows)]
    data = author.simulated(program("c"), rows, {"x": x}, {})
    data["y"] = [round(1024 * y) / 1024 for y in data["y"]]  # so that the level adds exactly
    centred = asking_all(program("c"), data)
    if not origin and not level:
        return centred
    raw = {"x": [origin + item for item in x], "y": [level + y for y in data["y"]]}
    text = program("b") + f"c = [{', '.join(map(about_the_origin, terms))}]\n"
    return Case(text, ("b", *centred.queries), raw, centred, probed=False)


def state_space(author: Author) -> Case:
    rows = author.one(3, 4, 4, 8, 8, 34)
    learnt, drifts = rows < 8 and author.chance(0.5), author.chance(0.3)
    step = "s" if learnt else author.one("0.5", "0.01", "20")
    memory = author.one("x[t - 1]", "0.8 * x[t - 1]", "x[t - 1] - 0.3 * x[max(1, t - 2)]")
    text = lines(
        "data y[N]",
        "s ~ LogNormal(-0.5, 0.4)" * learnt,
        "drift ~ Normal(0, 0.5)" * drifts,
        "x[1] ~ Normal(0, 1.5)",
        f"for t in 2..N: x[t] ~ Normal({memory}{' + drift' * drifts}, {step})",
        "for t in 1..N: y[t] ~ Normal(x[t], 1)",
    )
    return author.case(text, rows, blanks={"y": author.one(0, 1, 2)})


def vectors_with_gaps(author: Author) -> Case:
    rows, width = author.one(2, 3, 4), author.one(2, 3)
    matrix = f"0.6 * eye({width}) + outer(lean, lean)"
    learnt = author.chance(0.3)
    text = lines(
        f"data y[N, {width}], lean = {author.predictor(width)}",
        f"mu[1..{width}] ~ Normal(0, 1)",
        "s ~ Gamma(6, 6)" * learnt,
        "for i in 1..N: y[i] ~ MvNormal(mu, "
        f"{author.one('', 'precision=')}{'s * ' * learnt}({matrix}))",
    )
    return author.case(text, rows, blanks={"y": author.one(1, 2, 3)})


def forecast(author: Author) -> Case:
    """Blank rows lie where the parameter can be invalid. No evidence bears on them."""
    rows = author.one(2, 3, 5)
    law = author.one(
        "Poisson(6 + slope * x[i])",
        "Binomial(4, 0.5 + 0.08 * slope * x[i])",
        "Normal(0, 3 + 0.5 * slope * x[i])",
    )
    text = lines(
        "data x[N], y[N]",
        f"slope ~ {author.one('Normal(0, 1)', 'Uniform(-2, 2)', 'DiscreteUniform(-2, 2)')}",
        f"for i in 1..N: y[i] ~ {law}",
    )
    data = author.simulated(text, rows, {"x": author.predictor(rows)}, {})
    ahead = {"x": [*data["x"], author.one(8, 20, -20)], "y": [*data["y"], None]}
    return Case(text, ("slope",), ahead, asking_all(text, data), probed=False)


FAMILIES = (flat_trend, state_space, vectors_with_gaps, forecast)
