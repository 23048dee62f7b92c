"""Other writings of a program, which leave its posterior as it is."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ppl.syntax import tree
from ppl.syntax.formatter import format_expression as text_of
from ppl.syntax.formatter import format_program
from ppl.syntax.parser import parse_program

from .case import Case
from .choices import Choices
from .evaluator import Element

LOCATION = {"Normal": 0, "Laplace": 0, "Logistic": 0, "Cauchy": 0, "StudentT": 1}  # its place
POWER_OF_SCALE = {"sd": 1, "var": 2, "precision": -2}
FAR = ((1e6, 1.0), (1e6, 1.0), (0.0, 1e6), (0.0, 1e-6))  # offsets and scales

Change = Callable[[tree.Statement], str | tree.Statement | None]


def printed(case: Case, statements: Sequence[tree.Statement]) -> str:
    return format_program(dataclasses.replace(case.program, statements=tuple(statements)))


def rewritten(case: Case, change: Change) -> str:
    """The text with each statement replaced by what `change` gives, or kept for None."""

    def block(body: Sequence[tree.Statement]) -> Iterator[tree.Statement]:
        for node in body:
            if isinstance(node, tree.For):
                node = dataclasses.replace(node, body=tuple(block(node.body)))
            elif isinstance(node, tree.If):
                then, otherwise = tuple(block(node.then)), tuple(block(node.otherwise))
                node = dataclasses.replace(node, then=then, otherwise=otherwise)
            new = change(node) or node
            yield from parse_program(new).statements if isinstance(new, str) else [new]

    return printed(case, list(block(case.program.statements)))


def name_of(target: tree.Expression) -> str:
    return target.base.name if isinstance(target, tree.Index) else target.name


def samples(case: Case) -> dict[str, list[tree.Sample]]:
    """The `~` statements of each variable, outside inner models."""
    found: dict[str, list[tree.Sample]] = {}
    for statement in case.program.statements:
        for node in () if isinstance(statement, tree.InnerModel) else statement.walk():
            if isinstance(node, tree.Sample):
                found.setdefault(name_of(node.target), []).append(node)
    return found


def _suffixed(target: tree.Expression, suffix: str) -> str:
    name = name_of(target)
    return text_of(target).replace(name, name + suffix, 1)


def _mapped(function: Callable[[float], float], value: Any) -> Any:
    if isinstance(value, list):
        return [_mapped(function, item) for item in value]
    return None if value is None else function(value)


def with_cell(case: Case, element: Element, value: float | None) -> Case:
    """One cell of the data set to another value, or blank."""
    data = copy.deepcopy(case.data)
    row = data[element[0]]
    for k in element[1:-1]:
        row = row[k - 1]
    row[element[-1] - 1] = value
    return Case(case.text, case.queries, data)


def _standing_for(case: Case, other: Case, gap: float, probed: bool) -> Case:
    """`other`, with `case` as the simpler writing that a reference can come from."""
    return dataclasses.replace(
        other,
        simpler=case.simpler or case,
        evidence_gap=case.evidence_gap + gap,
        probed=case.probed and probed,
    )


def far_away(case: Case, choices: Choices) -> Case | None:
    """Each location-scale variable `x` is drawn as `x_far`, with 1e6 added or in other units."""
    offset, scale = choices.one(*FAR)
    moved = {
        name
        for name, own in samples(case).items()
        if all(getattr(node.distribution, "name", None) in LOCATION for node in own)
    }
    if not moved:
        return None

    def far(value: tree.Expression) -> str:
        return f"{offset} + {scale} * ({text_of(value)})"

    def law(call: tree.Call) -> str:
        place = LOCATION[call.name]
        parts = [*map(text_of, call.args[:place]), far(call.args[place])]
        parts += [f"{scale} * ({text_of(spread)})" for spread in call.args[place + 1 :]]
        for keyword in call.keywords:
            factor = scale ** POWER_OF_SCALE[keyword.name]
            parts.append(f"{keyword.name}={factor} * ({text_of(keyword.value)})")
        return f"{call.name}({', '.join(parts)})"

    def change(node: tree.Statement) -> str | tree.Statement | None:
        if isinstance(node, tree.Data) and node.name in moved:
            return dataclasses.replace(node, name=f"{node.name}_far")
        if not isinstance(node, tree.Sample | tree.Observe | tree.Do):
            return None
        if name_of(node.target) not in moved:
            return None
        target = _suffixed(node.target, "_far")
        if isinstance(node, tree.Sample):
            back = f"{text_of(node.target)} = ({target} - {offset}) / {scale}"
            return f"{target} ~ {law(node.distribution)}\n{back}"
        return f"{'do' if isinstance(node, tree.Do) else 'observe'} {target} = {far(node.value)}"

    data = {name: value for name, value in case.data.items() if name not in moved}
    for name in moved & set(case.data):
        data[f"{name}_far"] = _mapped(lambda y: offset + scale * y, case.data[name])
    queries = (*case.queries, *(f"{name}_far" for name in case.queries if name in moved))
    gap = -math.log(scale) * sum(name in moved for name, *_ in case.prior.observed)
    return _standing_for(case, Case(rewritten(case, change), queries, data), gap, probed=False)


def with_hierarchy(case: Case, choices: Choices) -> Case:
    """Beside an unrelated hierarchy, which alone has more than 24 unknowns."""
    rng = np.random.default_rng(choices.random.getrandbits(32))
    tally = rng.poisson(np.exp(2 + 0.7 * rng.standard_normal(25)))
    text = f"""
data tally
unrelated_sd ~ LogNormal(-0.4, 0.3)
for j in 1..{len(tally)}:
    unrelated[j] ~ Normal(0, unrelated_sd)
    tally[j] ~ Poisson(exp(2 + unrelated[j]))
"""
    queries = (*case.queries, "unrelated_sd", "unrelated")
    larger = Case(case.text + text, queries, case.data | {"tally": tally.tolist()})
    return _standing_for(case, larger, math.nan, probed=True)


def with_labels(case: Case, names: Sequence[str]) -> Case | None:
    """The first of these variables that is a `Mixture` has its labels written out."""
    defined = samples(case)
    for name in names:
        node, *others = defined[name]
        if others or getattr(node.distribution, "name", None) != "Mixture":
            continue
        weights, parts = node.distribution.args
        if not isinstance(parts, tree.ListOf):
            continue
        label = _suffixed(node.target, "_label")
        *firsts, last = map(text_of, parts.items)
        law = "".join(f"({part}) if {label} == {k} else " for k, part in enumerate(firsts, 1))
        lines = f"{label} ~ Categorical({text_of(weights)})\n{text_of(node.target)} ~ {law}({last})"
        text = rewritten(case, {node: lines}.get)
        return Case(text, (*case.queries, f"{name}_label"), case.data)
    return None
