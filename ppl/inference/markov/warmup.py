"""Warm-up: finding the bulk of the posterior, tuning the steps, and choosing between rival ones."""

from __future__ import annotations

import math

import numpy as np

from ppl.inference.markov.jumps import CHEAP, Jumps, best_jumps, gaussian_of
from ppl.inference.markov.machine import NO_CELLS, Machine
from ppl.inference.markov.modes import MOST_MODES, Mode, climb
from ppl.inference.markov.nuts import Nuts
from ppl.inference.markov.relabelling import labels_of
from ppl.inference.markov.starts import Starter
from ppl.inference.markov.survey import Survey
from ppl.inference.markov.tuning import tune
from ppl.results.variable import Step

GOOD_ACCEPTANCE = 0.55
NUTS_PERIOD = 32  # beside jumps, NUTS frees a chain that has landed far out in a tail


class Warmup:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.plan = machine, machine.plan
        self.starter = Starter(machine)
        self.starter.start_all()
        self.origins = np.array([chain.state[machine.state_cells] for chain in machine.chains])
        self.labels = labels_of(machine)
        self.nuts = Nuts(machine) if machine.by_gradient else None
        self.survey: Survey | None = None
        self.jumps: Jumps | None = None
        self.steps: dict[str, Step] = {}
        plan = self.plan
        self.names = plan.bound.names_of(plan.full.mask([chart.random for chart in plan.block]))
        self.may_jump = plan.alone and plan.method == "auto" and "jump" not in plan.off

    @property
    def modes(self) -> list[Mode]:
        return self.survey.modes if self.survey else []

    @property
    def leans_on_jumps(self) -> bool:
        """Whether jumps are there for speed alone, so that NUTS could take over."""
        return self.jumps is not None and len(self.modes) < 2

    def run(self) -> None:
        machine, asked = self.machine, self.machine.settings.warmup
        if self.nuts and self.plan.alone:
            self._survey(self.nuts)
        else:
            self._pilot()
        labels, modes = self.labels, self.modes
        jumps_serve = self.may_jump and 0 < len(modes) <= MOST_MODES
        if labels and not labels.exchangeable and not jumps_serve:
            self.steps["labels"] = labels.swap_in_sweeps()
        worth_trying = len(modes) > 1 or (jumps_serve and asked != 0)
        if self.nuts is None:
            usual = 1000 if self.plan.method == "metropolis" else 200
            self._settle_in(usual if asked is None else asked)
        elif not (worth_trying and self._try_jumps(self.nuts, modes, tuned=False)):
            self._tune(self.nuts, asked)
        if labels and labels.exchangeable:
            labels.set_pivot(max(machine.chains, key=machine.density))
            self.steps["labels"] = labels.report_in_order()
            labels.refine_pivot()
        if asked is not None and asked > machine.sweeps:
            machine.run(asked - machine.sweeps, NO_CELLS, adapting=False, stage="warm-up")

    def again(self, sweeps: int, careful: bool) -> None:
        """Tune afresh after a failed run; `careful` takes smaller steps, against divergences."""
        if self.nuts is None:
            self._settle_in(sweeps)
            return
        if careful:
            self.nuts.take_more_care()
        if self.jumps is not None and self.leans_on_jumps:
            self.machine.block_moves.remove(self.jumps.move)
            self.jumps, self.nuts.move.period = None, 1
            del self.steps["jump"]
        self.may_jump &= len(self.modes) > 1
        self._tune(self.nuts, sweeps)

    def _survey(self, nuts: Nuts) -> None:
        self.survey = survey = Survey(self.machine, self.starter, self.labels)
        if survey.mirrored:
            self.labels = self.labels if self.labels and self.labels.exchangeable else None
            why = "the components are exchangeable, so an average over them would mean nothing"
            self.steps["labels"] = Step(self.names, "reported in one labelling", why)
        if survey.modes:
            nuts.fit_mode(survey.modes[0])
        else:
            nuts.set_metric(np.sqrt(np.clip(survey.best.variances, 1e-20, 1e20)))

    def _pilot(self) -> None:
        """Without a survey, a chain over labels keeps the best of a few short runs."""
        machine, labels, chains = self.machine, self.labels, self.machine.chains
        rounds = 3 if self.plan.labellings and machine.settings.init is None else 0
        heights, states = [-math.inf] * len(chains), [chain.state for chain in chains]
        self._guess_metric()
        for attempt in range(rounds):
            if attempt:
                self.starter.start_all()
                self._guess_metric()
            machine.run(25, NO_CELLS, adapting=True, stage="finding starts")
            for number, chain in enumerate(chains):
                if labels and not labels.exchangeable and labels.count <= 8:
                    labels.improve(chain)
                if (height := machine.density(chain)) > heights[number]:
                    heights[number], states[number] = height, chain.state.copy()
        for chain, state in zip(chains, states):
            chain.state[:] = state

    def _guess_metric(self) -> None:
        machine = self.machine
        if self.nuts:
            peaks = [
                climb(machine.gradient, c, machine.first, machine.size, 8) for c in machine.chains
            ]
            variances = np.median([peak.variances for peak in peaks], 0)
            self.nuts.set_metric(np.sqrt(np.clip(variances, 1e-20, 1)))
            self.nuts.restart(0.3, deepest=5)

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
        moved = plan.reduced.randoms if plan.collapsed else plan.full.randoms
        noise = math.sqrt(sum(random.count for random in moved if random.discrete))
        leader = machine.chains[int(np.argmax(values))]
        for chain, value in zip(machine.chains, values):
            if value < max(values) - 30 - len(machine.state_cells) / 2 - 6 * noise:
                chain.state[:] = leader.state

    def _tune(self, nuts: Nuts, sweeps: int | None) -> None:
        points, size = tune(nuts, sweeps, len(self.modes), self._recall_strays), self.machine.size
        if nuts.slices:
            why = "the density has walls or jumps, which gradients cannot see"
            self.steps["slice"] = Step(self.names, "slice sampling too", why)
        hopeful = self.may_jump and not self.modes and size <= 30 and len(points) > 10 * size
        if hopeful and (fitted := gaussian_of(points)) is not None:
            self._try_jumps(nuts, [fitted], tuned=True)

    def _try_jumps(self, nuts: Nuts, modes: list[Mode], tuned: bool) -> bool:
        """Adopt jumps if a trial shows that they pay. True if they take the place of NUTS."""
        machine = self.machine
        jumps, rate = best_jumps(machine, nuts.points, modes)
        much_cheaper = tuned and jumps.work < 0.3 * rate * nuts.move.work
        enough = self.may_jump and rate > (0.35 if much_cheaper else GOOD_ACCEPTANCE)
        if not enough and len(modes) == 1:
            return False
        jumps.repeat_for(rate)
        self.jumps = jumps
        machine.block_moves.insert(0, jumps.move)
        shape = "a Gaussian" if len(modes) == 1 else f"Gaussians at its {len(modes)} modes"
        why = (
            f"in warm-up {rate:.0%} of proposals from {shape} were accepted; they need no gradient"
        )
        how = f"independence Metropolis, with NUTS on one sweep in {NUTS_PERIOD}"
        self.steps["jump"] = Step(self.names, how if enough else "jumps between modes", why)
        if enough and not tuned:
            nuts.restart(0.7 * machine.size**-0.25)
            if jumps.work < CHEAP:  # otherwise the mode's curvature has set the step well enough
                machine.run(20, NO_CELLS, adapting=True)
                nuts.settle()
        nuts.move.period = NUTS_PERIOD if enough else 1
        return enough
