"""SMC for state-space models: a bootstrap filter, then whole paths sampled backwards through it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Details, Draws, Settings
from ppl.inference.generated_quantities import USUAL_BYTES, bytes_per_draw, require_room
from ppl.inference.smc.islands import ISLANDS, MIN_PARTICLES, Population, island_size
from ppl.inference.smc.prior_proposal import nothing_fits
from ppl.inference.smc.state_space import StateSpace
from ppl.inference.threads import each, slices
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, native
from ppl.passes.joint import Joint
from ppl.quick_dataclass import dataclass
from ppl.routines import particles

DEFAULT_PARTICLES = 4000  # as many as the draws of four usual chains
CONCURRENT_ISLANDS = 2  # few, since each holds its whole history
CALL_WORK = 30  # of loading a particle and calling a kernel
FILTERING = 11  # the purpose of the random streams


@dataclass(eq=False)
class _Island:
    chain: Chain
    history: particles.ParticleHistory
    log_evidence: float  # so far; -inf once no particle has fitted a step

    def filter_forward(self, first: int, last: int) -> None:
        run = native(particles.filter_forward)
        self.log_evidence = run(self.history, self.chain, first, last, self.log_evidence)

    def sample_backward(self, first: int, last: int) -> None:
        native(particles.sample_backward)(self.history, self.chain, first, last)


class ParticleFilter:
    def __init__(self, bound: Bound, joint: Joint, space: StateSpace, settings: Settings) -> None:
        self.bound = bound
        self.space = space
        self.settings = settings
        self.propose = Kernel(space.propose)
        self.transition = Kernel(space.transition)
        self.constant = Kernel(joint.program(space.constants))
        state = joint.cells.state()
        self.chains = [Chain(state, stream) for stream in settings.streams(FILTERING, ISLANDS)]
        self.path_bytes = 8 * len(space.cells) + bytes_per_draw(bound)
        self.history_bytes = 8 * (len(space.cells) + space.steps) * CONCURRENT_ISLANDS // ISLANDS
        self.max_particles = max(MIN_PARTICLES, 2 * USUAL_BYTES // self.history_bytes)
        self.default_particles = min(DEFAULT_PARTICLES, self.max_particles)

    def run(self, total: int) -> Population:
        settings = self.settings
        space = self.space
        count = island_size(total)
        max_paths = max(MIN_PARTICLES, USUAL_BYTES // self.path_bytes)
        path_count = island_size(settings.draws or min(total, DEFAULT_PARTICLES, max_paths))
        require_room(ISLANDS * (count * self.history_bytes + path_count * self.path_bytes))

        forward_work = count * (self.propose.work + CALL_WORK)
        backward_calls = path_count * (1 + particles.BACKWARD_PROPOSALS) * space.lag
        backward_work = backward_calls * (self.transition.work + CALL_WORK)
        paths = np.empty((ISLANDS, path_count, len(space.cells)))
        constant = self.constant(self.chains[0])
        log_evidences = np.full(ISLANDS, constant if np.isfinite(constant) else -np.inf)
        for first in range(0, ISLANDS, CONCURRENT_ISLANDS):
            batch = range(first, first + CONCURRENT_ISLANDS)
            islands = [
                self._island(self.chains[k], count, paths[k], log_evidences[k]) for k in batch
            ]
            self._through_all_steps(_Island.filter_forward, islands, forward_work)
            self._through_all_steps(_Island.sample_backward, islands, backward_work)
            log_evidences[batch] = [island.log_evidence for island in islands]
            islands.clear()  # before the next histories are allocated
            if settings.progress:
                settings.progress("particle filter", batch.stop / ISLANDS)

        alive = log_evidences > -np.inf
        if not alive.any():
            what = f"at some step, none of {total:,} particles fitted"
            raise nothing_fits(self.bound, self.chains[0], what)
        draws = Draws(space.cells, paths if alive.all() else paths[alive])
        work = ISLANDS * space.steps * (forward_work + backward_work)
        return Population(draws, log_evidences, work, Details(steps=space.steps))

    def _island(self, chain: Chain, count: int, paths: np.ndarray, log_evidence: float) -> _Island:
        space = self.space
        history = particles.ParticleHistory(
            propose=self.propose,
            transition=self.transition,
            cells=space.cells,
            starts=space.starts,
            steps=space.steps,
            lag=space.lag,
            particles=count,
            values=np.empty((len(space.cells), count)),
            ancestors=np.empty((space.steps, count), np.int64),
            weights=np.empty(count),
            paths=paths,
            path_count=len(paths),
            path_particles=chain.rng.permutation(count)[: len(paths)],
        )
        return _Island(chain, history, log_evidence)

    def _through_all_steps(
        self, advance: Callable[[_Island, int, int], None], islands: list[_Island], work: float
    ) -> None:
        """`work` is that of one step on one island."""

        def advance_if_alive(first: int, last: int, number: int) -> None:
            if islands[number].log_evidence > -np.inf:
                advance(islands[number], first, last)

        for first, last in slices(self.space.steps, len(islands) * work):
            task = partial(advance_if_alive, first, last)
            each(task, len(islands), work * (last - first), self.settings.threads)
