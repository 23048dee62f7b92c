"""One model fitted many times: to each group of rows, and at each value of a sweep."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ppl.data import Dataset
from ppl.errors import DataError, Error, UsageError, suggestion
from ppl.graph.symbol_table import SymbolTable
from ppl.inference.answer import Progress
from ppl.quick_dataclass import dataclass
from ppl.results.digits import counted, number, probability
from ppl.results.estimates import plain
from ppl.results.posterior import Posterior
from ppl.variables import unused
from ppl.workflow import row_selection
from ppl.workflow.parallel import UNFINISHED, Place, run_all
from ppl.workflow.tabular import Grid, Tabular

MAX_SHOWN_COLUMNS = 24  # columns of figures in the printed table
MAX_WARNINGS = 10  # fits whose trouble is given in full
SAVED_FIGURES = ("mean", "sd", "q5", "q50", "q95", "lower", "upper", "mcse")
FIT_SCORES = ("log_likelihood", "bic", "log_evidence")  # only point estimates have the first two
_STATUSES = ("failed", "not converged", "ok")  # the worst first

Summary = dict[str, Any]  # a Posterior's JSON object


@dataclass(frozen=True)
class Case:
    """One fit: what sets it apart, and the call that makes it."""

    key: dict[str, Any]
    infer: Callable[..., Posterior]

    def __call__(self, threads: int | None) -> Summary:
        return uninterrupted(self.infer(threads=threads)).to_dict()

    @property
    def name(self) -> str:
        return ", ".join(f"{name} = {_text(value)}" for name, value in self.key.items())


def uninterrupted(posterior: Posterior) -> Posterior:
    """A fit answers Ctrl-C with its draws so far, but among several it must stop the rest."""
    if posterior.details.get("interrupted"):
        raise KeyboardInterrupt
    return posterior


def fit_each(
    infer: Callable[..., Posterior],
    symbols: SymbolTable,
    dataset: Dataset,
    by: Sequence[str],
    sweep: Mapping[str, Any],
    options: Mapping[str, Any],
    place: Place,
    progress: Progress | None,
) -> Fits:
    """Every fit has the same seed, so that none depends on which others are made."""
    if not by and not sweep:
        raise UsageError("say what differs between the fits, with `by` or `sweep`")
    settings = list(_swept(sweep, symbols, options))
    groups = row_selection.groups(dataset, by, symbols) if by else [({}, dataset)]
    cases = [
        Case(group | values, functools.partial(infer, rows, **swept_options))
        for group, rows in groups
        for values, swept_options in settings
    ]
    if not cases:
        raise DataError("the data have no rows, so there is no group to fit")
    return Fits(cases, run_all(cases, place, progress), options["seed"])


def _swept(
    sweep: Mapping[str, Any], symbols: SymbolTable, options: Mapping[str, Any]
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """For each combination of values, those values and the options that apply them."""
    targets = {key: _target(key, symbols) for key in sweep}
    for key, values in sweep.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise UsageError(f"the sweep of `{key}` needs a list of values, not {values!r}")
    for combination in itertools.product(*sweep.values()):
        changed = dict(options)
        for (option, name), value in zip(targets.values(), combination):
            changed[option] = {**(changed.get(option) or {}), name: value}
        yield plain(dict(zip(sweep, combination))), changed


def _target(key: str, symbols: SymbolTable) -> tuple[str, str]:
    """The option that a sweep sets (`set`, `given` or `do`), and the name that it sets there."""
    option, _, name = key.partition(" ")
    if option in ("do", "given") and name:
        return option, name.strip()
    if key in symbols.inputs or key in symbols.sizes:
        return "set", key
    hint = suggestion(key, [*symbols.inputs, *symbols.sizes])
    if key.partition("[")[0] in symbols.names:
        hint = f"to observe each value, sweep `given {key}`; to intervene, `do {key}`"
    raise UsageError(f"--sweep {key}: the model has no input or size `{key}`", hint=hint)


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_categorical(figures: Summary) -> bool:
    """Whether its values are labels or truth values, which have no mean worth showing."""
    return not all(v.lstrip("-").isdecimal() for v in figures.get("probabilities", ()))


def fit_warnings(troubles: Sequence[tuple[str, Error | str | None]]) -> list[str]:
    """A warning for each of the first few fits that had trouble, and a count of the others.

    Each fit's name comes with the error that ended it, its warnings, or nothing.
    """
    finished = [(name, trouble) for name, trouble in troubles if trouble is not UNFINISHED]
    warnings = [f"{name}: {trouble}" for name, trouble in finished if trouble]
    if len(warnings) > MAX_WARNINGS:
        warnings[MAX_WARNINGS:] = [f"and {counted(len(warnings) - MAX_WARNINGS, 'more fit')}"]
    if len(finished) < len(troubles):
        warnings.append(f"interrupted after {len(finished):,} of {counted(len(troubles), 'fit')}")
    return warnings


def _status(outcome: Summary | Error) -> str:
    if isinstance(outcome, Error):
        return "failed"
    return "ok" if outcome["converged"] else "not converged"


def _trouble(outcome: Summary | Error) -> Error | str:
    return outcome if isinstance(outcome, Error) else "\n  ".join(outcome["warnings"])


def _saved_cells(name: str, figures: Summary) -> dict[str, Any]:
    """One variable's columns in a file."""
    if _is_categorical(figures):
        return {f"P({name}={value})": p for value, p in figures["probabilities"].items()}
    return {f"{name} {figure}": figures[figure] for figure in SAVED_FIGURES if figure in figures}


