"""Results as netCDF files: ArviZ's groups, and what ppl needs to open them again.

The root attribute `ppl_format_version` versions the rest. `ppl_record` is a JSON description of
the result, which refers by name to arrays in ArviZ's groups and in a group of its own, `ppl`.
"""

from __future__ import annotations

import io
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from ppl.diagnostics.log_likelihood import Pointwise
from ppl.errors import DataError
from ppl.results.arviz_groups import ArvizLayout, LabelledArray, provenance
from ppl.results.estimates import plain
from ppl.results.files import PathLike, atomic_file
from ppl.results.record import Record
from ppl.variables import Axis, Marginals, Step, Variable

FORMAT_VERSION = 1
PLAIN_FIELDS = (
    *("method", "seed", "independent", "effective_size", "approximate", "converged", "warnings"),
    *("log_evidence", "log_evidence_error", "seconds", "details", "model_text", "model_name"),
)
MARGINAL_ARRAYS = ("mean", "sd", "quantiles", "probabilities")


def write_netcdf(record: Record, log_likelihood: Mapping[str, np.ndarray], path: PathLike) -> None:
    import h5netcdf

    layout = ArvizLayout(record, log_likelihood)
    own: dict[str, LabelledArray] = {}
    description = _describe(record, Pointwise.of(log_likelihood), own) | {"names": layout.names}
    image = io.BytesIO()  # HDF5 crashes the process if a write fails, so it never sees the disk
    with h5netcdf.File(image, "w") as root:
        root.attrs.update(provenance(record))
        root.attrs["ppl_format_version"] = FORMAT_VERSION
        root.attrs["ppl_record"] = json.dumps(description, default=plain)
        for name, arrays in layout.groups.items():
            group = root.create_group(name)
            group.attrs.update(provenance(record))
            coordinates = layout.coordinates(arrays.values())
            _write_arrays(
                group, {d: LabelledArray((d,), c) for d, c in coordinates.items()} | arrays
            )
        _write_arrays(root.create_group("ppl"), own)
    with atomic_file(path) as file:
        file.write(image.getbuffer())


def _write_arrays(group: Any, arrays: Mapping[str, LabelledArray]) -> None:
    import h5py

    for name, array in arrays.items():
        values, attributes = array.values, array.attributes
        for dimension, size in zip(array.dimensions, values.shape):
            if dimension not in group.dimensions:
                group.dimensions[dimension] = size
        if values.dtype == bool:  # netCDF has no booleans; this is xarray's convention
            values, attributes = values.astype(np.int8), attributes | {"dtype": "bool"}
        dtype = h5py.string_dtype() if values.dtype == object else values.dtype
        stored = group.create_variable(name, array.dimensions, dtype, data=values)
        stored.attrs.update(attributes)


def _describe(record: Record, terms: Pointwise, own: dict[str, LabelledArray]) -> dict[str, Any]:
    def keep(values: np.ndarray | None) -> str | None:
        if values is None:
            return None
        name, values = f"array_{len(own)}", np.asarray(values)
        own[name] = LabelledArray(
            tuple(f"size_{i}_{n}" for i, n in enumerate(values.shape)), values
        )
        return name

    def variable(v: Variable) -> dict[str, Any]:
        return {
            "name": v.name,
            "axes": [asdict(axis) for axis in v.axes],
            "kind": v.kind,
            "unbounded": v.unbounded,
            "elements": keep(v.elements),
            "fixed": keep(v.fixed),
            "labels": v.labels,
            "values": None if v.values is None else (v.values.start, v.values.stop, v.values.step),
        }

    return {
        "fields": {name: _field(getattr(record, name)) for name in PLAIN_FIELDS},
        "plan": [asdict(step) for step in record.plan],
        "variables": [variable(v) for v in record.variables],
        "observed": {name: variable(v) for name, (v, _) in record.observed.items()},
        "dtypes": {
            name: d.dtype.name for name, d in (record.draws or {}).items() if name in record
        },
        "sampler_stats": list(record.sampler_stats),
        "terms": list(terms),
        "pointwise": {
            "stride": terms.stride,
            "doubtful": {name: keep(mask) for name, mask in terms.doubtful.items()},
            "units": {name: keep(units) for name, units in terms.units.items()},
        },
        "marginals": {
            name: {part: keep(getattr(m, part)) for part in MARGINAL_ARRAYS} | {"forms": m.forms}
            for name, m in (record.marginals or {}).items()
        },
    }


