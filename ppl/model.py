"""A model, as Python users hold it."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ppl import options
from ppl.data import Dataset, gather
from ppl.errors import UsageError, suggestion
from ppl.inference.answer import Progress, Settings
from ppl.inference.methods import method_named
from ppl.problem import Problem, Structure
from ppl.results.posterior import Posterior
from ppl.results.variable import Step
from ppl.syntax import tree

if TYPE_CHECKING:
    import networkx as nx

Values = Mapping[str, Any] | None
Texts = str | Iterable[str] | None


class Simulation(Posterior):
    """Draws from a model. `simulation["x"]` has no chain axis, and for a single draw no draw axis."""

    single = False

    def __getitem__(self, name: str) -> Any:
        values = super().__getitem__(name)[0]
        return values[0] if self.single else values


class Model:
    def __init__(self, program: tree.Program, defaults: Values = None) -> None:
        """`defaults` are data that belong to the model itself, such as a network's tables."""
        self.program, self.defaults = program, dict(defaults or {})
        self.structure = Structure(program.source, program.statements)
        _ = self.structure.outline  # faults of naming are reported at once

    @property
    def graph(self) -> nx.DiGraph:
        """A node for each statement; each edge's `index` says how the child picks from the parent."""
        return self.structure.graph.copy()

    def __repr__(self) -> str:
        return self.program.source.text

    def structure_for(self, dataset: Dataset) -> Structure:
        """The program to run on these data."""
        return self.structure

    def problem(
        self,
        data: Any = None,
        *,
        set: Values = None,
        given: Values = None,
        condition: Texts = None,
        do: Values = None,
        query: Texts = None,
        drawn: bool = False,
    ) -> Problem:
        """The inputs that `infer`, `simulate`, `explain` and `check` share."""
        dataset = (
            gather(data)
            .with_values(self.defaults, self.program.source.name)
            .with_values(set or {}, "--set")
        )
        structure = self.structure_for(dataset)
        outline = structure.outline
        for name in set or ():
            if name not in outline.inputs and name not in outline.sizes:
                hint = suggestion(name, [*outline.inputs, *outline.sizes])
                hint = (
                    "to observe it use --given; to intervene, --do"
                    if name in outline.names
                    else hint
                )
                raise UsageError(
                    f"--set {name}: the model has no input or size `{name}`", hint=hint
                )
        if drawn:
            structure = structure.without(tree.Observe)
        extra = options.statements(outline.names, given, do, options.as_list(condition))
        queries = tuple(
            options.target(text, "--query", outline.names) for text in options.as_list(query)
        )
        return Problem(structure.plus(extra), dataset, queries, drawn)

    def infer(
        self,
        data: Any = None,
        *,
        set: Values = None,
        given: Values = None,
        condition: Texts = None,
        do: Values = None,
        query: Texts = None,
        method: str = "auto",
        chains: int = 4,
        draws: int | None = None,
        warmup: int | None = None,
        thin: int = 1,
        seed: int | None = None,
        init: Any = None,
        filter: bool = False,
        along: str | None = None,
        path: bool = False,
        what_if: Values = None,
        off: Texts = None,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Posterior:
        """The posterior. `data` is a mapping, a data frame, a path, or a list of those."""
        from ppl.solving import solve

        settings = settings_for(method, seed, chains, draws, warmup, thin, off, threads, progress)
        problem = self.problem(data, set=set, given=given, condition=condition, do=do, query=query)
        if filter or along or path or what_if:
            from ppl.questions.asking import ask

            return ask(problem, settings, along or filter, path, what_if, init)
        return solve(problem, settings, None if init is None else gather(init))

    def simulate(
        self,
        data: Any = None,
        *,
        n: int | None = None,
        set: Values = None,
        given: Values = None,
        condition: Texts = None,
        do: Values = None,
        query: Texts = None,
        seed: int | None = None,
    ) -> Simulation:
        """Ancestral sampling: what is observed in the file or the data is drawn. One draw, or `n`."""
        from ppl.solving import solve

        problem = self.problem(
            data, set=set, given=given, condition=condition, do=do, query=query, drawn=True
        )
        result = solve(
            problem, settings_for("rejection", seed, 1, 1 if n is None else n), kind=Simulation
        )
        assert isinstance(result, Simulation)
        result.single = n is None
        result.method = "rejection" if "acceptance_rate" in result.details else "ancestral"
        return result

    def filter(self, data: Any = None, **inputs: Any) -> Posterior:
        """The belief after each step, given the evidence so far. It takes the inputs of `infer`."""
        return self.infer(data, filter=True, **inputs)

    def most_probable_path(self, data: Any = None, **inputs: Any) -> Posterior:
        """The most probable joint setting of the discrete variables, as a result of one draw."""
        return self.infer(data, path=True, **inputs)

    def d_separated(
        self,
        a: str | Iterable[str],
        b: str | Iterable[str],
        given: Texts = None,
        *,
        evidence: bool = True,
        **inputs: Any,
    ) -> bool:
        """Whether the graph proves a and b independent, given these and the model's evidence."""
        from ppl.questions.independence import d_separated

        return d_separated(self.problem(**inputs), a, b, given, evidence)

    def markov_blanket(self, name: str | Iterable[str], **inputs: Any) -> list[str]:
        """The elements that, once known, make this one independent of all others."""
        from ppl.questions.independence import markov_blanket

        return markov_blanket(self.problem(**inputs), name)

    def explain(
        self, data: Any = None, *, method: str = "auto", off: Texts = None, **inputs: Any
    ) -> list[Step]:
        """The plan, and why. It takes the inputs of `infer`."""
        settings = settings_for(method, 0, off=off)
        return method_named(method).explain(self.problem(data, **inputs).bind().bound, settings)

    def check(self, data: Any = None, **inputs: Any) -> list[str]:
        """Raise the model's faults on these inputs, and return its warnings."""
        return self.problem(data, **inputs).bind().bound.warnings


def settings_for(
    method: str,
    seed: int | None,
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    off: Texts = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Settings:
    """Checked settings. With no seed, one is drawn, and reported with the answer."""
    from ppl.plan.rules import check_rules

    limits = {"seed": (seed, 0, 2**63), "chains": (chains, 1, 1000), "draws": (draws, 1, 10**9)}
    limits |= {
        "warmup": (warmup, 0, 10**9),
        "thin": (thin, 1, 10**6),
        "threads": (threads, 1, 1000),
    }
    for name, (value, least, most) in limits.items():
        if value is not None and not (hasattr(value, "__index__") and least <= value <= most):
            raise UsageError(
                f"`{name}` must be a whole number from {least} to {most:,}, not {value!r}"
            )
    seed = secrets.randbelow(10**6) if seed is None else int(seed)
    return Settings(
        method,
        seed,
        chains,
        draws,
        warmup,
        thin,
        check_rules(options.as_list(off)),
        None,
        threads,
        progress,
    )
