"""What an effect plot shows: the values of one or two inputs, and a quantity at each of them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.problem import Problem
from ppl.data import Labels
from ppl.data.cell_text import as_text
from ppl.errors import UsageError, suggestion
from ppl.results.engine import Effect, InputValues
from ppl.workflow.input_values import input_values
from ppl.workflow.row_averages import Predict, RowAverage

POINTS = 25  # of a curve; more would not look smoother
MAX_DRAWS = 1000  # give the ends of a band to a tenth of an sd
MAX_CURVES = 20  # the palette has no more colours
MAX_LISTED_VALUES = 6  # of a number, that each get a curve; more are shown at three quantiles
CURVE_QUANTILES = (0.1, 0.5, 0.9)


def effect_of(
    name: str, along: Any, by: Any, stat: Any, problem: Problem, binder: Binder, predict: Predict
) -> Effect:
    """`along` and `by` each name an input, or map its name to the values to show."""
    averaging = RowAverage(name, stat, problem, binder, predict)
    x = _varied(along, "along", averaging, _points)
    groups = None if by is None else _varied(by, "by", averaging, _curves)
    if groups is not None and groups.name == x.name:
        raise UsageError(f"`along` and `by` both name `{x.name}`")
    if groups is not None and len(groups.values) > MAX_CURVES:
        hint = f'choose some, as in by={{"{groups.name}": {groups.names[:2]}}}'
        raise UsageError(f"`{groups.name}` would give {len(groups.values)} curves", hint=hint)

    varied = [x] if groups is None else [groups, x]
    combinations = itertools.product(*(each.values for each in varied))
    settings = [dict(zip((each.name for each in varied), values)) for values in combinations]
    draws, note = averaging.at(settings)
    return Effect(averaging.title, x, groups, draws.reshape(len(draws), -1, len(x.values)), note)


def _varied(
    asked: Any, option: str, averaging: RowAverage, default: Callable[[np.ndarray], np.ndarray]
) -> InputValues:
    causes = averaging.causes
    choices = f"choose from {', '.join(causes)}" if causes else None
    name, wanted = asked, None
    if isinstance(asked, Mapping) and len(asked) == 1:
        ((name, wanted),) = asked.items()
    if not isinstance(name, str):
        raise UsageError(f"`{option}` must name one input of the model", hint=choices)
    if name not in causes:
        message = f"`{name}` is not an input that `{averaging.name}` depends on"
        raise UsageError(message, hint=suggestion(name, causes) or choices)

    fitted = input_values(averaging.binder, name)
    present = fitted.values[~np.isnan(fitted.values)]
    if wanted is not None:
        return fitted._replace(values=_as_values(wanted, fitted))
    values = np.unique(present) if fitted.labels else default(present)
    if len(values) < 2:
        hint = f'give the values to show, as in {option}={{"{name}": [...]}}'
        raise UsageError(f"`{name}` does not vary in the fit", hint=hint)
    return fitted._replace(values=values)


def _points(fitted: np.ndarray) -> np.ndarray:
    """Across the range. Whole numbers stay whole, since they may be counts or indices."""
    if not len(fitted):
        return fitted
    points = np.linspace(fitted.min(), fitted.max(), POINTS)
    return np.unique(np.rint(points) if (fitted == np.rint(fitted)).all() else points)


def _curves(fitted: np.ndarray) -> np.ndarray:
    if len(np.unique(fitted)) > MAX_LISTED_VALUES:
        fitted = np.quantile(fitted, CURVE_QUANTILES, method="nearest")
    return np.unique(fitted)


def _as_values(wanted: Any, fitted: InputValues) -> np.ndarray:
    numbers = {label: value for value, label in (fitted.labels or {}).items()}
    with contextlib.suppress(TypeError, ValueError, KeyError):
        values = np.array([numbers[as_text(x)] for x in wanted] if numbers else wanted, float)
        if values.ndim == 1 and len(values) and np.isfinite(values).all():
            return values if numbers else np.unique(values)
    kind = f"its labels ({Labels(numbers).listing()})" if numbers else "numbers"
    raise UsageError(f"the values of `{fitted.name}` must be a list of {kind}, not {wanted!r}")
