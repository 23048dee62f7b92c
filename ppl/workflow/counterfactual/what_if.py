"""Counterfactuals: infer from the evidence, intervene, and predict with the same noise."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from ppl.bind import call_options
from ppl.bind.bound import Bound
from ppl.bind.guards import guards_of_cells
from ppl.bind.problem import Problem
from ppl.bind.reporting import report
from ppl.errors import ModelError, UsageError, suggestion
from ppl.graph.symbol_table import Entry, SymbolTable, base_name, references
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.generated_quantities import complete_and_check, default_draws
from ppl.inference.zero_density import breach
from ppl.ir.checks import Check, Nature
from ppl.ir.expr import data
from ppl.ir.frames import Frame
from ppl.ir.reductions import fold
from ppl.ir.schedule import Flow
from ppl.plan import steps
from ppl.plan.steps import PlanStep
from ppl.results.posterior import Posterior
from ppl.syntax import tree
from ppl.workflow.counterfactual.data_dependent_priors import priors_on_data
from ppl.workflow.counterfactual.mechanisms import CouplingRule
from ppl.workflow.counterfactual.row_figures import RowFigures, recomputed_names
from ppl.workflow.counterfactual.twin import TwinBinder, changes_structure
from ppl.workflow.element_graph import descendants, name_graph
from ppl.workflow.fit import Fit, solve

IMAGINED = "this is in the world that --what-if imagines"
RULES = {
    CouplingRule.HELD: steps.Unchanged,
    CouplingRule.RESIDUAL: steps.ResidualKept,
    CouplingRule.QUANTILE: steps.QuantileKept,
    CouplingRule.FRESH: steps.RedrawnWhereChanged,
}


def counterfactual(problem: Problem, changes: Mapping[str, Any], settings: Settings) -> Posterior:
    start = time.perf_counter()
    recomputed = recomputed_names(problem.structure.symbols, changes)
    values = {name: value for name, value in changes.items() if name not in recomputed}
    if not values:
        raise UsageError("--what-if sets nothing", hint="give a value too, as in --what-if x=1")
    interventions = call_options.statements(
        problem.structure.symbols.names, None, values, (), "--what-if"
    )
    targets = _targets(problem.structure.symbols, interventions)
    problem = problem.seeded(settings.seed)
    unobserved = problem.structure.without(tree.Observe, tree.Condition, tree.Factor)
    structure = unobserved.plus(interventions)
    imagined = problem.having(structure=structure, drawn=True)
    graph = name_graph(structure.symbols)

    posterior = solve(problem, settings)
    fit = posterior.engine
    assert isinstance(fit, Fit)
    actual = fit.binder.branch(fit.bound)
    actual.evaluator.settled += fit.binder.evaluator.settled
    figures = RowFigures(actual, graph, targets)
    constants = figures.hold_inputs()
    downstream = descendants(graph, targets)
    priors = priors_on_data(problem.having(structure=unobserved), actual, targets)
    twin = TwinBinder(imagined, actual, downstream, priors)
    try:
        twin.bind()
    except ModelError as error:
        error.notes += (IMAGINED,)
        raise
    figures.require_meaning(twin, {*constants, *recomputed, *targets})
    queries = (
        problem.queries or structure.symbols.queries or _by_default(twin, graph, interventions)
    )
    report(twin, queries)
    undrawn = _guard_undrawn_data(twin, problem.structure.symbols, graph, downstream)
    # Each stage has its own seed, so that no two share a stream of noise.
    for_worlds = dataclasses.replace(settings, seed=settings.seed + 1)
    for_later_questions = dataclasses.replace(settings, seed=settings.seed + 2)
    draws, undefined = _both_worlds(fit, twin, for_worlds)

    asked = ", ".join(f"{name} = {value}" for name, value in changes.items())
    sampled = posterior.method != "exact"
    setting = steps.WhatIf(tuple(targets), asked)
    answer = Answer(
        posterior.method if sampled else "direct",
        [*fit.answer.plan, setting, steps.HeldAtFittedValue(constants), *_steps(twin), *undrawn],
        draws,
        warnings=[*actual.bound.warnings, *fit.answer.warnings, *undefined],
        converged=fit.answer.converged and not undefined,
        details={"what_if": asked},
        log_evidence=posterior.log_evidence,
        log_evidence_error=posterior.log_evidence_error,
        independent=posterior.independent or not sampled,
        approximate=posterior.approximate,
        effective_size=posterior.effective_size,
    )
    result = Fit(imagined, twin, answer, for_later_questions).posterior()
    result.seed = settings.seed
    result.warnings = list(dict.fromkeys(result.warnings))
    compiling = posterior.seconds["compile"]
    result.seconds = {"compile": compiling, "infer": time.perf_counter() - start - compiling}
    return result


def _targets(symbols: SymbolTable, interventions: Sequence[tree.Statement]) -> list[str]:
    """The variables that the interventions set."""
    names = []
    for intervention in interventions:
        assert isinstance(intervention, tree.Do)
        name = base_name(intervention.target)
        if name is None or name not in symbols.names:
            hint = suggestion(name or "", symbols.names)
            raise UsageError(
                f"`{intervention.target.span.text}` is not a variable of the model", hint=hint
            )
        if name in symbols.sizes:
            raise changes_structure(intervention.span)
        names.append(name)
    return list(dict.fromkeys(names))


def _by_default(
    twin: TwinBinder, graph: nx.DiGraph, interventions: Sequence[tree.Statement]
) -> list[tree.Expression]:
    """Random variables, observed or not, and the scalars that follow from them or the change."""
    targets = _targets(twin.symbols, interventions)
    random = {name for name, mask in twin.actual.random.items() if mask.any()}
    varying = descendants(graph, {*random, *targets}) - set(targets)
    names = []
    for name in twin.symbols.defined:
        if twin.rules.get(name) or (name in varying and not twin.bound.variables[name].axes):
            names.append(name)
    return [tree.Name(interventions[0].span, name) for name in names or targets]


def _subjects(symbols: SymbolTable, entry: Entry) -> set[str]:
    """The data of which a statement like `log(y[i]) ~ ...` speaks."""
    assert entry.target is not None
    reads = list(references(entry.target))
    in_indices = {name for _, indices in reads for i in indices for name, _ in references(i)}
    written = {name for name, _ in reads} - in_indices
    local = any(
        name.name in symbols.locals.get(loop, ()) for name in written for loop in entry.loops
    )
    names = {name for name, _ in symbols.reads(entry)} if local else written
    return {name.name for name in names} & symbols.names


def _guard_undrawn_data(
    twin: TwinBinder, symbols: SymbolTable, graph: nx.DiGraph, downstream: set[str]
) -> list[PlanStep]:
    """Data under a function on the left of `~` have no imagined value, since the function may
    have no inverse. Their actual value can stand only if their distribution is as it was."""
    graph = graph.copy()
    causes = {}
    for entry in symbols.entries:
        if entry.name is None and entry.target is not None:
            on_the_left = {name for name, _ in references(entry.target)}
            causes[entry] = {
                name.name for name, _ in symbols.reads(entry) if name not in on_the_left
            }
            graph.add_edges_from((a, b) for a in causes[entry] for b in _subjects(symbols, entry))
    reported = {item.variable.name for item in twin.bound.reported}
    unimagined: list[PlanStep] = []
    for entry, parents in causes.items():
        if not parents & downstream:
            continue
        assert entry.target is not None
        subjects = _subjects(symbols, entry)
        # A prior that reads the data, as Normal(mean(y), 10) does, is no effect of them.
        priors = descendants(graph.reverse(copy=False), parents) - subjects
        effects = descendants(graph.subgraph(graph.nodes - priors), subjects)
        text = entry.target.span.text
        if needed := sorted(effects & reported):
            message = f"`{needed[0]}` has no counterfactual, since only `{text}` has a distribution"
            hint = "leave it out of the query; or supply that value as data, with a name of its own"
            twin.require_same_law(entry, message, hint)
        else:
            unimagined.append(steps.NotImagined((text,)))
    return unimagined


def _both_worlds(fit: Fit, twin: TwinBinder, settings: Settings) -> tuple[Draws, list[str]]:
    """Draws of every random cell, and a message for each check that leaves some undefined."""
    both, builder = twin.bound, twin.builder
    actual_checks = twin.actual.builder.checks
    fatal = [
        check
        for counter, check in builder.checks.items()
        if check.nature == Nature.FATAL and counter not in actual_checks
    ]
    flags = [_flag(builder.root(), check) for check in fatal]
    _keep_guards_of_reported(both)
    both.preset_known()
    cells = np.flatnonzero(builder.cells.mask(random.target for random in both.randoms))
    actual = fit.answer.draws
    if actual is None:
        assert fit.answer.sampler is not None
        count = default_draws(both, dataclasses.replace(settings, chains=1), len(cells))
        actual = fit.answer.sampler(settings.chains * count)
    (values, *broken), undefined = complete_and_check(both, actual, [cells, *flags], settings)
    for check, failed in zip(fatal, broken):
        if failed.any():
            state = builder.cells.state()
            state[cells] = values[failed[..., 0] != 0][0]
            if (error := breach(both, check, state)) is not None:
                error.notes += (IMAGINED,)
                raise error
    return Draws(cells, values), undefined


def _keep_guards_of_reported(bound: Bound) -> None:
    """Every random cell is drawn, for later questions; but only what is reported must be valid."""
    builder = bound.builder
    if builder.guards:
        drawings = [random.drawing for random in bound.randoms if random.draw is not None]
        flow = Flow([*builder.definitions, *drawings], builder.cells.size)
        needed = flow.upstream(builder.cells.mask([bound.reported_cells]))[0]
        kept = {table.expr.value for table in guards_of_cells(bound, needed)}
        builder.guards = [guard for guard in builder.guards if guard.table.expr.value in kept]


def _flag(top: Frame, check: Check) -> np.ndarray:
    """A cell that says whether the check fails on any row."""
    rows, _ = top.expand(data(check.rows.count))
    return top.store(fold("or", top, rows, check.broken))


def _steps(twin: TwinBinder) -> Iterator[PlanStep]:
    """What became of each random variable."""
    names: dict[CouplingRule, list[str]] = {rule: [] for rule in RULES}
    for name, rules in twin.rules.items():
        changing = rules - {CouplingRule.HELD}
        for rule in changing or rules:  # it is listed as unchanged only if every element is
            names[rule].append(name)
    return (step(tuple(names[rule])) for rule, step in RULES.items())
