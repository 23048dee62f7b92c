"""The `methods` section: every method and command, on a small and a large input."""

from functools import partial

from ppl.inference.methods import METHODS

import workloads
from bench import Failed
from tables import Table, flagged

# A workload with its small and its large number of observations.
USUAL = ("dose", 100, 10_000)
SPECIAL = dict(
    exact=("known_hmm", 100, 100_000), rejection=("walk", 10, 1000), em=("mixture", 100, 10_000)
)
OBSERVATIONS = dict(dose=1000, known_hmm=1000, walk=1000, mixture=5000)  # at scale 1
LIMIT = 15
COMMANDS = {
    "simulate": "simulate {model} --data {data} -n 100 --seed {seed}",
    "explain": "explain {model} --data {data}",
    "check": "check {model} --data {data}",
    "graph": "graph {model}",
    "compare": "compare {model} {narrow} --data {data} --seed {seed}",
    "recover": "recover {model} --data {data} -n 20 --seed {seed}",
    "sweep": "run {model} --data {data} --sweep spread=1,2,3,4 --seed {seed}",
    "bugs": "run {bugs} --data {data} --seed {seed}",
    "convert": "convert {bugs} --data {data}",
    **{
        f"out-{suffix}": f"run {{model}} --data {{data}} --seed {{seed}} --out fit.{suffix}"
        for suffix in ("npz", "csv", "nc", "html")
    },
}
COMMAND_LINE_ONLY = {"convert"}


def both_ways(bench, arguments, probe, **inputs):
    """Seconds through the command line and through Python; a failure takes only its own cell."""
    try:
        run = bench.ppl(*arguments, limit=LIMIT)
    except Failed as failure:
        return [str(failure), None]
    shell = flagged(run.seconds, run.status == 0)
    try:
        return [
            shell,
            probe and bench.probe(probe, 2 * LIMIT, seed=bench.seed, **inputs)["seconds"],
        ]
    except Failed as failure:
        return [shell, str(failure)]


def method(name, bench):
    workload, *sizes = SPECIAL.get(name, USUAL)
    cells = [f"{workload}, {sizes[0]:,} and {sizes[1]:,}"]
    for size in sizes:
        model, data = bench.workload(workload, size / OBSERVATIONS[workload], suffix=".npz")
        arguments = ["run", model, "--data", data, "--method", name, "--seed", bench.seed]
        cells += both_ways(bench, arguments, "method", model=model, data=data, name=name)
    return cells


def command(name, bench):
    workload, *sizes = USUAL
    cells = []
    for size in sizes:
        model, data = bench.workload(workload, size / OBSERVATIONS[workload], suffix=".csv")
        narrow = model.with_name("narrow.ppl")
        narrow.write_text(model.read_text().replace("spread = 2", "spread = 0.1"))
        words = dict(
            model=model,
            narrow=narrow,
            data=data,
            seed=bench.seed,
            bugs=workloads.MODELS / "dose.bug",
        )
        arguments = [word.format(**words) for word in COMMANDS[name].split()]
        probe = None if name in COMMAND_LINE_ONLY else "command"
        cells += both_ways(bench, arguments, probe, model=model, data=data, name=name)
    return cells


def method_tables(options):
    times = ["Small: shell (s)", "Small: Python (s)", "Large: shell (s)", "Large: Python (s)"]
    return [
        Table(
            "methods",
            """Default settings, so each sampler runs until it converges. Shell is one whole
            `ppl run --method M`, with the model compiled afresh. Python is `infer` and its summary
            in a warm process: the median of up to five calls after a first one.""",
            ["Method", "Model and observations", *times],
            {name: partial(method, name) for name in METHODS},
        ),
        Table(
            "commands",
            f"""Timed in the same two ways, on `dose` with a CSV file of {USUAL[1]:,} and of
            {USUAL[2]:,} rows. `simulate` makes 100 data sets, `compare` ranks two models, `recover`
            refits 20 times, `sweep` fits four priors, `bugs` fits the model's BUGS form, and each
            `out` row fits and saves.""",
            ["Command", *times],
            {name: partial(command, name) for name in COMMANDS},
        ),
    ]
