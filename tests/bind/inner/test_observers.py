"""`expect`, `posterior` and `evidence`, against closed forms, enumeration and quadrature."""

import itertools

import numpy as np
import pytest
from engine_helpers import assert_close, assert_means, values_of
from observer_helpers import CUES, answer, check, combined, either_route, inner
from scipy import integrate, special, stats

import ppl

LAWN = """
model lawn(p):
    cloudy ~ Bernoulli(p)
    sprinkler ~ Bernoulli(0.1 if cloudy else 0.5)
    rain ~ Bernoulli(0.8 if cloudy else 0.2)
    wet ~ Bernoulli(1 - 0.95 * 0.1^(sprinkler + rain))
"""


@either_route
def test_a_finite_network_agrees_with_enumeration(route):
    cloudy, sprinkler, rain = np.indices((2, 2, 2))
    mass = stats.bernoulli.pmf
    prior = mass(cloudy, 0.3) * mass(sprinkler, 0.5 - 0.4 * cloudy) * mass(rain, 0.2 + 0.6 * cloudy)
    joint = prior * (1 - 0.95 * 0.1 ** (sprinkler + rain))
    post = joint / joint.sum()
    wanted = {
        "expect(rain in lawn(p))": (prior * rain).sum(),
        "expect(rain in lawn(p) given wet = true)": (post * rain).sum(),
        "expect(rain in lawn(p) given rain = true)": 1,
        "expect(rain and not cloudy in lawn(p) given wet = true)": post[0, :, 1].sum(),
        "expect(exp(rain + p * cloudy) in lawn(p) given wet = 1)": (
            post * np.exp(rain + 0.3 * cloudy)
        ).sum(),
        "expect([rain, cloudy] in lawn(p) given wet = 1)": [post[..., 1].sum(), post[1].sum()],
        "expect(rain in lawn(p) given wet = 1, sprinkler = 1)": joint[:, 1, 1].sum()
        / joint[:, 1].sum(),
        "evidence(lawn(p) given wet = true)": np.log(joint.sum()),
        "evidence(lawn(p))": 0,
        "logpdf(posterior(rain + sprinkler in lawn(p) given wet = 1), 1)": np.log(
            post[rain + sprinkler == 1].sum()
        ),
    }
    check(LAWN, route, wanted, p=0.3)


@either_route
def test_condition_factor_observe_and_do_act_inside(route):
    models = """
model dice(least, tilt):
    a ~ DiscreteUniform(1, 6)
    b ~ DiscreteUniform(1, 6)
    sum_of_both = a + b
    condition a + b >= least
    factor tilt * a
model seen(p):
    flu ~ Bernoulli(p)
    cough ~ Bernoulli(0.8 if flu else 0.1)
    observe cough = true
model caused(p):
    flu ~ Bernoulli(p)
    cough ~ Bernoulli(0.8 if flu else 0.1)
    noticed ~ Bernoulli(0.9 if cough else 0.2)
    do cough = true
"""
    a, b = np.indices((6, 6)) + 1
    joint = (a + b >= 9) * np.exp(0.2 * a) / 36
    wanted = {
        "expect(b in dice(least, 0.2))": np.average(b, weights=joint),
        "evidence(dice(least, 0.2))": np.log(joint.sum()),
        "expect(a in dice(least, 0.2) given sum_of_both = 10)": np.average(
            a, weights=joint * (a + b == 10)
        ),
        "expect(flu in seen(p))": 8 / 27,
        "expect(flu in caused(p) given noticed = true)": 0.05,
        "expect(noticed in caused(p))": 0.9,
    }
    check(models, route, wanted, least=9, p=0.05)


@either_route
def test_a_hidden_markov_chain_agrees_with_enumeration(route):
    model = """
model chain(A, mu, T):
    z[1] ~ Categorical([0.6, 0.4])
    for t in 2..T: z[t] ~ Categorical(A[z[t-1]])
    for t in 1..T: x[t] ~ Normal(mu[z[t]], 1)
"""
    moves, x = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([-0.3, 0.4, 1.6, 2.9, 2.2, 0.7, 3.4, 1])
    paths = np.array(list(itertools.product((0, 1), repeat=8)))
    joint = np.array([0.6, 0.4])[paths[:, 0]] * moves[paths[:, :-1], paths[:, 1:]].prod(1)
    joint *= stats.norm.pdf(x, 2.5 * paths).prod(1)
    asked = "chain(A, [0, high], 8) given x = x"
    wanted = {
        f"evidence({asked})": np.log(joint.sum()),
        f"expect(z in {asked})": 1 + joint @ paths / joint.sum(),
        f"expect(sum(z) in {asked})": 8 + joint @ paths.sum(1) / joint.sum(),
        f"expect(z[2] == z[7] in {asked})": np.average(paths[:, 1] == paths[:, 6], weights=joint),
    }
    check(f"A = {moves.tolist()}\nx = {x.tolist()}" + model, route, wanted, high=2.5)


