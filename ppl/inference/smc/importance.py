"""Importance sampling from the prior: each draw is weighted by the probability of the evidence."""

from __future__ import annotations

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.forward import audit
from ppl.inference.generated_quantities import USUAL_BYTES, bytes_per_draw, require_room
from ppl.inference.point_certificate import certify_sums
from ppl.inference.smc.cross_check import witnessed
from ppl.inference.smc.prior_proposal import Proposal, nothing_fits, require_drawable
from ppl.inference.smc.weights import WORKERS, WORST_K, Weights, Workers
from ppl.inference.zero_density import invalid_states
from ppl.native.library import Chain
from ppl.plan import steps
from ppl.plan.explanation import Planned
from ppl.plan.planner import shared_stages
from ppl.plan.simplification import simplified

DEFAULT_DRAWS = 10_000
WANTED_ESS = 1000
MAX_DRAWS = 4_000_000  # by default
BUDGET = 5e9
PROPOSING = 10  # the purpose of the random streams


def explain(bound: Bound, settings: Settings) -> Planned:
    joint, predicted, summed_once = simplified(bound, settings.off)
    require_drawable(bound, joint, "importance")
    weighted = steps.ImportanceSampling(bound.names_of(joint.mask(joint.randoms)))
    rest = steps.DrawnForward(bound.names_of(joint.mask(predicted)))
    return Planned([*summed_once, weighted, rest], shared_stages(bound, settings.off))


def run(bound: Bound, settings: Settings) -> Answer:
    plan = list(explain(bound, settings).steps)
    joint = simplified(bound, settings.off).joint
    audit(bound, settings)
    cells = np.flatnonzero(joint.mask(joint.randoms))
    size = bytes_per_draw(bound) + 8 * len(cells) + 8
    count = settings.draws or int(np.clip(USUAL_BYTES // size, 100, DEFAULT_DRAWS))
    require_room(count * size)
    proposal = Proposal(bound, joint, cells, [t for t in joint.terms if t.origin.role != "prior"])
    state = joint.cells.state()
    workers = Workers(
        [Chain(state, s) for s in settings.streams(PROPOSING, WORKERS)], settings.threads
    )
    most = settings.draws or min(MAX_DRAWS, USUAL_BYTES // size, BUDGET / proposal.kernel.work)
    logs, values = proposal.draw(workers, count)
    while 2 * len(logs) <= most and not _enough(logs):
        if settings.progress:
            settings.progress("importance sampling", len(logs) / most)
        more = proposal.draw(workers, len(logs))
        logs, values = np.concatenate([logs, more[0]]), np.concatenate([values, more[1]])
    if logs.max() == -np.inf:
        raise nothing_fits(bound, workers, f"all {len(logs):,} draws have zero weight")
    weights = Weights(logs)
    kept = values[weights.resample(count, workers.chains[0].rng)]
    certify_sums(bound, settings, cells, kept)
    answer = Answer(
        "importance",
        plan,
        Draws(cells, kept[None]),
        warnings=[text for _, text in invalid_states(bound, [c.state for c in workers.chains])],
        converged=weights.fault is None,
        details={"proposals": len(logs), **weights.details},
        log_evidence=weights.log_mean,
        log_evidence_error=weights.error,
        effective_size=1 / (1 / weights.ess + 1 / count),  # resampling adds noise of its own
    )
    if weights.fault:
        answer.warnings.append(
            f"{weights.fault}: too few draws of the prior fit the evidence; "
            "smc gives the evidence too, and auto the posterior"
        )
    return witnessed(bound, answer, settings)


def _enough(logs: np.ndarray) -> bool:
    """A high k with small weights may be the foot of a peak, which only more draws can show."""
    if logs.max() == -np.inf:
        return False
    weights = Weights(logs)
    return weights.ess >= WANTED_ESS and weights.pareto_k <= WORST_K
