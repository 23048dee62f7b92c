"""The summaries of the reported variables, gathered from the solvers of their elements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.exact.marginals import (
    MAX_NAMED_ROWS,
    Mixture,
    SharedPoints,
    lacks_moments,
    summarise,
)
from ppl.ir.consecutive import are_equal, consecutive, is_increasing
from ppl.variables import Marginals


class _SummarisedRows(NamedTuple):
    rows: np.ndarray  # among a variable's reported elements
    summary: Marginals


def reported_marginals(
    bound: Bound, solved: Iterable[tuple[np.ndarray, Mixture | SharedPoints]], levels: np.ndarray
) -> tuple[dict[str, Marginals], list[str]]:
    """`solved` gives some reported cells at a time, with their marginals.

    Also returns a message for each variable whose moments overflow, or have no value.
    """
    places = _Places(bound)
    parts: list[list[_SummarisedRows]] = [[] for _ in bound.reported]
    faults = []
    for cells, solution in solved:
        for number, chosen, rows in places.of(cells):
            variable = bound.reported[number].variable
            mixture = solution
            if isinstance(mixture, SharedPoints):
                of_rows = mixture._replace(probabilities=mixture.probabilities[chosen])
                if summary := of_rows.compiled_summary(variable.values, levels):
                    parts[number].append(_SummarisedRows(rows, summary))
                    continue
                mixture = mixture.mixture()
            of_variable = [(weight[chosen], part.take(chosen)) for weight, part in mixture]
            summary = summarise(of_variable, variable.values, levels)
            parts[number].append(_SummarisedRows(rows, summary))
            is_unknown = np.isnan(bound.variables[variable.name].known[variable.elements[rows]])
            if (lacks_moments(of_variable, summary) & is_unknown).any():
                faults.append(
                    f"the mean or sd of `{variable.name}` cannot be computed: "
                    "some of its values are too large, or are not numbers"
                )
    names = (reported.variable.name for reported in bound.reported)
    return dict(zip(names, map(_in_order, parts))), list(dict.fromkeys(faults))


class _Places:
    """Where cells stand among the reported variables."""

    def __init__(self, bound: Bound) -> None:
        self.bound = bound
        self._starting_at = {
            int(item.cells[0]): n for n, item in enumerate(bound.reported) if len(item.cells)
        }

    @cached_property
    def _variable_and_row(self) -> np.ndarray:
        variable_of, row_of = both = np.zeros((2, self.bound.reported_cells.max() + 1), np.int32)
        for number, reported in enumerate(self.bound.reported):
            variable_of[reported.cells] = number
            row_of[reported.cells] = np.arange(len(reported.cells))
        return both

    def of(self, cells: np.ndarray) -> Iterator[tuple[int, slice | np.ndarray, np.ndarray]]:
        """Each variable's number, an index to its cells among these, and their rows in it."""
        number = self._starting_at.get(int(cells[0]))
        if number is not None and are_equal(cells, self.bound.reported[number].cells):
            yield number, slice(None), consecutive(0, len(cells))  # a slice saves copies
            return
        numbers, rows = self._variable_and_row[:, cells]
        for number in np.unique(numbers).tolist():
            chosen = numbers == number
            yield number, chosen, rows[chosen]


def _in_order(parts: Sequence[_SummarisedRows]) -> Marginals:
    if len(parts) == 1 and is_increasing(parts[0].rows):
        return parts[0].summary
    order = np.argsort(np.concatenate([part.rows for part in parts]), kind="stable")
    summaries = [part.summary for part in parts]

    def joined(columns: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(columns)[order]

    forms: list[str] = []
    if len(order) <= MAX_NAMED_ROWS:
        for rows, summary in parts:
            forms += summary.forms or [""] * len(rows)
    listed = [summary.probabilities for summary in summaries if summary.probabilities is not None]
    return Marginals(
        mean=joined([summary.mean for summary in summaries]),
        sd=joined([summary.sd for summary in summaries]),
        quantiles=joined([summary.quantiles for summary in summaries]),
        probabilities=joined(listed) if listed else None,
        forms=tuple(forms[k] for k in order) if any(forms) else None,
    )
