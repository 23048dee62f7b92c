"""Pictures that criticise a fit: prior against posterior, and predictions against the data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl.errors import UsageError, suggestion
from ppl.results import canvas
from ppl.results.canvas import BLUE, GREY, INK
from ppl.results.engine import InputValues
from ppl.results.plots import DENSITY_LIMIT, draw_marginal, select
from ppl.results.record import Record
from ppl.results.replicates import Group, Statistic, data_sets, groups, reduced, spaced, statistic
from ppl.results.selection import Element, Names, listed
from ppl.variables import Variable, interval_ends, quantile_levels

REPLICATES = 30  # data sets that get a curve each
MAX_PANELS = 9  # unless they are named
MAX_GROUP_PANELS = 36  # more would not fit a page
WIDTH_OF_GROUP = 0.25  # inches, along an axis
MAX_WIDTH = 9.9  # inches, of a figure
MAX_PRIOR_REACH = 3  # widths of the posterior, to each side of it
MAX_REPLICATE_HEIGHT = 3  # heights of the data's curve

Grouped = Sequence[tuple[str, Sequence[Group]]]  # each outcome, with its groups


def prior_against_posterior(figure: Figure, record: Record, prior: Record, names: Names) -> None:
    chosen = select(figure, record, names, DENSITY_LIMIT, lambda v: v.name in prior)
    panels = canvas.panels(figure, len(chosen), 3)
    for axes, element in zip(panels, chosen):
        curve = draw_marginal(axes, record, element, "posterior")
        if element.name in prior:
            _draw_prior(axes, element, prior[element.name].ravel(), curve)
        canvas.title(axes, element.name)
    canvas.legend(figure, panels)


def _draw_prior(
    axes: Axes, element: Element, draws: np.ndarray, posterior: canvas.Curve | None
) -> None:
    if axes.containers:  # the posterior is in bars
        values = canvas.bar_values(element.variable, draws)
        if values is None:
            low, high = axes.get_xlim()
            values = np.arange(np.ceil(low), high)
        heights = canvas.shares(draws, values)
        axes.bar(values, heights, 0.9, color=GREY, alpha=0.6, zorder=0, label="prior")
        return
    curve = canvas.draw_density(axes, draws, GREY, "prior")
    if curve and posterior:
        # A vague prior would squeeze the posterior into a line, so it runs off the panel.
        low, high = posterior.x[[0, -1]]
        reach = MAX_PRIOR_REACH * (high - low)
        left, right = np.clip(curve.x[[0, -1]], low - reach, high + reach)
        axes.set_xlim(min(low, left), max(high, right))
        axes.set_ylim(0, 1.05 * max(curve.y.max(), posterior.y.max()))


def predictive(
    figure: Figure,
    predicted: Record,
    names: Names,
    by: Sequence[str],
    stat: Any,
    values_of: Callable[[str, Variable], InputValues],
) -> None:
    """The data against data sets that the model draws: their distributions, or a statistic."""
    chosen = _outcomes(predicted, names, by)
    shown = [(name, groups(predicted, name, by, values_of)) for name in chosen]
    if stat is None:
        panels = _distributions(figure, predicted, shown, by)
    else:
        stats = [statistic(each) for each in (stat if isinstance(stat, list | tuple) else [stat])]
        panels = _statistics(figure, predicted, shown, by, stats)
    canvas.legend(figure, panels)


def _outcomes(predicted: Record, names: Names, by: Sequence[str]) -> list[str]:
    """By default, those that can be grouped."""
    candidates = list(predicted.replicated)
    suited = [x for x in candidates if not by or (x not in by and predicted.locate(x)[0].axes)]
    chosen = listed(names) or suited[:MAX_PANELS]
    if not chosen:
        raise UsageError("a predictive check needs an observed variable, and there is none")
    for name in chosen:
        if name not in candidates:
            raise UsageError(
                f"`{name}` is not an observed variable that the model predicts",
                hint=suggestion(name, candidates),
            )
    return chosen


def _distributions(
    figure: Figure, predicted: Record, shown: Grouped, by: Sequence[str]
) -> list[Axes]:
    """A panel for each group of each outcome."""
    count = sum(len(parts) for _, parts in shown)
    if count > MAX_GROUP_PANELS:
        hint = 'show a statistic of each, as with stat="mean"'
        raise UsageError(f"this check would take {count} panels", hint=hint)
    panels = canvas.panels(figure, count, 3, width=6 if count == 1 else 3.2, height=2.6)
    remaining = iter(panels)
    for name, parts in shown:
        variable, values = predicted.locate(name)[0], data_sets(predicted, name)
        own = list(itertools.islice(remaining, len(parts)))
        for axes, group in zip(own, parts):
            observed, *replicates = (row[members] for row, members in zip(values, group.members))
            if len(observed) == 1:
                element = Element(variable, int(group.members[0].argmax()))
                draw_marginal(axes, predicted, element, "predicted")
                axes.axvline(observed[0], color=INK, linewidth=2, label="observed")
            else:
                _draw_replicates(axes, predicted, variable, observed, replicates)
            canvas.title(axes, f"{', '.join(by)}: {group.name}" if by else name)
            if by:
                axes.set_xlabel(canvas.literal(name), fontsize=9)
        limits = np.array([axes.get_xlim() for axes in own])
        for axes in own:  # so that the groups can be compared
            axes.set_xlim(limits.min(), limits.max())
    return panels


def _statistics(
    figure: Figure,
    predicted: Record,
    shown: Grouped,
    by: Sequence[str],
    stats: Sequence[tuple[str, Statistic]],
) -> list[Axes]:
    """A panel for each statistic of each outcome."""
    count = len(shown) * len(stats)
    most = max(len(parts) for _, parts in shown)
    width = float(np.clip(WIDTH_OF_GROUP * most, 6 if count == 1 else 3.2, MAX_WIDTH))
    panels = canvas.panels(figure, count, int(MAX_WIDTH // width), width=width, height=2.8)
    for axes, ((name, parts), (title, function)) in zip(panels, itertools.product(shown, stats)):
        values = data_sets(predicted, name)
        figures = np.column_stack([reduced(values, group, function) for group in parts])
        if by:
            places = np.arange(len(parts))
            _draw_intervals(axes, predicted, places, figures[1:])
            axes.plot(places, figures[0], "_", color=INK, markersize=12, mew=2, label="observed")
            canvas.name_places(axes, [group.name for group in parts])
            axes.set_xlabel(canvas.literal(", ".join(by)), fontsize=9)
        else:
            observed, drawn = figures[0, 0], canvas.finite(figures[1:])
            canvas.draw_density(axes, drawn, BLUE, "predicted")
            axes.axvline(observed, color=INK, linewidth=2, label="observed")
            axes.set_ylim(bottom=0)
            if len(drawn):
                share = (drawn >= observed).mean()
                axes.set_xlabel(f"P(predicted ≥ observed) = {share:.2f}", fontsize=9)
        canvas.title(axes, f"{title} of {name}")
    return panels


def _draw_intervals(axes: Axes, predicted: Record, places: np.ndarray, figures: np.ndarray) -> None:
    """The median and the interval of each column."""
    low, high = interval_ends(np.array(quantile_levels(predicted.interval)))
    columns = (canvas.finite(column) for column in figures.T)
    ends = [np.quantile(x, [low, 0.5, high]) if len(x) else np.full(3, np.nan) for x in columns]
    lows, middles, highs = np.transpose(ends)
    label = f"predicted, {' to '.join(predicted.interval_names)}"
    axes.plot(places, middles, "o", color=BLUE, markersize=5, label=label)
    axes.vlines(places, lows, highs, color=BLUE, linewidth=2)


def _draw_replicates(
    axes: Axes,
    predicted: Record,
    variable: Variable,
    observed: np.ndarray,
    replicates: Sequence[np.ndarray],
) -> None:
    replicates = [replicate for replicate in replicates if len(replicate)]
    some = spaced(replicates, REPLICATES)
    values = canvas.bar_values(variable, observed, np.concatenate([observed[:0], *some]))
    if values is None:
        _draw_replicate_curves(axes, observed, some)
        return
    shares = np.array([canvas.shares(replicate, values) for replicate in replicates])
    _draw_intervals(axes, predicted, values, shares.reshape(-1, len(values)))
    axes.bar(values, canvas.shares(observed, values), 0.7, fill=False, ec=INK, label="observed")
    canvas.name_values(axes, variable, values)


def _draw_replicate_curves(
    axes: Axes, observed: np.ndarray, replicates: Sequence[np.ndarray]
) -> None:
    pooled = canvas.finite(np.concatenate([*replicates, observed]))
    support = (pooled.min(initial=np.inf), pooled.max(initial=-np.inf))
    for replicate in replicates:
        if curve := canvas.kernel_density(replicate, support):
            axes.plot(curve.x, curve.y, color=BLUE, alpha=0.3, lw=0.8, label="predicted")
    curve = canvas.draw_density(axes, observed, INK, "observed", filled=False, support=support)
    if curve and curve.missed:  # outliers are what a check is for
        outliers = observed[(observed < curve.x[0]) | (observed > curve.x[-1])]
        axes.plot(outliers, np.zeros(len(outliers)), "|", color=INK, markersize=14)
    top = axes.get_ylim()[1]
    if curve:  # one narrow replicate must not flatten the data's curve
        top = min(top, MAX_REPLICATE_HEIGHT * curve.y.max())
    axes.set_ylim(0, top)
