"""The `latency` section: how long a user waits for something small."""

import statistics
from functools import partial

from ppl.api.loading import gallery

import workloads
from racing import fit
from tables import Table, flagged

STARTS = {
    "help": "--help",
    "examples": "examples",
    "check": "check hmm",
    "exact": "run flu --given cough=true",
}
REFITS = dict(schools=1, dose=0.1, hmm=0.1)  # with their scales


def gallery_model(name, bench):
    run = bench.ppl("run", name, "--seed", bench.seed)
    return [flagged(run.seconds, run.status == 0), run.megabytes]


def start(arguments, bench):
    return [f"`ppl {arguments}`", 1000 * bench.typical(*arguments.split()).seconds]


def first_run(bench):
    run = bench.ppl("run", "hmm", "--seed", bench.seed, cache=bench.folder())
    return ["`ppl run hmm` with an empty cache, as after installing", 1000 * run.seconds]


def refit(name, bench):
    found = bench.probe("refit", name=name, scale=REFITS[name], seed=bench.seed)
    return [
        f"`infer` of `{name}` on new data in a warm process, outside sampling",
        1000 * found["seconds"],
    ]


def observer(bench):
    _, data = bench.workload("cue")
    fits = {"formula": [], "expect": []}
    for seed in range(bench.seed, bench.seed + 3):
        for form, runs in fits.items():
            runs.append(
                fit(bench, workloads.MODELS / f"cue_{form}.ppl", data, ["motor", "sv", "sh"], seed)
            )
    cells = []
    for key in ("infer_s", "process_s"):
        formula, expect = (statistics.median(run[key] for run in runs) for runs in fits.values())
        cells += [formula, expect, expect / formula]
    return cells


def latency_tables(options):
    starts = {name: partial(start, arguments) for name, arguments in STARTS.items()}
    refits = {f"refit-{name}": partial(refit, name) for name in REFITS}
    return [
        Table(
            "gallery",
            "One `ppl run NAME` from launch to exit, for a model that has never been compiled.",
            ["Model", "Time (s)", "Peak memory (MB)"],
            {f"run-{name}": partial(gallery_model, name) for name in gallery()},
        ),
        Table(
            "latency",
            """Commands are timed from launch to exit, as the median of three runs (one for the
            first run). A refit is the median over seven new data sets.""",
            ["Name", "Job", "Time (ms)"],
            starts | {"first-run": first_run} | refits,
        ),
        Table(
            "observer",
            """`cue_expect.ppl` leaves an observer's estimate to `expect`; `cue_formula.ppl` has
            the formula derived by hand. Each is fitted to the 6,000 trials of `cue`, with four
            chains of 1,000 draws; times are medians over three seeds.""",
            [
                "Model",
                "Inference: formula (s)",
                "`expect` (s)",
                "Ratio",
                "Process: formula (s)",
                "`expect` (s)",
                "Ratio",
            ],
            {"observer": observer},
        ),
    ]
