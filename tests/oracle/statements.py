"""Programs of random statements. Their data are a draw from the program, made by the oracle."""

from __future__ import annotations

from typing import Any

import numpy as np

from .case import Case, written
from .evaluator import Element, Evaluation
from .expressions import NUMERIC, Expressions, Known

LARGEST = 1e6  # of a simulated value: a chain that feeds on itself can overflow
SMALLEST = 1e-150  # the square of less underflows, and may leave a scale of zero
KINDS = {
    "discrete": ("flag", "flag", "label", "label", "count"),
    "gaussian": ("real",) * 6 + ("flag", "label", "positive"),
    "conjugate": ("real", "real", "positive", "positive", "unit", "simplex", "label", "flag"),
    "general": (*NUMERIC, "real", "real", "positive", "simplex", "matrix"),
}
CHILDREN = {
    "real": [
        ("real", "Normal({x}, {s})"),
        ("real", "Normal({c} * {x} + {m}, {c})"),
        ("positive", "Normal({m}, precision={c} * {x})"),
        ("positive", "Normal({m}, var={x} / {c})"),
        ("positive", "Normal({m}, {x})"),
    ],
    "positive": [
        ("positive", "Exponential({c} * {x})"),
        ("positive", "Gamma(3, {x})"),
        ("positive", "Gamma(3, scale={x} / 3)"),
        ("real", "LogNormal(0.2 * {x}, 0.5)"),
    ],
    "count": [("unit", "Binomial(3, {x})"), ("unit", "Binomial(2, 1 - {x})")],
    "flag": [("unit", "Bernoulli({x})")],
    "label": [("simplex", "Categorical({x})")],
}


