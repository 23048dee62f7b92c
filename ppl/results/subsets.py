"""Some of a result's elements, beside quantities that were worked out from its draws."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.results.record import Record
from ppl.variables import Marginals, Variable


def reporting_only(
    record: Record,
    texts: Sequence[str],
    added: Sequence[tuple[Variable, np.ndarray]],
    closed_forms: Sequence[tuple[Variable, Marginals]],
) -> dict[str, Any]:
    """The fields of a Record that change. `added` answers the texts that the record lacks."""
    variables: dict[str, Variable] = {}
    draws: dict[str, np.ndarray] = {}
    marginals: dict[str, Marginals] = {}
    confined: dict[str, list[int]] = {}
    for name, rows in _rows_named(record, texts).items():
        variable, _ = record.locate(name)
        variables[name] = replace(variable, elements=variable.elements[rows])
        if record.has_draws(variable):
            draws[name] = record.flat_draws(variable)[:, :, rows]
        if exact := record.exact(variable):
            marginals[name] = _of_rows(exact, rows)
        confined[name] = np.flatnonzero(np.isin(rows, record.confined.get(name, ()))).tolist()
    for variable, values in added:
        name = variable.name
        variables[name], draws[name] = variable, values
        marginals.pop(name, None)
    for variable, exact in closed_forms:
        variables[variable.name], marginals[variable.name] = variable, exact

    is_sampled = record.method == "exact" and marginals.keys() != variables.keys()
    return {
        "variables": sorted(variables.values(), key=lambda x: _first_mention(x.name, texts)),
        "draws": draws,
        "marginals": marginals or None,
        "sampler": None,
        "confined": confined,
        "method": "direct" if is_sampled else record.method,
        "independent": record.independent or is_sampled,
    }


def _rows_named(record: Record, texts: Sequence[str]) -> dict[str, np.ndarray]:
    """Among the reported elements of each variable."""
    chosen: dict[str, set[int]] = {}
    for variable, row in filter(None, map(record.find, texts)):
        rows = range(len(variable.elements)) if row is None else [row]
        chosen.setdefault(variable.name, set()).update(rows)
    return {name: np.array(sorted(rows), np.intp) for name, rows in chosen.items()}


def _first_mention(name: str, texts: Sequence[str]) -> int:
    starts = (k for k, text in enumerate(texts) if re.match(rf"\s*`?{re.escape(name)}(?!\w)", text))
    return next(starts, len(texts))


def _of_rows(exact: Marginals, rows: np.ndarray) -> Marginals:
    return Marginals(
        exact.mean[rows],
        exact.sd[rows],
        exact.quantiles[rows],
        None if exact.probabilities is None else exact.probabilities[rows],
        exact.forms and tuple(exact.forms[row] for row in rows),
    )
