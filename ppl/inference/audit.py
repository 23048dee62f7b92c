"""Trying a model's checks on draws from its prior, before any inference.

A sampler gives an invalid state zero density and moves on. That would hide faults of the model
itself: an index that the prior can put out of range, or probabilities that never sum to one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import InferenceError
from ppl.inference.answer import Settings
from ppl.inference.prior_draws import prior_program
from ppl.inference.zero_density import breach, invalid_states
from ppl.ir.checks import Check, Nature
from ppl.ir.statements import Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.stable_shares import with_stable_shares
from ppl.passes.table_fusion import merge_if_many
from ppl.plan.pruning import prune

AUDIT_WORK = 2e7  # little beside any fit
MIN_AUDIT_DRAWS = 3  # however costly
MAX_AUDIT_DRAWS = 1000  # enough to meet a fault that holds 1% of the prior
AUDITING = 3  # the purpose of the random stream


def audit(bound: Bound, settings: Settings, everything: bool = False) -> list[str]:
    """Raise the faults of the model that draws from the prior show.

    With `everything`, also returns a warning for each guard in force that fails in some draws.
    """
    builder = bound.builder
    in_force = prune(bound)[0].guards if everything and builder.guards else ()
    strict = {
        counter: check
        for counter, check in builder.checks.items()
        if check.nature in (Nature.FATAL, Nature.IDENTITY)
    }
    tables = [guard.table for guard in builder.guards if guard.table.expr.value in strict]
    tables = list(dict.fromkeys([*tables, *in_force]))
    kernel = terms_at_a_prior_draw(bound, tables) if tables else None
    if kernel is None:
        return []
    chain = auditing_chain(bound, settings)
    _try_strict_checks(bound, strict, kernel, chain)
    counters = {guard.expr.value for guard in in_force}
    return [text for counter, text in invalid_states(bound, [chain.state]) if counter in counters]


def _try_strict_checks(
    bound: Bound, checks: dict[int, Check], kernel: Kernel, chain: Chain
) -> None:
    """A fatal check must hold in every draw, and an identity in some.

    Each is listed under the cell that counts its failures.
    """
    never_met = {counter for counter, check in checks.items() if check.nature == Nature.IDENTITY}
    for _ in range(int(np.clip(AUDIT_WORK / kernel.work, MIN_AUDIT_DRAWS, MAX_AUDIT_DRAWS))):
        before = {counter: chain.state[counter] for counter in checks}
        kernel(chain)
        broken = {counter for counter in checks if chain.state[counter] > before[counter]}
        never_met &= broken
        for counter in sorted(broken):
            if checks[counter].nature == Nature.FATAL:
                _raise_breach(bound, checks[counter], chain, "some of")
    for counter in sorted(never_met):
        _raise_breach(bound, checks[counter], chain, "all")


def _raise_breach(bound: Bound, check: Check, chain: Chain, extent: str) -> None:
    # A vague prior may overflow on every draw, which says nothing of the model.
    error = breach(bound, check, chain.state, overflow=check.nature == Nature.FATAL)
    if error is not None:
        error.notes += (f"this happens for {extent} the values that the model allows",)
        raise error


def terms_at_a_prior_draw(bound: Bound, tables: Sequence[Table]) -> Kernel | None:
    """A kernel that sums some terms at a fresh draw from the prior; None if that is improper."""
    joint, _ = prune(bound)
    try:
        drawing = prior_program(bound, joint.ancestors(tables))
    except InferenceError:
        return None
    return Kernel(with_stable_shares([*drawing, *merge_if_many(tables)], joint.cells))


def auditing_chain(bound: Bound, settings: Settings) -> Chain:
    return Chain(bound.builder.cells.state(), settings.streams(AUDITING, 1)[0])
