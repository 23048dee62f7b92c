"""Which columns a kernel reads once for each run of rows."""

import numpy as np

from ppl.ir.expr import cell, data
from ppl.native.jit import vector_width
from ppl.native.run_layout import Pattern, layout_of

ROWS = np.arange(120)


def test_sorted_groups_become_runs():
    group = cell(1 + ROWS // 40)
    element = cell(10 + ROWS)
    scattered = cell(200 + ROWS * 7 % 120)
    layout = layout_of([group, element, scattered], 120, may_vectorise=True)
    assert layout.starts.tolist() == [0, 40, 80, 120]
    assert layout.width == vector_width()
    assert layout.patterns == {
        group: Pattern.CONSTANT,
        element: Pattern.CONSECUTIVE,
        scattered: Pattern.IRREGULAR,
    }


def test_data_follow_runs_but_make_none():
    in_step = data(ROWS // 40)
    out_of_step = data(ROWS // 60)
    layout = layout_of([in_step, out_of_step, cell(1 + ROWS // 40)], 120, may_vectorise=True)
    assert layout.starts.tolist() == [0, 40, 80, 120]
    assert layout.pattern(in_step) is Pattern.CONSTANT
    assert layout.pattern(out_of_step) is Pattern.IRREGULAR


def test_short_runs_are_not_made():
    layout = layout_of([cell(1 + ROWS // 4)], 120, may_vectorise=True)
    assert layout.starts.tolist() == [0, 120]


def test_cuts_are_kept_however_close():
    layout = layout_of([cell(1 + ROWS)], 120, may_vectorise=True, cuts=ROWS[::2])
    assert layout.starts.tolist() == list(range(0, 121, 2))
    assert layout.width == 1
