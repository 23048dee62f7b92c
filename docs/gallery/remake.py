"""Remake docs/gallery.md and its figures: `python docs/gallery/remake.py [MODEL]...`.

With names, only those figures are redrawn.
"""

from __future__ import annotations

import io
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cognition_figures
import statistics_figures
from matplotlib.figure import Figure
from PIL import Image

from ppl.api.loading import gallery
from ppl.cli.gallery import title_of

HERE = Path(__file__).parent
LONG_DATA = re.compile(r"^(data [^\n]* = \[)\n.*?^\]", re.MULTILINE | re.DOTALL)


def answer(command: str) -> str:
    arguments = [sys.executable, "-m", "ppl", *shlex.split(command)]
    printed = subprocess.run(arguments, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    return f"$ ppl {command}\n{printed.partition('plan:')[0].rstrip()}"


def draw(name: str) -> None:
    figure, full_colour = Figure(layout="constrained"), io.BytesIO()
    (vars(statistics_figures) | vars(cognition_figures))[name](figure)
    figure.savefig(full_colour, format="png", dpi=90)
    small = Image.open(full_colour).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE)
    small.save(HERE / f"{name}.png", optimize=True)


def describe(name: str, entry: dict[str, Any]) -> Iterator[str]:
    source = gallery()[name]
    yield f"### {name}"
    yield textwrap.fill(f"**{entry['question']}** {entry.get('numbers', '')}".rstrip(), 100)
    shown, cuts = LONG_DATA.subn(r"\1...]", source)
    yield f"```{'text' if cuts else 'ppl'}\n{shown.rstrip()}\n```"
    yield "```console\n" + "\n\n".join(map(answer, entry["commands"])) + "\n```"
    yield f"![{title_of(source)}](gallery/{name}.png)"
    yield textwrap.fill(entry["caption"], 100)


def main(chosen: list[str]) -> None:
    contents = tomllib.loads((HERE / "entries.toml").read_text("utf-8"))
    index, body = ["| Topic | Models |", "|---|---|"], []
    for section in contents["section"]:
        links = ", ".join(f"[{name}](#{name})" for name in section["models"])
        index.append(f"| {section['title']} | {links} |")
        body.append(f"## {section['title']}")
        for name, entry in section["models"].items():
            body += describe(name, entry)
            if name in chosen or not chosen:
                draw(name)
    page = "\n\n".join(["# Gallery", contents["intro"].strip(), "\n".join(index), *body])
    (HERE.parent / "gallery.md").write_text(page + "\n", "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
