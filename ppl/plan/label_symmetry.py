"""Which cells change places when two labels of a mixture or a chain are exchanged.

What each label reads suggests how they act. That guess is enough for Metropolis moves that swap
labels. Draws are relabelled only once `symmetry_proof` has shown it to be a symmetry.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from typing import TypeVar

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.stored import Stored
from ppl.ir.expr import Expr, data
from ppl.ir.geometry import Geometry
from ppl.ir.schedule import Flow
from ppl.ir.statements import Random, Role, Table, grouped, reads_in, rows_reading
from ppl.ir.walk import rewrite
from ppl.passes.joint import Joint
from ppl.passes.symmetry_proof import Identity, ProofPoint, Unproven, arbitrary_point
from ppl.quick_dataclass import dataclass

MAX_LABELS = 50  # the model is rewritten once for each; a longer range is a count, not a label
MAX_OPTIONS = 4  # further arrays, or probabilities to flip, that are each tried on their own
Option = TypeVar("Option")


def _no_cells() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Labelling:
    """How an exchange of labels acts on the cells of a model."""

    members: np.ndarray  # [label, k]: the cells that go with each label
    parameters: int  # how many of those go with no other label; they come first, locations foremost
    assignments: np.ndarray  # the cells whose values are labels
    first_label: int
    names: tuple[str, ...]
    flips: np.ndarray = field(default_factory=_no_cells)  # p becomes 1 - p
    exchangeable: bool = False  # is it proved that no exchange alters the density?
    sorts: bool = False  # the program sorts them, so unsorted they keep their meaning

    def exchanged(self, point: ProofPoint, pairs: Sequence[tuple[int, int]]) -> ProofPoint:
        """The point after each pair of labels in turn has changed places."""
        state = point.state.copy()
        weights = point.weights.copy()
        for a, b in pairs:
            parameters, shared = np.split(self.members[[a, b]], [self.parameters], 1)
            # One by one, since a transition matrix's rows and its columns have cells in common.
            for cells in (parameters, *shared.T):
                state[cells] = state[cells[::-1]]
            state[self.flips] = 1 - state[self.flips]
            weights[[a, b]] = weights[[b, a]]
        return replace(point, state=state, weights=weights)


@dataclass(frozen=True, eq=False)
class _Components:
    """For each label, the cells that are read under it, in the order in which they are read."""

    reads: list[np.ndarray]
    assignments: np.ndarray = field(default_factory=_no_cells)
    first_label: int = 1
    sorts: bool = False


def labelling_of(bound: Bound, joint: Joint) -> Labelling | None:
    """The first guess that is a symmetry; failing that, the first guess."""
    sources = [*_of_label_variables(joint), *_of_mixtures(bound, joint)]
    of_one_size = grouped(sources, lambda source: len(source.reads))
    sources += [_together(group) for group in of_one_size if len(group) > 1]
    guesses = [guess for source in sources for guess in _guesses(bound, joint, source)]
    for guess in guesses:
        if _is_symmetry(joint, guess):
            return replace(guess, exchangeable=True)
    return guesses[0] if guesses else None


def _is_symmetry(joint: Joint, guess: Labelling) -> bool:
    """One exchange and one rotation of all the labels generate every permutation."""
    size = len(guess.members)
    point = arbitrary_point(joint, guess.assignments, size, guess.first_label)
    rotation = [(k, k + 1) for k in range(size - 1)]  # as exchanges of neighbours
    exchange = rotation[:1]
    generators = [exchange] if size == 2 else [exchange, rotation]
    try:
        identity = Identity(joint, np.append(guess.members, guess.flips), point)
        return all(identity.holds_at(guess.exchanged(point, pairs)) for pairs in generators)
    except Unproven:
        return False


def _cells_read(exprs: Sequence[Expr]) -> np.ndarray:
    return np.concatenate([_no_cells(), *(read.cells() for x in exprs for read in reads_in(x))])


def _of_label_variables(joint: Joint) -> Iterator[_Components]:
    """Of each discrete array that has one fixed range, and more elements than values."""
    discrete = [random for random in joint.randoms if random.discrete]
    for parts in grouped(discrete, lambda random: random.origin.name):
        low = parts[0].lower
        high = parts[0].upper
        is_fixed = low.is_data and high.is_data and not low.varying and not high.varying
        if not is_fixed or any(part.lower is not low or part.upper is not high for part in parts):
            continue
        assignments = joint.mask(parts)
        size = high.value - low.value + 1
        if not 2 <= size <= MAX_LABELS or assignments.sum() <= size:
            continue
        affected = joint.flow.downstream(assignments)
        exprs = [
            joint.inliner.inline(table.expr, table.count)
            for table in joint.terms
            if table.origin.role != Role.GUARD and rows_reading(table, affected).any()
        ]
        labels = low.value + np.arange(size)
        reads = [_cells_read(_with_label(exprs, assignments, label)) for label in labels]
        yield _Components(reads, np.flatnonzero(assignments), int(low.value))


def _with_label(exprs: Sequence[Expr], assignments: np.ndarray, label: float) -> list[Expr]:
    """The expressions as they would be if every assignment had this label."""

    def fixed(x: Expr) -> Expr | None:
        return data(label) if x.op == "cell" and assignments[x.value].any() else None

    return rewrite(exprs, fixed)


def _of_mixtures(bound: Bound, joint: Joint) -> Iterator[_Components]:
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
    first_label = next((source.first_label for source in sources if len(source.assignments)), 1)
    alike = [source.assignments for source in sources if source.first_label == first_label]
    reads = list(map(np.concatenate, zip(*(source.reads for source in sources))))
    sorts = any(source.sorts for source in sources)
    return _Components(reads, np.unique(np.concatenate(alike)), first_label, sorts)


def _guesses(bound: Bound, joint: Joint, source: _Components) -> Iterator[Labelling]:
    """First with the cells that one label alone depends on, and then with more."""
    continuous = [random for random in joint.randoms if not random.discrete]
    ancestors = _ancestors_by_label(joint, continuous, source)
    exclusive = ancestors & (ancestors.sum(0) == 1)
    labels = _alike_labels(exclusive.sum(1), source)
    if len(labels) < 2:
        return
    blocks = _blocks(bound, exclusive[labels], [source.reads[k] for k in labels])
    plain = _labelling(bound, continuous, blocks, source)
    if plain is None:
        return

    # An array that every label reads may still have a slice for each, as a softmax's weights do.
    guesses = [plain]
    size = len(labels)
    common = [bound.variables[name] for name in bound.names_of(np.all(ancestors, axis=0))]
    arrays = [array for array in common if size in array.shape and array.name not in plain.names]
    for chosen in _each_and_all(arrays):
        extra = [_slices(array, array.shape.index(size), range(size)) for array in chosen]
        wider = _labelling(bound, continuous, [*blocks, *extra], source)
        if wider is not None:
            guesses.append(wider)
    yield from guesses

    if size == 2:  # their weights may be written p and 1 - p
        probabilities = filter(_is_probability, continuous)
        flippable = [r.target for r in probabilities if ancestors[:, r.target].any()]
        for flips in map(np.concatenate, _each_and_all(flippable)):
            flipped = bound.names_of(joint.cells.mask([flips]))
            for guess in guesses:
                yield replace(guess, flips=flips, names=(*guess.names, *flipped))


def _ancestors_by_label(
    joint: Joint, continuous: Sequence[Random], source: _Components
) -> np.ndarray:
    """[label, cell]: the continuous unknowns that each label reads, and those of their priors."""
    priors = [Table(r.count, r.logp, r.origin, r.target) for r in continuous if r.width == 1]
    flow = Flow([*joint.definitions, *priors], joint.cells.size)
    ancestors = [flow.upstream(joint.cells.mask([cells]))[0] for cells in source.reads]
    return np.array(ancestors) & joint.mask(continuous)


def _alike_labels(parameter_counts: np.ndarray, source: _Components) -> np.ndarray:
    """The labels that might trade places, judged by how many parameters each has to itself."""
    is_mixture = not len(source.assignments)
    if is_mixture and parameter_counts.any():
        # A part of another kind, as for outliers, stays put.
        usual = np.bincount(parameter_counts)[1:].argmax() + 1  # the commonest count other than 0
        return np.flatnonzero(parameter_counts == usual)
    if parameter_counts.all():
        return np.arange(len(parameter_counts))
    return np.arange(0)


def _each_and_all(options: list[Option]) -> list[list[Option]]:
    """The sets of options to try: each of the first few alone, and then all together."""
    alone = [[option] for option in options[:MAX_OPTIONS]]
    return [*alone, options] if len(options) > 1 else alone


def _is_probability(random: Random) -> bool:
    return random.lower.equals(0) and random.upper.equals(1) and random.width == 1


def _slices(stored: Stored, axis: int, indices: Sequence[int]) -> np.ndarray:
    """[index, k]: the cells of an array at each of some indices along one axis."""
    cells = stored.first + np.arange(len(stored.known)).reshape(stored.shape)
    return np.moveaxis(cells, axis, 0)[list(indices)].reshape(len(indices), -1)


def _blocks(bound: Bound, exclusive: np.ndarray, reads: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Arrays of cells, as [label, k]. A label takes a full slice of each axis that it indexes."""
    blocks = []
    unsliced = exclusive.copy()
    for name in bound.names_of(np.any(exclusive, axis=0)):
        stored = bound.variables[name]
        place = slice(stored.first, stored.first + len(stored.known))
        for axis in range(len(stored.shape)):
            along = np.unravel_index(np.arange(len(stored.known)), stored.shape)[axis]
            indices = [np.unique(along[mask[place]]).tolist() for mask in exclusive]
            has_one_each = all(len(of_label) == 1 for of_label in indices)
            if has_one_each and len(np.unique(indices)) == len(indices):
                blocks.append(_slices(stored, axis, [index for (index,) in indices]))
                unsliced[:, place] = False
    if not unsliced.any():
        return blocks
    if np.ptp(unsliced.sum(1)):
        return []  # the labels have unequal numbers of cells left, which cannot be paired

    # Components that are separate variables correspond in the order in which they are read.
    rows = []
    for mask, read in zip(unsliced, reads):
        cells = np.append(read[mask[read]], np.flatnonzero(mask))
        first_readings = np.unique(cells, return_index=True)[1]
        rows.append(cells[np.sort(first_readings)])
    columns = np.array(rows).T
    return [*blocks, *(column[:, None] for column in columns)]


