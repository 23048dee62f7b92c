"""From whatever the user passes as data to a dataset."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ppl.data.arrays import MOST_IMPLIED_CELLS, frame_columns, is_frame, named_index
from ppl.data.dataset import Dataset, Entry
from ppl.data.delimited import read_delimited
from ppl.data.excel import read_workbook
from ppl.data.rectangular import read_rectangular
from ppl.data.supplied import Supplied
from ppl.errors import DataError, Source, Span, suggestion
from ppl.text import decode

IN_MEMORY = "the data"
FORMATS = "data files are .csv, .tsv, .xlsx, .json, .npz, .R, .txt or .dat"

_TEXT_SUFFIXES = {".csv", ".tsv", ".tab", ".json", ".r", ".rdump", ".dump", ".txt", ".dat", ".data"}
_COMMENTS = r"(?:\s|#[^\n]*+)*+"
_R_START = re.compile(_COMMENTS + r"""(?:list\s*\(|["'`]?[\w.]+["'`]?\s*(?:<-|=\s*c\())""")
_RECTANGULAR_START = re.compile(_COMMENTS + r"[\w.]+\[\s*(?:,[\d\s,]+)?\](?:\s|$)")


def gather(sources: Any) -> Dataset:
    """Read None, a path, a mapping, a data frame, a dataset, or a list of any of these."""
    if sources is None:
        return Dataset()
    if isinstance(sources, Dataset):
        return sources
    if isinstance(sources, str | os.PathLike):
        return _read_file(Path(sources))
    if isinstance(sources, Mapping):
        return Dataset.of_values(sources.items(), IN_MEMORY)
    if is_frame(sources):
        return _table([*named_index(sources), *frame_columns(sources)], IN_MEMORY, numbered=True)
    if isinstance(sources, list | tuple):
        return Dataset.joining([gather(source) for source in sources])
    raise DataError(
        f"a value of type {type(sources).__name__} cannot be data, since it names no variable",
        hint='pass a mapping such as {"y": values}, a data frame or a path',
    )


def _read_file(path: Path) -> Dataset:
    origin, suffix = str(path), path.suffix.lower()
    raw = _read_bytes(path)
    if suffix in {".xlsx", ".xlsm"}:
        return read_workbook(raw, origin)
    if suffix == ".npz":
        return _read_npz(raw, origin)
    if suffix and suffix not in _TEXT_SUFFIXES:
        raise DataError(f"{origin}: ppl does not read {path.suffix} files", hint=FORMATS)
    text = decode(raw, origin)
    if suffix == ".json" or (not suffix and text.lstrip().startswith(("{", "["))):
        return _read_json(text, origin)
    if suffix in {".csv", ".tsv"}:
        return read_delimited(text, origin, spaces_separate=False)
    if suffix in {".r", ".rdump", ".dump"} or _R_START.match(text):
        from ppl.data.rdump import read_dump  # its parser is slow to import

        return read_dump(text, origin)
    if _RECTANGULAR_START.match(text):
        return read_rectangular(text, origin)
    return read_delimited(text, origin, spaces_separate=True)


def _read_bytes(path: Path) -> bytes:
    try:
        return path.expanduser().read_bytes()
    except FileNotFoundError:
        hint = suggestion(path.name, (near.name for near in path.parent.glob("*")))
        raise DataError(f"the data file {path} does not exist", hint=hint) from None
    except (OSError, ValueError, RuntimeError) as fault:
        cause = getattr(fault, "strerror", fault)
        raise DataError(f"the data file {path} cannot be read: {cause}") from None


def _table(columns: Iterable[tuple[str, Any]], origin: str, numbered: bool) -> Dataset:
    entries = Dataset.of_values(columns, origin).entries
    usable = [entry.value for entry in entries if isinstance(entry.value, Supplied)]
    rows = np.arange(1, usable[0].shape[0] + 1) if usable and numbered else None
    table = Dataset.of_columns([replace(x, from_table=True, rows=rows) for x in usable])
    return Dataset((*table.entries, *(x for x in entries if isinstance(x.value, DataError))))


def _read_json(text: str, origin: str) -> Dataset:
    def without_repeats(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            for name, value in pairs:
                if fields[name] is not value and fields[name] != value:
                    raise DataError(f"{origin} gives `{name}` twice, with different values")
        return fields

    if not text.strip():
        raise DataError(f"{origin} is empty")
    try:
        content = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as fault:
        raise DataError(
            f"this is not valid JSON: {fault.msg.removesuffix(' at').lower()}",
            Span(Source(origin, text), fault.pos, fault.pos + 1),
            hint="JSON has double quotes, null for a missing value, no comments and no last comma",
        ) from None
    except (ValueError, RecursionError):
        raise DataError(f"{origin} has a number too long or lists too deep to read") from None
    if isinstance(content, dict):
        return Dataset.of_values(content.items(), origin)
    if isinstance(content, list) and content and set(map(type, content)) == {dict}:
        names = dict.fromkeys(chain.from_iterable(content))
        if len(names) * len(content) > MOST_IMPLIED_CELLS + len(text):
            raise DataError(f"{origin} is not a table: its records share few of their names")
        columns = ((name, [record.get(name) for record in content]) for name in names)
        return _table(columns, origin, numbered=False)
    raise DataError(
        f"{origin} names no variable",
        hint='write an object such as {"y": [1, 2]}, or rows such as [{"y": 1}, {"y": 2}]',
    )


def _read_npz(raw: bytes, origin: str) -> Dataset:
    # Damage raises whatever NumPy's ZIP, zlib or header reader does, hence the wide nets.
    try:
        archive = np.lib.npyio.NpzFile(io.BytesIO(raw), allow_pickle=False)
    except Exception:
        raise DataError(f"{origin} is not an .npz archive", hint="save it with np.savez") from None
    parts = []
    for name in archive.files:
        try:
            array = archive[name]
        except Exception as fault:
            hint = "save arrays of numbers or strings; Python objects are never loaded"
            error = DataError(f"`{name}` ({origin}) cannot be read: {fault}", hint=hint)
            parts.append(Dataset((Entry(name, error),)))
        else:
            parts.append(Dataset.of_values([(name, array)], origin))
    return Dataset.joining(parts)
