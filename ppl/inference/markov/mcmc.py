"""Markov chain Monte Carlo: warm up, then sample until the answer counts or the budget ends."""

from __future__ import annotations

import time

import numpy as np

from ppl.graph.bound import Bound
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.completion import (
    MOST_BYTES,
    USUAL_BYTES,
    bytes_per_draw,
    checked_report,
    require_room,
)
from ppl.inference.faults import invalid_states
from ppl.inference.forward import audit
from ppl.inference.markov.certifying import Certificate
from ppl.inference.markov.convergence import Verdict, judge
from ppl.inference.markov.machine import STATS, Machine
from ppl.inference.markov.probes import improper_tails, missed_regions, stuck_cells
from ppl.inference.markov.warmup import Warmup
from ppl.plan.planner import plan_chain
from ppl.results.variable import Step

BUDGET = 1.5e11  # counted work over all chains: about two minutes of one core
MOST_SWEEPS = 1_100_000  # of a chain
MOST_STORED = 8000  # draws of a chain; a longer run is thinned
TOLERATED_DIVERGENCES = 0.001


def explain(bound: Bound, settings: Settings) -> list[Step]:
    return plan_chain(bound, settings.method, settings.off).steps


def run(bound: Bound, settings: Settings) -> Answer:
    audit(bound, settings)
    plan = plan_chain(bound, settings.method, settings.off)
    machine = Machine(plan, settings)
    draw_size = bytes_per_draw(bound) + 8 * len(machine.state_cells)
    require_room(settings.chains * (settings.draws or 0) * draw_size)
    warmup = Warmup(machine)
    warmup.run()
    certificate = Certificate(machine)
    certificate.check(machine.chains[:2])
    answer = _Sampling(machine, warmup, certificate).run()
    replaced = "jump" in warmup.steps and warmup.nuts is not None and warmup.nuts.move.period > 1
    answer.plan = [step for step in plan.steps if not (replaced and step.step == "NUTS")]
    answer.plan += warmup.steps.values()
    return answer


