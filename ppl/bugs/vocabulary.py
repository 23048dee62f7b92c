"""BUGS's distributions and functions, each as a formula in ppl.

The parameters are those of the JAGS 4.3 user manual, chapters 6 to 9.
"""

from __future__ import annotations

from ppl.quick_dataclass import dataclass


@dataclass(frozen=True)
class BugsFamily:
    parameters: str
    formula: str
    rank: int = 0  # of a value
    discrete: bool = False
    mixing: str | None = None  # the distribution of a hidden `w` that the formula reads


# Besides its parameters, the formula of a family with a precision `tau` may read this `scale`.
SCALE = "1 / sqrt(tau)"

FAMILIES = {
    "dbeta": BugsFamily("a b", "Beta(a, b)"),
    "dchisqr": BugsFamily("k", "ChiSquared(k)"),
    "ddexp": BugsFamily("mu tau", "Laplace(mu, 1 / tau)"),
    "dexp": BugsFamily("lambda", "Exponential(lambda)"),
    "df": BugsFamily("n m", "FisherF(n, m)"),
    "dflat": BugsFamily("", "Flat()"),
    "dgamma": BugsFamily("r lambda", "Gamma(r, lambda)"),
    "dgen.gamma": BugsFamily("r lambda b", "GeneralizedGamma(r, lambda, b)"),
    "dlnorm": BugsFamily("mu tau", "LogNormal(mu, scale)"),
    "dlogis": BugsFamily("mu tau", "Logistic(mu, 1 / tau)"),
    "dnchisqr": BugsFamily("k delta", "ChiSquared(k + 2 * w)", mixing="Poisson(delta / 2)"),
    "dnorm": BugsFamily("mu tau", "Normal(mu, precision=tau)"),
    "dnt": BugsFamily(
        "mu tau k", "Normal(mu / sqrt(w), precision=tau * w)", mixing="Gamma(k / 2, k / 2)"
    ),
    "dpar": BugsFamily("alpha c", "Pareto(alpha, c)"),
    "dt": BugsFamily("mu tau k", "StudentT(k, mu, scale)"),
    "dunif": BugsFamily("a b", "Uniform(a, b)"),
    # The density takes the log of the scale, so in this form no power can overflow.
    "dweib": BugsFamily("v lambda", "Weibull(v, exp(-log(lambda) / v))"),
    "dbern": BugsFamily("p", "Bernoulli(p)", discrete=True),
    "dbetabin": BugsFamily("a b n", "BetaBinomial(n, a, b)", discrete=True),
    "dbin": BugsFamily("p n", "Binomial(n, p)", discrete=True),
    "dcat": BugsFamily("p", "Categorical(weights=p)", discrete=True),
    "dhyper": BugsFamily("n1 n2 m1 psi", "Hypergeometric(n1, n2, m1, psi)", discrete=True),
    "dnegbin": BugsFamily("p r", "NegativeBinomial(r * (1 - p) / p, r)", discrete=True),
    "dpois": BugsFamily("lambda", "Poisson(lambda)", discrete=True),
    "ddirch": BugsFamily("alpha", "Dirichlet(alpha)", 1),
    "dmnorm": BugsFamily("mu Omega", "MvNormal(mu, precision=Omega)", 1),
    "dmnorm.vcov": BugsFamily("mu Sigma", "MvNormal(mu, Sigma)", 1),
    "dmt": BugsFamily(
        "mu Omega k", "MvNormal(mu, precision=w * Omega)", 1, mixing="Gamma(k / 2, k / 2)"
    ),
    "dmulti": BugsFamily("p n", "Multinomial(n, normalize(p))", 1, discrete=True),
    "dwish": BugsFamily("R k", "Wishart(k, inverse(R))", 2),
}

# Functions that may also stand on the right of `~`, where their value can be observed.
OBSERVABLE = ("dinterval", "dround", "dsum", "sum")

_ALIASES = {
    "dbinom": "dbin",
    "dchisq": "dchisqr",
    "ddirich": "ddirch",
    "dggamma": "dgen.gamma",
    "dnbinom": "dnegbin",
    "dweibull": "dweib",
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atanh": "arctanh",
}


def canonical(name: str) -> str:
    return _ALIASES.get(name, name)


INVERSE_LINKS = {"log": "exp", "logit": "ilogit", "probit": "phi", "cloglog": "icloglog"}

OPERATORS = {"&&": "and", "||": "or", "%*%": "@"}


@dataclass(frozen=True)
class BugsFunction:
    parameters: str
    formula: str
    rank: int | None = None  # of the result; None if it goes element by element


_SAME = ("abs", "cos", "exp", "log", "logit", "probit", "sin", "sqrt", "tan", "tanh")
_HELPED = ("arccos", "arccosh", "arcsin", "arcsinh", "arctanh", "cosh", "sinh", "trunc")

