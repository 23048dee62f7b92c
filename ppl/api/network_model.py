"""A model of a .bif file. Questions about its nodes go from its tables to the routines."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ppl.api.model import Model, Simulation, Values, settings_for
from ppl.bind import call_options
from ppl.bind.problem import Problem
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.exact.marginals import LEVELS
from ppl.inference.exact.network_tables import AncestralSampler, States, Tables, Tree
from ppl.inference.generated_quantities import require_room
from ppl.native import jit
from ppl.plan import steps
from ppl.plan.description import StepFor
from ppl.results.posterior import Posterior
from ppl.syntax.bif import Network, network_program
from ppl.variables import Marginals, Variable
from ppl.workflow.fit import Fit

DRAWING = 4  # the purpose of this module's random stream
ROUNDING = 1e-12  # by which a cumulative probability may fall short of a quantile's level
_FIRST = np.zeros(1, np.int64)


@dataclass(frozen=True)
class _NodeQuestion:
    """A question that names only nodes and their states."""

    given: States
    do: States
    reported: Sequence[int]
    inputs: Mapping[str, Any]  # the same, as `Model.problem` takes it


class NetworkModel(Model):
    def __init__(self, network: Network) -> None:
        super().__init__(*network_program(network))
        self.network = network
        self.tables = Tables(network)
        self.variables = [
            Variable(n.name, (), "label", _FIRST, None, n.states, range(1, len(n.states) + 1))
            for n in network.nodes
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return NetworkModel, (self.network,)

    @cached_property
    def _tree(self) -> Tree | None:
        return Tree.of(self.tables)

    @cached_property
    def _sampler(self) -> AncestralSampler:
        return AncestralSampler(self.tables)

    def _states(self, values: Values) -> dict[int, int] | None:
        chosen = {}
        for name, label in (values or {}).items():
            node = self.tables.numbers.get(name)
            states = () if node is None else self.network.nodes[node].states
            if node is None or not isinstance(label, str) or label not in states:
                return None
            chosen[node] = states.index(label)
        return chosen

    def _node_question(
        self, data: Any, asked: dict[str, Any], allowed: Sequence[str]
    ) -> _NodeQuestion | None:
        """None for anything else, faults included: the general path knows what to say."""
        others = [k for k, v in asked.items() if not (k in allowed or v is None or v is False)]
        if data is not None or others:
            return None
        inputs = {key: dict(asked.get(key) or {}) for key in ("given", "do")}
        given = self._states(inputs["given"])
        do = self._states(inputs["do"])
        if given is None or do is None or given.keys() & do.keys():
            return None
        free = {n: k for n, k in self.tables.numbers.items() if k not in given and k not in do}
        query = call_options.as_list(asked.get("query"))
        if not free or any(name not in free for name in query):
            return None
        reported = [free[name] for name in dict.fromkeys(query or free)]
        return _NodeQuestion(given, do, reported, inputs | {"query": query})

    def infer(self, data: Any = None, **asked: Any) -> Posterior:
        """As `Model.infer`."""
        if not isinstance(asked.get("query"), str | None):
            asked["query"] = list(asked["query"])  # it is read twice
        start = time.perf_counter()
        compiled = jit.seconds_compiling()
        method = asked.get("method")
        question = self._node_question(
            data, asked, ("given", "do", "query", "method", "seed", "progress")
        )
        if question is None or method not in (None, "auto", "exact") or self._tree is None:
            return super().infer(data, **asked)
        tree = self._tree
        settings = settings_for(method or "auto", asked.get("seed"))
        inference_start = time.perf_counter()
        log_evidence, probabilities = tree.marginals(question.given, question.do)
        if probabilities is None:  # if the evidence is really impossible, this raises
            result = super().infer(data, **asked)
            result.plan = [*result.plan, steps.SolvedAsGeneralModel(tuple(result)).sentence()]
            return result
        engine = _LazyFit(self, question, settings, drawn=False)
        engine.draw = lambda count: tree.draws(
            question.given, question.do, count, settings.streams(DRAWING, 1)[0]
        )
        result = Posterior(
            method="exact",
            marginals=self._marginals(probabilities, question.reported),
            sampler=engine.sample,
            log_evidence=log_evidence if question.given else 0.0,
            **self._record(engine, partial(steps.JunctionTree, entries=tree.largest)),
        )
        result.seconds = _seconds(start, inference_start, compiled)
        return result

    def simulate(self, data: Any = None, **asked: Any) -> Simulation:
        """As `Model.simulate`."""
        if not isinstance(asked.get("query"), str | None):
            asked["query"] = list(asked["query"])
        start = time.perf_counter()
        compiled = jit.seconds_compiling()
        n = asked.get("n")
        question = self._node_question(data, asked, ("do", "query", "n", "seed"))
        if question is None:
            return super().simulate(data, **asked)
        settings = settings_for(
            "rejection", asked.get("seed"), 1, call_options.checked_number("n", n) or 1
        )
        sampler = self._sampler
        stream = settings.streams(DRAWING, 1)[0]
        inference_start = time.perf_counter()
        engine = _LazyFit(self, question, settings, drawn=True)
        engine.draw = lambda count: sampler.draws(question.do, count, stream)
        result = Simulation(
            method="ancestral",
            draws=engine.sample(settings.draws or 1),
            independent=True,
            **self._record(engine, steps.AncestralSampling),
        )
        result.single = n is None
        result.seconds = _seconds(start, inference_start, compiled)
        return result

    def _marginals(self, probabilities: np.ndarray, nodes: Sequence[int]) -> dict[str, Marginals]:
        values = np.arange(1.0, probabilities.shape[1] + 1)
        sizes = self.tables.sizes.tolist()
        mean = (probabilities * values).sum(1, keepdims=True)
        sd = np.sqrt((probabilities * (values - mean) ** 2).sum(1, keepdims=True))
        below = np.cumsum(probabilities, 1)[:, None, None]
        quantiles = 1.0 + (below < LEVELS[:, None] - ROUNDING).sum(3)
        return {
            self.variables[k].name: Marginals(
                mean[k], sd[k], quantiles[k], probabilities[k : k + 1, : sizes[k]]
            )
            for k in nodes
        }

    def _record(self, engine: _LazyFit, step: StepFor) -> dict[str, Any]:
        """What every answer carries."""
        variables = [self.variables[k] for k in engine.question.reported]
        return {
            "seed": engine.settings.seed,
            "variables": variables,
            "plan": [step(tuple(variable.name for variable in variables)).sentence()],
            "observed": {
                self.variables[k].name: (self.variables[k], np.array(state + 1.0))
                for k, state in engine.question.given.items()
            },
            "model_text": self.program.source.text,
            "model_name": self.program.source.name,
            "engine": engine,
        }


def _seconds(start: float, inference_start: float, compiled: float) -> dict[str, float]:
    compiling = jit.seconds_compiling() - compiled
    return {
        "compile": inference_start - start + compiling,
        "infer": time.perf_counter() - inference_start - compiling,
    }


class _LazyFit:
    """The engine behind a result. It binds the program only if a further question needs it."""

    draw: Callable[[int], np.ndarray]  # as [node, draw]

    def __init__(
        self, model: NetworkModel, question: _NodeQuestion, settings: Settings, drawn: bool
    ) -> None:
        self.model = model
        self.question = question
        self.settings = settings
        self.drawn = drawn
        self.values: np.ndarray | None = None
        self.fit: Fit | None = None

    def sample(self, count: int) -> dict[str, np.ndarray]:
        require_room(count * len(self.model.variables))
        self.values = values = self.draw(count)
        self.fit = None
        return {
            self.model.variables[k].name: values[k][None, :, None] for k in self.question.reported
        }

    def _fitted(self) -> Fit:
        """The general engine, holding the result's own draws so that all answers agree."""
        problem: Problem = self.model.problem(**self.question.inputs, drawn=self.drawn)
        binder = problem.bind()
        variables = self.model.variables
        free = [k for k in range(len(variables)) if k not in self.question.given | self.question.do]
        cells = np.array([binder.bound.variables[variables[k].name].first for k in free])
        answer = Answer("ancestral" if self.drawn else "exact", [], independent=True)
        answer.marginals = None if self.drawn else {}
        answer.sampler = lambda count: Draws(cells, self.draw(count)[free].T[None])
        if self.values is not None:
            answer.draws = Draws(cells, self.values[free].T[None])
        fit = Fit(problem, binder, answer, self.settings)
        fit.posterior()  # completes the answer
        return fit

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.fit = self.fit or self._fitted()
        return getattr(self.fit, name)
