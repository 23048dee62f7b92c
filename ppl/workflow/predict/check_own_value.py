"""An outcome whose distribution reads that very value, as under `if y[i] < 10`, cannot be drawn.

It looks like a series, but its record would give the answer away. A bound of `Censored` is the
exception: in survival data a censored row's time is also its limit, a part of the design.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from ppl.bind.missing_cells import tested_by
from ppl.errors import Error, ModelError, UsageError
from ppl.graph.symbol_table import Entry, SymbolTable, indices_of
from ppl.syntax import tree
from ppl.workflow.predict.predictive_binder import PredictiveBinder, PredictiveProblem
from ppl.workflow.predict.syntax_edits import family_arguments, is_call_of


def require_no_own_value(predictive: PredictiveProblem, new: PredictiveBinder) -> None:
    """Indices that are written alike raise the suspicion; binding without the record decides."""
    for name in sorted(new.fit.bound.observed.keys() & predictive.recorded):
        if any(_own_reads(new.symbols, name)):
            record = new.record(name)
            undrawn = np.where(new.random[name], np.nan, record.known).reshape(record.shape)
            blanked = new.as_supplied(undrawn, record.enum)
            dataset = predictive.dataset.with_values({name: blanked}, "the new data")
            try:
                dataclasses.replace(predictive, dataset=dataset).bind()
            except Error as error:
                raise _refusal(new.symbols, name) from error


def blame_own_value(predictive: PredictiveProblem, error: Error) -> None:
    """With no record the binding itself fails: at the read, or in a circle through it."""
    symbols = predictive.structure.symbols
    if not isinstance(error, ModelError):
        return
    for name in predictive.fit.bound.observed:
        reads = {read.span for read in _own_reads(symbols, name)}
        statements = {entry.node.span for entry in symbols.entries}
        if reads and error.span in reads | statements:
            raise _refusal(symbols, name) from error


def _refusal(symbols: SymbolTable, name: str) -> UsageError:
    return UsageError(
        f"`{name}` cannot be predicted, since its distribution depends on its own value",
        next(_own_reads(symbols, name)).span,
        hint="give it one distribution for all its values: `Censored` for a limit of detection, "
        "`Truncated` for values that were dropped, or `Mixture` for a hurdle",
    )


def _own_reads(symbols: SymbolTable, name: str) -> Iterator[tree.Name]:
    """Where a `~` reads the element that it defines, directly or through `=`."""
    pending = [x for x in symbols.defined.get(name, ()) if isinstance(x.node, tree.Sample)]
    seen = set(pending)
    while pending:
        for read in _reads_in_step(symbols, pending.pop()):
            if read.name == name:
                yield read
            entries = symbols.defined.get(read.name, ())
            computed = [x for x in entries if isinstance(x.node, tree.Assign) and x not in seen]
            seen.update(computed)
            pending += computed


def _reads_in_step(symbols: SymbolTable, entry: Entry) -> Iterator[tree.Name]:
    """The variables that a statement reads at the indices of its target."""
    assert entry.target is not None
    on_the_left = [index.span.text for index in indices_of(entry.target)]
    of_design = _in_limits(symbols, entry) | tested_by(symbols)
    for read, indices in symbols.reads(entry):
        if [index.span.text for index in indices] == on_the_left and read not in of_design:
            yield read


def _in_limits(symbols: SymbolTable, entry: Entry) -> set[tree.Node]:
    """What stands in the bounds of `Censored`, or in the temporaries that those read."""
    pending: list[tree.Node] = []
    for call in entry.value.walk():
        if is_call_of(call, "Censored"):
            _, *bounds = family_arguments(call).values()
            pending += bounds
    in_limits: set[tree.Node] = set()
    while pending:
        parts = set(pending.pop().walk()) - in_limits
        in_limits |= parts
        for name in (part.name for part in parts if isinstance(part, tree.Name)):
            named = (symbols.locals.get(loop, {}).get(name, ()) for loop in entry.loops)
            pending += [local.value for branches in named for local in branches]
    return in_limits
