"""The `exact` section: networks beside pyAgrum, and HMM recursions beside hmmlearn."""

import math
from functools import partial

from bench import Skipped, installed
from tables import Table

NETWORKS = ["alarm", "hepar2", "andes", "pigs"]
ROWS, STEPS = 20_000, 1_000_000


def agree(ours, theirs):
    # pyAgrum reads a network's tables in single precision.
    return "yes" if math.isclose(ours["checksum"], theirs["checksum"], rel_tol=1e-6) else "no"


def network(name, bench):
    folder = bench.options.networks
    if not (path := folder and next(folder.resolve().rglob(f"{name}.bif"), None)):
        raise Skipped(f"give --networks a folder that holds {name}.bif")
    if not installed("pyagrum"):
        raise Skipped("pyAgrum is not installed")
    rows = round(ROWS * bench.scale)
    theirs = bench.peer("pyagrum", name, path, rows)
    ours = bench.probe(
        "network", path=path, evidence=theirs["evidence"], rows=rows, seed=bench.seed
    )
    times = [1000 * side["marginals_s"] for side in (ours, theirs)]
    rates = [side["rows_per_s"] for side in (ours, theirs)]
    whole = bench.ppl("run", path).seconds
    return [*times, times[1] / times[0], agree(ours, theirs), *rates, rates[0] / rates[1], whole]


def recursion(name, states, bench):
    model, data = bench.workload("known_hmm", STEPS / 1000, suffix=".npz", states=states)
    ours = bench.probe("recursion", model=model, data=data, name=name)
    if not installed("hmmlearn"):
        return [ours["seconds"], "not installed"]
    theirs = bench.peer("hmmlearn", name, data)
    return [
        ours["seconds"],
        theirs["seconds"],
        theirs["seconds"] / ours["seconds"],
        agree(ours, theirs),
    ]


def exact_tables(options):
    marginals = ["Marginals: ppl (ms)", "pyAgrum (ms)", "Ratio", "Agree"]
    forward = ["Sampling: ppl (rows/s)", "pyAgrum (rows/s)", "Ratio"]
    return [
        Table(
            "networks",
            f"""Networks of the bnlearn repository, loaded in a warm process; medians of up to five
            calls. Marginals are those of every node, with every second leaf observed. ppl keeps
            its junction tree between calls; pyAgrum (LazyPropagation, one thread) gets the better
            of a new engine and a kept one. They agree when the sums of squared probabilities match
            to six digits. Sampling draws {ROWS:,} rows forward. The last column is a whole `ppl
            run NAME.bif`.""",
            ["Network", *marginals, *forward, "Process (s)"],
            {name: partial(network, name) for name in NETWORKS},
        ),
        Table(
            "recursions",
            """A million steps of `known_hmm.ppl` with 3 and 16 states, against hmmlearn's
            `scaling` implementation, in a warm process; medians of up to five calls. Both sides'
            times include the Gaussian densities, and ppl's includes binding the data. They agree
            when the log evidence, or a checksum of the path, matches to six digits.""",
            ["Recursion", "ppl (s)", "hmmlearn (s)", "Ratio", "Agree"],
            {
                f"{name}-{states}": partial(recursion, name, states)
                for name in ("forward-backward", "viterbi")
                for states in (3, 16)
            },
        ),
    ]
