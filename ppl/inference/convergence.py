"""When an answer counts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ppl.graph.bound import Bound
from ppl.inference.answer import Draws
from ppl.results.diagnostics import diagnose, split_rhat
from ppl.results.names import element_names

RHAT, RHAT_IN_LARGE_ARRAYS, ESS = 1.01, 1.05, 400
LARGE_ARRAY = 100


@dataclass
class Verdict:
    faults: list[str] = field(default_factory=list)
    worst_rhat: float = 1.0
    frozen: list[int] = field(default_factory=list)  # cells of the chain's state that never changed


Series = tuple[np.ndarray, Callable[[int], str], np.ndarray | None]  # draws, names, and state cells


def _series(bound: Bound, draws: Draws, reported: Mapping[str, np.ndarray]) -> Iterator[Series]:
    """The chain's own state, whatever is queried, and the reported values that are not part of it."""
    for stored in bound.variables.values():
        if stored.has_cells:
            first, last = np.searchsorted(
                draws.cells, [stored.first, stored.first + len(stored.known)]
            )
            cells = draws.cells[first:last]
            if len(cells):
                yield (
                    draws.values[..., first:last],
                    lambda k, s=stored, c=cells: s.element_name(c[k] - s.first),
                    cells,
                )  # type: ignore[misc]
    for item in bound.reported:
        if item.variable.name in reported and not np.isin(item.cells, draws.cells).all():
            yield (
                reported[item.variable.name],
                lambda k, v=item.variable: element_names(v, slice(k, k + 1))[0],
                None,
            )  # type: ignore[misc]


def judge(bound: Bound, draws: Draws, reported: Mapping[str, np.ndarray]) -> Verdict:
    verdict, few = Verdict(), []
    worst: dict[str, tuple[float, str]] = {}

    def note(kind: str, badness: np.ndarray, describe: Callable[[int], str]) -> None:
        k = int(np.argmax(np.nan_to_num(badness, nan=0)))
        if badness[k] > worst.get(kind, (1, ""))[0]:
            worst[kind] = (badness[k], describe(k))

    for values, name, cells in _series(bound, draws, reported):
        if cells is not None:
            verdict.frozen += cells[values.min((0, 1)) == values.max((0, 1))].tolist()
        if values.shape[2] <= LARGE_ARRAY:
            few.append((values, name))
            continue
        rhat = split_rhat(values)
        suspects = np.argsort(-np.nan_to_num(rhat, nan=0), kind="stable")[:20]
        if rhat[suspects[0]] > 1.002:
            found = diagnose(values[..., suspects])
            rhat, bulk = (
                found.rhat,
                np.where(
                    values.dtype.kind == "f" and (values[0, :50] % 1).any(), found.ess_bulk, np.inf
                ),
            )
            note(
                "ess",
                ESS / bulk,
                lambda k: (
                    f"the effective sample size of `{name(suspects[k])}` is only {bulk[k]:.0f}"
                ),
            )  # noqa: B023
            verdict.worst_rhat = np.nanmax(rhat, initial=verdict.worst_rhat)
            note(
                "rhat",
                (rhat - 1) / (RHAT_IN_LARGE_ARRAYS - 1),
                lambda k: f"R-hat of `{name(suspects[k])}` is {rhat[k]:.3f}",
            )
    if few:
        values = np.concatenate([values for values, _ in few], 2)
        names = [(name, k) for part, name in few for k in range(part.shape[2])]
        found, whole = diagnose(values), (values[:, :50] % 1 == 0).all((0, 1))
        ess = np.fmin(found.ess_bulk, np.where(whole, np.inf, found.ess_tail))
        verdict.worst_rhat = np.nanmax(found.rhat, initial=verdict.worst_rhat)

        def named(k: int) -> str:
            return names[k][0](names[k][1])

        note(
            "rhat",
            (found.rhat - 1) / (RHAT - 1),
            lambda k: f"R-hat of `{named(k)}` is {found.rhat[k]:.3f}",
        )
        note(
            "ess",
            ESS / ess,
            lambda k: f"the effective sample size of `{named(k)}` is only {ess[k]:.0f}",
        )
    advice = {"rhat": "the chains disagree, or are too short", "ess": f"{ESS} are needed"}
    verdict.faults = [f"{text}: {advice[kind]}" for kind, (_, text) in worst.items()]
    if draws.values.shape[1] < 4 and len(draws.cells):
        verdict.faults.append("there are too few draws to check convergence")
    return verdict
