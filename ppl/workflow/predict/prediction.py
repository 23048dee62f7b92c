"""Posterior prediction: the model bound afresh, with what the fit learnt held at its draws."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.call_options import rewritten
from ppl.bind.problem import Problem, Structure
from ppl.data import Dataset
from ppl.errors import Error, ModelError, UsageError
from ppl.graph.symbol_table import base_name, references
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.generated_quantities import USUAL_BYTES, bytes_per_draw, complete
from ppl.plan import steps
from ppl.plan.steps import PlanStep
from ppl.syntax import tree
from ppl.workflow.predict.check_components import require_components_alike
from ppl.workflow.predict.check_definitions import (
    ignored_values,
    require_same_definitions,
    require_whole_vectors,
)
from ppl.workflow.predict.check_evidence import broken_conditions, unused_records
from ppl.workflow.predict.check_inputs import require_same_priors, require_some_effect
from ppl.workflow.predict.check_own_value import blame_own_value, require_no_own_value
from ppl.workflow.predict.check_rows import RowIndependence
from ppl.workflow.predict.held_cells import HeldCells, drawn_among
from ppl.workflow.predict.new_inputs import NewInputs
from ppl.workflow.predict.observed_roles import ObservedRoles
from ppl.workflow.predict.predictive_binder import PredictiveBinder, PredictiveProblem
from ppl.workflow.predict.probe_draws import probe_draws
from ppl.workflow.predict.reduction_rewrite import ReductionRewrite, fitted_name
from ppl.workflow.predict.row_links import RowLinks
from ppl.workflow.predict.series_queries import SeriesQueries
from ppl.workflow.predict.transformed_data import as_variable, declarations

PLUG_IN_DRAWS = 1000  # around a point estimate
MAX_LABELS_LISTED = 10  # in the plan


def predict(
    problem: Problem,
    fit: Binder,
    draws: Draws,
    settings: Settings,
    data: Dataset | None,
    free: bool,
    afresh: Collection[str],
) -> tuple[Problem, Binder, Answer]:
    """The problem of predicting, its binding, and the draws that its other cells follow from.

    The variables in `afresh` do not keep their draws, even on the fitted rows.
    """
    # The stages are numbered as in this package's map. 1, 2: the new data and the new program.
    inputs = NewInputs(fit, data)
    generative = problem.structure.without(tree.Observe, tree.Query)
    asked = problem.queries or problem.structure.symbols.queries
    queries = [next(references(query))[0].name for query in asked]
    left_out: dict[str, str] = {}  # the queries that this prediction cannot give, and why
    while True:
        statements = rewritten(generative.statements, partial(_unless_about, left_out, inputs))
        reductions = ReductionRewrite(statements, inputs)
        restricted = _predictive(generative, reductions, inputs)
        structure = restricted.without(tree.Condition, tree.Factor)
        # 3: bind it.
        roles = ObservedRoles(structure.symbols, inputs, free)
        series = SeriesQueries(reductions.reducing, roles.recorded)
        if unclear := series.unclear.keys() - left_out.keys():
            left_out |= {name: f"since {series.unclear[name]}" for name in unclear}
            continue
        if series.predicted:
            marked = rewritten(structure.statements, series.marked)
            structure = dataclasses.replace(structure, statements=marked)
        reported = _reported([name for name in queries if name not in left_out], fit, structure)
        predictive = PredictiveProblem(
            structure,
            inputs.dataset,
            reported,
            drawn=True,
            fit=fit,
            fitted=reductions.fitted,
            recorded=roles.recorded,
            drawn_reads=series.drawn_reads,
        )
        try:
            new = _bind(predictive, reductions)
            break
        except ModelError as error:
            failed = reductions.reducing.queries.resting_on(error.span) - left_out.keys()
            if not failed:
                raise
            left_out |= dict.fromkeys(failed, f"since the new rows do not give it: {error.message}")
    require_no_own_value(predictive, new)
    # 4: hold what the fit learnt.
    held_cells = HeldCells(new, inputs, roles, afresh)
    answer = Answer("predictive", [])
    answer.draws = _held_draws(held_cells, new, draws, settings)
    kept = new.bound.builder.cells.mask([answer.draws.cells])
    # 5: check that drawing forwards is right.
    require_whole_vectors(new, kept)
    require_same_definitions(new, inputs)
    random = new.builder.cells.mask(r.target for r in new.bound.randoms)
    fresh = random & ~kept
    answer.plan = _plan(new, random & kept, fresh, reductions, roles)
    row_links = RowLinks(reductions.reducing)
    failures = [
        *broken_conditions(dataclasses.replace(predictive, structure=restricted), new, fresh),
        *unused_records(held_cells, row_links, fresh),
    ]
    answer.converged = not failures
    answer.warnings = [*failures, *ignored_values(held_cells, drawn_among(fresh, new))]
    lacking = filter(left_out.__contains__, dict.fromkeys(queries))
    answer.warnings += [f"`{name}` is left out, {left_out[name]}" for name in lacking]
    if inputs.are_given:
        require_some_effect(held_cells, [name.name for name in reported])
        probes = probe_draws(new, reductions.reducing, answer.draws, settings)
        for probe in probes:
            require_same_priors(held_cells, probe)
        require_components_alike(held_cells, fresh, probes)
        if not free:
            RowIndependence(predictive, held_cells, row_links, probes).require()
    elif any(np.isnan(values).any() for _, values in fit.bound.observed.values()):
        # The fit's symmetry was proved without its blank rows.
        probes = probe_draws(new, reductions.reducing, answer.draws, settings)
        require_components_alike(held_cells, fresh, probes)
    answer.plan += _new_labels(fit, new)
    return predictive, new, answer


def _unless_about(
    names: Collection[str], inputs: NewInputs, node: tree.Statement
) -> tree.Statement | None:
    """None for a statement that defines or reads any of these variables."""
    if not names:
        return node
    if isinstance(node, tree.Sample | tree.Assign | tree.Do) and base_name(node.target) in names:
        return None
    own = (part for part in node.children() if part in inputs.shapes.of)
    return node if all(inputs.shapes.names_in(x).isdisjoint(names) for x in own) else None


def _predictive(
    generative: Structure, reductions: ReductionRewrite, inputs: NewInputs
) -> Structure:
    """The program with its reductions held, and a variable for each observed function of data."""
    statements = rewritten(reductions.statements, partial(as_variable, inputs.shapes))
    copies = [tree.Data(span, fitted_name(name)) for name, span in reductions.fitted.items()]
    shaped = declarations(inputs.shapes)
    return Structure(generative.source, (*statements, *copies, *shaped, *inputs.enums()))


def _reported(queries: Sequence[str], fit: Binder, structure: Structure) -> tuple[tree.Name, ...]:
    """The observed variables, and whatever the fit queried."""
    symbols = structure.symbols
    evidence = (e.name for e in fit.symbols.entries if isinstance(e.node, tree.Observe))
    transformed = (name for name in symbols.defined if name not in fit.symbols.defined)
    names = [*fit.bound.observed, *filter(None, evidence), *transformed]
    if not names:
        raise UsageError("there is nothing to predict: the fit observed no variable")
    span = tree.Span(structure.source, 0, 0)
    return tuple(tree.Name(span, name) for name in dict.fromkeys([*names, *queries]))


def _bind(predictive: PredictiveProblem, reductions: ReductionRewrite) -> PredictiveBinder:
    try:
        new = predictive.bind()
    except Error as error:
        if error.span is not None and " ".join(error.span.text.split()) in reductions.held:
            error.notes += ("in a prediction this reads the fitted rows, not the new ones",)
            error.hint = "for a group that the fit never saw, supply the value as a column"
        reductions.inputs.hint_at_new_data(error)
        blame_own_value(predictive, error)
        raise
    assert isinstance(new, PredictiveBinder)
    return new


def _held_draws(
    held_cells: HeldCells, new: PredictiveBinder, draws: Draws, settings: Settings
) -> Draws:
    """The fit's draws in their new cells, thinned if the predictions would fill the memory."""
    cells = np.concatenate([held_cells.targets, held_cells.fixed])
    chains, length, _ = draws.values.shape
    draw_bytes = bytes_per_draw(new.bound) + 8 * len(cells) + 1
    room = max(1, USUAL_BYTES // (chains * draw_bytes))  # in draws of each chain
    thinned = draws.every(math.ceil(length / room))
    (learnt,) = complete(new.fit.bound, thinned, [held_cells.sources], settings)
    if chains * length == 1:
        learnt = np.repeat(learnt, min(PLUG_IN_DRAWS, room), 1)
    constants = np.broadcast_to(held_cells.values, (*learnt.shape[:2], len(held_cells.values)))
    return Draws(cells, np.concatenate([learnt, constants], 2))


def _plan(
    new: Binder,
    held: np.ndarray,
    fresh: np.ndarray,
    reductions: ReductionRewrite,
    roles: ObservedRoles,
) -> list[PlanStep]:
    """`held` and `fresh` are masks of the random cells."""
    series = {*roles.one_step_ahead, *roles.free}
    others = tuple(name for name in drawn_among(fresh, new) if name not in series)
    return [
        steps.HeldAtDraws(drawn_among(held, new)),
        steps.HeldAtFittedValue(tuple(reductions.held)),
        steps.OneStepAhead(tuple(dict.fromkeys(roles.one_step_ahead))),
        steps.FreeRunning(tuple(roles.free)),
        steps.DrawnAfresh(others),
    ]


def _new_labels(fit: Binder, new: Binder) -> Iterator[PlanStep]:
    for enum in fit.symbols.open_enums:
        if added := set(new.enums[enum]) - set(fit.enums[enum]):
            listed = ", ".join(sorted(added)[:MAX_LABELS_LISTED])
            if len(added) > MAX_LABELS_LISTED:
                listed += ", ..."
            yield steps.NewLabels((enum,), listed)