@either_route
def test_beta_and_bernoulli(route):
    model = """
model coin(a, b):
    p ~ Beta(a, b)
    for i in 1..5: y[i] ~ Bernoulli(p)
    heads ~ Binomial(4, p)
"""
    asked, law = "coin(a, 3) given y = [1, 1, 0, 1, 0]", stats.beta(5.5, 5)
    wanted = {
        f"expect(p in {asked})": law.mean(),
        f"expect(p^2 in {asked})": law.moment(2),
        f"expect(p * (1 - p) in {asked})": law.mean() - law.moment(2),
        f"expect(p > 0.4 in {asked})": law.sf(0.4),
        f"expect(0.2 < p < 0.6 in {asked})": law.cdf(0.6) - law.cdf(0.2),
        f"expect(heads == 3 in {asked})": stats.betabinom.pmf(3, 4, 5.5, 5),
        f"evidence({asked})": special.betaln(5.5, 5) - special.betaln(2.5, 3),
        f"logpdf(posterior(p in {asked}), 0.3)": law.logpdf(0.3),
        f"cdf(posterior(1 - 2 * p in {asked}), 0.3)": law.sf(0.35),
        "expect(y[3] in coin(a, 3) given y[1] = 1, y[2] = 1)": 4.5 / 7.5,
        "expect(p in coin(a, 3) given y[2..4] = [0, 0, 1])": 3.5 / 8.5,
    }
    check(model, route, wanted, a=2.5)


@either_route
def test_gamma_with_counts_and_waits(route):
    model = """
model clock(a, b):
    rate ~ Gamma(a, b)
    count ~ Poisson(3 * rate)
    wait ~ Exponential(rate)
"""
    asked, law = "clock(a, 2) given count = 4, wait = wait", stats.gamma(6.5, scale=1 / 5.7)
    wanted = {
        f"expect(rate in {asked})": law.mean(),
        f"expect(rate < 1 in {asked})": law.cdf(1),
        f"logpdf(posterior(rate in {asked}), 0.8)": law.logpdf(0.8),
        "evidence(clock(a, 2) given count = 4)": stats.nbinom.logpmf(4, 1.5, 2 / 5),
        "evidence(clock(a, 2) given wait = wait)": stats.lomax.logpdf(0.7, 1.5, scale=2),
    }
    check(model, route, wanted, a=1.5, wait=0.7)


@either_route
def test_dirichlet_with_labels_and_counts(route):
    model = """
model urn(alpha):
    share ~ Dirichlet(alpha)
    for i in 1..4: ball[i] ~ Categorical(share)
    counts ~ Multinomial(6, share)
"""
    asked, alpha = "urn([a, 1, 2]) given ball[1..3] = [1, 3, 3]", np.array([0.5, 1, 2])
    after = alpha + np.array([1, 0, 2])
    wanted = {
        f"expect(share in {asked})": after / after.sum(),
        f"expect(ball[4] == 3 in {asked})": after[2] / after.sum(),
        f"expect(share[1] > 0.3 in {asked})": stats.beta.sf(0.3, 1.5, 5),
        f"evidence({asked})": np.log(0.5 / 3.5 * 2 / 4.5 * 3 / 5.5),
        "expect(share[2] in urn([a, 1, 2]) given counts = [1, 5, 0])": 6 / 9.5,
        "evidence(urn([a, 1, 2]) given counts = [1, 5, 0])": stats.dirichlet_multinomial.logpmf(
            [1, 5, 0], alpha, 6
        ),
    }
    check(model, route, wanted, a=0.5)


