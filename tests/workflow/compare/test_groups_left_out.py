"""Leaving out whole groups, against log p(y) - log p(y without the group) in closed form."""

import itertools

import numpy as np
import pytest
from engine_helpers import assert_close
from scipy import special, stats

import ppl
from ppl.inference.pointwise import quadrature_plan

GROUPS, ROWS = 8, 3
SUBJECT = np.tile(np.arange(GROUPS), ROWS)  # interleaved, so no group's rows lie together
RNG = np.random.default_rng(1)
X = RNG.normal(size=len(SUBJECT))
Y = RNG.normal(size=GROUPS)[SUBJECT] + 0.5 * RNG.normal(size=len(SUBJECT))
DATA = {"subject": [f"s{g}" for g in SUBJECT], "x": X, "y": Y}
SAME = 1.0 * (SUBJECT[:, None] == SUBJECT)
NOISE = 0.25 * np.eye(len(Y))

HEAD = "data subject[N]: Subject, x[N], y[N]\nmu ~ Normal(0, 2)\n"
INTERCEPTS = HEAD + "for s in Subject: u[s] ~ Normal(mu, 1)\ny ~ Normal(u[subject], 0.5)\n"


def gaussian_elpd(covariance, y=Y, subject=SUBJECT):
    def log_density(kept):
        return stats.multivariate_normal.logpdf(y[kept], cov=covariance[np.ix_(kept, kept)])

    return np.array([log_density(subject >= 0) - log_density(subject != g) for g in set(subject)])


def loo(text, data=DATA, by="subject", **options):
    return ppl.parse(text).infer(data, seed=1).loo(by=by, **options)


def assert_scores(found, wanted, atol=0.1):
    """The default allows for the noise of reweighting a few thousand draws."""
    assert not found.unreliable
    assert_close(found.pointwise, wanted, atol=atol)


def test_a_subjects_own_effect_does_not_see_their_data():
    found = loo(INTERCEPTS, refit=False)
    assert found.groups == tuple(f"s{g}" for g in range(GROUPS))
    assert_scores(found, gaussian_elpd(4 + SAME + NOISE))


def test_the_model_need_not_declare_the_column():
    found = loo("data y[N]\nmu ~ Normal(0, 2)\ny ~ Normal(mu, 2)")
    assert_scores(found, gaussian_elpd(4 + 16 * NOISE))


def test_the_column_may_be_a_default():
    text = INTERCEPTS.replace(": Subject", f" = {(SUBJECT + 1).tolist()}").replace(
        "Subject", "1..8"
    )
    assert_scores(loo(text, {"x": X, "y": Y}), gaussian_elpd(4 + SAME + NOISE))


def test_correlated_effects_and_a_function_of_the_data():
    text = """
for s in Subject: u[s] ~ MvNormal([mu, 0], [[1, 0.3], [0.3, 0.5]])
for n in 1..N: log(y[n]) ~ Normal(u[subject[n], 1] + u[subject[n], 2] * x[n], 0.5)
"""
    own = 1 + 0.3 * np.add.outer(X, X) + 0.5 * np.outer(X, X)
    found = loo(HEAD + text, DATA | {"y": np.exp(Y)})
    assert_scores(found, gaussian_elpd(4 + SAME * own + NOISE))


def test_more_unknowns_in_a_group_than_differences_could_serve():
    subject = np.repeat(np.arange(4), 20)
    y = np.random.default_rng(2).normal(size=80)
    text = INTERCEPTS.replace("u[subject]", "u[subject] + e") + "e[1..N] ~ Normal(0, 0.8)"
    post = ppl.parse(text).infer({"subject": subject, "x": y, "y": y}, seed=1, draws=100)
    found = post.loo(by="subject", refit=False)
    covariance = 4 + (subject[:, None] == subject) + 0.89 * np.eye(80)
    assert np.isfinite(found.k).all()
    assert_close(found.pointwise, gaussian_elpd(covariance, y, subject), atol=0.15)


def test_a_group_that_cannot_be_integrated_is_flagged_and_then_refitted(monkeypatch):
    monkeypatch.setattr(quadrature_plan, "MAX_CLUSTERS_WORK_PER_DRAW", 0)
    post = ppl.parse(INTERCEPTS).infer(DATA, seed=1)
    assert "8 of 8 groups" in post.loo(by="subject", refit=False).warning
    assert_scores(post.loo(by="subject"), gaussian_elpd(4 + SAME + NOISE), atol=1e-9)


