"""The standard `dataclass`, made several times as quick to apply.

The standard one writes and compiles up to six methods for each class. For the 160 classes that a
small run imports, that took a tenth of the run. Here it only collects the fields, so `field`,
`fields` and `replace` work as usual, and the methods are ordinary functions of those fields.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, fields
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]


def _quick_dataclass(
    cls: Any = None,
    /,
    *,
    frozen: bool = False,
    eq: bool = True,
    repr: bool = True,
    kw_only: bool = False,
) -> Any:
    def decorate(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from the signature, slowly
        dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)  # noqa: TID251

        methods: dict[str, Any] = {"__init__": _initialiser(cls)}
        if frozen:
            methods |= {"__setattr__": _refuse_change, "__delattr__": _refuse_change}
        if eq:
            methods |= {"__eq__": _are_equal, "__hash__": _hash if frozen else None}
        if repr:
            methods |= {"__repr__": _as_text}
        for name, method in methods.items():
            if name not in vars(cls):
                setattr(cls, name, method)
        return cls

    return decorate if cls is None else decorate(cls)


def _initialiser(cls: Any) -> Callable[..., None]:
    parameters = [field for field in fields(cls) if field.init]
    positional = [field.name for field in parameters if not field.kw_only]
    allowed = {field.name for field in parameters}
    defaults = {field.name: field.default for field in fields(cls)}
    factories = {
        field.name: field.default_factory
        for field in fields(cls)
        if field.default_factory is not MISSING
    }
    required = {name for name in allowed if defaults[name] is MISSING and name not in factories}
    has_post_init = hasattr(cls, "__post_init__")

    def __init__(self: Any, /, *args: Any, **keywords: Any) -> None:
        given = dict(zip(positional, args), **keywords)
        if len(given) < len(args) + len(keywords) or not required <= given.keys() <= allowed:
            raise TypeError(f"{cls.__name__} takes {', '.join(f.name for f in parameters)}")
        for name, factory in factories.items():
            if name not in given:
                given[name] = factory()
        self.__dict__.update(defaults, **given)
        if has_post_init:
            self.__post_init__()

    return __init__


def _refuse_change(self: Any, name: str, *_: Any) -> None:
    raise FrozenInstanceError(f"cannot change {name!r} of a {type(self).__name__}")


def _compared(self: Any) -> tuple[Any, ...]:
    return tuple([getattr(self, field.name) for field in fields(self) if field.compare])


def _are_equal(self: Any, other: Any) -> bool:
    return _compared(self) == _compared(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(_compared(self))


def _as_text(self: Any) -> str:
    shown = (f"{field.name}={getattr(self, field.name)!r}" for field in fields(self) if field.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


if TYPE_CHECKING:  # type checkers know the standard one by name
    from dataclasses import dataclass  # noqa: TID251
else:
    dataclass = _quick_dataclass
