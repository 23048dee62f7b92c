"""What inference hands over for each reported variable, and names that clash with no other."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ppl.quick_dataclass import dataclass

Kind = Literal["real", "integer", "boolean", "label"]


@dataclass(frozen=True)
class Axis:
    """One dimension of a variable, with its labels if it has any."""

    size: int
    name: str | None = None  # the size name or enum that the model uses for it
    labels: tuple[str, ...] | None = None  # None: positions 1..size


@dataclass(frozen=True)
class Variable:
    """A named array, and which of its elements are reported."""

    name: str
    axes: tuple[Axis, ...]
    kind: Kind
    elements: np.ndarray  # the reported elements, as increasing row-major offsets
    fixed: np.ndarray | None = None  # the whole array: known values, NaN elsewhere
    labels: tuple[str, ...] | None = None  # of the values 1..n, when kind is "label"
    values: range | None = None  # every possible value, when it is discrete and they are few
    unbounded: bool = False  # so that its tail may be too heavy for a mean

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)


@dataclass(frozen=True)
class Marginals:
    """Exact summaries: the first axis of each array follows Variable.elements."""

    mean: np.ndarray
    sd: np.ndarray
    quantiles: np.ndarray  # (elements, levels): at the `quantile_levels` of their result
    probabilities: np.ndarray | None = None  # (elements, len(Variable.values))
    forms: tuple[str, ...] | None = None  # closed forms by name, such as "Beta(4, 5)"


@dataclass(frozen=True)
class Step:
    """One line of the plan."""

    variables: tuple[str, ...]
    step: str
    why: str


def quantile_levels(interval: float | None) -> tuple[float, ...]:
    """5%, 50% and 95%; and then the ends of the central interval that was asked for, if one was."""
    if interval is None:
        return (0.05, 0.5, 0.95)
    tail = float(f"{(1 - interval) / 2:.12g}")  # 0.025 itself, so that 4,000 times it is 100
    return (*quantile_levels(None), tail, 1 - tail)


def interval_ends(quantiles: np.ndarray) -> np.ndarray:
    """Of those along the last axis: the interval that was asked for, or else 5% and 95%."""
    return quantiles[..., 3:] if quantiles.shape[-1] > 3 else quantiles[..., ::2]


def unused(name: str, taken: set[str]) -> str:
    """The name, with underscores added until it is new; it is then taken."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name
