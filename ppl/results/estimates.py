"""The summary figures of a variable's elements, and the JSON object that holds them all."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ppl.data.element_names import element_names, possible_values, value_name, value_names
from ppl.diagnostics.chunks import blocks, order_statistics, tally
from ppl.diagnostics.convergence import diagnose
from ppl.quick_dataclass import dataclass
from ppl.results.heavy_tails import estimable_moments
from ppl.results.record import Record
from ppl.variables import Variable, interval_ends, quantile_levels

ALL_ROWS = slice(None)
QUANTILE_KEYS = ("q5", "q50", "q95", "lower", "upper")  # the last two, if an interval was asked for


@dataclass(frozen=True)
class Estimates:
    """An entry an element; NaN where a figure does not apply."""

    mean: np.ndarray
    sd: np.ndarray
    quantiles: np.ndarray  # (elements, levels)
    probabilities: np.ndarray | None  # (elements, possible values)

    @property
    def interval(self) -> np.ndarray:
        """(elements, 2)"""
        return interval_ends(self.quantiles)


@dataclass(frozen=True)
class Precision:
    """How far the estimates can be trusted; NaN where a figure does not apply."""

    mcse: np.ndarray
    ess: np.ndarray
    ess_tail: np.ndarray
    rhat: np.ndarray


def estimate(record: Record, variable: Variable, rows: np.ndarray | slice = ALL_ROWS) -> Estimates:
    """For some of the reported elements: exact if the result has their marginals."""
    if exact := record.exact(variable):
        probabilities = None if exact.probabilities is None else exact.probabilities[rows]
        return Estimates(exact.mean[rows], exact.sd[rows], exact.quantiles[rows], probabilities)
    draws = record.flat_draws(variable)[:, :, rows]
    levels = quantile_levels(record.interval)
    return _from_draws(variable, draws, record.may_lack_mean(variable)[rows], levels)


def _from_draws(
    variable: Variable, draws: np.ndarray, may_lack_mean: np.ndarray, levels: Sequence[float]
) -> Estimates:
    chains, length, count = draws.shape
    total = chains * length
    mean, sd = np.full((2, count), np.nan)
    quantiles = np.full((count, len(levels)), np.nan)
    values = possible_values(variable) if total > 1 else None
    probabilities = np.empty((count, len(values))) if values else None
    if not total:
        return Estimates(mean, sd, quantiles, probabilities)
    for place, block in blocks(draws):
        mean[place], sd[place] = estimable_moments(block, may_lack_mean[place])
        if total > 1:
            quantiles[place] = _quantiles(block, levels, interpolate=variable.kind == "real")
        if values and probabilities is not None:
            probabilities[place] = _frequencies(block, values)
    return Estimates(mean, sd, quantiles, probabilities)


def _quantiles(rows: np.ndarray, levels: Sequence[float], interpolate: bool) -> np.ndarray:
    """As NumPy's "linear" method; without `interpolate`, as "inverted_cdf", which gives a draw."""
    count = rows.shape[1]
    if interpolate:
        fraction, lower = np.modf(np.multiply(levels, count - 1))
        positions = [int(position) + step for step in (0, 1) for position in lower]
        below, above = np.split(order_statistics(rows, positions), 2, axis=1)
        with np.errstate(invalid="ignore"):
            between = (1 - fraction) * below + fraction * above
        quantiles = np.where((below == above) | (fraction == 0), below, between)
    else:
        quantiles = order_statistics(rows, [math.ceil(level * count) - 1 for level in levels])
    return np.where(np.isnan(rows).any(axis=1, keepdims=True), np.nan, quantiles)


def _frequencies(rows: np.ndarray, values: range) -> np.ndarray:
    """The share of each row that takes each value. Any other value is counted in a spare bin."""
    codes = (rows - values.start) / values.step
    listed = (codes >= 0) & (codes < len(values)) & (codes == np.rint(codes))
    counts = tally(np.where(listed, codes, len(values)).astype(np.intp), len(values) + 1)
    return counts[:, :-1] / rows.shape[1]


def precision(
    record: Record, variable: Variable, sd: np.ndarray, rows: np.ndarray | slice = ALL_ROWS
) -> Precision:
    """The Monte Carlo error and diagnostics of the same elements, given their `sd`."""
    absent = np.full(len(sd), np.nan)
    unknown = Precision(mcse=absent, ess=absent, ess_tail=absent, rhat=absent)
    if record.exact(variable):
        return unknown if record.approximate else replace(unknown, mcse=np.zeros(len(sd)))
    draws = record.flat_draws(variable)
    if record.is_markov_chain:
        diagnostics = diagnose(draws[:, :, rows])
        return Precision(
            mcse=np.where(np.isnan(sd), np.nan, diagnostics.mcse),
            ess=diagnostics.ess_bulk,
            ess_tail=diagnostics.ess_tail if variable.kind == "real" else absent,
            rhat=diagnostics.rhat,
        )
    size: float = draws.shape[0] * draws.shape[1]
    if size < 2:
        return unknown
    if record.effective_size is not None:
        size = min(size, record.effective_size)
    return replace(unknown, mcse=sd / math.sqrt(size), ess=np.full(len(sd), float(size)))


def element_entries(
    record: Record, variable: Variable, rows: np.ndarray | slice = ALL_ROWS
) -> dict[str, dict[str, Any]]:
    """Each element's figures by its name, as JSON holds them."""
    estimates = estimate(record, variable, rows)
    errors = precision(record, variable, estimates.sd, rows)
    columns = {
        "mean": estimates.mean,
        "sd": estimates.sd,
        **dict(zip(QUANTILE_KEYS, estimates.quantiles.T)),
        "mcse": errors.mcse,
        "ess": errors.ess,
        "rhat": errors.rhat,
    }
    table = zip(*map(_finite_or_none, columns.values()))
    entries = [dict(zip(columns, figures)) for figures in table]

    exact = record.exact(variable)
    if estimates.probabilities is not None:
        names = value_names(variable)
        for entry, probabilities in zip(entries, _finite_or_none(estimates.probabilities)):
            entry["probabilities"] = dict(zip(names, probabilities))
    elif record.is_point and variable.kind == "label" and not exact:
        for entry in entries:
            if entry["mean"] is not None:
                entry["label"] = value_name(variable, int(entry["mean"]))
    if exact and exact.forms:
        for entry, row in zip(entries, np.arange(len(exact.forms))[rows].tolist()):
            if exact.forms[row]:
                entry["form"] = exact.forms[row]
    return dict(zip(element_names(variable, rows), entries))


def _finite_or_none(values: np.ndarray) -> list[Any]:
    finite = np.isfinite(values)
    if finite.all():
        return values.tolist()
    return np.where(finite, values.astype(object), np.array(None)).tolist()


def plain(value: Any) -> Any:
    """The value in JSON's types, with null for what is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_dict(record: Record) -> dict[str, Any]:
    """The object that `--json` prints. A method's details stand beside the standard keys."""
    variables: dict[str, Any] = {}
    for variable in record.variables:
        variables.update(element_entries(record, variable))
    answer = {
        "method": record.method,
        "seed": plain(record.seed),
        "variables": variables,
        "log_evidence": plain(record.log_evidence),
        "log_evidence_error": plain(record.log_evidence_error),
        "converged": bool(record.converged),
        "approximate": bool(record.approximate),
        "warnings": list(record.warnings),
        "plan": [plain(asdict(step)) for step in record.plan],
        "seconds": plain(record.seconds),
    }
    if record.interval is not None:
        answer["interval"] = record.interval
    return answer | {
        key: entry for key, entry in plain(record.details).items() if key not in answer
    }