class _Sampling:
    def __init__(self, machine: Machine, warmup: Warmup, certificate: Certificate) -> None:
        self.certificate = certificate
        self.machine, self.warmup, self.settings = machine, warmup, machine.settings
        self.plan, self.bound, self.width = (
            machine.plan,
            machine.plan.bound,
            len(machine.state_cells),
        )
        self.stats = STATS if warmup.nuts else ()
        self.cells = np.concatenate([machine.state_cells, machine.stats[: len(self.stats)]])
        self.kept = np.empty((self.settings.chains, 0, len(self.cells)))
        self.thin, self.answer = self.settings.thin, Answer("mcmc", [])

    def run(self) -> Answer:
        answer, states = self.answer, [chain.state for chain in self.machine.chains]
        try:
            faults = self._sample()
        except KeyboardInterrupt:
            if not self.kept.shape[1]:
                raise
            stopped = f"interrupted after {self.kept.shape[1]:,} draws a chain"
            faults, answer.details["interrupted"] = (
                [stopped, *self._assess(hurried=True).faults],
                True,
            )
        answer.converged = not faults
        answer.warnings += [*faults, *(text for _, text in invalid_states(self.bound, states))]
        if self.thin > self.settings.thin:
            answer.details["thinned_by"] = self.thin
        return answer

    def _sample(self) -> list[str]:
        """Double the run until it passes, and begin again if it looks badly tuned. Returns its
        faults."""
        machine, asked, retunes = self.machine, self.settings.draws, 0
        row = 8 * self.settings.chains * max(1, len(self.cells))
        room = min(MOST_STORED, max(USUAL_BYTES // row, min(250, MOST_BYTES // (2 * row)), 10))
        count = asked or (1000 if machine.sweep_work < 2e6 else 250)
        if not asked and count > room:
            count, self.thin = room, self.thin * -(-count // room)
        first = count, self.thin
        while True:
            self._extend(count)
            if collapse := list(self.certificate.collapses(machine.chains[0])):
                return collapse + self._assess().faults
            self.certificate.check_extremes(self.kept[..., : self.width])
            count = self.kept.shape[1]
            doubling = machine.sweep_work * self.settings.chains * count * self.thin
            spent = machine.work_done + doubling > BUDGET or 2 * machine.sweeps > MOST_SWEEPS
            may_retune = retunes < 3 and not spent and self.settings.warmup != 0
            if self.diverging > TOLERATED_DIVERGENCES and may_retune:
                self.warmup.again(400, careful=True)
                self.kept, (count, self.thin), retunes = self.kept[:, :0], first, retunes + 1
                continue
            verdict, hopeless = self._assess(), list(improper_tails(machine, self.kept))
            if not verdict.faults or hopeless or asked or spent:
                return self._last_word(hopeless + verdict.faults, verdict.frozen)
            if (
                self.warmup.leans_on_jumps and count > first[0] and may_retune
            ):  # they stick in a tail
                self.warmup.again(400, careful=False)
                self.kept, (count, self.thin) = self.kept[:, :0], first
            elif verdict.worst_rhat > 1.06 and may_retune:
                self.warmup.again(min(count * self.thin, 800 * 4**retunes), careful=False)
                self.kept, count, retunes = self.kept[:, :0], 2 * count, retunes + 1
            if count + self.kept.shape[1] > room:
                self.kept, count, self.thin = self.kept[:, ::2], count // 2, 2 * self.thin

    def _extend(self, count: int) -> None:
        machine = self.machine
        for chain in machine.chains if not self.kept.shape[1] else ():
            chain.state[list(self.bound.builder.checks)] = 0  # what warm-up met does not count
        try:
            machine.run(count, self.cells, False, self.thin, "sampling")
        finally:
            more, machine.drawn = machine.drawn, self.kept[:, :0]
            self.kept = np.concatenate([self.kept, more], 1) if self.kept.shape[1] else more

    @property
    def diverging(self) -> float:
        return self.kept[..., self.width + STATS.index("diverging")].mean() if self.stats else 0.0

    def _last_word(self, faults: list[str], frozen: list[int]) -> list[str]:
        if self.diverging > TOLERATED_DIVERGENCES:
            share = f"{self.diverging:.1%} of the draws diverged"
            faults.append(f"{share}, even with smaller steps: part of the posterior may be missed")
        faults = faults or list(stuck_cells(self.warmup, frozen, self.kept))
        return faults or list(missed_regions(self.warmup, self.kept))

    def _assess(self, hurried: bool = False) -> Verdict:
        """Complete the answer from the draws so far, and judge it."""
        plan, answer, (chains, count, _) = self.plan, self.answer, self.kept.shape
        redraws = [item for item in plan.redrawing() if plan.collapsed or item[0][0].discrete]
        draws = Draws(self.machine.state_cells, self.kept[..., : self.width], redraws)
        room = USUAL_BYTES // 20 if hurried else MOST_BYTES if self.settings.draws else USUAL_BYTES
        every = 1 + bytes_per_draw(self.bound) * chains * count // room
        answer.draws = draws.every(every)
        answer.reported, answer.undefined = checked_report(self.bound, answer.draws, self.settings)
        stats = dict(zip(self.stats, np.moveaxis(self.kept[:, ::every, self.width :], 2, 0)))
        if stats:
            stats["diverging"] = stats["diverging"] > 0
            answer.details["divergences"] = int(stats["diverging"].sum())
        if every > 1:
            dropped = chains * (count - answer.draws.values.shape[1])
            answer.details["draws_checked_but_not_kept"] = dropped
        start, answer.sampler_stats = time.perf_counter(), stats
        verdict = judge(self.bound, draws, answer.reported if every == 1 else {})
        answer.summary_seconds = time.perf_counter() - start
        return verdict
