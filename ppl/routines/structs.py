"""Named records that Python fills in and routines read, laid out as C structs of 8-byte words.

    class Recorder(Closure):
        cells: Ints
        count: int

In a routine `recorder.count` is one load. In Python it reads the same word, so either side sees
what the other wrote. A field is an int, float, bool, Doubles, Ints or Callee; another struct; or
Structs of one.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, Self, TypeVar, dataclass_transform

import numpy as np

_ELEMENTS = {"Doubles": np.float64, "Ints": np.int64}


def pointer(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


class Field:
    """One word of a struct. `kind` is its annotation, as text."""

    def __init__(self, name: str, kind: str, position: int, default: Any) -> None:
        self.name = name
        self.kind = kind
        self.position = position
        self.default = default

    def __get__(self, struct: Struct | None, owner: type) -> Any:
        if struct is None:
            return self
        if self.kind == "float":
            return float(struct.words.view(np.float64)[self.position])
        if self.kind == "int":
            return int(struct.words[self.position])
        if self.kind == "bool":
            return bool(struct.words[self.position])
        return struct.targets[self.name]

    def __set__(self, struct: Struct, value: Any) -> None:
        self.write(struct.words, struct.targets, value)

    def write(self, words: np.ndarray, targets: dict[str, Any], value: Any) -> None:
        """Into one struct's words, or a column of several. `targets` keeps alive what they point
        to. None is the null pointer."""
        if self.kind == "float":
            words.view(np.float64)[..., self.position] = value
        elif self.kind in ("int", "bool"):
            words[..., self.position] = value
        elif value is None:
            targets[self.name] = None
            words[..., self.position] = 0
        elif self.kind in _ELEMENTS:
            array = targets[self.name] = np.ascontiguousarray(value, _ELEMENTS[self.kind])
            words[..., self.position] = pointer(array)
        else:
            targets[self.name] = value
            words[..., self.position] = value.address


@dataclass_transform(kw_only_default=True, eq_default=False)
class Struct:
    fields: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls) -> None:
        cls.fields = dict(cls.fields)
        for name, kind in inspect.get_annotations(cls).items():
            default = vars(cls).get(name, inspect.Parameter.empty)
            cls.fields[name] = Field(name, kind, len(cls.fields), default)
            setattr(cls, name, cls.fields[name])

    def __init__(self, **values: Any) -> None:
        self.words = np.zeros(len(self.fields), np.int64)
        self.targets: dict[str, Any] = {}
        self.fill(self.words, self.targets, values)

    @classmethod
    def fill(cls, words: np.ndarray, targets: dict[str, Any], values: dict[str, Any]) -> None:
        if unknown := values.keys() - cls.fields.keys():
            raise TypeError(f"{cls.__name__} has no field {unknown.pop()}")
        for name, field in cls.fields.items():
            value = values.get(name, field.default)
            if value is inspect.Parameter.empty:
                raise TypeError(f"{cls.__name__} needs its field {name}")
            field.write(words, targets, value)

    @property
    def address(self) -> int:
        return pointer(self.words)


Kind = TypeVar("Kind", bound=Struct)


class Structs(Generic[Kind]):
    """An array of structs, made by columns. A number may differ by row; a pointer is shared."""

    def __init__(self, kind: type[Kind], length: int, /, **columns: Any) -> None:
        self.kind = kind
        self.words = np.zeros((length, len(kind.fields)), np.int64)
        self.targets: dict[str, Any] = {}
        kind.fill(self.words, self.targets, columns)

    @property
    def address(self) -> int:
        return pointer(self.words)

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, row: int) -> Kind:
        """A view: writing a number to it changes this array."""
        struct = object.__new__(self.kind)
        struct.words = self.words[row]
        struct.targets = dict(self.targets)
        return struct

    def __iter__(self) -> Iterator[Kind]:
        return map(self.__getitem__, range(len(self)))

    def column(self, name: str) -> np.ndarray:
        """A view of a number field."""
        field = self.kind.fields[name]
        return self.words.view(np.float64 if field.kind == "float" else np.int64)[:, field.position]

    def take(self, rows: np.ndarray | slice, **changes: Any) -> Self:
        """A copy of some rows, with other values in some fields."""
        other = object.__new__(type(self))
        other.kind = self.kind
        other.words = self.words[rows].copy()
        other.targets = dict(self.targets)
        for name, value in changes.items():
            self.kind.fields[name].write(other.words, other.targets, value)
        return other
