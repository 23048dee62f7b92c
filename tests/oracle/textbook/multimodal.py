"""Posteriors with separate regions: switches, mirror images, and labels that can trade places."""

from __future__ import annotations

from dataclasses import replace

from ..case import Case
from ..rewriting import with_hierarchy
from .author import Author, asking_all, lines


def spike_and_slab(author: Author) -> Case:
    rows, width = author.one(4, 6), author.one(1, 2, 2, 3, 8)
    robust, spike = width < 3 and author.chance(0.7), author.one(0.1, 0.01, 0.001)
    prior, effect = author.one(
        (f"Normal(0, 1.5 if on[d] else {spike})", "b[d]"),
        (f"Normal(0, 1.5) if on[d] else Normal(0, {spike})", "b[d]"),
        ("Normal(0, 1.5)", "on[d] * b[d]"),
    )
    mean = f"sum({effect} * x[i, d] for d in 1..{width})"
    text = lines(
        f"data x[N, {width}], y[N]",
        f"for d in 1..{width}:\n    on[d] ~ Bernoulli(0.5)\n    b[d] ~ {prior}",
        f"for i in 1..N: y[i] ~ {'Logistic' if robust else 'Normal'}({mean}, 0.8)",
    )
    return author.case(text, rows, {"x": author.predictor(rows, width)})


def sticky_switch(author: Author) -> Case:
    """The switch can change only if every row's own unknown changes with it."""
    rows, shape = author.one(3, 6, 12), author.one(300, 30000)
    top, row, plain = author.one(
        (
            "",
            "eggs[i] ~ Poisson(40 if many else 5)\n"
            "    y[i] ~ Binomial(eggs[i], 0.09 if many else 0.75)",
            "y[i] ~ Poisson(3.6 if many else 3.75)",
        ),
        (
            f"level ~ LogNormal(2.5, 0.3)\nshape = 10 if many else {shape}",
            "risk[i] ~ Gamma(shape, shape)\n    y[i] ~ Poisson(level * risk[i])",
            "y[i] ~ NegativeBinomial(level, shape)",
        ),
    )
    head = lines("data y[N]", "many ~ Bernoulli(0.5)", top, "for i in 1..N:")
    case = author.case(f"{head}    {row}\n", rows, simpler=f"{head}    {plain}\n")
    return replace(case, probed=shape < 1000)  # past that, rounding swamps a finite difference


def mirror_modes(author: Author) -> Case:
    """The data fix a distance from a centre, but not the side."""
    rows, centre = author.one(1, 3, 5), author.one(0, 0, 600)
    prior = author.one(
        f"Uniform({centre - 4}, {centre + 4})",
        f"Normal({centre}, 2)",
        f"Normal({centre + 0.5}, 2)",
    )
    gap = f"(x - {centre})"
    mean = author.one(f"abs{gap}", f"0.5 * {gap} ^ 2", f"max({gap}, -3 * {gap})")
    head = lines("data y[N]", f"x ~ {prior}", "for i in 1..N:")
    if author.chance(0.3):
        row = f"glitch[i] ~ Bernoulli(0.1)\n    y[i] ~ Normal({mean}, 3 if glitch[i] else 0.3)"
        plain = f"y[i] ~ Mixture([0.9, 0.1], [Normal({mean}, 0.3), Normal({mean}, 3)])"
        return author.case(f"{head}    {row}\n", rows, simpler=f"{head}    {plain}\n")
    case = author.case(f"{head}    y[i] ~ Normal({mean}, 0.3)\n", rows)
    return with_hierarchy(case, author) if author.chance(0.25) else case


def _components(author: Author, count: int) -> str:
    """Means that are exchangeable, or that a prior or a condition only just tells apart."""
    alike = f"mu[1..{count}] ~ Normal(0, 2)"
    return author.one(
        *[alike] * 4,
        f"mu ~ Normal({[0, 0.3, 0.1][:count]}, 2)",
        f"mu ~ Normal(0, {[2, 2.02, 2][:count]})",
        f"{alike}\ncondition abs(mu[2]) < {author.one(2, 4)}",
        f"{alike}\nfactor -0.5 * max(mu[1] - 1, 0)",
        f"mu[1..{count}] ~ Ordered(Normal(0, 2))",
    )


