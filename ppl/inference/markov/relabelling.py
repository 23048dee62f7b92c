"""Labels of mixtures and chains: reported in one order if they are exchangeable, else swapped."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ppl.inference.markov.machine import Machine, Move
from ppl.inference.markov.modes import MOST_MODES, NEGLIGIBLE, Mode, Peak, distinct_modes, weighty
from ppl.native.library import Chain, native, step
from ppl.plan import steps
from ppl.plan.steps import PlanStep
from ppl.plan.symmetry import Labelling
from ppl.routines import labels

MOST_ORDERS = 8


class Labels:
    def __init__(self, machine: Machine, labelling: Labelling) -> None:
        self.machine, self.labelling = machine, labelling
        self.count, self.own = len(labelling.members), labelling.members[:, : labelling.own]
        self.pivot, self.weights = np.zeros(self.own.shape), np.ones(labelling.own)
        self.handle = step(labels.align, *self._arguments(), self.pivot, self.weights)
        self.exchangeable = labelling.exchangeable

    def _arguments(self) -> tuple[Any, ...]:
        plan, labelling = self.machine.plan, self.labelling
        summed = plan.full.mask(plan.summed.randoms if plan.summed and plan.collapsed else ())
        holders = labelling.holders[~summed[labelling.holders]]
        scratch = np.zeros(self.machine.size + 4 * self.count**2 + 1)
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
        machine = self.machine
        before = machine.density(chain) - machine.constrain(chain)
        native(labels.exchange)(self.handle.address, chain.state, a, b)
        jacobian = machine.unconstrain(chain)
        return machine.density(chain) - jacobian - before

    def set_pivot(self, chain: Chain) -> None:
        """The chain's own state, with the labels in the order of their first parameter."""
        self.machine.constrain(chain)
        values = chain.state[self.own]
        self.pivot[:] = values[np.lexsort(values.T[::-1])]
        self.weights[:] = 1 / (values.var(0) + 1e-6 * (values**2).mean(0) + 1e-300)

    def refine_pivot(self) -> None:
        draws = self.machine.run(50, self.own.ravel(), adapting=False)
        self.centre_on(draws.reshape(-1, *self.own.shape))

    def centre_on(self, draws: np.ndarray) -> None:
        """Draws are shaped (draw, label, parameter). A parameter that is only noise may have set
        their order, so the order of each parameter is tried too, and the tightest is kept."""
        orders = (np.argsort(draws[..., [k]], 1) for k in range(min(draws.shape[2], MOST_ORDERS)))
        options = [draws, *(np.take_along_axis(draws, order, 1) for order in orders)]
        draws = min(options, key=lambda option: np.log(option.var(0).mean(0) + 1e-300).sum())
        centre = np.median(draws, 0)
        self.pivot[:] = centre[np.lexsort(centre.T[::-1])]
        self.weights[:] = 1 / (draws.var(0).mean(0) + 1e-300)

    def aligned(self, chain: Chain) -> None:
        self.machine.constrain(chain)
        self.handle(chain)
        self.machine.unconstrain(chain)

    def report_in_order(self) -> PlanStep:
        machine = self.machine
        routine = labels.shuffle if self.labelling.sorts else labels.align
        align = machine.per_chain(
            routine, 100, lambda: (*self._arguments(), self.pivot, self.weights)
        )
        restore = Move([step(labels.restore, *handle.items) for handle in align.handles], 50)
        machine.around_record = ([align], [restore])
        return self.ordering

    @property
    def ordering(self) -> PlanStep:
        kind = steps.Shuffled if self.labelling.sorts else steps.Relabelled
        return kind(self.labelling.names)

    def swap_in_sweeps(self) -> PlanStep:
        machine = self.machine
        kernels = (
            machine.density,
            machine.constrain,
            machine.unconstrain,
            machine.first,
            machine.size,
        )
        move = machine.per_chain(
            labels.swap, 2 * machine.density.work, lambda: (*self._arguments(), *kernels)
        )
        move.period = 4
        machine.label_moves = [move]
        return steps.LabelsSwapped(self.labelling.names)

    def improve(self, chain: Chain) -> None:
        """Make every exchange that raises the density."""
        for _ in range(self.count):
            changed = False
            for a, b in itertools.combinations(range(self.count), 2):
                saved = chain.state[self.machine.lasting]
                if self.exchanged(chain, a, b) > 0:
                    changed = True
                else:
                    chain.state[self.machine.lasting] = saved
            if not changed:
                break

    def relabelled_modes(self, modes: list[Mode]) -> list[Mode]:
        """Add the modes that exchanges lead to, for as long as they matter."""
        machine, chain, visited = self.machine, self.machine.chains[0], set()
        while len(modes) <= MOST_MODES and (
            mode := next((m for m in modes if m not in visited), None)
        ):
            visited.add(mode)
            peaks: list[Peak] = []
            for a, b in itertools.combinations(range(self.count), 2):
                chain.state[machine.coordinates] = mode.centre
                worthwhile = mode.value + self.exchanged(chain, a, b) > modes[0].value - NEGLIGIBLE
                if worthwhile and not any(m.holds(chain.state[machine.coordinates]) for m in modes):
                    point = chain.state[machine.coordinates]
                    peaks.append(Peak(machine.density(chain), point, mode.scale**2))
            modes = weighty(distinct_modes(machine, peaks, modes))
        return modes


def labels_of(machine: Machine) -> Labels | None:
    labelling = machine.plan.labelling
    return None if labelling is None else Labels(machine, labelling)
