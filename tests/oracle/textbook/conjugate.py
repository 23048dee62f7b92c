"""Conjugate pairs, read directly or through labels with blank cells, and near misses."""

from __future__ import annotations

from ..case import Case
from .author import Author, lines

# A prior, and a likelihood with a gap for its parameter.
SCALAR_PAIRS = (
    ("Beta(2, 2)", "Bernoulli({})"),
    ("Beta(1, 1)", "Binomial(3, {})"),
    ("Beta(12, 6)", "Geometric({})"),
    ("Gamma(3, 2)", "Poisson(1.5 * {})"),
    ("Gamma(4, 3)", "Exponential({})"),
    ("Gamma(4, 4)", "Normal(0.5, precision={})"),
    ("InverseGamma(5, 4)", "Normal(0.5, var={})"),
    ("Normal(0, 1.5)", "Normal({}, 1)"),
)
PAIRS = (*SCALAR_PAIRS, *[("Dirichlet([1, 2, 1.5])", "Categorical({})")] * 2)


def naive_bayes(author: Author) -> Case:
    rows, count = author.one(3, 4, 6), author.one(2, 2, 3)
    (prior, law), (second_prior, second_law) = author.one(*PAIRS), author.one(*PAIRS)
    two, learnt = author.chance(0.3), author.chance(0.7)
    text = lines(
        f"data G = {count}",
        "data group[N], y[N]" + ", w[N]" * two,
        "share[1..G] ~ Dirichlet(2 * ones(G))" * learnt,
        f"for g in 1..G: theta[g] ~ {prior}",
        f"for g in 1..G: phi[g] ~ {second_prior}" * two,
        "for i in 1..N:",
        f"    group[i] ~ Categorical({'share' if learnt else 'ones(G) / G'})",
        f"    y[i] ~ {law.format('theta[group[i]]')}",
        f"    w[i] ~ {second_law.format('phi[group[i]]')}" * two,
    )
    return author.case(text, rows, blanks={"group": author.one(1, 1, 2), "y": author.one(0, 0, 1)})


def markov_chain(author: Author) -> Case:
    """An observed chain with gaps, whose states pick rows of the transition matrix."""
    rows, count = author.one(3, 4, 6, 9), author.one(2, 2, 3)
    prior, law = author.one(*PAIRS)
    emits, by_column = author.chance(0.3), author.chance(0.2)
    drawn = f"A[1..{count}, k]" if by_column else "A[k]"
    row = "A[:, sky[t - 1]]" if by_column else "A[sky[t - 1]]"
    text = lines(
        "data sky[N]" + ", y[N]" * emits,
        f"for k in 1..{count}: {drawn} ~ Dirichlet({author.one(1, 2)} * ones({count}))",
        f"sky[1] ~ Categorical(ones({count}) / {count})",
        f"for t in 2..N: sky[t] ~ Categorical({row})",
        f"for k in 1..{count}: theta[k] ~ {prior}" * emits,
        f"for t in 1..N: y[t] ~ {law.format('theta[sky[t]]')}" * emits,
    )
    return author.case(text, rows, blanks={"sky": author.one(0, 1, 1, 2)})


def conjugate_groups(author: Author) -> Case:
    """A parameter for each known group, and the questions that people ask of them."""
    rows, count = author.one(2, 3, 4, 7), author.one(2, 2, 3)
    prior, law = author.one(*SCALAR_PAIRS)
    switched = author.chance(0.25)
    rival = prior.replace("(", "(2 + ", 1)
    text = lines(
        f"data G = {count}",
        "data group[N], y[N]",
        "odd ~ Bernoulli(0.3)" * switched,
        f"for g in 1..G: theta[g] ~ {f'{rival} if odd else ' * switched}{prior}",
        f"for i in 1..N: y[i] ~ {law.format('theta[group[i]]')}",
        # The first have closed forms, and the second may not.
        author.some(
            "high = theta[1] > 0.6",
            "low = not (theta[2] >= 0.6)",
            "cost = 2 - 3 * theta[1]",
            "none = theta[1] - theta[1] < 1",
            f"next ~ {law.format('theta[1]')}",
        ),
        author.maybe(
            0.6,
            "gap = theta[2] - theta[1]",
            "pair = [2 * theta[1], 0.5]",
            f"either ~ {law.format('(theta[1] * theta[2])')}",
            "coin ~ Bernoulli(sigmoid(theta[1]))",
            "count ~ Poisson(abs(theta[1]) if prior_only else 1)\nprior_only ~ Bernoulli(0.5)",
        ),
    )
    inputs = {"group": author.groups(rows, count)}
    return author.case(text, rows, inputs, {"y": author.one(0, 0, 1)})


