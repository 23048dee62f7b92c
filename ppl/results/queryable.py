"""A result that can go back to its model for expressions, other variables and other intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ppl.bind.call_options import checked_interval
from ppl.errors import ModelError, UsageError
from ppl.quick_dataclass import dataclass
from ppl.results.engine import Engine
from ppl.results.estimates import estimate
from ppl.results.heavy_tails import tail_cautions
from ppl.results.record import Record, full_array
from ppl.results.selection import Names, listed
from ppl.results.subsets import reporting_only
from ppl.variables import Variable


@dataclass(kw_only=True, eq=False, repr=False)
class Queryable(Record):
    engine: Engine | None = None
    # What it is, if not the posterior of one model: "a filtered result".
    question: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        for variable in self.variables:
            if not self.exact(variable):
                self.flat_draws(variable)  # its summary needs draws, and the sampler is dropped
        return self.__dict__ | {"engine": None, "sampler": None}

    def _engine_for(self, purpose: str) -> Engine:
        if self.engine is None and self.question:
            hint = "ask it of the result of a plain infer()"
            raise UsageError(f"{purpose} is not available on {self.question}", hint=hint)
        if self.engine is None:
            raise UsageError(
                f"{purpose} needs the model, which this result does not have",
                notes=["pickles lack it, as do files of format 1, and those of predictions"],
                hint="run infer() again, or compute it from the draws",
            )
        return self.engine

    def __getitem__(self, name: str) -> np.ndarray:
        """The draws of a variable, element or expression, as (chain, draw, *shape)."""
        if name in self:
            return super().__getitem__(name)
        return Record.__getitem__(*self._reporting(name, summarised=False))

    def _reporting(self, text: str, summarised: bool = True) -> tuple[Self, str]:
        """A result that reports one quantity, and its name there."""
        if text in self:
            return self, text
        result = self._selected([text], summarised)
        if len(result.variables) != 1:
            raise UsageError(f"`{text}` is not one quantity", hint="ask for several with query()")
        return result, result.variables[0].name

    def query(self, names: Names = None, *, interval: float | None = None) -> Self:
        """The same draws, as a result that reports other quantities or another interval.

        `names` are variables, elements, expressions, or definitions such as "gain = a[2] - a[1]".
        """
        result = self._with_interval(checked_interval(interval))
        return result._selected(listed(names)) if listed(names) else result

    def _with_interval(self, interval: float | None) -> Self:
        if interval is None or interval == self.interval:
            return self
        if not self.marginals:
            return replace(self, interval=interval)
        marginals = self.engine.marginals_at(interval) if self.engine else None
        if not self.engine or not marginals:
            raise UsageError(
                "this result is exact, and cannot work out its quantiles at other levels",
                hint=f"give interval={interval:g} to the call that made it",
            )
        # Both hold the same draws, until sample() gives new ones to either.
        self.flat_draws(self.variables[0])
        engine = self.engine.twin()
        return replace(
            self, interval=interval, marginals=marginals, engine=engine, sampler=engine.sample
        )

    def _selected(self, texts: Sequence[str], summarised: bool = True) -> Self:
        """Without `summarised`, only its draws are wanted."""
        unreported = [text for text in texts if text not in self]
        added = self._evaluated(unreported) if unreported else []
        exact = []
        if summarised and self.engine and unreported:
            exact = self.engine.closed_forms(unreported, self.interval)
        fields = reporting_only(self, texts, added, exact)
        result = replace(self, engine=None, question="the result of query()", **fields)
        if summarised:
            result.warnings = list(dict.fromkeys([*self.warnings, *tail_cautions(result)]))
        return result

    def _evaluated(self, texts: Sequence[str]) -> list[tuple[Variable, np.ndarray]]:
        """A mere name that has no draws gets the hints of `locate`."""
        names = [text for text in texts if not isinstance(text, str) or self.is_name(text)]
        for name in names:
            if not self.engine or not isinstance(name, str) or name in self.observed:
                self.locate(name)
        try:
            return self._engine_for(f"evaluating `{texts[0]}`").evaluate(texts)
        except ModelError as error:
            if error.span and error.span.source.text in names:
                raise UsageError(error.message, error.span, error.notes, error.hint) from None
            raise

    def mean(self, name: str) -> Any:
        """The mean of a variable, element or expression: a float, or an array of its shape."""
        return self._moments(name)[0]

    def sd(self, name: str) -> Any:
        """The standard deviation of a variable, element or expression."""
        return self._moments(name)[1]

    def _moments(self, name: str) -> list[Any]:
        """The mean and the sd."""
        result, name = self._reporting(name, summarised=False)
        moments = result._variable_moments(name)
        return [np.array(moment) if moment.ndim else float(moment) for moment in moments]

    def _variable_moments(self, name: str) -> list[np.ndarray]:
        variable, row = self.locate(name)
        if row is not None:
            estimates = estimate(self, variable, slice(row, row + 1))
            return [estimates.mean[0], estimates.sd[0]]
        estimates = estimate(self, variable)
        known = variable.fixed
        known_sd = None if known is None else np.where(np.isnan(known), np.nan, 0)
        return [
            full_array(variable, estimates.mean, known),
            full_array(variable, estimates.sd, known_sd),
        ]

    def prob(self, predicate: str) -> float:
        """The probability of a predicate, such as `mu[1] < 0`."""
        if self._is_reported_boolean(predicate):
            return float(self.mean(predicate))
        return float(self._engine_for(f"the probability of `{predicate}`").probability(predicate))

    def _is_reported_boolean(self, name: str) -> bool:
        if name not in self:
            return False
        variable, row = self.locate(name)
        return variable.kind == "boolean" and (row is not None or not variable.axes)

    def _showing(self, names: Names) -> tuple[Self, Names]:
        """A result that reports these, and their names there."""
        if all(name in self for name in listed(names)):
            return self, names
        result = self.query(names)
        return result, list(result)
