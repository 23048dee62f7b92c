"""From draws of some cells to draws of any: derived values, predictions, eliminated variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.guards import guards_of_cells
from ppl.errors import LimitError
from ppl.inference.answer import Draws, Settings
from ppl.inference.prior_draws import ancestry
from ppl.inference.threads import each, slices
from ppl.inference.zero_density import invalid_draws
from ppl.ir.checks import AFTERWARDS
from ppl.ir.cost import work_of
from ppl.ir.expr import fault
from ppl.ir.schedule import Block, Flow, mark, statements_of, supporting
from ppl.ir.statements import Statement, Table, rows_reading
from ppl.ir.walk import nodes
from ppl.native.kernel import Kernel
from ppl.native.library import BoundStep, Chain, native
from ppl.passes.stable_shares import with_stable_shares
from ppl.passes.table_fusion import merge_if_many, merge_many_definitions
from ppl.routines import drivers
from ppl.routines.abi import Callee
from ppl.variables import Variable

USUAL_BYTES = 200_000_000  # of stored draws; by default more are thinned
MAX_BYTES = 4_000_000_000  # more is refused, before a laptop runs out of memory
INDEPENDENT_DRAWS = 2500  # a chain, by default; four give a mean to 1% of its standard deviation
MAX_BUFFERED_VALUES = 2_000_000  # of a chain, held as doubles before they take their storage type
COMPLETING = 1  # the purpose of this module's random streams
AFTER_THE_REPORT = 7  # and of those for later questions, which must not repeat the report's noise


def replay(
    kernel: Callee,
    chain: Chain,
    inputs: np.ndarray,
    values: np.ndarray,
    outputs: np.ndarray,
    adjoints: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of values, set the input cells and run the kernel.

    Returns its results, and the values or adjoints that it leaves in the output cells.
    """
    results = np.empty(len(values))
    output_values = np.empty((len(values), len(outputs)))
    job = drivers.Replay(
        kernel=kernel,
        input_cells=inputs,
        input_count=len(inputs),
        inputs=values,
        output_cells=outputs,
        output_count=len(outputs),
        outputs=output_values,
        of_adjoints=adjoints,
        results=results,
    )
    native(drivers.replay)(job, chain, len(values))
    return results, output_values


def draws_from(kernel: Callee, chain: Chain, count: int, cells: np.ndarray) -> np.ndarray:
    """What `count` runs of a kernel that draws leave in the cells, as [draw, cell]."""
    _, draws = replay(kernel, chain, cells[:0], np.empty((count, 0)), cells)
    return draws


def recorder(cells: np.ndarray, draws: np.ndarray) -> BoundStep[drivers.Recorder]:
    """A step that copies the cells to the next row of `draws`."""
    return BoundStep(drivers.record, drivers.Recorder(cells=cells, count=len(cells), draws=draws))


def completing(bound: Bound, draws: Draws, wanted: np.ndarray) -> list[Block]:
    """What finds the wanted cells, once the drawn ones are set.

    Eliminated variables are drawn back from their posterior. What no evidence bears on is then
    drawn from its prior.
    """
    cells = bound.builder.cells
    definitions = merge_many_definitions(bound.builder.definitions)
    needed, forward = ancestry(bound, definitions, cells.mask([wanted]), fitted_cells(bound, draws))
    redraws: list[Statement] = []
    for randoms, statements in reversed(draws.redraws):  # a later one may read an earlier one
        if any(needed[random.target].any() for random in randoms):
            redraws = [*statements, *redraws]
            reads = [read for statement in statements for read in statement.reads]
            needed, _ = Flow(definitions, cells.size).upstream(mark(needed, reads))
    return [*supporting(definitions, redraws, cells.size), *redraws, *forward]


def work_to_draw_back(bound: Bound, draws: Draws) -> float:
    """All the eliminated variables, for one draw."""
    return sum(map(work_of, completing(bound, draws, np.flatnonzero(fitted_cells(bound, draws)))))


