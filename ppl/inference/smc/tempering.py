"""SMC for static models: particles pass from the prior to the posterior through

    p_b(x) = prior(x) likelihood(x)^b,  0 <= b <= 1.

Each rise in b is as large as the weights allow. The particles are then resampled, and moved by the
Markov chain's own steps. The evidence is the product of the stages' mean weights.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from ppl.bind.bound import Bound
from ppl.distributions.transforms import RING_WIDTH
from ppl.errors import InferenceError, LimitError
from ppl.inference.answer import Draws, Settings
from ppl.inference.generated_quantities import USUAL_BYTES, bytes_per_draw, require_room
from ppl.inference.mcmc.improper import improper_tails
from ppl.inference.mcmc.nuts_move import Nuts
from ppl.inference.mcmc.relabel import LabelSwitching, labels_of
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.point_certificate import certify
from ppl.inference.smc.islands import ISLANDS, Population, island_size
from ppl.inference.smc.powers import raised
from ppl.inference.smc.prior_proposal import Proposal, nothing_fits, orderings
from ppl.inference.smc.weights import WORKERS, Weights, Workers
from ppl.native.kernel import Kernel
from ppl.native.library import Handle, address_of, step
from ppl.plan.plan import Plan
from ppl.plan.planner import plan_chain
from ppl.plan.steps import PlanStep
from ppl.routines import particles

DEFAULT_PARTICLES = 2000
KEPT_ESS = 0.7  # the part of the particles' worth that a stage's weights leave
MAX_STAGES = 2000
MAX_SWEEPS = 12  # in a stage
FORGOTTEN = 0.3  # a stage's sweeps end when the densities' correlation with their start is this low
PILOTS = 30  # particles on which each worker tunes its steps
DEEPEST = 6  # of a NUTS tree
MIN_STAGES = 8  # that are expected, if one is not enough
SEARCH_WORK = 5e8  # for particles that the evidence allows


def tempering_plan(bound: Bound, off: frozenset[str]) -> Plan:
    """Eliminate what can be, so long as the prior of the rest does not depend on it."""
    off |= {"bounds", "conjugate"}
    for more in (set(), {"integrate"}):
        plan = plan_chain(bound, "nuts", off | more)
        parents = plan.full.ancestors([random.density for random in plan.reduced.randoms])
        if not plan.discrete and not (parents & plan.full.mask(plan.eliminated)).any():
            return plan
    return plan_chain(bound, "auto", off | {"integrate", "sum_out"})


class _Blend(Handle):
    """Stands in for a kernel, since a sum over labels is no term that a cell could multiply."""

    def __init__(self, prior: Kernel, posterior: Kernel, *cells: int) -> None:
        super().__init__(address_of(particles.blend), prior, posterior, *cells)
        self.work = prior.work + posterior.work


class _Tempered(Sampler):
    """Its density is p_b, with b in the cell `power`."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.power = plan.full.cells.reserve(1 + len(plan.coordinates))  # then room for a gradient
        if plan.discrete:
            joint = raised(plan.full, self.power, lambda table: table.origin.role != "prior")
            plan = replace(plan, full=joint, reduced=joint)
        super().__init__(plan, replace(settings, chains=WORKERS))

    @cached_property
    def gradient(self) -> Kernel:
        plan, inputs = self.plan, self.cells.mask([self.coordinates])
        posterior = Kernel(plan.density(), inputs)
        if plan.discrete:
            return posterior
        terms = [*(random.density for random in plan.reduced.randoms), *orderings(plan.bound)]
        prior = replace(
            plan, reduced=plan.reduced.having(terms=terms), marginalised=None, integrated=None
        )
        cells = (self.power, self.first, self.size, self.power + 1)
        return cast(Kernel, _Blend(Kernel(prior.density(), inputs), posterior, *cells))

    @property
    def density(self) -> Kernel:
        return self.gradient


