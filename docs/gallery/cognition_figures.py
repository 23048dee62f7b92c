"""Figures for the models of perception and reasoning. Each is named for its model."""

from __future__ import annotations

import numpy as np
from drawing import COLOURS, bars, fit, legend, observed, panel, sweep
from matplotlib.figure import Figure
from scipy import stats

import ppl
from ppl.results.canvas import BLUE, GREY, INK, ORANGE, panels

ALONE_A, ALONE_B, BOTH = [1, 0], [0, 1], [1, 1]
EXPERIMENTS = {
    "one cause\nA+ B- AB+ AB+": ([ALONE_A, ALONE_B, BOTH, BOTH], [1, 0, 1, 1]),
    "two causes\nA+ A+ A+ B- B+ B+": (3 * [ALONE_A] + 3 * [ALONE_B], [1, 1, 1, 0, 1, 1]),
    "backward blocking\nAB+ A+": ([BOTH, ALONE_A], [1, 1]),
}


def cue_integration(figure: Figure) -> None:
    axes, height = panel(figure, xlabel="height (mm)", ylabel="density"), np.linspace(42, 65, 300)
    cues = {"sight alone": {"sd_felt": 1e6}, "touch alone": {"sd_seen": 1e6}, "both": {}}
    for colour, (label, data) in zip((BLUE, ORANGE, INK), cues.items()):
        post = fit("cue_integration", data)
        density = stats.norm.pdf(height, post.mean("height"), post.sd("height"))
        axes.plot(height, density, color=colour, label=label)
    legend(axes)


def _reaching_errors(figure: Figure, slopes: np.ndarray) -> None:
    reaches = observed(fit("reaching_full"), "reach").reshape(3, -1)
    shift, blurs = np.linspace(0, 2, reaches.shape[1]), ("slight", "medium", "heavy")
    for axes, blur, reach, slope in zip(panels(figure, 3, 3, 2.4, 2), blurs, reaches, slopes):
        axes.plot(shift, shift - reach, ".", color=GREY)
        axes.plot(shift, slope * (shift - 1), color=BLUE)
        axes.set_title(f"{blur} blur: slope {slope:.2f}", fontsize=10)
        axes.set(xlabel="shift (cm)", ylim=(-1.3, 1.3))
    figure.supylabel("error (cm)", fontsize=10)


def reaching_bayes(figure: Figure) -> None:
    _reaching_errors(figure, fit("reaching_bayes").mean("slope"))


def reaching_full(figure: Figure) -> None:
    _reaching_errors(figure, np.zeros(3))


def reaching_mapping(figure: Figure) -> None:
    makers = {"bayes": {}, "full": {}, "mapping": {"slope": 0.5}}
    table, shifts = [], {"shift": np.linspace(0, 2, 100)}
    for maker, fixed in makers.items():
        made = ppl.example(f"reaching_{maker}").simulate(
            shifts, do={"motor": 0.1, **fixed}, query="reach", seed=1
        )
        data = shifts | {"reach": made["reach"]}
        logs = [fit(f"reaching_{name}", data, method="importance").log_evidence for name in makers]
        table.append(np.array(logs) - np.array(logs).max())
    axes = panel(figure, ylabel="log evidence, less the best")
    heights = {f"fitted: {name}": column for name, column in zip(makers, np.transpose(table))}
    bars(axes, [f"made by {name}" for name in makers], heights)
    axes.use_sticky_edges = False
    axes.margins(y=0.12)
    legend(axes)


def one_or_two(figure: Figure) -> None:
    heard, (belief, pull) = np.linspace(-40, 40, 41), panels(figure, 2, 2, 3.4, 2.3)
    belief.plot(heard, sweep("one_or_two", "heard", heard, "common"), color=BLUE)
    belief.set(xlabel="heard (degrees)", ylabel="P(one source)", ylim=(0, 0.45))
    unseen = [fit("one_or_two", {"heard": x}, do={"common": False}).mean("beep") for x in heard]
    pull.plot(heard, sweep("one_or_two", "heard", heard, "beep") - unseen, color=BLUE)
    pull.set(xlabel="heard (degrees)", ylabel="pull of the flash (degrees)")


