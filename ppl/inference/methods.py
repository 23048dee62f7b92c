"""The methods by name. Each module has `run` and `explain`, and is imported only when it is
used."""

from __future__ import annotations

import importlib
from types import ModuleType

from ppl.errors import UsageError, suggestion

_MODULES = {
    "auto": "auto",
    "exact": "exact.solve",
    "rejection": "forward",
    "importance": "smc.importance",
    "gibbs": "mcmc.sampling",
    "metropolis": "mcmc.sampling",
    "slice": "mcmc.sampling",
    "nuts": "mcmc.sampling",
    "smc": "smc.sequential",
    "map": "approximate.joint_mode",
    "em": "approximate.em",
    "laplace": "approximate.laplace",
    "vi": "approximate.variational",
}
METHODS = tuple(_MODULES)


def method_named(name: str) -> ModuleType:
    if name not in _MODULES:
        hint = suggestion(name, METHODS) or f"the methods are {', '.join(METHODS)}"
        raise UsageError(f"there is no method `{name}`", hint=hint)
    return importlib.import_module(f"ppl.inference.{_MODULES[name]}")
