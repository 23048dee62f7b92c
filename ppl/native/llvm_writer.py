"""Writes the LLVM text of one kernel: `double kernel(ptr arguments, ptr chain, i64 site)`.

No number, size or name of the model goes into the text: they are arguments, so that a kernel
serves any data of the same structure.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ppl.routines.abi import ChainMemory


class Writer:
    def __init__(self) -> None:
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.arguments: list[Any] = []
        self.width = 1  # lanes of the values being written
        self._names = 0
        self._shared: dict[str, str] = {}
        self.state, self.adjoint, self.rng = (
            self.do(f"load {kind}, ptr {self.offset('%chain', slot)}")
            for kind, slot in zip(
                ("ptr", "ptr", "i64"),
                (ChainMemory.fields[name].position for name in ("state", "adjoint", "rng")),
            )
        )

    def fresh(self, prefix: str = "%v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def do(self, instruction: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """An instruction without effects, written once for each place that it dominates."""
        if instruction not in self._shared:
            self._shared[instruction] = self.do(instruction)
        return self._shared[instruction]

    def kind(self, element: str = "double") -> str:
        return element if self.width == 1 else f"<{self.width} x {element}>"

    @contextmanager
    def lanes(self, width: int) -> Iterator[None]:
        before, self.width = self.width, width
        yield
        self.width = before

    def number(self, value: float) -> str:
        bits = f"0x{struct.unpack('Q', struct.pack('d', value))[0]:016X}"
        return bits if self.width == 1 else f"splat (double {bits})"

    def whole(self, value: int) -> str:
        return str(value) if self.width == 1 else f"splat (i64 {value})"

    def splat(self, scalar: str, element: str = "double") -> str:
        if self.width == 1:
            return scalar
        kind = self.kind(element)
        first = self.pure(f"insertelement {kind} poison, {element} {scalar}, i32 0")
        return self.pure(
            f"shufflevector {kind} {first}, {kind} poison, {self.kind('i32')} zeroinitializer"
        )

    def lane(self, vector: str, lane: int, element: str = "double") -> str:
        if self.width == 1:
            return vector
        return self.pure(f"extractelement {self.kind(element)} {vector}, i32 {lane}")

    def pack(self, scalars: Sequence[str]) -> str:
        if self.width == 1:
            return scalars[0]
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            vector = self.pure(f"insertelement {self.kind()} {vector}, double {scalar}, i32 {lane}")
        return vector

    def argument(self, item: Any) -> str:
        """Load an array's address, an integer or a double that is passed at run time."""
        self.arguments.append(item)
        kind = (
            "ptr"
            if isinstance(item, np.ndarray)
            else "double"
            if isinstance(item, float)
            else "i64"
        )
        return self.do(f"load {kind}, ptr {self.offset('%arguments', len(self.arguments))}")

    def offset(self, pointer: str, index: object) -> str:
        return self.pure(f"getelementptr double, ptr {pointer}, i64 {index}")

    def load(self, pointer: str, index: object = 0, element: str = "double") -> str:
        return self.do(f"load {self.kind(element)}, ptr {self.offset(pointer, index)}, align 8")

    def store(self, value: str, pointer: str, index: object = 0, element: str = "double") -> None:
        self.lines.append(
            f"store {self.kind(element)} {value}, ptr {self.offset(pointer, index)}, align 8"
        )

    def variable(self, initial: str, element: str = "double") -> str:
        name = self.fresh()
        self.entry.append(f"{name} = alloca {self.kind(element)}")
        self.store(initial, name, 0, element)
        return name

    def increase(self, pointer: str, amount: str, index: object = 0) -> None:
        self.store(self.add(self.load(pointer, index), amount), pointer, index)

    def add(self, a: str, b: str) -> str:
        return self.pure(f"fadd contract {self.kind()} {a}, {b}")

    def sub(self, a: str, b: str) -> str:
        return self.pure(f"fsub contract {self.kind()} {a}, {b}")

    def mul(self, a: str, b: str) -> str:
        return self.pure(f"fmul contract {self.kind()} {a}, {b}")

    def div(self, a: str, b: str) -> str:
        return self.pure(f"fdiv {self.kind()} {a}, {b}")

    def neg(self, x: str) -> str:
        return self.pure(f"fneg {self.kind()} {x}")

    def compare(self, how: str, a: str, b: str) -> str:
        return self.pure(f"fcmp {how} {self.kind()} {a}, {b}")

    def select(self, mask: str, a: str, b: str, element: str = "double") -> str:
        kind = self.kind(element)
        return self.pure(f"select {self.kind('i1')} {mask}, {kind} {a}, {kind} {b}")

    def integer(self, op: str, a: object, b: object, element: str = "i64") -> str:
        return self.pure(f"{op} {self.kind(element)} {a}, {b}")

    def cast(self, how: str, value: str, source: str, result: str) -> str:
        return self.pure(f"{how} {self.kind(source)} {value} to {self.kind(result)}")

    def call(self, name: str, arguments: Sequence[tuple[str, str]], result: str = "double") -> str:
        """The instruction that calls a function, which is declared as a side effect."""
        self.declarations[
            f"declare {result} @{name}({', '.join(kind for kind, _ in arguments)})"
        ] = None
        return f"call {result} @{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})"

    def intrinsic(self, name: str, *values: str) -> str:
        suffix = "f64" if self.width == 1 else f"v{self.width}f64"
        return self.pure(
            self.call(f"llvm.{name}.{suffix}", [(self.kind(), v) for v in values], self.kind())
        )

    def each_lane(self, name: str, *values: str) -> str:
        """Call a scalar function on every lane."""
        lanes = range(self.width)
        return self.pack(
            [
                self.pure(self.call(name, [("double", self.lane(v, k)) for v in values]))
                for k in lanes
            ]
        )

    def sum_of_lanes(self, vector: str) -> str:
        if self.width == 1:
            return vector
        arguments = [("double", "-0.0"), (self.kind(), vector)]
        text = self.call(f"llvm.vector.reduce.fadd.v{self.width}f64", arguments)
        return self.pure(text.replace("call", "call reassoc", 1))

    @contextmanager
    def block(self, label: str, then: str) -> Iterator[None]:
        """A block that may be skipped, so that nothing after it can share its values."""
        outside = self._shared
        self._shared = dict(outside)
        self.lines.append(f"{label}:")
        yield
        self.lines.append(f"br label %{then}")
        self._shared = outside

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    @contextmanager
    def loop(self, start: object, end: object, step: int = 1) -> Iterator[str]:
        """for i in range(start, end, step), for a positive step."""
        head, body, done = (self.fresh("b") for _ in range(3))
        with self.lanes(1):
            counter = self.variable(str(start), "i64")
            self.lines += [f"br label %{head}", f"{head}:"]
            i = self.load(counter, 0, "i64")
            self.store(self.integer("add", i, step), counter, 0, "i64")
            self.lines.append(
                f"br i1 {self.integer('icmp slt', i, end)}, label %{body}, label %{done}"
            )
        with self.block(body, head):
            yield i
        self.label(done)

    def finish(self, result: str) -> str:
        head = "define double @kernel(ptr %arguments, ptr %chain, i64 %site) nounwind {"
        return "\n".join(
            [*self.declarations, head, *self.entry, *self.lines, f"ret double {result}", "}"]
        )
