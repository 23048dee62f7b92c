"""Scalar expressions: immutable, interned, and simplified as they are built.

An expression stands for one value on each row of a table. Its leaves are columns: `data` holds
numbers, `cell` the addresses of cells to read, and `address` the base of a `gather` or `lookup`
through a random index. A column that is the same on every row is stored as one number. An
operation on data alone is done at once by NumPy, so kernels see only what depends on unknowns.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from math import inf, isfinite
from typing import Any

import numpy as np

from ppl.ir.ops import OPS

COLUMNS = ("data", "cell", "address")
LOOPS = ("pick", "bisect")  # each binds the symbol that is its value
Bounds = tuple[float, float, bool]  # low, high, and whether every value is an integer
_SATURATION = {"sigmoid": 18.0, "ndtr": 5.5}
UNBOUNDED: Bounds = (-inf, inf, False)


class Expr:
    __slots__ = ("__weakref__", "args", "high", "is_integer", "low", "op", "value", "varying")
    op: str
    args: tuple[Expr, ...]
    value: Any
    low: float
    high: float
    is_integer: bool
    varying: bool  # may differ between rows
    __array_ufunc__ = None

    @property
    def is_data(self) -> bool:
        return self.op == "data"

    @property
    def bounds(self) -> Bounds:
        return self.low, self.high, self.is_integer

    def equals(self, number: float) -> bool:
        return self.op == "data" and not self.varying and self.value == number

    def column(self, rows: int) -> np.ndarray:
        """A leaf's column at full length."""
        return self.value if self.varying else np.full(rows, self.value)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value")

    def __repr__(self) -> str:
        if self.args:
            return f"{self.op}({', '.join(map(repr, self.args))})"
        shown = f"<{len(self.value)} rows>" if self.op in COLUMNS and self.varying else self.value
        return str(shown) if self.is_data else f"{self.op}[{shown}]"

    def __add__(self, other: Operand) -> Expr:
        return make("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return make("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return make("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return make("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return make("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return make("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return make("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return make("div", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return make("pow", self, other)

    def __neg__(self) -> Expr:
        return make("neg", self)

    def __lt__(self, other: Expr | float) -> Expr:
        return make("lt", self, other)

    def __le__(self, other: Expr | float) -> Expr:
        return make("le", self, other)

    def __gt__(self, other: Expr | float) -> Expr:
        return make("lt", other, self)

    def __ge__(self, other: Expr | float) -> Expr:
        return make("le", other, self)

    def __and__(self, other: Operand) -> Expr:
        return make("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return make("or", self, other)

    def __invert__(self) -> Expr:
        return make("not", self)


Operand = Expr | float | np.ndarray


class Content:
    """An array that hashes and compares by its bytes."""

    __slots__ = ("array", "hash")

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.hash = hash((len(array), array[:: 1 + len(array) // 61].tobytes()))

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Content) and (
            self.array is other.array
            or np.array_equal(self.array.view(np.int64), other.array.view(np.int64))
        )


_interned: weakref.WeakValueDictionary[Hashable, Expr] = weakref.WeakValueDictionary()
_interning = threading.RLock()
_serials = itertools.count()


def _new(
    key: Hashable, op: str, args: tuple[Expr, ...], value: Any, bounds: Bounds, varying: bool
) -> Expr:
    made = Expr()
    made.op, made.args, made.value, made.varying = op, args, value, varying
    made.low, made.high, made.is_integer = bounds
    with _interning:
        return _interned.setdefault(key, made)


def node(op: str, args: Sequence[Expr], value: Hashable, bounds: Bounds) -> Expr:
    """An operation outside OPS, whose bounds its maker knows."""
    varying = op in ("symbol", "variate") or any(arg.varying for arg in args)
    return _new((op, tuple(args), value, bounds), op, tuple(args), value, bounds, varying)


def data(values: Operand) -> Expr:
    if isinstance(values, Expr):
        return values
    if isinstance(values, np.ndarray) and values.size != 1:
        array = np.ascontiguousarray(values, np.float64)
        low, high = float(array.min(initial=inf)), float(array.max(initial=-inf))
        if low != high:
            if low != low:  # NaN stands on rows that are never read
                low, high = float(np.fmin.reduce(array)), float(np.fmax.reduce(array))
            if low == low:
                whole = not (np.floor(array[:8]) < array[:8]).any()
                whole = whole and not (np.floor(array) < array).any()
                return _new(("data", Content(array)), "data", (), array, (low, high, whole), True)
        values = low
    number = float(values.item() if isinstance(values, np.ndarray) else values) + 0.0
    key = number if number == number else "nan"
    found = _interned.get(key)
    if found is not None:
        return found
    bounds = (number, number, number.is_integer()) if number == number else UNBOUNDED
    return _new(key, "data", (), number, bounds, False)


def _addresses(op: str, where: int | np.ndarray, bounds: Bounds) -> Expr:
    if isinstance(where, np.ndarray):
        array = np.ascontiguousarray(where, np.int64).ravel()
        if not len(array) or array[0] != array[-1] or (array != array[0]).any():
            return _new((op, Content(array), bounds), op, (), array, bounds, True)
        where = array[0]
    return _new((op, int(where), bounds), op, (), int(where), bounds, False)


def cell(where: int | np.ndarray, bounds: Bounds = UNBOUNDED) -> Expr:
    return _addresses("cell", where, bounds)


def address(where: int | np.ndarray) -> Expr:
    return _addresses("address", where, UNBOUNDED)


def with_column(leaf: Expr, column: np.ndarray) -> Expr:
    return data(column) if leaf.is_data else _addresses(leaf.op, column, leaf.bounds)


def symbol(bounds: Bounds = UNBOUNDED) -> Expr:
    """A fresh unknown, to be substituted before any code is made."""
    return node("symbol", (), next(_serials), bounds)


def variate(kind: str, *parameters: Operand) -> Expr:
    """A fresh draw on each row, from a routine of `routines.variates`."""
    return node("variate", [data(p) for p in parameters], (kind, next(_serials)), UNBOUNDED)


def fault(happened: Expr, counter: int) -> Expr:
    """A log density of -inf where `happened`, which is tallied in a cell; else 0."""
    if happened.is_data:
        return make("select", happened, -inf, 0.0)
    return node("fault", (happened,), counter, (-inf, 0.0, False))


Axes = tuple[tuple[int, int], ...]  # the stride and size that go with each index


def indexed(
    base: Expr, indices: Sequence[Expr], axes: Axes, bounds: Bounds, table: Content | None = None
) -> Expr:
    """The element at base + sum((index - 1) * stride), of the cells or of a table of data.

    Indices are clamped to their axes, so no read leaves the array.
    """
    offset, random = base.value, []
    for index, (stride, size) in zip(indices, axes):
        if index.is_data:
            offset = offset + stride * position(index.value, size)
        else:
            random.append((index, (stride, size)))
    if not random:
        return cell(offset, bounds) if table is None else data(table.array[offset])
    args = (address(offset), *(index for index, _ in random))
    value = (tuple(axis for _, axis in random), table)
    return node("gather" if table is None else "lookup", args, value, bounds)


def position(index: Any, size: int) -> Any:
    """The offset of a 1-based index, clamped; NaN goes to the first element."""
    return np.fmin(np.fmax(index, 1), size).astype(np.int64) - 1


def rebuild(old: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other arguments."""
    if old.op in OPS:
        return make(old.op, *args)
    if old.op in ("gather", "lookup"):
        return indexed(args[0], args[1:], old.value[0], old.bounds, old.value[1])
    if old.op == "fault":
        return fault(args[0], old.value)
    return node(old.op, args, old.value, old.bounds)


def _saturates(op: str, x: Expr) -> bool:
    """A link that rounds to 0 or 1 is not folded, so that its log can still take the stable
    form."""
    return op in _SATURATION and max(-x.low, x.high) > _SATURATION[op] and isfinite(x.high - x.low)


def _is_unfolded(x: Expr) -> bool:
    return x.op in _SATURATION and x.args[0].is_data


def make(op: str, *operands: Operand) -> Expr:
    args = tuple([x if type(x) is Expr else data(x) for x in operands])
    found = _interned.get((op, args))
    if found is not None:
        return found
    with np.errstate(all="ignore"):
        if all(arg.op == "data" for arg in args) and not _saturates(op, args[0]):
            return data(OPS[op].compute(*[arg.value for arg in args]))
        simpler = _RULES[op](*args) if op in _RULES else None
        if simpler is None and any(map(_is_unfolded, args)):
            return make(
                op, *(OPS[x.op].compute(x.args[0].value) if _is_unfolded(x) else x for x in args)
            )
        if simpler is None and op != "select":
            simpler = _into_branches(op, args)
        if simpler is not None:
            return simpler
        low, high = OPS[op].range(*args)
    kind = OPS[op].is_integer
    values = args[1:] if op == "select" else args
    whole = kind == "always" or (kind == "args" and all(arg.is_integer for arg in values))
    whole = whole or (
        op == "pow" and args[0].is_integer and args[1].is_integer and args[1].low >= 0
    )
    if kind == "always" and low == high:
        return data(low)
    # What may be as large as a double can be may be infinite, as the logsumexp of -inf is.
    bounds = (float(low) if low > -1e308 else -inf, float(high) if high < 1e308 else inf, whole)
    return _new((op, args), op, args, None, bounds, any(arg.varying for arg in args))


def truth(x: Expr) -> Expr:
    """1 where x is not zero, else 0."""
    return x if x.is_integer and x.low >= 0 and x.high <= 1 else ~make("eq", x, 0.0)


def is_finite(x: Expr) -> bool:
    return x.op == "cell" or (isfinite(x.low) and isfinite(x.high))


def _into_branches(op: str, args: tuple[Expr, ...]) -> Expr | None:
    """f(a if c else b) becomes f(a) if c else f(b), when both of those are data."""
    choices = [arg for arg in args if not arg.is_data]
    if not choices or not all(
        x.op == "select" and x.args[1].is_data and x.args[2].is_data for x in choices
    ):
        return None
    condition = choices[0].args[0]
    if any(x.args[0] is not condition for x in choices):
        return None
    sides = [make(op, *(x if x.is_data else x.args[side] for x in args)) for side in (1, 2)]
    # A link that saturates stays unfolded, and `_select` would only take it out again.
    return make("select", condition, *sides) if all(side.is_data for side in sides) else None


def _add(a: Expr, b: Expr) -> Expr | None:
    if a.equals(0) or b.equals(0):
        return b if a.equals(0) else a
    return a - b.args[0] if b.op == "neg" else None


def _sub(a: Expr, b: Expr) -> Expr | None:
    if b.equals(0) or a.equals(0):
        return a if b.equals(0) else -b
    if b.op == "sub" and b.args[0] is a:
        return b.args[1]
    if a.equals(1) and b.op in ("sigmoid", "ndtr"):
        return make(b.op, -b.args[0])
    return -make("expm1", b.args[0]) if a.equals(1) and b.op == "exp" else None


def _mul(a: Expr, b: Expr) -> Expr | None:
    if b.is_data:
        return b * a
    if a.equals(1) or a.equals(-1):
        return b if a.equals(1) else -b
    return a if a.equals(0) and is_finite(b) else None


def _weigh(a: Expr, b: Expr) -> Expr | None:
    if a.equals(0):
        return a
    harmless = b.is_data and not b.varying and is_finite(b)
    return a * b if a.low > 0 or a.high < 0 or harmless else None


def _pow(a: Expr, b: Expr) -> Expr | None:
    if not b.is_data or b.varying:
        return None
    if b.value in (0, 0.5, 1):
        return data(1.0) if b.value == 0 else a if b.value == 1 else make("sqrt", a)
    if b.value in (2, 3, 4):
        return a * a if b.value == 2 else a * a * a if b.value == 3 else (a * a) * (a * a)
    return 1 / a**-b.value if b.value in (-0.5, -1, -2) else None


def _log(x: Expr) -> Expr | None:
    """The stable forms of links."""
    if x.op == "exp":
        return x.args[0]
    if x.op == "sigmoid":
        return -make("softplus", -x.args[0])
    if x.op == "ndtr":
        return make("log_ndtr", x.args[0])
    if x.op == "sub" and x.args[0].equals(1):
        return make("log1p", -x.args[1])
    if x.op in ("mul", "div") and all(a.low >= 0 for a in x.args):
        left, right = x.args
        if "exp" in (left.op, right.op):
            return make("add" if x.op == "mul" else "sub", make("log", left), make("log", right))
    return None


def _log1p(x: Expr) -> Expr | None:
    if x.op == "neg" and x.args[0].op in ("sigmoid", "ndtr", "exp"):
        return make("log", 1 - x.args[0])
    return make("softplus", x.args[0]) if x.op == "exp" else None


def _select(c: Expr, a: Expr, b: Expr) -> Expr | None:
    if a is b or c.low > 0 or c.high < 0:
        return a
    if c.equals(0):
        return b
    if a.equals(1) and b.equals(0):
        return truth(c)
    if a.op == b.op and a.op in ("sigmoid", "ndtr"):
        return make(a.op, make("select", c, a.args[0], b.args[0]))
    return None


def _logic(absorbing: bool) -> Callable[[Expr, Expr], Expr | None]:
    def rule(a: Expr, b: Expr) -> Expr | None:
        for x, other in ((a, b), (b, a)):
            if x.is_data and not x.varying:
                return data(absorbing) if bool(x.value) == absorbing else truth(other)
        return truth(a) if a is b else None

    return rule


def _extreme(a: Expr, b: Expr) -> Expr | None:
    """The lesser of two, if their ranges settle it."""
    return a if a.high <= b.low or a is b else b if b.high <= a.low else None


_RULES: dict[str, Callable[..., Expr | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "weigh": _weigh,
    "div": lambda a, b: a if b.equals(1) else None,
    "neg": lambda x: x.args[0] if x.op == "neg" else None,
    "pow": _pow,
    "log": _log,
    "log1p": _log1p,
    "select": _select,
    "and": _logic(False),
    "or": _logic(True),
    "not": lambda x: truth(x.args[0]) if x.op == "not" else None,
    "eq": lambda a, b: data(1.0) if a is b and is_finite(a) else None,
    "floor": lambda x: x if x.is_integer else None,
    "abs": lambda x: x if x.low >= 0 else None,
    "min": _extreme,
    "max": lambda a, b: None if (less := _extreme(a, b)) is None else b if less is a else a,
}
