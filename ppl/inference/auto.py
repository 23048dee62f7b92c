"""The default: an exact answer if there is one, else independent draws, else a Markov chain."""

from __future__ import annotations

from dataclasses import field
from types import ModuleType

from ppl.bind.bound import Bound
from ppl.inference import forward
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.certificate import certified
from ppl.inference.exact import solve as exact
from ppl.inference.exact.marginals import NotExact
from ppl.inference.generated_quantities import default_draws
from ppl.native import jit
from ppl.plan import steps
from ppl.plan.explanation import Planned
from ppl.plan.plan import Stage
from ppl.plan.planner import SWITCHED_OFF, shared_stages
from ppl.plan.simplification import simplified
from ppl.plan.steps import PlanStep
from ppl.quick_dataclass import dataclass


def _has_evidence(bound: Bound) -> bool:
    """Whether draws from the prior will not do. They cannot be made if it is improper."""
    is_improper = any(random.draw is None for random in bound.randoms)
    return is_improper or any(not table.expr.is_data for table in bound.evidence)


@dataclass
class _Attempt:
    """At an answer that needs no Markov chain."""

    answer: Answer | None = None
    declined: str | None = None  # why it is not exact
    notes: list[PlanStep] = field(default_factory=list)  # of exact answers that failed their check


def _without_a_chain(bound: Bound, settings: Settings) -> _Attempt:
    if "exact" in settings.off:
        return _Attempt(declined=SWITCHED_OFF)
    names = tuple(reported.variable.name for reported in bound.reported)
    attempt = _Attempt()
    # If only the summaries lack a closed form, the posterior can still be drawn from directly.
    for summaries in (True, False):
        try:
            attempt.answer = exact.solve(bound, settings, summaries)
            break
        except NotExact as reason:
            attempt.declined = str(reason)
            if reason.uncertified:
                attempt.notes.append(steps.SampledInstead(names, str(reason)))
            if reason.of_posterior or not _has_evidence(bound):
                break
    if attempt.answer and attempt.declined:
        attempt.answer.method = "direct"
        attempt.answer.independent = True
        attempt.answer.plan.append(steps.IndependentDraws(names, attempt.declined))
    return attempt


def _sampler(bound: Bound) -> ModuleType:
    """The module that samples. That of Markov chains is slow to import, so it waits till here."""
    if not _has_evidence(bound):
        return forward
    with jit.compiling():
        from ppl.inference.mcmc import sampling

    return sampling


def explain(bound: Bound, settings: Settings) -> Planned:
    attempt = _without_a_chain(bound, settings)
    if attempt.answer:
        return Planned(attempt.answer.plan, shared_stages(bound, settings.off))
    planned = _sampler(bound).explain(bound, settings)
    stages = [Stage("exact", declined=attempt.declined), *planned.stages]
    return Planned([*planned.steps, *attempt.notes], stages, planned.density)


def run(bound: Bound, settings: Settings) -> Answer:
    attempt = _without_a_chain(bound, settings)
    answer = attempt.answer
    if answer is None:
        answer = certified(_sampler(bound).run, bound, settings)
        answer.plan += attempt.notes
        return answer
    if answer.marginals is None or settings.draws:
        answer.draws = _independent_draws(bound, answer, settings)
        if not answer.marginals:
            answer.sampler = None
    return answer


def _independent_draws(bound: Bound, answer: Answer, settings: Settings) -> Draws:
    """Of an exact answer, dealt into chains."""
    assert answer.sampler is not None
    randoms = simplified(bound, settings.off).joint.randoms
    count = default_draws(bound, settings, sum(random.count for random in randoms))
    draws = answer.sampler(settings.chains * count)
    return Draws(draws.cells, draws.values.reshape(settings.chains, count, -1))
