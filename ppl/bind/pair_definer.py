"""`(choice, time) ~ ...`: one statement that defines elements of two variables.

    time     choice   what a row adds
    known    known    one observation: their joint density
    known    blank    the time's own density, and a prior for the choice given the time
    blank    known    a prior for the time, and an observation of the choice given it
    blank    blank    both priors

So each trial is at most one observation, and is left out as one. A time on a bound of `Censored`
hides the time at which the choice was made, which is then an unknown of its own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.bind.block_scopes import Blocks
from ppl.bind.bound import Bound
from ppl.bind.definer import Definer
from ppl.bind.element_layout import Part
from ppl.bind.evidence_tables import observation
from ppl.bind.scope import describe, match_shapes
from ppl.bind.stored import Stored
from ppl.bind.targets import Placed
from ppl.distributions.choices import (
    FALSE_OR_TRUE,
    AnyChoice,
    ChoiceGivenTime,
    Choices,
    CutOffWithChoice,
    WithChoice,
    beyond_cut,
    choices_of,
    uncensored,
)
from ppl.distributions.combinators import Censored
from ppl.distributions.law import Distribution, Law, support_bounds
from ppl.errors import ModelError
from ppl.ir.arrays import Array
from ppl.ir.consecutive import selected, shifted
from ppl.ir.expr import Expr, cell
from ppl.ir.frames import Frame


class _PairRows(NamedTuple):
    """Some rows of a pair, as elements of each half."""

    time: Placed
    choice: Placed

    def subset(self, mask: np.ndarray) -> _PairRows:
        time = self.time.subset(mask)
        return _PairRows(time, Placed(time.frame, time.indices, self.choice.offsets[mask]))


class PairDefiner(Definer):
    """Of a variable that is half of some pair. `halves` has the latest definer of each such."""

    def __init__(
        self,
        name: str,
        blocks: Blocks,
        bound: Bound,
        given: Stored | None,
        halves: dict[str, PairDefiner],
    ) -> None:
        super().__init__(name, blocks, bound, given)
        self.halves = halves
        halves[name] = self

    def define(self, part: Part) -> None:
        """The time's statement defines the choice too."""
        pair = part.entry.pair
        if pair is None:
            super().define(part)
        elif part.entry.is_choice:
            self.evaluate(part)  # which may give the variable its shape
        else:
            parts = ((half, x) for half in self.halves.values() for x in half.parts)
            chooser, choice = next(x for x in parts if x[1].entry.pair is pair and x[0] is not self)
            self._define_pair(part, chooser, choice)

    def _define_pair(self, part: Part, chooser: PairDefiner, choice: Part) -> None:
        distribution = self.evaluate(part)
        assert isinstance(distribution, Distribution)
        self._begin(part.entry)
        part.target.require_fit(self.stored, distribution, part.entry.value)
        self._require_same_rows(part, chooser, choice)
        trials = _PairRows(self.placed[part], chooser.placed[choice])
        if not trials.time.frame.count:
            return
        has_time = ~np.isnan(selected(self.stored.known, trials.time.offsets))
        has_choice = ~np.isnan(selected(chooser.stored.known, trials.choice.offsets))
        is_cut = self._is_cut(part, distribution, trials.time, has_time)
        cases = has_time + 2 * has_choice + 4 * is_cut
        for case in np.unique(cases):
            self._begin(part.entry)
            rows = cases == case
            time, picks = trials.subset(rows)
            law, choices = self._law_of_pair(part, distribution, time)
            chosen = chooser._chosen(choice, picks, AnyChoice(law.site, choices))
            if not has_time[rows].any():
                given_time = ChoiceGivenTime(law, choices, self._blank_time(part, time, law))
                chooser._choose(choice, picks, given_time, is_known=chosen is not None)
                continue
            finish = law.as_meant(self.stored.known_at(time.offsets))
            if is_cut[rows].any():
                assert isinstance(law, Censored)
                finish = self._cut_off_time(time.frame, beyond_cut(law, finish))
            if chosen is None:
                self._observed(part, time, law, False)
                chooser._choose(
                    choice, picks, ChoiceGivenTime(law, choices, finish), is_known=False
                )
            elif isinstance(law, Censored) and not finish.is_data:
                log_choice = ChoiceGivenTime(law, choices, finish).logpdf(chosen)
                self._observed(part, time, CutOffWithChoice(law, log_choice), False)
            else:
                self._observed(part, time, WithChoice(law, choices, chosen), False)

    def _require_same_rows(self, part: Part, chooser: PairDefiner, choice: Part) -> None:
        frame, pair = part.scope.frame, part.entry.pair
        assert pair is not None
        times, choices = part.target.view(self.stored), choice.target.view(chooser.stored)
        if isinstance(times, Array) != isinstance(choices, Array):
            message = (
                f"`{pair.choice.span.text}` is {describe(choices, frame)}, "
                f"but `{pair.time.span.text}` is {describe(times, frame)}"
            )
            raise ModelError(message, pair.span, hint="a pair has one choice for each time")
        match_shapes(frame, [(choices, pair.choice), (times, pair.time)], pair)
        if self.intervened.any() or chooser.intervened.any():
            time_is_set = self.intervened[part.target.place(self.stored).offsets]
            choice_is_set = chooser.intervened[choice.target.place(chooser.stored).offsets]
            if (time_is_set != choice_is_set).any():
                message = f"`{pair.span.text}` is drawn as a whole, so `do` must set both halves"
                raise ModelError(message, pair.span, hint="to condition on one half, observe it")

    def _law_of_pair(
        self, part: Part, distribution: Distribution, placed: Placed
    ) -> tuple[Law, Choices]:
        span = part.entry.value.span
        law = None if distribution.joint else distribution.at(placed.frame, placed.indices, None)
        if law is None or (choices := choices_of(law)) is None:
            message = "a pair on the left of `~` needs a distribution of a choice and a time"
            raise ModelError(message, span, hint="those are Wiener and Race")
        if uncensored(law).mixed:
            message = "the time of a pair cannot have both masses and a density"
            raise ModelError(message, span, hint="for a deadline, put Censored outermost")
        if isinstance(law, Censored) and not all(cut.is_data for cut in law.cuts.values()):
            raise ModelError("the bounds of Censored must be data, for a pair", span)
        return law, choices

    def _is_cut(
        self, part: Part, distribution: Distribution, placed: Placed, has_time: np.ndarray
    ) -> np.ndarray:
        """Whether each row's time is recorded as a bound of `Censored`."""
        is_cut = np.zeros(len(has_time), bool)
        if has_time.any():
            timed = placed.subset(has_time)
            law, _ = self._law_of_pair(part, distribution, timed)
            if isinstance(law, Censored):
                x = law.as_meant(self.stored.known_at(timed.offsets))
                is_cut[has_time] = law.atom(x).column(timed.frame.count)
        return is_cut

    def _chosen(self, part: Part, placed: Placed, support: AnyChoice) -> Expr | None:
        """These choices, once they are checked; None if they are blank."""
        stored, frame, offsets = self.stored, placed.frame, placed.offsets
        stored.boolean = support.boolean
        if self.enum is not None and support.choices == FALSE_OR_TRUE:
            hint = f"say which label is at the upper boundary: `data upper[N] = {self.name} == ...`"
            message = f"`{self.name}` has labels, but this choice is false or true"
            raise ModelError(message, part.target.node.span, hint=hint)
        if np.isnan(stored.known[offsets[0]]):
            return None
        stored.note(frame, offsets)
        x = stored.known_at(offsets)
        observation(part.entry, part.scope, frame, support, False, x, offsets, stored.element_name)
        return support.as_meant(x)

    def _choose(self, part: Part, placed: Placed, law: Law, is_known: bool) -> None:
        self._begin(part.entry)
        add = self._observed if is_known else self._unobserved
        add(part, placed, law, False)

    def _blank_time(self, part: Part, placed: Placed, law: Law) -> Expr:
        """Give these times a prior, and return them as they are before any censoring."""
        if isinstance(law, Censored):
            (finish,) = self._from_hidden(placed, law)
            return finish
        self._unobserved(part, placed, law, False)
        return cell(shifted(placed.offsets, self.stored.first), support_bounds(law))

    def _cut_off_time(self, frame: Frame, law: Law) -> Expr:
        random = self._add_prior(frame, self.builder.cells.allocate(frame.count), law)
        self.bound.cut_off.append(random)
        return random.value
