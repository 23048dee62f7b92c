"""Hand an inner model's checks to the rows of the call that rely on them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ppl.bind.inner.instances import Instances
from ppl.ir.checks import Check, Nature
from ppl.ir.expr import data
from ppl.ir.grouping import distinct_rows, ranges
from ppl.ir.maths import ZERO, select
from ppl.ir.scans import scan
from ppl.ir.walk import columns, take, take_all

MAX_CHECKS_PER_ROW = 4  # on average; past this, the rows of an instance share one running check


def on_some(check: Check, rows: np.ndarray) -> Check:
    broken, *shown = take_all([check.broken, *check.shown], rows)
    return replace(check, broken=broken, shown=shown)


def require_from_step(
    instances: Instances, check: Check, instance: np.ndarray, step: np.ndarray
) -> None:
    """Each of the check's rows counts for one instance, from some step on."""
    call = instances.frame
    order = np.lexsort((step, instance))
    if check.broken.is_data:  # the first breach in each instance says all
        order = order[check.broken.column(len(step))[order] != 0]
        keys = [instance[order]]
    else:
        keys = [instance[order], *(leaf.value[order] for leaf in columns([check.broken]))]
    if not len(order):
        return
    group, _ = distinct_rows(keys, len(order))
    order = order[np.sort(np.unique(group, return_index=True)[1])]
    check, instance, step = on_some(check, order), instance[order], step[order]

    span = int(max(step.max(), instances.step_of_row.max())) + 1
    codes = instance * span + step
    first = np.searchsorted(codes, instances.of_row * span)
    counts = (
        np.searchsorted(codes, instances.of_row * span + instances.step_of_row, "right") - first
    )
    if counts.sum() <= MAX_CHECKS_PER_ROW * (call.count + len(codes)):
        rows, items = ranges(first, counts)
        if len(rows):
            call.subset(rows).enforce(on_some(check, items))
        return

    checks = call.top.subset(np.zeros(len(codes), np.int64))
    running = scan("max", checks, np.diff(instance, prepend=-1) != 0, check.broken)
    so_far = take(running, np.maximum(first + counts - 1, 0))
    nature = Nature.RANGE if check.nature is Nature.NUMBER else check.nature
    shown = [data(math.nan) if x.varying else x for x in check.shown]
    broken = select(data(counts > 0), so_far > 0, ZERO)
    call.enforce(replace(check, broken=broken, shown=shown, nature=nature))
