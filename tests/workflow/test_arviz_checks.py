"""What ArviZ's usual checks read: the energy, replicated data, and each observation's index."""

import numpy as np
import pytest

import ppl

az = pytest.importorskip("arviz")

MODEL = ppl.parse("data y[N]\nm ~ Cauchy(0, 1)\ns ~ HalfNormal(1)\ny ~ Normal(m, s)")
DATA = {"y": [0.1, None, 0.4, 2.0, -0.3, 0.2, 0.5, -0.1, 0.3, 0.0]}


@pytest.fixture(scope="module")
def post():
    return MODEL.infer(DATA, seed=1, method="nuts", draws=500)


def test_the_energy_is_the_draws_own(post):
    """Less the potential, it is half a chi-square with a degree of freedom a coordinate."""
    jumping = MODEL.infer({"y": np.linspace(-1, 1, 60)}, seed=1, draws=500)
    assert (jumping.sampler_stats["n_steps"] == 0).mean() > 0.5
    for stats in (post.sampler_stats, jumping.sampler_stats):
        kinetic = (stats["energy"] + stats["lp"]).ravel()
        assert kinetic.min() >= 0
        assert (kinetic.mean(), kinetic.std()) == pytest.approx((1, 1), abs=0.15)
        assert abs(np.corrcoef(kinetic, stats["lp"].ravel())[0, 1]) < 0.1


def test_observations_keep_their_indices(post):
    terms = post.to_arviz().log_likelihood["y"]
    assert terms["y_observation"].values.tolist() == [1, *range(3, 11)]
    assert terms.mean(["chain", "draw"]).idxmin().item() == 4


def test_replicates_stand_beside_their_data(post):
    predicted, prior = post.predict(seed=1).to_arviz(), post.prior(50).to_arviz()
    assert list(prior.prior.data_vars) == ["m", "s"]
    for drawn, data in (
        (predicted.posterior_predictive, predicted.observed_data),
        (prior.prior_predictive, prior.observed_data),
    ):
        assert drawn["y"].dims[2:] == data["y"].dims
        np.testing.assert_array_equal(data["y"], np.array(DATA["y"], float))
    assert not hasattr(post.predict({"N": 10}).to_arviz(), "observed_data")


@pytest.mark.filterwarnings("ignore:Passing a dict or None")
@pytest.mark.skipif(not az.__version__.startswith("0."), reason="ArviZ 1 has other plots")
def test_arviz_draws_its_checks(post, monkeypatch):
    from matplotlib.figure import Figure

    monkeypatch.setattr(az.Numba, "numba_flag", False)  # it would compile for seconds
    replicates, energies = Figure().subplots(2)
    az.plot_ppc(post.predict(seed=1).to_arviz(), num_pp_samples=3, ax=replicates, show=False)
    assert "Observed" in [line.get_label() for line in replicates.lines]
    az.plot_energy(post.to_arviz(), ax=energies, show=False)
    assert any("BFMI" in text.get_text() for text in energies.get_legend().texts)