@either_route
def test_normal_gamma(route):
    model = """
model sample(m, k, a, b):
    tau ~ Gamma(a, b)
    mu ~ Normal(m, precision=k * tau)
    for i in 1..3: y[i] ~ Normal(mu, precision=tau)
"""
    y, asked = np.array([0.4, 2.5, 1.9]), "sample(m, 2, 3, 1.5) given y = [0.4, 2.5, 1.9]"
    centre = (2 * 0.5 + y.sum()) / 5
    rate = 1.5 + 1.5 * y.var() + 2 * 3 * (y.mean() - 0.5) ** 2 / (2 * 5)
    marginal = stats.multivariate_t(np.full(3, 0.5), 1.5 / 3 * (np.eye(3) + 1 / 2), df=6)
    wanted = {
        f"expect(mu in {asked})": centre,
        f"expect(tau in {asked})": 4.5 / rate,
        f"evidence({asked})": marginal.logpdf(y),
    }
    check(model, route, wanted, m=0.5)


@either_route
def test_inverse_gamma_variance(route):
    model = "model spread(a):\n    v ~ InverseGamma(a, 2)\n    y ~ Normal(1, var=v)"
    wanted = {
        "expect(v in spread(a) given y = 3)": 4 / 2.5,
        "evidence(spread(a) given y = 3)": stats.t.logpdf(3, 6, 1, np.sqrt(2 / 3)),
    }
    check(model, route, wanted, a=3.0)


@either_route
def test_functions_of_a_gaussian(route):
    asked, law = "cues(sd, 1.5) given a = x, b = -1", combined(0.6, -1, 0.8, 1.5)
    functions = {
        "s": lambda s: s,
        "3 - s / sd": lambda s: 3 - s / 0.8,
        "(s - x)^2": lambda s: (s - 0.6) ** 2,
        "exp(2 * s)": lambda s: np.exp(2 * s),
        "Phi(2 * s - 1)": lambda s: special.ndtr(2 * s - 1),
    }
    wanted = {f"expect({e} in {asked})": law.expect(f, lb=-12, ub=12) for e, f in functions.items()}
    wanted |= {
        f"expect(abs(s) in {asked})": stats.foldnorm.mean(law.mean() / law.std(), scale=law.std()),
        f"expect(s > x in {asked})": law.sf(0.6),
        f"expect(abs(s) < 1 in {asked})": law.cdf(1) - law.cdf(-1),
        f"expect(s < -1 or s > 1 in {asked})": law.sf(1) + law.cdf(-1),
        f"expect(max(s, 0) in {asked})": law.expect(lb=0, ub=12),
        f"expect(not s >= 0 in {asked})": law.cdf(0),
        f"expect(-1 < s <= 1 in {asked})": law.cdf(1) - law.cdf(-1),
        f"expect((5 if s > 0 else 2) in {asked})": 2 + 3 * law.sf(0),
        f"logpdf(posterior(s in {asked}), 0.1)": law.logpdf(0.1),
        f"cdf(posterior(2 * s + 1 in {asked}), 0.1)": law.cdf(-0.45),
        f"evidence({asked})": stats.multivariate_normal.logpdf(
            [0.6, -1], [1, 1], 4 + np.diag([0.64, 2.25])
        ),
        "expect(b in cues(sd, 1.5) given a = x)": combined(0.6, 0, 0.8, np.inf).mean(),
        "expect(a * b in cues(sd, 1.5))": 5,
        "expect(a > b in cues(sd, 1.5) given s = x)": 0.5,
    }
    check(CUES, route, wanted, rtol=1e-7, sd=0.8, x=0.6)


@either_route
def test_a_linear_gaussian_chain_agrees_with_dense_algebra(route):
    model = """
model track(decay):
    x[1] ~ Normal(0, 2)
    for t in 2..6: x[t] ~ Normal(decay * x[t-1] + 1, 0.5)
    for t in 1..5: y[t] ~ Normal(x[t], 0.7)
"""
    y = np.array([0.3, 1.9, 1.2, 3.4, 2.8])
    spread = np.linalg.inv(np.eye(6) - 0.8 * np.eye(6, k=-1))
    mean, cov = spread @ [0, *[1] * 5], spread @ np.diag([4, *[0.25] * 5]) @ spread.T
    seen = cov[:5, :5] + 0.49 * np.eye(5)
    gain = cov[:, :5] @ np.linalg.inv(seen)
    after, left = mean + gain @ (y - mean[:5]), cov - gain @ cov[:5]
    asked = f"track(decay) given y = {y.tolist()}"
    wanted = {
        f"expect(x in {asked})": after,
        f"expect(x[2] * x[6] in {asked})": left[1, 5] + after[1] * after[5],
        f"expect(x[5] > x[4] in {asked})": special.ndtr(
            (after[4] - after[3]) / np.sqrt(left[3, 3] + left[4, 4] - 2 * left[3, 4])
        ),
        f"evidence({asked})": stats.multivariate_normal.logpdf(y, mean[:5], seen),
    }
    check(model, route, wanted, decay=0.8)


