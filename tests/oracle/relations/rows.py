"""Relations that change the rows of a table. They rely on the textbook models' conventions."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ppl.syntax import tree

from ..case import Case, written
from ..evaluator import Element
from ..events import sample_faults
from ..readings import Reading
from ..rewriting import samples
from .subject import Inapplicable, Subject, differences, elements_in

MAX_SAMPLED_STEPS = 4  # a filter that is not exact makes a fit for each
WORDS = ("oak", "Elm", "ash", "red fir")


class Table:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.columns = [
            node.name
            for node in case.program.statements
            if isinstance(node, tree.Data) and node.shape and node.shape[0].span.text == "N"
        ]
        if not self.columns:
            raise Inapplicable
        self.length = len(case.data[self.columns[0]])
        self.outcomes = [name for name in self.columns if name in samples(case)]
        self.is_series = "for t in" in case.text
        self.by_row = self._defined_at("[it]")
        self.by_group = self._defined_at(r"g|1\.\.G")

    def _defined_at(self, index: str) -> set[str]:
        return set(re.findall(rf"(\w+)\[(?:{index})(?:, \w+)?\] [~=] ", self.case.text))

    def taken(self, rows: Sequence[int]) -> dict[str, Any]:
        """The columns at these rows, which count from 0."""
        return {name: [self.case.data[name][row] for row in rows] for name in self.columns}

    def with_rows(self, rows: Sequence[int]) -> Case:
        return Case(self.case.text, self.case.queries, self.case.data | self.taken(rows))

    def with_blank_rows(self, like: Sequence[int], queries: Sequence[str]) -> Case:
        """Each new row has the predictors of an old one, and no outcomes."""
        data = self.with_rows([*range(self.length), *like]).data
        for name in self.outcomes:
            blank = np.full(np.shape(data[name][self.length :]), None).tolist()
            data[name][self.length :] = blank
        return Case(self.case.text, tuple(queries), data)

    def some_rows(self, subject: Subject, count: int) -> list[int]:
        return subject.random.choices(range(self.length), k=count)


def append_blank_row(subject: Subject) -> Iterator[str]:
    table = Table(subject.case)
    longer = table.with_blank_rows(table.some_rows(subject, subject.one(1, 2)), table.case.queries)
    return differences(subject.fit(longer, read_as=table.case), subject.original)


def shuffle_rows(subject: Subject) -> Iterator[str]:
    table = Table(subject.case)
    if table.is_series:
        raise Inapplicable
    order = subject.shuffled(list(range(table.length)))
    places = {
        e: (e[0], order.index(e[1] - 1) + 1, *e[2:]) if e[0] in table.by_row else e
        for e in elements_in(subject.default)
    }
    return differences(subject.fit(table.with_rows(order)), subject.original, places)


def rename_labels(subject: Subject) -> Iterator[str]:
    """The groups get names in place of numbers, which sort in another order."""
    table, case = Table(subject.case), subject.case
    numbers = {label for label in case.data.get("group", ()) if label is not None}
    if not numbers or len(numbers) < case.prior.known["G",]:
        raise Inapplicable
    names = sorted(WORDS[: len(numbers)])
    order = subject.shuffled(list(range(len(names))))
    text = case.text.replace("group[N]", "group[N]: Group").replace("g in 1..G", "g in Group")
    group = [label and names[order[int(label) - 1]] for label in case.data["group"]]
    # Values that single out a group by its number, and the labels themselves, do move.
    places = {
        e: (e[0], order[e[1] - 1] + 1, *e[2:]) if e[0] in table.by_group else e
        for e in case.prior.states
        if e[0] != "group" and (e in case.prior.borne or e[0] in table.by_row | table.by_group)
    }
    renamed = Case(text, case.queries, case.data | {"group": group})
    return differences(subject.fit(renamed), subject.original, places)


def predict_as_blank_rows(subject: Subject) -> Iterator[str]:
    table, case = Table(subject.case), subject.case
    if table.is_series or not case.reports_all_unknowns:
        raise Inapplicable
    like = table.some_rows(subject, subject.one(2, 3, min(table.length, 8)))
    inputs = {name: x for name, x in table.taken(like).items() if name not in table.outcomes}
    fitted = subject.original.answer
    answer = fitted.predict(inputs or {"N": len(like)}, seed=subject.seed)
    predicted = Reading(case, answer, subject.most_draws).as_reported
    blank = subject.fit(table.with_blank_rows(like, table.outcomes)).as_reported
    new = [element for element in predicted if element[0] in table.outcomes]
    if {element[:2] for element in new} != {
        (name, row + 1) for name in table.outcomes for row in range(len(like))
    }:
        yield f"{len(like)} rows were asked for, but the prediction holds {list(map(written, new))}"
    yield from sample_faults(
        list(map(written, new)),
        np.array([predicted[element] for element in new]),
        np.array([blank[name, table.length + row, *rest] for name, row, *rest in new]),
    )


def filter_to_row(subject: Subject) -> Iterator[str]:
    """The belief at a step is the plain fit of the rows so far."""
    table, case, default = Table(subject.case), subject.case, subject.default
    costly = not default.exact and table.length > MAX_SAMPLED_STEPS
    if costly or case.improper or default.relabelled or not case.reports_all_unknowns:
        raise Inapplicable
    step = subject.one(table.length, subject.random.randint(1, table.length))
    queries = tuple(name for name in case.queries if name not in table.outcomes)
    so_far = table.with_rows(range(step))
    plain = subject.fit(Case(case.text, queries, so_far.data))
    filtered = subject.fit(Case(case.text, queries, case.data), filter=True, along="N")
    if plain.relabelled or filtered.relabelled:
        raise Inapplicable  # the steps have no common labels
    places: dict[Element, Element] = {}
    for element in elements_in(plain):
        if element[0] not in table.by_row:
            places[element] = (element[0], step, *element[1:])
        elif element[1] == step:
            places[element] = element
    if lost := sorted(set(places.values()) - set(elements_in(filtered))):
        yield f"the filter has no {written(lost[0])}"
    gap = 0.0 if step == table.length else math.nan
    yield from differences(filtered, plain, places, gap, joint=False)
