"""Bayesian networks in the Bayesian Interchange Format, and their lowering to a syntax tree."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import lark
import networkx as nx
import numpy as np
from lark import Token, Tree
from lark.exceptions import UnexpectedCharacters, UnexpectedToken

from ppl.errors import LimitError, ModelError, Source, Span, suggestion
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree
from ppl.syntax.lalr import load_parser
from ppl.text import unify_newlines
from ppl.variables import unused

ROW_TOLERANCE = 0.002  # admits rows rounded to three decimals, such as 0.333 thrice
MAX_PROBABILITIES = 50_000_000  # one `default` row can stand for a table of any size
MAX_PARENTS = 32  # each is an axis of a NumPy array
MAX_QUOTED = 40  # characters of an unexpected word
DESCRIPTIONS = {
    "NAME": "a name",
    "_LABEL": "a name",
    "COUNT": "the number of states",
    "NUMBERS": "a probability",
    "_PROPERTY": "a property",
    "$END": "the end of the file",
}


@dataclass(frozen=True, eq=False)
class NetworkNode:
    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...]
    table: np.ndarray  # shaped (*parent sizes, own size); each row sums to 1
    span: Span


@dataclass(frozen=True, eq=False)
class Network:
    source: Source
    nodes: tuple[NetworkNode, ...]  # in the order of their declarations


def parse_network(text: str, name: str = "<network>") -> Network:
    source = Source(name, unify_newlines(text))
    return Network(source, _BifReader(source).nodes())


def network_program(network: Network) -> tuple[tree.Program, dict[str, np.ndarray]]:
    """The network as a model, and its tables as that model's data."""
    taken = {word for node in network.nodes for word in (node.name, *node.states)}
    fresh = functools.partial(unused, taken=taken)
    enums: dict[tuple[str, ...], tree.Enum] = {}
    for node in network.nodes:
        if node.states not in enums:
            enums[node.states] = tree.Enum(node.span, fresh(f"{node.name}_states"), node.states)
    enum_of = {node.name: enums[node.states].name for node in network.nodes}

    inputs = []
    samples = []
    tables = {}
    for node in network.nodes:
        span = node.span
        table = fresh(f"{node.name}_table")
        tables[table] = node.table
        shape = tuple(tree.Name(span, enum_of[name]) for name in (*node.parents, node.name))
        inputs.append(tree.Data(span, table, shape))
        row: tree.Expression = tree.Name(span, table)
        if node.parents:
            row = tree.Index(span, row, tuple(tree.Name(span, name) for name in node.parents))
        choice = tree.Call(span, "Categorical", (row,))
        samples.append(tree.Sample(span, tree.Name(span, node.name), choice, enum_of[node.name]))
    return tree.Program(network.source, (*enums.values(), *inputs, *samples)), tables


@functools.cache
def _parser() -> lark.Lark:
    return load_parser("bif.lark")


def _children(branch: Tree) -> list[Any]:
    """The grammar fixes which are tokens and which are branches."""
    return branch.children


def _word(token: Token) -> str:
    return token.strip('"')


