"""Markov chain Monte Carlo: warm up, then sample until the answer counts or the budget ends."""

from __future__ import annotations

import time

import numpy as np

from ppl.graph.bound import Bound
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.completion import USUAL_BYTES, bytes_per_draw, reported_draws, require_room
from ppl.inference.faults import invalid_states
from ppl.inference.forward import audit
from ppl.inference.markov.convergence import judge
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
    if settings.draws:
        require_room(
            settings.chains
            * settings.draws
            * (bytes_per_draw(bound) + 8 * len(machine.state_cells))
        )
    warmup = Warmup(machine)
    warmup.run()
    answer = _Sampling(machine, warmup).run()
    replaced = warmup.steps.get("jump") if warmup.nuts and warmup.nuts.move.period > 1 else None
    answer.plan = [s for s in plan.steps if not (replaced and s.step == "NUTS")] + list(
        warmup.steps.values()
    )
    return answer


class _Sampling:
    def __init__(self, machine: Machine, warmup: Warmup) -> None:
        self.machine, self.warmup, self.settings = machine, warmup, machine.settings
        self.plan, self.bound = machine.plan, machine.plan.bound
        self.stats = machine.stats[: len(STATS) if warmup.nuts else 0]
        self.cells = np.concatenate([machine.state_cells, self.stats])
        self.answer = Answer("mcmc", [])

    def run(self) -> Answer:
        machine, settings, answer = self.machine, self.settings, self.answer
        room = max(
            100, min(MOST_STORED, USUAL_BYTES // (8 * settings.chains * max(1, len(self.cells))))
        )
        count = settings.draws or (1000 if machine.sweep_work < 2e6 else 250)
        thin = settings.thin * (1 if settings.draws else -(-count // room))
        count = settings.draws or min(count, room)
        kept, retunes = np.empty((settings.chains, 0, len(self.cells))), 0
        while True:
            for chain in machine.chains if not kept.size else ():
                chain.state[list(self.bound.builder.checks)] = 0
            try:
                more = machine.run(count, self.cells, False, thin, "sampling")
            except KeyboardInterrupt:
                kept = (
                    np.concatenate([kept, machine.partial], 1)
                    if machine.partial is not None
                    else kept
                )
                if not kept.shape[1]:
                    raise
                faults = [
                    f"interrupted after {kept.shape[1]:,} draws a chain",
                    *self._assess(kept, quick=True)[0],
                ]
                answer.details["interrupted"] = True
                break
            kept = np.concatenate([kept, more], 1) if kept.size else more
            diverging = kept[..., -len(STATS) + 1].mean() if len(self.stats) else 0.0
            spent = (
                machine.work_done + machine.sweep_work * settings.chains * kept.shape[1] * thin
                > BUDGET
            )
            if (
                diverging > TOLERATED_DIVERGENCES
                and retunes < 3
                and not spent
                and settings.warmup != 0
            ):
                self.warmup.again(400, careful=True)
                kept, count, retunes = kept[:, :0], kept.shape[1], retunes + 1
                continue
            faults, rhat = self._assess(kept)
            hopeless = list(improper_tails(machine, kept))
            if (
                not faults
                or hopeless
                or settings.draws
                or spent
                or machine.sweeps > MOST_SWEEPS / 2
            ):
                faults = hopeless + faults
                if diverging > TOLERATED_DIVERGENCES:
                    faults.append(
                        f"{diverging:.1%} of the draws diverged, even with smaller "
                        "steps: part of the posterior may be missed"
                    )
                break
            count = kept.shape[1]
            if rhat > 1.06 and retunes < 3:  # not yet in equilibrium, or badly tuned: begin again
                self.warmup.again(min(count * thin, 800 * 4**retunes), careful=False)
                kept, count, retunes = kept[:, :0], 2 * count, retunes + 1
            if count + kept.shape[1] > room:
                kept, count, thin = kept[:, ::2], count // 2, 2 * thin
        if not faults:
            faults = list(stuck_cells(self.warmup, self.frozen, kept))
            faults = faults or list(missed_regions(self.warmup, kept))
        answer.converged = not faults
        answer.warnings += faults + [
            text for _, text in invalid_states(self.bound, [c.state for c in machine.chains])
        ]
        if thin > settings.thin:
            answer.details["thinned_by"] = thin
        return answer

    def _assess(self, kept: np.ndarray, quick: bool = False) -> tuple[list[str], float]:
        plan, answer, width = self.plan, self.answer, len(self.machine.state_cells)
        redraws = [item for item in plan.redrawing() if plan.collapsed or item[0][0].discrete]
        draws = Draws(self.machine.state_cells, kept[..., :width], redraws)
        size = bytes_per_draw(self.bound) * kept.shape[0] * kept.shape[1]
        every = (
            1
            if self.settings.draws and not quick
            else 1 + size // (USUAL_BYTES // (20 if quick else 1))
        )
        answer.draws = draws.every(every)
        answer.reported = reported_draws(self.bound, answer.draws, self.settings)
        answer.sampler_stats = {
            name: kept[:, ::every, width + k] for k, name in enumerate(STATS[: len(self.stats)])
        }
        if len(self.stats):
            answer.sampler_stats["diverging"] = diverged = answer.sampler_stats["diverging"] > 0
            answer.details["divergences"] = int(diverged.sum())
        if every > 1:
            answer.details["draws_checked_but_not_kept"] = int(
                kept[..., 0].size - answer.draws.values[..., 0].size
            )
        start = time.perf_counter()
        verdict = judge(self.bound, draws, answer.reported if every == 1 else {})
        answer.summary_seconds = (
            time.perf_counter() - start
        )  # the last check is the final summary's
        self.frozen = verdict.frozen
        return verdict.faults, verdict.worst_rhat
