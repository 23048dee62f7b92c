"""Starts beside the discrete values that the chains next to never took.

A probe holds the cell at such a value, so that the rest can adapt, and then lets it go.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ppl.inference.mcmc.missed_mass.probe_chains import (
    MAX_PROBES,
    MIN_BUDGET,
    SETTLING,
    CandidateRegion,
    ProbeChains,
)
from ppl.inference.mcmc.missed_mass.reference_draws import RARE_VALUE
from ppl.inference.mcmc.position import FEW_VALUES
from ppl.ir.statements import Random
from ppl.native.library import Chain
from ppl.passes.clamps import Switch
from ppl.passes.finite_domains import value_range

HELD_ROUNDS = 2  # of an optimisation and some sweeps
HELD_SWEEPS = 4  # in a round; they move what the optimisation cannot
MAX_UNCLAMPED_VALUES = 4  # of an array that cannot be held, until some region has been found
MAX_REPEAT_SHARE = 0.9  # of a count's draws that equal the one before; with more, it is stuck


class StuckSwitches:
    def __init__(self, probes: ProbeChains) -> None:
        self.probes = probes
        self.reference = probes.reference
        self.warmup = probes.warmup
        self.sampler = probes.sampler
        self.clamps = self.sampler.plan.clamps

    def candidates(self) -> Iterator[CandidateRegion]:
        count = self.probes.affordable(HELD_ROUNDS * HELD_SWEEPS + sum(SETTLING))
        pending = self._stuck_values()[:count]
        while pending:
            self.probes.reset()
            held = self._hold_next(pending)
            if not held:
                return
            paths = self._adapt(list(held))
            while_held = {k: self._candidate_while_held(k, paths[k], held[k]) for k in held}
            for chain in self.sampler.chains:
                self.clamps.release(chain.state)
            for candidate in while_held.values():
                if candidate and candidate.may_matter:
                    yield candidate
            yield from self.probes.run([number for number in held if not while_held[number]])

    def _hold_next(self, pending: list[Switch]) -> dict[int, Switch]:
        """Take from the list a switch that each chain can hold. Returns them by chain number."""
        held: dict[int, Switch] = {}
        for number, chain in enumerate(self.sampler.chains):
            while pending and number not in held:
                switch = pending.pop(0)
                if self._hold(chain, *switch):
                    held[number] = switch
        return held

    def _hold(self, chain: Chain, cell: int, value: float) -> bool:
        """Give a cell another value and the chain a valid state, or leave it as it was."""
        saved = chain.state[self.sampler.persistent_cells]
        chain.state[cell] = value
        self.clamps.hold(chain.state, cell, value)
        if math.isfinite(self.sampler.cheapest_density(chain)):
            return True
        work = max(MIN_BUDGET, self.probes.budget / MAX_PROBES)
        if self.warmup.starter.repair(chain, work, frozen=cell):
            return True
        self.clamps.release(chain.state)
        chain.state[self.sampler.persistent_cells] = saved
        return False

    def _adapt(self, numbers: Sequence[int]) -> np.ndarray:
        """Let the rest follow the held switches, and return the end of each chain's path."""
        self.probes.moves.restart_step_size()
        for _ in range(HELD_ROUNDS):
            for number in numbers:
                self.probes.optimise(self.sampler.chains[number])
            with self.sampler.running_only(numbers):
                paths = self.probes.moves.trace(HELD_SWEEPS, local=True)
        return paths

    def _candidate_while_held(
        self, number: int, path: np.ndarray, switch: Switch
    ) -> CandidateRegion | None:
        """Of a summed switch whose rare value is the likely one along a held probe's path.

        That the probe comes back when it is let go would prove nothing: its steps are tuned to a
        narrow region, and the run's steps may be too long ever to enter it.
        """
        reference = self.reference
        if switch not in reference.rare_switches:
            return None
        if not reference.probabilities(path, switch).mean() > 0.5:
            return None
        if any(reference.is_likely(region.points[-1:], switch) for region in self.warmup.regions):
            return None  # hops have weighed it
        log_density = self.sampler.cheapest_density(self.sampler.chains[number])
        max_log_mass = reference.max_log_mass(path[-1], log_density)
        return CandidateRegion(path, np.empty(0, bool), max_log_mass, log_density, held=switch)

    def _stuck_values(self) -> list[Switch]:
        """Small arrays come first, since they bear on the most."""
        switches: list[Switch] = []
        for random in sorted(self.sampler.plan.full.randoms, key=lambda random: random.count):
            has_clamp = np.isin(random.target, self.clamps.switches)
            is_sampled = np.isin(random.target, self.sampler.position.cells) & random.discrete
            rows = self.sampler.chains[0].rng.permutation(np.flatnonzero(has_clamp | is_sampled))
            of_array: list[Switch] = []
            for row in rows[:MAX_PROBES]:
                cell = int(random.target[row])
                values = (
                    self._rarely_drawn(random, row) if is_sampled[row] else self._unlikely(cell)
                )
                of_array += [(cell, value) for value in values]
            if not (has_clamp.any() or self.warmup.regions):
                of_array = of_array[:MAX_UNCLAMPED_VALUES]
            switches += of_array
        return switches

    def _rarely_drawn(self, random: Random, row: int) -> list[float]:
        """The values to try for a cell that the chains sample."""
        column = int(np.argmax(self.sampler.position.cells == random.target[row]))
        drawn = self.reference.points[:, column]
        low, high = (bounds[row] for bounds in value_range(random))
        if high - low <= FEW_VALUES:
            values = np.arange(low, high + 1)
        elif self._is_stuck(column):
            values = _values_around(drawn, low, high, FEW_VALUES if random.count == 1 else 1)
        else:  # a count that moves freely thins out at its ends, and is not stuck there
            return []
        possible = values[np.isfinite(values) & (low <= values) & (values <= high)]
        return [value for value in possible.tolist() if (drawn == value).mean() < RARE_VALUE]

    def _is_stuck(self, column: int) -> bool:
        drawn = self.reference.points[:, column]
        has_gaps = len(np.unique(drawn)) < min(2 * FEW_VALUES, np.ptp(drawn) / 2)
        seldom_moves = np.mean(np.diff(drawn) == 0) > MAX_REPEAT_SHARE
        return bool(has_gaps or seldom_moves or column in self.reference.frozen_columns)

    def _unlikely(self, cell: int) -> list[float]:
        """The values to try for a cell that is summed out."""
        switches: Iterable[Switch] = self.reference.rare_switches
        if len(self.warmup.modes) > 1:
            # Jumps between modes may visit a value often, and yet only a sliver of its region.
            switches = self.reference.summed_switches
        return [value for switch_cell, value in switches if switch_cell == cell]


def _values_around(drawn: np.ndarray, low: float, high: float, reach: int) -> np.ndarray:
    """The gaps among a count's draws, the nearest value on each side, its bounds, and then further
    values on each side."""
    distances = np.arange(1, reach + 1)
    beside = np.column_stack([drawn.min() - distances, drawn.max() + distances]).ravel()
    gaps = np.setdiff1d(drawn + 1, np.append(drawn, beside))
    return np.array(list(dict.fromkeys([*gaps, *beside[:2], low, high, *beside[2:]])))
