"""The plan of a Markov chain: each rule in turn takes what it can prove, and says why."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl.errors import UsageError
from ppl.graph.bound import Bound
from ppl.ir.algebra import can_be_impossible, terms
from ppl.ir.cost import work_of
from ppl.ir.expr import Expr
from ppl.ir.maths import ONE
from ppl.ir.schedule import Block, computing
from ppl.ir.tables import Random, Statement, Table
from ppl.plan.clamps import Clamps, with_clamps
from ppl.plan.conjugate import Conditional, conditional
from ppl.plan.coordinates import Chart, charts_for, dimension, with_bounds_from_evidence
from ppl.plan.count_bounds import with_bounds_on_counts
from ppl.plan.gaussian import gaussian_terms
from ppl.plan.inlining import Inliner
from ppl.plan.integrating import Integrated, integrate
from ppl.plan.joint import Joint, fewer, prune
from ppl.plan.links import with_stable_links
from ppl.plan.summing import Summed, sum_out
from ppl.plan.sums import arranged, compress, shared, with_guards_joined
from ppl.plan.symmetry import Labelling, labelling_of
from ppl.results.variable import Step

# What summing out may cost: in a small model, and in a large one.
CLIQUE_ENTRIES_PER_TERM = 3000, 40
COSTLY_CLIQUE = 512  # entries; a tree with a larger table is too dear for every gradient
ROTATIONS_PER_CHOLESKY = 50  # what a block may cost more once it is known to be hard to sample
MOST_COLLAPSED_PARAMETERS = 60  # past this, conjugate draws given the labels beat NUTS without them


@dataclass(eq=False)
class Plan:
    """`method` is auto, nuts, gibbs, slice or metropolis."""

    bound: Bound
    method: str
    off: frozenset[str]
    full: Joint  # all that the evidence bears on, with nothing eliminated
    predicted: list[Random]
    reduced: Joint  # what is left to sample
    clamps: Clamps
    steps: list[Step] = field(default_factory=list)
    summed: Summed | None = None
    integrated: Integrated | None = None
    collapsed: bool = True  # or else the two above are only drawn, each given all the rest
    seldom: Summed | None = None  # a costly tree, on which stepped variables are drawn now and then
    conditionals: list[Conditional] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)  # of the block, then of the conditionals
    labelling: Labelling | None = None

    def say(self, randoms: Sequence[Random] | np.ndarray, step: str, why: str) -> None:
        cells = self.full.cells
        mask = cells.mask([randoms]) if isinstance(randoms, np.ndarray) else self.full.mask(randoms)
        if names := self.bound.names_of(mask):
            self.steps.append(Step(names, step, why))

    @property
    def written(self) -> Joint:
        return as_written(self.bound, self.off)[0]

    @property
    def block(self) -> list[Chart]:
        return self.charts[: len(self.charts) - len(self.conditionals)]

    @property
    def coordinates(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(chart.coordinates for chart in self.block)])

    @property
    def discrete(self) -> list[Random]:
        """Those that are updated one at a time."""
        return [random for random in self.reduced.randoms if random.discrete]

    @property
    def eliminated(self) -> list[Random]:
        return [
            random for part in (self.summed, self.integrated) if part for random in part.randoms
        ]

    @property
    def has_switches(self) -> bool:
        """Whether a discrete choice, summed out or not, may split the posterior."""
        discrete = any(random.discrete for random in self.full.randoms)
        return discrete or bool(self.bound.builder.mixtures)

    @property
    def alone(self) -> bool:
        """Whether the continuous block is all that the chain moves."""
        return not (self.discrete or self.conditionals or (self.eliminated and not self.collapsed))

    def charted(self, joint: Joint, charts: Sequence[Chart] | None = None) -> Joint:
        """A joint as a function of the block's coordinates."""
        charts = self.block if charts is None else charts
        definitions = [*joint.definitions, *(s for chart in charts for s in chart.constrain)]
        jacobians = [table for chart in charts for table in chart.jacobian]
        return joint.having(definitions=definitions, terms=[*joint.terms, *jacobians])

    def density(self, prior_power: Expr = ONE) -> list[Block]:
        """The log density that the continuous block is sampled from, with every constant."""
        joint = self.charted(self.reduced if self.collapsed else self.full)
        priors = {chart.random.origin for chart in self.block}
        terms = [t.having(prior_power * t.expr) if t.origin in priors else t for t in joint.terms]
        joint = joint.having(terms=terms)
        head = [
            *(self.summed.density if self.summed else ()),
            *(self.integrated.statements if self.integrated else ()),
        ]
        head = head if self.collapsed else []
        return joint.program([*head, *arranged(self.in_coordinates(joint))])

    def in_coordinates(self, joint: Joint) -> list[Table]:
        """Write scalar transforms into the terms, so that log(exp(u)) cancels and nothing
        underflows."""
        simple = [
            c.constrain[-1]
            for c in self.block
            if c.random.geometry != "circle" and c.centring is None
        ]
        inliner = Inliner(simple, joint.cells.size, thorough=False)
        return fewer(
            [
                t.having(inliner.inline(t.expr, t.count))
                if t.count <= 2000 and t.origin.role == "prior"
                else t
                for t in joint.terms
            ]
        )

    def constraining(self, charts: Sequence[Chart]) -> list[Block]:
        """From coordinates to values; it returns the log Jacobian."""
        joint = self.charted(self.full, charts)
        jacobians = [table for chart in charts for table in chart.jacobian]
        written = joint.cells.mask(s.writes for chart in charts for s in chart.constrain)
        return [*computing(joint.definitions, written | joint.behind(jacobians)), *jacobians]

    def unconstraining(self, charts: Sequence[Chart]) -> list[Block]:
        back = [statement for chart in charts for statement in chart.unconstrain]
        wanted = self.full.cells.mask(chart.coordinates for chart in charts)
        return computing([*self.full.definitions, *back], wanted)

    def redrawing(self) -> list[tuple[list[Random], list[Statement]]]:
        """For each eliminated block, what draws it given the rest; the last to go comes first."""
        found: list[tuple[list[Random], list[Statement]]] = []
        if self.integrated:
            found.append((self.integrated.randoms, self.integrated.drawing))
        if self.summed:
            found.append((self.summed.randoms, self.summed.drawing))
        return found


