"""Draws as NumPy archives, CSV tables and data frames."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.data.element_names import element_names
from ppl.diagnostics.chunks import BLOCK_VALUES
from ppl.errors import UsageError
from ppl.results.files import PathLike, atomic_file, write_csv
from ppl.results.record import Record, full_array, is_sparse, natural_type
from ppl.variables import Variable, unused


def write_npz(record: Record, path: PathLike) -> None:
    import zipfile

    # np.savez takes names as keywords, so it cannot write a variable called `file`.
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in _arrays(record):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _arrays(record: Record) -> Iterator[tuple[str, np.ndarray]]:
    for variable in record.variables:
        draws = record.flat_draws(variable)
        if is_sparse(variable, draws):
            by_element = np.moveaxis(natural_type(variable, draws), 2, 0)
            yield from zip(element_names(variable), by_element)
        else:
            yield variable.name, natural_type(variable, full_array(variable, draws, variable.fixed))


def _header(record: Record) -> list[str]:
    """The columns of a table of draws. A variable called `chain` keeps its name."""
    names = [name for variable in record.variables for name in element_names(variable)]
    taken = set(names)
    return [unused("chain", taken), unused("draw", taken), *names]


def _label_codes(variable: Variable, draws: np.ndarray) -> np.ndarray:
    """Positions in the variable's labels; -1 where a draw has none."""
    labelled = (draws >= 1) & (draws <= len(variable.labels or ()))
    return np.where(labelled, draws, 0).astype(np.intp) - 1


def write_draws_csv(record: Record, path: PathLike) -> None:
    header = _header(record)
    write_csv(path, header, _draw_rows(record, max(1, BLOCK_VALUES // len(header))))


def _draw_rows(record: Record, batch: int) -> Iterator[list[Any]]:
    """A row a draw. Only `batch` draws at a time become Python objects."""
    arrays = [record.flat_draws(variable) for variable in record.variables]
    chains, length = record.draw_shape
    for chain in range(chains):
        for start in range(0, length, batch):
            parts = [
                _cells(variable, draws[chain, start : start + batch])
                for variable, draws in zip(record.variables, arrays)
            ]
            for draw, cells in enumerate(zip(*parts), start + 1):
                yield [chain + 1, draw, *(cell for part in cells for cell in part)]


def _cells(variable: Variable, draws: np.ndarray) -> list[list[Any]]:
    if variable.labels:
        return np.array([*variable.labels, None])[_label_codes(variable, draws)].tolist()
    return natural_type(variable, draws).tolist()


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise UsageError("to_frame() needs pandas", hint="pip install pandas") from None
    return pandas


def as_frame(record: Record) -> Any:
    pd = import_pandas()
    columns: list[Any] = []
    for variable in record.variables:
        draws = record.flat_draws(variable)
        table = draws.reshape(draws.shape[0] * draws.shape[1], draws.shape[2]).T
        if variable.labels:
            labels = pd.CategoricalDtype(variable.labels)
            codes = _label_codes(variable, table)
            columns += [pd.Categorical.from_codes(column, dtype=labels) for column in codes]
        else:
            columns += list(natural_type(variable, table))
    positions = np.indices(record.draw_shape).reshape(2, -1) + 1
    return pd.DataFrame(dict(zip(_header(record), [*positions, *columns])))
