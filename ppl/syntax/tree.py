"""The syntax tree that every front end produces. Nodes compare by identity."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any, TypeVar

from ppl.errors import Source, Span
from ppl.quick_dataclass import dataclass


@dataclass(frozen=True, eq=False)
class Node:
    """A piece of a program, and where it stands in the text."""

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


SomeNode = TypeVar("SomeNode", bound=Node)


def rebuilt(node: SomeNode, change: Callable[[Any], Node]) -> SomeNode:
    """The node with each child changed; the same object if none was."""
    changed: dict[str, Any] = {}
    for item in fields(node)[1:]:
        old = getattr(node, item.name)
        parts = old if isinstance(old, tuple) else (old,)
        new = tuple(change(part) if isinstance(part, Node) else part for part in parts)
        if any(a is not b for a, b in zip(new, parts)):
            changed[item.name] = new if isinstance(old, tuple) else new[0]
    return replace(node, **changed) if changed else node


class Expression(Node):
    pass


@dataclass(frozen=True, eq=False)
class Number(Expression):
    """`2.5`, `true` or `false`."""

    value: float  # a bool for `true` and `false`


@dataclass(frozen=True, eq=False)
class Name(Expression):
    """A variable, an input, a loop index or a bare label."""

    name: str


@dataclass(frozen=True, eq=False)
class Label(Expression):
    """`Enum.label`, `Enum."a label"` or `"a label"`. A bare label is a Name."""

    enum: str | None
    label: str


@dataclass(frozen=True, eq=False)
class Unary(Expression):
    """`-x` or `not x`."""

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
    """An expression that chooses between two others."""

    condition: Expression
    then: Expression
    otherwise: Expression


@dataclass(frozen=True, eq=False)
class Keyword(Node):
    """`name=value`, among the arguments of a call."""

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
    """`base[i, j]`."""

    base: Expression
    indices: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class ListOf(Expression):
    """`[a, b, c]`."""

    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Clause(Node):
    """`for name in over if condition`."""

    name: str
    over: Expression
    condition: Expression | None = None


@dataclass(frozen=True, eq=False)
class Comprehension(Expression):
    """`[element for ...]`."""

    element: Expression
    clauses: tuple[Clause, ...]


@dataclass(frozen=True, eq=False)
class Given(Node):
    """One `target = value` after the `given` of an Inquiry."""

    target: Expression  # a Name or an Index
    value: Expression


@dataclass(frozen=True, eq=False)
class Inquiry(Expression):
    """`expect(subject in model(args) given ...)`, and likewise `posterior` and `evidence`."""

    kind: str
    subject: Expression | None  # None for `evidence`
    model: Call
    given: tuple[Given, ...]
    draws: Expression | None = None  # of `using N draws`


@dataclass(frozen=True, eq=False)
class Pair(Expression):
    """`(choice, time)`, which stands only on the left of `~`. Each is a Name or an Index."""

    choice: Expression
    time: Expression


@dataclass(frozen=True, eq=False)
class Solved(Expression):
    """The distribution of y, where a function of y has one. No text parses to it."""

    distribution: Expression
    function: Expression  # with a placeholder for y
    values: tuple[float, ...]  # that y has in the data
    is_read: bool  # does the model read y anywhere else?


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
    """A named set of labels, in their order."""

    name: str
    labels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Sample(Statement):
    """`target ~ distribution`."""

    target: Expression  # a Name, an Index, a Pair, or a function of data such as `log(y)`
    distribution: Expression
    enum: str | None = None


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    """`target = value`."""

    target: Expression  # a Name or an Index
    value: Expression
    enum: str | None = None


@dataclass(frozen=True, eq=False)
class Observe(Statement):
    """`observe target = value`."""

    target: Expression
    value: Expression


@dataclass(frozen=True, eq=False)
class Do(Statement):
    """`do target = value`."""

    target: Expression
    value: Expression


@dataclass(frozen=True, eq=False)
class Condition(Statement):
    """`condition predicate`."""

    predicate: Expression


@dataclass(frozen=True, eq=False)
class Factor(Statement):
    """`factor value`, a term of the log density."""

    value: Expression


@dataclass(frozen=True, eq=False)
class Query(Statement):
    """`query a, b`."""

    targets: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class For(Statement):
    """`for name in over:`, and its block."""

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
    """`def name(parameters) = body`."""

    name: str
    parameters: tuple[str, ...]
    body: Expression


@dataclass(frozen=True, eq=False)
class InnerModel(Statement):
    """`model name(parameters):`, and its block."""

    name: str
    parameters: tuple[str, ...]
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """A whole model file."""

    source: Source
    statements: tuple[Statement, ...]