def as_written(bound: Bound, off: Collection[str] = ()) -> tuple[Joint, list[Random]]:
    """The joint that evidence bears on before any rule rewrites it, and what is left out of it."""
    key = "prune" in off
    if key not in bound.simplified:
        joint, predicted = prune(bound, "prune" not in off)
        definitions, tables = with_stable_links(bound, joint.definitions, joint.terms)
        bound.simplified[key] = joint.having(definitions=definitions, terms=tables), predicted
    return bound.simplified[key]


def simplified(bound: Bound, off: Collection[str] = ()) -> tuple[Joint, list[Random], list[Step]]:
    """The rules that every method shares: pruning, and sums of data."""
    key = ("prune" in off, "sums" in off)
    if key not in bound.simplified:
        bound.simplified[key] = _simplified(bound, off)
    joint, predicted, steps = bound.simplified[key]
    return joint, predicted, list(steps)


def _simplified(bound: Bound, off: Collection[str]) -> tuple[Joint, list[Random], list[Step]]:
    joint, predicted = as_written(bound, off)
    inliner = Inliner(joint.definitions, joint.cells.size, thorough=False)
    tables = [table.having(inliner.inline(table.expr, table.count)) for table in joint.terms]
    steps, terms = [], []
    if "sums" not in off and any(statement.count >= 100 for statement in joint.definitions):
        definitions, tables = shared(joint.definitions, tables, joint.cells.size)
        joint = joint.having(definitions=definitions)
    for table in with_guards_joined(tables):
        parts = [table] if "sums" in off or table.origin.role == "prior" else compress(table)
        terms += parts
        if (rows := max(part.count for part in parts)) < table.count:
            why = f"the data enter only through sums, so {rows:,} rows stand for {table.count:,}"
            steps.append(Step((table.origin.name,), "summed once, before sampling", why))
    return joint.having(terms=terms), predicted, steps


