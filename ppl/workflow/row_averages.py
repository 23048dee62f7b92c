"""A quantity as inputs vary, averaged over the values that the others have in the fitted rows:

    effect(x, g) = 1/N sum_i mu(x, g, z_i)

This is the g-formula (Robins 1986). If mu is linear in z it equals mu at the mean of z, and unlike
that it has a meaning where z is a label, such as the subject.

An outcome is shown by one new row, or by a statistic of many, such as their median.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.problem import Problem
from ppl.bind.reporting import queried
from ppl.data import Dataset
from ppl.errors import Error, InferenceError, UsageError
from ppl.graph.symbol_table import references
from ppl.results.posterior import Posterior
from ppl.results.replicates import of_each_row, statistic
from ppl.syntax import tree
from ppl.workflow.input_values import input_values
from ppl.workflow.predict.axis_analysis import AxisAnalysis
from ppl.workflow.predict.name_dependencies import dependencies, with_ancestors
from ppl.workflow.predict.new_inputs import NewInputs, outcomes_of
from ppl.workflow.predict.program_axes import Dim
from ppl.workflow.predict.reduction_rewrite import ReductionRewrite
from ppl.workflow.predict.row_links import RowLinks
from ppl.workflow.predict.syntax_edits import conditions_around

MAX_STACKED_ROWS = 12_000  # in one prediction, which then has room for a thousand draws

Setting = Mapping[str, float]  # a value for each input that varies
Predict = Callable[[Dataset], Posterior]  # at new inputs, with the quantity among its results


class RowAverage:
    """The quantity's average over the fitted rows, with some inputs set alike in all of them."""

    def __init__(
        self, name: str, stat: Any, problem: Problem, binder: Binder, predict: Predict
    ) -> None:
        self.name = name
        self.problem = problem
        self.binder = binder
        self.predict = predict
        self.symbols = symbols = binder.symbols
        self.shapes = AxisAnalysis(binder)
        self.graph = dependencies(symbols)
        for item in symbols.inputs.values():
            self.graph.add_edges_from((read, item.name) for read in self._computed_from(item.name))
        self.ancestors = with_ancestors(self.graph, [name]) - {name}
        self.causes = [x for x in symbols.inputs if x in self.ancestors and x not in symbols.sizes]
        self.rng = np.random.default_rng(problem.seed)

        dims = self.shapes.dims(name)
        observed = (dim for outcome in outcomes_of(binder) for dim in self.shapes.dims(outcome))
        if len(dims) > 1 and not self.shapes.following(observed).issuperset(dims):
            hint = f'choose one, as in "{name}[:, 1]"'
            raise UsageError(f"`{name}` has several values on each row", hint=hint)
        if stat is not None and not dims:
            raise UsageError(f"`{name}` is one number, so it has no `stat`")

        # One row of truth values would have a band from 0 to 1, whatever the fit.
        if stat is None and dims and symbols.is_random(name) and self._is_truth_value():
            stat = "mean"
        self.stat = None if stat is None else statistic(stat)
        self.title = name if self.stat is None else f"{self.stat[0]} of {name}"
        self.shows_one_row = stat is None and symbols.is_random(name)
        rows = self.shapes.following(dims)
        noisy = filter(symbols.is_random, self.ancestors)
        # Then rows with equal inputs differ, and the band narrows with their number.
        self.counts_each_row = stat is not None or any(
            not rows.isdisjoint(self.shapes.dims(x)) for x in noisy
        )

    def _is_truth_value(self) -> bool:
        node = tree.Name(self.symbols.defined[self.name][0].node.span, self.name)
        return any(x.variable.kind == "boolean" for x in queried(self.binder.branch(), [node]))

    def _computed_from(self, name: str) -> set[str]:
        """What an input's default reads, if that gave it its values."""
        default = self.symbols.inputs[name].default
        if default is None or self.binder.dataset.find(name) is not None:
            return set()
        values = self.symbols.inputs.keys() - self.symbols.sizes.keys()
        return values & {read.name for read, _ in references(default)}

    def at(self, settings: Sequence[Setting]) -> tuple[np.ndarray, str]:
        """As (draw, setting); and what it was averaged over."""
        others = [x for x in self.causes if x not in settings[0] and self.shapes.dims(x)]
        others = [name for name in others if not self._computed_from(name)]
        verb = "for a row with any of" if self.shows_one_row else "averaged over"
        note = f"{verb} the fitted {', '.join(others)}" if others else ""
        with contextlib.suppress(Error):  # such as a size that is fixed
            if stacked := self._stacked(settings):
                draws, used, total = stacked
                return draws, self._with_count(note, used, total)
        draws = np.concatenate([self._in_place(setting) for setting in settings], 1)
        total = int(self.binder.bound.variables[self.name].defined.sum())
        return draws, self._with_count(note, total, total)

    def _with_count(self, note: str, used: int, total: int) -> str:
        if self.counts_each_row and not self.shows_one_row:
            return f"over {used:,} new rows like the fitted ones"
        return f"{note}, in {used:,} of the {total:,} kinds of row" if used < total else note

    def _beside(self, setting: Setting) -> list[str]:
        """The other inputs that new data replace along with these, and that a prediction needs."""
        shapes, symbols = self.shapes, self.symbols
        axes = shapes.following(dim for name in setting for dim in shapes.dims(name)[:1])
        return [
            name
            for name in symbols.inputs
            if name not in setting and not axes.isdisjoint(shapes.dims(name))
            if not self._computed_from(name)
            and (self.graph.succ[name] or not symbols.is_random(name))
        ]

    def _with_setting(self, setting: Setting) -> dict[str, np.ndarray]:
        """The inputs that it sets, and the fitted values of those beside them."""
        columns = {name: input_values(self.binder, name).values for name in self._beside(setting)}
        for name, value in setting.items():
            columns[name] = np.full(input_values(self.binder, name).values.shape, value)
        return columns

    def _in_place(self, setting: Setting) -> np.ndarray:
        """A prediction for the fitted rows, which suits any model."""
        draws = self._draws(self._dataset(self._with_setting(setting)))
        return self._averaged(draws[:, None], np.ones(draws.shape[1]))

    def _stacked(self, settings: Sequence[Setting]) -> tuple[np.ndarray, int, int] | None:
        """The distinct rows under many settings in one prediction, if the rows stand alone.

        With the number of them that were used, and their number in all.
        """
        dims = self.shapes.dims(self.name)
        rows = self.shapes.same(dims[0]) if len(dims) == 1 else set()
        columns = {x: 0.0 for x in settings[0] if rows.issuperset(self.shapes.dims(x) or [x])}
        names = self._beside(columns)
        are_rows = all(rows.isdisjoint(self.shapes.dims(x)[1:]) for x in names)
        if not (columns and are_rows) or rows & self.binder.enums.keys() or self._counts_rows(rows):
            return None
        fitted = {name: input_values(self.binder, name).values for name in names}
        chosen, weights = self._distinct_rows(fitted)
        total, room = len(chosen), max(1, MAX_STACKED_ROWS // len(settings))
        if total > room:  # at even steps through them in sorted order, each as likely as its weight
            steps = (np.arange(room) + 0.5) / room * weights.sum()
            chosen, weights = chosen[np.searchsorted(weights.cumsum(), steps)], np.ones(room)

        # An input that is no column, such as `age[Subject]`, has one value in each prediction.
        batches: dict[tuple[tuple[str, float], ...], list[int]] = {}
        for k, setting in enumerate(settings):
            shared = tuple(item for item in setting.items() if item[0] not in columns)
            batches.setdefault(shared, []).append(k)
        averages: dict[int, np.ndarray] = {}
        for shared, members in batches.items():
            inputs = self._with_setting(dict(shared))
            inputs |= {name: fitted[name][np.tile(chosen, len(members))] for name in names}
            for name in columns:
                inputs[name] = np.repeat([settings[k][name] for k in members], len(chosen))
            data = self._dataset(inputs)
            if self._links_rows(data, dims[0]):
                return None
            draws = self._draws(data).reshape(-1, len(members), len(chosen))
            averages |= dict(zip(members, self._averaged(draws, weights).T))
        return np.column_stack([averages[k] for k in range(len(settings))]), len(chosen), total

    def _counts_rows(self, rows: set[Dim]) -> bool:
        """Whether the quantity rests on a row's place, as under `b * i` or `if i < 10`."""
        shapes = self.shapes
        for name in {self.name, *self.ancestors} & self.symbols.defined.keys():
            entries = self.symbols.defined[name]
            has_stretches = len({(*entry.loops,) for entry in entries}) > 1
            if has_stretches and not rows.isdisjoint(shapes.dims(name)):
                return True
            roots = (root for x in entries for root in (x.value, *conditions_around(x)))
            parts = [part for root in roots for part in shapes.parts(root)]
            indices = {index for x in parts if isinstance(x, tree.Index) for index in x.indices}
            for part in set(parts) - indices:
                counted = shapes.ranges_of([shapes.loop[part]]) if part in shapes.loop else []
                listed = shapes.of.get(part, ()) if isinstance(part, tree.Range) else ()
                if rows & {*counted, *listed}:
                    return True
        return False

    def _links_rows(self, data: Dataset, axis: Dim) -> bool:
        """Whether a new row would read others."""
        statements = self.problem.structure.statements
        reducing = ReductionRewrite(statements, NewInputs(self.binder, data)).reducing
        links = RowLinks(reducing)
        is_summary = self.name in reducing.queries.summaries
        return is_summary or links.has_history(axis) or bool(links.across_rows(axis))

    def _distinct_rows(self, fitted: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """One of each kind that the quantity can tell apart, and how many there are of it."""
        count = self.binder.bound.variables[self.name].shape[0]
        keys = [
            values.reshape(count, -1) for name, values in fitted.items() if name in self.ancestors
        ]
        if self.counts_each_row:
            keys.append(np.arange(count)[:, None])
        table = np.nan_to_num(np.hstack([np.zeros((count, 1)), *keys]), nan=np.inf)
        _, firsts, counts = np.unique(table, axis=0, return_index=True, return_counts=True)
        return firsts, counts

    def _dataset(self, columns: Mapping[str, np.ndarray]) -> Dataset:
        """With labels by their text."""
        supplied = dict(columns)
        for name, values in columns.items():
            if (enum := self.symbols.inputs[name].enum) is not None:
                labels = np.array([None, *self.binder.enums[enum]], object)
                supplied[name] = labels[np.nan_to_num(values).astype(np.intp)]
        return Dataset.of_values(supplied.items(), "the plot's inputs")

    def _draws(self, data: Dataset) -> np.ndarray:
        """(draw, element)"""
        predicted = self.predict(data)
        if not predicted.converged or self.name not in predicted:
            raise InferenceError(
                f"`{self.name}` cannot be predicted here", notes=predicted.warnings
            )
        draws = predicted.flat_draws(predicted.locate(self.name)[0])
        return draws.reshape(-1, draws.shape[2])

    def _averaged(self, draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Over the last axis. An outcome keeps its spread, by taking one row in each draw."""
        if self.stat is not None:
            return of_each_row(self.stat[1], draws.reshape(-1, len(weights))).reshape(
                draws.shape[:2]
            )
        shares = weights / weights.sum()
        if self.shows_one_row:
            picked = self.rng.choice(len(shares), len(draws), p=shares)
            return draws[np.arange(len(draws)), :, picked].astype(float)
        return draws @ shares
