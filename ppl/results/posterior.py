"""The result of inference, as users hold it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from ppl.bind.call_options import checked_interval
from ppl.diagnostics.convergence import diagnose
from ppl.diagnostics.log_likelihood import Pointwise
from ppl.diagnostics.psis import Loo, leave_one_out_of
from ppl.errors import Error, ModelError, UsageError
from ppl.quick_dataclass import dataclass
from ppl.results import export
from ppl.results.estimates import as_dict, estimate
from ppl.results.files import PICTURE_FORMATS, PathLike, check_destination, write_picture
from ppl.results.heavy_tails import tail_cautions
from ppl.results.record import DEFAULT_DRAWS, LARGE_ARRAY, Record, full_array
from ppl.results.selection import Names, listed
from ppl.results.subsets import reporting_only
from ppl.results.summary import DEFAULT_ROWS, Summary
from ppl.variables import Marginals, Variable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHECK_PLOTS = ("prior", "predictive", "prior_predictive")
POINT_ESTIMATORS = ("map", "em")
MAX_UNASKED_WORK = 6e10  # a minute, for what a file holds beside the draws


class Engine(Protocol):
    """What a Posterior asks of the model that it came from."""

    def evaluate(self, texts: Sequence[str]) -> list[tuple[Variable, np.ndarray]]:
        """Variables and expressions, each with its draws as (chain, draw, elements)."""

    def closed_forms(
        self, texts: Sequence[str], interval: float | None
    ) -> list[tuple[Variable, Marginals]]:
        """The exact summaries of those that have them."""

    def marginals_at(self, interval: float) -> Mapping[str, Marginals]:
        """The exact summaries of what is reported, with another interval."""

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

    def predict(self, data: Any, seed: int | None, free: bool, query: Sequence[str]) -> Posterior:
        """Posterior predictive draws; on new inputs, if `data` is not None."""

    def prior(self, n: int) -> Posterior:
        """Draws from the prior and the prior predictive distribution."""

    def diagram(self) -> Figure | None:
        """The model's plate diagram, unless it is too big to read."""


