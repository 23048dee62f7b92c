"""Compiles routines with Numba into an object file that needs nothing of Numba to run."""

from __future__ import annotations

import functools
import sys
import types as python_types
from collections.abc import Callable, Mapping
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ppl.native import jit
from ppl.native.blas import scipy_symbol
from ppl.native.numba_types import WORD, numba_type
from ppl.routines import abi

Routine = Callable[..., Any]

# LLVM's type for each annotation that is not a pointer.
_SCALARS = {"float": "double", "int": "i64", "Callee": "i64", "bool": "i8", "None": "void"}

# The type of each number that Fortran takes by reference.
_FORTRAN = {"float": types.float64, "int": types.int32, "Letter": types.uint8}
_FORTRAN_INT = ir.IntType(32)


def _signature(function: Routine) -> Any:
    annotations = function.__annotations__.values()
    *parameters, result = (numba_type(kind, function.__globals__) for kind in annotations)
    return result(*parameters)


# The primitives of `routines.abi`. Each returns its signature, and a function that writes its code.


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

    return _signature(abi.call), emit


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

    return _signature(abi.run), emit


@intrinsic
def _fortran_int(typing: Any, pointer: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = builder.bitcast(args[0], _FORTRAN_INT.as_pointer())
        return builder.sext(builder.load(builder.gep(integers, [args[1]])), WORD)

    return _signature(abi.fortran_int), emit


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


_INTRINSICS: dict[Routine, Any] = {
    abi.at: _at,
    abi.stack_doubles: _stack_doubles,
    abi.lanes_add_multiple: _on_lanes(_add_multiple),
    abi.lanes_max_plus: _on_lanes(_max_plus),
    abi.fortran_int: _fortran_int,
    abi.call: _call,
    abi.run: _run,
}


@functools.cache
def _jitted(function: Routine) -> Any:
    """The function under Numba, seeing compiled versions of all that it calls."""
    if function in _INTRINSICS:
        return _INTRINSICS[function]
    if hasattr(function, "fortran_library"):
        return _fortran_call(function)
    if function.__module__ == abi.__name__:  # one of NumPy's variates
        return types.ExternalFunction(function.__name__, _signature(function))

    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(scope.get(name), python_types.FunctionType):
            scope[name] = _jitted(scope[name])
    in_scope = python_types.FunctionType(function.__code__, scope, function.__name__)

    is_inlined = hasattr(function, "inlined")
    is_strict = getattr(sys.modules[function.__module__], "STRICT_ARITHMETIC", False)
    njit: Any = numba.njit  # its stubs leave out the options that drop the Python wrappers
    return njit(
        None if is_inlined else _signature(function),
        error_model="numpy",  # dividing by zero gives infinity or NaN
        # Sums may be reordered so that they vectorise; infinities and NaN keep their meaning.
        fastmath=False if is_strict else {"reassoc", "contract"},
        inline="always" if is_inlined else "never",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,  # no allocation, so none of Numba's runtime is needed
    )(in_scope)


def _c_entry(symbol: str, function: Routine, mangled_name: str) -> str:
    """A C entry point. Numba's own convention returns a status, and the result by pointer."""
    *kinds, result = (_SCALARS.get(kind, "ptr") for kind in function.__annotations__.values())
    parameters = [f"{kind} %a{number}" for number, kind in enumerate(kinds)]
    if result == "void":
        ending = "ret void"
    else:
        ending = f"%value = load {result}, ptr %result\nret {result} %value"
    return f"""
        declare i32 @"{mangled_name}"({", ".join(["ptr", "ptr", *kinds])})
        define {result} @{symbol}({", ".join(parameters)}) {{
            %result = alloca i64
            %error = alloca ptr
            call i32 @"{mangled_name}"({", ".join(["ptr %result", "ptr %error", *parameters])})
            {ending}
        }}"""


def compile_routines(exported: Mapping[str, Routine]) -> bytes:
    """An object file that defines these symbols and no others."""
    entries = []
    bodies = []
    for symbol, function in exported.items():
        (compiled,) = _jitted(function).overloads.values()
        entries.append(_c_entry(symbol, function, compiled.fndesc.mangled_name))
        bodies.append(compiled.library.get_llvm_str())

    machine = jit.target_machine()
    module = jit.parse("".join(entries))
    module.data_layout = str(machine.target_data)
    for body in map(jit.parse, bodies):
        for helper in body.functions:
            if not helper.is_declaration:
                helper.linkage = "linkonce_odr"  # two routines may each bring a copy of it
        module.link_in(body)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exported:
            value.linkage = "internal"
    return machine.emit_object(module)
