"""The methods by name. Each has a module with `run` and `explain`, imported only when used."""

from __future__ import annotations

import importlib
from enum import StrEnum
from types import ModuleType

from ppl.errors import UsageError, suggestion


class Method(StrEnum):
    """What a user may ask for. Each equals its name, as `Settings.method` holds it."""

    AUTO = "auto"
    EXACT = "exact"
    REJECTION = "rejection"
    IMPORTANCE = "importance"
    GIBBS = "gibbs"
    METROPOLIS = "metropolis"
    SLICE = "slice"
    NUTS = "nuts"
    SMC = "smc"
    MAP = "map"
    EM = "em"
    LAPLACE = "laplace"
    VI = "vi"


_MODULES = {
    Method.AUTO: "auto",
    Method.EXACT: "exact.solve",
    Method.REJECTION: "forward",
    Method.IMPORTANCE: "smc.importance",
    Method.GIBBS: "mcmc.sampling",
    Method.METROPOLIS: "mcmc.sampling",
    Method.SLICE: "mcmc.sampling",
    Method.NUTS: "mcmc.sampling",
    Method.SMC: "smc.sequential",
    Method.MAP: "approximate.joint_mode",
    Method.EM: "approximate.em",
    Method.LAPLACE: "approximate.laplace",
    Method.VI: "approximate.variational",
}
METHODS = tuple(method.value for method in Method)


def method_named(name: str) -> ModuleType:
    if name not in METHODS:
        hint = suggestion(name, METHODS) or f"the methods are {', '.join(METHODS)}"
        raise UsageError(f"there is no method `{name}`", hint=hint)
    return importlib.import_module(f"ppl.inference.{_MODULES[Method(name)]}")
