"""Models from text, from files and from the gallery."""

from __future__ import annotations

import os
from importlib import resources
from pathlib import Path

from ppl.errors import UsageError, suggestion
from ppl.model import Model
from ppl.syntax.parser import parse_program

BUGS_EXTENSIONS = (".bug", ".bugs", ".jags", ".txt")


def parse(text: str, name: str = "<model>") -> Model:
    """A model from its text."""
    return Model(parse_program(text, name))


def load(path: str | os.PathLike[str]) -> Model:
    """A model from a file, in the language that its extension names."""
    from ppl.text import read_text

    text, name = read_text(path), os.fspath(path)
    if Path(path).suffix.lower() == ".bif":
        from ppl.questions.network import NetworkModel
        from ppl.syntax.bif import parse_network

        return NetworkModel(parse_network(text, name))
    if Path(path).suffix.lower() in BUGS_EXTENSIONS:
        from ppl.bugs import BugsModel

        return BugsModel(text, name)
    return parse(text, name)


def gallery() -> dict[str, str]:
    """The text of each gallery model, by name."""
    files = sorted(resources.files("ppl.examples").iterdir(), key=lambda file: file.name)
    return {
        f.name.removesuffix(".ppl"): f.read_text("utf-8") for f in files if f.name.endswith(".ppl")
    }


def example(name: str) -> Model:
    """A model of the gallery."""
    texts = gallery()
    if name not in texts:
        hint = suggestion(name, texts) or "`ppl examples` lists them"
        raise UsageError(f"there is no gallery model `{name}`", hint=hint)
    return parse(texts[name], f"{name}.ppl")
