"""Checks with no Monte Carlo error: compiled densities, gradients and Jacobians at given states."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from scipy.special import logsumexp

from ppl.bind.bound import Bound
from ppl.distributions.transforms import Transform
from ppl.inference.answer import Settings
from ppl.inference.mcmc.sampler import Sampler
from ppl.ir.statements import Random
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.plan.planner import plan_chain
from ppl.plan.pruning import prune

from .case import Case
from .evaluator import Element, States, combinations
from .laws import Rng
from .reference import crossed, gaussian_integrals

STEP = 1e-6


def bind(case: Case) -> Bound:
    return case.model.problem(case.data, query=case.queries).bind().bound.branch()


def cells_of(bound: Bound, elements: Collection[Element]) -> np.ndarray:
    def cell(name: str, *indices: int) -> int:
        stored = bound.variables[name]
        return stored.first + np.ravel_multi_index(
            [k - 1 for k in indices] or [0], stored.shape or 1
        )

    return np.array([cell(*element) for element in elements], np.int64)


def _differs(found: float, expected: float, tolerance: float) -> bool:
    return not (
        found == expected or abs(found - expected) <= tolerance * (1 + abs(expected)) < math.inf
    )


def _slope_differs(found: float, below: float, here: float, above: float) -> bool:
    """At a kink, any slope between the two one-sided ones is right."""
    low, high = sorted([(here - below) / STEP, (above - here) / STEP])
    slack = 1e-5 * (1 + abs(low) + abs(here) / 100)
    return math.isfinite(low + high) and not low - slack <= found <= high + slack


def joint_faults(case: Case, count: int = 12) -> Iterator[str]:
    """The whole log density, and its slope from each prior draw towards the next."""
    prior, bound = case.prior, bind(case)
    elements = list(prior.laws)
    smooth = np.array([not law.discrete for law in prior.laws.values()])
    points = np.array([prior.states[element][:count] for element in elements]).T
    towards = (np.roll(points, 1, 0) - points) * smooth
    near = np.concatenate([points - STEP * towards, points, points + STEP * towards])
    expected = case.evaluate(3 * count, dict(zip(elements, near.T))).log_density().reshape(3, -1)
    cells = cells_of(bound, elements)
    joint, _ = prune(bound, also=bound.builder.cells.mask([cells]))
    kernel = Kernel(joint.program(joint.terms), joint.cells.mask([cells[smooth]]))
    chain = Chain(joint.cells.state(), np.random.SeedSequence(0))
    for point, direction, (below, here, above) in zip(points, towards, expected.T):
        chain.state[cells] = point
        found, at = kernel(chain), dict(zip(elements, point.tolist()))
        if not abs(here) < 500 and not found > -400:
            continue  # SciPy takes the log of a probability that has underflowed
        if _differs(found, here, 1e-7):
            yield f"the log density is {found}, not {here}, at {at}"
        elif _slope_differs(
            slope := chain.adjoint[cells[smooth]] @ direction[smooth], below, here, above
        ):
            yield f"the slope is {slope}, not {(above - below) / (2 * STEP)}, at {at}"


def _free_cells(transform: Transform) -> np.ndarray:
    """The elements that the density is with respect to."""
    random, order = transform.random, math.isqrt(transform.random.width)
    groups = random.target.reshape(-1, random.width)
    if random.geometry in ("covariance", "correlation"):
        return groups[:, np.tri(order, k=-(random.geometry == "correlation"), dtype=bool).ravel()]
    return groups[:, :-1] if random.geometry == "simplex" else groups


def _jacobian_faults(sampler: Sampler) -> Iterator[str]:
    chain, transforms = sampler.chains[0], sampler.plan.block
    if not sampler.size or any(transform.random.geometry == "circle" for transform in transforms):
        return
    free, columns = np.concatenate([_free_cells(transform).ravel() for transform in transforms]), []
    here = chain.state[sampler.coordinates]
    for change in STEP * np.eye(sampler.size):
        ends = []
        for point in (here - change, here + change):
            chain.state[sampler.coordinates] = point
            sampler.constrain(chain)
            ends.append(chain.state[free])
        columns.append((ends[1] - ends[0]) / (2 * STEP))
    chain.state[sampler.coordinates] = here
    found, expected = sampler.constrain(chain), np.linalg.slogdet(columns)[1]
    if _differs(found, expected, 1e-3):
        yield f"the log Jacobian is {found}, not {expected}"


def _gradient_faults(sampler: Sampler, rng: Rng) -> Iterator[str]:
    chain, direction = sampler.chains[0], rng.standard_normal(sampler.size)
    here, values = chain.state[sampler.coordinates], []
    for sign in (-1, 1, 0):
        chain.state[sampler.coordinates] = here + sign * STEP * direction
        values.append(sampler.gradient(chain))
    slope = chain.adjoint[sampler.coordinates] @ direction
    if _slope_differs(slope, values[0], values[2], values[1]):
        yield f"the planned slope is {slope}, not {(values[1] - values[0]) / (2 * STEP)}"


def planned_faults(case: Case, state: States, rng: Rng, off: Collection[str] = ()) -> Iterator[str]:
    """The density that NUTS would sample, against the oracle's with the same unknowns removed."""
    bound, laws = bind(case), case.prior.laws
    plan, cells = plan_chain(bound, "auto", off), cells_of(bound, laws)
    if not plan.collapsed:
        return

    def among(randoms: Sequence[Random]) -> list[Element]:
        return list(np.array([*laws, None], object)[:-1][plan.full.mask(randoms)[cells]])

    summed, integrated = (
        among(p.randoms) if p else [] for p in (plan.marginalised, plan.integrated)
    )
    pruned, sites = set(among(plan.predicted)), case.evaluate(1, state).priors
    without = frozenset(element for site in sites if pruned.issuperset(site) for element in site)
    for element in sorted(pruned - without):  # the last elements, or the gaps, of a vector
        (summed if laws[element].discrete else integrated).append(element)
    switches = combinations({e: laws[e] for e in summed}, 20_000 // (1 + len(integrated)) ** 2)
    if switches is None:
        return

    def log_density(points: States) -> np.ndarray:
        """The points are offsets from the state: far from it, differences lose their digits."""
        states, m, n = crossed(switches, {e: state[e] + x for e, x in points.items()})
        rest = {element: np.repeat(x, m * n) for element, x in state.items()}
        return case.evaluate(m * n, rest | states).log_density(without).reshape(m, n)

    if not integrated:
        expected = logsumexp(log_density({}))
    elif whole := gaussian_integrals(log_density, integrated, rng):
        expected = logsumexp(whole[0])
    else:
        yield f"{integrated} are integrated out, but are not Gaussian"
        return
    sampler = Sampler(plan, Settings(chains=1))
    chain = sampler.chains[0]
    chain.state[cells] = [state[element][0] for element in laws]
    jacobian = sampler.unconstrain(chain)
    if _differs(found := sampler.density(chain) - jacobian, expected, 1e-6):
        yield f"the planned log density is {found}, not {expected}, at {state}"
    if sampler.size:
        yield from _gradient_faults(sampler, rng)
        yield from _jacobian_faults(sampler)
