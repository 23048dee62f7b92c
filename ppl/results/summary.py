"""The readable summary of a result, for a terminal and for a notebook."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from dataclasses import replace
from html import escape
from typing import Any

import numpy as np

from ppl.results.digits import abridged, counted, number
from ppl.results.estimates import ALL_ROWS, element_entries, plain
from ppl.results.record import Record
from ppl.results.summary_table import COLUMNS, Row, variable_rows
from ppl.results.text_table import TextTable, wrap
from ppl.variables import Variable

DEFAULT_ROWS = 12  # so that a summary fits on a screen
MAX_NAME_WIDTH = 32  # leaves room for the figures
MIN_NAME_WIDTH = len("...")
MAX_NAMES = 20  # in a list of variables
MAX_DETAIL_LENGTH = 300  # characters
ZERO_LOG_EVIDENCE = 1e-9  # the rounding of a total probability of 1


class Summary:
    """Prints as a table; `summary["mu[1]"]` holds an element's figures as the JSON does."""

    def __init__(
        self,
        record: Record,
        rows: int | None = DEFAULT_ROWS,
        query: Callable[[str], tuple[Record, str]] | None = None,
    ) -> None:
        """`query` gives a result that reports an expression, and its name there."""
        self._query = query
        self._record = record
        self._max_rows = rows

    def __getitem__(self, name: str) -> dict[str, Any]:
        """An element's figures; for an array, those of each element by its name."""
        record = self._record
        if self._query and name not in record:
            record, name = self._query(name)
        variable, row = record.locate(name)
        rows = ALL_ROWS if row is None else np.array([row])
        entries = element_entries(record, variable, rows)
        if row is None and variable.axes:
            return entries
        return next(iter(entries.values()), {})

    def __contains__(self, name: object) -> bool:
        return name in self._record

    @functools.cached_property
    def _rows(self) -> list[Row]:
        record = self._record
        return [row for v in record.variables for row in variable_rows(record, v, self._max_rows)]

    def _table(self, histograms: bool = True) -> TextTable:
        columns = [c for c in COLUMNS if any(row.cells.get(c) for row in self._rows)]
        if not histograms and "histogram" in columns:
            columns.remove("histogram")
        headings = dict(zip(("lower", "upper"), self._record.interval_names))
        return TextTable(
            header=["", *(headings.get(column, column) for column in columns)],
            rows=[[row.name, *(row.cells.get(c, "") for c in columns)] for row in self._rows],
            remarks=[row.remark for row in self._rows],
            bar_columns=["histogram"],
            max_name_width=MAX_NAME_WIDTH,
        )

    def _table_text(self) -> str:
        """To fit the page, the histograms go first, and then the room for names."""
        if not self._rows:
            return "no variables are reported"
        table = self._table()
        if table.excess_width:
            table = self._table(histograms=False)
            name_width = max(MIN_NAME_WIDTH, table.widths[0] - table.excess_width)
            table = replace(table, max_name_width=name_width)
        return table.text()

    def __str__(self) -> str:
        record = self._record
        sections = [
            wrap(heading(record)),
            [self._table_text()],
            [line for key, text in facts(record) for line in wrap(f"{key}: {text}")],
            _plan_lines(record),
            [line for text in cautions(record) for line in _warning_lines(text)],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    __repr__ = __str__

    def table_html(self) -> str:
        return self._table().html()

    def _repr_html_(self) -> str:
        record = self._record
        body = cautions_html(record) + self.table_html() + facts_html(record)
        if record.plan:
            body += f"<details><summary>plan</summary>{plan_html(record)}</details>"
        return notebook_html(heading(record), body)


def notebook_html(title: str, body: str) -> str:
    """The classes stop notebooks from reading dollar signs in labels as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(title)}</b></p>{body}</div>'


def heading(record: Record, named: bool = True) -> str:
    """How the result was found, such as "hmm: mcmc, 4 chains of 1,000 draws, seed 1"."""
    is_simulated = record.method == "exact" and record.approximate
    parts = ["exact given the simulated observers" if is_simulated else record.method]
    if draws := _describe_draws(record):
        parts.append(draws)
    if record.approximate and not record.is_point:
        parts.append("an approximation")
    if record.method != "exact" or is_simulated:
        parts.append(f"seed {record.seed}")
    if not record.converged:
        parts.append("NOT CONVERGED")
    text = ", ".join(parts)
    return f"{record.model_name}: {text}" if named and record.model_name else text


def _describe_draws(record: Record) -> str | None:
    chains, length = record.draw_shape
    if record.is_point:
        return "one draw" if record.independent else "a point estimate"
    if not chains or all(map(record.exact, record.variables)):
        return None
    if record.is_markov_chain:
        return f"{counted(chains, 'chain')} of {counted(length, 'draw')}"
    if record.effective_size is not None:
        return f"{counted(chains * length, 'draw')} worth {record.effective_size:,.0f}"
    return counted(chains * length, "independent draw")


def facts(record: Record) -> list[tuple[str, str]]:
    """What is shown under the table, each with its title."""
    lines = []
    if record.observed:
        names = [
            f"{name} ({_coverage(variable, values)})" if variable.axes else name
            for name, (variable, values) in record.observed.items()
        ]
        lines.append(("observed", abridged(names, MAX_NAMES)))
    if evidence := _log_evidence_text(record):
        lines.append(("log evidence", evidence))
    for key, value in plain(record.details).items():
        if value is not None:
            lines.append((key.replace("_", " "), _detail_text(value)))
    return lines


def _coverage(variable: Variable, values: np.ndarray) -> str:
    """How many of the supplied values the model observes."""
    present = ~np.isnan(values).ravel()
    observed = int(present[variable.elements].sum())
    supplied = int(present.sum())
    total = counted(supplied, "value")
    return f"{observed:,} of {total}" if observed < supplied else total


def _log_evidence_text(record: Record) -> str | None:
    value, error = record.log_evidence, record.log_evidence_error
    if value is None:
        return None
    if not record.observed and not abs(value) > ZERO_LOG_EVIDENCE:
        return None  # with no evidence, its probability is 1 and says nothing
    if not error:
        return f"{value:z.4f}"
    spread = 10 * error  # gives two digits of the error
    return f"{number(value, spread)} ± {number(error, spread)}"


def _detail_text(value: Any) -> str:
    if isinstance(value, float):
        return number(value) if value.is_integer() or abs(value) >= 1e4 else f"{value:.4g}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) < MAX_DETAIL_LENGTH else text[:MAX_DETAIL_LENGTH] + "..."


def _plan_lines(record: Record) -> list[str]:
    lines = ["plan:"] if record.plan else []
    for step in record.plan:
        lines += wrap(f"{abridged(step.variables, MAX_NAMES)}: {step.step}", " " * 2, " " * 4)
        lines += wrap(step.why, " " * 6, " " * 6)
    return lines


def cautions(record: Record) -> list[str]:
    if record.warnings or record.converged:
        return list(record.warnings)
    return ["this answer failed its diagnostics"]


def facts_html(record: Record) -> str:
    lines = [f"<b>{escape(key)}:</b> {escape(text)}" for key, text in facts(record)]
    return f"<p>{'<br>'.join(lines)}</p>" if lines else ""


def cautions_html(record: Record) -> str:
    style = "border-left:4px solid #d9822b;padding:.3em .8em;white-space:pre-wrap"
    return "".join(f'<p style="{style}">{escape(titled(text))}</p>' for text in cautions(record))


def plan_html(record: Record) -> str:
    items = (
        f"<li><b>{escape(abridged(s.variables, MAX_NAMES))}</b>: {escape(s.step)}<br>"
        f"<i>{escape(s.why)}</i></li>"
        for s in record.plan
    )
    return f"<ul>{''.join(items)}</ul>"


def titled(warning: str) -> str:
    """Warnings laid out by `errors.describe` already say what they are."""
    return warning if "warning: " in warning.partition("\n")[0] else f"warning: {warning}"


def _warning_lines(warning: str) -> list[str]:
    first, *later = titled(warning).split("\n")
    return wrap(first) + [part for line in later for part in wrap(line, "", " " * 4)]
