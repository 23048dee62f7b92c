"""The evidence of a fitted model, by the best means that it allows."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from ppl.errors import LimitError, UsageError
from ppl.inference.answer import Settings
from ppl.inference.approximate.bridge_sampling import Estimate, bridged
from ppl.inference.certificate import certified
from ppl.inference.smc import sequential
from ppl.results.posterior import Posterior
from ppl.workflow.fit import Fit, solve

MAX_SMC_WORK = 1e10  # counted work, about 10 s
UNWEIGHTED_METHODS = ("mcmc", "direct", "rejection")  # whose draws are of the posterior itself


def evidence_of(posterior: Posterior) -> Estimate:
    """Exact if it can be; else the fit's own; else by bridge sampling; else by SMC."""
    fit = posterior.engine
    reported = _reported_evidence(posterior)
    if reported and (posterior.method == "exact" or fit is None):
        return reported
    if not isinstance(fit, Fit):
        raise UsageError("a loaded result has no model to estimate it from")
    if any(random.draw is None for random in fit.bound.randoms):
        raise UsageError("it is not defined under an improper prior")

    settings = replace(fit.settings, draws=None, warmup=None, thin=1, init=None)
    try:
        exact = solve(fit.problem, replace(settings, method="exact"))
    except (UsageError, LimitError):
        if reported and not posterior.approximate:
            return reported
        return _estimated_evidence(posterior, fit, settings)
    if evidence := _reported_evidence(exact):
        return evidence
    raise UsageError(f"its estimate failed: {'; '.join(exact.warnings)}")


def _reported_evidence(posterior: Posterior) -> Estimate | None:
    if posterior.log_evidence is None or not posterior.converged:
        return None
    if posterior.method in ("exact", "direct"):
        return Estimate(posterior.log_evidence, 0.0)
    error = posterior.log_evidence_error
    return Estimate(posterior.log_evidence, math.nan if error is None else error)


def _estimated_evidence(posterior: Posterior, fit: Fit, settings: Settings) -> Estimate:
    is_trusted = posterior.converged and posterior.method in UNWEIGHTED_METHODS
    if is_trusted:
        evidence = bridged(fit.bound.branch(), fit.draws, settings)
        if evidence:
            return evidence
    # Particles can lose a mode, so they are checked against the fit's draws if those are sound.
    run = partial(sequential.run, reference=fit.answer if is_trusted else None, budget=MAX_SMC_WORK)
    try:
        answer = certified(run, fit.bound.branch(), replace(settings, method="smc"))
    except LimitError as error:
        remedy = "`run --method smc` has no limit on work"
        raise LimitError(f"the draws do not give it, and {error.message}; {remedy}") from None
    if not answer.converged:
        raise UsageError(f"its estimate failed: {'; '.join(answer.warnings)}")
    assert answer.log_evidence is not None and answer.log_evidence_error is not None
    return Estimate(answer.log_evidence, answer.log_evidence_error)
