"""A Bayesian network from a .bif file.

A question that names only nodes and their states is answered straight from the network's tables,
by a junction tree or by ancestral sampling, with no program to bind or compile. Any other question
takes the general path of `Model`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ppl.api.model import Model, Simulation, Values, settings_for
from ppl.bind import call_options
from ppl.bind.problem import Problem
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.exact.network_tables import AncestralSampler, States, Tables, Tree
from ppl.inference.generated_quantities import require_room
from ppl.native import jit
from ppl.plan import steps
from ppl.plan.description import StepFor
from ppl.quick_dataclass import dataclass
from ppl.results.posterior import Posterior
from ppl.syntax.bif import Network, network_program
from ppl.variables import Marginals, Variable
from ppl.workflow.fit import Fit

DRAWING = 4  # the purpose of this module's random stream
ROUNDING = 1e-12  # by which a cumulative probability may fall short of a quantile's level
_ONLY_ELEMENT = np.zeros(1, np.int64)  # of a scalar


@dataclass(frozen=True)
class _NodeQuestion:
    """A question that names only nodes and their states."""

    given: States
    do: States
    reported: Sequence[int]
    inputs: Mapping[str, Any]  # the same, as `Model.problem` takes it


class _Stopwatch:
    """Parts the time of one call into compiling and inference."""

    def __init__(self) -> None:
        self.start = time.perf_counter()
        self.inference_start = self.start
        self.compiled_before = jit.seconds_compiling()

    def begin_inference(self) -> None:
        self.inference_start = time.perf_counter()

    def seconds(self) -> dict[str, float]:
        compiling = jit.seconds_compiling() - self.compiled_before
        return {
            "compile": self.inference_start - self.start + compiling,
            "infer": time.perf_counter() - self.inference_start - compiling,
        }


class NetworkModel(Model):
    language = "bif"

    def __init__(self, network: Network) -> None:
        super().__init__(*network_program(network))
        self.network = network
        self.tables = Tables(network)
        self.variables = [_label_variable(node.name, node.states) for node in network.nodes]

    def __reduce__(self) -> tuple[Any, ...]:
        return NetworkModel, (self.network,)

    @cached_property
    def _tree(self) -> Tree | None:
        return Tree.of(self.tables)

    @cached_property
    def _sampler(self) -> AncestralSampler:
        return AncestralSampler(self.tables)

    def _states(self, values: Values) -> dict[int, int] | None:
        """{node: state}, both numbered from 0; or None if a name or a label is not known."""
        chosen = {}
        for name, label in (values or {}).items():
            node = self.tables.numbers.get(name)
            if node is None:
                return None
            states = self.network.nodes[node].states
            if not isinstance(label, str) or label not in states:
                return None
            chosen[node] = states.index(label)
        return chosen

    def _node_question(
        self, data: Any, asked: dict[str, Any], allowed: Sequence[str]
    ) -> _NodeQuestion | None:
        """None for anything else, faults included: the general path knows what to say."""
        used = {key for key, value in asked.items() if value is not None and value is not False}
        if data is not None or not used.issubset(allowed):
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
        stopwatch = _Stopwatch()
        asked = _with_query_listed(asked)
        method = asked.get("method")
        question = self._node_question(
            data, asked, ("given", "do", "query", "method", "seed", "progress", "interval")
        )
        if question is None or method not in (None, "auto", "exact") or self._tree is None:
            return super().infer(data, **asked)
        tree = self._tree
        settings = settings_for(method or "auto", asked.get("seed"), interval=asked.get("interval"))
        stopwatch.begin_inference()
        log_evidence, probabilities = tree.marginals(question.given, question.do)
        if probabilities is None:  # if the evidence is really impossible, this raises
            result = super().infer(data, **asked)
            result.plan = [*result.plan, steps.SolvedAsGeneralModel(tuple(result)).sentence()]
            return result

        def draw(count: int) -> np.ndarray:
            return tree.draws(question.given, question.do, count, settings.streams(DRAWING, 1)[0])

        engine = _LazyFit(self, question, settings, draw, drawn=False)
        result = Posterior(
            method="exact",
            marginals=self._marginals(probabilities, question.reported, settings.levels),
            sampler=engine.sample,
            log_evidence=log_evidence if question.given else 0.0,
            **self._record(engine, partial(steps.JunctionTree, entries=tree.largest)),
        )
        result.seconds = stopwatch.seconds()
        return result

    def simulate(self, data: Any = None, **asked: Any) -> Simulation:
        """As `Model.simulate`."""
        stopwatch = _Stopwatch()
        asked = _with_query_listed(asked)
        n = asked.get("n")
        question = self._node_question(data, asked, ("do", "query", "n", "seed"))
        if question is None:
            return super().simulate(data, **asked)
        count = call_options.checked_number("n", n) or 1
        settings = settings_for("rejection", asked.get("seed"), chains=1, draws=count)
        sampler = self._sampler
        stream = settings.streams(DRAWING, 1)[0]
        stopwatch.begin_inference()

        def draw(count: int) -> np.ndarray:
            return sampler.draws(question.do, count, stream)

        engine = _LazyFit(self, question, settings, draw, drawn=True)
        result = Simulation(
            method="ancestral",
            draws=engine.sample(settings.draws or 1),
            independent=True,
            **self._record(engine, steps.AncestralSampling),
        )
        result.single = n is None
        result.seconds = stopwatch.seconds()
        return result

    def _marginals(
        self, probabilities: np.ndarray, nodes: Sequence[int], levels: np.ndarray
    ) -> dict[str, Marginals]:
        """`probabilities` is [node, state], padded to the node with the most states."""
        values = np.arange(1.0, probabilities.shape[1] + 1)
        sizes = self.tables.sizes.tolist()
        mean = (probabilities * values).sum(1, keepdims=True)
        sd = np.sqrt((probabilities * (values - mean) ** 2).sum(1, keepdims=True))
        # A quantile is the first state at which the CDF reaches its level.
        cdf = np.cumsum(probabilities, 1)[:, None, None]
        quantiles = 1.0 + (cdf < levels[:, None] - ROUNDING).sum(3)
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
            "interval": engine.settings.interval,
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


def _label_variable(name: str, states: tuple[str, ...]) -> Variable:
    values = range(1, len(states) + 1)
    return Variable(name, (), "label", _ONLY_ELEMENT, labels=states, values=values)


def _with_query_listed(asked: dict[str, Any]) -> dict[str, Any]:
    """The query may be an iterator, and the general path would read it a second time."""
    query = asked.get("query")
    if query is None or isinstance(query, str):
        return asked
    return asked | {"query": list(query)}


class _LazyFit:
    """The engine behind a result. It binds the program only if a further question needs it."""

    def __init__(
        self,
        model: NetworkModel,
        question: _NodeQuestion,
        settings: Settings,
        draw: Callable[[int], np.ndarray],
        drawn: bool,
    ) -> None:
        self.model = model
        self.question = question
        self.settings = settings
        self.draw = draw  # gives so many draws, as [node, draw]
        self.drawn = drawn  # is it a simulation?
        self.values: np.ndarray | None = None
        self.fit: Fit | None = None

    def sample(self, count: int) -> dict[str, np.ndarray]:
        require_room(count * len(self.model.variables))
        values = self.draw(count)
        self.values = values
        self.fit = None  # it held the earlier draws
        return {
            self.model.variables[k].name: values[k][None, :, None] for k in self.question.reported
        }

    def _fitted(self) -> Fit:
        """The general engine, holding the result's own draws so that all answers agree."""
        problem: Problem = self.model.problem(**self.question.inputs, drawn=self.drawn)
        binder = problem.bind()
        variables = self.model.variables
        fixed = self.question.given | self.question.do
        free = [k for k in range(len(variables)) if k not in fixed]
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
        """Whatever else is asked of an engine goes to the general one."""
        if name.startswith("_"):
            raise AttributeError(name)
        self.fit = self.fit or self._fitted()
        return getattr(self.fit, name)
