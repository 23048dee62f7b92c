"""Warm-up: finding the bulk of the posterior, tuning the steps, and choosing between rival ones."""

from __future__ import annotations

import math

import numpy as np

from ppl.inference.jumps import Jumps, gaussian_of
from ppl.inference.machine import Machine
from ppl.inference.modes import (
    MOST_DIMENSIONS,
    MOST_MODES,
    Mode,
    Peak,
    all_modes,
    climb,
    climb_from_many,
    distinct_modes,
)
from ppl.inference.nuts import Nuts
from ppl.inference.relabelling import labels_of, without_mirror_images
from ppl.inference.starts import Starter
from ppl.ir.tables import reads_in
from ppl.plan.coordinates import Chart
from ppl.results.diagnostics import split_rhat
from ppl.results.variable import Step
from ppl.routines import hamiltonian

WINDOWS = (12, 16, 24, 40, 80, 160, 320)  # sweeps of each chain; the chains pool their draws
GOOD_ACCEPTANCE = 0.55
NUTS_PERIOD = 32  # beside jumps, NUTS frees a chain that has landed far out in a tail
NO_CELLS = np.empty(0, np.int64)


class Warmup:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.plan = machine, machine.plan
        self.starter = Starter(machine)
        self.starter.start_all()
        self.origins = np.array([chain.state[machine.state_cells] for chain in machine.chains])
        self.labels = labels_of(machine)
        self.nuts = Nuts(machine) if machine.by_gradient else None
        self.centred = [chart for chart in self.plan.block if chart.centring is not None]
        self.modes: list[Mode] = []
        self.surveyed = False  # did every climb that came near the top end at a known mode?
        self.faults: list[str] = []
        self.jumps: Jumps | None = None
        self.steps: dict[str, Step] = {}
        self.names = self.plan.bound.names_of(
            self.plan.full.mask([chart.random for chart in self.plan.block])
        )
        self.may_jump = (
            self.plan.alone and self.plan.method == "auto" and "jump" not in self.plan.off
        )

    def run(self) -> None:
        machine, asked = self.machine, self.machine.settings.warmup
        if self.nuts and self.plan.alone:
            self._find_modes(self.nuts)
        else:
            self._pilot()
        if (
            self.labels
            and not self.labels.exchangeable
            and not (self.may_jump and 0 < len(self.modes) <= MOST_MODES)
        ):
            self.steps["labels"] = self.labels.swap_in_sweeps()
        if self.nuts is None:
            self._settle_in(
                asked if asked is not None else 1000 if self.plan.method == "metropolis" else 200
            )
        elif not (
            (len(self.modes) > 1 or (self.modes and self.may_jump and asked != 0))
            and self._try_jumps(self.modes)
        ):
            self._tune(self.nuts, asked)
        if self.labels and self.labels.exchangeable:
            self.labels.set_pivot(max(machine.chains, key=machine.density))
            self.steps["labels"] = self.labels.report_in_order()
            self.labels.refine_pivot()
        if asked is not None and asked > machine.sweeps:
            machine.run(asked - machine.sweeps, NO_CELLS, adapting=False, stage="warm-up")

    def again(self, sweeps: int, careful: bool) -> None:
        """Tune afresh after a failed run; `careful` takes smaller steps, against divergences."""
        if self.nuts is None:
            self._settle_in(sweeps)
            return
        if careful:
            self.nuts.tuning[:, hamiltonian.TARGET] += 0.75 * (
                1 - self.nuts.tuning[:, hamiltonian.TARGET]
            )
        if self.jumps is not None and len(self.modes) < 2:
            self.machine.block_moves.remove(self.jumps.move)
            self.jumps, self.nuts.move.period = None, 1
            del self.steps["jump"]
        self.may_jump &= len(self.modes) > 1
        self._tune(self.nuts, sweeps)

    def _place(self, number: int, point: np.ndarray) -> None:
        self.machine.chains[number].state[self.machine.coordinates] = point

    def _find_modes(self, nuts: Nuts) -> None:
        machine, labels = self.machine, self.labels
        smooth = machine.size <= MOST_DIMENSIONS and not self.centred
        peaks = climb_from_many(machine, self.starter, 300 if smooth else 60)
        best = max((own[0] for own in peaks), key=lambda peak: peak.value)
        if labels and labels.exchangeable:
            self._place(0, best.point)
            labels.set_pivot(machine.chains[0])
        if labels:
            near = best.value - (30 if labels.exchangeable else 100)
            peaks = [
                [self._relabelled(peak) if peak.value > near else peak for peak in own[:3]]
                for own in peaks
            ]
            best = max((peak for own in peaks for peak in own), key=lambda peak: peak.value)
        if smooth:
            self._survey([peak for own in peaks for peak in own])
        if self.modes and labels and not labels.exchangeable:
            self.modes = labels.relabelled_modes(self.modes)
        if len(self.modes) > 1 and self.plan.has_labels:
            if len(kept := without_mirror_images(machine, self.modes)) < len(self.modes):
                self.labels = labels if labels and labels.exchangeable else None
                why = "the components are exchangeable, so an average over their labels would mean nothing"
                self.modes, self.steps["labels"] = (
                    kept,
                    Step(self.names, "reported in one labelling", why),
                )
        weighty = [mode for mode in self.modes if mode.log_mass > self.modes[0].log_mass - 4]
        for number, (chain, own) in enumerate(zip(machine.chains, peaks)):
            # A chain stays at its own peak unless that is far too low to matter.
            peak = own[0] if own[0].value > best.value - 20 - machine.size / 2 else best
            if weighty:
                mode = weighty[number % len(weighty)]
                self._place(
                    number, mode.centre + mode.factor @ chain.rng.standard_normal(machine.size)
                )
            if (
                not weighty
                or not mode.value - 20 - 3 * machine.size < machine.gradient(chain) < math.inf
            ):
                self._place(number, mode.centre if weighty else peak.point)
                if not abs(machine.gradient(chain)) < math.inf:
                    self._place(number, best.point)
        if self.modes:
            nuts.fit_mode(self.modes[0])
        else:
            nuts.set_metric(np.sqrt(np.clip(best.variances, 1e-20, 1e20)))

    def _survey(self, peaks: list[Peak]) -> None:
        self.modes = distinct_modes(self.machine, peaks)
        if (
            sum(mode.log_mass > self.modes[0].log_mass - 7 for mode in self.modes) > 1
            and not self.labels
        ):
            self.modes, complete = all_modes(self.machine, self.starter, peaks, self.modes)
            self.faults += (
                [] if complete else ["the posterior has more separated modes than could be weighed"]
            )
        high = [peak for peak in peaks if self.modes and peak.value > self.modes[0].value - 8]
        explained = all(any(mode.holds(peak.point) for mode in self.modes) for peak in high)
        self.surveyed = bool(self.modes) and explained and len(peaks) > len(self.machine.chains)

    def _relabelled(self, peak: Peak) -> Peak:
        machine, chain = self.machine, self.machine.chains[0]
        assert self.labels is not None
        self._place(0, peak.point)
        (self.labels.aligned if self.labels.exchangeable else self.labels.improve)(chain)
        return Peak(machine.gradient(chain), chain.state[machine.coordinates], peak.variances)

    def _pilot(self) -> None:
        """Without a search for modes, a chain over labels keeps the best of a few short runs."""
        machine = self.machine
        rounds = 3 if self.plan.labellings and machine.settings.init is None else 1
        best: list[tuple[float, np.ndarray]] = [
            (-math.inf, chain.state) for chain in machine.chains
        ]
        for attempt in range(rounds):
            if attempt:
                self.starter.start_all()
            if self.nuts:
                peaks = [
                    climb(machine.gradient, chain, machine.first, machine.size, 8)
                    for chain in machine.chains
                ]
                self.nuts.set_metric(
                    np.sqrt(np.clip(np.median([p.variances for p in peaks], 0), 1e-20, 1))
                )
                self.nuts.restart(0.3, deepest=5)
            if rounds > 1:
                machine.run(25, NO_CELLS, adapting=True, stage="finding starts")
                for number, chain in enumerate(machine.chains):
                    if self.labels and not self.labels.exchangeable and self.labels.count <= 8:
                        self.labels.improve(chain)
                    best[number] = max(
                        best[number],
                        (machine.density(chain), chain.state.copy()),
                        key=lambda item: item[0],
                    )
        for chain, (_, state) in zip(machine.chains, best):
            chain.state[:] = state

    def _settle_in(self, sweeps: int) -> None:
        for half in (sweeps // 2, sweeps - sweeps // 2):
            self._recall_strays()
            self.machine.run(half, NO_CELLS, adapting=True, stage="warm-up")

    def _recall_strays(self) -> None:
        """Move a chain whose density is lower than any difference in volume could make up for."""
        machine, plan = self.machine, self.plan
        if machine.sweeps < 40 or not plan.labellings:
            return
        values = [machine.density(chain) for chain in machine.chains]
        labels = sum(
            r.count
            for r in plan.full.randoms
            if r.discrete and not (plan.collapsed and r in plan.eliminated)
        )
        leader = machine.chains[int(np.argmax(values))]
        for chain, value in zip(machine.chains, values):
            if value < max(values) - 30 - len(machine.state_cells) / 2 - 6 * math.sqrt(labels):
                chain.state[:] = leader.state

    def _try_jumps(self, modes: list[Mode], tuned: bool = False) -> bool:
        """Adopt jumps, with NUTS now and then, if a trial shows that they pay."""
        machine, nuts = self.machine, self.nuts
        assert nuts is not None
        jumps = Jumps(machine, nuts.points, modes)
        cheap = jumps.work < 3000
        rate, draws = jumps.trial(150 if cheap else 24)
        if (
            len(modes) == 1 and 0.25 < rate < (0.9 if cheap else 0.75) and machine.size <= 12
        ):  # skewed: centre it on its mean
            draws = (
                draws if cheap else np.concatenate([draws, jumps.trial(12 * machine.size + 30)[1]])
            )
            if (fitted := gaussian_of(draws)) is not None:
                rival = Jumps(machine, nuts.points, [fitted])
                other = rival.trial(60 if cheap else 24)[0]
                if other > rate - 0.12:  # it covers more of the tails, which is worth a little
                    rate, jumps = other, rival
        enough = rate > (
            0.35 if tuned and jumps.work / rate < 0.3 * nuts.move.work else GOOD_ACCEPTANCE
        )
        enough &= self.may_jump
        if not enough and len(modes) == 1:
            return False
        stay = 0.05 if cheap else 0.3
        jumps.set_tries(
            min(8, math.ceil(math.log(stay) / math.log(min(max(1 - rate, 1e-3), 0.99))))
        )
        self.jumps = jumps
        machine.block_moves.insert(0, jumps.move)
        shape = "a Gaussian" if len(modes) == 1 else f"Gaussians at its {len(modes)} modes"
        why = f"proposals from {shape} were accepted {rate:.0%} of the time in warm-up, and need no gradient"
        how = (
            f"independence Metropolis, with NUTS on every {NUTS_PERIOD}nd sweep"
            if enough
            else "jumps between modes"
        )
        self.steps["jump"] = Step(self.names, how, why)
        if enough and not tuned:
            nuts.restart(0.7 * machine.size**-0.25)
            machine.run(20 if cheap else 4, NO_CELLS, adapting=cheap)
            if cheap:
                nuts.settle()
        nuts.move.period = NUTS_PERIOD if enough else 1
        return enough

    def _tune(self, nuts: Nuts, asked: int | None) -> None:
        machine, size = self.machine, self.machine.size
        watched = [machine.coordinates, nuts.gradient_cells]
        watched += [
            cells
            for c in self.centred
            if c.centring is not None
            for cells in (c.random.target, *c.centring[2:])
        ]
        step, spent, points = None, 0, np.empty((0, size))
        for number, length in enumerate(WINDOWS):
            if asked is not None and spent + length > 0.85 * asked:
                break
            self._recall_strays()
            nuts.restart(step, deepest=min(10, 6 + number))
            draws = machine.run(length, np.concatenate(watched), adapting=True, stage="warm-up")
            step, spent = nuts.settle(), spent + length
            if (
                nuts.slices is None
                and size <= 50
                and (nuts.walls > 0.1 or (number > 2 and nuts.leaps > 150))
            ):
                nuts.add_slices()
                self.steps["slice"] = Step(
                    self.names,
                    "slice sampling too",
                    "the density has walls or jumps, which gradients cannot see",
                )
            draws = draws[:, length // 4 :]
            points, gradients, *rest = np.split(
                draws.reshape(-1, draws.shape[2]), np.cumsum([len(c) for c in watched])[:-1], 1
            )
            if len(self.modes) > 1:  # draws from several modes say nothing of any one's shape
                break
            change = nuts.fit_draws(points, gradients)
            step = step if change < 0.7 else None
            if number < 4 and any(
                [
                    self._recentre(nuts, c, gradients, *rest[3 * k : 3 * k + 3])
                    for k, c in enumerate(self.centred)
                ]
            ):
                step, points = None, points[:0]
            elif asked is None and number >= (1 if self.modes else 2) and change < 0.2:
                if np.nanmax(split_rhat(draws[..., :size]), initial=1) < 1.15 + 0.05 * math.log(
                    size
                ):
                    break
        nuts.restart(step)
        machine.run(
            25 if asked is None else asked - spent, NO_CELLS, adapting=True, stage="warm-up"
        )
        nuts.settle()
        if nuts.slices and nuts.leaps > 150:
            nuts.move.period = 8
        if (
            self.may_jump
            and not self.jumps
            and size <= 30
            and len(points) > 10 * size
            and not self.modes
        ):
            if (fitted := gaussian_of(points)) is not None:
                self._try_jumps([fitted], tuned=True)

    def _recentre(
        self,
        nuts: Nuts,
        chart: Chart,
        gradients: np.ndarray,
        x: np.ndarray,
        location: np.ndarray,
        scale: np.ndarray,
    ) -> bool:
        """The standardised gradient has variance 1 + L scale^2, which is 1 / w (see the chart)."""
        machine = self.machine
        assert chart.centring is not None
        own, old = chart.coordinates - machine.first, machine.chains[0].state[chart.centring[0]]
        with np.errstate(all="ignore"):
            weight = np.nan_to_num(
                1 / np.mean((gradients[:, own] * scale ** (1 - old)) ** 2, 0), nan=1
            )
        # Where the scale may come near zero, only the fully non-centred form has no funnel.
        full = weight > np.where(np.log(scale).std(0) > 0.4, 0.25, 0.7)
        reads = reads_in(*chart.random.location_scale)
        if any(
            np.isin(read.cells(), chart.random.target).any() for read in reads
        ):  # a chain is one or the other
            weight, full = 0 * weight, np.full(len(weight), np.median(weight) > 0.3)
        weight = np.where(full, 1.0, weight)
        if np.abs(weight - old).mean() < 0.08:
            return False
        for chain in machine.chains:
            machine.constrain(chain)
            chain.state[chart.centring[0]] = weight
            chain.state[chart.centring[1]] = np.where(
                full, 0, x.mean(0) - weight * location.mean(0)
            )
            machine.unconstrain(chain)
        scales = nuts.scale.copy()
        scales[own] *= np.exp((old - weight) * np.log(scale).mean(0))
        nuts.set_metric(scales)
        nuts.forget()
        return True
