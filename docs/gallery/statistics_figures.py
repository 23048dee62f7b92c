"""Figures for the statistical models and the samplers. Each is named for its model."""

from __future__ import annotations

import numpy as np
from drawing import COLOURS, bars, fit, legend, observed, panel, sweep
from matplotlib.figure import Figure
from scipy import special, stats

import ppl
from ppl.results.canvas import BLUE, GREY, INK, ORANGE, panels


def coin(figure: Figure) -> None:
    tosses, bias = observed(fit("coin"), "toss").astype(int), np.linspace(0, 1, 200)
    for n, axes in enumerate(panels(figure, 8, 4, width=1.8, height=1.4)):
        post = fit("coin", {"toss": tosses[:n]})
        mean, variance = post.mean("bias"), post.sd("bias") ** 2
        count = mean * (1 - mean) / variance - 1  # a + b of the Beta with these moments
        density = stats.beta.pdf(bias[1:-1], mean * count, (1 - mean) * count)
        axes.fill_between(bias[1:-1], density, color=BLUE)
        seen = "".join("TH"[toss] for toss in tosses[:n]) or "prior"
        axes.set_title(f"{seen}: {mean:.2f}", fontsize=9)
        axes.set(ylim=(0, 4), yticks=[], xticks=[0, 0.5, 1])
    figure.supxlabel("bias", fontsize=10)


def fair_coin(figure: Figure) -> None:
    axes = panel(figure, xlabel="heads in seven tosses", ylabel="P(fair)", ylim=(0, 1))
    tosses = [[1] * heads + [0] * (7 - heads) for heads in range(8)]
    bars(axes, list("01234567"), {"": sweep("fair_coin", "toss", tosses, "fair")})
    axes.axhline(0.5, color=GREY, linestyle=":", zorder=0)


def flu(figure: Figure) -> None:
    posts = fit("flu"), fit("flu", given={"cough": True}), fit("flu", do={"cough": True})
    groups = ["no evidence", "cough seen", "cough caused"]
    axes = panel(figure, ylabel="P(flu)", ylim=(0, 0.35))
    bars(axes, groups, {"": [post.mean("flu") for post in posts]})


def hmm(figure: Figure) -> None:
    truth = {"mu": [-2, 0, 2.5], "sigma": [0.8, 0.6, 1], "A": 0.04 + 0.88 * np.eye(3)}
    made = ppl.example("hmm").simulate({"T": 300}, do=truth, query=["x", "z"], seed=2)
    post, steps = fit("hmm", {"x": made["x"]}), np.arange(1, 301)
    path = fit("hmm", {"x": made["x"]}, method="map").mean("z")
    series, smoothed, decoded = panels(figure, 3, 1, width=7.2, height=1.5)
    series.scatter(steps, made["x"], 6, [COLOURS[state - 1] for state in made["z"]])
    series.hlines(post.mean("mu"), 1, 300, COLOURS[:3], linewidth=1)
    series.set_title("simulated series by true state, and the levels learnt", fontsize=10)
    chances = [(post["z"] == state).mean((0, 1)) for state in (1, 2, 3)]
    smoothed.stackplot(steps, chances, colors=COLOURS, step="mid")
    smoothed.set_title("smoothed: the probability of each state", fontsize=10)
    decoded.step(steps, made["z"], color=GREY, linewidth=4, where="mid")
    decoded.step(steps, path, color=INK, linewidth=1, where="mid")
    right = np.mean(path == made["z"])
    decoded.set_title(f"decoded (black) over the truth (grey): {right:.0%} right", fontsize=10)
    decoded.set(yticks=[1, 2, 3], xlabel="step")


def hmm_known(figure: Figure) -> None:
    post, steps = fit("hmm_known"), np.arange(1, 11)
    prefixes = [observed(post, "x")[:t] for t in steps]
    filtered = [fit("hmm_known", {"x": x}).mean("z")[-1] - 1 for x in prefixes]
    axes = panel(figure, xlabel="step", ylabel="P(state 2)", xticks=steps)
    axes.bar(
        steps, fit("hmm_known", method="map").mean("z") - 1, 1, color="#e4e7ea", label="best path"
    )
    axes.plot(steps, filtered, "o-", color=ORANGE, label="filtered")
    axes.plot(steps, post.mean("z") - 1, "o-", color=BLUE, label="smoothed")
    legend(axes)


def earthquakes(figure: Figure) -> None:
    post, axes = fit("earthquakes"), panel(figure, xlabel="year", ylabel="earthquakes")
    counts = observed(post, "count")
    years = np.arange(1, len(counts) + 1)
    axes.plot(years, counts, ".", color=GREY)
    rates = np.take_along_axis(post["rate"], post["state"] - 1, 2)
    axes.plot(years, rates.mean((0, 1)), color=BLUE)


def kalman(figure: Figure) -> None:
    post, axes = fit("kalman"), panel(figure, xlabel="step", ylabel="position")
    mean, margin, seen = post.mean("position"), 1.645 * post.sd("position"), observed(post, "seen")
    steps = np.arange(1, len(mean) + 1)
    axes.fill_between(steps, mean - margin, mean + margin, color=BLUE, alpha=0.25, linewidth=0)
    axes.plot(steps, mean, color=BLUE)
    axes.plot(steps[: len(seen)], seen, ".", color=INK)


