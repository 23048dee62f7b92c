"""The files of NumPy, MATLAB, Arrow, Stata, SPSS and R, each read by its own library."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath
from typing import Any, BinaryIO

import numpy as np

from ppl.data.cell_text import SECONDS_A_DAY, as_text, tidy
from ppl.data.dataset import DataEntry, Dataset
from ppl.data.labels import Labels
from ppl.data.python_values import as_texts, is_frame
from ppl.data.supplied import Supplied
from ppl.errors import DataError

EXTRA = "pip install 'ppl-lang[formats]'"
_NA_INTEGER64 = -(2**63)


@contextmanager
def _reading(origin: str, kind: str, hint: str) -> Iterator[None]:
    """A damaged file raises whatever its library does, hence the wide net."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ImportError:
        message = f"{origin}: reading {kind} needs the extra `formats`"
        raise DataError(message, hint=EXTRA) from None
    except Exception as fault:
        cause = str(fault).partition("\n")[0] or type(fault).__name__
        raise DataError(f"{origin} is not {kind} that ppl can read ({cause})", hint=hint) from None


def read_npz(file: BinaryIO, origin: str) -> Dataset:
    """Its arrays may be large, so each is in memory only once."""
    with _reading(origin, "an .npz archive", "save it with np.savez"):
        archive = np.lib.npyio.NpzFile(
            file if file.seekable() else io.BytesIO(file.read()), allow_pickle=False
        )
    parts = []
    for name in archive.files:
        try:
            array: Any = archive[name]
        except Exception as fault:
            hint = "save arrays of numbers or strings; Python objects are never loaded"
            error = DataError(f"`{name}` ({origin}) cannot be read: {fault}", hint=hint)
            parts.append(Dataset((DataEntry(name, error),)))
        else:
            if isinstance(array, np.ndarray) and array.dtype.kind in "biuf":  # it needs no copy
                array = Supplied(name, origin, np.asarray(array, order="C"))
            parts.append(Dataset.of_values([(name, array)], origin))
    return Dataset.joining(parts)


def _read_matlab(raw: bytes, origin: str) -> Dataset:
    from scipy.io import loadmat
    from scipy.io.matlab import MatlabOpaque

    with _reading(origin, "a MATLAB file", "in MATLAB, save it with save(name, '-v7')"):
        content = loadmat(io.BytesIO(raw), simplify_cells=True)
    variables = {name: value for name, value in content.items() if not name.startswith("__")}
    plain = {name: x for name, x in variables.items() if not isinstance(x, MatlabOpaque)}
    if not plain:
        raise DataError(
            f"{origin} holds no array; MATLAB's tables, strings and categoricals cannot be read",
            hint="save a table with writetable, or convert it with table2struct and cellstr",
        )
    return _members(plain, origin)


def _members(variables: Mapping[str, Any], origin: str) -> Dataset:
    """A struct, an array of structs or a data frame supplies its members."""
    parts = []
    for name, value in variables.items():
        if isinstance(value, Mapping):
            parts.append(_members(value, origin))
        elif isinstance(value, list) and value and all(isinstance(x, dict) for x in value):
            records = [{key: _unless_empty(x) for key, x in row.items()} for row in value]
            parts.append(Dataset.of_records(records, f"{origin}, {name}"))
        elif is_frame(value):
            parts.append(Dataset.of_frame(value, f"{origin}, {name}"))
        else:
            parts.append(Dataset.of_values([(name, value)], origin))
    return Dataset.joining(parts)


def _unless_empty(value: Any) -> Any:
    """MATLAB leaves [] in a field that was never set."""
    return None if isinstance(value, np.ndarray) and not value.size else value


def _read_parquet(raw: bytes, origin: str) -> Dataset:
    with _reading(origin, "a Parquet file", "write it again, or save it as .csv"):
        import pandas as pd

        # Nullable integers would otherwise become floats, and long identifiers lose digits.
        frame = pd.read_parquet(io.BytesIO(raw), dtype_backend="numpy_nullable")
    return Dataset.of_frame(frame, origin)


