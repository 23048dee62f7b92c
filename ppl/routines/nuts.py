"""The No-U-Turn sampler, with multinomial sampling along the trajectory (Betancourt 2017).

The metric is a change of coordinates, u = scale * (I + V diag(stretch) V') y, in which the
momentum is standard. With no V it is diagonal, and with a full V it is dense.
"""

from __future__ import annotations

from math import exp, inf, log1p, sqrt

from ppl.routines.abi import (
    ChainMemory,
    Doubles,
    Ints,
    at,
    call,
    doubles,
    random_standard_normal,
    random_standard_uniform,
    routine,
)
from ppl.routines.vectors import add_multiple, copy, dot

# Arguments of a step on the block of continuous coordinates. POINT holds the log density, whether
# the gradient is current, the coordinates and the gradient. METRIC holds scale, stretch and V.
KERNEL, FIRST, SIZE, POINT, ALONE, TUNING, WORK, METRIC, RANK, STATS = range(1, 11)
# The tuning array.
STEP, TARGET, DEEPEST, WALLED, ANCHOR = range(5)
ROUNDS, SHORTFALL, AVERAGE, LEAPS, DIVERGED, WALLS, USES, TUNING_SIZE = range(5, 13)
MAX_DEPTH = 12
WORK_VECTORS = 12 + 3 * (MAX_DEPTH + 1)
DIVERGENCE = 1000.0


def is_current(handle: Ints, chain: ChainMemory) -> bool:
    """Whether the remembered point still describes the state."""
    u, point = at(chain.state, handle[FIRST]), doubles(handle[POINT])
    same = handle[ALONE] != 0
    for k in range(handle[SIZE]):
        same &= u[k] == point[2 + k]
    return same


def transform(metric: Doubles, n: int, rank: int, x: Doubles, out: Doubles) -> None:
    """out = (I + V diag(stretch) V') x"""
    copy(out, x, n)
    for r in range(rank):
        direction = at(metric, 2 * n + r * n)
        add_multiple(out, direction, metric[n + r] * dot(direction, x, n), n)


def whiten(handle: Ints, gradient: Doubles, out: Doubles, scratch: Doubles) -> None:
    metric, n = doubles(handle[METRIC]), handle[SIZE]
    for k in range(n):
        scratch[k] = metric[k] * gradient[k]
    transform(metric, n, handle[RANK], scratch, out)


def leapfrog(
    handle: Ints, chain: ChainMemory, end: Doubles, step: float, scratch: Doubles
) -> float:
    """Advance one end of the trajectory: its position, momentum and whitened gradient."""
    n, metric = handle[SIZE], doubles(handle[METRIC])
    p, g, u = at(end, n), at(end, 2 * n), at(chain.state, handle[FIRST])
    add_multiple(p, g, step / 2, n)
    transform(metric, n, handle[RANK], p, scratch)
    for k in range(n):
        end[k] += step * metric[k] * scratch[k]
    copy(u, end, n)
    value = call(handle[KERNEL], chain, 0)
    whiten(handle, at(chain.adjoint, handle[FIRST]), g, scratch)
    add_multiple(p, g, step / 2, n)
    return value


def merge(left: Doubles, right: Doubles, n: int) -> bool:
    """Join two spans, each (sum of momenta, first, last). True if the result or a seam turns
    back."""
    a = b = c = d = e = f = 0.0
    for k in range(n):
        whole = left[k] + right[k]
        through, onward = left[k] + right[n + k], right[k] + left[2 * n + k]
        a += whole * left[n + k]
        b += whole * right[2 * n + k]
        c += through * left[n + k]
        d += through * right[n + k]
        e += onward * left[2 * n + k]
        f += onward * right[2 * n + k]
    add_multiple(left, right, 1.0, n)
    copy(at(left, 2 * n), at(right, 2 * n), n)
    return not min(a, b, c, d, e, f) > 0


def log_add(a: float, b: float) -> float:
    return max(a, b) + log1p(exp(-abs(a - b)))


