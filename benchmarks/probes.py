"""Measurements inside one Python process: probes.py FUNCTION ARGUMENTS, both ways in JSON."""

import importlib
import json
import pkgutil
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import ppl

import workloads
from peers.job import median_seconds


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


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
