"""The syntax tree that every front end produces. Nodes compare by identity."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields

from ppl.errors import Source, Span


@dataclass(frozen=True, eq=False)
class Node:
    span: Span

    def children(self) -> Iterator[Node]:
        for field in fields(self)[1:]:
            value = getattr(self, field.name)
            for child in value if isinstance(value, tuple) else (value,):
                if isinstance(child, Node):
                    yield child

    def walk(self) -> Iterator[Node]:
        """This node and all beneath it, parents first."""
        pending: list[Node] = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(list(node.children())))


class Expression(Node):
    pass


@dataclass(frozen=True, eq=False)
class Number(Expression):
    value: float  # a bool for `true` and `false`


@dataclass(frozen=True, eq=False)
class Name(Expression):
    name: str


@dataclass(frozen=True, eq=False)
class Label(Expression):
    """`Enum.label`, `Enum."a label"` or `"a label"`. A bare label is a Name."""

    enum: str | None
    label: str


@dataclass(frozen=True, eq=False)
class Unary(Expression):
    op: str  # - not
    operand: Expression


@dataclass(frozen=True, eq=False)
class Binary(Expression):
    """`a < b <= c` arrives as `a < b and b <= c`, and `**` as `^`."""

    op: str  # + - * / // % ^ @ < <= > >= == != and or
    left: Expression
    right: Expression


@dataclass(frozen=True, eq=False)
class Conditional(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


@dataclass(frozen=True, eq=False)
class Keyword(Node):
    name: str
    value: Expression


@dataclass(frozen=True, eq=False)
class Call(Expression):
    """A function or a distribution. A generator argument arrives as a Comprehension."""

    name: str
    args: tuple[Expression, ...]
    keywords: tuple[Keyword, ...] = ()


@dataclass(frozen=True, eq=False)
class Range(Expression):
    """`first..last`, inclusive."""

    first: Expression
    last: Expression


class Everything(Expression):
    """The index `:`."""


@dataclass(frozen=True, eq=False)
class Index(Expression):
    base: Expression
    indices: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class ListOf(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Clause(Node):
    """`for name in over if condition`."""

    name: str
    over: Expression
    condition: Expression | None = None


@dataclass(frozen=True, eq=False)
class Comprehension(Expression):
    element: Expression
    clauses: tuple[Clause, ...]


@dataclass(frozen=True, eq=False)
class Given(Node):
    target: Expression  # a Name or an Index
    value: Expression


@dataclass(frozen=True, eq=False)
class Inquiry(Expression):
    """`expect(subject in model(args) given ...)`, and likewise `posterior` and `evidence`."""

    kind: str
    subject: Expression | None  # None for `evidence`
    model: Call
    given: tuple[Given, ...]


class Statement(Node):
    pass


@dataclass(frozen=True, eq=False)
class Data(Statement):
    """One input. `data a, b` arrives as two."""

    name: str
    shape: tuple[Expression, ...] | None = None  # None when no brackets are written
    enum: str | None = None
    default: Expression | None = None


@dataclass(frozen=True, eq=False)
class Enum(Statement):
    name: str
    labels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Sample(Statement):
    target: Expression  # a Name, an Index, or a function of data such as `log(y)`
    distribution: Expression
    enum: str | None = None


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    target: Expression  # a Name or an Index
    value: Expression
    enum: str | None = None


@dataclass(frozen=True, eq=False)
class Observe(Statement):
    target: Expression
    value: Expression


@dataclass(frozen=True, eq=False)
class Do(Statement):
    target: Expression
    value: Expression


@dataclass(frozen=True, eq=False)
class Condition(Statement):
    predicate: Expression


@dataclass(frozen=True, eq=False)
class Factor(Statement):
    value: Expression


@dataclass(frozen=True, eq=False)
class Query(Statement):
    targets: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class For(Statement):
    name: str
    over: Expression  # a Range, an enum's Name, or any vector of data
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class If(Statement):
    """`elif` arrives as an If alone in `otherwise`."""

    condition: Expression
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


@dataclass(frozen=True, eq=False)
class Function(Statement):
    name: str
    parameters: tuple[str, ...]
    body: Expression


@dataclass(frozen=True, eq=False)
class InnerModel(Statement):
    name: str
    parameters: tuple[str, ...]
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Program:
    source: Source
    statements: tuple[Statement, ...]
