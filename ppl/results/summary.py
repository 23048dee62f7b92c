"""The readable summary of a result, for a terminal and for a notebook."""

from __future__ import annotations

import functools
import itertools
import json
import textwrap
import unicodedata
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from ppl.data.element_names import printable
from ppl.results.digits import counted, number
from ppl.results.estimates import EVERY, element_entries, plain
from ppl.results.record import Record
from ppl.results.summary_table import COLUMNS, Row, variable_rows
from ppl.variables import Variable

WIDTH = 100
DEFAULT_ROWS = 12
WIDEST_NAME = 32
GAP = "  "


class Summary:
    """Prints as a table; `summary["mu[1]"]` holds an element's figures as the JSON does."""

    def __init__(self, record: Record, rows: int | None = DEFAULT_ROWS) -> None:
        self._record, self._most = record, rows

    def __getitem__(self, name: str) -> dict[str, Any]:
        """An element's figures; for an array, those of each element by its name."""
        variable, row = self._record.locate(name)
        entries = element_entries(self._record, variable, EVERY if row is None else np.array([row]))
        return entries if row is None and variable.axes else next(iter(entries.values()), {})

    def __contains__(self, name: object) -> bool:
        return name in self._record

    @functools.cached_property
    def _rows(self) -> list[Row]:
        record = self._record
        return [row for v in record.variables for row in variable_rows(record, v, self._most)]

    @property
    def _columns(self) -> list[str]:
        return [c for c in ("value", *COLUMNS) if any(row.cells.get(c) for row in self._rows)]

    def __str__(self) -> str:
        record = self._record
        steps = (f"{_listed(step.variables)}: {step.step}" for step in record.plan)
        plan = [
            line
            for title, step in zip(steps, record.plan)
            for line in (*_wrap(title, "  ", "    "), *_wrap(step.why, "      ", "      "))
        ]
        sections = [
            _wrap(heading(record)),
            _table_lines(self._rows, self._columns),
            [line for key, text in facts(record) for line in _wrap(f"{key}: {text}")],
            ["plan:", *plan] if plan else [],
            [line for text in cautions(record) for line in _warning_lines(text)],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    __repr__ = __str__

    def table_html(self) -> str:
        columns = self._columns
        remarks = any(row.remark for row in self._rows)
        left = ' style="text-align:left"'
        bars = ' style="text-align:left;white-space:pre;font-family:monospace;color:#3b75af"'
        head = "".join(f"<th{left * (c == 'histogram')}>{c}</th>" for c in columns)
        lines = [f"<table><thead><tr><th></th>{head}{'<th></th>' * remarks}</tr></thead><tbody>"]
        for row in self._rows:
            cells = "".join(
                f"<td{bars * (c == 'histogram')}>{escape(row.cells.get(c, ''))}</td>"
                for c in columns
            )
            remark = f"<td{left}>{escape(row.remark)}</td>" * remarks
            lines.append(f"<tr><th{left}>{escape(row.name)}</th>{cells}{remark}</tr>")
        return "\n".join([*lines, "</tbody></table>"])

    def _repr_html_(self) -> str:
        record = self._record
        plan = f"<details><summary>plan</summary>{plan_html(record)}</details>" * bool(record.plan)
        # The classes stop notebooks from reading dollar signs in labels as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(heading(record))}</b></p>'
            f"{cautions_html(record)}{self.table_html()}{facts_html(record)}{plan}</div>"
        )


def heading(record: Record, named: bool = True) -> str:
    chains, length = record.draw_shape
    parts = [record.method]
    if record.is_point:
        parts.append("one draw" if record.independent else "a point estimate")
    elif chains and not all(map(record.exact, record.variables)):
        if record.is_markov_chain:
            parts.append(f"{counted(chains, 'chain')} of {counted(length, 'draw')}")
        elif record.effective_size is not None:
            parts.append(f"{counted(chains * length, 'draw')} worth {record.effective_size:,.0f}")
        else:
            parts.append(counted(chains * length, "independent draw"))
    if record.approximate and not record.is_point:
        parts.append("an approximation")
    if record.method != "exact":
        parts.append(f"seed {record.seed}")
    if not record.converged:
        parts.append("NOT CONVERGED")
    return (f"{record.model_name}: " if named and record.model_name else "") + ", ".join(parts)


