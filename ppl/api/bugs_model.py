"""A BUGS model, which becomes a ppl program once it is known which names are data."""

from __future__ import annotations

import copy
from typing import Any

from ppl.api.model import Model
from ppl.bind.binder import Binder
from ppl.bind.problem import Problem, Structure
from ppl.bugs.lowering import lower
from ppl.data import Dataset
from ppl.errors import Error, ModelError, SourceWarning
from ppl.quick_dataclass import dataclass
from ppl.syntax.parser import checked_source


@dataclass(frozen=True, eq=False)
class _BugsProblem(Problem):
    """A problem that also reports where the dialects would have disagreed."""

    warnings: tuple[SourceWarning, ...] = ()

    def reading(self, data: Any) -> Dataset:
        return super().reading(data).with_codes()

    def bind(self) -> Binder:
        try:
            binder = super().bind()
        except Error as error:  # the other dialect's reading may be what was meant
            error.notes += tuple(warning.headline for warning in self.warnings)
            raise
        binder.bound.warnings.extend(map(str, self.warnings))
        return binder


class BugsModel(Model):
    """Its `program` and `graph` are those with no data supplied."""

    language = "bugs"
    _drawn = False
    _warnings: tuple[SourceWarning, ...] = ()  # of the latest lowering

    def __init__(self, text: str, name: str = "<model>") -> None:
        super().__init__(lower(checked_source(text, name), Dataset())[0])
        if not self.program.statements:
            raise ModelError(f"{name} has no statement", hint="write one inside `model { }`")

    def structure_for(self, dataset: Dataset) -> Structure:
        program, warnings = lower(self.program.source, dataset.with_codes(), self._drawn)
        self._warnings = tuple(warnings)
        return Structure(program.source, program.statements)

    def problem(self, data: Any = None, *, drawn: bool = False, **inputs: Any) -> Problem:
        model = copy.copy(self)  # so that calls on one model do not share a lowering's state
        model._drawn = drawn
        problem = Model.problem(model, data, drawn=drawn, **inputs)
        dataset = problem.dataset.with_codes()
        return _BugsProblem(
            problem.structure,
            dataset,
            problem.queries,
            drawn,
            call=problem.call,
            warnings=model._warnings,
        )
