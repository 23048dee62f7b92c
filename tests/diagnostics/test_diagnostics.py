"""R-hat, ESS, MCSE and PSIS, against ArviZ and on awkward draws."""

import numpy as np
import pytest

from ppl.diagnostics import chunks
from ppl.diagnostics.convergence import diagnose, split_rhat
from ppl.diagnostics.psis import Loo, leave_one_out, pareto_smooth
from ppl.errors import UsageError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:ppl")


@pytest.fixture(scope="module")
def az():
    return pytest.importorskip("arviz")


def autoregressive(chains, length, seed=0):
    memory = np.array([0, 0.3, 0.9, 0.995, -0.6])
    draws = np.random.default_rng(seed).normal(size=(chains, length, len(memory)))
    for t in range(1, length):
        draws[:, t] += memory * draws[:, t - 1]
    return draws


FORMS = {
    "real": lambda x: x,
    "heavy": lambda x: np.sinh(x),
    "apart": lambda x: x + np.arange(len(x))[:, None, None],
    "wider": lambda x: x * (1 + np.arange(len(x))[:, None, None]),
    "ties": lambda x: np.round(x * 2) / 4,
    "whole": np.round,
    "int8": lambda x: np.round(x).astype(np.int8),
    "far integers": lambda x: np.round(x).astype(np.int64) * 10**6,
    "boolean": lambda x: x > np.quantile(x, 0.3, axis=(0, 1)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(4, 500), (3, 101), (2, 14)])
def test_agrees_with_arviz(az, form, shape):
    draws = FORMS[form](autoregressive(*shape))
    found, screened = diagnose(draws), split_rhat(draws)
    for i in range(draws.shape[2]):
        x = draws[:, :, i].astype(float)
        assert found.rhat[i] == pytest.approx(az.rhat(x))
        assert screened[i] == pytest.approx(az.rhat(x, method="split"))
        assert found.ess_bulk[i] == pytest.approx(az.ess(x, method="bulk"))
        assert found.ess_tail[i] == pytest.approx(az.ess(x, method="tail", prob=(0.05, 0.95)))
        assert found.mcse[i] == pytest.approx(np.asarray(az.mcse(x)).item())


def test_one_chain_is_split():
    draws = autoregressive(1, 2000)[:, :, :1]
    assert diagnose(draws).rhat[0] < 1.02
    draws[:, 1000:] += 3
    assert diagnose(draws).rhat[0] > 1.5 < split_rhat(draws)[0]


@pytest.mark.parametrize("step", [0.1, 1, np.int8(1)])
def test_constant_and_stuck_elements(step):
    draws = np.ones((3, 50, 2), type(step)) * step
    draws[1, :, 1] *= 3
    found = diagnose(draws)
    np.testing.assert_array_equal(found.rhat, [np.nan, np.inf])
    np.testing.assert_array_equal(split_rhat(draws), [np.nan, np.inf])
    assert (found.ess_bulk[0], found.mcse[0]) == (150, 0)
    assert found.ess_bulk[1] < 10


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-1000, 0), (2.0**1015, 0), (1, 2.0**40)])
def test_scale_and_offset_do_not_matter(scale, offset):
    draws = np.round(autoregressive(4, 100) * 1024) / 1024
    plain, moved = diagnose(draws), diagnose(draws * scale + offset)
    np.testing.assert_allclose(moved.rhat, plain.rhat)
    np.testing.assert_allclose(moved.ess_tail, plain.ess_tail)
    np.testing.assert_allclose(moved.mcse / scale, plain.mcse)
    np.testing.assert_allclose(split_rhat(draws * scale + offset), split_rhat(draws))


def test_infinite_and_undefined_draws_spoil_only_their_own_figures():
    draws = autoregressive(4, 100)
    plain = diagnose(draws)
    draws[..., 0][draws[..., 0] == draws[..., 0].max()] = np.inf
    draws[0, 0, 1] = np.nan
    draws[..., 2] = np.inf
    found = diagnose(draws)
    np.testing.assert_allclose(
        found.ess_bulk, [plain.ess_bulk[0], np.nan, 400, *plain.ess_bulk[3:]]
    )
    np.testing.assert_allclose(found.mcse, [np.nan] * 3 + list(plain.mcse[3:]))


