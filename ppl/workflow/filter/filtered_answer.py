"""What every way of filtering gives."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.inference.answer import Answer
from ppl.quick_dataclass import dataclass

DRAWING = 5  # the purpose of the filters' random stream

DrawsByName = dict[str, np.ndarray]  # each (chain, draw, rows)


@dataclass(frozen=True, eq=False)
class FilteredAnswer:
    """The `marginals` or `reported` draws of `answer` have the rows of all the steps.

    Draws of different steps are not joint, so they go by variable and not by cell.
    """

    answer: Answer
    sampler: Callable[[int], DrawsByName] | None = None  # of an exact answer
