"""Figures, panels and the marks that several plots share. Importing this loads matplotlib."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppl.data.element_names import possible_values, printable, value_name
from ppl.variables import Variable

BLUE, ORANGE, GREY, INK = "#3b75af", "#d9822b", "#a3a9b0", "#22262a"
BINS = 256
FEW_VALUES = 12  # each gets a bar, even if it is never drawn
MAX_BARS = 60
LONGEST_LABEL = 32


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def literal(text: str) -> str:
    """A label that matplotlib prints as it is, never as mathematics."""
    text = printable(text)
    if len(text) > LONGEST_LABEL:
        text = f"{text[: LONGEST_LABEL - 11]}…{text[-10:]}"
    return text.replace("$", r"\$")


def panels(
    figure: Figure, count: int, columns: int, width: float = 3.0, height: float = 2.0
) -> list[Axes]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure.set_size_inches(max(4.5, width * columns), height * rows + 0.4)
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(rows, columns)
    made = [figure.add_subplot(grid[divmod(i, columns)]) for i in range(count)]
    for axes in made:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.locator_params(nbins=5)
    return made


def title(axes: Axes, text: str) -> None:
    axes.set_title(literal(text), fontsize=10)


def legend(figure: Figure, axes: list[Axes]) -> None:
    """One entry for each kind of mark in the panels."""
    marks = {name: mark for a in axes for mark, name in zip(*a.get_legend_handles_labels())}
    if marks:
        place: Any = "outside upper center"
        figure.legend(marks.values(), marks, loc=place, ncols=8, frameon=False, fontsize=9)


def footnote(figure: Figure, text: str) -> None:
    figure.supxlabel(text, fontsize=8, color="#666666")


def finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)].astype(np.float64)


def window(values: np.ndarray) -> tuple[float, float]:
    """The range worth drawing: nearly all the draws, but not the far end of a heavy tail."""
    least, low, high, most = np.quantile(values, [0.0005, 0.05, 0.95, 0.9995], method="nearest")
    reach = 1.5 * (high - low) or math.inf
    return max(least, low - reach), min(most, high + reach)


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    y: np.ndarray
    missed: float  # the share of the draws that lies outside it


def smooth(draws: np.ndarray, support: tuple[float, float] | None = None) -> Curve | None:
    """A binned Gaussian kernel density, reflected at its ends so that bounds stay sharp.

    A small sample's extremes are no bounds: given a `support`, the curve runs on until it fades.
    """
    values = finite(draws)
    low, high = window(values) if len(values) else (0, 0)
    if not high > low:
        return None
    shown = values[(values >= low) & (values <= high)]
    unit = (shown - low) / (high - low)
    # Silverman's rule: h = 0.9 min(sd, IQR / 1.34) n^(-1/5)
    spread = min(unit.std(), float(np.ptp(np.quantile(unit, [0.25, 0.75]))) / 1.34)
    width = max(0.9 * spread * len(unit) ** -0.2, 1 / BINS) * (high - low)
    if support:
        low, high = max(support[0], low - 4 * width), min(support[1], high + 4 * width)
    counts = np.histogram((shown - low) / (high - low), BINS, (0, 1))[0]
    bandwidth = max(width / (high - low) * BINS, 1)
    reach = math.ceil(4 * bandwidth)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / bandwidth) ** 2)
    mass = np.convolve(np.pad(counts, reach, "symmetric"), kernel / kernel.sum(), "valid")
    density = mass * BINS / draws.size / max(high - low, 1e-300)
    return Curve(np.linspace(low, high, BINS), density, 1 - len(unit) / draws.size)


def draw_density(
    axes: Axes,
    draws: np.ndarray,
    colour: str,
    label: str | None = None,
    filled: bool = True,
    support: tuple[float, float] | None = None,
) -> Curve | None:
    curve = smooth(draws, support)
    if curve:
        axes.plot(curve.x, curve.y, color=colour, linewidth=1.5, label=label)
        if filled:
            axes.fill_between(curve.x, curve.y, color=colour, alpha=0.2, linewidth=0)
    elif len(values := finite(draws)):
        axes.axvline(np.median(values), color=colour, linewidth=2, label=label)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    return curve


def bar_values(variable: Variable, *samples: np.ndarray) -> np.ndarray | None:
    """The values to give a bar each; None if a density would serve better."""
    if variable.kind == "real":
        return None
    possible = possible_values(variable)
    if possible and (variable.labels or len(possible) <= FEW_VALUES):
        return np.array(possible)
    ends = [end for s in samples if len(values := finite(s)) for end in window(values)]
    if not ends or max(ends) - min(ends) >= MAX_BARS:
        return None
    return np.arange(int(min(ends)), int(max(ends)) + 1)


def shares(draws: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How often each value occurs along the last axis: (..., values)."""
    return np.stack([(draws == value).mean(axis=-1) for value in values], axis=-1)


def name_values(axes: Axes, variable: Variable, values: np.ndarray, vertical: bool = False) -> None:
    axis = axes.yaxis if vertical else axes.xaxis
    if variable.kind == "integer":
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        return
    shown = values[:: math.ceil(len(values) / 12)]
    names = [literal(value_name(variable, int(value))) for value in shown]
    crowded = not vertical and sum(len(name) + 2 for name in names) > 36
    style: dict[str, Any] = {"rotation": 35, "ha": "right"} if crowded else {}
    axis.set_ticks(shown, names, **style)
