"""A table of measurements: how to fill its rows, and how it reads in Markdown."""

import math
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

NONE = "–"


@dataclass
class Table:
    name: str  # as in the page's <!-- table NAME --> comment
    method: str
    columns: list[str]  # the first holds the row's name
    rows: dict[str, Callable]  # each takes a Bench and returns the other cells
    footer: Callable | None = None  # takes the cells of the measured rows, by name

    def markdown(self, records, published=""):
        """A row with no record keeps its line of the `published` table."""
        lines = [line(self.columns), line(["---"] * len(self.columns))]
        kept = []
        for name in self.rows:
            if name in records:
                cells = records[name]["cells"]
                lines.append(line([name, *cells, *[None] * (len(self.columns) - 1 - len(cells))]))
            else:
                kept += (found := re.findall(rf"(?m)^\| {re.escape(name)} \|.*$", published))
                lines += found
        notes = [self.footer({n: r["cells"] for n, r in records.items()})] if self.footer else []
        notes.append(provenance(records.values()))
        if kept:
            notes.append(f"Rows kept from an earlier run: {len(kept)}.")
        return "\n\n".join([wrap(self.method), "\n".join(lines), wrap(" ".join(notes))])


def provenance(records):
    machines = sorted({record["machine"] for record in records})
    peers = sorted({version for record in records for version in record["peers"]})
    return f"Measured on {'; '.join(machines)}" + (
        f", against {', '.join(peers)}." if peers else "."
    )


def wrap(text):
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)


def figure(value):
    """Three significant digits."""
    if value is None or isinstance(value, str):
        return value or NONE
    if isinstance(value, int) or not value or not math.isfinite(value):
        return f"{value:,}"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def line(cells):
    return "| " + " | ".join(map(figure, cells)) + " |"


def rewrite(page, name, render):
    """Replace the text between a table's two comments by render(that text)."""
    pattern = rf"(?s)(<!-- table {name} -->\n)(.*?)(<!-- end -->)"
    text, found = re.subn(pattern, lambda m: f"{m[1]}{render(m[2])}\n{m[3]}", page)
    if not found:
        raise SystemExit(f"the page has no <!-- table {name} --> ... <!-- end --> to fill")
    return text


def flagged(value, converged):
    return value if converged else f"{figure(value)} (unconverged)"
