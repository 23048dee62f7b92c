"""Measurements inside one Python process: probes.py FUNCTION ARGUMENTS, both ways in JSON."""

import importlib
import json
import pkgutil
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import ppl

import workloads
from peers.job import median_seconds, seconds_per_call


def prime():
    """Compile all that does not depend on a model: every routine, and the parser tables."""
    from ppl import routines
    from ppl.native.library import address_of

    for found in pkgutil.iter_modules(routines.__path__):
        module = importlib.import_module(f"ppl.routines.{found.name}")
        for function in vars(module).values():
            if hasattr(function, "exported"):
                address_of(function)
    unrelated = {
        "m.ppl": "a ~ Laplace(0, 1)",
        "m.bug": "model { a ~ ddexp(0, 1) }",
        "m.bif": "network n {} variable a { type discrete [2] {u, v}; }"
        "probability (a) { table 0.5, 0.5; }",
    }
    for name, text in unrelated.items():
        Path(name).write_text(text)
        ppl.load(name).check()
    return {}


def warm_seconds(action):
    """The time of a call once its code has been imported and compiled."""
    action()
    return median_seconds(action, times=5, budget=0.5)


def method(model, data, name, seed):
    model, data = ppl.load(model), dict(np.load(data))
    seconds, summary = warm_seconds(lambda: model.infer(data, method=name, seed=seed).to_dict())
    return dict(seconds=seconds, variables=len(summary["variables"]))


def command(model, data, name, seed):
    """The Python counterpart of a command of methods.py."""
    path, model = model, ppl.load(model)
    actions = {
        "simulate": lambda: model.simulate(data, n=100, seed=seed),
        "explain": lambda: model.explain(data),
        "check": lambda: model.check(data),
        "graph": lambda: ppl.load(path).diagram().to_dot(),
        "compare": lambda: ppl.compare(
            {"a": model, "b": ppl.load(Path(path).with_name("narrow.ppl"))}, data, seed=seed
        ),
        "recover": lambda: model.recover(data, datasets=20, seed=seed),
        "sweep": lambda: model.infer_each(data, sweep={"spread": [1, 2, 3, 4]}, seed=seed),
        "bugs": lambda: ppl.load(workloads.MODELS / "dose.bug").infer(data, seed=seed).to_dict(),
    }
    for suffix in ("npz", "csv", "nc", "html"):
        actions[f"out-{suffix}"] = lambda out=f"fit.{suffix}": model.infer(data, seed=seed).save(
            out
        )
    return dict(seconds=warm_seconds(actions[name])[0])


def refit(name, scale, seed):
    """The median time outside sampling, over new data sets of one size."""
    model, outside = ppl.load(workloads.MODELS / f"{name}.ppl"), []
    for number in range(8):
        data = workloads.generate(name, seed + number, scale)
        start = time.perf_counter()
        posterior = model.infer(data, seed=seed)
        outside.append(time.perf_counter() - start - posterior.seconds["infer"])
    return dict(seconds=statistics.median(outside[1:]))


def fit_in_cpu_time(model, data, seed, out):
    model = ppl.load(model)
    model.infer(data, seed=seed)  # which compiles all that this seed needs
    start = time.process_time()
    posterior = model.infer(data, seed=seed)
    seconds = time.process_time() - start
    posterior.save(out)
    return dict(seconds=seconds)


def forward_hmm(steps, seed):
    model, data = ppl.load(workloads.MODELS / "known_hmm.ppl"), workloads.generate("known_hmm")
    inputs = dict(A=data["A"], mu=data["mu"], T=steps)

    def draw():
        drawn = model.simulate(inputs, n=1000, seed=seed)
        return drawn["z"].size + drawn["x"].size

    seconds, values = warm_seconds(draw)
    return dict(seconds=seconds, values=values)


def read_and_bind(model, data):
    start = time.perf_counter()
    ppl.load(model).problem(data).bind()
    return dict(seconds=time.perf_counter() - start)


def network(path, evidence, rows, seed):
    model = ppl.load(path)
    marginals_s, posterior = warm_seconds(lambda: model.infer(given=evidence, method="exact"))
    forward_s, _ = warm_seconds(lambda: model.simulate(n=rows, seed=seed))
    found = posterior.to_dict()["variables"]
    free = [row["probabilities"] for name, row in found.items() if name not in evidence]
    checksum = sum(p**2 for probabilities in free for p in probabilities.values())
    return dict(marginals_s=marginals_s, rows_per_s=rows / forward_s, checksum=checksum)


def recursion(model, data, name):
    model, data = ppl.load(model), dict(np.load(data))
    if name == "viterbi":
        seconds, best = warm_seconds(lambda: model.most_probable_path(data))
        path = np.ravel(best["z"])
        return dict(seconds=seconds, checksum=float(path @ np.arange(len(path))))
    seconds, posterior = warm_seconds(lambda: model.infer(data, method="exact"))
    return dict(seconds=seconds, checksum=posterior.log_evidence)


def compiled_density(text, data):
    """The kernel that a sampler calls, a chain for it, and the cells of its coordinates."""
    from ppl.native.kernel import Kernel
    from ppl.native.library import Chain
    from ppl.plan.planner import plan_chain

    plan = plan_chain(ppl.parse(text).problem(data).bind().bound.branch())
    kernel = Kernel(plan.density(), plan.full.cells.mask([plan.coordinates]))
    return kernel, Chain(plan.full.cells.state(), np.random.SeedSequence(1)), plan.coordinates


