"""A syntax tree as readable ppl, which parses back to the same tree."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from ppl.errors import ModelError
from ppl.syntax import tree, words

INDENT = "    "

# How tightly each form binds, as in grammar/ppl.lark.
RANGE, CHOICE, OR, AND, NOT, COMPARISON, SUM, PRODUCT, POWER, ATOM = range(10)
BINDING = {
    "or": OR,
    "and": AND,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], COMPARISON),
    **dict.fromkeys(["+", "-"], SUM),
    **dict.fromkeys(["*", "/", "//", "%", "@"], PRODUCT),
    "^": POWER,
}

# Text, or a node with the loosest binding that needs no brackets there.
Fragment = str | tuple[tree.Node, int]


def format_program(program: tree.Program) -> str:
    lines: list[str] = []
    after_block = False
    for statement in program.statements:
        written = list(_lines(statement))
        if lines and (after_block or len(written) > 1):
            lines.append("")
        lines += written
        after_block = len(written) > 1
    return "".join(f"{line}\n" for line in lines)


def format_expression(expression: tree.Expression) -> str:
    return _render([(expression, RANGE)])


def format_name(name: str) -> str:
    if _is_plain(name):
        return name
    if not re.fullmatch(words.QUOTED_NAME, f"`{name}`") or "\r" in name:
        raise ModelError(f"the name {name!r} cannot be written in ppl", hint="rename it")
    return f"`{name}`"


def _is_plain(name: str) -> bool:
    return (
        re.fullmatch(words.NAME, name) is not None
        and name[0].isidentifier()
        and name not in words.RESERVED
        and unicodedata.is_normalized("NFC", name)
    )


def _quote(label: str) -> str:
    if "\n" in label or "\r" in label:
        raise ModelError(f"the label {label!r} cannot be written in ppl", hint="rename it")
    return '"' + label.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _lines(statement: tree.Statement) -> Iterator[str]:
    match statement:
        case tree.For(_, name, over, body):
            yield f"for {format_name(name)} in {format_expression(over)}:"
            yield from _block(body)
        case tree.InnerModel(_, name, parameters, body):
            yield f"model {_signature(name, parameters)}:"
            yield from _block(body)
        case tree.If():
            keyword = "if"
            remaining: Sequence[tree.Statement] = [statement]
            while len(remaining) == 1 and isinstance(branch := remaining[0], tree.If):
                yield f"{keyword} {format_expression(branch.condition)}:"
                yield from _block(branch.then)
                keyword = "elif"
                remaining = branch.otherwise
            if remaining:
                yield "else:"
                yield from _block(remaining)
        case _:
            yield _render(_simple(statement))


def _block(body: Sequence[tree.Statement]) -> list[str]:
    """Another front end may give an empty block, which prints as a statement of no effect."""
    lines = [line for statement in body for line in _lines(statement)]
    return [INDENT + line for line in lines or ["factor 0"]]


def _signature(name: str, parameters: Iterable[str]) -> str:
    return f"{format_name(name)}({', '.join(map(format_name, parameters))})"


def _labelled(enum: str | None) -> str:
    return "" if enum is None else f": {format_name(enum)}"


def _simple(statement: tree.Statement) -> list[Fragment]:
    match statement:
        case tree.Data(_, name, shape, enum, default):
            sizes: list[Fragment] = ["[", *_commas(shape), "]"] if shape else []
            value: list[Fragment] = [" = ", (default, RANGE)] if default else []
            return ["data ", format_name(name), *sizes, _labelled(enum), *value]
        case tree.Enum(_, name, labels):
            spelt = (x if _is_plain(x) or re.fullmatch("[0-9]+", x) else _quote(x) for x in labels)
            return [f"enum {format_name(name)} = {{{', '.join(spelt)}}}"]
        case tree.Sample(_, target, distribution, enum):
            return [(target, ATOM), _labelled(enum), " ~ ", (distribution, RANGE)]
        case tree.Assign(_, target, expression, enum):
            return [(target, ATOM), _labelled(enum), " = ", (expression, RANGE)]
        case tree.Observe(_, target, expression):
            return ["observe ", (target, ATOM), " = ", (expression, RANGE)]
        case tree.Do(_, target, expression):
            return ["do ", (target, ATOM), " = ", (expression, RANGE)]
        case tree.Condition(_, predicate):
            return ["condition ", (predicate, RANGE)]
        case tree.Factor(_, expression):
            return ["factor ", (expression, RANGE)]
        case tree.Query(_, targets):
            return ["query ", *_commas(targets)]
        case tree.Function(_, name, parameters, body):
            return [f"def {_signature(name, parameters)} = ", (body, RANGE)]
    raise TypeError(f"not a statement: {type(statement).__name__}")


def _render(fragments: list[Fragment]) -> str:
    """Keeps its own stack, since a long sum is deeper than Python lets a recursion go."""
    text = []
    pending = fragments[::-1]
    while pending:
        fragment = pending.pop()
        if isinstance(fragment, str):
            text.append(fragment)
            continue
        node, needed = fragment
        binding, parts = _layout(node)
        pending += reversed(parts if binding >= needed else ["(", *parts, ")"])
    return "".join(text)


def _commas(nodes: Iterable[tree.Node]) -> list[Fragment]:
    return [fragment for node in nodes for fragment in (", ", (node, RANGE))][1:]


def _layout(node: tree.Node) -> tuple[int, list[Fragment]]:
    """How tightly the node binds, and what it is written as."""
    match node:
        case tree.Number(_, value):
            return _number(value)
        case tree.Unary(_, "not", operand):
            return NOT, ["not ", (operand, NOT)]
        case tree.Unary(_, op, operand):
            return POWER, [op, (operand, POWER)]
        case tree.Binary(_, "^", left, right):
            return POWER, [(left, ATOM), "^", (right, POWER)]
        case tree.Binary(_, op, left, right):
            binding = BINDING[op]
            on_left = binding + 1 if binding == COMPARISON else binding
            return binding, [(left, on_left), f" {op} ", (right, binding + 1)]
        case tree.Conditional(_, condition, then, otherwise):
            return CHOICE, [(then, OR), " if ", (condition, OR), " else ", (otherwise, CHOICE)]
        case tree.Range(_, first, last):
            return RANGE, [(first, OR), "..", (last, OR)]
    return ATOM, _atom(node)


def _atom(node: tree.Node) -> list[Fragment]:
    """A form that never needs brackets round it."""
    match node:
        case tree.Name(_, name):
            return [format_name(name)]
        case tree.Label(_, None, label):
            return [_quote(label)]
        case tree.Label(_, str(enum), label):
            return [format_name(enum), ".", label if _is_plain(label) else _quote(label)]
        case tree.Everything():
            return [":"]
        case tree.Index(_, base, indices):
            return [(base, ATOM), "[", *_commas(indices), "]"]
        case tree.Pair(_, choice, time):
            return ["(", *_commas([choice, time]), ")"]
        case tree.ListOf(_, items):
            return ["[", *_commas(items), "]"]
        case tree.Comprehension():
            return ["[", *_generator(node), "]"]
        case tree.Call(_, name, [tree.Comprehension() as only], []):
            return [_callee(name), "(", *_generator(only), ")"]
        case tree.Call(_, name, args, keywords):
            return [_callee(name), "(", *_commas([*args, *keywords]), ")"]
        case tree.Keyword(_, name, argument):
            return [format_name(name), "=", (argument, RANGE)]
        case tree.Given(_, target, argument):
            return [(target, ATOM), " = ", (argument, RANGE)]
        case tree.Inquiry(_, kind, subject, model, given, draws):
            about: list[Fragment] = [(subject, RANGE), " in "] if subject else []
            evidence: list[Fragment] = [" given ", *_commas(given)] if given else []
            using: list[Fragment] = [" using ", (draws, RANGE), " draws"] if draws else []
            return [kind, "(", *about, (model, ATOM), *evidence, *using, ")"]
    raise TypeError(f"not an expression: {type(node).__name__}")


def _number(value: float) -> tuple[int, list[Fragment]]:
    if isinstance(value, bool):
        return ATOM, ["true" if value else "false"]
    if math.isnan(value):
        return PRODUCT, ["0 / 0"]
    text = repr(float(value)).removesuffix(".0")
    return POWER if text.startswith("-") else ATOM, [text]


def _callee(name: str) -> str:
    """Unquoted, these calls would be read as another form."""
    return f"`{name}`" if name in words.INQUIRY_WORDS or name == "range" else format_name(name)


def _generator(node: tree.Comprehension) -> list[Fragment]:
    parts: list[Fragment] = [(node.element, RANGE)]
    for clause in node.clauses:
        binding = RANGE if isinstance(clause.over, tree.Range) else OR
        parts += [f" for {format_name(clause.name)} in ", (clause.over, binding)]
        if clause.condition:
            parts += [" if ", (clause.condition, OR)]
    return parts