def same_source(figure: Figure) -> None:
    post, disparities = fit("same_source"), [0, 5, 10, 15, 25]
    axes = panel(figure, xlabel="disparity (degrees)", ylabel='P("same")', ylim=(-0.03, 1.03))
    fitted = {name: post.mean(name) for name in ("noise", "p_common")}
    made = ppl.example("same_source").simulate(do=fitted, query="same", n=500, seed=1)["same"]
    shape = (len(fitted["noise"]), len(disparities), -1)
    said, predicted = observed(post, "same").reshape(shape), made.mean(0).reshape(shape)
    for s, colour in zip(range(len(said)), COLOURS):
        axes.plot(disparities, said[s].mean(1), "o", color=colour)
        axes.plot(disparities, predicted[s].mean(1), color=colour, label=f"subject {s + 1}")
    legend(axes)


def interval_timing(figure: Figure) -> None:
    post, shown = fit("interval_timing"), np.linspace(600, 1000, 5)
    fitted = {name: post.mean(name) for name in ("weber", "motor")}
    made = ppl.example("interval_timing").simulate(do=fitted, query="produced", n=500, seed=1)
    axes = panel(figure, xlabel="shown (ms)", ylabel="produced (ms)")
    axes.plot(shown, shown, ":", color=GREY)
    axes.plot(shown, observed(post, "produced").reshape(5, -1), "o", color=GREY)
    axes.plot(shown, made["produced"].mean(0).reshape(5, -1).mean(1), color=BLUE)


def light_from_above(figure: Figure) -> None:
    angles = np.arange(-180, 181, 15)
    axes = panel(figure, xlabel="bright side (degrees from the top)", ylabel="P(bump)")
    axes.plot(angles, sweep("light_from_above", "bright_side", angles, "convex"), "o-", color=BLUE)
    axes.axvline(-26, color=GREY, linestyle=":")
    axes.set_xticks(angles[::6])


def q_learning(figure: Figure) -> None:
    post, first = fit("q_learning", query="Q"), slice(60)
    choice, reward = observed(post, "choice")[first], observed(post, "reward")[first]
    axes, trials = panel(figure, xlabel="trial", ylabel="value"), np.arange(1, 61)
    for arm, colour in zip((1, 2), COLOURS):
        axes.plot(trials, post.mean("Q")[first, arm - 1], color=colour, label=f"arm {arm}")
        chosen = choice == arm
        fills = np.where(reward[chosen], colour, "white")
        axes.scatter(trials[chosen], choice[chosen] - 1, 10, fills, edgecolors=colour)
    legend(axes)


def drift_diffusion(figure: Figure) -> None:
    post = fit("drift_diffusion")
    axes = panel(figure, xlabel="drift", ylabel="boundary")
    drift, boundary = post.mean("drift"), post.mean("boundary")
    axes.errorbar(drift, boundary, post.sd("boundary"), post.sd("drift"), "o", color=BLUE, lw=0.8)
    for subject, place in enumerate(zip(drift, boundary), 1):
        axes.annotate(str(subject), place, xytext=(4, 4), textcoords="offset points")


def reversal_learning(figure: Figure) -> None:
    post = fit("reversal_learning", query=["belief", "won"])
    left, won = observed(post, "left"), post.mean("won")
    axes = panel(figure, xlabel="trial", ylabel="P(left is good)")
    trials = np.arange(1, len(left) + 1)
    axes.plot(trials, post.mean("belief"), color=BLUE)
    axes.scatter(trials, left, 10, np.where(won, INK, "white"), edgecolors=INK, linewidths=0.5)


def kalman_bandit(figure: Figure) -> None:
    post = fit("kalman_bandit", query=["hope", "won"])
    arm, hope, won = observed(post, "arm"), post.mean("hope"), post.mean("won")
    axes, trials = panel(figure, xlabel="trial", ylabel="payoff"), np.arange(1, len(arm) + 1)
    for k, colour in zip((1, 2, 3), COLOURS):
        axes.plot(trials, hope[:, k - 1], color=colour, label=f"arm {k}")
        axes.plot(trials[arm == k], won[arm == k], ".", color=colour)
    legend(axes)


def number_game(figure: Figure) -> None:
    numbers, sets = np.arange(1, 101), ([16], [16, 8, 2, 64], [16, 23, 19, 20])
    for axes, examples in zip(panels(figure, 3, 1, 6.4, 1.2), sets):
        post = fit("number_game", {"examples": examples, "probes": numbers})
        axes.bar(numbers, post.mean("belongs"), color=BLUE)
        axes.set_title(", ".join(map(str, examples)), fontsize=10)


