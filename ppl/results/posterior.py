"""The result of inference, as users hold it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ppl.errors import UsageError
from ppl.results import export
from ppl.results.blocks import blocks, moments
from ppl.results.diagnostics import diagnose
from ppl.results.figures import EVERY, as_dict, estimate
from ppl.results.files import PathLike, check_destination
from ppl.results.psis import Loo, leave_one_out
from ppl.results.record import Record, spread
from ppl.results.summary import DEFAULT_ROWS, Summary


class Engine(Protocol):
    """What a Posterior asks of the model that it came from."""

    def evaluate(self, expression: str) -> np.ndarray:
        """The values of a ppl expression, shaped (chain, draw, ...)."""

    def probability(self, predicate: str) -> float:
        """The posterior probability of a ppl predicate."""

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        """For each observed variable, (chain, draw, observations)."""

    def predict(self, data: Any, seed: int | None) -> Posterior:
        """Posterior predictive draws; on new inputs, if `data` is not None."""

    def prior(self, n: int) -> Posterior:
        """Draws from the prior and the prior predictive distribution."""


@dataclass(kw_only=True, eq=False, repr=False)
class Posterior(Record):
    """Draws or exact marginals of the reported variables, and how they were found."""

    engine: Engine | None = None
    stored_log_likelihood: Mapping[str, np.ndarray] | None = None  # from a file

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"engine": None, "sampler": None}

    def _engine_for(self, purpose: str) -> Engine:
        if self.engine is None:
            raise UsageError(
                f"{purpose} needs the model, which a loaded or unpickled result does not have",
                hint="run infer() again, or compute it from the draws",
            )
        return self.engine

    def mean(self, name: str) -> Any:
        """The mean of a variable, element or expression: a float, or an array of its shape."""
        return self._moments(name)[0]

    def sd(self, name: str) -> Any:
        """The standard deviation of a variable, element or expression."""
        return self._moments(name)[1]

    def _moments(self, name: str) -> list[Any]:
        if not isinstance(name, str) or name.isidentifier() or name in self:
            variable, row = self.locate(name)
            found = estimate(self, variable, EVERY if row is None else slice(row, row + 1))
            if row is not None:
                return [float(found.mean[0]), float(found.sd[0])]
            certain = (
                None if variable.fixed is None else np.where(np.isnan(variable.fixed), np.nan, 0)
            )
            both = [
                spread(variable, found.mean, variable.fixed),
                spread(variable, found.sd, certain),
            ]
        else:
            values = np.asarray(self._engine_for(f"evaluating `{name}`").evaluate(name))
            flat = values.reshape(*values.shape[:2], -1)
            figures = np.empty((2, flat.shape[2]))
            for place, rows in blocks(flat):
                figures[:, place] = moments(rows)
            both = list(figures.reshape(2, *values.shape[2:]))
        return [np.array(figure) if figure.ndim else float(figure) for figure in both]

    def prob(self, predicate: str) -> float:
        """The probability of a predicate, such as `mu[1] < 0`."""
        variable, row = self.find(predicate) or (None, None)
        if variable and variable.kind == "boolean" and (row is not None or not variable.axes):
            return float(self.mean(predicate))
        return float(self._engine_for(f"the probability of `{predicate}`").probability(predicate))

    def predict(self, data: Any = None, seed: int | None = None) -> Posterior:
        """Posterior predictive draws of the observed variables; on new inputs, if given."""
        return self._engine_for("predict()").predict(data, seed)

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        """For each observed variable, (chain, draw, observations)."""
        if self.stored_log_likelihood:
            return self.stored_log_likelihood
        return self._engine_for("the pointwise log likelihood").log_likelihood()

    def loo(self, name: str | None = None) -> Loo:
        """Leave-one-out cross-validation, over all observations or one observed variable's."""
        terms = self.log_likelihood()
        if not terms:
            raise UsageError("leave-one-out needs observed data, and this model has none")
        if name is not None and name not in terms:
            raise UsageError(f"`{name}` is not observed", hint=f"choose from {', '.join(terms)}")
        arrays = [terms[name]] if name is not None else list(terms.values())
        pointwise = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=2)
        return leave_one_out(pointwise, self._efficiency())

    def _efficiency(self) -> float:
        """ESS / draws, averaged over the elements as ArviZ does; it sets the tail's length."""
        if not self.is_markov_chain or not self.draws:
            return 1.0
        ess = np.concatenate([diagnose(draws).ess_mean for draws in self.draws.values()])
        ess = ess[np.isfinite(ess)]
        return float(ess.mean() / np.prod(self.draw_shape)) if len(ess) else 1.0

    def summary(self, rows: int | None = DEFAULT_ROWS) -> Summary:
        """The table. An array with more than `rows` elements is cut short; None shows all."""
        return Summary(self, rows)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return as_dict(self)

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row a draw and a column an element."""
        return export.as_frame(self)

    def save(self, path: PathLike) -> Path:
        """Write .npz, .csv, .nc or .html, by the extension: the whole file, or nothing."""
        path = check_destination(path)
        match path.suffix.lower():
            case ".npz":
                export.write_npz(self, path)
            case ".csv":
                export.write_draws_csv(self, path)
        return path

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
