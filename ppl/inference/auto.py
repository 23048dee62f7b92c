"""The default: an exact answer if there is one, else independent draws, else a Markov chain."""

from __future__ import annotations

from types import ModuleType

from ppl.graph.bound import Bound
from ppl.inference import forward
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.certificate import certified
from ppl.inference.completion import default_draws
from ppl.inference.exact import solving as exact
from ppl.inference.exact.beliefs import NotExact
from ppl.native import jit
from ppl.plan.planner import simplified
from ppl.results.variable import Step


def _has_evidence(bound: Bound) -> bool:
    improper = any(random.draw is None for random in bound.randoms)
    return improper or any(not table.expr.is_data for table in bound.evidence)


def _without_a_chain(bound: Bound, settings: Settings, notes: list[Step]) -> Answer | None:
    """`notes` gains a step if there was an exact answer, and it failed its certificate."""
    if "exact" in settings.off:
        return None
    names = tuple(item.variable.name for item in bound.reported)
    try:
        return exact.solve(bound, settings)
    except NotExact as reason:
        if reason.uncertified:
            notes.append(Step(names, "sampled, not solved exactly", str(reason)))
        if reason.of_posterior or not _has_evidence(bound):
            return None
        why = f"the posterior is known exactly, but {reason}"
    try:
        answer = exact.solve(bound, settings, summaries=False)
    except NotExact as reason:
        if reason.uncertified:
            notes.append(Step(names, "sampled, not solved exactly", str(reason)))
        return None
    answer.method, answer.independent = "direct", True
    answer.plan.append(Step(names, "independent draws", why))
    return answer


def _sampler(bound: Bound) -> ModuleType:
    if not _has_evidence(bound):
        return forward
    with jit.compiling():
        from ppl.inference.markov import mcmc

    return mcmc


def explain(bound: Bound, settings: Settings) -> list[Step]:
    notes: list[Step] = []
    answer = _without_a_chain(bound, settings, notes)
    return answer.plan if answer else _sampler(bound).explain(bound, settings) + notes


def run(bound: Bound, settings: Settings) -> Answer:
    notes: list[Step] = []
    answer = _without_a_chain(bound, settings, notes)
    if answer is None:
        answer = certified(_sampler(bound).run, bound, settings)
        answer.plan += notes
        return answer
    if answer.marginals is None or settings.draws:
        assert answer.sampler is not None
        count = default_draws(
            bound, settings, sum(r.count for r in simplified(bound, settings.off)[0].randoms)
        )
        draws = answer.sampler(settings.chains * count)
        answer.draws = Draws(draws.cells, draws.values.reshape(settings.chains, count, -1))
        answer.sampler = answer.sampler if answer.marginals else None
    return answer
