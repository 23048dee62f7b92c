from dataclasses import fields

import pytest
from fuzzing import EXAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl.errors import Error, Source, Span
from ppl.syntax import tree
from ppl.syntax.formatter import BINDING, format_expression, format_program
from ppl.syntax.parser import parse_expression, parse_program

NOWHERE = Span(Source("", ""), 0, 0)


def node(kind, *parts):
    return st.builds(kind, st.just(NOWHERE), *parts)


def several(items, least=1):
    return st.lists(items, min_size=least, max_size=2).map(tuple)


def structure(value):
    if isinstance(value, tree.Node):
        return type(value), *(structure(getattr(value, f.name)) for f in fields(value)[1:])
    return tuple(map(structure, value)) if isinstance(value, tuple) else repr(value)


names = st.sampled_from(
    ["x", "μ", "e1", "a.b", "if", "2", "data", "condition", "given", "expect", "range", "e\u0301"]
)
labels = names | st.text(st.characters(exclude_characters="\r\n"), max_size=3)
variables = node(tree.Name, names)
numbers = node(tree.Number, st.booleans() | st.floats(min_value=0))


def targets(inner):
    return variables | node(tree.Index, variables, several(inner | node(tree.Everything)))


def calls(inner):
    keywords = st.lists(node(tree.Keyword, names, inner), max_size=1).map(tuple)
    return node(tree.Call, names, several(inner, 0), keywords)


def domains(inner):
    return inner.filter(lambda over: not isinstance(over, tree.Number))


def compounds(inner):
    clauses = several(node(tree.Clause, names, domains(inner), st.none() | inner))
    evidence = several(node(tree.Given, targets(inner), inner), 0)
    return st.one_of(
        node(tree.Unary, st.sampled_from(["-", "not"]), inner),
        node(tree.Binary, st.sampled_from(list(BINDING)), inner, inner),
        node(tree.Conditional, inner, inner, inner),
        node(tree.Range, inner, inner),
        node(tree.Index, inner, several(inner)),
        node(tree.ListOf, several(inner, 0)),
        node(tree.Comprehension, inner, clauses),
        calls(inner),
        node(tree.Inquiry, st.sampled_from(["expect", "posterior"]), inner, calls(inner), evidence),
        node(tree.Inquiry, st.just("evidence"), st.none(), calls(inner), evidence),
    )


leaves = variables | numbers | node(tree.Label, st.none() | names, labels)
expressions = st.recursive(leaves, compounds, max_leaves=12)
small = st.sampled_from(["x", "-1", "(a + b) * c", "[1, 2][i]", "1..N", "D() if c else E.a"]).map(
    parse_expression
)
enums = st.none() | names
parameters = st.lists(names, max_size=2, unique=True).map(tuple)
statements = st.recursive(
    st.one_of(
        node(tree.Data, names, st.none() | several(small), enums, st.none() | small),
        node(tree.Enum, names, st.lists(labels, min_size=1, max_size=3, unique=True).map(tuple)),
        node(tree.Sample, targets(small), small, enums),
        node(tree.Sample, calls(small), small, st.none()),
        node(tree.Assign, targets(small), small, enums),
        node(tree.Observe, targets(small), small),
        node(tree.Do, targets(small), small),
        node(tree.Condition, small),
        node(tree.Factor, small),
        node(tree.Query, several(targets(small))),
        node(tree.Function, names.filter(lambda name: name != "expect"), parameters, small),
    ),
    lambda inner: st.one_of(
        node(tree.For, names, domains(small), several(inner)),
        node(tree.If, small, several(inner), several(inner, 0)),
        node(tree.InnerModel, names, parameters, several(inner)),
    ),
    max_leaves=5,
)


@settings(deadline=None, max_examples=EXAMPLES)
@given(expressions)
def test_expressions_survive_printing(expression):
    assert structure(parse_expression(format_expression(expression))) == structure(expression)


@settings(deadline=None)
@given(several(statements))
def test_programs_survive_printing(body):
    text = format_program(tree.Program(NOWHERE.source, body))
    assert structure(parse_program(text).statements) == structure(body)


@pytest.mark.parametrize(
    "text",
    ["a - (b - c) * d", "(-2)^2 + -2^-x", "sum(x[i] for i in 1..N if i > 1 for j in E)", "`a.b`"],
)
def test_tidy_text_is_unchanged(text):
    assert format_expression(parse_expression(f"(({text}))")) == text


def test_a_negative_number_keeps_its_brackets_under_a_power():
    power = tree.Binary(NOWHERE, "^", tree.Number(NOWHERE, -2), tree.Number(NOWHERE, 2))
    assert format_expression(power) == "(-2)^2"


FRAGMENTS = [
    *"()[]{}:,.~=<-^'`#\n\t",
    *("x", "1", "..", "\n  ", "x = 1", "if a:", "else:", "for i in E:", "for", "in", "if", "elif"),
    *("data", "enum", "def", "model", "condition", "observe", "expect(", "given", "f(x)"),
]


@settings(deadline=None, max_examples=EXAMPLES)
@given(st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=20).map(" ".join))
def test_any_text_gives_a_tree_or_a_placed_error(text):
    for parse, kind in ((parse_program, tree.Program), (parse_expression, tree.Expression)):
        try:
            assert isinstance(parse(text), kind)
        except Error as error:
            assert 0 <= error.span.start <= error.span.end <= len(text)
            assert "error: " in str(error)