@either_route
def test_vector_gaussians_and_a_flat_prior(route):
    models = """
model pair(r):
    s ~ MvNormal([1, 2], [[1, r], [r, 2]])
    x ~ Normal(s[1], 1)
model line(X, noise):
    w[1..2] ~ Normal(0, 1)
    y ~ Normal(X @ w, noise)
model ignorant(sd):
    s ~ Flat()
    a ~ Normal(s, sd)
    b ~ Normal(s, 1)
"""
    design, y = np.array([[1, 0], [1, 1], [1, 3]]), np.array([0.5, 1, 4])
    wanted = {
        "expect(s in pair(r) given x = 3)": [2, 2.5],
        f"expect(w in line({design.tolist()}, r) given y = {y.tolist()})": np.linalg.solve(
            design.T @ design + 0.25 * np.eye(2), design.T @ y
        ),
        "expect(s in ignorant(r) given a = 1, b = 6)": 2,
    }
    check(models, route, wanted, r=0.5)


SOURCES = """
model sources(p, sd):
    common ~ Bernoulli(p)
    one ~ Normal(0, 12.3)
    other ~ Normal(0, 12.3)
    sound = one if common else other
    seen ~ Normal(one, 2.14)
    heard ~ Normal(sound, sd)
"""


@either_route
@pytest.mark.parametrize("heard", [10.0, 400.0])
def test_a_switch_between_gaussians(route, heard):
    noise, prior = np.diag([2.14**2, 9.2**2]), 12.3**2
    logs = np.log([0.72, 0.28]) + [
        stats.multivariate_normal.logpdf([1, heard], cov=noise + cov)
        for cov in (prior * np.eye(2), prior)
    ]
    weights = special.softmax(logs)
    variances = 1 / (1 / prior + 9.2**-2 + np.array([0, 2.14**-2]))
    parts = stats.norm(variances * (heard / 9.2**2 + np.array([0, 2.14**-2])), np.sqrt(variances))
    asked = "sources(0.28, sd) given seen = 1, heard = x"
    wanted = {
        f"expect(common in {asked})": weights[1],
        f"expect(sound in {asked})": weights @ parts.mean(),
        f"expect(sound^2 in {asked})": weights @ parts.moment(2),
        f"expect(common and sound > 2 in {asked})": weights[1] * parts.sf(2)[1],
        f"evidence({asked})": special.logsumexp(logs),
        f"logpdf(posterior(sound in {asked}), 3)": special.logsumexp(parts.logpdf(3), b=weights),
        "expect(common in sources(0 * sd, sd) given seen = 1, heard = x)": 0,
        "expect(common in sources(sd / sd, sd) given seen = 1, heard = x)": 1,
    }
    check(SOURCES, route, wanted, sd=9.2, x=heard)


@either_route
def test_a_switch_over_a_conjugate_pair(route):
    model = """
model coin(prior):
    fair ~ Bernoulli(prior)
    bias ~ Beta(1, 1)
    p = 0.5 if fair else bias
    for i in 1..7: toss[i] ~ Bernoulli(p)
"""
    asked, fair = "coin(prior) given toss = [0, 0, 0, 1, 1, 0, 1]", 2.1875 / 3.1875
    wanted = {
        f"expect(fair in {asked})": fair,
        f"expect(p in {asked})": fair / 2 + (1 - fair) * 4 / 9,
        f"expect(bias in {asked})": fair / 2 + (1 - fair) * 4 / 9,
        f"evidence({asked})": np.log((1 / 128 + 1 / 280) / 2),
    }
    check(model, route, wanted, prior=0.5)


