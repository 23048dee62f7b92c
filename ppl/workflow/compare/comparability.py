"""Whether the scores of several models mean the same thing.

Any comparison needs the same observed values. A difference of scores also needs the same measure:
no probability can be set against a density, which has the units of its variable. A ratio of
evidences also needs the same conditions and factors, which evidence counts as data.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.bind.binder import Binder
from ppl.errors import DataError, UsageError
from ppl.graph.symbol_table import base_name, references
from ppl.ir.statements import Role, Table, grouped
from ppl.results.posterior import Posterior
from ppl.syntax import tree
from ppl.workflow.fit import Fit

# A density on one of these has fewer dimensions than its variable has elements.
MANIFOLDS = ("simplex", "covariance", "correlation")


class ObservedManifold(NamedTuple):
    name: str
    geometry: str
    width: int


class ObservedMasses(NamedTuple):
    """Some elements of a variable, and whether the likelihood of each is a probability."""

    name: str
    offsets: np.ndarray
    is_mass: np.ndarray


def unspaced(text: str) -> str:
    """So that `log( y )` in one model is `log(y)` in another."""
    return "".join(text.split())


def data_keys(names: Iterable[str]) -> dict[str, str]:
    """What to match a model's observed variables and functions by, in another model.

    `log(y[i])` matches `log(y)`, unless the model has two functions that differ only in indices.
    """
    bare = {name: _without_indices(unspaced(name)) for name in names}
    uses = Counter(bare.values())
    return {name: key if uses[key] == 1 else unspaced(name) for name, key in bare.items()}


def _without_indices(text: str) -> str:
    """Innermost first, since an index may hold another."""
    shorter = re.sub(r"(?<=[\w`\]])\[[^][]*\]", "", text)
    return text if shorter == text else _without_indices(shorter)


def _keys_of(binder: Binder) -> dict[str, str]:
    return data_keys(each.table.origin.name for each in binder.bound.observations)


def _binders(posteriors: Iterable[Posterior]) -> list[Binder]:
    """Of the results that still have their models."""
    return [each.engine.binder for each in posteriors if isinstance(each.engine, Fit)]


def _data_names(posteriors: Iterable[Posterior]) -> set[str]:
    """What some model observes as a random variable. Another may compute it, and observe that."""
    return {name for posterior in posteriors for name in posterior.observed}


def require_a_fit(name: str, posterior: Posterior) -> None:
    """Whatever draws the data instead of observing them would have an evidence of 1."""
    if isinstance(posterior.engine, Fit) and posterior.engine.problem.drawn:
        raise UsageError(
            f"{name} is a simulation, a prediction or a counterfactual, so it has no data to score",
            hint="compare the results of a plain infer(), or the models themselves",
        )


def require_same_data(first: tuple[str, Posterior], second: tuple[str, Posterior]) -> None:
    """Refuse two named fits whose likelihoods are not of the same values."""
    names = [name for name, _ in (first, second)]
    posteriors = [posterior for _, posterior in (first, second)]
    data = _data_names(posteriors)
    one, other = (_observed_values(posterior, data) for posterior in posteriors)
    if one == other or _recoded(one, posteriors[0]) == _recoded(other, posteriors[1]):
        return
    if one.keys() == other.keys():
        notes = [
            f"they observe different elements or different values of `{key}`"
            for key in one
            if one[key] != other[key]
        ]
    else:
        notes = [
            f"{name} observes {', '.join(f'`{key}`' for key in observed) or 'nothing'}"
            for name, observed in zip(names, (one, other))
        ]
    raise DataError(
        f"{' and '.join(names)} cannot be compared, since their observed data differ",
        notes=notes,
        hint="both must give a distribution to the same values, on the same scale",
    )


def choice_keys(posterior: Posterior) -> dict[str, str]:
    """What to match the choice of each pair by: its time, since its name and codes may differ."""
    times: dict[str, set[str]] = {}
    for binder in _binders([posterior]):
        for entry in binder.symbols.entries:
            if entry.pair is not None and entry.is_choice and entry.name is not None:
                times.setdefault(entry.name, set()).add(base_name(entry.pair.time) or "")
    keys = {name: f"the choice at {', '.join(sorted(at))}" for name, at in times.items()}
    uses = Counter(keys.values())
    return {name: key for name, key in keys.items() if uses[key] == 1}


def _recoded(observed: dict[str, list[Any]], posterior: Posterior) -> dict[str, list[Any]]:
    """With choices numbered as they first appear. `Wiener` and `Race` code the same ones apart,
    and a probability does not turn on its codes."""
    recoded = dict(observed)
    for name, key in choice_keys(posterior).items():
        codes: dict[Any, int] = {}
        choices = recoded.pop(name, [])
        recoded[key] = [(element, codes.setdefault(x, len(codes))) for element, x in choices]
    return recoded


def _observed_values(posterior: Posterior, data: Collection[str]) -> dict[str, list[Any]]:
    """The values that the likelihood is a density of, each with its element."""
    observed: dict[str, list[Any]] = {}

    def add(name: str, elements: np.ndarray, values: np.ndarray, labels: Sequence[str]) -> None:
        # Two models may number the same labels differently.
        shown = [labels[int(value) - 1] for value in values] if labels else values.tolist()
        observed[name] = sorted({*observed.get(name, ()), *zip(elements.tolist(), shown)})

    for name, (variable, values) in posterior.observed.items():
        add(name, variable.elements, np.ravel(values)[variable.elements], variable.labels or ())
    if not isinstance(posterior.engine, Fit):
        return observed
    binder = posterior.engine.binder
    for computed in binder.bound.computed_observations:
        if computed.name in data:
            enum = binder.bound.variables[computed.name].enum
            labels = binder.enums[enum] if enum else ()
            add(computed.name, computed.offsets, computed.values, labels)
    return observed | _observed_functions(binder)


def _observed_functions(binder: Binder) -> dict[str, list[float]]:
    """The values of each observed function of data, such as `log(y)`, in the order of its units."""
    keys = _keys_of(binder)
    functions: dict[str, list[tuple[int, float]]] = {}
    for each in binder.bound.observations:
        if each.values is not None:
            placed = zip(each.offsets.tolist(), each.values.column(each.table.count).tolist())
            functions.setdefault(keys[each.table.origin.name], []).extend(placed)
    return {
        key: [value for _, value in sorted(placed, key=lambda pair: pair[0])]
        for key, placed in functions.items()
    }


def measure_mismatches(posteriors: Collection[Posterior]) -> list[str]:
    """A warning for each variable whose likelihoods have different units in different models."""
    data = _data_names(posteriors)
    discrete_in_one: set[str] = set()
    other_dimension: set[str] = set()
    for first, second in itertools.pairwise(_binders(posteriors)):
        discrete_in_one |= _differing(_is_mass(first, data), _is_mass(second, data))
        other_dimension |= {manifold.name for manifold in _manifolds(first) ^ _manifolds(second)}
    return [
        *(
            f"`{n}` is discrete in one model and continuous in another"
            for n in sorted(discrete_in_one)
        ),
        *(f"the models' densities of `{n}` differ in dimension" for n in sorted(other_dimension)),
    ]


def _differing(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> set[str]:
    """The names that both have, with different arrays."""
    shared = first.keys() & second.keys()
    return {
        name for name in shared if not np.array_equal(first[name], second[name], equal_nan=True)
    }


def _is_mass(binder: Binder, data: Collection[str]) -> dict[str, np.ndarray]:
    """For each observed element, whether its likelihood is a probability and not a density."""
    keys = _keys_of(binder)
    parts = [
        ObservedMasses(keys[each.table.origin.name], each.offsets, each.masses)
        for each in binder.bound.observations
    ]
    parts += [
        ObservedMasses(each.name, each.offsets, np.ones(len(each.offsets), bool))
        for each in binder.bound.computed_observations
        if each.name in data
    ]
    by_variable = {}
    for group in grouped(parts, lambda part: part.name):
        order = np.concatenate([part.offsets for part in group]).argsort(kind="stable")
        by_variable[group[0].name] = np.concatenate([part.is_mass for part in group])[order]
    return by_variable


def _manifolds(binder: Binder) -> set[ObservedManifold]:
    keys = _keys_of(binder)
    return {
        ObservedManifold(keys[each.table.origin.name], each.geometry, each.width)
        for each in binder.bound.observations
        if each.geometry in MANIFOLDS
    }


def condition_mismatches(posteriors: Collection[Posterior]) -> list[str]:
    """Warnings, if the models' conditions and factors are not the same evidence."""
    data = _data_names(posteriors)
    binders = _binders(posteriors)
    rows = [_condition_rows(binder, data) for binder in binders]
    if any(counts != rows[0] for counts in rows):
        return ["the models' conditions or factors differ, and evidence counts them as data"]
    inputs = [_condition_inputs(binder, data) for binder in binders]
    differing: set[str] = set()
    for first, second in itertools.combinations(inputs, 2):
        differing |= _differing(first, second)
    return [
        f"the models' conditions or factors read different values of `{name}`"
        for name in sorted(differing)
    ]


