"""Writes the LLVM text of one kernel: `double kernel(ptr arguments, ptr chain, i64 site)`.

No number, size or name of the model goes into the text: they are arguments, so that a kernel
serves any data of the same structure.

A value is the text that stands for it in LLVM, such as "%v12". Most methods write one instruction
and return its value. They work on `width` lanes at once, so that the same Python writes scalar and
vector code. In the other files of this folder, `w` is always the writer.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ppl.routines.abi import ChainMemory

Argument = np.ndarray | float | int
Integer = str | int  # a value, or a constant on one lane
Typed = tuple[str, str]  # a type and a value

SITE = "%site"


class Writer:
    def __init__(self) -> None:
        self.arguments: list[Argument] = []
        self.width = 1  # lanes of the values being written
        self._declarations: dict[str, None] = {}  # an ordered set
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._names_used = 0
        self._reusable: dict[str, str] = {}  # the value of each pure instruction so far
        self.state = self._chain_field("state", "ptr")
        self.adjoint = self._chain_field("adjoint", "ptr")
        self.rng = self._chain_field("rng", "i64")

    def _chain_field(self, name: str, kind: str) -> str:
        place = self.offset("%chain", ChainMemory.fields[name].position)
        return self.instruction(f"load {kind}, ptr {place}")

    def finish(self, result: str) -> str:
        """The whole text."""
        head = f"define double @kernel(ptr %arguments, ptr %chain, i64 {SITE}) nounwind {{"
        body = [*self._allocations, *self._lines, f"ret double {result}"]
        return "\n".join([*self._declarations, head, *body, "}"])

    # Instructions

    def _new_name(self, prefix: str = "%v") -> str:
        self._names_used += 1
        return f"{prefix}{self._names_used}"

    def instruction(self, text: str) -> str:
        name = self._new_name()
        self._lines.append(f"{name} = {text}")
        return name

    def _pure(self, text: str) -> str:
        """An instruction without effects, which is not repeated where its value is at hand."""
        if text not in self._reusable:
            self._reusable[text] = self.instruction(text)
        return self._reusable[text]

    # Lanes

    def _type(self, element: str = "double") -> str:
        return element if self.width == 1 else f"<{self.width} x {element}>"

    @contextmanager
    def lanes(self, width: int) -> Iterator[None]:
        before = self.width
        self.width = width
        yield
        self.width = before

    def splat(self, scalar: str, element: str = "double") -> str:
        """The same on every lane."""
        if self.width == 1:
            return scalar
        kind = self._type(element)
        first = self._pure(f"insertelement {kind} poison, {element} {scalar}, i32 0")
        return self._pure(
            f"shufflevector {kind} {first}, {kind} poison, {self._type('i32')} zeroinitializer"
        )

    def lane(self, vector: str, lane: Integer, element: str = "double") -> str:
        if self.width == 1:
            return vector
        return self._pure(f"extractelement {self._type(element)} {vector}, i64 {lane}")

    def pack(self, scalars: Sequence[str]) -> str:
        """A vector with one of these on each lane."""
        if self.width == 1:
            return scalars[0]
        kind = self._type()
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            vector = self._pure(f"insertelement {kind} {vector}, double {scalar}, i32 {lane}")
        return vector

    def first_lanes(self, count: str) -> str:
        """A mask that holds on the first `count` lanes of a vector."""
        numbers = ", ".join(f"i64 {lane}" for lane in range(self.width))
        return self.int_op("icmp slt", f"<{numbers}>", self.splat(count, "i64"))

    def counting_after(self, number: str) -> str:
        """The vector of doubles number + 1, number + 2, ..."""
        steps = ", ".join(f"double {lane + 1}.0" for lane in range(self.width))
        return self.add(self.splat(number), f"<{steps}>")

    def sum_of_lanes(self, vector: str) -> str:
        if self.width == 1:
            return vector
        arguments = [("double", "-0.0"), (self._type(), vector)]
        name = f"llvm.vector.reduce.fadd.v{self.width}f64"
        return self._pure(f"call reassoc {self._callee(name, arguments)}")

    # Constants and arguments

    def double(self, value: float) -> str:
        (bits,) = struct.unpack("Q", struct.pack("d", value))
        return f"0x{bits:016X}" if self.width == 1 else f"splat (double 0x{bits:016X})"

    def integer(self, value: int) -> str:
        return str(value) if self.width == 1 else f"splat (i64 {value})"

    def true(self) -> str:
        return "true" if self.width == 1 else "splat (i1 true)"

    def argument(self, argument: Argument) -> str:
        """Load an array's address, a double or an integer that is passed at run time."""
        if isinstance(argument, np.ndarray):
            kind = "ptr"
        elif isinstance(argument, float):
            kind = "double"
        else:
            kind = "i64"
        self.arguments.append(argument)
        position = len(self.arguments)  # word 0 is the address of the code
        return self.instruction(f"load {kind}, ptr {self.offset('%arguments', position)}")

    # Memory, which is all in 8-byte words

    def offset(self, pointer: str, index: Integer) -> str:
        return self._pure(f"getelementptr double, ptr {pointer}, i64 {index}")

    def load(self, pointer: str, index: Integer = 0, element: str = "double") -> str:
        place = self.offset(pointer, index)
        return self.instruction(f"load {self._type(element)}, ptr {place}, align 8")

    def load_lanes(self, pointer: str, index: Integer, mask: str) -> str:
        """Zero on the other lanes, whose memory is not touched."""
        kind = self._type()
        arguments = [
            ("ptr", self.offset(pointer, index)),
            ("i32", "8"),  # the alignment
            (self._type("i1"), mask),
            (kind, "zeroinitializer"),
        ]
        return self.instruction(
            f"call {self._callee(f'llvm.masked.load.v{self.width}f64.p0', arguments, kind)}"
        )

    def prefetch(self, pointer: str, index: Integer) -> None:
        """Ask for memory that is soon to be read. Any address is safe."""
        for_reading, into_every_cache, as_data = ("i32", "0"), ("i32", "3"), ("i32", "1")
        place = ("ptr", self.offset(pointer, index))
        self.call_procedure("llvm.prefetch.p0", [place, for_reading, into_every_cache, as_data])

    def store(self, value: str, pointer: str, index: Integer = 0, element: str = "double") -> None:
        place = self.offset(pointer, index)
        self._lines.append(f"store {self._type(element)} {value}, ptr {place}, align 8")

    def increase(self, pointer: str, amount: str, index: Integer = 0) -> None:
        self.store(self.add(self.load(pointer, index), amount), pointer, index)

    def clear(self, pointer: str, byte_count: str) -> None:
        arguments = [("ptr", pointer), ("i8", "0"), ("i64", byte_count), ("i1", "false")]
        self.call_procedure("llvm.memset.p0.i64", arguments)

    def variable(self, initial: str, element: str = "double") -> str:
        """A pointer to a new local variable."""
        name = self._new_name()
        self._allocations.append(f"{name} = alloca {self._type(element)}")
        self.store(initial, name, 0, element)
        return name

    # Arithmetic. `contract` lets LLVM fuse a product with a sum.

    def add(self, a: str, b: str) -> str:
        return self._pure(f"fadd contract {self._type()} {a}, {b}")

    def sub(self, a: str, b: str) -> str:
        return self._pure(f"fsub contract {self._type()} {a}, {b}")

    def unfused_sub(self, a: str, b: str) -> str:
        return self._pure(f"fsub {self._type()} {a}, {b}")

    def mul(self, a: str, b: str) -> str:
        return self._pure(f"fmul contract {self._type()} {a}, {b}")

    def div(self, a: str, b: str) -> str:
        return self._pure(f"fdiv {self._type()} {a}, {b}")

    def neg(self, x: str) -> str:
        return self._pure(f"fneg {self._type()} {x}")

    def compare(self, predicate: str, a: str, b: str) -> str:
        """A predicate that starts with o, such as olt, is false of NaN; one with u is true."""
        return self._pure(f"fcmp {predicate} {self._type()} {a}, {b}")

    def select(self, mask: str, a: str, b: str, element: str = "double") -> str:
        kind = self._type(element)
        return self._pure(f"select {self._type('i1')} {mask}, {kind} {a}, {kind} {b}")

    def int_op(self, op: str, a: Integer, b: Integer) -> str:
        return self._pure(f"{op} {self._type('i64')} {a}, {b}")

    def least(self, a: Integer, b: Integer) -> str:
        return self.select(self.int_op("icmp slt", a, b), str(a), str(b), "i64")

    def mask_op(self, op: str, a: str, b: str) -> str:
        return self._pure(f"{op} {self._type('i1')} {a}, {b}")

    def to_integer(self, x: str) -> str:
        return self._cast("fptosi", x, "double", "i64")

    def to_double(self, n: str) -> str:
        return self._cast("sitofp", n, "i64", "double")

    def to_bits(self, x: str) -> str:
        return self._cast("bitcast", x, "double", "i64")

    def from_bits(self, bits: str) -> str:
        return self._cast("bitcast", bits, "i64", "double")

    def _cast(self, op: str, value: str, source: str, result: str) -> str:
        return self._pure(f"{op} {self._type(source)} {value} to {self._type(result)}")

    # Calls

    def _callee(self, name: str, arguments: Sequence[Typed], result: str = "double") -> str:
        """Declare a function, and return what follows the word `call`."""
        kinds = ", ".join(kind for kind, _ in arguments)
        self._declarations[f"declare {result} @{name}({kinds})"] = None
        values = ", ".join(f"{kind} {value}" for kind, value in arguments)
        return f"{result} @{name}({values})"

    def call(self, name: str, arguments: Sequence[Typed]) -> str:
        """Call a function that has effects and returns a double."""
        return self.instruction(f"call {self._callee(name, arguments)}")

    def call_procedure(self, name: str, arguments: Sequence[Typed]) -> None:
        """Call a function that returns nothing."""
        self._lines.append(f"call {self._callee(name, arguments, 'void')}")

    def intrinsic(self, name: str, *values: str) -> str:
        """One of LLVM's own functions of doubles, which take vectors."""
        suffix = "f64" if self.width == 1 else f"v{self.width}f64"
        kind = self._type()
        arguments = [(kind, value) for value in values]
        return self._pure(f"call {self._callee(f'llvm.{name}.{suffix}', arguments, kind)}")

    def each_lane(self, name: str, *values: str) -> str:
        """Call a pure scalar function on every lane."""
        results = []
        for lane in range(self.width):
            arguments = [("double", self.lane(value, lane)) for value in values]
            results.append(self._pure(f"call {self._callee(name, arguments)}"))
        return self.pack(results)

    # Control

    @contextmanager
    def _block(self, label: str, then: str) -> Iterator[None]:
        """A block that may be skipped, so that nothing after it can reuse its values."""
        outside = self._reusable
        self._reusable = dict(outside)
        self._lines.append(f"{label}:")
        yield
        self._lines.append(f"br label %{then}")
        self._reusable = outside

    @contextmanager
    def loop(self, start: Integer, end: Integer, step: int = 1) -> Iterator[str]:
        """for i in range(start, end, step), for a positive step."""
        head, body, done = (self._new_name("b") for _ in range(3))
        with self.lanes(1):
            counter = self.variable(str(start), "i64")
            self._lines += [f"br label %{head}", f"{head}:"]
            i = self.load(counter, 0, "i64")
            self.store(self.int_op("add", i, step), counter, 0, "i64")
            goes_on = self.int_op("icmp slt", i, end)
            self._lines.append(f"br i1 {goes_on}, label %{body}, label %{done}")
        with self._block(body, head):
            yield i
        self._lines.append(f"{done}:")

    @contextmanager
    def only_if(self, mask: str) -> Iterator[None]:
        """What is written within runs only if a mask of one lane is true."""
        body, done = self._new_name("b"), self._new_name("b")
        self._lines.append(f"br i1 {mask}, label %{body}, label %{done}")
        with self._block(body, done):
            yield
        self._lines.append(f"{done}:")

    def cases(self, pointer: str, index: str, count: int) -> Iterator[int]:
        """Yield 0 to count - 1. What is written after each runs only if pointer[index] is that."""
        labels = [self._new_name("b") for _ in range(count)]
        done = self._new_name("b")
        chosen = self.load(pointer, index, "i64")
        jumps = " ".join(f"i64 {case}, label %{label}" for case, label in enumerate(labels))
        self._lines.append(f"switch i64 {chosen}, label %{done} [{jumps}]")
        for case, label in enumerate(labels):
            with self._block(label, done):
                yield case
        self._lines.append(f"{done}:")
