"""Which cells change places when two labels of a mixture or a chain are exchanged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ppl.graph.bound import Bound
from ppl.graph.stored import Stored
from ppl.ir.arrays import strides
from ppl.ir.tables import Random
from ppl.ir.walk import nodes
from ppl.plan.joint import Joint

MOST_LABELS = 50


@dataclass(frozen=True, eq=False)
class Labelling:
    """A guess at how labels act. Moves built on it are exact whether or not it is a symmetry."""

    members: np.ndarray  # (labels, cells that belong to each)
    own: int  # how many of those belong to no other label; they come first, locations foremost
    holders: np.ndarray  # the cells whose values are labels
    low: int
    names: tuple[str, ...]
    flips: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # p becomes 1 - p


def labellings(bound: Bound, joint: Joint) -> list[Labelling]:
    """The likeliest guess first."""
    latent = {r.origin.name: r for r in joint.randoms if not r.discrete}
    uncertain = joint.mask(list(latent.values()))
    arrays = [
        stored
        for name, stored in bound.variables.items()
        if stored.axes
        and stored.has_cells
        and uncertain[stored.first : stored.first + len(stored.known)].all()
    ]
    gathers = [x for x in nodes(table.expr for table in joint.terms) if x.op == "gather"]
    guesses = []
    for name in dict.fromkeys(r.origin.name for r in joint.randoms if r.discrete):
        labels = [r for r in joint.randoms if r.origin.name == name]
        low, high = min(r.lower.low for r in labels), max(r.upper.high for r in labels)
        if not 1 <= high - low < MOST_LABELS or sum(r.count for r in labels) <= high - low + 1:
            continue
        held, size, axes = joint.mask(labels), int(high - low + 1), []
        for x in gathers:
            home = bound.locate(int(np.min(x.args[0].value)))
            for index, axis in zip(x.args[1:], x.value[0]):
                if home and any(
                    leaf.op == "cell" and held[leaf.value].any() for leaf in nodes([index])
                ):
                    stored = home[0]
                    axes += [
                        (stored, k)
                        for k, own in enumerate(zip(strides(stored.shape), stored.shape))
                        if own == axis
                    ]
        if axes:
            indexed = [
                (stored, k)
                for stored, k in dict.fromkeys(axes)
                if stored in arrays and stored.shape[k] == size
            ]
            others = [stored for stored in arrays if all(stored is not s for s, _ in indexed)]
            wider = indexed + _of_size(others, size)
            options = [indexed, wider] if all(stored in arrays for stored, _ in axes) else [wider]
            guesses += [
                _labelling(option, latent, np.flatnonzero(held), int(low)) for option in options
            ]
    for size in sorted(bound.builder.interchangeable):
        guesses.append(_labelling(_of_size(arrays, size), latent, np.empty(0, np.int64), 1))
    found = [guess for guess in guesses if guess is not None]
    shares = [
        r
        for r in joint.randoms
        if r.lower.equals(0) and r.upper.equals(1) and not r.discrete and r.width == 1
    ]
    for guess in [guess for guess in found if len(guess.members) == 2]:
        flips = [r.target for r in shares if r.origin.name not in guess.names][:4]
        found += [replace(guess, flips=cells) for cells in flips]
    return found


def _of_size(arrays: Sequence[Stored], size: int) -> list[tuple[Stored, int]]:
    return [(stored, stored.shape.index(size)) for stored in arrays if size in stored.shape]


def _labelling(
    axes: Sequence[tuple[Stored, int]], latent: dict[str, Random], holders: np.ndarray, low: int
) -> Labelling | None:
    if not axes or any(
        s.name not in latent or latent[s.name].geometry == "ordered" for s, _ in axes
    ):
        return None

    def shared(stored: Stored) -> bool:
        return sum(other is stored for other, _ in axes) > 1

    def rank(item: tuple[Stored, int]) -> tuple[bool, bool, bool]:
        random = latent[item[0].name]
        return shared(item[0]), random.geometry == "simplex", random.value.low > -np.inf

    parts, own = [], 0
    for stored, axis in sorted(axes, key=rank):
        cells = stored.first + np.arange(len(stored.known)).reshape(stored.shape)
        parts.append(np.moveaxis(cells, axis, 0).reshape(stored.shape[axis], -1))
        own += 0 if shared(stored) else parts[-1].shape[1]
    names = tuple(dict.fromkeys(stored.name for stored, _ in sorted(axes, key=rank)))
    return Labelling(np.concatenate(parts, 1), own, holders, low, names) if own else None
