"""Counterfactuals: infer from the evidence, intervene, and predict with the same noise.

What the intervention does not reach keeps its value. What it reaches keeps its noise, where its
family has one that a value reveals:

    location and scale:  x' = loc' + scale' (x - loc) / scale
    few values:          x' = F'^-1(u), with u uniform between F(x - 1) and F(x)

Any other variable that it reaches is drawn afresh.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl import options
from ppl.errors import ModelError, UsageError
from ppl.graph.binding import Binder
from ppl.graph.bound import Bound
from ppl.graph.stored import Stored
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.completion import complete, default_draws
from ppl.ir.expr import Expr, cell, data, noise
from ppl.ir.frames import Frame, Rows
from ppl.ir.maths import ZERO, exp, select, total
from ppl.ir.schedule import Flow
from ppl.ir.tables import Random, rows_reading, where
from ppl.ir.walk import substitute
from ppl.problem import Problem
from ppl.questions.elements import elements_of
from ppl.results.posterior import Posterior
from ppl.results.variable import Step
from ppl.solving import Fit, solve
from ppl.syntax import tree

MOST_VALUES = 100  # of a discrete variable whose quantile is kept
Masks = dict[str, np.ndarray]  # of each variable's elements
FATES = {
    "held": ("held fixed", "it is not downstream, so it keeps its observed or posterior value"),
    "residual": ("recomputed with its noise held fixed", "it keeps (value - location) / scale"),
    "quantile": ("recomputed with its noise held fixed", "it keeps its quantile among its values"),
    "fresh": ("drawn afresh, with new noise", "its family has no noise that its value reveals"),
}


class _Loosened(Binder):
    """Some constants are read as cells, so that what depends on them shows."""

    def __init__(self, problem: Problem, loose: Masks) -> None:
        structure = problem.structure
        super().__init__(structure.outline, structure.order, problem.dataset, drawn=True)
        self.loose = dict(loose)

    def variable(self, name: str, asked: tree.Node | None) -> Stored:
        finished = name not in self.started or name in self.random
        stored = super().variable(name, asked)
        if finished and name in self.loose:
            stored.learn(np.flatnonzero(self.loose.pop(name)), np.nan)
        return stored


def _reached(actual: Binder, imagined: Binder, loose: Masks, problem: Problem) -> Masks:
    """The elements that the intervention sets or bears on."""
    for name, stored in actual.bound.variables.items():
        other = imagined.bound.variables.get(name)
        if other is not None and other.shape == stored.shape and name in actual.random:
            loose[name] = loose.get(name, False) | (np.abs(stored.known - other.known) > 0)
    loose = {name: mask for name, mask in loose.items() if mask.any()}
    try:
        bound = _Loosened(problem, loose).bind()
    except ModelError as error:
        message = "--what-if cannot change a value that sizes, ranges or `if` blocks depend on"
        hint = "write the choice as an expression, `a if c else b`; or simulate with --set"
        raise UsageError(message, error.span, hint=hint) from None
    stores = {name: s for name, s in bound.variables.items() if s.has_cells or name in loose}
    seeds = [stores[name].first + np.flatnonzero(mask) for name, mask in loose.items()]
    links = [
        dataclasses.replace(r.density, target=r.target) if r.draw is None else r.drawing
        for r in bound.randoms
    ]
    cells = bound.builder.cells
    reached = Flow([*bound.builder.definitions, *links], cells.size).downstream(cells.mask(seeds))
    return {name: reached[s.first : s.first + len(s.known)] for name, s in stores.items()}


def _masses(random: Random) -> list[tuple[float, Expr]]:
    values = np.arange(random.lower.low, random.upper.high + 1).tolist()
    return [
        (
            k,
            select(
                (random.lower <= k) & (random.upper >= k),
                exp(substitute(random.logp, {random.value: data(k)})),
                ZERO,
            ),
        )
        for k in values
    ]


def _fate(random: Random, bound: Bound) -> str:
    if random.location_scale:
        return "residual"
    few = random.discrete and random.upper.high - random.lower.low < MOST_VALUES
    # A density that reads its own value through a stored result cannot be tried at other values.
    cells, own = bound.builder.cells, bound.builder.cells.mask([random.target])
    stored = Flow(bound.builder.definitions, cells.size).downstream(own) & ~own
    for variable in (s for s in bound.variables.values() if s.has_cells):
        stored[variable.first : variable.first + len(variable.known)] = False
    opaque = random.width > 1 or rows_reading(random.density, stored).any()
    return "quantile" if few and not opaque else "fresh"


def _noise(random: Random, fate: str) -> Expr:
    """In the actual world."""
    x = random.value
    if fate == "residual":
        return (x - random.location_scale[0]) / random.location_scale[1]
    share = noise("uniform")
    return total(m * select(x > k, 1, select(x < k, 0, share)) for k, m in _masses(random))


def _outcome(random: Random, fate: str, kept: Expr) -> Expr:
    """In the imagined world."""
    if fate == "residual":
        return random.location_scale[0] + random.location_scale[1] * kept
    below, value = ZERO, random.lower
    for k, mass in _masses(random):
        value, below = select((below <= kept) & (mass > 0), k, value), below + mass
    return value


def _moved(cells: np.ndarray, source: Bound, to: Bound) -> np.ndarray:
    """The same elements' cells in another binding, or 0 where they have none."""
    moved = np.zeros(source.builder.cells.size, np.int64)
    for name, stored in source.variables.items():
        other = to.variables.get(name)
        if stored.has_cells and other is not None and other.shape == stored.shape:
            offsets = np.arange(len(stored.known))
            moved[stored.first + offsets] = other.first + offsets
    return moved[cells]


