"""Pictures that criticise a fit: prior against posterior, and predictions against the data."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl.errors import UsageError, suggestion
from ppl.results import canvas
from ppl.results.canvas import BLUE, GREY, INK
from ppl.results.plots import DENSITY_LIMIT, draw_marginal, select
from ppl.results.record import Record
from ppl.results.selection import Element, Names, listed
from ppl.variables import Variable

REPLICATES = 30  # data sets that get a curve each
MAX_REPLICATES = 400  # data sets behind the intervals on bars
MAX_PANELS = 9  # unless they are named
MAX_PRIOR_REACH = 3  # widths of the posterior, to each side of it
MAX_REPLICATE_HEIGHT = 3  # heights of the data's curve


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


def predictive(figure: Figure, record: Record, predicted: Record, names: Names) -> None:
    """Each observed variable's distribution, beside those of data sets that the model draws."""
    candidates = [name for name in record.observed if name in predicted]
    chosen = listed(names) or candidates[:MAX_PANELS]
    if not chosen:
        raise UsageError("a predictive check needs an observed variable, and there is none")
    for name in chosen:
        if name not in candidates:
            raise UsageError(
                f"`{name}` is not an observed variable that the model predicts",
                hint=suggestion(name, candidates),
            )
    panels = canvas.panels(figure, len(chosen), 3, width=6 if len(chosen) == 1 else 3.2, height=2.6)
    for axes, name in zip(panels, chosen):
        variable = predicted.locate(name)[0]
        observed = np.ravel(record.observed[name][1])[variable.elements]
        draws = predicted.flat_draws(variable)
        draws = draws.reshape(draws.shape[0] * draws.shape[1], len(observed))
        present = ~np.isnan(observed)
        if present.sum() == 1:
            draw_marginal(axes, predicted, Element(variable, int(present.argmax())), "predicted")
            axes.axvline(observed[present][0], color=INK, linewidth=2, label="observed")
        elif present.any():
            replicates = _spaced(draws, MAX_REPLICATES)[:, present]
            _draw_replicates(axes, variable, observed[present], replicates)
        canvas.title(axes, name)
    canvas.legend(figure, panels)


def _spaced(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[:: max(1, len(rows) // count)][:count]


def _draw_replicates(
    axes: Axes, variable: Variable, observed: np.ndarray, replicates: np.ndarray
) -> None:
    values = canvas.bar_values(variable, observed, _spaced(replicates, REPLICATES))
    if values is None:
        _draw_replicate_curves(axes, observed, replicates)
        return
    low, middle, high = np.quantile(canvas.shares(replicates, values), [0.05, 0.5, 0.95], axis=0)
    axes.bar(values, canvas.shares(observed, values), 0.7, fill=False, ec=INK, label="observed")
    spans = [middle - low, high - middle]
    axes.errorbar(values, middle, spans, fmt="o", color=BLUE, markersize=4, label="predicted")
    canvas.name_values(axes, variable, values)


def _draw_replicate_curves(axes: Axes, observed: np.ndarray, replicates: np.ndarray) -> None:
    pooled = canvas.finite(np.append(replicates, observed))
    support = (pooled.min(initial=np.inf), pooled.max(initial=-np.inf))
    for replicate in _spaced(replicates, REPLICATES):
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
