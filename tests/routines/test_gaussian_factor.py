"""The Cholesky routine, the rotations and the filter all agree with NumPy on one factor."""

import numpy as np
import pytest

from ppl.ir.statements import Cells
from ppl.native.library import native
from ppl.passes.skyline_layout import Envelope, Links, Skyline
from ppl.routines import givens, kalman, skyline, sparse_cholesky

SIZE = 6


def banded_system():
    """Each row of A reads two neighbours and the last variable, so the skyline has gaps."""
    rng = np.random.default_rng(1)
    leads = np.repeat(np.arange(SIZE - 2), 3)
    columns = np.column_stack([leads, leads + 1, np.full(len(leads), SIZE - 1)])
    design = np.zeros((len(leads), SIZE))
    np.put_along_axis(design, columns, rng.normal(size=columns.shape), 1)
    return design, rng.normal(size=len(leads)), columns


def by_cholesky(design, sides, columns, layout, cells):
    state = cells.state()
    i, j = np.nonzero(np.tril(design.T @ design))
    state[layout.cell_of(i, j)] = (design.T @ design)[i, j]
    state[layout.vector_cells] = design.T @ sides
    return state, native(sparse_cholesky.solve)(state, state, 0, layout.factor)


def by_rotations(design, sides, columns, layout, cells):
    front_starts, fronts = layout.fronts()
    system = givens.LeastSquares(
        factor=layout.factor[0],
        count=len(design),
        starts=3 * np.arange(len(design) + 1),
        columns=columns,
        leads=columns[:, 0],
        is_equation=np.zeros(len(design), np.int64),
        front_starts=front_starts,
        fronts=fronts,
        entries=cells.reserve(columns.size),
        right_sides=cells.reserve(len(design)),
        scratch=cells.reserve(2 * SIZE),
        tape=0,
    )
    state = cells.state()
    state[system.entries :][: columns.size] = design[design != 0]
    state[system.right_sides :][: len(design)] = sides
    return state, native(givens.solve)(state, state, 0, system)


@pytest.mark.parametrize("factorise", [by_cholesky, by_rotations])
def test_the_mean_the_determinant_and_a_variance(factorise):
    design, sides, columns = banded_system()
    precision = design.T @ design
    cells = Cells()
    variables = cells.allocate(SIZE)
    links = Links(*variables[np.array(np.nonzero(precision))])
    layout = Skyline.allocated(Envelope.of(variables, links, cells.size), cells)
    assert layout.firsts.tolist() == [0, 0, 1, 2, 3, 0]

    state, log_volume = factorise(design, sides, columns, layout, cells)
    np.testing.assert_allclose(state[variables], np.linalg.lstsq(design, sides)[0])
    assert log_volume == pytest.approx(-0.5 * np.linalg.slogdet(precision / (2 * np.pi))[1])
    a = np.arange(1.0, SIZE + 1)
    wanted = a @ np.linalg.solve(precision, a)
    assert native(skyline.variance)(state, layout.factor, a) == pytest.approx(wanted)


def filter_static(design, sides, ends):
    """Returns whether every step's posterior was proper, and the filter with its moments."""
    cells = Cells()
    size = design.shape[1]
    job = kalman.InformationFilter(
        window=Skyline.dense(size, cells).factor[0],
        current=Skyline.dense(size, cells).factor[0],
        slots_per_step=0,
        all_slots=np.arange(size),
        scratch=np.zeros(size),
        steps=len(ends),
        ends=ends,
        reads=size,
        slots=np.tile(np.arange(size), len(design)),
        coefficients=design,
        right_sides=sides,
        means=np.empty((len(ends), size)),
        sds=np.empty((len(ends), size)),
    )
    return bool(native(kalman.run)(cells.state(), job)), job


def test_a_filter_is_least_squares_on_the_rows_so_far():
    design, sides, _ = banded_system()
    ends = [6, 9, 12]  # at first, some variables have not been read
    proper, job = filter_static(design, sides, ends)
    assert proper
    for end, means, sds in zip(ends, job.means, job.sds):
        inverse = np.linalg.pinv(design[:end])
        np.testing.assert_allclose(means, inverse @ sides[:end], atol=1e-12)
        np.testing.assert_allclose(sds, np.linalg.norm(inverse, axis=1), atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_rounding_does_not_make_collinear_rows_proper(seed):
    rng = np.random.default_rng(seed)
    design = np.outer(rng.normal(size=4), rng.normal(size=2))
    proper, _ = filter_static(design, rng.normal(size=4), [4])
    assert not proper