def _random_cells(bound: Bound) -> np.ndarray:
    return np.flatnonzero(bound.builder.cells.mask(random.target for random in bound.randoms))


def _actual_draws(fit: Fit, actual: Bound, settings: Settings) -> Draws:
    """Every random element of the actual world, observed ones included."""
    cells = _random_cells(actual)
    there = _moved(cells, actual, fit.bound)
    fit.bound.preset_known()
    most = default_draws(actual, dataclasses.replace(settings, chains=1), 3 * len(cells))
    if fit.answer.draws is None:
        assert fit.answer.sampler is not None
        draws = fit.answer.sampler(settings.chains * most)
    else:
        draws = fit.draws
    return Draws(cells[there > 0], complete(fit.bound, draws, [there[there > 0]], settings)[0])


def counterfactual(problem: Problem, changes: Mapping[str, Any], settings: Settings) -> Posterior:
    start = time.perf_counter()
    doings = options.statements(problem.structure.outline.names, None, changes, (), "--what-if")
    bare = problem.structure.without(tree.Observe, tree.Condition, tree.Factor)
    before = problem.having(structure=bare, drawn=True)
    after = before.having(structure=bare.plus(doings))
    actual, imagined, targets = before.bind(), after.bind(), Masks()
    for doing in doings:
        assert isinstance(doing, tree.Do)
        stored, offsets = elements_of(actual, doing.target)
        targets.setdefault(stored.name, np.zeros(len(stored.known), bool))[offsets] = True
    reached = _reached(actual, imagined, dict(targets), before)
    posterior = solve(problem, settings)
    fit, old, new = posterior.engine, actual.bound, imagined.bound
    assert isinstance(fit, Fit)
    draws = _actual_draws(fit, old, settings)

    changed = old.builder.cells.mask(
        old.variables[name].first + np.flatnonzero(mask)
        for name, mask in reached.items()
        if name in actual.random and old.variables[name].has_cells
    )
    held = draws.cells[~changed[draws.cells]]
    sources, inputs = [held], [_moved(held, old, new)]
    fates: dict[str, set[str]] = {fate: set() for fate in FATES}
    fates["held"].update(old.names_of(old.builder.cells.mask([held])))
    noises, kinds = np.zeros(len(changed), np.int64), np.full(len(changed), "fresh", object)
    for whole in old.randoms:
        for random in where(whole, changed[whole.target]):
            kinds[random.target] = fate = _fate(random, old)
            if fate != "fresh":
                frame = Frame(old.builder, Rows(random.count))
                noises[random.target] = frame.store(_noise(random, fate))
    randoms = []
    for whole in new.randoms:
        twins = _moved(whole.target, new, old)
        randoms += where(whole, ~changed[twins])
        for random in where(whole, changed[twins]):
            fate, own = _fate(random, new), twins[changed[twins]]
            fate = fate if (kinds[own] == fate).all() else "fresh"
            fates[fate].add(random.origin.name)
            if fate != "fresh":
                sources.append(noises[own])
                inputs.append(new.builder.cells.allocate(random.count))
                random = dataclasses.replace(random, draw=_outcome(random, fate, cell(inputs[-1])))
            randoms.append(random)
    new.randoms = randoms
    # Each stage has its own seed, so that no two share a stream of noise.
    first, second = (dataclasses.replace(settings, seed=settings.seed + k) for k in (1, 2))
    (values,) = complete(old, draws, [np.concatenate(sources)], first)

    asked = ", ".join(f"{name} = {value}" for name, value in changes.items())
    plan = [*posterior.plan, Step(tuple(targets), f"what if {asked}", "set after inference")]
    plan += [
        Step(tuple(n for n in old.variables if n in names), *FATES[fate])
        for fate, names in fates.items()
        if names
    ]
    sampled = posterior.method != "exact"
    answer = Answer(
        posterior.method if sampled else "direct",
        plan,
        Draws(np.concatenate(inputs), values),
        warnings=list(posterior.warnings),
        converged=posterior.converged,
        details={"what_if": asked},
        log_evidence=posterior.log_evidence,
        log_evidence_error=posterior.log_evidence_error,
        independent=posterior.independent or not sampled,
        approximate=posterior.approximate,
        effective_size=posterior.effective_size,
    )
    result = Fit(after, imagined, answer, second).posterior()
    result.seed, result.warnings = settings.seed, list(dict.fromkeys(result.warnings))
    compiling = posterior.seconds["compile"]
    result.seconds = {"compile": compiling, "infer": time.perf_counter() - start - compiling}
    return result
