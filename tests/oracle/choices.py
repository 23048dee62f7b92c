"""The seeded choices that a program is written from."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any


class Choices:
    def __init__(self, seed: int | str) -> None:
        self.random = random.Random(seed)

    def one(self, *options: Any) -> Any:
        return self.random.choice(options)

    def make(self, *makers: Callable[[], str]) -> str:
        return self.one(*makers)()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def number(self, low: float, high: float) -> str:
        return f"{self.random.uniform(low, high):.2f}"

    def shuffled(self, items: list[Any]) -> list[Any]:
        """In another order, if there is one."""
        order = list(range(len(items)))
        while len(order) > 1 and order == sorted(order):
            self.random.shuffle(order)
        return [items[k] for k in order]
