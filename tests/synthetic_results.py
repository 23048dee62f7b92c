"""Posteriors made from synthetic draws, for the tests of ppl.results."""

import numpy as np

from ppl.results.posterior import Posterior
from ppl.variables import Axis, Marginals, Step, Variable

HOSTILE = ("<script>alert(1)</script>", 'a"b,c', "=1+1", r"$\frac{$")
WEATHER = ("sunny", "rainy", "snowy")


def variable(name, *axes, kind="real", elements=None, **rest):
    axes = tuple(Axis(axis) if isinstance(axis, int) else axis for axis in axes)
    every = np.arange(int(np.prod([axis.size for axis in axes])))
    return Variable(name, axes, kind, every if elements is None else np.array(elements), **rest)


def single(draws, kind="real", **options):
    """A posterior of one variable `x`, from (chain, draw) or (chain, draw, elements)."""
    x = variable("x", *draws.shape[2:], kind=kind)
    flat = draws.reshape(*draws.shape[:2], len(x.elements))
    return Posterior(
        **{"method": "mcmc", "seed": 1, "variables": [x], "draws": {"x": flat}} | options
    )


class NormalEngine:
    """The engine of y ~ Normal(mu[1], sigma)."""

    def __init__(self, draws, y):
        self.mu, self.sigma, self.y = draws["mu"], draws["sigma"], y

    def evaluate(self, texts):
        known = {"2 * mu": 2 * self.mu, "mu[1] + 1": self.mu[..., :1] + 1}
        axes = {"2 * mu": [2], "mu[1] + 1": []}
        return [(variable(text, *axes[text]), known[text]) for text in texts]

    def closed_forms(self, texts, interval):
        return []

    def probability(self, predicate):
        return {"mu[1] < 0": (self.mu[..., 0] < 0).mean()}[predicate]

    def log_likelihood(self):
        z = (self.y[~np.isnan(self.y)] - self.mu[..., :1]) / self.sigma
        return {"y": -0.5 * z**2 - np.log(self.sigma * np.sqrt(2 * np.pi))}

    def work_to_draw_back(self):
        return 0.0

    def refitted(self, loo):
        return loo

    def contents(self, record):
        return None

    def predict(self, data, seed, free, query):
        size = len(self.y) if data is None else data["N"]
        noise = np.random.default_rng(seed).normal(size=(*self.mu.shape[:2], size))
        draws = {"y": self.mu[..., :1] + self.sigma * noise}
        y = variable("y", size)
        replicated = {"y": (y, self.y)} if data is None else {}
        return Posterior(
            method="predict", seed=seed, variables=[y], draws=draws, replicated=replicated
        )

    def replicates(self):
        return self.predict(None, 1, False, ()), []

    def by_element(self, by, outcome):
        raise NotImplementedError

    def diagram(self):
        return None

    def prior(self, n):
        rng = np.random.default_rng(0)
        draws = {"mu": rng.normal(0, 2, (1, n, 2)), "sigma": rng.exponential(1, (1, n, 1))}
        draws["y"] = rng.normal(draws["mu"][..., :1], draws["sigma"], (1, n, len(self.y)))
        variables = [variable("mu", 2), variable("sigma"), variable("y", len(self.y))]
        return Posterior(
            method="prior",
            seed=0,
            variables=variables,
            draws=draws,
            independent=True,
            replicated={"y": (variables[2], self.y)},
        )


def sampled(length=200, **options):
    """Every kind of variable, from four chains."""
    rng = np.random.default_rng(1)
    size = (4, length)
    y = rng.normal(size=30)
    y[3] = np.nan
    states = Axis(2, "K")
    variables = [
        variable("mu", states),
        variable("sigma"),
        variable("A", states, states),
        variable("blicket", Axis(2, "Block", ("A", "B")), kind="boolean", values=range(2)),
        variable("weather", kind="label", labels=WEATHER, values=range(1, 4)),
        variable("count", kind="integer"),
        variable("z", Axis(40, "T"), kind="integer", values=range(1, 4)),
        variable("y", Axis(30, "N"), elements=[3], fixed=y),
    ]
    draws = {
        "mu": rng.normal([0, 5], 0.2, (*size, 2)),
        "sigma": rng.lognormal(0, 0.13, (*size, 1)),
        "A": rng.beta(2, 5, (*size, 4)),
        "blicket": (rng.random((*size, 2)) < [0.9, 0.2]).astype(np.int8),
        "weather": rng.choice([1, 2], (*size, 1), p=[0.7, 0.3]).astype(np.int8),
        "count": rng.poisson(4, (*size, 1)).astype(float),
        "z": (1 + rng.binomial(2, np.sin(np.arange(40) / 8) ** 2, (*size, 40))).astype(np.int8),
        "y": rng.normal(size=(*size, 1)),
    }
    fields = {
        "method": "mcmc",
        "seed": 1,
        "variables": variables,
        "draws": draws,
        "plan": [Step(("mu", "sigma"), "NUTS", "continuous, with no closed form")],
        "seconds": {"compile": 0.25, "infer": 0.5},
        "details": {"acceptance_rate": np.float64(0.8125), "divergences": np.int64(0)},
        "observed": {"y": (variable("y", Axis(30, "N")), y)},
        "sampler_stats": {"diverging": np.zeros(size, bool), "energy": rng.normal(size=size)},
        "model_text": "data y[N]\nmu[1..2] ~ Normal(0, 2)  # μ\ny ~ Normal(mu[1], sigma)\n",
        "model_name": "demo",
        "engine": NormalEngine(draws, y),
    }
    return Posterior(**fields | options)


def exact():
    """theta ~ Beta(2, 1), whose quantiles are square roots, and a label."""
    rng = np.random.default_rng(2)
    shares = np.array([[0.7, 0.3, 0.0]])
    theta = Marginals(
        np.array([2 / 3]), np.sqrt([1 / 18]), np.sqrt([[0.05, 0.5, 0.95]]), forms=("Beta(2, 1)",)
    )
    weather = Marginals(np.array([1.3]), np.sqrt([0.21]), np.array([[1.0, 1, 2]]), shares)
    return Posterior(
        method="exact",
        seed=2,
        variables=[
            variable("theta"),
            variable("weather", kind="label", labels=WEATHER, values=range(1, 4)),
        ],
        marginals={"theta": theta, "weather": weather},
        sampler=lambda n: {
            "theta": rng.beta(2, 1, (1, n, 1)),
            "weather": rng.choice([1, 2, 3], (1, n, 1), p=shares[0]).astype(np.int8),
        },
        log_evidence=-np.log(2),
    )


def hostile():
    """Names and labels that mean something to HTML, CSV, mathtext, NumPy or netCDF."""
    rng = np.random.default_rng(3)
    reals = ["file", "chain", "draw", "a/b", "@sum", "Tag"]
    variables = [
        variable("rate", Axis(4, "Tag", HOSTILE)),
        variable("pick", kind="label", labels=HOSTILE, values=range(1, 5)),
        *map(variable, reals),
    ]
    draws = {name: rng.normal(size=(2, 20, 1)) for name in reals}
    draws["rate"] = rng.normal(size=(2, 20, 4))
    draws["pick"] = (np.arange(40) % 4 + 1).reshape(2, 20, 1)
    tag = HOSTILE[0]
    return Posterior(
        method="mcmc",
        seed=2**70,
        variables=variables,
        draws=draws,
        plan=[Step((tag,), tag, tag)],
        warnings=[tag],
        details={tag: tag},
        model_text=f"</pre>{tag}",
        model_name=f"</title>{tag}",
    )
