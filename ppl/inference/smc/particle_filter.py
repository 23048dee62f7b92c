"""Particles along a chain: a bootstrap filter, then whole paths sampled backwards through it."""

from __future__ import annotations

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Draws, Settings
from ppl.inference.generated_quantities import USUAL_BYTES, bytes_per_draw, require_room
from ppl.inference.smc.islands import ISLANDS, Population, island_size
from ppl.inference.smc.prior_proposal import nothing_fits
from ppl.inference.smc.state_space import StateSpace
from ppl.inference.smc.weights import Workers
from ppl.inference.threads import each, slices
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, Handle, native
from ppl.passes.joint import Joint
from ppl.routines import particles

DEFAULT_PARTICLES = 4000
SIDE_BY_SIDE = 2  # islands, each of which holds its whole history
FILTERING = 11  # the purpose of the random streams


class ParticleFilter:
    def __init__(self, bound: Bound, joint: Joint, space: StateSpace, settings: Settings) -> None:
        self.bound, self.space, self.settings = bound, space, settings
        self.propose, self.link = Kernel(space.propose), Kernel(space.link)
        self.constant = Kernel(joint.program(space.constants))
        state, self.steps = joint.cells.state(), len(space.starts) - 1
        self.chains = [Chain(state, stream) for stream in settings.streams(FILTERING, ISLANDS)]
        self.path_bytes = 8 * len(space.cells) + bytes_per_draw(bound)
        self.history_bytes = 8 * (len(space.cells) + self.steps) * SIDE_BY_SIDE // ISLANDS
        self.most = max(50 * ISLANDS, 2 * USUAL_BYTES // self.history_bytes)
        self.usual = min(DEFAULT_PARTICLES, self.most)

    def run(self, total: int) -> Population:
        settings, cells, count = self.settings, self.space.cells, island_size(total)
        room = max(25 * ISLANDS, USUAL_BYTES // self.path_bytes)
        kept = island_size(settings.draws or min(total, DEFAULT_PARTICLES, room))
        require_room(ISLANDS * (count * self.history_bytes + kept * self.path_bytes))
        paths, constant = np.empty((ISLANDS, kept, len(cells))), self.constant(self.chains[0])
        evidences = np.full(ISLANDS, constant if np.isfinite(constant) else -np.inf)
        forward = count * (self.propose.work + 30)
        backward = kept * (1 + particles.TRIES) * self.space.lag * (self.link.work + 30)
        for first in range(0, ISLANDS, SIDE_BY_SIDE):
            own = slice(first, first + SIDE_BY_SIDE)
            self._islands(self.chains[own], count, paths[own], evidences[own], forward, backward)
            if settings.progress:
                settings.progress("particle filter", own.stop / ISLANDS)
        alive = evidences > -np.inf
        if not alive.any():
            what = f"at some step, none of {total:,} particles fitted"
            raise nothing_fits(self.bound, Workers(self.chains, None), what)
        draws = Draws(cells, paths if alive.all() else paths[alive])
        work = ISLANDS * self.steps * (forward + backward)
        return Population(draws, evidences, work, {"steps": self.steps})

    def _islands(
        self,
        chains: list[Chain],
        count: int,
        paths: np.ndarray,
        evidences: np.ndarray,
        forward: float,
        backward: float,
    ) -> None:
        """Fill in the paths and add to the evidences, given the work of a step each way."""
        handles = [self._handle(count, own, chain) for own, chain in zip(paths, chains)]
        advance, retrace = native(particles.advance), native(particles.retrace)
        for smoothing, work in enumerate((forward, backward)):
            for span in slices(self.steps, len(chains) * work):

                def serve(k: int, span: tuple[int, int] = span, back: int = smoothing) -> None:
                    addresses = (handles[k].address, chains[k].address)
                    if evidences[k] > -np.inf and back:
                        retrace(*addresses, *span)
                    elif evidences[k] > -np.inf:
                        evidences[k] = advance(*addresses, *span, evidences[k])

                each(serve, len(chains), work * (span[1] - span[0]), self.settings.threads)

    def _handle(self, count: int, paths: np.ndarray, chain: Chain) -> Handle:
        space = self.space
        layout = (space.cells, space.starts, self.steps, space.lag, count)
        history = (np.empty((len(space.cells), count)), np.empty((self.steps, count), np.int64))
        ends = (paths, len(paths), chain.rng.permutation(count)[: len(paths)])
        return Handle(0, self.propose, self.link, *layout, *history, np.empty(count), *ends)
