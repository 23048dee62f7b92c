"""One panel of a density: its nodes, which one call of a kernel evaluates, and what they show.

The function takes a vector of NODES points. For each it gives the log density, then the density
f = exp(log - shift), and then f times each quantity. Those after the log are the integrands.
Last come the levels, which `panel_levels` watches.

A panel's nodes are spread evenly in x, or else in the log of the distance from an anchor, in which
a singular end and a long tail are both smooth. Such a panel stops where the doubles run out, and
what lies beyond is taken to be a power of the distance.
"""

from __future__ import annotations

from math import exp, inf, isfinite, log

from ppl.routines.abi import Doubles, at, inline, stack_doubles
from ppl.routines.functions import evaluate
from ppl.routines.lobatto import (
    EPSILON,
    LAST,
    NODES,
    Integral,
    apply_rule,
    hidden_peak,
    largest,
)
from ppl.routines.panel_levels import LevelWatch
from ppl.routines.quadrature import MIN_EXPONENT
from ppl.routines.structs import Struct, Structs

STRICT_ARITHMETIC = True

# After a weight for each node, the gradient reads the shift, and a coefficient for each integrand
# and each sharp level.
SHIFT, COEFFICIENTS = NODES, NODES + 1

MAX_SCALED_LOG = 200.0  # in size; it leaves room for a long tail times a large quantity
INSET = 4e-9  # of an end node, in gaps: it clears a step whose place has lost a few digits
POWER_STRIDE = 4  # nodes between those from which a power is read
UNSEEN_WIDTHS = 10.0  # what may lie where the density is not a number, beside the last that is

FAINT_LOG = 23.0  # this far below the top of its panel, a density is 1e-10 of it
# Beside an end, a smooth function changes over the first gap by 0.43 of what it does over the
# second. A power of the distance up to about 0.8 changes by more than this.
SINGULAR_RATIO = 0.6
SINGULAR_SHARE = 1e-3  # of the panel's error, for which that change must account

MIN_OPEN_SPAN = 2.0  # in log distance; the parts of a shorter panel would not show a power

NEITHER, AT_START, AT_STOP = range(3)


class Extent(Struct):
    """x = anchor + d, for d from start to stop."""

    anchor: float
    start: float
    stop: float
    is_logarithmic: bool
    open_end: int  # beyond which a power stands for the rest
    # The sharp points or bounds to either side, and whether it reaches them.
    left: int
    right: int
    meets_left: bool
    meets_right: bool


class Panel(Extent):
    integrals: Structs[Integral]  # one for each integrand, in units of exp(shift)
    log_hidden: float  # the mass of a peak that may lie between its nodes
    is_final: bool  # splitting can do it no good
    is_undefined: bool  # at some of its nodes
    runs_away: bool  # beyond its end
    is_suspect: bool  # a level shows that its nodes may have missed something
    is_crowded: bool  # a level has more waves than the nodes can follow
    zooms: int  # how often it, or what it was part of, was suspect of a peak or a dip
    # How to split it: at the zero of a level, by a pole at one end, or at two shares of the way.
    level: int
    zero: float
    singular_end: int
    first_cut: float
    second_cut: float


class PanelSampler(LevelWatch):
    """A density on one row of a call."""

    width: int  # the number of integrands
    stretches: Doubles  # dx / dt at the nodes that were last placed, for t from 0 to 1
    top: float  # the highest log density so far
    shift: float


@inline
def logs_of(sampler: PanelSampler) -> Doubles:
    return at(sampler.state, sampler.function.outputs)


@inline
def integrand(sampler: PanelSampler, number: int) -> Doubles:
    return at(logs_of(sampler), NODES * (number + 1))


@inline
def distance_at(extent: Extent, share: float) -> float:
    if extent.is_logarithmic:
        return extent.start * exp(share * log(extent.stop / extent.start))
    return extent.start + share * (extent.stop - extent.start)


@inline
def inset(extent: Extent, x: float, gap: float) -> float:
    """How far an end node keeps from a sharp point. `gap` is the distance to the next node."""
    return min(INSET * gap + 4 * EPSILON * max(abs(x), abs(extent.anchor)), gap / 2)


