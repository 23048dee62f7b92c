"""The engine behind a result that was loaded from a file."""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Bound, Reported
from ppl.bind.problem import Problem
from ppl.errors import DataError, Error
from ppl.inference.answer import Answer, Details, Draws
from ppl.inference.exact import solve as exact
from ppl.results.record import Record
from ppl.workflow.fit import Fit
from ppl.workflow.named_draws import placed
from ppl.workflow.saved_fit import SavedFit


class _Rebound(NamedTuple):
    problem: Problem
    binder: Binder
    bound: Bound
    answer: Answer


class ReopenedFit(Fit):
    """It binds the model only when a question needs it, so the draws can always be read."""

    def __init__(self, saved: SavedFit, record: Record, problem: Callable[[], Problem]) -> None:
        self.settings = saved.settings
        self._rebind = functools.partial(_rebound, saved, record, problem)

    def __getattr__(self, name: str) -> Any:
        if name not in _Rebound._fields:
            raise AttributeError(name)
        vars(self).update(self._rebind()._asdict())
        return vars(self)[name]


def _rebound(saved: SavedFit, record: Record, make_problem: Callable[[], Problem]) -> _Rebound:
    try:
        problem = make_problem().seeded(saved.settings.seed)
        binder = problem.bind()
    except Error as error:
        error.notes += ("this is the model of a saved fit, with the inputs that were saved",)
        raise
    bound = binder.bound.branch()
    _require_same_layout(saved, record, binder)
    bound.reported[:] = [
        Reported(variable, bound.variables[variable.name].first + variable.elements)
        for variable in record.variables
    ]
    bound.preset_known()
    draws, by_row = placed(bound, saved.draws, saved.settings)

    @functools.cache
    def solution() -> Answer:
        settings = dataclasses.replace(saved.settings, method="exact")
        return exact.run(bound, settings)

    def sampler(count: int) -> Draws:
        sample = solution().sampler
        assert sample is not None
        return sample(count)

    answer = Answer(
        record.method,
        [],
        draws,
        dict(record.draws or {}),
        marginals=dict(record.marginals) if record.marginals else None,
        sampler=sampler if record.marginals else None,
        by_row=by_row,
        warnings=list(record.warnings),
        converged=record.converged,
        details=typing.cast(Details, dict(record.details)),
        sampler_stats=record.sampler_stats,
        log_evidence=record.log_evidence,
        log_evidence_error=record.log_evidence_error,
        independent=record.independent,
        approximate=record.approximate,
        effective_size=record.effective_size,
    )
    return _Rebound(problem, binder, bound, answer)


def _require_same_layout(saved: SavedFit, record: Record, binder: Binder) -> None:
    """Another version of ppl may read the same text and inputs otherwise."""
    variables = binder.bound.variables
    changed = [
        *(x for x, labels in saved.labels.items() if labels != list(binder.enums.get(x, ()))),
        *(x.name for x in record.variables if x.axes != getattr(variables.get(x.name), "axes", 0)),
    ]
    for name, (_, values) in record.observed.items():
        _, now = binder.bound.observed.get(name, (None, np.empty(0)))
        if not np.array_equal(np.ravel(values), np.ravel(now), equal_nan=True):
            changed.append(name)
    if changed:
        message = f"the saved model and inputs no longer give the `{changed[0]}` that was fitted"
        raise DataError(message, hint="fit the model again")
