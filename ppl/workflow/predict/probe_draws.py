"""The draws at which a prediction's checks compare distributions.

Two smooth laws that agree at one draw agree almost everywhere. But an indicator, or a test on an
unknown, can switch a term off, so a model with those is probed at draws that differ in them.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.operators import TESTS
from ppl.inference.answer import Draws, Settings
from ppl.syntax import tree
from ppl.workflow.predict.name_dependencies import with_descendants
from ppl.workflow.predict.reduction_analysis import ReductionAnalysis
from ppl.workflow.predict.syntax_edits import conditions_around, is_call_of
from ppl.workflow.simulated import draws_at

PROBES = 8  # each costs every check one more evaluation of the model
_FLAT_IN_PARTS = ("min", "max", "argmin", "argmax", "floor", "ceil", "round", "sign")

Probe = Mapping[str, np.ndarray]  # every variable's elements at one draw


def probe_draws(
    new: Binder, reducing: ReductionAnalysis, draws: Draws, settings: Settings
) -> list[Probe]:
    places = _varied(draws) if _has_switches(new, reducing) else [0]
    return list(draws_at(new.bound, draws, settings, places))


def _has_switches(new: Binder, reducing: ReductionAnalysis) -> bool:
    """Whether the model reads a discrete unknown, or a test or a step function of any unknown."""
    shapes = reducing.shapes
    graph = reducing.graph
    latent = [x for x in new.bound.randoms if x.origin.name not in reducing.inputs.outcomes]
    discrete = {random.origin.name for random in latent if random.discrete}
    if any(graph.out_degree(name) for name in discrete if name in graph):
        return True
    drawn = (random.origin.name for random in latent)
    unknown = with_descendants(graph, filter(graph.has_node, drawn))
    for entry in reducing.symbols.entries:
        for root in (entry.value, *conditions_around(entry)):
            for part in shapes.parts(root):
                is_test = isinstance(part, tree.Binary) and part.op in (*TESTS, "//")
                is_switch = is_test or is_call_of(part, *_FLAT_IN_PARTS)
                if is_switch and not unknown.isdisjoint(shapes.names_in(part)):
                    return True
    return False


def _varied(draws: Draws) -> list[int]:
    """The places of draws that differ, chosen greedily.

    Each has the most integer values that no earlier choice has. Among equals, it is the one that
    lies farthest outside the range of the earlier choices.
    """
    values = draws.values.reshape(draws.count, len(draws.cells))
    is_integer = (values == np.floor(values)).all(0)
    integers = values[:, is_integer]
    unseen = np.ones(integers.shape, bool)
    spread = np.maximum(np.ptp(values, 0), np.finfo(float).tiny)
    places = [0]
    while len(places) < min(PROBES, len(values)):
        seen = values[places]
        unseen &= integers != integers[places[-1]]
        beyond = np.maximum(values - seen.max(0), seen.min(0) - values).clip(0)
        places.append(int(np.lexsort([(beyond / spread).sum(1), unseen.sum(1)])[-1]))
    return places
