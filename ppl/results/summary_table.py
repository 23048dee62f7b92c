"""The rows of the summary table, as text cells that a terminal and a web page both show."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ppl.data.element_names import element_names, value_name, value_names
from ppl.results.digits import number, probability
from ppl.results.estimates import estimate, precision
from ppl.results.record import Record
from ppl.variables import Variable

COLUMNS = ("mean", "sd", "5%", "95%", "histogram", "ESS", "R-hat")
BARS = " ▁▂▃▄▅▆▇█"
BINS = 12
MAX_VALUES = 8


@dataclass
class Row:
    name: str
    cells: dict[str, str] = field(default_factory=dict)  # by column
    remark: str = ""  # probabilities, a closed form, or a count of the rows left out


def variable_rows(record: Record, variable: Variable, most: int | None) -> list[Row]:
    """A row an element; past `most`, the first few, a count of the rest, and the last."""
    count = len(variable.elements)
    if most is None or count <= most:
        return _element_rows(record, variable, np.arange(count))
    head = max(1, most // 2 - 1)
    rows = _element_rows(record, variable, np.array([*range(head), count - 1]))
    if count > len(rows):
        rows.insert(head, Row("...", remark=f"{count - len(rows):,} more of {variable.name}"))
    return rows


def _element_rows(record: Record, variable: Variable, chosen: np.ndarray) -> list[Row]:
    found = estimate(record, variable, chosen)
    trust = precision(record, variable, found.sd, chosen)
    exact = record.exact(variable)
    rows = [Row(name) for name in element_names(variable, chosen)]
    for i, row in enumerate(rows):
        mean, sd = float(found.mean[i]), float(found.sd[i])
        if record.is_point and not exact:
            named = variable.kind != "real" and mean.is_integer()
            row.cells["value"] = value_name(variable, int(mean)) if named else number(mean) or "nan"
            continue
        shares = None if found.probabilities is None else found.probabilities[i]
        if shares is None or variable.kind == "integer":
            low, _, high = found.quantiles[i].tolist()
            # A heavy tail inflates the sd, which must not round the interval away.
            spread = min((s for s in (sd, high - low) if s > 0), default=math.nan)
            step = spread if variable.kind == "real" else math.nan
            row.cells = {
                "mean": number(mean, sd if math.isfinite(sd) else spread) or "nan",
                "sd": number(sd, sd),
                "5%": number(low, step),
                "95%": number(high, step),
            }
            if not exact:
                draws = record.flat_draws(variable)[:, :, chosen[i]]
                row.cells["histogram"] = histogram(draws, variable.kind != "real")
        if shares is not None:
            row.remark = _shares(variable, shares)
        if exact and exact.forms and variable.kind in ("real", "integer"):
            row.remark = exact.forms[chosen[i]] or row.remark
        if math.isfinite(trust.ess[i]):
            row.cells["ESS"] = f"{trust.ess[i]:.0f}"
        if not math.isnan(rhat := trust.rhat[i]):
            row.cells["R-hat"] = f"{rhat:.3f}" if rhat < 100 else f"{rhat:.3g}"
    return rows


def _shares(variable: Variable, shares: np.ndarray) -> str:
    if variable.kind == "boolean":
        true = dict(zip(value_names(variable), shares)).get("true", 0.0)
        return f"P(true) = {probability(true)}"
    names = value_names(variable)
    shown = np.sort(np.argsort(-shares, kind="stable")[:MAX_VALUES])
    if len(shares) > MAX_VALUES:
        shown = shown[shares[shown] > 0]
    parts = [f"{names[i]}: {probability(shares[i])}" for i in shown]
    if (rest := np.delete(shares, shown).sum()) > 0:
        parts.append(f"others: {probability(rest)}")
    return ", ".join(parts)


def histogram(draws: np.ndarray, discrete: bool) -> str:
    """The central 99% of the draws, in block characters."""
    values = np.sort(draws[np.isfinite(draws)]).astype(np.float64)
    trimmed = len(values) // 200
    values = values[trimmed : len(values) - trimmed]
    if not len(values) or values[0] == values[-1]:
        return ""
    if discrete and (span := float(values[-1]) - float(values[0]) + 1) < 1e6:
        bins = (values - values[0]) // math.ceil(span / BINS)
    else:
        values /= np.abs(values).max()
        bins = np.minimum((values - values[0]) / (values[-1] - values[0]) * BINS, BINS - 1)
    counts = np.bincount(bins.astype(np.intp))
    return "".join(BARS[math.ceil(8 * count / counts.max())] for count in counts)
