"""The default: an exact answer if there is one, else independent draws, else a Markov chain."""

from __future__ import annotations

from types import ModuleType

from ppl.graph.bound import Bound
from ppl.inference.answer import Answer, Settings
from ppl.results.variable import Step


def _sampler(bound: Bound) -> ModuleType:
    from ppl.inference import forward, mcmc

    evidence = any(not table.expr.is_data for table in bound.factors)
    return mcmc if evidence or any(random.draw is None for random in bound.randoms) else forward


def explain(bound: Bound, settings: Settings) -> list[Step]:
    return _sampler(bound).explain(bound, settings)


def run(bound: Bound, settings: Settings) -> Answer:
    return _sampler(bound).run(bound, settings)
