"""The program of each seed: random statements, or a textbook model."""

from __future__ import annotations

from .case import Case, case_of
from .choices import Choices
from .rewriting import far_away, with_hierarchy
from .statements import Statements
from .textbook import FAMILIES, textbook_model

__all__ = ["Case", "case_of", "generate"]

TEXTBOOK, FAR_AWAY, BESIDE_A_HIERARCHY = 0.45, 0.06, 0.02  # shares of the programs


def generate(seed: int) -> Case:
    choices = Choices(f"program {seed}")
    if choices.chance(TEXTBOOK):
        case = textbook_model(choices.one(*FAMILIES), seed)
    else:
        case = Statements(seed).case()
        if choices.chance(FAR_AWAY):
            case = far_away(case, choices) or case
    if choices.chance(BESIDE_A_HIERARCHY) and case.has_posterior and not case.improper:
        return with_hierarchy(case, choices)
    return case
