"""Figures, panels and the marks that several plots share. Importing this loads matplotlib."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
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
MAX_INTERVALS = 5  # between the ticks of a number
ROUND_STEPS = (1, 2, 2.5, 5, 10)
TICK_SIZE = 8  # points
CHARACTER_WIDTH = 0.64 * TICK_SIZE / 72  # inches, of a digit in matplotlib's font
LINE_HEIGHT = 1.25 * TICK_SIZE / 72
GAP = 1.5  # characters, between two labels
MAX_LABEL_LENGTH = 32  # a longer one would crowd out its panel
LABEL_ENDING = 10  # characters that a shortened label keeps, since its index is there


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


class SpacedTicks(MaxNLocator):
    """Round numbers along a horizontal axis: as many as have room for their labels."""

    def __init__(self, integer: bool = False) -> None:
        super().__init__(steps=ROUND_STEPS, integer=integer, min_n_ticks=1 if integer else 2)

    def tick_values(self, vmin: float, vmax: float) -> Any:
        axis: Any = self.axis
        for intervals in range(MAX_INTERVALS, 0, -1):
            self.set_params(nbins=intervals)
            ticks = super().tick_values(vmin, vmax)
            longest = max(map(len, axis.get_major_formatter().format_ticks(ticks)))
            room = _inches_wide(axis.axes) * (ticks[1] - ticks[0]) / abs(vmax - vmin)
            if room >= (longest + GAP) * CHARACTER_WIDTH:
                break
        return ticks


def _inches_wide(axes: Axes) -> float:
    return axes.bbox.width / axes.figure.dpi


def colours(count: int) -> list[Any]:
    """That can be told apart, up to 20."""
    palette = colormaps["tab10" if count <= 10 else "tab20"]
    return [BLUE] if count == 1 else [palette(k) for k in range(count)]


def literal(text: str) -> str:
    """A label that matplotlib prints as it is, never as mathematics."""
    text = printable(text)
    if len(text) > MAX_LABEL_LENGTH:
        text = f"{text[: MAX_LABEL_LENGTH - LABEL_ENDING - 1]}…{text[-LABEL_ENDING:]}"
    return text.replace("$", r"\$")


def panels(
    figure: Figure,
    count: int,
    columns: int,
    width: float = 3.0,
    height: float = 2.0,
    heights: Sequence[float] | None = None,
) -> list[Axes]:
    """Size the figure for a grid of panels, each so many inches wide and high, and add them.

    `heights` are the rows' shares of the whole, if those differ.
    """
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure.set_size_inches(max(4.5, width * columns), height * rows + 0.4)
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(rows, columns, height_ratios=heights)
    all_axes = [figure.add_subplot(grid[divmod(i, columns)]) for i in range(count)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=TICK_SIZE)
        axes.yaxis.set_major_locator(MaxNLocator(MAX_INTERVALS, steps=ROUND_STEPS))
        axes.xaxis.set_major_locator(SpacedTicks())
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
    if variable.kind == "integer" and vertical:
        axes.yaxis.set_major_locator(MaxNLocator(MAX_INTERVALS, integer=True, min_n_ticks=1))
    elif variable.kind == "integer":
        axes.xaxis.set_major_locator(SpacedTicks(integer=True))
    elif vertical:
        height = axes.bbox.height / axes.figure.dpi
        shown = values[:: math.ceil(len(values) * LINE_HEIGHT / height)]
        axes.set_yticks(shown, [literal(value_name(variable, int(value))) for value in shown])
    else:
        label_ticks(axes, values, [value_name(variable, int(value)) for value in values])


def name_places(axes: Axes, names: Sequence[str]) -> None:
    """Mark 0, 1, 2 and so on along the horizontal axis."""
    label_ticks(axes, np.arange(len(names)), names)
    axes.set_xlim(-0.5, len(names) - 0.5)


def label_ticks(axes: Axes, places: np.ndarray, names: Sequence[str]) -> None:
    """Level if they have room, or else slanted, or else upright and as many as fit."""
    room = _inches_wide(axes) / len(names)
    step = math.ceil(LINE_HEIGHT / room)
    labels = [literal(name) for name in names[::step]]
    style: dict[str, Any] = {}
    if (max(map(len, labels)) + GAP) * CHARACTER_WIDTH > room:
        slanted = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        style = slanted if room * math.sin(math.radians(35)) > LINE_HEIGHT else {"rotation": 90}
    axes.set_xticks(places[::step], labels, **style)