class Statements(Expressions):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.rng = np.random.default_rng(seed)
        self.blocks: list[str] = []
        self.data: dict[str, Any] = {}
        self.observed: list[Known] = []
        self.gapped: set[str] = set()  # observed, but sure to have blank cells
        self.whole: set[str] = set()  # drawn as one vector, so no element is set alone
        self.length, self.labels = self.one(2, 3, 3, 3, 4, 4, 5, 5, 10), self.one(2, 2, 3)

    def depth(self) -> int:
        return self.one(0, 0, 1, 1, 2) if self.linear else self.one(0, 1, 1, 2, 2, 3)

    def law(self, kind: str, observed: bool = False) -> str:
        def plain() -> str:
            return getattr(self, f"{kind}_law")(observed)

        if self.chance(0.7 if self.style == "conjugate" else 0.2) and (child := self.child(kind)):
            return child
        if kind in ("simplex", "matrix") or self.chance(0.85):
            return plain()
        first, second = plain(), plain()
        if "VonMises" in first + second:  # an angle and a point on the line share no measure
            return first
        if self.chance(0.5):
            return f"{first} if {self.flag(1)} else {second}"
        return f"Mixture({self.simplex(2, 1)}, [{first}, {second}])"

    def child(self, kind: str) -> str | None:
        """A law that is conjugate to an earlier variable, or nearly so."""
        parent, form = self.one(*CHILDREN.get(kind, [("none", "")]))
        found = self.element(1, parent)
        if found and parent != "simplex" and self.chance(0.2):
            found = f"({found} if {self.flag(0)} else {getattr(self, parent)(0)})"
        weight = self.column(lambda: self.number(0.6, 2))
        return found and form.format(x=found, c=weight, m=self.real(0), s=self.positive(0))

    def spread(self) -> str:
        scale = self.positive(self.depth())
        return self.one(scale, scale, scale, f"var={scale}", f"precision={scale}")

    def limits(self, low: float, high: float) -> str:
        lower = self.number(low, low + 0.5)
        return self.one(f"lower={lower}", f"upper={high}", f"lower={lower}, upper={high}")

    def real_law(self, observed: bool) -> str:
        mean = self.real(self.depth())
        if self.chance(0.93 if self.linear else 0.4):
            return f"Normal({mean}, {self.spread()})"
        scale = self.positive(self.depth())
        tailed = self.one("Laplace", "Logistic", "Cauchy" if observed else "Logistic")
        cut = self.one("Normal", "Logistic", "Laplace")
        return self.make(
            lambda: f"StudentT({self.number(4, 9)}, {mean}, {scale})",
            lambda: f"StudentT(4 + {self.positive(0)}, {mean}, {scale})",
            lambda: f"{tailed}({mean}, {scale})",
            lambda: f"Uniform({mean} - {scale}, {mean} + {self.number(1, 3)})",
            lambda: f"VonMises({mean}, {scale})",
            lambda: (
                f"Affine({self.one('Beta(2, 3)', 'Gamma(3, 2)', 'Normal(1, 1)')}, {mean}, {scale})"
            ),
            lambda: f"Truncated({cut}(tanh({mean}), 0.5 + {scale}), {self.limits(-1.5, 1.5)})",
            lambda: (
                f"Truncated(Normal(0, 0.5 + {scale}), {self.one('lower', 'upper')}=tanh({mean}))"
            ),
            lambda: (
                f"Truncated(StudentT(5, tanh({mean}), 0.5 + {scale}), {self.limits(-1.5, 1.5)})"
            ),
        )

    def positive_law(self, observed: bool) -> str:
        scale, shape = self.positive(self.depth()), self.number(3, 6)
        conjugate = (
            lambda: f"Gamma({shape}, 3 * {scale})",
            lambda: f"Gamma({shape}, scale={scale} / 3)",
            lambda: f"InverseGamma({shape}, 3 * {scale})",
            lambda: f"Exponential({scale})",
        )
        if self.linear and self.chance(0.8):
            return self.make(*conjugate, *conjugate[:3])
        return self.make(
            *conjugate,
            lambda: f"Gamma(2 + {scale}, 3)",
            lambda: f"HalfNormal({scale})",
            lambda: f"HalfStudentT(6, {scale})",
            lambda: f"HalfCauchy({scale})" if observed else "Truncated(HalfCauchy(1), upper=4)",
            lambda: f"LogNormal(tanh({self.real(1)}), {self.unit(1)})",
            lambda: f"Weibull({self.number(1.5, 3)}, {scale})",
            lambda: f"Pareto({shape}, {scale})",
            lambda: f"ChiSquared(2 + {scale})",
            lambda: f"Uniform(0.3, 0.6 + {scale})",
            lambda: f"Truncated(Gamma(2, 1 + {self.unit(1)}), {self.limits(0.2, 2.5)})",
            lambda: f"Truncated(Normal(tanh({self.real(1)}), 0.5 + {scale}), lower=0.2)",
        )

    def unit_law(self, observed: bool) -> str:
        return self.make(
            lambda: f"Beta({self.number(0.8, 4)}, {self.number(0.8, 4)})",
            lambda: f"Beta(1 + {self.positive(self.depth())}, 1 + {self.positive(0)})",
            lambda: self.one(
                "Uniform(0, 1)", "Uniform(0.2, 0.9)", "Truncated(Beta(2, 2), lower=0.3)"
            ),
        )

    def flag_law(self, observed: bool) -> str:
        if self.may_inquire and self.chance(0.05):
            return f"posterior({self.one('h', 'k == 2')} in {self.observer()})"
        if self.chance(0.1):
            return f"Bernoulli({self.one('', '0.7 * ')}{self.flag(1)})"
        return f"Bernoulli({self.unit(self.depth() + (self.style == 'discrete'))})"

    def label_law(self, observed: bool) -> str:
        size = self.labels

        def rows() -> str:
            return self.table((size,), lambda: self.probabilities(size))

        return self.make(
            lambda: f"Categorical({self.simplex(size, self.depth())})",
            lambda: f"Categorical({self.simplex(size, 0)})",
            lambda: f"Categorical({rows()}[{self.index(size, 1)}])",
            lambda: self.make(
                lambda: f"Categorical(logits=tanh({self.vector(size, 1)}))",
                lambda: f"Categorical(weights={self.listed(size, self.positive, 1)})",
                lambda: f"DiscreteUniform(1, {self.one(size, self.index(size, 1))})",
            ),
        )

    def count_law(self, observed: bool) -> str:
        rate, n = self.positive(self.depth()), self.one(2, 3, f"min(3, {self.count(1)})")
        finite = (
            lambda: f"Binomial({n}, {self.unit(self.depth())})",
            lambda: f"Binomial({n}, {self.unit(0)})",
            lambda: f"BetaBinomial({n}, {rate}, {self.positive(0)})",
            lambda: f"DiscreteUniform(0, {n})",
            lambda: (
                f"Truncated(Poisson(0.5 + 2 * {self.unit(1)}), {self.one('', 'lower=1, ')}upper=3)"
            ),
        )
        if self.style == "discrete" and not observed:
            return self.make(*finite)
        return self.make(
            *finite,
            *[lambda: f"Poisson({rate})"] * 3,
            lambda: f"Geometric(0.3 + 0.6 * {self.unit(1)})",
            lambda: f"NegativeBinomial({rate}, 1 + {self.positive(0)})",
        )

    def simplex_law(self, observed: bool) -> str:
        return f"Dirichlet(0.7 + {self.listed(self.labels, self.positive, 0)})"

    def matrix_law(self, observed: bool) -> str:
        size = self.labels
        return self.one(
            f"LKJ({size}, {self.one(1.5, 2, 3)})",
            f"Wishart({size + 4}, {self.covariance(size)} / 5)",
        )

    def right_side(self, kind: str, role: str) -> str:
        if role == "computed":
            maker = self.index if kind == "label" else None
            return f"= {maker(self.labels, 2) if maker else getattr(self, kind)(1 + self.depth())}"
        if role == "censored":
            law = f"Normal(tanh({self.real(1)}), 0.5 + {self.positive(1)})"
            counts = (
                f"Censored(Poisson(0.5 + 2 * {self.unit(1)}), {self.one('', 'lower=1, ')}upper=3)"
            )
            return (
                f"~ {counts}" if kind == "count" else f"~ Censored({law}, {self.limits(-1, 0.8)})"
            )
        return f"~ {self.law(kind, role == 'observed')}"

    def plate(self, new: Known, role: str) -> str:
        lines, name = [], new.name
        with self.loop(1, new.shape[0]) as i:
            lines.append(f"for {i} in 1..{new.shape[0]}:")
            if self.chance(0.25):
                local = Known(self.fresh("t"), self.one("real", "positive", "flag"))
                lines.append(f"    {local.name} {self.right_side(local.kind, 'computed')}")
                self.variables.append(local)
            if new.shape[1:]:
                with self.loop(1, new.shape[1]) as j:
                    side = self.right_side(new.kind, role)
                    lines.append(f"    for {j} in 1..{new.shape[1]}: {name}[{i}, {j}] {side}")
            elif self.chance(0.15):
                test = self.one(
                    f"{i} % 2 == 0", f"{i} <= 2", self.column(lambda: self.one("0", "1"))
                )
                lines.append(f"    if {test}: {name}[{i}] {self.right_side(new.kind, role)}")
                lines.append(f"    else: {name}[{i}] {self.right_side(new.kind, role)}")
            else:
                lines.append(f"    {name}[{i}] {self.right_side(new.kind, role)}")
        return "\n".join(lines)

    def chain(self, new: Known, role: str) -> str:
        """Each element may read the one or two before it."""
        name, lags = new.name, self.one(1, 1, 1, 2) if new.shape[0] > 2 else 1
        lines = [f"{name}[{k + 1}] {self.right_side(new.kind, role)}" for k in range(lags)]
        with self.loop(lags + 1, new.shape[0]) as t:
            earlier = [Known(f"{name}[{t} - {k + 1}]", new.kind, (), new.size) for k in range(lags)]
            self.variables += earlier * 4
            side = self.right_side(new.kind, role)
            lines.append(f"for {t} in {lags + 1}..{new.shape[0]}: {name}[{t}] {side}")
        return "\n".join(lines)

    def vectorised(self, new: Known, role: str) -> str:
        name, size = new.name, new.shape[0]
        target = self.one(name, f"{name}[1..{size}]")
        if role == "computed":
            return f"{target} = {self.vector(size, 2)}"
        if size > 5 or self.chance(0.5):
            return f"{target} ~ Normal({self.vector(size, 1)}, {self.spread()})"
        self.whole.add(name)
        if role == "latent" and not self.linear and self.chance(0.4):
            base = self.one(
                "Normal(0, 1.5)", "Logistic(0.5, 1)", "Truncated(Normal(0, 2), lower=-1)"
            )
            return f"{name}[1..{size}] ~ Ordered({base})"
        matrix = self.one("", "", "precision=") + self.covariance(size)
        return f"{target} ~ MvNormal({self.vector(size, 1)}, {matrix})"

    def variable(self, role: str, only: list[tuple[int, ...]] | None = None) -> None:
        kinds = KINDS[self.style]
        if role == "observed" and self.style == "conjugate":
            parents = {v.kind for v in self.variables}
            kinds = [k for k, forms in CHILDREN.items() for parent, _ in forms if parent in parents]
        if role == "observed":
            kinds = (
                (*kinds, "real", "real") if self.style == "gaussian" else (*kinds, "real", "count")
            )
        kind = self.one(*(k for k in kinds if role == "latent" or k in NUMERIC))
        if role == "observed" and kind in ("real", "count") and self.chance(0.1):
            role = "censored"
        seen, n, size = role in ("observed", "censored"), self.length, self.labels
        shapes = [(), (), (n,), (n,), (size,)] + [
            (self.one(9, 13, 21, 21, 50),),
            (n,),
            (n, 2),
        ] * seen
        shape = self.one(*shapes, (2, size)) if kind in NUMERIC else self.one((), (), (size,))
        shape = self.one(*only) if only else shape
        new = Known(self.fresh("y" if seen else "x"), kind, shape, size)
        new = new if kind in ("label", "simplex", "matrix") else Known(new.name, kind, shape)
        if not shape:
            block = f"{new.name} {self.right_side(kind, role)}"
        elif len(shape) == 1 and kind == "real" and role != "censored" and self.chance(0.3):
            block = self.vectorised(new, role)
        elif len(shape) == 1 and kind == "count" and role == "observed" and self.chance(0.2):
            self.whole.add(new.name)
            block = f"{new.name} ~ Multinomial(4, {self.simplex(shape[0], 1)})"
        elif (
            len(shape) == 1
            and shape[0] < 11
            and kind in NUMERIC
            and role != "censored"
            and self.chance(0.35)
        ):
            block = self.chain(new, role)
        else:
            block = self.plate(new, role)
        self.blocks.append(block)
        self.observed += [new] * seen
        self.variables += [new] * (not seen or (role == "observed" and self.chance(0.3)))

    def partly_known(self) -> None:
        """Labels with blank cells, and parameters that later statements can read through them."""
        new = Known(self.fresh("y"), "label", (min(self.length, 5),), self.labels)
        self.variable("latent", [(self.labels,)])
        self.blocks.append(self.one(self.plate, self.chain)(new, "observed"))
        self.observed.append(new)
        self.variables += [new] * 3
        self.gapped.add(new.name)

    def guarded_variable(self) -> None:
        """Evidence on or below a statement with a parameter that some states make invalid."""
        name, seen = self.fresh("x"), Known(self.fresh("y"), "count")
        value = self.element(0, *NUMERIC) or "0"
        draws, _ = self.drawn(f"{name} = {value}")
        values = np.ravel(draws.read((name,)))
        edge = np.quantile(values, self.one(0.1, 0.3), method="lower")
        if not (values > edge + 0.02).mean() > 0.3:
            return
        excess = f"({value} - {edge:.2f} - 0.010137)"
        law = self.one(
            f"Poisson(3 * {excess})",
            f"Binomial(3, tanh({excess}))",
            f"Bernoulli(1 - 0.8 * tanh({excess}))",
            f"Binomial(2 * sign({excess}), 0.4)",
            f"Normal(0.3, 1 if {excess} > 0 else -1)",
        )
        if "Poisson" not in law and self.chance(0.4):
            self.blocks.append(f"{name} ~ {law}")
            self.blocks.append(f"{seen.name} ~ Normal({name}, 1)")
        else:
            self.blocks.append(f"{seen.name} ~ {law}")
        self.observed.append(seen)

    def evidence(self) -> str:
        def statement() -> str:
            return self.make(
                lambda: f"condition {self.flag(2)} or {self.flag(1)}",
                lambda: (
                    f"condition {self.real(self.depth())} {self.one('<', '>')} {self.threshold()}"
                ),
                lambda: f"condition {self.count(2)} {self.one('==', '>=', '!=')} {self.count(0)}",
                lambda: f"factor -0.3 * ({self.real(1)} - 0.5) ^ 2",
                lambda: f"factor {self.one('tanh', 'sin', '-abs')}({self.real(2)})",
                lambda: f"factor log({self.unit(1)})",
                lambda: f"factor logpdf(Normal({self.real(1)}, 0.5 + {self.positive(0)}), 0.4)",
            )

        if self.chance(0.75):
            return statement()
        with self.loop(1, 2) as i:
            return f"for {i} in 1..2: {statement()}"

    def drawn(self, *more: str) -> tuple[Evaluation, np.ndarray]:
        """Draws from the program so far, and which of them could serve as data."""
        draws = Case("\n".join([*self.header, *self.blocks, *more]), ()).evaluate(40, rng=self.rng)
        sizes = np.abs(list(draws.states.values()))
        tame = ((sizes < LARGEST) & ((sizes == 0) | (sizes > SMALLEST))).all(0)
        return draws, np.flatnonzero(np.isfinite(draws.log_weight) & tame)

    def case(self) -> Case:
        for k in range(self.one(1, 2, 2, 3, 3, 4, 5)):
            self.variable("computed" if k and self.chance(0.2) else "latent")
        for _ in range(26 * self.chance(0.01)):  # enough statements for ppl to merge their tables
            self.variable(self.one("latent", "latent", "computed"), [()])
        if self.chance(0.08):
            self.guarded_variable()
        if self.chance(0.15):
            self.partly_known()
        for _ in range(self.one(0, 1, 1, 2, 2, 2, 3, 3) or len(self.gapped)):
            self.variable("observed")
        if self.chance(0.25):
            self.variable(self.one("latent", "computed"))
        evidence = [self.evidence() for _ in range(self.one(0, 0, 0, 1, 1, 2))]
        draws, allowed = self.drawn(*evidence)
        if len(allowed) < 3:
            evidence = []
            draws, allowed = self.drawn()
        if not len(allowed):
            return Statements(self.random.getrandbits(32)).case()
        truth = {element: float(x[allowed[0]]) for element, x in draws.states.items()}
        lines = [*self.blocks, *evidence]
        plain = {v.name for v in self.variables if v.kind in NUMERIC and v not in self.observed}
        free = [element for element in truth if element[0] in plain - self.whole]
        if len(free) > 1 and self.chance(0.3):
            element = self.one(*free)
            lines.append(f"{self.one('do', 'observe')} {written(element)} = {truth.pop(element)!r}")
        for variable in self.observed:
            lines += self._observations(variable, truth)
        self.random.shuffle(lines)
        latent = [element[0] for element in truth]
        computed = [v.name for v in self.variables if all(e[0] != v.name for e in draws.states)]
        text = "\n".join([*self.header, *lines]) + "\n"
        return Case(text, (*dict.fromkeys(latent), *computed), self.data)

    def _observations(self, variable: Known, truth: dict[Element, float]) -> list[str]:
        """Data, or else `observe` for all but the missing cells. What is seen leaves `truth`."""
        own = [element for element in truth if element[0] == variable.name]
        missing = []
        if len(own) > 1 and (variable.name in self.gapped or self.chance(0.3)):
            missing = self.random.sample(own, min(len(own) - 1, self.one(1, 2)))
        if variable.name not in self.whole and len(own) < 6 and self.chance(0.2):
            return [f"observe {written(e)} = {truth.pop(e)!r}" for e in own if e not in missing]
        values = np.full(variable.shape, None)
        for element in (e for e in own if e not in missing):
            values[tuple(k - 1 for k in element[1:])] = truth.pop(element)
        self.data[variable.name] = values.tolist()
        return [f"data {variable.name}"]
