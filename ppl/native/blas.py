"""The BLAS and LAPACK that SciPy ships, as symbols that machine code can call."""

from __future__ import annotations

import ctypes
import functools
import importlib

import llvmlite.binding as llvm

from ppl.native.library import capsule_pointer

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


@functools.cache
def scipy_symbol(library: str, name: str) -> str:
    """Link a function of "blas" or "lapack". It takes Fortran's arguments: a pointer to each."""
    capsule = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    symbol = f"ppl_{library}_{name}"
    llvm.add_symbol(symbol, capsule_pointer(capsule, _capsule_name(capsule)))
    return symbol
