"""Relations that put the same question in another way."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator

import numpy as np

from ppl.errors import LimitError, ModelError, UsageError
from ppl.syntax import tree

from .. import rewriting
from ..case import Case, written
from ..evaluator import Element
from ..events import BATCHES, MAX_ERRORS, variance_of_mean
from ..readings import Reading
from .subject import TOLERANCE, Declined, Inapplicable, Subject, differences, elements_in

MAX_INNER_SETTINGS = 1024  # an observer writes each one out, which takes minutes for thousands
RELIABLE_K = 0.5  # past this, a leave-one-out estimate has no standard error
QUADRATURE = 1e-3  # the error allowed to the integral over a row's own unknowns


def null_what_if(subject: Subject) -> Iterator[str]:
    """Setting an input or an observation to the value that it has leaves the world as it was."""
    case, prior = subject.case, subject.case.prior
    if not case.reports_all_unknowns or subject.default.relabelled:
        raise Inapplicable
    declared = [node.name for node in case.program.statements if isinstance(node, tree.Data)]
    inputs = [e for e in prior.known if e[0] in declared and e[0] != "G"]
    in_vectors = {element for element, law in prior.observed.items() if law.shape}
    element = subject.pick([element for element in inputs if element not in in_vectors])
    value = float(prior.known[element])
    seen = sorted({name for name, *_ in prior.observed} - set(case.queries))
    asked = Case(case.text, (*case.queries, *seen), case.data)
    try:
        found = subject.fit(asked, what_if={written(element): value})
    except UsageError as error:
        raise Declined(str(error)) from None
    for own in prior.observed:
        if not np.allclose(found.draws[own], prior.known[own], TOLERANCE, TOLERANCE):
            yield f"what if {written(element)} = {value}: the observed {written(own)} has moved"
    for fault in differences(found, subject.original):
        yield f"what if {written(element)} = {value}: {fault}"


def filter_to_last_step(subject: Subject) -> Iterator[str]:
    """At the last step, the evidence so far is all the evidence."""
    case = subject.case
    if not subject.default.exact or case.improper:
        raise Inapplicable
    if not any(element[1:] and element[0] in case.data for element in case.prior.observed):
        raise Inapplicable
    try:
        filtered = subject.fit(case, filter=True)
    except UsageError as error:
        raise Declined(str(error)) from None
    last, held = filtered.answer.details["filtered_steps"], set(elements_in(filtered))
    places: dict[Element, Element] = {}
    for element in elements_in(subject.default):
        if (static := (element[0], last, *element[1:])) in held:
            places[element] = static
        elif element in held and min(element[1:]) >= last:
            places[element] = element
    return differences(filtered, subject.original, places, joint=False)


def _as_inner_model(subject: Subject, asked: list[str]) -> Case:
    """The whole program becomes an inner model, which `answer1` and so on ask about."""
    case, prior = subject.case, subject.case.prior
    observed = {name for name, *_ in prior.observed}
    outer, inner = [], []
    for node in case.program.statements:
        shared = isinstance(node, tree.Data | tree.Function | tree.InnerModel)
        (outer if shared else inner).append(node)
    inputs = [node.name for node in outer if isinstance(node, tree.Data)]
    parameters = [name for name in inputs if name not in observed]
    parameters += ["N"] * (("N",) in prior.known)
    # An argument that is unknown outside makes the answer a formula, and not just a number.
    arguments = ["tilt * (2 - pinned)" if name == "tilt" else name for name in parameters]
    given = [f"{written(e)} = {written(e)}" for e in prior.observed if e[0] in inputs]
    call = f"whole({', '.join(arguments)})" + (f" given {', '.join(given)}" if given else "")
    lines = [
        rewriting.printed(case, outer),
        f"model whole({', '.join(parameters)}):",
        textwrap.indent(rewriting.printed(case, inner), "    "),
        "pinned ~ Bernoulli(0.5)\ncondition pinned",
        f"answer0 = evidence({call})",
        *(f"answer{k} = expect({text} in {call})" for k, text in enumerate(asked, 1)),
    ]
    queries = tuple(f"answer{k}" for k in range(len(asked) + 1))
    return Case("\n".join(lines) + "\n", queries, case.data)


def run_as_inner_model(subject: Subject) -> Iterator[str]:
    """An observer's evidence, means and probabilities are those of its model at top level."""
    case, default = subject.case, subject.default
    if default.answer.method not in ("exact", "direct") or case.improper:
        raise Inapplicable
    sizes = [np.ptp(law.support) + 1 for law in case.prior.laws.values() if law.discrete]
    if math.prod(size for size in sizes if size < math.inf) > MAX_INNER_SETTINGS:
        raise Inapplicable
    elements = [e for e in elements_in(default) if e not in case.prior.known]
    computed = [element for element in elements if element not in case.prior.states]
    element = subject.pick(elements + computed * len(elements))
    cut = float(default.draws[element].mean()) + 1.37e-3
    asked = [written(element), f"{written(element)} > {cut!r}"][: subject.one(1, 2)]
    try:
        inner = subject.fit(_as_inner_model(subject, asked)).moments
    except (ModelError, LimitError) as error:
        raise Declined(str(error)) from None
    top = subject.original
    found, expected = inner["answer0",][0], top.answer.log_evidence
    if expected is not None and not abs(found - expected) <= TOLERANCE * (1 + abs(expected)):
        yield f"the inner log evidence is {found}, not {expected}"
    draws = top.draws[element]
    for k, (text, x) in enumerate(zip(asked, (draws, 1.0 * (draws > cut))), 1):
        found, expected = inner[f"answer{k}",][0], x.mean()
        rare = (1 + abs(found)) / len(x)  # what the draws may have missed altogether
        slack = MAX_ERRORS * (math.sqrt(max(variance_of_mean(x), x.var() / len(x))) + 2 * rare)
        if k == 1 and top.exact:
            expected = top.moments[element][0]
            slack = TOLERANCE * (1 + abs(expected))
        if not abs(found - expected) <= slack:
            yield f"the inner model expects {text} to be {found}, not {expected}"


