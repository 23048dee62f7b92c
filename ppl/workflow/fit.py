"""From a problem to a Posterior, which can go back to the model with further questions."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.call_options import checked_number
from ppl.bind.initial_values import started, starting_numbers
from ppl.bind.problem import Problem
from ppl.data import Dataset
from ppl.errors import DataError, InferenceError, UsageError, counted
from ppl.inference import extremes
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.certificate import certified
from ppl.inference.generated_quantities import checked_report, complete_and_check, reported_draws
from ppl.inference.methods import method_named
from ppl.ir.arrays import Array
from ppl.ir.statements import Origin
from ppl.native import jit
from ppl.plan.steps import sentences
from ppl.results.heavy_tails import tail_cautions
from ppl.results.posterior import Posterior
from ppl.results.record import default_draws
from ppl.syntax import tree
from ppl.syntax.parser import parse_expression

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TESTS = ("<", "<=", ">", ">=", "==", "!=", "and", "or", "not")


def solve(
    problem: Problem,
    settings: Settings,
    init: Dataset | None = None,
    kind: type[Posterior] = Posterior,
) -> Posterior:
    start = time.perf_counter()
    method, binder = method_named(settings.method), problem.bind()
    if init is not None:
        settings = dataclasses.replace(settings, init=_initial_values(binder, init))
    begun, compiled = time.perf_counter(), jit.seconds_compiling()
    fit = Fit(problem, binder, certified(method.run, binder.bound, settings), settings)
    posterior, end = fit.posterior(kind), time.perf_counter()
    compiling = jit.seconds_compiling() - compiled
    inferring = end - begun - compiling - fit.answer.summary_seconds
    posterior.seconds = {"compile": begun - start + compiling, "infer": inferring}
    return posterior


class Fit:
    """An answer with the model that it came from: the engine behind a Posterior."""

    def __init__(
        self, problem: Problem, binder: Binder, answer: Answer, settings: Settings
    ) -> None:
        self.problem, self.binder, self.answer = problem, binder, answer
        self.bound, self.settings = binder.bound, dataclasses.replace(settings, progress=None)
        self._unseen = 0  # exact draws that a question needed before the Posterior asked for any

    def posterior(self, kind: type[Posterior] = Posterior) -> Posterior:
        answer, bound, source = self.answer, self.bound, self.problem.structure.source
        if answer.reported is None and answer.draws is not None:
            answer.reported, answer.undefined = checked_report(bound, answer.draws, self.settings)
        faults = answer.undefined or self._extremes()
        result = kind(
            method=answer.method,
            seed=self.settings.seed,
            variables=[item.variable for item in bound.reported],
            draws=answer.reported,
            marginals=answer.marginals,
            sampler=self._sample if answer.sampler else None,
            independent=answer.independent,
            effective_size=answer.effective_size,
            approximate=answer.approximate,
            log_evidence=None
            if any(r.draw is None for r in bound.randoms)
            else answer.log_evidence,
            log_evidence_error=answer.log_evidence_error,
            plan=sentences(answer.plan),
            warnings=[
                *bound.warnings,
                *answer.warnings,
                *faults,
            ],
            converged=answer.converged and not faults,
            details=answer.details,
            observed=bound.observed,
            sampler_stats=answer.sampler_stats,
            model_text=source.text,
            model_name=source.name,
            engine=self,
        )
        result.warnings = [*result.warnings, *tail_cautions(result)]
        return result

    def _extremes(self) -> list[str]:
        answer, bound = self.answer, self.bound
        compared = extremes.operand_cells(bound, self.binder.evaluator.settled)
        if answer.marginals is None and answer.draws is not None and answer.reported is not None:
            return extremes.reported_faults(
                bound, answer.draws, answer.reported, compared, self.settings
            )
        if compared and answer.sampler is not None:
            draws = answer.sampler(extremes.PROBED_DRAWS)
            return extremes.lost_to_rounding(bound, draws, compared, self.settings)
        return []

    def _sample(self, count: int) -> dict[str, np.ndarray]:
        assert self.answer.sampler is not None
        if count != self._unseen or self.answer.reported is None:
            self.answer.draws = self.answer.sampler(count)
            self.answer.reported = reported_draws(self.bound, self.answer.draws, self.settings)
        self._unseen = 0
        return self.answer.reported

    @property
    def draws(self) -> Draws:
        """The method's draws, with the reported random cells added, so that all questions agree."""
        if self.answer.draws is None:
            count = default_draws([item.variable for item in self.bound.reported])
            self._sample(count)
            self._unseen = count
        draws, reported, bound = self.answer.draws, self.answer.reported, self.bound
        assert draws is not None and reported is not None
        extra = bound.builder.cells.mask(random.target for random in bound.randoms)
        extra[draws.cells] = False
        parts = [
            (item.cells[own], reported[item.variable.name][..., own])
            for item in bound.reported
            if (own := extra[item.cells]).any()
        ]
        cells = np.concatenate([draws.cells, *(cells for cells, _ in parts)])
        held = bound.builder.cells.mask([cells])
        redraws = [
            item
            for item in draws.redraws
            if not all(held[random.target].all() for random in item[0])
        ]
        return Draws(
            cells, np.concatenate([draws.values, *(values for _, values in parts)], 2), redraws
        )

    def evaluate(self, expression: str) -> np.ndarray:
        binder, node = self.binder, parse_expression(expression)
        binder.builder.origin = Origin(expression, node.span)
        earlier = len(binder.evaluator.settled)
        value = binder.evaluator.numeric(node, binder.top)
        frame, flat = value.flat() if isinstance(value, Array) else (binder.top.frame, value)
        cells, shape = frame.store(flat), value.fixed_shape() if isinstance(value, Array) else ()
        self.bound.use(frame.rows, cells)
        self.bound.preset_known()
        draws = self.draws
        (values,), faults = complete_and_check(self.bound, draws, [cells], self.settings)
        if faults:
            hint = "guard it with `if` or `and`, as in `x > 0 and log(x) > 1`"
            raise InferenceError("this has no value in some draws", node.span, faults, hint)
        compared = extremes.operand_cells(self.bound, binder.evaluator.settled[earlier:])
        if faults := extremes.faults(
            self.bound, draws, {expression: cells}, {expression: values}, compared, self.settings
        ):
            hint = "narrow the priors, or give the prior on the log or logit scale"
            raise InferenceError("the draws cannot answer this", node.span, faults, hint)
        return values.reshape(*values.shape[:2], *shape)

    def probability(self, predicate: str) -> float:
        node = parse_expression(predicate)
        if isinstance(self.binder.evaluator.numeric(node, self.binder.top), Array):
            raise UsageError(
                "a probability needs one truth value", node.span, hint="use any(...) or all(...)"
            )
        is_test = isinstance(node, tree.Binary | tree.Unary) and node.op in _TESTS
        if not is_test and not np.isin(self.evaluate(predicate), (0, 1)).all():
            hint = f"compare it with something, as in `{predicate.strip()} > 0`"
            raise UsageError("this is a number, not a test", node.span, hint=hint)
        if self.answer.marginals is not None:
            name = tree.Name(node.span, f"P({predicate})")
            truth = tree.Assign(
                node.span, name, tree.Unary(node.span, "not", tree.Unary(node.span, "not", node))
            )
            asked = self.problem.having(
                structure=self.problem.structure.plus([truth]), queries=(name,)
            )
            try:
                exact = solve(asked, dataclasses.replace(self.settings, method="exact"))
                if exact.converged:
                    return float(exact.mean(name.name))
            except UsageError:
                pass  # it has no closed form, so count draws
        return float((self.evaluate(predicate) != 0).mean())

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        from ppl.inference.pointwise.likelihood import pointwise

        return pointwise(self.bound, self.draws, self.settings)

    def prior(self, n: int) -> Posterior:
        problem, span = self.problem, tree.Span(self.problem.structure.source, 0, 0)
        names = [*(item.variable.name for item in self.bound.reported), *self.bound.observed]
        queries = tuple(tree.Name(span, name) for name in dict.fromkeys(names))
        structure = problem.structure.without(tree.Observe, tree.Condition, tree.Factor)
        settings = Settings("rejection", self.settings.seed, chains=1, draws=checked_number("n", n))
        return solve(problem.having(structure=structure, queries=queries, drawn=True), settings)

    def predict(self, data: Any, seed: int | None, free: bool) -> Posterior:
        from ppl.workflow.predict.prediction import predict

        seed = self.settings.seed if seed is None else checked_number("seed", seed)
        inputs = None if data is None else self.problem.reading(data)
        problem, binder, answer = predict(
            self.problem, self.binder, self.draws, self.settings, inputs, free
        )
        fit = self.answer
        answer.independent = fit.independent or fit.sampler is not None
        answer.approximate, answer.effective_size = fit.approximate, fit.effective_size
        answer.converged &= fit.converged
        answer.warnings += [] if fit.converged else fit.warnings
        # The fit's own streams have already made the draws that are held.
        fresh = int(np.random.default_rng([seed, self.settings.seed]).integers(2**63))
        result = Fit(
            problem, binder, answer, dataclasses.replace(self.settings, seed=fresh)
        ).posterior()
        result.seed = seed
        return result

    def diagram(self) -> Figure | None:
        from ppl.workflow.diagram.plates import Diagram

        diagram = Diagram(self.problem.structure.symbols)
        return diagram.plot() if diagram.is_legible else None


def _initial_values(binder: Binder, init: Dataset) -> tuple[np.ndarray, np.ndarray]:
    bound, cells, values = binder.bound, [np.empty(0, np.int64)], [np.empty(0)]
    latent = bound.builder.cells.mask(random.target for random in bound.randoms)
    for stored, found in started(binder, init):
        name, given = stored.name, starting_numbers(binder, stored, found)
        if len(given) != len(stored.known):
            raise DataError(
                f"`{name}` has {counted(len(stored.known), 'element')}, "
                f"but {counted(len(given), 'initial value')}"
            )
        offsets = np.flatnonzero(
            ~np.isnan(given) & latent[stored.first : stored.first + len(given)]
        )
        for random in (random for random in bound.randoms if random.origin.name == name):
            own = given[np.intersect1d(random.target - stored.first, offsets)]
            low, high = random.lower.low, random.upper.high
            if len(outside := own[(own < low) | (own > high)]):
                raise DataError(
                    f"the initial value {outside[0]:g} of `{name}` ({found.origin}) is impossible",
                    random.origin.span,
                    hint=f"give a value between {low:g} and {high:g}",
                )
        cells.append(stored.first + offsets)
        values.append(given[offsets])
    return np.concatenate(cells), np.concatenate(values)