def test_beta_binomial():
    text = "data subject[N]: S, hit[N]\nfor s in S: p[s] ~ Beta(2, 3)\nhit ~ Bernoulli(p[subject])"
    hits = np.bincount(SUBJECT, Y > 0)
    wanted = special.betaln(2 + hits, 3 + ROWS - hits) - special.betaln(2, 3)
    assert_scores(loo(text, DATA | {"hit": Y > 0}), wanted, atol=0.005)


def test_each_subjects_hidden_states_are_summed_out_together():
    text = """
data y[S, T]
for s in 1..S:
    z[s, 1] ~ Bernoulli(0.5)
    for t in 2..T: z[s, t] ~ Bernoulli(0.9 if z[s, t - 1] else 0.2)
    for t in 1..T: y[s, t] ~ Normal(z[s, t], 0.7)
"""
    y = Y.reshape(2, 12)
    z = np.array(list(itertools.product((0, 1), repeat=12)))
    prior = np.log(0.5) + stats.bernoulli.logpmf(z[:, 1:], 0.2 + 0.7 * z[:, :-1]).sum(1)
    wanted = [special.logsumexp(prior + stats.norm.logpdf(row, z, 0.7).sum(1)) for row in y]
    assert_scores(loo(text, {"y": y}, by="S", refit=False), wanted, atol=1e-9)


def test_a_subjects_other_tables_are_left_out_too():
    text = """
data score[Subject], tested[M]: Subject, again[M], probe[2] = [0, 0]
for s in Subject: score[s] ~ Normal(u[s], 0.5)
again ~ Normal(u[tested], 0.5)
probe ~ Normal(0, 1)
"""
    score = X[:GROUPS]
    data = DATA | {"score": score, "tested": ["s5", "s2", "s5"], "again": [0.1, 0.2, 0.3]}
    post = ppl.parse(INTERCEPTS + text).infer(data, seed=1)
    subject = np.concatenate([SUBJECT, np.arange(GROUPS), [5, 2, 5]])
    y = np.concatenate([Y, X[:GROUPS], data["again"]])
    covariance = 4 + (subject[:, None] == subject) + 0.25 * np.eye(len(y))
    found = post.loo(by="subject")
    assert_scores(found, gaussian_elpd(covariance, y, subject))
    assert "`probe` belongs to no group" in repr(found)

    # With a name, the subject's other data stay, and tell of their effect.
    only_y = np.where(np.arange(len(y)) < len(Y), subject, GROUPS)
    assert_scores(post.loo("y", by="subject"), gaussian_elpd(covariance, y, only_y)[:-1])


@pytest.mark.parametrize("observed", ["y", "(1 * y)"])
def test_a_group_with_no_observation_has_no_score(observed):
    y = np.where(SUBJECT == 3, np.nan, Y)
    kept = SUBJECT != 3
    found = loo(INTERCEPTS.replace("y ~", f"{observed} ~"), DATA | {"y": y})
    assert "s3" not in found.groups
    covariance = (4 + SAME + NOISE)[np.ix_(kept, kept)]
    assert_scores(found, gaussian_elpd(covariance, Y[kept], SUBJECT[kept]))


@pytest.mark.parametrize(
    ("text", "by", "message"),
    [
        (INTERCEPTS, "subjet", "no column `subjet`"),
        (INTERCEPTS, "site", "only one group"),
        (HEAD + "y ~ MvNormal(mu * ones(N), eye(N))", "subject", "several groups"),
        (HEAD + "z ~ Normal(mu, 1)\nobserve z = 1", "subject", "no observation belongs"),
    ],
)
def test_what_is_refused(text, by, message):
    with pytest.raises(ppl.Error, match=message):
        loo(text, DATA | {"site": ["a"] * len(Y)}, by)


def test_a_comparison_pairs_the_groups():
    models = {"own": INTERCEPTS, "pooled": "data y[N]\nmu ~ Normal(0, 2)\ny ~ Normal(mu, 2)"}
    models = {name: ppl.parse(text) for name, text in models.items()}
    found = ppl.compare(models, DATA, leave_out="subject", criterion="loo", seed=1).figures
    differences = gaussian_elpd(4 + 16 * NOISE) - gaussian_elpd(4 + SAME + NOISE)
    assert_close(found["pooled"]["elpd_difference"], differences.sum(), atol=0.2)
    assert_close(found["pooled"]["difference_se"], (GROUPS * differences.var()) ** 0.5, atol=0.1)
    with pytest.raises(ppl.Error, match="no column"):
        ppl.compare(models, DATA, leave_out="subjet")
