"""What a planner rule is: a name, and a function from a plan to a better plan or a refusal."""

from __future__ import annotations

from collections.abc import Callable

from ppl.plan.plan import Plan
from ppl.quick_dataclass import dataclass


@dataclass(frozen=True)
class Declined:
    """Why a rule left the plan as it was, in the modeller's words. `ppl explain` shows it."""

    reason: str


@dataclass(frozen=True)
class Rule:
    """A rewrite of the plan, which may decline with a reason."""

    name: str  # by which `--off` switches it off
    apply: Callable[[Plan], Plan | Declined]  # it must leave the posterior as it is
