"""A plan as running chains: its kernels, and the steps of a sweep."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ppl.inference.answer import Settings
from ppl.inference.generated_quantities import recorder, replay
from ppl.inference.mcmc.position import Position
from ppl.inference.mcmc.regions import Region
from ppl.inference.threads import each, slices
from ppl.ir.algebra import can_be_impossible, terms
from ppl.ir.expr import cell
from ppl.ir.ops import TINY
from ppl.ir.schedule import Block
from ppl.ir.statements import Random, reads_in
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, native, step
from ppl.passes.blankets import blanket_program, writes_cells
from ppl.passes.potentials import value_range
from ppl.passes.sufficient_statistics import arranged
from ppl.plan.plan import Plan, Update
from ppl.routines import drivers, single_site
from ppl.routines.structs import pointer

SAMPLING = 0  # the purpose of the chains' random streams
NO_CELLS = np.empty(0, np.int64)
MAX_ENUMERATED = 64
HEIGHTS = 60  # draws of a region whose density is found
STATS = ("lp", "diverging", "tree_depth", "n_steps", "step_size")


@dataclass(eq=False)
class Move:
    """One step of a sweep, with a handle for each chain. It runs on every `period`-th sweep."""

    handles: Sequence[Any]
    work: float
    period: int = 1


class Sampler:
    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.plan, self.settings, self.cells = plan, settings, plan.full.cells
        self.coordinates = plan.coordinates
        self.first, self.size = (
            int(self.coordinates[0]) if len(self.coordinates) else 0,
            len(self.coordinates),
        )
        self.stats = self.cells.allocate(len(STATS) + self.size)  # and then the gradient
        self.wide = self.cells.reserve(2)  # which kind of start to draw: a wide one, a far one
        self.prior_power = int(self.cells.allocate(1)[0])  # 1, except in a climb to the data
        self.cells.preset(np.array([self.prior_power]), 1.0)
        self._conjugate = [made.drawing(plan.full) for made in plan.conditionals]
        state = self.cells.state()
        self.chains = [
            Chain(state, stream) for stream in settings.streams(SAMPLING, settings.chains)
        ]
        self.block_moves: list[Move] = []
        self.label_moves: list[Move] = []
        self.hops: list[Move] = []
        self._trails: list[Move] = []
        self.around_record: tuple[list[Move], list[Move]] = ([], [])
        self.sweeps = 0
        self.work_done = 0.0
        self.drawn = np.empty(
            (settings.chains, 0, 0)
        )  # by the last run so far, in case it is interrupted

    @cached_property
    def _density(self) -> list[Block]:
        return self.plan.density(cell(self.prior_power, (TINY, 1, False)))

    @cached_property
    def value(self) -> Kernel:
        return Kernel(self._density)

    @cached_property
    def gradient(self) -> Kernel:
        return Kernel(self._density, self.cells.mask([self.coordinates]))

    @property
    def by_gradient(self) -> bool:
        return self.size > 0 and self.plan.update is Update.NUTS

    @property
    def density(self) -> Kernel:
        """Whichever kernel of the density is compiled anyway."""
        return self.gradient if self.by_gradient else self.value

    @property
    def height(self) -> Kernel:
        """The same, but without a gradient if that kernel exists too."""
        return self.value if "value" in vars(self) else self.density

    @cached_property
    def constrain(self) -> Kernel:
        return Kernel(self.plan.constraining(self.plan.block))

    @cached_property
    def unconstrain(self) -> Kernel:
        """From values to coordinates; like `constrain`, it returns the log Jacobian."""
        plan = self.plan
        return Kernel([*plan.unconstraining(plan.block), *plan.constraining(plan.block)])

    @cached_property
    def state_cells(self) -> np.ndarray:
        """What is recorded: from these, all else can be drawn."""
        plan = self.plan
        kept = [
            *plan.reduced.randoms,
            *(plan.integrated.randoms if plan.integrated and not plan.collapsed else ()),
        ]
        return np.flatnonzero(plan.full.mask(kept))

    @cached_property
    def lasting(self) -> np.ndarray:
        """The cells that make up a chain's position; all others are worked out from them."""
        plan = self.plan
        randoms = plan.reduced.randoms if plan.collapsed else plan.full.randoms
        tuned = [
            transform.centring[:2]
            for transform in plan.transforms
            if transform.centring is not None
        ]
        groups = [
            *(r.target for r in randoms),
            *(transform.coordinates for transform in plan.transforms),
            *tuned,
        ]
        return np.flatnonzero(self.cells.mask(groups))

    @cached_property
    def position(self) -> Position:
        return Position(self.plan)

    @cached_property
    def bounded(self) -> np.ndarray:
        """Which coordinates are logs or logits."""
        transforms = self.plan.block
        flags = [
            c.random.value.low > -np.inf or c.random.value.high < np.inf or c.random.width > 1
            for c in transforms
        ]
        return np.repeat(flags, [len(transform.coordinates) for transform in transforms])

    def shared(self, kernel: Kernel) -> Move:
        return Move([kernel] * len(self.chains), kernel.work)

    def per_chain(
        self, routine: Callable[..., Any], work: float, arguments: Callable[[], Sequence[Any]]
    ) -> Move:
        return Move([step(routine, *arguments()) for _ in self.chains], work)

    def each(self, task: Callable[[int], Any], work: float) -> list[Any]:
        return each(task, len(self.chains), work, self.settings.threads)

    @cached_property
    def other_moves(self) -> list[Move]:
        """All but the continuous block's. Eliminated blocks are drawn before any step reads
        them."""
        plan = self.plan
        if plan.alone and (self.by_gradient or not self.size):
            return []
        moves = [self.shared(self.constrain)]
        moves += [self.shared(Kernel(plan.full.program(tail))) for _, tail in plan.redrawing()]
        moves += [self.shared(Kernel(plan.full.program(tail))) for tail in self._conjugate]
        sites = self._site_moves()
        if plan.seldom:
            tree = self.shared(Kernel(plan.full.program(plan.seldom.drawing)))
            tree.period = int(np.clip(tree.work / sum(m.work for m in moves + sites), 1, 64))
            moves.append(tree)
        return moves + sites

    def _site_moves(self) -> list[Move]:
        plan = self.plan
        groups: list[tuple[np.ndarray, Sequence[Random]]] = [(r.target, [r]) for r in plan.discrete]
        groups += (
            []
            if self.by_gradient
            else [
                (transform.coordinates, [])
                for transform in plan.block
                if len(transform.coordinates)
            ]
        )
        if not groups:
            return []
        joint = plan.transformed(plan.full)
        factors = arranged(plan.in_coordinates(joint))
        program = joint.program(factors)
        definitions = program[: len(program) - len(factors)]
        moves = [self.shared(Kernel(definitions))] if definitions else []
        for cells, randoms in groups:
            low, high = (
                value_range(randoms[0])
                if randoms
                else np.full((2, len(cells)), [[-np.inf], [np.inf]])
            )
            routine, calls = single_site.slice_sites, 6.0
            if plan.update is Update.METROPOLIS:
                routine, calls = single_site.metropolis_sites, 2.0
            elif randoms and (high - low).max() < (
                2 if plan.update is Update.SLICE else MAX_ENUMERATED
            ):
                routine, calls = single_site.enumerate_sites, float((high - low).mean() + 1)
            moves.append(
                self._sites(routine, calls, program, cells[:, None], low, high, bool(randoms))
            )
            if randoms and routine is single_site.slice_sites and len(cells) <= 20:
                # Slices cannot cross a deep gap between values, so now and then enumerate widely.
                wide = (single_site.enumerate_sites, single_site.WINDOW, program, cells[:, None])
                moves.append(self._sites(*wide, low, high, True))
                moves[-1].period = int(np.clip(moves[-1].work / 3000, 4, 64))
        pairs = self._tied_pairs()
        if len(pairs):
            low, high = np.zeros((2, self.cells.size))
            for random in (random for random in plan.full.randoms if random.discrete):
                low[random.target], high[random.target] = value_range(random)
            pairs = np.tile(pairs, (max(1, 16 // len(pairs)), 1))  # few pairs can afford more tries
            moves.append(
                self._sites(
                    single_site.move_pairs, 2, program, pairs, low[pairs], high[pairs], True
                )
            )
        return moves

    def _sites(
        self,
        routine: Callable[..., Any],
        calls: float,
        program: Sequence[Block],
        sites: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        whole: bool,
    ) -> Move:
        blanket = blanket_program(program, sites, self.cells.size)
        kernel, count, restores = Kernel(blanket), len(sites), writes_cells(blanket)

        def arguments() -> Sequence[Any]:
            scales = np.append(np.full(count, 2.0 if whole else 1.0), 0.0)
            scratch = np.zeros(single_site.WINDOW)
            return kernel, sites, count, low, high, whole, restores, scales, scratch

        return self.per_chain(routine, count * calls * (kernel.work + 10), arguments)

    def _tied_pairs(self) -> np.ndarray:
        """Discrete cells that share a term which can be impossible, so that one alone may be
        frozen."""
        plan, found = self.plan, [np.empty((0, 2), np.int64)]
        stepped = plan.full.mask(plan.discrete)  # the others have been drawn back by then
        movable = plan.full.mask([random for random in plan.full.randoms if random.discrete])
        for table in plan.full.terms if plan.discrete else ():
            expr = plan.full.inliner.opened(table, movable).expr
            for core in filter(can_be_impossible, terms(expr)):
                reads = [
                    read
                    for read in reads_in(core)
                    if read.spread is None and movable[read.cells()].any()
                ]
                columns = [
                    np.where(read.hits(movable), read.base, 0) + np.zeros(table.count, np.int64)
                    for read in reads
                ]
                offsets = (
                    range(1, len(columns) // 2 + 1)
                    if len(columns) < 8
                    else (1, 2, len(columns) // 2)
                )
                found += [
                    np.column_stack([a, columns[(k + d) % len(columns)]])
                    for k, a in enumerate(columns)
                    for d in offsets
                ]
        pairs = np.unique(np.sort(np.concatenate(found), axis=1), axis=0)
        pairs = pairs[(pairs[:, 0] > 0) & (pairs[:, 0] != pairs[:, 1]) & stepped[pairs].any(1)]
        return pairs[:: 1 + len(pairs) // (8 * int(movable.sum()) + 1)]

    @property
    def moves(self) -> list[Move]:
        return [*self.hops, *self.block_moves, *self.other_moves, *self.label_moves]

    @property
    def sweep_work(self) -> float:
        return 30 + sum(move.work / move.period for move in self.moves if move.period)

    def at_points(
        self, kernel: Kernel, points: np.ndarray, outputs: np.ndarray = NO_CELLS
    ) -> tuple[np.ndarray, np.ndarray]:
        """A kernel's results and outputs at each position. The chains stay where they are."""
        chain = self.chains[0]
        saved = chain.state[self.lasting]
        found = replay(kernel, chain, self.position.cells, points, outputs)
        chain.state[self.lasting] = saved
        return found

    def region(self, points: np.ndarray) -> Region:
        log_densities = self.at_points(self.height, points[:: 1 + len(points) // HEIGHTS])[0]
        return Region(points, self.position.discrete, log_densities)

    @contextmanager
    def trailing(self, sweeps: int, every: int = 1) -> Iterator[np.ndarray]:
        """An array that is filled with each chain's position, as the next sweeps are run."""
        cells, count = self.position.cells, sweeps // every
        points = np.empty((len(self.chains), count + 1, len(cells)))  # the first may come early
        handles = [recorder(cells, rows) for rows in points]
        self._trails = [Move(handles, len(cells), every)]
        try:
            yield points[:, :count]
        finally:
            self._trails = []

    def trail(self, sweeps: int, adapting: bool = False) -> np.ndarray:
        with self.trailing(sweeps) as points:
            self.run(sweeps, NO_CELLS, adapting)
        return points

    def run(
        self, count: int, cells: np.ndarray, adapting: bool, thin: int = 1, stage: str = ""
    ) -> np.ndarray:
        """Run count * thin sweeps of every chain, and return `count` draws of the cells."""
        kept = np.empty((len(self.chains), count, len(cells)))
        self.drawn = kept[:, :0]
        record = Move([recorder(cells, rows) for rows in kept], len(cells))
        before, after = self.around_record
        recording = [self.shared(self.constrain), *before, record, *after] if len(cells) else []
        moves = [*self.moves, *self._trails]
        periods = [move.period for move in moves] + [thin] * len(recording)
        tables = [
            np.array(
                [
                    (move.handles[number].address, period)
                    for move, period in zip([*moves, *recording], periods)
                ],
                np.int64,
            )
            for number in range(len(self.chains))
        ]
        sweep, work = native(drivers.sweep), self.sweep_work
        start = self.sweeps = -(-self.sweeps // thin) * thin

        def advance(first: int, last: int, number: int) -> None:
            steps, chain = pointer(tables[number]), self.chains[number].address
            sweep(steps, len(periods), chain, start + first, start + last, adapting)

        for first, last in slices(count * thin, work * len(self.chains)):
            self.each(partial(advance, first, last), work * (last - first))
            self.drawn = kept[:, : last // thin]
            if self.settings.progress and stage:
                self.settings.progress(stage, last / (count * thin))
        self.sweeps += count * thin
        self.work_done += work * count * thin * len(self.chains)
        return kept