FUNCTIONS = {
    **{name: BugsFunction("x", f"{name}(x)") for name in (*_SAME, *_HELPED, "cloglog", "icloglog")},
    "arctan": BugsFunction("x", "atan2(x, 1)"),
    "dround": BugsFunction("x digits", "round_even(x * 10^digits) / 10^digits"),
    "equals": BugsFunction("x y", "x == y"),
    "ifelse": BugsFunction("test a b", "a if test else b"),
    "ilogit": BugsFunction("x", "sigmoid(x)"),
    "logfact": BugsFunction("x", "lgamma(x + 1)"),
    "loggam": BugsFunction("x", "lgamma(x)"),
    "phi": BugsFunction("x", "Phi(x)"),
    "pow": BugsFunction("x z", "x^z"),
    "qnorm": BugsFunction("p mu tau", "mu + probit(p) / sqrt(tau)"),
    "round": BugsFunction("x", "floor(x + 0.5)"),  # JAGS rounds a half up, whatever its manual says
    "step": BugsFunction("x", "x >= 0"),
    "dinterval": BugsFunction("t cuts", "sum(cuts < t)", 0),
    "interp.lin": BugsFunction("e xs ys", "interpolate(e, xs, ys)", 0),
    "logdet": BugsFunction("m", "logdet(m)", 0),
    "mean": BugsFunction("x", "mean(x)", 0),
    "ranked": BugsFunction("v s", "sort(v)[s]", 0),
    "sd": BugsFunction("x", "sd(x)", 0),
    "order": BugsFunction("v", "order(v)", 1),
    "rank": BugsFunction("v", "rank(v)", 1),
    "sort": BugsFunction("v", "sort(v)", 1),
    "inverse": BugsFunction("m", "inverse(m)", 2),
}

# What ppl lacks. A program gets the definitions that it uses; each follows those that it calls.
HELPERS = {
    "arccos": "def arccos(x) = atan2(sqrt(1 - x^2), x)",
    "arccosh": "def arccosh(x) = log(x + sqrt(x^2 - 1))",
    "arcsin": "def arcsin(x) = atan2(x, sqrt(1 - x^2))",
    "arcsinh": "def arcsinh(x) = log(x + sqrt(x^2 + 1)) if x >= 0 else -log(sqrt(x^2 + 1) - x)",
    "arctanh": "def arctanh(x) = (log1p(x) - log1p(-x)) / 2",
    "cosh": "def cosh(x) = (exp(x) + exp(-x)) / 2",
    "sinh": "def sinh(x) = (expm1(x) - expm1(-x)) / 2",
    "cloglog": "def cloglog(p) = log(-log1p(-p))",
    "icloglog": "def icloglog(x) = 1 - exp(-exp(x))",
    "trunc": "def trunc(x) = floor(x) if x >= 0 else ceil(x)",
    "round_even": "def round_even(x) = 2 * round(x / 2) if x - floor(x) == 0.5 else round(x)",
    "times": "def times(a, b) = 0 if a == 0 else a * b",
    "logdet": "def logdet(m) = 2 * sum(log(diag(cholesky(m))))",
    "join": "def join(a, b) = "
    "[a[k] if k <= size(a) else b[k - size(a)] for k in 1..size(a) + size(b)]",
    "repeat": "def repeat(v, n) = [v[k] for copy in 1..n for k in 1..size(v)]",
    "repeat_each": "def repeat_each(v, n) = [v[k] for k in 1..size(v) for copy in 1..n[k]]",
    "rank": "def rank(v) = [1 + "
    "sum(v[j] <= v[k] if j < k else v[j] < v[k] for j in 1..size(v) if j != k)"
    " for k in 1..size(v)]",
    "positions": "def positions(r) = [argmax(r == k) for k in 1..size(r)]",
    "order": "def order(v) = positions(rank(v))",
    "interpolate": "def interpolate(e, x, y) = y[1] + "
    "sum((y[k + 1] - y[k]) * min(1, max(0, (e - x[k]) / (x[k + 1] - x[k])))"
    " for k in 1..size(x) - 1)",
}

# Known names that have no counterpart, with what to do instead.
UNSUPPORTED = {
    "cut": "it gives no joint distribution: fit the first part alone, and supply its estimates",
    "dsample": "for a single draw, use dmulti(p, 1)",
    "car.normal": "write the field as dmnorm, with a proper precision matrix",
    "car.proper": "write the field as dmnorm, with its precision matrix",
    "dnormmix": "give each value a dcat label, which ppl sums out",
    "dordered.logit": "use dcat on the differences of ilogit(cut[k] - mu)",
    "dordered.probit": "use dcat on the differences of phi(cut[k] - mu)",
    "dscaled.gamma": "put dt(0, 1 / s^2, df) T(0, ) on the standard deviation",
    "dloglik": "use the zeros trick, or `factor` after `ppl convert`",
}
