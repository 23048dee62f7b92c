"""When an answer counts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ppl.bind.bound import Bound
from ppl.diagnostics.convergence import diagnose, split_rhat
from ppl.inference.answer import Draws

RHAT, RHAT_IN_LARGE_ARRAYS, ESS = 1.01, 1.05, 400
LARGE_ARRAY = 100


@dataclass
class Verdict:
    faults: list[str] = field(default_factory=list)
    worst_rhat: float = 1.0
    frozen: list[int] = field(default_factory=list)  # cells of the chain's state that never changed


Series = tuple[np.ndarray, np.ndarray]  # draws, and their cells


def _series(bound: Bound, draws: Draws, reported: Mapping[str, np.ndarray]) -> Iterator[Series]:
    """The chain's own state, whatever is queried, and the reported values that are not part of
    it."""
    for stored in bound.variables.values():
        if stored.has_cells:
            first, last = np.searchsorted(
                draws.cells, stored.first + np.array([0, len(stored.known)])
            )
            if first < last:
                yield draws.values[..., first:last], draws.cells[first:last]
    for item in bound.reported:
        if item.variable.name in reported and not np.isin(item.cells, draws.cells).all():
            yield reported[item.variable.name], item.cells


def _screened(values: np.ndarray, cells: np.ndarray) -> Series:
    """Of a large array, the elements whose plain split R-hat is worst."""
    rhat = np.nan_to_num(split_rhat(values), nan=0)
    suspects = np.argsort(-rhat, kind="stable")[:20]
    return values[..., suspects], cells[suspects]


def judge(bound: Bound, draws: Draws, reported: Mapping[str, np.ndarray]) -> Verdict:
    still = draws.values.min((0, 1)) == draws.values.max((0, 1))
    verdict, series = (
        Verdict(frozen=draws.cells[still].tolist()),
        list(_series(bound, draws, reported)),
    )
    if not series:
        return verdict
    large = [len(cells) > LARGE_ARRAY for _, cells in series]
    series = [_screened(*part) if many else part for part, many in zip(series, large)]
    values, cells = (np.concatenate(column, -1) for column in zip(*series))
    in_large = np.repeat(large, [len(cells) for _, cells in series])
    found, whole = diagnose(values), (np.floor(values[:, :50]) == values[:, :50]).all((0, 1))
    rhat = np.nan_to_num(found.rhat, nan=1, posinf=np.inf)
    ess = np.fmin(found.ess_bulk, np.where(whole | in_large, np.inf, found.ess_tail))
    ess = np.where(np.isnan(ess) | (whole & in_large), np.inf, ess)
    excess, verdict.worst_rhat = (
        (rhat - 1) / (np.where(in_large, RHAT_IN_LARGE_ARRAYS, RHAT) - 1),
        rhat.max(),
    )
    if excess[k := np.argmax(excess)] > 1:
        figure = f"R-hat of `{bound.cell_name(cells[k])}` is {rhat[k]:.3f}"
        verdict.faults.append(f"{figure}: the chains disagree, or are too short")
    if ess[k := np.argmin(ess)] < ESS:
        figure = f"the effective sample size of `{bound.cell_name(cells[k])}` is only {ess[k]:.0f}"
        verdict.faults.append(f"{figure}: {ESS} are needed")
    if draws.values.shape[1] < 4:
        verdict.faults.append("there are too few draws to check convergence")
    return verdict