def _shown_cells(name: str, figures: Summary) -> dict[str, Any]:
    """One variable's columns in print."""
    probabilities = figures.get("probabilities", {})
    if set(probabilities) == {"true", "false"}:
        return {f"P({name})": probability(probabilities["true"])}
    if _is_categorical(figures):
        return {f"P({name}={value})": probability(p) for value, p in probabilities.items()}
    mean, sd = (math.nan if figures[key] is None else figures[key] for key in ("mean", "sd"))
    spread = 10 * sd  # one digit fewer than the table of a single fit has
    return {name: " ± ".join(filter(None, (number(mean, spread), number(sd, spread))))}


class Fits(Tabular):
    """A row a fit. `fits["s1"]` is that fit's Posterior, made again from the same seed."""

    def __init__(self, cases: list[Case], outcomes: list[Summary | Error], seed: int) -> None:
        self.cases = cases
        self.outcomes = outcomes
        self.seed = seed
        self.key_columns = len(cases[0].key)
        self.statuses = list(map(_status, outcomes))
        self.converged = set(self.statuses) == {"ok"}
        self.heading = f"{counted(len(cases), 'fit')}, mean ± sd"
        summaries = [outcome for outcome in outcomes if not isinstance(outcome, Error)]
        if any(summary["method"] != "exact" for summary in summaries):
            self.heading += f", seed {seed}"
        worst_first = sorted(range(len(cases)), key=lambda k: _STATUSES.index(self.statuses[k]))
        self.warnings = fit_warnings([(cases[k].name, _trouble(outcomes[k])) for k in worst_first])

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Any]:
        """Each fit's value, or with several keys its tuple of values."""
        for case in self.cases:
            values = tuple(case.key.values())
            yield values if len(values) > 1 else values[0]

    def __getitem__(self, key: Any) -> Posterior:
        values = key if isinstance(key, tuple) else (key,)
        wanted = list(map(_text, values))
        for case in self.cases:
            if [_text(value) for value in case.key.values()] == wanted:
                return case.infer()
        raise UsageError(f"there is no fit for {key!r}", hint=f"the first is {self.cases[0].name}")

    def contents(self) -> dict[str, Any]:
        fits: list[dict[str, Any]] = []
        for case, outcome in zip(self.cases, self.outcomes):
            if isinstance(outcome, Error):
                fits.append({"key": case.key, "error": str(outcome)})
            else:
                fits.append({"key": case.key, "error": None, **outcome})
        return {"seed": self.seed, "fits": fits}

    def table(self) -> Grid:
        header, rows = self._grid(_saved_cells, absent=None)
        taken = set(header)
        summaries = [outcome for outcome in self.outcomes if not isinstance(outcome, Error)]
        scores = [key for key in FIT_SCORES if any(key in summary for summary in summaries)]
        titles = [*(key.replace("_", " ") for key in scores), "status", "messages"]
        header += [unused(title, taken) for title in titles]
        for row, status, outcome in zip(rows, self.statuses, self.outcomes):
            if isinstance(outcome, Error):
                row += [*[None] * len(scores), status, outcome.message]
            else:
                row += [*map(outcome.get, scores), status, "\n".join(outcome["warnings"])]
        return header, rows

    def shown(self) -> Grid:
        header, rows = self._grid(_shown_cells, absent="")
        end = self.key_columns + MAX_SHOWN_COLUMNS
        if len(header) > end:
            header = [*header[:end], f"({len(header) - end:,} more: see --out or --query)"]
            rows = [[*row[:end], ""] for row in rows]
        if not self.converged:
            header = [*header, "status"]
            rows = [[*row, status] for row, status in zip(rows, self.statuses)]
        return header, [list(map(_text, row)) for row in rows]

    def _grid(self, cells: Callable[[str, Summary], dict[str, Any]], absent: Any) -> Grid:
        """The keys, then every column that `cells` makes of any fit's variables."""
        by_fit = []
        for outcome in self.outcomes:
            variables = {} if isinstance(outcome, Error) else outcome["variables"]
            fit: dict[str, Any] = {}
            for name, figures in variables.items():
                fit |= cells(name, figures)
            by_fit.append(fit)
        columns = list(dict.fromkeys(column for fit in by_fit for column in fit))
        rows = [
            [*case.key.values(), *(fit.get(column, absent) for column in columns)]
            for case, fit in zip(self.cases, by_fit)
        ]
        return [*self.cases[0].key, *columns], rows
