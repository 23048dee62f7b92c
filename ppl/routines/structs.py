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
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np

_REQUIRED = object()  # the default of a field that has none


def pointer(array: np.ndarray) -> int:
    """The address of an array's first element."""
    return array.__array_interface__["data"][0]


class OnePerRow(NamedTuple):
    """As the value of an array field of `Structs`: row k points to `array[k]`."""

    array: np.ndarray


class Field:
    """One word of a struct. `kind` is its annotation, as text."""

    def __init__(self, name: str, kind: str, position: int, default: Any) -> None:
        self.name = name
        self.kind = kind
        self.position = position
        self.default = default

    def __get__(self, struct: Struct | None, owner: type) -> Any:
        return self if struct is None else self.read(struct)

    def __set__(self, struct: Struct, value: Any) -> None:
        self.write(struct.words, struct.targets, value)

    def read(self, struct: Struct) -> Any:
        raise NotImplementedError

    def write(self, words: np.ndarray, targets: dict[str, Any], value: Any) -> None:
        """Into one struct's words, or a column of several. `targets` keeps alive what they point
        to."""
        raise NotImplementedError


class _IntField(Field):
    def read(self, struct: Struct) -> int:
        return struct.words.item(self.position)

    def write(self, words: np.ndarray, targets: dict[str, Any], value: Any) -> None:
        words[..., self.position] = value


class _BoolField(_IntField):
    def read(self, struct: Struct) -> bool:
        return bool(struct.words.item(self.position))


class _FloatField(Field):
    def read(self, struct: Struct) -> float:
        return struct.words.view(np.float64).item(self.position)

    def write(self, words: np.ndarray, targets: dict[str, Any], value: Any) -> None:
        words.view(np.float64)[..., self.position] = value


class _PointerField(Field):
    """To a struct, to structs or to a Callee. None is the null pointer."""

    def read(self, struct: Struct) -> Any:
        return struct.targets.get(self.name)

    def write(self, words: np.ndarray, targets: dict[str, Any], value: Any) -> None:
        words[..., self.position] = 0 if value is None else value.address
        targets[self.name] = value


class _ArrayField(_PointerField):
    """To Doubles or Ints. An array of another type, or with gaps, is copied."""

    def write(self, words: np.ndarray, targets: dict[str, Any], value: Any) -> None:
        element = np.float64 if self.kind == "Doubles" else np.int64
        if value is None:
            words[..., self.position] = 0
        elif isinstance(value, OnePerRow):
            array = np.ascontiguousarray(value.array, element)
            if words.shape[:-1] != array.shape[:1]:
                raise ValueError(f"{self.name} needs one slice for each row")
            words[:, self.position] = pointer(array) + array.strides[0] * np.arange(len(array))
            value = OnePerRow(array)
        else:
            value = np.ascontiguousarray(value, element)
            words[..., self.position] = pointer(value)
        targets[self.name] = value


_FIELD_TYPES: dict[str, type[Field]] = {
    "int": _IntField,
    "bool": _BoolField,
    "float": _FloatField,
    "Doubles": _ArrayField,
    "Ints": _ArrayField,
}


@dataclass_transform(kw_only_default=True, eq_default=False)
class Struct:
    """Subclasses declare their fields as a dataclass does, and take them by keyword."""

    fields: ClassVar[dict[str, Field]] = {}
    _required: ClassVar[set[str]]
    _default_words: ClassVar[np.ndarray]  # a new struct starts as a copy of these

    def __init_subclass__(cls) -> None:
        cls.fields = dict(cls.fields)
        for name, kind in inspect.get_annotations(cls).items():
            field_type = _FIELD_TYPES.get(kind, _PointerField)
            default = vars(cls).get(name, _REQUIRED)
            cls.fields[name] = field_type(name, kind, len(cls.fields), default)
            setattr(cls, name, cls.fields[name])

        cls._required = set()
        cls._default_words = np.zeros(len(cls.fields), np.int64)
        for name, field in cls.fields.items():
            if field.default is _REQUIRED:
                cls._required.add(name)
            elif field.default is not None:
                assert not isinstance(field, _PointerField), "a pointer can default only to None"
                field.write(cls._default_words, {}, field.default)

    def __init__(self, **values: Any) -> None:
        self.words = self._default_words.copy()
        self.targets: dict[str, Any] = {}
        self._fill(self.words, self.targets, values)

    @classmethod
    def _fill(cls, words: np.ndarray, targets: dict[str, Any], values: dict[str, Any]) -> None:
        for name, value in values.items():
            if name not in cls.fields:
                raise TypeError(f"{cls.__name__} has no field {name}")
            cls.fields[name].write(words, targets, value)
        if missing := cls._required.difference(values):
            raise TypeError(f"{cls.__name__} needs its field {min(missing)}")

    @property
    def address(self) -> int:
        return pointer(self.words)


Kind = TypeVar("Kind", bound=Struct)


class Structs(Generic[Kind]):
    """An array of structs, made by columns.

    A number may differ by row. A pointer is shared by all rows, unless it is given as `OnePerRow`.
    """

    def __init__(self, kind: type[Kind], length: int, /, **columns: Any) -> None:
        self.kind = kind
        self.words = np.empty((length, len(kind.fields)), np.int64)
        self.words[:] = kind._default_words
        self.targets: dict[str, Any] = {}
        kind._fill(self.words, self.targets, columns)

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
        for name, target in self.targets.items():
            if isinstance(target, OnePerRow):
                # By its address, since `take` may have moved the row.
                offset = struct.words[self.kind.fields[name].position] - pointer(target.array)
                struct.targets[name] = target.array[offset // max(target.array.strides[0], 1)]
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
