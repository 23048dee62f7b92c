"""`ppl check`: a model's faults as far as they can be found, and warnings of likely slips."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ppl.bind.binder import Binder
from ppl.bind.problem import Problem
from ppl.distributions import FAMILIES
from ppl.errors import DataError, Error, describe, raise_together
from ppl.graph.symbol_table import Entry, SymbolTable, base_name, references
from ppl.syntax import tree
from ppl.workflow.prior_scales import scale_warnings

POSITIVE = {
    "sd",
    "sigma",
    "scale",
    "var",
    "precision",
    "rate",
    "shape",
    "kappa",
    "df",
    "dispersion",
}


def check(problem: Problem, without_data: bool) -> list[str]:
    """Raise the faults and return the warnings. `without_data` excuses inputs that are absent."""
    symbols = problem.structure.symbols
    try:
        binder = problem.bind()
    except Error as error:
        if not without_data:
            raise
        return _check_in_part(problem, error)
    slips = [*_unused(problem), *_negative_scales(symbols, binder)]
    return [*binder.bound.warnings, *slips, *scale_warnings(problem, binder)]


def _check_in_part(problem: Problem, error: Error) -> list[str]:
    symbols = problem.structure.symbols
    absent = {
        item.span: name
        for name, item in symbols.inputs.items()
        if item.default is None and problem.dataset.find(name) is None
    }
    faults, error.others = [error, *error.others], []
    raise_together([f for f in faults if not (isinstance(f, DataError) and f.span in absent)])
    slips = list(_unused(problem))
    # Labels would come from the data, but any will do for finding the priors' supports.
    enums = [tree.Enum(items[0].span, name, ("1",)) for name, items in symbols.open_enums.items()]
    with contextlib.suppress(Error):
        binder = problem.having(structure=problem.structure.plus(enums)).binder()
        with contextlib.suppress(Error):
            binder.bind()
        slips += _negative_scales(symbols, binder)
    names = ", ".join(f"`{name}`" for name in absent.values())
    message = f"what depends on {names} is not checked, since no data were supplied"
    return [*slips, describe("warning", message, hint="add --data FILE")]


def _all_entries(symbols: SymbolTable) -> list[Entry]:
    named = (entries for local in symbols.locals.values() for entries in local.values())
    return [*symbols.entries, *(entry for entries in named for entry in entries)]


def _unused(problem: Problem) -> Iterator[str]:
    symbols = problem.structure.symbols
    queries = [*symbols.queries, *problem.queries]
    used = {name.name for query in queries for name, _ in references(query)}
    for entry in symbols.entries:
        used |= {name.name for name, _ in symbols.reads(entry)} - {entry.name}
        if isinstance(entry.node, tree.Observe | tree.Do):
            used.add(entry.name or "")
    for item in symbols.inputs.values():
        parts = filter(None, (*(item.shape or ()), item.default))
        used |= {name.name for part in parts for name, _ in references(part)}
    for name, item in symbols.inputs.items():
        if name not in used and name not in symbols.defined:
            yield describe("warning", f"the input `{name}` is never used", item.span)
    for name, entries in symbols.defined.items():
        if name not in used and name not in symbols.inputs and _is_idle(symbols, entries):
            hint = "use it, remove it, or report it with `query`"
            yield describe("warning", f"`{name}` is never used", entries[0].node.span, hint=hint)
    for loop, named in symbols.locals.items():
        targets = {entry.target for entries in named.values() for entry in entries}
        read = {n.name for n in loop.walk() if isinstance(n, tree.Name) and n not in targets}
        for name in (name for name in named if name not in read):
            yield describe("warning", f"`{name}` is never used", named[name][0].node.span)


def _is_idle(symbols: SymbolTable, entries: list[Entry]) -> bool:
    """What nothing reads may be a prediction or a derived figure, if its parents are random."""
    names = (name.name for entry in entries for name, _ in symbols.reads(entry))
    follows = any(name in symbols.defined for name in names)
    if isinstance(entries[0].node, tree.Sample):
        evidence = (
            e.name is None or e.name in symbols.inputs or isinstance(e.node, tree.Observe)
            for e in symbols.entries
        )
        return not follows and any(evidence)
    has_randomness = any(map(symbols.is_random, symbols.defined))
    return has_randomness and not (follows and isinstance(entries[0].target, tree.Name))


def _negative_scales(symbols: SymbolTable, binder: Binder) -> Iterator[str]:
    conditions = (e for e in symbols.entries if isinstance(e.node, tree.Condition))
    settled = {name.name for entry in conditions for name, _ in symbols.reads(entry)}
    for entry in _all_entries(symbols):
        for call in entry.value.walk():
            family = FAMILIES.get(call.name) if isinstance(call, tree.Call) else None
            if family is None or not family.elementwise or family.name == "Affine":
                continue  # a matrix may have negative entries, and Affine may flip
            assert isinstance(call, tree.Call)
            arguments = [*zip((*family.required, *family.optional), call.args)]
            for parameter, value in (*arguments, *((k.name, k.value) for k in call.keywords)):
                name = base_name(value) or ""
                stored = binder.bound.variables.get(name)
                negative = stored is not None and stored.bounds is not None and stored.bounds[0] < 0
                if (
                    parameter in POSITIVE
                    and negative
                    and symbols.is_random(name)
                    and name not in settled
                ):
                    settled.add(name)
                    prior = symbols.defined[name][0].value.span
                    yield describe(
                        "warning",
                        f"`{name}` can be negative, but is the `{parameter}` of {call.name}",
                        value.span,
                        [f"its prior is {prior.text} (line {prior.line})"],
                        "give it a prior on positive numbers, such as HalfNormal or LogNormal",
                    )
