"""The prior as a proposal, for the methods that weigh its draws by the evidence."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import InferenceError, UsageError
from ppl.inference.prior_draws import prior_program
from ppl.inference.workers import Workers
from ppl.inference.zero_density import zero_density
from ppl.ir.geometry import Geometry
from ppl.ir.statements import Role, Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.joint import Joint
from ppl.passes.stable_shares import with_stable_shares

# Draws whose ordered vectors do not increase are rejected, and further batches replace them.
MAX_ORDERING_WORK = 5e9
MIN_BATCHES = 30  # however costly; one in 24 draws of four alike elements is in order
MAX_BATCHES = 10_000


def _observed_names(bound: Bound) -> set[str]:
    return {observation.table.origin.name for observation in bound.observations}


def require_drawable(bound: Bound, joint: Joint, method: str) -> None:
    observed = _observed_names(bound)
    for random in joint.randoms:
        name = random.origin.name
        if random.draw is None:
            why = f"`{name}` has an improper prior"
        elif random.geometry == Geometry.ORDERED and name in observed:
            why = f"`{name}` is ordered and partly observed"
        else:
            continue
        raise UsageError(
            f"{method} cannot serve this model: it starts from draws of the prior, and {why}",
            random.origin.span,
            hint="auto, laplace and vi can serve it",
        )


def orderings(bound: Bound) -> list[Table]:
    """The constraints that keep unobserved `Ordered` vectors increasing: part of the prior."""
    observed = _observed_names(bound)
    return [
        table
        for table in bound.constraints
        if table.origin.role == Role.ORDER and table.origin.name not in observed
    ]


def nothing_fits(bound: Bound, chain: Chain, what: str) -> InferenceError:
    """The error, placed at the statement that the chain's last draw fails."""
    culprit = zero_density(bound, chain.state, proven=False)
    message = f"{what}: the evidence is impossible, or too rare for this method"
    return InferenceError(message, culprit.span, culprit.notes, "auto can reach rare evidence")


class Proposal:
    """Draws of some cells from the prior, each with the sum of some terms as its log weight."""

    def __init__(
        self, bound: Bound, joint: Joint, cells: np.ndarray, terms: Sequence[Table]
    ) -> None:
        self.bound = bound
        self.cells = cells
        constraints = orderings(bound)
        counts = [constraint.count for constraint in constraints]
        self.order_cells = joint.cells.allocate(sum(counts))  # all zero if a draw is in order
        targets = np.split(self.order_cells, np.cumsum(counts))
        order_checks = [
            Table(constraint.count, constraint.expr, constraint.origin, target)
            for constraint, target in zip(constraints, targets)
        ]
        needed = joint.ancestors([*terms, *constraints]) | joint.cells.mask([cells])
        program = [*prior_program(bound, needed), *order_checks, *terms]
        self.kernel = Kernel(with_stable_shares(program, joint.cells))

    def draw(self, workers: Workers, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The log weights, and the draws."""
        width = len(self.cells)
        log_weights = np.empty(count)
        draws = np.empty((count, width))
        no_inputs = np.empty(0, np.int64)
        outputs = np.concatenate([self.cells, self.order_cells])
        affordable = MAX_ORDERING_WORK / (count * self.kernel.work)
        done = 0
        for _ in range(int(np.clip(affordable, MIN_BATCHES, MAX_BATCHES))):
            batch_weights, batch = workers.replay(
                self.kernel, self.kernel.work, no_inputs, np.empty((count, 0)), outputs
            )
            in_order = (batch[:, width:] == 0).all(1)
            rows = np.flatnonzero(in_order)[: count - done]
            log_weights[done : done + len(rows)] = batch_weights[rows]
            draws[done : done + len(rows)] = batch[rows, :width]
            done += len(rows)
            if done == count:
                return log_weights, draws
        what = "too few draws of an ordered prior were in order"
        raise nothing_fits(self.bound, workers.chains[0], what)
