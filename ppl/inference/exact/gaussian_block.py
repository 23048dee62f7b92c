"""A block of jointly Gaussian variables with known precision: its means, variances and draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl.inference.certificate import InterpretedProgram, Uncertified, run_call
from ppl.inference.exact.marginals import NotExact
from ppl.inference.generated_quantities import replay
from ppl.inference.zero_density import undetermined
from ppl.ir.statements import Random
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, native
from ppl.passes.gaussian_elimination import integrate, pairs_of
from ppl.passes.gaussian_terms import Linear, Square
from ppl.passes.joint import Joint
from ppl.routines import sparse_cholesky

MAX_WORK = 2e10
CHEAP_ROTATIONS = 3e8  # work; past this a Cholesky factor is tried first
SPOT_CHECKS = 16  # variances that are found a second way


class GaussianBlock:
    def __init__(
        self,
        joint: Joint,
        randoms: list[Random],
        squares: Sequence[Square],
        watched: Sequence[Linear],
        off: frozenset[str],
    ) -> None:
        rotating = MAX_WORK if "cholesky" in off else CHEAP_ROTATIONS
        found = integrate(joint, randoms, squares, MAX_WORK, rotating, watched, gradient=False)
        if found is None or ("cholesky" in off and not found.by_rotations):
            name = randoms[0].origin.name
            raise NotExact(f"the Gaussian block of `{name}` is too large and dense")
        self.integrated, self.layout = found, found.skyline
        self.cells = found.skyline.order

    @property
    def is_a_chain(self) -> bool:
        """Whether its precision is a long, narrow band, as in a state-space model."""
        band = self.layout.entries // len(self.cells)
        return band > 1 and len(self.cells) > 10 * band + 10

    def solve(self, chain: Chain) -> np.ndarray:
        """Put the mean in the cells. Returns -log of each one's density there, given those after
        it; or +inf if the precision is singular."""
        *tables, call = self.integrated.statements
        InterpretedProgram(tables)(chain)
        if math.isnan(InterpretedProgram([call])(chain)):
            chain.state[self.layout.matrix : self.layout.noise] = 0
            chain.state[self.layout.diagonal] = 1
            return np.full(len(self.cells), np.inf)
        return 0.5 * np.log(2 * np.pi * chain.state[self.layout.diagonal])

    def singular(self) -> Exception:
        randoms = self.integrated.randoms
        if not self.integrated.by_rotations:
            return Uncertified("cholesky", self.cells, math.inf)
        return undetermined(next((r for r in randoms if r.draw is None), randoms[0]))

    def variances(self, linear: Linear, chain: Chain) -> np.ndarray:
        """Of a watched function whose coefficients are data.

        The sum over covariances is quick, but cancels if the block is ill-conditioned. Forward
        substitution does not, at a pass over the factor for each row; so it checks a few.
        """
        quick = self._by_covariances(linear, chain)
        rows = np.unique(np.linspace(0, linear.count - 1, SPOT_CHECKS).astype(np.int64))
        if np.allclose(quick[rows], self._by_substitution(linear, chain, rows), 1e-8, 0):
            return quick
        if linear.count * self.layout.entries > MAX_WORK:
            raise NotExact("the variances of a large, ill-conditioned block would lose digits")
        return self._by_substitution(linear, chain, np.arange(linear.count))

    def _by_covariances(self, linear: Linear, chain: Chain) -> np.ndarray:
        layout, total = self.layout, np.zeros(linear.count)
        if not chain.adjoint[layout.diagonal].any():
            arguments = np.array(layout.arguments)
            native(sparse_cholesky.solve_adjoint)(chain.state, chain.adjoint, 0, arguments)
        for _, rows, a, b, weights in pairs_of(linear):
            i = np.maximum(layout.place[a], layout.place[b])
            j = np.minimum(layout.place[a], layout.place[b])
            covariances = -chain.adjoint[layout.matrix + layout.rows[i] + j] * (1 + (i == j))
            total += np.bincount(rows, weights * covariances, linear.count)
        return np.maximum(total, 0)

    def _by_substitution(self, linear: Linear, chain: Chain, rows: np.ndarray) -> np.ndarray:
        ((cells, weights),) = linear.parts.values()
        arguments, variance = np.array(self.layout.arguments), native(sparse_cholesky.variance)
        vectors = (
            np.bincount(self.layout.place[cells[:, row]], weights[:, row], len(self.cells))
            for row in rows
        )
        return np.array([variance(chain.state, arguments, vector) for vector in vectors])

    @cached_property
    def _drawing(self) -> Kernel:
        return Kernel([self.integrated.draw])

    def deviations(self, chain: Chain, count: int) -> np.ndarray:
        """Of draws from the mean, which the cells hold again afterwards."""
        mean = chain.state[self.cells]
        drawn = replay(self._drawing, chain, self.cells[:0], np.empty((count, 0)), self.cells)[1]
        chain.state[self.cells] = mean
        return drawn - mean

    def witness(self, chain: Chain) -> tuple[np.ndarray, np.ndarray]:
        """One draw's deviation from the mean, and each cell's part of its log density."""
        mean = chain.state[self.cells]
        run_call(self.integrated.draw, chain)
        deviation = chain.state[self.cells] - mean
        chain.state[self.cells] = mean
        return deviation, self.integrated.log_densities(chain.state)
