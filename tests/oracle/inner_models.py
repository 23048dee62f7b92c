"""Random inner models, and the questions that a study would ask of them.

Each is the body of `model m(T, a)`. It has hidden variables, and shows `x[1..T]`. The parameter
`a` lies between 0.2 and 0.8.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .choices import Choices


class Hidden(NamedTuple):
    """`{k}` stands for a trial, in `signal` and in the subjects."""

    lines: list[str]
    signal: str  # what x[k] is about, a number of about 1
    subjects: list[str]
    shown: str | None = None  # the law of x[k], if it is not left to choose


class Question(NamedTuple):
    """On trial `t`. `{seen}` stands for one subject's data."""

    horizon: str
    given: str
    subject: str
    cut: str  # where the distribution function of the subject is read


class InnerProgram(NamedTuple):
    family: str
    body: list[str]
    question: Question
    trials: int

    @property
    def has_closed_form(self) -> bool:
        return self.family != "no closed form"


def _simplex(choose: Choices, size: int) -> str:
    """Its first element reads the parameter, and another may be zero."""
    weights = ["a", *(choose.number(0.1, 1) for _ in range(size - 1))]
    if choose.chance(0.2):
        weights[choose.random.randrange(1, size)] = "0"
    return f"normalize([{', '.join(choose.shuffled(weights))}])"


def _table(choose: Choices, rows: int, size: int) -> str:
    return f"[{', '.join(_simplex(choose, size) for _ in range(rows))}]"


def _network(choose: Choices) -> Hidden:
    lines = ["u ~ Bernoulli(a)", f"v ~ Categorical({_table(choose, 2, 3)}[u + 1])"]
    laws = ["Binomial(v, 0.7 if u else 0.4)", "DiscreteUniform(u, v)", "Bernoulli(v / 4)"]
    lines.append(f"w ~ {choose.one(*laws)}")
    if choose.chance(0.4):
        lines.append(choose.one("condition v > w or u", "factor -a * v * w", "do u = true"))
    signal = choose.one("w - u", "v == 2", "w if {k} % 2 else v - 2")
    return Hidden(lines, signal, ["u", "v", "w * v", "v > w", "w / v"])


def _finite_chain(choose: Choices) -> Hidden:
    states, order = choose.one((2, 1), (3, 1), (5, 1), (2, 2), (3, 2), (2, 3))
    reads = choose.one(f"z[k - {order}]", f"max(z[k - 1], z[k - {order}])")
    lines = [
        f"for k in 1..{order}: z[k] ~ Categorical({_simplex(choose, states)})",
        f"for k in {order + 1}..T: z[k] ~ Categorical({_table(choose, states, states)}[{reads}])",
    ]
    subjects = ["z[{k}]", "z[{k}] == 2", "z[1]", "z[max(1, {k} - 2)] == z[{k}]", "z[{k} + 1]"]
    return Hidden(lines, "z[{k}] - 1.5", subjects)


def _coupled_chains(choose: Choices) -> Hidden:
    """Two chains, or a chain with a rate of its own to learn, or one that reads what it showed."""
    stays = choose.one(
        "a", "0.9 if fast else a", "0.8 if w[k - 1] else a", "a + 0.1 * (x[k-1] > 0)"
    )
    lines = [
        "fast ~ Bernoulli(0.4)",
        "z[1] ~ Bernoulli(0.6)",
        "w[1] ~ Bernoulli(a)",
        f"for k in 2..T: z[k] ~ Bernoulli(({stays}) if z[k - 1] else 0.3)",
        f"for k in 2..T: w[k] ~ Bernoulli({choose.one('0.8', '1', 'a')} if w[k - 1] else 0.25)",
    ]
    signal = choose.one("z[{k}] - w[{k}]", "z[{k}] + fast / 2")
    subjects = ["z[{k}]", "z[{k}] + w[{k}]", "fast", "w[1] and z[{k}]", "z[{k} + 1]"]
    return Hidden(lines, signal, subjects, f"Bernoulli(sigmoid(2 * ({signal})))")


def _gaussian_chain(choose: Choices) -> Hidden:
    mean = choose.one(
        "s[k - 1]",
        "a * s[k - 1] + drift",
        "a * s[k - 1] - 0.3 * s[max(1, k - 2)]",
        "s[k - 1] + 0.3 * speed[k - 1]",
        "0.5 * s[k - 1] + 0.3 * x[k - 1]",
    )
    lines = [
        "drift ~ Normal(0, a)",
        "speed[1] ~ Normal(0, 1)",
        "for k in 2..T: speed[k] ~ Normal(0.8 * speed[k - 1], 0.4)",
        f"s[1] ~ Normal({choose.number(-1, 1)}, 1)",
        f"for k in 2..T: s[k] ~ Normal({mean}, {choose.one('a', '0.5')})",
    ]
    signal = choose.one("s[{k}]", "s[{k}] - drift", "s[{k}] if {k} % 3 else speed[{k}]")
    subjects = ["s[{k}]", "s[1]", "s[{k}] - drift", "s[{k} + 1]", "s[{k}] > 0", "x[{k} + 1]"]
    return Hidden(lines, signal, subjects, f"Normal({signal}, {choose.one('0.7', '2 * a')})")


