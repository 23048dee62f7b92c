"""Gives a textbook model its data: a draw from the model itself, with some cells left blank."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.syntax import tree

from ..case import Case
from ..choices import Choices


def lines(*parts: str) -> str:
    """A program from its parts, some of which may be empty."""
    return "".join(f"{part}\n" for part in parts if part)


def asking_all(text: str, data: dict[str, Any]) -> Case:
    """The program, with a query for each unknown and each value computed outside a loop."""
    unknowns = Case(text, (), data).evaluate(8, rng=np.random.default_rng(0)).states
    computed = re.findall(r"^(\w+) = ", text, re.M)
    return Case(text, tuple(dict.fromkeys([*(name for name, *_ in unknowns), *computed])), data)


class Author(Choices):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.rng = np.random.default_rng(seed)

    def maybe(self, probability: float, *options: str) -> str:
        return self.one(*options) if self.chance(probability) else ""

    def some(self, *options: str) -> str:
        return "\n".join(self.random.sample(options, self.one(0, 1, 1, 2)))

    def predictor(self, *shape: int) -> list[Any]:
        return self.rng.uniform(-1.5, 1.5, shape).round(2).tolist()

    def groups(self, rows: int, count: int) -> list[int]:
        return self.shuffled([1 + row % count for row in range(rows)])

    def simulated(
        self, text: str, rows: int, inputs: Mapping[str, Any], blanks: Mapping[str, int]
    ) -> dict[str, Any]:
        """Each column that `inputs` lacks is drawn. `blanks` counts the cells to leave out."""
        shapes = {
            node.name: (rows, *(int(size.value) for size in node.shape[1:]))
            for node in Case(text, ()).program.statements
            if isinstance(node, tree.Data) and node.shape and node.name not in inputs
        }
        empty = {name: np.full(shape, None).tolist() for name, shape in shapes.items()}
        draws = Case(text, (), {**inputs, **empty}).evaluate(40, rng=self.rng)
        truth = np.flatnonzero(np.isfinite(draws.log_weight))[0]
        data = dict(inputs)
        for name, shape in shapes.items():
            column = np.array(draws.read((name,)))[..., truth].round(4).astype(object)
            left_out = min(blanks.get(name, 0), column.size - 1)
            column.flat[self.random.sample(range(column.size), left_out)] = None
            data[name] = column.reshape(shape).tolist()
        return data

    def case(
        self,
        text: str,
        rows: int,
        inputs: Mapping[str, Any] | None = None,
        blanks: Mapping[str, int] | None = None,
        simpler: str | None = None,
    ) -> Case:
        data = self.simulated(text, rows, inputs or {}, blanks or {})
        plain = asking_all(simpler, data) if simpler else None
        return Case(text, asking_all(text, data).queries, data, plain)
