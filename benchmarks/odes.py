"""The `odes` section: effective samples a CPU second through `ode`, beside Stan."""

import statistics
from functools import partial

import workloads
from bench import Skipped, installed
from racing import diagnose, verdict
from tables import Table

SEEDS = 5
COLUMNS = ["Workload", "ppl ESS/s: median", "Least", "Stan ESS/s", "Ratio", "Means agree"]


def fit(bench, model, data, monitor, seed):
    out = bench.folder() / "draws.npz"
    run = bench.probe("fit_in_cpu_time", model=model, data=data, seed=seed, out=out)
    found = diagnose(out, monitor)
    return found | dict(rate=found["ess"] / run["seconds"])


def stan_fit(bench, name, data):
    result = bench.peer("stan", name, data, bench.draws)
    found = diagnose(result["draws"], workloads.MONITOR[name])
    return found | dict(rate=found["ess"] / result["sample_children_cpu_s"])


def race(name, bench):
    if not installed("stan"):
        raise Skipped("Stan is not installed")
    model, data = bench.workload(name)
    monitor = workloads.MONITOR[name]
    fits = [fit(bench, model, data, monitor, bench.seed + i) for i in range(SEEDS)]
    theirs = stan_fit(bench, name, data)
    rates = [ours["rate"] for ours in fits]
    rate = statistics.median(rates)
    ratio = rate / theirs["rate"]
    return [rate, min(rates), theirs["rate"], ratio, verdict(fits, theirs)]


def ode_tables(options):
    method = f"""ESS/s is ArviZ's least bulk ESS over the parameters, divided by CPU seconds.
        ppl runs with default settings under {SEEDS} seeds, and its time is all of `infer` once the
        code is compiled. Stan runs four chains of 1,000 draws once, with `ode_rk45_tol` at the
        same relative tolerance, a dense metric and starting values near the truth; its time is
        that of the chains' processes. The ratio is that of ppl's median."""
    names = [generate.__name__ for generate in workloads.ODES]
    return [Table("odes", method, COLUMNS, {name: partial(race, name) for name in names})]
