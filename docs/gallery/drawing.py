"""What the gallery's figures share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import ppl
from ppl.results.canvas import BLUE, GREY, INK, ORANGE, panels

COLOURS = (BLUE, ORANGE, "#4a9c6d", INK, GREY)


def fit(name: str, data: Any = None, **options: Any) -> ppl.Posterior:
    return ppl.example(name).infer(data, seed=1, **options)


def sweep(name: str, setting: str, values: Any, quantity: str) -> np.ndarray:
    """The posterior mean of `quantity` at each value of one input."""
    return np.array([fit(name, {setting: value}).mean(quantity) for value in values])


def observed(post: ppl.Posterior, name: str) -> np.ndarray:
    return np.asarray(post.observed[name][1])


def panel(figure: Figure, **labels: Any) -> Axes:
    (axes,) = panels(figure, 1, 1, width=6.4, height=2.4)
    axes.set(**labels)
    return axes


def bars(axes: Axes, groups: Sequence[str], heights: Mapping[str, Any]) -> None:
    """A cluster of bars for each group, and a colour for each key of `heights`."""
    width, places = 0.8 / len(heights), np.arange(len(groups))
    for k, (label, values) in enumerate(heights.items()):
        offset = (k - (len(heights) - 1) / 2) * width
        drawn = axes.bar(places + offset, values, width, label=label, color=COLOURS[k])
        axes.bar_label(drawn, fmt="%.2f", fontsize=7)
    axes.set_xticks(places, groups)


def legend(axes: Axes) -> None:
    axes.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
