"""Latent classes as people elaborate them, each a test of the proof that labels are exchangeable.

These have no table in the sense of the relations on rows: their lengths are written out.
"""

from __future__ import annotations

from ..case import Case
from .author import Author, asking_all, lines


def _observed(author: Author, text: str, rows: int, simpler: str | None = None) -> Case:
    """With a column `y` that is drawn from the model."""
    head = f"data x = {author.predictor(rows)}\ndata y[{rows}]\n"
    return author.case(head + text, rows, simpler=simpler and head + simpler)


def _means(author: Author, name: str = "mu") -> str:
    """Exchangeable, or only just not."""
    return f"{name}[1..2] ~ Normal({author.one(0, 0, 0, [0, 0.3])}, 1.5)"


def named_components(author: Author) -> Case:
    """Each component's parameters are variables of their own."""
    first, second = author.one(
        ("Normal(mu1, 1)", "Normal(mu2, 1)"),
        ("Laplace(mu1, s1)", "Laplace(mu2, s2)"),
        ("Laplace(mu1, s1)", "Laplace(mu2, 1)"),
        ("Poisson(exp(mu1 / 2))", "Poisson(exp(mu2 / 2))"),
    )
    head = lines(
        f"mu1 ~ Normal(0, 1.5)\nmu2 ~ Normal({author.one(0, 0, 0, 0.3)}, 1.5)",
        *(f"{s} ~ Gamma(8, 8)" for s in ("s1", "s2") if s in first + second),
        f"share ~ Beta(2, {author.one(2, 2, 2, 2.5)})",
        "for i in 1..4:",
    )
    plain = f"{head}    y[i] ~ Mixture([share, 1 - share], [{first}, {second}])\n"
    if author.chance(0.3):
        return _observed(author, plain, 4)
    row = f"z[i] ~ Bernoulli(share)\n    y[i] ~ {first} if z[i] else {second}"
    return _observed(author, f"{head}    {row}\n", 4, plain)


def experts(author: Author) -> Case:
    """A softmax gives the weights, perhaps against a reference class."""
    law = author.one(
        "Laplace(mu[{0}] * x[i], 1)",
        "Binomial(2, sigmoid(mu[{0}]))",
        "Normal(quantile(Gamma(3, exp(mu[{0}] / 4)), 0.5), 1)",
    )
    gate = author.one("gate", "gate * x[i]")
    parts = f"[{law.format(1)}, {law.format(2)}]"
    text = lines(
        _means(author),
        "gate[1..2] ~ Normal(0, 1)",
        author.maybe(0.4, "observe gate[1] = 0"),
        f"for i in 1..4: y[i] ~ Mixture(softmax({gate}), {parts})",
    )
    return _observed(author, text, 4)


def correlated_clusters(author: Author) -> Case:
    """Clusters in the plane, whose covariance is unknown."""
    own = author.chance(0.5)
    cov = "[[s{0}, 0.3], [0.3, 1 + s{0}]]".format("[k]" if own else "")
    text = lines(
        "data y[3, 2]",
        _means(author),
        f"s{'[1..2]' * own} ~ Uniform(0.5, 2)",
        f"for k in 1..2: cov[k] = {cov}",
        "for i in 1..3:",
        "    z[i] ~ Categorical([0.5, 0.5])",
        "    y[i] ~ MvNormal([mu[z[i]], 0], cov[z[i]])",
    )
    return author.case(text, 3)


def classes_with_carry_over(author: Author) -> Case:
    """A decaying stock, too long to unroll, fed by the classes' means or by something else."""
    feed = author.one("0.1", "0.05 * (mu[1] + mu[2])", "0.1 * mu[1]")
    text = lines(
        _means(author),
        "keep ~ Beta(8, 2)",
        "stock[1] = keep",
        f"for day in 2..210: stock[day] = keep * tanh(stock[day - 1]) + {feed}",
        "for i in 1..6:",
        "    level = stock[35 * i]",
        "    y[i] ~ Mixture([0.5, 0.5], [Normal(mu[k] + level, 1) for k in 1..2])",
    )
    return _observed(author, text, 6)


def classes_with_an_onset(author: Author) -> Case:
    """Besides the labels, a discrete unknown picks a day."""
    days, mean = author.one(
        (3, "mu[z[i]] + (onset == i)"),
        (3, "mu[z[i]] + x[onset]"),
        (3, "mu[z[i]] + 0.5 * mu[z[onset]]"),
        (365, "mu[z[i]] + season[onset]"),
        (365, "curve[z[i], onset]"),
    )
    text = lines(
        _means(author),
        "data season = [sin(day / 58) for day in 1..365]" * (days == 365),
        "for k in 1..2: curve[k] = mu[k] * season" * ("curve" in mean),
        f"onset ~ DiscreteUniform(1, {days})",
        "for i in 1..3:",
        "    z[i] ~ Categorical([0.5, 0.5])",
        f"    y[i] ~ Normal({mean}, 1)",
    )
    return _observed(author, text, 3)


def interacting_labels(author: Author) -> Case:
    """Terms that read several labels: a moving average of regimes, or a stochastic block model."""
    known = author.maybe(0.3, "observe z[1] = 1")
    labels = lines("for i in 1..5: z[i] ~ Categorical([0.5, 0.5])", known)
    if author.chance(0.5):
        mean = "mu[z[i + 2]] + 0.5 * mu[z[i + 1]] + 0.25 * mu[z[i]]"
        text = lines(_means(author), f"for i in 1..3: y[i] ~ Normal({mean}, 1.5)")
        return _observed(author, labels + text, 3)
    text = lines(
        "data tie",
        "for a in 1..2:\n    for b in 1..2: p[a, b] ~ Beta(2 + (a == b), 2)",
        "for i in 1..4: tie[i] ~ Bernoulli(p[z[i], z[i + 1]])",
    )
    return asking_all(labels + text, {"tie": [author.one(0, 1) for _ in range(4)]})


FAMILIES = (
    named_components,
    experts,
    correlated_clusters,
    classes_with_carry_over,
    classes_with_an_onset,
    interacting_labels,
)
