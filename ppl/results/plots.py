"""Pictures of a posterior: densities and bars, traces, pairs, forests and states over time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl.data.element_names import index_names, possible_values, value_names
from ppl.errors import UsageError
from ppl.results import canvas
from ppl.results.canvas import BLUE, ORANGE, literal
from ppl.results.estimates import Estimates, estimate
from ppl.results.record import Record
from ppl.results.selection import Element, Names, choose, listed
from ppl.variables import Variable

MAX_POINTS = 1000  # along a line; more would be finer than the pixels
MAX_SCATTER_POINTS = 2000  # more would hide one another
MAX_STATES = 20  # the palette has no more colours
MAX_NAMED_CHAINS = 8  # a row of the legend
MAX_SERIES = 4  # in a plot of states, unless they are named
MIN_LONG_SERIES = 13  # elements; a density plot shows fewer whole
MIN_BAR_HEIGHT = 1e-3  # relative to the tallest, where there are too many bars
MIN_SHARE_OF_SCALE = 0.06  # for a variable's intervals in a forest: some four marks wide
MIN_MISSED_SHARE = 0.01  # of the draws, for a note that they are off the scale


class ElementLimit(NamedTuple):
    """How many elements a kind of plot shows."""

    by_default: int
    if_named: int


DENSITY_LIMIT = ElementLimit(12, 24)
TRACE_LIMIT = ElementLimit(8, 16)
PAIRS_LIMIT = ElementLimit(4, 8)
FOREST_LIMIT = ElementLimit(30, 100)


def select(
    figure: Figure,
    record: Record,
    names: Names,
    limit: ElementLimit,
    suits: Callable[[Variable], bool] = lambda _: True,
) -> list[Element]:
    """The elements to draw, with a note on the figure if some are left out."""
    chosen, total = choose(record, names, limit.if_named if names else limit.by_default, suits)
    if len(chosen) < total:
        canvas.footnote(figure, f"{len(chosen)} of {total:,} elements")
    return chosen


def draw_marginal(
    axes: Axes, record: Record, element: Element, label: str | None = None
) -> canvas.Curve | None:
    """Bars for a discrete element, exact where they are known; else its density."""
    variable = element.variable
    exact = record.exact(variable)
    values: np.ndarray | None
    if exact and exact.probabilities is not None:
        values = np.array(possible_values(variable))
        heights = exact.probabilities[element.row]
        if len(values) > canvas.MAX_BARS:
            visible = heights >= MIN_BAR_HEIGHT * heights.max()
            values, heights = values[visible], heights[visible]
    else:
        draws = element.draws(record).ravel()
        values = canvas.bar_values(variable, draws)
        if values is None:
            curve = canvas.draw_density(axes, draws, BLUE, label)
            axes.set_ylim(bottom=0)
            missed = curve.missed if curve else 1 - np.isfinite(draws).mean()
            if missed >= MIN_MISSED_SHARE:
                axes.set_xlabel(f"{missed:.0%} of the draws are off this scale", fontsize=8)
            return curve
        heights = canvas.shares(draws, values)
    axes.bar(values, heights, width=0.7, color=BLUE, label=label)
    canvas.name_values(axes, variable, values)
    return None


def density(figure: Figure, record: Record, names: Names) -> None:
    chosen = select(figure, record, names, DENSITY_LIMIT)
    for axes, element in zip(canvas.panels(figure, len(chosen), 3), chosen):
        draw_marginal(axes, record, element)
        canvas.title(axes, element.name)


def trace(figure: Figure, record: Record, names: Names) -> None:
    chosen = select(figure, record, names, TRACE_LIMIT)
    panels = canvas.panels(figure, len(chosen), 2, width=4.5, height=1.7)
    for axes, element in zip(panels, chosen):
        draws = element.draws(record)
        shown = np.arange(0, draws.shape[1], max(1, math.ceil(draws.shape[1] / MAX_POINTS)))
        for chain, series in enumerate(draws[:, shown], 1):
            name = f"chain {chain}" if len(draws) <= MAX_NAMED_CHAINS else None
            axes.plot(shown + 1, series, linewidth=0.6, alpha=0.75, label=name)
        values = canvas.bar_values(element.variable, draws)
        if values is not None:
            canvas.name_values(axes, element.variable, values, vertical=True)
        axes.margins(x=0)
        canvas.title(axes, element.name)
    canvas.legend(figure, panels)


def pairs(figure: Figure, record: Record, names: Names) -> None:
    chosen = select(figure, record, names, PAIRS_LIMIT, lambda v: v.kind == "real")
    count = len(chosen)
    if count < 2:
        raise UsageError("a pairs plot needs two elements", hint="choose them with `names=`")
    draws = [element.draws(record).ravel() for element in chosen]
    shown = slice(None, None, max(1, len(draws[0]) // MAX_SCATTER_POINTS))
    diverged = np.flatnonzero(record.sampler_stats.get("diverging", ()))
    panels = canvas.panels(figure, count * count, count, width=2.1, height=2.0)
    for place, axes in enumerate(panels):
        row, column = divmod(place, count)
        if column > row:
            axes.remove()
            continue
        if column == row:
            draw_marginal(axes, record, chosen[row])
        else:
            x, y = draws[column], draws[row]
            axes.scatter(x[shown], y[shown], 6, BLUE, alpha=0.3, linewidths=0, rasterized=True)
            if len(diverged):
                axes.scatter(
                    x[diverged], y[diverged], 10, ORANGE, label="divergent", rasterized=True
                )
            axes.sharex(panels[column * count + column])
            if column == 0:
                axes.set_ylabel(literal(chosen[row].name))
        if row == count - 1:
            axes.set_xlabel(literal(chosen[column].name))
    canvas.legend(figure, figure.axes)


def forest(figure: Figure, record: Record, names: Names) -> None:
    chosen = select(figure, record, names, FOREST_LIMIT, lambda v: v.kind == "real")
    estimates = [estimate(record, e.variable, slice(e.row, e.row + 1)) for e in chosen]
    intervals = np.concatenate([each.interval for each in estimates])
    means = np.concatenate([each.mean for each in estimates])
    scales = _shared_scales(chosen, np.where(np.isfinite(intervals), intervals, np.nan))
    heights = [len(rows) + 0.6 for rows in scales]
    height = 0.3 + 0.24 * np.mean(heights)
    panels = canvas.panels(figure, len(scales), 1, width=7, height=float(height), heights=heights)
    for axes, rows in zip(panels, scales):
        places = np.arange(len(rows))
        label = " to ".join(record.interval_names)
        axes.hlines(places, *intervals[rows].T, color=BLUE, linewidth=2, label=label)
        axes.plot(means[rows], places, "o", color=canvas.INK, markersize=4, label="mean")
        axes.set_yticks(places, [literal(chosen[row].name) for row in rows])
        axes.set_ylim(len(rows) - 0.2, -0.8)
        axes.grid(axis="x", alpha=0.3)
    canvas.legend(figure, panels)


def _shared_scales(chosen: list[Element], intervals: np.ndarray) -> list[list[int]]:
    """The rows of each panel. Variables share one unless it would flatten some of them."""
    by_variable: dict[str, list[int]] = {}
    for row, element in enumerate(chosen):
        by_variable.setdefault(element.variable.name, []).append(row)

    def span(rows: list[int]) -> float:
        return np.fmax.reduce(intervals[rows], None) - np.fmin.reduce(intervals[rows], None)

    def can_share(members: list[list[int]]) -> bool:
        together = span([row for rows in members for row in rows])
        return not any(together * MIN_SHARE_OF_SCALE > span(rows) > 0 for rows in members)

    panels: list[list[list[int]]] = []
    for rows in by_variable.values():
        panel = next((members for members in panels if can_share([*members, rows])), None)
        if panel is None:
            panels.append([rows])
        else:
            panel.append(rows)
    return [[row for rows in members for row in rows] for members in panels]


def is_series(variable: Variable) -> bool:
    return len(variable.axes) == 1 and len(variable.elements) > 1


def long_series(record: Record) -> list[Variable]:
    """The vectors that read better as a line than as a panel an element."""
    vectors = [v for v in record.variables if is_series(v) and not v.axes[0].labels]
    return [v for v in vectors if len(v.elements) >= MIN_LONG_SERIES]


def states(figure: Figure, record: Record, names: Names) -> None:
    """Along each vector: the probability of each state, or a mean with its interval."""
    variables = [record.locate(name)[0] for name in listed(names)]
    if not variables:
        series = long_series(record) or list(filter(is_series, record.variables))
        variables = series[:MAX_SERIES]
    if not variables or not all(map(is_series, variables)):
        raise UsageError("a plot of states needs a variable with one index, such as z[t]")
    panels = canvas.panels(figure, len(variables), 1, width=9, height=2.2)
    for axes, variable in zip(panels, variables):
        estimates = estimate(record, variable)
        probabilities = estimates.probabilities
        if probabilities is not None and probabilities.shape[1] <= MAX_STATES:
            marks = _draw_stacked(axes, variable, probabilities)
            labels = value_names(variable)
        else:
            marks = _draw_band(axes, variable, estimates)
            labels = ["mean", " to ".join(record.interval_names)]
        axes.legend(
            marks,
            map(literal, labels),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize=8,
            ncols=math.ceil(len(marks) / 8),
        )
        axes.margins(x=0)
        axes.xaxis.set_major_locator(canvas.SpacedTicks(integer=True))
        if variable.axes[0].labels:
            ticks = variable.elements
            canvas.label_ticks(axes, ticks + 1, index_names(variable.axes, ticks))
        canvas.title(axes, variable.name)


def _draw_band(axes: Axes, variable: Variable, estimates: Estimates) -> list:
    figures = np.column_stack([estimates.mean, estimates.interval])
    edges, (mean, low, high) = _binned(variable, figures)
    band = axes.stairs(high, edges, baseline=low, fill=True, color=BLUE, alpha=0.25, lw=0)
    line = axes.stairs(mean, edges, baseline=None, color=BLUE, linewidth=1.3)
    band.sticky_edges.y.clear()  # or the band would touch the panel's edge
    return [line, band]


def _draw_stacked(axes: Axes, variable: Variable, probabilities: np.ndarray) -> list:
    edges, layers = _binned(variable, probabilities)
    colours = canvas.colours(len(layers))
    axes.set_ylim(0, 1)
    axes.set_ylabel("probability", fontsize=9)
    return [
        axes.stairs(top, edges, baseline=top - layer, fill=True, color=colours[i], linewidth=0)
        for i, (layer, top) in enumerate(zip(layers, layers.cumsum(axis=0)))
    ]


def _binned(variable: Variable, figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Edges on the index, and each column's average between them; NaN where nothing is reported."""
    first, last = variable.elements[[0, -1]]
    step = math.ceil((last - first + 1) / MAX_POINTS)
    bins = (variable.elements - first) // step
    counts = np.bincount(bins)
    sums = np.stack([np.bincount(bins, column) for column in figures.T])
    edges = np.minimum(first + step * np.arange(len(counts) + 1), last + 1) + 0.5
    return edges, np.where(np.isfinite(sums), sums, np.nan) / np.where(counts, counts, np.nan)


PLOTS = {"density": density, "trace": trace, "pairs": pairs, "forest": forest, "states": states}
