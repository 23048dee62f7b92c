"""LLVM text to machine code, through the on-disk cache."""

from __future__ import annotations

import functools
import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

from ppl import cache

LOCK = threading.RLock()  # LLVM's global context serves one thread at a time
_clock = threading.local()


def seconds_compiling() -> float:
    """All the time that this thread has spent making and loading code."""
    return getattr(_clock, "total", 0.0)


@contextmanager
def compiling() -> Iterator[None]:
    before, start = seconds_compiling(), time.perf_counter()
    try:
        yield
    finally:
        _clock.total = before + time.perf_counter() - start


@functools.cache
def _host() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def vector_width() -> int:
    return 8 if "+avx512f" in _host()[1] else 4


def target_machine(level: int = 2) -> llvm.TargetMachine:
    cpu, features = _host()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, features, level, codemodel="jitdefault", jit=True)


def parse(text: str) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text)
    module.triple = llvm.get_process_triple()
    return module


class Code:
    """A loaded object file. Its memory is freed with it."""

    def __init__(self, identity: str, build: Callable[[], bytes]) -> None:
        stamp = repr((identity, _host(), llvm.llvm_version_info))
        name = "code-" + hashlib.sha256(stamp.encode()).hexdigest()[:40]
        with LOCK:
            machine_code = cache.read(name)
            if machine_code is None:
                machine_code = build()
                cache.write(name, machine_code)
            self._engine = llvm.create_mcjit_compiler(parse(""), target_machine())
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with LOCK:
            return self._engine.get_function_address(name)


@functools.lru_cache(maxsize=256)
def load_kernel(text: str) -> Code:
    def build() -> bytes:
        module, machine = parse(text), target_machine(1)
        module.data_layout = str(machine.target_data)
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # the emitter has already hoisted, shared and vectorised
        passes.run(
            module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
        )
        return machine.emit_object(module)

    return Code(text, build)