def epidemic(figure: Figure) -> None:
    post, axes = (
        fit("epidemic", query=["expected", "day"]),
        panel(figure, xlabel="day", ylabel="ill"),
    )
    day, band = post.mean("day"), np.quantile(post["expected"], [0.05, 0.95], (0, 1))
    axes.fill_between(day, *band, color=BLUE, alpha=0.25, linewidth=0)
    axes.plot(day, post.mean("expected"), color=BLUE)
    axes.plot(day, observed(post, "ill"), ".", color=INK)


def mixture(figure: Figure) -> None:
    post, y = fit("mixture"), np.linspace(-7, 9, 300)
    axes = panel(figure, xlabel="y", ylabel="density")
    axes.hist(observed(post, "y"), 30, density=True, color=GREY)
    for colour, weight, *shape in zip(COLOURS, *map(post.mean, ("weight", "centre", "spread"))):
        axes.plot(y, weight * stats.norm.pdf(y, *shape), color=colour)


def hierarchical_regression(figure: Figure) -> None:
    post = fit("hierarchical_regression")
    times = observed(post, "time").reshape(len(post.mean("slope")), -1)
    alone = np.polyfit(np.arange(times.shape[1]), times.T, 1)[0]
    axes = panel(figure, xlabel="slope (ms a day)", ylim=(-0.3, 1.3))
    axes.plot([alone, post.mean("slope")], [1, 0], "o-", color=BLUE, linewidth=1)
    axes.axvline(post.mean("mean_slope"), color=GREY, linestyle=":")
    axes.set_yticks([1, 0], ["each alone", "hierarchical"])


def sampling_transforms(figure: Figure) -> None:
    post = fit("sampling_transforms", draws=400_000)
    *histograms, error = panels(figure, 3, 3, width=2.5, height=2.1)
    laws = {"waiting": stats.expon(scale=0.5), "moved": stats.norm(1, 2)}
    for axes, (name, law) in zip(histograms, laws.items()):
        edges = np.linspace(law.ppf(0.001), law.ppf(0.999), 40)
        axes.hist(post[name].ravel(), edges.tolist(), density=True, color=BLUE)
        axes.plot(edges, law.pdf(edges), color=INK)
        axes.set_xlabel(name)
    sizes, draws = np.array([4, 16, 100, 400, 2000, 10_000]), post["waiting"].ravel()
    misses = [draws.reshape(-1, size).mean(1) - 0.5 for size in sizes]
    error.loglog(sizes, 0.5 / np.sqrt(sizes), color=INK)
    error.loglog(sizes, [np.sqrt(np.mean(miss**2)) for miss in misses], "o", color=BLUE)
    error.set(xlabel="draws, S", ylabel="error of the mean")


def sampling_rejection(figure: Figure) -> None:
    kept, collapse = panels(figure, 2, 2, width=3.2, height=2.4)
    points = fit("sampling_rejection", method="rejection", draws=1000, query="x")["x"]
    kept.plot(*points.reshape(-1, 2).T, ".", color=BLUE, markersize=2)
    kept.plot([-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1], color=INK)
    kept.set(aspect="equal", xlabel="accepted draws")
    sizes = np.arange(2, 13)
    posts = [fit("sampling_rejection", {"D": d}, method="rejection", draws=1000) for d in sizes]
    collapse.semilogy(sizes, (np.pi / 4) ** (sizes / 2) / special.gamma(sizes / 2 + 1), color=INK)
    collapse.semilogy(sizes, [post.details["acceptance_rate"] for post in posts], "o", color=BLUE)
    collapse.set(xlabel="dimensions", ylabel="share accepted", xticks=sizes[::2])


def sampling_chains(figure: Figure) -> None:
    *walks, weighted, burning, thinning = panels(figure, 7, 4, width=2.1, height=2.1)
    cloud = fit("sampling_chains")
    for axes, method in zip(walks, ("metropolis", "gibbs", "slice", "nuts")):
        post = fit("sampling_chains", method=method, off="integrate", draws=2000)
        axes.plot(cloud["a"].ravel(), cloud["b"].ravel(), ".", color="#d5d9dd", markersize=2)
        axes.plot(
            post["a"][0, :60], post["b"][0, :60], ".-", color=BLUE, linewidth=0.5, markersize=3
        )
        axes.set_title(f"{method}: ESS {post.summary()['a']['ess'] / 8000:.0%}", fontsize=10)
        axes.set(xlabel="a", ylabel="b", xlim=(-2, 4), ylim=(-2, 4))
    prior = ppl.example("sampling_chains").simulate(n=500, seed=1)
    weights = stats.norm.pdf(2, prior["a"] + prior["b"], 0.2)
    weighted.scatter(prior["a"], prior["b"], 1, GREY)
    weighted.scatter(prior["a"], prior["b"], 15 * weights, BLUE, linewidths=0)
    weighted.set_title("importance weights", fontsize=10)
    weighted.set(xlabel="a", ylabel="b")
    far = {"a": 10, "b": -8}
    cold = fit("sampling_chains", method="slice", off="integrate", warmup=0, draws=200, init=far)
    burning.plot(cold["a"].T, linewidth=0.6)
    burning.set_title("burn-in from afar", fontsize=10)
    burning.set(xlabel="step", ylabel="a")
    for thin, colour in zip((1, 10), COLOURS):
        chain = fit("sampling_chains", method="slice", off="integrate", thin=thin, draws=5000)["a"][
            0
        ]
        lagged = [np.corrcoef(chain[lag:], chain[: len(chain) - lag])[0, 1] for lag in range(30)]
        thinning.plot(lagged, color=colour, label=f"thin {thin}")
    thinning.set_title("thinning", fontsize=10)
    thinning.set(xlabel="lag", ylabel="autocorrelation")
    thinning.legend(frameon=False, fontsize=8)
