"""The `loops` section: large arrays, and work that data alone fix."""

from functools import partial

import numpy as np

import workloads
from tables import Table, flagged

REGRESSIONS = {"tall": (1_000_000, 20), "wide": (50_000, 200)}
DATA_WORK = [
    "group-means",
    "running-mean",
    "prefix-sum",
    "suffix-sum",
    "window-sum",
    "design-matrix",
]


def regression(rows, columns, bench):
    rng = np.random.default_rng(bench.seed)
    rows = round(rows * bench.scale)
    X = rng.normal(size=(rows, columns))
    y = rng.binomial(1, workloads.sigmoid(X @ rng.normal(0, columns**-0.5, columns)))
    data = bench.folder() / "data.npz"
    np.savez(data, X=X, y=y)
    model = workloads.MODELS / "logistic.ppl"
    run = bench.ppl("run", model, "--data", data, "--seed", bench.seed, "--json")
    seconds = run.json["seconds"]
    sampling = flagged(seconds["infer"], run.status == 0)
    size = (X.nbytes + y.nbytes) / 2**20
    return [f"{rows:,} x {columns}", size, run.megabytes, seconds["compile"], sampling]


def product(bench):
    found = bench.probe("product_gradient", n=500)
    job = "A gradient through a product of two unknown 500 x 500 matrices; three calls of dgemm"
    return [job, found["seconds"], found["reference"], found["seconds"] / found["reference"]]


def gaussian_process(n, bench):
    found = bench.probe("process_gradient", n=n)
    job = f"A gradient of a Gaussian process on {n:,} points; dpotrf and dpotri"
    return [job, found["seconds"], found["reference"], found["seconds"] / found["reference"]]


def value_iteration(form, bench):
    large, small = (
        bench.probe("value_iteration", form=form, states=states)["seconds"] for states in (400, 40)
    )
    job = f"Bind, plan and compile dense value iteration by `{form}` on 400 states; the same on 40"
    return [job, large, small, large / small]


def data_work(name, bench):
    found = bench.probe("data_work", name=name, rows=round(1_000_000 * bench.scale))
    job = f"Bind `{found['text']}`; NumPy"
    return [job, found["seconds"], found["reference"], found["seconds"] / found["reference"]]


def loop_tables(options):
    return [
        Table(
            "regressions",
            """One `ppl run` of a logistic regression with default settings, from an `.npz` file,
            compiled afresh. Memory is the process's peak resident size.""",
            ["Name", "Size", "Data (MB)", "Peak (MB)", "Bind and compile (s)", "Sampling (s)"],
            {name: partial(regression, *shape) for name, shape in REGRESSIONS.items()},
        ),
        Table(
            "loops",
            """Each job in a warm process, beside a reference. The work on data has a million rows,
            and its times include copying and checking the inputs.""",
            ["Name", "Job; reference", "Time (s)", "Reference (s)", "Ratio"],
            {
                "product": product,
                **{f"process-{n}": partial(gaussian_process, n) for n in (100, 300, 1000)},
                "sweeps": partial(value_iteration, "for"),
                "fixed-point": partial(value_iteration, "fixed_point"),
                **{name: partial(data_work, name) for name in DATA_WORK},
            },
        ),
    ]
