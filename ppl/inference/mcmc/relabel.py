"""Label switching in mixtures and hidden Markov models.

If the labels are exchangeable, one pass over the draws matches each to a pivot (Marin, Mengersen &
Robert 2005). If they are not, a Metropolis move swaps them, so that each labelling gets its weight.
The other methods here only help the search for modes and starts.
"""

from __future__ import annotations

import itertools

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.gibbs_moves import Move
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.optimise.modes import (
    MAX_MODES,
    NEGLIGIBLE,
    Mode,
    Optimum,
    distinct_modes,
    heavy_modes,
)
from ppl.native.library import BoundStep, Chain, native
from ppl.plan import steps
from ppl.plan.label_symmetry import Labelling
from ppl.plan.plan import Plan
from ppl.plan.steps import PlanStep
from ppl.routines import label_exchange
from ppl.routines.label_exchange import LabelCells, RelabelClosure, SwapClosure

MAX_ORDERING_PARAMETERS = 8  # that are each tried as the one to order the pivot by
PIVOT_SWEEPS = 50  # whose draws place the pivot
SWAP_PERIOD = 4  # sweeps; a swap costs two densities, and is mostly rejected
MIN_VARIANCE = 1e-300  # keeps a parameter that never varies from dividing by zero
MIN_RELATIVE_VARIANCE = 1e-6  # so that one which hardly differs between labels cannot dominate


def _label_cells(plan: Plan, labelling: Labelling) -> LabelCells:
    assignments = labelling.assignments
    if plan.marginalised and plan.collapsed:  # those have no value in a chain's state
        assignments = assignments[~plan.full.mask(plan.marginalised.randoms)[assignments]]
    count, width = labelling.members.shape
    return LabelCells(
        count=count,
        members=labelling.members,
        width=width,
        parameters=labelling.parameters,
        assignments=assignments,
        assignment_count=len(assignments),
        first_label=labelling.first_label,
        flips=labelling.flips,
        flip_count=len(labelling.flips),
    )


def _ascending(rows: np.ndarray) -> np.ndarray:
    """By the first column, and by the next where that ties."""
    return rows[np.lexsort(rows.T[::-1])]


