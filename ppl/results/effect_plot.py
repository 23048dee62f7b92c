"""A quantity against an input, with a curve and a band for each value of another."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from ppl.results import canvas
from ppl.results.canvas import literal
from ppl.results.engine import Effect
from ppl.results.record import Record
from ppl.variables import interval_ends, quantile_levels

DODGE = 0.5  # the width that the groups' marks share, where labels are 1 apart


def effect(figure: Figure, record: Record, found: Effect) -> None:
    (axes,) = canvas.panels(figure, 1, 1, width=6.5, height=3.6)
    along, by = found.along, found.by
    levels = interval_ends(np.array(quantile_levels(record.interval)))
    lows, highs = np.quantile(found.draws, levels, axis=0)
    groups = ["mean"] if by is None else [literal(name) for name in by.names]
    colours = canvas.colours(len(groups))
    for k, (group, mean, colour) in enumerate(zip(groups, found.draws.mean(0), colours)):
        if along.labels is None:
            axes.plot(along.values, mean, color=colour, linewidth=1.8, label=group)
            axes.fill_between(along.values, lows[k], highs[k], color=colour, alpha=0.2, linewidth=0)
        else:
            places = np.arange(len(mean)) + DODGE * ((k + 0.5) / len(groups) - 0.5)
            axes.plot(places, mean, "o", color=colour, markersize=5, label=group)
            axes.vlines(places, lows[k], highs[k], color=colour, linewidth=2)
    if along.labels is None:
        axes.margins(x=0)
    else:
        canvas.name_places(axes, along.names)
    axes.set_xlabel(literal(along.name))
    axes.set_ylabel(literal(found.name))
    if by is not None:
        axes.legend(
            axes.lines,
            groups,
            title=literal(by.name),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize=8,
        )
    bands = f"mean, and {' to '.join(record.interval_names)}"
    canvas.footnote(figure, "; ".join(filter(None, (bands, found.note))))
