"""Laws of a time that comes with a choice, as on the left of `(winner, t) ~ Race(...)`.

Such a law is that of the time alone, whatever the choice. So `Affine`, `Truncated`, `Censored` and
`Mixture` take it as they take any other, and `log_joint` finds the choice beneath them. A pair is
drawn as its time, and then its choice given the time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ppl.distributions.combinators import Affine, Bounded, Censored, Truncated
from ppl.distributions.law import (
    Distribution,
    DistributionList,
    Law,
    Site,
    common_home,
    common_shape,
    inverter_among,
)
from ppl.distributions.mixtures import Compound
from ppl.distributions.registry import array_family
from ppl.ir.arrays import Indices
from ppl.ir.expr import Expr, data, variate
from ppl.ir.frames import Frame
from ppl.ir.maths import (
    INF,
    MINUS_INF,
    ONE,
    ZERO,
    absolute,
    choose,
    equal,
    exp,
    log,
    logsumexp,
    minimum,
    select,
    total,
)


class Choices(NamedTuple):
    """On each row, the `values` up to `last`."""

    values: range
    last: Expr

    def log_guess(self) -> Expr:
        return -log(self.last - self.values.start + 1)

    def each(self, log_joint: Callable[[Expr], Expr]) -> list[Expr]:
        """The log density of each value, which is -inf on the rows that lack it."""
        return [select(k <= self.last, log_joint(data(k)), MINUS_INF) for k in self.values]


FALSE_OR_TRUE = Choices(range(2), ONE)


class Decision(Law):
    """A family of pairs. It defines `log_joint`, and the CDF and draw of the time."""

    choices: Choices

    def log_joint(self, choice: Expr, x: Expr) -> Expr:
        """The log density of making this choice at a time x, which is in the support."""
        raise NotImplementedError

    def logpdf(self, x: Expr) -> Expr:
        return logsumexp(self.choices.each(lambda choice: self.log_joint(choice, x)))


class FirstToFinish(Decision):
    """The least of independent times, and which it is. On each row, the first `count` run."""

    def __init__(self, site: Site, runners: Sequence[Law], count: Expr) -> None:
        self.site = site
        self.runners = runners
        self.inverter = inverter_among(runners)
        self.choices = Choices(range(1, len(runners) + 1), count)
        self.lower = functools.reduce(minimum, [runner.lower for runner in runners])
        self.upper = functools.reduce(minimum, [runner.upper for runner in runners])

    def _of_each(self, formula: Callable[[Law], Expr], if_absent: Expr) -> list[Expr]:
        numbered = enumerate(self.runners, 1)
        return [select(k <= self.choices.last, formula(law), if_absent) for k, law in numbered]

    def _log_unfinished(self, x: Expr) -> list[Expr]:
        return self._of_each(lambda runner: runner.log_above(x), ZERO)

    def log_joint(self, choice: Expr, x: Expr) -> Expr:
        """The winner finishes at x, and no other has finished."""
        cases = zip(self.choices.values, self.runners, self._log_unfinished(x))
        return total(select(equal(choice, k), law.density(x), above) for k, law, above in cases)

    def log_sf(self, x: Expr) -> Expr:
        return total(self._log_unfinished(x))

    def log_cdf(self, x: Expr) -> Expr:
        """A sum over which runner is the first in the list to have finished, so nothing cancels."""
        terms = []
        none_so_far = ZERO
        finished = self._of_each(lambda runner: runner.log_below(x), MINUS_INF)
        for below, above in zip(finished, self._log_unfinished(x)):
            terms.append(none_so_far + below)
            none_so_far += above
        return minimum(logsumexp(terms), ZERO)

    def draw(self) -> Expr:
        return functools.reduce(minimum, self._of_each(lambda runner: runner.draw(), INF))


@array_family("Race")
def race(site: Site, runners: Any) -> Distribution:
    if not isinstance(runners, list) or any(d.joint for d in runners):
        hint = "write Race([Wald(m[k], 1) for k in 1..K])"
        raise site.error("Race takes a list of distributions of one number", "runners", hint)
    home = common_home(site.frame, runners)

    def law(frame: Frame, indices: Indices, value: Any) -> Law:
        laws = [d.at(frame, indices, value) for d in runners]
        if any(runner.discrete or runner.mixed for runner in laws):
            message = "Race takes continuous distributions, so that no two runners tie"
            raise site.error(
                message, "runners", "for a deadline, write Censored(Race(...), upper=)"
            )
        if not all(runner.proper for runner in laws):
            raise site.error("Race cannot take an improper distribution", "runners")
        count = data(len(laws))
        if isinstance(runners, DistributionList):
            count = frame.lift(runners.length, runners.home)
            frame.require(count > 0, site.span, "Race needs at least one runner")
        return FirstToFinish(site.on(frame), laws, count)

    return Distribution(home, common_shape(home, runners), law)


def choices_of(law: Law) -> Choices | None:
    """The choices that may come with its value, or None if it is of a number alone."""
    match law:
        case Decision():
            return law.choices
        case Affine() | Bounded():
            return choices_of(law.base)
        case Compound():
            kinds = set(filter(None, map(choices_of, law.parts)))
            if len(kinds) > 1:
                message = f"the distributions in {law.site.family} must have the same choices"
                hint = "Wiener gives false or true, and a Race of K gives 1..K"
                raise law.site.error(message, hint=hint)
            return next(iter(kinds), None)
    return None


def log_joint(law: Law, choices: Choices, choice: Expr, x: Expr) -> Expr:
    """The log density of a choice and a time, which is in the support and on no censoring bound."""

    def of_part(part: Law) -> Expr:
        return select(part.contains(x), log_joint(part, choices, choice, x), MINUS_INF)

    match law:
        case _ if choices_of(law) is None:  # a lapse, which guesses
            return law.logpdf(x) + choices.log_guess()
        case Affine():
            unscaled = (x - law.shift) / law.scale
            return log_joint(law.base, choices, choice, unscaled) - log(absolute(law.scale))
        case Truncated():
            return log_joint(law.base, choices, choice, x) - law.log_total
        case Censored():
            return log_joint(law.base, choices, choice, x)
        case Compound():
            return law.blend(of_part)
    assert isinstance(law, Decision)
    return law.log_joint(choice, x)


class WithChoice(Law):
    """The law of an observed time, with the density that it has together with a known choice."""

    def __init__(self, time: Law, choices: Choices, choice: Expr) -> None:
        self.time = time
        self.choices = choices
        self.choice = choice
        self.site = time.site
        self.lower = time.lower
        self.upper = time.upper

    def contains(self, x: Expr) -> Expr:
        return self.time.contains(x) & uncensored(self.time).contains(x)

    def logpdf(self, x: Expr) -> Expr:
        return log_joint(self.time, self.choices, self.choice, x)


class CutOffWithChoice(Law):
    """The same on a bound of `Censored`: its mass, times that of the choice at the hidden time."""

    mixed = True

    def __init__(self, time: Censored, log_choice: Expr) -> None:
        self.time = time
        self.log_choice = log_choice
        self.site = time.site

    def as_meant(self, x: Expr) -> Expr:
        return self.time.as_meant(x)

    def atom(self, x: Expr) -> Expr:
        return ONE

    def logpdf(self, x: Expr) -> Expr:
        return self.time.density(x) + self.log_choice


class AnyChoice(Law):
    """A guess, which has the support of every law of these choices."""

    discrete = True

    def __init__(self, site: Site, choices: Choices) -> None:
        self.site = site
        self.choices = choices
        self.boolean = choices == FALSE_OR_TRUE
        self.lower = data(choices.values.start)
        self.upper = choices.last

    def logpdf(self, x: Expr) -> Expr:
        return self.choices.log_guess()


class ChoiceGivenTime(AnyChoice):
    """Each choice, in proportion to its joint density with the time."""

    def __init__(self, time: Law, choices: Choices, x: Expr) -> None:
        super().__init__(time.site, choices)
        logs = choices.each(lambda choice: log_joint(time, choices, choice, x))
        log_total = logsumexp(logs)
        self.log_masses = [joint - log_total for joint in logs]

    def logpdf(self, x: Expr) -> Expr:
        return choose(x - self.lower + 1, self.log_masses)

    def draw(self) -> Expr:
        u = variate("uniform")
        drawn = self.lower
        below = ZERO
        for log_mass in self.log_masses[:-1]:
            below += exp(log_mass)
            drawn += below < u
        return minimum(drawn, self.upper)


def beyond_cut(law: Censored, x: Expr) -> Law:
    """The law of the time that was recorded as x, which is one of the bounds."""
    is_late = x >= law.cuts.get("upper", INF)
    beyond = Truncated(law.site, law.base, select(is_late, x, MINUS_INF), select(is_late, INF, x))
    beyond.site = law.site
    return beyond


def uncensored(law: Law) -> Law:
    return law.base if isinstance(law, Censored) else law
