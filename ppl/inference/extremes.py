"""Values that draws cannot summarise, whichever method made them.

A draw may overflow. It may round onto a bound of its support, as most draws of Beta(5, 0.01) do:
that is harmless unless a result changes as such draws are moved a little way inside. And a function
of a count may grow so fast that its mean lies in values too rare to be drawn.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Draws, Settings
from ppl.inference.generated_quantities import complete
from ppl.ir.expr import Expr
from ppl.ir.schedule import Flow
from ppl.ir.statements import Origin, Table
from ppl.ir.walk import columns

PROBED_DRAWS = 1000
PROBED_VALUES = 2_000_000
MIN_GAP = 1e-300  # from a bound of zero; samplers clamp their draws a little below this
INWARD = (2.0**8, 2.0**16)  # the range of a move, in gaps
MATERIAL = 0.01  # the mean change that matters, in standard deviations
NEGLIGIBLE = 1e-7  # a change that never does, relative to 1 + |mean|
LARGEST_SHARE = 0.005  # of the draws; they must not hold most of the spread
WORST_SHAPE = 0.7  # of a Pareto tail; past it, a mean of draws converges too slowly to be of use
LEVEL_SHAPE = 0.3  # below it, the largest draws have stopped growing
SHORTEST_TAIL = 40  # draws
PROBING = 17  # the purpose of this module's random stream
Groups = Mapping[str, np.ndarray]  # cells, or their draws, by the name that a message gives them


def reported_faults(
    bound: Bound, draws: Draws, reported: Groups, compared: Groups, settings: Settings
) -> list[str]:
    """Why the draws of what is reported are no answer. See `operand_cells` for `compared`."""
    cells, values = {}, {}
    for item in bound.reported:
        name = item.variable.name
        unknown = np.isnan(bound.variables[name].known[item.variable.elements])
        cells[name] = item.cells[unknown]
        values[name] = reported[name] if unknown.all() else reported[name][..., unknown]
    operands = {**compared, **operand_cells(bound, _parameters_of_predictions(bound, draws))}
    return faults(bound, draws, cells, values, operands, settings)


def _parameters_of_predictions(bound: Bound, draws: Draws) -> list[tuple[str, Expr]]:
    """Of those that reports rest on. Their own noise would hide a change, so these stand in."""
    space = bound.builder.cells
    drawn = space.mask([draws.cells, *(r.target for block, _ in draws.redraws for r in block)])
    fresh = [r for r in bound.randoms if r.draw is not None and not drawn[r.target].any()]
    if not fresh:
        return []
    flow = Flow([*bound.builder.definitions, *(r.drawing for r in fresh)], space.size)
    needed = flow.upstream(space.mask([bound.reported_cells]))[0]
    return [
        (random.origin.name, parameter)
        for random in fresh
        if needed[random.target].any()
        for parameter in random.location_scale or random.moments[:1]
        if not parameter.is_data
    ]


def faults(
    bound: Bound, draws: Draws, cells: Groups, values: Groups, compared: Groups, settings: Settings
) -> list[str]:
    """Of any groups of cells, given with their values."""
    joined = {name: np.r_[own, cells.get(name, own[:0])] for name, own in compared.items()}
    return list(not_finite(values)) or [
        *lost_to_rounding(bound, draws, {**cells, **joined}, settings),
        *_ruled_by_rare_counts(bound, cells, values),
    ]


def not_finite(reported: Groups) -> Iterator[str]:
    for name, values in reported.items():
        ends = [values.min(initial=0), values.max(initial=0)]
        if not np.isfinite(ends).all():
            fault = "not a number" if np.isnan(ends).any() else "infinite"
            yield f"`{name}` is {fault} in some draws"


def operand_cells(bound: Bound, operands: Sequence[tuple[str, Expr]]) -> Groups:
    """Cells for named expressions, such as the operands of comparisons that intervals settled.

    Intervals know only doubles: to them logit(p) > 50 is false, as no double p is that near to 1.
    """
    found: dict[str, list[np.ndarray]] = {}
    for text, operand in dict.fromkeys(operands):
        count = max((len(column.value) for column in columns([operand])), default=1)
        target = bound.builder.cells.allocate(count)
        bound.builder.definitions.append(Table(count, operand, Origin(text), target))
        found.setdefault(text, []).append(target)
    return {text: np.concatenate(parts) for text, parts in found.items()}


def _open_ends(bound: Bound, wanted: np.ndarray) -> np.ndarray:
    """Each wanted cell's lower and upper bound, where it has one that it never truly takes."""
    ends = np.full((2, len(wanted)), np.nan)
    for random in bound.randoms:
        if random.lower.low < random.value.low:
            ends[0, random.target] = random.lower.low
        if random.value.high < random.upper.high:
            ends[1, random.target] = random.upper.high
    return ends[:, wanted]


