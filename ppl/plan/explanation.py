"""What `ppl explain` shows: a plan's steps, the rules that declined, and each stage's IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ppl.bind.bound import Bound
from ppl.ir.printer import Printer
from ppl.ir.schedule import Block
from ppl.passes.joint import Joint
from ppl.plan.plan import Plan, Stage
from ppl.plan.steps import PlanStep, sentences, simulated_observers
from ppl.quick_dataclass import dataclass
from ppl.variables import Step


@dataclass(frozen=True)
class Planned:
    """What a method would do with a model, and how that was decided."""

    steps: Sequence[PlanStep]
    stages: Sequence[Stage]
    density: Callable[[], Sequence[Block]] | None = None  # the program that would be compiled

    @classmethod
    def of(cls, plan: Plan, steps: Sequence[PlanStep]) -> Planned:
        return cls(steps, plan.stages, plan.density)


class Explanation(list[Step]):
    """The steps of a plan. `declined` maps each rule that did not apply to its reason."""

    def __init__(self, bound: Bound, planned: Planned) -> None:
        super().__init__(sentences([*simulated_observers(bound.simulations), *planned.steps]))
        self.declined = {stage.rule: stage.declined for stage in planned.stages if stage.declined}
        self._bound = bound
        self._planned = planned

    def ir(self) -> str:
        """The density as it was bound, after each rule that changed it, and as it is compiled."""
        sections = ("\n".join([f"== {title}", *lines]) for title, lines in self._sections())
        return "\n\n".join(sections)

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        bound = self._bound
        printer = Printer(bound.cell_name)
        terms = [*bound.evidence, *(random.density for random in bound.randoms)]
        joint = Joint(bound.builder.cells, bound.builder.definitions, bound.randoms, terms)
        shown = _listing(printer, joint)
        yield "bound to its data", shown

        for stage in self._planned.stages:
            if stage.declined or stage.joint is None:
                continue
            previous = shown
            shown = _listing(printer, stage.joint)
            yield f"after `{stage.rule}`", ["(the same)"] if shown == previous else shown

        if self._planned.density:
            yield "the log density, in running order", printer.blocks(self._planned.density())


def _listing(printer: Printer, joint: Joint) -> list[str]:
    unknowns = [printer.unknown(random) for random in joint.randoms]
    return [*unknowns, *printer.blocks(joint.program(joint.terms))]
