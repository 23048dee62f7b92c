"""Builds the syntax tree while the parser runs: one function for each rule of `ppl.lark`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ppl.errors import LimitError, ModelError, Span
from ppl.syntax import tree, words
from ppl.syntax.lexer import Piece

MAX_TREE_DEPTH = 2000  # so that a walk over a tree has a bounded stack
MAX_CHAINED_TERM_NODES = 10_000  # each nested `a < b < c` doubles its middle term

Parts = Sequence[Piece]
RULES: dict[str, Callable[[Parts], Piece]] = {}


class TreeBuilder:
    """The transformer that lark calls at each reduction. It keeps no state."""

    def __getattr__(self, name: str) -> Callable[[Parts], Piece]:
        if name not in RULES:
            raise AttributeError(name)
        return RULES[name]

    def program(self, parts: Parts) -> tuple[tree.Statement, ...]:
        return _statements(parts)

    def lone_expression(self, parts: Parts) -> tree.Expression:
        return parts[0].value

    lone_target = lone_expression


def too_deep(span: Span) -> LimitError:
    return LimitError(
        f"this is nested more than {MAX_TREE_DEPTH:,} operations deep",
        span,
        hint="use `sum(... for ...)`, or name some of its parts",
    )


def rule(build: Callable[[Span, Parts], object]) -> None:
    """Give a rule its span, and its result a depth. The result's kind is the rule's name."""
    kind = build.__name__.strip("_")

    def reduce(parts: Parts) -> Piece:
        first = parts[0]
        depth = 0
        for part in parts:
            if part.depth > depth:
                depth = part.depth
        span = Span(first.source, first.start, parts[-1].end)
        value = build(span, parts)
        if kind == "chain" or isinstance(value, tree.Node):
            depth += 1
        if depth > MAX_TREE_DEPTH:
            raise too_deep(span)
        return Piece(kind, value, span.source, span.start, span.end, depth)

    RULES[kind] = reduce


def _items(parts: Parts) -> tuple[Any, ...]:
    """The values of a list whose items alternate with commas."""
    return tuple([part.value for part in parts[::2]])


def _optional(parts: Parts, kind: str) -> Any:
    return next((part.value for part in parts if part.kind == kind), None)


def _statements(parts: Parts) -> tuple[tree.Statement, ...]:
    groups = (part.value if part.kind == "line" else (part.value,) for part in parts)
    return tuple(itertools.chain.from_iterable(groups))


def _several(span: Span, statements: Sequence[tree.Statement]) -> tuple[tree.Statement, ...]:
    """A statement alone on its line also spans the keyword."""
    return (replace(statements[0], span=span),) if len(statements) == 1 else tuple(statements)


def _refuse_repeats(what: str, named: Iterable[tuple[str, Span]]) -> None:
    seen = set()
    for name, span in named:
        if name in seen:
            raise ModelError(f"the {what} `{name}` appears twice", span)
        seen.add(name)


def _distinct(what: str, parts: Parts) -> tuple[str, ...]:
    _refuse_repeats(what, ((part.value, part.span) for part in parts[::2]))
    return _items(parts)


def _domain(part: Piece) -> tree.Expression:
    """Refuses `range(N)`, and `for t in 1:T: x ~ ...`, which would make `T` a labelled variable."""
    over = part.value
    if isinstance(over, tree.Number) or (
        isinstance(over, tree.Call) and over.span.text.startswith(("range(", "range ("))
    ):
        raise ModelError(
            f"expected a range, found `{part.span.text}`",
            part.span,
            hint="write a range as `1..N`: indices start at 1, and both ends are included",
        )
    return over


# Statements


@rule
def _line(span: Span, parts: Parts) -> tuple[tree.Statement, ...]:
    value = parts[0].value
    return value if isinstance(value, tuple) else (value,)


@rule
def _block(span: Span, parts: Parts) -> tuple[tree.Statement, ...]:
    return _statements(parts[2:-1])


@rule
def _loop(span: Span, parts: Parts) -> tree.For:
    _, name, _, over, body = parts
    return tree.For(span, name.value, _domain(over), body.value)


@rule
def _branch(span: Span, parts: Parts) -> tree.If:
    otherwise = _optional(parts[3:], "last_branch") or _items(parts[3:])
    return tree.If(span, parts[1].value, parts[2].value, otherwise)


@rule
def _last_branch(span: Span, parts: Parts) -> tuple[tree.Statement, ...]:
    return parts[1].value


@rule
def _inner_model(span: Span, parts: Parts) -> tree.InnerModel:
    _, name, parameters, body = parts
    return tree.InnerModel(span, name.value, parameters.value, body.value)


@rule
def _function(span: Span, parts: Parts) -> tree.Function:
    _, name, parameters, _, body = parts
    return tree.Function(span, name.value, parameters.value, body.value)


@rule
def _parameters(span: Span, parts: Parts) -> tuple[str, ...]:
    return _distinct("parameter", parts[1:-1])


@rule
def _sample(span: Span, parts: Parts) -> tree.Sample:
    return tree.Sample(span, parts[0].value, parts[-1].value, _optional(parts, "labelled"))


@rule
def _pair(span: Span, parts: Parts) -> tree.Pair:
    return tree.Pair(span, *_items(parts[1:-1]))


@rule
def _assign(span: Span, parts: Parts) -> tree.Assign:
    return tree.Assign(span, parts[0].value, parts[-1].value, _optional(parts, "labelled"))


@rule
def _labelled(span: Span, parts: Parts) -> str:
    return parts[1].value


@rule
def _data(span: Span, parts: Parts) -> tuple[tree.Statement, ...]:
    return _several(span, _items(parts[1:]))


@rule
def _input(span: Span, parts: Parts) -> tree.Data:
    shape, enum, default = (_optional(parts, kind) for kind in ("shape", "labelled", "default"))
    return tree.Data(span, parts[0].value, shape, enum, default)


@rule
def _shape(span: Span, parts: Parts) -> tuple[tree.Expression, ...]:
    return _items(parts[1:-1])


@rule
def _default(span: Span, parts: Parts) -> tree.Expression:
    return parts[1].value


@rule
def _enum(span: Span, parts: Parts) -> tree.Enum:
    return tree.Enum(span, parts[1].value, _distinct("label", parts[4:-1]))


@rule
def _enum_label(span: Span, parts: Parts) -> str:
    return "".join(part.value for part in parts)


@rule
def _setting(span: Span, parts: Parts) -> tree.Given:
    return tree.Given(span, parts[0].value, parts[2].value)


@rule
def _observe(span: Span, parts: Parts) -> tuple[tree.Statement, ...]:
    return _several(span, [tree.Observe(s.span, s.target, s.value) for s in _items(parts[1:])])


@rule
def _do(span: Span, parts: Parts) -> tuple[tree.Statement, ...]:
    return _several(span, [tree.Do(s.span, s.target, s.value) for s in _items(parts[1:])])


@rule
def _condition(span: Span, parts: Parts) -> tree.Condition:
    return tree.Condition(span, parts[1].value)


@rule
def _factor(span: Span, parts: Parts) -> tree.Factor:
    return tree.Factor(span, parts[1].value)


@rule
def _query(span: Span, parts: Parts) -> tree.Query:
    return tree.Query(span, _items(parts[1:]))


# Expressions


@rule
def _name(span: Span, parts: Parts) -> tree.Name:
    return tree.Name(span, parts[0].value)


@rule
def _number(span: Span, parts: Parts) -> tree.Number:
    value = float(parts[0].value)
    if math.isinf(value):
        raise ModelError("this number is too large", span, hint="write `inf` for infinity")
    return tree.Number(span, value)


@rule
def _constant(span: Span, parts: Parts) -> tree.Number:
    return tree.Number(span, words.CONSTANTS[parts[0].kind])


@rule
def _label(span: Span, parts: Parts) -> tree.Label:
    return tree.Label(span, parts[0].value if len(parts) > 1 else None, parts[-1].value)


@rule
def _group(span: Span, parts: Parts) -> tree.Expression:
    return parts[1].value


@rule
def _unary(span: Span, parts: Parts) -> tree.Expression:
    op, operand = parts
    return operand.value if op.kind == "+" else tree.Unary(span, op.kind, operand.value)


@rule
def _binary(span: Span, parts: Parts) -> tree.Binary:
    left, op, right = parts
    return tree.Binary(span, op.kind, left.value, right.value)


@rule
def _chain(span: Span, parts: Parts) -> tuple[tree.Binary, Piece]:
    """The comparisons so far, and their last term, which the next comparison would share."""
    left, op, right = parts
    if left.kind != "chain":
        return tree.Binary(span, op.kind, left.value, right.value), right
    so_far, middle = left.value
    # A middle term stands in two comparisons, so each nested chain doubles the tree.
    if next(itertools.islice(middle.value.walk(), MAX_CHAINED_TERM_NODES, None), None):
        raise LimitError(
            "this term is too large to stand inside a chain of comparisons",
            middle.span,
            hint="give it a name",
        )
    link = tree.Binary(
        Span(span.source, middle.start, span.end), op.kind, middle.value, right.value
    )
    return tree.Binary(span, "and", so_far, link), right


@rule
def _comparison(span: Span, parts: Parts) -> tree.Binary:
    return parts[0].value[0]


@rule
def _choice(span: Span, parts: Parts) -> tree.Conditional:
    then, condition, otherwise = _items(parts)
    return tree.Conditional(span, condition, then, otherwise)


@rule
def _range(span: Span, parts: Parts) -> tree.Range:
    return tree.Range(span, *_items(parts))


@rule
def _everything(span: Span, parts: Parts) -> tree.Everything:
    return tree.Everything(span)


@rule
def _index(span: Span, parts: Parts) -> tree.Index:
    return tree.Index(span, parts[0].value, _items(parts[2:-1]))


@rule
def _list_of(span: Span, parts: Parts) -> tree.ListOf:
    return tree.ListOf(span, _items(parts[1:-1]))


@rule
def _generator(span: Span, parts: Parts) -> tree.Comprehension:
    return tree.Comprehension(span, parts[0].value, tuple(part.value for part in parts[1:]))


@rule
def _comprehension(span: Span, parts: Parts) -> tree.Comprehension:
    return replace(parts[1].value, span=span)


@rule
def _clause(span: Span, parts: Parts) -> tree.Clause:
    return tree.Clause(span, parts[1].value, _domain(parts[3]), *_items(parts[5:]))


@rule
def _keyword(span: Span, parts: Parts) -> tree.Keyword:
    return tree.Keyword(span, *_items(parts))


@rule
def _call(span: Span, parts: Parts) -> tree.Call:
    args: list[tree.Expression] = []
    keywords: list[tree.Keyword] = []
    for part in parts[2:-1:2]:
        if part.kind == "keyword":
            keywords.append(part.value)
        elif keywords:
            raise ModelError(
                "expected a named argument, found one without a name",
                part.span,
                hint=f"put it before `{keywords[0].name}=`, or name it too",
            )
        else:
            args.append(part.value)
    if keywords:
        _refuse_repeats("argument", ((keyword.name, keyword.span) for keyword in keywords))
    return tree.Call(span, parts[0].value, tuple(args), tuple(keywords))


@rule
def _givens(span: Span, parts: Parts) -> tuple[tree.Given, ...]:
    return _items(parts[1:])


@rule
def _draws(span: Span, parts: Parts) -> tree.Expression:
    return parts[1].value


@rule
def _inquiry(span: Span, parts: Parts) -> tree.Inquiry:
    given = _optional(parts, "givens") or ()
    draws = _optional(parts, "draws")
    return tree.Inquiry(span, parts[0].kind, parts[2].value, parts[4].value, given, draws)


@rule
def _evidence(span: Span, parts: Parts) -> tree.Inquiry:
    given = _optional(parts, "givens") or ()
    return tree.Inquiry(span, "evidence", None, parts[2].value, given, _optional(parts, "draws"))
