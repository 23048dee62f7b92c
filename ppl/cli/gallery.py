"""`ppl examples`."""

from __future__ import annotations

import json
import os

import click

from ppl.cli import shared, terminal
from ppl.errors import UsageError


def title_of(text: str) -> str:
    """A model's first comment line."""
    comments = (line.strip() for line in text.splitlines() if line.lstrip().startswith("#"))
    return next(comments, "").lstrip("# ")


@click.command()
@click.argument("name", required=False)
@shared.json_option
def examples(name: str | None, as_json: bool) -> None:
    """List the gallery, or copy the model NAME to NAME.ppl."""
    from ppl.api import loading
    from ppl.results.files import write_text

    texts = loading.gallery()
    if name is None:
        titles = {name: title_of(text) for name, text in texts.items()}
        width = max(map(len, titles), default=0)
        lines = (f"{name:{width}}  {title}" for name, title in titles.items())
        terminal.show(json.dumps(titles) if as_json else "\n".join(lines))
        return
    text = loading.example(name).program.source.text
    path = f"{name}.ppl"
    try:
        open(path, "x").close()  # claims the name, so nothing can be overwritten
    except FileExistsError:
        raise UsageError(f"{path} already exists", hint="rename or remove it first") from None
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    try:
        write_text(path, text)
    except BaseException:
        os.unlink(path)
        raise
    terminal.show(json.dumps({"written": path}) if as_json else f"wrote {path}")
