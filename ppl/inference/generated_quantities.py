"""From draws of some cells to draws of any: derived values, predictions, and what was
eliminated."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.guards import guards_of_cells
from ppl.errors import InferenceError, LimitError
from ppl.inference.answer import Draws, Settings
from ppl.inference.threads import each, slices
from ppl.inference.zero_density import invalid_draws
from ppl.ir.expr import fault
from ppl.ir.frames import AFTERWARDS
from ppl.ir.schedule import Block, Flow, mark, schedule, statements_of, supporting
from ppl.ir.statements import Random, Statement, merge_randoms, where
from ppl.native.kernel import Kernel
from ppl.native.library import BoundStep, Chain, Handle, native
from ppl.passes.joint import MANY_TABLES, fewer, fewer_definitions
from ppl.routines import drivers
from ppl.variables import Variable

USUAL_BYTES = 200_000_000  # of stored draws; by default more are thinned
MAX_BYTES = 4_000_000_000
INDEPENDENT_DRAWS = 2500
COMPLETING = 1  # the purpose of this module's random streams


def replay(
    kernel: Handle,
    chain: Chain,
    inputs: np.ndarray,
    values: np.ndarray,
    outputs: np.ndarray,
    adjoints: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of values, set the input cells and run the kernel: its results, and the
    outputs."""
    results, kept = np.empty(len(values)), np.empty((len(values), len(outputs)))
    job = drivers.Replay(
        kernel=kernel,
        input_cells=inputs,
        input_count=len(inputs),
        inputs=values,
        output_cells=outputs,
        output_count=len(outputs),
        outputs=kept,
        of_adjoints=adjoints,
        results=results,
    )
    native(drivers.replay)(job, chain, len(values))
    return results, kept


def recorder(cells: np.ndarray, draws: np.ndarray) -> BoundStep[drivers.Recorder]:
    """A step that copies the cells to the next row of `draws`."""
    return BoundStep(drivers.record, drivers.Recorder(cells=cells, count=len(cells), draws=draws))


def improper(random: Random) -> InferenceError:
    message = f"`{random.origin.name}` has an improper prior, which cannot be simulated"
    hint = f"give it a proper prior, or fix it with --do {random.origin.name}=VALUE"
    return InferenceError(message, random.origin.span, hint=hint)


def completing(bound: Bound, draws: Draws, wanted: np.ndarray) -> list[Block]:
    """What finds the wanted cells, once the drawn ones are set."""
    cells = bound.builder.cells
    settled = cells.mask(
        [draws.cells, *(r.target for randoms, _ in draws.redraws for r in randoms)]
    )
    randoms = merge_randoms(bound.randoms) if len(bound.randoms) > MANY_TABLES else bound.randoms
    fresh = [part for random in randoms for part in where(random, ~settled[random.target])]
    definitions = fewer_definitions(bound.builder.definitions)
    statements = [*definitions, *(random.drawing for random in fresh if random.draw is not None)]
    needed, kept = Flow(statements, cells.size).upstream(cells.mask([wanted]))
    for random in fresh:
        if random.draw is None and needed[random.target].any():
            raise improper(random)
    redraws: list[Statement] = []
    for block, redraw in reversed(draws.redraws):  # a later one may read an earlier one
        if any(needed[random.target].any() for random in block):
            redraws[:0] = redraw
            needed = Flow(definitions, cells.size).upstream(
                mark(needed, (r for s in redraw for r in s.reads))
            )[0]
    return [*supporting(definitions, redraws, cells.size), *redraws, *schedule(kept, cells.size)]


def complete(
    bound: Bound,
    draws: Draws,
    groups: Sequence[np.ndarray],
    settings: Settings,
    kinds: Sequence[type] = (),
) -> list[np.ndarray]:
    """Draws of each group of cells, shaped (chain, draw, cells)."""
    return complete_and_check(bound, draws, groups, settings, kinds)[0]