def counts_ahead(author: Author) -> Case:
    """Predicted counts, whose distribution is exact if they too are conjugate."""
    (prior, law), seen = author.one(*SCALAR_PAIRS[:5]), author.one(2, 4)
    unit = prior.startswith("Beta")
    form = law if "Geometric" in law else "Binomial(5, {})" if unit else "Poisson(2 * {})"
    parameter = author.one("theta", "theta", "theta * other", "0.5 * theta + 0.5 * other", "level")
    text = lines(
        "data y[N]",
        f"theta ~ {prior}\nother ~ {prior}",
        f"for i in 1..N: y[i] ~ {law.format('theta')}",
        "rare ~ Bernoulli(0.3)\nlevel = theta if rare else 0.5" * (parameter == "level"),
        f"next ~ {form.format(f'({parameter})')}",
        "cost = 2 - 3 * theta",
        author.maybe(0.5, "events ~ Poisson(theta)"),
    )
    return author.case(text, seen)


def dice(author: Author) -> Case:
    """There may be just as many rows as faces."""
    faces = author.one(2, 3, 3)
    rows, counted = author.one(faces, faces, 5), author.chance(0.4)
    text = lines(
        f"data y[N, {faces}]" if counted else "data y[N]",
        f"theta ~ Dirichlet({[1, 2, 1][:faces]})",
        f"for i in 1..N: y[i] ~ {'Multinomial(3, theta)' if counted else 'Categorical(theta)'}",
        author.some("next ~ Categorical(theta)", "lead = theta[1] - theta[2]", "half = theta / 2"),
    )
    return author.case(text, rows, blanks={"y": author.one(0, 0, 1, 2)})


def normal_gamma(author: Author) -> Case:
    """An unknown mean and variance: conjugate only if the one scales the other's prior."""
    rows = author.one(2, 4, 6)
    prior, key = author.one(("Gamma(4, 4)", "precision"), ("InverseGamma(5, 4)", "var"))
    spread = author.one(*[f"{key}=2 * tau"] * 4, "1", f"{key}=kappa", "tau")
    sloped = author.chance(0.5)
    text = lines(
        "data x[N], y[N]",
        f"tau ~ {prior}",
        f"kappa ~ {prior}" * ("kappa" in spread),
        f"mu ~ Normal(0.5, {spread})",
        f"b ~ Normal(0, {author.one(f'{key}=tau', f'{key}=tau', '1')})" * sloped,
        f"for i in 1..N: y[i] ~ Normal(mu{' + b * x[i]' * sloped}, {key}=tau)",
        author.some(
            "high = mu > 0.2",
            f"next ~ Normal(mu, {key}=tau)",
            "apart ~ Normal(0, 1)\ntotal = mu + apart",
            "mixed = mu + tau",
            "none = mu - mu + 1",
        ),
    )
    return author.case(text, rows, {"x": author.predictor(rows)}, {"y": author.one(0, 0, 1)})


def learner(author: Author) -> Case:
    """What an observer's inner model holds: predictions, ties, and states that cannot occur."""
    payoff = lines(
        "p ~ Beta(1, tilt)",
        "for i in 1..N: y[i] ~ Binomial(4, p)",
        "payoff ~ Normal(10 * p, 1)",
        author.one("wins = payoff > 5", "square = payoff ^ 2", "loss = abs(payoff - 5)"),
    )
    chooser = lines(
        "a ~ Normal(tilt, 1)\nb ~ Normal(0, 1)\nfirst ~ Bernoulli(0.3)",
        "for i in 1..N: y[i] ~ Normal(a, 1)",
        author.one(
            "best = max(a, b) == a",
            "worst = min(a, b) != b",
            "chosen = (a if first else b) == a",
            "no_worse = max(a, b) <= a",
            "gain = max(a - b, 0)",
        ),
    )
    interval = lines(
        "lo ~ DiscreteUniform(1, 4)",
        "hi ~ DiscreteUniform(lo if tilt < 2 else 4, 4)",
        "for i in 1..N: y[i] ~ Categorical(weights=[tilt * (lo <= n <= hi) for n in 1..4])",
        "wide = hi - lo >= 2",
    )
    model = author.one(payoff, chooser, interval)
    return author.case(f"data tilt = {author.number(1.1, 1.9)}, y[N]\n{model}", author.one(1, 2, 3))


FAMILIES = (naive_bayes, markov_chain, conjugate_groups, counts_ahead, dice, normal_gamma, learner)