@either_route
def test_models_nest_three_deep(route):
    models = """
model literal(word, prior):
    state ~ Categorical(prior)
    condition [[1, 1, 0], [0, 1, 1], [0, 0, 1]][word, state] == 1
model speaker(truth, prior, alpha):
    word ~ Categorical(weights=[expect(state == truth in literal(w, prior))^alpha for w in 1..3])
model listener(prior, alpha):
    state ~ Categorical(prior)
    said ~ posterior(word in speaker(state, prior, alpha))
"""
    prior = np.array([0.2, 0.5, 0.3])
    literal = np.array([[1, 1, 0], [0, 1, 1], [0, 0, 1]]) * prior
    speaker = (literal / literal.sum(1, keepdims=True)) ** 2.5
    joint = speaker / speaker.sum(0) * prior
    asked = "listener([0.2, 0.5, 0.3], alpha) given said = 2"
    wanted = {
        f"expect(state == 2 in {asked})": joint[1, 1] / joint[1].sum(),
        f"evidence({asked})": np.log(joint[1].sum()),
    }
    check(models, route, wanted, alpha=2.5)


@either_route
def test_a_gaussian_observer_of_a_gaussian_observer(route):
    model = """
model onlooker(sd):
    cue ~ Normal(0, 3)
    report ~ Normal(expect(s in cues(sd, 1) given a = cue), 0.5)
"""
    gain = 4 / 4.64
    wanted = 9 * gain * (2 - (1 - gain)) / (9 * gain**2 + 0.25)
    check(CUES + model, route, {"expect(cue in onlooker(sd) given report = 2)": wanted}, sd=0.8)


@either_route
def test_inner_names_come_first_and_then_the_callers(route):
    program = CUES + "def twice(v) = 2 * v\ns = 100\nsd_a = 50\nshift = 7"
    mean = combined(0.6, 100, 0.8, 1.5).mean()
    wanted = {
        "expect(twice(s) + shift + sd_a in cues(sd, 1.5) given a = 0.6, b = s)": 2 * mean + 7.8
    }
    check(program, route, wanted, sd=0.8)


def test_locals_and_branches_that_differ_between_trials():
    program = """
data cue[N, 3], shown[N]
model glimpses(shown):
    s ~ Normal(0, 2)
    for k in 1..3:
        sd = k / 2
        if k <= shown: x[k] ~ Normal(s, sd)
        elif k == 3: x[k] ~ Normal(2 * s, 5)
        else: x[k] ~ Normal(0, 1)
for i in 1..N: guess[i] = expect(s in glimpses(shown[i]) given x = cue[i])
"""
    cue, shown, k = np.random.default_rng(1).normal(size=(4, 3)), np.arange(4), np.arange(1, 4)
    visible = k <= shown[:, None]
    slope, sd = np.where(visible, 1, 2 * (k == 3)), np.where(visible, k / 2, 5)
    wanted = (slope * cue / sd**2).sum(1) / (1 / 4 + (slope**2 / sd**2).sum(1))
    found = ppl.parse(program).infer({"cue": cue, "shown": shown}, query="guess")
    assert_close(found.mean("guess"), wanted)


@pytest.mark.parametrize(
    ("inside", "given"),
    [
        ("if k <= t: observe x[k] = d[k]", ""),
        ("if k <= t: condition x[k] == d[k]", ""),
        ("unused = 0", "given x[1..t] = d[1..t]"),
    ],
)
def test_a_learning_curve_uses_only_the_trials_so_far(inside, given):
    program = f"""
data d = [1, 0, 1, 1]
model coin(d, t):
    p ~ Beta(1, 1)
    for k in 1..4:
        x[k] ~ Bernoulli(p)
        {inside}
for t in 0..4: belief[t + 1] = expect(p in coin(d, t) {given})
"""
    found = ppl.parse(program).infer(query="belief").mean("belief")
    assert_close(found, [1 / 2, 2 / 3, 2 / 4, 3 / 5, 4 / 6])


def test_a_gaussian_learning_curve():
    program = """
data d = [2, -1, 5]
model level():
    s ~ Normal(0, 1)
    x[1..3] ~ Normal(s, 1)
for t in 1..3:
    belief[t] = expect(s in level() given x[1..t] = d[1..t])
    score[t] = evidence(level() given x[1..t] = d[1..t])
"""
    found = ppl.parse(program).infer(query=["belief", "score"])
    scores = [
        stats.multivariate_normal.logpdf([2, -1, 5][:t], cov=np.eye(t) + 1) for t in (1, 2, 3)
    ]
    assert_close(found.mean("belief"), [1, 1 / 3, 6 / 4])
    assert_close(found.mean("score"), scores)