def _conjugate_pair(choose: Choices) -> Hidden:
    prior, shown, subjects = choose.one(
        ("p ~ Beta(3 * a, 2)", "Bernoulli(p)", ["p", "x[{k} + 1]", "p > 0.5", "logit(p)"]),
        ("p[1..2] ~ Beta(2, 3 * a)", "Binomial(3, p[1 + {k} % 2])", ["p[1]", "p[1 + {k} % 2]"]),
        ("r ~ Gamma(3, 2 * a)", "Poisson(r * (1 + {k} % 2))", ["r", "r^2", "a + sqrt(r)"]),
        ("r ~ Gamma(4, 2 * a)", "Exponential(r)", ["r", "1 / r", "r > 2"]),
        ("w ~ Dirichlet([1, 4 * a, 2])", "Categorical(w)", ["w[2]", "x[{k} + 1]"]),
        ("v ~ InverseGamma(6, 5 * a)", "Normal(0, var=v)", ["v", "sqrt(v)"]),
        ("b[1..2] ~ Normal(0, 2 * a)", "Normal(b[1] + b[2] * sin({k}), 1)", ["b[2]", "sum(b)"]),
        (
            "tau ~ Gamma(5, 4 * a); mu ~ Normal(1, precision=tau)",
            "Normal(mu, precision=2 * tau)",
            ["mu", "tau", "x[{k} + 1]"],
        ),
    )
    return Hidden(prior.split("; "), "", subjects, shown)


def _switch(choose: Choices) -> Hidden:
    unlike = choose.one("Uniform(0, 3 * a)", "Exponential(1 / a)", "LogNormal(0, a)")
    prior, shown, subjects = choose.one(
        ("s ~ Normal(2 * on, 1)", "Normal(s, 1 if on else 2 * a)", ["s"]),
        ("s ~ Normal(0, 2)", "Normal(s if on else 0, 1)", ["s", "s > 0"]),
        ("p ~ Beta(1 + 3 * on, 2)", "Bernoulli(p)", ["p", "x[{k} + 1]"]),
        ("p ~ Beta(2, 2)", "Bernoulli(p if on else a)", ["p"]),
        ("r ~ Gamma(3, 1)", "Poisson(r if on else 2 * r)", ["r"]),
        (
            "c ~ DiscreteUniform(1, 5); s[1..2] ~ Normal(on, 1)",
            "Normal(s[1] if {k} <= c else s[2], 1)",
            ["c", "s[2]"],
        ),
        ("s ~ Mixture([a, 1 - a], [Normal(-1, 1), Normal(on, 0.5)])", "Normal(s, 2)", ["s"]),
        (f"s ~ {unlike} if on else Normal(0, 1)", "Normal(s, 2)", ["s"]),
    )
    return Hidden(["on ~ Bernoulli(a)", *prior.split("; ")], "", ["on", *subjects], shown)


def _no_closed_form(choose: Choices) -> Hidden:
    prior = choose.one(
        "StudentT(6, 0, 2 * a)", "Uniform(-1, 3 * a)", "Laplace(a, 1)", "Gamma(3, 4 * a)"
    )
    if choose.chance(0.6):
        return Hidden([f"s ~ {prior}"], "s", ["s", "s > 0.5", "tanh(s)"])
    second, shown = choose.one(
        ("u ~ LogNormal(0, 0.3)", "Normal(s, u)"),
        ("u ~ Uniform(0, 1)", "Bernoulli(sigmoid(s - u * ({k} % 3)))"),
    )
    return Hidden([f"s ~ {prior}", second], "", ["s", "u"], shown)


FAMILIES: dict[str, Callable[[Choices], Hidden]] = {
    "network": _network,
    "finite chain": _finite_chain,
    "coupled chains": _coupled_chains,
    "Gaussian chain": _gaussian_chain,
    "conjugate pair": _conjugate_pair,
    "switch": _switch,
    "no closed form": _no_closed_form,
}

# The trials that are given, on trial t of N.
GIVEN = {
    "whole": "1..N",
    "growing": "1..t",
    "lagging": "1..t - 1",
    "growing by pairs": "1..2 * (t // 2)",
    "with gaps": "[k for k in 1..t if k % 3 != 2]",
    "window": "max(1, t - 2)..t",
    "to come": "t..N",
}


def _shown(choose: Choices, signal: str) -> str:
    return choose.one(
        f"Normal({signal}, 0.5 + a)",
        f"Bernoulli(sigmoid(2 * ({signal})))",
        f"Categorical(softmax([0, {signal}, a]))",
        f"Bernoulli(0.6 if ({signal}) > 0.2 else 0)",
    )


def inner_program(seed: int) -> InnerProgram:
    choose = Choices(f"inner {seed}")
    family = list(FAMILIES)[seed % len(FAMILIES)]
    hidden = FAMILIES[family](choose)
    shown = (hidden.shown or _shown(choose, hidden.signal)).format(k="k")
    body = [*hidden.lines, f"for k in 1..T: x[k] ~ {shown}"]

    manner = choose.one("growing", "growing", *GIVEN)
    reads_ahead = manner in ("whole", "to come")
    horizon = "N + 1" if reads_ahead or choose.chance(0.5) else "t + 1"
    given = f"x[{GIVEN[manner]}] = {{seen}}[{GIVEN[manner]}]"
    subject = choose.one(*hidden.subjects).format(k="t")
    question = Question(horizon, given, subject, choose.number(0.1, 1.9))
    # Whole evidence is cut into slices only if it is long. The last two share no pass.
    lengths = {"whole": (4, 19), "window": (4,), "to come": (4,)}.get(manner, (4, 7, 19))
    return InnerProgram(family, body, question, trials=choose.one(*lengths))
