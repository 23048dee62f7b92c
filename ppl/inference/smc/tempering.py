"""SMC for static models (Del Moral, Doucet & Jasra 2006).

Particles pass from the prior to the posterior through

    p_b(x) = prior(x) likelihood(x)^b,  0 <= b <= 1.

Each rise in b is as large as the weights allow. The particles are then resampled, and moved by the
Markov chain's own steps. The evidence is the product of the stages' mean weights.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.distributions.transforms import RING_WIDTH
from ppl.errors import InferenceError, LimitError
from ppl.inference.answer import Details, Draws, Settings
from ppl.inference.generated_quantities import USUAL_BYTES, bytes_per_draw, require_room
from ppl.inference.improper import improper_tails
from ppl.inference.mcmc.relabel import LabelSwitching, labels_of
from ppl.inference.point_certificate import certify
from ppl.inference.smc.islands import ISLANDS, MIN_PARTICLES, Population, island_size
from ppl.inference.smc.prior_proposal import Proposal, nothing_fits
from ppl.inference.smc.rejuvenation import Particles, Rejuvenation
from ppl.inference.smc.tempered_target import TemperedSampler
from ppl.inference.smc.weights import Weights
from ppl.inference.workers import Workers
from ppl.ir.geometry import Geometry
from ppl.ir.statements import Role
from ppl.plan.plan import Plan
from ppl.plan.steps import PlanStep

DEFAULT_PARTICLES = 2000  # give a mean to 2% of its sd, if they are independent
STAGE_WORK = 4e7  # for the default number of particles to move once
CELL_BYTES = 32  # a stage holds about four copies of the particles

KEPT_ESS = 0.7  # the share of the particles' effective size that a stage's weights leave
MIN_LOG_RISE = -700.0  # about the log of the least double
BISECTIONS = 16  # find a rise to 1%
MAX_STAGES = 2000  # so that a run whose power all but stops rising ends
EXPECTED_STAGES = 8  # at least, if one is not enough; for foreseeing the cost

MAX_SEARCH_WORK = 5e8  # for draws of the prior that the evidence allows
MIN_BATCH = 200  # of those draws
PARTICLE_WORK = 100  # of handling one particle, besides its kernels


class Tempering:
    def __init__(self, plan: Plan, settings: Settings, budget: float = math.inf) -> None:
        self.bound = plan.bound
        self.settings = settings
        self.budget = budget
        drawn = np.flatnonzero(plan.full.mask(plan.reduced.randoms))
        self.proposal = Proposal(plan.bound, plan.full, drawn, [])
        self.sampler = TemperedSampler(plan, settings)
        self.chains = self.sampler.chains
        self.rng = self.chains[0].rng
        self.workers = Workers(self.chains, settings.threads)
        self.moves = Rejuvenation(self.sampler, self.workers)
        self.cells = self.moves.cells

        self.particle_bytes = CELL_BYTES * (len(drawn) + 1) + bytes_per_draw(plan.bound)
        self.max_particles = max(MIN_PARTICLES, USUAL_BYTES // self.particle_bytes)
        affordable = STAGE_WORK / (self.sampler.density.work * math.sqrt(1 + len(drawn)))
        wanted = np.clip(affordable, MIN_PARTICLES, DEFAULT_PARTICLES)
        self.default_particles = int(min(wanted, self.max_particles))

    def run(self, total: int) -> Population:
        count = island_size(total)
        require_room(ISLANDS * count * self.particle_bytes)
        self.moves.work = 0.0
        values, log_evidences = self._possible_prior_draws(count)
        labels = self._find_labels(values)
        particles = self.moves.evaluated(values)
        power = 0.0
        stages = 0
        while power < 1:
            stages += 1
            rise = _largest_rise(particles.log_likelihood, 1 - power)
            power = 1.0 if rise == 1 - power else power + rise
            rows, log_mean_weights = self._resample(rise * particles.log_likelihood)
            log_evidences += log_mean_weights
            particles = self.moves.moved(particles.take(rows), power)
            if power < 1:
                self._require_an_end_in_sight(stages)
            if self.settings.progress:
                self.settings.progress("tempering", power)

        self.sampler.set_power(1)
        certify(self.sampler, self.cells, particles.values)
        draws, relabelling = self._draws(particles, labels)
        return Population(
            draws,
            log_evidences,
            self.moves.work,
            Details(stages=stages),
            improper=self._improper(particles),
            plan=relabelling,
        )

    def _require_an_end_in_sight(self, stages: int) -> None:
        if self.moves.work * max(1, EXPECTED_STAGES / stages) > self.budget:
            raise LimitError("tempering would take too long")
        if stages == MAX_STAGES:
            message = f"smc did not reach the posterior in {MAX_STAGES:,} stages"
            raise InferenceError(message, hint="use narrower priors, or auto")

    def _resample(self, log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The particles that each island chooses from its own, and the log of its mean weight."""
        islands = [Weights(logs) for logs in log_weights.reshape(ISLANDS, -1)]
        count = len(log_weights) // ISLANDS
        rows = [k * count + weights.resample(count, self.rng) for k, weights in enumerate(islands)]
        return np.concatenate(rows), np.array([weights.log_mean for weights in islands])

    def _prior_draws(self, count: int) -> np.ndarray:
        sampler = self.sampler
        _, drawn = self.proposal.draw(self.workers, count)
        values = self.workers.outputs(sampler.unconstrain, self.proposal.cells, drawn, self.cells)
        for transform in sampler.plan.block:
            if transform.random.geometry == Geometry.CIRCLE:  # its radius is a variable too
                log_radii = RING_WIDTH * self.rng.standard_normal((count, transform.random.count))
                values[:, transform.coordinates - sampler.first] *= np.tile(np.exp(log_radii), 2)
        return values

    def _possible_prior_draws(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each island, `count` draws that the evidence allows, and the log of their rate."""
        wanted = ISLANDS * count
        batch = max(wanted, MIN_BATCH)
        draw_work = self.proposal.kernel.work + 2 * self.sampler.density.work + PARTICLE_WORK
        accepted = []
        serials = np.empty(0, np.int64)  # of the accepted draws, among all that were tried
        tried = 0
        for _ in range(int(MAX_SEARCH_WORK / (batch * draw_work)) + 2):
            values = self._prior_draws(batch)
            possible = self.moves.evaluated(values).log_likelihood > -np.inf
            rows = np.flatnonzero(possible)[: wanted - len(serials)]
            accepted.append(values[rows])
            serials = np.append(serials, tried + rows)
            tried += batch
            if len(serials) == wanted:
                break
        if len(serials) < ISLANDS:
            what = f"{len(serials)} of {tried:,} draws of the prior fitted"
            raise nothing_fits(self.bound, self.chains[0], what)

        islands = np.array_split(np.arange(len(serials)), ISLANDS)
        tries = np.diff([-1, *(serials[rows[-1]] for rows in islands)])
        rates = np.array([len(rows) for rows in islands]) / tries
        chosen = np.concatenate([np.resize(rows, count) for rows in islands])  # repeated, if few
        return np.concatenate(accepted)[chosen], np.log(rates)

    def _find_labels(self, values: np.ndarray) -> LabelSwitching | None:
        self.sampler.set_power(1)
        for chain, row in zip(self.chains, values):
            chain.state[self.cells] = row
        labels = labels_of(self.sampler)
        if labels and not labels.exchangeable:
            labels.swap_in_sweeps()
        return labels

    def _draws(
        self, particles: Particles, labels: LabelSwitching | None
    ) -> tuple[Draws, list[PlanStep]]:
        """The variables' values; and a step for the plan, if their labels were put in order."""
        sampler = self.sampler
        cells = self.proposal.cells
        values = self.workers.outputs(sampler.constrain, self.cells, particles.values, cells)
        plan: list[PlanStep] = []
        if labels and _can_align(labels, cells):
            pivot = particles.values[np.argmax(particles.log_posterior)]
            values = self._aligned(values, labels, pivot)
            plan.append(labels.ordering)
        by_island = values.reshape(ISLANDS, len(values) // ISLANDS, len(cells))
        return Draws(cells, by_island, sampler.plan.redrawing()), plan

    def _aligned(self, values: np.ndarray, labels: LabelSwitching, pivot: np.ndarray) -> np.ndarray:
        cells = self.proposal.cells
        chain = self.chains[0]
        chain.state[self.cells] = pivot
        labels.set_pivot(chain)
        for _ in range(2):  # the second time, around the centre that the first one finds
            _, values = Workers([chain], 1).replay(
                labels.handle, PARTICLE_WORK, cells, values, cells
            )
            labels.centre_on(values[:, np.searchsorted(cells, labels.parameter_cells)])
        return values

    def _improper(self, particles: Particles) -> list[str]:
        """A factor can make the posterior improper, and the islands still agree."""
        sampler = self.sampler
        if not any(table.origin.role == Role.FACTOR for table in sampler.plan.full.terms):
            return []
        values = particles.values
        draws = self.workers.outputs(sampler.constrain, self.cells, values, sampler.state_cells)
        typical = np.argsort(particles.log_posterior)[len(values) // 2]
        self.chains[0].state[self.cells] = values[typical]
        return list(improper_tails(sampler, draws[None]))


def _can_align(labels: LabelSwitching, cells: np.ndarray) -> bool:
    """Whether the labels are exchangeable, and these cells hold all that they index."""
    if labels.labelling.sorts or not labels.exchangeable:
        return False
    return bool(np.isin(labels.labelling.members, cells).all())


def _largest_rise(log_likelihoods: np.ndarray, limit: float) -> float:
    """By bisection on its log, since under a vague prior the first rises are minute."""

    def is_allowed(rise: float) -> bool:
        return Weights(rise * log_likelihoods).ess >= KEPT_ESS * len(log_likelihoods)

    if is_allowed(limit):
        return limit
    low = MIN_LOG_RISE
    high = math.log(limit)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if is_allowed(math.exp(middle)):
            low = middle
        else:
            high = middle
    return math.exp(low)