def plan_chain(bound: Bound, method: str = "auto", off: Collection[str] = ()) -> Plan:
    joint, predicted, steps = simplified(bound, off)
    narrowed: list[Random] = []
    if "bounds" not in off:
        joint, narrowed = with_bounds_from_evidence(with_bounds_on_counts(joint))
    joint, clamps = with_clamps(joint)
    plan = Plan(bound, method, frozenset(off), joint, predicted, joint, clamps, steps)
    plan.say(
        narrowed,
        "kept within bounds by a transform",
        "the evidence bounds it, so no proposal need hit a wall",
    )
    if method not in ("slice", "metropolis"):
        _sum_out(plan)
        _conjugate(plan)
        _integrate(plan)
    _choose_steps(plan)
    if "labels" not in off:
        plan.labelling = labelling_of(bound, plan.written)
    plan.say(predicted, "drawn forward, after inference", "no evidence lies on or below it")
    return plan


def _sum_out(plan: Plan) -> None:
    if "sum_out" not in plan.off:
        rows = sum(table.count for table in plan.full.terms)
        small, large = CLIQUE_ENTRIES_PER_TERM
        most = max(large, min(small, 20 * small / max(rows, 1)))
        plan.summed, plan.reduced = sum_out(plan.full, 50 * most if plan.method == "nuts" else most)
        if plan.method == "auto" and "seldom" not in plan.off and _is_cheaper_to_step(plan):
            summed, reduced = sum_out(plan.full, large)
            if any(random.discrete for random in reduced.randoms):
                plan.seldom, plan.summed, plan.reduced = plan.summed, summed, reduced
    if plan.method == "nuts" and plan.discrete:
        names = ", ".join(
            f"`{name}`" for name in plan.bound.names_of(plan.full.mask(plan.discrete))
        )
        message = (
            f"nuts cannot serve this model: {names} is discrete, and "
            "too costly or unbounded to sum out"
        )
        raise UsageError(
            message, hint="auto puts NUTS among Gibbs steps; gibbs, slice and metropolis also serve"
        )


def _is_cheaper_to_step(plan: Plan) -> bool:
    """Single-site steps cost far less than a large tree, but walls could freeze them."""
    if not (plan.summed and plan.summed.largest > COSTLY_CLIQUE and plan.reduced.randoms):
        return False
    if plan.discrete or "tree" not in plan.summed.shapes:
        return False
    cores = (core for table in plan.full.terms for core in terms(table.expr))
    return not any(map(can_be_impossible, cores))


def _conjugate(plan: Plan) -> None:
    """Under `auto`, only beside discrete steps: alone, NUTS moves all parameters together."""
    continuous = [random for random in plan.full.randoms if not random.discrete]
    many = sum(map(dimension, continuous)) > MOST_COLLAPSED_PARAMETERS
    plan.collapsed = plan.method != "gibbs"
    if "conjugate" in plan.off or plan.method == "nuts":
        return
    if plan.method == "auto":
        if not (many if plan.summed else plan.discrete):
            return
        # Alternating between the levels of a hierarchy mixes badly, so those are left to NUTS.
        reads = {random: plan.full.behind([random.density]) for random in continuous}
        continuous = [
            random
            for random in continuous
            if not any(
                reads[random][o.target].any() or reads[o][random.target].any()
                for o in continuous
                if o is not random
            )
        ]
    # A factor could make a conditional improper, which a closed-form draw would not notice.
    factored = plan.full.behind(
        [table for table in plan.full.terms if table.origin.role == "factor"]
    )
    continuous = [random for random in continuous if not factored[random.target].any()]
    found = [made for random in continuous if (made := conditional(plan.full, random)) is not None]
    if plan.method == "auto" and plan.summed:
        everything = sum(random.count for random in plan.full.randoms if not random.discrete)
        if sum(made.random.count for made in found) < 0.7 * everything:
            return
        plan.collapsed = False
    plan.conditionals = found


