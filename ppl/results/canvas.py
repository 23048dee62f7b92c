"""Figures, panels and the marks that several plots share. Importing this loads matplotlib."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppl.data.element_names import possible_values, printable, value_name
from ppl.quick_dataclass import dataclass
from ppl.variables import Variable

BLUE = "#3b75af"
ORANGE = "#d9822b"
GREY = "#a3a9b0"
INK = "#22262a"
BINS = 256  # of a kernel density
KERNEL_REACH = 4  # bandwidths, past which a Gaussian kernel is nothing
FEW_VALUES = 12  # each gets a bar, even if it is never drawn
MAX_BARS = 60  # a wider range of integers is drawn as if continuous
MAX_TICKS = 12  # more labels would overlap
MAX_LEVEL_CHARACTERS = 36  # of the labels along a panel; more must slant
MAX_LABEL_LENGTH = 32  # a longer one would crowd out its panel
LABEL_ENDING = 10  # characters that a shortened label keeps, since its index is there


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def literal(text: str) -> str:
    """A label that matplotlib prints as it is, never as mathematics."""
    text = printable(text)
    if len(text) > MAX_LABEL_LENGTH:
        text = f"{text[: MAX_LABEL_LENGTH - LABEL_ENDING - 1]}…{text[-LABEL_ENDING:]}"
    return text.replace("$", r"\$")


def panels(
    figure: Figure, count: int, columns: int, width: float = 3.0, height: float = 2.0
) -> list[Axes]:
    """Size the figure for a grid of panels, each so many inches wide and high, and add them."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure.set_size_inches(max(4.5, width * columns), height * rows + 0.4)
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(rows, columns)
    all_axes = [figure.add_subplot(grid[divmod(i, columns)]) for i in range(count)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.locator_params(nbins=5)
    return all_axes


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


def visible_range(values: np.ndarray) -> tuple[float, float]:
    """The range worth drawing: nearly all the draws, but not the far end of a heavy tail."""
    first, low, high, last = np.quantile(values, [0.0005, 0.05, 0.95, 0.9995], method="nearest")
    reach = 1.5 * (high - low) or math.inf
    return max(first, low - reach), min(last, high + reach)


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    y: np.ndarray
    missed: float  # the share of the draws that lies outside it


def kernel_density(draws: np.ndarray, support: tuple[float, float] | None = None) -> Curve | None:
    """A binned Gaussian kernel density, reflected at its ends so that bounds stay sharp.

    A small sample's extremes are no bounds: given a `support`, the curve runs on until it fades.
    """
    values = finite(draws)
    if not len(values):
        return None
    low, high = visible_range(values)
    if not high > low:
        return None
    shown = values[(values >= low) & (values <= high)]
    scaled = (shown - low) / (high - low)
    # Silverman's rule: h = 0.9 min(sd, IQR / 1.34) n^(-1/5)
    spread = min(scaled.std(), float(np.ptp(np.quantile(scaled, [0.25, 0.75]))) / 1.34)
    width = max(0.9 * spread * len(scaled) ** -0.2, 1 / BINS) * (high - low)
    if support:
        low = max(support[0], low - KERNEL_REACH * width)
        high = min(support[1], high + KERNEL_REACH * width)
    counts = np.histogram((shown - low) / (high - low), BINS, (0, 1))[0]
    bandwidth = max(width / (high - low) * BINS, 1)  # in bins
    reach = math.ceil(KERNEL_REACH * bandwidth)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / bandwidth) ** 2)
    mass = np.convolve(np.pad(counts, reach, "symmetric"), kernel / kernel.sum(), "valid")
    density = mass * BINS / draws.size / max(high - low, 1e-300)
    return Curve(np.linspace(low, high, BINS), density, 1 - len(scaled) / draws.size)


def draw_density(
    axes: Axes,
    draws: np.ndarray,
    colour: str,
    label: str | None = None,
    filled: bool = True,
    support: tuple[float, float] | None = None,
) -> Curve | None:
    """A curve; or, if the draws never vary, a vertical line and None."""
    curve = kernel_density(draws, support)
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
    ends: list[float] = []
    for values in map(finite, samples):
        if len(values):
            ends += visible_range(values)
    if not ends or max(ends) - min(ends) >= MAX_BARS:
        return None
    return np.arange(int(min(ends)), int(max(ends)) + 1)


def shares(draws: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How often each value occurs along the last axis: (..., values)."""
    return np.stack([(draws == value).mean(axis=-1) for value in values], axis=-1)


def name_values(axes: Axes, variable: Variable, values: np.ndarray, vertical: bool = False) -> None:
    """Mark an axis with a discrete variable's values."""
    axis = axes.yaxis if vertical else axes.xaxis
    if variable.kind == "integer":
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        return
    shown = values[:: math.ceil(len(values) / MAX_TICKS)]
    names = [literal(value_name(variable, int(value))) for value in shown]
    crowded = not vertical and sum(len(name) + 2 for name in names) > MAX_LEVEL_CHARACTERS
    style: dict[str, Any] = {"rotation": 35, "ha": "right"} if crowded else {}
    axis.set_ticks(shown, names, **style)