def _moved_inward(values: np.ndarray, ends: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """By unequal amounts, so that ties are broken too."""
    for end, sign in zip(ends, (1, -1)):
        gap = np.maximum(4 * np.spacing(np.abs(end)), MIN_GAP)
        rounded = sign * (values - end) <= gap
        if rounded.any():
            values = np.where(
                rounded, end + sign * gap * rng.uniform(*INWARD, values.shape), values
            )
    return values


def lost_to_rounding(bound: Bound, draws: Draws, groups: Groups, settings: Settings) -> list[str]:
    """The computed values that depend on how near to its bound a rounded draw really is."""
    space, definitions = bound.builder.cells, bound.builder.definitions
    random = space.mask(r.target for r in bound.randoms)
    groups = {name: cells[~random[cells]] for name, cells in groups.items()}
    wanted, total = space.mask(groups.values()), math.prod(draws.values.shape[:2])
    if not wanted.any() or total < 2:  # a point estimate may lie on a bound
        return []
    read = Flow(definitions, space.size).upstream(wanted)[0] & random
    inputs, ends = np.flatnonzero(read), _open_ends(bound, read)
    bounded = np.isfinite(ends).any(0)
    if not bounded.any():
        return []
    count = np.clip(PROBED_VALUES // (len(inputs) + wanted.sum()), 10, PROBED_DRAWS)
    some = draws.every(max(1, total // int(count)))
    rng = np.random.default_rng(settings.streams(PROBING, 1)[0])
    (values,) = complete(bound, some, [inputs[bounded]], settings)
    if _moved_inward(values, ends[:, bounded], rng) is values:
        return []
    (values,) = complete(bound, some, [inputs], settings)
    before, after = (
        complete(bound, Draws(inputs, held), list(groups.values()), settings)
        for held in (values, _moved_inward(values, ends, rng))
    )
    return [
        f"`{name}` depends on draws that are too near to a bound to be told from it"
        for name, old, new in zip(groups, before, after)
        if _differ(old, new)
    ]


def _differ(old: np.ndarray, new: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        same = (old == new) | (np.isnan(old) & np.isnan(new))
        change = np.where(same, 0, np.abs(new - old)).mean((0, 1))
        allowed = MATERIAL * old.std((0, 1)) + NEGLIGIBLE * (1 + np.abs(old.mean((0, 1))))
    return not ((change == 0) | (change < allowed)).all()


def _ruled_by_rare_counts(bound: Bound, cells: Groups, values: Groups) -> Iterator[str]:
    space = bound.builder.cells
    counts = space.mask(r.target for r in bound.randoms if r.discrete and r.upper.high == np.inf)
    if not counts.any():
        return
    computed = Flow(bound.builder.definitions, space.size).downstream(counts) & ~counts
    for name, own in cells.items():
        if any(map(_is_top_heavy, (values[name][..., k] for k in np.flatnonzero(computed[own])))):
            yield f"the mean of `{name}` rests on values that are too rare to be drawn"


def _is_top_heavy(draws: np.ndarray) -> bool:
    """Draws at the median do not count, so that a rare event of ordinary size passes."""
    spread = np.abs(draws - np.median(draws))
    spread = np.sort(spread[spread > 0])
    largest = int(LARGEST_SHARE * len(spread))
    if largest > 0 and spread[-largest:].sum() > spread.sum() / 2:
        return True
    tail = spread[::-1][: int(min(len(spread) / 5, 3 * math.sqrt(len(spread))))]
    if len(tail) < SHORTEST_TAIL:
        return False
    # A step up to a rare level is steep too, but its top is flat.
    return _pareto_shape(tail) > WORST_SHAPE and _pareto_shape(tail[: len(tail) // 4]) > LEVEL_SHAPE


def _pareto_shape(descending: np.ndarray) -> float:
    """k, if the value of rank r is proportional to r^-k; from k = 1 there is no mean.

    A line is fitted to the logs (the QQ estimator), since ties mislead a fit by likelihood.
    """
    ranks = np.arange(len(descending)) + 0.5
    return -float(np.polyfit(np.log(ranks), np.log(descending), 1)[0])