def adapt(tuning: Doubles, accepted: float) -> None:
    """Dual averaging of the log step (Hoffman & Gelman 2014, section 3.2)."""
    tuning[ROUNDS] += 1
    t = tuning[ROUNDS]
    tuning[SHORTFALL] += (tuning[TARGET] - accepted - tuning[SHORTFALL]) / (t + 10)
    log_step = tuning[ANCHOR] - sqrt(t) / 0.1 * tuning[SHORTFALL]
    tuning[AVERAGE] += t**-0.75 * (log_step - tuning[AVERAGE])
    tuning[STEP] = exp(max(log_step, -60.0))


@routine
def nuts(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    n, rng, tuning = handle[SIZE], chain.rng, doubles(handle[TUNING])
    u, gradient = (
        at(chain.state, handle[FIRST]),
        at(chain.adjoint, handle[FIRST]),
    )
    point, ends = doubles(handle[POINT]), doubles(handle[WORK])
    scratch, candidate, tree, spans = (
        at(ends, 6 * n),
        at(ends, 7 * n),
        at(ends, 9 * n),
        at(ends, 12 * n),
    )
    if not (point[1] and is_current(handle, chain)):
        point[0], point[1] = call(handle[KERNEL], chain, 0), 1.0
        copy(at(point, 2), u, n)
        copy(at(point, 2 + n), gradient, n)
    for k in range(n):
        ends[k], ends[n + k] = u[k], random_standard_normal(rng)
    whiten(handle, at(point, 2 + n), at(ends, 2 * n), scratch)
    copy(at(ends, 3 * n), ends, 3 * n)
    copy(tree, at(ends, n), n)
    start = point[0] - 0.5 * dot(tree, tree, n)
    # A little jitter keeps the trajectory's length from resonating with the target's period.
    step = tuning[STEP] * (0.9 + 0.2 * random_standard_uniform(rng))
    weight, accepted, leaps, depth, diverged, stopped = 0.0, 0.0, 0, 0, False, False
    while not stopped and depth < tuning[DEEPEST]:
        side = int(random_standard_uniform(rng) < 0.5)
        end = at(ends, 3 * n * side)
        copy(at(tree, n), at(ends, 3 * n * (1 - side) + n), n)
        copy(at(tree, 2 * n), at(end, n), n)
        new_weight, best, height = -inf, -inf, 0
        for leaf in range(1 << depth):
            value = leapfrog(handle, chain, end, step if side else -step, scratch)
            gain = value - 0.5 * dot(at(end, n), at(end, n), n) - start
            leaps += 1
            if not -DIVERGENCE < gain < inf:
                # A wall ends the path and is no fault. Past one, the other terms may be NaN.
                past_wall = tuning[WALLED] > 0 and value != value and dot(end, end, n) < inf
                diverged, stopped = value != -inf and not past_wall, True
                tuning[WALLS] += not diverged
                break
            accepted += exp(min(gain, 0.0))
            new_weight = log_add(new_weight, gain) if leaf else gain
            if leaf == 0 or random_standard_uniform(rng) < exp(gain - new_weight):
                best = value
                copy(candidate, end, n)
                copy(at(candidate, n), gradient, n)
            for part in range(3):
                copy(at(spans, (3 * height + part) * n), at(end, n), n)
            carry = leaf
            while carry & 1 and not stopped:  # spans pair up like the bits of a counter
                stopped = merge(at(spans, 3 * (height - 1) * n), at(spans, 3 * height * n), n)
                height, carry = height - 1, carry >> 1
            height += 1
            if stopped:
                break
        if not stopped:
            if random_standard_uniform(rng) < exp(new_weight - weight):
                point[0] = best
                copy(at(point, 2), candidate, 2 * n)
            weight, stopped, depth = log_add(weight, new_weight), merge(tree, spans, n), depth + 1
    copy(u, at(point, 2), n)
    tuning[LEAPS] += leaps
    tuning[DIVERGED] += diverged
    tuning[USES] += 1
    stats = at(chain.state, handle[STATS])
    stats[0], stats[1], stats[2], stats[3], stats[4] = point[0], diverged, depth, leaps, step
    if adapting:
        copy(at(stats, 5), at(point, 2 + n), n)
        adapt(tuning, accepted / leaps)
    return 0.0