def categories(figure: Figure) -> None:
    axes = panel(figure, xlabel="alpha", ylabel="P(has the last feature)", xscale="log")
    alphas = np.geomspace(0.01, 100, 9)
    for colour, new in zip(COLOURS, ([1, 1, 0], [0, 0, 1])):
        chances = [fit("categories", {"alpha": a, "new": new}).mean("has_last") for a in alphas]
        axes.plot(alphas, chances, "o-", color=colour, label=f"new = {new}")
    legend(axes)


def blicket(figure: Figure) -> None:
    row = panels(figure, 3, 3, 2.5, 2.3)
    for axes, (title, (on, lit)) in zip(row, EXPERIMENTS.items()):
        trials = {"on": on, "lit": lit}
        heights = {
            "Bayesian": fit("blicket", trials).mean("blicket"),
            "Rescorla-Wagner": fit("backward_blocking", trials | {"error": 0.1}).mean("strength")[
                -1
            ],
            "counting": np.dot(lit, on) / np.sum(on, 0),
        }
        bars(axes, ["A", "B"], heights)
        axes.set_title(title, fontsize=10)
        axes.set_ylim(0, 1.1)
    figure.legend(
        *row[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )


def backward_blocking(figure: Figure) -> None:
    axes, stages = panel(figure, ylabel="belief in B", ylim=(0, 1)), ["at first", "AB+", "then A+"]
    for colour, rate in zip(COLOURS, (0.8, 0.5, 0.2)):
        belief = fit("backward_blocking", {"base_rate": rate}).mean("belief")[:, 1]
        axes.plot(stages, [rate, *belief], "o-", color=colour, label=f"base rate {rate}")
    strength = fit("backward_blocking").mean("strength")[:, 1]
    axes.plot(stages, [0, *strength], "s--", color=INK, label="Rescorla-Wagner", clip_on=False)
    legend(axes)


def make_it_stop(figure: Figure) -> None:
    axes = panel(figure, ylabel="P(detector stops)", ylim=(0, 1))
    chances = sweep("make_it_stop", "lit", ([0, 1, 1], [1, 1, 1]), "stops")
    heights = dict(zip(("after B- A+ AB+", "after B+ A+ AB+"), chances))
    bars(axes, ["take off A", "take off B", "take off both"], heights)
    legend(axes)


def causal_support(figure: Figure) -> None:
    table = [
        [
            fit("causal_support", {"with_cause": a, "without_cause": b}).mean("support")
            for a in range(9)
        ]
        for b in range(9)
    ]
    (axes,) = panels(figure, 1, 1, 4.6, 3.2)
    axes.imshow(table, "RdBu", origin="lower", vmin=-12, vmax=12, aspect="auto")
    for (b, a), support in np.ndenumerate(table):
        axes.text(a, b, f"{support:.1f}", ha="center", va="center", fontsize=8)
    axes.set(xlabel="effects with the cause", ylabel="effects without it")
    axes.set(xticks=range(9), yticks=range(9))


def causal_structure(figure: Figure) -> None:
    links = ~np.eye(3, dtype=bool)
    watched = {"lit": [[1, 1, 1], [0, 0, 0], [1, 1, 1]], "forced": [0, 0, 0]}
    heights = {
        "after watching": fit("causal_structure", watched).mean("belief")[links],
        "after switching": fit("causal_structure").mean("belief")[links],
    }
    axes = panel(figure, ylabel="P(link)", ylim=(0, 1.1))
    bars(axes, [f"{i} → {j}" for i, j in np.argwhere(links) + 1], heights)
    legend(axes)


def tower(figure: Figure) -> None:
    blocks, chance = panels(figure, 2, 2, 3.2, 2.3)
    blocks.barh(range(3), 1, 1, np.array([0, 0.25, 0.7]) - 0.5, color=BLUE, edgecolor="white")
    blocks.set(xlim=(-1.2, 1.8), yticks=[], xlabel="position")
    noise = [0.001, 0.01, 0.02, 0.035, 0.05, 0.1, 0.15, 0.2]
    chance.plot(noise, sweep("tower", "noise", noise, "falls"), "o-", color=BLUE)
    chance.set(xlabel="noise", ylabel="P(falls)", ylim=(-0.03, 1))


def heavy_block(figure: Figure) -> None:
    tops = np.linspace(0.35, 0.85, 11)
    axes = panel(figure, xlabel="centre of the top block", ylabel="P(top is heavy)", ylim=(0, 1))
    place = sweep("heavy_block", "seen", [[0, 0.3, top] for top in tops], "heavy")
    axes.plot(tops, place - 1, "o-", color=BLUE)
    axes.axhline(0.5, color=GREY, linestyle=":")


def tower_judgements(figure: Figure) -> None:
    post = fit("tower_judgements", query=["risk", "towers"])
    heights = {"said": observed(post, "said_falls") / 40, "fitted": 0.02 + 0.96 * post.mean("risk")}
    axes = panel(figure, xlabel="centres of the upper blocks", ylabel='P("falls")', ylim=(0, 1.1))
    bars(axes, [f"{b:g}, {c:g}" for _, b, c in post.mean("towers")], heights)
    legend(axes)


def pragmatic_listener(figure: Figure) -> None:
    heights = {}
    for rationality in (0.25, 1, 4):
        post = fit("pragmatic_listener", {"rationality": rationality})
        chances = post.summary()["eaten"]["probabilities"]
        heights[f"rationality {rationality}"] = list(chances.values())
    axes = panel(figure, xlabel="cakes eaten", ylabel='P, given "some"', ylim=(0, 0.56))
    bars(axes, list(chances), heights)
    legend(axes)


def level_k(figure: Figure) -> None:
    post, (requests, levels) = fit("level_k"), panels(figure, 2, 2, 3.2, 2.3)
    requests.hist(observed(post, "asked"), np.arange(10.5, 21), rwidth=0.8, color=GREY)
    requests.set(xlabel="coins asked for", ylabel="players", xticks=range(11, 21))
    levels.bar(range(4), post.mean("share"), yerr=post.sd("share"), color=BLUE)
    levels.set(xlabel="level", ylabel="share", xticks=range(4))


def inverse_planning(figure: Figure) -> None:
    post = fit("inverse_planning", query=["at", "belief"])
    grid, beliefs = panels(figure, 2, 2, 3.2, 2.5)
    grid.bar(3, 2, 1, 0.5, color=GREY)
    grid.plot(*post.mean("at").T, "o-", color=INK)
    grid.set(xlim=(0.5, 5.5), ylim=(0.5, 5.5), aspect="equal", xticks=[], yticks=[])
    goals = {"cafe": (1, 5), "park": (5, 5), "shop": (5, 1)}
    for colour, (goal, place), belief in zip(COLOURS, goals.items(), post.mean("belief").T):
        grid.text(*place, goal, color=colour, ha="center", va="center")
        beliefs.plot([1 / 3, *belief], "o-", color=colour)
    beliefs.set(xlabel="moves seen", ylabel="P(goal)")


def swap_errors(figure: Figure) -> None:
    post = fit("swap_errors")
    items = ppl.example("swap_errors").problem().bind().bound.variables["item"].known.reshape(-1, 4)
    reports = {"observed": observed(post, "report"), "fitted": post.predict()["report"][0]}
    edges = np.linspace(-np.pi, np.pi, 16)
    kinds = {"the target": items[:, :1], "another item": items[:, 1:]}
    for axes, (kind, places) in zip(panels(figure, 2, 2, 3.2, 2.3), kinds.items()):
        seen, fitted = (np.angle(np.exp(1j * (x[..., None] - places))) for x in reports.values())
        axes.hist(seen[~np.isnan(seen)], edges, density=True, color=GREY, rwidth=0.9)
        axes.hist(fitted[~np.isnan(fitted)], edges, density=True, color=BLUE, histtype="step")
        axes.set(xlabel=f"distance from {kind}", ylabel="density")


def ratings(figure: Figure) -> None:
    post, scale = fit("ratings"), np.arange(1, 6)
    given, drawn = observed(post, "rating"), post.predict()["rating"][0]
    for seen, axes in enumerate(panels(figure, 3, 3, 2.2, 2.3)):
        shares = (drawn[..., seen::3, None] == scale).mean((1, 2))
        axes.bar(scale, (given[:, seen::3, None] == scale).mean((0, 1)), color=GREY)
        axes.vlines(scale, *np.quantile(shares, [0.05, 0.95], axis=0), color=BLUE)
        axes.set(xlabel=f"rating, at seen = {seen}", ylabel="share", xticks=scale, ylim=(0, 0.65))
