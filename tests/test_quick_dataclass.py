"""Each test runs on the standard `dataclass` too, so that the two cannot drift apart."""

import copy
import dataclasses
from dataclasses import FrozenInstanceError, asdict, field, replace

import pytest

from ppl import quick_dataclass


@pytest.fixture(params=[dataclasses, quick_dataclass], ids=["standard", "quick"])
def dataclass(request):
    return request.param.dataclass


@pytest.fixture
def point(dataclass):
    @dataclass(frozen=True)
    class Point:
        x: int
        y: int = 2
        notes: list = field(default_factory=list, compare=False)
        cache: dict = field(default_factory=dict, init=False, repr=False, compare=False)

    return Point


def test_arguments_and_defaults(point):
    assert asdict(point(1)) == {"x": 1, "y": 2, "notes": [], "cache": {}}
    assert list(vars(point(notes=[3], x=1))) == ["x", "y", "notes", "cache"]
    assert point(1).notes is not point(1).notes
    assert repr(replace(point(1, notes=[3]), y=5)).endswith("Point(x=1, y=5, notes=[3])")


@pytest.mark.parametrize(
    ("args", "keywords"),
    [((), {}), ((1, 2, [], {}), {}), ((1,), {"x": 1}), ((1,), {"z": 1}), ((1,), {"cache": {}})],
)
def test_wrong_arguments_are_refused(point, args, keywords):
    with pytest.raises(TypeError):
        point(*args, **keywords)


def test_a_frozen_instance_cannot_change(point):
    with pytest.raises(FrozenInstanceError):
        point(1).x = 2
    with pytest.raises(FrozenInstanceError):
        del point(1).x
    assert copy.deepcopy(point(1)) == point(1)


def test_equality_is_by_class_and_compared_fields(point):
    class Other(point):
        pass

    assert len({point(1), point(1, notes=[3]), point(1, 3), Other(1)}) == 3


def test_a_mutable_instance_has_a_hash_only_if_it_compares_by_identity(dataclass):
    @dataclass
    class ByValue:
        x: int

    @dataclass(eq=False)
    class ByIdentity:
        x: int

    changed = ByValue(1)
    changed.x = 2
    assert changed == ByValue(2)
    assert ByValue.__hash__ is None
    assert len({ByIdentity(1), ByIdentity(1)}) == 2


def test_a_subclass_adds_fields_and_keeps_its_own_methods(dataclass, point):
    @dataclass(frozen=True, kw_only=True)
    class Named(point):
        name: str

        def __post_init__(self):
            self.notes.append(self.name)

        def __repr__(self):
            return f"{self.notes} at {self.x}"

    assert repr(Named(1, name="a")) == "['a'] at 1"
    with pytest.raises(TypeError):
        Named(1, 2, [], "a")