@either_route
def test_comparisons_with_no_variance_are_certain(route):
    wanted = {
        "expect(s >= s in cues(1, 1))": 1,
        "expect(zero * s >= 0 in cues(1, 1))": 1,
        "expect(zero * s > 0 in cues(1, 1))": 0,
    }
    check(CUES, route, wanted, zero=0.0)


@either_route
def test_mixture_and_lognormal_priors(route):
    models = """
model bimodal(sd):
    s ~ Mixture([0.3, 0.7], [Normal(-1, 1), Normal(2, 0.5)])
    x ~ Normal(s, sd)
model weber(sd):
    s ~ LogNormal(0, 1)
    x ~ LogNormal(log(s), sd)
"""
    s = np.linspace(-12, 12, 4001)
    prior = 0.3 * stats.norm.pdf(s, -1) + 0.7 * stats.norm.pdf(s, 2, 0.5)
    joint = prior * stats.norm.pdf(0.4, s, 0.5)
    wanted = {
        "expect(s in bimodal(sd) given x = 0.4)": np.average(s, weights=joint),
        "evidence(bimodal(sd) given x = 0.4)": np.log(integrate.trapezoid(joint, s)),
        "expect(s in weber(sd) given x = 2)": np.exp(0.8 * np.log(2) + 0.1),
        "expect(s > 1 in weber(sd) given x = 2)": stats.norm.sf(0, 0.8 * np.log(2), 0.2**0.5),
        "evidence(weber(sd) given x = 2)": stats.lognorm.logpdf(2, 1.25**0.5),
        "logpdf(posterior(s in weber(sd) given x = 2), 3)": stats.lognorm.logpdf(
            3, 0.2**0.5, scale=2**0.8
        ),
    }
    check(models, route, wanted, sd=0.5)


def test_a_state_that_makes_the_given_evidence_impossible_has_no_weight():
    program = """
model detector(power):
    on ~ Bernoulli(0.5)
    lit ~ Bernoulli(power * on)
powered ~ Bernoulli(0.5)
belief = expect(on in detector(powered) given lit = true)
answer ~ Normal(belief, 1)
observe answer = 1
"""
    assert ppl.parse(program).infer(seed=1).mean("powered") == 1


def test_a_hundred_thousand_trials():
    program = "data x[N], level[N], sd[3]\nfor i in 1..N:\n"
    program += "    guess[i] = expect(s in cues(sd[level[i]], 1.5) given a = x[i], b = -x[i])"
    random, sd = np.random.default_rng(2), np.array([0.5, 1, 4])
    x, level = random.normal(size=100_000), random.integers(1, 4, 100_000)
    drawn = ppl.parse(CUES + program).simulate({"x": x, "level": level, "sd": sd}, query="guess")
    assert_close(drawn["guess"], combined(x, -x, sd[level - 1], 1.5).mean())


def test_labels_pass_in_and_out():
    program = """
enum Sky = {clear, cloudy, wet}
model forecast(today):
    tomorrow: Sky ~ Categorical([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.1, 0.3, 0.6]][today])
    umbrella ~ Bernoulli(0.9 if tomorrow == wet else 0.1)
guess: Sky ~ posterior(tomorrow in forecast(cloudy) given umbrella = true)
"""
    found = ppl.parse(program).infer().to_dict()["variables"]["guess"]["probabilities"]
    assert found == pytest.approx({"clear": 3 / 34, "cloudy": 4 / 34, "wet": 27 / 34})


def test_an_observer_who_samples_a_random_cue():
    program = "cue ~ Normal(3, 0.8)\nanswer ~ posterior(s in cues(0.8, 1) given a = cue)"
    n, gain = 40_000, 4 / 4.64
    answers = ppl.parse(CUES + program).simulate(n=n, seed=1)["answer"]
    law = stats.norm(1 + 2 * gain, np.sqrt(0.64 * gain**2 + 0.64 * gain))
    assert stats.kstest(answers, law.cdf).pvalue > 1e-6


