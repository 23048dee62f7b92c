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
    post = fit("same_source", query="p_same")
    axes = panel(figure, xlabel="disparity (degrees)", ylabel='P("same")', ylim=(0, 1))
    fitted, disparity = post.mean("p_same"), [0, 5, 10, 20, 40]
    for s, counts in enumerate(observed(post, "same").reshape(fitted.shape)):
        axes.plot(disparity, counts / 100, "o", color=COLOURS[s])
        axes.plot(disparity, fitted[s], color=COLOURS[s], label=f"subject {s + 1}")
    legend(axes)


def light_from_above(figure: Figure) -> None:
    angles = np.arange(-180, 181, 15)
    axes = panel(figure, xlabel="bright side (degrees from the top)", ylabel="P(bump)")
    axes.plot(angles, sweep("light_from_above", "bright_side", angles, "convex"), "o-", color=BLUE)
    axes.axvline(-26, color=GREY, linestyle=":")
    axes.set_xticks(angles[::6])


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


def pragmatic_listener(figure: Figure) -> None:
    heights = {}
    for rationality in (0.25, 1, 4):
        post = fit("pragmatic_listener", {"rationality": rationality})
        chances = post.summary()["eaten"]["probabilities"]
        heights[f"rationality {rationality}"] = list(chances.values())
    axes = panel(figure, xlabel="cakes eaten", ylabel='P, given "some"', ylim=(0, 0.56))
    bars(axes, list(chances), heights)
    legend(axes)