def _conditions(binder: Binder, data: Collection[str]) -> list[Table]:
    """Its conditions and factors, less those that observe `data` and the orders of priors."""
    bound = binder.bound
    observing = {each.table for each in bound.computed_observations if each.name in data}
    return [
        table
        for table in bound.constraints
        if table.origin.role != Role.ORDER and table not in observing
    ]


def _condition_rows(binder: Binder, data: Collection[str]) -> Counter[str]:
    """How many rows each condition and factor has."""
    rows: Counter[str] = Counter()
    for table in _conditions(binder, data):
        rows[unspaced(table.origin.name)] += table.count
    return rows


def _condition_inputs(binder: Binder, data: Collection[str]) -> dict[str, np.ndarray]:
    """The known values that conditions and factors read, directly or through `=`."""
    bound, symbols = binder.bound, binder.symbols
    scopes = [symbols.about, *symbols.locals.values()]
    spans = {table.origin.span for table in _conditions(binder, data)}
    pending = [entry for entry in symbols.entries if entry.node.span in spans]
    names: set[str] = set()
    while pending:
        entry = pending.pop()
        headers = [x.over if isinstance(x, tree.For) else x.node.condition for x in entry.context]
        expressions = [entry.value, *headers]
        if entry.target:
            expressions.append(entry.target)
        read = {node.name for expression in expressions for node, _ in references(expression)}
        for name in read - names:
            sources = [source for scope in scopes for source in scope.get(name, ())]
            pending += [source for source in sources if not isinstance(source.node, tree.Sample)]
        names |= read
    known = {name: bound.variables[name].known for name in names & bound.variables.keys()}
    return {name: values for name, values in known.items() if not np.isnan(values).all()}
