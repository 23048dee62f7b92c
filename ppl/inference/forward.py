"""Ancestral sampling, and rejection of the draws that disagree with the evidence."""

from __future__ import annotations

import math

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import Error, InferenceError, UsageError
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.generated_quantities import completing, default_draws, improper, recorder
from ppl.inference.threads import each, slices
from ppl.inference.zero_density import breach, invalid_states, zero_density
from ppl.ir.algebra import terms
from ppl.ir.frames import Check
from ppl.ir.maths import ONE
from ppl.ir.statements import Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, native
from ppl.passes.joint import Joint, fewer
from ppl.plan import steps
from ppl.plan.explanation import Planned
from ppl.plan.plan import Stage
from ppl.plan.pruning import prune
from ppl.routines import drivers
from ppl.routines.structs import Structs

PATIENCE = 2e9  # work, with nothing accepted
BUDGET = 2e10
AUDIT_WORK = 2e7
PROPOSING, AUDITING = 2, 3
NOTHING = Draws(np.empty(0, np.int64), np.empty((1, 1, 0)))


def envelope(bound: Bound, joint: Joint) -> float:
    """The log of an upper bound on the evidence's density, for the terms that are not constant."""
    masses = {o.table for o in bound.observations if o.discrete}
    total = 0.0
    for table in weights_of(bound, joint):
        if table not in masses and table.origin.role in ("observation", "factor"):
            whole = joint.inliner.inline(table.expr, table.count)
            highest = np.zeros(table.count)
            for core, weight in terms(whole).items():
                scale = weight.column(table.count)
                with np.errstate(invalid="ignore"):
                    part = np.where(scale == 0, 0, scale * np.where(scale > 0, core.high, core.low))
                # A scale that may come as near to zero as it likes shows as a huge bound.
                highest += (
                    part
                    if core is ONE or max(-core.low, core.high) < 300
                    else np.where(part > 150 * abs(scale), np.inf, part)
                )
            if not highest.max() < math.inf:
                message = (
                    "rejection cannot serve this model: the density of "
                    f"`{table.origin.name}` has no upper bound"
                )
                note = (
                    "a continuous observation is accepted in proportion to "
                    "its density, which needs a bound"
                )
                raise UsageError(
                    message, table.origin.span, [note], "importance, gibbs and auto can serve it"
                )
            total += highest.sum()
    return total


def weights_of(bound: Bound, joint: Joint) -> list[Table]:
    """The terms by which a draw from the prior is weighed."""
    return [table for table in (*bound.evidence, *joint.guards) if not table.expr.is_data]


def explain(bound: Bound, settings: Settings) -> Planned:
    joint, predicted = prune(bound)
    for random in joint.randoms:
        if random.draw is None and settings.method == "rejection":
            name = random.origin.name
            message = f"rejection cannot serve this model: `{name}` has an improper prior"
            raise UsageError(message, random.origin.span, hint="auto and gibbs can serve it")
        if random.draw is None:
            raise improper(random)
    envelope(bound, joint)
    tried, rest = (bound.names_of(joint.mask(randoms)) for randoms in (joint.randoms, predicted))
    pruning = Stage("prune", joint)
    return Planned([steps.RejectionSampling(tried), steps.AncestralSampling(rest)], [pruning])


def run(bound: Bound, settings: Settings) -> Answer:
    plan = list(explain(bound, settings).steps)
    joint, _ = prune(bound)
    cells = np.flatnonzero(joint.mask(joint.randoms))
    count = default_draws(bound, settings, len(cells))
    values = np.empty((settings.chains, count, len(cells)))
    answer = Answer(
        "rejection" if settings.method == "rejection" or len(cells) else "ancestral",
        plan,
        independent=True,
    )
    audit(bound, settings)
    if weights_of(bound, joint) or len(cells):
        values = _accept(bound, joint, cells, values, settings, answer)
    answer.draws = Draws(cells, values)
    return answer


