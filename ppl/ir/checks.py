"""What must hold on each row of a model, and what to say where it does not.

A check that data settle raises its error at once. One that turns on unknowns becomes a guard: a
term of the log density that is -inf where the check is broken, and counts each breach in a cell.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from enum import StrEnum

from ppl.errors import Error, Span
from ppl.ir.expr import Expr
from ppl.ir.rows import Rows
from ppl.ir.statements import Table
from ppl.quick_dataclass import dataclass

# A check has two counters, side by side: of states during inference, and of finished draws.
COUNTERS = 2
AFTERWARDS = 1  # the offset of the second


class Nature(StrEnum):
    """What a check on unknowns asks for, and so what a breach means."""

    RANGE = "range"  # a parameter in its range: states that break it have zero density
    NUMBER = "number"  # the same, of a value that may be NaN
    IDENTITY = "identity"  # an equality, such as a sum of 1: an error if no state meets it
    FATAL = "fatal"  # an error if any state breaks it, as an index out of range is
    SOLVED = "solved"  # a solver's success: where it fails the density is unknown, and not zero
    TAME = "tame"  # the same, where what fails is a solution that runs away

    @property
    def is_of_a_solver(self) -> bool:
        return self in (Nature.SOLVED, Nature.TAME)

    @property
    def cuts(self) -> bool:
        """Whether a state that breaks it has zero density."""
        return self in (Nature.RANGE, Nature.NUMBER, Nature.IDENTITY)


@dataclass(frozen=True)
class Wording:
    """What is said of a check: its rule in a warning, and its message in an error."""

    rule: str  # it names no value, since a warning stands for many states
    message: Callable[..., str]  # of the values that the check shows; NaN for one not known

    @classmethod
    def but(cls, rule: str, finding: Callable[..., str]) -> Wording:
        """With the message "RULE, but FINDING"."""
        return cls(rule, lambda *values: f"{rule}, but {finding(*values)}")

    @classmethod
    def fixed(cls, message: str) -> Wording:
        return cls(message, lambda *values: message)


@dataclass(frozen=True, eq=False)
class Check:
    """A requirement on some rows, and the error to give where it is broken."""

    broken: Expr
    rows: Rows
    span: Span | None
    wording: Wording
    shown: Sequence[Expr]  # the values that its message is given
    hint: str | None
    kind: type[Error]
    nature: Nature

    @property
    def rule(self) -> str:
        return self.wording.rule

    def error(self, row: int, values: Sequence[float]) -> Error:
        message = self.wording.message(*values)
        return self.kind(message, self.span, self.rows.describe(row), self.hint)


@dataclass(frozen=True, eq=False)
class Guard:
    """A log density that enforces a check, and one statement that relies on it."""

    table: Table
    statement: Hashable


def number(value: float) -> str:
    """A value as a message shows it."""
    return "NaN" if math.isnan(value) else f"{value:.10g}"


def actual_value(value: float) -> str:
    """The finding of a rule that reads "x must be ..."."""
    return "never is" if math.isnan(value) else f"is {number(value)}"
