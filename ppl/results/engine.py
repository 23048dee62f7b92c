"""What a result asks of the model that it came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ppl.diagnostics.psis import Loo
from ppl.results.record import Record
from ppl.variables import Marginals, Variable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_UNASKED_WORK = 6e10  # a minute, for what is worked out beside what was asked for


class InputValues(NamedTuple):
    """Some values of an input, or of an expression of inputs."""

    name: str
    values: np.ndarray
    labels: Mapping[int, str] | None = None  # of each value, unless they are quantities

    @property
    def names(self) -> list[str]:
        return [self.labels[int(x)] if self.labels else f"{x:.6g}" for x in self.values.tolist()]


class Effect(NamedTuple):
    """A quantity at each value of one input, for each value of another."""

    name: str
    along: InputValues
    by: InputValues | None
    draws: np.ndarray  # (draw, by, along)
    note: str  # what became of the other inputs


class Engine(Protocol):
    """`predict`, `replicates` and `prior` give a Posterior, which holds an engine in turn."""

    def evaluate(self, texts: Sequence[str]) -> list[tuple[Variable, np.ndarray]]:
        """Variables and expressions, each with its draws as (chain, draw, elements)."""

    def closed_forms(
        self, texts: Sequence[str], interval: float | None
    ) -> list[tuple[Variable, Marginals]]:
        """The exact summaries of those that have them."""

    def marginals_at(self, interval: float) -> Mapping[str, Marginals]:
        """The exact summaries of what is reported, with another interval."""

    def twin(self) -> Engine:
        """Another with the same draws, which `sample` replaces without touching this one's."""

    def sample(self, count: int) -> Mapping[str, np.ndarray]:
        """New draws of an exact answer."""

    def has_observations(self) -> bool:
        """Of a variable, or of a function of data such as `log(y)`."""

    def probability(self, predicate: str) -> float:
        """The posterior probability of a ppl predicate."""

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        """For each observed variable, (chain, draw, observations)."""

    def work_to_draw_back(self) -> float:
        """Of all that was integrated out, at every draw; a unit is about a nanosecond."""

    def refitted(self, loo: Loo) -> Loo:
        """With its unreliable observations scored by fits without them, where that can be done."""

    def leave_groups_out(self, by: str, only: str | None, efficiency: float, refit: bool) -> Loo:
        """Cross-validation with a point for each group of the column `by`."""

    def contents(self, record: Record) -> dict[str, Any] | None:
        """What a file must hold beside the record, for its model to answer questions."""

    def predict(self, data: Any, seed: int | None, free: bool, query: Sequence[str]) -> Any:
        """Posterior predictive draws; on new inputs, if `data` is not None."""

    def replicates(self) -> tuple[Any, list[str]]:
        """Data sets for a predictive check, and the unknowns that were drawn afresh for them."""

    def prior(self, n: int) -> Any:
        """Draws from the prior and the prior predictive distribution."""

    def effect(self, text: str, along: Any, by: Any, stat: Any) -> Effect:
        """A quantity as one or two inputs vary."""

    def by_element(self, by: str, outcome: Variable) -> InputValues:
        """The value of a column or an expression of data, for each element of an outcome."""

    def diagram(self) -> Figure | None:
        """The model's plate diagram, unless it is too big to read."""