def _monte_carlo_error(reading: Reading, name: str) -> np.ndarray:
    """Of each observation's leave-one-out score, which is minus the log of a mean weight."""
    logs = reading.answer.log_likelihood()[name]
    logs = logs.reshape(-1, logs.shape[2]).T
    logs = logs[:, : logs.shape[1] // BATCHES * BATCHES]
    weights = np.exp(logs.min(1, keepdims=True) - logs)
    variance = np.maximum(variance_of_mean(weights), weights.var(1) / weights.shape[1])
    return np.sqrt(variance) / weights.mean(1)


def score_two_writings(subject: Subject) -> Iterator[str]:
    """A row's own unknown is left out with the row, so writing it out changes no score."""
    case = subject.case
    observed = sorted({name for name, *_ in case.prior.observed} & set(case.data))
    if observed and case.simpler and case.simpler.data == case.data:
        name, written_out, plain = observed[0], subject.original, subject.fit(case.simpler)
    elif labelled := rewriting.with_labels(case, observed):
        name = labelled.queries[-1].removesuffix("_label")
        written_out, plain = subject.fit(labelled), subject.original
    else:
        raise Inapplicable
    found, expected = (fit.answer.loo(name, refit=False) for fit in (written_out, plain))
    # The error of the plain writing stands for both: the other's must be no excuse.
    # Either may need quadrature.
    slack = 2 * (QUADRATURE + MAX_ERRORS * _monte_carlo_error(plain, name))
    differs = ~(abs(found.pointwise - expected.pointwise) <= slack)
    for row in np.flatnonzero(differs & (expected.k < RELIABLE_K)):
        yield (
            f"observation {row + 1} of {name} scores {found.pointwise[row]:.3f} "
            f"(Pareto k {found.k[row]:.2f}), not {expected.pointwise[row]:.3f}"
        )
