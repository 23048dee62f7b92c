"""The syntax trees of ppl's source, parsed once and only if a test asks."""

import ast
import functools
from pathlib import Path

ROOT = Path(__file__).parent.parent


@functools.cache
def sources():
    """By their paths from the root."""
    paths = sorted((ROOT / "ppl").rglob("*.py"))
    return {path.relative_to(ROOT): ast.parse(path.read_text("utf-8")) for path in paths}


def statements(tree):
    """At any depth. Unlike `ast.walk`, it keeps out of expressions, which are most of a tree."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(tree, field, ()):
            yield child
            yield from statements(child)
