"""One self-contained web page: the model, plan, summary, diagnostics and plots."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from html import escape
from typing import Any

import numpy as np

from ppl.errors import Error
from ppl.results.digits import number
from ppl.results.estimates import estimate, precision
from ppl.results.files import PathLike, atomic_file
from ppl.results.plots import long_series
from ppl.results.record import Record
from ppl.results.summary import Summary, cautions_html, facts_html, heading, plan_html
from ppl.results.text_table import TextTable
from ppl.variables import Variable

MAX_ROWS = 24  # of one array, in the summary
MIN_FOREST_ELEMENTS = 4  # the densities show fewer well enough
DIAGNOSTICS = ("elements", "largest R-hat", "least bulk ESS", "least tail ESS", "largest MCSE")
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #22262a; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { margin-bottom: 0 }
h2 { margin-top: 2rem; border-bottom: 1px solid #d8dce0 }
pre { background: #f4f6f8; padding: 1rem; overflow-x: auto }
.model { display: flex; flex-wrap: wrap; gap: 0 2rem; align-items: center }
.model pre { flex: auto }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #eceef0 }
th:first-child { text-align: left }
tbody th { font-weight: 500 }
img { max-width: 100% }
"""
CAPTIONS = {
    "density": "Marginal distributions",
    "states": "Along the index",
    "forest": "Means and intervals",
    "trace": "Traces",
    "pairs": "Pairs",
    "prior": "Prior against posterior",
    "predictive": "Predictive check",
}


def write_report(
    record: Record, plot: Callable[[str], Any], diagram: Any, checks: bool, path: PathLike
) -> None:
    """`plot` draws a figure of a kind; `checks` adds those that need new draws from the model."""
    name = escape(record.model_name or "ppl report")
    picture = embedded(diagram, "Plate diagram") if diagram else ""
    model = f'<div class="model"><pre>{escape(record.model_text)}</pre>{picture}</div>'
    table = Summary(record, MAX_ROWS).table_html()
    sections = {
        "Model": model if record.model_text else "",
        "Plan": plan_html(record) if record.plan else "",
        "Summary": f'<div class="wide">{table}</div>{facts_html(record)}',
        "Diagnostics": _diagnostics(record),
        "Plots": "\n".join(_picture(plot, kind) for kind in _plot_kinds(record, checks)),
    }
    page = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        f"<title>{name}</title><style>{STYLE}</style></head><body>",
        f"<h1>{name}</h1><p>{escape(heading(record, named=False))}</p>{cautions_html(record)}",
        *(f"<h2>{title}</h2>\n{body}" for title, body in sections.items() if body),
        "</body></html>\n",
    ]
    with atomic_file(path) as file:
        file.write("\n".join(page).encode("utf-8", "replace"))


def _diagnostics(record: Record) -> str:
    seconds = ", ".join(f"{escape(part)} {time:.2f} s" for part, time in record.seconds.items())
    timing = f"<p>Time: {seconds}.</p>" if seconds else ""
    if record.method == "exact":
        return f"<p>The summary is exact. Densities are plotted from random draws.</p>{timing}"
    if record.is_point:
        return f"<p>A single point has no sampling diagnostics.</p>{timing}"
    rows = [_diagnostics_row(record, variable) for variable in record.variables]
    return f'<div class="wide">{TextTable(["", *DIAGNOSTICS], rows).html()}</div>{timing}'


def _diagnostics_row(record: Record, variable: Variable) -> list[str]:
    """The worst of each figure over the variable's elements."""
    errors = precision(record, variable, estimate(record, variable).sd)
    mcse = np.fmax.reduce(errors.mcse, initial=np.nan)
    return [
        variable.name,
        f"{len(variable.elements):,}",
        number(np.fmax.reduce(errors.rhat, initial=np.nan), spread=0.1),
        number(np.fmin.reduce(errors.ess, initial=np.nan), spread=100),
        number(np.fmin.reduce(errors.ess_tail, initial=np.nan), spread=100),
        number(mcse, spread=10 * mcse),
    ]


def _plot_kinds(record: Record, checks: bool) -> Iterator[str]:
    if not record.variables:
        return
    reals = sum(len(v.elements) for v in record.variables if v.kind == "real")
    has_draws = not record.is_point
    wanted = {
        "density": has_draws,
        "states": bool(long_series(record)),
        "forest": reals >= MIN_FOREST_ELEMENTS,
        "trace": record.is_markov_chain,
        "pairs": has_draws and reals > 1,
        "prior": checks and has_draws,
        "predictive": checks,
    }
    yield from (kind for kind, suits in wanted.items() if suits)


def _picture(plot: Callable[[str], Any], kind: str) -> str:
    caption = CAPTIONS[kind]
    try:
        figure = plot(kind)
    except Error as error:  # such as an improper prior, which cannot be drawn
        return f"<h3>{caption}</h3><p>Not drawn: {escape(error.message)}.</p>"
    return f"<h3>{caption}</h3>{embedded(figure, caption)}"


def embedded(figure: Any, caption: str) -> str:
    """A figure as an image element that holds its own data."""
    import matplotlib

    image = io.BytesIO()
    # Text stays text, so the browser supplies any glyph that matplotlib's font lacks.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    encoded = base64.b64encode(image.getvalue()).decode("ascii")
    return f'<img alt="{caption}" src="data:image/svg+xml;base64,{encoded}">'
