"""A BUGS model, which becomes a ppl program once it is known which names are data."""

from __future__ import annotations

import copy
import os
from dataclasses import dataclass
from typing import Any

from ppl.bugs.lowering import lower
from ppl.data import Dataset, gather
from ppl.errors import Error, ModelError, UsageError
from ppl.graph.binding import Binder
from ppl.model import Model, Values
from ppl.problem import Problem, Structure
from ppl.syntax import tree
from ppl.syntax.parser import checked_source
from ppl.syntax.printer import format_program


@dataclass(frozen=True, eq=False)
class _Warned(Problem):
    """A problem that also reports where the dialects would have disagreed."""

    warnings: tuple[str, ...] = ()

    def reading(self, data: Any) -> Dataset:
        return super().reading(data).with_codes()

    def bind(self) -> Binder:
        try:
            binder = super().bind()
        except Error as error:  # the other dialect's reading may be what was meant
            error.notes += tuple(warning.partition("\n")[0] for warning in self.warnings)
            raise
        binder.bound.warnings += self.warnings
        return binder


class BugsModel(Model):
    """Its `program` and `graph` are those with no data supplied."""

    _drawn = False
    _warnings: tuple[str, ...] = ()  # of the latest lowering

    def __init__(self, text: str, name: str = "<model>") -> None:
        super().__init__(lower(checked_source(text, name), Dataset())[0])
        if not self.program.statements:
            raise ModelError(f"{name} has no statement", hint="write one inside `model { }`")

    def structure_for(self, dataset: Dataset) -> Structure:
        program, warnings = lower(self.program.source, dataset.with_codes(), self._drawn)
        self._warnings = tuple(warnings)
        return Structure(program.source, program.statements)

    def problem(self, data: Any = None, *, drawn: bool = False, **inputs: Any) -> Problem:
        own = copy.copy(self)  # so that calls on one model do not share a lowering's state
        own._drawn = drawn
        made = Model.problem(own, data, drawn=drawn, **inputs)
        return _Warned(
            made.structure, made.dataset.with_codes(), made.queries, drawn, own._warnings
        )


def convert(model: Model | str | os.PathLike[str], data: Any = None, *, set: Values = None) -> str:
    """A BUGS model, or the file that holds one, as ppl with the same posterior on these data."""
    if not isinstance(model, Model):
        from ppl.loading import load

        model = load(model)
    if not isinstance(model, BugsModel):
        message = f"{model.program.source.name} is not a BUGS or JAGS model"
        raise UsageError(message, hint="those end in .bug, .bugs, .jags or .txt")
    dataset = gather(data).with_values(set or {}, "--set")
    if dataset.entries:
        model.problem(
            dataset, set=set
        ).bind()  # faults are shown in the BUGS file, not in the output
    program, warnings = lower(model.program.source, dataset.with_codes())
    notes = [warning.partition("\n")[0] for warning in warnings]
    for item in program.statements:
        found = dataset.find(item.name) if isinstance(item, tree.Data) else None
        if found is not None and found.as_codes() is not found:
            notes.append(f"`{found.name}` is a factor: supply its codes, or declare its labels.")
    if not dataset.entries:
        notes.append("No data were given, so nothing is observed: add `data y` for each such y.")
    comments = (f"# {line}\n" for note in notes for line in note.splitlines())
    return "".join(comments) + format_program(program)
