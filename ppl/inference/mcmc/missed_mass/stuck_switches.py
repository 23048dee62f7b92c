"""Starts beside the discrete values that the chains next to never took."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from ppl.inference.mcmc.missed_mass.scouts import MAX_SCOUTS, MIN_WORK, SETTLING, Errand, Find
from ppl.inference.mcmc.position import FEW_VALUES
from ppl.inference.mcmc.regions import NEGLIGIBLE, RARE
from ppl.ir.statements import Random
from ppl.native.library import Chain
from ppl.passes.clamps import Switch
from ppl.passes.potentials import value_range

CLAMPED = 4  # sweeps in which the rest adapts to a switch, before a climb and after it
PROBED_IN_AN_ARRAY = 4  # stuck cells that have no clamp, until one has led to a region


class StuckSwitches(Errand):
    def finds(self) -> Iterator[Find]:
        """Hold the cell at the other value, so that the rest can adapt, and then let it go."""
        sampler = self.sampler
        work = (2 * CLAMPED + sum(SETTLING)) * sampler.sweep_work + self.scouts.climbing
        pending = self._stuck_values()[: self.scouts.count(work)]
        while pending:
            self.scouts.go_home()
            sent: dict[int, Switch] = {}
            for number, chain in enumerate(self.chains):
                while pending and number not in sent:
                    switch = pending.pop(0)
                    if self._hold(chain, *switch):
                        sent[number] = switch
            if not sent:
                return
            paths = self._adapt(sent)
            held = {k: self._weighed_while_held(k, paths[k], switch) for k, switch in sent.items()}
            for chain in self.chains:
                sampler.plan.clamps.release(chain.state)
            yield from (find for find in held.values() if find and find.promise > -NEGLIGIBLE)
            yield from self.scouts.settled([number for number in sent if not held[number]])

    def _adapt(self, sent: Iterable[int]) -> np.ndarray:
        """Let the rest follow the held switches, and return the end of each chain's path."""
        self.warmup.set_out()
        for _ in range(2):
            for number in sent:
                self.scouts.climb(self.chains[number])
            with self.warmup.locally():
                paths = self.sampler.trail(CLAMPED, adapting=True)
        return paths

    def _weighed_while_held(self, number: int, path: np.ndarray, switch: Switch) -> Find | None:
        """A summed switch whose rare value is the likely one along a held scout's path.

        That the scout comes home when it is let go would prove nothing: its steps are tuned to a
        narrow region, and the run's steps may be too long ever to enter it.
        """
        home = self.home
        if switch not in home.rare or not home.chances(path, *switch).mean() > 0.5:
            return None
        if any(home.chances(region.points[-1:], *switch) > 0.5 for region in self.warmup.regions):
            return None  # hops have weighed it
        height = self.sampler.height(self.chains[number])
        promise = home.promise(path[-1], height)
        return Find(path, np.empty(0, bool), promise, height, piecemeal=False, held=switch)

    def _hold(self, chain: Chain, cell: int, value: float) -> bool:
        """Give a cell another value and the chain a valid state, or leave it as it was."""
        clamps, saved = self.sampler.plan.clamps, chain.state[self.sampler.lasting]
        chain.state[cell] = value
        clamps.hold(chain.state, cell, value)
        if math.isfinite(self.sampler.height(chain)):
            return True
        if self.starter.repair(chain, max(MIN_WORK, self.scouts.budget / MAX_SCOUTS), frozen=cell):
            return True
        clamps.release(chain.state)
        chain.state[self.sampler.lasting] = saved
        return False

    def _stuck_values(self) -> list[Switch]:
        """Values that discrete cells next to never take. Small arrays, which steer, come first."""
        plan, found = self.sampler.plan, []
        for random in sorted(plan.full.randoms, key=lambda random: random.count):
            clamped = np.isin(random.target, plan.clamps.switches)
            stepped = np.isin(random.target, self.cells) & random.discrete
            rows = self.chains[0].rng.permutation(np.flatnonzero(clamped | stepped))
            own = [
                (int(random.target[row]), value)
                for row in rows[:MAX_SCOUTS]
                for value in (self._rarely_drawn if stepped[row] else self._unlikely)(random, row)
            ]
            found += own if clamped.any() or self.warmup.regions else own[:PROBED_IN_AN_ARRAY]
        return found

    def _rarely_drawn(self, random: Random, row: int) -> list[float]:
        column = np.argmax(self.cells == random.target[row])
        drawn = self.home.coverage.draws[:, column]
        low, high = (end[row] for end in value_range(random))
        options = np.arange(low, high + 1) if high - low <= FEW_VALUES else np.empty(0)
        # A count that moves freely thins out at its ends, and is not stuck there.
        has_gaps = len(np.unique(drawn)) < min(2 * FEW_VALUES, np.ptp(drawn) / 2)
        is_stuck = has_gaps or column in self.home.frozen or np.mean(np.diff(drawn) == 0) > 0.9
        if high - low > FEW_VALUES and is_stuck:
            reach = np.arange(1, FEW_VALUES + 1 if random.count == 1 else 2)
            beside = np.column_stack([drawn.min() - reach, drawn.max() + reach]).ravel()
            gaps = np.setdiff1d(drawn + 1, np.append(drawn, beside))
            options = np.array([*dict.fromkeys([*gaps, *beside[:2], low, high, *beside[2:]])])
        possible = options[np.isfinite(options) & (low <= options) & (options <= high)]
        return [x for x in possible.tolist() if (drawn == x).mean() < 4 * RARE]

    def _unlikely(self, random: Random, row: int) -> list[float]:
        """The same, of a switch that is summed out."""
        cell, home = int(random.target[row]), self.home
        # Jumps between modes may visit a value often, and yet only a sliver of its region.
        doubtful = home.summed_switches if len(self.warmup.modes) > 1 else home.rare
        return [value for switch, value in doubtful if switch == cell]
