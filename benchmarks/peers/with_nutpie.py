"""PyMC with nutpie (numba backend). blicket is discrete, so it uses PyMC's own samplers."""

import numpy as np
from job import CHAINS, CORES, Job

job = Job()
with job.timed("import"):
    import nutpie
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt


def schools(J, y, sigma):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("raw", shape=J))
    pm.Normal("y", theta, sigma, observed=y)


def cue(S, N, subject, visual, haptic, response):
    log_sv = pm.Normal("log_sv", pm.Normal("m_v"), pm.HalfNormal("t_v", 0.5), shape=S)
    log_sh = pm.Normal("log_sh", pm.Normal("m_h"), pm.HalfNormal("t_h", 0.5), shape=S)
    total = pt.exp(-2 * log_sv) + pt.exp(-2 * log_sh)
    w, spread = pt.exp(-2 * log_sv) / total, total**-0.5
    s = subject - 1
    pm.Normal("response", haptic + w[s] * (visual - haptic), spread[s], observed=response)


def hmm(K, T, x, m0):
    A = pm.Dirichlet("A", np.ones((K, K)))
    mu, sigma = pm.Normal("mu", m0, 1), pm.HalfNormal("sigma", 2, shape=K)
    emission = pt.exp(-0.5 * ((x[:, None] - mu) / sigma) ** 2) / sigma

    def step(row, belief, A):
        joint = belief * row
        return ((joint / joint.sum())[:, None] * A).sum(0)

    first = pt.ones(K) / K
    later = pytensor.scan(step, [emission[:-1]], [first], [A], return_updates=False)
    beliefs = pt.concatenate([first[None], later])
    pm.Potential("x", pt.log((beliefs * emission).sum(1)).sum())


def mixture(K, N, x, m0):
    w = pm.Dirichlet("w", np.ones(K))
    mu, sigma = pm.Normal("mu", m0, 1), pm.HalfNormal("sigma", 2, shape=K)
    pm.NormalMixture("x", w, mu, sigma=sigma, observed=x)


def logistic(N, D, X, y):
    alpha, beta = pm.Normal("alpha", 0, 2.5), pm.Normal("beta", 0, 2.5, shape=D)
    pm.Bernoulli("y", logit_p=alpha + pt.dot(X, beta), observed=y)


def multilevel(N, J, group, x, y):
    a = pm.Normal("a", pm.Normal("mu_a", 0, 10), pm.HalfNormal("sigma_a", 1), shape=J)
    pm.Normal("y", a[group - 1] + pm.Normal("b", 0, 10) * x, pm.HalfNormal("sigma", 1), observed=y)


def blicket(B, N, on, lit):
    strength, leak = pm.Beta("strength", 4, 1), pm.Beta("leak", 1, 9)
    is_blicket = pm.Bernoulli("blicket", pm.Beta("rate", 1, 1), shape=B)
    active = pt.dot(on.astype(float), is_blicket)
    pm.Bernoulli("lit", 1 - (1 - leak) * pt.exp(active * pt.log1p(-strength)), observed=lit)


def tracking(T, y):
    q, r = pm.HalfNormal("q", 1), pm.HalfNormal("r", 1)
    s = pm.GaussianRandomWalk("s", sigma=q, init_dist=pm.Normal.dist(0, 10), shape=T)
    pm.Normal("y", s, r, observed=y)


def prime():
    """Not a workload: compiled once so that the library's own cache is not empty."""
    scale, mix = pm.Gamma("scale", 2, 1), pm.Dirichlet("mix", np.ones(4))
    effect = pm.Normal("effect", pm.Normal("centre"), pm.HalfNormal("spread"), shape=4)
    design = np.linspace(-1, 1, 48).reshape(12, 4)
    mean = effect[np.arange(12) % 4] + pt.dot(design, mix)
    pm.StudentT("seen", nu=4, mu=mean, sigma=scale, observed=np.arange(12.0) / 6)
    pm.Poisson("counts", pt.exp(effect) * pm.Beta("share", 2, 2), observed=[1, 0, 2, 3])


data = {} if job.name == "prime" else job.data()
sizes = dict(draws=job.draws, tune=job.warmup, chains=CHAINS, cores=CORES)
with job.timed("compile"), pm.Model() as model:
    globals()[job.name](**data)
    if job.name == "blicket":
        steps = [
            pm.NUTS([model[v] for v in job.monitor]),
            pm.BinaryGibbsMetropolis([model["blicket"]]),
        ]
        for step in steps:
            step.step(model.initial_point())  # numba compiles at the first call
    else:
        start = job.start(data)
        compiled = nutpie.compile_pymc_model(
            model,
            backend="numba",
            initial_points=start or None,
            jitter_rvs={v for v in model.free_RVs if v.name not in start},
        )
with job.timed("sample"):
    if job.name == "blicket":
        trace = pm.sample(
            **sizes,
            step=steps,
            model=model,
            random_seed=job.seed,
            progressbar=False,
            compute_convergence_checks=False,
        )
    else:
        trace = nutpie.sample(
            compiled,
            **sizes,
            seed=job.seed,
            progress_bar=False,
            save_warmup=False,
            adaptation="diag",
        )
job.finish(trace["posterior"], version=f"nutpie {nutpie.__version__} with PyMC {pm.__version__}")
