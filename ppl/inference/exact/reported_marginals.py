"""The summaries of the reported variables, gathered from the solvers of their elements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.exact.marginals import MAX_NAMED_ROWS, Mixture, lacks_moments, summarise
from ppl.variables import Marginals


class _SummarisedRows(NamedTuple):
    rows: np.ndarray  # among a variable's reported elements
    summary: Marginals


def reported_marginals(
    bound: Bound, solved: Iterable[tuple[np.ndarray, Mixture]]
) -> tuple[dict[str, Marginals], list[str]]:
    """`solved` gives some reported cells at a time, with their marginals.

    Also returns a message for each variable whose moments overflow, or have no value.
    """
    variable_of, row_of = np.zeros((2, bound.reported_cells.max(initial=0) + 1), np.int32)
    for number, reported in enumerate(bound.reported):
        variable_of[reported.cells] = number
        row_of[reported.cells] = np.arange(len(reported.cells))

    parts: list[list[_SummarisedRows]] = [[] for _ in bound.reported]
    faults = []
    for cells, mixture in solved:
        for number, chosen in _by_value(variable_of[cells]):
            variable = bound.reported[number].variable
            rows = row_of[cells[chosen]]
            of_variable = [(weight[chosen], part.take(chosen)) for weight, part in mixture]
            summary = summarise(of_variable, variable.values)
            parts[number].append(_SummarisedRows(rows, summary))
            is_unknown = np.isnan(bound.variables[variable.name].known[variable.elements[rows]])
            if (lacks_moments(of_variable, summary) & is_unknown).any():
                faults.append(
                    f"the mean or sd of `{variable.name}` cannot be computed: "
                    "some of its values are too large, or are not numbers"
                )
    names = (reported.variable.name for reported in bound.reported)
    return dict(zip(names, map(_in_order, parts))), list(dict.fromkeys(faults))


def _by_value(numbers: np.ndarray) -> Iterator[tuple[int, slice | np.ndarray]]:
    """Each distinct number, and an index to where it stands. A slice saves copies."""
    if numbers.min() == numbers.max():
        yield numbers[0], slice(None)
    else:
        for number in np.unique(numbers):
            yield number, numbers == number


def _in_order(parts: Sequence[_SummarisedRows]) -> Marginals:
    if len(parts) == 1 and (np.diff(parts[0].rows) > 0).all():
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
