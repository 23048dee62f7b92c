"""A test for a posterior that is cut short where a solver fails.

Every method gives such a state zero density, although its density is only unknown. Counting the
failures of a run would not tell whether that matters: proposals and starts go where the posterior
never does. So the test is on the answer, whatever method made it. It moves each draw a little, and
asks how often the solver fails there, in a state that the rest of the model allows.

No draw lies beside a separate mode that is wholly among such states. So if solvers fail in the
prior, the model is fitted again with `stand_ins` for them, to see whether its draws go there. Where
there is no stand-in nothing shows that there is no mode, and the answer fails, unless the solution
there runs away.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import InferenceError
from ppl.inference.answer import Answer, Settings
from ppl.inference.generated_quantities import complete, draws_from, replay, work_to_draw_back
from ppl.inference.prior_draws import prior_program
from ppl.ir.checks import Nature
from ppl.ir.geometry import Geometry
from ppl.ir.maths import constraint
from ppl.ir.schedule import statements_of
from ppl.ir.statements import Random, RoutineCall, Table, rows_reading, where
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.finite_domains import value_range
from ppl.passes.joint import Joint
from ppl.plan.pruning import prune

NEGLIGIBLE_SHARE = 0.001  # as of divergences; a Gaussian that is cut at 3.3 sd just reaches it
STRIDE = 0.25  # of the difference between two other draws: about a third of a standard deviation
NUDGE = 1e-3  # the relative move of a value that has no spread, as at a mode
MAX_TRIED_VALUES = 1000  # of a discrete unknown; one with more moves by 1
MIN_ODDS = 1e-6  # of another discrete value, by the rest of the model, for it to matter

WORK = 2e8  # for each kind of trial: a fifth of a second
WORK_PER_VALUE = 100  # of NumPy, to draw and move one
MIN_TRIALS = 200  # however costly
MAX_TRIALS = 4000  # enough to see a share just above the negligible one
MIN_STATES = 20  # from which trials start, however costly; each trial mixes three of them
STREAM_PURPOSE = 14  # keeps this module's random stream apart from all others


Refit = Callable[[Bound, Settings], Answer | None]  # by the answer's method; None if that fails


def with_solvers_tried(
    bound: Bound, answer: Answer, settings: Settings, refit: Refit | None = None
) -> Answer:
    """Fail the answer if a solver fails near its draws, or where it may hide another mode."""
    trials = None if answer.solvers_tried else _Trials.of(bound, settings)
    answer.solvers_tried = True
    if trials is None:
        return answer
    in_prior = trials.in_the_prior
    if all(table.expr.is_data for table in bound.evidence):  # as in a simulation
        near, where_seen = in_prior, "the prior"
    else:
        states = trials.states_of(bound, answer)
        near = np.maximum(trials.after_a_stride(states), trials.after_a_switch(states))
        where_seen = "the states beside the draws"

    if near.sum() > NEGLIGIBLE_SHARE:
        fault: str | None = trials.worded(near, f"{where_seen}, so the answer is cut short")
    else:
        fault = _hidden_mode(trials, refit if answer.converged else None)
    if fault:
        answer.converged = False
        answer.warnings.insert(0, fault)
    elif in_prior.any():
        finding = "the prior, away from the draws, and the answer leaves that out"
        answer.warnings.append(trials.worded(in_prior, finding))
    return answer


def _hidden_mode(trials: _Trials, refit: Refit | None) -> str | None:
    """The fault, if a mode lies or may lie among the states of the prior in which solvers fail."""
    doubtful = trials.unknown_in_the_prior
    finding = "the prior, where the posterior may have another mode"
    if refit and trials.in_the_prior.sum() > NEGLIGIBLE_SHARE:
        from ppl.inference.stand_ins import with_stand_ins

        extended = _Trials.of(with_stand_ins(trials.bound), trials.settings)
        assert extended is not None
        if extended.unknown_in_the_prior.sum() > NEGLIGIBLE_SHARE:  # the stand-ins fail too
            doubtful = extended.unknown_in_the_prior
        elif doubtful.sum() > NEGLIGIBLE_SHARE or extended.fits_where_it_fails(trials):
            answer = refit(extended.bound, trials.settings)
            if answer is None or not answer.converged:  # unlike the fit without those states
                doubtful = trials.in_the_prior
            else:
                doubtful = trials.shares(trials.states_of(extended.bound, answer))
                finding = "a second fit that goes on past failures, so the answer lacks a mode"
    if doubtful.sum() <= NEGLIGIBLE_SHARE:
        return None
    remedy = "if those states are impossible, say so with the prior or a `condition`"
    return f"{trials.worded(doubtful, finding)}; or, {remedy}"


def failures_in_the_prior(bound: Bound, settings: Settings) -> list[str]:
    """A warning, before any fit."""
    trials = _Trials.of(bound, settings)
    if trials is None:
        return []
    shares = trials.in_the_prior
    return [trials.worded(shares, "the prior")] if shares.any() else []


class _Trials:
    """Runs the solvers in states beside the draws, or from the prior.

    Each kind of trial gives, for each check, the share of the allowed states that first fail it.
    """

    def __init__(
        self, bound: Bound, joint: Joint, guards: Sequence[Table], settings: Settings
    ) -> None:
        self.bound = bound
        self.settings = settings
        self.randoms = joint.randoms
        self.cells = np.flatnonzero(joint.mask(joint.randoms))
        self.is_read = joint.ancestors(guards)[self.cells]  # by a solver
        self.counters = np.unique([guard.expr.value for guard in guards])
        natures = [bound.builder.checks[counter].nature for counter in self.counters]
        self.runs_away = np.array([nature == Nature.TAME for nature in natures])
        self.solving = Kernel(joint.program(guards))
        self.rest = Kernel(joint.program(_terms_without_solvers(joint, guards)))
        self.chain = Chain(joint.cells.state(), settings.streams(STREAM_PURPOSE, 1)[0])
        self.rng = self.chain.rng
        work = self.solving.work + self.rest.work + WORK_PER_VALUE * len(self.cells)
        self.count = int(np.clip(WORK / work, MIN_TRIALS, MAX_TRIALS))

    @classmethod
    def of(cls, bound: Bound, settings: Settings) -> _Trials | None:
        """None if no evidence rests on a solver."""
        checks = bound.builder.checks
        counters = {counter for counter, check in checks.items() if check.nature.is_of_a_solver}
        if not counters:
            return None
        joint, _ = prune(bound)
        guards = [guard for guard in joint.guards if guard.expr.value in counters]
        return cls(bound, joint, guards, settings) if guards else None

    def worded(self, shares: np.ndarray, finding: str) -> str:
        """The commonest failure."""
        check = self.bound.builder.checks[self.counters[shares.argmax()]]
        assert check.span is not None
        share = min(shares.sum(), 1)
        amount = f"{share:.0%}" if share >= 0.01 else f"{100 * share:.1g}%"
        call = f"`{check.span.text}` on line {check.span.line}"
        return f"{call} fails in {amount} of {finding}: {check.rule}; {check.hint}"

    def _log_rest(self, states: np.ndarray) -> np.ndarray:
        return replay(self.rest, self.chain, self.cells, states, self.counters)[0]

    def _fails(self, states: np.ndarray) -> np.ndarray:
        """For each state and each check."""
        self.chain.state[self.counters] = 0
        _, counts = replay(self.solving, self.chain, self.cells, states, self.counters)
        return np.diff(counts, axis=0, prepend=0) > 0

    def shares(self, states: np.ndarray, least: np.ndarray | float = -math.inf) -> np.ndarray:
        """Among the states in which the terms without solvers have a log density above `least`."""
        fails = self._fails(states[self._log_rest(states) > least])
        first = fails[fails.any(1)].argmax(1)  # a solver that reads another fails with it
        return np.bincount(first, minlength=len(self.counters)) / max(len(fails), 1)

    def states_of(self, bound: Bound, answer: Answer) -> np.ndarray:
        draws = answer.draws if answer.sampler is None else answer.sampler(self.count)
        assert draws is not None
        # Drawing eliminated variables back may cost far more than a trial.
        work = work_to_draw_back(bound, draws)
        count = int(np.clip(WORK / max(work, 1), MIN_STATES, self.count))
        (by_chain,) = complete(bound, draws.at_most(count), [self.cells], self.settings)
        return np.concatenate(by_chain)

    def _some(self, states: np.ndarray) -> np.ndarray:
        return states[self.rng.integers(len(states), size=self.count)]

    def after_a_stride(self, states: np.ndarray) -> np.ndarray:
        """Of all the continuous unknowns that a solver reads."""
        moved, one, other = self._some(states), self._some(states), self._some(states)
        if (states == states[0]).all():
            one = other + NUDGE * np.maximum(abs(other), NUDGE) * self.rng.normal(size=one.shape)
        for random in self.randoms:
            columns = np.searchsorted(self.cells, random.target)
            if not random.discrete and self.is_read[columns].any():
                moved[:, columns] = _moved(random, *(x[:, columns] for x in (moved, one, other)))
        return self.shares(moved)

    def after_a_switch(self, states: np.ndarray) -> np.ndarray:
        """Of one discrete unknown that a solver reads."""
        lower, upper = np.full((2, len(self.cells)), np.nan)
        for random in self.randoms:
            if random.discrete:
                columns = np.searchsorted(self.cells, random.target)
                lower[columns], upper[columns] = value_range(random)
        switchable = np.flatnonzero(self.is_read & ~np.isnan(lower))
        if not len(switchable):
            return np.zeros(len(self.counters))
        moved = self._some(states)
        least = self._log_rest(moved) + math.log(MIN_ODDS)
        columns = self.rng.choice(switchable, self.count)
        chosen = np.arange(self.count), columns
        is_few = upper[columns] - lower[columns] < MAX_TRIED_VALUES
        low = np.where(is_few, lower[columns], moved[chosen] - 1)
        high = np.where(is_few, upper[columns], moved[chosen] + 1)
        moved[chosen] = np.floor(self.rng.uniform(low, high + 1))
        return self.shares(moved, least)

    @cached_property
    def _prior_states(self) -> np.ndarray:
        """No rows if the prior is improper."""
        try:
            drawing = Kernel(prior_program(self.bound, self.bound.builder.cells.mask([self.cells])))
        except InferenceError:
            return np.empty((0, len(self.cells)))
        return draws_from(drawing, self.chain, self.count, self.cells)

    @cached_property
    def in_the_prior(self) -> np.ndarray:
        shares = self.shares(self._prior_states[:MIN_TRIALS])
        # In wild states a solver may take long to fail, so more are tried only if none has.
        return shares if shares.any() else self.shares(self._prior_states)

    @property
    def unknown_in_the_prior(self) -> np.ndarray:
        """Without the failures in which a solution runs away, and so has no finite value."""
        return np.where(self.runs_away, 0, self.in_the_prior)

    def fits_where_it_fails(self, strict: _Trials) -> bool:
        """Whether these stand-ins ever fit the data as well as a typical solution does. Most data
        rule out a state that has run away by far more, and then a second fit is not needed."""
        states = self._prior_states[:MIN_TRIALS]
        if not (fails := strict._fails(states).any(1)).any():
            states = self._prior_states
            fails = strict._fails(states).any(1)
        likelihood = Kernel(prune(self.bound)[0].program(self.bound.evidence))
        fits, _ = replay(likelihood, self.chain, self.cells, states, self.counters)
        fits = np.where(np.isnan(fits), -math.inf, fits)
        return bool(fails.all() or (fits[fails] > np.median(fits[~fails])).any())


def _terms_without_solvers(joint: Joint, guards: Sequence[Table]) -> list[Table]:
    """What can rule a state out whatever the solvers would give."""
    calls = [s for s in statements_of(joint.program(guards)) if isinstance(s, RoutineCall)]
    solved = joint.cells.mask(call.writes for call in calls if call.function is not None)
    unknown = joint.flow.downstream(solved)
    supports = [
        Table(r.count, constraint((r.lower <= r.value) & (r.value <= r.upper)), r.origin)
        for r in joint.randoms
    ]
    terms = (*joint.terms, *supports)
    return [part for term in terms for part in where(term, ~rows_reading(term, unknown))]


@np.errstate(all="ignore")
def _moved(random: Random, x: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """x + STRIDE (one - other); or, if that is shorter, the same in the log of the distance to a
    bound. So it stays in the support, and follows a posterior that is skewed."""
    plain = x + STRIDE * (one - other)
    if random.geometry not in (Geometry.INTERVAL, Geometry.SIMPLEX):
        return plain
    moved = plain
    for edge in value_range(random):
        in_logs = edge + (x - edge) * ((one - edge) / (other - edge)) ** STRIDE
        moved = np.where(abs(in_logs - x) < abs(moved - x), in_logs, moved)
    if random.geometry == Geometry.SIMPLEX:
        vectors = moved.reshape(len(x), -1, random.width)
        return (vectors / vectors.sum(2, keepdims=True)).reshape(x.shape)
    return moved
