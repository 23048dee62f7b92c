"""Which branches of the planner's rules and the exact solvers the programs reach."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import coverage

import ppl

PACKAGE = Path(ppl.__file__).parent
FOLDERS = "passes", "plan", "inference/exact"
ELSEWHERE = "explanation.py", "network_tables.py"  # no fit of a program runs these
FILES = sorted(p for f in FOLDERS for p in (PACKAGE / f).rglob("*.py") if p.name not in ELSEWHERE)
Arcs = dict[str, list[tuple[int, int]]]  # of each file, the jumps from line to line that were taken


def _in_memory() -> coverage.Coverage:
    names = list(map(str, FILES))
    return coverage.Coverage(data_file=None, branch=True, include=names, config_file=False)


_recorder = functools.cache(_in_memory)


@contextlib.contextmanager
def recorded(arcs: Arcs) -> Iterator[None]:
    """Fills `arcs` with all that this process has reached."""
    with _recorder().collect():
        yield
    data = _recorder().get_data()
    arcs |= {name: data.arcs(name) for name in data.measured_files()}


class Reach:
    def __init__(self) -> None:
        self.arcs: dict[str, set[tuple[int, int]]] = {}

    def add(self, arcs: Arcs) -> None:
        for name, own in arcs.items():
            self.arcs.setdefault(name, set()).update(own)

    def report(self) -> str:
        """For each file, the branches taken, and the lines that have one that was not."""
        measured, rows, taken, total = _in_memory(), [], 0, 0
        measured.get_data().add_arcs(self.arcs)
        for path in FILES:
            exits = measured.branch_stats(str(path))  # by line: how many, and how many were taken
            possible, reached = (sum(pair[k] for pair in exits.values()) for k in (0, 1))
            lines = [str(line) for line, (every, some) in sorted(exits.items()) if some < every]
            name = path.relative_to(PACKAGE).as_posix()
            rows += [f"{name:32}{reached:4} of {possible:<4} {' '.join(lines)}"] * bool(possible)
            taken, total = taken + reached, total + possible
        return "\n".join([*rows, f"{taken} of {total} branches were reached: {taken / total:.1%}"])
