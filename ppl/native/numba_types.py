"""The annotations of routines as Numba's types. A struct is a bare pointer to its words.

Numba's extension interface comes in pairs: one function gives the type of an operation, and
another writes its instructions.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    lower_builtin,
    lower_cast,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from ppl.routines.structs import Struct

WORD = ir.IntType(64)
PLAIN = {
    "float": types.float64,
    "int": types.int64,
    "bool": types.boolean,
    "None": types.none,
    "Doubles": types.CPointer(types.float64),
    "Ints": types.CPointer(types.int64),
    "Callee": types.int64,
}


class StructPointer(types.Type):
    """The type of a `Struct`."""

    def __init__(self, declared: type[Struct]) -> None:
        self.declared = declared
        super().__init__(f"{declared.__name__}*")

    def field_type(self, name: str) -> types.Type | None:
        if name not in self.declared.fields:
            return None
        # An inherited field names its type as the module of the base class does.
        owner = next(base for base in self.declared.__mro__ if name in vars(base))
        return numba_type(self.declared.fields[name].kind, vars(sys.modules[owner.__module__]))


class StructArray(types.Type):
    """The type of `Structs`."""

    def __init__(self, element: StructPointer) -> None:
        self.element = element
        super().__init__(f"{element.declared.__name__}[]")


def numba_type(annotation: str, scope: Mapping[str, Any]) -> types.Type:
    """`scope` holds the structs that the annotation may name."""
    if annotation in PLAIN:
        return PLAIN[annotation]
    if annotation.startswith("tuple["):
        elements = annotation.removeprefix("tuple[").removesuffix("]").split(", ")
        return types.Tuple([numba_type(element, scope) for element in elements])
    if annotation.startswith("Structs["):
        element = annotation.removeprefix("Structs[").removesuffix("]")
        return StructArray(StructPointer(scope[element]))
    return StructPointer(scope[annotation])


def signature_of(function: Callable[..., Any]) -> Any:
    annotations = function.__annotations__.values()
    *parameters, result = (numba_type(kind, function.__globals__) for kind in annotations)
    return result(*parameters)


@register_model(StructPointer)
@register_model(StructArray)
class _WordPointer(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_kind: types.Type) -> None:
        super().__init__(manager, numba_kind, WORD.as_pointer())


@lower_cast(StructPointer, StructPointer)
def _as_base(context: Any, builder: Any, given: Any, wanted: Any, words: Any) -> Any:
    """A struct begins with the fields of its base class."""
    assert issubclass(given.declared, wanted.declared), f"{given} is given for {wanted}"
    return words


# struct.field


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructPointer

    def generic_resolve(self, struct: StructPointer, name: str) -> Any:  # type: ignore[override]
        return struct.field_type(name)


def _field(context: Any, builder: Any, struct: StructPointer, words: Any, name: str) -> Any:
    """A pointer to a field, and the type in which it is stored: a bool fills its word."""
    kind = struct.field_type(name)
    stored = types.int64 if kind == types.boolean else kind
    word = builder.gep(words, [WORD(struct.declared.fields[name].position)])
    return builder.bitcast(word, context.get_value_type(stored).as_pointer()), stored


@lower_getattr_generic(StructPointer)
def _load(context: Any, builder: Any, struct: StructPointer, words: Any, name: str) -> Any:
    place, stored = _field(context, builder, struct, words, name)
    return context.cast(builder, builder.load(place), stored, struct.field_type(name))


@lower_setattr_generic(StructPointer)
def _store(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    struct, value_type = signature.args
    words, value = args
    place, stored = _field(context, builder, struct, words, name)
    builder.store(context.cast(builder, value, value_type, stored), place)


# structs[row]


@type_callable(operator.getitem)
def _element_type(context: Any) -> Any:
    return lambda array, row: array.element if isinstance(array, StructArray) else None


@lower_builtin(operator.getitem, StructArray, types.Integer)
def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    row = context.cast(builder, args[1], signature.args[1], types.int64)
    width = WORD(len(signature.return_type.declared.fields))
    return builder.gep(args[0], [builder.mul(row, width)])