def place_nodes(sampler: PanelSampler, extent: Extent) -> None:
    xs, stretches, nodes = sampler.xs, sampler.stretches, sampler.rule.nodes
    anchor, start, stop = extent.anchor, extent.start, extent.stop
    if extent.is_logarithmic:
        span = log(stop / start)
        for k in range(NODES // 2):  # the nodes are symmetric
            ratio = exp(span * nodes[k])
            xs[k], xs[LAST - k] = anchor + start * ratio, anchor + stop / ratio
        for k in range(NODES):
            stretches[k] = span * (xs[k] - anchor)  # as it was rounded
    else:
        for k in range(NODES):
            xs[k] = start + (stop - start) * nodes[k]
        for k in range(NODES):
            stretches[k] = stop - start
    if extent.meets_left and extent.open_end != AT_START:
        xs[0] += inset(extent, xs[0], xs[1] - xs[0])
    if extent.meets_right and extent.open_end != AT_STOP:
        xs[LAST] -= inset(extent, xs[LAST], xs[LAST] - xs[LAST - 1])


def cut_short(extent: Extent, end: int, distance: float) -> None:
    """Move one end inwards, to where the density is smooth."""
    if end == AT_START:
        extent.start, extent.meets_left = distance, False
    else:
        extent.stop, extent.meets_right = distance, False
    if extent.open_end == end:
        extent.open_end = NEITHER


def sample(sampler: PanelSampler, extent: Extent) -> None:
    place_nodes(sampler, extent)
    sampler.state[sampler.function.weights + SHIFT] = sampler.shift
    evaluate(sampler.function, sampler.state, sampler.adjoint)


def drop_undefined(sampler: PanelSampler, extent: Extent) -> bool:
    """Give no density to the nodes at which a formula may well have overflowed: those far along a
    tail, or hard by a sharp point. Returns whether there were any."""
    logs = logs_of(sampler)
    has_dropped = False
    for k in range(NODES):
        is_at_edge = (k == 0 and extent.meets_left) or (k == LAST and extent.meets_right)
        if not logs[k] < inf and (extent.is_logarithmic or is_at_edge):
            has_dropped = True
            logs[k] = -inf
            for number in range(sampler.width):
                integrand(sampler, number)[k] = 0.0
    return has_dropped


def beside_undefined(sampler: PanelSampler, extent: Extent, values: Doubles) -> float:
    """What may have been lost with those nodes."""
    logs, lost = logs_of(sampler), 0.0
    for k in range(NODES):
        if logs[max(k - 1, 0)] == -inf or logs[min(k + 1, LAST)] == -inf:
            length = extent.stop - extent.start
            if extent.is_logarithmic:
                length = abs(sampler.xs[k] - extent.anchor)
            lost += abs(values[k]) * length
    return UNSEEN_WIDTHS * lost


@inline
def inward(end: int, steps: int) -> int:
    return steps if end == AT_START else LAST - steps


def power_beyond(
    sampler: PanelSampler, extent: Extent, values: Doubles, stride: int, weights: Doubles
) -> float:
    """If g = d f(d) falls as exp(-p s) in s = |log d|, then g / p lies beyond the open end.

    Returns p, as the node that is `stride` inwards shows it. The two weights, of that end and of
    that node, are the derivatives of g / p. It is homogeneous, so they also give its value.
    """
    end, inner = inward(extent.open_end, 0), inward(extent.open_end, stride)
    d_end = abs(sampler.xs[end] - extent.anchor)
    d_inner = abs(sampler.xs[inner] - extent.anchor)
    rise = d_inner * values[inner] / (d_end * values[end])
    power = log(rise) / abs(log(d_inner / d_end))
    through_power = 1 / (power * log(rise))
    weights[0] = d_end * (1 / power + through_power)
    weights[1] = -d_inner * through_power / rise
    return power


def add_remainder(sampler: PanelSampler, panel: Panel, values: Doubles, integral: Integral) -> None:
    end = inward(panel.open_end, 0)
    at_end = abs(sampler.xs[end] - panel.anchor) * values[end]
    if at_end == 0:
        return
    weights = stack_doubles(2)
    power = power_beyond(sampler, panel, values, POWER_STRIDE, weights)
    further_in = power_beyond(sampler, panel, values, 2 * POWER_STRIDE, weights)
    if MIN_EXPONENT < power < inf and further_in > MIN_EXPONENT:
        integral.value += at_end / power
        integral.size += abs(at_end / power)
        # A power that drifts, as under a factor log x, puts the remainder out by a share p' / p^2.
        nearer = sampler.xs[inward(panel.open_end, POWER_STRIDE)] - panel.anchor
        further = sampler.xs[inward(panel.open_end, 2 * POWER_STRIDE)] - panel.anchor
        drift = 2 * abs(power - further_in) / abs(log(further / nearer))
        integral.error += abs(at_end / power) * max(abs(1 - power / further_in), drift / power**2)
    else:
        integral.error += abs(at_end) / MIN_EXPONENT
        panel.runs_away |= power <= MIN_EXPONENT and further_in <= MIN_EXPONENT


def is_singular(sampler: PanelSampler, values: Doubles, end: int, error: float) -> bool:
    first, second, third = values[inward(end, 0)], values[inward(end, 1)], values[inward(end, 2)]
    if not abs(first - second) * sampler.stretches[0] / NODES**2 > SINGULAR_SHARE * error:
        return False
    return log(abs(first / second)) / log(abs(second / third)) > SINGULAR_RATIO


def choose_cuts(sampler: PanelSampler, panel: Panel, heights: Doubles) -> None:
    """Close in on a small part that holds all its mass; or else halve it."""
    for number in range(0 if panel.is_logarithmic else sampler.width):
        values, error = integrand(sampler, number), panel.integrals[number].error
        if panel.meets_left and is_singular(sampler, values, AT_START, error):
            panel.singular_end = AT_START
        elif panel.meets_right and is_singular(sampler, values, AT_STOP, error):
            panel.singular_end = AT_STOP
    faint = largest(heights) - FAINT_LOG
    first, last = 0, LAST
    while first < LAST and not heights[first] >= faint:
        first += 1
    while last > first and not heights[last] >= faint:
        last -= 1
    first, last = max(first - 1, 0), min(last + 1, LAST)
    nodes = sampler.rule.nodes
    if faint > -inf and nodes[last] - nodes[first] < 0.5:
        panel.first_cut, panel.second_cut = nodes[first], nodes[last]


def integrate_nodes(sampler: PanelSampler, panel: Panel) -> None:
    for number in range(sampler.width):
        values = integrand(sampler, number)
        apply_rule(sampler.rule, values, sampler.stretches, panel.integrals[number])


def sample_in_range(sampler: PanelSampler, panel: Panel) -> float:
    """Sample and integrate it, again if the shift must change. Returns its highest log density."""
    top = -inf
    for _ in range(2):
        sample(sampler, panel)
        integrate_nodes(sampler, panel)
        is_finite = isfinite(panel.integrals[0].size)
        panel.is_undefined = not is_finite and drop_undefined(sampler, panel)
        top = largest(logs_of(sampler))
        sampler.top = max(sampler.top, top)
        if not MAX_SCALED_LOG < abs(sampler.top - sampler.shift) < inf:
            break
        sampler.shift = sampler.top
    if panel.is_undefined:
        integrate_nodes(sampler, panel)
    return top


@inline
def rounding_share(extent: Extent) -> float:
    """Of its width, that x may be out by."""
    reach = abs(extent.anchor) + max(abs(extent.start), abs(extent.stop))
    return 4 * EPSILON * reach / (extent.stop - extent.start)


def measure(sampler: PanelSampler, panel: Panel, tolerance: float) -> None:
    """Fill in its integrals, and how to split it for their sake. It may change the shift."""
    top = sample_in_range(sampler, panel)
    heights = stack_doubles(NODES)  # of the density of t, but for a constant
    logs, nodes = logs_of(sampler), sampler.rule.nodes
    span = log(panel.stop / panel.start) if panel.is_logarithmic else 0.0
    for k in range(NODES):
        heights[k] = logs[k] + span * nodes[k]
    panel.log_hidden = hidden_peak(sampler.rule, heights)
    if panel.log_hidden > -inf:
        panel.log_hidden += log(sampler.stretches[0] / NODES)

    # The relative noise in its density, from the rounding of the log and of x.
    noise = 4 * (EPSILON * (abs(top) if top > -inf else 0.0) + rounding_share(panel))
    is_rough = is_above_noise = panel.log_hidden > -inf
    panel.runs_away = False
    for number in range(sampler.width):
        values, integral = integrand(sampler, number), panel.integrals[number]
        if panel.open_end != NEITHER:
            add_remainder(sampler, panel, values, integral)
        if panel.is_undefined:
            integral.error += beside_undefined(sampler, panel, values)
        is_rough |= integral.error > tolerance * integral.size
        is_above_noise |= integral.error > noise * integral.size
    panel.is_final = not (is_above_noise and can_split(panel))
    panel.singular_end = NEITHER
    panel.first_cut, panel.second_cut = 0.5, 1.0
    if is_rough:
        choose_cuts(sampler, panel, heights)


def can_split(extent: Extent) -> bool:
    if extent.open_end != NEITHER and abs(log(extent.stop / extent.start)) < MIN_OPEN_SPAN:
        return False
    return NODES * rounding_share(extent) <= 1
