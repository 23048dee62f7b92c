"""Relations that change the program, or one cell of its data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

import ppl
from ppl.errors import UsageError
from ppl.syntax import tree
from ppl.syntax.parser import parse_expression

from .. import rewriting
from ..case import Case, written
from ..evaluator import Element
from .subject import (
    TOLERANCE,
    Flagged,
    Inapplicable,
    Subject,
    differences,
    elements_in,
    moment_differences,
)

MAX_VALUES = 5  # of a cell that is blanked


def add_offset_or_rescale(subject: Subject) -> Iterator[str]:
    case = subject.case
    far = case.probed and rewriting.far_away(case, subject)
    if not far:
        raise Inapplicable
    gap = far.evidence_gap - case.evidence_gap
    return differences(subject.fit(far), subject.original, gap=gap)


def add_hierarchy(subject: Subject) -> Iterator[str]:
    if "unrelated" in subject.case.queries:
        raise Inapplicable
    larger = rewriting.with_hierarchy(subject.case, subject)
    return differences(subject.fit(larger), subject.original, gap=math.nan)


def _with_leaf(case: Case, line: str, reported: bool) -> Case:
    return Case(f"{case.text}{line}\n", case.queries + ("leaf",) * reported, case.data)


def _leaf_differences(subject: Subject, line: str, reported: bool) -> Iterator[str]:
    larger = _with_leaf(subject.case, line, reported)
    found = subject.fit(larger, read_as=None if reported else subject.case)
    return differences(found, subject.original)


def add_leaf(subject: Subject) -> Iterator[str]:
    x = written(subject.pick(elements_in(subject.default)))
    law = subject.one(
        f"Normal({x}, 1)",
        f"Bernoulli(sigmoid({x}))",
        f"Poisson(2 + tanh({x}))",
        f"Mixture([0.5, 0.5], [Normal({x}, 1), Laplace(0, 1)])",
    )
    return _leaf_differences(subject, f"leaf ~ {law}", subject.chance(0.5))


def add_sort(subject: Subject) -> Iterator[str]:
    name, _ = subject.pick([e for e in elements_in(subject.default) if e[1:] == (2,)])
    return _leaf_differences(subject, f"leaf = sort({name})", subject.chance(0.5))


def _invalid_leaf(subject: Subject) -> str:
    """A statement whose parameter is invalid in a fair share of the posterior."""
    draws = subject.default.as_reported
    splits = [(e, float(x.mean())) for e, x in draws.items() if 0.15 < (x < x.mean()).mean() < 0.85]
    element, edge = subject.pick([(e, edge) for e, edge in splits if draws[e].std() > 1e-3])
    excess = f"tanh({written(element)} - {edge + 1.37e-5!r})"
    law = subject.one("Poisson({})", "Normal(0, {})", "Bernoulli({})", "Gamma(2, {})")
    return f"leaf ~ {law.format(excess)}"


def add_invalid_leaf(subject: Subject) -> Iterator[str]:
    """No evidence bears on the leaf, so its check must not cut the posterior of the rest."""
    return _leaf_differences(subject, _invalid_leaf(subject), reported=False)


def report_invalid_leaf(subject: Subject) -> Iterator[str]:
    """A reported value that is undefined in part of the posterior must be flagged or refused."""
    if subject.default.relabelled:
        raise Inapplicable
    line = _invalid_leaf(subject)
    try:
        subject.fit(_with_leaf(subject.case, line, reported=True))
    except (Flagged, ppl.Error):
        return
    yield f"`{line}` is invalid in part of the posterior, yet it is reported with no flag"


def shuffle_loops(subject: Subject) -> Iterator[str]:
    """Nothing runs from top to bottom, so a loop may take its values in any order."""
    case, changed = subject.case, []

    def change(node: tree.Statement) -> tree.Statement | None:
        match node:
            case tree.For(over=tree.Range(first=tree.Number(value=a), last=tree.Number(value=b))):
                values = subject.shuffled(list(range(int(a), int(b) + 1)))
                if len(values) > 1:
                    changed.append(node)
                    return dataclasses.replace(node, over=parse_expression(str(values)))
        return None

    text = rewriting.rewritten(case, change)
    if not changed:
        raise Inapplicable
    return differences(subject.fit(Case(text, case.queries, case.data)), subject.original)


def _finite_cell(subject: Subject) -> tuple[Element, range]:
    """An observed cell of the data, and the few values that it could have had."""
    case = subject.case
    supports = [
        (element, law.support)
        for element, law in case.prior.observed.items()
        if law.discrete and element[1:] and element[0] in case.data
    ]
    element, (low, high) = subject.pick([s for s in supports if np.ptp(s[1]) < MAX_VALUES])
    return element, range(int(low), int(high) + 1)


def blank_and_condition(subject: Subject) -> Iterator[str]:
    """The cell becomes an unknown, and a condition gives its value back."""
    case, (element, _) = subject.case, _finite_cell(subject)
    text = f"{case.text}condition {written(element)} == {case.prior.known[element]:.0f}\n"
    blank = Case(text, case.queries, rewriting.with_cell(case, element, None).data)
    return differences(subject.fit(blank, read_as=case), subject.original)


def blank_and_sum(subject: Subject) -> Iterator[str]:
    """With a cell blank, the answer is the average over its values, weighted by their evidence."""
    if not subject.default.exact or subject.case.improper:
        raise Inapplicable
    case, (element, values) = subject.case, _finite_cell(subject)
    parts = []
    try:
        blank = subject.fit(rewriting.with_cell(case, element, None), method="exact")
        for value in values:
            try:
                parts.append(subject.fit(rewriting.with_cell(case, element, value), method="exact"))
            except (ppl.InferenceError, ppl.DataError, ppl.ModelError):
                continue  # impossible; if it is not, the sum will fall short
    except UsageError:
        raise Inapplicable from None
    logs = np.array([part.answer.log_evidence for part in parts])
    total = logsumexp(logs)
    if not abs(blank.answer.log_evidence - total) <= TOLERANCE * (1 + abs(total)):
        yield f"the log evidence is {blank.answer.log_evidence}, not {total}"
    weights = np.exp(logs - total)
    for own in elements_in(subject.default):
        means, sds = np.array([part.moments[own] for part in parts]).T
        if np.isfinite(sds).all():
            mean = weights @ means
            sd = math.sqrt(weights @ (sds**2 + (means - mean) ** 2))
            yield from moment_differences(own, blank.moments[own], (mean, sd))


def write_labels_out(subject: Subject) -> Iterator[str]:
    labelled = rewriting.with_labels(subject.case, list(rewriting.samples(subject.case)))
    if labelled is None:
        raise Inapplicable
    return differences(subject.fit(labelled), subject.original)


def write_more_simply(subject: Subject) -> Iterator[str]:
    """Such as with labels as a `Mixture`, or with a level of a hierarchy integrated out by hand."""
    case = subject.case
    if case.simpler is None:
        raise Inapplicable
    return differences(subject.original, subject.fit(case.simpler), gap=case.evidence_gap)
