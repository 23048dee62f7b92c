"""What every peer script shares: its arguments, a stopwatch and its result."""

import json
import os
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

CHAINS, CORES = 4, 2


def median_seconds(action, times=5, budget=2):
    """The median time of up to `times` calls within `budget` seconds, and the last value."""
    spent = []
    while len(spent) < times and sum(spent) < budget:
        start = time.perf_counter()
        value = action()
        spent.append(time.perf_counter() - start)
    return statistics.median(spent), value


def seconds_per_call(action, batch=0.02):
    """For a call that is too quick to time alone. Its batches take about `batch` seconds."""
    once, _ = median_seconds(action)
    calls = range(1 + int(batch / once))
    seconds, values = median_seconds(lambda: [action() for _ in calls], times=9, budget=1)
    return seconds / len(calls), values[-1]


class Job:
    """One measurement, as described by the JSON argument that `Bench.peer` passes."""

    def __init__(self):
        spec = json.loads(sys.argv[1])
        self.name, self.path, self.scratch = spec["name"], Path(spec["path"]), Path(spec["scratch"])
        self.warmup = self.draws = spec["draws"]
        self.seed, self.monitor = spec["seed"], spec["monitor"]
        self.result = {}

    def data(self):
        raw = json.loads(self.path.read_text())
        return {k: np.array(v) if isinstance(v, list) else v for k, v in raw.items()}

    def start(self, data):
        """Starting values that keep the labels of states, components and topics in one order."""
        if "eta" in data:
            return dict(phi=data["eta"] / data["eta"].sum(1, keepdims=True))
        if "m0" not in data:
            return {}
        if self.name == "mixture":
            return dict(mu=data["m0"])
        K = data["K"]  # from mu alone, early warm-up can still swap two states
        sigma = 1.0 if self.name == "hmm20" else np.ones(K)
        return dict(mu=data["m0"], sigma=sigma, A=0.7 * np.eye(K) + 0.3 / K)

    @contextmanager
    def timed(self, phase):
        start, before = time.perf_counter(), os.times()
        yield
        self.result[f"{phase}_s"] = time.perf_counter() - start
        self.result[f"{phase}_children_cpu_s"] = sum(os.times()[2:4]) - sum(before[2:4])

    def finish(self, draws=None, **extra):
        """`draws` maps each monitored name to an array of shape (chain, draw, ...)."""
        if draws is not None:
            np.savez(self.scratch / "draws.npz", **{k: np.asarray(draws[k]) for k in self.monitor})
        (self.scratch / "result.json").write_text(json.dumps(self.result | extra))
