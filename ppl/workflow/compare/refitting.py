"""Refitting without an observation, where reweighting the fit's draws cannot be trusted.

p(y_i | y_-i) is Z / Z_i, the ratio of the evidence with and without y_i. It is exact if both are.
Otherwise the draws of both fits estimate it by bridge sampling (Meng and Wong 1996).

An outlier moves the posterior so far that the two sets of draws hardly overlap. Further fits then
raise its likelihood to powers 0 < b_1 < ... < 1, and the bridge goes from each to the next:

    log Z / Z_i = sum_k log Z(b_k+1) / Z(b_k)

A whole group whose own unknowns could not be integrated out is further off still. For it, Z and Z_i
are first estimated apart, by plans that sum and integrate what they can.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from ppl.bind.bound import Bound, Observation
from ppl.diagnostics.psis import SUSPECT_K, Loo
from ppl.errors import Error
from ppl.inference import auto
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.approximate.bridge_sampling import Estimate, bridge, bridged
from ppl.inference.certificate import certified
from ppl.inference.pointwise.likelihood import Likelihood
from ppl.inference.pointwise.units import Units
from ppl.inference.pointwise.validity import units_of_uses
from ppl.ir.cost import work_of
from ppl.ir.expr import data
from ppl.plan.simplification import simplified

MAX_WORK = 2e10  # about 20 s, for all the refits of a model
MAX_GROUPS_WORK = 1.2e11  # about two minutes: a group sways a fit more often, and is asked for
SETUP_WORK = 5e7  # the work of planning a fit, and of loading its kernels
DENSITIES_PER_STEP = 5  # a gradient costs about three, and warm-up adds half as much again
STEPS_PER_DRAW = 20  # where the sampler does not count them
BRIDGE_DRAWS = 4000  # from each fit, at most
MAX_ERROR = 0.15  # of one observation's elpd
MAX_POWERS = 24  # between 0 and 1, for one observation
FIRST_POWER = 0.1  # as a share of the lowest so far: an outlier's pull is greatest near 0


class Refittable(Protocol):
    """What is read here of a `Fit`, which imports this module."""

    @property
    def bound(self) -> Bound: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def answer(self) -> Answer: ...
    @property
    def draws(self) -> Draws: ...


class Score(NamedTuple):
    """log p(y_i | y_-i), or a part of it, with its Monte Carlo error."""

    elpd: float
    error: float


def refitted(fit: Refittable, loo: Loo, clustered: Bound | None = None) -> Loo:
    """With a refit for each unreliable observation, if all of them are affordable.

    The observations are groups, if the fit's model is given as `clustered`.
    """
    if not loo.unreliable:
        return loo
    refits = _Refits(fit, clustered or fit.bound)
    if loo.unreliable > refits.affordable:
        return loo
    numbers = np.arange(refits.likelihood.units.count)
    units = np.concatenate([numbers[refits.likelihood.units.of_variable[x]] for x in loo.places])
    is_unreliable = loo.is_unreliable
    # Where some k are too high, the borderline ones may be too. They get what work is left.
    is_borderline = (loo.k > SUSPECT_K) & (loo.k.max() > loo.k_limit)
    order = np.lexsort((-loo.k, ~is_unreliable))
    suspects = order[(is_unreliable | is_borderline)[order]]
    pointwise, k = loo.pointwise.copy(), loo.k.copy()
    for done, point in enumerate(suspects.tolist(), 1):
        if not refits.affordable:
            break
        score = None
        with contextlib.suppress(Error):  # as when the posterior is improper without it
            score = refits.score(int(units[point]), reserved=max(0, loo.unreliable - done))
        if score is not None and score.error <= MAX_ERROR:
            pointwise[point] = score.elpd
            k[point] = -math.inf
        elif is_unreliable[point]:
            if score is not None and math.isfinite(score.error) and k[point] > loo.k_limit:
                pointwise[point] = score.elpd  # still unreliable, but reweighting is far worse
            break  # the total is lost, so the rest would be wasted
    return replace(loo, pointwise=pointwise, k=k)


class _Refits:
    """Fits of a model without one unit or another, within one budget."""

    def __init__(self, fit: Refittable, bound: Bound) -> None:
        self.fit = fit
        self.bound = bound
        self.likelihood = Likelihood(bound, fit.draws, fit.settings)
        joint = simplified(fit.bound, fit.settings.off).joint
        self._density_work = sum(map(work_of, joint.program(joint.terms)))
        self._usual_work = self._work_of(fit.answer, fit.draws)
        self._work_left = MAX_GROUPS_WORK if self.likelihood.units.are_clusters else MAX_WORK
        self.made = 0

    @property
    def affordable(self) -> int:
        """How many more fits may be made."""
        return max(0, int(self._work_left / self._usual_work))

    def _work_of(self, answer: Answer, draws: Draws) -> float:
        """Of a fit, and of a bridge to it."""
        counted = np.nansum(answer.sampler_stats.get("n_steps", 0))
        steps = counted or STEPS_PER_DRAW * draws.count
        steps *= answer.details.get("thinned_by", 1)
        sampling = DENSITIES_PER_STEP * self._density_work * float(steps)
        units = self.likelihood.units
        scoring = self.likelihood.work / (units.count if units.are_clusters else 1)
        return SETUP_WORK + sampling + 2 * BRIDGE_DRAWS * scoring

    def score(self, unit: int, reserved: int) -> Score | None:
        """None if the refit cannot give it. `reserved` fits are left for the other units."""
        fit = self.fit
        bound = _without(self.bound, unit)
        answer = self._answer(bound)
        if not answer.converged:
            return None
        with_it, without_it = _exact_evidence(fit.answer), _exact_evidence(answer)
        if with_it is not None and without_it is not None:
            return Score(with_it - without_it, 0.0)

        # The posteriors differ by the unit's likelihood, so the bridge needs it at both's draws.
        full, reduced = fit.draws.at_most(BRIDGE_DRAWS), _draws_of(answer)
        parts = [self.likelihood.completed(full), self.likelihood.completed(reduced, bound)]
        pooled = Draws(self.likelihood.cells, np.concatenate([x.values for x in parts], axis=1))
        scores = self.likelihood.score(pooled, only=np.array([unit]))
        logs = _defined(scores.logs(range(unit, unit + 1))[:, 0])
        at_full, at_reduced = np.split(logs, [parts[0].values.shape[1]])
        direct = Score(*bridge(_in_chains(at_full, full), _in_chains(at_reduced, reduced)))
        if direct.error <= MAX_ERROR:
            return direct
        if self.likelihood.units.are_clusters:
            apart = self._by_evidences(bound, answer)
            if apart.error <= MAX_ERROR:
                return apart
        ends = {0.0: self._logs(unit, reduced, bound), 1.0: self._logs(unit, full, fit.bound)}
        by_powers = self._by_powers(unit, ends, reserved)
        return direct if direct.error <= by_powers.error else by_powers

    @cached_property
    def _evidence(self) -> Estimate | None:
        return _estimated_evidence(self.fit.bound, self.fit.answer, self.fit.settings)

    def _by_evidences(self, bound: Bound, answer: Answer) -> Score:
        with_it = self._evidence
        without_it = with_it and _estimated_evidence(bound, answer, self.fit.settings)
        if with_it is None or without_it is None:
            return Score(math.nan, math.inf)
        # Every group has the first error, so in their total it adds up and does not average out.
        variance = self.likelihood.units.count * with_it.error**2 + without_it.error**2
        return Score(with_it.log_evidence - without_it.log_evidence, math.sqrt(variance))

    def _by_powers(self, unit: int, logs: dict[float, np.ndarray], reserved: int) -> Score:
        """Split the weakest bridge until all are good. `logs` has an entry for each power."""
        while True:
            spans = list(pairwise(sorted(logs)))
            links = [Score(*bridge((b - a) * logs[b], (b - a) * logs[a])) for a, b in spans]
            elpds, errors = np.transpose(links)
            # Neighbours share draws, which at most doubles the variance of the sum.
            total = Score(elpds.sum(), math.sqrt(2 * errors @ errors))
            is_spent = len(spans) > MAX_POWERS or self.affordable <= reserved
            if total.error <= MAX_ERROR or is_spent:
                return total
            low, high = spans[errors.argmax()]
            power = math.sqrt(low * high) or FIRST_POWER * high
            bound = _tempered(self.bound, unit, power)
            answer = self._answer(bound)
            if not answer.converged:
                return total
            logs[power] = self._logs(unit, _draws_of(answer), bound)

    def _logs(self, unit: int, draws: Draws, bound: Bound) -> np.ndarray:
        """The unit's log likelihood given every unknown, which is what a power raises."""
        completed = self.likelihood.completed(draws, bound)
        logs = self.likelihood.conditional(completed, range(unit, unit + 1))[:, 0]
        return _in_chains(_defined(logs), draws)

    def _answer(self, bound: Bound) -> Answer:
        self.made += 1
        settings = self.fit.settings
        seed = settings.seed + self.made  # so that no two fits share their noise
        settings = replace(settings, method="auto", draws=None, warmup=None, thin=1, seed=seed)
        self._work_left -= self._usual_work
        answer = certified(auto.run, bound, settings)
        if answer.details.get("interrupted"):
            raise KeyboardInterrupt
        # Without an outlier, a hierarchy can be far harder to sample than it was with it.
        if answer.draws is not None:
            self._work_left -= max(0, self._work_of(answer, answer.draws) - self._usual_work)
        return answer


