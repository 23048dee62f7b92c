"""The `growth` section: time and memory as the data grow."""

from functools import partial

import numpy as np

import workloads
from tables import Table, figure, flagged

WORKLOADS = ["cue", "hmm", "logistic", "multilevel", "tracking", "sequences"]
MILLION = 1_000_000


def tenfold(name, bench):
    found = []
    for scale in (1, 10):
        model, data = bench.workload(name, scale, suffix=".npz")
        run = bench.ppl(
            "run", model, "--data", data, "--draws", bench.draws, "--seed", bench.seed, "--json"
        )
        seconds = run.json["seconds"]
        found.append(
            [seconds["compile"], flagged(seconds["infer"], run.status == 0), run.megabytes]
        )
    return [cell for pair in zip(*found) for cell in pair]


def forward(bench):
    found = bench.probe("forward_hmm", steps=round(5000 * bench.scale), seed=bench.seed)
    rate = figure(found["values"] / found["seconds"] / MILLION)
    job = (
        f"`simulate` 1,000 series of 5,000 steps in a warm process: {rate} million values a second"
    )
    return [job, found["seconds"], found["megabytes"]]


def long_hmm(bench):
    model, data = bench.workload("hmm", MILLION / 5000, suffix=".npz")
    run = bench.ppl("run", model, "--data", data, "--seed", bench.seed)
    job = "`ppl run`: learn the parameters of `hmm` from a million steps, to convergence"
    return [job, flagged(run.seconds, run.status == 0), run.megabytes]


def long_table(bench):
    model, data = bench.workload("dose", MILLION / 1000, suffix=".csv")
    found = bench.probe("read_and_bind", model=model, data=data)
    return [
        "Read a CSV file of a million rows and bind `dose` to it, imports included",
        found["seconds"],
        found["megabytes"],
    ]


def many_fits(bench):
    subjects = max(2, round(200 * bench.scale))
    columns = workloads.generate("dose", bench.seed, subjects * 50 / 1000)
    data = bench.folder() / "trials.csv"
    workloads.save(columns | dict(subject=np.repeat(np.arange(subjects) + 1, 50)), data)
    run = bench.ppl(
        "run",
        workloads.MODELS / "dose.ppl",
        "--data",
        data,
        "--by",
        "subject",
        "--seed",
        bench.seed,
    )
    return [
        "`ppl run --by`: fit `dose` to 200 subjects of 50 trials",
        flagged(run.seconds, run.status == 0),
        run.megabytes,
    ]


def growth_tables(options):
    measures = ["Bind and compile (s)", "Sampling (s)", "Peak memory (MB)"]
    return [
        Table(
            "growth",
            """One `ppl run` of four chains and 1,000 draws, at the usual number of observations and
            at ten times that, with the model compiled afresh. The times are those that `--json`
            reports; memory is the process's peak resident size.""",
            ["Workload", *(title for measure in measures for title in (measure, "at 10x"))],
            {name: partial(tenfold, name) for name in WORKLOADS},
        ),
        Table(
            "large",
            "One process each. Times of `ppl` commands run from launch to exit.",
            ["Name", "Job", "Time (s)", "Peak memory (MB)"],
            {
                "forward": forward,
                "long-hmm": long_hmm,
                "long-table": long_table,
                "many-fits": many_fits,
            },
        ),
    ]