class Tempering:
    """A particle is a row of `cells`: the coordinates, then the discrete cells."""

    def __init__(self, plan: Plan, settings: Settings, budget: float = math.inf) -> None:
        self.bound, self.settings, self.budget = plan.bound, settings, budget
        drawn = np.flatnonzero(plan.full.mask(plan.reduced.randoms))
        self.proposal = Proposal(plan.bound, plan.full, drawn, [])
        self.sampler = sampler = _Tempered(plan, settings)
        self.chains, self.workers = sampler.chains, Workers(sampler.chains, settings.threads)
        self.cells = np.concatenate([sampler.coordinates, *(r.target for r in plan.discrete)])
        self.nuts = Nuts(sampler) if sampler.size else None
        self.labels: LabelSwitching | None = None
        self.relabelling: list[PlanStep] = []  # for the plan, if the labels were put in order
        self.improper: list[str] = []  # what the latest run found
        self.rng, self.work = self.chains[0].rng, 0.0
        self.particle_bytes = 32 * (len(drawn) + 1) + bytes_per_draw(plan.bound)
        self.most = max(32 * ISLANDS, USUAL_BYTES // self.particle_bytes)
        affordable = 4e7 / (sampler.density.work * math.sqrt(1 + len(drawn)))
        self.usual = int(min(np.clip(affordable, 50 * ISLANDS, DEFAULT_PARTICLES), self.most))

    def run(self, total: int) -> Population:
        count, power, stages, self.work = island_size(total), 0.0, 0, 0.0
        require_room(ISLANDS * count * self.particle_bytes)
        values, evidences = self._begin(count)
        self._find_labels(values)
        densities = self._densities(values)
        while power < 1:
            if (stages := stages + 1) > MAX_STAGES:
                message = f"smc did not reach the posterior in {MAX_STAGES:,} stages"
                raise InferenceError(message, hint="use narrower priors, or auto")
            rise = _largest_rise(densities[1], 1 - power)
            power, chosen = 1.0 if rise == 1 - power else power + rise, []
            for island, logs in enumerate(densities[1].reshape(ISLANDS, count)):
                weights = Weights(rise * logs)
                evidences[island] += weights.log_mean
                chosen.append(island * count + weights.resample(count, self.rng))
            rows = np.concatenate(chosen)
            values, densities = self._moved(values[rows], densities[:, rows], power)
            if power < 1 and self.work * max(1, MIN_STAGES / stages) > self.budget:
                raise LimitError("tempering would take too long")
            if self.settings.progress:
                self.settings.progress("tempering", power)
        self._set_power(1)
        certify(self.sampler, self.cells, values)
        kept = self._reported(values).reshape(ISLANDS, count, len(self.proposal.cells))
        draws = Draws(self.proposal.cells, kept, self.sampler.plan.redrawing())
        self.improper = self._improper(values)
        return Population(draws, evidences, self.work, {"stages": stages})

    def _improper(self, values: np.ndarray) -> list[str]:
        """A factor can make the posterior improper, and the islands still agree."""
        sampler, kernel = self.sampler, self.sampler.constrain
        if not any(table.origin.role == "factor" for table in sampler.plan.full.terms):
            return []
        kept = self.workers.replay(kernel, kernel.work, self.cells, values, sampler.state_cells)[1]
        typical = np.argsort(self._densities(values).sum(0))[len(values) // 2]
        self._set_power(1)
        self.chains[0].state[self.cells] = values[typical]
        return list(improper_tails(sampler, kept[None]))

    def _set_power(self, power: float) -> None:
        for chain in self.chains:
            chain.state[self.sampler.power] = power

    def _densities(self, values: np.ndarray) -> np.ndarray:
        """Two rows: the log prior and the log likelihood."""
        kernel, found = self.sampler.density, []
        for power in (0, 1):
            self._set_power(power)
            found.append(self.workers.replay(kernel, kernel.work, self.cells, values)[0])
        valid = np.minimum(*found) > -np.inf
        return np.array(
            [found[0], np.where(valid, found[1] - np.where(valid, found[0], 0), -np.inf)]
        )

    def _from_prior(self, count: int) -> np.ndarray:
        sampler, drawn = self.sampler, self.proposal.draw(self.workers, count)[1]
        back = sampler.unconstrain
        values = self.workers.replay(back, back.work, self.proposal.cells, drawn, self.cells)[1]
        for transform in sampler.plan.block:
            if transform.random.geometry == "circle":  # its radius is a variable too
                radii = np.exp(
                    RING_WIDTH * self.rng.standard_normal((count, transform.random.count))
                )
                values[:, transform.coordinates - sampler.first] *= np.tile(radii, 2)
        return values

    def _begin(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Prior draws that the evidence allows, and the log of their rate on each island."""
        wanted, batch = ISLANDS * count, max(ISLANDS * count, 200)
        work = batch * (self.proposal.kernel.work + 2 * self.sampler.density.work + 100)
        found, places, tried = [], np.empty(0, np.int64), 0
        for _ in range(int(SEARCH_WORK / work) + 2):
            values = self._from_prior(batch)
            rows = np.flatnonzero(self._densities(values)[1] > -np.inf)[: wanted - len(places)]
            found.append(values[rows])
            places, tried = np.append(places, tried + rows), tried + batch
            if len(places) == wanted:
                break
        if len(places) < ISLANDS:
            what = f"{len(places)} of {tried:,} draws of the prior fitted"
            raise nothing_fits(self.bound, self.workers, what)
        islands = np.array_split(np.arange(len(places)), ISLANDS)
        tries = np.diff([-1, *(places[rows[-1]] for rows in islands)])
        chosen = np.concatenate([np.resize(rows, count) for rows in islands])
        return np.concatenate(found)[chosen], np.log([len(rows) for rows in islands] / tries)

    def _find_labels(self, values: np.ndarray) -> None:
        self._set_power(1)
        for chain, row in zip(self.chains, values):
            chain.state[self.cells] = row
        self.labels = labels_of(self.sampler)
        if self.labels and not self.labels.exchangeable:
            self.labels.swap_in_sweeps()

    def _sweep(self, values: np.ndarray, adapting: bool) -> np.ndarray:
        moves = self.sampler.moves
        handles = [
            step(
                particles.in_turn,
                np.array([m.handles[k].address for m in moves]),
                len(moves),
                adapting,
            )
            for k in range(WORKERS)
        ]
        work = sum(move.work for move in moves)
        self.work += work * len(values)
        return self.workers.replay(handles, work, self.cells, values, self.cells)[1]

    def _tune(self, values: np.ndarray) -> None:
        sampler, nuts = self.sampler, self.nuts
        sample = values[self.rng.permutation(len(values))[:1000]]
        if nuts:
            kernel = sampler.gradient
            gradients = self.workers.replay(
                kernel, kernel.work, self.cells, sample, sampler.coordinates, adjoints=True
            )[1]
            nuts.set_metric(np.where(nuts.scale > 0, nuts.scale, 1))
            with np.errstate(all="ignore"):
                nuts.fit_draws(sample[:, : sampler.size], _without_outliers(gradients))
            nuts.restart(deepest=DEEPEST)
            nuts.move.work = 2**DEEPEST * nuts.leap_work
        self._sweep(sample[np.arange(WORKERS * PILOTS) % len(sample)], adapting=True)
        if nuts:
            nuts.settle()

    def _moved(
        self, values: np.ndarray, densities: np.ndarray, power: float
    ) -> tuple[np.ndarray, np.ndarray]:
        before = densities
        for sweep in range(MAX_SWEEPS if len(self.cells) else 0):
            self._set_power(power)
            if self.nuts:
                self.nuts.forget()
            if not sweep:
                self._tune(values)
            moved = self._sweep(values, adapting=False)
            found = self._densities(moved)
            valid = found[1] > -np.inf  # a small power hides an overflow
            values = np.where(valid[:, None], moved, values)
            densities = np.where(valid, found, densities)
            if max(map(_rank_correlation, before, densities)) < FORGOTTEN:
                break
        return values, densities

    def _reported(self, values: np.ndarray) -> np.ndarray:
        """The variables' own values, in one labelling if the labels are exchangeable."""
        sampler, labels, cells = self.sampler, self.labels, self.proposal.cells
        kernel = sampler.constrain
        drawn = self.workers.replay(kernel, kernel.work, self.cells, values, cells)[1]
        if labels is None or labels.labelling.sorts:
            return drawn
        if labels.exchangeable and np.isin(labels.labelling.members, cells).all():
            chain, self.relabelling = self.chains[0], [labels.ordering]
            chain.state[self.cells] = values[np.argmax(self._densities(values).sum(0))]
            labels.set_pivot(chain)
            for _ in range(2):  # the second time, around the centre that the first one finds
                drawn = Workers([chain], 1).replay(labels.handle, 100, cells, drawn, cells)[1]
                labels.centre_on(drawn[:, np.searchsorted(cells, labels.own)])
        return drawn


def _largest_rise(log_likelihoods: np.ndarray, most: float) -> float:
    """By bisection on its log, since under a vague prior the first rises are minute."""

    def allowed(rise: float) -> bool:
        return Weights(rise * log_likelihoods).ess >= KEPT_ESS * len(log_likelihoods)

    if allowed(most):
        return most
    low, high = -700.0, math.log(most)
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if allowed(math.exp(middle)) else (low, middle)
    return math.exp(low)


def _without_outliers(gradients: np.ndarray) -> np.ndarray:
    limits = np.quantile(finite := np.nan_to_num(gradients), [0.01, 0.99], axis=0)
    return np.clip(finite, *limits)


def _rank_correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Zero if either is constant."""
    x, y = (np.searchsorted(np.sort(v), v).astype(float) for v in (a.round(9), b.round(9)))
    return float(np.corrcoef(x, y)[0, 1]) if x.any() and y.any() else 0.0
