"""The data beside data sets that the model drew, split into groups and reduced to statistics."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.data.element_names import possible_values, value_name
from ppl.errors import UsageError, suggestion
from ppl.results.engine import InputValues
from ppl.results.record import Record, full_array
from ppl.variables import Variable

MAX_REPLICATES = 400  # data sets behind an interval
MAX_GROUPING_VALUES = 12  # of a number, that each make a group; whole numbers may be codes
MAX_GROUPS = 100  # more could not be named along an axis
BINS = 5  # of equal counts, for a number with more values

Statistic = Callable[[np.ndarray], Any]  # of one data set's values in one group
STATISTICS: dict[str, Statistic] = {
    "mean": np.mean,
    "sd": lambda values: np.std(values, ddof=1) if len(values) > 1 else np.nan,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "sum": np.sum,
}


def statistic(stat: Any) -> tuple[str, Statistic]:
    """Its name and its function, from a name, a function or the level of a quantile."""
    if callable(stat):
        name = getattr(stat, "__name__", "")
        return name if name.isidentifier() else "statistic", stat
    if isinstance(stat, float) and 0 < stat < 1:
        return f"{100 * stat:g}% quantile", functools.partial(np.quantile, q=stat)
    if isinstance(stat, str) and stat in STATISTICS:
        return stat, STATISTICS[stat]
    choices = f"give one of {', '.join(STATISTICS)}, a quantile's level such as 0.9, or a function"
    hint = suggestion(str(stat), STATISTICS) or choices
    raise UsageError(f"there is no statistic {stat!r}", hint=hint)


def spaced(rows: Any, count: int) -> Any:
    return rows[:: max(1, len(rows) // count)][:count]


def data_sets(predicted: Record, name: str) -> np.ndarray:
    """As (data set, reported element): first the recorded one, and then some that were drawn."""
    variable, _ = predicted.locate(name)
    draws = predicted.flat_draws(variable)
    draws = spaced(draws.reshape(-1, draws.shape[2]), MAX_REPLICATES)
    return np.vstack([np.ravel(predicted.replicated[name][1])[variable.elements], draws])


class Group(NamedTuple):
    name: str
    members: np.ndarray  # a mask, as `data_sets`


def groups(
    predicted: Record,
    name: str,
    by: Sequence[str],
    values_of: Callable[[str, Variable], InputValues],
) -> list[Group]:
    """One for each combination that the data have. Cells that were blank belong to none."""
    variable, _ = predicted.locate(name)
    recorded = data_sets(predicted, name)
    present = np.broadcast_to(~np.isnan(recorded[0]), recorded.shape)
    splits = [list(_split(_grouping(predicted, variable, each, values_of))) for each in by]
    if (count := int(np.prod([len(split) for split in splits]))) > MAX_GROUPS:
        hint = f"a plot has room for {MAX_GROUPS}; group by less"
        raise UsageError(f"{' and '.join(by)} would make {count:,} groups", hint=hint)
    combined = (
        Group(
            ", ".join(part.name for part in parts),
            functools.reduce(np.logical_and, (part.members for part in parts), present),
        )
        for parts in itertools.product(*splits)
    )
    return [group for group in combined if group.members[0].any()]


def _grouping(
    predicted: Record, outcome: Variable, by: str, values_of: Callable[[str, Variable], InputValues]
) -> InputValues:
    """An outcome, such as the choice beside a response time, groups each data set by its own."""
    if by not in predicted.replicated or predicted.locate(by)[0].axes != outcome.axes:
        found = values_of(by, outcome)
        return found._replace(values=found.values[None, outcome.elements])
    variable, _ = predicted.locate(by)
    drawn = data_sets(predicted, by)
    values = full_array(variable, drawn, variable.fixed).reshape(len(drawn), -1)
    labels = {x: value_name(variable, x) for x in possible_values(variable) or ()}
    is_named = variable.kind in ("boolean", "label")
    return InputValues(by, values[:, outcome.elements], labels if is_named else None)


def _split(grouping: InputValues) -> Iterator[Group]:
    values = grouping.values
    recorded = values[0][~np.isnan(values[0])]
    distinct = grouping._replace(values=np.unique(recorded))
    may_be_codes = (recorded == np.rint(recorded)).all() and 2 * len(distinct.values) < len(
        recorded
    )
    most = MAX_GROUPS if may_be_codes else MAX_GROUPING_VALUES
    if grouping.labels or len(distinct.values) <= most:
        yield from (Group(name, values == x) for name, x in zip(distinct.names, distinct.values))
        return
    edges = np.unique(np.quantile(recorded, np.linspace(0, 1, BINS + 1)))
    bins = np.where(np.isnan(values), -1, np.searchsorted(edges[1:-1], values))
    for k, (low, high) in enumerate(itertools.pairwise(edges)):
        yield Group(f"{low:.4g} to {high:.4g}", bins == k)


def reduced(values: np.ndarray, group: Group, function: Statistic) -> np.ndarray:
    """The statistic of each data set; NaN for one that has no member of the group."""
    return of_each_row(function, (row[members] for row, members in zip(values, group.members)))


def of_each_row(function: Statistic, rows: Iterable[np.ndarray]) -> np.ndarray:
    results = [function(row) if len(row) else np.nan for row in rows]
    if any(np.ndim(result) for result in results):
        raise UsageError("`stat` must give one number for an array of values")
    return np.array(results, float)
