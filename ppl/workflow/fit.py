"""From a problem to a Posterior, which can go back to the model with further questions."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Bound
from ppl.bind.call_options import checked_number, rewritten
from ppl.bind.operators import TESTS
from ppl.bind.problem import Problem, Structure
from ppl.bind.queries import Quantity, quantities, self_contained
from ppl.bind.reporting import queried
from ppl.data import Dataset
from ppl.diagnostics.psis import Loo
from ppl.errors import InferenceError, LimitError, UsageError
from ppl.inference import extremes
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.certificate import certified
from ppl.inference.generated_quantities import (
    checked_report,
    reported_draws,
    with_report,
    work_to_draw_back,
)
from ppl.inference.methods import method_named
from ppl.inference.normalisation import require_normalised, require_normalised_in_prior
from ppl.ir.arrays import Array
from ppl.native import jit
from ppl.plan.steps import sentences, simulated_observers
from ppl.results.engine import Effect, InputValues
from ppl.results.heavy_tails import tail_cautions
from ppl.results.posterior import Posterior
from ppl.results.record import Record, default_draws
from ppl.syntax import tree
from ppl.syntax.parser import parse_expression
from ppl.variables import Marginals, Variable
from ppl.workflow.asked_quantities import AskedQuantities, is_whole_variable
from ppl.workflow.initial_cells import initial_cells
from ppl.workflow.joint_draws import needs_new_draws, with_every_unknown
from ppl.workflow.prior_tails import confined_elements

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ppl.workflow.named_draws import NamedDraws


def solve(
    problem: Problem,
    settings: Settings,
    init: Dataset | None = None,
    kind: type[Posterior] = Posterior,
) -> Posterior:
    """Bind a problem and run a method on it. Its seconds are those of compiling and inferring."""
    start = time.perf_counter()
    method = method_named(settings.method)
    problem = problem.seeded(settings.seed)
    binder = problem.bind()
    if init is not None:
        settings = dataclasses.replace(settings, init=initial_cells(binder, init))
    binding = time.perf_counter() - start
    compiling_before = jit.seconds_compiling()
    bound = binder.bound.branch()
    try:
        answer = certified(method.run, bound, settings)
    except InferenceError:
        require_normalised_in_prior(binder.bound, settings)  # which may be the cause
        raise
    posterior = Fit(problem, binder, answer, settings, bound).posterior(kind)
    compiling = binding + jit.seconds_compiling() - compiling_before
    inferring = time.perf_counter() - start - compiling - answer.summary_seconds
    posterior.seconds = {"compile": compiling, "infer": inferring}
    return posterior


class Fit:
    """An answer with the model that it came from: the engine behind a Posterior.

    `bound` is the branch of the binder's model on which a method ran, if one did. Each question
    works on a branch of that, so no answer depends on earlier questions. The draws come first,
    since those of an exact answer may need cells of their own.
    """

    _unseen = 0  # exact draws that a question needed before the Posterior asked for any
    _joint: tuple[Draws | None, Draws | None] | None = None  # the method's draws, and those in full

    def __init__(
        self,
        problem: Problem,
        binder: Binder,
        answer: Answer,
        settings: Settings,
        bound: Bound | None = None,
    ) -> None:
        self.problem = problem
        self.binder = binder
        self.bound = bound or binder.bound
        self.answer = answer
        self.settings = dataclasses.replace(settings, progress=None)

    def posterior(self, kind: type[Posterior] = Posterior) -> Posterior:
        answer, bound = self.answer, self.bound
        source = self.problem.structure.source
        require_normalised(bound, answer, self.settings)
        if answer.reported is None and answer.draws is not None:
            answer.reported, answer.undefined = checked_report(bound, answer.draws, self.settings)
        faults = answer.undefined or self._rounding_faults()
        is_proper = all(random.draw is not None for random in bound.randoms)
        result = kind(
            method=answer.method,
            seed=self.settings.seed,
            interval=self.settings.interval,
            variables=[item.variable for item in bound.reported],
            draws=answer.reported,
            marginals=answer.marginals,
            sampler=self.sample if answer.sampler else None,
            independent=answer.independent,
            effective_size=answer.effective_size,
            approximate=answer.approximate or bool(bound.simulations),
            log_evidence=answer.log_evidence if is_proper else None,
            log_evidence_error=answer.log_evidence_error,
            plan=sentences([*simulated_observers(bound.simulations), *answer.plan]),
            warnings=[*bound.warnings, *answer.warnings, *faults],
            converged=answer.converged and not faults,
            details=answer.details,
            observed=bound.observed,
            sampler_stats=answer.sampler_stats,
            model_text=source.text,
            model_name=source.name,
            engine=self,
        )
        cautions = list(tail_cautions(result))
        if cautions:  # the priors may rule out the worst
            result.confined = confined_elements(bound, result)
            cautions = list(tail_cautions(result))
        result.warnings = [*result.warnings, *cautions]
        return result

    def _rounding_faults(self) -> list[str]:
        """Where overflow or rounding has spoilt reported values, or decided a comparison."""
        answer = self.answer
        settled = self.binder.evaluator.settled
        if answer.marginals is None and answer.draws is not None and answer.reported is not None:
            bound = self.bound.branch()
            compared = extremes.operand_cells(bound, settled)
            return extremes.reported_faults(
                bound, answer.draws, answer.reported, compared, self.settings
            )
        if settled and answer.sampler is not None:
            draws = answer.sampler(extremes.MAX_PROBED_DRAWS)
            bound = self.bound.branch()
            compared = extremes.operand_cells(bound, settled)
            return extremes.lost_to_rounding(bound, draws, compared, self.settings)
        return []

    def sample(self, count: int) -> dict[str, np.ndarray]:
        """Draws from an exact answer. Any that a question has used are the first to be shown."""
        answer = self.answer
        assert answer.sampler is not None
        if count != self._unseen or answer.reported is None:
            answer.draws = answer.sampler(count)
            answer.reported = reported_draws(self.bound, answer.draws, self.settings)
        self._unseen = 0
        return answer.reported

    @property
    def draws(self) -> Draws:
        """The method's draws, with those made for the report, so that all questions agree."""
        bound = self.bound
        if self.answer.draws is None:
            count = default_draws([item.variable for item in bound.reported])
            self.sample(count)
            self._unseen = count
        draws, reported = self.answer.draws, self.answer.reported
        assert draws is not None and reported is not None
        return with_report(bound, draws, reported, self.settings)

    @property
    def joint_draws(self) -> Draws | None:
        """Those with every other unknown too, if there is room."""
        if self._joint is None or self._joint[0] is not self.answer.draws:
            joint = with_every_unknown(self.bound, self.draws, self.settings)
            self._joint = (self.answer.draws, joint)
        return self._joint[1]

    def _quantities(self, texts: Sequence[str]) -> list[Quantity]:
        symbols = self.binder.symbols
        return self_contained(quantities(texts, "<expression>", symbols), symbols)

    def evaluate(self, texts: Sequence[str]) -> list[tuple[Variable, np.ndarray]]:
        """Any variables or expressions, each with its draws as (chain, draw, elements)."""
        draws = self.draws
        asked = AskedQuantities(self.binder.branch(self.bound), self._quantities(texts))
        if needs_new_draws(asked.binder.bound, draws, asked.cells):
            draws = self.joint_draws or draws
        return asked.at(draws, self.settings)

    def closed_forms(
        self, texts: Sequence[str], interval: float | None
    ) -> list[tuple[Variable, Marginals]]:
        """Of those quantities that have one, if the answer is exact."""
        if self.answer.marginals is None:
            return []
        asked = (x._replace(is_new=not is_whole_variable(x)) for x in self._quantities(texts))
        problems = (self.problem.asking([quantity]) for quantity in asked)
        return [found for problem in problems for found in self._solved_again(problem, interval)]

    def marginals_at(self, interval: float) -> Mapping[str, Marginals]:
        """The exact summaries of what is reported, with another interval."""
        return {x.name: exact for x, exact in self._solved_again(self.problem, interval)}

    def twin(self) -> Fit:
        answer = dataclasses.replace(self.answer)
        return Fit(self.problem, self.binder, answer, self.settings, self.bound)

    def has_observations(self) -> bool:
        return bool(self.bound.observations)

    def _solved_again(
        self, problem: Problem, interval: float | None
    ) -> list[tuple[Variable, Marginals]]:
        settings = Settings("exact", self.settings.seed, off=self.settings.off, interval=interval)
        try:
            result = solve(problem, settings)
        except (UsageError, LimitError):  # it has no closed form, or none within reach
            return []
        if not result.converged or not result.marginals:
            return []
        return [(variable, result.marginals[variable.name]) for variable in result.variables]

    def probability(self, predicate: str) -> float:
        """In closed form if the answer is exact and this has one too; else a share of the draws."""
        node = parse_expression(predicate)
        binder = self.binder.branch(self.bound)
        if isinstance(binder.evaluator.numeric(node, binder.top), Array):
            hint = "use any(...) or all(...)"
            raise UsageError("a probability needs one truth value", node.span, hint=hint)
        is_test = isinstance(node, tree.Binary | tree.Unary) and node.op in (*TESTS, "not")
        if not is_test and not np.isin(self.evaluate([predicate])[0][1], (0, 1)).all():
            hint = f"compare it with something, as in `{predicate.strip()} > 0`"
            raise UsageError("this is a number, not a test", node.span, hint=hint)
        if self.answer.marginals is not None:
            truth = tree.Unary(node.span, "not", tree.Unary(node.span, "not", node))
            asked = self.problem.asking([Quantity(f"P({predicate})", truth, is_new=True)])
            for _, exact in self._solved_again(asked, None):
                return float(exact.mean[0])
        return float((self.evaluate([predicate])[0][1] != 0).mean())

    @cached_property
    def scored(self) -> Fit:
        """The fit whose observations are scored: without the unknowns that it integrated by row."""
        answer = self.answer
        if answer.by_row is None or answer.draws is None:
            return self
        from ppl.inference.pointwise.integrated_rows import with_rows_integrated

        bound, draws = with_rows_integrated(self.bound, answer.draws, answer.by_row)
        answer = dataclasses.replace(answer, draws=draws, by_row=None)
        return Fit(self.problem, self.binder, answer, self.settings, bound)

    def work_to_draw_back(self) -> float:
        bound, draws = self.scored.bound, self.scored.answer.draws
        return 0.0 if draws is None else draws.count * work_to_draw_back(bound, draws)

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        from ppl.inference.pointwise.likelihood import pointwise

        return pointwise(self.scored.bound, self.scored.draws, self.settings)

    def refitted(self, loo: Loo) -> Loo:
        from ppl.workflow.compare.refitting import refitted

        return refitted(self.scored, loo)

    def leave_groups_out(self, by: str, only: str | None, efficiency: float, refit: bool) -> Loo:
        from ppl.workflow.compare.groups_left_out import leave_groups_out

        return leave_groups_out(self.scored, self.binder, by, only, efficiency, refit)

    def prior(self, n: int) -> Posterior:
        """Draws of what the fit reports and observes, from the model without its evidence."""
        from ppl.workflow.predict.axis_analysis import AxisAnalysis
        from ppl.workflow.predict.transformed_data import as_variable, declarations

        problem = self.problem
        span = tree.Span(problem.structure.source, 0, 0)
        names = [*(item.variable.name for item in self.bound.reported), *self.bound.observed]
        structure = problem.structure.without(tree.Observe, tree.Condition, tree.Factor)
        if any(entry.name is None for entry in structure.symbols.entries):  # as in `log(y) ~ ...`
            shapes = AxisAnalysis(self.binder)
            statements = rewritten(structure.statements, partial(as_variable, shapes))
            structure = Structure(structure.source, (*statements, *declarations(shapes)))
            names += [x for x in structure.symbols.defined if x not in self.binder.symbols.names]
        queries = tuple(tree.Name(span, name) for name in dict.fromkeys(names))
        settings = Settings(
            "rejection",
            self.settings.seed,
            chains=1,
            draws=checked_number("n", n),
            interval=self.settings.interval,
        )
        result = solve(problem.having(structure=structure, queries=queries, drawn=True), settings)
        result.group = "prior"
        result.replicated = self._recorded(result)
        return result

    def _recorded(self, drawn: Record) -> dict[str, tuple[Variable, np.ndarray]]:
        """The data that were drawn again. Those of `log(y) ~ ...` go by that name."""
        from ppl.workflow.predict.transformed_data import recorded_functions

        recorded = {name: pair for name, pair in self.bound.observed.items() if name in drawn}
        return recorded | recorded_functions(self.binder, drawn.variables)

    def _asking(self, asked: Sequence[Quantity], most_draws: int | None = None) -> Fit:
        """The same draws, to predict these quantities from. New ones need the model bound again."""
        from ppl.workflow.named_draws import placed

        problem = self.problem.asking(asked)
        draws, by_row = self.draws, self.answer.by_row
        draws = draws.at_most(most_draws or draws.count)
        is_new = any(quantity.is_new for quantity in asked)
        binder = problem.bind() if is_new else self.binder
        bound = dataclasses.replace((binder.bound if is_new else self.bound).branch(), reported=[])
        if is_new:
            draws, by_row = placed(bound, self._named(draws), self.settings)
        else:
            queried(binder.branch(bound), problem.queries)  # for its faults
        answer = dataclasses.replace(self.answer, draws=draws, reported={}, by_row=by_row)
        return Fit(problem, binder, answer, self.settings, bound)

    def effect(self, text: str, along: Any, by: Any, stat: Any) -> Effect:
        from ppl.workflow.effects import MAX_DRAWS, effect_of

        *_, quantity = self._quantities([text])
        quantity = quantity._replace(is_new=not is_whole_variable(quantity))
        fit = self._asking([quantity], MAX_DRAWS)
        fit.answer.converged = True  # so that a prediction fails only by its own faults
        predict = partial(fit.predict, seed=None, free=False)
        return effect_of(quantity.name, along, by, stat, fit.problem, fit.binder.branch(), predict)

    def by_element(self, by: str, outcome: Variable) -> InputValues:
        from ppl.workflow.input_values import by_element

        return by_element(self.binder.branch(), by, outcome)

    def _named(self, draws: Draws) -> NamedDraws:
        from ppl.workflow.named_draws import named

        return named(self.bound, draws, self.answer.by_row is not None)

    def contents(self, record: Record) -> dict[str, Any] | None:
        """What a file needs beside `record` to make this again, unless no call could."""
        from ppl.workflow.saved_fit import fit_contents

        call = self.problem.call
        if call is None:
            return None
        return fit_contents(call, self.binder, self.settings, self._named(self.draws), record)

    def predict(
        self, data: Any, seed: int | None, free: bool, query: Sequence[str] = ()
    ) -> Posterior:
        fit = self._asking(quantities(query, "query", self.binder.symbols)) if query else self
        return fit._predicted(data, seed, free)

    def replicates(self) -> tuple[Posterior, list[str]]:
        from ppl.workflow.predict.row_noise import row_noise

        afresh = row_noise(self.binder)
        return self._predicted(None, None, free=False, afresh=afresh), afresh

    def _predicted(
        self, data: Any, seed: int | None, free: bool, afresh: Sequence[str] = ()
    ) -> Posterior:
        from ppl.workflow.predict.prediction import predict

        seed = self.settings.seed if seed is None else checked_number("seed", seed)
        inputs = None if data is None else self.problem.reading(data)
        draws = self.draws
        problem, binder, answer = predict(
            self.problem, self.binder.branch(self.bound), draws, self.settings, inputs, free, afresh
        )
        fitted = self.answer
        answer.independent = fitted.independent or fitted.sampler is not None
        answer.approximate = fitted.approximate
        answer.effective_size = fitted.effective_size
        if not fitted.converged:
            answer.converged = False
            answer.warnings += fitted.warnings
        # The fit's own streams have already made the draws that are held.
        fresh_seed = int(np.random.default_rng([seed, self.settings.seed]).integers(2**63))
        settings = dataclasses.replace(self.settings, seed=fresh_seed)
        result = Fit(problem, binder, answer, settings).posterior()
        result.seed = seed
        result.group = "posterior_predictive"
        result.replicated = self._recorded(result) if data is None else {}
        return result

    def diagram(self) -> Figure | None:
        from ppl.workflow.diagram.plates import Diagram

        diagram = Diagram(self.problem.structure.symbols)
        return diagram.plot() if diagram.is_legible else None
