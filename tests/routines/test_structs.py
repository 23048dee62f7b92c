"""A struct means the same to Python and to machine code."""

from __future__ import annotations

import numpy as np
import pytest

from ppl.native.library import native
from ppl.routines.abi import Doubles, routine
from ppl.routines.structs import OnePerRow, Struct, Structs


class Summand(Struct):
    position: int
    weight: float
    counts: bool = True


class Total(Struct):
    value: float = 0.0
    positive: bool = False


class WeightedSum(Struct):
    values: Doubles
    terms: Structs[Summand]
    count: int
    total: Total


@routine
def add_up(job: WeightedSum) -> int:
    used = 0
    for k in range(job.count):
        term = job.terms[k]
        if term.counts:
            job.total.value += term.weight * job.values[term.position]
            term.position = -1
            used += 1
    job.total.positive = job.total.value > 0
    return used


@pytest.mark.parametrize("compiled", [False, True])
def test_fields_are_read_and_written(compiled):
    terms = Structs(Summand, 3, position=[2, 0, 1], weight=[0.5, 2, 9], counts=[True, True, False])
    job = WeightedSum(values=np.arange(1, 7)[::2], terms=terms, count=3, total=Total())
    assert (native(add_up) if compiled else add_up)(job) == 2
    assert (job.total.value, job.total.positive) == (0.5 * 5 + 2 * 1, True)
    assert terms.column("position").tolist() == [-1, -1, 1]


def test_rows_are_taken_as_a_copy():
    terms = Structs(Summand, 3, position=[2, 0, 1], weight=1.5)
    some = terms.take(np.array([2, 0]), counts=False)
    assert [(term.position, term.weight, term.counts) for term in some] == [
        (1, 1.5, False),
        (2, 1.5, False),
    ]
    assert all(term.counts for term in terms)


@pytest.mark.parametrize("fields", [{"position": 1}, {"position": 1, "weight": 1, "wieght": 2}])
def test_a_missing_or_misspelt_field_is_refused(fields):
    with pytest.raises(TypeError, match="Summand"):
        Summand(**fields)


class Slot(Struct):
    values: Doubles = None
    scale: float = -2.5
    length: int = 2


@routine
def scale_slots(slots: Structs[Slot], count: int) -> bool:
    for k in range(count):
        for j in range(slots[k].length):
            slots[k].values[j] *= slots[k].scale
    return count > 2


def test_each_struct_starts_from_the_defaults():
    Slot().scale = 1.0
    Structs(Slot, 1)[0].length = 9
    for slot in (Slot(), Structs(Slot, 2)[1]):
        assert (slot.values, slot.scale, slot.length) == (None, -2.5, 2)


@pytest.mark.parametrize("compiled", [False, True])
def test_each_row_may_point_to_its_own_slice(compiled):
    matrix = np.ones((3, 2))
    slots = Structs(Slot, 3, values=OnePerRow(matrix), scale=[2, 3, 4]).take(np.array([2, 0]))
    assert (native(scale_slots) if compiled else scale_slots)(slots, 2) is False
    assert matrix.tolist() == [[2, 2], [1, 1], [4, 4]]


def test_too_few_slices_are_refused():
    with pytest.raises(ValueError, match="one slice for each row"):
        Structs(Slot, 3, values=OnePerRow(np.ones((1, 2))))
