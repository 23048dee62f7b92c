"""The slow evaluator: it unrolls every loop, and walks the syntax tree for one element at a time.

It trusts that the program is valid. Its only economy is that each number is an array with an entry
for each of many states.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.syntax import tree

from .functions import ELEMENTWISE, ON_ARRAYS, choose, each, flat
from .laws import ARRAY_FAMILIES, SCALAR_FAMILIES, Law, Mixture, Ordered, Point, Rng, Value, stacked
from .solvers import SOLVERS

Element = tuple[Any, ...]  # a name, then indices
States = dict[Element, np.ndarray]
Scope = dict[str, Callable[[], Value]]

MAX_FRAMES = 6000  # some twenty for each step of the longest recurrence that is generated


def elements_of(value: Value, at: Element) -> Iterator[tuple[Element, Value]]:
    if isinstance(value, list):
        for k, item in enumerate(value, 1):
            yield from elements_of(item, (*at, k))
    else:
        yield at, value


def _filled(shape: Sequence[int], at: Element) -> Value:
    return [_filled(shape[1:], (*at, k + 1)) for k in range(shape[0])] if shape else at


def _constant(value: Value) -> Callable[[], Value]:
    return lambda: value


def _picked(index: np.ndarray, *options: Value) -> np.ndarray:
    """In each state, the option that its index names, counting from 1."""
    picked = np.zeros(max(map(np.size, (index, *options))))
    for k, option in enumerate(options, 1):
        np.copyto(picked, option, where=index == k)
    return picked


@contextlib.contextmanager
def _deep_stack() -> Iterator[None]:
    """A recurrence is read from its end. ppl itself must manage with the usual limit."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, MAX_FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