def _labelling(
    bound: Bound, continuous: Sequence[Random], blocks: Sequence[np.ndarray], source: _Components
) -> Labelling | None:
    """The guess that these blocks move with the labels, if all their cells are free to."""
    cells = bound.builder.cells
    movable = cells.mask(r.target for r in continuous if r.geometry != Geometry.ORDERED)
    if not blocks or not all(movable[block].all() for block in blocks):
        return None
    is_shared = np.bincount(np.concatenate([block.ravel() for block in blocks])) > 1
    in_simplex = cells.mask(r.target for r in continuous if r.geometry == Geometry.SIMPLEX)
    is_bounded = cells.mask(r.target for r in continuous if r.value.low > -np.inf)

    def rank(block: np.ndarray) -> list[bool]:
        """Labels are put in the order of the first block, which had best be a location."""
        return [bool(flags[block].any()) for flags in (is_shared, in_simplex, is_bounded)]

    blocks = sorted(blocks, key=rank)
    parameters = sum(block.shape[1] for block in blocks if not is_shared[block].any())
    if not parameters:
        return None
    names = dict.fromkeys(name for block in blocks for name in bound.names_of(cells.mask([block])))
    return Labelling(
        members=np.concatenate(blocks, 1),
        parameters=parameters,
        assignments=source.assignments,
        first_label=source.first_label,
        names=tuple(names),
        sorts=source.sorts,
    )
