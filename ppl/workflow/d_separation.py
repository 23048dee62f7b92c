"""What the graph alone proves: d-separation and Markov blankets, by element."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import networkx as nx

from ppl.bind.problem import Problem
from ppl.errors import UsageError
from ppl.workflow.element_graph import ElementGraph, element_graph

Names = str | Iterable[str]


def _unknown(elements: ElementGraph, names: Names) -> set[int]:
    nodes = elements.named(names, "the question")
    if not nodes:
        shown = names if isinstance(names, str) else ", ".join(names)
        hint = "an input, or a variable set by `do`, is no node of the graph"
        raise UsageError(f"`{shown}` is a constant, not a random variable", hint=hint)
    return nodes


def d_separated(problem: Problem, a: Names, b: Names, given: Names | None, evidence: bool) -> bool:
    """With `evidence`, what the model observes or conditions on is given too, but for a and b."""
    elements = element_graph(problem)
    graph = elements.graph
    one = _unknown(elements, a)
    other = _unknown(elements, b)
    known = elements.named(given, "--given")
    if evidence:
        known |= elements.evidence - one - other
    # A function of what is known is known, and so blocks every path through it.
    for node in nx.topological_sort(graph):
        if node in elements.computed and known.issuperset(graph.predecessors(node)):
            known.add(node)
    one, other = one - known, other - known
    if not one or not other:
        return True
    return not one & other and nx.is_d_separator(graph, one, other, known)


def markov_blanket(problem: Problem, names: Names) -> list[str]:
    """Parents, children and the children's other parents, looking through unobserved `=` nodes."""
    elements = element_graph(problem)
    graph = elements.graph
    subject = _unknown(elements, names)
    transparent = elements.computed - elements.evidence

    def nearest(starts: set[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
        pending = list(starts)
        seen: set[int] = set()
        while pending:
            unseen = set(neighbours(pending.pop())) - seen
            seen |= unseen
            pending += unseen & transparent
        return seen - transparent

    children = nearest(subject - transparent, graph.successors)
    return elements.names((children | nearest(subject | children, graph.predecessors)) - subject)
