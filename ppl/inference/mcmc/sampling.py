"""Markov chain Monte Carlo: warm up, then sample until the answer counts or the budget ends."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.forward import audit
from ppl.inference.generated_quantities import (
    MAX_BYTES,
    USUAL_BYTES,
    bytes_per_draw,
    checked_report,
    require_room,
)
from ppl.inference.mcmc.improper import improper_tails, never_moved
from ppl.inference.mcmc.missed_mass import missed_regions, modes_are_joined, regions_around
from ppl.inference.mcmc.missed_mass.home import Home
from ppl.inference.mcmc.missed_mass.scouts import Scouts
from ppl.inference.mcmc.plan_certificate import PlanCertificate
from ppl.inference.mcmc.regions import Region
from ppl.inference.mcmc.sampler import STATS, Sampler
from ppl.inference.mcmc.verdict import Verdict, judge
from ppl.inference.mcmc.warmup import Warmup
from ppl.inference.zero_density import invalid_states
from ppl.plan import steps
from ppl.plan.description import steps_of
from ppl.plan.explanation import Planned
from ppl.plan.plan import Plan
from ppl.plan.planner import plan_chain, require_continuous

BUDGET = 1.5e11  # counted work over all chains: about two minutes of one core
MAX_SWEEPS = 1_100_000  # of a chain
MAX_STORED = 8000  # draws of a chain; a longer run is thinned
TOLERATED_DIVERGENCES = 0.001
TRAIL, TRAIL_BYTES = 250, 50_000_000  # positions of each chain that scouts are compared with
LONGEST_STALL = 40  # sweeps; a well-tuned chain stays put in about one of ten
APART = 1.5  # the R-hat of chains that never meet
BADLY_TUNED = 1.06  # an R-hat
MAX_RETUNES, RETUNING = 3, 400  # times, and sweeps
MAX_WEIGHINGS = 3  # times that a run begins again with more regions


def _plan(bound: Bound, settings: Settings) -> Plan:
    plan = plan_chain(bound, settings.method, settings.off)
    if settings.method == "nuts":
        hint = "auto puts NUTS among Gibbs steps; gibbs, slice and metropolis also serve"
        require_continuous(plan, "nuts", hint)
    return plan


def explain(bound: Bound, settings: Settings) -> Planned:
    plan = _plan(bound, settings)
    return Planned.of(plan, steps_of(plan))


def run(bound: Bound, settings: Settings) -> Answer:
    audit(bound, settings)
    plan = _plan(bound, settings)
    sampler = Sampler(plan, settings)
    draw_size = bytes_per_draw(bound) + 8 * len(sampler.state_cells)
    require_room(settings.chains * (settings.draws or 0) * draw_size)
    warmup = Warmup(sampler)
    warmup.run()
    certificate = PlanCertificate(sampler)
    certificate.check(sampler.chains[:2])
    answer = _Sampling(sampler, warmup, certificate).run()
    answer.plan = steps_of(plan)
    if warmup.leans_on_jumps:
        answer.plan = [step for step in answer.plan if not isinstance(step, steps.SampledByNuts)]
    answer.plan += warmup.steps.values()
    return answer


class _Sampling:
    def __init__(self, sampler: Sampler, warmup: Warmup, certificate: PlanCertificate) -> None:
        self.certificate = certificate
        self.sampler, self.warmup, self.settings = sampler, warmup, sampler.settings
        self.plan, self.bound, self.width = (
            sampler.plan,
            sampler.plan.bound,
            len(sampler.state_cells),
        )
        self.stats = STATS if warmup.nuts else ()
        self.cells = np.concatenate([sampler.state_cells, sampler.stats[: len(self.stats)]])
        self.kept = np.empty((self.settings.chains, 0, len(self.cells)))
        self._watched = np.array(
            [c for transform in self.plan.block for c in transform.random.target[:2]]
        )
        self.trail = self.kept  # of positions, over the latest stretch of the run
        self.earlier: list[np.ndarray] = []  # a few from each stretch before it
        self.thin, self.answer = self.settings.thin, Answer("mcmc", [])

    def run(self) -> Answer:
        answer, states = self.answer, [chain.state for chain in self.sampler.chains]
        for state in states:
            state[list(self.bound.builder.checks)] = 0  # what warm-up met does not count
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
        """Sample until the draws pass; then look for regions that they lack, and begin again with
        any that are found. Returns the faults."""
        weighings = 0
        while True:
            verdict, regions = self._until_it_passes(may_part=weighings < MAX_WEIGHINGS)
            if not verdict.faults:
                regions = self._scouted()
            # A region that chains leave by themselves is a tail. It gets hops once, as a help.
            sealed = any(region.sealed for region in regions)
            if not regions or not (sealed or verdict.faults or weighings == 0):
                return verdict.faults or self._unsurveyed()
            if weighings == MAX_WEIGHINGS or self.settings.warmup == 0:
                return [*verdict.faults, self._unweighed(regions)] if sealed else verdict.faults
            self.warmup.weigh([region.marked(sealed=False) for region in regions])
            weighings += 1

    def _until_it_passes(self, may_part: bool) -> tuple[Verdict, list[Region]]:
        """Double the run, and begin again if it looks badly tuned. Ends early, with the regions,
        if the chains are in separate ones."""
        sampler, warmup, retunes = self.sampler, self.warmup, 0
        count = first = self._begin()
        while True:
            self._extend(count)
            if collapse := list(self.certificate.collapses(sampler.chains[0])):
                return Verdict(collapse + self._assess().faults), []
            self.certificate.check_extremes(self.kept[..., : self.width])
            count, is_last = self.kept.shape[1], not self._may_double()
            may_restart = not is_last and self.settings.warmup != 0
            may_retune = may_restart and retunes < MAX_RETUNES
            may_drop_jumps = may_retune and warmup.leans_on_jumps

            if may_retune and self._too_rough():
                warmup.again(RETUNING, careful=True)
                count, retunes = self._begin(), retunes + 1
                continue
            if may_drop_jumps and warmup.jumps and warmup.jumps.miss_a_tail:
                warmup.again(RETUNING, careful=False)
                count = self._begin()
                continue

            verdict = self._assess()
            improper = list(dict.fromkeys(improper_tails(sampler, self.kept)))
            if verdict.worst_rhat > APART and not improper:
                if warmup.regions and count > first:  # the hops between them do not work
                    return Verdict([self._unweighed(warmup.regions), *verdict.faults]), []
                if may_part and may_restart and (regions := self._parted()):
                    return verdict, regions
            fails_again = bool(verdict.faults) and count > first and not improper
            if fails_again and may_part and may_restart and (regions := self._regions_as_drawn()):
                return verdict, regions
            if not verdict.faults or improper or self.settings.draws or is_last:
                verdict.faults = [*improper, *verdict.faults, *self._too_rough()]
                verdict.faults = verdict.faults or list(never_moved(self.plan, verdict.frozen))
                return verdict, []

            if may_drop_jumps and count > first:  # they stick in a tail
                warmup.again(RETUNING, careful=False)
                count = self._begin()
            elif may_retune and verdict.worst_rhat > BADLY_TUNED:
                warmup.again(min(count * self.thin, 2 * RETUNING * 4**retunes), careful=False)
                self.kept, count, retunes = self.kept[:, :0], 2 * count, retunes + 1
            if count + self.kept.shape[1] > self._room:
                self.kept, count, self.thin = self.kept[:, ::2], count // 2, 2 * self.thin

    @property
    def _room(self) -> int:
        """How many draws of a chain may be stored."""
        row = 8 * self.settings.chains * max(1, len(self.cells))
        return min(MAX_STORED, max(USUAL_BYTES // row, min(250, MAX_BYTES // (2 * row)), 10))

    def _begin(self) -> int:
        """Discard the draws so far, and return how many to take first."""
        self.kept, self.thin = self.kept[:, :0], self.settings.thin
        if self.settings.draws:
            return self.settings.draws
        count = 1000 if self.sampler.sweep_work < 2e6 else 250
        self.thin *= -(-count // self._room)
        return min(count, self._room)

    @property
    def _work(self) -> float:
        """Of the draws that are kept."""
        return self.sampler.sweep_work * self.thin * math.prod(self.kept.shape[:2])

    def _may_double(self) -> bool:
        sampler = self.sampler
        return sampler.work_done + self._work <= BUDGET and 2 * sampler.sweeps <= MAX_SWEEPS

    def _scouts(self, trail: np.ndarray) -> Scouts:
        return Scouts(Home(self.warmup, trail.reshape(-1, trail.shape[-1])), self._work)

    def _scouted(self) -> list[Region]:
        """The known regions and those that the draws lack; or none, if they lack nothing."""
        if not self.trail.size:
            return []
        scouts = self._scouts(self.trail)
        visited = [point for part in self.earlier for point in np.concatenate(part)]
        rivals = missed_regions(scouts, visited)
        return [*scouts.home.known, *rivals] if rivals else []

    def _parted(self) -> list[Region]:
        """The regions of chains that disagree, if they stay in them."""
        lowest = int(np.argmin([self.sampler.density(chain) for chain in self.sampler.chains]))
        scouts = self._scouts(self.trail[lowest, self.trail.shape[1] // 2 :])
        rivals = regions_around(scouts, list(np.delete(self.trail[:, -1], lowest, 0)))
        return [*scouts.home.known, *rivals] if any(region.sealed for region in rivals) else []

    def _regions_as_drawn(self) -> list[Region]:
        """Regions that the chains visit, but cross between too seldom. Curvature may have given
        jumps a poor shape for a mode, and its draws give a better one."""
        if self.warmup.regions or not self.trail.size:
            return []
        home = self._scouts(self.trail).home
        return home.known if len(home.known) > 1 else home.by_slowest_switch()

    def _unsurveyed(self) -> list[str]:
        """Modes that were never found are weighed too, if hops combine known ones into them, or if
        local steps cross between modes anyway."""
        warmup, survey = self.warmup, self.warmup.survey
        if survey is None or survey.complete or (warmup.regions and survey.is_product):
            return []
        if modes_are_joined(warmup):
            return []
        return ["the posterior has more separated modes than could be weighed"]

    def _unweighed(self, regions: Sequence[Region]) -> str:
        name, *_ = self.warmup.names_apart(regions) or ["the state"]
        return f"the posterior of `{name}` has separated regions that could not be weighed"

    def _extend(self, count: int) -> None:
        sampler = self.sampler
        if self.trail.size:
            self.earlier.append(self.trail[:, :: 1 + self.trail.shape[1] // 8].copy())
        sweeps, size = count * self.thin, 8 * self.settings.chains * len(sampler.position.cells)
        length = min(TRAIL, max(TRAIL // 10, TRAIL_BYTES // max(size, 1)))
        try:
            with sampler.trailing(sweeps, -(-sweeps // length)) as self.trail:
                sampler.run(count, self.cells, False, self.thin, "sampling")
        finally:
            more, sampler.drawn = sampler.drawn, self.kept[:, :0]
            self.kept = np.concatenate([self.kept, more], 1) if self.kept.shape[1] else more

    @property
    def diverging(self) -> float:
        if not self.stats or self.warmup.cliffs:
            return 0.0
        return self.kept[..., self.width + STATS.index("diverging")].mean()

    @property
    def stall(self) -> int:
        """The most sweeps in a row in which NUTS could not move a chain."""
        if not self.stats or self.warmup.leans_on_jumps:
            return 0
        values = self.kept[..., np.searchsorted(self.sampler.state_cells, self._watched)]
        moved = (np.diff(values, axis=1, prepend=np.nan, append=np.nan) != 0).any(2)
        return self.thin * (int(np.diff(np.flatnonzero(moved)).max()) - 1)

    def _too_rough(self) -> list[str]:
        """Signs of a part of the posterior that is too narrow for the steps of NUTS."""
        if self.diverging > TOLERATED_DIVERGENCES:
            sign = f"{self.diverging:.1%} of the draws diverged"
        elif self.stall > LONGEST_STALL:
            sign = f"a chain stood still for {self.stall:,} sweeps"
        else:
            return []
        return [f"{sign}, even with smaller steps: part of the posterior may be missed"]

    def _assess(self, hurried: bool = False) -> Verdict:
        """Complete the answer from the draws so far, and judge it."""
        plan, answer, (chains, count, _) = self.plan, self.answer, self.kept.shape
        redraws = [item for item in plan.redrawing() if plan.collapsed or item[0][0].discrete]
        draws = Draws(self.sampler.state_cells, self.kept[..., : self.width], redraws)
        room = USUAL_BYTES // 20 if hurried else MAX_BYTES if self.settings.draws else USUAL_BYTES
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