def _read_stata(raw: bytes, origin: str) -> Dataset:
    with _reading(origin, "a Stata file", "save it again, or export it as .csv"):
        import pyreadstat

        frame, metadata = pyreadstat.read_dta(io.BytesIO(raw))
    return _with_value_labels(frame, metadata, origin)


def _read_spss(raw: bytes, origin: str) -> Dataset:
    metadata: Any
    with _reading(origin, "an SPSS file", "save it again, or export it as .csv"):
        import pyreadstat

        # Only with `user_missing` does it tell which labels, such as "refused", are no levels.
        frame, metadata = pyreadstat.read_sav(io.BytesIO(raw), user_missing=True)
    for name, ranges in metadata.missing_ranges.items():
        for ends in ranges:
            frame[name] = frame[name].mask(frame[name].between(ends["lo"], ends["hi"]))
            named = metadata.variable_value_labels.get(name, {})
            kept = {x: label for x, label in named.items() if not ends["lo"] <= x <= ends["hi"]}
            metadata.variable_value_labels[name] = kept
    return _with_value_labels(frame, metadata, origin)


def _with_value_labels(frame: Any, metadata: Any, origin: str) -> Dataset:
    """Numbers with value labels are those numbers or those labels, as the model declares."""

    def labelled(column: Supplied) -> Supplied:
        given = metadata.variable_value_labels.get(column.name, {})
        named = {x: tidy(label) for x, label in given.items() if not isinstance(x, str)}
        if not named or column.cells.dtype == object:
            return column
        values = column.numbers()
        distinct = sorted({*named, *np.unique(values[~np.isnan(values)]).tolist()})
        texts = {x: named.get(x, as_text(x)) for x in distinct}
        cells = as_texts(np.array([None if math.isnan(x) else texts[x] for x in values], object))
        levels = Labels.levels(texts.values(), ordered=True, origin=origin)
        return replace(column, stored=cells, levels=levels, values=values)

    return Dataset.of_frame(frame, origin, labelled)


def _read_rds(raw: bytes, origin: str) -> Dataset:
    with _reading(origin, "an R file", "in R, save a data frame or a named list with saveRDS"):
        import rdata

        # A Date is already days. POSIXct would otherwise give seconds, and integer64 raw bits.
        classes = dict(rdata.conversion.DEFAULT_CLASS_MAP) | {
            "factor": _factor,
            "ordered": _factor,
            "POSIXct": lambda seconds, _: seconds / SECONDS_A_DAY,
            "integer64": lambda bits, _: np.ma.masked_equal(bits.view(np.int64), _NA_INTEGER64),
        }
        content = rdata.read_rds(io.BytesIO(raw), constructor_dict=classes)
    if is_frame(content):
        return Dataset.of_frame(content, origin)
    variables = content if isinstance(content, Mapping) else {PurePath(origin).stem: content}
    return _members({str(name): _unless_single(x) for name, x in variables.items()}, origin)


def _factor(codes: np.ndarray, attributes: Mapping[str, Any]) -> Any:
    """The library's own writer marks a missing cell with 0, which it reads as the last level."""
    import pandas as pd

    ordered = "ordered" in attributes["class"]
    return pd.Categorical.from_codes(np.ma.filled(codes, 0) - 1, attributes["levels"], ordered)


def _unless_single(value: Any) -> Any:
    """R has no scalars, only vectors of one element."""
    return value.reshape(()) if isinstance(value, np.ndarray) and value.shape == (1,) else value


READERS: dict[str, Callable[[bytes, str], Dataset]] = {
    ".mat": _read_matlab,
    ".parquet": _read_parquet,
    ".dta": _read_stata,
    ".sav": _read_spss,
    ".rds": _read_rds,
}
