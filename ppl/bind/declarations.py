"""What a `data` declaration says, and finding what was supplied for it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ppl.data import Dataset, Labels, Supplied
from ppl.data.folder import FILE
from ppl.data.joins import Join
from ppl.errors import DataError, Error, suggestion
from ppl.graph.symbol_table import SymbolTable
from ppl.syntax import tree

MAX_NAMES_LISTED = 12  # so that a message stays short


def size_names(item: tree.Data) -> list[str | None]:
    """For each axis, the name of its size or enum; None where that is a number or a formula."""
    return [size.name if isinstance(size, tree.Name) else None for size in item.shape or ()]


def first_size(item: tree.Data) -> str | None:
    return size_names(item)[0] if item.shape else None


@contextmanager
def blaming(item: tree.Data) -> Iterator[None]:
    """A fault in the data is shown at the declaration that asked for them."""
    try:
        yield
    except Error as error:
        raise DataError(error.message, item.span, error.notes, error.hint) from None


def supplied_for(item: tree.Data, dataset: Dataset) -> Supplied | None:
    with blaming(item):
        return dataset.find(item.name)


def not_supplied(item: tree.Data, dataset: Dataset) -> Error:
    names = dataset.names()
    notes = [f"the data have: {listed_names(names)}"] if names else []
    value = "[...]" if item.shape else "VALUE"
    hint = f"supply it with --data FILE or --set {item.name}={value}, or with `data=` in Python"
    if item.name == FILE and names:
        hint = "only a folder supplies `file`: pass one, even if it holds a single file"
    else:
        hint = suggestion(item.name, names) or hint
    return DataError(f"no value was supplied for `{item.name}`", item.span, notes, hint)


def listed_names(names: list[str]) -> str:
    shown = ", ".join(names[:MAX_NAMES_LISTED])
    return f"{shown}, ..." if len(names) > MAX_NAMES_LISTED else shown


def join_for(symbols: SymbolTable, enum: str, labels: Labels, observed: bool) -> Join:
    holding_labels = {name for name, item in symbols.inputs.items() if item.enum == enum}
    return Join(
        enum,
        labels,
        key_names=holding_labels - symbols.joined,
        value_names=symbols.joined - holding_labels,
        input_names=symbols.inputs.keys(),
        observed=observed,
    )
