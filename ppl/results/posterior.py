"""The result of inference, as users hold it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ppl.diagnostics.convergence import diagnose
from ppl.diagnostics.log_likelihood import Pointwise
from ppl.diagnostics.psis import Loo, leave_one_out_of
from ppl.errors import Error, UsageError
from ppl.quick_dataclass import dataclass
from ppl.results import export
from ppl.results.engine import MAX_UNASKED_WORK
from ppl.results.estimates import as_dict
from ppl.results.files import PICTURE_FORMATS, PathLike, check_destination, write_picture
from ppl.results.queryable import Queryable
from ppl.results.record import DEFAULT_DRAWS, LARGE_ARRAY
from ppl.results.selection import Names, listed
from ppl.results.summary import DEFAULT_ROWS, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The plots that need new draws from the model, and the options that each takes.
MODEL_PLOTS = {
    "prior": (),
    "predictive": ("by", "stat"),
    "prior_predictive": ("by", "stat"),
    "effect": ("along", "by", "stat"),
}
POINT_ESTIMATORS = ("map", "em")


@dataclass(kw_only=True, eq=False, repr=False)
class Posterior(Queryable):
    """Draws or exact marginals of the reported variables, and how they were found."""

    stored_log_likelihood: Mapping[str, np.ndarray] | None = None  # from a file

    def sample(self, n: int = DEFAULT_DRAWS) -> Self:
        """Give an exact result n new joint draws, in place of any that it has."""
        super().sample(n)
        self.stored_log_likelihood = None  # it was that of the old draws
        return self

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
        along: Any = None,
        by: Any = None,
        stat: Any = None,
        interval: float | None = None,
        path: PathLike | None = None,
        figure: Figure | None = None,
    ) -> Figure:
        """Of density, trace, pairs, forest, states, prior, predictive, prior_predictive or effect.

        `names` are variables, elements or expressions. An effect runs `along` one input, with a
        curve for each value of `by`. A predictive check has the groups of `by`. Both take a `stat`.
        `path` saves the picture as .png, .svg or .pdf. `figure` is an empty figure to draw on,
        such as pyplot's.
        """
        from ppl.results import canvas, plots

        kinds = (*plots.PLOTS, *MODEL_PLOTS)
        if kind not in kinds:
            hint = f"the kinds are {', '.join(kinds)}"
            raise UsageError(
                f"there is no plot of kind {kind!r}",
                hint=f"write plot(names={kind!r})" if kind in self else hint,
            )
        for option, value in {"along": along, "by": by, "stat": stat}.items():
            if value is not None and option not in MODEL_PLOTS.get(kind, ()):
                takers = (name for name, options in MODEL_PLOTS.items() if option in options)
                hint = f"it is for the kinds {', '.join(takers)}"
                raise UsageError(f"a plot of kind {kind!r} takes no `{option}`", hint=hint)
        destination = None if path is None else check_destination(path, PICTURE_FORMATS)
        figure = figure or canvas.Picture()
        result = self.query(interval=interval)
        if kind in plots.PLOTS:
            plots.PLOTS[kind](figure, *result._showing(names))
        elif kind == "prior":
            result._plot_prior(figure, names)
        elif kind == "effect":
            result._plot_effect(figure, names, along, by, stat)
        else:
            result._plot_check(figure, kind, names, by, stat)
        if destination:
            write_picture(destination, figure)
        return figure

    def _plot_prior(self, figure: Figure, names: Names) -> None:
        from ppl.results.predictive_plots import prior_against_posterior

        shown, shown_names = self._showing(names)
        prior = self.prior()
        if shown is not self:
            prior = prior._selected(listed(names), summarised=False)
        prior_against_posterior(figure, shown, prior, shown_names)

    def _plot_effect(self, figure: Figure, names: Names, along: Any, by: Any, stat: Any) -> None:
        from ppl.results.effect_plot import effect

        if len(listed(names)) != 1:
            hint = 'write plot("effect", "mu", along="x")'
            raise UsageError("an effect plot shows one quantity", hint=hint)
        engine = self._engine_for("an effect plot")
        effect(figure, self, engine.effect(listed(names)[0], along, by, stat))

    def _plot_check(self, figure: Figure, kind: str, names: Names, by: Names, stat: Any) -> None:
        from ppl.results.canvas import footnote, literal
        from ppl.results.predictive_plots import predictive

        engine = self._engine_for("a predictive check")
        drawn, afresh = engine.replicates() if kind == "predictive" else (self.prior(), [])
        drawn.interval = self.interval
        predictive(figure, drawn, names, listed(by), stat, engine.by_element)
        if afresh:
            footnote(figure, f"drawn afresh for each row: {', '.join(map(literal, afresh))}")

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

                engine = self.engine
                has_data = engine is not None and bool(self.observed or engine.has_observations())
                checks = has_data and self._affords_every_observation()
                diagram = engine.diagram() if engine else None
                write_report(self, self.plot, diagram, checks, path)
        return path

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
