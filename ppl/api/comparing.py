"""`ppl.compare`: fit whichever candidates are still models, and rank them all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ppl.api.model import Model
from ppl.data import gather
from ppl.errors import UsageError
from ppl.results.posterior import Posterior
from ppl.variables import unused
from ppl.workflow.compare.comparability import require_a_fit, require_same_data
from ppl.workflow.compare.comparison import Comparison
from ppl.workflow.many_fits import uninterrupted

Candidate = Model | Posterior


def compare(
    models: Mapping[str, Candidate] | Iterable[Candidate], data: Any = None, **options: Any
) -> Comparison:
    """Rank models, or their posteriors. Models are fitted to `data` with the options of `infer`."""
    named = _named(models)
    if len(named) < 2:
        raise UsageError("a comparison needs two models or more")
    dataset = gather(data, options.pop("sheet", None))
    values = options.pop("set", None) or {}
    inputs = {n: m.inputs(dataset) for n, m in named.items() if isinstance(m, Model)}
    unknown = set(values).difference(*inputs.values())  # left in, so that `infer` reports them
    posteriors: dict[str, Posterior] = {}
    for name, model in named.items():
        if isinstance(model, Model):
            accepted = {
                key: value for key, value in values.items() if key in inputs[name] | unknown
            }
            model = uninterrupted(model.infer(dataset, set=accepted, **options))
            options["seed"] = model.seed
        require_a_fit(name, model)
        for earlier in posteriors.items():
            require_same_data(earlier, (name, model))
        posteriors[name] = model
    return Comparison(posteriors)


def _named(models: Mapping[str, Candidate] | Iterable[Candidate]) -> dict[str, Candidate]:
    if isinstance(models, Model | Posterior | str):
        raise UsageError(
            "compare takes a list or a mapping of models", hint="compare([a, b], data)"
        )
    candidates = list(models.values() if isinstance(models, Mapping) else models)
    for candidate in candidates:
        if not isinstance(candidate, Model | Posterior):
            raise UsageError(f"expected a model or a posterior, found {type(candidate).__name__}")
    if isinstance(models, Mapping):
        return {str(name): candidate for name, candidate in models.items()}
    names = [m.program.source.name if isinstance(m, Model) else m.model_name for m in candidates]
    taken: set[str] = set()
    return {
        unused(name if names.count(name) == 1 else f"{name} ({number})", taken): candidate
        for number, (name, candidate) in enumerate(zip(names, candidates), 1)
    }
