from concurrent.futures import ThreadPoolExecutor

import pytest

from ppl.errors import LimitError, ModelError
from ppl.syntax import tree
from ppl.syntax.formatter import format_program
from ppl.syntax.parser import parse_expression, parse_program, parse_target


def bracketed(node):
    match node:
        case tree.Binary(_, op, left, right):
            return f"({bracketed(left)} {op} {bracketed(right)})"
        case tree.Unary(_, op, operand):
            return f"({op} {bracketed(operand)})"
        case tree.Range(_, first, last):
            return f"({bracketed(first)} .. {bracketed(last)})"
        case tree.Conditional(_, condition, then, otherwise):
            return f"({bracketed(condition)} ? {bracketed(then)} : {bracketed(otherwise)})"
    return node.span.text


def tidy(text):
    return format_program(parse_program(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2", "(- (2 ^ 2))"),
        ("2^-1 * 3", "((2 ^ (- 1)) * 3)"),
        ("a ** b ^ c", "(a ^ (b ^ c))"),
        ("a - b - c * d // e", "((a - b) - ((c * d) // e))"),
        ("-a @ b % +c", "(((- a) @ b) % c)"),
        ("a < b <= c", "((a < b) and (b <= c))"),
        ("(a < b) == c", "((a < b) == c)"),
        ("not a == b or c and d", "((not (a == b)) or (c and d))"),
        ("a if p else b if q else c", "(p ? a : (q ? b : c))"),
        ("t-1..t+1", "((t - 1) .. (t + 1))"),
        ("1..N", "(1 .. N)"),
        ("1. + .5 + 1e-3", "((1. + .5) + 1e-3)"),
        ("a +\n  b", "(a + b)"),
    ],
)
def test_precedence(text, expected):
    assert bracketed(parse_expression(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("data x[T,], K = 3, c[N]: C,", "data x[T]\ndata K = 3\ndata c[N]: C\n"),
        ("observe a = 1, b[2] = true", "observe a = 1\nobserve b[2] = true\n"),
        ("do a=1,b=2", "do a = 1\ndo b = 2\n"),
        ("enum E = {a, 2, -0.5, 'b c',\n}", 'enum E = {a, 2, "-0.5", "b c"}\n'),
        ("x = [E.a, E.2, E.'b c', 'd']", 'x = [E.a, E."2", E."b c", "d"]\n'),
        ("x = f(1, # one\n  k=2,\n)", "x = f(1, k=2)\n"),
        ("\n    a = 1\n  # note\n\n    b = 2\n  ", "a = 1\nb = 2\n"),
        ("\ufeffa = 1\r\nb = 2\r", "a = 1\nb = 2\n"),
        ("if a:\n\tb = 1", "if a:\n    b = 1\n"),
        ("if a:\n\u00a0 b = 1\n  c = 2", "if a:\n    b = 1\n    c = 2\n"),
        ("μ\u00a0∼ N(−1e−3, 2×s) if w ≠ “a” else d", 'μ ~ N(-0.001, 2 * s) if w != "a" else d\n'),
        ("e\u0301 = x̄", "é = x̄\n"),
        ("# nothing", ""),
        (
            "for i in 1..N: for j in E: x[i,j] ~ D()\ny = 1",
            "for i in 1..N:\n    for j in E:\n        x[i, j] ~ D()\n\ny = 1\n",
        ),
        (
            "for i in A: for j in B:\n  x = 1\n  y = 2\nz = 3",
            "for i in A:\n    for j in B:\n        x = 1\n        y = 2\n\nz = 3\n",
        ),
        (
            "if a: if b: x = 1\nelif c: x = 2\nelse: x: E = 3",
            "if a:\n    if b:\n        x = 1\nelif c:\n    x = 2\nelse:\n    x: E = 3\n",
        ),
    ],
)
def test_layout_and_spelling(text, expected):
    assert tidy(text) == expected


SOFT_WORDS = "data condition factor query model do observe enum def given expect evidence posterior"


