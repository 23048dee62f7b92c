"""The primitives of `routines.abi` and the calls of `routines.lapack`, as Numba's intrinsics.

Each returns its signature, and a function that writes its code.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ppl.native.blas import scipy_symbol
from ppl.native.numba_types import WORD, StructArray, StructPointer, signature_of
from ppl.routines import abi

# The type of each number that Fortran takes by reference.
_FORTRAN = {"float": types.float64, "int": types.int32, "Letter": types.uint8}
_FORTRAN_INT = ir.IntType(32)


@intrinsic
def _at(typing: Any, pointer: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), emit


@intrinsic(prefer_literal=True)
def _stack_doubles(typing: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, ir.DoubleType(), size=signature.args[0].literal_value)

    return types.CPointer(types.float64)(count), emit


def _words_on_stack(struct: StructPointer, count: int) -> Any:
    size = count * len(struct.declared.fields)
    return lambda context, builder, signature, args: cgutils.alloca_once(builder, WORD, size=size)


@intrinsic
def _on_stack(typing: Any, kind: Any) -> Any:
    return kind.instance_type(kind), _words_on_stack(kind.instance_type, 1)


@intrinsic(prefer_literal=True)
def _structs_on_stack(typing: Any, kind: Any, count: Any) -> Any:
    struct = kind.instance_type
    return StructArray(struct)(kind, count), _words_on_stack(struct, count.literal_value)


@intrinsic
def _structs_at(typing: Any, kind: Any, words: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[1], WORD.as_pointer())

    return StructArray(kind.instance_type)(kind, words), emit


def _on_lanes(combine: Callable[[Any, Any, Any, Any], Any]) -> Any:
    """The primitive to = combine(builder, to, source, number), on vectors."""
    vector = ir.VectorType(ir.DoubleType(), abi.LANES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, source = (builder.bitcast(address, vector.as_pointer()) for address in args[:2])
        number = vector(ir.Undefined)
        for lane in range(abi.LANES):
            number = builder.insert_element(number, args[2], WORD(lane))
        old, other = builder.load(to, align=8), builder.load(source, align=8)
        builder.store(combine(builder, old, other, number), to, align=8)

    return intrinsic(lambda typing, to, source, number: (types.void(to, source, number), emit))


def _add_multiple(builder: Any, to: Any, source: Any, factor: Any) -> Any:
    return builder.fadd(to, builder.fmul(factor, source))


def _max_plus(builder: Any, to: Any, source: Any, shift: Any) -> Any:
    candidate = builder.fadd(shift, source)
    return builder.select(builder.fcmp_ordered(">", candidate, to), candidate, to)


def _call_by_address(builder: Any, address: Any, chain: Any, site: Any) -> Any:
    words = builder.inttoptr(address, chain.type)  # the first is the address of the code
    function_type = ir.FunctionType(ir.DoubleType(), [words.type, chain.type, site.type])
    code = builder.inttoptr(builder.load(words), function_type.as_pointer())
    return builder.call(code, [words, chain, site])


@intrinsic
def _call(typing: Any, callee: Any, chain: Any, site: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_by_address(builder, *args)

    return signature_of(abi.call), emit


@intrinsic
def _run(typing: Any, callee: Any, state: Any, adjoint: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, *pointers = args
        fields = abi.ChainMemory.fields
        chain = cgutils.alloca_once(builder, WORD, size=len(fields))
        for name, pointer in zip(("state", "adjoint"), pointers):
            word = builder.gep(chain, [WORD(fields[name].position)])
            builder.store(builder.ptrtoint(pointer, WORD), word)
        return _call_by_address(builder, address, chain, WORD(0))

    return signature_of(abi.run), emit


@intrinsic
def _fortran_int(typing: Any, pointer: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = builder.bitcast(args[0], _FORTRAN_INT.as_pointer())
        return builder.sext(builder.load(builder.gep(integers, [args[1]])), WORD)

    return signature_of(abi.fortran_int), emit


def _fortran_call(function: Any) -> Any:
    """A function of `routines.lapack`. If it has a result, that is its last argument, `info`."""
    symbol = scipy_symbol(function.fortran_library, function.__name__)
    *kinds, result = function.__annotations__.values()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def by_reference(value: Any, given: Any, kind: str) -> Any:
            if kind not in _FORTRAN:
                return value
            number = context.cast(builder, value, given, _FORTRAN[kind])
            return cgutils.alloca_once_value(builder, number)

        values = cgutils.unpack_tuple(builder, args[0])
        pointers = [by_reference(*each) for each in zip(values, signature.args[0], kinds)]
        info = cgutils.alloca_once_value(builder, _FORTRAN_INT(0))
        pointers += [] if result == "None" else [info]
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        callee = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        builder.call(callee, pointers)
        return builder.sext(builder.load(info), WORD)

    @intrinsic
    def call(typing: Any, *arguments: Any) -> Any:
        assert len(arguments) == len(kinds), f"{function.__name__} takes {len(kinds)} arguments"
        return types.int64(types.StarArgTuple.from_types(arguments)), emit

    return call


_INTRINSICS: dict[Callable[..., Any], Any] = {
    abi.at: _at,
    abi.stack_doubles: _stack_doubles,
    abi.on_stack: _on_stack,
    abi.structs_on_stack: _structs_on_stack,
    abi.structs_at: _structs_at,
    abi.lanes_add_multiple: _on_lanes(_add_multiple),
    abi.lanes_max_plus: _on_lanes(_max_plus),
    abi.fortran_int: _fortran_int,
    abi.call: _call,
    abi.run: _run,
}


def primitive_for(function: Any) -> Any:
    """None for a function that has a body of its own."""
    if function in _INTRINSICS:
        return _INTRINSICS[function]
    if hasattr(function, "fortran_library"):
        return _fortran_call(function)
    if function.__module__ == abi.__name__:  # one of NumPy's variates
        return types.ExternalFunction(function.__name__, signature_of(function))
    return None
