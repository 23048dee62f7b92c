"""Seeded families of the models that people write, on the edges of the planner's rules.

The relations on rows rely on these conventions:
- The columns of the table are declared with a first axis `N`.
- Rows are `i`, or `t` if their order matters. Nothing else depends on `N`.
- A row's only evidence is its outcomes, so a blank row adds none.
- The column `group` holds labels, and `g in 1..G` runs over them, with one prior for all.
"""

from ..case import Case
from . import conjugate, constrained, gaussian, labelled, large, multimodal
from .author import Author

FAMILIES = {
    family.__name__: family
    for module in (conjugate, gaussian, multimodal, constrained, large, labelled)
    for family in module.FAMILIES
}


def textbook_model(family: str, seed: int) -> Case:
    return FAMILIES[family](Author(seed))