def test_answers_sampled_from_a_switch_follow_its_mixture():
    asked = "sound in sources(0.5, 9.2) given seen = 0, heard = 15"
    program = f"answer ~ posterior({asked})\nlevel = cdf(posterior({asked}), answer)"
    levels = ppl.parse(SOURCES + program).simulate(n=40_000, seed=1)["level"]
    assert stats.kstest(levels, "uniform").pvalue > 1e-6


def test_each_trial_draws_its_own_answer():
    program = "for i in 1..4000: answer[i] ~ posterior(s in cues(1, 1) given a = 0, b = 2)"
    answers = ppl.parse(CUES + program).simulate(seed=1)["answer"]
    assert stats.kstest(answers, combined(0, 2, 1, 1).cdf).pvalue > 1e-6


FIT = """
data a[N], b[N], response[N]
sd ~ LogNormal(0, 0.5)
for i in 1..N:
    response[i] ~ {}
"""
BY_HAND = "(1 / 4 + a[i] / sd^2 + b[i]) / (1 / 4 + 1 / sd^2 + 1)"
INQUIRY = "s in cues(sd, 1) given a = a[i], b = b[i]"


def cue_trials():
    a, b, noise = np.random.default_rng(3).normal(0, 2, (3, 40))
    return {"a": a, "b": b, "response": combined(a, b, 0.7, 1).mean() + 0.25 * noise}


@pytest.mark.parametrize(
    ("law", "width"),
    [(f"Normal(expect({INQUIRY}), 0.5)", 0.5), (f"posterior({INQUIRY})", None)],
    ids=["expect", "posterior"],
)
def test_a_fit_through_an_observer_agrees_with_quadrature(law, width):
    trials, grid = cue_trials(), np.linspace(0.1, 4, 2001)
    belief = combined(trials["a"], trials["b"], grid[:, None], 1)
    logs = stats.norm.logpdf(trials["response"], belief.mean(), width or belief.std()).sum(1)
    density = np.exp(logs - logs.max()) * stats.lognorm.pdf(grid, 0.5)
    mean = integrate.trapezoid(grid * density) / integrate.trapezoid(density)
    fit = ppl.parse(CUES + FIT.format(law)).infer(trials, method="nuts", seed=1)
    assert_means(fit, {"sd": mean})


def test_the_mode_and_curvature_are_those_of_the_formula_derived_by_hand():
    fits = [
        ppl.parse(CUES + FIT.format(f"Normal({mean}, 0.5)")).infer(
            cue_trials(), method="laplace", seed=1
        )
        for mean in (f"expect({INQUIRY})", BY_HAND)
    ]
    assert_close(fits[0].mean("sd"), fits[1].mean("sd"), rtol=1e-4)
    assert_close(fits[0].sd("sd"), fits[1].sd("sd"), rtol=1e-3)


def test_evidence_as_a_factor_equals_the_model_written_out():
    program = "sd ~ LogNormal(0, 0.5)\nfactor evidence(cues(sd, 1) given a = 4, b = -1)"
    grid = np.linspace(0.02, 15, 1500)
    density = stats.lognorm.pdf(grid, 0.5) * [
        stats.multivariate_normal.pdf([4, -1], [1, 1], 4 + np.diag([sd**2, 1])) for sd in grid
    ]
    assert_means(ppl.parse(CUES + program).infer(seed=1), {"sd": grid @ density / density.sum()})


@pytest.mark.parametrize(
    ("body", "question", "words"),
    [
        ("culprit ~ Poisson(3)\nx ~ Normal(culprit, 1)", "culprit", "`culprit` is in the way"),
        (
            "culprit[1..3] ~ Cauchy(0, 1)\nx ~ Normal(sum(culprit), 1)",
            "culprit[1]",
            "`culprit` is in",
        ),
        ("s ~ Normal(outside, 1)\nx ~ Normal(s, 1)", "s", "`outside`"),
        ("s ~ Normal(0, 1)", "s", "`x`"),
        ("s ~ Bernoulli(0.5)\nx ~ Bernoulli(0 * s)", "s", "impossible"),
        ("s ~ Normal(0, 1)\nx ~ Normal(s, -1)", "s", "positive"),
        ("s ~ Normal(0, 1)\nx = 2 * s", "s", "`x`"),
        ("s ~ Normal(0, 1)\nx ~ Normal(s, 1)\nobserve x = 2", "s", "`x` is given twice"),
        ("s ~ Normal(expect(s in inner()), 1)\nx ~ Normal(s, 1)", "s", "`inner` calls itself"),
    ],
)
def test_an_observer_that_cannot_be_solved_says_why(body, question, words):
    indented = "".join(f"    {line}\n" for line in body.splitlines())
    program = (
        f"outside = 1\nmodel inner():\n{indented}y = expect({question} in inner() given x = 1)"
    )
    with pytest.raises(ppl.Error, match=words):
        ppl.parse(program).infer(query="y")


