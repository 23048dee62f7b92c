"""The Laplace approximation: the Gaussian with the posterior's mode and curvature."""

from __future__ import annotations

import math
from functools import partial

from ppl.bind.bound import Bound
from ppl.errors import UsageError
from ppl.inference.answer import Answer, Settings
from ppl.inference.approximate.gaussian_fit import (
    SmoothPosterior,
    in_better_coordinates,
    smooth_plan,
)
from ppl.inference.methods import Method
from ppl.plan import steps
from ppl.plan.description import steps_of
from ppl.plan.explanation import Planned
from ppl.plan.plan import Plan
from ppl.plan.steps import PlanStep

MAX_COORDINATES = 1000  # the Hessian is dense


def _steps(plan: Plan) -> list[PlanStep]:
    size = len(plan.coordinates)
    if size > MAX_COORDINATES:
        raise UsageError(
            f"laplace cannot serve this model: it has {size:,} continuous unknowns, "
            f"and a dense Hessian is kept to {MAX_COORDINATES:,}",
            hint="vi and auto can serve it",
        )
    return steps_of(plan, steps.LaplaceApproximation)


def explain(bound: Bound, settings: Settings) -> Planned:
    plan = smooth_plan(bound, Method.LAPLACE, settings.off)
    return Planned.of(plan, _steps(plan))


def run(bound: Bound, settings: Settings) -> Answer:
    fit = partial(_fit, settings=settings)
    return in_better_coordinates(fit, bound, Method.LAPLACE, settings.off)


def _fit(plan: Plan, settings: Settings) -> Answer:
    plan_steps = _steps(plan)  # first, since it may refuse the model
    posterior = SmoothPosterior(plan, settings)
    modes = posterior.modes()
    if not modes:
        raise UsageError(
            "laplace cannot serve this model: its density has no smooth peak",
            notes=[
                "the highest point found is on a kink, a constraint or a level ridge; "
                "or the density still rises there, as it does if the posterior is improper"
            ],
            hint="auto, smc and vi need no peak",
        )
    answer = posterior.answer(Method.LAPLACE, plan_steps, modes[0], modes)
    # Z = p(mode) |L| (2 pi)^(d / 2), less the share of the Gaussian that is impossible.
    constant = len(plan.coordinates) / 2 * math.log(2 * math.pi)
    log_share = math.log(answer.details.get("possible_share", 1))
    answer.details["log_mass"] = float(modes[0].log_mass + constant + log_share)
    return answer
