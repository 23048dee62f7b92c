"""Whether draws have converged, by R-hat and effective sample size (Vehtari and others 2021)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import NamedTuple

import numpy as np

from ppl.bind.bound import Bound
from ppl.diagnostics.convergence import diagnose, split_rhat
from ppl.inference.answer import Draws
from ppl.quick_dataclass import dataclass

MAX_RHAT = 1.01  # as Vehtari and others (2021) advise
MAX_RHAT_IN_LARGE_ARRAYS = 1.05  # the worst of many is higher by chance
MIN_ESS = 400  # likewise; it gives a mean to 5% of its standard deviation
MIN_DRAWS = 4  # of a chain, so that each half has a variance
LARGE_ARRAY = 100  # elements
SUSPECTS = 20  # elements of a large array that are checked in full
INTEGER_SAMPLE = 50  # draws of a chain that tell whether an element is an integer


@dataclass
class Verdict:
    """What is wrong with the draws so far."""

    faults: list[str] = field(default_factory=list)
    worst_rhat: float = 1.0
    frozen: list[int] = field(default_factory=list)  # cells of the chain's state that never changed


class VariableDraws(NamedTuple):
    values: np.ndarray  # (chain, draw, element)
    cells: np.ndarray


def _variables(
    bound: Bound, draws: Draws, reported: Mapping[str, np.ndarray]
) -> Iterator[VariableDraws]:
    """The chain's own state, whatever is queried, and the reported values that are not part of
    it."""
    for stored in bound.variables.values():
        if not stored.has_cells:
            continue
        first, last = np.searchsorted(draws.cells, [stored.first, stored.first + len(stored.known)])
        if first < last:
            yield VariableDraws(draws.values[..., first:last], draws.cells[first:last])
    for output in bound.reported:
        name = output.variable.name
        if name in reported and not np.isin(output.cells, draws.cells).all():
            yield VariableDraws(reported[name], output.cells)


def _suspects(variable: VariableDraws) -> VariableDraws:
    """Of a large array, the elements whose plain split R-hat is worst; of any other, all."""
    if len(variable.cells) <= LARGE_ARRAY:
        return variable
    rhat = np.nan_to_num(split_rhat(variable.values), nan=0)
    worst = np.argsort(-rhat, kind="stable")[:SUSPECTS]
    return VariableDraws(variable.values[..., worst], variable.cells[worst])


def judge(bound: Bound, draws: Draws, reported: Mapping[str, np.ndarray]) -> Verdict:
    is_frozen = draws.values.min((0, 1)) == draws.values.max((0, 1))
    verdict = Verdict(frozen=draws.cells[is_frozen].tolist())
    variables = list(_variables(bound, draws, reported))
    if not variables:
        return verdict
    checked = [_suspects(variable) for variable in variables]
    values = np.concatenate([variable.values for variable in checked], -1)
    cells = np.concatenate([variable.cells for variable in checked])
    in_large_array = np.repeat(
        [len(variable.cells) > LARGE_ARRAY for variable in variables],
        [len(variable.cells) for variable in checked],
    )
    diagnosis = diagnose(values)

    rhat = np.nan_to_num(diagnosis.rhat, nan=1, posinf=np.inf)
    verdict.worst_rhat = rhat.max()
    excess = (rhat - 1) / (np.where(in_large_array, MAX_RHAT_IN_LARGE_ARRAYS, MAX_RHAT) - 1)
    worst = np.argmax(excess)
    if excess[worst] > 1:
        figure = f"R-hat of `{bound.cell_name(cells[worst])}` is {rhat[worst]:.3f}"
        verdict.faults.append(f"{figure}: the chains disagree, or are too short")

    # Integers and large arrays need only the bulk, and large arrays of integers neither.
    sample = values[:, :INTEGER_SAMPLE]
    is_integer = (np.floor(sample) == sample).all((0, 1))
    ess_tail = np.where(is_integer | in_large_array, np.inf, diagnosis.ess_tail)
    ess = np.fmin(diagnosis.ess_bulk, ess_tail)
    ess = np.where(np.isnan(ess) | (is_integer & in_large_array), np.inf, ess)
    worst = np.argmin(ess)
    if ess[worst] < MIN_ESS:
        name = bound.cell_name(cells[worst])
        figure = f"the effective sample size of `{name}` is only {ess[worst]:.0f}"
        verdict.faults.append(f"{figure}: {MIN_ESS} are needed")

    if draws.values.shape[1] < MIN_DRAWS:
        verdict.faults.append("there are too few draws to check convergence")
    return verdict
