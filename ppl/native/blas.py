"""The BLAS and LAPACK that SciPy ships, as symbols that machine code can call."""

from __future__ import annotations

import functools
import importlib

import llvmlite.binding as llvm

from ppl.native.capsules import capsule_pointer


@functools.cache
def scipy_symbol(library: str, name: str) -> str:
    """Link a function of "blas" or "lapack". It takes Fortran's arguments: a pointer to each."""
    capsule = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    symbol = f"ppl_{library}_{name}"
    llvm.add_symbol(symbol, capsule_pointer(capsule))
    return symbol
