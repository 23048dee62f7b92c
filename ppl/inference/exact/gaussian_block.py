"""A block of jointly Gaussian variables with known precision: its means, variances and draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl.inference.certificate import InterpretedProgram, Uncertified, run_call
from ppl.inference.exact.marginals import NotExact
from ppl.inference.generated_quantities import draws_from
from ppl.inference.zero_density import undetermined
from ppl.ir.statements import Random
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, native
from ppl.passes.gaussian_elimination import integrate, outer_products
from ppl.passes.gaussian_terms import Linear, Square
from ppl.passes.joint import Joint
from ppl.routines import givens, skyline, sparse_cholesky

MAX_WORK = 2e10  # counted; some tens of seconds
MAX_ROTATION_WORK = 3e8  # counted work; past this a Cholesky factor is tried first
SPOT_CHECKS = 16  # variances that are found a second way
VARIANCE_TOLERANCE = 1e-8  # relative, between the two ways
MIN_CHAIN_BANDS = 10  # times the width of its band, for the plan to call a block a chain


class GaussianBlock:
    """`watched` are the linear functions whose variances may be asked for."""

    def __init__(
        self,
        joint: Joint,
        randoms: list[Random],
        squares: Sequence[Square],
        watched: Sequence[Linear],
        off: frozenset[str],
    ) -> None:
        must_rotate = "cholesky" in off
        max_rotation_work = MAX_WORK if must_rotate else MAX_ROTATION_WORK
        integrated = integrate(
            joint, randoms, squares, MAX_WORK, max_rotation_work, watched, gradient=False
        )
        if integrated is None or (must_rotate and not integrated.by_rotations):
            name = randoms[0].origin.name
            raise NotExact(f"the Gaussian block of `{name}` is too large and dense")
        self.integrated = integrated
        self.layout = integrated.skyline
        self.cells = integrated.skyline.order[~integrated.is_state]

    @property
    def is_a_chain(self) -> bool:
        """Whether its precision is a long, narrow band, as in a state-space model."""
        band = self.layout.entries // self.layout.size
        return band > 1 and self.layout.size > MIN_CHAIN_BANDS * (band + 1)

    def solve(self, chain: Chain) -> np.ndarray:
        """Put the mean in the cells.

        Returns -log of each one's density there, given those after it; or +inf if Q is singular.
        """
        layout = self.layout
        *tables, factorisation = self.integrated.statements
        InterpretedProgram(tables)(chain)
        if math.isnan(InterpretedProgram([factorisation])(chain)):
            # Leave the identity in place of the failed factor, for whatever reads it next.
            chain.state[layout.matrix_cells] = 0
            chain.state[layout.vector_cells] = 0
            chain.state[layout.diagonal] = 1
            return np.full(len(self.cells), np.inf)
        return 0.5 * np.log(2 * np.pi * chain.state[layout.diagonal[~self.integrated.is_state]])

    def singular(self) -> Exception:
        """Only rotations prove that the posterior is improper. Cholesky may just lack digits."""
        if not self.integrated.by_rotations:
            return Uncertified("cholesky", self.cells, math.inf)
        randoms = self.integrated.randoms
        flat = [random for random in randoms if random.draw is None]
        if self.integrated.is_state.any() and not flat:
            return NotExact(f"a recurrence on `{randoms[0].origin.name}` grows too fast to solve")
        return undetermined((flat or randoms)[0])

    def variances(self, linear: Linear, chain: Chain) -> np.ndarray:
        """Of a watched function whose coefficients are data.

        The sum over covariances is quick, but cancels if the block is ill-conditioned. Forward
        substitution does not, at a pass over the factor for each row; so it checks a few.
        """
        quick = self._by_covariances(linear, chain)
        rows = np.unique(np.linspace(0, linear.count - 1, SPOT_CHECKS).astype(np.int64))
        careful = self._by_substitution(linear, chain, rows)
        if np.allclose(quick[rows], careful, rtol=VARIANCE_TOLERANCE, atol=0):
            return quick
        if linear.count * self.layout.entries > MAX_WORK:
            raise NotExact("the variances of a large, ill-conditioned block would lose digits")
        return self._by_substitution(linear, chain, np.arange(linear.count))

    def _by_covariances(self, linear: Linear, chain: Chain) -> np.ndarray:
        """a' Cov a"""
        layout = self.layout
        if not chain.adjoint[layout.diagonal].any():  # once is enough
            self._leave_covariances(chain)
        total = np.zeros(linear.count)
        for product in outer_products(linear):
            i, j = layout.place[product.one], layout.place[product.other]
            covariances = chain.adjoint[layout.cell_of(np.maximum(i, j), np.minimum(i, j))]
            total += np.bincount(product.rows, product.weights * covariances, linear.count)
        return np.maximum(total, 0)

    def _leave_covariances(self, chain: Chain) -> None:
        """In the adjoints of the factor's cells."""
        layout = self.layout
        covariances = chain.adjoint[layout.matrix :][: layout.entries]
        if self.integrated.by_rotations:
            native(givens.covariances)(chain.state, self.integrated.call.arguments, covariances)
        else:  # they are the gradient of log det Q
            native(sparse_cholesky.solve_adjoint)(chain.state, chain.adjoint, 0, layout.factor)
            covariances *= -1
            chain.adjoint[layout.diagonal] *= 2

    def _by_substitution(self, linear: Linear, chain: Chain, rows: np.ndarray) -> np.ndarray:
        ((cells, weights),) = linear.parts.values()
        variance = native(skyline.variance)
        variances = np.empty(len(rows))
        for number, row in enumerate(rows):
            a = np.bincount(self.layout.place[cells[:, row]], weights[:, row], self.layout.size)
            variances[number] = variance(chain.state, self.layout.factor, a)
        return variances

    @cached_property
    def _drawing(self) -> Kernel:
        return Kernel([self.integrated.draw])

    def deviations(self, chain: Chain, count: int) -> np.ndarray:
        """Of draws from the mean, which the cells hold again afterwards."""
        mean = chain.state[self.layout.order]
        draws = draws_from(self._drawing, chain, count, self.cells)
        chain.state[self.layout.order] = mean
        return draws - chain.state[self.cells]

    def witness(self, chain: Chain) -> tuple[np.ndarray, np.ndarray]:
        """One draw's deviation from the mean, and each cell's part of its log density."""
        mean = chain.state[self.layout.order]
        run_call(self.integrated.draw, chain)
        drawn = chain.state[self.cells]
        chain.state[self.layout.order] = mean
        return drawn - chain.state[self.cells], self.integrated.log_densities(chain.state)