@pytest.mark.parametrize("shape", [(4, 3, 2), (4, 0, 2), (4, 100, 0)])
def test_too_little_to_diagnose(shape):
    np.testing.assert_array_equal(diagnose(np.ones(shape)).ess_bulk, np.full(shape[2], np.nan))


def test_blocks_change_nothing_and_leave_the_draws_alone(monkeypatch):
    draws = autoregressive(2, 50)
    draws[..., 1], draws[0, 0, 2] = np.round(draws[..., 1]), np.nan
    before, whole = draws.copy(), diagnose(draws)
    monkeypatch.setattr(chunks, "BLOCK_VALUES", 1)
    for name, figure in vars(diagnose(draws)).items():
        np.testing.assert_allclose(figure, getattr(whole, name))
    np.testing.assert_array_equal(draws, before)


@pytest.mark.parametrize("spread", [0.1, 1, 4, 30])
def test_smoothing_agrees_with_arviz(az, spread):
    if not hasattr(az, "psislw"):
        pytest.skip("ArviZ 1 has no psislw")
    weights = np.random.default_rng(0).normal(1000, spread, 2000)
    smoothed, k = pareto_smooth(weights)
    expected, expected_k = az.psislw(weights.copy())
    assert k == pytest.approx(expected_k)
    np.testing.assert_allclose(smoothed - np.logaddexp.reduce(smoothed), expected, atol=1e-8)
    assert smoothed.min() == weights.min()


@pytest.mark.parametrize(
    ("weights", "k"),
    [
        ([0.5] * 100, -np.inf),
        ([0.0] * 50 + [-np.inf] * 50, -np.inf),
        ([0.0] + [-np.inf] * 99, np.inf),
        ([-np.inf] * 100, np.inf),
        ([0.0, 1.0], np.inf),
        ([], np.inf),
    ],
)
def test_weights_with_no_tail_to_fit_are_unchanged(weights, k):
    smoothed, found = pareto_smooth(np.array(weights))
    assert (smoothed.tolist(), found) == (weights, k)


def test_leave_one_out_matches_the_closed_form():
    # With a flat prior on a normal mean, y_i | the rest ~ Normal(their mean, 1 + 1 / (n - 1)).
    rng = np.random.default_rng(0)
    y = rng.normal(size=20)
    mu = rng.normal(y.mean(), 20**-0.5, (4, 2000, 1))
    found = leave_one_out(-0.5 * (y - mu) ** 2 - 0.5 * np.log(2 * np.pi))
    others, variance = (y.sum() - y) / 19, 20 / 19
    expected = -0.5 * (y - others) ** 2 / variance - 0.5 * np.log(2 * np.pi * variance)
    error = (np.abs(y - y.mean()) + 0.5) / np.sqrt(20 * mu.size)
    assert (np.abs(found.pointwise - expected) < 6 * error).all()
    assert not found.unreliable


def test_leave_one_out_warns_of_heavy_tails_and_refuses_infinities():
    values = np.random.default_rng(0).normal(0, 20, (1, 1000, 2))
    assert "2 of 2 observations" in str(leave_one_out(values))
    values[0, 0, 1] = -np.inf
    with pytest.raises(UsageError, match="observation 2"):
        leave_one_out(values)


def test_weights_that_hardly_vary_are_reliable_whatever_their_shape():
    tail = np.random.default_rng(1).pareto(0.8, (1, 4000, 1))
    log_likelihood = -0.01 * tail / tail.max()
    assert pareto_smooth(-log_likelihood.ravel())[1] > 0.7
    assert leave_one_out(log_likelihood).unreliable == 0


def test_a_borderline_shape_is_unreliable_only_for_an_influential_observation():
    k = np.array([0.4, 0.6, 0.6, 0.8])
    p_loo = np.array([2, 2, 0.5, 0.5])
    loo = Loo(pointwise=-p_loo, k=k, k_limit=0.7, fitted=np.zeros(4))
    assert loo.is_unreliable.tolist() == [False, True, False, True]
