"""`ppl check`: a model's faults as far as they can be found, and warnings of likely mistakes."""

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

POSITIVE_PARAMETERS = {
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
    mistakes = [*_unused(problem), *_negative_scales(symbols, binder)]
    mistakes += _failing_solvers(binder)
    return [*binder.bound.warnings, *mistakes, *scale_warnings(problem, binder)]


def _failing_solvers(binder: Binder) -> list[str]:
    if not any(check.nature.is_of_a_solver for check in binder.bound.builder.checks.values()):
        return []
    # These load the compiler, which a check of most models can skip.
    from ppl.inference.answer import Settings
    from ppl.inference.unsolved_states import failures_in_the_prior

    failures = failures_in_the_prior(binder.bound.branch(), Settings())
    return [describe("warning", text) for text in failures]


def _check_in_part(problem: Problem, error: Error) -> list[str]:
    symbols = problem.structure.symbols
    absent = {
        data.span: name
        for name, data in symbols.inputs.items()
        if data.default is None and problem.dataset.find(name) is None
    }
    faults = [error, *error.others]
    error.others = []
    raise_together([f for f in faults if not (isinstance(f, DataError) and f.span in absent)])
    mistakes = list(_unused(problem))
    # Labels would come from the data, but any will do for finding the priors' supports.
    enums = [tree.Enum(inputs[0].span, name, ("1",)) for name, inputs in symbols.open_enums.items()]
    with contextlib.suppress(Error):
        binder = problem.having(structure=problem.structure.plus(enums)).binder()
        with contextlib.suppress(Error):
            binder.bind()
        mistakes += _negative_scales(symbols, binder)
    names = ", ".join(f"`{name}`" for name in absent.values())
    message = f"what depends on {names} is not checked, since no data were supplied"
    return [*mistakes, describe("warning", message, hint="add --data FILE")]


def _all_entries(symbols: SymbolTable) -> list[Entry]:
    named = (entries for local in symbols.locals.values() for entries in local.values())
    return [*symbols.entries, *(entry for entries in named for entry in entries)]


def _used_names(problem: Problem) -> set[str]:
    symbols = problem.structure.symbols
    queries = [*symbols.queries, *problem.queries]
    used = {name.name for query in queries for name, _ in references(query)}
    for entry in symbols.entries:
        used |= {name.name for name, _ in symbols.reads(entry)} - {entry.name}
        if isinstance(entry.node, tree.Observe | tree.Do):
            used.add(entry.name or "")
    for data in symbols.inputs.values():
        parts = filter(None, (*(data.shape or ()), data.default))
        used |= {name.name for part in parts for name, _ in references(part)}
    return used


def _unused(problem: Problem) -> Iterator[str]:
    symbols = problem.structure.symbols
    used = _used_names(problem)
    for name, data in symbols.inputs.items():
        if name not in used and name not in symbols.defined:
            yield describe("warning", f"the input `{name}` is never used", data.span)
    for name, entries in symbols.defined.items():
        if name not in used and name not in symbols.inputs and _serves_nothing(symbols, entries):
            hint = "use it, remove it, or report it with `query`"
            yield describe("warning", f"`{name}` is never used", entries[0].node.span, hint=hint)
    yield from _unused_locals(symbols)


def _unused_locals(symbols: SymbolTable) -> Iterator[str]:
    for loop, named in symbols.locals.items():
        targets = {entry.target for entries in named.values() for entry in entries}
        read = {n.name for n in loop.walk() if isinstance(n, tree.Name) and n not in targets}
        for name, entries in named.items():
            if name not in read:
                yield describe("warning", f"`{name}` is never used", entries[0].node.span)


def _serves_nothing(symbols: SymbolTable, entries: list[Entry]) -> bool:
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


def _positive_arguments(symbols: SymbolTable) -> Iterator[tuple[tree.Call, str, tree.Expression]]:
    """Each argument that a distribution needs to be positive, after its call and its parameter."""
    for entry in _all_entries(symbols):
        for call in entry.value.walk():
            if not isinstance(call, tree.Call) or call.name not in FAMILIES:
                continue
            family = FAMILIES[call.name]
            if not family.elementwise or family.name == "Affine":
                continue  # a matrix may have negative entries, and Affine may flip
            arguments = list(zip((*family.required, *family.optional), call.args))
            arguments += [(keyword.name, keyword.value) for keyword in call.keywords]
            for parameter, value in arguments:
                if parameter in POSITIVE_PARAMETERS:
                    yield call, parameter, value


def _negative_scales(symbols: SymbolTable, binder: Binder) -> Iterator[str]:
    """Warn once of each variable that can be negative where it must not, unless conditioned on."""
    conditions = (e for e in symbols.entries if isinstance(e.node, tree.Condition))
    skipped = {name.name for entry in conditions for name, _ in symbols.reads(entry)}
    for call, parameter, value in _positive_arguments(symbols):
        name = base_name(value) or ""
        if name in skipped or not symbols.is_random(name):
            continue
        stored = binder.bound.variables.get(name)
        if stored is not None and stored.bounds is not None and stored.bounds[0] < 0:
            skipped.add(name)
            prior = symbols.defined[name][0].value.span
            yield describe(
                "warning",
                f"`{name}` can be negative, but is the `{parameter}` of {call.name}",
                value.span,
                [f"its prior is {prior.text} (line {prior.line})"],
                "give it a prior on positive numbers, such as HalfNormal or LogNormal",
            )
