"""The `observers` section: learners beside filters written by hand, and recursion beside memo."""

import math
import statistics
from functools import partial

import numpy as np

import observer_data
import workloads
from bench import Failed, Skipped, installed
from tables import Table, flagged

SUBJECTS, TRIALS = 30, 400
LEARNERS = ["conjugate", "hidden_markov", "kalman"]
ALPHA = 1.1  # the rationality at which a recursion is evaluated

# Each has a size, a depth and a number of trials.
RECURSIONS = {
    "speaker-small": (3, 12, 100),
    "speaker-large": (100, 30, 2000),
    "level_k-small": (10, 4, 100),
    "level_k-large": (300, 20, 2000),
    "planning-small": (5, 10, 100),
    "planning-large": (20, 50, 2000),
}


def saved(bench, data):
    path = bench.folder() / "data.npz"
    np.savez(path, **data)
    return path


def largest_gap(first, second):
    """Between the means of two fits, in posterior standard deviations."""
    ours, theirs = first.json["variables"], second.json["variables"]
    return max(abs(ours[name]["mean"] - x["mean"]) / x["sd"] for name, x in theirs.items())


def learner(name, times, repeats, bench):
    rng, trials = np.random.default_rng(bench.seed), round(TRIALS * times * bench.scale)
    data = observer_data.learning_curves(getattr(observer_data, name), rng, SUBJECTS, trials)
    arguments = ["--data", saved(bench, data), "--json", "--seed"]
    runs = {name: [], f"{name}_by_hand": []}
    for seed in range(bench.seed, bench.seed + repeats):
        for form, done in runs.items():
            model = workloads.MODELS / "learners" / f"{form}.ppl"
            done.append(bench.ppl("run", model, *arguments, seed, limit=240))
    derived, by_hand = (statistics.median(run.seconds for run in done) for done in runs.values())
    converged = [all(run.status == 0 for run in done) for done in runs.values()]
    times = map(flagged, (derived, by_hand), converged)
    return [trials, *times, derived / by_hand, max(map(largest_gap, *runs.values()))]


def recursion(row, bench):
    if not installed("memo"):
        raise Skipped("memo is not installed")
    name, _ = row.split("-")
    size, depth, trials = RECURSIONS[row]
    data = getattr(observer_data, name)(np.random.default_rng(bench.seed), size, trials)
    path = saved(bench, data | dict(depth=depth))
    model = workloads.MODELS / "recursion" / f"{name}.ppl"

    answer = bench.typical("run", model, "--data", path, "--given", f"alpha={ALPHA}", "--json")
    answers = [bench.peer("memo", f"{name}/answer/{ALPHA}", path) for _ in range(3)]
    launch_s = statistics.median(each["process_s"] for each in answers)
    ours = bench.probe("value_and_gradient", model=model, data=path, at=math.log(ALPHA))
    theirs = bench.peer("memo", f"{name}/gradient/{ALPHA}", path)

    pairs = [(ours[key], theirs[key]) for key in ("value", "gradient")]
    pairs.append((answer.json["log_evidence"], answers[0]["value"]))
    if not all(math.isclose(*pair, rel_tol=1e-8) for pair in pairs):
        raise Failed(f"the two disagree: {pairs}")
    times = [
        (answer.seconds, launch_s),
        (ours["first_s"], theirs["first_s"]),
        (1e6 * ours["warm_s"], 1e6 * theirs["warm_s"]),
    ]
    return [cell for mine, peer in times for cell in (mine, peer, peer / mine)]


def observer_tables(options):
    return [
        Table(
            "learners",
            f"""One `ppl run` from launch to exit, with default settings and {SUBJECTS} subjects,
            compiled afresh. Times are medians over three seeds, but the long rows have one run. The
            ratio is above 1 where the filter written by hand is faster. The gap is the largest
            between the two fits' means, in posterior sd.""",
            ["Learner", "Trials", "`expect` (s)", "By hand (s)", "Ratio", "Gap"],
            {name: partial(learner, name, 1, 3) for name in LEARNERS}
            | {f"{name}-long": partial(learner, name, 10, 1) for name in LEARNERS},
        ),
        Table(
            "memo",
            """The answer is the log density of the choices and one rationality, from launch to
            exit, as the median of three runs. The first gradient is a value with its derivative,
            once the library is imported; it includes compiling. The warm gradient is a later call
            from Python, of ppl's kernel or of `jax.jit(jax.value_and_grad(...))`. A row has figures
            only if the values and the derivatives agree to eight digits.""",
            [
                "Model",
                *("Answer: ppl (s)", "memo (s)", "Ratio"),
                *("First gradient: ppl (s)", "memo (s)", "Ratio"),
                *("Warm gradient: ppl (µs)", "memo (µs)", "Ratio"),
            ],
            {row: partial(recursion, row) for row in RECURSIONS},
        ),
    ]
