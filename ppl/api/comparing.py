"""`ppl.compare`: fit whichever candidates are still models, and rank them all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from ppl.api.model import Model, Texts, settings_for
from ppl.bind.call_options import as_list
from ppl.data import Dataset, gather
from ppl.errors import DataError, UsageError
from ppl.results.posterior import Posterior
from ppl.variables import unused
from ppl.workflow import row_selection
from ppl.workflow.compare.by_group import GroupCase, GroupComparison
from ppl.workflow.compare.comparability import require_a_fit, require_same_data
from ppl.workflow.compare.comparison import Comparison, Criteria
from ppl.workflow.many_fits import uninterrupted
from ppl.workflow.parallel import Place, run_all

if TYPE_CHECKING:
    from concurrent.futures import Executor

Candidate = Model | Posterior


def compare(
    models: Mapping[str, Candidate] | Iterable[Candidate],
    data: Any = None,
    *,
    by: Texts = None,
    leave_out: str | None = None,
    criterion: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Comparison | GroupComparison:
    """Rank models, or their posteriors. Models are fitted to `data` with the options of `infer`.

    `by` names columns: the models are then fitted and compared within each group of rows.
    `leave_out` names a column whose whole groups cross-validation leaves out.
    `criterion` is "loo" or "evidence", to compute only that one.
    """
    named = _named(models)
    if len(named) < 2:
        raise UsageError("a comparison needs two models or more")
    criteria = Criteria(criterion, leave_out)
    place = Place(workers, executor, scheduler)
    dataset = gather(data, options.pop("sheet", None))
    if by:
        return _by_group(named, dataset, as_list(by), criteria, place, options)
    if place != Place():
        raise UsageError("only a comparison `by` groups has several jobs to share out")
    return _compared(named, dict.fromkeys(named, dataset), criteria, **options)


def _compared(
    named: Mapping[str, Candidate],
    datasets: Mapping[str, Dataset],
    criteria: Criteria,
    **options: Any,
) -> Comparison:
    values = options.pop("set", None) or {}
    inputs = {n: m.inputs(datasets[n]) for n, m in named.items() if isinstance(m, Model)}
    unknown = set(values).difference(*inputs.values())  # left in, so that `infer` reports them
    posteriors: dict[str, Posterior] = {}
    for name, model in named.items():
        if isinstance(model, Model):
            accepted = {
                key: value for key, value in values.items() if key in inputs[name] | unknown
            }
            model = uninterrupted(model.infer(datasets[name], set=accepted, **options))
            options["seed"] = model.seed
        require_a_fit(name, model)
        criteria.require_groups_in(model)
        for earlier in posteriors.items():
            require_same_data(earlier, (name, model))
        posteriors[name] = model
    return Comparison(posteriors, criteria)


def _by_group(
    named: Mapping[str, Candidate],
    dataset: Dataset,
    by: list[str],
    criteria: Criteria,
    place: Place,
    options: dict[str, Any],
) -> GroupComparison:
    """Every group has the same seed, so that each equals a comparison with `where`."""
    if criteria.leave_out in by:
        raise UsageError(
            f"a fit to one `{criteria.leave_out}` has no other to leave out",
            hint="give only one of --by and --leave-out",
        )
    where, progress = as_list(options.pop("where", None)), options.pop("progress", None)
    seed = options["seed"] = settings_for("auto", options.get("seed")).seed
    groups: dict[tuple[str, ...], dict[str, Dataset]] = {}
    for name, model in named.items():  # its declarations say which inputs run along the rows
        if not isinstance(model, Model):
            hint = "pass the models and their data"
            raise UsageError(f"{name} is already fitted, so it cannot be split", hint=hint)
        symbols = model.structure_for(dataset).symbols
        chosen = row_selection.where(dataset, where, symbols) if where else dataset
        for key, rows in row_selection.groups(chosen, by, symbols):
            groups.setdefault(tuple(key.values()), {})[name] = rows
    if not groups:
        raise DataError("the data have no rows, so there is no group to fit")
    if any(len(datasets) < len(named) for datasets in groups.values()):
        raise DataError("the models do not keep the same groups of rows")
    cases = [
        GroupCase(dict(zip(by, labels)), partial(_compared, named, datasets, criteria, **options))
        for labels, datasets in groups.items()
    ]
    return GroupComparison(list(named), cases, run_all(cases, place, progress), criteria, seed)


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
