"""The model as written, against which every rewrite is checked at run time.

If q is the posterior of x, then log p(x, y) - log q(x) = log p(y) at every x. So a method draws a
few x from its own q and evaluates p here: with nothing inlined, summed up or eliminated.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import Error, InferenceError, UsageError
from ppl.inference.answer import Answer, Settings
from ppl.inference.unsolved_states import with_solvers_tried
from ppl.ir.interpreter import interpret
from ppl.ir.schedule import Block, Recurrence
from ppl.ir.statements import RoutineCall, is_drawing
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, native
from ppl.passes.joint import Joint
from ppl.plan import steps
from ppl.plan.steps import PlanStep

CERTIFYING = 6  # the purpose of the certificates' random streams
TOLERANCE = 0.01  # in log density; a mean that is off by 1% of its sd leaves a gap of about this
ROUNDINGS = 30  # how many times the effect of the last bit a right answer may be off by
MAX_INTERPRETED_STEPS = 200  # of a recurrence; a longer one is done sooner by compiling it
PERTURBATIONS = 2  # of the last bits, to measure rounding


class Uncertified(Exception):
    """A planner rule gave a density that the model as written does not have."""

    def __init__(self, rule: str, cells: np.ndarray, gap: float) -> None:
        super().__init__(rule)
        self.rule = rule
        self.cells = cells  # that the rule dealt with
        self.gap = gap  # in log density

    def step(self, bound: Bound) -> PlanStep:
        """For the plan of the method that was taken next."""
        names = bound.names_of(bound.builder.cells.mask([self.cells]))
        return steps.SolvedWithoutRule(names, self.rule, describe(self.gap))


def describe(gap: float) -> str:
    amount = f" by {abs(gap):.2g} in log density" if math.isfinite(gap) else ""
    return f"failed its check against the model as written{amount}"


def certified(run: Callable[[Bound, Settings], Answer], bound: Bound, settings: Settings) -> Answer:
    """Run a method; and again without each rule that fails its certificate, saying so."""
    try:
        return with_solvers_tried(bound, run(bound, settings), settings, partial(_attempt, run))
    except Uncertified as failure:
        if failure.rule in settings.off:
            message = f"the compiled density {describe(failure.gap)}"
            hint = "rescale or centre the data, if they have many digits; else report this as a bug"
            raise InferenceError(message, hint=hint) from None
        try:
            answer = certified(run, bound, replace(settings, off=settings.off | {failure.rule}))
        except UsageError:
            message = f"the rule `{failure.rule}` {describe(failure.gap)}"
            note = f"{settings.method} cannot serve this model without it"
            raise InferenceError(message, notes=[note], hint="auto can") from None
        answer.plan.append(failure.step(bound))
        return answer


def _attempt(
    run: Callable[[Bound, Settings], Answer], bound: Bound, settings: Settings
) -> Answer | None:
    try:
        return run(bound, settings)
    except (Error, Uncertified):
        return None


def run_call(call: RoutineCall, chain: Chain, backward: bool = False) -> float:
    """Run a routine on each row of its arguments, without compiling a kernel around it."""
    routine = call.backward if backward else call.forward
    assert routine is not None
    run = native(routine)
    return sum(run(chain.state, chain.adjoint, chain.stream, row) for row in call.arguments)


class InterpretedProgram:
    """Blocks that are run only a few times: by the interpreter, but for draws and long loops."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.parts = [Kernel([block]) if _needs_a_kernel(block) else block for block in blocks]

    def __call__(self, chain: Chain) -> float:
        total = 0.0
        for part in self.parts:
            if isinstance(part, Kernel):
                total += part(chain)
            elif isinstance(part, RoutineCall):
                total += run_call(part, chain)
            else:
                total += interpret([part], chain.state)
        return total


def _needs_a_kernel(block: Block) -> bool:
    if not isinstance(block, Recurrence):
        return is_drawing(block)
    return len(block.turns if block.fronts is None else block.fronts) > MAX_INTERPRETED_STEPS


def change_last_bits(chain: Chain, cells: np.ndarray) -> None:
    chain.state[cells] *= 1 + np.finfo(float).eps * chain.rng.choice([-2, -1, 1, 2], len(cells))


class AsWritten(InterpretedProgram):
    """The log density of a joint, at the values that a chain's cells hold."""

    def __init__(self, joint: Joint) -> None:
        super().__init__(joint.program(joint.terms))
        continuous = [random for random in joint.randoms if not random.discrete]
        self.continuous = np.flatnonzero(joint.mask(continuous))

    def allows(self, gap: float, chain: Chain) -> bool:
        """Whether a gap in log density is within the tolerance, plus what rounding accounts for."""
        if abs(gap) <= TOLERANCE:
            return True
        allowed = TOLERANCE + ROUNDINGS * self.rounding(chain)
        return allowed == math.inf or abs(gap) <= allowed

    def rounding(self, chain: Chain, cells: np.ndarray | None = None) -> float:
        """How far the log density moves when the last bits of the continuous values do.

        It is infinite at a state that can be checked no further: one whose neighbours have no
        density, or whose density is finite although a value has overflowed and lost all its bits.
        """
        cells = self.continuous if cells is None else cells
        values = chain.state[cells]
        unperturbed = self(chain)
        changes = []
        for _ in range(PERTURBATIONS):
            change_last_bits(chain, cells)
            changes.append(abs(self(chain) - unperturbed))
            chain.state[cells] = values
        if math.isfinite(unperturbed) and (np.isnan(changes).any() or np.isinf(values).any()):
            return math.inf
        return max(changes)
