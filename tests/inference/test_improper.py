"""A likelihood that levels off far below its peak, under a flat prior."""

import pytest
from warmed_chains import warmed_up

import ppl
from ppl.inference import improper

DECAY = """
data x[5] = [1, 2, 3, 4, 5], y[5] = [0.6, 0.4, 0.2, 0.15, 0.1]
k ~ {prior}
y ~ Normal(exp(-k * x), 0.05)
"""


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("method", ["auto", "vi"])
def test_it_is_improper_whether_or_not_the_search_runs_off_to_infinity(method, seed):
    post = ppl.parse(DECAY.format(prior="HalfFlat()")).infer(method=method, seed=seed)
    assert not post.converged and "the posterior of `k` is improper" in post.warnings[0]


def test_a_good_gaussian_at_the_peak_does_not_hide_it():
    post = ppl.parse(DECAY.format(prior="HalfFlat()")).infer(method="laplace", seed=3)
    assert not post.converged and "the posterior of `k` is improper" in post.warnings[0]


@pytest.mark.parametrize("method", ["auto", "laplace", "vi"])
def test_proper_posteriors_pass(method):
    flat = "data y[4] = [1, 2, 0, 3]\nm ~ Flat()\ny ~ Normal(m, 1)"
    for text in (flat, DECAY.format(prior="Exponential(1)")):
        assert ppl.parse(text).infer(method=method, seed=1).converged


@pytest.mark.parametrize(
    "text",
    [
        # One element has a bound, and so a log for its coordinate.
        "x[1..2] ~ Normal(0, 0.05)\ncondition x[2] > 0\nfactor x[1] + x[2]",
        # The bound is itself unknown.
        "a ~ Normal(0, 0.01)\nx ~ Truncated(Normal(0, 0.02), lower=a)\nfactor x",
        # The coordinates are non-centred, and the values tiny.
        "s ~ LogNormal(-6, 0.2)\nx[1..2] ~ StudentT(9, 0, s)\nfactor log(1 + x[1]^2)",
    ],
)
def test_a_factor_on_small_values_is_not_taken_for_improper(text):
    posterior = ppl.parse(text).infer(seed=1, off=["exact"])
    assert posterior.converged, posterior.warnings


def is_called_improper(text):
    sampler = warmed_up(text).sampler
    kept = sampler.run(100, sampler.state_cells, adapting=False)
    return any(improper.improper_tails(sampler, kept))


@pytest.mark.parametrize(("power", "is_improper"), [(0.5, True), (1, False)])
def test_a_level_ridge_is_proper_if_it_narrows_fast_enough(power, is_improper):
    """The marginal density of `a` is (1 + a^2)^-power."""
    text = f"a ~ Flat()\nb ~ Flat()\nfactor -((b - 1) * (1 + a^2)^{power})^2 / 2"
    assert is_called_improper(text) == is_improper


def with_a_distant_plateau(element):
    return f"""x[1..30] ~ Flat()
for j in 1..30: factor log(exp(-x[j]^2 / 2) + (1e-40 if j == {element} else 0))"""


def test_the_last_element_of_a_cheap_array_is_probed():
    assert is_called_improper(with_a_distant_plateau(30))


def test_the_first_elements_are_probed_whatever_they_cost(monkeypatch):
    monkeypatch.setattr(improper, "PROBING_WORK", 0)
    assert is_called_improper(with_a_distant_plateau(5))


def test_a_floor_round_a_narrow_peak_is_proper_under_a_proper_prior():
    post = ppl.parse("x ~ Normal(0, 30)\nfactor log(exp(-x^2 / 0.02) + 1e-5)").infer(seed=1)
    assert post.converged, post.warnings
