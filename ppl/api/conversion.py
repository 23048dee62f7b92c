"""A BUGS or JAGS model, written out as ppl."""

from __future__ import annotations

import os
from typing import Any

from ppl.api.bugs_model import BugsModel
from ppl.api.loading import load
from ppl.api.model import Model, Values
from ppl.bugs.lowering import lower
from ppl.data import gather
from ppl.errors import UsageError
from ppl.syntax import tree
from ppl.syntax.formatter import format_program


def convert(model: Model | str | os.PathLike[str], data: Any = None, *, set: Values = None) -> str:
    """A BUGS model, or the file that holds one, as ppl with the same posterior on these data."""
    if not isinstance(model, Model):
        model = load(model)
    if not isinstance(model, BugsModel):
        message = f"{model.program.source.name} is not a BUGS or JAGS model"
        raise UsageError(message, hint="those end in .bug, .bugs, .jags or .txt")
    dataset = gather(data).with_values(set or {}, "--set")
    if dataset.entries:
        # Faults are shown in the BUGS file, not in the output.
        model.problem(dataset, set=set).bind()
    program, warnings = lower(model.program.source, dataset.with_codes())
    notes = [warning.headline for warning in warnings]
    for statement in program.statements:
        supplied = dataset.find(statement.name) if isinstance(statement, tree.Data) else None
        if supplied is not None and supplied.as_codes() is not supplied:
            notes.append(f"`{supplied.name}` is a factor: supply its codes, or declare its labels.")
    if not dataset.entries:
        notes.append("No data were given, so nothing is observed: add `data y` for each such y.")
    comments = (f"# {line}\n" for note in notes for line in note.splitlines())
    return "".join(comments) + format_program(program)
