"""Which cells change places when two labels of a mixture or a chain are exchanged.

What each label reads suggests how they act. That guess is enough for Metropolis moves that swap
labels. Draws are relabelled only once `identities` has proved it to be a symmetry.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.stored import Stored
from ppl.ir.expr import Expr, data
from ppl.ir.schedule import Flow
from ppl.ir.statements import Random, Table, grouped, reads_in, rows_reading
from ppl.ir.walk import rewrite
from ppl.passes.joint import Joint
from ppl.passes.symmetry_proof import Identity, Point, Unproven, arbitrary_point

MAX_LABELS = 50
MAX_OPTIONS = 4  # further arrays, or probabilities to flip, that are each tried on their own
NO_CELLS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Labelling:
    members: np.ndarray  # (labels, cells that belong to each)
    own: int  # how many of those belong to no other label; they come first, locations foremost
    holders: np.ndarray  # the cells whose values are labels
    low: int
    names: tuple[str, ...]
    flips: np.ndarray = field(default_factory=lambda: NO_CELLS)  # p becomes 1 - p
    exchangeable: bool = False  # is it proved that no exchange alters the density?
    sorts: bool = False  # the program sorts them, so unsorted they keep their meaning

    def exchanged(self, point: Point, pairs: Sequence[tuple[int, int]]) -> Point:
        state, weights = point.state.copy(), point.weights.copy()
        for a, b in pairs:
            own, shared = np.split(self.members[[a, b]], [self.own], 1)
            for cells in (own, *shared.T):  # a transition matrix's rows, and then its columns
                state[cells] = state[cells[::-1]]
            state[self.flips] = 1 - state[self.flips]
            weights[[a, b]] = weights[[b, a]]
        return replace(point, state=state, weights=weights)


@dataclass(frozen=True, eq=False)
class _Components:
    """For each label, the cells that are read under it, in the order in which they are read."""

    reads: list[np.ndarray]
    holders: np.ndarray = field(default_factory=lambda: NO_CELLS)
    low: int = 1
    sorts: bool = False


def labelling_of(bound: Bound, joint: Joint) -> Labelling | None:
    """The first guess that is a symmetry; failing that, the first guess."""
    sources = [*_by_label_variables(joint), *_by_mixtures(bound, joint)]
    alike = grouped(sources, lambda source: len(source.reads))
    sources += [_together(group) for group in alike if len(group) > 1]
    guesses = [guess for source in sources for guess in _guesses(bound, joint, source)]
    proved = next((guess for guess in guesses if _is_symmetry(joint, guess)), None)
    return replace(proved, exchangeable=True) if proved else next(iter(guesses), None)


def _is_symmetry(joint: Joint, guess: Labelling) -> bool:
    """One exchange and one rotation of all the labels generate every permutation."""
    size = len(guess.members)
    point = arbitrary_point(joint, guess.holders, size, guess.low)
    rotation = [(k, k + 1) for k in range(size - 1)]
    try:
        identity = Identity(joint, np.append(guess.members, guess.flips), point)
        generators = [rotation[:1], rotation][: size - 1]
        return all(identity.holds_at(guess.exchanged(point, pairs)) for pairs in generators)
    except Unproven:
        return False


def _cells_read(exprs: Sequence[Expr]) -> np.ndarray:
    return np.concatenate([NO_CELLS, *(read.cells() for x in exprs for read in reads_in(x))])


def _by_label_variables(joint: Joint) -> Iterator[_Components]:
    discrete = [random for random in joint.randoms if random.discrete]
    for parts in grouped(discrete, lambda random: random.origin.name):
        low, high = parts[0].lower, parts[0].upper
        if not low.is_data or not high.is_data or low.varying or high.varying:
            continue
        held, size = joint.mask(parts), high.value - low.value + 1
        same_range = all(part.lower is low and part.upper is high for part in parts)
        if not (same_range and 2 <= size <= MAX_LABELS and held.sum() > size):
            continue
        affected = joint.flow.downstream(held)
        exprs = [
            joint.inliner.inline(table.expr, table.count)
            for table in joint.terms
            if table.origin.role != "guard" and rows_reading(table, affected).any()
        ]
        labels = low.value + np.arange(size)
        reads = [_cells_read(_with_label(exprs, held, label)) for label in labels]
        yield _Components(reads, np.flatnonzero(held), int(low.value))


def _with_label(exprs: Sequence[Expr], held: np.ndarray, label: float) -> list[Expr]:
    def fixed(x: Expr) -> Expr | None:
        return data(label) if x.op == "cell" and held[x.value].any() else None

    return rewrite(exprs, fixed)


def _by_mixtures(bound: Bound, joint: Joint) -> Iterator[_Components]:
    """Of each `Mixture` and `sort` that the evidence bears on."""
    if not bound.builder.mixtures:
        return
    needed = joint.ancestors(joint.terms) | joint.mask(joint.randoms)
    used = {use.statement for use in bound.uses if use.target is None or needed[use.target].any()}
    for mixture in bound.builder.mixtures:
        if mixture.statement in used and 2 <= len(mixture.parts) <= MAX_LABELS:
            parts = (joint.inliner.inline(part, mixture.count) for part in mixture.parts)
            yield _Components([_cells_read([part]) for part in parts], sorts=mixture.sorts)


def _together(sources: Sequence[_Components]) -> _Components:
    """Several mixtures may share their components, or their weights."""
    low = next((source.low for source in sources if len(source.holders)), 1)
    holders = np.unique(np.concatenate([s.holders for s in sources if s.low == low]))
    reads = list(map(np.concatenate, zip(*(source.reads for source in sources))))
    return _Components(reads, holders, low, any(source.sorts for source in sources))


def _guesses(bound: Bound, joint: Joint, source: _Components) -> Iterator[Labelling]:
    continuous = [random for random in joint.randoms if not random.discrete]
    priors = [Table(r.count, r.logp, r.origin, r.target) for r in continuous if r.width == 1]
    flow, uncertain = Flow([*joint.definitions, *priors], joint.cells.size), joint.mask(continuous)
    behind = np.array(
        [flow.upstream(joint.cells.mask([cells]))[0] & uncertain for cells in source.reads]
    )
    exclusive = behind & (behind.sum(0) == 1)
    counts = exclusive.sum(1)
    labels = np.arange(len(counts))
    if counts.any() and not len(source.holders):
        usual = np.bincount(counts)[1:].argmax() + 1
        labels = labels[counts == usual]  # a part of another kind, as for outliers, stays put
    if len(labels) < 2 or not counts[labels].all():
        return
    blocks = _blocks(bound, exclusive[labels], [source.reads[k] for k in labels])
    guess = _labelling(bound, continuous, blocks, source) if blocks else None
    if guess is None:
        return
    options = [guess]
    common = [bound.variables[name] for name in bound.names_of(behind.sum(0) == len(behind))]
    arrays = [s for s in common if len(labels) in s.shape and s.name not in guess.names]
    for more in _some_and_all(arrays):  # as the weights are that a softmax mixes
        extra = [_slices(s, s.shape.index(len(labels)), range(len(labels))) for s in more]
        if all(uncertain[block].all() for block in extra):
            options += filter(None, [_labelling(bound, continuous, [*blocks, *extra], source)])
    yield from options
    if len(labels) == 2:
        shares = [r.target for r in continuous if _is_share(r) and behind[:, r.target].any()]
        for flips in _some_and_all(shares):
            cells = np.concatenate(flips)
            flipped = bound.names_of(joint.cells.mask([cells]))
            for option in options:
                yield replace(option, flips=cells, names=(*option.names, *flipped))


def _some_and_all(items: list) -> list[list]:
    return [[item] for item in items[:MAX_OPTIONS]] + ([items] if len(items) > 1 else [])


def _is_share(random: Random) -> bool:
    return random.lower.equals(0) and random.upper.equals(1) and random.width == 1


def _slices(stored: Stored, axis: int, indices: Sequence[int]) -> np.ndarray:
    cells = stored.first + np.arange(len(stored.known)).reshape(stored.shape)
    return np.moveaxis(cells, axis, 0)[list(indices)].reshape(len(indices), -1)


def _blocks(bound: Bound, exclusive: np.ndarray, reads: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Arrays shaped (labels, cells). A label takes whole slices along each axis that it indexes."""
    blocks, loose = [], exclusive.copy()
    for name in bound.names_of(exclusive.sum(0) > 0):
        stored = bound.variables[name]
        place = slice(stored.first, stored.first + len(stored.known))
        for axis in range(len(stored.shape)):
            along = np.unravel_index(np.arange(len(stored.known)), stored.shape)[axis]
            indices = [np.unique(along[own[place]]).tolist() for own in exclusive]
            if all(len(own) == 1 for own in indices) and len(np.unique(indices)) == len(indices):
                blocks.append(_slices(stored, axis, [own[0] for own in indices]))
                loose[:, place] = False
    if not loose.any():
        return blocks
    if np.ptp(loose.sum(1)):
        return []
    # Components that are separate variables correspond in the order in which they are read.
    rows = []
    for own, read in zip(loose, reads):
        cells = np.append(read[own[read]], np.flatnonzero(own))
        rows.append(cells[np.sort(np.unique(cells, return_index=True)[1])])
    return [*blocks, *np.array(rows).T[:, :, None]]


def _labelling(
    bound: Bound, continuous: Sequence[Random], blocks: Sequence[np.ndarray], source: _Components
) -> Labelling | None:
    cells = bound.builder.cells
    movable = cells.mask(r.target for r in continuous if r.geometry != "ordered")
    if not all(movable[block].all() for block in blocks):
        return None
    uses = np.bincount(np.concatenate([block.ravel() for block in blocks]))
    simplex = cells.mask(r.target for r in continuous if r.geometry == "simplex")
    bounded = cells.mask(r.target for r in continuous if r.value.low > -np.inf)

    def rank(block: np.ndarray) -> tuple[bool, ...]:
        return tuple(bool(flags[block].any()) for flags in (uses > 1, simplex, bounded))

    blocks = sorted(blocks, key=rank)
    own = sum(block.shape[1] for block in blocks if not rank(block)[0])
    names = dict.fromkeys(name for block in blocks for name in bound.names_of(cells.mask([block])))
    members = np.concatenate(blocks, 1)
    if not own:
        return None
    return Labelling(members, own, source.holders, source.low, tuple(names), sorts=source.sorts)
