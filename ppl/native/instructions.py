"""Expressions to instructions, one row or one vector of rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ppl.ir.expr import COLUMNS, LOOPS, Expr
from ppl.ir.walk import containing, nodes
from ppl.native import elementary
from ppl.native.library import address_of, symbol_of
from ppl.native.llvm_writer import Writer
from ppl.routines import special, variates

_LITERALS = (0.0, 1.0, -1.0, math.inf, -math.inf)
_LOGIC = {"lt": "olt", "le": "ole", "eq": "oeq", "and": "and", "or": "or", "not": "xor"}


def _extreme(how: str) -> Callable[..., str]:
    def emit(w: Writer, a: str, b: str) -> str:  # NaN on either side gives NaN
        return w.select(w.integer("or", w.compare(how, a, b), w.compare("uno", a, a), "i1"), a, b)

    return emit


def _libm(name: str) -> Callable[..., str]:
    return lambda w, *args: w.each_lane(name, *args)


def _mod(w: Writer, a: str, b: str) -> str:
    """With the sign of the divisor, as in Python."""
    rest, zero = w.each_lane("fmod", a, b), w.number(0)
    return w.select(w.compare("olt", w.mul(rest, b), zero), w.add(rest, b), rest)


_ARITHMETIC: dict[str, Callable[..., str]] = {
    **{op: getattr(Writer, op) for op in ("add", "sub", "mul", "div", "neg")},
    **{
        op: getattr(elementary, op)
        for op in ("exp", "expm1", "log", "log1p", "sigmoid", "softplus", "tanh")
    },
    **{op: _libm(op) for op in ("pow", "log10", "sin", "cos", "tan", "atan2", "erf", "lgamma")},
    "weigh": lambda w, a, b: w.select(w.compare("oeq", a, w.number(0)), w.number(0), w.mul(a, b)),
    "gauss": lambda w, r, precision: w.mul(w.mul(w.mul(precision, r), r), w.number(-0.5)),
    "ndtr": lambda w, x: w.mul(
        w.each_lane("erfc", w.mul(x, w.number(-math.sqrt(0.5)))), w.number(0.5)
    ),
    "min": _extreme("olt"),
    "max": _extreme("ogt"),
    "mod": _mod,
    "abs": lambda w, x: w.intrinsic("fabs", x),
    "floor": lambda w, x: w.intrinsic("floor", x),
    "sqrt": lambda w, x: w.intrinsic("sqrt", x),
    "stop_gradient": lambda w, x: x,
}


def linked(function: Callable[..., Any]) -> str:
    address_of(function)
    return symbol_of(function)


class Values:
    """The instructions written so far for one table. Subclasses say how its columns are read."""

    def __init__(self, writer: Writer) -> None:
        self.w = writer
        self.made: dict[Expr, tuple[str, int]] = {}  # a name and its width

    def column(self, leaf: Expr) -> str:
        """A varying leaf's value: a double for `data` and `cell`, an integer for `address`."""
        raise NotImplementedError

    def counted(self, mask: str) -> str:
        """The mask without the lanes that are past the last row."""
        raise NotImplementedError

    def bind(self, x: Expr, name: str) -> None:
        self.made[x] = (name, self.w.width)

    def emit(self, roots: Iterable[Expr]) -> None:
        for x in nodes(roots, lambda x: x not in self.made and x.op not in LOOPS):
            if x not in self.made:
                self.bind(x, self._instruction(x))

    def _raw(self, x: Expr, element: str) -> str:
        name, width = self.made[x]
        return name if width == self.w.width else self.w.splat(name, element)

    def number(self, x: Expr) -> str:
        if x.op in _LOGIC:
            return self.w.select(self._raw(x, "i1"), self.w.number(1), self.w.number(0))
        return self._raw(x, "double")

    def mask(self, x: Expr) -> str:
        return (
            self._raw(x, "i1")
            if x.op in _LOGIC
            else self.w.compare("une", self.number(x), self.w.number(0))
        )

    def _instruction(self, x: Expr) -> str:
        w, op, args = self.w, x.op, x.args
        if op in _ARITHMETIC:
            return _ARITHMETIC[op](w, *map(self.number, args))
        if op in COLUMNS:
            return self.column(x) if x.varying else self._uniform(x)
        if op in ("lt", "le", "eq"):
            return w.compare(_LOGIC[op], *map(self.number, args))
        if op in _LOGIC:
            other = (
                self.mask(args[1]) if op != "not" else "true" if w.width == 1 else "splat (i1 true)"
            )
            return w.integer(_LOGIC[op], self.mask(args[0]), other, "i1")
        if op == "select":
            return w.select(self.mask(args[0]), self.number(args[1]), self.number(args[2]))
        if op in ("gather", "lookup"):
            source = w.state if op == "gather" else w.argument(x.value[1].array)
            return self.gathered(source, self.addresses(x))
        if op == "variate":
            arguments = [("i64", w.rng), *(("double", self.number(arg)) for arg in args)]
            return w.do(w.call(linked(getattr(variates, x.value[0])), arguments))
        if op == "fault":
            return self._fault(x)
        if op in LOOPS:
            return self._loop(x)
        return w.each_lane(linked(getattr(special, op)), *map(self.number, args))

    def _uniform(self, x: Expr) -> str:
        w = self.w
        if x.is_data and x.value in _LITERALS:
            return w.number(x.value)
        with w.lanes(1):
            value = w.argument(x.value)
            value = w.load(w.state, value) if x.op == "cell" else value
        return w.splat(value, "i64" if x.op == "address" else "double")

    def addresses(self, x: Expr) -> list[str]:
        """Where a gather or lookup reads. Indices are clamped first, and NaN goes to 1."""
        w, where = self.w, self._raw(x.args[0], "i64")
        for arg, (stride, size) in zip(x.args[1:], x.value[0]):
            index, top = self.number(arg), w.splat(w.argument(float(size)))
            index = w.select(w.compare("ogt", index, w.number(1)), index, w.number(1))
            index = w.select(w.compare("olt", index, top), index, top)
            place = w.integer("sub", w.cast("fptosi", index, "double", "i64"), w.whole(1))
            step = (
                place
                if stride == 1
                else w.integer("mul", place, w.splat(w.argument(stride), "i64"))
            )
            where = w.integer("add", where, step)
        return [w.lane(where, lane, "i64") for lane in range(w.width)]

    def gathered(self, source: str, places: list[str]) -> str:
        w = self.w
        with w.lanes(1):
            scalars = [w.load(source, place) for place in places]
        return w.pack(scalars)

    def _fault(self, x: Expr) -> str:
        w, happened = self.w, self.mask(x.args[0])
        count = w.sum_of_lanes(w.select(self.counted(happened), w.number(1), w.number(0)))
        with w.lanes(1):
            w.increase(w.state, count, w.argument(x.value))
        return w.select(happened, w.number(-math.inf), w.number(0))

    def _loop(self, x: Expr) -> str:
        """`pick` and `bisect` evaluate their last argument at many values of a symbol."""
        *plain, body = x.args
        inside = containing([body], lambda node: node is x.value)
        reached = nodes([body], lambda node: node in inside and node.op not in LOOPS)
        self.emit([*plain, *(node for node in reached if node not in inside)])
        outside = dict(self.made)

        def at(value: str) -> Expr:
            self.bind(x.value, value)
            self.emit([body])
            return body

        result = (self._pick if x.op == "pick" else self._bisect)(at, *plain)
        self.made = outside
        return result

    def _pick(self, at: Callable[[str], Expr], u: Expr, size: Expr) -> str:
        """The last k of positive mass that the masses before it leave u in reach of."""
        w = self.w
        below, chosen = w.variable(w.number(0)), w.variable(w.number(1))
        with w.loop(0, w.cast("fptosi", self.number(size), "double", "i64")) as count:
            k = w.cast("sitofp", w.integer("add", count, 1), "i64", "double")
            mass = self.number(at(k))
            reached = w.compare("ole", w.load(below), self.number(u))
            takes = w.integer("and", reached, w.compare("ogt", mass, w.number(0)), "i1")
            w.store(w.select(takes, k, w.load(chosen)), chosen)
            w.increase(below, mass)
        return w.load(chosen)

    def _bisect(self, at: Callable[[str], Expr], needed: Expr, lower: Expr, upper: Expr) -> str:
        """Doubles are ordered like integers once negative ones are flipped, so 64 halvings do."""
        w = self.w

        def flipped(bits: str) -> str:
            return w.integer("xor", bits, w.integer("lshr", w.integer("ashr", bits, 63), 1))

        def as_double(key: str) -> str:
            return w.cast("bitcast", flipped(key), "i64", "double")

        keys = [
            flipped(w.cast("bitcast", self.number(end), "double", "i64")) for end in (lower, upper)
        ]
        low, high = (w.variable(key, "i64") for key in keys)
        with w.loop(0, w.select(self.mask(needed), "64", "0", "i64")):
            a, b = w.load(low, 0, "i64"), w.load(high, 0, "i64")
            middle = w.integer("add", a, w.integer("lshr", w.integer("sub", b, a), 1))
            holds = self.mask(at(as_double(middle)))
            w.store(w.select(holds, a, middle, "i64"), low, 0, "i64")
            w.store(w.select(holds, middle, b, "i64"), high, 0, "i64")
        return as_double(w.load(high, 0, "i64"))


def padded(column: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line and repeats its last row, for whole-vector loads."""
    room = np.empty(len(column) + 16, column.dtype)
    copy = room[-room.__array_interface__["data"][0] // 8 % 8 :][: len(column) + 8]
    copy[: len(column)], copy[len(column) :] = column, column[-1]
    return copy
