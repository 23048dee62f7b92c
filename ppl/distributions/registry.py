"""The table of families by name, and the decorators that fill it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from ppl.distributions.law import Distribution, Law, Site, common_home, common_shape
from ppl.distributions.probability_vectors import vector
from ppl.ir.arrays import Array, Indices, element_of
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.quick_dataclass import dataclass


@dataclass(frozen=True)
class Family:
    """A named distribution, with its parameters and the function that builds it."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    alternatives: tuple[str, ...]  # other ways to give the last required parameter
    build: Callable[..., Distribution]
    elementwise: bool  # must its array arguments share one shape?
    vectors: tuple[str, ...] = ()  # but for these, which each element takes whole


FAMILIES: dict[str, Family] = {}
Constructor = TypeVar("Constructor", bound=Callable[..., Any])


def family(constructor: Constructor) -> Constructor:
    """Register a scalar law under the name of its class.

    Array arguments give one law for each element. A parameter that is annotated as `Law` takes a
    distribution, one that is annotated as `Array` a whole vector, and any other a number.
    """
    parameters = _parameters(constructor)
    takes_law = {p.name for p in parameters if p.annotation in (Law, "Law")}
    vectors = tuple(p.name for p in parameters if p.annotation in (Array, "Array"))

    def build(site: Site, **arguments: Any) -> Distribution:
        for name, argument in arguments.items():
            _require_kind(site, name, argument, name in takes_law)
        home = common_home(site.frame, list(arguments.values()))
        whole = {name: vector(site, name, arguments.pop(name)) for name in vectors}

        def law_of_element(frame: Frame, indices: Indices, value: Any) -> Law:
            def element(argument: Any) -> Any:
                if isinstance(argument, Distribution):
                    return argument.at(frame, indices, value)
                return element_of(argument, home, frame, indices)

            elements = {name: element(argument) for name, argument in arguments.items()}
            law = constructor(site.on(frame), **elements, **whole)
            law.site = site.on(frame)
            return law

        return Distribution(home, common_shape(home, list(arguments.values())), law_of_element)

    _register(constructor.__name__, constructor, build, elementwise=True, vectors=vectors)
    return constructor


def array_family(name: str) -> Callable[[Constructor], Constructor]:
    """Register a function that builds a Distribution from whole arrays."""

    def register(constructor: Constructor) -> Constructor:
        _register(name, constructor, constructor, elementwise=False)
        return constructor

    return register


def _parameters(constructor: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that a model gives, which are all but the site."""
    return list(inspect.signature(constructor).parameters.values())[1:]


def _register(
    name: str,
    constructor: Callable[..., Any],
    build: Any,
    elementwise: bool,
    vectors: tuple[str, ...] = (),
) -> None:
    """Keyword-only parameters replace the last positional one, whose default is then no option."""
    parameters = _parameters(constructor)
    alternatives = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
    positional = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
    required = tuple(p.name for p in positional if p.default is p.empty or alternatives)
    optional = tuple(p.name for p in positional if p.name not in required)
    FAMILIES[name] = Family(name, required, optional, alternatives, build, elementwise, vectors)


def _require_kind(site: Site, name: str, argument: Any, takes_law: bool) -> None:
    if not takes_law:
        if not isinstance(argument, Expr | Array):
            message = f"`{name}` of {site.family} must be a number, not a distribution"
            raise site.error(message, name)
    elif not isinstance(argument, Distribution):
        raise site.error(f"`{name}` of {site.family} must be a distribution", name)
    elif argument.joint:
        raise site.error(f"{site.family} takes a distribution of one number", name)
