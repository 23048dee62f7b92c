"""An observer who simulates: likelihood weighting, with random numbers that the seed fixes.

The model is bound with a row for each draw, and each prior becomes a definition. The k-th draw
uses the same random numbers in every instance, so an answer depends on no other row of the call.
"""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.inner.factor_graph import FactorGraph, NodeKind
from ppl.bind.inner.inner_binder import InnerBinder
from ppl.bind.inner.instances import NEVER, Instances
from ppl.bind.inner.local_models import LocalModel, LocalModels
from ppl.bind.inner.local_questions import LocalQuestions
from ppl.bind.inner.pairs import members_of_groups
from ppl.bind.inner.relevance import Relevance
from ppl.bind.inner.reliance import require_from_step
from ppl.bind.inner.solution import NO_VALUE, AskedForm, known_cells, require_standing_guards
from ppl.bind.inner.unknowns import Unknown
from ppl.bind.inner.variable_elimination import Weight, may_vanish, product
from ppl.bind.solved_rows import SolvedRows, within_owners
from ppl.distributions.continuous import Gamma, VonMises
from ppl.distributions.discrete import Binomial, Poisson
from ppl.distributions.law import Site
from ppl.errors import InferenceError, ModelError
from ppl.ir.checks import Check
from ppl.ir.expr import Expr, cell, data, make
from ppl.ir.frames import Frame
from ppl.ir.grouping import starts_of
from ppl.ir.maths import MINUS_INF, ONE, ZERO, constraint, log, select
from ppl.ir.reductions import fold
from ppl.ir.rows import Rows
from ppl.ir.statements import Origin, Random, Statement, Table, read_of
from ppl.ir.walk import nodes, rewrite, substitute, take_all
from ppl.syntax import tree


def draw_forward(model: InnerBinder, draws: int, seed: int) -> None:
    """Turn each prior into a definition, and each variate into a function of a fixed number."""
    bound = model.bound
    for random in bound.randoms:
        if random.draw is None:
            message = f"`{random.origin.name}` has an improper prior, so it cannot be simulated"
            raise ModelError(message, random.origin.span, hint="give it a proper prior")
    for table in bound.constraints:
        message = f"the elements of `{table.origin.name}` differ in law, so it cannot be simulated"
        raise ModelError(message, table.origin.span, hint="draw them apart, and use `condition`")
    statements = [*model.definitions, *(random.drawing for random in bound.randoms)]
    numbers = _FixedNumbers(model.top.frame, draws, seed)
    model.replace_definitions(
        [numbers.within(s) if isinstance(s, Table) else s for s in statements]
    )
    bound.randoms.clear()


def continuous_cells(model: InnerBinder) -> np.ndarray:
    """A mask of those that move smoothly with some continuous unknown."""
    smooth = model.builder.cells.mask(r.target for r in model.bound.randoms if not r.discrete)
    pending = model.definitions
    while found := [statement for statement in pending if _passes_on(statement, smooth)]:
        for statement in found:
            smooth[statement.writes] = True
        pending = [statement for statement in pending if statement not in found]
    return smooth


def _passes_on(statement: Statement, smooth: np.ndarray) -> bool:
    if isinstance(statement, Table):
        return _moves_with(statement.expr, smooth)
    return any(smooth[read.cells()].any() for read in statement.reads)


def _moves_with(expr: Expr, smooth: np.ndarray) -> bool:
    """A whole number, such as a comparison, only steps."""
    parts = (x for x in nodes([expr], lambda x: not x.is_integer) if not x.is_integer)
    return any(
        x.op == "variate" or (x.op in ("cell", "gather") and smooth[read_of(x).cells()].any())
        for x in parts
    )


class _FixedNumbers:
    def __init__(self, particles: Frame, draws: int, seed: int) -> None:
        self.particles = particles
        self.draws = draws
        self.seed = seed
        self.site = Site(Frame(particles.builder, Rows(0)), "a draw", None)  # it checks nothing
        self.streams: Counter[str] = Counter()  # how many each variable has used

    def within(self, table: Table) -> Table:
        expr = table.expr
        fixed: dict[Expr, Expr] = {}
        for x in nodes([expr]):
            if x.op == "variate":
                parameters = rewrite(x.args, fixed.get)
                fixed[x] = self._variate(x.value[0], parameters, self._uniforms(table))
        return table.having(substitute(expr, fixed))

    def _uniforms(self, table: Table) -> np.ndarray:
        rows = table.origin.rows
        if rows is not None and rows.count == table.count:
            particle = rows.within(self.particles.rows)
        else:  # the variates of a vector, of which each particle has as many
            particle = np.arange(table.count) * self.particles.count // table.count
        element = np.arange(table.count) - starts_of(np.bincount(particle))[particle]
        name = table.origin.name
        self.streams[name] += 1
        rng = np.random.default_rng([self.seed, zlib.crc32(name.encode()), self.streams[name]])
        uniforms = rng.uniform(np.finfo(float).tiny, 1, (element.max() + 1, self.draws))
        return uniforms[element, particle % self.draws]

    def _variate(self, kind: str, parameters: Sequence[Expr], uniforms: np.ndarray) -> Expr:
        """By the inverse of its distribution function, so that it follows its parameters."""
        u = data(uniforms)
        match kind:
            case "uniform":
                return u
            case "normal":
                return make("ndtri", u)
            case "exponential":
                return -log(u)
            case "log_gamma":
                return log(Gamma(self.site, parameters[0], ONE).quantile(u))
        law = {"poisson": Poisson, "binomial": Binomial, "von_mises": VonMises}[kind]
        return law(self.site, *parameters).quantile(u)


