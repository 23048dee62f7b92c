"""Comparing models of the same data, by leave-one-out prediction and by evidence."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ppl.bind.binder import Binder
from ppl.diagnostics.psis import Loo
from ppl.errors import DataError, Error, LimitError, UsageError
from ppl.graph.symbol_table import references
from ppl.inference.answer import Settings
from ppl.inference.approximate.bridge_sampling import Estimate, bridged
from ppl.inference.certificate import certified
from ppl.inference.smc import sequential
from ppl.ir.arrays import Array
from ppl.ir.statements import Table, grouped
from ppl.results.digits import probability
from ppl.results.posterior import Posterior
from ppl.syntax import tree
from ppl.workflow.compare.refitting import refitted
from ppl.workflow.fit import Fit, solve
from ppl.workflow.tabular import Grid, Tabular

EVIDENCE_BUDGET = 1e10  # counted work of a run of tempering
SAMPLERS = ("mcmc", "direct", "rejection")  # whose draws are those of the posterior itself
SURFACES = ("simplex", "covariance", "correlation")
FIGURES = (
    *("elpd_loo", "elpd_se", "p_loo", "elpd_difference", "difference_se", "unreliable"),
    *("log_evidence", "log_evidence_error", "probability"),
)


def _binder(posterior: Posterior) -> Binder | None:
    return posterior.engine.binder if isinstance(posterior.engine, Fit) else None


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _functions_observed(binder: Binder) -> dict[str, np.ndarray]:
    """The values of each observed function of data, such as `log(y)`, in the order of its rows."""
    found: dict[str, np.ndarray] = {}
    for entry in binder.symbols.entries:
        if entry.name is not None or entry.target is None:
            continue
        scope = binder.blocks.scope(entry.context)
        if scope.frame.count:
            value = binder.evaluator.numeric(entry.target, scope)
            frame, flat = (
                value.flat(scope.frame) if isinstance(value, Array) else (scope.frame, value)
            )
            text = _unspaced(entry.target.span.text)
            found[text] = np.append(found.get(text, []), flat.column(frame.count))
    return found


def _data_names(posteriors: Iterable[Posterior]) -> set[str]:
    """What some model observes as a random variable. Another may compute it, and observe that."""
    return {name for posterior in posteriors for name in posterior.observed}


def _observed(posterior: Posterior, data: Collection[str]) -> dict[str, list[Any]]:
    """The values that the likelihood is a density of, each with its element."""
    found: dict[str, list[Any]] = {}

    def note(name: str, elements: np.ndarray, values: np.ndarray, labels: Sequence[str]) -> None:
        shown = [labels[int(x) - 1] for x in values] if labels else values.tolist()
        found[name] = sorted({*found.get(name, ()), *zip(elements.tolist(), shown)})

    for name, (variable, values) in posterior.observed.items():
        note(name, variable.elements, np.ravel(values)[variable.elements], variable.labels or ())
    if binder := _binder(posterior):
        for item in binder.bound.computed_observations:
            if item.name in data:
                enum = binder.bound.variables[item.name].enum
                note(item.name, item.offsets, item.values, binder.enums[enum] if enum else ())
        found |= {text: values.tolist() for text, values in _functions_observed(binder).items()}
    return found


def require_same_data(first: tuple[str, Posterior], second: tuple[str, Posterior]) -> None:
    data = _data_names([first[1], second[1]])
    a, b = _observed(first[1], data), _observed(second[1], data)
    if a != b:
        notes = [
            f"{name} observes {', '.join(f'`{key}`' for key in seen) or 'nothing'}"
            for name, seen in ((first[0], a), (second[0], b))
        ]
        if set(a) == set(b):
            differing = [key for key in a if a[key] != b[key]]
            notes = [
                f"they observe different elements or different values of `{key}`"
                for key in differing
            ]
        raise DataError(
            f"{first[0]} and {second[0]} cannot be compared, since their observed data differ",
            notes=notes,
            hint="both must give a distribution to the same values, on the same scale",
        )


def _masses(binder: Binder, data: Collection[str]) -> dict[str, np.ndarray]:
    """For each observed element, whether its likelihood is a probability and not a density."""
    bound = binder.bound
    parts = [(_unspaced(x.table.origin.name), x.offsets, x.masses) for x in bound.observations]
    computed = (x for x in bound.computed_observations if x.name in data)
    parts += [(x.name, x.offsets, np.ones(len(x.offsets), bool)) for x in computed]
    found = {}
    for group in grouped(parts, lambda part: part[0]):
        names, offsets, masses = zip(*group)
        found[names[0]] = np.concatenate(masses)[np.concatenate(offsets).argsort(kind="stable")]
    return found


def _surfaces(binder: Binder) -> set[tuple[str, str, int]]:
    """What is observed on a simplex or the like, so that its density has fewer dimensions than it
    has elements: each name, with the geometry and the number of elements."""
    return {
        (_unspaced(item.table.origin.name), item.geometry, item.width)
        for item in binder.bound.observations
        if item.geometry in SURFACES
    }


def _conditions(binder: Binder, data: Collection[str]) -> list[Table]:
    """Its conditions and factors, less those that observe `data` and the orders of priors."""
    counted = {item.table for item in binder.bound.computed_observations if item.name in data}
    return [x for x in binder.bound.constraints if x.origin.role != "order" and x not in counted]


def _known_to_other_evidence(binder: Binder, data: Collection[str]) -> dict[str, np.ndarray]:
    """The known values that conditions and factors read, directly or through `=`."""
    bound, symbols = binder.bound, binder.symbols
    spans = {table.origin.span for table in _conditions(binder, data)}
    pending = [entry for entry in symbols.entries if entry.node.span in spans]
    names: set[str] = set()
    while pending:
        entry = pending.pop()
        around = [x.over if isinstance(x, tree.For) else x.node.condition for x in entry.context]
        roots = [entry.value, *around, *([entry.target] if entry.target else [])]
        for name in {node.name for root in roots for node, _ in references(root)} - names:
            names.add(name)
            scopes = [symbols.about, *symbols.locals.values()]
            about = (other for scope in scopes for other in scope.get(name, ()))
            pending += [other for other in about if not isinstance(other.node, tree.Sample)]
    known = {name: bound.variables[name].known for name in names & bound.variables.keys()}
    return {name: values for name, values in known.items() if not np.isnan(values).all()}


def _other_evidence(binder: Binder, data: Collection[str]) -> Counter[str]:
    """How many rows each condition and factor has."""
    rows: Counter[str] = Counter()
    for table in _conditions(binder, data):
        rows[_unspaced(table.origin.name)] += table.count
    return rows


def _have_same_units(first: Loo, second: Loo) -> bool:
    """Whether they leave out the same elements together, so that their points can be paired."""
    if first.places.keys() != second.places.keys():
        return False
    for name in first.places:
        counts = [len(loo.pointwise[loo.places[name]]) for loo in (first, second)]
        known = [loo.units[name] for loo in (first, second) if name in loo.units]
        if counts[0] != counts[1] or (known and not np.array_equal(known[0], known[-1])):
            return False
    return True


class Comparison(Tabular):
    """`figures[name]` holds a model's row, and `posteriors[name]` its fit.

    A figure that would mean nothing is NaN. The best model comes first, if any figure can say
    which that is; `ranked_by` names the figure.
    """

    def __init__(self, posteriors: Mapping[str, Posterior]) -> None:
        self.posteriors = dict(posteriors)
        self.warnings = []
        self._data = _data_names(posteriors.values())
        self.converged = all(posterior.converged for posterior in posteriors.values())
        self.figures = {name: dict.fromkeys(FIGURES, math.nan) for name in posteriors}
        for name, posterior in posteriors.items():
            self.warnings += [f"{name}: {warning}" for warning in posterior.warnings]
        estimates = self._cross_validate()
        self._find_evidence()
        binders = list(filter(None, map(_binder, posteriors.values())))
        if self._check_same_measure(binders):
            self._find_differences(estimates)
            if self._check_same_event(binders):
                self._find_probabilities()
        self._rank()

    def _cross_validate(self) -> dict[str, Loo]:
        found: dict[str, Loo] = {}
        for name, posterior in self.posteriors.items():
            try:
                loo = posterior.loo()
            except Error as error:
                self.warnings.append(f"{name}: no leave-one-out estimate: {error.message}")
                continue
            if isinstance(posterior.engine, Fit) and posterior.converged:
                loo = refitted(posterior.engine, loo)
            row = self.figures[name]
            row |= {"elpd_loo": loo.elpd, "elpd_se": loo.se, "p_loo": loo.p_loo}
            row["unreliable"] = loo.unreliable
            if loo.unreliable:
                self.converged = False
                self.warnings.append(f"{name}: {str(loo).partition('warning: ')[2]}")
            found[name] = dataclasses.replace(
                loo,
                places={_unspaced(key): place for key, place in loo.places.items()},
                units={_unspaced(key): units for key, units in loo.units.items()},
            )
        return found

    def _find_evidence(self) -> None:
        for name, posterior in self.posteriors.items():
            try:
                found = _evidence(posterior)
            except Error as error:
                self.warnings.append(f"{name}: no evidence: {error.message}")
                continue
            self.figures[name]["log_evidence"] = found.log_evidence
            self.figures[name]["log_evidence_error"] = found.error

    def _check_same_measure(self, binders: Sequence[Binder]) -> bool:
        """A density has the units of its variable, so no probability can be set against it."""
        masses = [_masses(binder, self._data) for binder in binders]
        differing = {
            name
            for first, second in itertools.pairwise(masses)
            for name in first
            if not np.array_equal(first[name], second[name])
        }
        for name in sorted(differing):
            self.warnings.append(f"`{name}` is discrete in one model and continuous in another")
        surfaces = [_surfaces(binder) for binder in binders]
        unlike = {
            item[0] for first, second in itertools.pairwise(surfaces) for item in first ^ second
        }
        for name in sorted(unlike):
            self.warnings.append(f"the models' densities of `{name}` differ in dimension")
        return not differing and not unlike

    def _check_same_event(self, binders: Sequence[Binder]) -> bool:
        extras = [_other_evidence(binder, self._data) for binder in binders]
        same = all(extra == extras[0] for extra in extras)
        if not same:
            self.warnings.append(
                "the models' conditions or factors differ, and evidence counts them as data"
            )
            return False
        known = [_known_to_other_evidence(binder, self._data) for binder in binders]
        differing = {
            name
            for first, second in itertools.combinations(known, 2)
            for name in first.keys() & second.keys()
            if not np.array_equal(first[name], second[name], equal_nan=True)
        }
        for name in sorted(differing):
            self.warnings.append(
                f"the models' conditions or factors read different values of `{name}`"
            )
        return not differing

    def _find_differences(self, estimates: Mapping[str, Loo]) -> None:
        """Scores of unlike units answer unlike questions, so then none of them is the best."""
        if not estimates:
            return
        first = next(iter(estimates))
        unlike = [n for n, loo in estimates.items() if not _have_same_units(estimates[first], loo)]
        self.warnings += [f"{name} leaves out other units than {first} does" for name in unlike]
        if unlike:
            return
        best = max(estimates.values(), key=lambda loo: loo.elpd)
        for name, loo in estimates.items():
            paired = np.concatenate([loo.pointwise[loo.places[key]] for key in best.places])
            differences = paired - best.pointwise  # so that the shared noise cancels
            row = self.figures[name]
            row["elpd_difference"] = float(differences.sum())
            row["difference_se"] = math.sqrt(len(differences) * differences.var())

    def _find_probabilities(self) -> None:
        """One missing evidence, being NaN, leaves every probability so."""
        logs = np.array([row["log_evidence"] for row in self.figures.values()])
        weights = np.exp(logs - logs.max())
        for row, weight in zip(self.figures.values(), weights / weights.sum()):
            row["probability"] = float(weight)

    def _rank(self) -> None:
        def all_have(key: str) -> bool:
            return not any(math.isnan(row[key]) for row in self.figures.values())

        reliable = not any(row["unreliable"] for row in self.figures.values())
        self.heading = "higher is better; the probabilities assume equal prior odds"
        self.ranked_by: str | None = None
        if all_have("elpd_difference") and reliable:
            self.ranked_by = "elpd_loo"
        elif all_have("probability"):
            self.ranked_by = "log_evidence"
        if (key := self.ranked_by) is None:
            self.heading = "no figure can rank these models, so they are in the order given"
        else:
            self.figures = dict(sorted(self.figures.items(), key=lambda item: -item[1][key]))

    def contents(self) -> dict[str, Any]:
        seed = next(iter(self.posteriors.values())).seed
        return {"models": self.figures, "ranked_by": self.ranked_by, "seed": seed}

    def table(self) -> Grid:
        return ["model", *FIGURES], [[name, *row.values()] for name, row in self.figures.items()]

    def shown(self) -> Grid:
        def figure(value: float, error: float = 0.0) -> str:
            margin = f" ± {max(error, 0.01):.2f}" if error > 0 else ""
            return "" if math.isnan(value) else f"{value:z.2f}{margin}"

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


def _evidence(posterior: Posterior) -> Estimate:
    """Exact if it can be; else the fit's own; else from the fit's draws; else from particles."""
    fit, own = posterior.engine, _own_evidence(posterior)
    if own and (posterior.method == "exact" or fit is None):
        return own
    if not isinstance(fit, Fit):
        raise UsageError("a loaded result has no model to estimate it from")
    if any(random.draw is None for random in fit.bound.randoms):
        raise UsageError("it is not defined under an improper prior")
    settings = dataclasses.replace(fit.settings, draws=None, warmup=None, thin=1, init=None)
    try:
        exact = solve(fit.problem, dataclasses.replace(settings, method="exact"))
    except (UsageError, LimitError):
        return own if own and not posterior.approximate else _estimated(posterior, fit, settings)
    if found := _own_evidence(exact):
        return found
    raise UsageError(f"its estimate failed: {'; '.join(exact.warnings)}")


def _own_evidence(posterior: Posterior) -> Estimate | None:
    if posterior.log_evidence is None or not posterior.converged:
        return None
    error = 0.0 if posterior.method in ("exact", "direct") else posterior.log_evidence_error
    return Estimate(posterior.log_evidence, math.nan if error is None else error)


def _estimated(posterior: Posterior, fit: Fit, settings: Settings) -> Estimate:
    trusted = posterior.converged and posterior.method in SAMPLERS
    if trusted and (found := bridged(fit.bound, fit.draws, settings)):
        return found
    run = partial(sequential.run, witness=fit.answer if trusted else None, budget=EVIDENCE_BUDGET)
    try:
        answer = certified(run, fit.bound, dataclasses.replace(settings, method="smc"))
    except LimitError as error:
        remedy = "`run --method smc` has no limit on work"
        raise LimitError(f"the draws do not give it, and {error.message}; {remedy}") from None
    if not answer.converged:
        raise UsageError(f"its estimate failed: {'; '.join(answer.warnings)}")
    assert answer.log_evidence is not None and answer.log_evidence_error is not None
    return Estimate(answer.log_evidence, answer.log_evidence_error)