def _accept(
    bound: Bound,
    joint: Joint,
    cells: np.ndarray,
    values: np.ndarray,
    settings: Settings,
    answer: Answer,
) -> np.ndarray:
    weights, (chains, count, _) = fewer(weights_of(bound, joint)), values.shape
    needed = np.flatnonzero(joint.ancestors(weights) | joint.mask(joint.randoms))
    kernel, top = Kernel([*completing(bound, NOTHING, needed), *weights]), envelope(bound, joint)
    state = joint.cells.state()
    workers = [Chain(state, stream) for stream in settings.streams(PROPOSING, chains)]
    recorders = [recorder(cells, rows) for rows in values]
    quotas = Structs(drivers.Quota, chains, draws=count, tries=0)
    draws_left, tries_left = quotas.column("draws"), quotas.column("tries")
    tried = 0
    accept = native(drivers.accept_draws)
    patience = int(PATIENCE / kernel.work / chains) + 1

    def advance(number: int) -> None:
        accept(kernel, recorders[number], workers[number], top, quotas[number])

    try:
        for allowed in (patience, int(BUDGET / PATIENCE) * patience + 20 * count):
            for first, last in slices(allowed, chains * kernel.work):
                tries_left[:] = last - first
                each(advance, chains, kernel.work * min(last - first, 10 * count), settings.threads)
                tried += int((last - first - tries_left).sum())
                if settings.progress:
                    settings.progress("rejection", 1 - draws_left.mean() / count)
                if not draws_left.any():
                    break
            if not draws_left.any() or (draws_left == count).all():
                break
    except KeyboardInterrupt:
        if (draws_left == count).all():
            raise
        answer.details["interrupted"] = True
    accepted = count - draws_left
    if not accepted.any():
        culprit = zero_density(bound, workers[0].state, proven=False)
        message = (
            f"rejection accepted none of {tried:,} draws: the evidence "
            "is impossible, or too rare for it"
        )
        raise InferenceError(message, culprit.span, culprit.notes, "auto can reach rare evidence")
    answer.details["acceptance_rate"] = float(accepted.sum() / tried)
    answer.warnings += [warning for _, warning in invalid_states(bound, [w.state for w in workers])]
    if draws_left.any():
        answer.converged = (
            settings.draws is None and accepted.sum() >= 400 and "interrupted" not in answer.details
        )
        answer.warnings.append(
            f"rejection stopped with {accepted.sum():,} of {chains * count:,} draws accepted"
        )
        return np.concatenate([rows[:kept] for rows, kept in zip(values, accepted)])[None]
    return values


def audit(bound: Bound, settings: Settings, everything: bool = False) -> list[str]:
    """Try the checks on draws from the prior, and raise the faults of the model that they show.

    An index that the prior can put out of range is such a fault, and so are probabilities that
    never sum to one. With `everything`, returns a warning for each guard in force that fails.
    """
    guards = prune(bound)[0].guards if everything and bound.builder.guards else ()
    checks = bound.builder.checks
    strict = {c: check for c, check in checks.items() if check.nature in ("fatal", "identity")}
    tables = [guard.table for guard in bound.builder.guards if guard.table.expr.value in strict]
    tables = list(dict.fromkeys([*tables, *guards]))
    found = _from_the_prior(bound, settings, tables) if tables else None
    if found is None:
        return []
    kernel, chain = found
    never_met = {counter for counter, check in strict.items() if check.nature == "identity"}
    for _ in range(int(np.clip(AUDIT_WORK / kernel.work, 3, 1000))):
        before = {counter: chain.state[counter] for counter in strict}
        kernel(chain)
        broken = {counter for counter in strict if chain.state[counter] > before[counter]}
        never_met &= broken
        for counter in sorted(broken):
            if strict[counter].nature == "fatal":
                _raise_breach(bound, strict[counter], chain, "some of")
    for counter in sorted(never_met):
        _raise_breach(bound, strict[counter], chain, "all")
    asked = {guard.expr.value for guard in guards}
    return [text for check, text in invalid_states(bound, [chain.state]) if check in asked]


def _raise_breach(bound: Bound, check: Check, chain: Chain, extent: str) -> None:
    # A vague prior may overflow on every draw, which says nothing of the model.
    error = breach(bound, check, chain.state, overflow=check.nature == "fatal")
    if error is not None:
        error.notes += (f"this happens for {extent} the values that the model allows",)
        raise error


def _from_the_prior(
    bound: Bound, settings: Settings, tables: list[Table]
) -> tuple[Kernel, Chain] | None:
    """A kernel that sums some terms at a fresh draw from the prior, unless that is improper."""
    joint = prune(bound)[0]
    try:
        kernel = Kernel(
            [*completing(bound, NOTHING, np.flatnonzero(joint.ancestors(tables))), *fewer(tables)]
        )
    except InferenceError:
        return None
    return kernel, Chain(joint.cells.state(), settings.streams(AUDITING, 1)[0])


def impossible(bound: Bound, settings: Settings) -> Error:
    """For evidence that is proven impossible: blame what the prior's draws fail."""
    found = _from_the_prior(bound, settings, weights_of(bound, prune(bound)[0]))
    if found:
        found[0](found[1])
    return zero_density(
        bound, found[1].state if found else bound.builder.cells.state(), proven=True
    )
