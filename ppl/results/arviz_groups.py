"""A result arranged as ArviZ expects: groups of arrays with named, labelled dimensions."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import Any

import numpy as np

from ppl.data.element_names import index_names
from ppl.errors import UsageError
from ppl.quick_dataclass import dataclass
from ppl.results.record import Record, full_array, is_sparse, natural_type
from ppl.variables import Axis, Variable, unused

DRAW_DIMENSIONS = ("chain", "draw")


@dataclass(frozen=True)
class LabelledArray:
    dimensions: tuple[str, ...]
    values: np.ndarray
    attributes: dict[str, str] = field(default_factory=dict)


class ArvizLayout:
    """Arrays and dimensions share one namespace here, so a name that is taken gets a suffix."""

    def __init__(self, record: Record, log_likelihood: Mapping[str, np.ndarray]) -> None:
        self._taken = set(DRAW_DIMENSIONS)
        self._dimensions: dict[tuple[str, Axis], str] = {}
        self._coordinates: dict[str, np.ndarray] = {}
        names = dict.fromkeys([*record, *record.observed, *record.replicated, *log_likelihood])
        # Names that can stay as they are claim theirs first.
        self.names = {name: self._claim(name) for name in sorted(names, key=_needs_renaming)}
        groups: dict[str, dict[str, LabelledArray]] = {}
        for v in filter(record.has_draws, record.variables):
            group = groups.setdefault(group_of_draws(record.group, v.name in record.replicated), {})
            group[self.names[v.name]] = self._draws(v, record.flat_draws(v))
        groups |= {
            "sample_stats": {
                name: LabelledArray(DRAW_DIMENSIONS, values)
                for name, values in record.sampler_stats.items()
            },
            "observed_data": {
                self.names[name]: self._array(v, _numeric(v, np.reshape(values, v.shape)))
                for name, (v, values) in {**record.replicated, **record.observed}.items()
            },
            "log_likelihood": {
                self.names[name]: self._log_likelihood(record, name, values)
                for name, values in log_likelihood.items()
            },
        }
        self.groups = {name: arrays for name, arrays in groups.items() if arrays}

    def coordinates(self, arrays: Iterable[LabelledArray]) -> dict[str, np.ndarray]:
        """The model's indices count from 1; chains and draws count from 0, as in ArviZ."""
        sizes = {d: n for array in arrays for d, n in zip(array.dimensions, array.values.shape)}
        return {d: self._coordinates.get(d, np.arange(size)) for d, size in sizes.items()}

    def _claim(self, name: str) -> str:
        """A legal name that nothing else has, or will be given."""
        return unused(_legal_name(name), self._taken)

    def _dimension(self, name: str, axis: Axis) -> str:
        if (name, axis) not in self._dimensions:
            self._dimensions[name, axis] = claimed = self._claim(name)
            self._coordinates[claimed] = (
                np.array(axis.labels, object) if axis.labels else np.arange(1, axis.size + 1)
            )
        return self._dimensions[name, axis]

    def _axes(self, variable: Variable) -> tuple[str, ...]:
        """The names of its dimensions. The second axis of A[K, K] is K_2."""
        names = [axis.name or f"{variable.name}_dim_{i}" for i, axis in enumerate(variable.axes)]
        repeats = [names[: i + 1].count(name) for i, name in enumerate(names)]
        return tuple(
            self._dimension(name if repeat == 1 else f"{name}_{repeat}", axis)
            for name, repeat, axis in zip(names, repeats, variable.axes)
        )

    def _array(self, variable: Variable, values: np.ndarray, *leading: str) -> LabelledArray:
        return LabelledArray((*leading, *self._axes(variable)), values, _attributes(variable))

    def _draws(self, variable: Variable, draws: np.ndarray) -> LabelledArray:
        """In the variable's shape; if it is sparse, along one dimension of reported elements."""
        if not is_sparse(variable, draws):
            values = _numeric(variable, full_array(variable, draws, variable.fixed))
            return self._array(variable, values, *DRAW_DIMENSIONS)
        indices = tuple(index_names(variable.axes, variable.elements))
        dimension = self._dimension(f"{variable.name}_element", Axis(len(indices), None, indices))
        values = _numeric(variable, draws)
        return LabelledArray((*DRAW_DIMENSIONS, dimension), values, _attributes(variable))

    def _log_likelihood(self, record: Record, name: str, values: np.ndarray) -> LabelledArray:
        """In the variable's shape, if each of its elements is one observation."""
        variable = record.observed[name][0] if name in record.observed else None
        if variable and variable.axes and math.prod(variable.shape) == values.shape[2]:
            shaped = values.reshape(values.shape[:2] + variable.shape)
            return LabelledArray((*DRAW_DIMENSIONS, *self._axes(variable)), shaped)
        count = values.shape[2]
        if not (variable and variable.axes and len(variable.elements) == count):
            dimension = self._dimension(f"{name}_observation", Axis(count))
            return LabelledArray((*DRAW_DIMENSIONS, dimension), values)
        # Blank cells are left out, and the others keep their indices.
        indices = tuple(index_names(variable.axes, variable.elements))
        dimension = self._dimension(f"{name}_observation", Axis(count, None, indices))
        if len(variable.axes) == 1 and not variable.axes[0].labels:
            self._coordinates[dimension] = variable.elements + 1
        return LabelledArray((*DRAW_DIMENSIONS, dimension), values)


def group_of_draws(group: str, is_replicate: bool) -> str:
    """Of one variable, in a result whose draws are of this group."""
    return "prior_predictive" if group == "prior" and is_replicate else group


def _numeric(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Booleans are 0 and 1 here, since ArviZ 1 cannot summarise an array of bool."""
    typed = natural_type(variable, values)
    return typed.astype(np.int8) if typed.dtype == bool else typed


def _legal_name(name: str) -> str:
    """A slash or a leading dot would be a path in netCDF and in a DataTree."""
    return re.sub(r"[/\x00-\x1f]|^\.|^$", "_", name)


def _needs_renaming(name: str) -> bool:
    return name != _legal_name(name) or name in DRAW_DIMENSIONS


def _attributes(variable: Variable) -> dict[str, str]:
    return {"labels": json.dumps(variable.labels, ensure_ascii=False)} if variable.labels else {}


def provenance(record: Record) -> dict[str, str]:
    """The seed is text, since it may not fit 64 bits."""
    return {
        "inference_library": "ppl",
        "method": record.method,
        "seed": str(record.seed),
        "model_name": record.model_name,
        "model_text": record.model_text.replace("\0", " "),
    }


def as_arviz(record: Record, log_likelihood: Mapping[str, np.ndarray]) -> Any:
    try:
        import arviz
        import xarray
    except ImportError:
        raise UsageError("to_arviz() needs ArviZ", hint="pip install arviz") from None
    layout = ArvizLayout(record, log_likelihood)
    datasets: dict[str, Any] = {
        group: xarray.Dataset(
            {name: (a.dimensions, a.values, a.attributes) for name, a in arrays.items()},
            coords=layout.coordinates(arrays.values()),
            attrs=provenance(record),
        )
        for group, arrays in layout.groups.items()
    }
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(attrs=provenance(record), **datasets)
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=provenance(record)), **datasets})