# Probabilities that round to 0 or 1

THREE_HYPOTHESES = inner("h ~ Categorical([0.2, 0.3, 0.5]); c ~ Normal(h, a)")


def log_odds(cue, holds, sd=1):
    logs = np.log([0.2, 0.3, 0.5]) + stats.norm.logpdf(cue, [1, 2, 3], sd)
    return special.logsumexp(logs[holds]) - special.logsumexp(logs[~holds])


@either_route
@pytest.mark.parametrize("cue", [0.5, 45, -45, 2000])
@pytest.mark.parametrize("event", ["h == 3", "h == 1", "h != 2", "h > 1"])
def test_the_log_odds_of_one_of_many_hypotheses(event, cue, route):
    program = THREE_HYPOTHESES + f"y = logit(expect({event} in m(1) given c = cue))"
    (odds,) = values_of(program, ["y"], route, cue=cue)
    assert_close(odds, log_odds(cue, eval(event, {"h": np.arange(1, 4)})))


@either_route
def test_the_log_odds_of_a_hypothesis_that_differs_by_trial(route):
    program = THREE_HYPOTHESES + "for k in 1..3: y[k] = logit(expect(h == k in m(1) given c = cue))"
    (odds,) = values_of(program, ["y"], route, cue=45)
    assert_close(odds, [log_odds(45, np.arange(3) == k) for k in range(3)])


@either_route
def test_the_log_odds_of_an_array_of_hypotheses_given_an_outer_unknown(route):
    program = THREE_HYPOTHESES + "y = logit(expect(h == (1..3) in m(1) given c = cue))"
    (odds,) = values_of(program, ["y"], route, cue=200)
    assert_close(odds, [log_odds(200, np.arange(3) == k) for k in range(3)])


@either_route
@pytest.mark.parametrize("cue", [0.5, 15, -25])
def test_the_log_odds_of_a_continuous_event_under_a_switch(cue, route):
    program = inner("h ~ Bernoulli(0.5); s ~ Normal(0, a + h); c ~ Normal(s, 1)")
    program += "y = logit(expect(s > 0 in m(1) given c = cue))"
    variances = np.array([1, 4])
    logs = stats.norm.logpdf(cue, 0, np.sqrt(variances + 1))
    z = cue * np.sqrt(variances / (variances + 1))
    above, below = (special.logsumexp(logs + special.log_ndtr(side)) for side in (z, -z))
    assert_close(values_of(program, ["y"], route, cue=cue)[0], above - below)


@either_route
def test_the_log_odds_of_an_interval(route):
    program = inner("s ~ Normal(0, a)") + "y = logit(expect(abs(s) < 12 in m(sd)))"
    assert_close(values_of(program, ["y"], route, sd=1)[0], -np.log(2 * special.ndtr(-12)))


def test_the_log_odds_of_an_array_of_hypotheses():
    program = THREE_HYPOTHESES + "y = logit(expect(h == (1..3) in m(1) given c = 45))"
    assert_close(answer(program), [log_odds(45, np.arange(3) == k) for k in range(3)])


def test_an_event_that_is_certain_on_some_trials_has_a_gradient():
    program = THREE_HYPOTHESES + (
        "data yes = [1, 1, 0, 0]\nsd ~ Gamma(9, 6)\n"
        "for k in 1..4: yes[k] ~ Bernoulli(expect(h >= k in m(sd) given c = 2.2))"
    )
    sd = np.linspace(0.1, 6, 2000)
    weights = [[0.2], [0.3], [0.5]] * stats.norm.pdf(2.2, [[1], [2], [3]], sd)
    p = weights / weights.sum(0)
    density = stats.gamma.pdf(sd, 9, scale=1 / 6) * (1 - p[0]) * (1 - p[2])
    posterior = ppl.parse(program).infer(method="nuts", seed=1)
    assert_means(posterior, {"sd": sd @ density / density.sum()})
