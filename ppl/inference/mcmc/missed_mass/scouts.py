"""Scouts are chains sent out from chosen starts. One that stays where no draw fell has a find."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from ppl.inference.mcmc.missed_mass.home import Home
from ppl.inference.mcmc.modes import optimise
from ppl.inference.mcmc.regions import NEGLIGIBLE
from ppl.native.library import Chain
from ppl.passes.clamps import Switch

SHARE = 0.1  # of the run's work, that each kind of start may take
MIN_WORK = 2e6  # that it may take in any case
MIN_SCOUTS, MAX_SCOUTS = 8, 24  # of a kind
PYTHON_WORK = 4e5  # of sending and judging one
SETTLING = 2, 6  # sweeps of local steps; after each stretch, scouts that have come home are done
PATIENCE = 16, 16  # sweeps; a region that is left sooner is entered often enough to be weighed
CLIMB = 100  # iterations


@dataclass(frozen=True, eq=False)
class Find:
    """Where a scout stayed."""

    path: np.ndarray  # its last few points
    signs: np.ndarray  # which of `Home.signs` set it apart from the draws
    promise: float  # an upper estimate of the region's log mass, over that of the draws
    height: float
    piecemeal: bool
    held: Switch | None = None  # a summed switch, and the value that is likely only here


class Scouts:
    def __init__(self, home: Home, work: float) -> None:
        """The draws at home took `work`."""
        self.home, self.warmup, self.sampler = home, home.warmup, home.sampler
        self.chains, self.cells = home.chains, home.cells
        self.budget = max(MIN_WORK, SHARE * work)
        self.strays = 0  # scouts that have settled and not come home

    def count(self, work: float) -> int:
        return int(np.clip(self.budget / work, MIN_SCOUTS, MAX_SCOUTS))

    @property
    def climbing(self) -> float:
        """The work of a usual climb."""
        return CLIMB / 4 * self.sampler.gradient.work if self.sampler.by_gradient else 0.0

    def go_home(self) -> None:
        for chain in self.chains:
            chain.state[self.cells] = self.home.region.points[
                chain.rng.integers(len(self.home.region.points))
            ]

    def climb(self, chain: Chain) -> None:
        """Only as high as the draws are, since the top of a hierarchy is no place to be."""
        sampler, goal = self.sampler, self.home.region.log_densities.mean()
        if sampler.by_gradient:
            optimise(sampler.gradient, chain, sampler.first, sampler.size, CLIMB, goal=goal)

    def from_points(self, points: Sequence[np.ndarray], piecemeal: bool = False) -> Iterator[Find]:
        for first in range(0, len(points), len(self.chains)):
            self.go_home()
            batch = points[first : first + len(self.chains)]
            for chain, point in zip(self.chains, batch):
                chain.state[self.cells] = point
            yield from self.settled(range(len(batch)), piecemeal)

    def settled(self, sent: Sequence[int], piecemeal: bool = False) -> list[Find]:
        """Let the chains run, and see which of those that were sent out stay away."""
        finds: dict[int, Find] = {}
        self.warmup.set_out()
        for stage, sweeps in enumerate((*SETTLING, *PATIENCE)):
            settling = stage < len(SETTLING)
            self.warmup.align()
            with self.warmup.locally() if settling else nullcontext():
                paths = self.sampler.trail(sweeps, adapting=True)[:, sweeps // 2 :]
            finds = {}
            for number in sent:
                path, height = paths[number], self.sampler.height(self.chains[number])
                if (signs := self.home.signs(path, height).mean(0) > 0.7).any():
                    self.strays += stage == len(SETTLING)
                    promise = math.inf if settling else self.home.promise(path[-1], height)
                    if piecemeal or promise > -NEGLIGIBLE:
                        finds[number] = Find(path, signs, promise, height, piecemeal)
            if not (sent := list(finds)):
                break
        return list(finds.values())


class Errand:
    """What each use of the scouts has at hand."""

    def __init__(self, scouts: Scouts) -> None:
        self.scouts, self.home, self.warmup = scouts, scouts.home, scouts.warmup
        self.sampler, self.starter = scouts.sampler, scouts.warmup.starter
        self.chains, self.cells = scouts.chains, scouts.cells