@pytest.mark.parametrize("word", SOFT_WORDS.split())
@pytest.mark.parametrize(
    ("form", "kind"),
    [
        ("{0} ~ Bernoulli(.5)", tree.Sample),
        ("{0}[i][a[j]] = {0} + f({0})", tree.Assign),
        ("{0}[t]: {0} ~ D()", tree.Sample),
        ("data {0}[N]", tree.Data),
        ("observe {0} = {0}", tree.Observe),
        ("condition {0} > 1", tree.Condition),
        ("query {0}", tree.Query),
        ("for {0} in {0}: {0} = 1", tree.For),
        ("x = expect({0} in m({0}) given {0} = {0})", tree.Assign),
    ],
)
def test_soft_keywords_are_good_names(word, form, kind):
    (statement,) = parse_program(form.format(word)).statements
    assert type(statement) is kind
    assert word in {getattr(node, "name", None) for node in statement.walk()}


@pytest.mark.parametrize("text", ["condition (a+b) > 1", "condition [a, b] @ w == 1", "factor -x"])
def test_a_keyword_may_precede_a_bracket_or_sign(text):
    (statement,) = parse_program(text).statements
    assert type(statement).__name__.lower() == text.split()[0]


def test_inquiries():
    inquiry = parse_expression("posterior(s > 0 in m(a, k=1) given x[1] = v, y = 2)")
    assert inquiry.kind == "posterior"
    assert [node.span.text for node in inquiry.children()] == [
        *("s > 0", "m(a, k=1)", "x[1] = v", "y = 2")
    ]
    evidence = parse_expression("evidence(m())")
    assert (evidence.kind, evidence.subject, evidence.given) == ("evidence", None, ())


def test_a_function_may_take_an_inquiry_word_as_its_name():
    use, _ = parse_program("y = evidence(log(x))\ndef evidence(a) = 2 * a").statements
    assert isinstance(use.value, tree.Call)


def test_spans():
    text = "for i in 1..N:  # rows\n  log(`y.1`[i]) ~ D((a + b) * c, k=[j for j in E if j])\n\n"
    (loop,) = parse_program(text).statements
    assert [text[node.span.start : node.span.end] for node in loop.walk()] == [
        text.rstrip(),
        *("1..N", "1", "N", text.splitlines()[1].strip(), "log(`y.1`[i])", "`y.1`[i]", "`y.1`"),
        *("i", "D((a + b) * c, k=[j for j in E if j])", "(a + b) * c", "a + b", "a", "b", "c"),
        *("k=[j for j in E if j]", "[j for j in E if j]", "j", "for j in E if j", "E", "j"),
    ]


def test_the_links_of_a_chain_span_their_terms():
    chain = parse_expression("a < (b + c) <= d")
    assert (chain.left.span.text, chain.right.span.text) == ("a < (b + c)", "(b + c) <= d")


def test_targets():
    assert parse_target(" data ").name == "data"
    assert isinstance(parse_target("A[:, 2]").indices[0], tree.Everything)
    for text in ("", "a + 1", "f(x)"):
        with pytest.raises(ModelError, match="--query:1:"):
            parse_target(text, "--query")


