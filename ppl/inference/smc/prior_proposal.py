"""The prior as a proposal, for the methods that weigh its draws by the evidence."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import InferenceError, UsageError
from ppl.inference.forward import NOTHING
from ppl.inference.generated_quantities import completing
from ppl.inference.mcmc.sampler import NO_CELLS
from ppl.inference.smc.weights import Workers
from ppl.inference.zero_density import zero_density
from ppl.ir.statements import Table
from ppl.native.kernel import Kernel
from ppl.passes.joint import Joint

ORDERING_WORK = 5e9  # spent on drawing one batch again until its ordered vectors increase


def require_drawable(bound: Bound, joint: Joint, method: str) -> None:
    seen = {o.table.origin.name for o in bound.observations}
    for random in joint.randoms:
        name = random.origin.name
        if random.draw is None:
            why = f"`{name}` has an improper prior"
        elif random.geometry == "ordered" and name in seen:
            why = f"`{name}` is ordered and partly observed"
        else:
            continue
        raise UsageError(
            f"{method} cannot serve this model: it starts from draws of the prior, and {why}",
            random.origin.span,
            hint="auto, laplace and vi can serve it",
        )


def orderings(bound: Bound) -> list[Table]:
    """The walls that keep unobserved `Ordered` vectors increasing, which are part of the prior."""
    seen = {o.table.origin.name for o in bound.observations}
    return [t for t in bound.constraints if t.origin.role == "order" and t.origin.name not in seen]


def nothing_fits(bound: Bound, workers: Workers, what: str) -> InferenceError:
    culprit = zero_density(bound, workers.chains[0].state, proven=False)
    message = f"{what}: the evidence is impossible, or too rare for this method"
    return InferenceError(message, culprit.span, culprit.notes, "auto can reach rare evidence")


class Proposal:
    """Draws of some cells from the prior, each with the sum of some terms."""

    def __init__(
        self, bound: Bound, joint: Joint, cells: np.ndarray, terms: Sequence[Table]
    ) -> None:
        self.bound, self.cells, walls = bound, cells, orderings(bound)
        self.verdicts = joint.cells.allocate(sum(wall.count for wall in walls))
        targets = np.split(self.verdicts, np.cumsum([wall.count for wall in walls]))
        checks = [Table(w.count, w.expr, w.origin, target) for w, target in zip(walls, targets)]
        needed = np.flatnonzero(joint.ancestors([*terms, *walls]) | joint.cells.mask([cells]))
        self.kernel = Kernel([*completing(bound, NOTHING, needed), *checks, *terms])

    def draw(self, workers: Workers, count: int) -> tuple[np.ndarray, np.ndarray]:
        logs, values = np.empty(count), np.empty((count, len(self.cells)))
        outputs, done = np.concatenate([self.cells, self.verdicts]), 0
        for _ in range(int(np.clip(ORDERING_WORK / (count * self.kernel.work), 30, 10_000))):
            found, drawn = workers.replay(
                self.kernel, self.kernel.work, NO_CELLS, np.empty((count, 0)), outputs
            )
            rows = np.flatnonzero((drawn[:, len(self.cells) :] == 0).all(1))[: count - done]
            logs[done : done + len(rows)] = found[rows]
            values[done : done + len(rows)] = drawn[rows, : len(self.cells)]
            if (done := done + len(rows)) == count:
                return logs, values
        raise nothing_fits(self.bound, workers, "too few draws of an ordered prior were in order")