def facts(record: Record) -> list[tuple[str, str]]:
    """What is shown under the table."""
    found = []
    if record.observed:
        names = [
            f"{name} ({_coverage(variable, values)})" if variable.axes else name
            for name, (variable, values) in record.observed.items()
        ]
        found.append(("observed", _listed(names)))
    # With no evidence, its probability is 1 and says nothing.
    if record.log_evidence is not None and (record.observed or abs(record.log_evidence) > 1e-9):
        text = f"{record.log_evidence:z.4f}"
        if error := record.log_evidence_error:
            text = f"{number(record.log_evidence, 10 * error)} ± {number(error, 10 * error)}"
        found.append(("log evidence", text))
    for key, value in plain(record.details).items():
        if isinstance(value, float):
            value = number(value) if value.is_integer() or abs(value) >= 1e4 else f"{value:.4g}"
        if value is not None:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            found.append((key.replace("_", " "), text if len(text) < 300 else text[:300] + "..."))
    return found


def _coverage(variable: Variable, values: np.ndarray) -> str:
    present = ~np.isnan(values).ravel()
    seen, supplied = int(present[variable.elements].sum()), int(present.sum())
    return f"{seen:,} of " * (seen < supplied) + counted(supplied, "value")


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
        f"<li><b>{escape(_listed(s.variables))}</b>: {escape(s.step)}<br>"
        f"<i>{escape(s.why)}</i></li>"
        for s in record.plan
    )
    return f"<ul>{''.join(items)}</ul>"


def _listed(names: Sequence[str], most: int = 20) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def titled(warning: str) -> str:
    """Warnings laid out by `errors.describe` already say what they are."""
    return warning if "warning: " in warning.partition("\n")[0] else f"warning: {warning}"


def _warning_lines(warning: str) -> list[str]:
    first, *rest = titled(warning).split("\n")
    return _wrap(first) + [part for line in rest for part in _wrap(line, "", "    ")]


def _wrap(text: str, first: str = "", later: str = "  ", width: int = WIDTH) -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=False,
    )


def terminal_width(text: str) -> int:
    """The columns of a terminal that the text takes."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


def pad(text: str, width: int, left: bool) -> str:
    fill = " " * (width - terminal_width(text))
    return text + fill if left else fill + text


def _table_lines(rows: list[Row], columns: list[str]) -> list[str]:
    if not rows:
        return ["no variables are reported"]
    rows = [
        Row(printable(row.name), {c: printable(t) for c, t in row.cells.items()}, row.remark)
        for row in rows
    ]
    widths = {
        c: max(len(c), *(terminal_width(row.cells.get(c, "")) for row in rows)) for c in columns
    }
    name_width = min(WIDEST_NAME, max(terminal_width(row.name) for row in rows))
    if name_width + sum(len(GAP) + width for width in widths.values()) > WIDTH:
        widths.pop("histogram", None)
        name_width = max(3, min(name_width, WIDTH - sum(len(GAP) + w for w in widths.values())))
    header = [Row("", {c: c for c in widths})] if widths else []
    return [line.rstrip() for row in header + rows for line in _row_lines(row, name_width, widths)]


def _row_lines(row: Row, name_width: int, widths: dict[str, int]) -> list[str]:
    """A remark takes the row's empty leading cells if it fits, else its end, else new lines."""
    lines = [] if terminal_width(row.name) <= name_width else _wrap(row.name)
    start = pad("" if lines else row.name, name_width, left=True) + GAP
    cells = [pad(row.cells.get(c, ""), w, left=c == "histogram") for c, w in widths.items()]
    remark, figures = printable(row.remark), GAP.join(cells).rstrip()
    if not remark:
        return [*lines, start + figures]
    vacant = list(itertools.takewhile(str.isspace, cells))
    room = len(GAP.join(vacant))
    if figures and terminal_width(remark) <= room:
        return [*lines, start + pad(remark, room, left=True) + figures[room:]]
    if not figures:
        indent = " " * terminal_width(start)
        first, *rest = _wrap(remark, indent, indent) or [""]
        return [*lines, start + first.lstrip(), *rest]
    if terminal_width(whole := start + GAP.join([*cells, remark])) <= WIDTH:
        return [*lines, whole]
    return [
        *lines,
        start + figures,
        *_wrap(remark, " " * terminal_width(start), " " * terminal_width(start)),
    ]