@dataclass(kw_only=True, eq=False, repr=False)
class Posterior(Record):
    """Draws or exact marginals of the reported variables, and how they were found."""

    engine: Engine | None = None
    stored_log_likelihood: Mapping[str, np.ndarray] | None = None  # from a file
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

    def _reporting(self, text: str, summarised: bool = True) -> tuple[Posterior, str]:
        """A result that reports one quantity, and its name there."""
        if text in self:
            return self, text
        result = self._selected([text], summarised)
        if len(result.variables) != 1:
            raise UsageError(f"`{text}` is not one quantity", hint="ask for several with query()")
        return result, result.variables[0].name

    def query(self, names: Names = None, *, interval: float | None = None) -> Posterior:
        """The same draws, as a result that reports other quantities or another interval.

        `names` are variables, elements, expressions, or definitions such as "gain = a[2] - a[1]".
        """
        result = self._with_interval(checked_interval(interval))
        return result._selected(listed(names)) if listed(names) else result

    def _with_interval(self, interval: float | None) -> Posterior:
        if interval is None or interval == self.interval:
            return self
        marginals = self.marginals
        if marginals:
            marginals = self.engine.marginals_at(interval) if self.engine else None
            if not marginals:
                raise UsageError(
                    "this result is exact, and cannot work out its quantiles at other levels",
                    hint=f"give interval={interval:g} to the call that made it",
                )
        return replace(self, interval=interval, marginals=marginals)

    def _selected(self, texts: Sequence[str], summarised: bool = True) -> Posterior:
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

    def sample(self, n: int = DEFAULT_DRAWS) -> Self:
        """Give an exact result n new joint draws, in place of any that it has."""
        super().sample(n)
        self.stored_log_likelihood = None  # it was that of the old draws
        return self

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

    def predict(
        self, data: Any = None, seed: int | None = None, *, free: bool = False, query: Names = None
    ) -> Posterior:
        """Posterior predictive draws of the observed variables; on new inputs, if given.

        An outcome that feeds its own later rows is predicted one step ahead of its recorded
        values. With `free`, it runs on its own draws. `query` names other quantities to give.
        """
        return self._engine_for("predict()").predict(data, seed, free, listed(query))

    def prior(self, n: int = 2000) -> Posterior:
        """Draws from the prior and the prior predictive distribution."""
        return self._engine_for("drawing from the prior").prior(n)

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        """For each observed variable, (chain, draw, observations).

        Unknowns that belong to one observation, or to a few, are integrated out.
        """
        return dict(self._pointwise())

    def _pointwise(self) -> Pointwise:
        if self.stored_log_likelihood:
            return Pointwise.of(self.stored_log_likelihood)
        return Pointwise.of(self._engine_for("the pointwise log likelihood").log_likelihood())

    def loo(self, name: str | None = None, *, by: str | None = None, refit: bool = True) -> Loo:
        """Leave-one-out cross-validation, over all observations or one observed variable's.

        `by` names a column, whose whole groups are then left out in place of observations.
        With `refit`, the model is fitted again without each one for which reweighting fails.
        """
        if self.method in POINT_ESTIMATORS:
            raise UsageError(
                f"leave-one-out needs a posterior, and `{self.method}` gives a point estimate",
                hint="fit the model with the default method",
            )
        if by is not None:
            engine = self._engine_for("leaving out groups")
            efficiency = self._relative_efficiency()
            return engine.leave_groups_out(by, name, efficiency, refit and self.converged)
        terms = self._pointwise()
        if not terms:
            raise UsageError("leave-one-out needs observed data, and this model has none")
        if name is not None and name not in terms:
            raise UsageError(f"`{name}` is not observed", hint=f"choose from {', '.join(terms)}")
        names = list(terms) if name is None else [name]
        loo = leave_one_out_of(terms, names, self._relative_efficiency())
        if refit and loo.unreliable and self.engine and self.converged:
            return self.engine.refitted(loo)
        return loo

    def _relative_efficiency(self) -> float:
        """ESS / draws, averaged over the elements as ArviZ does; it sets the tail's length."""
        if not self.is_markov_chain or not self.variables:
            return 1.0
        ess = np.concatenate([diagnose(self.flat_draws(v)).ess_mean for v in self.variables])
        ess = ess[np.isfinite(ess)]
        return float(ess.mean() / np.prod(self.draw_shape)) if len(ess) else 1.0

    def summary(
        self, names: Names = None, *, rows: int | None = DEFAULT_ROWS, interval: float | None = None
    ) -> Summary:
        """The table: of what is reported, or of `names`, which may be expressions.

        An array with more than `rows` elements is cut short; None shows all.
        """
        whole = self.query(interval=interval)
        return Summary(whole.query(names), rows, whole._reporting)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return as_dict(self)

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row a draw and a column an element."""
        return export.as_frame(self)

    def to_arviz(self, log_likelihood: bool | None = None) -> Any:
        """An InferenceData under ArviZ 0.x, and a DataTree under 1.x.

        By default it holds the pointwise log likelihood if the model has one that is not huge.
        """
        from ppl.results.arviz_groups import as_arviz

        return as_arviz(self, self._exported_log_likelihood(log_likelihood))

    def _exported_log_likelihood(self, wanted: bool | None) -> Mapping[str, np.ndarray]:
        if wanted is not None:
            return self._pointwise().unthinned() if wanted else {}
        if self.stored_log_likelihood or self._affords_every_observation():
            with contextlib.suppress(Error):  # the draws are worth saving without it
                return self._pointwise().unthinned()
        return {}

    def _affords_every_observation(self) -> bool:
        """Whether a value for every draw and observation is affordable without being asked for."""
        draws = int(np.prod(self.draw_shape)) or DEFAULT_DRAWS
        observations = sum(np.size(values) for _, values in self.observed.values())
        if draws * observations > LARGE_ARRAY:
            return False
        return not self.engine or self.engine.work_to_draw_back() <= MAX_UNASKED_WORK

    def plot(
        self,
        kind: str = "density",
        names: Names = None,
        *,
        path: PathLike | None = None,
        figure: Figure | None = None,
    ) -> Figure:
        """Draw density, trace, pairs, forest, states, prior, predictive or prior_predictive.

        `names` are variables, elements or expressions. `path` saves the picture as .png, .svg or
        .pdf. `figure` is an empty figure to draw on, such as pyplot's.
        """
        from ppl.results import canvas, plots, predictive_plots

        kinds = (*plots.PLOTS, *CHECK_PLOTS)
        if kind not in kinds:
            hint = f"the kinds are {', '.join(kinds)}"
            raise UsageError(
                f"there is no plot of kind {kind!r}",
                hint=f"write plot(names={kind!r})" if kind in self else hint,
            )
        destination = None if path is None else check_destination(path, PICTURE_FORMATS)
        figure = figure or canvas.Picture()
        if kind in plots.PLOTS:
            plots.PLOTS[kind](figure, *self._showing(names))
        elif kind == "prior":
            shown, prior = self._showing(names), self.prior()
            if shown[0] is not self:
                prior = prior._selected(listed(names), summarised=False)
            predictive_plots.prior_against_posterior(figure, shown[0], prior, shown[1])
        else:
            predicted = self.predict(seed=self.seed) if kind == "predictive" else self.prior()
            predictive_plots.predictive(figure, self, predicted, names)
        if destination:
            write_picture(destination, figure)
        return figure

    def _showing(self, names: Names) -> tuple[Posterior, Names]:
        """A result that reports these, and their names there."""
        if all(name in self for name in listed(names)):
            return self, names
        result = self.query(names)
        return result, list(result)

    def save(self, path: PathLike) -> Path:
        """Write .npz, .csv, .nc or .html, by the extension: the whole file, or nothing."""
        path = check_destination(path)
        match path.suffix.lower():
            case ".npz":
                export.write_npz(self, path)
            case ".csv":
                export.write_draws_csv(self, path)
            case ".nc":
                from ppl.results.netcdf import write_netcdf

                contents = self.engine.contents(self) if self.engine else None
                write_netcdf(self, self._exported_log_likelihood(None), contents, path)
            case ".html":
                from ppl.results.report import write_report

                checks = self.engine is not None and self._affords_every_observation()
                diagram = self.engine.diagram() if self.engine else None
                write_report(self, self.plot, diagram, checks, path)
        return path

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
