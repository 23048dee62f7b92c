"""Finding starts and modes: limited-memory BFGS (Nocedal & Wright 2006, section 7.2)."""

from __future__ import annotations

from math import inf, sqrt

from ppl.routines.abi import (
    Callee,
    ChainMemory,
    Doubles,
    at,
    call,
    routine,
)
from ppl.routines.vectors import add_multiple, copy, dot, log_density

MEMORY = 10
WORK_VECTORS = 4 + 2 * MEMORY  # and 2 * MEMORY numbers; the first vector is left holding variances


def update_diagonal(variances: Doubles, s: Doubles, y: Doubles, n: int) -> None:
    """The diagonal update of Gilbert & Lemarechal (1989), which copes with unlike scales."""
    a = c = 0.0
    b = dot(s, y, n)
    for k in range(n):
        a += variances[k] * y[k] * y[k]
        c += s[k] * s[k] / variances[k]
    for k in range(n):
        inverse = a / (b * variances[k]) * (1 - s[k] * s[k] / (c * variances[k])) + y[k] * y[k] / b
        if 1e-300 < inverse < 1e300:
            variances[k] = 1 / inverse


@routine
def climb(
    kernel: Callee,
    chain: ChainMemory,
    first: int,
    n: int,
    rounds: int,
    tolerance: float,
    goal: float,
    held: int,
    work: Doubles,
) -> float:
    """Ascend to the goal, or until the predicted gain is below the tolerance. Returns the log
    density reached. The coordinate `held` stays as it is; -1 holds none."""
    u, gradient = at(chain.state, first), at(chain.adjoint, first)
    variances, origin, slope, direction = work, at(work, n), at(work, 2 * n), at(work, 3 * n)
    history, numbers = at(work, 4 * n), at(work, WORK_VECTORS * n)
    value, stored, calm = log_density(kernel, chain, 0), 0, 0
    if held >= 0:
        gradient[held] = 0
    for k in range(n):
        variances[k] = 1 / (1 + abs(gradient[k]))
    for _ in range(rounds if value > -inf else 0):
        copy(origin, u, n)
        copy(slope, gradient, n)
        copy(direction, gradient, n)
        oldest = max(0, stored - MEMORY)
        for m in range(stored - 1, oldest - 1, -1):
            s = at(history, 2 * n * (m % MEMORY))
            numbers[MEMORY + m % MEMORY] = numbers[m % MEMORY] * dot(s, direction, n)
            add_multiple(direction, at(s, n), -numbers[MEMORY + m % MEMORY], n)
        for k in range(n):
            direction[k] *= variances[k]
        for m in range(oldest, stored):
            s = at(history, 2 * n * (m % MEMORY))
            back = numbers[m % MEMORY] * dot(at(s, n), direction, n)
            add_multiple(direction, s, numbers[MEMORY + m % MEMORY] - back, n)
        promise = dot(direction, slope, n)
        calm = calm + 1 if promise < tolerance else 0
        if calm > 2 or value > goal or not promise > 0:
            break
        step, found, shrunk = 1.0, -inf, False
        for _ in range(40):
            copy(u, origin, n)
            add_multiple(u, direction, step, n)
            found = log_density(kernel, chain, 0)
            if held >= 0:
                gradient[held] = 0
            if not (
                found >= value + 1e-4 * step * promise and abs(dot(gradient, direction, n)) < inf
            ):
                step, found, shrunk = step * 0.3, -inf, True
            elif shrunk or step > 1e6 or dot(gradient, direction, n) < 0.9 * promise:
                break
            else:
                step *= 4
        if found == -inf:
            copy(u, origin, n)
            break
        value, s = found, at(history, 2 * n * (stored % MEMORY))
        for k in range(n):
            origin[k], slope[k] = u[k] - origin[k], slope[k] - gradient[k]
        curve = dot(origin, slope, n)
        if curve > 1e-300:
            copy(s, origin, 2 * n)
            numbers[stored % MEMORY], stored = 1 / curve, stored + 1
            update_diagonal(variances, origin, slope, n)
    return value


@routine
def curvature(
    kernel: Callee, chain: ChainMemory, first: int, n: int, variances: Doubles, out: Doubles
) -> float:
    """Fill `out` with minus the Hessian, by differences of gradients, and then the gradient.

    Each difference is retaken until its step is a small part of that coordinate's own scale.
    """
    u, gradient = at(chain.state, first), at(chain.adjoint, first)
    value, slope = call(kernel, chain, 0), at(out, n * n)
    copy(slope, gradient, n)
    for i in range(n):
        origin, step, row = u[i], 0.01 * sqrt(variances[i]), at(out, i * n)
        for _ in range(8):
            u[i] = origin + max(step, 1e-13 * abs(origin))
            blocked = log_density(kernel, chain, 0) == -inf
            for k in range(n):
                row[k] = (slope[k] - gradient[k]) / (u[i] - origin) if not blocked else 0.0
            size = step * sqrt(abs(row[i]))
            if 1e-4 < size < 0.05:
                break
            step *= 0.01 if blocked else min(0.01 / size, 1e4)
        u[i] = origin
    return value


@routine
def draw_start(start: Callee, density: Callee, chain: ChainMemory, kind: int, tries: int) -> float:
    """Draw until the density is positive, from starts of this kind first and then of the other."""
    for attempt in range(tries):
        call(start, chain, 0)
        value = log_density(density, chain, 0)
        if value > -inf:
            return value
        if attempt >= 3:
            chain.state[kind] = attempt & 1
    return -inf
