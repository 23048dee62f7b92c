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
from ppl.native.numba_types import numba_type
from ppl.routines import abi

_SCALARS = {"float": "double", "int": "i64", "Callee": "i64", "bool": "i8", "None": "void"}


def _signature(function: Callable[..., Any]) -> Any:
    annotations = function.__annotations__.values()
    *takes, gives = (numba_type(kind, function.__globals__) for kind in annotations)
    return gives(*takes)


@intrinsic
def _at(typing: Any, pointer: Any, offset: Any) -> Any:
    return pointer(pointer, types.int64), lambda context, builder, _, args: builder.gep(
        args[0], args[1:]
    )


def _reinterpreting(declared: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wanted = context.get_value_type(signature.return_type)
        cast = builder.bitcast if signature.return_type == types.float64 else builder.inttoptr
        return cast(args[0], wanted)

    return intrinsic(lambda typing, word: (_signature(declared), emit))


def _on_stack(declared: Callable[..., Any]) -> Any:
    result = _signature(declared).return_type

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_value_type(result.dtype)
        return cgutils.alloca_once(builder, element, size=signature.args[0].literal_value)

    return intrinsic(prefer_literal=True)(lambda typing, count: (result(count), emit))


@intrinsic
def _call(typing: Any, kernel: Any, chain: Any, site: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = args[1].type
        handle = builder.inttoptr(args[0], words)
        kind = ir.FunctionType(ir.DoubleType(), [words, words, args[2].type])
        return builder.call(
            builder.inttoptr(builder.load(handle), kind.as_pointer()), [handle, *args[1:]]
        )

    return _signature(abi.call), emit


def _primitive(declared: Callable[..., Any]) -> Any:
    name = declared.__name__
    if name.startswith("random_"):
        return types.ExternalFunction(name, _signature(declared))
    if name.startswith("stack_"):
        return _on_stack(declared)
    return {"at": _at, "call": _call}.get(name) or _reinterpreting(declared)


@functools.cache
def _jitted(function: Callable[..., Any]) -> Any:
    """The function under Numba, seeing compiled versions of all that it calls."""
    if function.__module__ == abi.__name__:
        return _primitive(function)
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(scope.get(name), python_types.FunctionType):
            scope[name] = _jitted(scope[name])
    # Sums may be reordered so that they vectorise; infinities and NaN keep their meaning.
    strict = getattr(sys.modules[function.__module__], "STRICT_ARITHMETIC", False)
    njit: Any = numba.njit  # its stubs leave out the options that drop the Python wrappers
    return njit(
        None if hasattr(function, "inlined") else _signature(function),
        error_model="numpy",
        fastmath=False if strict else {"reassoc", "contract"},
        inline="always" if hasattr(function, "inlined") else "never",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )(python_types.FunctionType(function.__code__, scope, function.__name__))


def _wrapper(symbol: str, function: Callable[..., Any], inner: str) -> str:
    """A C entry point. Numba's own convention returns a status, and the result by pointer."""
    *takes, gives = (_SCALARS.get(kind, "ptr") for kind in function.__annotations__.values())
    parameters = [f"{kind} %a{number}" for number, kind in enumerate(takes)]
    leave = (
        "ret void" if gives == "void" else f"%value = load {gives}, ptr %result\nret {gives} %value"
    )
    return f"""
        declare i32 @"{inner}"({", ".join(["ptr", "ptr", *takes])})
        define {gives} @{symbol}({", ".join(parameters)}) {{
            %result = alloca i64
            %error = alloca ptr
            call i32 @"{inner}"({", ".join(["ptr %result", "ptr %error", *parameters])})
            {leave}
        }}"""


def compile_routines(exported: Mapping[str, Callable[..., Any]]) -> bytes:
    results = {name: next(iter(_jitted(f).overloads.values())) for name, f in exported.items()}
    wrappers = (
        _wrapper(name, exported[name], r.fndesc.mangled_name) for name, r in results.items()
    )
    module, machine = jit.parse("".join(wrappers)), jit.target_machine()
    module.data_layout = str(machine.target_data)
    for result in results.values():
        part = jit.parse(result.library.get_llvm_str())
        for defined in (f for f in part.functions if not f.is_declaration):
            defined.linkage = "linkonce_odr"  # routines may call each other
        module.link_in(part)
    for item in (*module.functions, *module.global_variables):
        if not item.is_declaration and item.name not in exported:
            item.linkage = "internal"
    return machine.emit_object(module)
