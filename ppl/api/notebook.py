"""Models in Jupyter: their display, and the `%%ppl` cell magic."""

from __future__ import annotations

from typing import Any

from ppl.errors import Error, Source, UsageError
from ppl.workflow.diagram.plates import Diagram

MAX_CHARACTERS = 20_000  # displayed unasked


def model_html(source: Source, diagram: Diagram) -> str:
    """The highlighted text beside the plate diagram."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter

    from ppl.syntax.highlight import PplLexer

    text = source.text
    if len(text) > MAX_CHARACTERS:
        text = text[:MAX_CHARACTERS] + "\n..."
    code = highlight(text, PplLexer(), HtmlFormatter(noclasses=True))
    picture = diagram._repr_html_() if diagram.is_legible else ""
    style = "display:flex;flex-wrap:wrap;gap:2em;align-items:flex-start"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{code}{picture}</div>'


def register(shell: Any, parse: Any) -> None:
    """`%%ppl NAME` defines the model NAME, or `model`, from the rest of the cell."""

    def ppl(line: str, cell: str) -> Any:
        name = line.strip() or "model"
        if not name.isidentifier():
            raise UsageError(f"`{name}` cannot name a Python variable", hint="write %%ppl NAME")
        shell.user_ns[name] = parse(cell, name)
        return shell.user_ns[name]

    shell.register_magic_function(ppl, "cell")
    # IPython shows these lines in place of a traceback.
    Error._render_traceback_ = lambda error: str(error).splitlines()  # type: ignore[attr-defined]