def _questions(author: Author, count: int) -> str:
    return author.some(
        "gap = mu[2] - mu[1]",
        "second_is_higher = mu[2] > mu[1]",
        "spread = max(mu) - min(mu)",
        "next ~ Normal(mu[1], 1)",
        # These have an element for each component, but no label indexes them.
        f"bystander[1..{count}] ~ Normal(0, 1)",
        f"arm[1..{count}] ~ Logistic(0, 1)\nfactor -0.2 * sum((arm - {[1, 1, 0][:count]}) ^ 2)",
    )


def mixture(author: Author) -> Case:
    count = author.one(2, 2, 2, 3)
    rows = author.one(count, 4, 6)
    weights = author.one(
        *[f"w ~ Dirichlet(2 * ones({count}))"] * 2,
        f"w ~ Dirichlet({[2, 2.5, 2][:count]})",
        f"data w = {[1 / count] * count}",
        f"data w = {[0.45, 0.55] if count == 2 else [0.3, 0.3, 0.4]}",
    )
    scaled = count == 2 and author.chance(0.2)
    part = (
        "Normal(mu[{0}], s[{0}])"
        if scaled
        else author.one("Normal(mu[{0}], 0.8)", "Logistic(mu[{0}], 0.5)")
    )
    head = lines(
        "data y[N]",
        weights,
        _components(author, count),
        f"s[1..{count}] ~ Gamma(8, 8)" * scaled,
        _questions(author, count),
        "for i in 1..N:",
    )
    parts = ", ".join(part.format(k + 1) for k in range(count))
    plain = f"{head}    y[i] ~ Mixture(w, [{parts}])\n"
    if author.chance(0.4):
        return author.case(plain, rows)
    labelled = f"{head}    z[i] ~ Categorical(w)\n    y[i] ~ {part.format('z[i]')}\n"
    return author.case(labelled, rows, simpler=plain)


def hidden_markov(author: Author) -> Case:
    rows, known = author.one(3, 4, 6), author.chance(0.3)
    moves = author.one(
        "data A = [[0.8, 0.2], [0.2, 0.8]]",
        "data A = [[0.8, 0.2], [0.25, 0.75]]",
        *["for k in 1..2: A[k] ~ Dirichlet([2, 2])"] * (not known),
        *["for k in 1..2: A[k] ~ Dirichlet([2 + (k == 1), 2 + (k == 2)])"] * (not known),
    )
    text = lines(
        "data y[N]",
        moves,
        "data mu = [-1, 1]" if known else _components(author, 2),
        f"z[1] ~ Categorical({author.one([0.5, 0.5], [0.5, 0.5], [0.6, 0.4])})",
        "for t in 2..N: z[t] ~ Categorical(A[z[t - 1]])",
        "for t in 1..N: y[t] ~ Normal(mu[z[t]], 1)",
        "" if known else _questions(author, 2),
    )
    return author.case(text, rows, blanks={"y": author.one(0, 0, 1)})


def tied_arms(author: Author) -> Case:
    """The data tie, so the arms have one posterior. But they are not the mixture's components."""
    head = lines(
        "data cured[2]",
        "for arm in 1..2: p[arm] ~ Beta(1, 1)",
        "second_is_better = p[2] > p[1]",
        "for arm in 1..2:",
    )
    lapse = "Mixture([0.95, 0.05], [Binomial(10, p[arm]), DiscreteUniform(0, 10)])"
    law = author.one(lapse, lapse, "Binomial(10, 0.05 + 0.9 * sort(p)[arm])")
    cured = author.random.randint(2, 8)
    data = {"cured": [cured, cured + author.one(0, 0, 0, 1)]}
    return asking_all(f"{head}    cured[arm] ~ {law}\n", data)


FAMILIES = (spike_and_slab, sticky_switch, mirror_modes, mixture, hidden_markov, tied_arms)
