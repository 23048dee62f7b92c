"""What a routine may use: raw pointers and a few primitives that `native.compiler` supplies.

A routine is a plain Python function over pointers, scalars and `structs`. Numba compiles each
module of them once; after that they load as machine code, without Numba. One that uses no
primitive but `at` also runs as ordinary Python.

Sums may be reordered so that they vectorise, unless the module sets STRICT_ARITHMETIC = True.
If a module of routines sets SHORT_LOOPS = True, no loop in them or in their callees is vectorised.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ppl.routines.structs import Kind, Struct, Structs

Doubles = Any  # double*
Ints = Any  # int64*
LANES = 8  # doubles that the `lanes_` primitives take at once; narrower processors take turns
Function = TypeVar("Function", bound=Callable[..., Any])


class Callee(Protocol):
    """A kernel or a step, which `call` runs: the address of its code, then of its arguments."""

    @property
    def address(self) -> int: ...


class Closure(Struct):
    """The arguments of a step, which is a routine of the form f(closure, chain, site) -> float."""

    code: int = 0  # set by `native.library.BoundStep`


class ChainMemory(Struct):
    """What one chain works on."""

    state: Doubles  # its cells
    adjoint: Doubles  # of each cell
    rng: int  # the address of its bit generator


def routine(function: Function) -> Function:
    """Export a function, so that kernels and Python can call its machine code."""
    function.exported = True  # type: ignore[attr-defined]
    return function


def inline(function: Function) -> Function:
    """Inline a helper into its callers, so that constant arguments specialise it."""
    function.inlined = True  # type: ignore[attr-defined]
    return function


def at(pointer: Any, offset: int) -> Any:
    """pointer + offset"""
    return pointer[offset:]


def primitive(*arguments: Any) -> Any:
    raise NotImplementedError("this primitive exists only in compiled routines")


def stack_doubles(count: int) -> Doubles:
    """A few doubles on the stack; `count` is a literal."""
    return primitive(count)


def on_stack(kind: type[Kind]) -> Kind:
    """A struct on the stack. No field has a value yet."""
    return primitive(kind)


def structs_on_stack(kind: type[Kind], count: int) -> Structs[Kind]:
    """Likewise a few; `count` is a literal."""
    return primitive(kind, count)


def structs_at(kind: type[Kind], words: Doubles) -> Structs[Kind]:
    """Scratch cells as an array of structs, with a cell for each field."""
    return primitive(kind, words)


def fortran_int(pointer: Doubles, index: int) -> int:
    """An element of an array of 32-bit integers, which LAPACK has written in place of doubles."""
    return primitive(pointer, index)


def lanes_add_multiple(to: Doubles, source: Doubles, factor: float) -> None:
    """to += factor * source"""
    primitive(to, source, factor)


def lanes_max_plus(to: Doubles, source: Doubles, shift: float) -> None:
    """to = max(to, shift + source), passing over NaN."""
    primitive(to, source, shift)


def call(kernel: Callee, chain: ChainMemory, site: int) -> float:
    """Run a kernel or a step.

    `site` chooses the rows of a kernel's `BySite` tables. A step of a sweep is given 1 while the
    sampler adapts, and 0 afterwards.
    """
    return primitive(kernel, chain, site)


def run(kernel: Callee, state: Doubles, adjoint: Doubles) -> float:
    """Run a kernel that draws nothing, on cells that begin at these pointers."""
    return primitive(kernel, state, adjoint)


# NumPy's C variates, drawn from the chain's bit generator.


def random_standard_uniform(rng: int) -> float:
    return primitive(rng)


def random_standard_normal(rng: int) -> float:
    return primitive(rng)


def random_standard_exponential(rng: int) -> float:
    return primitive(rng)


def random_standard_gamma(rng: int, shape: float) -> float:
    return primitive(rng, shape)


def random_vonmises(rng: int, mean: float, kappa: float) -> float:
    return primitive(rng, mean, kappa)


def random_poisson(rng: int, rate: float) -> int:
    return primitive(rng, rate)


def random_binomial(rng: int, p: float, n: int, scratch: Doubles) -> int:
    """`scratch` is where NumPy keeps the constants that it works out from p and n."""
    return primitive(rng, p, n, scratch)
