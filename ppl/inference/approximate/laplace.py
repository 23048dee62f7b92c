"""The Laplace approximation: the Gaussian with the posterior's mode and curvature."""

from __future__ import annotations

import math

from ppl.bind.bound import Bound
from ppl.errors import UsageError
from ppl.inference.answer import Answer, Settings
from ppl.inference.approximate.gaussian_fit import (
    GaussianFit,
    Surface,
    in_better_coordinates,
    smooth_plan,
)
from ppl.plan import steps
from ppl.plan.description import steps_of
from ppl.plan.explanation import Planned
from ppl.plan.plan import Plan
from ppl.plan.steps import PlanStep

MAX_COORDINATES = 1000  # the Hessian is dense


def _steps(plan: Plan) -> list[PlanStep]:
    if (size := len(plan.coordinates)) > MAX_COORDINATES:
        raise UsageError(
            f"laplace cannot serve this model: it has {size:,} continuous unknowns, "
            f"and a dense Hessian is kept to {MAX_COORDINATES:,}",
            hint="vi and auto can serve it",
        )
    return steps_of(plan, steps.LaplaceApproximation)


def explain(bound: Bound, settings: Settings) -> Planned:
    plan = smooth_plan(bound, "laplace", settings.off)
    return Planned.of(plan, _steps(plan))


def run(bound: Bound, settings: Settings) -> Answer:
    return in_better_coordinates(lambda plan: _fit(plan, settings), bound, "laplace", settings.off)


def _fit(plan: Plan, settings: Settings) -> Answer:
    steps, surface = _steps(plan), Surface(plan, settings)
    if not (modes := surface.modes()):
        raise UsageError(
            "laplace cannot serve this model: its density has no smooth peak",
            notes=["the highest point found is on a kink, a wall or a level ridge, or is no top"],
            hint="auto, smc and vi need no peak",
        )
    answer = surface.answer("laplace", steps, GaussianFit(modes[0].centre, modes[0].factor), modes)
    constant = len(plan.coordinates) / 2 * math.log(2 * math.pi)
    log_share = math.log(answer.details.get("possible_share", 1))
    answer.details["log_mass"] = float(modes[0].log_mass + constant + log_share)
    return answer
