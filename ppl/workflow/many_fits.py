"""One model fitted many times: to each group of rows, and at each value of a sweep."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ppl.data import Dataset
from ppl.data.element_names import unused
from ppl.errors import DataError, Error, UsageError, suggestion
from ppl.graph.symbol_table import SymbolTable
from ppl.inference.answer import Progress
from ppl.results.digits import counted, number, probability
from ppl.results.estimates import plain
from ppl.results.posterior import Posterior
from ppl.workflow import row_selection
from ppl.workflow.parallel import UNFINISHED, Place, run_all
from ppl.workflow.tabular import Grid, Tabular

MAX_SHOWN = 24  # columns of figures in the printed table
MAX_WARNINGS = 10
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
    cases = [
        Case(group | values, functools.partial(infer, part, **changed))
        for group, part in (row_selection.groups(dataset, by, symbols) if by else [({}, dataset)])
        for values, changed in settings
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
    return not all(v.lstrip("-").isdecimal() for v in figures.get("probabilities", ()))


def failures(names: Sequence[str], troubles: Sequence[str | None], noun: str) -> list[str]:
    """A warning for each of the first few fits that had trouble, and a count of the rest."""
    unfinished = str(UNFINISHED)
    found = [f"{name}: {t}" for name, t in zip(names, troubles) if t and t != unfinished]
    rest = len(found) - MAX_WARNINGS
    found = found[:MAX_WARNINGS] + [f"and {counted(rest, f'more {noun}')}"] * (rest > 0)
    if left := troubles.count(unfinished):
        found.append(f"interrupted after {len(names) - left:,} of {counted(len(names), noun)}")
    return found


class Fits(Tabular):
    """A row a fit. `fits["s1"]` is that fit's Posterior, made again from the same seed."""

    def __init__(self, cases: list[Case], outcomes: list[Summary | Error], seed: int) -> None:
        self.cases, self.outcomes, self.seed = cases, outcomes, seed
        self.key_columns = len(cases[0].key)
        self.statuses = [
            "failed" if isinstance(o, Error) else "ok" if o["converged"] else "not converged"
            for o in outcomes
        ]
        self.converged = set(self.statuses) == {"ok"}
        self.heading = f"{counted(len(cases), 'fit')}, mean ± sd"
        if any(not isinstance(o, Error) and o["method"] != "exact" for o in outcomes):
            self.heading += f", seed {seed}"
        notes = [str(o) if isinstance(o, Error) else "\n  ".join(o["warnings"]) for o in outcomes]
        worst_first = sorted(range(len(cases)), key=self.statuses.__getitem__)
        names = [cases[k].name for k in worst_first]
        self.warnings = failures(names, [notes[k] for k in worst_first], "fit")

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Any]:
        """Each fit's value, or with several keys its tuple of values."""
        for case in self.cases:
            values = tuple(case.key.values())
            yield values if len(values) > 1 else values[0]

    def __getitem__(self, key: Any) -> Posterior:
        wanted = [_text(value) for value in (key if isinstance(key, tuple) else (key,))]
        for case in self.cases:
            if [_text(value) for value in case.key.values()] == wanted:
                return case.infer()
        raise UsageError(f"there is no fit for {key!r}", hint=f"the first is {self.cases[0].name}")

    def contents(self) -> dict[str, Any]:
        fits = [
            {"key": case.key} | ({"error": str(o)} if isinstance(o, Error) else {"error": None} | o)
            for case, o in zip(self.cases, self.outcomes)
        ]
        return {"seed": self.seed, "fits": fits}

    def table(self) -> Grid:
        def cells(name: str, figures: Summary) -> dict[str, Any]:
            if _is_categorical(figures):
                return {f"P({name}={v})": p for v, p in figures["probabilities"].items()}
            return {f"{name} {f}": figures[f] for f in ("mean", "sd", "q5", "q50", "q95", "mcse")}

        header, rows = self._grid(cells, None)
        taken = set(header)
        header += [unused(name, taken) for name in ("log evidence", "status", "messages")]
        for row, status, o in zip(rows, self.statuses, self.outcomes):
            if isinstance(o, Error):
                row += [None, status, o.message]
            else:
                row += [o["log_evidence"], status, "\n".join(o["warnings"])]
        return header, rows

    def shown(self) -> Grid:
        def cells(name: str, figures: Summary) -> dict[str, Any]:
            shares = figures.get("probabilities", {})
            if set(shares) == {"true", "false"}:
                return {f"P({name})": probability(shares["true"])}
            if _is_categorical(figures):
                return {f"P({name}={v})": probability(p) for v, p in shares.items()}
            mean, sd = (math.nan if figures[f] is None else figures[f] for f in ("mean", "sd"))
            return {name: " ± ".join(filter(None, (number(mean, 10 * sd), number(sd, 10 * sd))))}

        header, rows = self._grid(cells, "")
        end = self.key_columns + MAX_SHOWN
        if len(header) > end:
            header = [*header[:end], f"({len(header) - end:,} more: see --out or --query)"]
            rows = [[*row[:end], ""] for row in rows]
        if not self.converged:
            header = [*header, "status"]
            rows = [[*row, status] for row, status in zip(rows, self.statuses)]
        return header, [list(map(_text, row)) for row in rows]

    def _grid(self, cells: Callable[[str, Summary], dict[str, Any]], absent: Any) -> Grid:
        found = [
            {c: v for item in o["variables"].items() for c, v in cells(*item).items()}
            if not isinstance(o, Error)
            else {}
            for o in self.outcomes
        ]
        columns = list(dict.fromkeys(column for row in found for column in row))
        rows = [
            [*case.key.values(), *(row.get(column, absent) for column in columns)]
            for case, row in zip(self.cases, found)
        ]
        return [*self.cases[0].key, *columns], rows