class SimulatedSolution:
    """The draws are the values of one discrete unknown, so they are read out as any such is.

    Each table of the graph's questions has a row for every draw of each row of its frame.
    """

    def __init__(
        self,
        graph: FactorGraph,
        instances: Instances,
        frames: Sequence[Frame],
        node: tree.Inquiry,
        draws: int,
        continuous: np.ndarray,
    ) -> None:
        self.graph = graph
        self.are_continuous = [_moves_with(x.exprs[0], continuous) for x in graph.questions]
        self.instances = instances
        self.frames = frames
        self.node = node
        self.draws = draws
        self.warnings: list[str] = []
        call = instances.frame
        self.known = known_cells(graph, call)
        self.relevance = Relevance(graph, LocalModels(graph, call, self.known))
        self.copies = call.subset(instances.longest)
        self.particles, _ = self.copies.expand(data(draws))
        require_standing_guards(graph, instances, np.arange(self.particles.count) // draws)

        number = cell(0, (1, draws, True))
        prior = Random(
            np.zeros(1, np.int64), Origin("draws"), number, ZERO, ONE, data(draws), None, True
        )
        self.unknown = Unknown(prior, kind=0, vector=0, mixed=False)
        self.weight = product([*self._likelihoods(), *self._valid_parameters()])

    def _likelihoods(self) -> Iterator[Weight]:
        particles = self.particles
        for table in self.graph.tables:
            if table.kind is NodeKind.EVIDENCE:
                term = self.known.within(table.exprs[0])
                rows = particles.subset(self.graph.instance[table.nodes])
                total = fold("add", particles, rows, term)
                if may_vanish(table.exprs):  # a zero wins over NaN
                    total = select(fold("or", particles, rows, term <= MINUS_INF), MINUS_INF, total)
                yield Weight.of(total, may_vanish(table.exprs))

    def _checks(self, guards: np.ndarray, owners: np.ndarray, home: Frame) -> Iterator[Check]:
        """Guards, on the rows of a frame that own them."""
        graph = self.graph
        for same in members_of_groups(graph.table_of[guards]):
            table = graph.tables[graph.table_of[guards[same[0]]]]
            assert table.check is not None
            exprs = take_all(table.exprs, guards[same] - table.first)
            broken, *shown = map(self.known.within, exprs)
            yield within_owners(
                replace(table.check, broken=broken, shown=shown), owners[same], home
            )

    def _valid_parameters(self) -> Iterator[Weight]:
        """A draw in which the evidence meets an invalid parameter has no weight."""
        relevance = self.relevance
        guards = np.flatnonzero(relevance.may_fail & (relevance.evidence_step != NEVER))
        owners = relevance.instance_of_time[relevance.need[guards]]
        each = np.arange(self.copies.count)
        for check in self._checks(guards, owners, self.particles):
            in_any = within_owners(check, np.repeat(each, self.draws), self.copies)
            if check.nature.cuts:
                in_all = fold("and", self.copies, self.particles, check.broken)
                in_any = replace(in_any, broken=in_all)
                yield Weight.of(constraint(~check.broken), True)
            require_from_step(self.instances, in_any, each, np.zeros_like(each))

    def _by_draw(self, rows: SolvedRows, expr: Expr) -> Expr:
        """Values that lie draw after draw, as a function of the draw's number."""
        first = data(np.arange(0, rows.frame.count, self.draws))
        return rows.at(expr, first + self.unknown.symbol)

    def asked_forms(self) -> Iterator[AskedForm]:
        call = self.instances.frame
        log_weight = self._by_draw(SolvedRows(self.particles), self.weight.log)
        if self.weight.may_vanish:
            log_weight = select(log_weight <= MINUS_INF, MINUS_INF, log_weight)
        unknowns = {self.unknown.symbol: self.unknown}
        model = LocalModel(self.copies, unknowns, [log_weight - math.log(self.draws)])

        askers, guards = self.relevance.asked_guards.owners, self.relevance.asked_guards.items
        for number, (table, frame) in enumerate(zip(self.graph.questions, self.frames)):
            owner = self.instances.of_row[frame.rows.within(call.rows)]
            by_draw = SolvedRows(frame.expand(data(self.draws))[0])
            questions = LocalQuestions(model, frame, owner, self.node.model.name, self.node.span)

            is_own = self.graph.table_of[askers] == self.graph.table_of[table.first]
            for check in self._checks(guards[is_own], askers[is_own] - table.first, by_draw.frame):
                broken, *shown = (self._by_draw(by_draw, x) for x in (check.broken, *check.shown))
                if check.nature.cuts:
                    check = replace(check, kind=InferenceError, hint=NO_VALUE)
                frame.enforce(questions.breach(replace(check, broken=broken, shown=shown)))
            quantity = self._by_draw(by_draw, self.known.within(table.exprs[0]))
            rows = np.arange(frame.count)
            yield AskedForm(number, rows, questions, quantity, self.are_continuous[number])