class Evaluation:
    """One pass over a program. An unknown takes its value from `states`, or else is drawn."""

    def __init__(
        self,
        statements: Sequence[tree.Statement],
        data: Mapping[str, Any],
        size: int,
        states: States | None = None,
        rng: Rng | None = None,
        given: Mapping[Element, Value] | None = None,
    ) -> None:
        self.size, self.states, self.rng = size, dict(states or {}), rng
        self.scored = states is not None  # or else only the evidence is scored
        self.laws: dict[Element, Law] = {}  # of the unknowns
        self.priors: dict[tuple[Element, ...], np.ndarray] = {}
        self.observed: dict[Element, Law] = {}
        self.likelihoods: dict[Element, np.ndarray] = {}  # of each observation
        self.factors: list[np.ndarray] = []  # all other evidence
        self.gaps: list[Callable[[], np.ndarray]] = []  # log marginals, of partly known vectors
        self.known = dict(given or {})
        self.definitions: dict[Element, Callable[[], Value]] = {}
        self.replaced: dict[Element, Callable[[], Value]] = {}
        self.lengths: dict[Element, int] = {}
        self.functions = {s.name: s for s in statements if isinstance(s, tree.Function)}
        self.models = {s.name: s for s in statements if isinstance(s, tree.InnerModel)}
        self.pending: list[tuple[Value, Callable[[], Any]]] = []  # each with its target, if any
        with np.errstate(all="ignore"), _deep_stack():
            self._read_inputs(statements, data)
            self._unroll(statements, {})
            self._finish()

    def _finish(self) -> None:
        """The evidence goes first, so that the unknowns it has read are those that it bears on."""
        seen = {element[:n] for element in self.known for n in range(1, len(element) + 1)}
        for target, compute in self.pending:
            if target is None or not seen.isdisjoint(flat(target)):
                compute()
        self.borne = frozenset(self.laws)
        for _, compute in self.pending:
            compute()

    @property
    def log_weight(self) -> np.ndarray:
        return self._total([*self.likelihoods.values(), *self.factors])

    def log_density(self, without: frozenset[Element] = frozenset()) -> np.ndarray:
        priors = [term for own, term in self.priors.items() if own[0] not in without]
        return self._total([*priors, self.log_weight])

    def _total(self, terms: Sequence[np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):
            total = sum(terms, np.zeros(self.size))
        return np.where(np.isnan(total), -np.inf, total)

    def _read_inputs(self, statements: Sequence[tree.Statement], data: Mapping[str, Any]) -> None:
        for node in statements:
            if isinstance(node, tree.Enum):
                numbers = [float(k + 1) for k in range(len(node.labels))]
                self.definitions[node.name,] = _constant(numbers)
                self.known |= {(label,): k for label, k in zip(node.labels, numbers)}
            elif isinstance(node, tree.Data):
                self._read_input(node, data)

    def _read_input(self, node: tree.Data, data: Mapping[str, Any]) -> None:
        value = data[node.name] if node.name in data else self.value(node.default, {})
        if node.enum:  # with no `enum` line, so its labels are numbered in sorted order
            labels = sorted(set(value) - {None})
            value = [label and labels.index(label) + 1 for label in value]
            self.definitions[node.enum,] = _constant([k + 1.0 for k in range(len(labels))])
        for size, length in zip(node.shape or (), np.shape(value)):
            if isinstance(size, tree.Name):
                self.known[size.name,] = np.float64(length)
        for element, item in elements_of(value, (node.name,)):
            self._note(element)
            if item is not None:
                self.known[element] = np.float64(item)

    def _note(self, element: Element) -> None:
        for n in range(1, len(element)):
            self.lengths[element[:n]] = max(self.lengths.get(element[:n], 0), element[n])

    def _unroll(self, statements: Sequence[tree.Statement], scope: Scope) -> None:
        for node in statements:
            match node:
                case tree.For():
                    for item in self.value(node.over, scope):
                        self._unroll(node.body, scope | {node.name: _constant(item)})
                case tree.If():
                    taken = node.then if self.value(node.condition, scope) else node.otherwise
                    self._unroll(taken, scope)
                case tree.Assign(target=tree.Name(name=name)) if scope:
                    scope[name] = self._later(self.value, node.value, scope)
                case tree.Assign() | tree.Do():
                    table = self.replaced if isinstance(node, tree.Do) else self.definitions
                    compute = self._later(self.value, node.value, scope)
                    self._define(table, self._target(node.target, scope), compute)
                case tree.Sample():
                    target = self._target(node.target, scope)
                    compute = self._later(self._sample, target, node.distribution, scope)
                    self._define(self.definitions, target, compute)
                    self.pending.append((target, compute))
                case tree.Observe():
                    self.known[self._target(node.target, scope)] = self.value(node.value, scope)
                case tree.Condition() | tree.Factor():
                    self.pending.append((None, self._later(self._weigh, node, scope)))

    @staticmethod
    def _later(function: Callable[..., Value], *args: Any) -> Callable[[], Value]:
        return functools.cache(lambda: function(*args))

    def _weigh(self, node: tree.Condition | tree.Factor, scope: Scope) -> None:
        if isinstance(node, tree.Factor):
            self.factors += flat(self.value(node.value, scope))
        else:
            self.factors += [
                np.log(1.0 * (x != 0)) for x in flat(self.value(node.predicate, scope))
            ]

    def _target(self, node: tree.Expression, scope: Scope) -> Value:
        """The element on the left of a statement, or a nested list of them."""
        if isinstance(node, tree.Name):
            return (node.name,)
        assert isinstance(node, tree.Index) and isinstance(node.base, tree.Name)

        def extend(at: Element, indices: list[Value]) -> Value:
            if not indices:
                return at
            return each(lambda k: extend((*at, int(k)), indices[1:]), indices[0])

        return extend((node.base.name,), [self.value(index, scope) for index in node.indices])

    def _define(
        self, table: dict[Element, Any], target: Value, compute: Callable[[], Value]
    ) -> None:
        def part(path: Element) -> Value:
            value = compute()
            for k in path:
                value = value[k - 1] if isinstance(value, list) else value
            return value

        for path, element in elements_of(target, ()):
            self._note(element)
            table[element] = functools.partial(part, path)

    def _sample(self, target: Value, distribution: tree.Expression, scope: Scope) -> Value:
        if not isinstance(target, list) and target in self.replaced:
            return self.replaced[target]()
        law = self.value(distribution, scope)
        if isinstance(law, Ordered):
            return self._site(target, Ordered(law.base, len(target)))
        if isinstance(law, Law) and law.shape:
            return self._site(
                target if isinstance(target, list) else _filled(law.shape, target), law
            )
        if not isinstance(target, list):
            whole = isinstance(law, list) or target in self.lengths
            length = len(law) if isinstance(law, list) else self.lengths.get(target, 0)
            target = _filled([length], target) if whole else target
        return each(self._site, target, law)

    def _site(self, target: Value, law: Law) -> Value:
        own = tuple(flat(target))
        if own[0] in self.replaced:
            return self.replaced[own[0]]()
        unknown = [element for element in own if element not in self.known]
        if unknown and unknown[0] not in self.states:
            assert self.rng is not None, f"{unknown[0]} has no value"
            drawn = dict(zip(own, flat(law.draw(self.rng, self.size))))
            self.states |= {element: self._if_valid(drawn[element]) for element in unknown}
        value = each(lambda element: self.known.get(element, self.states.get(element)), target)
        self.laws |= dict.fromkeys(unknown, law)
        if len(unknown) < len(own):
            self.observed |= {element: law for element in own if element in self.known}
            self.likelihoods[own[0]] = law.logpdf(value)
            if unknown:
                places = list(map(own.index, unknown))
                self.gaps.append(functools.partial(law.log_marginal, value, places))
            if unknown and not self.scored:  # the gaps of a vector were drawn from their marginal
                self.factors.append(-self.gaps[-1]())
        elif self.scored:
            self.priors[own] = law.logpdf(value)
        return value

    def _if_valid(self, drawn: Value) -> np.ndarray:
        """A state in which a parameter was invalid gets no weight, and another state's value."""
        x = stacked(drawn, self.size)
        invalid = np.isnan(x)
        if not invalid.any():
            return x
        self.factors.append(np.where(invalid, -np.inf, 0))
        return np.where(invalid, x[np.argmin(invalid)], x)

    def read(self, element: Element) -> Value:
        """An element, or the part of an array that begins with these indices."""
        for table in (self.replaced, self.known, self.definitions):
            for n in range(len(element), 0, -1):
                if element[:n] in table:
                    found = table[element[:n]]
                    value = found if table is self.known else found()
                    for k in element[n:]:
                        value = value[k - 1]
                    return value
        return [self.read((*element, k + 1)) for k in range(self.lengths[element])]

    def _indexed(self, base: Element | list[Value], indices: list[Value]) -> Value:
        """`base` is a value, or the name and first indices of a variable that is read lazily."""
        if isinstance(base, tuple) and (not indices or base in self.definitions):
            base = self.read(base)
        if not indices:
            return base
        length = self.lengths[base] if isinstance(base, tuple) else len(base)

        def at(k: Value) -> Value:
            if np.ndim(k):
                return each(_picked, k, *map(at, range(1, length + 1)))
            assert 1 <= k <= length, "an index is out of range"
            inner = (*base, int(k)) if isinstance(base, tuple) else base[int(k) - 1]
            return self._indexed(inner, indices[1:])

        return each(at, list(range(1, length + 1)) if indices[0] is None else indices[0])

    def _scopes(self, clauses: Sequence[tree.Clause], scope: Scope) -> Iterator[Scope]:
        if not clauses:
            yield scope
            return
        clause = clauses[0]
        for item in self.value(clause.over, scope):
            inner = scope | {clause.name: _constant(item)}
            if clause.condition is None or self.value(clause.condition, inner):
                yield from self._scopes(clauses[1:], inner)

    def value(self, node: tree.Expression, scope: Scope) -> Value:
        def of(child: tree.Expression) -> Value:
            return self.value(child, scope)

        match node:
            case tree.Number():
                return np.float64(node.value)
            case tree.Name():
                return scope[node.name]() if node.name in scope else self.read((node.name,))
            case tree.Everything():
                return None
            case tree.Range():
                return [np.float64(k) for k in range(int(of(node.first)), int(of(node.last)) + 1)]
            case tree.ListOf():
                return [of(item) for item in node.items]
            case tree.Comprehension():
                return [self.value(node.element, s) for s in self._scopes(node.clauses, scope)]
            case tree.Unary():
                return each(np.negative if node.op == "-" else ELEMENTWISE["not"], of(node.operand))
            case tree.Binary():
                return self._apply(node.op, [of(node.left), of(node.right)], {})
            case tree.Conditional():
                condition = of(node.condition)
                if not isinstance(condition, list) and np.ndim(condition) == 0:
                    return of(node.then if condition else node.otherwise)
                return each(choose, condition, of(node.then), of(node.otherwise))
            case tree.Index():
                lazy = isinstance(node.base, tree.Name) and node.base.name not in scope
                base = (node.base.name,) if lazy else of(node.base)
                return self._indexed(base, [of(index) for index in node.indices])
            case tree.Call():
                return self._call(node, of)
            case tree.Inquiry():
                return self._inquiry(node, scope)
        raise NotImplementedError(type(node).__name__)

    def _call(self, node: tree.Call, of: Callable[[tree.Expression], Value]) -> Value:
        if node.name in SOLVERS:
            passed, *args = node.args
            assert isinstance(passed, tree.Name)
            return SOLVERS[node.name](lambda *x: self._apply(passed.name, [*x], {}), *map(of, args))
        named = {keyword.name: of(keyword.value) for keyword in node.keywords}
        return self._apply(node.name, [of(arg) for arg in node.args], named)

    def _inquiry(self, node: tree.Inquiry, scope: Scope) -> Value:
        """Of a finite inner model, with scalar arguments: try each of its states in turn."""
        model = self.models[node.model.name]
        given = {(n,): self.value(x, scope) for n, x in zip(model.parameters, node.model.args)}
        given |= {self._target(g.target, scope): self.value(g.value, scope) for g in node.given}
        laws = Evaluation(model.body, {}, self.size, None, np.random.default_rng(0), given).laws
        settings, chances, values = combinations(laws, 1000) or {}, [], []
        for setting in zip(*settings.values()):
            inner = Evaluation(model.body, {}, self.size, dict(zip(laws, setting)), None, given)
            chances.append(np.exp(inner.log_density()))
            values.append(inner.value(node.subject, {}) if node.subject else 0)
        if node.kind == "evidence":
            return np.log(sum(chances))
        weights = [chance / sum(chances) for chance in chances]
        if node.kind == "posterior":
            return Mixture(weights, [Point(value) for value in values])
        return sum(weight * value for weight, value in zip(weights, values))

    def _apply(self, name: str, args: list[Value], named: dict[str, Value]) -> Value:
        if name in self.functions:
            function = self.functions[name]
            return self.value(function.body, dict(zip(function.parameters, map(_constant, args))))
        if name in ON_ARRAYS or name in ARRAY_FAMILIES:
            return (ON_ARRAYS | ARRAY_FAMILIES)[name](*args, **named)
        return each(ELEMENTWISE.get(name) or SCALAR_FAMILIES[name], *args, **named)


def combinations(laws: Mapping[Element, Law], most: int) -> States | None:
    """Every joint value of some discrete unknowns, unless there are more than `most`."""
    if not np.prod([law.support[1] - law.support[0] + 1.0 for law in laws.values()]) <= most:
        return None
    ranges = [range(int(law.support[0]), int(law.support[1]) + 1) for law in laws.values()]
    return dict(zip(laws, np.array(list(itertools.product(*ranges)), float).T))
