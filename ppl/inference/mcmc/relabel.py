"""Labels of mixtures and chains: reported in one order if they are exchangeable, else swapped."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ppl.inference.mcmc.modes import MAX_MODES, NEGLIGIBLE, Mode, Peak, distinct_modes, weighty
from ppl.inference.mcmc.sampler import Move, Sampler
from ppl.native.library import Chain, native, step
from ppl.plan import steps
from ppl.plan.label_symmetry import Labelling
from ppl.plan.steps import PlanStep
from ppl.routines import label_exchange

MAX_ORDERS = 8


class LabelSwitching:
    def __init__(self, sampler: Sampler, labelling: Labelling) -> None:
        self.sampler, self.labelling = sampler, labelling
        self.count, self.own = len(labelling.members), labelling.members[:, : labelling.own]
        self.pivot, self.weights = np.zeros(self.own.shape), np.ones(labelling.own)
        self.handle = step(label_exchange.align, *self._arguments(), self.pivot, self.weights)
        self.exchangeable = labelling.exchangeable

    def _arguments(self) -> tuple[Any, ...]:
        plan, labelling = self.sampler.plan, self.labelling
        summed = plan.full.mask(
            plan.marginalised.randoms if plan.marginalised and plan.collapsed else ()
        )
        holders = labelling.holders[~summed[labelling.holders]]
        scratch = np.zeros(self.sampler.size + 4 * self.count**2 + 1)
        members = labelling.members
        return (
            self.count,
            members.shape[1],
            labelling.own,
            members,
            holders,
            len(holders),
            labelling.low,
            labelling.flips,
            len(labelling.flips),
            scratch,
        )

    def exchanged(self, chain: Chain, a: int, b: int) -> float:
        """Exchange two labels, and return the change in the log density of the values."""
        sampler = self.sampler
        before = sampler.density(chain) - sampler.constrain(chain)
        native(label_exchange.exchange)(self.handle.address, chain.state, a, b)
        jacobian = sampler.unconstrain(chain)
        return sampler.density(chain) - jacobian - before

    def set_pivot(self, chain: Chain) -> None:
        """The chain's own state, with the labels in the order of their first parameter."""
        self.sampler.constrain(chain)
        values = chain.state[self.own]
        self.pivot[:] = values[np.lexsort(values.T[::-1])]
        self.weights[:] = 1 / (values.var(0) + 1e-6 * (values**2).mean(0) + 1e-300)

    def refine_pivot(self) -> None:
        draws = self.sampler.run(50, self.own.ravel(), adapting=False)
        self.centre_on(draws.reshape(-1, *self.own.shape))

    def centre_on(self, draws: np.ndarray) -> None:
        """Draws are shaped (draw, label, parameter). A parameter that is only noise may have set
        their order, so the order of each parameter is tried too, and the tightest is kept."""
        orders = (np.argsort(draws[..., [k]], 1) for k in range(min(draws.shape[2], MAX_ORDERS)))
        options = [draws, *(np.take_along_axis(draws, order, 1) for order in orders)]
        draws = min(options, key=lambda option: np.log(option.var(0).mean(0) + 1e-300).sum())
        centre = np.median(draws, 0)
        self.pivot[:] = centre[np.lexsort(centre.T[::-1])]
        self.weights[:] = 1 / (draws.var(0).mean(0) + 1e-300)

    def aligned(self, chain: Chain) -> None:
        self.sampler.constrain(chain)
        self.handle(chain)
        self.sampler.unconstrain(chain)

    def report_in_order(self) -> PlanStep:
        sampler = self.sampler
        routine = label_exchange.shuffle if self.labelling.sorts else label_exchange.align
        align = sampler.per_chain(
            routine, 100, lambda: (*self._arguments(), self.pivot, self.weights)
        )
        restore = Move(
            [step(label_exchange.restore, *handle.items) for handle in align.handles], 50
        )
        sampler.around_record = ([align], [restore])
        return self.ordering

    @property
    def ordering(self) -> PlanStep:
        kind = steps.Shuffled if self.labelling.sorts else steps.Relabelled
        return kind(self.labelling.names)

    def swap_in_sweeps(self) -> PlanStep:
        sampler = self.sampler
        kernels = (
            sampler.density,
            sampler.constrain,
            sampler.unconstrain,
            sampler.first,
            sampler.size,
        )
        move = sampler.per_chain(
            label_exchange.swap, 2 * sampler.density.work, lambda: (*self._arguments(), *kernels)
        )
        move.period = 4
        sampler.label_moves = [move]
        return steps.LabelsSwapped(self.labelling.names)

    def improve(self, chain: Chain) -> None:
        """Make every exchange that raises the density."""
        for _ in range(self.count):
            changed = False
            for a, b in itertools.combinations(range(self.count), 2):
                saved = chain.state[self.sampler.lasting]
                if self.exchanged(chain, a, b) > 0:
                    changed = True
                else:
                    chain.state[self.sampler.lasting] = saved
            if not changed:
                break

    def relabelled_modes(self, modes: list[Mode]) -> list[Mode]:
        """Add the modes that exchanges lead to, for as long as they matter."""
        sampler, chain, visited = self.sampler, self.sampler.chains[0], set()
        while len(modes) <= MAX_MODES and (
            mode := next((m for m in modes if m not in visited), None)
        ):
            visited.add(mode)
            peaks: list[Peak] = []
            for a, b in itertools.combinations(range(self.count), 2):
                chain.state[sampler.coordinates] = mode.centre
                worthwhile = mode.value + self.exchanged(chain, a, b) > modes[0].value - NEGLIGIBLE
                if worthwhile and not any(m.holds(chain.state[sampler.coordinates]) for m in modes):
                    point = chain.state[sampler.coordinates]
                    peaks.append(Peak(sampler.density(chain), point, mode.scale**2))
            modes = weighty(distinct_modes(sampler, peaks, modes))
        return modes


def labels_of(sampler: Sampler) -> LabelSwitching | None:
    labelling = sampler.plan.labelling
    return None if labelling is None else LabelSwitching(sampler, labelling)