def _field(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else value


def read_netcdf(path: PathLike) -> dict[str, Any]:
    """The keywords that build the saved Posterior."""
    import h5netcdf

    try:
        with open(os.path.expanduser(path), "rb") as file, h5netcdf.File(file, "r") as root:
            if "ppl_format_version" not in root.attrs:
                raise DataError(
                    f"{path} was not written by ppl", hint="arviz.from_netcdf may open it"
                )
            if (version := int(root.attrs["ppl_format_version"])) > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {version}; this ppl reads up to {FORMAT_VERSION}",
                    hint="upgrade ppl",
                )
            return _restore(root, json.loads(root.attrs["ppl_record"]))
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, or is not a .nc file"
        raise DataError(f"cannot load {path}: {cause}") from error


def _restore(root: Any, description: dict[str, Any]) -> dict[str, Any]:
    def read(group: str, name: str | None) -> Any:
        if name is None:
            return None
        stored = root[group][name]
        return np.asarray(stored[...], bool if stored.attrs.get("dtype") == "bool" else None)

    def variable(v: dict[str, Any]) -> Variable:
        return Variable(
            v["name"],
            tuple(Axis(a["size"], a["name"], _tuple(a["labels"])) for a in v["axes"]),
            v["kind"],
            read("ppl", v["elements"]),
            read("ppl", v["fixed"]),
            _tuple(v["labels"]),
            None if v["values"] is None else range(*v["values"]),
            v.get("unbounded", False),
        )

    def flat(group: str, name: str) -> np.ndarray:
        values = read(group, names[name])
        return values.reshape(*values.shape[:2], int(np.prod(values.shape[2:])))

    def draws(v: Variable) -> np.ndarray:
        values = flat("posterior", v.name)
        reported = values if values.shape[2] == len(v.elements) else values[:, :, v.elements]
        return reported.astype(dtypes[v.name], copy=False)

    def pointwise() -> Pointwise:
        terms = {name: flat("log_likelihood", name) for name in description["terms"]}
        if (extra := description.get("pointwise")) is None:  # the format does not require it
            return Pointwise(terms)
        doubtful = {name: read("ppl", array) for name, array in extra["doubtful"].items()}
        units = {name: read("ppl", array) for name, array in extra["units"].items()}
        return Pointwise(terms, extra["stride"], doubtful, units)

    names, dtypes = description["names"], description["dtypes"]
    variables = [variable(v) for v in description["variables"]]
    return {name: description["fields"][name] for name in PLAIN_FIELDS} | {
        "variables": variables,
        "draws": {v.name: draws(v) for v in variables if v.name in dtypes},
        "marginals": {
            name: Marginals(
                **{part: read("ppl", m[part]) for part in MARGINAL_ARRAYS}, forms=_tuple(m["forms"])
            )
            for name, m in description["marginals"].items()
        },
        "plan": [Step(tuple(s["variables"]), s["step"], s["why"]) for s in description["plan"]],
        "observed": {
            name: (variable(v), read("observed_data", names[name]).astype(float))
            for name, v in description["observed"].items()
        },
        "sampler_stats": {
            name: read("sample_stats", name) for name in description["sampler_stats"]
        },
        "stored_log_likelihood": pointwise(),
    }


def _tuple(items: list[str] | None) -> tuple[str, ...] | None:
    return None if items is None else tuple(items)
