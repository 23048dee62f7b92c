"""The chance that a diffusion has, or has not, left the interval from 0 to 1 by a time t.

It starts at w, has unit noise, and has a drift that is Normal(v, sd). Early on, both tails are sums
over mirror images of the start; later, the upper tail is a sum over eigenfunctions. The smaller
tail is always summed directly, so that each keeps its digits.
"""

from __future__ import annotations

from math import exp, expm1, inf, log, log1p, nan, pi, sin, sqrt

from ppl.routines.abi import routine
from ppl.routines.log_probabilities import log_add
from ppl.routines.special import log_ndtr

STRICT_ARITHMETIC = True

LATE = 0.2  # from this time on the eigenfunctions serve, and before it the images; both need few
NEGLIGIBLE = 37.0  # a term this far below the first, in logs, does not change a double
MAX_TIME = 1e100  # past this only the slowest decay counts, and a square might overflow

# The trapezoid rule for a mean over the drift, in sds of the drift. Its error falls exponentially
# in 1 / step^2, and in the distance to the nearest pole over the step; these leave under 1e-12.
MAX_STEP = 0.7
STEPS_TO_POLE = 6.0
REACH = 8.5


def log_image(shift: float, low: float, high: float, t: float, v: float, sd: float) -> float:
    """log E[exp(drift * shift) P(low < X < high)], for X ~ Normal(drift * t, sqrt(t)).

    The factor tilts the normal drift, whose mean becomes v + sd^2 shift.
    """
    mean = (v + sd * sd * shift) * t
    spread = sqrt(t * (1 + sd * sd * t))
    a = (low - mean) / spread
    b = (high - mean) / spread
    if a + b > 0:  # the lower tail keeps its digits
        a, b = -b, -a
    log_mass = log_ndtr(b)
    if a > -inf and log_mass > -inf:
        log_mass += log(-expm1(log_ndtr(a) - log_mass))
    return shift * (v + sd * sd * shift / 2) + log_mass


def log_arrived(distance: float, t: float, w: float, v: float, sd: float) -> float:
    """The integral up to t of one image's term in the density of leaving at 0."""
    direct = log_image(distance - w, -inf, -distance, t, v, sd)
    return log_add(direct, log_image(-distance - w, distance, inf, t, v, sd))


def log_early_exit(t: float, w: float, v: float, sd: float) -> float:
    """log P(it has left at 0 by t), by images of alternating sign."""
    first = log_arrived(w, t, w, v, sd)
    if first == -inf:
        return first
    total = 1.0
    for distance, sign in ((2 - w, -1.0), (2 + w, 1.0), (4 - w, -1.0)):
        if (distance * distance - w * w) / (2 * t) < NEGLIGIBLE:
            total += sign * exp(min(log_arrived(distance, t, w, v, sd) - first, NEGLIGIBLE))
    return first + log(total) if total > 0 else -inf


def log_early_survival(t: float, w: float, v: float, sd: float) -> float:
    """The mass between the boundaries: from sources at 2k + w, less sinks at 2k - w."""
    first = log_image(0.0, -w, 1 - w, t, v, sd)
    if first == -inf:
        return first
    total = 0.0
    for k in range(-2, 3):
        for sign in (1.0, -1.0):
            image = 2 * k + sign * w
            total += sign * exp(log_image(image - w, -image, 1 - image, t, v, sd) - first)
    return first + log(total) if total > 0 else -inf


def mean_reciprocal(mean: float, sd: float, pole: float) -> float:
    """E[1 / (drift^2 + pole^2)], for a normal drift."""
    if sd == 0:
        return 1 / (mean * mean + pole * pole)
    step = min(MAX_STEP, pole / sd / STEPS_TO_POLE)
    nodes = int(REACH / step)
    total = 0.0
    for node in range(-nodes, nodes + 1):
        z = node * step
        drift = mean + sd * z
        total += exp(-z * z / 2) / (drift * drift + pole * pole)
    return total * step / sqrt(2 * pi)


def log_late_exit(t: float, w: float, rest: float, v: float, sd: float) -> float:
    """log P(it leaves at 0, after t), where `rest` is 1 - w. For a given drift v, that is

    exp(-v w - v^2 t / 2) * sum of 2 k pi sin(k pi w) exp(-k^2 pi^2 t / 2) / (v^2 + k^2 pi^2).
    """
    widening = 1 + sd * sd * t
    tilted_mean = (v - sd * sd * w) / widening
    tilted_sd = sd / sqrt(widening)
    total = 0.0
    k = 1
    while (k * k - 1) * pi * pi * t / 2 < NEGLIGIBLE:
        sine = sin(k * pi * w) if w < rest else sin(k * pi * rest) * (2 * (k % 2) - 1)
        decay = exp(-(k * k - 1) * pi * pi * t / 2)
        total += 2 * k * pi * sine * decay * mean_reciprocal(tilted_mean, tilted_sd, k * pi)
        k += 1
    tilt = (sd * sd * w * w - 2 * v * w - v * v * t) / (2 * widening) - log(widening) / 2
    return tilt - pi * pi * t / 2 + log(total) if total > 0 else -inf


@routine
def log_wiener_tail(t: float, w: float, v: float, sd: float, upper: float) -> float:
    """log P(T > t) if `upper`, and else log P(T <= t)."""
    if not (t == t and 0 < w < 1 and abs(v) < inf and abs(sd) < inf):
        return nan
    if t <= 0:
        return 0.0 if upper else -inf
    if t > MAX_TIME:
        above = -pi * pi * t / 2
    elif t >= LATE:
        above = log_add(log_late_exit(t, w, 1 - w, v, sd), log_late_exit(t, 1 - w, w, -v, sd))
    else:
        below = log_add(log_early_exit(t, w, v, sd), log_early_exit(t, 1 - w, -v, sd))
        if below < -log(2.0):
            return log1p(-exp(below)) if upper else below
        above = log_early_survival(t, w, v, sd)
    return above if upper else log1p(-exp(above))
