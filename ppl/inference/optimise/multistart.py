"""Optimising from many starts: the one loop, and the ways of choosing starts and of stopping."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from typing import TypeVar

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.initialise import Starter
from ppl.inference.mcmc.sampler import NO_CELLS, Sampler
from ppl.inference.optimise.modes import (
    MAX_DIMENSIONS,
    MAX_MODES,
    NEGLIGIBLE,
    Mode,
    Optimum,
    by_height,
    distinct_modes,
    heavy_modes,
    maximise_likelihood,
    mode_at,
    optimise,
)
from ppl.native.kernel import Kernel
from ppl.native.library import Chain

Start = TypeVar("Start")

FULL_ITERATIONS = 300  # of L-BFGS, to converge
ROUGH_ITERATIONS = 60  # to find the basin
FUNNEL_ITERATIONS = 8  # to reach the data, but not the neck of a funnel
RUNAWAY = 3.0  # e-folds by which a scale may shrink before a pole is suspected

# The first round of starts.
ROUND_WORK = 1e6
ROUND_WORK_WITH_SWITCHES = 3e7  # each setting of a switch may have a mode of its own
GRADIENTS_PER_START = 50  # typically
START_OVERHEAD = 20_000  # the work that Python's part in a start is worth
MIN_STARTS = 8
MAX_STARTS = 32
LIKELIHOOD_STARTS = 2  # one from the prior, and one from (-2, 2)
MAX_PUSH = 2.5  # of a start away from the known modes, in units of its distance from them

# A rugged density.
MIN_RUGGED_OPTIMA = 3
STARTS_PER_PLACE = 4  # any mixture has a few lesser modes, which starts reach again and again
FEW_DIMENSIONS = 3  # in which every search converges, so that heights tell optima apart
DISTINCT_HEIGHTS = 0.1
SCREENING_ROUNDS = 4
MAX_SCREENING_ROUNDS = 20  # these make about 2,600 searches
SCREENING_WORK = 5e8 / 8  # of a round, before it optimises
COORDINATE_WORK = 30  # of storing and sorting a start, for each coordinate
MIN_SCREENED = 32  # however costly, so that the highest are a choice
MAX_SCREENED = 4000
SCREENED_PER_START = 64
MIN_SCREENED_STARTS = 4
NEGLIGIBLE_HEIGHT = NEGLIGIBLE + 6  # an optimum this far down would need e^6 times the volume

# Further rounds, until no mode is likely to be missing.
IMPORTANT = 7.0  # a mode matters if it has e^-7 of the main one's mass
MIN_VISITS = 3  # to each mode that matters
REPEAT_WORK = 2e6  # for one gradient in each round
MIN_ROUNDS = 5
MAX_ROUNDS = 60


def multistart(
    starts: Iterable[Start],
    search: Callable[[Start], Optimum | None],
    is_done: Callable[[Start, list[Optimum]], bool] | None = None,
) -> list[Optimum]:
    """The optimum that `search` reaches from each start; it gives None for an impossible start.

    `is_done` is asked before each start, with the optima so far.
    """
    optima: list[Optimum] = []
    for start in starts:
        if is_done and is_done(start, optima):
            break
        optimum = search(start)
        if optimum is not None:
            optima.append(optimum)
    return optima


def _optimise_outside_funnels(sampler: Sampler, chain: Chain, iterations: int) -> Optimum:
    """In a funnel the density rises for ever as a scale shrinks; then a short search must do."""
    start = chain.state[sampler.coordinates]

    def has_run_away(optimum: Optimum, origin: np.ndarray) -> bool:
        return bool(abs(optimum.point - origin)[sampler.bounded].max(initial=0) > RUNAWAY)

    optimum = optimise(sampler.gradient, chain, sampler.first, sampler.size, iterations)
    if not has_run_away(optimum, start):
        return optimum
    chain.state[sampler.coordinates] = start
    short = optimise(sampler.gradient, chain, sampler.first, sampler.size, FUNNEL_ITERATIONS)
    if has_run_away(optimum, short.point):
        is_mode = sampler.size <= MAX_DIMENSIONS and mode_at(sampler, chain, optimum) is not None
        optimum = optimum if is_mode else short
    chain.state[sampler.coordinates] = optimum.point
    return optimum


def optima_by_chain(
    sampler: Sampler, starter: Starter, iterations: int, away_from: np.ndarray | None = None
) -> list[list[Optimum]]:
    """One round of starts: each chain's optima, highest first. Cheap densities get more starts.

    The first start is the chain's own state, unless the round is to look `away_from` a point.
    """
    start_work = GRADIENTS_PER_START * sampler.gradient.work
    budget = ROUND_WORK_WITH_SWITCHES if sampler.plan.has_switches else ROUND_WORK
    total = int(np.clip(budget / (start_work + START_OVERHEAD), MIN_STARTS, MAX_STARTS))
    count = math.ceil(total / len(sampler.chains))

    def optima_of(number: int) -> list[Optimum]:
        chain = sampler.chains[number]

        def from_a_draw(attempt: int) -> Optimum | None:
            if attempt == 0 and away_from is None:
                return _optimise_outside_funnels(sampler, chain, iterations)
            if starter.start(chain, number + attempt, search=False, in_tails=attempt > 0) == -inf:
                return None
            if away_from is not None and attempt % 3 != 0:  # modes in the prior's tails matter too
                offset = chain.state[sampler.coordinates] - away_from
                chain.state[sampler.coordinates] += chain.rng.uniform(0, MAX_PUSH) * offset
            return _optimise_outside_funnels(sampler, chain, iterations)

        optima = multistart(range(count), from_a_draw)
        if number < LIKELIHOOD_STARTS and starter.start(chain, number, search=False) > -inf:
            maximise_likelihood(sampler, chain)
            optima.append(_optimise_outside_funnels(sampler, chain, iterations))
        return by_height(optima)

    return sampler.each(optima_of, count * start_work)


def pooled(by_chain: Iterable[list[Optimum]]) -> list[Optimum]:
    return [optimum for optima in by_chain for optimum in optima]


def _count_heights(optima: Sequence[Optimum]) -> int:
    gaps = np.diff(np.sort([optimum.value for optimum in optima]))
    return 1 + int((gaps > DISTINCT_HEIGHTS).sum())


def is_rugged(sampler: Sampler, optima: Sequence[Optimum], modes: Sequence[Mode]) -> bool:
    """Whether a few searches have ended in so many places that there may well be more."""
    places = len(modes)
    if len(optima[0].point) <= FEW_DIMENSIONS:
        places = max(places, _count_heights(optima))
    if sampler.plan.has_switches and STARTS_PER_PLACE * places <= len(optima):
        return False
    return places >= MIN_RUGGED_OPTIMA


def _affordable_points(sampler: Sampler, starter: Starter, gradient: Kernel) -> float:
    point_work = gradient.work + starter.kernel.work + COORDINATE_WORK * sampler.size
    return SCREENING_WORK / point_work


def screened_optima(
    sampler: Sampler, starter: Starter, gradient: Kernel, density: Kernel
) -> list[Optimum]:
    """One round of rough searches. The best basin may be tiny, so they set out from the highest of
    very many points, which `density` ranks."""
    chain = sampler.chains[0]
    affordable = _affordable_points(sampler, starter, gradient)
    screened = int(np.clip(affordable, MIN_SCREENED, MAX_SCREENED))
    count = screened // SCREENED_PER_START + MIN_SCREENED_STARTS

    def from_point(point: np.ndarray) -> Optimum:
        chain.state[sampler.coordinates] = point
        return optimise(gradient, chain, sampler.first, sampler.size, ROUGH_ITERATIONS)

    points = starter.scattered(chain, screened, sampler.coordinates)
    values, _ = replay(density, chain, sampler.coordinates, points, NO_CELLS)
    order = np.argsort(-np.nan_to_num(values, nan=-inf), kind="stable")
    # Half are the highest points and half any, since a poor scale can hide a good period.
    return multistart([*points[order[:count]], *points[:count]], from_point)


def screening_without_chains(
    sampler: Sampler, starter: Starter, gradient: Kernel, optima: Sequence[Optimum]
) -> Iterator[list[Optimum]]:
    """Rounds for a method that has no probe chains to find what it misses. A costly density gets
    them only if it is rugged, and a cheap one then gets more."""
    is_cheap = _affordable_points(sampler, starter, gradient) >= MAX_SCREENED
    seems_rugged = _count_heights(optima) >= MIN_RUGGED_OPTIMA
    for done in range(MAX_SCREENING_ROUNDS):
        goes_on = any if done < SCREENING_ROUNDS else all
        if not goes_on([is_cheap, seems_rugged]):
            return
        reached = screened_optima(sampler, starter, gradient, gradient)
        converged = [
            x for x in reached if x.evaluations < ROUGH_ITERATIONS and -inf < x.value < inf
        ]
        seems_rugged |= _count_heights(converged) >= MIN_RUGGED_OPTIMA
        yield reached


def with_screened_modes(
    sampler: Sampler, rounds: Iterable[list[Optimum]], optima: list[Optimum], modes: list[Mode]
) -> list[Mode]:
    """The modes, with those that some rounds of screening reach. Adds to `optima`."""
    for reached in rounds:
        floor = max(optimum.value for optimum in (*optima, *reached)) - NEGLIGIBLE_HEIGHT
        high = [optimum for optimum in reached if floor < optimum.value < inf]
        optima += high
        modes = distinct_modes(sampler, high, heavy_modes(modes, 2 * NEGLIGIBLE))
    return modes


def search_rugged(
    sampler: Sampler, starter: Starter, optima: list[Optimum], modes: list[Mode]
) -> list[Mode]:
    """The modes of a rugged density, such as that of an unknown period. Adds to `optima`."""
    rounds = (
        screened_optima(sampler, starter, sampler.gradient, sampler.value)
        for _ in range(SCREENING_ROUNDS)
    )
    return with_screened_modes(sampler, rounds, optima, modes)


def search_until_complete(
    sampler: Sampler, starter: Starter, optima: list[Optimum], modes: list[Mode]
) -> tuple[list[Mode], bool]:
    """The modes after further rounds, and whether they seem to be all. Adds to `optima`.

    Each mode that matters must be reached a few times, since the share of searches that end at a
    mode reached only once estimates the chance of a new one (Good 1953).
    """
    max_rounds = int(np.clip(REPEAT_WORK / sampler.gradient.work, MIN_ROUNDS, MAX_ROUNDS))
    for done in range(max_rounds):
        if len(heavy_modes(modes)) > MAX_MODES:
            break
        important = heavy_modes(modes, IMPORTANT)
        points = np.array([optimum.point for optimum in optima])
        min_rounds = min(2 * (len(important) - 1), max_rounds // 2)  # two for each rival mode
        if done >= min_rounds and all(mode.holds(points).sum() >= MIN_VISITS for mode in important):
            return modes, True
        middle = np.mean([mode.centre for mode in important], 0)
        reached = pooled(optima_by_chain(sampler, starter, FULL_ITERATIONS, away_from=middle))
        optima += reached
        modes = distinct_modes(sampler, reached, modes)
    return modes, False