class LabelSwitching:
    def __init__(self, sampler: Sampler, labelling: Labelling) -> None:
        self.sampler = sampler
        self.labelling = labelling
        self.exchangeable = labelling.exchangeable
        self.count = len(labelling.members)
        self.parameter_cells = labelling.members[:, : labelling.parameters]  # of each label
        self._cells = _label_cells(sampler.plan, labelling)
        self._pivot = np.zeros(self.parameter_cells.shape)
        self._weights = np.ones(labelling.parameters)
        self.handle = BoundStep(label_exchange.align, self._relabel_closure())

    def _relabel_closure(self) -> RelabelClosure:
        return RelabelClosure(labels=self._cells, pivot=self._pivot, weights=self._weights)

    # Labels that are exchangeable

    @property
    def ordering(self) -> PlanStep:
        """What `relabel` does."""
        kind = steps.Shuffled if self.labelling.sorts else steps.Relabelled
        return kind(self.labelling.names)

    def relabel(self, draws: np.ndarray, cells: np.ndarray) -> None:
        """The pass over draws of these cells, shaped (chain, draw, cell), which changes them in
        place. The cells must include all the labels' members. The chains stay as they are."""
        step = self.handle
        if self.labelling.sorts:
            step = BoundStep(label_exchange.shuffle, self._relabel_closure())
        labels = self._cells
        changing = np.concatenate([labels.members.ravel(), labels.assignments, labels.flips])
        columns = np.flatnonzero(np.isin(cells, changing))
        inputs = cells[columns]

        def relabel_chain(number: int) -> None:
            chain, rows = self.sampler.chains[number], draws[number]
            saved = chain.state[changing]
            rows[:, columns] = replay(step, chain, inputs, rows[:, columns], inputs)[1]
            chain.state[changing] = saved

        self.sampler.each(relabel_chain, draws.shape[1] * len(changing))

    def set_pivot(self, chain: Chain) -> None:
        """The chain's own state, with the labels in the order of their first parameter."""
        self.sampler.constrain(chain)
        values = chain.state[self.parameter_cells]
        self._pivot[:] = _ascending(values)
        variances = values.var(0) + MIN_RELATIVE_VARIANCE * (values**2).mean(0)
        self._weights[:] = 1 / (variances + MIN_VARIANCE)

    def refine_pivot(self) -> None:
        """Move it to the centre of a short run."""
        members = self.labelling.members
        cells, columns = np.unique(members, return_inverse=True)
        draws = self.sampler.run(PIVOT_SWEEPS, cells, adapting=False)
        self.relabel(draws, cells)
        parameters = columns.reshape(members.shape)[:, : self.labelling.parameters]
        self.centre_on(np.ascontiguousarray(np.concatenate(draws)[:, parameters]))

    def centre_on(self, draws: np.ndarray) -> None:
        """Draws are shaped (draw, label, parameter). A parameter that is only noise may have set
        their order, so the order of each parameter is tried too, and the tightest is kept."""
        options = [draws]
        for k in range(min(draws.shape[2], MAX_ORDERING_PARAMETERS)):
            options.append(np.take_along_axis(draws, np.argsort(draws[..., [k]], 1), 1))

        def variances(option: np.ndarray) -> np.ndarray:
            return option.var(0).mean(0) + MIN_VARIANCE

        tightest = min(options, key=lambda option: np.log(variances(option)).sum())
        self._pivot[:] = _ascending(np.median(tightest, 0))
        self._weights[:] = 1 / variances(tightest)

    def align_chain(self, chain: Chain) -> None:
        """Put the chain itself in the pivot's labelling, so that chains can be compared."""
        self.sampler.constrain(chain)
        self.handle(chain)
        self.sampler.unconstrain(chain)

    # Labels that are not

    def swap_in_sweeps(self) -> PlanStep:
        sampler = self.sampler
        closures = [
            SwapClosure(
                labels=self._cells,
                density=sampler.density,
                constrain=sampler.constrain,
                unconstrain=sampler.unconstrain,
                first=sampler.first,
                size=sampler.size,
                saved=np.zeros(sampler.size),
            )
            for _ in sampler.chains
        ]
        handles = [BoundStep(label_exchange.swap, closure) for closure in closures]
        sampler.label_moves = [Move(handles, 2 * sampler.density.work, SWAP_PERIOD)]
        return steps.LabelsSwapped(self.labelling.names)

    def _exchange(self, chain: Chain, a: int, b: int) -> float:
        """Exchange two labels, and return the change in the log density of the values."""
        sampler = self.sampler
        before = sampler.density(chain) - sampler.constrain(chain)
        native(label_exchange.exchange)(self._cells, chain.state, a, b)
        log_jacobian = sampler.unconstrain(chain)
        return sampler.density(chain) - log_jacobian - before

    def improve(self, chain: Chain) -> None:
        """Make every exchange that raises the density."""
        persistent = self.sampler.persistent_cells
        for _ in range(self.count):
            improved = False
            for a, b in itertools.combinations(range(self.count), 2):
                saved = chain.state[persistent]
                if self._exchange(chain, a, b) > 0:
                    improved = True
                else:
                    chain.state[persistent] = saved
            if not improved:
                break

    def relabelled_modes(self, modes: list[Mode]) -> list[Mode]:
        """Add the modes that exchanges lead to, for as long as they matter."""
        visited: set[Mode] = set()
        while len(modes) <= MAX_MODES:
            unvisited = [mode for mode in modes if mode not in visited]
            if not unvisited:
                break
            visited.add(unvisited[0])
            peaks = self._exchanged_peaks(unvisited[0], modes)
            modes = heavy_modes(distinct_modes(self.sampler, peaks, modes))
        return modes

    def _exchanged_peaks(self, mode: Mode, known: list[Mode]) -> list[Optimum]:
        """The new points of high density that are one exchange from a mode."""
        sampler = self.sampler
        chain = sampler.chains[0]
        peaks = []
        for a, b in itertools.combinations(range(self.count), 2):
            chain.state[sampler.coordinates] = mode.centre
            is_high = mode.value + self._exchange(chain, a, b) > known[0].value - NEGLIGIBLE
            point = chain.state[sampler.coordinates]
            if is_high and not any(other.holds(point) for other in known):
                peaks.append(Optimum(sampler.density(chain), point, mode.scale**2))
        return peaks


def labels_of(sampler: Sampler) -> LabelSwitching | None:
    labelling = sampler.plan.labelling
    return None if labelling is None else LabelSwitching(sampler, labelling)