def _integrate(plan: Plan) -> None:
    if "integrate" in plan.off:
        return
    joint = plan.reduced if plan.collapsed else plan.full
    pinned = (
        joint.behind(plan.summed.statements)
        if plan.summed and plan.collapsed
        else joint.cells.mask()
    )
    if plan.method != "gibbs":
        pinned |= joint.mask([made.random for made in plan.conditionals])
    randoms, squares, terms = gaussian_terms(joint, pinned, "sums" not in plan.off)
    if plan.method == "nuts" and len(randoms) == sum(not r.discrete for r in joint.randoms):
        return  # asked for NUTS, so leave it something to sample
    if randoms:
        most = 50_000 + 40 * sum(map(work_of, joint.program(joint.terms)))
        if "cholesky" in plan.off:
            most *= ROTATIONS_PER_CHOLESKY
        rotating = most if "cholesky" in plan.off else 0
        plan.integrated = integrate(joint, randoms, squares, most, rotating)
        if plan.integrated and rotating and not plan.integrated.by_rotations:
            plan.integrated = None
    if plan.integrated:
        plan.conditionals = [made for made in plan.conditionals if made.random not in randoms]
        rest = [random for random in plan.reduced.randoms if random not in randoms]
        plan.reduced = plan.reduced.having(randoms=rest, terms=terms)


def _choose_steps(plan: Plan) -> None:
    drawn = [made.random for made in plan.conditionals]
    block = [
        random for random in plan.reduced.randoms if not random.discrete and random not in drawn
    ]
    unusable = plan.full.flow.downstream(plan.full.mask(plan.eliminated))
    # A conjugate draw holds its children's values fixed, so no transform may follow it.
    unusable |= plan.full.flow.downstream(plan.full.mask(drawn))
    by_gradient = plan.method in ("auto", "nuts")
    plan.charts = charts_for(
        plan.full, [*block, *drawn], unusable, by_gradient and "non_centre" not in plan.off
    )
    for shape, cells in plan.summed.shapes.items() if plan.summed else ():
        plan.say(cells, *_summed_how(plan, shape))
    if plan.integrated:
        why = "given the other variables it is jointly Gaussian, with a sparse precision matrix"
        how = "integrated out, and drawn back" if plan.collapsed else "Gibbs: drawn jointly"
        how += ", by rotations" if plan.integrated.by_rotations else ", by sparse Cholesky"
        plan.say(plan.integrated.randoms, how, why)
    for made in plan.conditionals:
        why = f"its density is linear in {' and '.join(made.family.statistics)}"
        plan.say([made.random], f"Gibbs: conjugate {made.family.name} draw", why)
    centred = [chart.random for chart in plan.block if chart.centring is not None]
    plan.say(
        centred,
        "non-centred, as far as its data are weak",
        "its scale is unknown, which makes a funnel",
    )
    asked = "the method that was asked for"
    if plan.method == "metropolis":
        plan.say([*block, *plan.discrete], "adaptive Metropolis, one element at a time", asked)
    elif plan.method == "slice":
        plan.say([*block, *plan.discrete], "slice sampling, one element at a time", asked)
    else:
        why = "discrete, and too entangled or unbounded to sum out"
        plan.say(
            plan.discrete,
            "Gibbs: enumeration over its Markov blanket (slice, if it has many values)",
            why,
        )
        if plan.seldom:
            why = "that crosses between their modes, but costs too much for every sweep"
            plan.say(plan.discrete, "now and then drawn jointly on a junction tree", why)
        how = "NUTS" if by_gradient else "Gibbs: slice sampling"
        plan.say(block, how, asked if plan.method == "nuts" else "continuous, with no closed form")


def _summed_how(plan: Plan, shape: str) -> tuple[str, str]:
    assert plan.summed is not None
    collapsed, drawn, why = {
        "chain": (
            "summed out by the forward algorithm",
            "forward-filter backward-sample",
            "finite, and linked only in chains",
        ),
        "labels": (
            "summed out",
            "enumeration over its Markov blanket",
            "finite, and independent given the parameters",
        ),
        "tree": (
            "summed out on a junction tree",
            "drawn jointly on a junction tree",
            f"finite and tied together, in tables of at most {plan.summed.largest:,} entries",
        ),
    }[shape]
    return (
        f"{collapsed}, and drawn back" if plan.collapsed and plan.block else f"Gibbs: {drawn}"
    ), why