def gradient_kernel(text, data):
    kernel, chain, _ = compiled_density(text, data)
    return partial(kernel, chain)


def value_and_gradient(model, data, at):
    """Of the log density of a model with one unknown, on the sampler's scale."""
    start = time.perf_counter()
    kernel, chain, (cell,) = compiled_density(Path(model).read_text(), dict(np.load(data)))

    def call():
        chain.state[cell] = at
        return kernel(chain), chain.adjoint[cell]

    call()
    first_s = time.perf_counter() - start
    warm_s, (value, gradient) = seconds_per_call(call)
    return dict(first_s=first_s, warm_s=warm_s, value=value, gradient=gradient)


def product_gradient(n):
    from scipy.linalg.blas import dgemm

    text = "data Y[n, n]\nA[1..n, 1..n] ~ Flat()\nB[1..n, 1..n] ~ Flat()\nY ~ Normal(A @ B, 1)"
    a = np.asfortranarray(np.random.default_rng(1).normal(size=(n, n)))
    c = np.zeros_like(a)
    seconds, _ = warm_seconds(gradient_kernel(text, dict(Y=a)))
    reference, _ = warm_seconds(lambda: [dgemm(1, a, a, 1, c, overwrite_c=True) for _ in range(3)])
    return dict(seconds=seconds, reference=reference)


GAUSSIAN_PROCESS = """
data x[N], y[N]
length ~ LogNormal(0, 1)
noise ~ LogNormal(0, 1)
K = [[exp(-((x[i] - x[j]) / length) ^ 2) + noise * (i == j) for j in 1..N] for i in 1..N]
y ~ MvNormal(zeros(N), K)
"""


def process_gradient(n):
    from scipy.linalg.lapack import dpotrf, dpotri

    x = np.linspace(0, 10, n)
    cov = np.asfortranarray(np.exp(-(np.subtract.outer(x, x) ** 2)) + np.eye(n))
    seconds, _ = warm_seconds(gradient_kernel(GAUSSIAN_PROCESS, dict(x=x, y=np.sin(x))))
    reference, _ = warm_seconds(lambda: dpotri(dpotrf(cov, clean=False)[0], overwrite_c=True))
    return dict(seconds=seconds, reference=reference)


VALUE_ITERATION = {
    "for": """
W[1] = R
for k in 2..50:
    for s in 1..S: W[k, s] = R[s] + discount * max(P[s, a] @ W[k - 1] for a in 1..A)
V = W[50]
""",
    "fixed_point": """
def backup(v, P, R, discount) = [R[s] + discount * max(P[s] @ v) for s in 1..size(v)]
V = fixed_point(backup, zeros(S), P, R, discount)
""",
}
CHOICES = """
data P[S, A, S], R[S], at[N], chose[N]
discount ~ Uniform(0, 0.9)
for i in 1..N: chose[i] ~ Categorical(softmax(P[at[i]] @ V))
"""


def value_iteration(form, states):
    rng = np.random.default_rng(1)
    data = dict(P=rng.dirichlet(np.ones(states), (states, 4)), R=rng.normal(size=states))
    data |= dict(at=rng.integers(1, states + 1, 200), chose=rng.integers(1, 5, 200))
    unrelated = "def f(x, a) = a + cos(x) / 2\na ~ Normal(0, 1)\nfactor fixed_point(f, 0, a)"
    gradient_kernel(unrelated, {})  # which imports all that is needed
    start = time.perf_counter()
    gradient_kernel(CHOICES + VALUE_ITERATION[form], data)
    return dict(seconds=time.perf_counter() - start)


def data_work(name, rows):
    rng = np.random.default_rng(1)
    x, g = rng.normal(size=rows), rng.permutation(rows) // 20 + 1
    X, b = rng.normal(size=(rows, 20)), rng.normal(size=20)
    jobs = {
        "group-means": (
            dict(x=x, g=g),
            "for j in 1..max(g): r[j] = mean(x[i] for i in 1..size(x) if g[i] == j)",
            lambda: np.bincount(g, x)[1:] / np.bincount(g)[1:],
        ),
        "running-mean": (
            dict(x=x),
            "for t in 1..size(x): r[t] = mean(x[1..t])",
            lambda: np.cumsum(x) / np.arange(1, rows + 1),
        ),
        "prefix-sum": (
            dict(x=x),
            "for t in 1..size(x): r[t] = sum(x[i] for i in 1..size(x) if i < t)",
            lambda: np.cumsum(x) - x,
        ),
        "suffix-sum": (
            dict(x=x),
            "for t in 1..size(x): r[t] = sum(x[t..size(x)])",
            lambda: np.cumsum(x[::-1])[::-1],
        ),
        "window-sum": (
            dict(x=x),
            "for t in 1..size(x): r[t] = sum(x[max(1, t - 99)..t])",
            lambda: (totals := np.cumsum(x)) - np.append(np.zeros(100), totals[:-100]),
        ),
        "design-matrix": (dict(X=X, b=b), "r = X @ b", lambda: X @ b),
    }
    data, text, by_numpy = jobs[name]
    model = ppl.parse(f"data {', '.join(data)}\n{text}")
    seconds, binder = warm_seconds(lambda: model.problem(data).bind())
    reference, values = warm_seconds(by_numpy)
    assert np.allclose(binder.bound.variables["r"].known, values)
    return dict(seconds=seconds, reference=reference, text=text.partition(" = ")[2])


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