class _BifReader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.declarations: dict[str, Token] = {}
        self.states: dict[str, dict[str, int]] = {}
        self.probabilities = 0

    def nodes(self) -> tuple[NetworkNode, ...]:
        blocks = self._parse()
        for block in blocks:
            if block.data == "variable":
                self._declare(*block.children)
        if not self.states:
            raise ModelError("the network has no variables", Span(self.source, 0, 0))
        nodes: dict[str, NetworkNode] = {}
        for block in blocks:
            if block.data == "probability":
                node = self._node(*block.children)
                if nodes.setdefault(node.name, node) is not node:
                    raise ModelError(f"`{node.name}` has two `probability` blocks", node.span)
        for name, token in self.declarations.items():
            if name not in nodes:
                raise ModelError(f"`{name}` has no `probability` block", self._span(token))
        graph = nx.DiGraph({name: node.parents for name, node in nodes.items()}).reverse()
        if not nx.is_directed_acyclic_graph(graph):
            cycle = [parent for parent, _ in nx.find_cycle(graph)]
            message = f"the network has a cycle: {' -> '.join([*cycle, cycle[0]])}"
            raise ModelError(message, nodes[cycle[0]].span)
        return tuple(nodes[name] for name in self.declarations)

    def _parse(self) -> list[Any]:
        text = self.source.text
        try:
            return _parser().parse(text).children
        except UnexpectedToken as error:
            ended = error.token.type == "$END"
            start = len(text.rstrip()) if ended else error.token.start_pos or 0
            expected = error.accepts or error.expected
        except UnexpectedCharacters as error:
            start = error.pos_in_stream
            expected = error.allowed
        word = next(iter(text[start : start + MAX_QUOTED].split()), "")
        choices = {
            DESCRIPTIONS.get(name) or f"`{_parser().get_terminal(name).pattern.value}`"
            for name in expected
        }
        found = f"`{word}`" if word else DESCRIPTIONS["$END"]
        message = f"expected {' or '.join(sorted(choices))}, found {found}"
        raise ModelError(message, Span(self.source, start, start + len(word)))

    def _declare(self, token: Token, count: Token, states: Tree) -> None:
        name = _word(token)
        if self.declarations.setdefault(name, token) is not token:
            raise ModelError(f"`{name}` is declared twice", self._span(token))
        phrases = self._phrases(_children(states), int(count))
        self.states[name] = self._distinct(phrases, f"the states of `{name}`")
        if int(count) != len(phrases):
            message = f"expected {count} states for `{name}`, found {len(phrases)}"
            raise ModelError(message, self._span(count))

    def _phrases(self, words: Sequence[Token], count: int) -> Sequence[Token]:
        """Spaces may separate states or lie within them. The number of states tells which."""
        if len(words) == count:
            return words
        runs = [[words[0]]]
        for word in words[1:]:
            if "," in self.source.text[runs[-1][-1].end_pos : word.start_pos]:
                runs.append([])
            runs[-1].append(word)
        if len(runs) != count:
            return words
        return [
            Token("NAME", " ".join(map(_word, run)), run[0].start_pos, end_pos=run[-1].end_pos)
            for run in runs
        ]

    def _node(self, family: Tree, *entries: Tree) -> NetworkNode:
        span = self._span(_children(family)[0])
        name, *parents = self._distinct(_children(family), "a variable and its parents")
        for token in _children(family):
            self._require(token, self.states, "a declared variable")
        shape = tuple(len(self.states[variable]) for variable in (*parents, name))
        self.probabilities += math.prod(shape)
        if len(parents) > MAX_PARENTS:
            raise LimitError(f"`{name}` has more than {MAX_PARENTS} parents", span)
        if self.probabilities > MAX_PROBABILITIES:
            raise LimitError(f"the tables hold over {MAX_PROBABILITIES:,} probabilities", span)

        table = np.full(shape, np.nan)
        default = None
        for entry in entries:
            *keys, numbers = _children(entry)
            if entry.data == "default":
                if default is not None:
                    raise ModelError(f"`{name}` has two default rows", self._cover(numbers))
                default = self._row(numbers, name)
                continue
            is_table = entry.data == "table"
            place = () if is_table else self._place(keys, parents)
            if not np.isnan(table[place]).all():
                message = f"these probabilities of `{name}` are given twice"
                raise ModelError(message, self._cover(numbers))
            table[place] = (
                self._table(numbers, name, shape) if is_table else self._row(numbers, name)
            )

        missing = np.isnan(table[..., 0])
        if default is not None:
            table[missing] = default
        elif missing.any():
            first = np.unravel_index(missing.argmax(), missing.shape)
            case = ", ".join(f"{p} = {list(self.states[p])[i]}" for p, i in zip(parents, first))
            where = f" for {case}" if parents else ""
            raise ModelError(f"`{name}` has no probabilities{where}", span)
        table /= table.sum(axis=-1, keepdims=True)
        return NetworkNode(name, tuple(self.states[name]), tuple(parents), table, span)

    def _place(self, keys: Sequence[Token], parents: Sequence[str]) -> tuple[int, ...]:
        keys = self._phrases(keys, len(parents))
        if len(keys) != len(parents):
            message = f"expected a state for each of {len(parents)} parents, found {len(keys)}"
            raise ModelError(message, self._span(keys[0], keys[-1]))
        return tuple(
            self.states[parent][self._require(key, self.states[parent], f"a state of `{parent}`")]
            for key, parent in zip(keys, parents)
        )

    def _row(self, numbers: Tree, name: str) -> list[float]:
        row = self._values(numbers, name, len(self.states[name]))
        self._check_total(sum(row), numbers, name)
        return row

    def _table(self, numbers: Tree, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """In a `table`, the variable's own state changes slowest and its last parent fastest."""
        values = np.array(self._values(numbers, name, math.prod(shape))).reshape(shape[-1], -1)
        totals = values.sum(axis=0)
        self._check_total(totals[np.abs(totals - 1).argmax()], numbers, name)
        return values.T.reshape(shape)

    def _values(self, numbers: Tree, name: str, count: int) -> list[float]:
        values = [float(word) for word in " ".join(_children(numbers)).replace(",", " ").split()]
        if len(values) != count:
            message = f"expected {count} probabilities for `{name}`, found {len(values)}"
        elif min(values) < 0 or max(values) > 1 + ROW_TOLERANCE:
            value = min(values) if min(values) < 0 else max(values)
            message = f"expected probabilities between 0 and 1 for `{name}`, found {value:g}"
        else:
            return values
        raise ModelError(message, self._cover(numbers))

    def _check_total(self, total: float, numbers: Tree, name: str) -> None:
        if abs(total - 1) > ROW_TOLERANCE:
            message = f"expected the probabilities of `{name}` to sum to 1, found {total:g}"
            raise ModelError(message, self._cover(numbers))

    def _distinct(self, tokens: Iterable[Token], among: str) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, token in enumerate(tokens):
            if positions.setdefault(_word(token), position) != position:
                raise ModelError(f"`{_word(token)}` appears twice among {among}", self._span(token))
        return positions

    def _require(self, token: Token, known: dict[str, Any], what: str) -> str:
        word = _word(token)
        if word not in known:
            raise ModelError(
                f"`{word}` is not {what}", self._span(token), hint=suggestion(word, known)
            )
        return word

    def _cover(self, numbers: Tree) -> Span:
        return self._span(_children(numbers)[0], _children(numbers)[-1])

    def _span(self, first: Token, last: Token | None = None) -> Span:
        return Span(self.source, first.start_pos or 0, (last or first).end_pos or 0)
