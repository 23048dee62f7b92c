"""Comparing models of the same data, by leave-one-out prediction and by evidence."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ppl.data import gather
from ppl.errors import DataError, Error, LimitError, UsageError
from ppl.graph.binding import Binder
from ppl.graph.outline import references
from ppl.model import Model
from ppl.results.digits import probability
from ppl.results.names import unused
from ppl.results.posterior import Posterior
from ppl.results.psis import Loo
from ppl.solving import Fit, solve
from ppl.workflow.many import uninterrupted
from ppl.workflow.tabular import Grid, Tabular

Candidate = Model | Posterior
FIGURES = (
    *("elpd_loo", "elpd_se", "p_loo", "elpd_difference", "difference_se", "unreliable"),
    *("log_evidence", "log_evidence_error", "probability"),
)


def compare(
    models: Mapping[str, Candidate] | Iterable[Candidate], data: Any = None, **options: Any
) -> Comparison:
    """Rank models, or their posteriors. Models are fitted to `data` with the options of `infer`."""
    named = _named(models)
    if len(named) < 2:
        raise UsageError("a comparison needs two models or more")
    dataset, values = gather(data), options.pop("set", None) or {}
    inputs = {n: m.inputs(dataset) for n, m in named.items() if isinstance(m, Model)}
    unknown = set(values).difference(*inputs.values())  # left in, so that `infer` reports them
    posteriors: dict[str, Posterior] = {}
    for name, model in named.items():
        if isinstance(model, Model):
            own = {key: value for key, value in values.items() if key in inputs[name] | unknown}
            model = uninterrupted(model.infer(dataset, set=own, **options))
            options["seed"] = model.seed
        posteriors[name] = model
        _require_same_data(next(iter(posteriors.items())), (name, model))
    return Comparison(posteriors)


def _named(models: Mapping[str, Candidate] | Iterable[Candidate]) -> dict[str, Candidate]:
    if isinstance(models, Model | Posterior | str):
        raise UsageError(
            "compare takes a list or a mapping of models", hint="compare([a, b], data)"
        )
    items = list(models.values() if isinstance(models, Mapping) else models)
    for item in items:
        if not isinstance(item, Model | Posterior):
            raise UsageError(f"expected a model or a posterior, found {type(item).__name__}")
    if isinstance(models, Mapping):
        return {str(name): item for name, item in models.items()}
    names = [m.program.source.name if isinstance(m, Model) else m.model_name for m in items]
    taken: set[str] = set()
    return {
        unused(name if names.count(name) == 1 else f"{name} ({number})", taken): item
        for number, (name, item) in enumerate(zip(names, items), 1)
    }


def _binder(posterior: Posterior) -> Binder | None:
    return posterior.engine.binder if isinstance(posterior.engine, Fit) else None


def _observed(posterior: Posterior) -> dict[str, list[Any]]:
    """The values that the likelihood is a density of."""
    found = {}
    for name, (variable, values) in posterior.observed.items():
        seen = np.ravel(values)[variable.elements].tolist()
        found[name] = [variable.labels[int(x) - 1] for x in seen] if variable.labels else seen
    if binder := _binder(posterior):
        for entry in binder.outline.entries:
            if entry.name is None and entry.target is not None:  # such as log(y) ~ ...
                read = (binder.bound.variables.get(n.name) for n, _ in references(entry.target))
                found[entry.target.span.text] = [s.known.tobytes() for s in read if s]
    return found


def _require_same_data(first: tuple[str, Posterior], second: tuple[str, Posterior]) -> None:
    a, b = _observed(first[1]), _observed(second[1])
    if a != b:
        notes = [
            f"{name} observes {', '.join(f'`{key}`' for key in seen) or 'nothing'}"
            for name, seen in ((first[0], a), (second[0], b))
        ]
        if set(a) == set(b):
            notes = [f"they have different values of `{key}`" for key in a if a[key] != b[key]]
        raise DataError(
            f"{first[0]} and {second[0]} cannot be compared, since their observed data differ",
            notes=notes,
            hint="both must give a distribution to the same values, on the same scale",
        )


class Comparison(Tabular):
    """`figures[name]` holds a model's row, and `posteriors[name]` its fit. The best comes first."""

    def __init__(self, posteriors: Mapping[str, Posterior]) -> None:
        self.posteriors, self.warnings = dict(posteriors), []
        self.converged = all(posterior.converged for posterior in posteriors.values())
        self.figures = {name: dict.fromkeys(FIGURES, math.nan) for name in posteriors}
        for name, posterior in posteriors.items():
            self.warnings += [f"{name}: {warning}" for warning in posterior.warnings]
        self._cross_validate()
        self._weigh()
        self._warn_of_units()
        for key in ("log_evidence", "elpd_loo"):  # the last that all have decides the order
            if not any(math.isnan(row[key]) for row in self.figures.values()):
                self.figures = dict(sorted(self.figures.items(), key=lambda item: -item[1][key]))
        self.heading = "higher is better; the probabilities assume equal prior odds"

    def _cross_validate(self) -> None:
        found: dict[str, Loo] = {}
        for name, posterior in self.posteriors.items():
            try:
                found[name] = posterior.loo()
            except Error as error:
                self.warnings.append(f"{name}: no leave-one-out estimate: {error.message}")
        best = max(found.values(), key=lambda loo: loo.elpd, default=None)
        for name, loo in found.items():
            assert best is not None
            row = self.figures[name]
            row |= {"elpd_loo": loo.elpd, "elpd_se": loo.se, "p_loo": loo.p_loo}
            row["unreliable"] = loo.unreliable
            if loo.unreliable:
                self.warnings.append(f"{name}: {str(loo).partition('warning: ')[2]}")
            if len(loo.pointwise) != len(best.pointwise):
                self.warnings.append(f"{name} leaves out other units than the best model does")
                continue
            differences = loo.pointwise - best.pointwise  # paired, so the shared noise cancels
            row["elpd_difference"] = float(differences.sum())
            row["difference_se"] = math.sqrt(len(differences) * differences.var())

    def _weigh(self) -> None:
        for name, posterior in self.posteriors.items():
            try:
                source = _with_evidence(posterior)
            except Error as error:
                self.warnings.append(f"{name}: no evidence: {error.message}")
                continue
            if not source.converged and source is not posterior:
                self.converged = False
                self.warnings += [f"{name}: evidence: {warning}" for warning in source.warnings]
            error_size = 0.0 if source.method == "exact" else source.log_evidence_error
            self.figures[name]["log_evidence"] = source.log_evidence or 0.0
            self.figures[name]["log_evidence_error"] = (
                math.nan if error_size is None else error_size
            )
        logs = np.array([row["log_evidence"] for row in self.figures.values()])
        weights = np.exp(logs - logs.max())
        for row, weight in zip(self.figures.values(), weights / weights.sum()):
            row["probability"] = float(weight)

    def _warn_of_units(self) -> None:
        binders = list(filter(None, map(_binder, self.posteriors.values())))
        kinds = {(o.table.origin.name, o.discrete) for b in binders for o in b.bound.observations}
        for name in sorted(name for name, discrete in kinds if discrete and (name, False) in kinds):
            self.warnings.append(f"`{name}` is discrete in one model and continuous in another")
        extras = {
            frozenset(t.origin.name for t in b.bound.constraints if t.origin.role != "order")
            for b in binders
        }
        if len(extras) > 1:
            self.warnings.append(
                "the models' conditions or factors differ, and evidence counts them as data"
            )

    def contents(self) -> dict[str, Any]:
        return {"models": self.figures, "seed": next(iter(self.posteriors.values())).seed}

    def table(self) -> Grid:
        return ["model", *FIGURES], [[name, *row.values()] for name, row in self.figures.items()]

    def shown(self) -> Grid:
        def figure(value: float, error: float = 0.0) -> str:
            return "" if math.isnan(value) else f"{value:z.2f}" + f" ± {error:.2f}" * (error > 0)

        rows = [
            [
                name,
                figure(row["elpd_loo"], row["elpd_se"]),
                figure(row["elpd_difference"], row["difference_se"]),
                figure(row["p_loo"]),
                figure(row["log_evidence"], row["log_evidence_error"]),
                "" if math.isnan(row["probability"]) else probability(row["probability"]),
            ]
            for name, row in self.figures.items()
        ]
        return ["", "elpd (LOO)", "difference", "p_loo", "log evidence", "probability"], rows


def _with_evidence(posterior: Posterior) -> Posterior:
    """This result or another of the same problem that has a log evidence: exact, if it can be."""
    fit = posterior.engine
    if posterior.log_evidence is not None and (posterior.method == "exact" or fit is None):
        return posterior
    if not isinstance(fit, Fit):
        raise UsageError("a loaded result has no model to estimate it from")
    if any(random.draw is None for random in fit.bound.randoms):
        raise UsageError("it is not defined under an improper prior")
    settings = dataclasses.replace(fit.settings, draws=None, warmup=None, thin=1, init=None)
    try:
        found = solve(fit.problem, dataclasses.replace(settings, method="exact"))
    except (UsageError, LimitError):
        if posterior.log_evidence is not None and not posterior.approximate:
            return posterior
        found = uninterrupted(solve(fit.problem, dataclasses.replace(settings, method="smc")))
    if found.log_evidence is None:
        raise UsageError(f"`{found.method}` gives none for this model")
    return found
