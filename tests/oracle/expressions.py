"""Random expressions of a wanted type, as text. Each is valid at every state of the model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .choices import Choices

NUMERIC = ("real", "positive", "unit", "flag", "label", "count")
WITH_SOLVERS = 0.1  # the share of the nonlinear programs that may call them
MAX_SOLVER_CALLS = 12  # in a program, since each costs the evaluator a hundred calls of its `def`


@dataclass(frozen=True)
class Known:
    """A variable that later statements may read."""

    name: str
    kind: str  # one of NUMERIC, or simplex or matrix, whose own axes are not in `shape`
    shape: tuple[int, ...] = ()
    size: int = 0  # of a label, simplex or matrix


class Expressions(Choices):
    """`style` is discrete, gaussian, conjugate or general; the middle two keep to linear forms."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.style = self.one("discrete", "gaussian", "conjugate", "general", "general")
        self.linear = self.style in ("gaussian", "conjugate")
        # Where the reference is exact, evidence may be strong enough to separate modes.
        self.sharp = self.style in ("discrete", "gaussian") and self.chance(0.3)
        self.variables: list[Known] = []
        self.loops: dict[str, tuple[int, int]] = {}
        self.header: list[str] = []
        self.names = 0
        has_solvers = not self.linear and Choices(f"solvers {seed}").chance(WITH_SOLVERS)
        self.solver_calls_left = MAX_SOLVER_CALLS if has_solvers else 0

    @property
    def may_inquire(self) -> bool:
        return not self.linear and math.prod(last for _, last in self.loops.values()) <= 5

    def fresh(self, stem: str) -> str:
        self.names += 1
        return f"{stem}{self.names}"

    def threshold(self) -> str:
        """No short sum of the other constants equals it, so rounding decides no comparison."""
        return f"{self.number(-0.3, 1.2)}0137"

    @contextmanager
    def loop(self, first: int, last: int) -> Iterator[str]:
        name, outer = self.fresh("i"), len(self.variables)
        self.loops[name] = first, last
        yield name
        del self.loops[name], self.variables[outer:]

    def table(self, shape: tuple[int, ...], entry: Callable[[], str]) -> str:
        """The name of a new array of data."""

        def nested(rest: tuple[int, ...]) -> str:
            return f"[{', '.join(nested(rest[1:]) for _ in range(rest[0]))}]" if rest else entry()

        name = self.fresh("d")
        self.header.append(f"data {name} = {nested(shape)}")
        return name

    def weights(self, *shape: int) -> str:
        return self.table(shape, lambda: self.number(-1, 1))

    def column(self, entry: Callable[[], str]) -> str:
        """A constant, or data that vary along a loop, often with repeated values."""
        if not self.loops or self.chance(0.5):
            return entry()
        name, pool = self.one(*self.loops), [entry() for _ in range(self.one(2, 3, 50))]
        return f"{self.table((max(1, self.loops[name][1]),), lambda: self.one(*pool))}[{name}]"

    def element(self, depth: int, *kinds: str, size: int = 0) -> str | None:
        found = [v for v in self.variables if v.kind in kinds and size in (0, v.size)]
        if not found:
            return None
        chosen = self.one(*found, *found[-2:])
        indices = ", ".join(self.index(length, depth - 1) for length in chosen.shape)
        return f"{chosen.name}[{indices}]" if indices else chosen.name

    def index(self, size: int, depth: int) -> str:
        fitting = [name for name, (_, last) in self.loops.items() if last <= size]
        if fitting and self.chance(0.75):
            name = self.one(*fitting)
            lags = [f"{name} - 1"] if self.loops[name][0] > 1 else []
            return self.one(*[name] * 5, *lags, f"{size + 1} - {name}", f"max(1, {name} - 1)")
        if depth >= -1 and self.chance(0.75) and (label := self.element(depth, "label", size=size)):
            return label
        if depth >= 0 and size > 1 and self.chance(0.25):
            return self.make(
                lambda: f"1 + {self.flag(depth - 1)}",
                lambda: f"({size} if {self.flag(depth - 1)} else {self.index(size, depth - 1)})",
                lambda: f"1 + {self.count(depth - 1)} % {size}",
                lambda: f"min({size}, 1 + {self.count(depth - 1)})",
            )
        return self.column(lambda: str(self.random.randint(1, size)))

    def branch(self, side: Callable[[int], str], depth: int) -> str:
        return f"({side(depth - 1)} if {self.flag(depth - 1)} else {side(depth - 1)})"

    def lookup(self, entry: Callable[[], str], depth: int) -> str:
        labels = [v.size for v in self.variables if v.kind == "label"] or [2]
        shape = tuple(self.one(*labels) for _ in range(self.one(1, 1, 2)))
        return f"{self.table(shape, entry)}[{', '.join(self.index(n, depth) for n in shape)}]"

    def over(self, term: Callable[[int], str], depth: int, may_be_empty: bool = False) -> str:
        """A generator, for a reduction. A long one is scaled by its caller."""
        lengths = [v.shape[0] for v in self.variables if v.shape]
        last = self.one(2, 3, *lengths, *lengths)
        ends = [name for name, (_, end) in self.loops.items() if end <= 6]
        end = self.one(*ends) if ends and self.chance(0.3) else None
        with self.loop(1, self.loops[end][1] if end else last) as k:
            stop = f"{end} - 1" if end and may_be_empty and self.chance(0.5) else end or last
            test = f" if {k} {self.one('!= 2', '% 2 == 1')}" if self.chance(0.15) else ""
            if end and self.chance(0.5):  # its own group, or a prefix that is written as a filter
                stop = self.loops[end][1]
                group = self.table((max(1, stop),), lambda: self.one("1", "2", "3"))
                before = f"{k} {'<' if may_be_empty else '<='} {end}"
                same = f"{group}[{k}] == {group}[{end}]"
                test = f" if {self.one(same, before, f'{same} and {before}')}"
            return f"{term(depth - 1)} for {k} in 1..{stop}{test}"

    def long_sum(self, depth: int) -> str:
        length = self.one(9, 17, 33, 70)
        with self.loop(1, length) as k:
            term = self.real(min(depth - 1, 1))
        return self.one(
            f"mean({term} for {k} in 1..{length})",
            f"(sum({term} for {k} in 1..{length}) / {length})",
        )

    def real(self, depth: int) -> str:
        def part() -> str:
            return self.real(depth - 1)

        def constant() -> str:
            return self.column(lambda: self.number(-1.5, 1.5))

        if depth <= 0 or self.chance(0.2):
            kinds = ("real",) if self.linear and self.chance(0.85) else NUMERIC
            return (self.chance(0.85) and self.element(depth, *kinds)) or f"({constant()})"
        passes = math.prod(max(last, 1) for _, last in self.loops.values())
        if passes <= self.solver_calls_left and self.chance(0.5):
            self.solver_calls_left -= passes
            return self.solved(f"tanh({part()})", f"tanh({part()})")
        if self.may_inquire and self.chance(0.08):
            subject = self.one("k", "h * k", "h and k == 1", "a * h")
            return self.one("expect({} in {})", "(0.3 * evidence({1}))").format(
                subject, self.observer()
            )
        size = self.one(2, 3)
        linear = (
            lambda: f"({part()} + {part()})",
            lambda: f"({part()} - {part()})",
            lambda: f"({constant()} * {part()} + {part()})",
            lambda: f"({constant()} * {part()})",
            lambda: f"(-{part()} / {self.number(1, 3)})",
            lambda: self.branch(self.real, depth),
            lambda: self.lookup(lambda: self.number(-1.5, 1.5), depth),
            lambda: f"(0.5 * sum({self.over(self.real, depth, True)}))",
            lambda: f"({self.weights(size)} @ {self.vector(size, depth - 1)})",
            lambda: f"{self.vector(size, depth - 1)}[{self.index(size, depth - 1)}]",
            lambda: self.long_sum(depth) if len(self.loops) < 2 else part(),
        )
        if self.chance(0.95 if self.linear else 0.45):
            return self.make(*linear)
        return self.make(
            lambda: f"({part()} * tanh({part()}))",
            lambda: f"(0.5 * {self.real(0)} * {self.real(0)})",
            lambda: f"({part()} / (0.5 + {self.positive(depth - 1)}))",
            lambda: f"{self.one('sin', 'cos', 'tanh', 'erf', 'abs')}({part()})",
            lambda: f"{self.one('log', 'log10', 'log1p', 'sqrt')}({self.positive(depth - 1)})",
            lambda: f"lgamma(0.5 + 3 * {self.unit(depth - 1)})",
            lambda: f"{self.one('expm1', 'tan')}({self.unit(depth - 1)})",
            lambda: f"{self.one('logit', 'probit')}(0.1 + 0.8 * {self.unit(depth - 1)})",
            lambda: f"{self.one('floor', 'ceil', 'round', 'sign')}({part()} + {self.threshold()})",
            lambda: f"(({part()} + {self.threshold()}) {self.one('%', '//')} 1.5)",
            lambda: f"atan2({part()}, {self.positive(depth - 1)})",
            lambda: f"{self.one('min', 'max')}({part()}, {part()})",
            lambda: f"{self.one('min', 'max', 'mean', 'logsumexp')}({self.over(self.real, depth)})",
            lambda: f"{self.one('min', 'max', 'logsumexp')}({self.vector(size, depth - 1)})",
            lambda: f"sd([{part()}, {self.threshold()}, 2])",
            lambda: self.guarded(part()),
            lambda: f"{self.function()}({part()}, {part()})",
        )

    def guarded(self, x: str) -> str:
        """The branch that is not taken is not a number."""
        edge = self.threshold()
        return f"({self.one('sqrt', 'log1p')}({x} - {edge}) if {x} > {edge} else {self.real(0)})"

    def function(self) -> str:
        outer, self.variables = (
            (self.variables, self.loops),
            [Known("a", "real"), Known("b", "real")],
        )
        self.loops = {}
        name, body = (
            self.fresh("f"),
            self.one("a - b * {}", "max(a, {}) + b", "a if b > 0.0137 else {}"),
        )
        self.header.append(f"def {name}(a, b) = {body.format(f'tanh({self.real(0)})')}")
        self.variables, self.loops = outer
        return name

    def solved(self, a: str, b: str) -> str:
        """The call of a solver, on a new `def` that suits it for any a and b in [-1, 1]."""
        f = self.fresh("f")
        parameters, body, call = self.one(
            ("x", "x + x ^ 3 - a * exp(b)", "root({}, -3, 3, {})"),
            ("x", "a - x - 0.5 * sin(b * x)", "root({}, 4, -2, {})"),
            ("x", "exp(-(x - b) ^ 2 / 2) * (x > a) / 2", "integral({}, -inf, inf, {})"),
            ("x", "abs(x - a) * cos(b * x)", f"integral({{}}, 0.3, tanh({self.real(0)}), {{}})"),
            ("x", "max(x, a) * exp(b * x - x ^ 2)", "integral({}, 0, inf, {})"),
            ("x", "a + 0.5 * b * sin(x)", "fixed_point({}, 0, {})"),
            ("x", "[a, b] + 0.4 * tanh(x[[2, 1]])", "fixed_point({}, zeros(2), {})[2]"),
            ("t, x", "a * cos(t) - (1 + b) * x / 2", "ode({}, 0.5, [0, 1], {})[2]"),
            ("t, x", "[b * x[2], a - sin(x[1])]", "ode({}, [0, 1], [0, 0.5, 1], {})[3, 1]"),
        )
        self.header.append(f"def {f}({parameters}, a, b) = {body}")
        return call.format(f, f"{a}, {b}")

    def observer(self) -> str:
        """A call, with evidence, of a new inner model of a flag `h` and a label `k`."""
        lines = [f"h ~ Bernoulli(0.1 + 0.8 * {self.one('p', 'sigmoid(a)')})"]
        lines += [f"k ~ Categorical({self.one('[p, 1 - p]', '[0.2, 0.8]')} if h else [0.6, 0.4])"]
        mean = self.one("a * h + k", "[a, 0.5][k]", "k * p if h else a")
        lines += [f"v ~ Normal({mean}, 1 + p)", "w ~ Bernoulli(0.2 + 0.3 * h + 0.2 * k)"]
        lines += self.one([], [], ["condition h or k == 2"], ["factor tanh(a) * k"])
        name = self.fresh("m")
        self.header.append("\n    ".join([f"model {name}(a, p):", *lines]))
        arguments = f"tanh({self.real(0)}), 0.1 + 0.8 * {self.unit(0)}"
        return f"{name}({arguments}) given v = 2 * tanh({self.real(0)}), w = {self.flag(0)}"

    def positive(self, depth: int) -> str:
        def constant() -> str:
            return self.column(
                lambda: self.one("0.03", "0.2", "8") if self.sharp else self.number(0.6, 2)
            )

        if self.style == "gaussian" and self.chance(0.85):
            return constant()
        if depth <= 0 or self.chance(0.4):
            return (self.chance(0.7) and self.element(depth, "positive")) or constant()
        plain = (
            lambda: f"({constant()} * {self.positive(depth - 1)})",
            lambda: self.branch(self.positive, depth),
            lambda: self.lookup(lambda: self.number(0.6, 2), depth),
            lambda: f"sqrt({self.positive(depth - 1)})",
            lambda: f"(1 / {self.positive(0)})",
        )
        if self.linear and self.chance(0.85):
            return self.make(*plain)
        return self.make(
            *plain,
            lambda: f"({self.positive(depth - 1)} + {self.positive(depth - 1)})",
            lambda: f"({self.positive(0)} * {self.positive(0)})",
            lambda: f"exp(tanh({self.real(depth - 1)}))",
            lambda: f"exp(0.3 * min({self.real(depth - 1)}, 5))",
            lambda: f"(0.3 + softplus({self.real(depth - 1)}))",
            lambda: f"sqrt(0.5 + {self.real(depth - 1)} ^ 2)",
            lambda: f"({self.positive(0)} ^ {self.one('0.5', '2', '(-0.5)', self.unit(0))})",
            lambda: f"(0.5 + {self.unit(depth - 1)})",
            lambda: f"(1 + {self.count(depth - 1)})",
        )

    def unit(self, depth: int) -> str:
        if depth <= 0 or self.chance(0.5 if self.linear else 0.2):
            own = self.chance(0.8) and self.element(depth, "unit")
            extreme = self.sharp and self.chance(0.6) and self.one("0.001", "0.02", "0.998")
            return own or extreme or self.column(lambda: self.number(0.15, 0.85))
        return self.make(
            lambda: self.branch(self.unit, depth),
            lambda: self.lookup(lambda: self.number(0.05, 0.95), depth),
            lambda: f"(1 - {self.unit(depth - 1)})",
            lambda: f"({self.unit(depth - 1)} * {self.unit(depth - 1)})",
            lambda: f"{self.one('sigmoid', 'sigmoid', 'Phi')}(2 * tanh({self.real(depth - 1)}))",
            lambda: f"sigmoid({self.real(0)})",
            lambda: f"(1 - 0.9 * prod({self.over(self.unit, depth, True)}))",
            lambda: f"(0.1 + 0.7 * {self.flag(depth - 1)})",
            lambda: f"{self.simplex(2, depth - 1)}[{self.index(2, depth - 1)}]",
            lambda: (
                f"(0.05 + 0.9 * cdf(Normal({self.real(0)}, {self.positive(0)}), {self.real(0)}))"
            ),
        )

    def flag(self, depth: int) -> str:
        if depth <= 0 or self.chance(0.3):
            if self.chance(0.75) and (own := self.element(depth, "flag")):
                return own
            if self.chance(0.75) and (own := self.element(depth, "label", "count")):
                return f"({own} {self.one('==', '!=', '<', '>=')} 2)"
            if not self.linear and (own := self.element(depth, "real", "positive")):
                return f"({own} > {self.threshold()})"
            return self.column(lambda: self.one("true", "false"))
        connective = self.one("and", "or", "==", "!=")
        return self.make(
            lambda: f"({self.flag(depth - 1)} {connective} {self.flag(depth - 1)})",
            lambda: f"(not {self.flag(depth - 1)})",
            lambda: f"{self.one('any', 'all')}({self.over(self.flag, depth, True)})",
            lambda: f"({self.count(depth - 1)} {self.one('<', '<=', '>', '==')} {self.count(0)})",
            lambda: f"({self.real(depth - 1)} {self.one('<', '>')} {self.threshold()})",
        )

    def count(self, depth: int) -> str:
        if depth <= 0 or self.chance(0.4):
            own = self.chance(0.8) and self.element(depth, "count", "label", "flag")
            return own or self.column(lambda: str(self.random.randint(0, 3)))
        return self.make(
            lambda: f"({self.count(depth - 1)} + {self.count(depth - 1)})",
            lambda: f"abs({self.count(depth - 1)} - {self.count(depth - 1)})",
            lambda: f"({self.count(depth - 1)} {self.one('//', '%')} 2)",
            lambda: f"sum({self.over(self.flag, depth, True)})",
            lambda: f"{self.one('argmax', 'argmin')}([{self.real(0)}, {self.threshold()}])",
            lambda: self.branch(self.count, depth),
        )

    def listed(self, size: int, item: Callable[[int], str], depth: int) -> str:
        if size <= 3 and self.chance(0.5):
            return f"[{', '.join(item(depth) for _ in range(size))}]"
        with self.loop(1, size) as k:
            return f"[{item(depth)} for {k} in 1..{size}]"

    def vector(self, size: int, depth: int) -> str:
        arrays = [v for v in self.variables if v.kind in NUMERIC and v.shape]
        if arrays and self.chance(0.6):
            array = self.one(*arrays)
            length, rest = array.shape[0], "".join(f", {self.index(n, 0)}" for n in array.shape[1:])
            if length == size and self.chance(0.8):
                return f"{array.name}[:{rest}]" if rest else array.name
            if length > size and self.chance(0.7):
                first = self.random.randint(1, length - size + 1)
                return f"{array.name}[{first}..{first + size - 1}{rest}]"
            picks = self.table((size,), lambda: str(self.random.randint(1, length)))
            return f"{array.name}[{picks}{rest}]"
        if depth <= 0:
            return self.listed(size, self.real, 0)
        width = self.one(2, 3)
        return self.make(
            lambda: self.listed(size, self.real, depth),
            lambda: f"({self.vector(size, depth - 1)} - {self.vector(size, depth - 1)})",
            lambda: f"({self.real(0)} + {self.number(-1, 1)} * {self.vector(size, depth - 1)})",
            lambda: f"{'' if self.linear else 'sort'}({self.vector(size, depth - 1)})",
            lambda: f"(cumsum({self.vector(size, depth - 1)}) / {size})",
            lambda: self.branch(lambda d: self.vector(size, d), depth),
            lambda: f"({self.weights(size, width)} @ {self.vector(width, 0)})",
            lambda: f"({self.vector(width, 0)} @ {self.weights(width, size)})",
            lambda: self.by_linear_algebra(size, depth),
        )

    def by_linear_algebra(self, size: int, depth: int) -> str:
        def matrix() -> str:
            lean = self.weights(size) if self.linear else f"tanh({self.vector(size, 0)})"
            return f"(outer({lean}, {lean}) + eye({size}))"

        def shifted() -> str:
            return f"({self.vector(size, depth - 1)} - logdet({matrix()}))"

        def joined() -> str:
            rest = self.listed(size - 1, self.real, 0) if size > 1 else None
            return f"concat({', '.join(filter(None, [self.real(depth - 1), rest]))})"

        return self.make(
            lambda: f"solve({matrix()}, {self.vector(size, depth - 1)})",
            lambda: f"kron([{self.real(depth - 1)}], {self.weights(size)})",
            shifted,
            joined,
        )

    def probabilities(self, size: int) -> str:
        cuts = sorted(self.random.sample(range(1, 20), size - 1))
        cuts[0] *= not self.chance(0.1)
        return str([(b - a) / 20 for a, b in zip([0, *cuts], [*cuts, 20])])

    def simplex(self, size: int, depth: int) -> str:
        if self.chance(0.8) and (own := self.element(depth, "simplex", size=size)):
            return own
        if size == 2 and self.chance(0.3):
            p = self.unit(0)
            return f"[{p}, 1 - {p}]"
        if depth <= 0 or self.chance(0.3):
            return f"normalize({self.listed(size, lambda _: self.number(0.5, 2), 0)})"
        return self.make(
            lambda: f"softmax(tanh({self.vector(size, depth - 1)}))",
            lambda: f"normalize({self.listed(size, self.positive, depth - 1)})",
            lambda: self.branch(lambda d: self.simplex(size, d), depth),
        )

    def covariance(self, size: int) -> str:
        if self.chance(0.8) and (own := self.element(0, "matrix", size=size)):
            scales = f"diag({self.listed(size, self.positive, 0)})"
            return self.one(own, own, f"inverse({own})", f"({scales} @ {own} @ {scales})")
        lean = self.weights(size)
        if not self.linear and self.chance(0.4):
            lean = f"tanh({self.vector(size, 0)})"
        matrix = f"(outer({lean}, {lean}) + {self.positive(0)} * eye({size}))"
        return self.one(*[matrix] * 4, f"(transpose(cholesky({matrix})) @ cholesky({matrix}))")