def fitted_cells(bound: Bound, draws: Draws) -> np.ndarray:
    """A mask of the cells that the draws hold, or that are drawn back from their posterior."""
    eliminated = [random.target for randoms, _ in draws.redraws for random in randoms]
    return bound.builder.cells.mask([draws.cells, *eliminated])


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
    draw_bytes = sum(len(group) * np.dtype(kind).itemsize for group, kind in zip(groups, kinds))
    require_room(chains * count * draw_bytes)
    column_of = np.full(bound.builder.cells.size, -1, np.int32)
    column_of[draws.cells] = np.arange(len(draws.cells))
    results: list[np.ndarray] = []
    missing = []
    for group, kind in zip(groups, kinds):
        if (column_of[group] >= 0).all():
            results.append(draws.values[..., column_of[group]].astype(kind, copy=False))
        else:
            results.append(np.empty((chains, count, len(group)), kind))
            missing.append((group, results[-1]))
    if not missing:
        return results, []
    blocks = _guarded(bound, draws, np.concatenate([group for group, _ in missing]))
    return results, _generate(bound, draws, blocks, missing, settings)


def _generate(
    bound: Bound,
    draws: Draws,
    blocks: Sequence[Block],
    missing: list[tuple[np.ndarray, np.ndarray]],
    settings: Settings,
) -> list[str]:
    """Fill the array that goes with each group of cells. Returns the messages of failed checks."""
    chains, count, _ = draws.values.shape
    wanted = np.concatenate([group for group, _ in missing])
    ends = np.cumsum([len(group) for group, _ in missing])
    kernel = Kernel(with_stable_shares(blocks, bound.builder.cells))
    state = bound.builder.cells.state()
    purpose = AFTER_THE_REPORT if draws.is_reported else COMPLETING
    workers = [Chain(state, stream) for stream in settings.streams(purpose, chains)]

    def fill(rows: slice, chain: int) -> None:
        _, values = replay(kernel, workers[chain], draws.cells, draws.values[chain, rows], wanted)
        with np.errstate(invalid="ignore"):  # a NaN may be stored as an integer
            for (group, result), end in zip(missing, ends):
                result[chain, rows] = values[:, end - len(group) : end]

    work = kernel.work + len(wanted)
    for first, last in slices(count, chains * work, max(1, MAX_BUFFERED_VALUES // len(wanted))):
        each(partial(fill, slice(first, last)), chains, work * (last - first), settings.threads)
    return invalid_draws(bound, [worker.state for worker in workers])


def _guarded(bound: Bound, draws: Draws, wanted: np.ndarray) -> list[Block]:
    """What finds the wanted cells, and then the guards on which it relies."""
    cells = bound.builder.cells
    blocks = completing(bound, draws, wanted)
    written = cells.mask(statement.writes for statement in statements_of(blocks))
    guards = guards_of_cells(bound, written)
    if not guards:
        return blocks
    needed = mark(cells.mask([wanted]), (read for guard in guards for read in guard.reads))
    # Drawing a label back tries its invalid values too. Those must not count, so these guards
    # tally their failures in cells of their own.
    tallied_apart = [
        guard.having(fault(guard.expr.args[0], guard.expr.value + AFTERWARDS)) for guard in guards
    ]
    return [*completing(bound, draws, np.flatnonzero(needed)), *merge_if_many(tallied_apart)]


def require_room(size: int) -> None:
    """Refuse to store this many bytes of draws, if they are too many."""
    if size > MAX_BYTES:
        message = (
            f"the draws would take {size / 1e9:,.1f} GB, past the limit of {MAX_BYTES / 1e9:.0f} GB"
        )
        raise LimitError(message, hint="ask for fewer draws, or name what you need with `query`")


def storage_type(variable: Variable) -> type:
    """Labels and flags are stored as small integers."""
    values = variable.values
    limits = np.iinfo(np.int8)
    if values is not None and limits.min <= values.start and values.stop - 1 <= limits.max:
        return np.int8
    return np.float64


def bytes_per_draw(bound: Bound) -> int:
    """Of all that is reported."""
    return sum(
        len(reported.cells) * np.dtype(storage_type(reported.variable)).itemsize
        for reported in bound.reported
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
    names = [reported.variable.name for reported in bound.reported]
    kinds = [storage_type(reported.variable) for reported in bound.reported]
    groups = [reported.cells for reported in bound.reported]
    values, faults = complete_and_check(bound, draws, groups, settings, kinds)
    return dict(zip(names, values)), faults


def _sharing_noise(bound: Bound, blocks: Sequence[Block]) -> np.ndarray:
    """A mask of the random cells whose draws read a variate that the blocks store for several, as
    the elements of a Dirichlet share their gammas."""
    cells = bound.builder.cells
    noisy = (
        table.writes
        for table in statements_of(blocks)
        if isinstance(table, Table) and any(x.op == "variate" for x in nodes([table.expr]))
    )
    is_stored = cells.mask(noisy) & ~cells.mask(random.target for random in bound.randoms)
    if not is_stored.any():
        return is_stored
    definitions = merge_many_definitions(bound.builder.definitions)
    is_noise = Flow(definitions, cells.size).downstream(is_stored)
    drawn = (random for random in bound.randoms if random.draw is not None)
    return cells.mask(random.target[rows_reading(random.drawing, is_noise)] for random in drawn)


def _written(bound: Bound, draws: Draws, blocks: Sequence[Block]) -> np.ndarray:
    """A mask of the cells that the blocks fill, with the eliminated variables that they draw back,
    which a routine does not list among its writes."""
    statements = statements_of(blocks)
    drawn_back = (randoms for randoms, drawing in draws.redraws if drawing[-1] in statements)
    targets = [random.target for randoms in drawn_back for random in randoms]
    return bound.builder.cells.mask([*targets, *(statement.writes for statement in statements)])


def with_report(
    bound: Bound, draws: Draws, reported: Mapping[str, np.ndarray], settings: Settings
) -> Draws:
    """The draws with every random cell that was drawn for their report, so that later questions
    agree with it.

    A reported cell cannot be held without the cells that it was drawn from, or a question would
    draw those afresh and lose the link. The report's own program and streams give them again. If
    they would fill the memory, nothing is held, and each question makes joint draws of its own.
    """
    cells = bound.builder.cells
    is_held = cells.mask([draws.cells])
    generated = [item for item in bound.reported if not is_held[item.cells].all()]
    if not generated:
        return draws
    is_lacking = cells.mask(random.target for random in bound.randoms) & ~is_held
    wanted = np.concatenate([item.cells for item in generated])
    blocks = _guarded(bound, draws, wanted)
    is_tied = is_lacking & _sharing_noise(bound, blocks)
    if (is_tied & ~_written(bound, draws, blocks)).any():
        blocks = _guarded(bound, draws, np.append(wanted, np.flatnonzero(is_tied)))
    is_drawn = is_lacking & _written(bound, draws, blocks)
    if (is_drawn & ~cells.mask([wanted])).any():  # the report did not keep them all
        drawn = np.flatnonzero(is_drawn)
        if 8 * draws.count * len(drawn) > USUAL_BYTES:
            return draws
        added = [(drawn, np.empty((*draws.values.shape[:2], len(drawn))))]
        _generate(bound, draws, blocks, added, settings)
    else:
        added = [
            (item.cells[lacking], reported[item.variable.name][..., lacking])
            for item in generated
            if (lacking := is_lacking[item.cells]).any()
        ]

    groups, values = zip((draws.cells, draws.values), *added)
    is_held = cells.mask(groups)
    redraws = [
        (randoms, statements)
        for randoms, statements in draws.redraws
        if not all(is_held[random.target].all() for random in randoms)
    ]
    return Draws(np.concatenate(groups), np.concatenate(values, 2), redraws, is_reported=True)
