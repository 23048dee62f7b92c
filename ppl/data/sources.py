"""From whatever the user passes as data to a dataset."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from ppl.data import binary
from ppl.data.dataset import Dataset
from ppl.data.delimited import read_delimited
from ppl.data.excel import WORKBOOK_SUFFIXES, Sheets, read_workbook
from ppl.data.folder import stack
from ppl.data.python_values import is_frame, is_scalar
from ppl.data.rectangular import read_rectangular
from ppl.errors import DataError, Source, Span, describe, suggestion
from ppl.text import decode_in_pieces

IN_MEMORY = "the data"
MAX_FILES_LISTED = 5  # so that a message stays short
FORMATS = (
    "data files are .csv, .tsv, .xlsx, .json, .npz, .mat, .parquet, .dta, .sav, .rds, .R, "
    ".txt or .dat"
)

_TEXT_SUFFIXES = {".csv", ".tsv", ".tab", ".json", ".r", ".rdump", ".dump", ".txt", ".dat", ".data"}
_SUFFIXES = {*_TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, ".npz", *binary.READERS}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}
_DOCUMENTS = {"readme", "license", "licence", "changes"}  # even as .txt, these hold no data
_COMMENTS = r"(?:\s|#[^\n]*+)*+"
_R_START = re.compile(_COMMENTS + r"""(?:list\s*\(|["'`]?[\w.]+["'`]?\s*(?:<-|=\s*c\())""")
_RECTANGULAR_START = re.compile(_COMMENTS + r"[\w.]+\[\s*(?:,[\d\s,]+)?\](?:\s|$)")


def gather(sources: Any, sheet: str | Iterable[str] | None = None) -> Dataset:
    """Read None, a path, a mapping, a data frame, a dataset, or a list of any of these."""
    sheets = Sheets([sheet] if isinstance(sheet, str) else list(sheet or ()))
    flat = list(_flattened(sources))
    parts = [_read(source, origin, sheets) for source, origin in zip(flat, _origins(flat))]
    parts = [part if part is x else part.as_one_source() for part, x in zip(parts, flat)]
    sheets.require_all_found()
    return parts[0] if len(parts) == 1 else Dataset.joining(parts)


def _flattened(sources: Any) -> Iterator[Any]:
    if isinstance(sources, list | tuple) and not _is_records(sources):
        for source in sources:
            yield from _flattened(source)
    elif sources is not None:
        yield sources


def _is_records(items: Sequence[Any]) -> bool:
    """Whether mappings are a table's rows: they hold single values, under the same names."""
    if len(items) < 2 or not all(isinstance(item, Mapping) for item in items):
        return False
    same_names = all(item.keys() == items[0].keys() for item in items)
    return same_names and all(is_scalar(value) for item in items for value in item.values())


def _origins(sources: Sequence[Any]) -> list[str]:
    """What messages call each source that has no file name. Tables are told apart by it."""
    is_table = [is_frame(source) or isinstance(source, list | tuple) for source in sources]
    if sum(is_table) < 2:
        return [IN_MEMORY] * len(sources)
    return [f"frame {number}" if table else IN_MEMORY for number, table in enumerate(is_table, 1)]


def _read(source: Any, origin: str, sheets: Sheets) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike):
        if os.path.isdir(os.path.expanduser(source)):
            return _read_folder(Path(source), sheets)
        return _read_file(Path(source), sheets)
    if isinstance(source, list | tuple):
        return Dataset.of_records(source, origin)
    if isinstance(source, Mapping):
        return Dataset.of_values(source.items(), origin)
    if is_frame(source):
        return Dataset.of_frame(source, origin)
    raise DataError(
        f"a value of type {type(source).__name__} cannot be data, since it names no variable",
        hint='pass a mapping such as {"y": values}, a data frame or a path',
    )


def _read_folder(folder: Path, sheets: Sheets) -> Dataset:
    try:
        names = sorted(os.listdir(folder.expanduser()), key=_counting_order)
    except OSError as fault:
        raise DataError(f"the folder {folder} cannot be read: {fault.strerror}") from None
    # Office leaves a file named ~$... beside each that is open.
    visible = [x for x in names if not x.startswith((".", "~$")) and x.lower() not in _SYSTEM_FILES]
    paths = [folder / name for name in visible if _is_data_file(Path(name))]
    if not paths:
        raise DataError(f"the folder {folder} holds no data file", hint=FORMATS)
    dataset = stack({path: _read_member(path, sheets) for path in paths}, str(folder))
    others = sorted(set(visible) - {path.name for path in paths})
    if not others:
        return dataset
    listed = ", ".join(others[:MAX_FILES_LISTED])
    if len(others) > MAX_FILES_LISTED:
        listed += f" and {len(others) - MAX_FILES_LISTED:,} more"
    warning = describe("warning", f"left out what is no data file in {folder}: {listed}")
    return replace(dataset, warnings=(warning,))


def _is_data_file(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.stem.lower() not in _DOCUMENTS


def _read_member(path: Path, sheets: Sheets) -> Dataset:
    """A file that cannot be read is never skipped, since it may be a subject's."""
    try:
        return _read_file(path, sheets)
    except DataError as fault:
        notes = (*fault.notes, "if this file holds no data, move it out of the folder")
        raise DataError(fault.message, fault.span, notes, fault.hint) from None


def _counting_order(name: str) -> tuple[str, str]:
    """Sorts `day2` before `day10`, since a model of learning reads the rows as time."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _read_file(path: Path, sheets: Sheets) -> Dataset:
    origin = str(path)
    suffix = path.suffix.lower()
    with _opened(path) as file:
        if suffix in WORKBOOK_SUFFIXES:
            return read_workbook(file.read(), origin, sheets)
        if suffix == ".npz":
            return binary.read_npz(file, origin)
        if suffix in binary.READERS:
            return binary.READERS[suffix](file.read(), origin)
        if suffix and suffix not in _TEXT_SUFFIXES:
            raise DataError(f"{origin}: ppl does not read {path.suffix} files", hint=FORMATS)
        pieces = decode_in_pieces(file, origin)
        if suffix in {".csv", ".tsv"}:
            return read_delimited(pieces, origin, spaces_separate=False)
        return _read_text("".join(pieces), origin, suffix)


def _read_text(text: str, origin: str, suffix: str) -> Dataset:
    if suffix == ".json" or (not suffix and text.lstrip().startswith(("{", "["))):
        return _read_json(text, origin)
    if suffix in {".r", ".rdump", ".dump"} or _R_START.match(text):
        from ppl.data.rdump import read_dump  # its parser is slow to import

        return read_dump(text, origin)
    if _RECTANGULAR_START.match(text):
        return read_rectangular(text, origin)
    return read_delimited([text], origin, spaces_separate=True)


def _opened(path: Path) -> BinaryIO:
    try:
        return path.expanduser().open("rb")
    except FileNotFoundError:
        hint = suggestion(path.name, (near.name for near in path.parent.glob("*")))
        raise DataError(f"the data file {path} does not exist", hint=hint) from None
    except (OSError, ValueError, RuntimeError) as fault:
        cause = getattr(fault, "strerror", fault)
        raise DataError(f"the data file {path} cannot be read: {cause}") from None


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
        return Dataset.of_records(content, origin)
    raise DataError(
        f"{origin} names no variable",
        hint='write an object such as {"y": [1, 2]}, or rows such as [{"y": 1}, {"y": 2}]',
    )
