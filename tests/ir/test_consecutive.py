"""Shared columns of consecutive integers behave as plain arrays do."""

import gc
import weakref

import numpy as np
import pytest

from ppl.ir import consecutive as c
from ppl.ir.expr import cell, data, position

COUNT = 2 * c.MIN_SHARED_LENGTH


def test_only_stretches_of_a_shared_column_are_known():
    column = c.consecutive(5, COUNT)
    assert c.as_range(column) == range(5, 5 + COUNT)
    assert c.as_range(column[3:-1]) == range(8, 4 + COUNT)
    others = [column[::2], column[::-1], column.copy(), column.view(float), column[:, None]]
    assert not any(map(c.as_range, [*others, np.broadcast_to(column[:1], COUNT)]))


def test_it_cannot_be_changed_and_is_freed():
    column = c.consecutive(10**9, COUNT)
    with pytest.raises(ValueError, match="read-only"):
        column[0] = 1
    shared = weakref.ref(column.base)
    del column
    gc.collect()
    assert shared() is None


@pytest.mark.parametrize("first", [-3, 0, 7])
def test_indexing_agrees_with_numpy(first):
    values = np.random.default_rng(1).normal(size=2 * COUNT)
    column = c.consecutive(first, COUNT)
    for positions in (column, column[:, None], column[::-1]):
        assert np.array_equal(c.selected(values, positions), values[positions])
        ours, theirs = values.copy(), values.copy()
        c.assign(ours, positions, 0.0)
        theirs[positions] = 0.0
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("gap", [-1, 0, 1, 10 * COUNT])
def test_two_columns_side_by_side(gap):
    one = c.consecutive(2, COUNT)
    other = c.shifted(one, gap)
    matrix = c.side_by_side([one, other], COUNT)
    assert np.array_equal(matrix, np.arange(2, 2 + COUNT)[:, None] + [0, gap])
    assert c.are_equal(*matrix.T) == (gap == 0)


@pytest.mark.parametrize("true_at", [slice(0), slice(None), slice(4, -4), slice(None, None, 2)])
def test_where_true(true_at):
    mask = np.zeros(COUNT, bool)
    mask[true_at] = True
    assert np.array_equal(c.where_true(mask), np.flatnonzero(mask))


def test_expressions_do_not_tell_them_from_plain_arrays():
    shared, plain = c.consecutive(1, COUNT), np.arange(1, COUNT + 1)
    assert data(shared) is data(plain) and cell(shared) is cell(plain)
    assert data(shared) - 1 is data(plain - 1)
    assert data(shared) + 0.5 is data(plain + 0.5)
    assert np.array_equal(position(data(shared).value, COUNT - 5), np.minimum(plain, COUNT - 5) - 1)


def test_a_shift_past_the_exact_integers_rounds_as_numpy_does():
    column = c.consecutive(1, COUNT, np.float64)
    assert np.array_equal((data(column) + 2.0**54).value, column + 2.0**54)
