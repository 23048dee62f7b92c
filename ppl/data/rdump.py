"""R dumps (`x <- c(1, 2)`) and WinBUGS lists (`list(x = c(1, 2))`).

R fills an array by columns and WinBUGS by rows, with nearly the same words.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput

from ppl.data.cell_text import SECONDS_A_DAY, as_text
from ppl.data.dataset import Dataset
from ppl.data.labels import Labels
from ppl.data.python_values import MAX_DIMENSIONS, MAX_IMPLIED_CELLS, axis_names, supply
from ppl.data.supplied import Supplied
from ppl.errors import DataError, Source, Span

Fields = list[tuple[str, Any]]  # an R list, or a call's arguments; "" where there is no name

_CONSTANTS = {"TRUE": True, "T": True, "FALSE": False, "F": False} | dict.fromkeys(
    ["NA", "NaN", "NA_integer_", "NA_real_", "NA_character_"], math.nan
)
_PARAMETERS = {
    "as.integer": ("x",),
    "as.numeric": ("x",),
    "as.double": ("x",),
    "integer": ("length",),
    "numeric": ("length",),
    "double": ("length",),
    "rep": ("x", "times"),
    "matrix": ("data", "nrow", "ncol", "byrow", "dimnames"),
    "array": ("data", "dim", "dimnames"),
}
_PLAIN_VALUES = "a data file holds plain values; compute them in R and write them with dump()"


@dataclass(frozen=True)
class _Frame:
    columns: Fields
    row_names: Supplied | None


Value = np.ndarray | Supplied | Fields | _Frame  # an array with names or levels is Supplied


class _Invalid(Exception):
    """A fault in the value being read, to which the caller adds the place."""


@cache
def _parser() -> Lark:
    grammar = files("ppl.grammar").joinpath("rdump.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", propagate_positions=True)


def read_dump(text: str, origin: str) -> Dataset:
    source = Source(origin, text)
    try:
        statements: list[Any] = _parser().parse(text).children
        winbugs = any(statement.data == "call" for statement in statements)
        parts = list(_DumpReader(source, winbugs).datasets(statements))
    except UnexpectedInput as fault:
        ended = getattr(getattr(fault, "token", None), "type", "") == "$END"
        start = fault.pos_in_stream or 0
        raise DataError(
            "the data end too soon" if ended else "this is not R dump or WinBUGS data",
            Span(source, start, start + 1),
            hint="check the commas and brackets; data look like x <- c(1, 2) or list(x = c(1, 2))",
        ) from None
    except RecursionError:
        raise DataError(f"{origin} is nested too deeply to read") from None
    if not statements:
        raise DataError(f"{origin} is empty", hint="R data look like x <- c(1, 2)")
    return replace(Dataset.joining(parts), winbugs=winbugs)


@dataclass
class _DumpReader:
    """Turns the syntax tree into arrays, and R lists into fields."""

    source: Source
    winbugs: bool
    in_list: bool = False

    def datasets(self, statements: list[Tree[Any]]) -> Iterator[Dataset]:
        if self.winbugs and len(statements) > 1:
            raise self.error(
                "WinBUGS data are one list(...), with nothing beside it",
                statements[1],
                "put more data, or initial values, in a file of their own",
            )
        for statement in statements:
            name: Any
            name, node = ("", statement) if self.winbugs else statement.children
            value = self.value(node)
            for key, item in value if isinstance(value, list) else [(_unquoted(name), value)]:
                if not key and not isinstance(item, _Frame):
                    raise self.error("a value here has no name", node, "write name = value")
                yield self.dataset(key, item)

    def dataset(self, name: str, value: Value) -> Dataset:
        if isinstance(value, _Frame):
            origin = f"{self.source.name}, {name}" if name else self.source.name
            names = (value.row_names,)
            columns = [(key, _plain(item)) for key, item in value.columns]
            return Dataset.of_table(columns, origin, lambda x: _as_column(x, names))
        return Dataset.of_values([(name, _plain(value))], self.source.name)

    def error(self, message: str, node: Tree[Any], hint: str | None = None) -> DataError:
        span = Span(self.source, node.meta.start_pos, node.meta.end_pos)
        return DataError(message, span, hint=hint)

    def value(self, node: Any) -> Value:
        first = node.children[0]
        try:
            match node.data:
                case "numbers":
                    return _numbers(first[2:-1])
                case "number":
                    return _numbers("".join(first.split())).reshape(())
                case "string":
                    return np.array(_unquoted(first), object)
                case "constant" if first == "NULL":
                    return np.zeros(0)
                case "constant" if first in _CONSTANTS:
                    return np.array(_CONSTANTS[first])
                case "constant":
                    raise _Invalid(f"`{first}` is not a value", _PLAIN_VALUES)
                case "span":
                    return _span(*(_whole(self.value(end)) for end in node.children))
                case _:
                    return self.call(str(first), node.children[1:])
        except _Invalid as fault:
            raise self.error(fault.args[0], node, *fault.args[1:]) from None

    def call(self, function: str, nodes: list[Any]) -> Value:
        if function not in {"list", "c", "structure", *_PARAMETERS}:
            raise _Invalid(f"the R function `{function}` is not supported", _PLAIN_VALUES)
        if function != "list" and len(nodes) > 1 and None in nodes:
            raise _Invalid("a value is left out between commas", "write NA for a missing value")
        inner = replace(self, in_list=self.in_list or function == "list")
        pairs = (node.children for node in nodes if node is not None)
        arguments = [(_unquoted(name or ""), inner.value(value)) for name, value in pairs]
        if function == "list":
            return arguments
        if function == "c":
            vector = _concatenate([_array(value).ravel("F") for _, value in arguments])
            names = [name for name, _ in arguments]
            named = any(names) and len(names) == len(vector)
            return self.labelled(vector, [np.array(names, object)]) if named else vector
        if function == "structure":
            return self.structure(dict(arguments))
        given = _bind(function, arguments)
        return self.labelled(_build(function, given), _dimnames(given.get("dimnames")))

    def labelled(
        self, array: np.ndarray, names: list[np.ndarray], levels: Labels | None = None
    ) -> np.ndarray | Supplied:
        """An array with its levels and the names along its axes, where NULL stands for none."""
        if not array.ndim or (not names and levels is None):
            return array
        if names and [x.size or n for x, n in zip(names, array.shape)] != list(array.shape):
            raise _Invalid("the names are not as many as the values")
        axes = tuple(axis_names(x.ravel() if x.size else None, self.source.name) for x in names)
        found = supply("", array, self.source.name)
        assert isinstance(found, Supplied)
        return replace(found, names=axes, levels=levels)

    def structure(self, fields: dict[str, Any]) -> Value:
        content = fields.get(".Data", fields.get(""))
        classes = _array(fields.get("class", np.zeros(0))).ravel().tolist()
        names = fields.get("names", fields.get(".Names"))
        if isinstance(content, list):
            if names is not None:  # where older versions of R put them
                keys = map(as_text, _array(names).ravel())
                content = [(key, item) for key, (_, item) in zip(keys, content)]
            if "data.frame" not in classes:
                return content
            rows = _array(fields.get("row.names", np.zeros(0))).ravel()
            return _Frame(content, axis_names(rows, self.source.name))
        along = _dimnames(fields.get("dimnames", fields.get(".Dimnames")))
        if names is not None:
            along = [_array(names)]
        elif isinstance(content, Supplied) and not along and not {"dim", ".Dim"} & fields.keys():
            along = [np.zeros(0) if x is None else x.cells for x in content.names]
        content, levels = _array(content), None
        if "POSIXct" in classes:  # a Date is in days already
            content = _numeric(content) / SECONDS_A_DAY
        if (given := fields.get("levels", fields.get(".Label"))) is not None:
            texts = [as_text(level) for level in _array(given).ravel().tolist()]
            content = _factor(content, texts)
            levels = Labels.levels(texts, "ordered" in classes, f"a factor in {self.source.name}")
        if (dimensions := fields.get(".Dim", fields.get("dim"))) is None:
            return self.labelled(content, along, levels)
        array = _reshape(content, _shape(dimensions), by_rows=self.winbugs)
        if self.in_list and self.winbugs != (".Data" in fields) and array.squeeze().ndim > 1:
            raise _Invalid(
                "this array may run by rows, as in WinBUGS, or by columns, as in R",
                "for rows write list(x = structure(.Data = c(...), .Dim = c(...))); "
                "for columns write x <- structure(c(...), .Dim = c(...))",
            )
        return self.labelled(array, along, levels)


def _plain(value: Value) -> Any:
    """A list within a list is no array, which is reported only if the model uses it."""
    return {} if isinstance(value, list | _Frame) else value


def _as_column(column: Supplied, names: tuple[Supplied | None]) -> Supplied:
    """R writes a column of one row as a bare value, and default row names as c(NA, -n)."""
    column = replace(column, stored=np.atleast_1d(column.cells))
    own = names[0]
    named = (
        own is not None and own.shape == column.shape[:1] and own.labels()[0].min(initial=0) >= 0
    )
    return replace(column, names=(*names, *column.names[1:])) if named else column


def _dimnames(value: Any) -> list[np.ndarray]:
    return [_array(names) for _, names in value] if isinstance(value, list) else []


def _unquoted(name: Token | str) -> str:
    return re.sub(r"\\([\\\"'])", r"\1", name[1:-1]) if name[:1] in {*"\"'`"} else str(name)


def _numbers(text: str) -> np.ndarray:
    items = text.replace("L", "").replace("NA", "nan").split(",") if text.strip() else []
    values = np.empty(len(items))
    for i, item in enumerate(items):
        try:
            values[i] = float(item)
        except ValueError:
            found = f"`{' '.join(item.split())}`" if item.strip() else "empty"
            hint = "put one comma between values, and write NA for a missing one"
            raise _Invalid(f"value {i + 1} is {found}, which is not a number", hint) from None
    return values


def _array(value: Any) -> np.ndarray:
    if isinstance(value, Supplied):
        return value.cells
    if not isinstance(value, np.ndarray):
        raise _Invalid("a vector is needed here, such as c(1, 2)")
    return value


def _numeric(value: Any) -> np.ndarray:
    if _array(value).dtype == object:
        raise _Invalid("numbers are needed here, not text")
    return np.asarray(_array(value), float)


def _whole(value: Any) -> int:
    numbers = _numeric(value)
    if numbers.size != 1 or not numbers.item().is_integer() or abs(numbers.item()) > 2**53:
        raise _Invalid("one whole number is needed here")
    return int(numbers.item())


def _size(count: int) -> int:
    if not 0 <= count <= MAX_IMPLIED_CELLS:
        raise _Invalid(f"a size must be from 0 to {MAX_IMPLIED_CELLS}, not {count}")
    return count


def _shape(dimensions: Any) -> tuple[int, ...]:
    sizes = _numeric(dimensions).ravel()
    if not 1 <= len(sizes) <= MAX_DIMENSIONS:
        raise _Invalid(f"an array has from 1 to {MAX_DIMENSIONS} dimensions")
    shape = tuple(_size(_whole(np.array(size))) for size in sizes)
    _size(math.prod(max(size, 1) for size in shape))
    return shape


def _span(first: int, last: int) -> np.ndarray:
    return first + np.arange(_size(abs(last - first) + 1)) * (1 if last >= first else -1)


def _concatenate(parts: list[np.ndarray]) -> np.ndarray:
    if any(part.dtype in (bool, object) for part in parts):  # NA must not turn TRUE into 1
        return np.array([None if x != x else x for part in parts for x in part.tolist()], object)
    return np.concatenate(parts) if parts else np.zeros(0)


def _factor(codes: np.ndarray, levels: list[str]) -> np.ndarray:
    codes = _numeric(codes).ravel()
    if not np.isin(codes[~np.isnan(codes)], np.arange(1, len(levels) + 1)).all():
        raise _Invalid("this factor has a code that is not one of its levels")
    return np.array(["", *levels], object)[np.nan_to_num(codes).astype(int)]


def _reshape(values: np.ndarray, shape: tuple[int, ...], by_rows: bool) -> np.ndarray:
    if values.size != math.prod(shape):
        size = " by ".join(map(str, shape))
        raise _Invalid(f"an array of {size} needs {math.prod(shape)} values, not {values.size}")
    return values.ravel("F").reshape(shape, order="C" if by_rows else "F")


def _bind(function: str, arguments: Fields) -> dict[str, Any]:
    """Match arguments to parameters as R does: by name first, then by position."""
    parameters = _PARAMETERS[function]
    bound = {name: value for name, value in arguments if name}
    free = [name for name in parameters if name not in bound]
    bound.update(zip(free, (value for name, value in arguments if not name)))
    if len(bound) < len(arguments) or not bound.keys() <= {*parameters}:
        raise _Invalid(f"`{function}` is read with {', '.join(parameters)} only", _PLAIN_VALUES)
    return bound


def _build(function: str, given: dict[str, Any]) -> np.ndarray:
    if function == "as.integer":
        return np.asarray(np.trunc(_numeric(given.get("x"))))
    if function.startswith("as."):
        return _numeric(given.get("x"))
    if "length" in _PARAMETERS[function]:
        return np.zeros(_size(_whole(given.get("length", np.array(0)))))
    if function == "rep":
        values, times = _array(given.get("x")).ravel("F"), _size(_whole(given.get("times")))
        _size(values.size * times)
        return np.tile(values, times)
    values = _array(given.get("data"))
    if function == "array":
        shape = _shape(given.get("dim"))
    else:
        rows, columns = (_whole(given[x]) if x in given else None for x in ("nrow", "ncol"))
        rows = values.size // (columns or 1) if rows is None else rows
        columns = values.size // (rows or 1) if columns is None else columns
        shape = _shape(np.array([rows, columns]))
    if values.size == 1:
        values = np.tile(values.ravel(), math.prod(shape))
    return _reshape(values, shape, by_rows="byrow" in given and bool(_whole(given["byrow"])))