def complete_and_check(
    bound: Bound,
    draws: Draws,
    groups: Sequence[np.ndarray],
    settings: Settings,
    kinds: Sequence[type] = (),
) -> tuple[list[np.ndarray], list[str]]:
    """Those draws, and a message for each check that failed on the way to them."""
    chains, count, _ = draws.values.shape
    kinds = kinds or [np.float64] * len(groups)
    require_room(chains * count * sum(len(g) * np.dtype(k).itemsize for g, k in zip(groups, kinds)))
    column = np.full(bound.builder.cells.size, -1, np.int32)
    column[draws.cells] = np.arange(len(draws.cells))
    results: list[np.ndarray] = [
        draws.values[..., column[group]].astype(kind, copy=False)
        if (column[group] >= 0).all()
        else np.empty((chains, count, len(group)), kind)
        for group, kind in zip(groups, kinds)
    ]
    missing = [
        (group, result) for group, result in zip(groups, results) if (column[group] < 0).any()
    ]
    if not missing:
        return results, []
    wanted = np.concatenate([group for group, _ in missing])
    kernel, state = Kernel(_guarded(bound, draws, wanted)), bound.builder.cells.state()
    ends, streams = (
        np.cumsum([len(group) for group, _ in missing]),
        settings.streams(COMPLETING, chains),
    )
    workers = [Chain(state, stream) for stream in streams]
    work = kernel.work + len(wanted)
    for first, last in slices(count, chains * work, max(1, 2_000_000 // len(wanted))):

        def fill(number: int, rows: slice = slice(first, last)) -> None:
            kept = replay(kernel, workers[number], draws.cells, draws.values[number, rows], wanted)[
                1
            ]
            with np.errstate(invalid="ignore"):
                for (group, result), end in zip(missing, ends):
                    result[number, rows] = kept[:, end - len(group) : end]

        each(fill, chains, work * (last - first), settings.threads)
    return results, invalid_draws(bound, [worker.state for worker in workers])


def _guarded(bound: Bound, draws: Draws, wanted: np.ndarray) -> list[Block]:
    """What finds the wanted cells, and then the guards on which it relies."""
    cells = bound.builder.cells
    blocks = completing(bound, draws, wanted)
    guards = guards_of_cells(bound, cells.mask(s.writes for s in statements_of(blocks)))
    if not guards:
        return blocks
    needed = mark(cells.mask([wanted]), (read for guard in guards for read in guard.reads))
    # Drawing a label back tries its invalid values too, and those must not count.
    apart = [g.having(fault(g.expr.args[0], g.expr.value + AFTERWARDS)) for g in guards]
    return [*completing(bound, draws, np.flatnonzero(needed)), *fewer(apart)]


def require_room(size: int) -> None:
    if size > MAX_BYTES:
        message = (
            f"the draws would take {size / 1e9:,.1f} GB, past the limit of {MAX_BYTES / 1e9:.0f} GB"
        )
        raise LimitError(message, hint="ask for fewer draws, or name what you need with `query`")


def storage_type(variable: Variable) -> type:
    """Labels and flags are stored as small integers."""
    small = (
        variable.values is not None
        and variable.values.start >= -128
        and variable.values.stop <= 128
    )
    return np.int8 if small else np.float64


def bytes_per_draw(bound: Bound) -> int:
    return sum(
        len(item.cells) * np.dtype(storage_type(item.variable)).itemsize for item in bound.reported
    )


def default_draws(bound: Bound, settings: Settings, cells: int) -> int:
    """How many independent draws each chain takes, when a draw also stores this many cells."""
    size = settings.chains * (bytes_per_draw(bound) + 8 * cells)
    count = settings.draws or max(1, min(INDEPENDENT_DRAWS, USUAL_BYTES // max(size, 1)))
    require_room(count * size)
    return count


def reported_draws(bound: Bound, draws: Draws, settings: Settings) -> dict[str, np.ndarray]:
    return checked_report(bound, draws, settings)[0]


def checked_report(
    bound: Bound, draws: Draws, settings: Settings
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The draws of what is reported, and a message for each check that leaves some undefined."""
    kinds = [storage_type(item.variable) for item in bound.reported]
    groups = [item.cells for item in bound.reported]
    found, faults = complete_and_check(bound, draws, groups, settings, kinds)
    return {item.variable.name: values for item, values in zip(bound.reported, found)}, faults