@pytest.mark.parametrize(
    ("text", "place", "said"),
    [
        ("x <- 1", "1:3", "write `=` to define"),
        ("for i in 1:N:\n  x[i] = 1", "1:14", "`1..N`"),
        ("for t in 1:T: x ~ D()", "1:10", "`1..N`"),
        ("x = [i for i in 1:3]", "1:18", "`1..N`"),
        ("for i in range(N): x = 1", "1:10", "`1..N`"),
        ("for (i in 1:N) {\n x = 2\n}", "1:5", "`for i in 1..N:`"),
        ("if a {\n x = 2\n}", "1:6", "no braces"),
        ("x = y[1:3]", "1:8", "`x[a..b]`"),
        ("x = a && b", "1:7", "write `and`"),
        ("for i in 1..N\n  x = 1", "1:14", "expected `:`, found the end of the line"),
        ("x ~ D(0, 1\ny ~ D(0, 1\n", "1:6", "this `(` is never closed"),
        ("x = (1]", "1:7", "expected `)`, found `]`"),
        ("if a = 1: x = 1", "1:6", "write `==`"),
        ("if a: x = 1\nelif b = 1: x = 2", "2:8", "write `==`"),
        ("if a: x = 1\nelse if b: x = 2", "2:6", "write `elif`"),
        ("observe x == 1", "1:11", "one `=`"),
        ("x = 1\n  y = 2", "2:3", "no block begins"),
        ("if a:\n    x = 1\n  y = 2", "3:3", "matches no line"),
        ("if a:\n    x = 1\n\ty = 2", "3:2", "tabs and spaces"),
        ("if a:\nx = 1", "1:6", "expected an indented block"),
        ("if a:", "1:6", "expected an indented block"),
        ("x = \u200b1", "1:5", "U+200B ZERO WIDTH SPACE"),
        ("x = ½", "1:5", "VULGAR FRACTION ONE HALF"),
        ("x = 'a", "1:5", "no partner"),
        ("x = 2y", "1:6", "write `*`"),
        ("x = 1e999", "1:5", "too large"),
        ("dta x", "1:5", "did you mean `data`"),
        ("a.b ~ D()", "1:2", "backticks"),
        ("in = 1", "1:1", "reserved"),
        ("enum E = {false, true}", "1:11", "put it in quotes"),
        ("enum E = {a, 'a'}", "1:14", "`a` appears twice"),
        ("x = f(a=1, 2)", "1:12", "put it before `a=`"),
        ("x = f(a=1, a=2)", "1:12", "`a` appears twice"),
        ("x ~ D(0, 1) T(0,)", "1:13", "Truncated"),
        ("x = expect(s)", "1:13", "expected `in`"),
    ],
)
def test_slips_are_placed_and_explained(text, place, said):
    with pytest.raises(ModelError) as caught:
        parse_program(text, "m.ppl")
    assert str(caught.value).startswith(f"m.ppl:{place}: error:")
    assert said in str(caught.value)
    assert not caught.value.others


def test_independent_errors_come_together():
    with pytest.raises(ModelError) as caught:
        parse_program("a <- 1\nif a:\n  b = 1\n  c = *\nelse:\n  d = 1\ne ~ D(1 2)\nf = 1")
    assert [error.span.line for error in (caught.value, *caught.value.others)] == [1, 4, 7]


PAST_LIMITS = {
    "brackets": "x = " + "(" * 101 + "1" + ")" * 101,
    "blocks": "if a: " * 101 + "x = 1",
    "sum": "x = 1" + " + 1" * 100_000,
    "signs": "x = " + "-" * 100_000 + "1",
    "powers": "x = 1" + "^1" * 100_000,
    "chain": "x = 1" + " < 1" * 3000,
    "nested chains": "x = " + "(1 < " * 40 + "1" + " < 1)" * 40,
    "branches": "if a: x = 1\n" + "elif a: x = 1\n" * 3000,
    "length": "#" * 10_000_001,
}


@pytest.mark.parametrize("case", PAST_LIMITS)
def test_limits(case):
    with pytest.raises(LimitError):
        parse_program(PAST_LIMITS[case])


def test_long_models_within_the_limits():
    for text in (
        "x = " + " + ".join(f"b{i} * x{i}" for i in range(1000)) + "\n",
        "x = " + "f(" * 100 + "1" + ")" * 100 + "\n",
        "x = [" + "1, " * 20_000 + "1]\n",
        "if a:\n    x = 1\n" + "elif a:\n    x = 1\n" * 1000,
    ):
        assert tidy(text) == text


def test_threads_do_not_share_state():
    texts = [f"for i in 1..{n}:\n    x[i] ~ D({n})\n" + "    y = 1\n" * 200 for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tidy, texts)) == texts
