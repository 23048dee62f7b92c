"""A discrete state that a recurrence computes becomes an unknown, whose prior has one value.

In `z[t] = 1 - z[t-1] if flip[t] else z[t-1]`, each z reads every flip so far, and a message would
have to hold them all. As an unknown, z[t] stands between the past and the future.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ppl.bind.inner.inner_binder import InnerBinder
from ppl.ir.expr import cell, data
from ppl.ir.maths import constraint, equal
from ppl.ir.schedule import Flow
from ppl.ir.statements import Random, Table

MIN_HISTORIES = 1024  # settings of all that the states read; fewer are as quick summed whole


def with_states_as_unknowns(model: InnerBinder) -> None:
    flow = Flow(model.definitions, model.builder.cells.size)
    for group, is_recurrence in flow.groups:
        states = [x for x in group if isinstance(x, Table) and math.isfinite(_log_size(x))]
        if is_recurrence and states and _sum_up_histories(model, flow, states):
            model.replace_definitions([x for x in model.definitions if x not in states])
            model.bound.randoms.extend(_as_prior(model, state) for state in states)


def _log_size(state: Table) -> float:
    """Of the number of its values."""
    x = state.expr
    return math.log(x.high - x.low + 1) if x.is_integer else math.inf


def _sum_up_histories(model: InnerBinder, flow: Flow, states: list[Table]) -> bool:
    """Whether all the unknowns that they read have more settings than a step between them has."""
    is_read, _ = flow.upstream(model.builder.cells.mask(state.writes for state in states))
    instances = model.top.frame.rows
    log_histories = np.zeros(instances.count)
    for prior in model.bound.randoms:
        rows = is_read[prior.target]
        if rows.any() and prior not in model.statements.stand_ins:
            if not prior.discrete:
                return False
            assert prior.origin.rows is not None
            log_size = math.log(prior.value.high - prior.value.low + 1)
            np.add.at(log_histories, prior.origin.rows.within(instances)[rows], log_size)
    return log_histories.max() > max(2 * sum(map(_log_size, states)), math.log(MIN_HISTORIES))


def _as_prior(model: InnerBinder, state: Table) -> Random:
    value, target = state.expr, state.writes[:, 0]
    x = cell(target, value.bounds)
    rows = next(use.rows for use in model.bound.uses if use.target is state.target)
    origin = replace(state.origin, rows=rows)
    log_prior = constraint(equal(x, value))
    return Random(target, origin, x, log_prior, data(value.low), data(value.high), value, True)
