"""What `compare` refits, what it leaves blank, and how it pairs and ranks."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.diagnostics.psis import Loo
from ppl.workflow.compare import marginal_likelihood, refitting

Y = np.array([0.4, 2.1, 1.3, 3.9, 0.8, 2.6, 1.7, 0.2, 2.9, 1.1])
K = np.array([0, 3, 1, 4, 0, 2, 2, 5, 1, 1])
MEAN = "data y[N]\nm ~ Normal(0, 3)\ny ~ Normal(m, 1)"
TOP = "data y[N]\ntop ~ Uniform(0, 100)\ny ~ Uniform(0, top)"


def compare(data, **texts):
    return ppl.compare({name: ppl.parse(text) for name, text in texts.items()}, data, seed=1)


def column(result, key):
    return np.array([row[key] for row in result.figures.values()])


def test_one_model_scores_the_same_however_it_is_written():
    top = "data y[J], se[J]\nmu ~ Normal(0, 5)\ntau ~ LogNormal(0, 0.4)\n"
    result = compare(
        {"y": Y, "se": np.linspace(0.02, 1, 10)},
        marginal=top + "y ~ Normal(mu, sqrt(tau^2 + se^2))",
        centred=top + "theta[1..J] ~ Normal(mu, tau)\ny ~ Normal(theta, se)",
        shifted=top + "z[1..J] ~ Normal(0, 1)\ntheta = mu + tau * z\ny ~ Normal(theta, se)",
    )
    assert result.converged
    # Each sum has an error of about sqrt(p_loo / ESS), with p_loo near 1.5 and an ESS over 1,000.
    assert np.ptp(column(result, "elpd_loo")) < 5 * math.sqrt(2 * 1.5 / 1000)


def test_an_unreliable_observation_is_refitted():
    def log_evidence(y):
        return math.log((y.max() ** (1 - len(y)) - 100.0 ** (1 - len(y))) / (len(y) - 1))

    wanted = sum(log_evidence(Y) - log_evidence(np.delete(Y, i)) for i in range(len(Y)))
    result = compare({"y": Y}, top=TOP, mean=MEAN)
    row = result.figures["top"]
    assert result.converged and row["unreliable"] == 0
    assert row["elpd_loo"] == pytest.approx(wanted, abs=2 * refitting.MAX_ERROR)
    assert result.posteriors["top"].loo(refit=False).elpd > wanted + 2


SPREAD = "data y[N]\nm ~ Normal(0, 100)\ns ~ Uniform(0, 100)\ny ~ Normal(m, s)"


def last_given_the_others(y):
    """Under SPREAD, by quadrature over log s, with m integrated out."""
    s = np.geomspace(0.01, 100, 2000)

    def log_evidence(y):
        within = -(len(y) - 1) * np.log(s * math.sqrt(2 * math.pi)) - len(y) * y.var() / (2 * s**2)
        of_mean = stats.norm.logpdf(y.mean(), 0, np.sqrt(100**2 + s**2 / len(y)))
        return special.logsumexp(within + of_mean + np.log(s)) - math.log(len(y)) / 2

    return log_evidence(y) - log_evidence(y[:-1])


@pytest.mark.parametrize("outlier", [19, 90])
def test_an_outlier_is_bridged_through_powers_of_its_likelihood(outlier):
    y = np.array([5, 5, 6, 5, 4, 6, 5, outlier])
    post = ppl.parse(SPREAD).infer({"y": y}, seed=1)
    loo = post.loo()
    assert not loo.unreliable
    assert loo.pointwise[-1] == pytest.approx(last_given_the_others(y), abs=3 * refitting.MAX_ERROR)


def test_a_rough_bridge_is_still_better_than_reweighting(monkeypatch):
    monkeypatch.setattr(refitting, "MAX_POWERS", 0)
    y = np.array([5, 5, 6, 5, 4, 6, 5, 25])
    post = ppl.parse(SPREAD).infer({"y": y}, seed=1)
    loo = post.loo()
    assert loo.unreliable == 1
    assert loo.pointwise[-1] == pytest.approx(last_given_the_others(y), abs=4 * 0.5)


def test_an_influential_observation_is_refitted_though_its_k_passes():
    y = np.array([5, 5, 6, 5, 4, 6, 5, 19])
    post = ppl.parse(SPREAD).infer({"y": y}, seed=1)
    loo = refitting.refitted(post.engine, replace(post.loo(refit=False), k=np.full(8, 0.6)))
    assert loo.k.tolist() == [0.6] * 7 + [-math.inf]


def test_an_influential_observation_is_unreliable_until_it_is_refitted():
    loo = Loo(np.array([-5.0, -1.0]), np.full(2, 0.6), 0.7, fitted=np.array([-2.0, -0.9]))
    assert loo.is_unreliable.tolist() == [True, False]
    assert "1 of 2 observations have Pareto k above 0.50" in repr(loo)


def test_the_score_of_one_variable_refits_its_own_observation():
    text = "data x[N], y[N]\nr ~ Gamma(1, 0.1)\nx ~ Poisson(r)\ny ~ Poisson(r)"
    post = ppl.parse(text).infer({"x": [2, 3, 1, 2], "y": [4, 25, 2, 3]}, seed=1)
    wanted = stats.nbinom.logpmf(25, 1 + 17, 7.1 / 8.1)
    assert post.loo("y").pointwise[1] == pytest.approx(wanted)


def test_a_refit_that_proves_costly_is_the_last(monkeypatch):
    post = ppl.parse(SPREAD).infer({"y": [5, 5, 6, 5, 4, 6, 5, 7]}, seed=1)
    certified = refitting.certified

    def costly(*arguments):
        return replace(certified(*arguments), details={"thinned_by": 10**6})

    monkeypatch.setattr(refitting, "certified", costly)
    loo = replace(post.loo(refit=False), k=np.array([0.9, 0.8] + [0.1] * 6))
    assert refitting.refitted(post.engine, loo).k[:2].tolist() == [-math.inf, 0.8]


def test_a_refit_of_an_exact_model_is_exact():
    x = np.append(np.linspace(-0.1, 0.1, 9), 50)
    post = ppl.parse("data y[N], x[N]\nb ~ Normal(0, 3)\ny ~ Normal(b * x, 2)").infer(
        {"x": x, "y": Y}, seed=1
    )
    variance = 1 / (1 / 9 + x[:9] @ x[:9] / 4)
    mean = variance * (x[:9] @ Y[:9]) / 4
    wanted = stats.norm.logpdf(Y[9], 50 * mean, math.sqrt(4 + 50**2 * variance))
    assert post.loo(refit=False).unreliable == 1
    assert post.loo().pointwise[9] == pytest.approx(wanted)


def test_one_unreliable_observation_has_the_borderline_ones_refitted_too():
    post = ppl.parse("data y[N]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)").infer(
        {"y": [0, 1, 2]}, seed=1
    )
    loo = replace(post.loo(refit=False), k=np.array([0.9, 0.6, 0.1]))
    assert refitting.refitted(post.engine, loo).k.tolist() == [-math.inf, -math.inf, 0.1]


def test_a_score_that_cannot_be_mended_fails_and_does_not_rank(monkeypatch):
    monkeypatch.setattr(refitting, "MAX_WORK", 0)
    result = compare({"y": Y}, top=TOP, mean=MEAN)
    assert not result.converged and "1 of 10 observations" in result.warnings[0]
    assert result.ranked_by == "log_evidence"


def test_a_mass_is_not_set_against_a_density():
    result = compare(
        {"y": K},
        density="data y[N]\ny ~ Normal(9, 1)",
        mass="data y[N]\nr ~ Gamma(2, 1)\ny ~ Poisson(r)",
    )
    assert np.isnan([column(result, "probability"), column(result, "elpd_difference")]).all()
    assert list(result.figures) == ["density", "mass"] and result.ranked_by is None
    assert result.to_dict()["models"]["mass"]["probability"] is None


@pytest.mark.parametrize(("upper", "comparable"), [(3.9, False), (4, True)])
def test_a_censored_value_is_a_mass(upper, comparable):
    censored = MEAN.replace("Normal(m, 1)", f"Censored(Normal(m, 1), upper={upper})")
    result = compare({"y": Y}, mean=MEAN, censored=censored)
    assert np.isfinite(column(result, "probability")).all() == comparable


def test_masses_are_matched_element_by_element():
    def split(cut):
        return f"data y[N]\ny[1..{cut}] ~ Poisson(2)\ny[{cut + 1}..N] ~ Normal(2, 1)"

    assert np.isnan(column(compare({"y": K}, a=split(3), b=split(4)), "probability")).all()
    assert column(compare({"y": K}, a=split(3), b=split(3)), "probability").tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    "other",
    [MEAN + "\ncondition m > 0", MEAN + "\nfactor 50", MEAN.replace("Normal(0, 3)", "Flat()")],
)
def test_evidence_of_another_event_or_of_none_gives_no_probability(other):
    result = compare({"y": Y}, mean=MEAN, other=other)
    assert np.isnan(column(result, "probability")).all()
    assert result.converged and result.ranked_by == "elpd_loo"


def test_an_evidence_that_fails_its_diagnostics_is_left_out(monkeypatch):
    def with_few_particles(bound, settings, **options):
        return run(bound, replace(settings, draws=40), **options)

    run = marginal_likelihood.sequential.run
    monkeypatch.setattr(marginal_likelihood.sequential, "run", with_few_particles)
    monkeypatch.setattr(marginal_likelihood, "bridged", lambda *_: None)
    result = compare({"y": Y}, mean=MEAN, spread="data y[N]\ns ~ HalfNormal(2)\ny ~ Normal(2, s)")
    assert math.isnan(result.figures["spread"]["log_evidence"])
    assert np.isnan(column(result, "probability")).all()
    assert result.converged and "no evidence: its estimate failed" in result.warnings[0]


def test_points_are_paired_by_element():
    first, second = "data a[N], b[N]\n", "data b[N], a[N]\n"
    result = compare(
        {"a": Y, "b": 3 * Y[::-1]},
        forwards=first + "a ~ Normal(0, 1)\nb ~ Normal(0, 2)",
        backwards=second + "for i in 1..N: b[N + 1 - i] ~ Normal(0, 2)\na ~ Normal(0, 1)",
    )
    assert column(result, "difference_se") == pytest.approx([0, 0], abs=1e-9)


def test_as_many_units_of_other_elements_are_not_paired():
    header = "data y[2, 2], S = [[1, 0.5], [0.5, 1]]\nfor i in 1..2: "
    result = compare(
        {"y": Y[:4].reshape(2, 2)},
        rows=header + "y[i, 1..2] ~ MvNormal([0, 0], S)",
        columns=header + "y[1..2, i] ~ MvNormal([0, 0], S)",
    )
    assert np.isnan(column(result, "elpd_difference")).all()
    assert result.ranked_by == "log_evidence" and "other units" in result.warnings[0]


@pytest.mark.parametrize("target", ["y[i]", "log(y[i])"])
def test_other_elements_are_other_data(target):
    def over(rows):
        return f"data y[N]\nfor i in {rows}: {target} ~ Normal(0, 1)"

    y = [1.0, 1.0, 1.0] if target == "y[i]" else [1.0, 2.0, 3.0]
    with pytest.raises(ppl.DataError, match="different elements or different values"):
        compare({"y": y}, early=over("1..2"), late=over("2..3"))


@pytest.mark.parametrize(
    "event",
    ["condition a > c", "t = a > c\ncondition t", "t = a + 0\nobserve t = c", "factor -a * c"],
)
def test_conditions_on_other_data_are_other_events(event):
    def die(c, sides=6):
        return f"data c = {c}, sides = {sides}\na ~ DiscreteUniform(1, sides)\n{event}"

    assert np.isnan(column(compare({}, low=die(2), high=die(4)), "probability")).all()
    assert np.isfinite(column(compare({}, few=die(2), many=die(2, 8)), "probability")).all()


@pytest.mark.parametrize(
    ("other", "alike"),
    [("Beta(1, 2)", False), ("MvNormal(zeros(3), S)", False), ("Dirichlet(ones(3))", True)],
)
@pytest.mark.parametrize("target", ["y", "(y / sum(y))"])
def test_densities_of_unlike_dimension_are_not_compared(target, other, alike):
    header = f"data y[3], S[3, 3]\n{target} ~ "
    data = {"y": [0.2, 0.3, 0.5], "S": np.eye(3)}
    result = compare(data, simplex=header + "Dirichlet([1, 2, 3])", other=header + other)
    for key in ("probability", "elpd_difference"):
        assert np.isfinite(column(result, key)).all() == alike


COINS = "a ~ Bernoulli(0.5)\nb ~ Bernoulli(0.5)\nt = a + b\nobserve t = 1"


def test_a_computed_value_that_is_observed_is_data():
    result = compare({}, coins=COINS, count="t ~ Binomial(2, 0.3)\nobserve t = 1")
    assert result.figures["coins"]["probability"] == pytest.approx(0.5 / (0.5 + 0.42))
    assert result.ranked_by == "log_evidence"
    with pytest.raises(ppl.DataError, match="different values of `t`"):
        compare({}, coins=COINS, count="t ~ Binomial(2, 0.3)\nobserve t = 2")
    result = compare({}, coins=COINS, measure="t ~ Normal(0, 1)\nobserve t = 1")
    assert np.isnan(column(result, "probability")).all()


def test_spaces_do_not_change_what_is_observed():
    result = compare(
        {"y": K},
        wide="data y[N]\n(y == 1) ~ Bernoulli(0.3)",
        tight="data y[N]\n(y==1) ~ Bernoulli(0.5)",
    )
    wanted = stats.bernoulli.logpmf(K == 1, 0.5).sum() - stats.bernoulli.logpmf(K == 1, 0.3).sum()
    assert result.figures["tight"]["elpd_difference"] == pytest.approx(wanted)


def test_a_function_of_data_is_paired_by_element_however_it_is_looped_over():
    top = "data y[N], k[N]\nm ~ Normal(0, 3)\n"
    result = compare(
        {"y": Y, "k": K},
        whole=top + "log(y) ~ Normal(m, 1)",
        branches=top + "for i in 1..N:\n"
        "    if k[i] > 1: log(y[i]) ~ Normal(m, 1)\n"
        "    else: log(y[i]) ~ Normal(m, 1)",
        backwards=top + "for j in 1..N: log(y[N + 1 - j]) ~ Normal(m, 1)",
    )
    assert column(result, "probability") == pytest.approx(1 / 3)
    assert column(result, "difference_se") == pytest.approx(0, abs=1e-6)


def test_only_fits_can_be_compared():
    model = ppl.parse(MEAN)
    fit = model.infer({"y": Y}, seed=1)
    imagined = model.infer({"y": Y}, seed=1, what_if={"m": 0})
    for drawn in (fit.predict(), imagined, model.simulate({"N": 3}, n=5, seed=1)):
        with pytest.raises(ppl.UsageError, match="no data to score"):
            ppl.compare([drawn, drawn])