def _without(bound: Bound, unit: int) -> Bound:
    """The model with one unit unobserved, and so without the checks that only it relies on."""
    units = Units(bound.observations)
    observed = units_of_uses(bound, units)
    uses = [
        replace(use, seen=use.seen & (observed[use] != unit)) if use in observed else use
        for use in bound.uses
    ]
    kept: list[Observation] = []
    for observation in bound.observations:
        rows = np.flatnonzero(units.of_rows[observation] != unit)
        if len(rows) == observation.table.count:
            kept.append(observation)
        elif len(rows):
            kept.append(_take_rows(observation, rows))
    return replace(bound.branch(), observations=kept, uses=uses)


def _tempered(bound: Bound, unit: int, power: float) -> Bound:
    """The model with one unit's likelihood raised to a power, as a `factor` would write it."""
    units = Units(bound.observations)
    rest = _without(bound, unit)
    tables = (x.table.take(np.flatnonzero(units.of_rows[x] == unit)) for x in bound.observations)
    factors = [table.having(data(power) * table.expr) for table in tables if table.count]
    return replace(rest, constraints=[*rest.constraints, *factors], uses=list(bound.uses))


def _take_rows(observation: Observation, rows: np.ndarray) -> Observation:
    return replace(
        observation,
        table=observation.table.take(rows),
        offsets=observation.offsets[rows],
        group=observation.group[rows],
        masses=observation.masses[rows],
        cluster=None if observation.cluster is None else observation.cluster[rows],
    )


def _exact_evidence(answer: Answer) -> float | None:
    return answer.log_evidence if answer.method in ("exact", "direct") else None


def _estimated_evidence(bound: Bound, answer: Answer, settings: Settings) -> Estimate | None:
    exact = _exact_evidence(answer)
    if exact is not None:
        return Estimate(exact, 0.0)
    return bridged(bound.branch(), _draws_of(answer), settings)


def _draws_of(answer: Answer) -> Draws:
    if answer.draws is None:
        assert answer.sampler is not None
        return answer.sampler(BRIDGE_DRAWS).at_most(BRIDGE_DRAWS)
    return answer.draws.at_most(BRIDGE_DRAWS)


def _defined(logs: np.ndarray) -> np.ndarray:
    return np.where(logs < np.inf, logs, -np.inf)


def _in_chains(values: np.ndarray, draws: Draws) -> np.ndarray:
    return values.reshape(draws.values.shape[:2])
