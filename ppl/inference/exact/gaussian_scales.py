"""The proof that Gaussian variables and their unknown scale are jointly conjugate.

If one Gamma precision t multiplies every square that reads a connected group of n Gaussians, then
their mean given t is free of t, and their covariance is in proportion to 1 / t. Integrating them
out leaves t^(-n/2) times a Gamma density, and each of them has a Student t marginal. The same holds
for an inverse gamma variance, 1 / t. This is the normal-gamma model of a linear regression.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.distributions.conjugacy import GAMMA, INVERSE_GAMMA
from ppl.ir.algebra import monomial
from ppl.ir.expr import Expr
from ppl.ir.grouping import components
from ppl.ir.statements import reads_any
from ppl.ir.walk import nodes
from ppl.passes.full_conditionals import FullConditional, NotConjugate
from ppl.passes.gaussian_terms import Square

PRECISION_POWERS = {GAMMA: 1, INVERSE_GAMMA: -1}  # a precision is the scale to this power
ANY_SCALE = -1  # in place of a cell


def precision_powers(conditionals: Sequence[FullConditional], size: int) -> np.ndarray:
    """For each cell, the power at which it may stand in a precision, or NaN if at none."""
    powers = np.full(size, np.nan)
    for conditional in conditionals:
        powers[conditional.random.target] = PRECISION_POWERS.get(conditional.family, np.nan)
    return powers


def scale_cells(squares: Sequence[Square], latent: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """For each Gaussian cell, the cell that scales all its terms, or 0 if they are known.

    Raises NotConjugate if the squares read the other unknowns in any other way.
    """
    # For each time that a row reads a Gaussian: that cell, one that stands for the row's cells,
    # and the row's scale. An equation links its cells, but holds at any scale.
    reads = [np.empty((3, 0), np.int64)]
    for square in squares:
        residual = square.residual
        factor, scale = _split_precision(square, latent, powers)
        if reads_any(latent, residual.offset, *residual.parts):
            raise NotConjugate
        if not residual.parts:
            continue
        cells, weights = map(np.concatenate, zip(*residual.parts.values()))
        used = weights != 0
        if factor.is_data:
            used &= factor.value != 0
        slots, rows = np.nonzero(used)
        if square.states is not None:
            scale = np.full(residual.count, ANY_SCALE)
        representative = np.where(used, cells, 0).max(0)
        reads.append(np.array([cells[slots, rows], representative[rows], scale[rows]]))
    gaussians, representatives, scales = np.concatenate(reads, axis=1)
    scale_of = np.zeros(len(latent), np.int64)
    has_scale = scales != ANY_SCALE
    if scales[has_scale].any():
        group = components(len(latent), gaussians, representatives)
        gaussians, scales = gaussians[has_scale], scales[has_scale]
        scale_of[group[gaussians]] = scales
        scale_of = scale_of[group]
        if (scale_of[gaussians] != scales).any():
            raise NotConjugate
    return scale_of


def _split_precision(
    square: Square, latent: np.ndarray, powers: np.ndarray
) -> tuple[Expr, np.ndarray]:
    """The precision as a known factor times a power of one cell on each row, or of none (0)."""
    precision, count = square.precision, square.residual.count
    unknowns = [
        x for x in nodes([precision]) if x.op in ("cell", "gather") and reads_any(latent, x)
    ]
    if not unknowns:
        return precision, np.zeros(count, np.int64)
    scale = unknowns[0]
    form = monomial(precision, scale) if len(unknowns) == 1 and scale.op == "cell" else None
    if form is None:
        raise NotConjugate
    factor, exponent = form
    if not (powers[scale.value] == exponent).all():
        raise NotConjugate
    return factor, scale.column(count)
