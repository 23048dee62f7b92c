"""What a file holds of a fit beside its results: its call, its inputs and its unknowns' draws.

All of it is text and numbers. The model is read again from its text, as any model is.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.problem import ModelCall
from ppl.data import Dataset
from ppl.inference.answer import Settings
from ppl.results.record import Record
from ppl.workflow.named_draws import DrawnElements, NamedDraws
from ppl.workflow.saved_inputs import restored_inputs, saved_inputs

PLAIN_SETTINGS = ("method", "seed", "chains", "draws", "warmup", "thin")


class SavedFit(NamedTuple):
    call: ModelCall
    dataset: Dataset
    settings: Settings
    labels: Mapping[str, list[str]]  # of each enum, by which its draws are numbered
    draws: NamedDraws


def fit_contents(
    call: ModelCall, binder: Binder, settings: Settings, draws: NamedDraws, record: Record
) -> dict[str, Any]:
    """In JSON's types, and arrays of numbers. Draws that `record` has are not repeated."""
    return {
        "call": call._asdict(),
        "inputs": saved_inputs(binder, call.own_data),
        "winbugs": binder.dataset.winbugs,
        "settings": {name: getattr(settings, name) for name in PLAIN_SETTINGS},
        "off": sorted(settings.off),
        "labels": {enum: list(binder.enums[enum]) for enum in binder.symbols.open_enums},
        "draws": draws._asdict()
        | {"variables": [_less_reported(*item, record) for item in draws.variables.items()]},
    }


def restored_fit(contents: Mapping[str, Any], record: Record, file: str) -> SavedFit:
    plain = {name: contents["settings"][name] for name in PLAIN_SETTINGS}
    settings = Settings(**plain, off=frozenset(contents["off"]), interval=record.interval)
    saved = contents["draws"]
    chains, length = saved["shape"]
    variables = {entry["name"]: _with_reported(entry, record) for entry in saved["variables"]}
    if any(x.values.shape != (chains, length, len(x.offsets)) for x in variables.values()):
        raise ValueError("the draws differ in number")
    draws = NamedDraws((chains, length), variables, saved["is_reported"], saved["by_row"])
    dataset = Dataset(restored_inputs(contents["inputs"], file), contents["winbugs"])
    return SavedFit(ModelCall(**contents["call"]), dataset, settings, contents["labels"], draws)


def _less_reported(name: str, drawn: DrawnElements, record: Record) -> dict[str, Any]:
    offsets, values = drawn
    is_shared = np.zeros(len(offsets), bool)
    if name in record.keys():  # noqa: SIM118 (`in record` would take an element's name too)
        is_shared = np.isin(offsets, record.locate(name)[0].elements)
        if not np.array_equal(values[..., is_shared], _reported(record, name, offsets[is_shared])):
            is_shared[:] = False
    return {
        "name": name,
        "reported": offsets[is_shared],
        "others": offsets[~is_shared],
        "values": values[..., ~is_shared],
    }


def _with_reported(entry: Mapping[str, Any], record: Record) -> DrawnElements:
    offsets, values = entry["others"], entry["values"]
    if len(entry["reported"]):
        reported = _reported(record, entry["name"], entry["reported"])
        values = np.concatenate([values, reported], 2) if len(offsets) else reported
        offsets = np.concatenate([offsets, entry["reported"]])
    return DrawnElements(offsets, values)


def _reported(record: Record, name: str, offsets: np.ndarray) -> np.ndarray:
    variable, _ = record.locate(name)
    draws = record.flat_draws(variable)
    if np.array_equal(offsets, variable.elements):
        return draws
    return draws[..., np.searchsorted(variable.elements, offsets)]
