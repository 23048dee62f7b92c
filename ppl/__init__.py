"""ppl: write a probabilistic model as on the blackboard, and get its posterior."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ppl.errors import DataError, Error, InferenceError, LimitError, ModelError, UsageError

if TYPE_CHECKING:
    from ppl.api.comparing import compare
    from ppl.api.loading import example, load, load_posterior, parse
    from ppl.api.model import Model, Simulation
    from ppl.results.posterior import Posterior

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "Error",
    "InferenceError",
    "LimitError",
    "Model",
    "ModelError",
    "Posterior",
    "Simulation",
    "UsageError",
    "compare",
    "example",
    "load",
    "load_posterior",
    "parse",
]

# Imported on first use, so that `ppl --help` does not wait for NumPy.
_MODULE_OF = {
    **dict.fromkeys(("example", "load", "load_posterior", "parse"), "ppl.api.loading"),
    **dict.fromkeys(("Model", "Simulation"), "ppl.api.model"),
    "Posterior": "ppl.results.posterior",
    "compare": "ppl.api.comparing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'ppl' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext ppl` adds the `%%ppl` cell magic."""
    from ppl.api.loading import parse
    from ppl.api.notebook import register

    register(shell, parse)


def __dir__() -> list[str]:
    return __all__
