"""The machine code of `ppl.routines`. Numba makes it once; later runs load it without Numba."""

from __future__ import annotations

import ctypes
import functools
import logging
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

import llvmlite.binding as llvm
import numpy as np
import numpy.ma  # NumPy would load these two lazily, in the middle of a run
import numpy.random

from ppl.native import jit
from ppl.routines import abi
from ppl.routines.structs import pointer

log = logging.getLogger("ppl")
_C_TYPES = {"float": ctypes.c_double, "int": ctypes.c_int64, "None": None}
Arguments = TypeVar("Arguments", bound=abi.Closure)
StepRoutine = Callable[[Arguments, abi.ChainMemory, int], float]


def symbol_of(function: Callable[..., Any]) -> str:
    return f"ppl_{function.__module__.rpartition('.')[2]}_{function.__name__}"


@functools.cache
def _link_variates() -> None:
    generator = ctypes.CDLL(np.random._generator.__file__)
    for name in vars(abi):
        if name.startswith("random_"):
            llvm.add_symbol(name, ctypes.cast(getattr(generator, name), ctypes.c_void_p).value)


def _sources(module_name: str) -> str:
    """The text of a module of routines, of those that it takes names from, and of the compiler."""
    modules = [module_name]
    compiler = "compiler.py", "numba_types.py"
    texts = [Path(__file__).with_name(name).read_text("utf-8") for name in compiler]
    for name in modules:
        texts.append(Path(sys.modules[name].__file__ or "").read_text("utf-8"))
        imported = re.findall(r"from (ppl\.routines\.\w+) import", texts[-1])
        modules += [module for module in imported if module not in modules]
    return "".join([module_name, *texts])  # the name is in the symbols


@functools.cache
def _load(module_name: str) -> jit.Code:
    members = vars(sys.modules[module_name]).values()
    exported = [f for f in members if hasattr(f, "exported") and f.__module__ == module_name]

    def build() -> bytes:
        topic = module_name.rpartition(".")[2]
        log.info("compiling the %s routines for this machine (once, after installing)", topic)
        from ppl.native.compiler import compile_routines

        return compile_routines({symbol_of(function): function for function in exported})

    _link_variates()
    code = jit.Code(_sources(module_name), build)
    for function in exported:
        llvm.add_symbol(symbol_of(function), code.address(symbol_of(function)))
    return code


@functools.cache
def address_of(function: Callable[..., Any]) -> int:
    with jit.LOCK, jit.compiling():
        return _load(function.__module__).address(symbol_of(function))


@functools.cache
def native(function: Callable[..., Any]) -> Callable[..., Any]:
    """A routine's machine code, to call with numbers, arrays and structs. It releases the GIL."""
    *takes, gives = (
        _C_TYPES.get(kind, ctypes.c_void_p) for kind in function.__annotations__.values()
    )
    entry = ctypes.CFUNCTYPE(gives, *takes)(address_of(function))  # type: ignore[arg-type]

    def invoke(*arguments: Any) -> Any:
        return entry(*map(_by_address, arguments))

    return invoke


def _by_address(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return pointer(argument)
    return getattr(argument, "address", argument)


class Handle:
    """The argument block of a kernel or a step: its code's address, then integers and pointers."""

    def __init__(self, code: int, *items: Any) -> None:
        self.items = [
            np.ascontiguousarray(item, float if item.dtype.kind == "f" else np.int64)
            if isinstance(item, np.ndarray)
            else item
            for item in items
        ]
        self.words = np.array([code, *map(_word, self.items)], np.int64)
        self.address = pointer(self.words)
        self._entry = _ENTRY(code) if code else None

    def __call__(self, chain: Any, site: int = 0) -> float:
        assert self._entry is not None
        return self._entry(self.address, chain.address, site)


_ENTRY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


def _word(item: Any) -> int:
    if isinstance(item, np.ndarray):
        return pointer(item)
    if isinstance(item, float):
        return int(np.float64(item).view(np.int64))
    return 0 if item is None else int(_by_address(item))


class BoundStep(Generic[Arguments]):
    """A routine of the form f(closure, chain, site), with its closure."""

    def __init__(self, function: StepRoutine[Arguments], closure: Arguments) -> None:
        self.closure = closure
        self.address = closure.address
        closure.code = address_of(function)

    def __call__(self, chain: Chain, site: int = 0) -> float:
        return _ENTRY(self.closure.code)(self.address, chain.address, site)


class Chain:
    """The cells, adjoints and random stream that one thread works on."""

    def __init__(self, state: np.ndarray, seed: np.random.SeedSequence) -> None:
        self.state, self.adjoint = np.zeros(len(state)), np.zeros(len(state))
        np.copyto(self.state, state, where=state != 0)  # pages that stay untouched cost no memory
        self.rng = np.random.Generator(np.random.SFC64(seed))
        self.stream = _capsule_pointer(self.rng.bit_generator.capsule, b"BitGenerator")
        self.memory = abi.ChainMemory(state=self.state, adjoint=self.adjoint, rng=self.stream)
        self.address = self.memory.address


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
