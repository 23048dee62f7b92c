"""The rows of the summary table, as text cells that a terminal and a web page both show."""

from __future__ import annotations

import math
from dataclasses import field

import numpy as np

from ppl.data.element_names import element_names, value_name, value_names
from ppl.quick_dataclass import dataclass
from ppl.results.digits import number, probability
from ppl.results.estimates import Estimates, estimate, precision
from ppl.results.record import Record
from ppl.variables import Variable

COLUMNS = ("value", "mean", "sd", "lower", "upper", "histogram", "ESS", "R-hat")
BARS = " ▁▂▃▄▅▆▇█"
BINS = 12  # of a histogram, each one character wide
TRIMMED_ONE_IN = 200  # draws, at each end of a histogram
MAX_INTEGER_SPAN = 1e6  # past this, bins need not hold equal numbers of integers
MAX_VALUES = 8  # whose probabilities are shown


@dataclass
class Row:
    name: str
    cells: dict[str, str] = field(default_factory=dict)  # by column
    remark: str = ""  # probabilities, a closed form, or a count of the rows left out


def variable_rows(record: Record, variable: Variable, max_rows: int | None) -> list[Row]:
    """A row an element; past `max_rows`, the first few, a count of the others, and the last."""
    count = len(variable.elements)
    if max_rows is None or count <= max_rows:
        return _element_rows(record, variable, np.arange(count))
    head = max(1, max_rows // 2 - 1)
    rows = _element_rows(record, variable, np.array([*range(head), count - 1]))
    if count > len(rows):
        rows.insert(head, Row("...", remark=f"{count - len(rows):,} more of {variable.name}"))
    return rows


def _element_rows(record: Record, variable: Variable, chosen: np.ndarray) -> list[Row]:
    estimates = estimate(record, variable, chosen)
    exact = record.exact(variable)
    names = element_names(variable, chosen)
    if record.is_point and not exact:
        values = [_point_text(variable, value) for value in estimates.mean.tolist()]
        return [Row(name, {"value": value}) for name, value in zip(names, values)]

    errors = precision(record, variable, estimates.sd, chosen)
    rows = [Row(name) for name in names]
    for i, row in enumerate(rows):
        row.cells = _diagnostic_cells(errors.ess[i], errors.rhat[i])
        if estimates.probabilities is not None:
            row.remark = _probabilities_text(variable, estimates.probabilities[i])
        if estimates.probabilities is None or variable.kind == "integer":
            row.cells |= _moment_cells(variable, estimates, i, bool(exact))
            if not exact:
                draws = record.flat_draws(variable)[:, :, chosen[i]]
                row.cells["histogram"] = histogram(draws, discrete=variable.kind != "real")
        if exact and exact.forms and variable.kind in ("real", "integer"):
            row.remark = exact.forms[chosen[i]] or row.remark
    return rows


def _point_text(variable: Variable, value: float) -> str:
    if variable.kind != "real" and value.is_integer():
        return value_name(variable, int(value))
    return number(value) or "nan"


def _moment_cells(
    variable: Variable, estimates: Estimates, i: int, is_exact: bool
) -> dict[str, str]:
    mean, sd = float(estimates.mean[i]), float(estimates.sd[i])
    low, high = estimates.interval[i].tolist()
    # A heavy tail inflates the sd, which must not round away the interval or an exact mean.
    spread = min((width for width in (sd, high - low) if width > 0), default=math.nan)
    quantile_spread = spread if variable.kind == "real" else math.nan
    return {
        "mean": number(mean, sd if math.isfinite(sd) and not is_exact else spread),
        "sd": number(sd, sd),
        "lower": number(low, quantile_spread),
        "upper": number(high, quantile_spread),
    }


def _diagnostic_cells(ess: float, rhat: float) -> dict[str, str]:
    cells = {}
    if math.isfinite(ess):
        cells["ESS"] = f"{ess:.0f}"
    if not math.isnan(rhat):
        cells["R-hat"] = f"{rhat:.3f}" if rhat < 100 else f"{rhat:.3g}"
    return cells


def _probabilities_text(variable: Variable, probabilities: np.ndarray) -> str:
    """Those of the likeliest few values, in the values' own order."""
    names = value_names(variable)
    if variable.kind == "boolean":
        true = dict(zip(names, probabilities)).get("true", 0.0)
        return f"P(true) = {probability(true)}"
    shown = np.sort(np.argsort(-probabilities, kind="stable")[:MAX_VALUES])
    if len(probabilities) > MAX_VALUES:
        shown = shown[probabilities[shown] > 0]
    parts = [f"{names[i]}: {probability(probabilities[i])}" for i in shown]
    others = np.delete(probabilities, shown).sum()
    if others > 0:
        parts.append(f"others: {probability(others)}")
    return ", ".join(parts)


def histogram(draws: np.ndarray, discrete: bool) -> str:
    """The central 99% of the draws, in block characters."""
    values = np.sort(draws[np.isfinite(draws)]).astype(np.float64)
    trimmed = len(values) // TRIMMED_ONE_IN
    values = values[trimmed : len(values) - trimmed]
    if not len(values) or values[0] == values[-1]:
        return ""
    span = float(values[-1]) - float(values[0]) + 1
    if discrete and span < MAX_INTEGER_SPAN:
        bins = (values - values[0]) // math.ceil(span / BINS)
    else:
        values /= np.abs(values).max()  # so that no difference overflows
        bins = np.minimum((values - values[0]) / (values[-1] - values[0]) * BINS, BINS - 1)
    counts = np.bincount(bins.astype(np.intp))
    tallest = len(BARS) - 1
    return "".join(BARS[math.ceil(tallest * count / counts.max())] for count in counts)
