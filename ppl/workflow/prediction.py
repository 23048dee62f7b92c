"""Posterior prediction: the model bound afresh, with what the fit learnt held at its draws."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import networkx as nx
import numpy as np

from ppl.data import Dataset
from ppl.data.cells import lookalikes
from ppl.data.supplied import MOST_WARNINGS
from ppl.errors import UsageError
from ppl.graph.binding import Binder
from ppl.graph.outline import indices_of, references
from ppl.graph.stored import Stored
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.completion import USUAL_BYTES, bytes_per_draw, complete
from ppl.options import rewritten
from ppl.problem import Problem
from ppl.results.variable import Step
from ppl.syntax import tree
from ppl.workflow.new_inputs import NewInputs

PLUG_IN_DRAWS = 1000  # around a point estimate
Pair = tuple[np.ndarray, np.ndarray]


def predict(
    problem: Problem, old: Binder, draws: Draws, settings: Settings, data: Dataset | None
) -> tuple[Problem, Binder, Answer]:
    """The problem of predicting, its binding, and the draws that its other cells follow from."""
    inputs = None if data is None else NewInputs(problem.dataset, old, data)
    asked = _predictive(problem, old, inputs)
    new = asked.bind()
    held, sources, fixed, values = ([np.empty(0, np.int64)] for _ in range(4))
    for name in new.random:
        if (known := _as_inputs(name, old, new, inputs)) is not None:
            fixed.append(known[0])
            values.append(known[1])
        elif name in old.random and name not in old.bound.observed:
            before, after = _carried(name, old, new, inputs)
            sources.append(before)
            held.append(after)
    cells = np.concatenate([*held, *fixed])
    chains, length, _ = draws.values.shape
    room = max(1, USUAL_BYTES // (chains * (bytes_per_draw(new.bound) + 8 * len(cells) + 1)))
    step = math.ceil(length / room)
    (learnt,) = complete(old.bound, draws.every(step), [np.concatenate(sources)], settings)
    if chains * length == 1:
        learnt = np.repeat(learnt, min(PLUG_IN_DRAWS, room), 1)
    constants = np.concatenate(values).astype(float)
    constants = np.broadcast_to(constants, (*learnt.shape[:2], len(constants)))
    kept = new.bound.builder.cells.mask([cells])
    fresh = new.bound.builder.cells.mask(r.target for r in new.bound.randoms) & ~kept
    _require_whole_vectors(new, kept)
    steps = [
        Step(new.bound.names_of(kept), "held", "at the fit's draws, or at the values supplied"),
        Step(new.bound.names_of(fresh), "ancestral sampling", "drawn afresh, given what is held"),
    ]
    answer = Answer("predictive", [step for step in steps if step.variables])
    answer.draws = Draws(cells, np.concatenate([learnt, constants], 2))
    answer.warnings = _ignored_evidence(problem, new.bound.names_of(fresh))
    _tell_of_new_labels(old, new, answer)
    return asked, new, answer


def _tell_of_new_labels(old: Binder, new: Binder, answer: Answer) -> None:
    for enum in old.outline.open_enums:
        if added := set(new.enums[enum]) - set(old.enums[enum]):
            listed = ", ".join(sorted(added)[:10]) + ", ..." * (len(added) > 10)
            answer.plan.append(Step((enum,), "new labels", f"the fit saw no data for {listed}"))
            answer.warnings += [
                f"a new label of {enum} looks like another but counts as different: "
                + ", ".join(f"`{label}`" for label in group)
                for group in lookalikes(dict.fromkeys([*old.enums[enum], *new.enums[enum]]))
                if not added.isdisjoint(group)
            ][:MOST_WARNINGS]


def _predictive(problem: Problem, old: Binder, inputs: NewInputs | None) -> Problem:
    """No evidence, and the observed variables are what is reported."""
    structure = problem.structure.without(tree.Observe, tree.Condition, tree.Factor)
    statements = rewritten(structure.statements, _as_variable)
    structure = dataclasses.replace(structure, statements=statements)
    structure = structure.plus(inputs.enums() if inputs else ())
    outline = structure.outline
    evidence = (e.name for e in old.outline.entries if isinstance(e.node, tree.Observe))
    queries = (next(references(query))[0].name for query in problem.queries or outline.queries)
    transformed = (name for name in outline.defined if name not in old.outline.defined)
    names = [*old.bound.observed, *filter(None, evidence), *transformed]
    if not names:
        raise UsageError("there is nothing to predict: the fit observed no variable")
    span = tree.Span(structure.source, 0, 0)
    reported = tuple(tree.Name(span, name) for name in dict.fromkeys([*names, *queries]))
    return Problem(structure, inputs.dataset if inputs else problem.dataset, reported, drawn=True)


def _as_variable(node: tree.Statement) -> tree.Statement:
    """`log(y[i]) ~ ...` cannot be solved for y, so it predicts a variable named `log(y)`."""
    if not isinstance(node, tree.Sample) or isinstance(node.target, tree.Name | tree.Index):
        return node
    picks = [part for part in node.target.walk() if isinstance(part, tree.Index)]
    name = node.target.span.text
    for pick in picks:
        name = name.replace(pick.span.text, pick.base.span.text)
    target: tree.Expression = tree.Name(node.target.span, name)
    if picks:
        target = tree.Index(node.target.span, target, indices_of(picks[0]))
    return dataclasses.replace(node, target=target)


def _as_inputs(name: str, old: Binder, new: Binder, inputs: NewInputs | None) -> Pair | None:
    """The cells and values of an observed variable that serves as a cause, not as the outcome."""
    if name not in old.bound.observed:
        return None
    outline, stored = new.outline, new.bound.variables[name]
    graph = nx.DiGraph((r.name, e.name) for e in outline.entries for r, _ in outline.reads(e))
    below = nx.descendants(graph, name) if name in graph else set()
    causes = not below.isdisjoint(old.bound.observed)
    is_series = any(parent in {name, *below} for parent in graph.pred.get(name, ()))
    if name not in outline.inputs:  # by `observe`
        values = old.bound.variables[name].known
        serves = causes and len(values) == len(stored.known)
    elif inputs is not None and name in inputs.supplied:
        values = new.inputs.bind(name, optional=True, drawn=False).known
        serves = causes or (is_series and bool(np.isnan(values).any()))  # its gaps are forecast
    else:
        return None
    offsets = np.flatnonzero(new.random[name] & ~np.isnan(values)) if serves else None
    return None if offsets is None else (stored.first + offsets, values[offsets])


def _carried(name: str, old: Binder, new: Binder, inputs: NewInputs | None) -> Pair:
    """The cells of a latent variable in the fit, and those that take their draws."""
    before, after = old.bound.variables[name], new.bound.variables[name]
    if not new.random[name].any() or (inputs is not None and inputs.is_per_row(before)):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    sources, targets = _matching(before, after)
    both = old.random[name][sources] & new.random[name][targets]
    hidden = [_hidden_cells(name, binder) for binder in (old, new)]
    if len(hidden[1]):
        if before.shape != after.shape:
            raise UsageError(f"`{name}` is censored, so it cannot be carried to other sizes")
        return hidden[0], hidden[1]
    return before.first + sources[both], after.first + targets[both]


def _hidden_cells(name: str, binder: Binder) -> np.ndarray:
    """A censored variable is computed from random cells that have no name."""
    own = [r.target for r in binder.bound.randoms if r.origin.name == name]
    unnamed = any(binder.bound.locate(int(cells[0])) is None for cells in own)
    return np.concatenate(own) if unnamed else np.empty(0, np.int64)


def _matching(before: Stored, after: Stored) -> Pair:
    """The offsets of the elements that both have: by label where there are labels."""
    sources, targets = np.zeros(1, np.int64), np.zeros(1, np.int64)
    for a, b in zip(before.axes, after.axes):
        if a.labels and b.labels:
            _, i, j = np.intersect1d(a.labels, b.labels, return_indices=True)
        else:
            i = j = np.arange(min(a.size, b.size))
        sources = np.add.outer(sources * a.size, i).ravel()
        targets = np.add.outer(targets * b.size, j).ravel()
    return sources, targets


def _require_whole_vectors(new: Binder, kept: np.ndarray) -> None:
    for random in new.bound.randoms:
        if random.width > 1:
            held = kept[random.target].reshape(-1, random.width)
            if (held.any(1) & ~held.all(1)).any():
                raise UsageError(
                    f"the new inputs add elements to `{random.origin.name}`, which is drawn whole",
                    random.origin.span,
                    hint="list every label in an `enum` before fitting",
                )


def _ignored_evidence(problem: Problem, fresh: Sequence[str]) -> list[str]:
    graph = problem.structure.graph
    return [
        f"predictions do not obey `{key}`, which bears on a variable that is drawn afresh"
        for key, kind in graph.nodes(data="kind")
        if kind in ("condition", "factor")
        and any(graph.nodes[parent]["name"] in fresh for parent in nx.ancestors(graph, key))
    ]
